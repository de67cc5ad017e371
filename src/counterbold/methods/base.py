"""What the driver needs from a counterfactual method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.errors import InputError
from counterbold.methods.space import EditSpace
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Trainer
from counterbold.store import Record

Generators = Sequence[torch.Generator]  # one for each scan, for all its noise


@dataclass(frozen=True)
class PlainSettings:
    """For a method with nothing to set."""

    window: int | None = None  # unused: there is no denoiser


class Method(ABC):
    Settings: ClassVar[type]  # a frozen dataclass of the method's own options
    description: ClassVar[str]  # completes "we made counterfactuals by"
    kinds: ClassVar[tuple[str, ...]]  # of data
    takes_regressors: ClassVar[bool] = False
    needs_gradients: ClassVar[bool] = False
    learns_the_model: ClassVar[bool] = False  # once fitted, it serves no other
    strength_grid: ClassVar[tuple[float, ...]] = ()  # strengths to tune over, weakest first
    tuned_in_comparisons: ClassVar[bool] = False  # although it has no ladder of its own
    default_strength: ClassVar[float] = 1.0  # when nothing is tuned

    classifier: Model
    units: Units  # of the space that it edits in

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def take_prior(self, record: Record, hardware: Hardware) -> None:
        """Before `fit`: use the fractional prior in another explainer's record."""
        raise InputError("This method uses no prior.")

    @abstractmethod
    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        """Learn what `edit` needs."""

    @property
    def parts(self) -> int:
        """How many independent pieces of training `fit` has."""
        return 0

    def train_part(
        self, part: int, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer
    ) -> None:
        """One of them, in a job. `fit` then finds it in the trainer's checkpoints."""
        self.fit(train, validation, classifier, trainer)

    @abstractmethod
    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Move the space's scans to `target`, and return their arrays.

        target: classes (batch,), or a regressor's values and tolerances (batch, 2).
        """

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        """What the method does to scans of the classes `source` when nothing guides it."""
        return space.x

    @abstractmethod
    def to_record(self) -> Record:
        """What `fit` learnt."""

    @abstractmethod
    def restore(self, record: Record, hardware: Hardware) -> None:
        """Take up what `to_record` gave."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The resolved settings and the outcome of training, as JSON values."""


def classes_of(cohort: Cohort, classifier: Model) -> Tensor:
    """(scans,): the true classes or, if any is unknown, the classifier's decisions."""
    known = all(label in classifier.classes for label in cohort.labels)
    names = cohort.labels if known else classifier.predict(cohort)
    return torch.tensor([classifier.classes.index(str(name)) for name in names])
