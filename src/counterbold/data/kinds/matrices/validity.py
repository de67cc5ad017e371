"""Keeping an edited matrix a valid member of its measure. Points are (batch, 1, elements)."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from counterbold.data.kinds.constraints import Constraint
from counterbold.data.kinds.matrices.forms import Form, edge_regions, positions, symmetric
from counterbold.data.kinds.matrices.sparse import Support, as_far_as

LARGEST_R = 1 - 1e-7  # so that atanh stays finite
AMPLE_EIGENVALUE = 0.02  # of a matrix with a unit diagonal; above it, nothing needs checking
ROUNDING = 2e-6  # what float32 leaves in an eigenvalue
LEAST_ROOM = 0.02  # the share of the free regions' variance that frozen ones must leave unexplained
RIDGE = 1e-9
SINGULAR = 1e-5  # with a smaller eigenvalue, no few edges can change alone
NO_CHANGE = 1e-4  # in a binary graph; less is rounding


class Bounded(Constraint):
    """Weights keep the range of their original: not negative, and within ±1, where it is so."""

    def project(self, z: Tensor) -> Tensor:
        smallest, largest = self.original.amin(2, True), self.original.abs().amax(2, True)
        high = torch.where(largest <= 1, 1, torch.inf).to(z)
        return super().project(z.clamp(torch.where(smallest >= 0, 0, -high), high))


class Binary(Constraint):
    """Edges stay 0 or 1.

    A move δ follows the gradient, so its effect is proportional to Σ δ², and that of flipping an
    edge to its δ. The edges that moved most are flipped, until together they have that effect.
    """

    def project(self, z: Tensor) -> Tensor:
        moved = (super().project(z).clamp(0, 1) - self.original).abs()
        moved = (moved / NO_CHANGE).round().long()  # whole numbers, so that the sums are exact
        moved, order = moved.sort(descending=True, stable=True)
        effect_before = round(1 / NO_CHANGE) * (moved.cumsum(2) - moved)
        is_needed = effect_before < moved.square().sum(2, keepdim=True)
        flips = torch.zeros_like(is_needed).scatter(2, order, is_needed)
        return torch.where(flips, 1 - self.original, self.original)


class Semidefinite(Constraint):
    """The matrix behind the values gets no further from positive semidefinite than its original."""

    def __init__(self, original: Tensor, free: Tensor, measure: str, regions: int) -> None:
        super().__init__(original, free)
        self.to_matrix, self.from_matrix = _CONVERSIONS[measure]
        pairs = zip(self._exact(original), free[:, 0].cpu(), strict=True)
        self.cones = [Cone(values, is_free, regions) for values, is_free in pairs]

    def __getitem__(self, rows: Tensor | slice) -> "Semidefinite":
        part = copy(self)
        part.original, part.free = self.original[rows], self.free[rows]
        chosen = torch.arange(len(self.cones), device=self.free.device)[rows]
        part.cones = [self.cones[row] for row in chosen.tolist()]
        return part

    def project(self, z: Tensor) -> Tensor:
        z = super().project(z)
        cones = self.cones * len(z) if len(self.cones) == 1 else self.cones
        projected = z.clone()
        for row, (cone, values) in enumerate(zip(cones, self._exact(z), strict=True)):
            if values.isfinite().all() and not cone.contains(values):
                projected[row, 0] = self.from_matrix(cone.project(values)).to(z)
        return super().project(projected)

    def is_rigid(self) -> bool:
        return all(cone.room() < LEAST_ROOM for cone in self.cones)

    def _exact(self, z: Tensor) -> Tensor:
        """On the CPU, since not every device has float64 or an eigendecomposition."""
        return self.to_matrix(z[:, 0].detach().cpu().double())


# From a measure's values to the entries of a positive semidefinite matrix, and back.
_CONVERSIONS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = {
    "correlation": (torch.positive, lambda r: r.clamp(-1, 1)),
    "partial": (torch.negative, lambda r: -r.clamp(-1, 1)),
    "fisher_z": (torch.tanh, lambda r: r.clamp(-LARGEST_R, LARGEST_R).atanh()),
    "covariance": (torch.positive, torch.positive),
}


class Cone:
    """The valid edits of one matrix M, in which only the free regions' block changes.

    They are those with M′ ⪰ F. If M is positive definite, F is half its smallest eigenvalue, so
    that M′ can be inverted too. Otherwise F is M's negative part, which rounding or missing data
    left in it. With frozen regions, the condition is on the Schur complement of their block.
    """

    def __init__(self, values: Tensor, is_free: Tensor, regions: int) -> None:
        self.values = values
        self.regions = regions
        self.edges = torch.from_numpy(positions(Form("square", regions)).edges)
        self.has_diagonal = len(values) > len(self.edges)
        first, second = edge_regions(regions)
        free_edges = is_free[: len(first)].numpy()
        self.is_free = torch.full((regions,), bool(free_edges.all()))
        if not free_edges.all():
            self.is_free[first[free_edges]] = self.is_free[second[free_edges]] = True
        self.std = torch.ones(regions, dtype=values.dtype)
        if self.has_diagonal:
            variances = values[len(first) :]
            self.is_free |= is_free[len(first) :]
            self.std = variances.where(variances > 0, 1).sqrt()

    def contains(self, values: Tensor) -> bool:
        if torch.equal(values, self.values):
            return True
        matrix = self._matrix(values)
        if "_floor" not in vars(self) and _exceeds(matrix, AMPLE_EIGENVALUE):
            return True
        return _exceeds(self._block(matrix) - self._floor, -ROUNDING)

    def room(self) -> float:
        """Measure the share of the free regions' variance that the frozen ones leave open."""
        return float(self.excess.diagonal()[self.is_free].mean())

    @cached_property
    def excess(self) -> Tensor:
        """What an edit must keep semidefinite: M − F, with the identity for frozen regions."""
        excess = torch.eye(self.regions, dtype=self.values.dtype)
        rows = self.is_free.nonzero()
        excess[rows, rows.T] = self._block(self._matrix(self.values)) - self._floor
        return excess

    @property
    def scales(self) -> Tensor:
        """(edges,): what the edges are divided by, for a unit diagonal."""
        return torch.outer(self.std, self.std).take(self.edges)

    def project(self, values: Tensor) -> Tensor:
        """Move to a valid matrix nearby. If few edges have changed, try to change no others."""
        in_same_edges = self._project_in_changed_edges(values)
        return self._project_in_all_edges(values) if in_same_edges is None else in_same_edges

    def _project_in_changed_edges(self, values: Tensor) -> Tensor | None:
        changed = (values != self.values).nonzero()[:, 0]
        has_new_variances = changed[-1] >= len(self.edges)
        if len(changed) > self.regions or has_new_variances or not _exceeds(self.excess, SINGULAR):
            return None
        scales = self.scales[changed]
        wanted = (values - self.values)[changed] / scales
        support = Support.of(changed, self.regions)
        moves = as_far_as(wanted, torch.linalg.inv(self.excess), support)
        return None if moves is None else self.values.index_add(0, changed, scales * moves)

    def _project_in_all_edges(self, values: Tensor) -> Tensor:
        """Move to the nearest valid matrix of the same trace, and scale its diagonal back.

        Merely dropping the negative eigenvalues would raise the diagonal, and scaling that back
        would shrink every correlation, whichever way the edit goes.
        """
        matrix = self._matrix(values)
        excess = self._block(matrix) - self._floor
        # float32 finds the eigenvectors twice as fast, and root @ root.T is semidefinite anyway.
        eigenvalues, vectors = torch.linalg.eigh(excess.float())
        eigenvalues = _lowered_to_same_sum(eigenvalues)
        is_positive = eigenvalues > 0
        root = (vectors[:, is_positive] * eigenvalues[is_positive].sqrt()).double()
        if not self.has_diagonal:
            lengths = root.norm(dim=1, keepdim=True).clamp(min=1e-12)
            root *= excess.diagonal().clamp(min=0).sqrt()[:, None] / lengths
        block = torch.addmm(self._floor, root, root.T)
        if self.is_free.all():
            matrix = block
        else:
            rows = self.is_free.nonzero()
            matrix[rows, rows.T] = block
        if not self.has_diagonal:
            return matrix.take(self.edges)
        matrix *= torch.outer(self.std, self.std)
        return torch.cat([matrix.take(self.edges), matrix.diagonal()])

    @cached_property
    def _floor(self) -> Tensor:
        """What the free regions' block must exceed."""
        matrix = self._matrix(self.values)
        if self.is_free.all() and _exceeds(matrix, -ROUNDING) and not _exceeds(matrix, ROUNDING):
            return torch.zeros_like(matrix)  # singular, as most are; this saves the decomposition
        eigenvalues, vectors = torch.linalg.eigh(matrix)
        if eigenvalues[0] > 0:
            floor = min(eigenvalues[0] / 2, AMPLE_EIGENVALUE) * torch.eye(self.regions).to(matrix)
        else:
            floor = vectors * eigenvalues.clamp(max=0) @ vectors.T
        if self.is_free.all():
            return floor
        excess = (matrix - floor)[~self.is_free]
        frozen, cross = excess[:, ~self.is_free], excess[:, self.is_free]
        frozen = frozen + RIDGE * torch.eye(len(frozen))
        return self._block(floor) + cross.T @ torch.linalg.solve(frozen, cross)

    def _matrix(self, values: Tensor) -> Tensor:
        """The matrix, scaled so that the original has a unit diagonal."""
        if self.has_diagonal:
            return values.take(_sources(self.regions)) / torch.outer(self.std, self.std)
        return torch.cat([values, values.new_ones(self.regions)]).take(_sources(self.regions))

    def _block(self, matrix: Tensor) -> Tensor:
        return matrix if self.is_free.all() else matrix[self.is_free][:, self.is_free]


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _sources(regions: int) -> Tensor:
    """(regions, regions): where each entry stands among the edges and then the diagonal."""
    edges = regions * (regions - 1) // 2
    return torch.from_numpy(symmetric(np.arange(edges), edges + np.arange(regions), regions))


def _lowered_to_same_sum(eigenvalues: Tensor) -> Tensor:
    """Subtract the one amount after which the positive ones add up to what all did before."""
    largest_first = eigenvalues.flip(0)
    counts = torch.arange(1, len(eigenvalues) + 1)
    amount = ((largest_first.cumsum(0) - eigenvalues.sum()) / counts).max()
    return eigenvalues - amount


def _exceeds(matrix: Tensor, eigenvalue: float) -> bool:
    """Whether all its eigenvalues are above that one."""
    shifted = matrix.clone()
    shifted.diagonal().sub_(eigenvalue)
    return not torch.linalg.cholesky_ex(shifted).info
