"""The built-in regressor: a ridge regression on the features of the linear classifiers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.adapter import Regressor
from counterbold.classifiers.builtin.base import Builtin
from counterbold.classifiers.builtin.linear import FOLDS, Linear
from counterbold.classifiers.builtin.reference import (
    choose_features,
    features_of,
    fit_features,
    scans_that_fit,
)
from counterbold.data.cohort import Cohort
from counterbold.data.splits import fold_numbers
from counterbold.io.tables.text import number
from counterbold.runtime.hardware import Hardware

LEAST_CORRELATION = 0.1  # is assumed, so that a model of noise is not constant


def numeric_labels(cohort: Cohort) -> Tensor:
    """Read the labels, which must be numbers, as (scans,)."""
    return torch.tensor([number(str(label)) for label in cohort.labels])


def split_at_median(cohort: Cohort) -> Cohort:
    """Label the scans by whether their number is in the upper half."""
    is_upper = numeric_labels(cohort).argsort().argsort() >= len(cohort) / 2
    pairs = zip(cohort, is_upper.tolist(), strict=True)
    return cohort.subset(replace(scan, label=str(upper)) for scan, upper in pairs)


def _calibration(held_out: Tensor, y: Tensor, groups: Sequence[str]) -> tuple[float, float]:
    """Regress the labels on their cross-validated predictions; give the slope and the correlation.

    Both are taken within the folds. The features were centred on all scans, which leaks each fold's
    mean label into its predictions.
    """
    folds = torch.tensor(fold_numbers(groups, FOLDS))
    pairs = torch.stack([held_out, y]).double()
    for fold in folds.unique():
        pairs[:, folds == fold] -= pairs[:, folds == fold].mean(1, keepdim=True)
    if not pairs.any(1).all():  # too few people to tell
        return LEAST_CORRELATION, 0.0
    correlation = float(pairs.corrcoef()[0, 1])
    prediction_spread, label_spread = pairs.norm(dim=1).tolist()
    return max(correlation, LEAST_CORRELATION) * label_spread / prediction_spread, correlation


class LinearRegressor(Builtin, Regressor):
    """A ridge regression on one or two families of features, in the labels' units."""

    def __init__(self, model: Linear, settings: dict[str, Any]) -> None:
        super().__init__(model.eval())
        self._take_settings(settings)

    @classmethod
    def train(cls, cohort: Cohort, name: str, seed: int) -> "LinearRegressor":
        """Fit it so that, among new people, the mean label at each prediction is that number."""
        train, _ = cohort.set_aside_validation(seed)
        features, description = choose_features(split_at_median(train), name)
        scans = scans_that_fit(train, features_of(train[:1], features).shape[1])
        y, groups = numeric_labels(scans), scans.independent_groups
        ridge = fit_features(scans, features, y[:, None], torch.ones(len(y)))
        slope, correlation = _calibration(ridge.held_out[:, 0], y, groups)
        bias = y.mean() + slope * (ridge.bias - y.mean())
        model = Linear(features, slope * ridge.weight, bias)
        description |= {"classes": [], "seed": seed, "correlation": correlation}
        return cls(model, cls.settings_for(cohort, name) | description)

    @classmethod
    def load(cls, record: store.Record, hardware: Hardware) -> "LinearRegressor":
        return cls(Linear.from_settings(record.settings["linear"], record.tensors), record.settings)
