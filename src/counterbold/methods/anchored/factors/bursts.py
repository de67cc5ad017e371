"""Adding and removing a burst. It comes at one moment, and it is either there or not."""

import torch
from torch import Tensor

WIDTH = 2.0  # frames, as a standard deviation


def at_one_moment(gradient: Tensor) -> Tensor:
    """Make one smooth burst where a peak's gradient is largest, in place of many spikes."""
    top, heights = _top(gradient)
    frames = torch.arange(gradient.shape[1], device=gradient.device)[:, None]
    return torch.exp(-0.5 * ((frames - top) / WIDTH) ** 2) * heights


def largest_burst(x: Tensor, gradient: Tensor) -> Tensor:
    """Take the regions' common signal from where it leaves its median to where it returns.

    x and the gradient of its peak: (batch, frames, regions).
    """
    top, heights = _top(gradient)
    signal = (x * heights).sum(2, keepdim=True) / heights.square().sum(2, True).clamp(min=1e-30)
    signal = signal - signal.median(1, keepdim=True).values
    noise = (1.48 * signal.abs().median(1, keepdim=True).values).square()
    signal = (
        signal * signal.square() / (signal.square() + noise).clamp(min=1e-30)
    )  # as Wiener's filter does
    stretch = (signal <= 0).cumsum(1)
    return (signal * (stretch == stretch.take_along_dim(top, 1))).clamp(min=0) * heights


def _top(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Give the frame (batch, 1, 1) in which it is largest, and its values there."""
    top = gradient.abs().sum(2, keepdim=True).argmax(1, keepdim=True)
    return top, gradient.take_along_dim(top, 1)
