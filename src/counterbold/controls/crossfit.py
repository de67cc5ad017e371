"""Fitting to some of the explained people and testing on the others."""

from collections.abc import Sequence
from dataclasses import replace

from counterbold.classifiers.linear import Features
from counterbold.classifiers.reference import feature_choices, fit_labels
from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers

FOLDS = 10


def as_cohorts(explanations: Sequence[Explanation]) -> tuple[Cohort, Cohort]:
    """The originals with their true labels, and the counterfactuals with their targets."""
    scans = tuple(e.as_scan() for e in explanations)
    regions = numbered(scans[0].missing.size)
    originals = Cohort(scans, regions, kind="map" if explanations[0].is_map else "series")
    pairs = zip(scans, explanations, strict=True)
    edited = (replace(scan, source=e.counterfactual, label=str(e.target)) for scan, e in pairs)
    return originals, originals.subset(edited)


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


def better_features(cohort: Cohort) -> Features:
    """Connectivity, unless the time-locked pattern predicts the true labels, and does so better."""
    first, *others = feature_choices(cohort).values()
    for pattern in others:
        beyond_chance = 3 / len(cohort) ** 0.5
        if fit_labels(cohort, pattern).quality > max(
            beyond_chance, fit_labels(cohort, first).quality
        ):
            return pattern
    return first
