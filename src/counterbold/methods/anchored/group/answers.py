"""The model's answers for the training scans, and how the features differ between them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.builtin.linear import balancing_weights
from counterbold.methods.anchored.group.witness import shrink
from counterbold.runtime.memory import column_blocks

FEWEST_MEMBERS = 3  # of a class whose mean is taken


def margins(logits: Tensor) -> Tensor:
    """Take each of (scans, classes) logits less the largest other one."""
    best, second = logits.topk(2, dim=1).values.T[:, :, None]
    return logits - torch.where(logits == best, second, best)


class Differences(NamedTuple):
    """Each feature's regression on each class's answer."""

    means: Tensor  # (classes, features)
    slopes: Tensor  # like `means`: half the difference between a class and the others
    variances: Tensor  # like `means`: the slopes' sampling variances
    deviations: Tensor  # (features,): the standard deviation within a class

    @property
    def shrunk(self) -> Tensor:
        """The slopes, shrunk where they may be noise."""
        return shrink(self.slopes, self.variances)


@dataclass(frozen=True)
class Answers:
    """For each scan and class, 1 if the model decides for it and −1 if not.

    A class that it hardly ever gives has its scaled margin instead. A regressor has two classes,
    whose answers are its standardized prediction, negated and as it is.
    """

    y: Tensor  # (scans, classes)
    scores: Tensor  # like `y`: the model's logits, less their mean over the classes
    weights: Tensor  # (scans,), which balance the classes
    is_common: Tensor  # (classes,): whether its answers are decisions
    groups: Sequence[str]  # each scan's person or run
    levels: Tensor  # (2,): a regressor's predictions where its answers are 1

    @classmethod
    def of(cls, logits: Tensor, groups: Sequence[str]) -> "Answers":
        """Read a classifier's logits (scans, classes) or a regressor's predictions (scans, 1)."""
        logits = logits.float()
        sides = torch.tensor([-1.0, 1.0])
        weights = torch.ones(len(logits))
        if logits.shape[1] == 1:
            mean, deviation = logits.mean(), logits.std().clamp(min=1e-12)
            y = sides * (logits - mean) / deviation
            is_common = torch.zeros(2, dtype=torch.bool)
            return cls(y, y, weights, is_common, groups, mean + sides * deviation)
        members = F.one_hot(logits.argmax(1), logits.shape[1]).float()
        counts = members.sum(0)
        is_common = torch.minimum(counts, len(logits) - counts) >= FEWEST_MEMBERS
        if is_common.any():
            weights = balancing_weights(members)
            weights = weights.clamp(max=weights[members[:, is_common].any(1)].max())
        scaled = margins(logits)
        scaled = scaled / scaled.abs().median(0).values.clamp(min=1e-12)
        y = torch.where(is_common, 2 * members - 1, scaled)
        return cls(y, logits - logits.mean(1, keepdim=True), weights, is_common, groups, sides)

    def of_rows(self, rows: list[int]) -> "Answers":
        """Keep the answers for some of the scans."""
        groups = [self.groups[row] for row in rows]
        y, scores, weights = self.y[rows], self.scores[rows], self.weights[rows]
        return replace(self, y=y, scores=scores, weights=weights, groups=groups)

    @property
    def shares(self) -> Tensor:
        """The scans' weights, with a sum of 1."""
        return self.weights / self.weights.sum()

    def levers(self, counts: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
        """Give the sums over scans (classes, scans) that yield a feature's slopes and its means.

        counts: (scans,), how often a resample holds each scan.
        """
        shares = self.weights * counts
        shares = shares / shares.sum()
        centre = shares @ self.y
        y = self.y - centre
        to_slopes = (shares[:, None] * y / (shares @ y.square()).clamp(min=1e-30)).T
        return to_slopes, shares + (1 - centre)[:, None] * to_slopes

    def differences(self, x: Tensor) -> Differences:
        """Regress the features x (scans, features) on each class's answers."""
        to_slopes, to_means = self.levers()
        slopes = to_slopes @ x
        blocks = (self.residuals(x[:, columns]) for columns in column_blocks(x))
        deviations = torch.cat([block.square_().mean(0).sqrt() for block in blocks])
        variances = to_slopes.square().sum(1, keepdim=True) * deviations.square()
        return Differences(to_means @ x, slopes, variances, deviations)

    def basis(self, rows: list[int] | slice = slice(None)) -> Tensor:
        """Give orthonormal columns (rows, rank) for what the answers of these scans explain."""
        design = F.pad(self.y[rows], (0, 1), value=1)
        columns, sizes, _ = torch.linalg.svd(design, full_matrices=False)
        return columns[:, sizes > 1e-4 * sizes[0]]

    def residuals(self, x: Tensor) -> Tensor:
        """Take from x (scans, features) what the answers explain."""
        return x.addmm(self._basis, self._basis.T @ x, alpha=-1)

    @cached_property
    def _basis(self) -> Tensor:
        return self.basis()

    def spreads(self, x: Tensor) -> Tensor:
        """Measure each class's standard deviation in x (scans, columns): (classes, columns)."""
        classes = range(self.y.shape[1])
        residuals = self.residuals(x)
        return torch.stack([residuals[self.members(k)].square().mean(0).sqrt() for k in classes])

    def members(self, k: int) -> Tensor:
        """Mark the scans that stand for class k: its members or, if they are too few, all."""
        return (self.y[:, k] > 0) | ~self.is_common[k]

    def pair_correlations(self, scores: Tensor) -> Tensor:
        """Correlate score j less score k with their answers, within the two: (classes, classes)."""
        is_member = (self.y > 0) | ~self.is_common
        rows = []
        for j in range(self.y.shape[1]):
            weights = self.weights[:, None].where(is_member | is_member[:, j, None], 0)
            rows.append(
                correlation(scores[:, j, None] - scores, self.y[:, j, None] - self.y, weights)
            )
        return torch.stack(rows)

    def resamples(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw people with replacement, and count each scan's copies: (count, scans)."""
        numbers = {group: i for i, group in enumerate(dict.fromkeys(self.groups))}
        drawn = torch.randint(len(numbers), (count, len(numbers)), generator=generator)
        copies = torch.zeros(drawn.shape).scatter_add_(1, drawn, torch.ones(drawn.shape))
        return copies[:, [numbers[group] for group in self.groups]]


def correlation(a: Tensor, b: Tensor, weights: Tensor | None = None) -> Tensor:
    """Correlate each column of a (scans, columns) with that of b. A constant one gives 0."""
    weights = torch.ones(len(a), 1) if weights is None else weights
    shares = weights / weights.sum(0).clamp(min=1e-30)
    a, b = a - (shares * a).sum(0), b - (shares * b).sum(0)
    scale = (shares * a.square()).sum(0).sqrt() * (shares * b.square()).sum(0).sqrt()
    return (shares * a * b).sum(0) / scale.clamp(min=1e-30)
