"""Bursts: each region's highest and lowest value, whenever they come."""

import math

import torch
from torch import Tensor

from counterbold.features.activation import mean_frame
from counterbold.features.family import TimeCourseFamily

SHARPNESS = 4.0  # of the soft maximum, per standard deviation


class Peaks(TimeCourseFamily):
    """The height of each region's peak above its mean, and then the depth of its trough."""

    name = "peaks"
    is_secondary = True

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        return _soft_maximum(_both_ways(z, weights), weights)

    def combined(self, z: Tensor, weights: Tensor, loadings: Tensor) -> Tensor:
        """Take the peak of the regions' mean signal, since they burst together."""
        peaks, troughs = loadings.chunk(2)
        side = 1 if peaks.sum() >= troughs.sum() else -1
        shares = (peaks if side > 0 else troughs).clamp(min=0)
        signal = side * (z - mean_frame(z, weights)) @ (shares / shares.sum().clamp(min=1e-30))
        return _soft_maximum(signal[..., None], weights)[:, 0]


def _both_ways(z: Tensor, weights: Tensor) -> Tensor:
    centred = z - mean_frame(z, weights)
    return torch.cat([centred, -centred], 2)


def _soft_maximum(x: Tensor, weights: Tensor) -> Tensor:
    """Take it over the frames of (batch, frames, n) that have any weight."""
    # This is a log-sum-exp. On a CPU it takes half the time in base 2, and without a full mask.
    gain = SHARPNESS / math.log(2)
    gains = torch.where(weights > 0, gain, 0).to(x)
    offsets = torch.where(weights > 0, 0, -1e4).to(x)
    exponents = offsets.addcmul(gains, x)
    largest = exponents.detach().amax(1)
    total = (exponents - largest[:, None]).exp2().sum(1)
    return (largest + total.log2()) / gain
