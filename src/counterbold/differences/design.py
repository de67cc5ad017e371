"""The nuisances as a linear model: a mean for each stratum, and a curve for each measurement."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from counterbold.differences.regression import Gaps, averaging, centred, membership
from counterbold.differences.units import PermutationUnits

FREEDOM_PER_TERM = 4  # degrees of freedom, of which each term of a curve takes one
MOST_TERMS = 10  # of one curve
RICH_TERMS = 4  # where a curve can have so many, interactions are fitted too
SLOPE_UNITS = 15  # a site of so many has slopes of its own
ROUNDING = 1e-6


@dataclass(frozen=True)
class Design:
    units: PermutationUnits
    terms: dict[str, np.ndarray]  # each nuisance's (units, terms), centred within the strata
    interactions: np.ndarray  # (units, pairs of measurements), likewise

    @classmethod
    def of(cls, units: PermutationUnits, table: pd.DataFrame) -> "Design":
        """table: of `Nuisances`, for the units' scans in turn. A unit has its scans' mean."""
        sizes = [len(scans) for scans in units.scans]
        over_scans = averaging(np.repeat(np.arange(len(sizes)), sizes))
        strata_of_scans = np.repeat(units.strata, sizes)
        varying = [name for name in table if _varies_within(table[name], strata_of_scans)]
        freedom = len(sizes) - len(units.members)
        affordable = freedom // (FREEDOM_PER_TERM * (len(varying) or 1))
        count = min(affordable, round(freedom ** (1 / 3)) + 1, MOST_TERMS)
        sites = np.where(np.repeat(units.is_repeated, sizes), -1, strata_of_scans)
        large = np.flatnonzero(np.bincount(units.strata) >= SLOPE_UNITS)
        in_sites = sites[:, None] == large
        terms = {name: _terms(table[name], count, in_sites) for name in varying}
        products = _products(table[varying if count >= RICH_TERMS else []])

        def of_units(x: np.ndarray) -> np.ndarray:
            return centred(over_scans @ x, units.strata)

        return cls(units, {name: of_units(x) for name, x in terms.items()}, of_units(products))

    @cached_property
    def basis(self) -> np.ndarray:
        """(units, terms), orthonormal."""
        return _orthonormal(np.hstack([*self.terms.values(), self.interactions]))

    @property
    def freedom(self) -> int:
        return len(self.units.scans) - len(self.units.members) - self.basis.shape[1]

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Of each column of (units, columns), fitted where it is not NaN, and 0 where it is."""
        basis, strata = self.basis.astype(values.dtype), self.units.strata
        if np.isnan(values).any():
            return Gaps.of(values, strata).residuals(values, basis)
        residuals = centred(values, strata)
        if basis.size:
            residuals -= basis @ (basis.T @ residuals)
        return residuals

    def unexplained(self, labels: np.ndarray, name: str | None = None) -> float:
        """The share of the labels' variance within strata that all nuisances, or one, leave."""
        basis = _orthonormal(self.terms[name]) if name else self.basis
        y = centred(labels[:, None], self.units.strata)
        freedom = len(y) - len(self.units.members)
        left = 1 - np.square(basis.T @ y).sum() / np.square(y).sum()
        return float(left * freedom / max(1, freedom - basis.shape[1]))

    def decorrelated(self, values: Any) -> Any:
        """With each cluster's rows rotated into their sum and their contrasts.

        These are uncorrelated however alike relatives are, so errors can be summed row by row.
        """
        if self._rotation is None:
            return values
        return self._rotation.astype(values.dtype) @ values

    @cached_property
    def leverage(self) -> np.ndarray:
        """(units,): the share of each decorrelated row's variance that the fit takes up."""
        strata = self.units.strata
        means = membership(strata).T / np.sqrt(np.bincount(strata))
        of_means = self.decorrelated(means).power(2).sum(1)
        return of_means + np.square(self.decorrelated(self.basis)).sum(1)

    @cached_property
    def _rotation(self) -> Any:
        from scipy.linalg import helmert

        clusters = self.units.clusters
        sizes = np.bincount(clusters)
        if sizes.max() == 1:
            return None
        by_size = {size: sparse.coo_array(helmert(size, full=True)) for size in set(sizes)}
        rotation = sparse.block_diag([by_size[size] for size in sizes], "csc")
        return rotation[:, clusters.argsort(kind="stable").argsort()].tocsr()


def _orthonormal(terms: np.ndarray) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(terms, full_matrices=False)
    return vectors[:, sizes > ROUNDING]


def _varies_within(values: pd.Series, strata: np.ndarray) -> bool:
    return values.groupby(strata).nunique(dropna=False).max() > 1


def _terms(values: pd.Series, count: int, in_sites: np.ndarray) -> np.ndarray:
    """(scans, terms): a mean for each category, or about `count` terms of a curve.

    in_sites: (scans, sites), for those that get a slope of their own.
    """
    if values.dtype == "category" or values.nunique() <= count + 1:
        return pd.get_dummies(values, dummy_na=True).to_numpy(float)
    line = ((values - values.mean()) / (values.std() or 1)).to_numpy(float)
    ranks = values.rank(pct=True).to_numpy(float)
    columns = [np.isnan(line)[:, None], line[:, None]]
    if count > 1:
        columns.append(_splines(ranks, count))
    if count >= RICH_TERMS:
        columns.append(np.where(in_sites, ranks[:, None], 0))
    return np.nan_to_num(np.hstack(columns))


def _products(table: pd.DataFrame) -> np.ndarray:
    """(scans, pairs): of the standard scores of each two measurements."""
    numbers = table.select_dtypes("number")
    scores = np.nan_to_num(((numbers - numbers.mean()) / numbers.std()).to_numpy(float))
    first, second = np.triu_indices(scores.shape[1], 1)
    return scores[:, first] * scores[:, second]


def _splines(ranks: np.ndarray, count: int) -> np.ndarray:
    """B-splines of values from 0 to 1. In ranks, no stretch of a curve rests on a few people."""
    from scipy.interpolate import BSpline

    degree = min(3, count - 1)
    knots = np.pad(np.linspace(0, 1, count - degree + 1), degree, "edge")
    return BSpline.design_matrix(np.nan_to_num(ranks), knots, degree).toarray()
