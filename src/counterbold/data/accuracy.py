"""How often a model's decisions match the labels."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean


def recalls(labels: Sequence[object], predicted: Sequence[object]) -> dict[str, float]:
    """For each class that occurs; scans without a label are left out."""
    hits = defaultdict(list)
    for label, guess in zip(labels, predicted, strict=True):
        if isinstance(label, str):
            hits[label].append(label == guess)
    return {label: fmean(hits[label]) for label in sorted(hits)}


def balanced_accuracy(labels: Sequence[object], predicted: Sequence[object]) -> float | None:
    found = recalls(labels, predicted)
    return fmean(found.values()) if found else None
