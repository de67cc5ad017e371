"""The ways to be in a class: groups of its scans that differ clearly in their factors."""

from dataclasses import dataclass

import torch
from torch import Tensor

LARGE_SHARE = 0.2  # of the class; more than the scans that a model gets wrong
LEAST_SEPARATION = 3.0  # standard deviations, from a larger subgroup of another class


@dataclass(frozen=True)
class Subgroups:
    """A Gaussian mixture for each class, without covariances."""

    classes: Tensor  # (subgroups,)
    centres: Tensor  # (subgroups, factors): the medians
    spreads: Tensor  # (subgroups, factors): standard deviations, from the quartiles
    sizes: Tensor  # (subgroups,)

    @classmethod
    def of(cls, values: Tensor, classes: Tensor, members: Tensor) -> "Subgroups":
        """Summarise values (scans, factors), given each scan's class and subgroup."""
        rows = [members == k for k in range(int(members.max()) + 1)]
        quartiles = torch.tensor([0.25, 0.5, 0.75])
        lower, centres, upper = torch.stack([values[row].quantile(quartiles, 0) for row in rows], 1)
        return cls(
            torch.stack([classes[row][0] for row in rows]),
            centres,
            ((upper - lower) / 1.35).maximum(0.05 * values.std(0)).clamp(min=1e-12),
            torch.stack([row.sum() for row in rows]),
        )

    def to(self, device: torch.device) -> "Subgroups":
        """Move it to a device."""
        return Subgroups(*(tensor.to(device) for tensor in vars(self).values()))

    def likeliest(self, values: Tensor, classes: Tensor, among: Tensor | bool = True) -> Tensor:
        """Find each scan's subgroup within a class.

        values: (batch, factors). classes: (batch,). among: a mask of subgroups.
        """
        distances = ((values[:, None] - self.centres) / self.spreads).square().sum(2)
        likelihood = self.sizes.log() - self.spreads.log().sum(1) - distances / 2
        return likelihood.where(among & (self.classes == classes[:, None]), -torch.inf).argmax(1)

    def class_means(self, classes: Tensor) -> Tensor:
        """Average the subgroups of each of the classes (batch,), giving (batch, factors)."""
        sizes = self.sizes * (self.classes == classes[:, None])
        return (sizes / sizes.sum(1, keepdim=True).clamp(min=1)).to(self.centres) @ self.centres

    @property
    def is_goal(self) -> Tensor:
        """Mark each class's largest subgroup, and the others that are truly of their class.

        Scans that the model gets wrong form a subgroup too, beside a larger one of another class.
        """
        variances = (self.spreads[:, None].square() + self.spreads.square()) / 2
        distances = ((self.centres[:, None] - self.centres).square() / variances).sum(2).sqrt()
        is_same_class = self.classes[:, None] == self.classes
        is_larger = self.sizes > self.sizes[:, None]
        is_mistaken = (is_larger & ~is_same_class & (distances < LEAST_SEPARATION)).any(1)
        return ~(is_mistaken & (is_larger & is_same_class).any(1))

    @property
    def is_undescribed(self) -> Tensor:
        """Mark the large subgroups that look like another class: their evidence is in no factor."""
        class_sizes = (self.sizes * (self.classes[:, None] == self.classes)).sum(1)
        return ~self.is_goal & (self.sizes > LARGE_SHARE * class_sizes)

    @property
    def has_several(self) -> bool:
        """Whether there is more than one way to be in any class."""
        return len(self.classes) > len(self.classes.unique())
