"""Fitting to some of the explained people and testing on the others."""

from collections.abc import Sequence

from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers

FOLDS = 10


def as_cohorts(explanations: Sequence[Explanation]) -> tuple[Cohort, Cohort]:
    """The originals with their true labels, and the counterfactuals with their targets."""
    scans = tuple(e.before for e in explanations)
    regions = numbered(scans[0].missing.size)
    originals = Cohort(scans, regions, kind="map" if explanations[0].is_map else "series")
    return originals, originals.subset(e.after for e in explanations)


def labelled(cohort: Cohort) -> Cohort:
    """Each scan that has a label, once."""
    return cohort.subset({scan.name: scan for scan in cohort if scan.label is not None}.values())


def by_folds(tested: Cohort, fitted: Cohort) -> list[tuple[list[int], list[int]]]:
    """Positions in `tested`, and those of the other people's scans in `fitted`."""
    folds = fold_numbers(tested.independent_groups, FOLDS, tested.labels)
    fold_of = {scan.name: fold for scan, fold in zip(tested, folds, strict=True)}
    return [
        (
            [i for i, own in enumerate(folds) if own == fold],
            [i for i, scan in enumerate(fitted) if fold_of[scan.name] != fold],
        )
        for fold in sorted(set(folds))
    ]
