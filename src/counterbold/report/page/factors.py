"""The chart and the table of factors, for a direction or for one scan."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from counterbold.report.content import Content
from counterbold.report.page.charts import Chart, brain_map
from counterbold.report.page.packing import numbers
from counterbold.report.page.tables import Column, Table, format_number
from counterbold.report.text.changes import capitalized

DRAWN_FACTORS = 8
LEAST_SHARE = 0.005  # of a factor that is drawn
COMMON = 0.1  # of a direction's people
SCAN_SHARE = ("share", "share_low", "share_high")

Row = Mapping[str, Any]  # of `Explanation.factors` or `Summary.factors`


def is_noteworthy(row: Row) -> bool:
    """Tell whether a row of `Summary.factors` is more than a few people's slight change."""
    return abs(row["cohort_share"]) >= LEAST_SHARE or row["share_of_people"] >= COMMON


def factor_chart(rows: Sequence[Row], target: str, value_name: str) -> Chart | None:
    """Draw the factors before and after the edit, against their range in the target class.

    target: the class in words, such as "“minor”". value_name: whose values they are.
    """
    rows = [row for row in rows if (row["spread"] or math.nan) > 0][:DRAWN_FACTORS]
    if not rows:
        return None
    rows[1:] = [row for row in rows[1:] if row.get("cohort_share", row["share"]) >= LEAST_SHARE]

    def in_deviations(column: str) -> list[float]:
        return [(row[column] - row["typical"]) / row["spread"] for row in rows]

    def in_words(row: Row) -> str:
        value, after, typical, spread = (
            format_number(row[name]) for name in ("value", "after", "typical", "spread")
        )
        return f"{value} before and {after} after; typically {typical} ± {spread}"

    labels = [capitalized(row["description"]) for row in rows]
    spec = {
        "kind": "ranges",
        "labels": labels,
        "hovers": [in_words(row) for row in rows],
        "values": numbers(in_deviations("value"), 3),
        "after": numbers(in_deviations("after"), 3),
        "centres": [0] * len(rows),
        "spreads": [1] * len(rows),
        "value_name": value_name,
        "range_name": f"Range in {target}",
        "x_title": "Distance from the typical value (SD)",
    }
    caption = f"The bands span one and two standard deviations around the mean in {target}."
    summary = f"Factors against the target's range. {labels[0]}: {in_words(rows[0])}."
    return Chart("Factors against the target's range", caption, summary, spec)


def factor_map(content: Content, rows: Sequence[Row], sizes: np.ndarray) -> Chart | None:
    """Draw `sizes`, (regions,), in the regions of whichever factor the reader chooses."""
    position_of = {name: i for i, name in enumerate(content.summary.names)}
    maps = []
    for row in [row for row in rows if row["regions"]][:DRAWN_FACTORS]:
        regions = [position_of[name] for name in row["regions"]]
        values = np.full(len(sizes), np.nan)
        values[regions] = sizes[regions]
        spec = brain_map("Size of the change (SD)", values, len(regions), is_signed=False)
        maps.append(spec | {"name": capitalized(row["description"])})
    if not maps:
        return None
    summary = f"The regions of each factor. {maps[0]['name']}."
    return Chart("Where each factor lies", "", summary, {"kind": "brain", "maps": maps})


def factor_table(rows: Sequence[Row]) -> Table | None:
    """List the factors with their values, their shares and how well they repeat."""
    if not rows:
        return None

    def cells(name: str) -> list[Any]:
        return [row.get(name) for row in rows]

    is_of_cohort = "cohort_share" in rows[0]
    share = ("cohort_share", "ci_low", "ci_high") if is_of_cohort else SCAN_SHARE
    values, low, high = map(cells, share)
    columns = [
        Column("Factor", [capitalized(text) for text in cells("description")], "text"),
        Column("Change", cells("change"), "text"),
        Column("People", cells("n_people")),
        Column("Share", values, "share", low, high),
        Column("Before", cells("value")),
        Column("After", cells("after")),
        Column("Typical", cells("typical"), "number", cells("typical_low"), cells("typical_high")),
        Column("Spread (SD)", cells("spread")),
        Column("Personal", cells("personal"), "share"),
        Column("Repeats (r)", cells("repeats")),
        Column("Stability", cells("stability"), "share"),
    ]
    note = (
        "The largest share in the model's change of mind comes first. A value is a mean of the "
        "factor's features, such as correlations; likeness is a score that is 1 at the target. "
        "Typical and spread are the "
        "target's. Personal is the part of the change that is not the group's. Repeats is "
        "the agreement between halves of a scan, and stability the share of resamples of the "
        "training people that give the factor. Factors describe the edits, and are not tested."
    )
    return Table("Factors", columns, note)
