"""Keeping the marks of held variables as they are. Points are (batch, frames, elements)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.features import FAMILIES
from counterbold.features.axes import FeatureAxes
from counterbold.runtime.products import product

TOLERANCE = 0.005  # standard deviations of a mark
MOST_STEPS = 10
TOO_FAR = 0.1  # a point whose marks cannot be brought nearer than this is drawn back
MOST_HALVINGS = 4
GRAPH_TOLERANCE = 0.05  # an edge cannot move part of the way
MOST_FLIPS = 500
LEAST_EIGENVALUE = 1e-3  # below it, a mark repeats the others, or lies in frozen entries
LEAST_COSINE = 0.3  # between a mark and its pattern; it bounds how far a correction overshoots


@dataclass(frozen=True)
class Marks:
    """Linear predictors of the held variables from one family of features.

    Each has a standard deviation of 1 within a class. A mark that has moved is put back along its
    pattern. The first marks have patterns from other people, and the rest are their own patterns.
    """

    family: str
    regions: int
    frames: int  # that a time course is cropped to
    weights: np.ndarray  # (marks, features)
    patterns: np.ndarray  # (the first marks, features)


class MarkReader:
    """Reads the marks of several families in points like `like`."""

    def __init__(self, marks: Sequence[Marks], kind: Kind, like: Tensor) -> None:
        self.families = [FAMILIES[m.family](FeatureAxes(kind, m.regions, m.frames)) for m in marks]
        self.weights = [torch.from_numpy(m.weights).to(like) for m in marks]
        self.patterns = [torch.from_numpy(m.patterns).to(like) for m in marks]

    def __call__(self, z: Tensor, valid: Tensor) -> Tensor:
        """Give (batch, marks). valid: like z, or like one point for all."""
        frame_weights = _frame_weights(valid, z)
        pairs = zip(self.families, self.weights, strict=True)
        return torch.cat([family(z, frame_weights) @ weights.T for family, weights in pairs], 1)

    def gradients(self, z: Tensor, valid: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield the gradient of each mark, and that of its pattern if it has one."""
        for family, weights, patterns in zip(
            self.families, self.weights, self.patterns, strict=True
        ):
            with torch.enable_grad():
                point = z.detach().requires_grad_()
                features = family(point, _frame_weights(valid, z))
            for weight, pattern in zip_longest(weights, patterns):
                of_pattern = None if pattern is None else _gradient(features, point, pattern)
                yield _gradient(features, point, weight), of_pattern


@dataclass(frozen=True)
class HeldMarks:
    """The marks of a batch of scans, and the moves that put them back."""

    read: MarkReader
    valid: Tensor  # like a point: the entries that were measured
    original: Tensor  # (batch, marks)
    slopes: Tensor  # (batch, marks, entries): each mark's gradient at the original
    moves: Tensor  # like `slopes`: each raises one mark by 1 and leaves the others
    movable: Tensor  # (batch, marks, marks): projects onto the changes that `moves` can make

    @classmethod
    def of(
        cls, read: MarkReader, start: Tensor, valid: Tensor, tangent: Callable[[Tensor], Tensor]
    ) -> "HeldMarks":
        """Linearise the marks at `start`. tangent: keeps what may change of a direction there."""
        original = read(start, valid)
        slopes, patterns = start.new_empty(2, *original.shape, start[0].numel())
        lengths = start.new_empty(*original.shape, 1)
        for mark, (of_mark, of_pattern) in enumerate(read.gradients(start, valid)):
            lengths[:, mark] = _length(of_mark)
            slopes[:, mark] = patterns[:, mark] = tangent(of_mark).flatten(1) / lengths[:, mark]
            if of_pattern is not None:
                patterns[:, mark] = tangent(of_pattern).flatten(1) / _length(of_pattern)
        moves = _moves(slopes, patterns).div_(lengths)
        slopes = slopes * lengths
        return cls(read, valid, original, slopes, moves, product(moves, slopes.mT))

    def __getitem__(self, rows: Tensor | slice) -> "HeldMarks":
        batches = self.valid, self.original, self.slopes, self.moves, self.movable
        return HeldMarks(self.read, *(batch[rows] for batch in batches))

    def drift(self, z: Tensor) -> Tensor:
        """Measure how far each mark has moved, in its standard deviations: (batch, marks)."""
        change = self.read(z.detach(), self.valid) - self.original
        return (change[:, None] @ self.movable)[:, 0]

    def tangent(self, direction: Tensor) -> Tensor:
        """Take from a direction what would move the marks, to first order."""
        rise = direction.flatten(1)[:, None] @ self.slopes.mT
        return direction - (rise @ self.moves).view_as(direction)

    def restore(self, z: Tensor, start: Tensor, project: Callable[[Tensor], Tensor]) -> Tensor:
        """Put the marks back or, where that fails, halve the edit until it succeeds.

        project: makes a point a valid scan.
        """
        restored, error = self._corrected(z, project)
        for _ in range(MOST_HALVINGS):
            is_too_far = (error > TOO_FAR)[:, None, None]
            if not is_too_far.any():
                break
            z = ((start + z) / 2).where(is_too_far, restored)
            restored, error = self._corrected(z, project)
        return restored

    def _corrected(self, z: Tensor, project: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Combine the moves by Broyden's method. Give the points, and each one's largest drift."""
        best = project(z)
        drift = self.drift(best)
        least = drift.abs().amax(1)
        amounts = torch.zeros_like(drift)
        inverse = torch.eye(drift.shape[1]).to(drift)  # of the Jacobian of the drift
        for _ in range(MOST_STEPS):
            is_off = least > TOLERANCE
            if not is_off.any():
                break
            step = -(inverse @ drift[..., None])[..., 0].where(is_off[:, None], 0)
            amounts = amounts + step
            point = project(z + (amounts[:, None] @ self.moves).view_as(z))
            previous, drift = drift, self.drift(point)
            inverse = _broyden_update(inverse, step, drift - previous)
            is_better = drift.abs().amax(1) < least
            best = point.where(is_better[:, None, None], best)
            least = drift.abs().amax(1).where(is_better, least)
        return best, least

    def restore_graphs(self, z: Tensor, flips: Tensor) -> Tensor:
        """Put the marks of binary graphs back, by flipping the edges that help most, one by one.

        flips: like z, what flipping each edge would add to it, and 0 where it may not flip.
        """
        z, flips = z.clone(), flips[:, 0].clone()
        drift = self.drift(z)
        slopes = (self.movable.mT @ self.slopes).expand(len(z), -1, -1)
        squares = slopes.square().sum(1)
        rows = torch.arange(len(z), device=z.device)
        for _ in range(MOST_FLIPS):
            growth = flips * (2 * (drift[:, None] @ slopes)[:, 0] + flips * squares)  # of |drift|²
            least, edge = growth.min(1)
            helps = (least < 0) & (drift.abs().amax(1) > GRAPH_TOLERANCE)
            if not helps.any():
                break
            flip = flips[rows, edge].where(helps, 0)
            z[rows, 0, edge] += flip
            flips[rows, edge] -= flip
            drift += flip[:, None] * slopes[rows, :, edge]
        return z


def _frame_weights(valid: Tensor, z: Tensor) -> Tensor:
    return valid.any(2, keepdim=True).to(z).expand(len(z), -1, -1)


def _gradient(features: Tensor, point: Tensor, weight: Tensor) -> Tensor:
    return torch.autograd.grad(features, point, weight.expand_as(features), retain_graph=True)[0]


def _length(gradient: Tensor) -> Tensor:
    return gradient.flatten(1).norm(dim=1, keepdim=True).clamp(min=1e-12)


def _moves(slopes: Tensor, patterns: Tensor) -> Tensor:
    """Combine the patterns so that moves · slopesᵀ = I. All are (batch, marks, entries).

    Where the two spans are nearly perpendicular, that would take a huge move, so there the
    patterns are tilted towards the slopes.
    """
    whiten_slopes, whiten_patterns = _whitening(slopes), _whitening(patterns)
    overlap = whiten_slopes @ _products(slopes, patterns) @ whiten_patterns.mT
    left, cosines, right = torch.linalg.svd(overlap)
    tilt = (LEAST_COSINE - cosines).clamp(min=0)
    inverse = whiten_slopes.mT @ left / (cosines + tilt)[:, None]
    on_patterns = inverse @ right @ whiten_patterns
    on_slopes = inverse * tilt[:, None] @ left.mT @ whiten_slopes
    return product(on_patterns.to(slopes), patterns).add_(product(on_slopes.to(slopes), slopes))


def _products(a: Tensor, b: Tensor) -> Tensor:
    """On the CPU, since not every device has float64 or the decompositions that follow."""
    return product(a, b.mT).cpu().double()


def _whitening(rows: Tensor) -> Tensor:
    """Find the (batch, marks, marks) that makes the rows orthonormal, or zero where redundant."""
    eigenvalues, vectors = torch.linalg.eigh(_products(rows, rows))
    scales = eigenvalues.rsqrt().where(eigenvalues > LEAST_EIGENVALUE, 0)
    return scales[..., None] * vectors.mT


def _broyden_update(inverse: Tensor, step: Tensor, change: Tensor) -> Tensor:
    """Make the least change to an inverse Jacobian by which it maps `change` to `step`."""
    error = step[..., None] - inverse @ change[..., None]
    return (
        inverse + error * change[:, None] / change.square().sum(1).clamp(min=1e-12)[:, None, None]
    )
