"""The ways to be in a class: groups of its scans that differ clearly in their factors."""

from dataclasses import dataclass

import torch
from torch import Tensor

PRIOR_SCANS = 10  # how many scans' worth of the pooled spread each subgroup's own is mixed with
LEAST_SEPARATION = 3.0  # standard deviations, from a larger subgroup of another class
FIRM = 0.5  # a subgroup's median margin, as a share of its class's
COMMON = 0.15  # a subgroup's size, as a share of the largest in its class
LARGE_SHARE = 0.2  # of the class; more than the scans that a model gets wrong


@dataclass(frozen=True)
class Subgroups:
    """A Gaussian mixture for each class, without covariances."""

    classes: Tensor  # (subgroups,)
    centres: Tensor  # (subgroups, factors): the medians
    spreads: Tensor  # (subgroups, factors): standard deviations, from the quartiles
    sizes: Tensor  # (subgroups,)
    is_firm: Tensor  # (subgroups,): whether the model is as sure of it as of the class

    @classmethod
    def of(cls, values: Tensor, classes: Tensor, members: Tensor, margins: Tensor) -> "Subgroups":
        """Summarise values (scans, factors), given each scan's class, subgroup and margin."""
        rows = [members == k for k in range(int(members.max()) + 1)]
        class_of = torch.stack([classes[row][0] for row in rows])
        sizes = torch.stack([row.sum() for row in rows])
        quartiles = torch.tensor([0.25, 0.5, 0.75])
        lower, centres, upper = torch.stack([values[row].quantile(quartiles, 0) for row in rows], 1)
        squares = sizes[:, None] * ((upper - lower) / 1.35).square()
        pooled = squares.sum(0) / sizes.sum()
        variances = (squares + PRIOR_SCANS * pooled) / (sizes[:, None] + PRIOR_SCANS)
        spreads = variances.sqrt().maximum(0.05 * values.std(0)).clamp(min=1e-12)
        of_subgroups = torch.stack([margins[row].median() for row in rows])
        of_classes = torch.stack([margins[classes == k].median() for k in class_of])
        return cls(class_of, centres, spreads, sizes, of_subgroups >= FIRM * of_classes)

    def to(self, device: torch.device) -> "Subgroups":
        """Move it to a device."""
        return Subgroups(*(tensor.to(device) for tensor in vars(self).values()))

    def likeliest(self, values: Tensor, classes: Tensor, among: Tensor | bool = True) -> Tensor:
        """Find each scan's subgroup within a class.

        values: (batch, factors). classes: (batch,). among: a mask of subgroups.
        """
        is_allowed = among & (self.classes == classes[:, None])
        return self.likelihoods(values).where(is_allowed, -torch.inf).argmax(1)

    def likelihoods(self, values: Tensor) -> Tensor:
        """Give the log probability of values (batch, factors) in each subgroup, plus a constant."""
        distances = ((values[:, None] - self.centres) / self.spreads).square().sum(2)
        return self.sizes.log() - self.spreads.log().sum(1) - distances / 2

    def class_means(self, classes: Tensor) -> Tensor:
        """Average the subgroups of each of the classes (batch,), giving (batch, factors)."""
        sizes = self.sizes * (self.classes == classes[:, None])
        return (sizes / sizes.sum(1, keepdim=True).clamp(min=1)).to(self.centres) @ self.centres

    @property
    def is_goal(self) -> Tensor:
        """Mark the subgroups that an edit may go to. Each class has one at least.

        Scans that the model gets wrong, or barely right, form subgroups too.
        """
        is_same_class = self.classes[:, None] == self.classes
        largest = (self.sizes * is_same_class).amax(1)
        is_common = self.sizes > COMMON * largest
        is_sound = is_common & self.is_firm & ~self._is_like_another_class
        return is_sound | ((self.sizes == largest) & ~(is_sound & is_same_class).any(1))

    @property
    def is_undescribed(self) -> Tensor:
        """Mark the large subgroups that look like another class: their evidence is in no factor."""
        class_sizes = (self.sizes * (self.classes[:, None] == self.classes)).sum(1)
        is_large = self.sizes > LARGE_SHARE * class_sizes
        return self._is_like_another_class & self.is_firm & is_large & ~self.is_goal

    @property
    def has_several(self) -> bool:
        """Whether there is more than one way to be in any class."""
        return int((self.is_goal | self.is_undescribed).sum()) > len(self.classes.unique())

    @property
    def _is_like_another_class(self) -> Tensor:
        variances = (self.spreads[:, None].square() + self.spreads.square()) / 2
        distances = ((self.centres[:, None] - self.centres).square() / variances).sum(2).sqrt()
        is_larger_rival = (self.sizes > self.sizes[:, None]) & (
            self.classes[:, None] != self.classes
        )
        return (is_larger_rival & (distances < LEAST_SEPARATION)).any(1)
