"""How CAG's networks see each kind of scan: its scaling, its channels and the networks' shape."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.units import Units, unit_range
from counterbold.data.windows import FRAMES_PER_MAP
from counterbold.methods.generative.crops import crop_length, crops
from counterbold.networks.stargan import GanShape

SMALLEST_IMAGE_SIDE = 4  # a narrower map is treated as a vector
# By preset: the layers' widths for images, and the least width of a layer that mixes all regions.
IMAGE_GENERATOR_WIDTHS = {"paper": (64, 128, 256, 256), "compact": (8, 16, 32, 64)}
IMAGE_CRITIC_WIDTHS = {"paper": (64, 128, 256, 512, 1024), "compact": (16, 32, 64, 128)}
LEAST_WIDTH = {"paper": 256, "compact": 64}


@dataclass(frozen=True)
class Layout(ABC):
    """Converts between a kind's arrays and the networks' (batch, channels, height, width)."""

    size: tuple[int, ...]  # of one array in a training batch
    compact_settings: ClassVar[dict[str, Any]] = {}  # where it departs from the compact preset
    has_fixed_size: ClassVar[bool]  # whether the critic may rely on `size`
    span: ClassVar[float]  # a typical scan's range after `scaling`

    @classmethod
    @abstractmethod
    def for_training(cls, train: Cohort, window: int | None, classifier: Model) -> Self:
        """Choose the size of the training arrays. window: the user's setting."""

    @property
    def resolved_settings(self) -> dict[str, Any]:
        """The settings that `for_training` has decided."""
        return {}

    @abstractmethod
    def total_frames(self, train: Cohort) -> int:
        """Measure the training set in frames, by which the preset is chosen."""

    @abstractmethod
    def gan_shape(self, preset: str, blocks: int, residual: bool, conditional: bool) -> GanShape:
        """Size the generator and the critic."""

    @abstractmethod
    def stack(self, scans: Sequence[Scan]) -> tuple[Tensor, Tensor]:
        """Make a training batch of arrays, and the mask of its measured entries."""

    @abstractmethod
    def scaling(self, x: Tensor, mask: Tensor, units: Units) -> tuple[Tensor, Tensor]:
        """Give an offset and a scale: the networks see (x − offset) / scale."""

    @abstractmethod
    def to_channels(self, x: Tensor) -> Tensor:
        """Lay a batch of arrays out as (batch, channels, height, width)."""

    @abstractmethod
    def from_channels(self, y: Tensor) -> Tensor:
        """Undo `to_channels`."""


class SeriesLayout(Layout):
    """Each region is a channel in standard units, and convolutions run along time."""

    # The classifier's gradient takes most of the time.
    compact_settings: ClassVar[dict[str, Any]] = {"critic_steps": 1, "batch": 8, "rate": 1e-3}
    has_fixed_size = False
    span = 8.0  # about four standard deviations each way

    @classmethod
    def for_training(cls, train: Cohort, window: int | None, classifier: Model) -> Self:
        return cls((crop_length(train, window, classifier), len(train.regions)))

    @property
    def resolved_settings(self) -> dict[str, Any]:
        return {"window": self.size[0]}

    def total_frames(self, train: Cohort) -> int:
        return train.total_frames

    def gan_shape(self, preset: str, blocks: int, residual: bool, conditional: bool) -> GanShape:
        frames, regions = self.size
        width = max(LEAST_WIDTH[preset], regions)
        critic_widths = (width,) * min(4, int(math.log2(frames)))
        # Always conditional: normalising over a long window erases the label's constant channels.
        return GanShape(
            (width,) * 3, blocks, critic_widths, residual, conditional=True, bounded=False
        )

    def stack(self, scans: Sequence[Scan]) -> tuple[Tensor, Tensor]:
        x = crops(scans, self.size[0])
        return x, x != 0

    def scaling(self, x: Tensor, mask: Tensor, units: Units) -> tuple[Tensor, Tensor]:
        return units.to(x)

    def to_channels(self, x: Tensor) -> Tensor:
        return x.mT[:, :, None]

    def from_channels(self, y: Tensor) -> Tensor:
        return y[:, :, 0].mT


class MapLayout(Layout):
    """Each map lies between 0 and 1. An image is one channel; a vector has one for each entry."""

    has_fixed_size = True
    span = 1.0

    @classmethod
    def for_training(cls, train: Cohort, window: int | None, classifier: Model) -> Self:
        return cls(train[0].array.shape)

    @property
    def _is_image(self) -> bool:
        return len(self.size) == 2 and min(self.size) >= SMALLEST_IMAGE_SIDE

    def total_frames(self, train: Cohort) -> int:
        return FRAMES_PER_MAP * len(train)

    def gan_shape(self, preset: str, blocks: int, residual: bool, conditional: bool) -> GanShape:
        if self._is_image:
            halvings = int(math.log2(min(self.size)))
            widths: tuple[int, ...] = IMAGE_GENERATOR_WIDTHS[preset]
            critic_widths = IMAGE_CRITIC_WIDTHS[preset][:halvings]
        else:
            widths = (max(LEAST_WIDTH[preset], 128),)
            critic_widths = widths * 2
        return GanShape(widths, blocks, critic_widths, residual, conditional, bounded=True)

    def stack(self, scans: Sequence[Scan]) -> tuple[Tensor, Tensor]:
        x = np.stack([scan.array for scan in scans])
        mask = np.stack([scan.valid for scan in scans])
        return torch.from_numpy(x), torch.from_numpy(mask)

    def scaling(self, x: Tensor, mask: Tensor, units: Units) -> tuple[Tensor, Tensor]:
        return unit_range(x, mask)

    def to_channels(self, x: Tensor) -> Tensor:
        return x[:, None] if self._is_image else x.flatten(1)[..., None, None]

    def from_channels(self, y: Tensor) -> Tensor:
        return y.reshape(len(y), *self.size)


LAYOUTS: dict[str, type[Layout]] = {"map": MapLayout, "series": SeriesLayout}  # by kind
