"""What the driver needs from a counterfactual method."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from counterbold.classifiers.adapter import Classifier
from counterbold.data.cohort import Cohort
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Trainer
from counterbold.store import Record


class Method(ABC):
    Settings: ClassVar[type]  # a frozen dataclass of the method's own options
    kind: ClassVar[str]  # of data: "series" or "map"
    needs_gradients: ClassVar[bool]
    ladder: ClassVar[tuple[float, ...]]  # strengths to tune over, weakest first
    default_strength: ClassVar[float]  # when nothing is tuned

    classifier: Classifier

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @abstractmethod
    def fit(
        self, train: Cohort, validation: Cohort, classifier: Classifier, trainer: Trainer
    ) -> None:
        """Learn what `edit` needs. After `restore`, learn only what is lacking."""

    @abstractmethod
    def edit(
        self,
        x: Tensor,
        target: Tensor,
        strength: float,
        free: Tensor,
        generators: Sequence[torch.Generator],
    ) -> Tensor:
        """Move x (batch, frames, regions) towards the classes `target` (batch,).

        free: like x, the entries that may change. generators: one per scan, for all its noise.
        """

    @abstractmethod
    def to_record(self) -> Record:
        """What `fit` learnt."""

    @abstractmethod
    def restore(self, record: Record, hardware: Hardware) -> None:
        """Take up what `to_record` gave."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The resolved settings and the outcome of training, as JSON values."""
