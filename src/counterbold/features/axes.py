"""The regions, frames and networks along which a cohort's features are laid out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from counterbold.data.kinds import Kind
from counterbold.data.scan import Scan
from counterbold.data.task import Contrast


@dataclass(frozen=True, eq=False)
class FeatureAxes:
    """What the scans share, so that one feature means the same in each of them."""

    kind: Kind
    regions: int
    frames: int  # that a time course is cropped or padded to; 0 without time
    network_of: Sequence[str | None] = ()  # for each region
    contrast: Contrast = ()
    block_means: bool = False  # whether a series' activation is its mean, not a task contrast
    scales: np.ndarray | None = None  # of the elements, relative to each other, where they differ

    def time_locked(self, scan: Scan, values: np.ndarray) -> np.ndarray:
        """Crop a scan's values (its frames, ...) to `frames`, or pad them with NaN.

        All are NaN if frames were taken out of the scan at unknown times.
        """
        if scan.unplaced_frames:
            values = np.full_like(values, np.nan)
        if len(values) >= self.frames:
            return values[: self.frames]
        padding = np.full((self.frames - len(values), *values.shape[1:]), np.nan, values.dtype)
        return np.concatenate([values, padding])

    @cached_property
    def network_names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.network_of)))

    @cached_property
    def network_pairs(self) -> tuple[np.ndarray, ...]:
        """The two networks of each pair. Without connections, each pairs only with itself."""
        count = len(self.network_names)
        return np.triu_indices(count) if self.kind.has_connections else np.diag_indices(count)
