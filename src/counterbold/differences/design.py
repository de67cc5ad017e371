"""The nuisances as a linear model: a mean for each stratum, and a curve for each measurement."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from counterbold.differences.regression import Gaps, averaging_matrix, centre_within
from counterbold.differences.units import PermutationUnits
from counterbold.features.pooling import membership

FREEDOM_PER_TERM = 4  # a curve gets at most one term for so many degrees of freedom
MOST_TERMS = 10  # of one curve
RICH_TERMS = 4  # where a curve can have so many terms, interactions are fitted too
SLOPE_UNITS = 15  # a site with so many units has slopes of its own
SMALL_SAMPLE = 30  # degrees of freedom
ROUNDING = 1e-6  # a smaller singular value counts as zero


@dataclass(frozen=True)
class Design:
    """The design matrix of the nuisances, with a row for each unit."""

    units: PermutationUnits
    terms: dict[str, np.ndarray]  # each nuisance's (units, terms), centred within the strata
    interactions: np.ndarray  # (units, pairs of measurements), likewise

    @classmethod
    def of(cls, units: PermutationUnits, table: pd.DataFrame) -> "Design":
        """Build the design from `Nuisances.table` of `units.all_scans`.

        A unit with several scans gets the mean of their terms.
        """
        counts = units.scan_counts
        scan_strata = np.repeat(units.strata, counts)
        varying = [name for name in table if _varies_within(table[name], scan_strata)]
        freedom = len(units.scans) - len(units.members)
        affordable = freedom // (FREEDOM_PER_TERM * (len(varying) or 1))
        n_terms = min(affordable, round(freedom ** (1 / 3)) + 1, MOST_TERMS)

        scan_sites = np.where(np.repeat(units.is_repeated, counts), -1, scan_strata)
        large_sites = np.flatnonzero(np.bincount(units.strata) >= SLOPE_UNITS)
        is_at_site = scan_sites[:, None] == large_sites
        unit_means = averaging_matrix(np.repeat(np.arange(len(counts)), counts))

        def per_unit(x: np.ndarray) -> np.ndarray:
            return centre_within(unit_means @ x, units.strata)

        terms = {name: per_unit(_terms(table[name], n_terms, is_at_site)) for name in varying}
        interacting = varying if n_terms >= RICH_TERMS else []
        return cls(units, terms, per_unit(_products(table[interacting])))

    @cached_property
    def basis(self) -> np.ndarray:
        """An orthonormal basis of all the terms: (units, rank)."""
        return _orthonormal(np.hstack([*self.terms.values(), self.interactions]))

    @property
    def degrees_of_freedom(self) -> int:
        """How many are left after fitting the strata's means and the terms."""
        return len(self.units.scans) - len(self.units.members) - self.basis.shape[1]

    @property
    def rests_on_few(self) -> bool:
        """Whether a few units may weigh most: among families, or in a small adjusted sample."""
        is_small = bool(self.terms) and self.degrees_of_freedom < SMALL_SAMPLE
        return is_small or self.units.has_relatives

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Regress the nuisances out of each column of (units, columns).

        A column is fitted where it is not NaN, and its residual is 0 where it is.
        """
        basis = self.basis.astype(values.dtype)
        strata = self.units.strata
        if np.isnan(values).any():
            return Gaps.of(values, strata).residuals(values, basis)
        residuals = centre_within(values, strata)
        if basis.size:
            residuals -= basis @ (basis.T @ residuals)
        return residuals

    def unexplained(self, labels: np.ndarray, name: str | None = None) -> float:
        """Compute the share of the labels' variance within strata that the nuisances leave.

        This is 1 − adjusted R², for the nuisance `name` or else for all together.
        """
        basis = _orthonormal(self.terms[name]) if name else self.basis
        y = centre_within(labels[:, None], self.units.strata)
        freedom = len(y) - len(self.units.members)
        share = 1 - np.square(basis.T @ y).sum() / np.square(y).sum()
        return float(share * freedom / max(1, freedom - basis.shape[1]))

    def decorrelate(self, values: Any) -> Any:
        """Rotate each cluster's rows of (units, columns) into their sum and their contrasts.

        These are uncorrelated however alike relatives are, so errors can be summed row by row.
        """
        if self._rotation is None:
            return values
        return self._rotation.astype(values.dtype) @ values

    @cached_property
    def leverage(self) -> np.ndarray:
        """(units,): the share of each decorrelated row's variance that the fit takes up."""
        strata = self.units.strata
        means = membership(strata, strata.max() + 1).T / np.sqrt(np.bincount(strata))
        leverage_of_means = self.decorrelate(means).power(2).sum(1)
        return leverage_of_means + np.square(self.decorrelate(self.basis)).sum(1)

    @cached_property
    def _rotation(self) -> Any:
        from scipy.linalg import helmert

        clusters = self.units.clusters
        sizes = np.bincount(clusters)
        if sizes.max() == 1:
            return None
        blocks = {size: sparse.coo_array(helmert(size, full=True)) for size in set(sizes)}
        rotation = sparse.block_diag([blocks[size] for size in sizes], "csc")
        return rotation[:, clusters.argsort(kind="stable").argsort()].tocsr()


def _orthonormal(terms: np.ndarray) -> np.ndarray:
    vectors, singular_values, _ = np.linalg.svd(terms, full_matrices=False)
    return vectors[:, singular_values > ROUNDING]


def _varies_within(values: pd.Series, strata: np.ndarray) -> bool:
    return values.groupby(strata).nunique(dropna=False).max() > 1


def _terms(values: pd.Series, count: int, is_at_site: np.ndarray) -> np.ndarray:
    """(scans, terms): a mean for each category, or about `count` terms of a curve.

    is_at_site: (scans, sites), for those that get a slope of their own.
    """
    if values.dtype == "category" or values.nunique() <= count + 1:
        return pd.get_dummies(values, dummy_na=True).to_numpy(float)
    line = ((values - values.mean()) / (values.std() or 1)).to_numpy(float)
    ranks = values.rank(pct=True).to_numpy(float)
    columns = [np.isnan(line)[:, None], line[:, None]]
    if count > 1:
        columns.append(_splines(ranks, count))
    if count >= RICH_TERMS:
        columns.append(np.where(is_at_site, ranks[:, None], 0))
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
