"""Small moves away from a batch of scans, in standard units and within their constraint."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.moments import Moments, as_series

Score = Callable[[Tensor], Tensor]  # of a model's logits: (batch, classes) -> (batch,)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)


def newton_step(gradient: Tensor, direction: Tensor, shortfall: Tensor, longest: Tensor) -> Tensor:
    """The move along `direction` that makes up the shortfall (batch,), cut to length `longest`."""
    unit = direction / dot(direction, direction).sqrt().clamp(min=1e-30)
    slope = dot(gradient, unit).clamp(min=1e-30)
    return unit * (shortfall.view(-1, 1, 1) / slope).clamp(-longest, longest)


@dataclass(frozen=True)
class Anchor:
    """Points z around it are (batch, frames, regions), and a map is one frame."""

    x: Tensor  # as the model takes them
    start: Tensor  # the same in standard units
    free: Tensor  # like `start`
    spread: Tensor  # (regions,): one standard unit
    standardized: bool  # whether each region keeps its mean and spread

    @classmethod
    def at(
        cls, x: Tensor, free: Tensor, units: tuple[Tensor, Tensor], kind: str, standardized: bool
    ) -> "Anchor":
        mean, spread = (unit.to(x) for unit in units)
        series, free = as_series(x, kind), as_series(free, kind)
        measured = free | (series != 0)  # a missing entry is zero in any units
        return cls(x, (series - mean) / spread * measured, free, spread, standardized)

    def __getitem__(self, rows: Tensor) -> "Anchor":
        return replace(self, x=self.x[rows], start=self.start[rows], free=self.free[rows])

    @cached_property
    def size(self) -> Tensor:
        """(batch, 1, 1): the length of a move of RMS 1 over the free entries."""
        return self.free.sum((1, 2), keepdim=True).sqrt()

    @cached_property
    def _moments(self) -> Moments:
        return Moments(self.start, self.free)

    def restore(self, z: Tensor) -> Tensor:
        return self.x + ((z - self.start) * self.spread).view(len(z), *self.x.shape[1:])

    def constrain(self, z: Tensor) -> Tensor:
        if self.standardized:
            return self._moments.matched(z)
        return z.where(self.free, self.start)

    def tangent(self, direction: Tensor, z: Tensor) -> Tensor:
        """The part of a direction that `constrain` leaves, to first order, at z."""
        return self._moments.tangent(direction, z) if self.standardized else direction * self.free

    def gradient(self, model: Model, score: Score, z: Tensor) -> Tensor:
        gradient = model.gradient_of(score, self.restore(z)).nan_to_num(0, 0, 0)
        return self.tangent(gradient.reshape(z.shape) * self.spread, z)
