"""What `significant` means: two tests against shuffled labels.

A fixed classifier edits everyone alike, so a test across people finds nearly everything. Here the
real classes must differ in a row by more than shuffled ones do anywhere in the table. That holds
the family-wise error however a method sharpens or smears its edits. Then the row's *share* of the
edit must exceed those in the edits of a model of shuffled labels, corrected for the number of rows
that passed the first test.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from counterbold.analysis.fields import Fields, mean_of_known
from counterbold.store import Record

ALPHA = 0.05
BINS, BINS_PER_OCTAVE = 2048, 64  # of shares, around 1
View = tuple[str, str]  # a table, and the family of features that its rows pool
Pair = tuple[str, str]  # classes, in sorted order


def views(fields: Fields, uses_time: bool) -> list[View]:
    """Each family comes after its `whole`."""
    tested = []
    if fields.frames:
        tested.append(("regions", "spectrum"))
        if fields.regions > 1:
            tested += [("regions", "connections"), ("connections", "connections")]
        if uses_time or fields.block_means:
            tested.append(("regions", "pattern"))
        if uses_time:
            tested.append(("time", "pattern"))
    # A block's mean does not depend on the order of its frames, as a contrast does.
    if not fields.frames or fields.block_means or (fields.contrast and uses_time):
        tested.append(("regions", "activation"))
    if fields.network_names:
        tested.append(("networks", "networks"))
    return tested


def whole(fields: Fields, family: str) -> str:
    """The family that this one condenses, and whose change it is a share of."""
    if fields.frames:
        return {"activation": "pattern", "networks": "connections"}.get(family, family)
    return "activation"


def rise_and_fall(fields: Fields, view: View, values: np.ndarray) -> np.ndarray:
    """(features, n) -> (2, rows, n): the 4-norm of each row's positive and negative features.

    That norm finds a few strong features among many idle ones, as a mean would not.
    """
    (table, family), sides = view, []
    for side in (values.clip(min=0), np.negative(values).clip(min=0)):
        if table in ("regions", "time") and family != "activation":
            np.square(np.square(side, out=side), out=side)
            if table == "time":
                side = mean_of_known(side.reshape(fields.frames, fields.regions, -1), 1)
            else:
                side = fields.by_region(family, side)
            side = np.sqrt(np.sqrt(side))
        sides.append(side)
    return np.stack(sides)


def rms(change: np.ndarray) -> np.ndarray:
    """(features, n) -> (n,)."""
    return np.sqrt(np.einsum("fn,fn->n", change, change) / len(change)).clip(min=1e-30)


def share_bins(fields: Fields, view: View, change: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The bin of each `rise_and_fall` of changes (features, n), as a share of their `size`."""
    shares = (rise_and_fall(fields, view, change) / size).clip(min=1e-30)
    return (np.log2(shares) * BINS_PER_OCTAVE + BINS / 2).clip(0, BINS - 1).astype(np.int16)


def edit_bins(fields: Fields, view: View, mean: Callable[[str], np.ndarray]) -> np.ndarray:
    """(2, rows): `share_bins` of the mean edit, which is given by family."""
    own, total = (
        np.nan_to_num(mean(f)).astype(np.float32)[:, None]
        for f in (view[1], whole(fields, view[1]))
    )
    return share_bins(fields, view, own, rms(total))[..., 0]


def counted(bins: np.ndarray) -> np.ndarray:
    return np.bincount(bins.ravel(), minlength=BINS)


@dataclass(frozen=True)
class Draws:
    """Of one view and one pair of classes."""

    real: np.ndarray  # (2, rows): how far the second class lies above and below the first
    strongest: np.ndarray  # (permutations,): the largest of those under shuffled labels
    shares: np.ndarray  # (BINS,): how often each occurred there

    def standard(self, values: np.ndarray) -> np.ndarray:
        """On a scale that all views share. The real labels count as one more permutation."""
        low, middle, high = np.percentile([self.real.max(), *self.strongest], [10, 50, 90])
        return (values - middle) / max(high - low, 1e-6 * middle, 1e-30)


@dataclass(frozen=True)
class Null:
    name: str  # for the tables
    description: str
    ignores_time: bool | None  # None without a classifier to ask
    draws: dict[tuple[Pair, View], Draws]

    def p_values(self, direction: tuple[str, str], view: View, bins: np.ndarray) -> np.ndarray:
        """(2, rows), for a rise and for a fall. bins: from `edit_bins`."""
        draws = self.draws[pair_of(direction), view]
        real = draws.real if direction == pair_of(direction) else draws.real[::-1]
        differ = _exceeded(draws.standard(real), self._strongest[view[0]])
        as_large = (1 + draws.shares[::-1].cumsum()[::-1]) / (1 + draws.shares.sum())
        return np.maximum(differ, 1 - (1 - as_large[bins]) ** max(1, np.sum(differ <= ALPHA)))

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
        return Record.of_arrays({"named": named, "keys": list(self.draws)}, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "Null":
        arrays, names = record.arrays, ("real", "strongest", "shares")
        draws = {
            (tuple(pair), tuple(view)): Draws(*(arrays[f"{i}.{name}"] for name in names))
            for i, (pair, view) in enumerate(record.settings["keys"])
        }
        name, description, ignores_time = record.settings["named"]
        return cls(name, description, ignores_time, draws)


def pair_of(direction: tuple[str, str]) -> Pair:
    return min(direction), max(direction)


def _exceeded(values: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """The permutation p-value of each; a maximum that ties, up to rounding, counts against it."""
    below = np.searchsorted(np.sort(maxima), values - 1e-3)
    return (1 + len(maxima) - below) / (1 + len(maxima))
