"""The interface that every counterfactual method implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.factors import FactorChange
from counterbold.data.scan import Scan
from counterbold.data.units import Units
from counterbold.errors import InputError
from counterbold.methods.space import EditSpace
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Trainer
from counterbold.store import Record

Generators = Sequence[torch.Generator]  # one for each scan, for all its noise


@dataclass(frozen=True)
class PlainSettings:
    """The settings of a method that has no options.

    Attributes:
        window: Accepted, as it is by every method, but unused: there is no denoiser.
    """

    window: int | None = None


class Method(ABC):
    """A way to make counterfactuals. Subclass it, and add a row to `METHODS`.

    The explainer batches the scans, chooses their targets, retries and checks the results.
    A method only learns what it needs (`fit`), moves scans (`edit`) and stores itself.
    """

    Settings: ClassVar[type]  # a frozen dataclass of the method's options
    description: ClassVar[str]  # for a paper; it completes "We made counterfactuals by"
    kinds: ClassVar[tuple[str, ...]]  # the kinds of scan that it takes, as keys of KINDS
    takes_regressors: ClassVar[bool] = False
    needs_gradients: ClassVar[bool] = False
    learns_the_model: ClassVar[bool] = False  # once fitted, it can explain no other model
    strength_grid: ClassVar[tuple[float, ...]] = ()  # strengths to tune over, weakest first
    tuned_in_comparisons: ClassVar[bool] = False  # even though it has no strength grid
    suits_forks: ClassVar[bool] = False  # a network does not: it fills the cores, and the memory
    default_strength: ClassVar[float] = 1.0  # when nothing is tuned

    classifier: Model
    units: Units  # of the space that it edits in

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def may_fork(cls, model: Model) -> bool:
        """Whether it may fit and edit in forks. A user's own model might not survive one."""
        return cls.suits_forks and model.is_internal

    def take_prior(self, record: Record, hardware: Hardware) -> None:
        """Use the fractional prior stored in another explainer's record. Call it before `fit`."""
        raise InputError("This method uses no prior.")

    def take_prior_to_fine_tune(self, record: Record, hardware: Hardware) -> None:
        """Do as `take_prior` does, but have `fit` go on training the prior on its own scans."""
        raise InputError(
            "This method trains no prior, so it cannot fine-tune one. Fine-tune with 'dreamr'."
        )

    @abstractmethod
    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        """Learn what `edit` needs."""

    @property
    def parts(self) -> int:
        """The number of pieces of training that can run as independent jobs."""
        return 0

    def train_part(
        self, part: int, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer
    ) -> None:
        """Train one of the `parts`. `fit` later finds the result in the trainer's checkpoints."""
        self.fit(train, validation, classifier, trainer)

    def cost_of(self, scan: Scan) -> int:
        """Give a scan's share of a batch, in frames. Scans of equal cost must have one length."""
        return scan.cost

    @abstractmethod
    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Move the space's scans to `target`, and return their arrays.

        target: classes (batch,), or a regressor's values and tolerances (batch, 2).
        strength: how far to go; a larger value gives a larger edit.
        """

    def repeated(self, passes: int) -> "Method | None":
        """Return a copy whose `edit` makes several passes, or None if as many edits do as well."""
        return None

    def alternative(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators, rank: int
    ) -> Tensor:
        """Do as `edit` does, by the rank-th other way, from 1. A scan that has none stays as is."""
        return space.x

    def factors_of(
        self, space: EditSpace, edited: Tensor, target: Tensor
    ) -> list[list[FactorChange]]:
        """For each scan, describe every factor of the fit, changed or not, in the same order.

        edited: the counterfactuals' arrays.
        """
        return [[] for _ in range(len(space))]

    def connection_slopes(self) -> Tensor | None:
        """Give the slopes that `fit` measured by querying a model without a gradient, if it did.

        They are (classes, edges of a series or elements of a matrix), in standard units.
        """
        return None

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        """Pass scans through the method with no target. source: their classes, (batch,)."""
        return space.x

    @abstractmethod
    def to_record(self) -> Record:
        """Pack what `fit` learnt for storage."""

    @abstractmethod
    def restore(self, record: Record, hardware: Hardware) -> None:
        """Load what `to_record` packed, in place of `fit`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Report the resolved settings and the outcome of training, as JSON values."""


def classes_of(cohort: Cohort, classifier: Model) -> Tensor:
    """Number each scan's true class or, if any label is unknown, its predicted class."""
    is_labelled = all(label in classifier.classes for label in cohort.labels)
    names = cohort.labels if is_labelled else classifier.predict(cohort)
    return torch.tensor([classifier.classes.index(str(name)) for name in names])
