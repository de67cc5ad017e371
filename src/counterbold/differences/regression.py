"""Least squares for many columns at once, each of which may have its own gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from counterbold.features.pooling import membership

MOST_STEPS = 20
TOLERANCE = 1e-6  # of the squared gradient, as a share of the column's sum of squares


def averaging_matrix(groups: np.ndarray) -> Any:
    """Build the sparse (groups, rows) matrix that takes the mean of each group's rows."""
    weights = 1 / np.bincount(groups)[groups]
    return sparse.csr_array((weights, (groups, np.arange(len(groups)))))


def centre_within(
    values: np.ndarray, strata: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """Subtract each stratum's mean from its rows of (rows, columns).

    counts: (strata, columns), how many values were measured, if the others are gaps that hold 0.
    """
    if counts is None:
        means = averaging_matrix(strata).astype(values.dtype) @ values
    else:
        means = membership(strata, len(counts)) @ values / counts
    return values - means[strata]


@dataclass(frozen=True)
class Gaps:
    """The NaNs of (rows, columns), with a regression that leaves them out of each column.

    Most of the work is on the few rows that have any.
    """

    rows: np.ndarray  # those with a gap
    is_gap: np.ndarray  # (these rows, columns)
    strata: np.ndarray  # of all rows
    summing: Any  # sparse (strata, these rows)
    counts: np.ndarray  # (strata, columns): how many values were measured

    @classmethod
    def of(cls, values: np.ndarray, strata: np.ndarray) -> "Gaps":
        """Find the gaps in values of (rows, columns), whose rows lie in these strata."""
        is_gap = np.isnan(values)
        rows = np.flatnonzero(is_gap.any(1))
        sizes = np.bincount(strata).astype(values.dtype)
        summing = membership(strata[rows], len(sizes)).astype(values.dtype)
        counts = sizes[:, None] - summing @ is_gap[rows].astype(values.dtype)
        return cls(rows, is_gap[rows], strata, summing, counts.clip(min=1))

    def residuals(self, values: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Remove the strata's means and a centred, orthonormal basis. The gaps become 0."""
        residuals = self._centre(values.copy())
        if not basis.size:
            return residuals
        residuals -= basis @ self._slopes(residuals, basis)
        return self._centre(residuals)

    def _centre(self, x: np.ndarray) -> np.ndarray:
        return self._zero_gaps(centre_within(self._zero_gaps(x), self.strata, self.counts))

    def _zero_gaps(self, x: np.ndarray) -> np.ndarray:
        x[self.rows] = np.where(self.is_gap, 0, x[self.rows])
        return x

    def _slopes(self, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """(terms, columns): the normal equations of each column, solved by conjugate gradients."""
        basis_at_gaps = basis[self.rows]

        def gram_times(slopes: np.ndarray) -> np.ndarray:
            """Without gaps the Gram matrix is the identity; this takes away their part of it."""
            lost = np.where(self.is_gap, basis_at_gaps @ slopes, 0)
            lost += (self.summing @ lost / self.counts)[self.strata[self.rows]]
            return slopes - basis_at_gaps.T @ np.where(self.is_gap, lost, 0)

        direction = gradient = basis.T @ x
        slopes = np.zeros_like(gradient)
        negligible = TOLERANCE * _dots(x, x)
        for _ in range(MOST_STEPS):
            steepness = _dots(gradient, gradient)
            is_unsolved = steepness > negligible
            if not is_unsolved.any():
                break
            change = gram_times(direction)
            curvature = np.maximum(_dots(direction, change), TOLERANCE * steepness)
            step = np.where(is_unsolved, steepness / curvature, 0)
            slopes += step * direction
            gradient = gradient - step * change
            direction = gradient + direction * (_dots(gradient, gradient) / steepness)
        return slopes


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dot product of each pair of columns; never 0."""
    return np.einsum("rc,rc->c", first, second).clip(min=1e-30)
