"""Filling in the templates of the report's page."""

from collections import defaultdict
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.places import is_of_voxels, place_names
from counterbold.data.factors import phrase_for
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.errors import format_names
from counterbold.evaluation import metrics
from counterbold.evaluation.intervals import Estimate
from counterbold.evaluation.regression import describe_changes
from counterbold.explain.explainer import Result
from counterbold.report.content import Content
from counterbold.report.directions import commonest_directions, rows_of, signed_measure
from counterbold.report.factors import about_factors
from counterbold.report.figures.group import MOST_CLASSES, group_figures
from counterbold.report.page.analyses import analysis_sections
from counterbold.report.page.browser import browser_data
from counterbold.report.style import data_url
from counterbold.report.text.methods import methods_text, references
from counterbold.report.text.record import provenance
from counterbold.stats.summary import Direction, Summary

MOST_LISTED_SCANS = 2000
LISTED_CONNECTIONS = 10
LISTED_CLUSTERS = 20
SITE_MARGIN = 0.05  # in balanced accuracy, within which the site does as well as the model
MARKS = {"passed": "✓", "failed": "✗", "inconclusive": "?", "not_run": "–"}


def templates(*other_loaders: BaseLoader) -> Environment:
    """Return the report's templates and any others.

    They escape all text that they are given, and fail on a name that they are not given.
    """
    loader = ChoiceLoader([*other_loaders, PackageLoader("counterbold.report")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["number"] = _format_number
    return environment


def render(content: Content) -> str:
    """Return the report as one HTML page."""
    page = templates().get_template("page.html")
    return page.render(
        **_about_the_data(content),
        **_about_the_changes(content),
        **about_factors(content),
        **_about_the_controls(content),
        **_about_single_scans(content),
        excluded=content.study.get("excluded", ()),
        group_only=content.group_only,
        model=_accuracy(content),
        pictures={key: data_url(shown.figure) for key, shown in group_figures(content)},
        analyses=_analyses(content),
        paragraph=" ".join(methods_text(content)),
        references=references(content),
        record=provenance(content),
        method=content.result.explainer.describe(),
    )


def _about_the_data(content: Content) -> dict[str, Any]:
    result = content.result
    table = content.scans
    kind = result[0].kind
    fitted = result.explainer.fits[0].info
    model_settings = getattr(result.explainer.classifier, "settings", {})
    return {
        "kind": kind,
        "matrices": MEASURES[kind.measure].plural if isinstance(kind, Matrix) else None,
        "label": content.label,
        "label_units": content.label_units,
        "classes": fitted.classes,
        "explanations": len(table),
        "families": metrics.units(table).nunique(),
        "scans": table.scan.nunique(),
        "people": table.participant.nunique(),
        "regions": len(content.summary.names),
        "element": "voxel" if is_of_voxels(result.anatomy) else "region",
        "space": result.anatomy.space.describe(),
        "image_shape": fitted.shape if result.source_regions else None,
        "from_scratch": model_settings.get("pretrained") is False,
        "one_person": len({*fitted.people, *table.participant}) == 1,
        "seen_by_classifier": _seen_by_classifier(table),
        "seen_by_explainer": _seen_by_explainer(result),
    }


def _about_the_changes(content: Content) -> dict[str, Any]:
    summary = content.summary
    table = content.scans
    directions = _directions(content)
    edits = metrics.edit_estimates(table)
    significant_frames = 0
    if not summary.ignores_time:
        significant_frames = summary.time.frame[summary.time.significant].nunique()
    requests = []
    if metrics.is_of_regressor(table):
        requests = describe_changes(table, content.label, content.label_units)
    return {
        "edits": edits,
        "requests": [] if content.group_only and len(directions) < len(requests) else requests,
        "unit": summary.unit,
        "edit_size": _edit_size(edits["proximity"]),
        "recalls": {} if metrics.is_of_regressor(table) else metrics.judge_recalls(table),
        "directions": list(directions.values()),
        "drawn_directions": [directions[key] for key in commonest_directions(summary)],
        "sources": summary.sources[:MOST_CLASSES],
        "measure": signed_measure(summary),
        "contrast": summary.contrast,
        "null": summary.null,
        "ignores_time": summary.ignores_time,
        "significant_frames": significant_frames,
        "advice": content.brains.advice,
        "has_connectome": content.brains.has_coordinates,
    }


def _about_the_controls(content: Content) -> dict[str, Any]:
    return {
        "controls": content.controls.to_dict("records"),
        "marks": MARKS,
        "is_outdated": any(verdict.is_outdated for verdict in content.verdicts.values()),
        "unchecked": _unchecked_confounds(content.details),
        "details": content.details,
    }


def _about_single_scans(content: Content) -> dict[str, Any]:
    if content.group_only:
        return {"browser": None}
    columns = ["scan", "label", "predicted", "target", "status", "proximity"]
    rows = content.scans[columns][:MOST_LISTED_SCANS]
    hashes = [e.before.digest for e in content.result[:MOST_LISTED_SCANS]]
    return {
        "rows": rows.assign(hash=hashes),
        "browser": browser_data(content.result, content.label_units),
    }


def _analyses(content: Content) -> dict[str, Any]:
    if not content.findings:
        return {}
    classes = content.result.explainer.fits[0].info.classes
    return analysis_sections(content.findings, len(classes), content.result[0].kind.has_time)


def _seen_by_classifier(table: pd.DataFrame) -> int | None:
    """Count the people whom the model was trained on, or on their relatives; None if unknown."""
    if metrics.is_held_out(table):
        return 0
    if table.trained_on.isna().any():
        return None
    return table.participant[table.trained_on > 0].nunique()


def _seen_by_explainer(result: Result) -> int:
    people_by_fold = [set(fit.info.people) for fit in result.explainer.fits]
    return len({e.participant for e in result if e.participant in people_by_fold[e.fold]})


def _accuracy(content: Content) -> dict[str, Any]:
    """The model's accuracy, that of the site alone, and the warnings that they call for."""
    scans = metrics.labelled_scans(content.scans)
    n_labels = scans.label.nunique()
    estimates = metrics.accuracy_estimates(content.scans)
    accuracy = estimates | {
        "unanswered": scans.predicted.isna().sum(),
        "is_at_chance": n_labels > 1 and not metrics.beats_chance(content.scans),
        "site": Estimate(),
        "may_be_site": False,
    }
    if metrics.is_of_regressor(scans) or not len(scans):
        return accuracy
    site = _site_accuracy(content, scans)
    site_is_at_chance = site.low <= 1 / n_labels
    site_is_as_good = site.value > estimates["balanced_accuracy"].value - SITE_MARGIN
    confounds = content.verdicts.get("confounds")
    is_cleared = confounds is not None and confounds.outcome == "passed"
    may_be_site = site_is_as_good and not site_is_at_chance and not is_cleared
    return accuracy | {"site": site, "may_be_site": may_be_site}


def _site_accuracy(content: Content, scans: pd.DataFrame) -> Estimate:
    if content.site_guesses:
        with_guesses = scans.assign(by_site=scans.scan.map(content.site_guesses))
        return metrics.balanced_accuracy(with_guesses, "by_site")
    return Estimate(content.study.get("site_only_balanced_accuracy") or np.nan, scans=len(scans))


def _unchecked_confounds(details: dict[str, pd.DataFrame]) -> list[str]:
    """Name motion and site if the controls of confounds had to do without them."""
    tables = [details[name] for name in ("confounds", "nuisance_shift") if name in details]
    if not tables:
        return []
    checked = {name for table in tables for name in table.covariate}
    return [name for name in ("motion", "site") if name not in checked]


def _edit_size(proximity: Estimate) -> Estimate:
    """Turn proximity, 100 × the mean squared change, into an RMS in standard deviations."""
    value, low, high = np.sqrt([proximity.value, proximity.low, proximity.high]) / 10
    return replace(proximity, value=value, low=low, high=high)


def _directions(content: Content) -> dict[Direction, dict[str, Any]]:
    """The metrics of each direction of change and, if any scan flipped, its main findings."""
    rows_by_direction = defaultdict(list)
    for row, e in enumerate(content.result):
        if e.status != "already_target" and e.predicted is not None:
            rows_by_direction[e.direction].append(row)
    directions = {}
    for direction, rows in sorted(rows_by_direction.items()):
        is_summarized = direction in content.summary.changes.directions
        if content.group_only and not is_summarized:
            continue
        values: dict[str, Any] = {"source": direction[0], "target": direction[1], "tested": False}
        values |= metrics.edit_estimates(content.scans.iloc[rows])
        if is_summarized:
            values |= _main_findings(content.summary, content.result.anatomy, direction)
        directions[direction] = values
    return directions


def _main_findings(summary: Summary, anatomy: Anatomy, direction: Direction) -> dict[str, Any]:
    regions = rows_of(summary.regions, direction)
    ranking = rows_of(summary.ranking, direction)
    significant = set(regions.region[regions.significant])
    clusters = rows_of(summary.clusters, direction)
    if len(clusters) and is_of_voxels(anatomy):
        leading = clusters.peak_region
    elif significant:
        leading = ranking.region[ranking.region.isin(significant)]
    elif is_of_voxels(anatomy):  # the next voxels are mostly the first one's neighbours
        leading = ranking.dropna(subset="shared").region[:1]
    else:
        leading = ranking.dropna(subset="shared").region[:3]
    signed = regions[regions.measure == signed_measure(summary)]
    rises = leading.isin(signed.region[signed.effect > 0])
    names_by_verb = {"rises": leading[rises], "falls": leading[~rises]}
    return {
        "people": regions.n_people.max(),
        "tested": regions.p_corrected.notna().any(),
        "significant": len(significant),
        "connections": int(rows_of(summary.connections, direction).significant.sum()),
        "n_clusters": len(clusters),
        "clusters": _cluster_rows(clusters),
        "top_connections": _top_connections(summary, direction),
        "evidence": _unsigned_evidence(regions, signed_measure(summary), leading, anatomy),
        "leading": {
            verb: _list_regions(names, anatomy)
            for verb, names in names_by_verb.items()
            if len(names)
        },
    }


def _unsigned_evidence(
    regions: pd.DataFrame, measure: str, leading: pd.Series, anatomy: Anatomy
) -> str | None:
    """Name the commonest kind of evidence, unless it is a rise or fall in the drawn measure."""
    significant = regions[regions.significant & (regions.measure == "magnitude")]
    counts = significant.value_counts(["feature", "statistic"])
    if counts.empty:
        return None
    feature, statistic = counts.index[0]
    drawn: tuple[str, ...] = (
        ("connections",) if measure == "connectivity" else ("activation", "pattern")
    )
    if regions.significant[regions.measure == measure].any():  # the others then follow from it
        drawn = ("connections", "activation", "pattern")
    if feature in drawn and statistic == "mean":
        return None
    names = leading[leading.isin(significant.region[significant.feature == feature])]
    if names.empty:
        return None
    evidence = f"{phrase_for(feature)} {_list_regions(names, anatomy)}"
    return evidence if statistic == "mean" else f"how much people vary in {evidence}"


def _cluster_rows(clusters: pd.DataFrame) -> pd.DataFrame:
    rows = clusters.head(LISTED_CLUSTERS).drop(columns=["source", "target", "peak_region"])
    whole_numbers = rows[["volume_mm3", "x", "y", "z"]].round().astype("Int64")  # NaN on a surface
    return rows.assign(**whole_numbers).rename(columns={"volume_mm3": "mm³", "n_voxels": "voxels"})


def _top_connections(summary: Summary, direction: Direction) -> pd.DataFrame:
    """The significant connections first, and each kind by the size of its change."""
    rows = rows_of(summary.connections, direction)
    sizes = rows.effect.astype(float).abs()
    rows = rows.assign(size=sizes)[sizes > 0]
    rows = rows.sort_values(["significant", "size"], ascending=False).head(LISTED_CONNECTIONS)
    return rows.drop(columns=["source", "target", "null", "size"])


def _list_regions(names: pd.Series, anatomy: Anatomy) -> str:
    if anatomy.is_dense:
        places = place_names(names[:3], anatomy)
        return format_names([*places, *names[3:]], 3)
    if not names.iloc[0].isdigit():
        return format_names(names)
    noun = "regions" if len(names) > 1 else "region"
    return f"{noun} {format_names(names)}"


def _format_number(value: object, spec: str = ".2f") -> str:
    """Format any cell of a table. A missing value becomes a dash."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Integral) and spec.endswith("g"):  # a count is never rounded
        return str(value)
    if isinstance(value, Real) and pd.notna(value):
        return format(value, spec)
    return "–"
