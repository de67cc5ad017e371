"""Choosing the directions of change that a report leads with, and pooling them by target."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.differences.views import View
from counterbold.stats.significance import ALPHA
from counterbold.stats.summary import Direction, Summary

MOST_DIRECTIONS = 6  # unless it takes more to reach every target


@dataclass(frozen=True)
class Pool:
    """The flipped scans of one direction, or of several that lead to one target."""

    summary: Summary
    directions: tuple[Direction, ...]  # the commonest first, among those with a finding

    @classmethod
    def towards(cls, summary: Summary, target: str) -> "Pool":
        """Pool all the directions that lead to a target."""
        pool = cls(summary, tuple(d for d in by_frequency(summary) if d[1] == target))
        has_finding = np.any(pool.regions("magnitude", "significant"), axis=1)
        return cls(
            summary, tuple(pool.directions[i] for i in np.argsort(~has_finding, kind="stable"))
        )

    @cached_property
    def explanations(self) -> list[Explanation]:
        """Those of all its directions."""
        flipped = self.summary.changes.directions
        return [e for direction in self.directions for e in flipped[direction]]

    @property
    def is_tested(self) -> bool:
        """Whether the regions of any of its directions were tested."""
        return any(self.summary.null.views_of(d, "regions") for d in self.directions)

    def effect(self, family: str) -> np.ndarray:
        """Average a family's changes, or the "magnitude", counting a person once in a direction."""
        changes = self.summary.changes
        if family == "magnitude":
            means = [changes.magnitude(direction) for direction in self.directions]
        else:
            means = [changes.mean(direction, family) for direction in self.directions]
        first, *others = (mean.of_at_least(changes.fewest_people) for mean in means)
        return sum(others, first).effect

    def regions(self, measure: str, column: str) -> np.ndarray:
        """Read a column of `summary.regions` as (directions, regions)."""
        table, n_regions = self.summary.regions, len(self.summary.names)
        block = len(table) // len(self.summary.changes.directions)
        offset = n_regions * list(table.measure.iloc[:block:n_regions]).index(measure)
        starts = [position * block + offset for position in self._positions]
        return np.stack([table[column].iloc[i : i + n_regions].to_numpy() for i in starts])

    def connections(self, column: str) -> np.ndarray:
        """Read a column of `summary.connections` as (directions, connections)."""
        values = self.summary.connections[column].to_numpy()
        return values.reshape(len(self.summary.changes.directions), -1)[self._positions]

    def significant_regions(self, measure: str, effect: np.ndarray) -> np.ndarray:
        """Mark the regions that are significant in any direction, with the sign of `effect`."""
        has_sign = self.regions(measure, "effect") * effect > 0
        return (self.regions(measure, "significant") & has_sign).any(0)

    @cached_property
    def significant_connections(self) -> np.ndarray:
        """(connections,): significant in any direction, with the sign of the pooled change."""
        if self.summary.connections.empty:
            return np.zeros(0, bool)
        has_sign = self.connections("effect") * self.effect("connections") > 0
        return (self.connections("significant") & has_sign).any(0)

    def class_differences(self, family: str, sign: int) -> np.ndarray:
        """Give the first test's statistic where the real classes differ this way, and else 0."""
        null, view = self.summary.null, View("regions", family)
        side = 0 if sign > 0 else 1
        differences = np.zeros(len(self.summary.names))
        for direction in self.directions:
            if view in null.views_of(direction, "regions"):
                differs = null.p_of_differences(direction, view)[side] <= ALPHA
                statistics = np.where(differs, null.differences(direction, view)[side], 0)
                differences = np.maximum(differences, statistics)
        return differences

    @property
    def _positions(self) -> list[int]:
        """Of its directions in the summary, whose tables have a block of equal size for each."""
        directions = list(self.summary.changes.directions)
        return [directions.index(direction) for direction in self.directions]


def by_frequency(summary: Summary) -> list[Direction]:
    """List the directions, those in which most scans flipped first."""
    flipped = summary.changes.directions
    return sorted(flipped, key=lambda direction: -len(flipped[direction]))


def commonest_directions(summary: Summary) -> list[Direction]:
    """Choose the directions to draw: one to every target first, and from all sources alike."""
    candidates = by_frequency(summary)
    n_targets = len({target for _, target in candidates})
    chosen: list[Direction] = []
    while candidates and len(chosen) < max(MOST_DIRECTIONS, n_targets):
        sources = Counter(source for source, _ in chosen)
        targets = Counter(target for _, target in chosen)
        least_drawn = min(candidates, key=lambda d: (targets[d[1]], sources[d[0]]))
        candidates.remove(least_drawn)
        chosen.append(least_drawn)
    return chosen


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


def signed_family(summary: Summary) -> str:
    """Name the family of features behind the `signed_measure`."""
    return "connections" if signed_measure(summary) == "connectivity" else "activation"
