"""Testing a study's result, storing the outcome, and reading it back for the report."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from counterbold import store
from counterbold.controls.challenge import control_names, run_controls
from counterbold.controls.context import ControlContext
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.cohort import Simulation
from counterbold.data.explanation import load_explanations
from counterbold.data.keys import annotated_key
from counterbold.errors import InputError
from counterbold.evaluation.metrics import accuracy_figures, cohort_figures, is_of_regressor
from counterbold.evaluation.regression import describe_changes
from counterbold.explain.explainer import Result, load_explainer
from counterbold.explain.result import EditRequest
from counterbold.explain.targets import Change
from counterbold.io.writing.export import as_tsv
from counterbold.io.writing.labels import bids_labels
from counterbold.io.writing.rewriting import update_files
from counterbold.report.content import Content
from counterbold.report.files import write_folder
from counterbold.report.page.rendering import render, render_person, require_person
from counterbold.report.preparation import brains_for, find_simpler_maps, gather_content
from counterbold.report.text.finding import headline
from counterbold.report.text.setting import simulation_note
from counterbold.report.text.trust import trust
from counterbold.runtime.progress import say
from counterbold.stats.findings import tested_families
from counterbold.stats.nulls import require_null, summarize
from counterbold.study import folder, layout, models
from counterbold.study.analysing import stored_findings
from counterbold.study.layout import ANATOMY, CHECKS, COUNTERFACTUALS, INDEX, MODELS
from counterbold.study.locking import locked
from counterbold.study.reference import save_reference, with_chosen_reference, with_stored_reference
from counterbold.study.settings import Checks, Machine

SCANS_RECORD = "scans"  # the table of `evaluate`, stored so that a report fits no judge


def require_checks(checks: Checks) -> None:
    """Refuse unknown controls or a bad null before any long work."""
    control_names(checks.controls)
    require_null(checks.null or "surrogate", checks.permutations or 199)


def check(out: Path, result: Result, checks: Checks) -> ControlContext:
    """Run the permutation test and the controls, and store each as it finishes.

    Any option of the test that `checks` leaves unset stays as it was last time.
    """
    last_index = store.find(out / INDEX, "result")
    last_options = last_index.settings["null"] if last_index else {}
    new_options = {name: value for name, value in asdict(checks).items() if value}
    new_options.pop("controls", None)
    options = last_options | new_options
    if (out / layout.REFERENCE).exists():
        result = result.with_anatomy(with_stored_reference(result.anatomy, out))
    summary = summarize(result, **options)

    index = _index(result)
    store.save(out / ANATOMY, "anatomy", result.anatomy.to_record())
    store.save(out / INDEX, "result", store.Record(index | {"null": last_options}))
    result.checks.folder = out / CHECKS / index["checks"]
    result.checks.read(result.checks.folder)
    say("Testing the edits.")
    say(summary.null.description)
    summary.find_subtypes()  # to store them, since that needs the participants table
    # The index names the new null only now that it is stored, so a kill leaves a whole study.
    store.save(out / INDEX, "result", store.Record(index | {"null": options}))
    families = tested_families(summary.null, summary.changes)
    requested = control_names(checks.controls)
    context = ControlContext(result, summary, requested=requested, families=families)
    # The table comes first, since its pass over the edits also gives the means that the rest need.
    scans = {"columns": context.table.to_dict("list"), "attrs": context.table.attrs}
    find_simpler_maps(context)  # to store them, since that needs the model and the scans
    run_controls(context)
    result.checks.put(SCANS_RECORD, store.Record(scans))
    return context


def _index(result: Result) -> dict[str, Any]:
    """What `load_result` needs beside the explanations' own files.

    Other edits, training scans, events or participants tables get another folder of checks.
    """
    files = [path.name for path in result.files]
    frozen_regions, frozen_frames = result.frozen or ([], [])
    cohorts = [result.cohort, *(fit.cohort for fit in result.explainer.fits)]
    targets = result.request.targets.items()
    cohort_keys = [annotated_key(cohort) for cohort in cohorts if cohort]
    return {
        "files": files,
        "regions": result.regions,
        "source": result.source_regions,
        "checks": store.fingerprint([files, [e.status for e in result], cohort_keys]),
        "frozen": [list(map(bool, frozen_regions)), frozen_frames],
        "changes": {name: goal.amount for name, goal in targets if isinstance(goal, Change)},
        "tolerance": result.tolerance,
    }


def load_result(out: str | Path) -> Result:
    """Load the explanations of a study that the command line made, with its tests and controls.

    Neither the data nor a user's own model is loaded, so they need not be at hand.

    Args:
        out: The folder that was given to `counterbold run` as `--out`.

    Returns:
        A `Result`, for `summarize`, `evaluate`, `report` or `export`.

    Examples:
        >>> result = cb.load_result("study/")  # doctest: +SKIP
        >>> cb.summarize(result).regions.query("significant")  # doctest: +SKIP
    """
    out = Path(out)
    if (out / layout.SETTINGS).exists() and not (out / INDEX).exists():
        raise InputError(f"The study in {out} is not explained yet; run `counterbold explain`.")
    index = store.load(out / INDEX, "result").settings
    settings, facts = folder.read(out)
    classifier = None
    if models.is_builtin(settings):
        classifier = models.load_builtin(facts["held_out"], out, Machine())
    frozen_regions, frozen_frames = index["frozen"]
    files = [out / COUNTERFACTUALS / name for name in index["files"]]
    explanations = load_explanations(files)
    explainer = load_explainer(out / MODELS, classifier)
    targets = {e.scan: settings.explain_args.get("target") for e in explanations}
    targets |= {name: Change(amount) for name, amount in index.get("changes", {}).items()}
    request = replace(
        EditRequest.of_questions(settings.explain_args),
        targets=targets,
        frozen=(np.array(frozen_regions), frozen_frames),
        tolerance=index.get("tolerance", settings.explain_args.get("tolerance")),
    )
    anatomy = Anatomy.from_record(store.load(out / ANATOMY, "anatomy"))
    result = Result(
        explanations=explanations,
        explainer=explainer,
        regions=index["regions"],
        files=files,
        source_regions=index["source"],
        anatomy=with_stored_reference(anatomy, out),
        request=request,
        tested_with=index["null"],
        simulation=_simulation(facts),
    )
    result.checks.read(out / CHECKS / index["checks"])
    return result


def _simulation(facts: dict[str, Any]) -> Simulation | None:
    """The mark of the demo's study. Its files cannot carry one."""
    return Simulation(tuple(facts["planted"])) if "planted" in facts else None


def _stored_context(out: Path, reference_atlas: Sequence[str] | None) -> ControlContext:
    result = load_result(out)
    if reference_atlas:
        result = result.with_anatomy(with_chosen_reference(result.anatomy, reference_atlas))
    if not any(name.startswith("null-") for name in result.checks.records):
        raise InputError(f"The study in {out} is not tested yet; run `counterbold explain`.")
    context = ControlContext(result, summarize(result))
    if scans := result.checks.records.get(SCANS_RECORD):
        context.table = pd.DataFrame(scans.settings["columns"])
        context.table.attrs = scans.settings["attrs"]
    return context


def content_of(
    out: Path,
    surfaces: Sequence[str] | None = None,
    context: ControlContext | None = None,
    reference_atlas: Sequence[str] | None = None,
) -> Content:
    """Gather what a study's report shows, from a check that has just run or else from its folder.

    surfaces: meshes to draw on, in place of any that the study was given.
    reference_atlas: likewise the files of an atlas of anatomical names, for a stored check.
    """
    context = context or _stored_context(out, reference_atlas)
    settings, facts = folder.read(out)
    if not surfaces:
        surfaces = [
            path for path in settings.flatten_args.get("surfaces", ()) if Path(path).exists()
        ]
    content = gather_content(context, brains_for(context.result, surfaces or None))
    result = replace(content.result, simulation=_simulation(facts))
    return replace(content, result=result, study=facts, findings=stored_findings(out))


def report(
    out: Path,
    surfaces: Sequence[str] | None = None,
    context: ControlContext | None = None,
    reference_atlas: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Write an explained study's tables, maps and page, and return the content of metrics.json."""
    content = content_of(out, surfaces, context, reference_atlas)
    say("Writing the report, the tables and the maps.")
    regions = content.summary.regions
    metrics = {
        **accuracy_figures(content.scans),
        "site_only_balanced_accuracy": content.study["site_only_balanced_accuracy"],
        **cohort_figures(content.scans),
        "significant_regions": list(regions.region[regions.significant].unique()),
        "controls": dict(zip(content.controls.control, content.controls.outcome, strict=True)),
        "method": content.result.explainer.describe(),
        "headline": headline(content),
        "trust": asdict(trust(content)),
        "simulation": simulation_note(content),
    }
    if len(content.summary.factors):
        metrics["subtypes"] = len(content.summary.subtype_profiles)
    if content.terms.kind.has_connections:
        connections = content.summary.connections
        pairs = connections.loc[connections.significant, ["region_a", "region_b"]]
        metrics["significant_connections"] = len(pairs.drop_duplicates())
    if len(content.summary.clusters):
        metrics["significant_clusters"] = len(content.summary.clusters)
    if is_of_regressor(content.scans):
        metrics |= _in_label_units(content)
    files = {
        layout.SCANS: as_tsv(content.scans),
        layout.METRICS: json.dumps(metrics, indent=1),
        layout.REPORT: render(content),
    }
    with locked(out):
        if reference_atlas:
            save_reference(out, content.result.anatomy.reference)
        update_files(out, files.items())
        write_folder(content, out / layout.RESULTS, ("tables", "maps"))
    return metrics


def report_person(
    out: Path,
    person: str,
    surfaces: Sequence[str] | None = None,
    reference_atlas: Sequence[str] | None = None,
) -> Path:
    """Write the page of one of a study's explained people, and return its path."""
    context = _stored_context(out, reference_atlas)
    require_person(person, context.result)
    label = bids_labels(e.participant for e in context.result)[person]
    name = f"{layout.PEOPLE}/{label}.html"
    page = render_person(content_of(out, surfaces, context), person)
    with locked(out):
        update_files(out, [(name, page)])
    return out / name


def _in_label_units(content: Content) -> dict[str, Any]:
    """What a regressor's figures are of, and the changes that were asked for and reached."""
    label, units = content.study.get("label"), content.study.get("units")
    changes = describe_changes(content.scans, label, units)
    return {"label": label, "units": units, "changes_in_words": changes}
