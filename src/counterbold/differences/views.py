"""How features are pooled into the rows of a table, and what is kept of their permutations."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from counterbold.features.feature_set import FeatureSet
from counterbold.features.pooling import mean_of_known

BINS, BINS_PER_OCTAVE = 2048, 64  # of shares, around 1
View = tuple[str, str]  # a table, and the family of features that its rows pool
Pair = tuple[str, str]  # classes, in sorted order
REGRESSION: Pair = ("higher", "lower")


def views(fields: FeatureSet, uses_time: bool) -> list[View]:
    """List what is tested. Each family comes after its `whole`."""
    families = fields.families.values()
    return [(table, family.name) for family in families for table in family.tables(uses_time)]


def rise_and_fall(fields: FeatureSet, view: View, values: np.ndarray) -> np.ndarray:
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
                side = fields[family].by_region(side)
            side = np.sqrt(np.sqrt(side))
        sides.append(side)
    return np.stack(sides)


def rms(change: np.ndarray) -> np.ndarray:
    """(features, n) -> (n,)."""
    return np.sqrt(np.einsum("fn,fn->n", change, change) / len(change)).clip(min=1e-30)


def share_bins(fields: FeatureSet, view: View, change: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The bin of each `rise_and_fall` of changes (features, n), as a share of their `size`."""
    shares = (rise_and_fall(fields, view, change) / size).clip(min=1e-30)
    return (np.log2(shares) * BINS_PER_OCTAVE + BINS / 2).clip(0, BINS - 1).astype(np.int16)


def counted(bins: np.ndarray) -> np.ndarray:
    return np.bincount(bins.ravel(), minlength=BINS)


@dataclass(frozen=True)
class NullDraws:
    """Of one view and one pair of classes."""

    real: np.ndarray  # (2, rows): how far the second class lies above and below the first
    strongest: np.ndarray  # (permutations,): the largest of those under shuffled labels
    shares: np.ndarray  # (BINS,): how often each occurred there

    @classmethod
    def begun(cls, fields: FeatureSet, view: View, t: np.ndarray, permutations: int) -> "NullDraws":
        """With room for the permutations. t: (features, 1), for the real labels."""
        real = rise_and_fall(fields, view, t)[..., 0]
        return cls(real, np.empty(permutations), np.zeros(BINS, int))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "NullDraws":
        return cls(*(arrays[f"{prefix}.{name}"] for name in ("real", "strongest", "shares")))

    def standard(self, values: np.ndarray) -> np.ndarray:
        """On a scale that all views share. The real labels count as one more permutation."""
        low, middle, high = np.percentile([self.real.max(), *self.strongest], [10, 50, 90])
        return (values - middle) / max(high - low, 1e-6 * middle, 1e-30)
