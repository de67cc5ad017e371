"""Connectivity and the distances between a scan and its counterfactual."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from counterbold.data.scan import Scan


def zscore(x: Tensor) -> Tensor:
    """Each region of (..., frames, regions); a constant one becomes zeros."""
    centred = x - x.mean(-2, keepdim=True)
    return centred * centred.square().mean(-2, keepdim=True).clamp(min=1e-30).rsqrt()


def connectivity(x: Tensor) -> Tensor:
    """Pearson correlations, differentiable: (..., frames, regions) -> (..., regions, regions)."""
    z = zscore(x)
    return z.mT @ z / x.shape[-2]


def edges(matrix: Tensor) -> Tensor:
    """The entries above the diagonal of (..., regions, regions)."""
    rows, columns = torch.triu_indices(matrix.shape[-2], matrix.shape[-1], 1)
    return matrix[..., rows, columns]


def fisher_z(correlation: Tensor) -> Tensor:
    return correlation.clamp(-0.9999, 0.9999).atanh()


def proximity(change: Tensor) -> float:
    """100 × the mean squared change."""
    return 100 * float(change.square().mean())


def sparsity(change: Tensor, spread: Tensor | float) -> float:
    """The percentage of entries that changed by more than `spread`."""
    return 100 * float((change.abs() > spread).double().mean())


def match_moments(x: Tensor, original: Tensor, free: Tensor) -> Tensor:
    """Shift and scale each region's free entries to the mean and spread they had in `original`.

    A z-scored region is then z-scored again, with its other entries untouched.
    All three: (batch, frames, regions).
    """
    count = free.sum(1, keepdim=True).clamp(min=1)

    def moments(y: Tensor) -> tuple[Tensor, Tensor]:
        mean = (y * free).sum(1, keepdim=True) / count
        return mean, ((y - mean) * free).square().sum(1, keepdim=True).div(count).sqrt()

    (mean, spread), (goal_mean, goal_spread) = moments(x), moments(original)
    matched = (x - mean) * (goal_spread / spread.clamp(min=1e-12)) + goal_mean
    return torch.where(free, matched, original)


def standard_units(scans: Sequence[Scan]) -> tuple[Tensor, Tensor]:
    """Each region's mean and standard deviation over all measured entries."""
    count = np.maximum(1, sum(scan.valid.sum(0) for scan in scans))
    mean = sum(scan.array.sum(0, dtype=float) for scan in scans) / count
    variance = sum(((scan.array - mean) ** 2 * scan.valid).sum(0) for scan in scans) / count
    return torch.tensor(mean).float(), torch.tensor(
        np.where(variance > 0, variance, 1)
    ).sqrt().float()
