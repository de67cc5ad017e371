"""A study's nulls and controls, which need the data, and its report, which does not."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from counterbold import store
from counterbold.controls.challenge import control_names, run_controls
from counterbold.controls.context import ControlContext
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.explanation import load_explanations
from counterbold.data.keys import annotated_key
from counterbold.errors import InputError
from counterbold.evaluation.metrics import accuracy_figures, cohort_figures
from counterbold.explain.explainer import load_explainer
from counterbold.explain.result import EditRequest, Result
from counterbold.io.writing.export import as_tsv
from counterbold.io.writing.rewriting import update_files
from counterbold.report.content import Content
from counterbold.report.exports import write_folder
from counterbold.report.page import render
from counterbold.runtime.progress import say
from counterbold.stats.nulls import require_null, summarize
from counterbold.study import folder, models
from counterbold.study.analysing import stored_findings
from counterbold.study.folder import ANATOMY, CHECKS, COUNTERFACTUALS, INDEX, MODELS
from counterbold.study.settings import Checks, Machine


def require_checks(checks: Checks) -> None:
    control_names(checks.controls)
    require_null(checks.null or "surrogate", checks.permutations or 199)


def check(out: Path, result: Result, checks: Checks) -> ControlContext:
    """Store the result's index, then each null and control as it finishes.

    The null stays as it was last asked for. Other edits, training scans, events or participants
    tables get a folder of their own.
    """
    files, (regions, frames) = [path.name for path in result.files], result.frozen or ([], [])
    cohorts = [result.cohort, *(fit.cohort for fit in result.explainer.fits)]
    data = [annotated_key(cohort) for cohort in cohorts if cohort]
    key = store.fingerprint([files, [e.status for e in result], data])
    earlier = last.settings["null"] if (last := store.find(out / INDEX, "result")) else {}
    asked = {name: value for name, value in asdict(checks).items() if value and name != "controls"}
    index: dict[str, Any] = {
        "files": files,
        "regions": result.regions,
        "source": result.source_regions,
        "checks": key,
    }
    index |= {"frozen": [[bool(own) for own in regions], frames], "null": earlier}
    summary = summarize(result, **earlier | asked)
    store.save(out / ANATOMY, "anatomy", result.anatomy.to_record())
    store.save(out / INDEX, "result", store.Record(index))
    result.checks.folder = out / CHECKS / key
    result.checks.read(result.checks.folder)
    say("Testing the edits.")
    say(summary.null.description)
    store.save(out / INDEX, "result", store.Record(index | {"null": earlier | asked}))
    trial = ControlContext(result, summary, asked=control_names(checks.controls))
    run_controls(trial)
    return trial


def load_result(out: str | Path) -> Result:
    """The explanations that `counterbold run` left in a folder, with their nulls and controls.

    Neither the data nor a user's model is loaded.
    """
    out = Path(out)
    if (out / folder.SETTINGS).exists() and not (out / INDEX).exists():
        raise InputError(f"The study in {out} is not explained yet; run `counterbold explain`.")
    index = store.load(out / INDEX, "result").settings
    settings, facts = folder.read(out)
    ours = models.is_builtin(settings)
    classifier = models.load_builtin(facts["held_out"], out, Machine()) if ours else None
    files = [out / COUNTERFACTUALS / name for name in index["files"]]
    explanations = load_explanations(files)
    explainer = load_explainer(out / MODELS, classifier)
    request = EditRequest(
        targets={e.scan: settings.asked.get("target") for e in explanations},
        frozen=(np.array(index["frozen"][0]), index["frozen"][1]),
        tolerance=settings.asked.get("tolerance"),
        fewest_regions=settings.asked.get("fewest_regions", False),
    )
    result = Result(
        explanations,
        explainer,
        index["regions"],
        files,
        index["source"],
        Anatomy.from_record(store.load(out / ANATOMY, "anatomy")),
        request=request,
        tested_with=index["null"],
    )
    result.checks.read(out / CHECKS / index["checks"])
    return result


def _stored_trial(out: Path) -> ControlContext:
    result = load_result(out)
    if not any(name.startswith("null-") for name in result.checks.records):
        raise InputError(f"The study in {out} is not tested yet; run `counterbold explain`.")
    return ControlContext(result, summarize(result))


def content_of(
    out: Path, surfaces: Sequence[str] | None = None, trial: ControlContext | None = None
) -> Content:
    trial, (settings, facts) = trial or _stored_trial(out), folder.read(out)
    known = [path for path in settings.drawing.get("surfaces", ()) if Path(path).exists()]
    content = Content.after(trial, surfaces or known or None)
    return replace(content, study=facts, findings=stored_findings(out))


def report(
    out: Path, surfaces: Sequence[str] | None = None, trial: ControlContext | None = None
) -> dict[str, Any]:
    """Write the tables, the maps and the page of an explained study. Returns its cohort figures."""
    content = content_of(out, surfaces, trial)
    regions = content.summary.regions
    metrics = {
        **accuracy_figures(content.scans),
        "site_only_balanced_accuracy": content.study["site_only_balanced_accuracy"],
        **cohort_figures(content.scans),
        "significant_regions": list(regions.region[regions.significant].unique()),
        "controls": dict(zip(content.controls.control, content.controls.outcome, strict=True)),
        "method": content.result.explainer.describe(),
    }
    files = {
        folder.SCANS: as_tsv(content.scans),
        folder.METRICS: json.dumps(metrics, indent=1),
        folder.REPORT: render(content),
    }
    with folder.locked(out):
        update_files(out, files.items())
        write_folder(content, out / folder.RESULTS, ("tables", "maps"))
    return metrics
