"""Tools for fitting a model to some of the explained people and testing it on the others."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers

FOLDS = 10


def as_cohorts(explanations: Sequence[Explanation]) -> tuple[Cohort, Cohort]:
    """Collect the originals with their labels, and the counterfactuals with their targets."""
    scans = tuple(e.before for e in explanations)
    regions = numbered(scans[0].missing.size)
    originals = Cohort(scans, regions, kind=scans[0].kind.name)
    return originals, originals.subset(e.after for e in explanations)


def labelled_once(cohort: Cohort) -> Cohort:
    """Select the scans that have a label, each once."""
    return cohort.subset({scan.name: scan for scan in cohort if scan.label is not None}.values())


def numeric_labels(cohort: Cohort) -> np.ndarray:
    """Read a cohort's labels as numbers, with NaN for text."""
    return pd.to_numeric(pd.Series(cohort.labels, dtype=object), errors="coerce").to_numpy(float)


class Split(NamedTuple):
    """The positions of the scans that one model is tested on, and of those it is fitted to."""

    test_rows: list[int]
    train_rows: list[int]


def cross_validation_splits(test: Cohort, train: Cohort, unit_of: Mapping[str, str]) -> list[Split]:
    """Divide `test` into folds, and pair each with the scans of `train` from all other folds.

    train: the same scans or their edits. unit_of: each scan's family, person or run, by its name.
    """
    folds = fold_numbers([unit_of[scan.name] for scan in test], FOLDS, test.labels)
    fold_of = {scan.name: fold for scan, fold in zip(test, folds, strict=True)}
    return [
        Split(
            test_rows=[i for i, fold in enumerate(folds) if fold == held_out],
            train_rows=[i for i, scan in enumerate(train) if fold_of[scan.name] != held_out],
        )
        for held_out in sorted(set(folds))
    ]


def residuals(x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Subtract from x (scans, ...) its least-squares fit by the columns of basis (scans, k)."""
    return x - basis @ (np.linalg.pinv(basis) @ x)


def ridge_smoother(gram: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Compute M, with which a ridge regression of y on X predicts (Xz)ᵀ M y for features z.

    gram: XXᵀ. Both X and y first lose what `basis` explains, so that cannot be learnt. The penalty
    is a scan's mean squared length; since it is not tuned, cross-validation is not flattered.
    """
    gram = residuals(residuals(gram, basis).T, basis)
    penalty = gram.diagonal().mean() + 1e-30
    return residuals(np.linalg.inv(gram + penalty * np.eye(len(gram))), basis)
