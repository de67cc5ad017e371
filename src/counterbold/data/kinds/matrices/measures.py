"""The measures of connectivity, and which of them one matrix could be.

The definitions are nilearn's: a partial correlation is −Pᵢⱼ / √(Pᵢᵢ Pⱼⱼ) for the precision P.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from counterbold.data.kinds.matrices.forms import (
    Form,
    edge_regions,
    missing_regions,
    positions,
    symmetric,
)

ROUNDING = 1e-3  # by which a correlation may pass ±1, and a diagonal miss its value
LARGEST_Z = 5.0  # r = 0.9999
SPARSE = 0.1  # the share of zeros from which a matrix may be thresholded
PARTIAL_Z = "partial_z"  # Fisher z of partial correlations, which counts as "fisher_z"
# What atanh gives for the numbers just below 1, in float32 and in float64.
NEARLY_INFINITE = ((7.9, 8.7), (17.0, 19.1))


class Measure(NamedTuple):
    """What the values of a matrix mean."""

    plural: str  # for messages
    unit: str  # of the changes that the findings report
    has_diagonal: bool = False  # whether its diagonal is data, and may be edited
    is_correlation: bool = False  # whether its values lie in [−1, 1], and are tested as Fisher z


# The order is that in which they are tried.
MEASURES = {
    "binary": Measure("binary graphs", "share of people with the edge"),
    "correlation": Measure("correlations", "Fisher z", is_correlation=True),
    "covariance": Measure("covariances", "covariance", has_diagonal=True),
    "partial": Measure("partial correlations", "Fisher z", is_correlation=True),
    "fisher_z": Measure("Fisher z values", "Fisher z"),
    "tangent": Measure("tangent-space values", "tangent-space units", has_diagonal=True),
    "weights": Measure("weights", "weight"),
}


class MatrixValues:
    """One matrix's edges and diagonal, without its missing regions, and what they could be."""

    def __init__(self, edges: np.ndarray, diagonal: np.ndarray, regions: int) -> None:
        """diagonal: empty if the array has none."""
        is_there = ~missing_regions(edges, regions)
        if not is_there.all():
            matrix = symmetric(edges, 0, regions)[np.ix_(is_there, is_there)]
            edges = matrix[np.triu_indices(len(matrix), 1)]
            diagonal = diagonal[is_there] if len(diagonal) else diagonal
        self.edges = edges
        self.diagonal = diagonal
        self.regions = int(is_there.sum())

    @classmethod
    def of(cls, x: np.ndarray, form: Form, diagonal_scale: float = 1.0) -> "MatrixValues":
        """Take the values out of an array of that form."""
        index = positions(form)
        return cls(x.take(index.edges), diagonal_scale * x.take(index.diagonal), form.regions)

    @cached_property
    def largest(self) -> float:
        return float(np.abs(self.edges).max(initial=0))

    @cached_property
    def diagonal_fill(self) -> str:
        """The one number on the diagonal, as text; "varied" if there is none; "" without one."""
        diagonal = self.diagonal
        if not len(diagonal):
            return ""
        if np.isnan(diagonal).all():
            return "nan"
        diagonal = diagonal[~np.isnan(diagonal)]
        is_z_of_one = np.isinf(diagonal)
        if self.largest < LARGEST_Z:
            for low, high in NEARLY_INFINITE:
                is_z_of_one |= (low < diagonal) & (diagonal < high)
        is_large = (diagonal > NEARLY_INFINITE[0][0]) | (diagonal == 0)
        if is_z_of_one.all() or (np.isinf(diagonal).any() and is_large.all()):
            return "inf"
        commonest = float(np.median(diagonal))
        if np.isinf(commonest):
            return "varied"
        differs = np.abs(diagonal - commonest) > ROUNDING * abs(commonest)
        if diagonal[differs].any():  # a region without signal may have a zero
            return "varied"
        return "1" if abs(commonest - 1) < ROUNDING else f"{commonest:.7g}"

    @cached_property
    def is_thresholded(self) -> bool:
        """Whether it has more zeros than rounding or regions without signal account for."""
        if np.count_nonzero(self.edges) > (1 - SPARSE) * len(self.edges):
            return False
        sizes = np.abs(self.edges)
        n_connected = symmetric(sizes > 0, False, self.regions).any(0).sum()
        if n_connected < self.regions / 2:
            return True
        n_pairs = n_connected * (n_connected - 1) // 2
        n_zeros = n_pairs - np.count_nonzero(sizes)
        n_smallest = np.sum(sizes == sizes[sizes > 0].min())  # rounding gives twice the zeros
        return bool(n_zeros > SPARSE * n_pairs and (self._is_weights() or n_zeros > 2 * n_smallest))

    def could_be(self, measure: str) -> bool:
        """Whether it is a valid matrix of that measure, with a diagonal that such matrices have."""
        return _TESTS[measure](self)

    def outside_range(self, measure: str) -> str | None:
        """Say which value no matrix of a stated measure can hold, if there is one."""
        if measure == "binary" and not self.could_be("binary"):
            value = self.edges[(self.edges != 0) & (self.edges != 1)][0]
            return f"it holds {value:.4g}, and a binary graph holds only 0 and 1"
        if MEASURES[measure].is_correlation and self.largest > 1 + ROUNDING:
            value = self.edges[np.abs(self.edges).argmax()]
            return f"it holds {value:.4g}, and {MEASURES[measure].plural} lie between -1 and 1"
        if measure == "covariance" and not self._has_variances():
            return (
                "it has no positive diagonal, as a covariance matrix has. Without their variances, "
                "give covariances as 'weights'"
            )
        if measure == "covariance" and np.abs(self._as_correlations()).max() > 1 + 10 * ROUNDING:
            return "it holds a covariance that is larger than its regions' variances allow"
        return None

    def _is_binary(self) -> bool:
        return bool(((self.edges == 0) | (self.edges == 1)).all())

    def _is_correlation(self) -> bool:
        return self._looks_like_r() and self._is_semidefinite(self.edges)

    def _is_partial(self) -> bool:
        return self._looks_like_r() and self._is_semidefinite(-self.edges)

    def _is_fisher_z(self) -> bool:
        if self._has_z_of_one():
            return True
        return self._looks_like_z() and self._is_semidefinite(np.tanh(self.edges))

    def _is_partial_z(self) -> bool:
        return self._looks_like_z() and self._is_semidefinite(-np.tanh(self.edges))

    def _is_covariance(self) -> bool:
        if self._has_z_of_one() or not self._has_variances():
            return False
        if self._rounding_step >= 1 and self._is_weights():  # counts, such as of streamlines
            return False
        return self._is_semidefinite(self._as_correlations(), is_rounded=False)

    def _is_tangent(self) -> bool:
        has_data = self.diagonal_fill == "varied" and not np.isinf(self.diagonal).any()
        return has_data and bool((self.edges < 0).any())

    def _is_weights(self) -> bool:
        return bool((self.edges >= 0).all())

    def _looks_like_r(self) -> bool:
        if self.diagonal_fill == "varied" or self.largest > 1 + ROUNDING:
            return False
        if self.diagonal_fill in ("", "nan", "0", "1", "-1"):
            return True
        return abs(float(self.diagonal_fill) - 0.5**0.5) < 0.005  # as in nilearn's vectors

    def _looks_like_z(self) -> bool:
        if self.diagonal_fill == "varied" or self.largest > LARGEST_Z:
            return False
        return self._rounding_step < 1 and not self.is_thresholded

    def _has_z_of_one(self) -> bool:
        """Whether the diagonal is atanh(1), or atanh(0.99), atanh(0.999) and so on in its place."""
        if self.diagonal_fill in ("", "varied"):
            return False
        clipped = np.arctanh(1 - 10.0 ** -np.arange(2, 13))
        return bool(np.isclose(float(self.diagonal_fill), [np.inf, *clipped], rtol=1e-3).any())

    def _has_variances(self) -> bool:
        variances = self.diagonal
        if not (len(variances) and np.isfinite(variances).all()):
            return False
        return bool((variances >= 0).all() and np.mean(variances > 0) > 0.5)

    def _as_correlations(self) -> np.ndarray:
        """Divide by the standard deviations, which are raised by what rounding may have taken."""
        std = np.sqrt(self.diagonal + self._rounding_error + 1e-12 * self.diagonal.max())
        first, second = edge_regions(self.regions)
        return self.edges / (std[first] * std[second])

    def _is_semidefinite(self, r: np.ndarray, is_rounded: bool = True) -> bool:
        """Whether these edges, with a unit diagonal, make a positive semidefinite matrix."""
        from scipy.linalg.lapack import spotrf

        tolerance = ROUNDING + (self._rounding_error if is_rounded else 0)
        matrix = symmetric(r.astype(np.float32, copy=False), 1 + tolerance, self.regions)
        return spotrf(matrix.T, overwrite_a=True, clean=False)[1] == 0

    @property
    def _rounding_error(self) -> float:
        """Rounding to a step s moves an eigenvalue by up to s √(n / 3)."""
        return float(self._rounding_step * self.regions**0.5)

    @cached_property
    def _rounding_step(self) -> float:
        sample = self.edges[:: max(1, len(self.edges) // 500)].astype(float)
        for decimals in range(5):
            if np.allclose(sample, sample.round(decimals), rtol=1e-6, atol=0):
                return 10.0**-decimals
        with np.errstate(over="ignore"):
            is_half_precision = (sample.astype(np.float16) == sample).all()
        return 5e-4 * self.largest if is_half_precision else 0.0


_TESTS: dict[str, Callable[[MatrixValues], bool]] = {
    "binary": MatrixValues._is_binary,
    "correlation": MatrixValues._is_correlation,
    "covariance": MatrixValues._is_covariance,
    "partial": MatrixValues._is_partial,
    "fisher_z": MatrixValues._is_fisher_z,
    PARTIAL_Z: MatrixValues._is_partial_z,
    "tangent": MatrixValues._is_tangent,
    "weights": MatrixValues._is_weights,
}
