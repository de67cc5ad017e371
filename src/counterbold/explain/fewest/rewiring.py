"""Ways to change some of one scan's connections, so that the scan stays valid.

Slopes are (edges,). They and the moves are in float64 on the CPU, whatever device the scan is on.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.sparse import Support, room, valid_moves
from counterbold.data.kinds.matrices.validity import SINGULAR, Semidefinite
from counterbold.explain.fewest.scans import (
    Correlations,
    MatrixCorrelations,
    SeriesCorrelations,
    edge_values,
    matrix_slopes,
    matrix_with,
)
from counterbold.features.connectivity import edges as edges_of
from counterbold.features.connectivity import from_edges
from counterbold.methods.space import EditSpace, Score

LARGEST_CORRELATION = 0.99
USUAL_RANGE = 3.0  # standard deviations around the training mean, for values without a bound
RIDGE = 1.0  # keeps mixing out of the directions in which a scan hardly varies
LONGEST_MIXING = 2.0  # what a region takes on from others, relative to its own signal


class Moves(NamedTuple):
    """For each connection, its move to the limit on the side where the score rises."""

    sizes: Tensor
    gains: Tensor  # by how much each would raise a linear score; 0 if it cannot move
    reach: Tensor  # the share of each that is valid when no other connection moves


class Rewiring(ABC):
    """One way to change the connections of a space's one scan."""

    is_exact = True  # whether it moves single connections, and not all those of a region

    def __init__(self, space: EditSpace) -> None:
        self.space = space

    @abstractmethod
    def moves(self, slopes: Tensor) -> Moves:
        """Choose each connection's move, given a score's slope in it."""

    def together(self, chosen: Tensor, sizes: Tensor, gains: Tensor) -> Tensor:
        """Shorten the chosen moves, until they and any share of them are valid."""
        return sizes

    @abstractmethod
    def array(self, chosen: Tensor, sizes: Tensor) -> Tensor:
        """Make valid moves, and return the scan's array as a batch of one."""

    @abstractmethod
    def slopes(self, score: Score, array: Tensor) -> Tensor:
        """Differentiate a score of the model's logits with respect to each connection."""


def rewirings(space: EditSpace) -> Iterator[Rewiring]:
    """List the ways to change a scan's connections, an exact one first if there is one."""
    kind = space.kind
    scan: Correlations
    if isinstance(kind, Matrix):
        constraint = kind.constraint(kind.encode(space.x), space.free, False)
        if not isinstance(constraint, Semidefinite):
            yield _Independent(space)
            return
        scan = MatrixCorrelations(space, constraint)
    else:
        scan = SeriesCorrelations(space)
    if torch.linalg.eigvalsh(scan.excess)[0] > SINGULAR:
        yield _Exact(scan)
    yield _WholeRegions(scan)


class _Independent(Rewiring):
    """Edges of binary graphs, weights and tangent-space values, none of which limits another."""

    def __init__(self, space: EditSpace) -> None:
        super().__init__(space)
        z = space.kind.encode(space.x)
        self.values = edge_values(space, z)
        mean, std = space.units
        low = (mean - USUAL_RANGE * std).clamp(max=float(self.values.min())).expand_as(z)
        high = (mean + USUAL_RANGE * std).clamp(min=float(self.values.max())).expand_as(z)
        if space.kind.is_binary:
            low, high = torch.zeros_like(z), torch.ones_like(z)
        constraint = space.kind.constraint(z, space.free, False)
        self.low, self.high = (edge_values(space, constraint.project(end)) for end in (low, high))

    def moves(self, slopes: Tensor) -> Moves:
        sizes = torch.where(slopes > 0, self.high, self.low) - self.values
        return Moves(sizes, slopes * sizes, torch.ones_like(sizes))

    def array(self, chosen: Tensor, sizes: Tensor) -> Tensor:
        moved = (self.values[chosen] + sizes).clamp(self.low[chosen], self.high[chosen])
        return matrix_with(self.space, chosen, moved)

    def slopes(self, score: Score, array: Tensor) -> Tensor:
        return matrix_slopes(self.space, score, array)


class _Exact(Rewiring):
    """Only the chosen correlations change, which needs a matrix that is not singular."""

    def __init__(self, scan: Correlations) -> None:
        super().__init__(scan.space)
        self.scan = scan
        self.inverse = torch.linalg.inv(scan.excess)

    def moves(self, slopes: Tensor) -> Moves:
        scan = self.scan
        largest = scan.values.abs().clamp(min=LARGEST_CORRELATION)
        before = scan.in_own_units(scan.values)
        highest_gains = slopes * (scan.in_own_units(largest) - before)
        lowest_gains = slopes * (scan.in_own_units(-largest) - before)
        sizes = torch.where(highest_gains > lowest_gains, largest, -largest) - scan.values
        is_free = edges_of(scan.is_free & scan.is_free[:, None])
        gains = highest_gains.maximum(lowest_gains).where(is_free, 0)
        return Moves(sizes, gains, (room(self.inverse, sizes.sign()) / sizes.abs()).clamp(max=1))

    def together(self, chosen: Tensor, sizes: Tensor, gains: Tensor) -> Tensor:
        return valid_moves(self.inverse, Support.of(chosen, len(self.inverse)), sizes, gains)

    def array(self, chosen: Tensor, sizes: Tensor) -> Tensor:
        return self.scan.with_moves(chosen, sizes, self.inverse)

    def slopes(self, score: Score, array: Tensor) -> Tensor:
        return self.scan.slopes(score, array, ridge=0)


class _WholeRegions(Rewiring):
    """A region's signal takes on some of the others', which is valid even in a singular scan.

    There, no connection can change without the others of one of its regions. So a move is a
    region's, and its size is what is added to that region's row of the root.
    """

    is_exact = False

    def __init__(self, scan: Correlations) -> None:
        super().__init__(scan.space)
        self.scan = scan
        ridge = RIDGE * torch.eye(len(scan.excess))
        self.distinct_parts = torch.linalg.solve(scan.excess + ridge, scan.root)

    def moves(self, slopes: Tensor) -> Moves:
        scan = self.scan
        weights = from_edges(scan.in_entries(slopes), len(scan.root))
        lengths = scan.root.norm(dim=1, keepdim=True)
        axes = F.normalize(scan.root, dim=1)
        directions = weights @ self.distinct_parts
        directions -= axes * (directions * axes).sum(1, keepdim=True)
        sizes = LONGEST_MIXING * lengths * F.normalize(directions, dim=1, eps=1e-30)
        gains = (sizes * (weights @ scan.root)).sum(1).where(scan.is_free, 0)
        return Moves(sizes, gains, torch.ones_like(gains))

    def array(self, chosen: Tensor, sizes: Tensor) -> Tensor:
        rows = self.scan.root[chosen]
        mixed = rows.norm(dim=1, keepdim=True) * F.normalize(rows + sizes, dim=1)
        return self.scan.with_rows(chosen, mixed)

    def slopes(self, score: Score, array: Tensor) -> Tensor:
        return self.scan.slopes(score, array, RIDGE)
