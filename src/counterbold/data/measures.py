"""Connectivity and the distances between a scan and its counterfactual."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from counterbold.data.scan import Scan
from counterbold.data.splits import at_most
from counterbold.runtime.products import gram

LEAST_ACTIVATION = 0.05  # standard deviations; rounding and filtering leave less
UNTIMED_SHARE = 0.1
_CORRELATIONS: WeakKeyDictionary[Scan, Tensor] = WeakKeyDictionary()


def as_series(x: Tensor, kind: str) -> Tensor:
    """A batch of maps is a batch of series of one frame."""
    return x.flatten(1)[:, None] if kind == "map" else x


def connectivity(x: Tensor, weights: Tensor | None = None) -> Tensor:
    """Pearson correlations, differentiable: (..., frames, regions) -> (..., regions, regions).

    weights: (..., frames, 1). A constant region has no correlations.
    """
    weights = torch.ones_like(x[..., :1]) if weights is None else weights
    share = weights / weights.sum(-2, keepdim=True).clamp(min=1e-30)
    centred = (x - share.mT @ x) * share.sqrt()
    variance = centred.square().sum(-2, keepdim=True)
    z = centred * torch.where(variance > 0, variance, 1).rsqrt()
    return gram(z)


def edges(matrix: Tensor) -> Tensor:
    """The entries above the diagonal of (..., regions, regions)."""
    return matrix.flatten(-2).index_select(-1, _upper(matrix.shape[-1], matrix.device))


def from_edges(values: Tensor, regions: int) -> Tensor:
    """The symmetric matrix with these `edges` and a zero diagonal."""
    upper = values.new_zeros(regions**2).index_copy(0, _upper(regions, values.device), values)
    return upper.view(regions, regions) + upper.view(regions, regions).T


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _upper(regions: int, device: torch.device) -> Tensor:
    rows, columns = torch.triu_indices(regions, regions, 1)
    return (rows * regions + columns).to(device)


def correlations(scan: Scan) -> Tensor:
    """(edges,) over the measured frames, and 0 for a missing region. Do not change them in place.

    They are remembered while the scan lives, if it is in memory and not much smaller than they are.
    """
    if (known := _CORRELATIONS.get(scan)) is not None:
        return known
    x = scan.array[~scan.censored] if scan.censored.any() else scan.array
    z = torch.from_numpy(x - x.mean(0, dtype=float).astype(x.dtype)).float()
    found = edges(gram(z.div_(z.square().sum(0).sqrt_().clamp_(min=1e-30))))
    if not callable(scan.source) and len(found) <= 4 * x.size:
        _CORRELATIONS[scan] = found
    return found


def region_means(scan: Scan) -> np.ndarray:
    """(regions,): over a series' measured frames, and 0 for a missing region."""
    return scan.array.sum(0, dtype=float) / np.count_nonzero(~scan.censored)


def have_activation(scans: Sequence[Scan]) -> bool:
    """Whether series differ in their regions' means, as blocks of a run do and z-scores do not."""
    scans = at_most(scans, 16)
    level = np.mean([np.abs(region_means(scan)).mean() for scan in scans])
    spread = np.mean([scan.array[~scan.censored].std(0).mean() for scan in scans])
    return bool(level > LEAST_ACTIVATION * spread)


def keep_time(scans: Sequence[Scan]) -> bool:
    """Whether nearly all have each frame at its time: none were taken out at unknown places."""
    return sum(scan.unplaced_frames > 0 for scan in scans) <= UNTIMED_SHARE * len(scans)


@lru_cache(maxsize=8)
def pairs(regions: int) -> tuple[np.ndarray, np.ndarray]:
    """The two regions of each of the `edges`."""
    first, second = np.triu_indices(regions, 1)
    return first, second


def measured_edges(scan: Scan) -> np.ndarray:
    first, second = pairs(len(scan.missing))
    if not scan.missing.any():
        return np.ones(len(first), bool)
    return ~(scan.missing[first] | scan.missing[second])


def fisher_z(correlation: Tensor) -> Tensor:
    return correlation.clamp(-0.9999, 0.9999).atanh()


def proximity(change: Tensor) -> float:
    """100 × the mean squared change."""
    return 100 * float(change.square().mean())


def sparsity(change: Tensor, spread: Tensor | float) -> float:
    """The percentage of entries that changed by more than `spread`."""
    return (
        100 * int((change.abs() > spread).count_nonzero()) / change.numel()
        if change.numel()
        else math.nan
    )


def recalls(labels: Sequence[object], predicted: Sequence[object]) -> dict[str, float]:
    """For each class that occurs; scans without a label are left out."""
    hits = defaultdict(list)
    for label, guess in zip(labels, predicted, strict=True):
        if isinstance(label, str):
            hits[label].append(label == guess)
    return {label: fmean(hits[label]) for label in sorted(hits)}


def balanced_accuracy(labels: Sequence[object], predicted: Sequence[object]) -> float | None:
    found = recalls(labels, predicted)
    return fmean(found.values()) if found else None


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
