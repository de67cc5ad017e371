"""Fitting to some of the explained people and testing on the others."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers

FOLDS = 10


def as_cohorts(explanations: Sequence[Explanation]) -> tuple[Cohort, Cohort]:
    """The originals with their true labels, and the counterfactuals with their targets."""
    scans = tuple(e.before for e in explanations)
    regions = numbered(scans[0].missing.size)
    originals = Cohort(scans, regions, kind=scans[0].kind.name)
    return originals, originals.subset(e.after for e in explanations)


def labelled(cohort: Cohort) -> Cohort:
    """Each scan that has a label, once."""
    return cohort.subset({scan.name: scan for scan in cohort if scan.label is not None}.values())


def numbers(cohort: Cohort) -> np.ndarray:
    """Its labels; NaN for text."""
    return pd.to_numeric(pd.Series(cohort.labels, dtype=object), errors="coerce").to_numpy(float)


def by_folds(
    tested: Cohort, fitted: Cohort, unit_of: Mapping[str, str]
) -> list[tuple[list[int], list[int]]]:
    """Positions in `tested`, and those in `fitted` of other units. unit_of: by a scan's name."""
    folds = fold_numbers([unit_of[scan.name] for scan in tested], FOLDS, tested.labels)
    fold_of = {scan.name: fold for scan, fold in zip(tested, folds, strict=True)}
    return [
        (
            [i for i, own in enumerate(folds) if own == fold],
            [i for i, scan in enumerate(fitted) if fold_of[scan.name] != fold],
        )
        for fold in sorted(set(folds))
    ]


def residuals(x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """x (scans, ...) less its least-squares fit by the columns of basis (scans, k)."""
    return x - basis @ (np.linalg.pinv(basis) @ x)


def ridge_smoother(gram: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """M, with which a ridge regression of y on X predicts (Xz)ᵀ M y for new features z.

    gram: XXᵀ. Both X and y first lose what `basis` explains, so that cannot be learnt. The penalty
    is a scan's mean squared length; since it is not tuned, cross-validation is not flattered.
    """
    gram = residuals(residuals(gram, basis).T, basis)
    penalty = gram.diagonal().mean() + 1e-30
    return residuals(np.linalg.inv(gram + penalty * np.eye(len(gram))), basis)
