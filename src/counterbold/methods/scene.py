"""A batch of series in a model's standard units, and the way back to what the classifier sees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.moments import match_moments

SOFTNESS = 0.01  # of |x| at zero, so that rounding cannot flip a sign


def soft_abs(x: Tensor) -> Tensor:
    return (x.square() + SOFTNESS**2).sqrt() - SOFTNESS


def soft_sign(x: Tensor) -> Tensor:
    return x * (x.square() + SOFTNESS**2).rsqrt()


def unit(g: Tensor) -> Tensor:
    """Each of a batch at length 1. A saturated model's gradients are too small to square."""
    g = g / g.abs().amax((1, 2), keepdim=True).clamp(min=1e-37)
    return g / torch.linalg.vector_norm(g, dim=(1, 2), keepdim=True).clamp(min=1e-12)


def log_probability(logits: Tensor, target: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, target.clone()[:, None])[:, 0]


def classes_of(cohort: Cohort, classifier: Model) -> Tensor:
    """(scans,): the true classes or, if any is unknown, the classifier's decisions."""
    known = all(label in classifier.classes for label in cohort.labels)
    names = cohort.labels if known else classifier.predict(cohort)
    return torch.tensor([classifier.classes.index(str(name)) for name in names])


@dataclass(frozen=True)
class Scene:
    x: Tensor  # (batch, frames, regions)
    free: Tensor
    mean: Tensor
    spread: Tensor
    standardized: bool = False  # whether `shown` z-scores again

    @classmethod
    def of(
        cls, x: Tensor, free: Tensor, mean: Tensor, spread: Tensor, standardized: bool = False
    ) -> "Scene":
        return cls(x, free, mean.to(x), spread.to(x), standardized)

    def __getitem__(self, rows: Tensor) -> "Scene":
        return replace(self, x=self.x[rows], free=self.free[rows])

    @cached_property
    def z(self) -> Tensor:
        """A missing entry is zero in any units."""
        return (self.x - self.mean) / self.spread * (self.free | (self.x != 0))

    def shown(self, z: Tensor) -> Tensor:
        x = z * self.spread + self.mean
        return (
            match_moments(x, self.x, self.free) if self.standardized else x.where(self.free, self.x)
        )

    def gradient(
        self, model: Model, score: Callable[..., Tensor], z: Tensor, hidden: bool = False
    ) -> Tensor:
        """∇ in standard units, of a scene that is not z-scored again."""
        return model.gradient_of(score, self.shown(z), hidden) * self.spread * self.free
