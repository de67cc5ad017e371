"""Choosing the directions of change, and the measure, that a report leads with."""

import pandas as pd

from counterbold.data.splits import round_robin
from counterbold.stats.summary import Direction, Summary

MOST_DIRECTIONS = 6


def commonest_directions(summary: Summary) -> list[Direction]:
    """Choose the directions to draw: each source class's commonest first, then each one's next."""
    explanations = summary.changes.directions
    by_source: dict[str, list[Direction]] = {}
    for direction in sorted(explanations, key=lambda direction: -len(explanations[direction])):
        by_source.setdefault(direction[0], []).append(direction)
    return round_robin(by_source.values())[:MOST_DIRECTIONS]


def rows_of(table: pd.DataFrame, direction: Direction) -> pd.DataFrame:
    """Select the rows of a summary's table that belong to one direction of change."""
    source, target = direction
    return table[(table.source == source) & (table.target == target)]


def signed_measure(summary: Summary) -> str:
    """Choose the measure whose rises and falls are drawn on the brain.

    It is "activation", unless there is no task or the edits leave the task's contrast alone.
    Then it is "connectivity".
    """
    if summary.changes.main_family == "activation":
        return "activation"
    n_significant = summary.regions.groupby("measure").significant.sum()
    if "connectivity" not in n_significant:
        return "activation"
    if "activation" not in n_significant or summary.ignores_time:
        return "connectivity"
    if n_significant.connectivity > 2 * n_significant.activation:
        return "connectivity"
    return "activation"
