"""Other features for a judge that cannot tell the classes apart nearly as well as the model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from counterbold.classifiers.builtin.linear import Features
from counterbold.classifiers.builtin.reference import features_of, named_features
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers, subsample
from counterbold.evaluation.judge_models import Round, SupportVectors
from counterbold.features import FAMILIES

KINDS_OF_EVIDENCE = ("connections", "activation", "lags", "bands", "dynamics", "peaks")
MOST_SCANS = 150  # on which the features are chosen
MOST_VALUES = 1 << 25  # scans × features
KEPT_FEATURES = 32  # of a family
FOLDS = 5
STANDARD_ERRORS = 3  # of an error rate at chance, by which one must be lower to count


def improved_features(
    train: Cohort, default: Features, explanations: Sequence[Explanation]
) -> Features:
    """Replace the default by the most variable features of one family, if they do clearly better.

    They are looked for only if the model does clearly better too. Among so few features, support
    vectors can also learn a rule such as "exactly one of two".
    """
    width = features_of(train[:1], default).shape[1]
    scans = train.subset(subsample(train, min(MOST_SCANS, max(20, MOST_VALUES // width))))
    margin = STANDARD_ERRORS * 0.5 / np.sqrt(len(scans))
    to_beat = _error_rate(scans, default) - margin
    is_model_better = _models_error_rate(explanations) < to_beat
    if not is_model_better:
        return default
    families = [FAMILIES[name] for name in KINDS_OF_EVIDENCE]
    candidates = [
        _most_variable(scans, named_features(scans, str(family.classifier_name())))
        for family in families
        if family.applies_to(scans.scan_kind) and not family.reason_unusable(scans)
    ]
    error_rates = [_error_rate(scans, features) for features in candidates]
    best = int(np.argmin(error_rates))
    return candidates[best] if error_rates[best] < to_beat else default


def _most_variable(scans: Cohort, features: Features) -> Features:
    variances = features_of(scans, features).var(0)
    columns = variances.argsort(descending=True, stable=True)[:KEPT_FEATURES]
    return Features(features.axes, features.families, columns=columns)


def _error_rate(scans: Cohort, features: Features) -> float:
    """Cross-validate a judge. A scan that no fold can judge counts as an error."""
    folds = np.array(fold_numbers(scans.independent_groups, FOLDS))
    names = np.array([scan.name for scan in scans])
    rounds = [
        Round(set(names[folds == fold]), np.flatnonzero(folds != fold).tolist())
        for fold in np.unique(folds)
    ]
    return _balanced_error(scans.labels, SupportVectors(scans, features, rounds)(scans))


def _models_error_rate(explanations: Sequence[Explanation]) -> float:
    """For a regressor, it is how often a prediction is on the wrong side of the median."""
    table = pd.DataFrame([(e.label, e.predicted) for e in explanations]).dropna()
    if not isinstance(explanations[0].target, str):
        numbers = table.apply(pd.to_numeric, errors="coerce").dropna()
        table = numbers > numbers.median()
    return _balanced_error(table[0], table[1])


def _balanced_error(labels: Sequence, predictions: Sequence) -> float:
    is_wrong = pd.Series(np.array(labels, object) != np.array(predictions, object))
    return float(is_wrong.groupby(np.array(labels)).mean().mean())
