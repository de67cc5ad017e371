"""Spectra and autocorrelations of series with censored frames.

Only pairs of measured frames count, each at its true distance in time.
"""

import numpy as np
import torch
from torch import Tensor


def centred(x: np.ndarray, censored: np.ndarray) -> tuple[Tensor, Tensor]:
    """x (frames, regions) from its first measured frame to its last, and which of those are."""
    kept = np.flatnonzero(~censored)
    span = slice(kept[0], kept[-1] + 1)
    series, measured = torch.tensor(x[span]), torch.tensor(~censored[span])
    return (series - series[measured].mean(0)).where(measured[:, None], 0), measured


def lagged_products(x: Tensor, measured: Tensor) -> Tensor:
    """(lags, regions): Σₜ xₜ xₜ₊ₖ, scaled up for the pairs that censoring took from each lag."""
    frames = len(x)

    def sums(y: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(y, 2 * frames, 0).abs().square(), dim=0)[:frames]

    pairs = sums(measured[:, None].to(x)).round()
    possible = torch.arange(frames, 0, -1)[:, None]
    return sums(x) * (possible / pairs).where(pairs > 0, 0)


def periodogram(x: Tensor, measured: Tensor) -> Tensor:
    """(frequencies above 0, regions). Censoring adds noise, even below zero, but no bias."""
    if measured.all():
        return torch.view_as_real(torch.fft.rfft(x, dim=0, norm="ortho")[1:]).square_().sum(2)
    products = lagged_products(x, measured)
    return (2 * torch.fft.rfft(products, dim=0).real - products[0])[1:] / len(x)
