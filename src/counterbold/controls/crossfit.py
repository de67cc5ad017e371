"""Fitting to some of the explained people and testing on the others."""

import math
from collections.abc import Sequence
from dataclasses import replace

from counterbold.classifiers.linear import Features
from counterbold.classifiers.reference import feature_choices, fit_labels
from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers

FOLDS = 10
SCREENED_VALUES = 1 << 25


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


def better_features(cohort: Cohort) -> Features:
    """Connectivity, unless the time-locked pattern predicts the true labels, and does so better."""
    first, *others = feature_choices(cohort).values()
    for pattern in others:
        # A response lasts many frames, so a large cohort is screened on some of them.
        step = math.ceil(len(cohort) * cohort[0].size / SCREENED_VALUES)
        thin = cohort.subset(
            replace(s, source=s.array[::step].copy(), censored=s.censored[::step]) for s in cohort
        )
        quality = fit_labels(thin, Features(thin[0].frames, pattern.frame_weights)).quality
        if quality > 3 / len(cohort) ** 0.5 and quality > fit_labels(cohort, first).quality:
            return pattern
    return first
