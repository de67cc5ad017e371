"""How often a model's decisions match the labels."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike


def recalls(labels: Sequence[object], predicted: Sequence[object]) -> dict[str, float]:
    """Give each class's share of right decisions. Scans without a label are left out."""
    hits = defaultdict(list)
    for label, guess in zip(labels, predicted, strict=True):
        if isinstance(label, str):
            hits[label].append(label == guess)
    return {label: fmean(hits[label]) for label in sorted(hits)}


def balanced_accuracy(labels: Sequence[object], predicted: Sequence[object]) -> float | None:
    """Average the classes' recalls; None if no scan has a label."""
    by_class = recalls(labels, predicted)
    return fmean(by_class.values()) if by_class else None


def is_clear_gain(
    gains: ArrayLike, groups: Sequence[str], least_t: float, least_gain: float = 0.0
) -> bool:
    """Test whether the scans' gains in accuracy exceed zero, summed within independent groups."""
    group_gains = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    standard_error = np.sqrt(np.square(group_gains).sum())  # if there were no true gain
    return bool(group_gains.sum() > max(least_gain, least_t * standard_error))
