"""The forms in which a symmetric matrix is saved: whole, as one triangle, or as a vector.

A matrix's *edges* are its entries above the diagonal, row by row.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from counterbold.errors import InputError

# "lower_vector" is nilearn's order, and MATLAB's for triu; "upper_vector" is np.triu_indices'.
VECTOR_ORDERS = ("lower_vector", "upper_vector")
FORMS = ("square", "upper", "lower", *VECTOR_ORDERS)
ASYMMETRY = 1e-3  # of the largest value; rounding leaves less


class Form(NamedTuple):
    """Where an array keeps a matrix's entries."""

    name: str  # one of FORMS
    regions: int
    has_diagonal: bool = True  # a vector may not

    @property
    def is_vector(self) -> bool:
        return self.name.endswith("vector")

    @property
    def shape(self) -> tuple[int, ...]:
        if not self.is_vector:
            return self.regions, self.regions
        side = self.regions if self.has_diagonal else self.regions - 1
        return (side * (side + 1) // 2,)


class Positions(NamedTuple):
    """Indices into the flattened array."""

    edges: np.ndarray
    mirrored: np.ndarray  # of the same edges below the diagonal; empty unless the form is square
    diagonal: np.ndarray  # empty if it has none


@lru_cache(maxsize=8)
def edge_regions(regions: int) -> tuple[np.ndarray, np.ndarray]:
    """List the two regions of each edge."""
    first, second = np.triu_indices(regions, 1)
    return first, second


@lru_cache(maxsize=16)
def positions(form: Form) -> Positions:
    """Find the edges and the diagonal in an array of this form."""
    n, none = form.regions, np.zeros(0, int)
    index = np.arange(n * n).reshape(n, n)
    if form.is_vector:
        offset = 0 if form.has_diagonal else 1
        is_lower = form.name == "lower_vector"
        stored = np.tril_indices(n, -offset) if is_lower else np.triu_indices(n, offset)
        index[stored] = np.arange(len(stored[0]))
    upper, lower = index[edge_regions(n)], index.T[edge_regions(n)]
    return Positions(
        edges=lower if form.name.startswith("lower") else upper,
        mirrored=lower if form.name == "square" else none,
        diagonal=index.diagonal().copy() if form.has_diagonal else none,
    )


def square_form(x: np.ndarray) -> Form:
    """Tell a symmetric matrix from one triangle, and refuse any other 2D array."""
    if x.shape[0] != x.shape[1]:
        raise InputError(f"it is {x.shape[0]} × {x.shape[1]}, and a connectivity matrix is square")
    index = positions(Form("square", len(x)))
    upper, lower = x.take(index.edges), x.take(index.mirrored)
    with np.errstate(invalid="ignore"):
        largest_gap = np.abs(upper - lower).max(initial=0)
    if largest_gap <= ASYMMETRY * upper.max(initial=0) < np.inf:
        return Form("square", len(x))
    if _is_blank(lower) and not _is_blank(upper):
        return Form("upper", len(x))
    if _is_blank(upper) and not _is_blank(lower):
        return Form("lower", len(x))
    upper, lower = (np.nan_to_num(side, posinf=0, neginf=0) for side in (upper, lower))
    gaps = np.abs(upper - lower)
    if gaps.max() > ASYMMETRY * np.abs(upper).max() and not _are_rounded_apart(upper, gaps):
        edge = gaps.argmax()
        i, j = (int(regions[edge]) + 1 for regions in edge_regions(len(x)))
        raise InputError(
            f"it is not symmetric: row {i}, column {j} holds {upper[edge]:.4g}, but row {j}, "
            f"column {i} holds {lower[edge]:.4g}. Directed connectivity is not supported"
        )
    return Form("square", len(x))


def _are_rounded_apart(upper: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether a few pairs that were nearly equal fell on either side of a last decimal."""
    for step in (0.01, 0.001, 0.0001):
        is_rounded = np.allclose(upper / step, np.round(upper / step), rtol=0, atol=0.01)
        if is_rounded and gaps.max() < 1.01 * step:
            return bool(np.count_nonzero(gaps) <= max(1, len(gaps) / 100))
    return False


def _is_blank(triangle: np.ndarray) -> bool:
    return not (np.abs(triangle) > 0).any()


def triangle_side(length: int) -> int:
    """Solve n (n + 1) / 2 = length, or refuse a vector that is no triangle."""
    side = (math.isqrt(8 * length + 1) - 1) // 2
    if side * (side + 1) // 2 != length:
        raise InputError(
            f"it has {length:,} values, which is not one triangle of a matrix: {side + 1} regions "
            f"have {side * (side + 1) // 2:,} connections, and {side + 2} have "
            f"{(side + 1) * (side + 2) // 2:,}"
        )
    return side


def symmetric(edges: np.ndarray, diagonal: np.ndarray | float, regions: int) -> np.ndarray:
    """Build the (regions, regions) matrix."""
    index = positions(Form("square", regions))
    matrix = np.empty(regions * regions, edges.dtype)
    matrix[index.edges] = edges
    matrix[index.mirrored] = edges
    matrix[index.diagonal] = diagonal
    return matrix.reshape(regions, regions)


def missing_regions(edges: np.ndarray, regions: int) -> np.ndarray:
    """Mark regions that account for every edge without a number, those with most such first."""
    missing = np.zeros(regions, bool)
    if np.isfinite(edges).all():
        return missing
    gaps = symmetric(~np.isfinite(edges), False, regions)
    while gaps.any():
        worst = gaps.sum(0).argmax()
        missing[worst] = True
        gaps[worst] = gaps[:, worst] = False
    return missing
