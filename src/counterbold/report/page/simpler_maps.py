"""The charts and the table that set one direction's edit beside simpler maps."""

import numpy as np

from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.report.comparison import Comparison
from counterbold.report.content import Content
from counterbold.report.page.charts import Chart, largest
from counterbold.report.page.tables import Column, Table
from counterbold.report.page.view import View
from counterbold.stats.summary import Direction

MOST_POINTS = 1500  # of a direction
MOST_POINTS_IN_ALL = 30_000
FEWEST_POINTS = 60


def add_simpler_maps(view: View, content: Content, direction: Direction) -> None:
    """Give the view its `comparison`, a table, and charts whose names begin with "beside"."""
    comparison = content.comparison
    view.words["comparison"] = None
    if not comparison:
        return
    view.words["comparison"] = comparison
    view.words["comparison_sentences"] = comparison.sentences(direction)
    correlations = comparison.correlations(direction)
    if not correlations:
        return
    view.add(simpler_maps=_table(content, comparison, direction))
    groups = [{"value": "", "name": "No clear disagreement"}]
    groups += [{"value": words, "name": words.capitalize()} for words in comparison.kinds.values()]
    for key, r in correlations.items():
        name = comparison.names[key]
        spec = {"kind": "scatter", "table": "simpler_maps", "x": key, "y": "edit"}
        spec_with_groups = spec | {"colour": "disagreement", "groups": groups}
        summary = f"The mean edit against this map: {name}. They correlate at r = {r:.2f}."
        chart = Chart(
            f"{name} (r = {r:.2f})", comparison.definitions[key], summary, spec_with_groups
        )
        view.add(**{f"beside_{key}": chart})


def _table(content: Content, comparison: Comparison, direction: Direction) -> Table:
    table = comparison.table(direction)
    n_directions = len(content.summary.changes.directions)
    most = int(np.clip(MOST_POINTS_IN_ALL // n_directions, FEWEST_POINTS, MOST_POINTS))
    edit = table.edit.to_numpy(float)
    order = _chosen_rows(edit, (table.disagreement != "").to_numpy(), most)
    rows = table.iloc[order]
    if comparison.measure == "connectivity":
        first, second = edge_regions(len(content.labels))
        places = [
            Column("Region", first[order], "region"),
            Column("Other region", second[order], "region"),
        ]
    else:
        places = [Column(content.terms.element.capitalize(), order, "region")]
    maps = [
        Column(f"{name} ({comparison.units[key]})", rows[key], key=key)
        for key, name in comparison.names.items()
    ]
    note = f"Disagreements come first, and then the largest edits. {comparison.rule}"
    if len(order) < np.isfinite(edit).sum():
        note += (
            f" The table and the charts hold {len(order):,} rows: the leading ones, and an even "
            "sample of the rest. The correlations are of all rows, and exports have all."
        )
    disagreement = Column("Disagreement", rows.disagreement, "text", key="disagreement")
    return Table("The edit beside simpler maps", [*places, *maps, disagreement], note)


def _chosen_rows(edit: np.ndarray, disagrees: np.ndarray, most: int) -> np.ndarray:
    """Take the disagreements and a few of the largest edits, and then the rest evenly."""
    order = largest(edit, len(edit), disagrees)
    if len(order) <= most:
        return order
    n_leading = min(most // 2, int(disagrees.sum()) + most // 30)
    sampled = np.linspace(n_leading, len(order) - 1, most - n_leading).astype(int)
    return np.r_[order[:n_leading], order[sampled]]
