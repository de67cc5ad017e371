"""Functional connectivity: the Pearson correlation of each pair of regions."""

from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from counterbold.data.scan import Scan
from counterbold.runtime.products import gram

_CORRELATIONS: WeakKeyDictionary[Scan, Tensor] = WeakKeyDictionary()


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
