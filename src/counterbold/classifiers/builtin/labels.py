"""Telling measurements from classes. `inspect` asks this too, so it must not import torch."""

from collections import Counter

from counterbold.data.cohort import Cohort
from counterbold.io.tables.text import number

HANDFUL = 10  # distinct numbers; so few are taken for classes, unless most occur only once


def has_continuous_labels(cohort: Cohort) -> bool:
    """Whether the labels are measurements such as age, and not names or codes of classes."""
    counts = Counter(number(label) for label in cohort.labels if label is not None)
    if None in counts or len(counts) < 3:
        return False
    if len(counts) > counts.total() / 2:
        return True
    if len(counts) <= HANDFUL:
        return False
    # Many conditions may be numbered too, but then they are about equally common.
    is_numbering = any(set(counts) == set(range(first, first + len(counts))) for first in (0, 1))
    is_balanced = max(counts.values()) <= 2 * min(counts.values())
    return not (is_numbering and is_balanced)
