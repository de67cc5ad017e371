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

UPPER_TAIL = 0.975


@dataclass(frozen=True)
class Estimate:
    value: float = math.nan
    low: float = math.nan  # NaN for a single unit
    high: float = math.nan
    scans: int = 0
    units: int = 0

    @property
    def is_known(self) -> bool:
        return math.isfinite(self.value)

    def interval(self, form: str = ".2f") -> str:
        if math.isnan(self.low):
            return "too few people for an interval"
        return f"95%: {self.low:{form}} to {self.high:{form}}"

    def text(self, form: str = ".2f") -> str:
        return f"{self.value:{form}} ({self.interval(form)})"

    @property
    def count(self) -> str:
        """Of a share, such as "39 of 40"."""
        return f"{round(self.value * self.scans)} of {self.scans}"

    def counted(self, noun: str) -> str:
        """Of a share, such as "39 of 40 edits (95%: 87% to 100%)"."""
        return f"{self.count} {noun} ({self.interval('.0%')})"


def mean(values: ArrayLike, units: ArrayLike) -> Estimate:
    """With a t interval."""
    x, unit = _known(values, units)
    if not len(x):
        return Estimate()
    n_units = int(unit.max()) + 1
    error = math.sqrt(_variance((x - x.mean()) / len(x), unit))
    margin = stdtrit(n_units - 1, UPPER_TAIL) * error
    return Estimate(float(x.mean()), x.mean() - margin, x.mean() + margin, len(x), n_units)


def share(values: ArrayLike, units: ArrayLike, classes: ArrayLike | None = None) -> Estimate:
    """Of ones among zeros and ones; with `classes`, the mean of each class's share.

    The interval is Wilson's, at the effective sample size of Korn and Graubard. That is at least
    one for each unit, and no more where no scan differs from the rest of its class, since nothing
    then shows how alike a unit's scans are.
    """
    is_known = ~np.isnan(np.asarray(values, float))
    x, unit = _known(values, units)
    if not len(x):
        return Estimate()
    group = np.zeros(len(x), int) if classes is None else _codes(np.asarray(classes)[is_known])
    sizes, n_units = np.bincount(group), int(unit.max()) + 1
    shares, weights = np.bincount(group, x) / sizes, 1 / (len(sizes) * sizes[group])
    p, variance = float(shares.mean()), _variance(weights * (x - shares[group]), unit)
    if n_units < 2:
        return Estimate(p, scans=len(x), units=1)
    size = 1 / np.square(np.bincount(unit, weights)).sum()
    if not np.array_equal(x, shares[group]):
        independent = 1 / np.square(weights).sum()
        effective = p * (1 - p) / max(variance, p * (1 - p) / independent)
        for_few = (stdtrit(len(x) - 1, UPPER_TAIL) / stdtrit(n_units - 1, UPPER_TAIL)) ** 2
        size = max(size, effective * for_few)
    return Estimate(p, *_wilson(p, size), len(x), n_units)


def correlation(first: ArrayLike, second: ArrayLike, units: ArrayLike) -> Estimate:
    """Pearson's, 0 if either is constant. The interval is on Fisher's z."""
    a, b = np.asarray(first, float), np.asarray(second, float)
    both = np.isfinite(a + b)
    if both.sum() < 4:
        return Estimate()
    a, b = ((x[both] - x[both].mean()) / (x[both].std() or 1) for x in (a, b))
    r, unit = float(np.clip(np.mean(a * b), -1 + 1e-9, 1 - 1e-9)), _codes(np.asarray(units)[both])
    influence = (a * b - r * (a**2 + b**2) / 2) / (1 - r**2)
    error = np.sqrt(np.maximum(_variance(influence / len(a), unit), 1 / (len(a) - 3)))
    margin = stdtrit(unit.max(), UPPER_TAIL) * error
    low, high = np.tanh(np.arctanh(r) + np.array([-margin, margin]))
    return Estimate(r, low, high, len(a), int(unit.max()) + 1)


def _known(values: ArrayLike, units: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x = np.asarray(values, float)
    return x[~np.isnan(x)], _codes(np.asarray(units)[~np.isnan(x)])


def _codes(names: np.ndarray) -> np.ndarray:
    return pd.factorize(names)[0]


def _variance(terms: np.ndarray, unit: np.ndarray) -> float:
    """Of a sum of terms with mean 0, which are independent only between units."""
    totals = np.bincount(unit, terms)
    return float(totals @ totals) * len(totals) / (len(totals) - 1) if totals[1:].size else math.nan


def _wilson(p: float, size: float) -> tuple[float, float]:
    k = float(ndtri(UPPER_TAIL)) ** 2 / size
    centre, margin = (p + k / 2) / (1 + k), math.sqrt(k * p * (1 - p) + k**2 / 4) / (1 + k)
    return max(0.0, min(p, centre - margin)), min(1.0, max(p, centre + margin))


def signed_rank_p(gaps: pd.Series) -> float:
    """Wilcoxon's test, which SciPy leaves undefined if all gaps are zero."""
    from scipy.stats import wilcoxon

    return float(wilcoxon(gaps).pvalue) if gaps.any() else 1.0
