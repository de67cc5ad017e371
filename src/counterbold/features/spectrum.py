"""Spectra and autocorrelations of series with censored frames.

Only pairs of measured frames count, each at its true distance in time.
"""

import torch
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.features.family import RegionFamily

BANDS = 4
LEAST_POWER = 0.01  # relative to the variance; censoring hides a weaker band


class Spectrum(RegionFamily):
    """Each region's mean power in four octaves, which the scan's length does not bias."""

    name = "spectrum"
    needs_frame_times = True

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_time

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        scans = zip(z, weights[..., 0] > 0, strict=True)
        return torch.stack([band_power(*centred(x, measured)).flatten() for x, measured in scans])

    def tables(self, uses_time: bool) -> list[str]:
        return ["regions"] if uses_time else []

    @property
    def evidence(self) -> str:
        """Octaves are wide bands."""
        return "bands"


def band_power(series: Tensor, measured: Tensor) -> Tensor:
    """Average the `periodogram` within octaves, from the slowest: (BANDS, regions)."""
    power = periodogram(series, measured)
    octave = torch.arange(1, len(power) + 1, device=power.device).div(len(power)).log2()
    band = octave.add(BANDS - 1).ceil().clamp(min=0).long()
    total = power.new_zeros(BANDS, power.shape[1]).index_add(0, band, power)
    mean = total / band.bincount(minlength=BANDS)[:, None]
    if measured.all():
        return mean
    return mean.maximum(LEAST_POWER * series[measured].square().mean(0))


def centred(x: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
    """Centre x (frames, regions), and trim it and its mask to the span that was measured."""
    frames = measured.nonzero()[:, 0]
    span = slice(int(frames[0]), int(frames[-1]) + 1)
    series, measured = x[span], measured[span]
    return (series - series[measured].mean(0)).where(measured[:, None], 0), measured


def lagged_products(x: Tensor, measured: Tensor) -> Tensor:
    """(lags, regions): Σₜ xₜ xₜ₊ₖ, scaled up for the pairs that censoring took from each lag."""
    frames = len(x)

    def sums(y: Tensor) -> Tensor:
        return torch.fft.irfft(squared_modulus(torch.fft.rfft(y, 2 * frames, 0)), dim=0)[:frames]

    pairs = sums(measured[:, None].to(x)).round()
    possible = torch.arange(frames, 0, -1, device=x.device)[:, None]
    return sums(x) * (possible / pairs).where(pairs > 0, 0)


def periodogram(x: Tensor, measured: Tensor) -> Tensor:
    """(frequencies above 0, regions). Censoring adds noise, even below zero, but no bias."""
    if measured.all():
        return squared_modulus(torch.fft.rfft(x, dim=0, norm="ortho")[1:])
    products = lagged_products(x, measured)
    return (2 * torch.fft.rfft(products, dim=0).real - products[0])[1:] / len(x)


def squared_modulus(coefficients: Tensor) -> Tensor:
    """|c|² of complex numbers, several times faster than through `abs`."""
    return coefficients.real.square() + coefficients.imag.square()
