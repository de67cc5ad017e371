"""The form in which a model takes a scan."""

from abc import ABC, abstractmethod

from torch import Tensor

from counterbold.data.cohort import Cohort


class Form(ABC):
    """A differentiable function from a batch of arrays to the model's first argument."""

    def prepare(self, cohort: Cohort) -> None:  # noqa: B027
        """Take what is needed from a cohort, or refuse one that cannot have this form."""

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Convert (batch, ...) arrays of the cohort's kind."""


class Arrays(Form):
    """The cohort's arrays as they are."""

    def __call__(self, x: Tensor) -> Tensor:
        return x
