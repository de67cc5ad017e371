"""The charts and tables of the cohort's page that do not depend on the chosen direction."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from counterbold.differences.nuisances import plain_name
from counterbold.errors import format_direction
from counterbold.evaluation import metrics
from counterbold.evaluation.intervals import Estimate
from counterbold.report.content import Content
from counterbold.report.page.charts import Chart, interval_chart
from counterbold.report.page.regions import MOST_MAP_VALUES, finding_map, map_in_words
from counterbold.report.page.tables import Column, ColumnKind, Table
from counterbold.report.page.view import View
from counterbold.report.text.controls import control_tables
from counterbold.report.text.finding import Finding, direction_finding, findings, has_many_classes
from counterbold.report.text.record import record_entries
from counterbold.stats.significance import ALPHA
from counterbold.stats.summary import Direction

METRICS: dict[str, tuple[str, ColumnKind]] = {
    "flip_rate": ("Reached the target", "share"),
    "transfer": ("Transfer", "share"),
    "recall": ("Judge's recall", "share"),
    "change": ("Change in the prediction", "number"),
    "judge_change": ("Change in the judge's", "number"),
    "proximity": ("Proximity", "number"),
    "sparsity": ("Sparsity (%)", "number"),
    "edges_flipped": ("Edges flipped", "number"),
    "fc_proximity": ("Connectivity proximity", "number"),
    "fc_sparsity": ("Connectivity sparsity (%)", "number"),
    "survives": ("Flips on the maps too", "share"),
}


def cohort_view(content: Content) -> View:
    """Gather the maps of the targets, the subtypes, the nuisances, the metrics and the record."""
    view = View("cohort", content.labels)
    targets = findings(content) if has_many_classes(content.summary) else []
    view.words["targets"] = targets
    view.words["has_people_for_subtypes"] = content.has_people_for_subtypes
    view.add(**{f"target_{i}": _target_chart(content, targets, i) for i in range(len(targets))})
    record = pd.DataFrame(record_entries(content).items(), columns=["Item", "Value"])
    view.add(
        subtypes=_subtypes_table(content),
        nuisances=_nuisance_chart(content),
        metrics=_metrics_table(content),
        record=Table.of_frame("Versions, settings and hashes", record, is_whole=True),
    )
    for name, title, note, table in control_tables(content):
        view.add(**{f"control_{name}": Table.of_frame(title, table, note)})
    return view


def _target_chart(content: Content, targets: Sequence[Finding], number: int) -> Chart:
    finding = targets[number]
    spec = {"kind": "brain", "maps": [finding_map(finding, MOST_MAP_VALUES // (2 * len(targets)))]}
    title = f"Towards {finding.target}"
    return Chart(title, finding.sentence, map_in_words(content, finding), spec)


def _subtypes_table(content: Content) -> Table | None:
    rows = content.summary.subtype_profiles
    if rows.empty:
        return None
    directions = zip(rows.source, rows.target, strict=True)
    columns = [
        Column("Subtype", rows.subtype),
        Column("Direction", [direction_finding(content, d).title for d in directions], "text"),
        Column("People", rows.n_people),
        Column("What the edits change in most of them", rows.description, "text"),
        Column("Separation (SD)", rows.separation),
        Column("p", rows.p, "p"),
        Column("Agreement of halves", rows.agreement),
    ]
    note = (
        "Separation is the distance between the closest two subtypes, and p compares it with one "
        "population of the same shape. Agreement is the adjusted Rand index of two halves of the "
        "people, clustered apart."
    )
    return Table("Subtypes", columns, note)


def _nuisance_chart(content: Content) -> Chart | None:
    rows = content.details.get("nuisance_shift")
    if rows is None:
        return None
    pairs = zip(rows.marker, rows.direction, strict=True)
    labels = [f"{plain_name(marker)} ({direction})" for marker, direction in pairs]
    rows = rows.assign(effect=rows["shift"], p_corrected=rows.p, significant=rows.p <= ALPHA)
    caption = "How far the edits move a prediction of each nuisance, with a corrected 95% interval."
    title = "Nuisances that the edits move"
    return interval_chart(title, caption, labels, rows, "Shift (SD of the nuisance)")


def _metrics_table(content: Content) -> Table | None:
    estimates = _estimates_by_direction(content)
    if not estimates:
        return None
    kind = content.result[0].kind
    hidden = () if kind.has_time else ("fc_proximity", "fc_sparsity")
    columns = [
        Column(
            "Direction", [_direction_name(content, direction) for direction in estimates], "text"
        ),
        Column("Scans", [of_one["flip_rate"].scans for of_one in estimates.values()]),
    ]
    for name, (heading, column_kind) in METRICS.items():
        if name not in hidden:
            cells = [of_one.get(name, Estimate()) for of_one in estimates.values()]
            values, low, high = np.array([(cell.value, cell.low, cell.high) for cell in cells]).T
            columns.append(Column(heading, values, column_kind, low, high))
    note = "Under each figure is its 95% interval. The distances are means over the flipped scans."
    return Table("Each direction's edits", columns, note)


def _direction_name(content: Content, direction: Direction) -> str:
    if content.terms.is_regressor:
        return f"Towards a {direction[1]} value"
    return format_direction(*direction)


def _estimates_by_direction(content: Content) -> dict[Direction, dict[str, Estimate]]:
    """Directions in which nothing flipped count too, unless the page is for sharing."""
    table = content.scans
    rows_by_direction = defaultdict(list)
    for row, e in enumerate(content.result):
        if e.status != "already_target" and e.predicted is not None:
            rows_by_direction[e.direction].append(row)
    recalls = {} if metrics.is_of_regressor(table) else metrics.judge_recalls(table)
    return {
        direction: metrics.edit_estimates(table.iloc[rows])
        | {"recall": recalls.get(direction[1], Estimate())}
        for direction, rows in sorted(rows_by_direction.items())
        if direction in content.summary.changes.directions or not content.group_only
    }
