"""What `significant` means. A row, such as a region or a connection, must pass two tests.

A fixed classifier edits everyone alike, so a test across people would find nearly everything.

1. Do the real classes differ there, beyond the nuisances? This is a max-statistic test over the
   table. It does not use the edits, so it controls the family-wise error for any method.
2. Does the edit concentrate there? The row's change, divided by the RMS of the whole edit, must
   exceed that of models fitted to shuffled labels. Šidák's correction covers the rows that passed
   test 1. For activation, a row whose change is at least half that of the leading row is tested
   with the leading row's share, because regions that change together lower each other's shares.
   findings.py has the further rules for regions.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from counterbold.differences.views import (
    BINS_PER_OCTAVE,
    NullDraws,
    Pair,
    View,
)
from counterbold.store import Record

ALPHA = 0.05
SECONDARY_WEIGHT = 0.2  # a secondary view's share of the error rate, relative to a main view's
GUMBEL_RANGE = 3.08  # of a maximum's 10th to 90th percentile, in e-folds of its upper tail


@dataclass(frozen=True)
class Null:
    """The null distributions of a summary's tests, and the p-values that follow from them."""

    name: str  # "surrogate", "refit" or "none"
    description: str  # who was tested, what was allowed for and who was left out
    ignores_time: bool | None  # None without a classifier to ask
    draws: dict[tuple[Pair, View], NullDraws]
    adjusted: tuple[str, ...] = ()  # the nuisances that were regressed out
    compares_with_rest: bool = True  # see findings.py; a test of format 1 keeps its p-values

    def p_of_differences(self, direction: tuple[str, str], view: View) -> np.ndarray:
        """Compute the first test's p-values, as (2, rows): for a rise, and for a fall.

        direction: the edit's source and target. A rise means that the target class lies higher.
        """
        return _permutation_p(self.differences(direction, view), self._maxima[view.table])

    def differences(self, direction: tuple[str, str], view: View) -> np.ndarray:
        """Give the statistics behind `p_of_differences`, in the same shape."""
        draws = self.draws[pair_of(direction), view]
        real = draws.real if direction == pair_of(direction) else draws.real[::-1]
        return draws.standardize(real) - _handicap(view)

    def p_values(self, direction: tuple[str, str], view: View, bins: np.ndarray) -> np.ndarray:
        """Compute the larger of the two tests' p-values, as (2, rows), given the edit's shares."""
        # The tested scans may have more frames than the explained ones, or fewer.
        p_tested = self.p_of_differences(direction, view)
        rows = min(p_tested.shape[1], bins.shape[1])
        p_difference = np.ones(bins.shape)
        p_difference[:, :rows] = p_tested[:, :rows]
        differs = p_difference <= ALPHA

        if view.family == "activation" and differs.any():
            # Regions that change together dilute each other's share, so they stand out together.
            peak = bins[differs].max()
            is_half_of_peak = bins >= peak - BINS_PER_OCTAVE
            bins = np.where(is_half_of_peak, np.maximum(bins, peak), bins)
        counts = self.draws[pair_of(direction), view].shares
        p_by_bin = (1 + counts[::-1].cumsum()[::-1]) / (1 + counts.sum())
        p_share = 1 - (1 - p_by_bin[bins]) ** max(1, differs.sum())  # Šidák
        return np.maximum(p_difference, p_share)

    def views_of(self, direction: tuple[str, str], table: str) -> list[View]:
        """List the views in which this table was tested for this direction."""
        return [
            view for pair, view in self.draws if pair == pair_of(direction) and view.table == table
        ]

    @cached_property
    def _maxima(self) -> dict[str, np.ndarray]:
        """Each table's maxima over its rows, measures and directions."""
        by_table = defaultdict(list)
        for (_, view), draws in self.draws.items():
            by_table[view.table].append(draws.standardize(draws.strongest) - _handicap(view))
        return {table: np.max(maxima, 0) for table, maxima in by_table.items()}

    def to_record(self) -> Record:
        arrays: dict[str, np.ndarray] = {}
        for i, draws in enumerate(self.draws.values()):
            arrays |= draws.to_arrays(str(i))
        named = [self.name, self.description, self.ignores_time]
        settings = {"named": named, "keys": list(self.draws), "adjusted": self.adjusted}
        settings["compares_with_rest"] = self.compares_with_rest
        return Record.of_arrays(settings, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "Null":
        arrays = record.arrays
        draws = {
            (tuple(pair), View(*view)): NullDraws.from_arrays(arrays, str(i))
            for i, (pair, view) in enumerate(record.settings["keys"])
        }
        name, description, ignores_time = record.settings["named"]
        adjusted = record.settings.get("adjusted", ())  # format 1 adjusted for none
        compares_with_rest = record.settings.get("compares_with_rest", False)
        return cls(name, description, ignores_time, draws, tuple(adjusted), compares_with_rest)


def pair_of(direction: tuple[str, str]) -> Pair:
    """Sort a source and a target, since both directions share one test."""
    return min(direction), max(direction)


def _handicap(view: View) -> float:
    """How far its statistics are lowered, so that looking there costs the main views little."""
    return -math.log(SECONDARY_WEIGHT) / GUMBEL_RANGE if view.is_secondary else 0.0


def _permutation_p(values: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """The permutation p-value of each; a maximum that ties, up to rounding, counts against it."""
    below = np.searchsorted(np.sort(maxima), values - 1e-3)
    return (1 + len(maxima) - below) / (1 + len(maxima))
