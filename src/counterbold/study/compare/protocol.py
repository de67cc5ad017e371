"""The folds of a comparison: the DreaMR paper's, less the people who are set aside to judge."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from counterbold.data.cohort import Cohort
from counterbold.data.splits import fold_numbers
from counterbold.errors import InputError

PARTS = 10
# Counted from a fold's test part. A small class fills neighbouring parts, so the judge's lie apart.
TEST, VALIDATION, JUDGE, TRAINING = (0,), (1,), (3, 6, 8), (2, 4, 5, 7, 9)


class Split(NamedTuple):
    train: Cohort  # for the classifier and the methods, with the scans that they validate on
    test: Cohort
    independent: Cohort  # for the judge and the probe; no classifier or method sees them


def protocol_folds(cohort: Cohort, folds: int, seed: int) -> list[Split]:
    """The first of five folds. The people are dealt into ten parts, and fold k tests on part 2k."""
    groups = cohort.independent_groups
    if not 1 <= folds <= PARTS // 2 or len(set(groups)) < PARTS:
        raise InputError(
            f"A comparison has 1 to 5 folds, and needs {PARTS} unrelated people, or runs."
        )
    parts = fold_numbers(groups, PARTS, cohort.labels, seed)

    def scans_in(fold: int, offsets: Collection[int]) -> Cohort:
        return cohort.where((part - 2 * fold) % PARTS in offsets for part in parts)

    def split(fold: int) -> Split:
        validation = frozenset(scan.name for scan in scans_in(fold, VALIDATION))
        train = replace(scans_in(fold, TRAINING + VALIDATION), validation=validation)
        return Split(train, scans_in(fold, TEST), scans_in(fold, JUDGE))

    return [split(fold) for fold in range(folds)]
