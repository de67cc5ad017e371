"""What shape a factor's edit has, where that is not simply its gradient.

An edit should undo the cause, and a cause changes more than the features that measure it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.features.connectivity import from_edges
from counterbold.runtime.products import product

POWER_WINDOW = 25  # frames
LEAST_GAIN = 0.1
BURST_WIDTH = 2.0  # frames, as a standard deviation


@dataclass(frozen=True)
class SharedSignal:
    """A coupling in a series comes from a signal that its regions share.

    The gradient would scale their mean, and with it all that they share with the rest of the brain.
    Unmixing takes only the part that the other regions do not predict, so their covariances stay.
    """

    unmixing: Tensor  # (all regions, the factor's): columns of the precision matrix
    added_variance: Tensor  # (): 1 if the signal is added to its regions, 0 if it replaces another
    quiet_power: Tensor  # (): of the unmixed signal, in scans without the coupling

    def direction(self, z: Tensor, loadings: Tensor, falls: Tensor | None) -> Tensor:
        """Give the change (batch, frames, its regions) that raises these connections.

        falls: (batch,), the scans that will move against it. They lose the signal when they have
            it, by Wiener's filter.
        """
        coupling = from_edges(loadings.to(z), self.unmixing.shape[1])
        variances = self.added_variance.to(z) * loadings.sum().sign().to(z) * coupling.abs().amax(1)
        unmixed = self.unmixed(z)
        direction = unmixed @ (coupling + variances.diag())
        if falls is None or not falls.any():
            return direction
        power = _shared_power(unmixed, coupling)[:, None]
        local = F.avg_pool1d(power, POWER_WINDOW, 1, POWER_WINDOW // 2, count_include_pad=False)
        gain = (1 - self.quiet_power.to(z) / local.clamp(min=1e-30)).clamp(min=LEAST_GAIN)
        return direction * gain.mT.where(falls.view(-1, 1, 1), 1)

    def unmixed(self, z: Tensor) -> Tensor:
        """Take the part of each of its regions that no other region predicts, up to a factor."""
        return product(z, self.unmixing.to(z))

    def power(self, z: Tensor, loadings: Tensor) -> Tensor:
        """Square the unmixed signal that the connections share: (batch, frames)."""
        coupling = from_edges(loadings.to(z), self.unmixing.shape[1])
        return _shared_power(self.unmixed(z), coupling)


def _shared_power(unmixed: Tensor, coupling: Tensor) -> Tensor:
    return (unmixed @ coupling).square().mean(2)


@dataclass(frozen=True)
class Dilution:
    """In a matrix, a coupling weakens its regions' other connections, each by the same share."""

    rates: Tensor  # (the factor's elements,): the relative change for each unit of its value
    zeros: Tensor  # (the factor's elements,): where a connection of 0 lies, in standard units

    def direction(self, x: Tensor, loadings: Tensor) -> Tensor:
        """Give the change in x (batch, 1, its elements) that raises the value by 1."""
        loadings = loadings.to(x)
        return loadings / loadings.square().sum() + self.rates.to(x) * (x - self.zeros.to(x))


def filtered(direction: Tensor, gains: Tensor) -> Tensor:
    """Confine a band's edit to the frequencies at which the classes differ.

    gains: (frequencies,), evenly spaced from 0 to half a cycle a frame.
    """
    spectrum = torch.fft.rfft(direction, dim=1)
    nearest = (torch.fft.rfftfreq(direction.shape[1]) * 2 * (len(gains) - 1)).round().long()
    return torch.fft.irfft(spectrum * gains[nearest, None].to(direction), direction.shape[1], dim=1)


def at_one_moment(gradient: Tensor) -> Tensor:
    """Make one smooth burst where a peak's gradient is largest, in place of many spikes."""
    top, heights = _top(gradient)
    frames = torch.arange(gradient.shape[1], device=gradient.device)[:, None]
    return torch.exp(-0.5 * ((frames - top) / BURST_WIDTH) ** 2) * heights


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
