"""What the rest of the package needs to know about a kind of scan.

A scan's *array* is what the user and the model see. Its *encoding* is what methods and features
work on, and is (frames, elements) for every kind. Reading data must not import torch, so these
files name it only in annotations.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from counterbold.data.kinds.constraints import Constraint
from counterbold.data.placeholders import blanked
from counterbold.errors import InputError

if TYPE_CHECKING:
    from torch import Generator, Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")
FEWEST_FRAMES = 4


class Cleaned(NamedTuple):
    """A scan's array, with its gaps marked."""

    array: np.ndarray  # float32, and zero in the gaps
    missing: np.ndarray  # for each region
    censored: np.ndarray  # for each frame; empty if the kind has no time


@dataclass(frozen=True)
class Kind(ABC):
    """A kind of scan. Its fields are stored with each explanation, so they are JSON values."""

    name: str = field(default="", init=False)  # its key in KINDS
    noun: ClassVar[str]  # plural, for messages
    file_suffix: ClassVar[str]  # of exported counterfactuals, as in BIDS
    layouts: ClassVar[tuple[frozenset[str], ...]]  # the axes that a file may have
    has_time: ClassVar[bool] = False
    has_activation: ClassVar[bool] = False  # a value for each region, in each frame
    has_connections: ClassVar[bool] = False
    has_bounds: ClassVar[bool] = False  # whether its constraint holds only in the scans' own units
    values_per_frame: ClassVar[int] = 60  # without time: as costly in a batch as one frame

    @classmethod
    def of_arrays(
        cls,
        arrays: Sequence[Any],
        names: Sequence[str],
        measure: str | None = None,
        regions: int | None = None,
    ) -> tuple[Kind, list[str]]:
        """Settle the kind's fields for a cohort's arrays, and give notes on what was inferred.

        names: of the arrays, for errors. regions: how many the user has named, if any.
        """
        if measure is not None:
            raise InputError(
                f"measure= is for connectivity matrices, and not for {cls.noun}. If these are "
                "matrices, give kind='matrix'."
            )
        return cls(), []

    def __str__(self) -> str:
        return self.noun

    @property
    def is_binary(self) -> bool:
        """Whether each element is 0 or 1."""
        return False

    def relative_scales(self, mean: np.ndarray) -> np.ndarray:
        """Say how the elements' units compare, given their means. Both are (elements,)."""
        return np.ones_like(mean)

    def array_size(self, regions: int, frames: int) -> int:
        """Count the values in a scan's array."""
        return regions * max(frames, 1)

    @abstractmethod
    def require_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse an array whose shape is not of this kind, or is past a limit."""

    @abstractmethod
    def missing_codes(self, values: np.ndarray) -> np.ndarray:
        """Mark the entries that hold a code for a missing value, such as -9999."""

    def without_placeholders(self, values: np.ndarray) -> np.ndarray:
        """Put NaN wherever a number stands for something that was not measured."""
        return blanked(values, self.missing_codes(values))

    def clean(
        self, values: ArrayLike, standardize: bool = False, fewest: int = FEWEST_FRAMES
    ) -> Cleaned:
        """Check a user's array and find its gaps.

        standardize and fewest apply to series: z-score each region, and need so many frames.
        """
        self.require_shape(np.shape(values))
        marked = self.without_placeholders(np.asarray(values, dtype=np.float64))
        return self.clean_marked(marked, standardize, fewest)

    def clean_marked(self, values: np.ndarray, standardize: bool, fewest: int) -> Cleaned:
        """Do as `clean` does, for values whose gaps are all NaN already."""
        self.require_shape(values.shape)
        cleaned = self._cleaned(values, standardize, fewest)
        if not np.isfinite(self.encode(cleaned.array[None])).all():
            raise InputError("its values are too large for float32")
        cleaned.array.flags.writeable = False
        return cleaned

    @abstractmethod
    def _cleaned(self, values: np.ndarray, standardize: bool, fewest: int) -> Cleaned: ...

    @abstractmethod
    def entries(self, regions: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Mark the array's entries that lie wholly within masks of regions and of frames."""

    @abstractmethod
    def encode(self, x: Array) -> Array:
        """Turn a batch of arrays into (batch, frames, elements). Without time, frames is 1."""

    @abstractmethod
    def decode(self, z: Tensor, like: Tensor) -> Tensor:
        """Undo `encode`. Whatever the encoding leaves out comes from the arrays `like`."""

    def constraint(self, original: Tensor, free: Tensor, standardized: bool) -> Constraint:
        """Say what an edit of these encoded scans must keep. free: the entries that may change."""
        return Constraint(original, free)

    def encode_gradient(self, gradient: Tensor) -> Tensor:
        """Turn a gradient with respect to arrays into one with respect to their encoding."""
        return self.encode(gradient)

    def difference(self, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Subtract one array from another."""
        return after - before

    # The next three relate elements to regions. In a series or a map they are the same thing.

    def elements_of(self, regions: np.ndarray) -> np.ndarray:
        """Mark the elements that lie wholly within a (regions,) mask."""
        return regions

    def sum_by_region(self, values: np.ndarray) -> np.ndarray:
        """Add up (elements,) for each region that they involve."""
        return values

    def source_elements(self, order: np.ndarray) -> np.ndarray:
        """Give the index into the elements that puts the regions in another order."""
        return order

    def noise(self, shape: Sequence[int], mean: float, std: float, generator: Generator) -> Tensor:
        """Draw four arrays that any model of such scans can take, to recognise the model by."""
        import torch

        noise = torch.randn(4, *shape, generator=generator)
        noise[2:] = 0.8 * noise[2:] + 0.6 * noise[2:, ..., :1]  # two with correlated regions
        return mean + std * noise
