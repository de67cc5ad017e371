"""Means and standard deviations of regions, and giving an edited series its original ones."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from counterbold.data.scan import Scan


def as_series(x: Tensor, kind: str) -> Tensor:
    """A batch of maps is a batch of series of one frame."""
    return x.flatten(1)[:, None] if kind == "map" else x


class Moments:
    """Each region's mean and spread over the free entries of (batch, frames, regions)."""

    def __init__(self, original: Tensor, free: Tensor) -> None:
        self.original, self.free = original, free
        self.mask = None if free.all() else free.to(original.dtype)  # most edits are not confined
        self.count = free.shape[1] if self.mask is None else free.sum(1, True).clamp(min=1)
        self.mean, centred = self.centred(original)
        self.power = _power(centred)

    def centred(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Its mean, and the rest, which is zero where y is not free."""
        mean = self._masked(y).sum(1, keepdim=True) / self.count
        return mean, self._masked(y - mean)

    def matched(self, x: Tensor) -> Tensor:
        _, centred = self.centred(x)
        matched = torch.addcmul(self.mean, centred, self.power.sqrt() / _power(centred).sqrt())
        return matched if self.mask is None else matched.where(self.free, self.original)

    def tangent(self, direction: Tensor, x: Tensor) -> Tensor:
        """The part of a direction that `matched` leaves, to first order, at x."""
        (_, direction), (_, x) = self.centred(direction), self.centred(x)
        return direction.addcmul_(x, (direction * x).sum(1, keepdim=True) / -_power(x))

    def _masked(self, y: Tensor) -> Tensor:
        return y if self.mask is None else y * self.mask


def _power(centred: Tensor) -> Tensor:
    return centred.square().sum(1, keepdim=True).clamp(min=1e-24)


def match_moments(x: Tensor, original: Tensor, free: Tensor) -> Tensor:
    """Shift and scale each region's free entries to the mean and spread they had in `original`.

    A z-scored region is then z-scored again, with its other entries untouched.
    All three: (batch, frames, regions).
    """
    return Moments(original, free).matched(x)


def unit_range(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's minimum and range within the mask, so that (x − low) / span lies in [0, 1]."""
    axes = tuple(range(1, x.ndim))
    low = x.where(mask, torch.inf).amin(axes, keepdim=True).nan_to_num(posinf=0)
    span = x.where(mask, low).amax(axes, keepdim=True) - low
    return low, span.where(span > 0, 1)


def standard_units(scans: Sequence[Scan]) -> tuple[Tensor, Tensor]:
    """Each region's mean and standard deviation. A map's regions share the latter."""

    def total(values: np.ndarray) -> np.ndarray:
        return values.sum(0, dtype=float) if scans[0].frames else values.astype(float)

    count = np.maximum(1, sum(total(scan.valid) for scan in scans))
    mean = sum(total(scan.array) for scan in scans) / count
    variance = sum(total((scan.array - mean) ** 2 * scan.valid) for scan in scans) / count
    if not scans[0].frames:
        variance = np.full(mean.shape, np.average(variance, weights=count))
    spread = np.sqrt(np.where(variance > 0, variance, 1))
    return torch.tensor(mean).float().flatten(), torch.tensor(spread).float().flatten()
