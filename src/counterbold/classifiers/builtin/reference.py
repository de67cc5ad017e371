"""The linear reference classifiers, which train in seconds."""

import math
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from counterbold import store
from counterbold.classifiers.adapter import Classifier
from counterbold.classifiers.builtin.linear import (
    Features,
    Linear,
    Response,
    Ridge,
    balancing_weights,
    fit_ridge,
)
from counterbold.data.cohort import Cohort
from counterbold.data.moments import as_series
from counterbold.data.splits import subsample
from counterbold.errors import InputError
from counterbold.features.activation import have_activation
from counterbold.features.connectivity import correlations
from counterbold.features.time_course import have_frame_times
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.memory import stacked
from counterbold.runtime.trainer import Trainer

MOST_SCANS = 4000  # the Gram matrix grows with their square
MOST_VALUES = 1 << 28  # scans × features
SCREENED_SCANS, SCREENED_VALUES = 1000, 1 << 25  # on which features are chosen
SHORT_SHARE = 0.1  # of the scans, which may end before the time-locked pattern does
LEAST_GAIN = 0.02  # in accuracy, which two families together must add to the better one
UNSUITED = {
    "activation": "each is z-scored on its own, or has the same mean; scale blocks by run",
    "pattern": "frames were taken out of them at unknown times",
}


class Builtin(Classifier):
    """A classifier of ours, which can be stored and knows what it was trained on."""

    is_ours = True
    machine = ("auto", "auto")  # the device and the precision, as they were asked for

    def __init__(self, model: torch.nn.Module, settings: dict[str, Any]) -> None:
        super().__init__(model.eval().requires_grad_(False), settings["classes"])
        self.settings, self.regions, self.people = settings, settings["regions"], settings["people"]

    @staticmethod
    def settings_for(cohort: Cohort, name: str) -> dict[str, Any]:
        known = {"classes": cohort.classes, "regions": cohort.regions, "people": cohort.people}
        return {"name": name, "data": cohort.kind, **known}

    def save(self, folder: str | Path) -> None:
        store.save(Path(folder) / "classifier.json", "classifier", self._record())

    @classmethod
    @abstractmethod
    def load(cls, record: store.Record, hardware: Hardware) -> "Builtin":
        """From what `save` stored."""

    @classmethod
    def restored(cls, record: store.Record, device: str, precision: str) -> "Builtin":
        classifier = cls.load(record, Hardware.choose(device, precision))
        classifier.machine = device, precision
        return classifier

    def __reduce__(self) -> tuple[Any, ...]:
        """A job chooses its own hardware."""
        return self.restored, (self._record(), *self.machine)

    def _record(self) -> store.Record:
        return store.Record(self.settings, self.model.state_dict())


def feature_choices(cohort: Cohort) -> dict[str, Features]:
    """The single families of features that suit a cohort, the plainest first."""
    if cohort.kind == "map":
        return {"pattern": Features(1, torch.ones(0, 1))}
    if cohort[0].missing.size < 2:
        raise InputError("A series needs two or more regions for the built-in linear models.")
    choices = {"connectivity": Features(0, torch.ones(1, 1))}
    if have_activation(cohort):
        choices["activation"] = Response(0)
    if have_frame_times(cohort):
        choices["pattern"] = Response(shared_frames(cohort))
    return choices


def shared_frames(cohort: Cohort) -> int:
    """As many as nearly all scans reach, so that a few short ones cost the others nothing."""
    ends = [scan.frames - int(scan.censored[::-1].argmin()) for scan in cohort]
    return int(np.quantile(ends, SHORT_SHARE, method="higher"))


def features_of(cohort: Cohort, features: Features) -> torch.Tensor:
    is_pearson = not features.frames and len(features.frame_weights) == 1
    if is_pearson and not isinstance(features, Response):
        return stacked(correlations, cohort)
    return stacked(
        lambda s: features(as_series(torch.tensor(s.array)[None], cohort.kind))[0], cohort
    )


def scans_that_fit(cohort: Cohort, width: int) -> Cohort:
    """As many scans as a linear fit to `width` features has room for."""
    return cohort.subset(subsample(cohort, max(100, min(MOST_SCANS, MOST_VALUES // width))))


def one_hot_labels(cohort: Cohort, classes: list[str]) -> torch.Tensor:
    return torch.tensor([[label == name for name in classes] for label in cohort.labels]).float()


def fit_labels(cohort: Cohort, features: Features, classes: list[str] | None = None) -> Ridge:
    scans = scans_that_fit(cohort, features_of(cohort[:1], features).shape[1])
    y = one_hot_labels(scans, classes or cohort.classes)
    return fit_ridge(
        features_of(scans, features), y, balancing_weights(y), scans.independent_groups
    )


class Validated(NamedTuple):
    """How features fare on people whom their fit did not see."""

    quality: float
    error_rate: float


def best_features(cohort: Cohort, errors: float = 3.0) -> tuple[str, Features]:
    """Connectivity, unless a response predicts the labels better, alone or with it.

    errors: by how many standard errors a family must beat chance to be considered.
    """
    choices = feature_choices(cohort)
    plainest, *responses = choices
    cohort = cohort.subset(subsample(cohort, SCREENED_SCANS))
    chance = errors / len(cohort) ** 0.5
    fits = {name: _screened(cohort, choices[name]) for name in responses}
    response = max(fits, key=lambda name: fits[name].quality, default=None)
    if response is None or fits[response].quality <= chance:
        return plainest, choices[plainest]
    fits[plainest] = _validated(cohort, choices[plainest])
    single = response if fits[response].quality > fits[plainest].quality else plainest
    # Both together must decide more scans rightly, by a standard error.
    rate = fits[single].error_rate
    to_beat = rate - max(LEAST_GAIN, math.sqrt(rate * (1 - rate) / len(cohort)))
    if fits[plainest].quality > chance and to_beat > 0:
        scale = _spread(cohort, choices[plainest]) / _spread(cohort, choices[response])
        both = Response(choices[response].frames, connections=True, scale=scale)
        if _validated(cohort, both).error_rate < to_beat:
            return f"{response}+{plainest}", both
    return single, choices[single]


def _validated(cohort: Cohort, features: Features) -> Validated:
    scans = scans_that_fit(cohort, features_of(cohort[:1], features).shape[1])
    ridge, truth = fit_labels(scans, features), one_hot_labels(scans, scans.classes)
    wrong = (ridge.held_out.argmax(1) != truth.argmax(1)).float()
    return Validated(ridge.quality, float((balancing_weights(truth) * wrong).mean()))


def _screened(cohort: Cohort, response: Features) -> Validated:
    """A response lasts many frames, so a large cohort is tried on some of them."""
    step = math.ceil(len(cohort) * response.frames * cohort[0].missing.size / SCREENED_VALUES)
    if step <= 1:
        return _validated(cohort, response)
    kept = slice(0, response.frames, step)
    thinned = cohort.subset(
        replace(scan, source=scan.array[kept].copy(), censored=scan.censored[kept])
        for scan in cohort
    )
    return _validated(thinned, Response(math.ceil(response.frames / step)))


def _spread(cohort: Cohort, features: Features) -> float:
    """Of a family as a whole, by which two families get an equal say."""
    x = features_of(cohort.subset(subsample(cohort, 100)), features)
    return float((x - x.mean(0)).norm().clamp(min=1e-15))


def _named_features(cohort: Cohort, name: str) -> Features:
    if name != "pattern":
        cohort.require_kind("series", f"The {name} classifier")
    choices = feature_choices(cohort)
    if name not in choices:
        raise InputError(f"These scans cannot be classified by their {name}: {UNSUITED[name]}.")
    return choices[name]


class Reference(Builtin):
    @classmethod
    def train(cls, cohort: Cohort, name: str, trainer: Trainer) -> "Reference":
        """name: one of `feature_choices`, or "auto" for what cross-validates best."""
        train, _ = cohort.set_aside_validation(trainer.options.seed)
        if name == "auto":
            chosen, features = best_features(train, errors=1.0)
        else:
            chosen, features = name, _named_features(train, name)
        ridge = fit_labels(train, features, cohort.classes)
        # The log-odds of Gaussian scores whose correlation with the classes is `quality`.
        quality = min(max(ridge.quality, 0.1), 0.95)
        sharpness = len(cohort.classes) * quality / (1 - quality**2)
        model = Linear(features, sharpness * ridge.weight, sharpness * ridge.bias, cohort.kind)
        if chosen in ("connectivity", "pattern"):  # the others are trained again by choosing again
            name = chosen
        return cls(model, cls.settings_for(cohort, name) | {"features": chosen})

    @classmethod
    def load(cls, record: store.Record, hardware: Hardware) -> "Reference":
        settings = record.settings
        return cls(
            Linear.from_tensors(record.tensors, len(settings["regions"]), settings["data"]),
            settings,
        )
