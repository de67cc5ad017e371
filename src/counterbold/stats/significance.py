"""What `significant` means. A row, such as a region or a connection, must pass two tests.

A fixed classifier edits everyone alike, so a test across people would find nearly everything.

1. Do the real classes differ there, beyond the nuisances? This is a max-statistic test over the
   table. It does not use the edits, so it controls the family-wise error for any method.
2. Does the edit concentrate there? The row's change, divided by the RMS of the whole edit, must
   exceed that of models fitted to shuffled labels. Šidák's correction covers the rows that passed
   test 1. In activation, half the largest change among those rows counts as much as that one.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from counterbold.differences.views import (
    BINS_PER_OCTAVE,
    NullDraws,
    Pair,
    View,
    rms,
    share_bins,
)
from counterbold.features.feature_set import FeatureSet
from counterbold.store import Record

ALPHA = 0.05


def edit_bins(fields: FeatureSet, view: View, mean: Callable[[str], np.ndarray]) -> np.ndarray:
    """(2, rows): `share_bins` of the mean edit, which is given by family."""
    own, total = (
        np.nan_to_num(mean(f)).astype(np.float32)[:, None] for f in (view[1], fields[view[1]].whole)
    )
    return share_bins(fields, view, own, rms(total))[..., 0]


@dataclass(frozen=True)
class Null:
    name: str  # for the tables
    description: str
    ignores_time: bool | None  # None without a classifier to ask
    draws: dict[tuple[Pair, View], NullDraws]
    adjusted: tuple[str, ...] = ()  # the nuisances that were regressed out

    def p_of_differences(self, direction: tuple[str, str], view: View) -> np.ndarray:
        """(2, rows): of the first test, for a rise and for a fall."""
        draws = self.draws[pair_of(direction), view]
        real = draws.real if direction == pair_of(direction) else draws.real[::-1]
        return _exceeded(draws.standard(real), self._strongest[view[0]])

    def p_values(self, direction: tuple[str, str], view: View, bins: np.ndarray) -> np.ndarray:
        """(2, rows): of both tests. bins: from `edit_bins`."""
        # The tested scans may have more frames than the explained ones, or fewer.
        tested, differ = self.p_of_differences(direction, view), np.ones(bins.shape)
        rows = min(len(tested[0]), len(differ[0]))
        differ[:, :rows] = tested[:, :rows]
        shares = self.draws[pair_of(direction), view].shares
        as_large = (1 + shares[::-1].cumsum()[::-1]) / (1 + shares.sum())
        differs = differ <= ALPHA
        if view[1] == "activation" and differs.any():
            # Regions that change together dilute each other's share, so they stand out together.
            peak = bins[differs].max()
            bins = np.where(bins >= peak - BINS_PER_OCTAVE, np.maximum(bins, peak), bins)
        return np.maximum(differ, 1 - (1 - as_large[bins]) ** max(1, differs.sum()))

    def views_of(self, direction: tuple[str, str], table: str) -> list[View]:
        return [v for pair, v in self.draws if pair == pair_of(direction) and v[0] == table]

    @cached_property
    def _strongest(self) -> dict[str, np.ndarray]:
        """Each table's maxima over its rows, measures and directions."""
        by_table = defaultdict(list)
        for (_, (table, _)), draws in self.draws.items():
            by_table[table].append(draws.standard(draws.strongest))
        return {table: np.max(own, 0) for table, own in by_table.items()}

    def to_record(self) -> Record:
        arrays = {
            f"{i}.{name}": x
            for i, draws in enumerate(self.draws.values())
            for name, x in vars(draws).items()
        }
        named = [self.name, self.description, self.ignores_time]
        settings = {"named": named, "keys": list(self.draws), "adjusted": self.adjusted}
        return Record.of_arrays(settings, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "Null":
        arrays = record.arrays
        draws = {
            (tuple(pair), tuple(view)): NullDraws.from_arrays(arrays, str(i))
            for i, (pair, view) in enumerate(record.settings["keys"])
        }
        name, description, ignores_time = record.settings["named"]
        adjusted = record.settings.get("adjusted", ())  # format 1 adjusted for none
        return cls(name, description, ignores_time, draws, tuple(adjusted))


def pair_of(direction: tuple[str, str]) -> Pair:
    return min(direction), max(direction)


def _exceeded(values: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """The permutation p-value of each; a maximum that ties, up to rounding, counts against it."""
    below = np.searchsorted(np.sort(maxima), values - 1e-3)
    return (1 + len(maxima) - below) / (1 + len(maxima))
