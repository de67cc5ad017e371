"""What goes on the page."""

from collections import defaultdict
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib import colormaps

from counterbold.analysis.metrics import accuracy_figures, cohort_figures
from counterbold.analysis.summary import Direction, Summary
from counterbold.data.anatomy import Anatomy
from counterbold.errors import some
from counterbold.explain.result import Result
from counterbold.report import browser
from counterbold.report.content import Content
from counterbold.report.figures import address
from counterbold.report.findings import drawn
from counterbold.report.group import MOST_CLASSES, TOP_REGIONS, commonest, rows_of, signed_measure
from counterbold.report.record import methods_paragraph, provenance, references

MOST_ROWS = 2000
MARKS = {"passed": "✓", "failed": "✗", "inconclusive": "?", "not_run": "–"}


def templates() -> Environment:
    pages = Environment(loader=PackageLoader("counterbold.report", "."), autoescape=True)
    pages.filters["figure"] = _figure
    return pages


def render(content: Content) -> str:
    result, summary, table = content.result, content.summary, content.scans
    fitted, directions = [fit.fitted for fit in result.explainer.fits], _directions(content)
    return (
        templates()
        .get_template("page.html")
        .render(
            study=content.study,
            group_only=content.group_only,
            figures=cohort_figures(table) | accuracy_figures(table),
            scans=table.scan.nunique(),
            people=table.participant.nunique(),
            regions=len(summary.names),
            drawn=bool(result.source_regions) and fitted[0].shape,
            maps=fitted[0].kind == "map",
            classes=fitted[0].classes,
            from_scratch=getattr(result.explainer.classifier, "settings", {}).get("pretrained")
            is False,
            one_person=len({*fitted[0].people, *table.participant}) == 1,
            seen_by_classifier=_overlap(result, [own.model_people for own in fitted]),
            seen_by_explainer=_overlap(result, [own.people for own in fitted]),
            directions=list(directions.values()),
            shown=[directions[own] for own in commonest(summary)],
            sources=summary.sources[:MOST_CLASSES],
            measure=signed_measure(summary),
            contrast=summary.contrast,
            null=summary.null,
            ignores_time=summary.ignores_time,
            significant_frames=0
            if summary.ignores_time
            else summary.time.frame[summary.time.significant].nunique(),
            advice=content.brains.advice,
            has_connectome=content.brains.has_coordinates,
            pictures={key: address(figure) for key, figure in content.figures.items()},
            controls=content.controls.to_dict("records"),
            marks=MARKS,
            details=content.details,
            found=content.findings
            and drawn(content.findings, len(fitted[0].classes), fitted[0].kind == "series"),
            paragraph=methods_paragraph(content),
            references=references(content),
            record=provenance(content),
            method=result.explainer.describe(),
            **({} if content.group_only else _individuals(content)),
        )
    )


def _individuals(content: Content) -> dict[str, Any]:
    result = content.result
    rows = content.scans[["scan", "label", "predicted", "target", "status", "proximity"]][
        :MOST_ROWS
    ]
    scans = [browser.entry(e, list(result.regions)) for e in browser.chosen(result)]
    colours = colormaps["RdBu_r"](np.linspace(0, 1, 255), bytes=True).tolist()
    return {
        "rows": rows.assign(hash=[e.before.digest for e in result[:MOST_ROWS]]),
        "browser": scans and {"scans": scans, "colours": colours},
    }


def _overlap(result: Result, trained_on: list[list[str] | None]) -> int | None:
    """How many of the people their own fold's model was trained on."""
    if None in trained_on:
        return None
    known = [set(people or ()) for people in trained_on]
    return len({e.participant for e in result if e.participant in known[e.fold]})


def _directions(content: Content) -> dict[Direction, dict[str, Any]]:
    groups, flipped = defaultdict(list), content.summary.changes.directions
    for i, e in enumerate(content.result):
        if e.status != "already_target" and e.predicted is not None:
            groups[e.direction].append(i)
    return {
        direction: {"source": direction[0], "target": direction[1]}
        | cohort_figures(content.scans.iloc[own])
        | (
            _findings(content.summary, content.result.anatomy, direction)
            if direction in flipped
            else {}
        )
        for direction, own in sorted(groups.items())
        if direction in flipped or not content.group_only
    }


def _findings(summary: Summary, anatomy: Anatomy, direction: Direction) -> dict[str, Any]:
    regions, ranking = rows_of(summary.regions, direction), rows_of(summary.ranking, direction)
    significant, top = (
        set(regions.region[regions.significant]),
        ranking.dropna(subset="shared").head(TOP_REGIONS),
    )
    named = ranking.region[ranking.region.isin(significant)] if significant else top.region[:3]
    signed = regions[regions.measure == signed_measure(summary)]
    rises = named.isin(signed.region[signed.effect > 0])
    stable = int((top[["rank_a", "rank_b"]] <= len(top)).all(axis=1).sum())
    return {
        "people": regions.n_people.max(),
        "tested": regions.p_corrected.notna().any(),
        "significant": len(significant),
        "links": int(rows_of(summary.connections, direction).significant.sum()),
        "leading": {
            word: _listed(own, anatomy)
            for word, own in (("rises", named[rises]), ("falls", named[~rises]))
            if len(own)
        },
        "top": len(top),
        "stable": stable if top.rank_b.notna().any() and len(top) < len(ranking) else None,
    }


def _listed(names: pd.Series, anatomy: Anatomy) -> str:
    """Voxels have only numbers, so they are given by their places."""
    if anatomy.is_dense and len(anatomy.coordinates):
        places = anatomy.coordinates[names.astype(int) - 1]
        if np.isfinite(places).all():
            return "the voxels at " + some(
                ("({:.0f}, {:.0f}, {:.0f})".format(*p) for p in places), 3
            )
    return ("element " if anatomy.is_dense else "region ") * names.iloc[0].isdigit() + some(names)


def _figure(value: object, form: str = ".2f") -> str:
    if isinstance(value, str) or (isinstance(value, Integral) and form.endswith("g")):
        return str(value)
    return format(value, form) if isinstance(value, Real) and pd.notna(value) else "–"
