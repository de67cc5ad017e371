"""How features are pooled into the rows of a table, and what is kept of their permutations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from counterbold.features import FAMILIES
from counterbold.features.feature_set import FeatureSet
from counterbold.features.pooling import mean_of_known

BINS, BINS_PER_OCTAVE = 2048, 64  # of the histogram of shares: logarithmic, with 1 in the middle
Pair = tuple[str, str]  # two classes, in sorted order
REGRESSION: Pair = ("higher", "lower")  # stands for the classes of a regressor
MEAN_ONLY = ("pattern", "spectrum")  # families whose spread the peaks and the bands show better


class View(NamedTuple):
    """One family of features as it is tested in one table, such as the spectrum in `regions`."""

    table: str
    family: str
    statistic: str = "mean"  # or "spread", which spread.py describes

    @property
    def is_secondary(self) -> bool:
        """Whether findings are seldom of this sort. Such a view gets less of the error rate."""
        return self.statistic == "spread" or FAMILIES[self.family].is_secondary


def list_views(features: FeatureSet, uses_time: bool, with_spread: bool) -> list[View]:
    """List what is tested. Each family comes after its `whole`, and a spread after its mean."""
    means = [
        View(table, family.name)
        for family in features.families.values()
        for table in family.tables(uses_time)
    ]
    spreads = [
        view._replace(statistic="spread")
        for view in means
        if view.table == "regions" and view.family not in MEAN_ONLY
    ]
    return means + spreads if with_spread else means


def pool_by_sign(features: FeatureSet, view: View, values: np.ndarray) -> np.ndarray:
    """Give each row of a table one size for its positive values and one for its negative values.

    values: (features, n). The result is (2, rows, n), with the positive side first.
    """
    rises, falls = values.clip(min=0), np.negative(values).clip(min=0)
    has_one_feature_a_row = view.table not in ("regions", "time") or view.family == "activation"
    if has_one_feature_a_row:
        return np.stack([rises, falls])
    return np.stack([_quartic_mean(features, view, side) for side in (rises, falls)])


def _quartic_mean(features: FeatureSet, view: View, values: np.ndarray) -> np.ndarray:
    """(mean of x⁴)^¼ over each row's features. It overwrites `values`.

    A few large features stand out in it, whereas a plain mean would drown them in the small ones.
    """
    powers = np.square(np.square(values, out=values), out=values)
    if view.table == "time":
        means = mean_of_known(powers.reshape(features.frames, features.regions, -1), 1)
    else:
        means = features[view.family].by_region(powers)
    return np.sqrt(np.sqrt(means))


def rms(change: np.ndarray) -> np.ndarray:
    """Take the root mean square of each column of (features, n). It is never 0."""
    return np.sqrt(np.einsum("fn,fn->n", change, change) / len(change)).clip(min=1e-30)


def share_bins(
    features: FeatureSet, view: View, change: np.ndarray, size: np.ndarray
) -> np.ndarray:
    """Find the histogram bin of each row's share, which is its change over the edit's size.

    change: (features, n), for n edits. size: (n,), their RMS. The result is (2, rows, n).
    """
    # Divided first, since the fourth powers of covariances may not fit in float32.
    shares = pool_by_sign(features, view, change / size).clip(min=1e-30)
    return (np.log2(shares) * BINS_PER_OCTAVE + BINS / 2).clip(0, BINS - 1).astype(np.int16)


def histogram(bins: np.ndarray) -> np.ndarray:
    """Count how often each of the `BINS` occurs among some `share_bins`."""
    return np.bincount(bins.ravel(), minlength=BINS)


@dataclass(frozen=True)
class NullDraws:
    """The real statistics and their null distributions, for one view and one pair of classes."""

    real: np.ndarray  # (2, rows): how far the second class lies above and below the first, as t
    strongest: np.ndarray  # (permutations,): the largest of those under each shuffle of the labels
    shares: np.ndarray  # (BINS,): the histogram of the rows' shares, over all shuffles

    @classmethod
    def allocate(
        cls, features: FeatureSet, view: View, t: np.ndarray, permutations: int
    ) -> "NullDraws":
        """Pool the real labels' t of (features, 1), and make room for the permutations."""
        real = pool_by_sign(features, view, t)[..., 0]
        return cls(real, np.empty(permutations), np.zeros(BINS, int))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> "NullDraws":
        """Undo `to_arrays`."""
        return cls(*(arrays[f"{prefix}.{name}"] for name in ("real", "strongest", "shares")))

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Name the arrays for a record, each as PREFIX.FIELD."""
        return {f"{prefix}.{name}": array for name, array in vars(self).items()}

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """Put statistics on a scale that all views share, by the median and spread of the maxima.

        The real labels count as one more permutation.
        """
        low, median, high = np.percentile([self.real.max(), *self.strongest], [10, 50, 90])
        return (values - median) / max(high - low, 1e-6 * median, 1e-30)
