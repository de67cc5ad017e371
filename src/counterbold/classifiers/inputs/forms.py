"""The form in which a model takes a scan."""

from abc import ABC, abstractmethod

from torch import Tensor

from counterbold.data.cohort import Cohort
from counterbold.data.kinds import Kind


class Form(ABC):
    """A differentiable function from a batch of arrays to the model's first argument."""

    def prepare(self, cohort: Cohort) -> None:  # noqa: B027
        """Take what is needed from a cohort, or refuse one that cannot have this form."""

    def learn(self, train: Cohort) -> None:  # noqa: B027
        """Take what must come from the training scans, and then stay the same for all others."""

    def state(self) -> dict[str, Tensor]:
        """Give what it has taken from scans, to be stored with an explainer."""
        return {}

    def restore(self, kind: Kind, state: dict[str, Tensor]) -> None:  # noqa: B027
        """Get ready for scans of this kind without seeing any. The state may be empty."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Convert (batch, ...) arrays of the cohort's kind."""


class Arrays(Form):
    """The cohort's arrays as they are."""

    def __call__(self, x: Tensor) -> Tensor:
        return x
