"""Figures with their denominators and 95% intervals.

Scans of one unit (a person or a family) are not independent, so every variance is taken between
units. In each function `values` has one entry per scan, and NaN is left out.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from counterbold.errors import counted

UPPER_TAIL = 0.975


@dataclass(frozen=True)
class Estimate:
    """A figure, its 95% interval, and how many scans and independent units it rests on."""

    value: float = math.nan
    low: float = math.nan  # NaN for a single unit
    high: float = math.nan
    scans: int = 0
    units: int = 0

    @property
    def is_known(self) -> bool:
        """Whether there were any scans to estimate it from."""
        return math.isfinite(self.value)

    def interval(self, form: str = ".2f") -> str:
        """Write the interval in a number format, such as "95%: 0.71 to 0.89"."""
        if math.isnan(self.low):
            return "too few people for an interval"
        return f"95%: {self.low:{form}} to {self.high:{form}}"

    def text(self, form: str = ".2f") -> str:
        """Write the value and its interval, such as "0.80 (95%: 0.71 to 0.89)"."""
        return f"{self.value:{form}} ({self.interval(form)})"

    @property
    def count(self) -> str:
        """A share written as a count, such as "39 of 40"."""
        return f"{round(self.value * self.scans)} of {self.scans}"

    def count_text(self, noun: str) -> str:
        """Write a share in full, such as "39 of 40 edits (95%: 87% to 100%)" for "edit"."""
        count = round(self.value * self.scans)
        return f"{count:,} of {counted(self.scans, noun)} ({self.interval('.0%')})"


def mean(values: ArrayLike, units: ArrayLike) -> Estimate:
    """Estimate the mean, with a t interval."""
    x, unit = _drop_nan(values, units)
    if not len(x):
        return Estimate()
    n_units = int(unit.max()) + 1
    error = math.sqrt(_variance((x - x.mean()) / len(x), unit))
    margin = stdtrit(n_units - 1, UPPER_TAIL) * error
    return Estimate(float(x.mean()), x.mean() - margin, x.mean() + margin, len(x), n_units)


def share(values: ArrayLike, units: ArrayLike, classes: ArrayLike | None = None) -> Estimate:
    """Estimate the share of ones among zeros and ones or, with `classes`, its mean over them.

    The interval is Wilson's, at the effective sample size of Korn and Graubard. That is at least
    one for each unit, and no more where no scan differs from the rest of its class, since nothing
    then shows how alike a unit's scans are.
    """
    x, unit = _drop_nan(values, units)
    if not len(x):
        return Estimate()
    if classes is None:
        class_of = np.zeros(len(x), int)
    else:
        _, class_of = _drop_nan(values, classes)
    class_sizes = np.bincount(class_of)
    class_shares = np.bincount(class_of, x) / class_sizes
    p = float(class_shares.mean())
    n_units = int(unit.max()) + 1
    if n_units < 2:
        return Estimate(p, scans=len(x), units=1)

    weights = 1 / (len(class_sizes) * class_sizes[class_of])
    sample_size = 1 / np.square(np.bincount(unit, weights)).sum()
    if not np.array_equal(x, class_shares[class_of]):
        variance = _variance(weights * (x - class_shares[class_of]), unit)
        size_if_independent = 1 / np.square(weights).sum()
        effective_size = p * (1 - p) / max(variance, p * (1 - p) / size_if_independent)
        t_ratio = stdtrit(len(x) - 1, UPPER_TAIL) / stdtrit(n_units - 1, UPPER_TAIL)
        sample_size = max(sample_size, effective_size * t_ratio**2)
    return Estimate(p, *_wilson(p, sample_size), len(x), n_units)


def correlation(first: ArrayLike, second: ArrayLike, units: ArrayLike) -> Estimate:
    """Estimate Pearson's r, which is 0 if either is constant. The interval is on Fisher's z."""
    a, b = np.asarray(first, float), np.asarray(second, float)
    both = np.isfinite(a + b)
    if both.sum() < 4:
        return Estimate()
    a, b = ((x[both] - x[both].mean()) / (x[both].std() or 1) for x in (a, b))
    r = float(np.clip(np.mean(a * b), -1 + 1e-9, 1 - 1e-9))
    unit = _codes(np.asarray(units)[both])
    influence = (a * b - r * (a**2 + b**2) / 2) / (1 - r**2)
    error = np.sqrt(np.maximum(_variance(influence / len(a), unit), 1 / (len(a) - 3)))
    margin = stdtrit(unit.max(), UPPER_TAIL) * error
    low, high = np.tanh(np.arctanh(r) + np.array([-margin, margin]))
    return Estimate(r, low, high, len(a), int(unit.max()) + 1)


def _drop_nan(values: ArrayLike, units: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The values that are not NaN, and a number from 0 for the unit of each."""
    x = np.asarray(values, float)
    return x[~np.isnan(x)], _codes(np.asarray(units)[~np.isnan(x)])


def _codes(names: np.ndarray) -> np.ndarray:
    return pd.factorize(names)[0]


def _variance(terms: np.ndarray, unit: np.ndarray) -> float:
    """The variance of a sum of terms with mean 0, which are independent only between units."""
    totals = np.bincount(unit, terms)
    if len(totals) < 2:
        return math.nan
    return float(totals @ totals) * len(totals) / (len(totals) - 1)


def _wilson(p: float, size: float) -> tuple[float, float]:
    k = float(ndtri(UPPER_TAIL)) ** 2 / size
    centre = (p + k / 2) / (1 + k)
    margin = math.sqrt(k * p * (1 - p) + k**2 / 4) / (1 + k)
    return max(0.0, min(p, centre - margin)), min(1.0, max(p, centre + margin))


def signed_rank_p(differences: pd.Series) -> float:
    """Compute the p-value of Wilcoxon's test. It is 1 if all differences are zero."""
    from scipy.stats import wilcoxon

    return float(wilcoxon(differences).pvalue) if differences.any() else 1.0
