"""The folds of the DreaMR paper's protocol."""

from dataclasses import replace

from counterbold.data.cohort import Cohort
from counterbold.data.splits import fold_numbers
from counterbold.errors import InputError

PARTS = 10


def protocol_folds(cohort: Cohort, folds: int, seed: int) -> list[tuple[Cohort, Cohort]]:
    """The first of five folds of 80/10/10: each one's scans to fit to, and to test on.

    The people are dealt into ten parts. Fold k tests on part 2k, and validates on part 2k + 1.
    """
    groups = cohort.independent_groups
    if not 1 <= folds <= PARTS // 2 or len(set(groups)) < PARTS:
        raise InputError(f"A comparison has 1 to 5 folds, and needs {PARTS} people or runs.")
    parts, found = fold_numbers(groups, PARTS, cohort.labels, seed), []
    for k in range(folds):
        validation = frozenset(
            s.name for s, part in zip(cohort, parts, strict=True) if part == 2 * k + 1
        )
        train = replace(cohort.where(part != 2 * k for part in parts), validation=validation)
        found.append((train, cohort.where(part == 2 * k for part in parts)))
    return found
