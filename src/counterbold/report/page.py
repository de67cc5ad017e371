"""What goes on the page."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from counterbold.analysis.metrics import balanced_accuracy, cohort_figures, evaluate
from counterbold.analysis.summary import summarize
from counterbold.explain.explainer import Result
from counterbold.report.figures import regions_figure, scan_figure

MOST_DIRECTIONS = 6


def render(result: Result, study: Mapping[str, Any]) -> str:
    table = evaluate(result)
    scans, people = table.drop_duplicates("scan"), set(table.participant)
    trained_on = result.explainer.classifier.people
    pages = Environment(loader=PackageLoader("counterbold.report", "."), autoescape=True)
    pages.filters["figure"] = _figure
    return pages.get_template("page.html").render(
        study=study,
        figures=cohort_figures(table),
        accuracy=balanced_accuracy(list(scans.label), list(scans.predicted)),
        scans=len(scans),
        people=len(people),
        regions=len(result.regions),
        classes=result.explainer.classifier.classes,
        seen_by_classifier=None if trained_on is None else len(people & set(trained_on)),
        seen_by_explainer=len(people & set(result.explainer.fitted.people)),
        directions=_directions(result, table, study.get("planted", ())),
        method=result.explainer.describe(),
        rows=table.to_dict("records"),
        versions={name: version(name) for name in ("counterbold", "torch", "numpy")},
    )


def _directions(result: Result, table: pd.DataFrame, planted: list[str]) -> list[dict[str, Any]]:
    """Every direction of change, the commonest first; only the first few are drawn."""
    summary = summarize(result)
    groups = table[table.status != "already_target"].groupby(["predicted", "target"])
    directions: list[dict[str, Any]] = []
    for (source, target), rows in sorted(groups, key=lambda group: -len(group[1])):
        direction = {"source": source, "target": target, **cohort_figures(rows)}
        flipped = rows[rows.status == "flipped"].sort_values("proximity")
        if len(flipped) and len(directions) < MOST_DIRECTIONS:
            typical = result[int(flipped.index[len(flipped) // 2])]
            own = (summary.ranking, summary.regions.query("measure == 'magnitude'"))
            ranking, magnitudes = (t[(t.source == source) & (t.target == target)] for t in own)
            direction["ranking"] = regions_figure(ranking, magnitudes, planted)
            direction |= {"example": typical, "picture": scan_figure(typical)}
        directions.append(direction)
    return directions


def _figure(value: float | None, form: str = ".2f") -> str:
    return "–" if pd.isna(value) else format(value, form)
