"""Activation: one value for each region."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.data.task import regressor
from counterbold.features.family import RegionFamily

LEAST_ACTIVATION = 0.05  # standard deviations; rounding and filtering leave less


class Activation(RegionFamily):
    """A map's values or a block's mean. The statistics also take a series' task contrast."""

    name = "activation"

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_activation

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        return mean_frame(z, weights)[:, 0] if self.axes.kind.has_time else z[:, 0]

    def measure(self, scan: Scan) -> np.ndarray:
        if not self.axes.kind.has_time:
            return scan.with_gaps.ravel()
        if self.axes.block_means:
            return np.where(scan.missing, np.nan, region_means(scan).astype(np.float32))
        return self._slope_on_task(scan)

    def measure_combined(self, scan: Scan, loadings: np.ndarray) -> float:
        return float(np.nan_to_num(self.measure(scan)) @ loadings)

    def _slope_on_task(self, scan: Scan) -> np.ndarray:
        task = regressor(scan.events, self.axes.contrast, scan.tr or 1.0, scan.frames)
        task = (task - task[~scan.censored].mean()) * ~scan.censored
        if task @ task < 1e-6:
            return np.full(self.axes.regions, np.nan, np.float32)
        return np.where(scan.missing, np.nan, task @ scan.array / (task @ task))

    def tables(self, uses_time: bool) -> list[str]:
        """A block's mean does not depend on the order of its frames, as a contrast does."""
        if not self.axes.kind.has_time or self.axes.block_means:
            return ["regions"]
        return ["regions"] if self.axes.contrast and uses_time else []

    @property
    def whole(self) -> str:
        return "pattern" if self.axes.kind.has_time else self.name

    @classmethod
    def reason_unusable(cls, scans: Sequence[Scan]) -> str | None:
        if scans[0].kind.has_time and not have_activation(scans):
            return "each is z-scored on its own, or has the same mean; scale blocks by run"
        return None


def mean_frame(z: Tensor, weights: Tensor) -> Tensor:
    """Average (batch, frames, regions) over the frames with any weight: (batch, 1, regions)."""
    equal_weights = (weights > 0).to(z)
    frames = equal_weights.sum(1, keepdim=True).clamp(min=1)
    return (equal_weights * z).sum(1, keepdim=True) / frames


def region_means(scan: Scan) -> np.ndarray:
    """Average a series over its measured frames: (regions,), with 0 for a missing region."""
    return scan.array.sum(0, dtype=float) / np.count_nonzero(~scan.censored)


def have_activation(scans: Sequence[Scan]) -> bool:
    """Whether series differ in their regions' means, as blocks of a run do and z-scores do not."""
    scans = subsample(scans, 16)
    level = np.mean([np.abs(region_means(scan)).mean() for scan in scans])
    std = np.mean([scan.array[~scan.censored].std(0).mean() for scan in scans])
    return bool(level > LEAST_ACTIVATION * std)
