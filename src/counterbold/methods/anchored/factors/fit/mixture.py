"""Dividing each class into subgroups, by a Gaussian mixture of its factors' values."""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

MOST_SUBGROUPS = 8  # of one class
FEWEST_MEMBERS = 5  # so that a subgroup's mean is no one's own
LEAST_SHARE = 0.04  # of the class
STANDS_OUT = 1.5  # standard deviations of the other classes
VALLEY = 0.6  # the most density between two subgroups, as a share of that in the smaller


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
    most = min(
        MOST_SUBGROUPS, 3 ** x.shape[1], len(np.unique(x, axis=0)), len(x) // (FEWEST_MEMBERS + 1)
    )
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
    if _has_valley(first, second):
        return True
    means = np.stack([first.mean(0), second.mean(0)])
    deviations = (means - np.median(others, 0)) / others.std(0).clip(1e-6)
    leading = abs(deviations).argmax(1)
    both_stand_out = abs(deviations).max(1).min() > STANDS_OUT
    differ_in_both = abs(deviations[0] - deviations[1])[leading].min() > STANDS_OUT
    return bool(leading[0] != leading[1] and both_stand_out and differ_in_both)


def _has_valley(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether clearly fewer scans lie midway between two groups than around either's mean."""
    line = second.mean(0) - first.mean(0)
    places = (np.concatenate([first, second]) - first.mean(0)) @ line / max(line @ line, 1e-24)
    at_first, midway, at_second = (np.sum(abs(places - at) < 0.2) for at in (0, 0.5, 1))
    return bool(midway < VALLEY * min(at_first, at_second))
