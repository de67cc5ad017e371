"""What is measured in a scan, as flat arrays with NaN in the gaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse

from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.data.task import Contrast, regressor
from counterbold.features.activation import have_activation, region_means
from counterbold.features.connectivity import correlations, fisher_z, measured_edges, pairs
from counterbold.features.spectra import centred, periodogram

BANDS = 4
LEAST_POWER = 0.01  # relative to the variance; censoring hides a weaker band


@dataclass(frozen=True, eq=False)
class Fields:
    """The methods from `connections` to `spectrum` are the families of features."""

    regions: int
    frames: int  # of the longest scan; 0 for maps
    network_of: Sequence[str | None] = ()
    contrast: Contrast = ()
    block_means: bool = False  # whether a series' activation is its mean, not a task contrast

    @classmethod
    def of(
        cls,
        explanations: Sequence[Explanation],
        networks: Sequence[str | None] = (),
        contrast: Contrast = (),
    ) -> "Fields":
        return cls.of_scans([e.before for e in explanations], networks, contrast)

    @classmethod
    def of_scans(
        cls, scans: Sequence[Scan], networks: Sequence[str | None], contrast: Contrast
    ) -> "Fields":
        regions = max((scan.missing.size for scan in scans), default=0)
        frames = max((scan.frames for scan in scans), default=0)
        block_means = frames > 0 and not contrast and have_activation(scans)
        return cls(regions, frames, networks, contrast, block_means)

    @property
    def has_activation(self) -> bool:
        return not self.frames or bool(self.contrast) or self.block_means

    def connections(self, scan: Scan) -> np.ndarray:
        """(edges,): Fisher z."""
        z = fisher_z(correlations(scan)).numpy()
        return np.where(measured_edges(scan), z, np.nan) if scan.missing.any() else z

    def networks(self, scan: Scan) -> np.ndarray:
        """(`network_pairs`,): the mean connection between two networks, or a map's mean in one."""
        values = self.connections(scan) if self.frames else self.activation(scan)
        return pooled(self._in_networks, values)

    def activation(self, scan: Scan) -> np.ndarray:
        """(regions,): a map's values, a block's mean, or a series' slope on the task contrast."""
        if not self.frames:
            return scan.with_gaps.ravel()
        if self.block_means:
            return np.where(scan.missing, np.nan, region_means(scan).astype(np.float32))
        task = regressor(scan.events, self.contrast, scan.tr or 1.0, scan.frames)
        task = (task - task[~scan.censored].mean()) * ~scan.censored
        if task @ task < 1e-6:
            return np.full(self.regions, np.nan, np.float32)
        return np.where(scan.missing, np.nan, task @ scan.array / (task @ task))

    def pattern(self, scan: Scan) -> np.ndarray:
        """(frames × regions,): the series itself."""
        return self.time_locked(scan, scan.with_gaps).ravel()

    def spectrum(self, scan: Scan) -> np.ndarray:
        """(bands × regions,): the mean power in four octaves, which the length does not bias."""
        if scan.unplaced_frames:
            return np.full(BANDS * self.regions, np.nan, np.float32)
        series, measured = centred(scan.array, scan.censored)
        power = periodogram(series, measured)
        octave = torch.arange(1, len(power) + 1).div(len(power)).log2()
        band = octave.add(BANDS - 1).ceil().clamp(min=0).long()
        total = torch.zeros(BANDS, self.regions).index_add_(0, band, power)
        mean = total / band.bincount(minlength=BANDS)[:, None]
        if not measured.all():
            mean = mean.maximum(LEAST_POWER * series[measured].square().mean(0))
        return np.where(scan.missing, np.nan, mean.numpy()).ravel()

    def changes(self, family: str, e: Explanation) -> dict[str, np.ndarray]:
        """That family's, and those of the others that the same correlations give.

        "coupling" is each region's mean connection.
        """
        if not self.frames or family not in ("connections", "coupling", "networks"):
            return {family: getattr(self, family)(e.after) - getattr(self, family)(e.before)}
        links = self.connections(e.after) - self.connections(e.before)
        found = {"connections": links, "coupling": pooled(self._in_regions, links)}
        return found | (
            {"networks": pooled(self._in_networks, links)} if self.network_names else {}
        )

    def time_locked(self, scan: Scan, values: np.ndarray) -> np.ndarray:
        """A scan's values for each frame, `in_time`; NaN if the frames' times are unknown."""
        return self.in_time(np.full_like(values, np.nan) if scan.unplaced_frames else values)

    def in_time(self, values: np.ndarray) -> np.ndarray:
        """Cropped, or extended with NaN, to `frames` along the first axis."""
        if len(values) >= self.frames:
            return values[: self.frames]
        more = np.full((self.frames - len(values), *values.shape[1:]), np.nan, values.dtype)
        return np.concatenate([values, more])

    def by_region(self, family: str, values: np.ndarray) -> np.ndarray:
        """(features, ...) -> (regions, ...): the mean of each region's features."""
        if family == "connections":
            return pooled(self._in_regions, values)
        return mean_of_known(values.reshape(-1, self.regions, *values.shape[1:]))

    @cached_property
    def network_names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.network_of)))

    @cached_property
    def network_pairs(self) -> tuple[np.ndarray, ...]:
        count = len(self.network_names)
        return np.triu_indices(count) if self.frames else np.diag_indices(count)

    @cached_property
    def _in_regions(self) -> Any:
        first, second = pairs(self.regions)
        return _members(first, self.regions) + _members(second, self.regions)

    @cached_property
    def _in_networks(self) -> Any:
        names, (a, b) = self.network_names, self.network_pairs
        rows = np.full((len(names) + 1,) * 2, -1)
        rows[a, b] = rows[b, a] = np.arange(len(a))
        own = np.array([names.index(name) if name else -1 for name in self.network_of])
        first, second = pairs(self.regions) if self.frames else (slice(None),) * 2
        return _members(rows[own[first], own[second]], len(a))


def _members(group_of: np.ndarray, groups: int) -> Any:
    """Sparse (groups, features); a feature of group −1 is in none."""
    kept = np.flatnonzero(group_of >= 0)
    entries = np.ones(len(kept), np.float32), (group_of[kept], kept)
    return sparse.csr_array(entries, shape=(groups, len(group_of)))


def pooled(members: Any, values: np.ndarray) -> np.ndarray:
    """Each group's mean of the values (features, ...) that are there."""
    gaps = np.isnan(values)
    if gaps.any():
        values, counts = np.where(gaps, 0, values), members @ (~gaps).astype(np.float32)
    else:
        counts = np.diff(members.indptr).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(invalid="ignore"):
        return members @ values / counts


def mean_of_known(values: np.ndarray, axis: int = 0) -> np.ndarray:
    gaps = np.isnan(values)
    if values.size and not gaps.any():
        return values.mean(axis)
    with np.errstate(invalid="ignore"):
        return np.where(gaps, 0, values).sum(axis) / (~gaps).sum(axis, dtype=values.dtype)
