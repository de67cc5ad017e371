"""Reading and writing the connections of a space's one scan.

Arrays are batches of one, on the scan's device. All else is in float64, on the CPU.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.sparse import Support, power
from counterbold.data.kinds.matrices.validity import Semidefinite
from counterbold.features.connectivity import edges as edges_of
from counterbold.methods.space import EditSpace, Score

STEP = 1e-3  # in correlation, to differentiate a measure


def edge_values(space: EditSpace, encoded: Tensor) -> Tensor:
    """Take the edges out of one matrix's encoding."""
    assert isinstance(space.kind, Matrix)
    return encoded.flatten()[: space.kind.n_edges].cpu().double()


def matrix_slopes(space: EditSpace, score: Score, array: Tensor) -> Tensor:
    """Differentiate a score of the model's logits with respect to each edge of a matrix."""
    gradient = space.model.gradient_of(score, array).nan_to_num(0, 0, 0)
    return edge_values(space, space.kind.encode_gradient(gradient))


def matrix_with(space: EditSpace, edges: Tensor, values: Tensor) -> Tensor:
    """Copy the space's matrix, with other values in these edges."""
    z = space.kind.encode(space.x)
    z[0, 0, edges.to(z.device)] = values.to(z)
    return space.kind.decode(z, space.x)


class Correlations(ABC):
    """A scan whose connections are the entries of a positive semidefinite matrix."""

    space: EditSpace
    values: Tensor  # (edges,), of that matrix when it has a unit diagonal
    is_free: Tensor  # (regions,)
    excess: Tensor  # (regions, regions): what must stay semidefinite as they change
    root: Tensor  # (regions, any), so that excess = root rootᵀ

    def in_own_units(self, values: Tensor) -> Tensor:
        """Convert all (edges,) to the units that slopes refer to."""
        return values

    def in_entries(self, slopes: Tensor) -> Tensor:
        """Convert slopes to those in `values`. They are 0 for connections that cannot change."""
        return slopes

    @abstractmethod
    def with_moves(self, edges: Tensor, sizes: Tensor, inverse: Tensor) -> Tensor:
        """Make the array in which only these connections differ. inverse: of `excess`."""

    @abstractmethod
    def with_rows(self, regions: Tensor, rows: Tensor) -> Tensor:
        """Make the array in which these regions have other rows of the root, of equal lengths."""

    @abstractmethod
    def slopes(self, score: Score, array: Tensor, ridge: float) -> Tensor:
        """Differentiate a score with respect to each connection. ridge: for a singular scan."""


class MatrixCorrelations(Correlations):
    """A matrix of correlations, partial correlations, Fisher z values or covariances."""

    def __init__(self, space: EditSpace, constraint: Semidefinite) -> None:
        self.space = space
        (cone,) = constraint.cones
        self.from_matrix = constraint.from_matrix
        self.scales = cone.scales
        self.values = cone.values[: len(self.scales)] / self.scales
        self.is_free = cone.is_free
        self.excess = cone.excess
        self.root = power(self.excess, 0.5)

    def in_own_units(self, values: Tensor) -> Tensor:
        return self.from_matrix(values * self.scales)

    def in_entries(self, slopes: Tensor) -> Tensor:
        rise = self.in_own_units(self.values + STEP) - self.in_own_units(self.values - STEP)
        is_free = edges_of(self.is_free & self.is_free[:, None])
        return (slopes * rise / (2 * STEP)).where(is_free, 0)

    def with_moves(self, edges: Tensor, sizes: Tensor, inverse: Tensor) -> Tensor:
        moved = self.from_matrix((self.values[edges] + sizes) * self.scales[edges])
        return matrix_with(self.space, edges, moved)

    def with_rows(self, regions: Tensor, rows: Tensor) -> Tensor:
        root = self.root.index_copy(0, regions, rows)
        is_touched = torch.zeros_like(self.is_free).index_fill(0, regions, True)
        may_change = (is_touched | is_touched[:, None]) & self.is_free & self.is_free[:, None]
        edges = edges_of(may_change).nonzero()[:, 0]
        moved = self.in_own_units(self.values + edges_of(root @ root.T - self.root @ self.root.T))
        return matrix_with(self.space, edges, moved[edges])

    def slopes(self, score: Score, array: Tensor, ridge: float) -> Tensor:
        return matrix_slopes(self.space, score, array)


class SeriesCorrelations(Correlations):
    """A series. The root's rows are its regions' free frames, centred and scaled to length 1."""

    def __init__(self, space: EditSpace) -> None:
        self.space = space
        free = space.free[0].cpu()
        self.is_free = free.any(0)
        self.frames = free.any(1).nonzero()[:, 0]
        x = space.x[0].cpu().double()[self.frames].T
        self.mean = x.mean(1, keepdim=True)
        self.lengths = (x - self.mean).norm(dim=1, keepdim=True)
        is_constant = self.lengths[:, 0] == 0
        self.is_free &= ~is_constant
        self.root = ((x - self.mean) / self.lengths).nan_to_num(0)
        self.excess = self.root @ self.root.T + is_constant.double().diag()
        self.values = edges_of(self.excess)

    def with_moves(self, edges: Tensor, sizes: Tensor, inverse: Tensor) -> Tensor:
        """Mix only those parts of the touched regions that the other regions do not explain.

        Their covariance goes from S to S + Δ by the linear map that changes them least.
        """
        support = Support.of(edges, len(inverse))
        schur = support.schur_complement(inverse)
        unexplained = schur @ inverse[support.regions] @ self.root
        half, inverse_half = power(schur, 0.5), power(schur, -0.5)
        middle = power(half @ (schur + support.matrix(sizes)) @ half, 0.5)
        change = inverse_half @ middle @ inverse_half @ unexplained - unexplained
        return self.with_rows(support.regions, self.root[support.regions] + change)

    def with_rows(self, regions: Tensor, rows: Tensor) -> Tensor:
        x = self.space.x.clone()
        courses = self.mean[regions] + self.lengths[regions] * rows
        x[0, self.frames[:, None].to(x.device), regions.to(x.device)] = courses.T.to(x)
        return x

    def slopes(self, score: Score, array: Tensor, ridge: float) -> Tensor:
        """Rows move by Δ P root / 2 to first order, which takes the gradient back to Δ."""
        gradient = self.space.model.gradient_of(score, array).nan_to_num(0, 0, 0)
        gradient = gradient[0].cpu().double()[self.frames].T * self.lengths
        root = (array[0].cpu().double()[self.frames].T - self.mean) / self.lengths
        root = root.nan_to_num(0)
        gradient -= root * (gradient * root).sum(1, keepdim=True)  # the lengths stay
        covariance = (root @ root.T).fill_diagonal_(1 + ridge)
        slopes = torch.linalg.solve(covariance, root @ gradient.T)
        return edges_of(slopes + slopes.T) / 2
