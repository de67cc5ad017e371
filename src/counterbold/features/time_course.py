"""The series itself, frame by frame. A scan without time counts as one frame."""

import numpy as np
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.data.scan import Scan
from counterbold.data.windows import crop_or_pad
from counterbold.features.activation import mean_frame
from counterbold.features.family import RegionFamily


class Pattern(RegionFamily):
    """The first `frames` frames. A scan that ends sooner is padded with zeros."""

    name = "pattern"
    needs_frame_times = True

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_activation

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        return crop_or_pad(z, max(1, self.axes.frames)).flatten(1)

    def measure(self, scan: Scan) -> np.ndarray:
        if not self.axes.kind.has_time:
            return scan.with_gaps.ravel()
        return self.axes.time_locked(scan, scan.with_gaps).ravel()

    def tables(self, uses_time: bool) -> list[str]:
        if not self.axes.kind.has_time:
            return []
        if uses_time:
            return ["regions", "time"]
        return ["regions"] if self.axes.block_means else []

    @classmethod
    def classifier_name(cls) -> str | None:
        return None


class Response(Pattern):
    """The pattern, for a classifier of blocks that differ in length.

    A frame that is censored or past the scan's end counts as the scan's mean, so it says nothing
    of its own.
    """

    name = "response"

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        if not self.axes.kind.has_time:
            return z[:, 0]
        mean = mean_frame(z, weights)
        return crop_or_pad(z.where(weights > 0, mean), self.axes.frames, mean).flatten(1)

    def tables(self, uses_time: bool) -> list[str]:
        return []

    @classmethod
    def classifier_name(cls) -> str:
        return "pattern"
