"""What goes on the page."""

from collections import defaultdict
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib import colormaps

from counterbold.controls.challenge import DEFAULT_CONTROL_OPTIONS
from counterbold.data.brain.anatomy import Anatomy
from counterbold.errors import format_names
from counterbold.evaluation import metrics
from counterbold.evaluation.intervals import Estimate
from counterbold.evaluation.people import People
from counterbold.explain.result import Result
from counterbold.report import browser
from counterbold.report.content import Content
from counterbold.report.figures import address
from counterbold.report.findings import drawn
from counterbold.report.group import MOST_CLASSES, TOP_REGIONS, commonest, rows_of, signed_measure
from counterbold.report.places import place_names
from counterbold.report.record import methods_paragraph, provenance, references
from counterbold.stats.summary import Direction, Summary

MOST_ROWS = 2000
SITE_MARGIN = 0.05  # in balanced accuracy, within which the site does as well as the model
MARKS = {"passed": "✓", "failed": "✗", "inconclusive": "?", "not_run": "–"}


def templates() -> Environment:
    pages = Environment(loader=PackageLoader("counterbold.report", "."), autoescape=True)
    pages.filters["figure"] = _figure
    return pages


def render(content: Content) -> str:
    result, summary, table = content.result, content.summary, content.scans
    fitted, directions = [fit.fitted for fit in result.explainer.fits], _directions(content)
    edits = metrics.edit_estimates(table)
    return (
        templates()
        .get_template("page.html")
        .render(
            study=content.study,
            group_only=content.group_only,
            model=_accuracy(content),
            edits=edits,
            edit_size=_edit_size(edits["proximity"]),
            recalls={} if metrics.is_of_regressor(table) else metrics.judge_recalls(table),
            explanations=len(table),
            families=metrics.units(table).nunique(),
            scans=table.scan.nunique(),
            people=table.participant.nunique(),
            regions=len(summary.names),
            drawn=bool(result.source_regions) and fitted[0].shape,
            maps=fitted[0].kind == "map",
            classes=fitted[0].classes,
            from_scratch=getattr(result.explainer.classifier, "settings", {}).get("pretrained")
            is False,
            one_person=len({*fitted[0].people, *table.participant}) == 1,
            seen_by_classifier=_trained_on(table),
            seen_by_explainer=_seen_by_explainer(result),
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
            is_outdated=any(verdict.is_outdated for verdict in content.verdicts.values()),
            unchecked=_unchecked(content.details),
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


def _trained_on(table: pd.DataFrame) -> int | None:
    """How many of the people the model was trained on, or on their relatives; None if unknown."""
    if metrics.is_held_out(table):
        return 0
    return (
        None if table.trained_on.isna().any() else table.participant[table.trained_on > 0].nunique()
    )


def _seen_by_explainer(result: Result) -> int:
    seen = [set(fit.fitted.people) for fit in result.explainer.fits]
    return len({e.participant for e in result if e.participant in seen[e.fold]})


def _accuracy(content: Content) -> dict[str, Any]:
    """The model's figures, the site's beside them, and what they leave in doubt."""
    scans, figures = (
        metrics.labelled_scans(content.scans),
        metrics.accuracy_estimates(content.scans),
    )
    about = {
        "unanswered": scans.predicted.isna().sum(),
        "is_at_chance": scans.label.nunique() > 1 and not metrics.beats_chance(content.scans),
    }
    if metrics.is_of_regressor(scans) or not len(scans):
        return figures | about
    site = Estimate(content.study.get("site_only_balanced_accuracy") or np.nan, scans=len(scans))
    if guesses := People.of(content.result).by_site:
        site = metrics.balanced_accuracy(scans.assign(by_site=scans.scan.map(guesses)), "by_site")
    is_telling = not site.low <= 1 / scans.label.nunique()
    is_cleared = content.verdicts.get("confounds", DEFAULT_CONTROL_OPTIONS).outcome == "passed"
    is_as_good = site.value > figures["balanced_accuracy"].value - SITE_MARGIN
    return (
        figures
        | about
        | {"site": site, "may_be_site": is_telling and is_as_good and not is_cleared}
    )


def _unchecked(details: dict[str, pd.DataFrame]) -> list[str]:
    """Of motion and site, those that the controls of confounds had to do without."""
    tables = [details[name] for name in ("confounds", "nuisance_shift") if name in details]
    checked = {name for table in tables for name in table.covariate}
    return [name for name in ("motion", "site") if tables and name not in checked]


def _edit_size(proximity: Estimate) -> Estimate:
    """In standard deviations."""
    value, low, high = np.sqrt([proximity.value, proximity.low, proximity.high]) / 10
    return replace(proximity, value=value, low=low, high=high)


def _directions(content: Content) -> dict[Direction, dict[str, Any]]:
    groups, flipped = defaultdict(list), content.summary.changes.directions
    for i, e in enumerate(content.result):
        if e.status != "already_target" and e.predicted is not None:
            groups[e.direction].append(i)
    return {
        direction: {"source": direction[0], "target": direction[1]}
        | metrics.edit_estimates(content.scans.iloc[own])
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
    }


def _listed(names: pd.Series, anatomy: Anatomy) -> str:
    if anatomy.is_dense:
        places = place_names(names[:3], anatomy)
        return format_names([*places, *names[3:]], 3)
    if not names.iloc[0].isdigit():
        return format_names(names)
    return f"{'regions' if len(names) > 1 else 'region'} {format_names(names)}"


def _figure(value: object, form: str = ".2f") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) or (isinstance(value, Integral) and form.endswith("g")):
        return str(value)
    return format(value, form) if isinstance(value, Real) and pd.notna(value) else "–"
