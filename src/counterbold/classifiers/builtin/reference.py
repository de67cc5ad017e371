"""The built-in linear classifiers, which train in seconds, and the choice of their features."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from counterbold import store
from counterbold.classifiers.builtin.base import BuiltinClassifier
from counterbold.classifiers.builtin.linear import (
    Features,
    Linear,
    Ridge,
    balancing_weights,
    fit_ridge,
)
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.errors import InputError
from counterbold.features import FAMILIES
from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import correlations
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.chunks import stack_in_chunks
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Trainer

MOST_SCANS = 4000  # the Gram matrix grows with their square
MOST_VALUES = 1 << 28  # scans × features
SCREENED_SCANS = 1000  # on which features are chosen
SCREENED_VALUES = 1 << 25  # scans × frames × regions, beyond which frames are skipped for that
SHORT_SHARE = 0.1  # of the scans, which may end before the time-locked pattern does
LEAST_GAIN = 0.02  # in accuracy, which two families together must add to the better one
# The families that a linear model can be fitted to, by the name that users call that model.
LINEAR_MODELS = {
    name: family for family in FAMILIES.values() if (name := family.classifier_name()) is not None
}
AUTOMATIC = ("connectivity", "activation", "pattern")  # what "auto" tries, the plainest first


def feature_choices(cohort: Cohort) -> dict[str, Features]:
    """List the single families that "auto" tries for a cohort, the plainest first."""
    kind = cohort.scan_kind
    if not kind.has_time:
        name = "connectivity" if kind.has_connections else "pattern"
        return {name: named_features(cohort, name)}
    if cohort[0].missing.size < 2:
        raise InputError("A series needs two or more regions for the built-in linear models.")
    usable = [name for name in AUTOMATIC if LINEAR_MODELS[name].reason_unusable(cohort) is None]
    return {name: named_features(cohort, name) for name in usable}


def named_features(cohort: Cohort, name: str) -> Features:
    """Set up the features of one of the `LINEAR_MODELS`, or say why the scans do not have them."""
    family = LINEAR_MODELS[name]
    kind = cohort.scan_kind
    if not family.applies_to(kind):
        raise InputError(f"The {name} classifier takes no {kind.noun} (kind {kind.name!r}).")
    if obstacle := family.reason_unusable(cohort):
        raise InputError(f"These scans cannot be classified by their {name}: {obstacle}.")
    frames = shared_frames(cohort) if kind.has_time and family.needs_frame_times else 0
    return Features(FeatureAxes(kind, cohort[0].missing.size, frames), [family.name])


def shared_frames(cohort: Cohort) -> int:
    """Count the frames that nine scans in ten reach, so that a few short ones do no harm."""
    ends = [scan.frames - int(scan.censored[::-1].argmin()) for scan in cohort]
    return int(np.quantile(ends, SHORT_SHARE, method="higher"))


def features_of(cohort: Cohort, features: Features) -> torch.Tensor:
    """Compute the features of each scan: (scans, features)."""

    def measure(scan: Scan) -> torch.Tensor:
        if features.families == ["connections"] and features.columns is None:
            return correlations(scan)  # which are remembered
        return features(torch.tensor(scan.encoded)[None])[0]

    return stack_in_chunks("Measuring the scans", measure, cohort, lambda scan: scan.size)


def scans_that_fit(cohort: Cohort, width: int) -> Cohort:
    """Sample as many scans as a linear fit to `width` features has memory for."""
    return cohort.subset(subsample(cohort, max(100, min(MOST_SCANS, MOST_VALUES // width))))


def one_hot_labels(cohort: Cohort, classes: list[str]) -> torch.Tensor:
    """Encode the cohort's labels as (scans, classes)."""
    return torch.tensor([[label == name for name in classes] for label in cohort.labels]).float()


def fit_labels(cohort: Cohort, features: Features, classes: list[str] | None = None) -> Ridge:
    """Fit a ridge regression from the features to the one-hot labels, with balanced classes."""
    scans = scans_that_fit(cohort, features_of(cohort[:1], features).shape[1])
    y = one_hot_labels(scans, classes or cohort.classes)
    return fit_features(scans, features, y, balancing_weights(y))


def fit_features(
    scans: Cohort, features: Features, y: torch.Tensor, weights: torch.Tensor
) -> Ridge:
    """Fit a ridge regression to (scans, outputs), in which no feature's unit gives it more say."""
    family = FeatureSet.of_scans(scans, (), ())[features.families[0]]
    scales = torch.as_tensor(family.scales).float()
    ridge = fit_ridge(
        features_of(scans, features).div_(scales), y, weights, scans.independent_groups
    )
    return replace(ridge, weight=ridge.weight / scales.view(-1, 1))


class _Performance(NamedTuple):
    """How well features predict the labels of people whom the fit did not see."""

    quality: float  # the correlation of the scores with the classes
    error_rate: float  # balanced over the classes


def best_features(cohort: Cohort, errors: float = 3.0) -> tuple[str, Features]:
    """Choose the features that predict the labels best, and return their name and them.

    Connectivity is the default. A response (activation or pattern) replaces it if it does better
    in cross-validation, and joins it if both together do clearly better still.
    errors: by how many standard errors a family must beat chance to be considered.
    """
    choices = feature_choices(cohort)
    default, *responses = choices
    cohort = cohort.subset(subsample(cohort, SCREENED_SCANS))
    chance = errors / len(cohort) ** 0.5
    fits = {name: _cross_validate_thinned(cohort, choices[name]) for name in responses}
    response = max(fits, key=lambda name: fits[name].quality, default=None)
    if response is None or fits[response].quality <= chance:
        return default, choices[default]
    fits[default] = _cross_validate(cohort, choices[default])
    best_single = response if fits[response].quality > fits[default].quality else default
    # Both together must decide more scans rightly, by a standard error.
    error_rate = fits[best_single].error_rate
    to_beat = error_rate - max(LEAST_GAIN, math.sqrt(error_rate * (1 - error_rate) / len(cohort)))
    if fits[default].quality > chance and to_beat > 0:
        scale = _spread(cohort, choices[default]) / _spread(cohort, choices[response])
        families = [*choices[response].families, "connections"]
        both = Features(choices[response].axes, families, scale=scale)
        if _cross_validate(cohort, both).error_rate < to_beat:
            return f"{response}+{default}", both
    return best_single, choices[best_single]


def _cross_validate(cohort: Cohort, features: Features) -> _Performance:
    scans = scans_that_fit(cohort, features_of(cohort[:1], features).shape[1])
    ridge = fit_labels(scans, features)
    truth = one_hot_labels(scans, scans.classes)
    wrong = (ridge.held_out.argmax(1) != truth.argmax(1)).float()
    return _Performance(ridge.quality, float((balancing_weights(truth) * wrong).mean()))


def _cross_validate_thinned(cohort: Cohort, response: Features) -> _Performance:
    """Cross-validate a response. It lasts many frames, so a large cohort uses every nth."""
    frames = response.axes.frames
    step = math.ceil(len(cohort) * frames * cohort[0].missing.size / SCREENED_VALUES)
    if step <= 1:
        return _cross_validate(cohort, response)
    every_nth = slice(0, frames, step)
    thinned = cohort.subset(
        replace(scan, source=scan.array[every_nth].copy(), censored=scan.censored[every_nth])
        for scan in cohort
    )
    axes = replace(response.axes, frames=math.ceil(frames / step))
    return _cross_validate(thinned, Features(axes, response.families))


def _spread(cohort: Cohort, features: Features) -> float:
    """Measure how much a family varies as a whole, to give two families equal weight."""
    x = features_of(cohort.subset(subsample(cohort, 100)), features)
    return float((x - x.mean(0)).norm().clamp(min=1e-15))


def choose_features(train: Cohort, name: str) -> tuple[Features, dict[str, Any]]:
    """Set up the features that a user's name stands for, and give the settings that record them."""
    if name == "auto":
        chosen, features = best_features(train, errors=1.0)
    else:
        chosen, features = name, named_features(train, name)
    if chosen in ("connectivity", "pattern"):  # the others are trained again by choosing again
        name = chosen
    return features, {"name": name, "features": chosen, "linear": features.describe()}


class LinearClassifier(BuiltinClassifier):
    """A ridge regression on one or two families of features."""

    @classmethod
    def train(cls, cohort: Cohort, name: str, trainer: Trainer) -> "LinearClassifier":
        """Fit one of `LINEAR_MODELS`, or for "auto" the features that cross-validate best."""
        train, _ = cohort.set_aside_validation(trainer.options.seed)
        features, description = choose_features(train, name)
        ridge = fit_labels(train, features, cohort.classes)
        # The log-odds of Gaussian scores whose correlation with the classes is `quality`.
        quality = min(max(ridge.quality, 0.1), 0.95)
        sharpness = len(cohort.classes) * quality / (1 - quality**2)
        model = Linear(features, sharpness * ridge.weight, sharpness * ridge.bias)
        return cls(model, cls.settings_for(cohort, name) | description)

    @classmethod
    def load(cls, record: store.Record, hardware: Hardware) -> "LinearClassifier":
        settings = record.settings
        if record.version > 1:
            return cls(Linear.from_settings(settings["linear"], record.tensors), settings)
        model = Linear.from_format_1(record.tensors, len(settings["regions"]), settings["data"])
        return cls(model, settings | {"linear": model.features.describe()})
