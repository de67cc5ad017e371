"""The probe: do counterfactuals carry the evidence that tells real scans apart?"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from counterbold.classifiers.builtin.linear import balancing_weights, fit_ridge
from counterbold.classifiers.builtin.reference import best_features, features_of, one_hot_labels
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.scan import Scan
from counterbold.errors import InputError
from counterbold.evaluation.crossfit import (
    Split,
    as_cohorts,
    cross_validation_splits,
    labelled_once,
)
from counterbold.evaluation.people import People
from counterbold.explain.targets import positions


def probe(
    result: Iterable[Explanation],
    real: bool = False,
    regions: Iterable[int | str] | None = None,
    tested: Sequence[Cohort] | None = None,
) -> dict[str, float]:
    """Fit a linear model to the counterfactuals and their targets, and test it on real scans.

    It does well only if the edits carry the evidence that tells the real classes apart. Edits that
    carry none score below chance, since each target opposes its scan's class.

    Args:
        result: A classifier's explanations of scans with true labels of two or more classes.
        real: Fit to the real scans and their labels instead, for comparison.
        regions: Use only these regions, given by name, by position or as a mask. Of a matrix, the
            connections among them are used.
        tested: Other people's labelled scans to test on, as one cohort for each fold of the
            classifier. By default the explained people test each other, by cross-validation.

    Returns:
        The "accuracy", macro "f1", "balanced_accuracy" and "auc" on the real scans.

    Examples:
        >>> train, test = cb.simulate(people=40, regions=8, frames=40)[0].split()
        >>> result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
        >>> sorted(cb.probe(result))
        ['accuracy', 'auc', 'balanced_accuracy', 'f1']
    """
    result = result if isinstance(result, Sequence) else list(result)
    explanations = [e for e in result if e.label is not None and isinstance(e.target, str)]
    if len({e.label for e in explanations}) < 2:
        raise InputError(
            "The probe needs a classifier, and the true labels of two or more classes."
        )
    unit_of = People.of(result).unit
    names = tuple(getattr(result, "regions", numbered(explanations[0].missing.size)))
    columns = None if regions is None else positions("region", regions, len(names), names)
    everyone = _only_regions(labelled_once(as_cohorts(explanations)[0]), columns)
    _, features = best_features(everyone)
    tested_classes = [name for cohort in tested or () for name in cohort.classes]
    classes = sorted({*everyone.classes, *tested_classes})

    labels: list[str | None] = []
    scores = []
    # Each fold is probed on its own, since the other folds' models saw its people.
    for fold in sorted({e.fold for e in explanations}):
        cohorts = as_cohorts([e for e in explanations if e.fold == fold])
        originals, counterfactuals = (_only_regions(cohort, columns) for cohort in cohorts)
        train = labelled_once(originals) if real else counterfactuals
        if tested:
            test = _only_regions(labelled_once(tested[fold]), columns)
            splits = [Split(list(range(len(test))), list(range(len(train))))]
        else:
            test = labelled_once(originals)
            splits = cross_validation_splits(test, train, unit_of)
        x, y = features_of(train, features), one_hot_labels(train, classes)
        for test_rows, rows in splits:
            if not rows:
                raise InputError("The probe needs the scans of several people, or of several runs.")
            units = [unit_of[train[i].name] for i in rows]
            ridge = fit_ridge(x[rows], y[rows], balancing_weights(y[rows]), units)
            held_out = test.subset(test[i] for i in test_rows)
            scores.append(features_of(held_out, features) @ ridge.weight + ridge.bias)
            labels += held_out.labels
    return _performance(labels, torch.cat(scores), classes)


def _performance(
    labels: list[str | None], scores: torch.Tensor, classes: list[str]
) -> dict[str, float]:
    """scores: (scans, classes)."""
    from sklearn.metrics import f1_score, roc_auc_score

    predicted = [classes[i] for i in scores.argmax(1).tolist()]
    is_class = np.array(labels)[:, None] == classes
    has_auc = is_class.any(0) & ~is_class.all(0)
    auc = roc_auc_score(is_class[:, has_auc], scores[:, has_auc]) if has_auc.any() else np.nan
    return {
        "accuracy": fmean(a == b for a, b in zip(labels, predicted, strict=True)),
        "f1": float(f1_score(labels, predicted, average="macro")),
        "balanced_accuracy": balanced_accuracy(labels, predicted) or 0.0,
        "auc": float(auc),
    }


def _only_regions(cohort: Cohort, columns: list[int] | None) -> Cohort:
    if columns is None:
        return cohort

    def select(scan: Scan) -> Scan:
        if isinstance(scan.kind, Matrix):
            return _submatrix(scan, scan.kind, columns)
        array = scan.array[:, columns] if scan.kind.has_time else scan.array.ravel()[columns]
        return replace(scan, source=array, missing=scan.missing.ravel()[columns])

    return replace(cohort.subset(map(select, cohort)), regions=numbered(len(columns)))


def _submatrix(scan: Scan, kind: Matrix, regions: list[int]) -> Scan:
    if len(regions) < 2:
        raise InputError("The probe needs two or more regions of a matrix, to have a connection.")
    array = kind.square(scan.array)[np.ix_(regions, regions)]
    smaller = Matrix(kind.measure, "square", len(regions), "data" if kind.edits_diagonal else "0")
    return replace(scan, source=array, missing=scan.missing[regions], kind=smaller)
