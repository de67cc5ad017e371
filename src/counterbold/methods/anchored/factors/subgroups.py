"""The ways to be in a class: groups of its scans that differ clearly in their factors."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

MOST_SUBGROUPS = 8  # of one class
FEWEST_MEMBERS = 5  # so that a subgroup's mean is no one's own
LEAST_SHARE = 0.04  # of the class
LARGE_SHARE = 0.2  # of the class; more than the scans that a model gets wrong
STANDS_OUT = 1.5  # standard deviations of the other classes
VALLEY = 0.6  # the most density between two subgroups, as a share of that in the smaller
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


def membership(values: Tensor, classes: Tensor) -> Tensor:
    """Number each scan's subgroup, from 0 over all classes. values: (scans, factors)."""
    scaled = (values / values.std(0).clamp(min=1e-12)).double().numpy()
    members = torch.zeros_like(classes)
    count = 0
    for k in classes.unique():
        within = torch.tensor(_mixture_labels(scaled[classes == k], scaled[classes != k]))
        members[classes == k] = count + within
        count += int(within.max()) + 1
    return members


def _mixture_labels(x: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Take the mixture with the best BIC, of those whose subgroups are large and really differ.

    x, others: (scans, factors), of one class and of the others.
    """
    from sklearn.mixture import GaussianMixture

    fewest = max(FEWEST_MEMBERS, LEAST_SHARE * len(x))
    best, least_bic = np.zeros(len(x), int), np.inf
    most = min(MOST_SUBGROUPS, 3 ** x.shape[1], len(np.unique(x, axis=0)), len(x) // 10)
    for count in range(1, most + 1):
        mixture = GaussianMixture(
            count, covariance_type="diag", reg_covar=0.01, n_init=2, tol=0.01, random_state=0
        )
        labels = mixture.fit_predict(x)
        is_sound = np.bincount(labels, minlength=count).min() >= fewest and all(
            _really_differ(x[labels == a], x[labels == b], others)
            for a, b in combinations(range(count), 2)
        )
        if is_sound and mixture.bic(x) < least_bic:
            best, least_bic = labels, mixture.bic(x)
    return best


def _really_differ(first: np.ndarray, second: np.ndarray, others: np.ndarray) -> bool:
    """Two groups must be apart, or each must stand out from the other classes in its own factor."""
    deviations = (np.stack([first.mean(0), second.mean(0)]) - np.median(others, 0)) / others.std(0)
    leading = abs(deviations).argmax(1)
    stand_out = abs(deviations).max(1).min() > STANDS_OUT
    return bool(
        stand_out
        and leading[0] != leading[1]
        and abs(np.subtract(*deviations))[leading].min() > STANDS_OUT
    ) or _has_valley(first, second)


def _has_valley(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether clearly fewer scans lie midway between two groups than around either's mean."""
    line = second.mean(0) - first.mean(0)
    places = (np.concatenate([first, second]) - first.mean(0)) @ line / max(line @ line, 1e-24)
    at_first, midway, at_second = (np.sum(abs(places - at) < 0.2) for at in (0, 0.5, 1))
    return bool(midway < VALLEY * min(at_first, at_second))
