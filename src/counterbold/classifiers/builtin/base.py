"""What the built-in models share: their settings, saving and loading."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, Self

import torch

from counterbold import store
from counterbold.classifiers.adapter import Classifier
from counterbold.classifiers.builtin.linear import Linear
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.kinds import KINDS
from counterbold.runtime.hardware import Hardware


class Builtin(Model):
    """A model that counterbold trained. It can be saved, and knows its training data."""

    is_internal = True
    machine = ("auto", "auto")  # the device and the precision, as they were asked for

    def _take_settings(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.regions = settings["regions"]
        self.people = settings["people"]

    @staticmethod
    def settings_for(cohort: Cohort, name: str) -> dict[str, Any]:
        """Collect the settings that every built-in model stores about its training data."""
        return {
            "name": name,
            "data": cohort.kind,
            "classes": cohort.classes,
            "regions": cohort.regions,
            "people": cohort.people,
        }

    def prepare(self, cohort: Cohort, thorough: bool = False) -> None:
        """Also refuse matrices in place of other scans, or of another measure or form."""
        super().prepare(cohort, thorough)
        is_linear = isinstance(self.model, Linear)
        kind = self.model.features.axes.kind if is_linear else KINDS[self.settings["data"]]()
        if kind.has_bounds or cohort.scan_kind.has_bounds:
            cohort.require_same_form(kind, "model")

    def save(self, folder: str | Path) -> None:
        """Store the model, so that `load_classifier` can open it.

        Args:
            folder: Where to write its settings and weights. It is made if need be.

        Examples:
            >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
            >>> cb.train_classifier(cohort, "connectivity").save("classifier")
        """
        store.save(Path(folder) / "classifier.json", "classifier", self._record())

    @classmethod
    @abstractmethod
    def load(cls, record: store.Record, hardware: Hardware) -> Self:
        """Rebuild the model from what `save` stored."""

    @classmethod
    def from_record(cls, record: store.Record, device: str, precision: str) -> Self:
        """Choose the hardware, and `load` the model on it."""
        model = cls.load(record, Hardware.choose(device, precision))
        model.machine = device, precision
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the record rather than the network, so that a job chooses its hardware."""
        return self.from_record, (self._record(), *self.machine)

    def _record(self) -> store.Record:
        return store.Record(self.settings, self.model.state_dict())


class BuiltinClassifier(Builtin, Classifier):
    """A built-in model of classes."""

    def __init__(self, model: torch.nn.Module, settings: dict[str, Any]) -> None:
        super().__init__(model.eval().requires_grad_(False), settings["classes"])
        self._take_settings(settings)
