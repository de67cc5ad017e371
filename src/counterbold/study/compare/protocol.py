"""The folds of a comparison: those of the DreaMR paper, with people set aside for the judge."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from counterbold.data.cohort import Cohort
from counterbold.data.splits import fold_numbers
from counterbold.errors import InputError

PARTS = 10
# Each role's parts, counted from a fold's test part. A small class fills only a few neighbouring
# parts, so the judge's parts lie apart.
TEST = (0,)
VALIDATION = (1,)
JUDGE = (3, 6, 8)
TRAINING = (2, 4, 5, 7, 9)


class Turn(NamedTuple):
    """One part to test on, and the other parts that no classifier or method sees."""

    test: Cohort
    independent: Cohort  # for the judge and the probe


class Split(NamedTuple):
    """The scans of one fold, by their role."""

    train: Cohort  # for the classifier and the methods, with the scans that they validate on
    test: Cohort  # of all the turns
    turns: list[Turn]


def protocol_folds(cohort: Cohort, folds: int, seed: int, rotate: bool = False) -> list[Split]:
    """Deal the people into ten parts, and return up to five folds. Fold k tests on part 2k.

    rotate: test on each of the judge's parts too, with the test part in its place.
    """
    held_out = {*TEST, *JUDGE}
    tested = TEST + JUDGE if rotate else TEST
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
        turns = [Turn(scans_in(fold, {part}), scans_in(fold, held_out - {part})) for part in tested]
        return Split(train, scans_in(fold, tested), turns)

    return [split(fold) for fold in range(folds)]
