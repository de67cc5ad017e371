"""Least squares for many columns at once, each of which may have its own gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

MOST_STEPS = 20
TOLERANCE = 1e-6  # of the squared gradient, as a share of the column's sum of squares


def membership(groups: np.ndarray) -> Any:
    """Sparse (groups, rows)."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def averaging(groups: np.ndarray) -> Any:
    shares = 1 / np.bincount(groups)[groups]
    return sparse.csr_array((shares, (groups, np.arange(len(groups)))))


def centred(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """(rows, columns), less the mean of each stratum."""
    return values - (averaging(strata).astype(values.dtype) @ values)[strata]


@dataclass(frozen=True)
class Gaps:
    """The NaNs of (rows, columns). Most of the work is on the few rows that have any."""

    rows: np.ndarray
    is_gap: np.ndarray  # (these rows, columns)
    strata: np.ndarray  # of all rows
    summing: Any  # sparse (strata, all rows)
    counts: np.ndarray  # (strata, columns): of the values that are there

    @classmethod
    def of(cls, values: np.ndarray, strata: np.ndarray) -> "Gaps":
        is_gap = np.isnan(values)
        rows, summing = np.flatnonzero(is_gap.any(1)), membership(strata).astype(values.dtype)
        counts = summing.sum(1)[:, None] - summing[:, rows] @ is_gap[rows].astype(values.dtype)
        return cls(rows, is_gap[rows], strata, summing, counts.clip(min=1))

    def residuals(self, values: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Beyond the strata's means and a centred, orthonormal basis; 0 in the gaps."""
        residuals = self._centre(values.copy())
        if not basis.size:
            return residuals
        residuals -= basis @ self._slopes(residuals, basis)
        return self._centre(residuals)

    def _centre(self, x: np.ndarray) -> np.ndarray:
        """In place."""
        x[self.rows] = np.where(self.is_gap, 0, x[self.rows])
        x -= (self.summing @ x / self.counts)[self.strata]
        x[self.rows] = np.where(self.is_gap, 0, x[self.rows])
        return x

    def _slopes(self, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """(terms, columns): the normal equations of each column, solved by conjugate gradients."""
        in_rows, summing = basis[self.rows], self.summing[:, self.rows]

        def gram_times(slopes: np.ndarray) -> np.ndarray:
            """Without gaps the Gram matrix is the identity; this takes away their part of it."""
            lost = np.where(self.is_gap, in_rows @ slopes, 0)
            lost += (summing @ lost / self.counts)[self.strata[self.rows]]
            return slopes - in_rows.T @ np.where(self.is_gap, lost, 0)

        direction = gradient = basis.T @ x
        slopes, negligible = np.zeros_like(gradient), TOLERANCE * _dots(x, x)
        for _ in range(MOST_STEPS):
            steepness = _dots(gradient, gradient)
            is_open = steepness > negligible
            if not is_open.any():
                break
            change = gram_times(direction)
            curvature = np.maximum(_dots(direction, change), TOLERANCE * steepness)
            step = np.where(is_open, steepness / curvature, 0)
            slopes += step * direction
            gradient = gradient - step * change
            direction = gradient + direction * (_dots(gradient, gradient) / steepness)
        return slopes


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each pair of columns; never 0."""
    return np.einsum("rc,rc->c", first, second).clip(min=1e-30)
