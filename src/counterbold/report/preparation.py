"""Running the tests and controls of a result, and gathering their outcome for a report."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from counterbold.controls.challenge import (
    ControlOptions,
    control_names,
    describe_controls,
    run_controls,
    verdict_table,
    verdicts_of,
)
from counterbold.controls.context import ControlContext
from counterbold.errors import InputError, ModelFailure
from counterbold.evaluation.analyses import Analyses
from counterbold.evaluation.findings import Findings
from counterbold.explain.explainer import Result
from counterbold.io.atlases.loading import AtlasLike
from counterbold.io.atlases.reference import with_reference
from counterbold.io.parsing.sources import Source
from counterbold.report.brains.drawing import Brains
from counterbold.report.content import Content
from counterbold.report.directions import signed_family
from counterbold.stats.nulls import summarize
from counterbold.stats.simpler.maps import SimplerMaps
from counterbold.stats.simpler.of_result import simpler_maps_of
from counterbold.stats.summary import Summary


def prepare_content(
    result: Result,
    summary: Summary | None,
    controls: ControlOptions,
    surfaces: Iterable[Source] | None,
    analyses: Analyses | None = None,
    with_tests: bool = True,
    label_name: str | None = None,
    label_units: str | None = None,
    reference_atlas: AtlasLike | None = None,
) -> Content:
    """Run the controls, the permutation tests and any analyses, and gather their outcome.

    with_tests: False skips the permutations, for an export that shows no group result.
    """
    if summary and summary.made_from is not result.explanations:
        raise InputError("This summary is of another result.")
    summary = summary or summarize(result)
    if reference_atlas is not None:
        summary = summary.with_anatomy(with_reference(result.anatomy, reference_atlas))
    if summary.anatomy.reference is not result.anatomy.reference:
        result = result.with_anatomy(summary.anatomy)
    context = ControlContext(result, summary, requested=control_names(controls))
    brains = brains_for(result, surfaces)  # refuses bad surfaces before the long work
    run_controls(context)
    content = gather_content(context, brains, with_tests)
    content.study.update(label=label_name, units=label_units)
    if analyses:
        content = replace(content, findings=Findings().add(analyses))
    return content


def brains_for(result: Result, surfaces: Iterable[Source] | None) -> Brains:
    """Set up the drawing of the result's regions. An empty result is refused."""
    if not len(result):
        raise InputError("The result has no explanations.")
    return Brains.of(result.anatomy, result[0].in_source().missing.shape, surfaces)


def gather_content(context: ControlContext, brains: Brains, with_tests: bool = True) -> Content:
    """Gather what a report shows of a result whose controls have been run."""
    if with_tests:
        _ = context.summary.null  # a summary runs its permutations when first asked for them
        context.summary.find_subtypes()
    verdicts = verdicts_of(context.result)
    return Content(
        result=context.result,
        summary=context.summary,
        scans=_with_sentences(context.table, context.result),
        site_guesses=context.people.by_site,
        verdicts=verdicts,
        controls=verdict_table(verdicts),
        control_words=describe_controls(context.terms),
        brains=brains,
        family=signed_family(context.summary) if with_tests else "",
        simpler_maps=find_simpler_maps(context) if with_tests else None,
    )


def find_simpler_maps(context: ControlContext) -> SimplerMaps | None:
    """Compute and store the maps that stand beside the edit, in the measure that is drawn."""
    summary = context.summary
    if not summary.changes.directions:
        return None
    try:
        return simpler_maps_of(context.result, summary.changes, signed_family(summary))
    except ModelFailure:  # the controls show the error, and the rest of the report still holds
        return None


def _with_sentences(scans: pd.DataFrame, result: Result) -> pd.DataFrame:
    """Add the columns `reason` and `caveat`, where any explanation has one."""
    columns = {name: [getattr(e, name) for e in result] for name in ("reason", "caveat")}
    return scans.assign(**{name: cells for name, cells in columns.items() if any(cells)})
