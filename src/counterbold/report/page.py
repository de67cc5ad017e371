"""What goes on the page."""

from collections import defaultdict
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from counterbold.analysis.metrics import accuracy_figures, cohort_figures
from counterbold.analysis.summary import summarize
from counterbold.controls.findings import Findings
from counterbold.explain.result import Result
from counterbold.report.figures import map_figure, regions_figure, scan_figure
from counterbold.report.findings import drawn

MOST_DIRECTIONS = 6


def render(
    result: Result, table: pd.DataFrame, study: Mapping[str, Any], findings: Findings | None
) -> str:
    """table: from `evaluate`."""
    fitted = [fit.fitted for fit in result.explainer.fits]
    pages = Environment(loader=PackageLoader("counterbold.report", "."), autoescape=True)
    pages.filters["figure"] = _figure
    return pages.get_template("page.html").render(
        study=study,
        figures=cohort_figures(table) | accuracy_figures(table),
        scans=table.scan.nunique(),
        people=table.participant.nunique(),
        regions=len(result.source_regions or result.regions),
        drawn=bool(result.source_regions) and fitted[0].shape,
        found=findings and drawn(findings, len(fitted[0].classes), fitted[0].kind == "series"),
        from_scratch=getattr(result.explainer.classifier, "settings", {}).get("pretrained")
        is False,
        maps=fitted[0].kind == "map",
        classes=fitted[0].classes,
        one_person=len({*fitted[0].people, *table.participant}) == 1,
        seen_by_classifier=_overlap(result, [own.model_people for own in fitted]),
        seen_by_explainer=_overlap(result, [own.people for own in fitted]),
        directions=_directions(result, table, study.get("planted", ())),
        method=result.explainer.describe(),
        rows=table.to_dict("records"),
        versions={name: version(name) for name in ("counterbold", "torch", "numpy")},
    )


def _overlap(result: Result, trained_on: list[list[str] | None]) -> int | None:
    """How many of the people their own fold's model was trained on."""
    if None in trained_on:
        return None
    known = [set(people or ()) for people in trained_on]
    return len({e.participant for e in result if e.participant in known[e.fold]})


def _directions(result: Result, table: pd.DataFrame, planted: list[str]) -> list[dict[str, Any]]:
    """Every direction of change, the commonest first; only the first few are drawn."""
    summary, groups = summarize(result), defaultdict(list)
    for i, explanation in enumerate(result):
        if explanation.status != "already_target" and explanation.predicted is not None:
            groups[explanation.direction].append(i)
    directions: list[dict[str, Any]] = []
    for (source, target), own in sorted(groups.items(), key=lambda group: -len(group[1])):
        rows = table.iloc[own]
        direction = {"source": source, "target": target, **cohort_figures(rows)}
        flipped = rows[rows.status == "flipped"].sort_values("proximity")
        if len(flipped) and len(directions) < MOST_DIRECTIONS:
            typical = result[int(flipped.index[len(flipped) // 2])]
            tables = (summary.ranking, summary.regions.query("measure == 'magnitude'"))
            ranking, magnitudes = (t[(t.source == source) & (t.target == target)] for t in tables)
            direction["ranking"] = regions_figure(ranking, magnitudes, planted, typical.is_map)
            draw = map_figure if typical.is_map else scan_figure
            direction |= {"example": typical, "picture": draw(typical)}
        directions.append(direction)
    return directions


def _figure(value: float | str | None, form: str = ".2f") -> str:
    if isinstance(value, str):
        return value
    return format(value, form) if isinstance(value, int | float) and pd.notna(value) else "–"
