"""Changing a few entries off the diagonal of a matrix E, which must stay positive semidefinite.

E is (regions, regions), and P is its inverse. Everything is in float64, on the CPU.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.data.kinds.matrices.forms import edge_regions

NEWTON_STEPS = 12
BARRIER_DECAY = 0.6  # in each step
CLEARANCE = 1.1  # a step is taken only if this multiple of it is valid too
HALVINGS = 30  # of one step, at most
OVERREACH = 2.0  # how far moves are extended, to see what room their edges have


class Support(NamedTuple):
    """Some edges, the regions that they touch, and each edge's two places among those."""

    regions: Tensor
    first: Tensor
    second: Tensor

    @classmethod
    def of(cls, edges: Tensor, n_regions: int) -> "Support":
        """Look up edges by their positions in `edge_regions`."""
        ends = torch.stack([torch.from_numpy(side)[edges] for side in edge_regions(n_regions)])
        regions, places = ends.unique(return_inverse=True)
        return cls(regions, *places)

    def matrix(self, moves: Tensor) -> Tensor:
        """Put a number for each edge into a symmetric matrix of the touched regions."""
        upper = moves.new_zeros(len(self.regions), len(self.regions))
        upper[self.first, self.second] = moves
        return upper + upper.T

    def schur_complement(self, inverse: Tensor) -> Tensor:
        """Compute S, the part of the touched regions' block that the other regions leave open."""
        return torch.linalg.inv(inverse[self.regions][:, self.regions])


def room(inverse: Tensor, directions: Tensor) -> Tensor:
    """Find how far each edge can move alone: 1 / (√(Pᵢᵢ Pⱼⱼ) ∓ Pᵢⱼ). directions: (edges,), ±1."""
    first, second = edge_regions(len(inverse))
    roots = inverse.diagonal().sqrt()
    return 1 / (roots[first] * roots[second] - directions * inverse[first, second])


def valid_moves(inverse: Tensor, support: Support, wanted: Tensor, gains: Tensor) -> Tensor:
    """Move some edges together, as near to their `wanted` moves d as keeps E positive definite.

    Newton's method minimises Σ gains (δ / d − 1)² / 2 − μ log det(S + Δ), while μ falls.
    gains: what each whole move is worth. It is positive and, like `wanted`, (edges,).
    """
    schur = support.schur_complement(inverse)

    def is_valid(moves: Tensor) -> bool:
        return not torch.linalg.cholesky_ex(schur + support.matrix(moves)).info

    if is_valid(CLEARANCE * wanted):
        return wanted
    first, second = support.first, support.second
    weights = gains / wanted.square()
    spreads = schur.diagonal().sqrt()
    barrier = (gains / wanted.abs() * spreads[first] * spreads[second]).max() / 2
    moves = torch.zeros_like(wanted)
    for _ in range(NEWTON_STEPS):
        p = torch.linalg.inv(schur + support.matrix(moves))
        of_first, of_second = p[first], p[second]
        gradient = weights * (moves - wanted) - 2 * barrier * p[first, second]
        curvature = of_first[:, first] * of_second[:, second]
        curvature += of_first[:, second] * of_second[:, first]
        step = torch.linalg.solve(weights.diag() + 2 * barrier * curvature, -gradient)
        for _ in range(HALVINGS):
            if is_valid(moves + CLEARANCE * step):
                moves = moves + step
                break
            step /= 2
        barrier *= BARRIER_DECAY
    return moves


def as_far_as(wanted: Tensor, inverse: Tensor, support: Support) -> Tensor | None:
    """Find valid moves near the `wanted` ones that go as far in their direction, if any do.

    A move follows a model's slopes, so the other edges then make up for those that lack room.
    """
    longest = valid_moves(inverse, support, OVERREACH * wanted, wanted.square())
    reach = (longest @ wanted) / (wanted @ wanted)
    if reach <= 1:
        return None
    inside = longest / reach
    whitening = power(support.schur_complement(inverse) + support.matrix(inside), -0.5)
    steepest = torch.linalg.eigvalsh(whitening @ support.matrix(inside - wanted) @ whitening)[-1]
    return inside.lerp(wanted, 1 / steepest.clamp(min=1))


def power(matrix: Tensor, exponent: float) -> Tensor:
    """Raise a symmetric matrix to a power, taking any negative eigenvalue as 0."""
    eigenvalues, vectors = torch.linalg.eigh(matrix)
    return vectors * eigenvalues.clamp(min=0) ** exponent @ vectors.T
