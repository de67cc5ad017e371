"""A family of features: one way to measure a scan, such as its connections or its spectrum."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.scan import Scan
from counterbold.features.axes import FeatureAxes
from counterbold.features.pooling import mean_of_known, membership, pooled

UNTIMED_SHARE = 0.1  # of the scans, which may have lost frames at unknown times


class Family(ABC):
    """Subclass `RegionFamily` or `PairFamily`, and write `applies_to` and `__call__`.

    A family gives its features in two ways. Calling it gives a tensor for linear models, which is
    differentiable and has zeros in the gaps. `measure` gives an array for the statistics, which has
    NaN in the gaps and may be transformed, as correlations are to Fisher z.
    """

    name: ClassVar[str]  # its key in FAMILIES, and in stored results
    needs_frame_times: ClassVar[bool] = False  # whether it depends on which frames are neighbours
    is_secondary: ClassVar[bool] = False  # whether findings are seldom of this kind; see `View`

    def __init__(self, axes: FeatureAxes) -> None:
        self.axes = axes

    @staticmethod
    @abstractmethod
    def applies_to(kind: Kind) -> bool:
        """Whether scans of this kind have such features."""

    @abstractmethod
    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        """Compute (batch, features) from encoded scans z of (batch, frames, elements).

        weights: (batch, frames, 1), how much each frame counts. A censored frame has weight 0.
        A missing region is zero throughout, and must give finite features.
        """

    def combined(self, z: Tensor, weights: Tensor, loadings: Tensor) -> Tensor:
        """Measure several features as one, giving (batch,). loadings: (features,)."""
        return self(z, weights) @ loadings

    @abstractmethod
    def by_region(self, values: np.ndarray) -> np.ndarray:
        """Average (features, ...) over each region's features, giving (regions, ...)."""

    @abstractmethod
    def touching(self, regions: np.ndarray) -> np.ndarray:
        """Mark the features that involve any region of a mask; see `measure`."""

    def positions_by_region(self, n_features: int) -> np.ndarray:
        """List the positions of each region's features, as (regions, features of a region)."""
        return np.arange(n_features).reshape(-1, self.axes.regions).T

    def measure(self, scan: Scan) -> np.ndarray:
        """Compute one scan's (features,), with NaN where they cannot be measured."""
        return self._with_gaps(self(*_as_batch(scan))[0].numpy(), scan)

    def _with_gaps(self, values: np.ndarray, scan: Scan) -> np.ndarray:
        if self.needs_frame_times and scan.unplaced_frames:
            return np.full_like(values, np.nan)
        gaps = self.touching(scan.missing.ravel())
        return np.where(gaps, np.nan, values.reshape(-1, len(gaps))).ravel()

    def change(self, before: Scan, after: Scan) -> np.ndarray:
        """Subtract the `measure` of a scan from that of its edit."""
        return self.measure(after) - self.measure(before)

    def measure_combined(self, scan: Scan, loadings: np.ndarray) -> float:
        """Measure several of one scan's features as one; see `combined`."""
        z, weights = _as_batch(scan)
        return float(self.combined(z, weights, torch.tensor(loadings).to(z)))

    @property
    def scales(self) -> np.ndarray | float:
        """What to divide its features by before comparing their changes with each other."""
        return 1.0

    def tables(self, uses_time: bool) -> list[str]:
        """Name the tables of findings in which it is tested.

        uses_time: whether the model's answer depends on the order of the frames.
        """
        return ["regions"]

    @property
    def evidence(self) -> str:
        """Name the kind of evidence that a finding in this family is."""
        return self.name

    @property
    def whole(self) -> str:
        """Name the family that this one averages, as networks do connections, or else itself.

        The test of significance compares a feature's change with the RMS change in that family.
        """
        return self.name

    @classmethod
    def classifier_name(cls) -> str | None:
        """What users call the built-in linear model on these features, if there is one."""
        return cls.name

    @classmethod
    def reason_unusable(cls, scans: Sequence[Scan]) -> str | None:
        """Say why no model can be fitted to these features of these scans, if that is so."""
        if cls.needs_frame_times and not have_frame_times(scans):
            return "frames were taken out of them at unknown times"
        return None


class RegionFamily(Family):
    """One or more features for each region, as (features of a region, regions) flattened."""

    def by_region(self, values: np.ndarray) -> np.ndarray:
        return mean_of_known(values.reshape(-1, self.axes.regions, *values.shape[1:]))

    def touching(self, regions: np.ndarray) -> np.ndarray:
        return regions


class TimeCourseFamily(RegionFamily):
    """Features that each depend on one region's time course, so any regions can be measured."""

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_time

    def change(self, before: Scan, after: Scan) -> np.ndarray:
        """Measure only the regions that were edited, which are often few."""
        old, weights = _as_batch(before)
        new, _ = _as_batch(after)
        is_edited = (new - old).abs_().amax((0, 1)) > 0
        is_edited[0] = True  # which shows how many features a region has
        rise = self(new[..., is_edited], weights) - self(old[..., is_edited], weights)
        n_edited = int(is_edited.sum())
        features_per_region = rise.numel() // n_edited
        changes = rise.new_zeros(features_per_region, len(is_edited))
        changes[:, is_edited] = rise.view(features_per_region, n_edited)
        return self._with_gaps(changes.flatten().numpy(), before)


class PairFamily(Family):
    """One feature for each pair of regions, in the order of `edge_regions`."""

    def by_region(self, values: np.ndarray) -> np.ndarray:
        return pooled(self._membership, values)

    def touching(self, regions: np.ndarray) -> np.ndarray:
        first, second = edge_regions(self.axes.regions)
        return regions[first] | regions[second]

    def positions_by_region(self, n_features: int) -> np.ndarray:
        return self._membership.indices.reshape(self.axes.regions, -1)

    @cached_property
    def _membership(self) -> Any:
        first, second = edge_regions(self.axes.regions)
        return membership(first, self.axes.regions) + membership(second, self.axes.regions)


def _as_batch(scan: Scan) -> tuple[Tensor, Tensor]:
    """Give the arguments with which a family is called on one scan."""
    z = torch.tensor(scan.encoded)[None]
    weights = torch.ones(1, z.shape[1], 1)
    weights[0, np.flatnonzero(scan.censored)] = 0
    return z, weights


def have_frame_times(scans: Sequence[Scan]) -> bool:
    """Whether nearly all scans have each frame at its time, with none taken out unmarked."""
    return sum(scan.unplaced_frames > 0 for scan in scans) <= UNTIMED_SHARE * len(scans)
