"""The linear reference classifiers, which train in seconds."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import torch

from counterbold import store
from counterbold.classifiers.adapter import Classifier
from counterbold.classifiers.linear import Features, Linear, Ridge, balanced, fit_ridge
from counterbold.data.cohort import Cohort
from counterbold.data.measures import as_series, correlations
from counterbold.data.splits import at_most
from counterbold.errors import InputError
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.memory import stacked
from counterbold.runtime.trainer import Trainer

MOST_SCANS = 4000  # the Gram matrix grows with their square
MOST_VALUES = 1 << 28  # scans × features


class Builtin(Classifier):
    """A classifier of ours, which can be stored and knows what it was trained on."""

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
    """The features that suit a cohort. Only scans of one length can share their timing."""
    if cohort.kind == "map":
        return {"pattern": Features(1, torch.ones(0, 1))}
    lengths = {scan.frames for scan in cohort}
    pattern = {"pattern": Features(min(lengths), torch.ones(0, 1))} if len(lengths) == 1 else {}
    if cohort[0].missing.size < 2:
        raise InputError("A series needs two or more regions for the built-in linear models.")
    return {"connectivity": Features(0, torch.ones(1, 1))} | pattern


def features_of(cohort: Cohort, features: Features) -> torch.Tensor:
    if not features.frames and len(features.frame_weights) == 1:
        return stacked(correlations, cohort)
    return stacked(
        lambda s: features(as_series(torch.tensor(s.array)[None], cohort.kind))[0], cohort
    )


def affordable(cohort: Cohort, width: int) -> Cohort:
    """As many scans as a linear fit to `width` features has room for."""
    return cohort.subset(at_most(cohort, max(100, min(MOST_SCANS, MOST_VALUES // width))))


def memberships(cohort: Cohort, classes: list[str]) -> torch.Tensor:
    return torch.tensor([[label == name for name in classes] for label in cohort.labels]).float()


def fit_labels(cohort: Cohort, features: Features, classes: list[str] | None = None) -> Ridge:
    scans = affordable(cohort, features_of(cohort[:1], features).shape[1])
    y = memberships(scans, classes or cohort.classes)
    return fit_ridge(features_of(scans, features), y, balanced(y), scans.independent_groups)


class Reference(Builtin):
    @classmethod
    def train(cls, cohort: Cohort, name: str, trainer: Trainer) -> "Reference":
        """name: "connectivity", "pattern", or "auto" for the one that cross-validates better."""
        if name == "connectivity":
            cohort.require_kind("series", "The connectivity classifier")
        train, _ = cohort.set_aside_validation(trainer.options.seed)
        choices = feature_choices(train)
        if name != "auto":
            shortest = Features(min(scan.frames for scan in cohort), torch.ones(0, 1))
            choices = {name: choices.get(name, shortest)}
        fits = {kind: fit_labels(train, own, cohort.classes) for kind, own in choices.items()}
        name, ridge = max(fits.items(), key=lambda item: item[1].quality)
        # The log-odds of Gaussian scores whose correlation with the classes is `quality`.
        quality = min(max(ridge.quality, 0.1), 0.95)
        sharpness = len(cohort.classes) * quality / (1 - quality**2)
        model = Linear(choices[name], sharpness * ridge.weight, sharpness * ridge.bias, cohort.kind)
        return cls(model, cls.settings_for(cohort, name))

    @classmethod
    def load(cls, record: store.Record, hardware: Hardware) -> "Reference":
        settings = record.settings
        return cls(
            Linear.from_tensors(record.tensors, len(settings["regions"]), settings["data"]),
            settings,
        )
