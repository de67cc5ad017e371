"""A Gaussian prior in closed form: one variance per pair of a spatial and a temporal mode."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import torch
from torch import Tensor

from counterbold.data.windows import cut_windows, grouped, merge_windows, window_starts
from counterbold.priors.schedule import ALPHA, SIGMA, Time, ddim_weights, noise_levels
from counterbold.runtime.products import gram, product

FEWEST_FOLDED = 256  # frames, from which it pays to halve the products by the cosines' symmetry
LEAST_VARIANCE = 1e-12  # keeps a square root's gradient finite

LogFactors = Callable[[Tensor, Tensor, Tensor], Tensor]  # as `SpectrumNetwork.forward`


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def cosine_basis(frames: int, device: torch.device) -> Tensor:
    """Return the orthonormal DCT-II matrix: (frequencies, frames)."""
    n = torch.arange(frames, dtype=torch.float64)
    basis = (torch.pi / frames * n[:, None] * (n + 0.5)).cos_().mul_((2 / frames) ** 0.5)
    basis[0] /= 2**0.5
    return basis.to(device, torch.float32)


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _half_bases(frames: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the first halves of the even and of the odd cosines: (frequencies, frames / 2).

    The second halves mirror them, the odd ones with the other sign. `frames` is even.
    """
    halves = cosine_basis(frames, device)[:, : frames // 2]
    return halves[0::2].contiguous(), halves[1::2].contiguous()


def _scale_frequencies(x: Tensor, gain: Tensor) -> Tensor:
    """Multiply the cosine coefficients of x (batch, frames, modes) by a gain of that shape."""
    frames = x.shape[1]
    if frames % 2 or frames < FEWEST_FOLDED:
        basis = cosine_basis(frames, x.device)
        return product(basis.T, gain * product(basis, x))
    first, second = x[:, : frames // 2], x[:, frames // 2 :].flip(1)
    even_basis, odd_basis = _half_bases(frames, x.device)
    even = product(even_basis.T, gain[:, 0::2] * product(even_basis, first + second))
    odd = product(odd_basis.T, gain[:, 1::2] * product(odd_basis, first - second))
    return torch.cat([even + odd, (even - odd).flip(1)], 1)


def resample_variances(variances: Tensor, frames: int) -> Tensor:
    """Interpolate (frequencies, modes) over frequency, for signals of another length."""
    n_frequencies = len(variances)
    position = (torch.arange(frames) * n_frequencies / frames).clamp(max=n_frequencies - 1)
    below, above = position.floor().long(), position.ceil().long()
    return torch.lerp(variances[below], variances[above], position.frac()[:, None].to(variances))


def _posterior_gain(variances: Tensor, t: int) -> Tensor:
    """Return E[x₀ | x_t] / x_t for each mode."""
    return ALPHA[t] * variances / (ALPHA[t] ** 2 * variances + SIGMA[t] ** 2)


def _distilled_gain(variances: Tensor, t: int, step: int) -> Tensor:
    """Return the gain with which one DDIM step of size `step` equals that many single steps."""
    carried = torch.ones_like(variances)
    for s in range(t, t - step, -1):
        a, b = ddim_weights(s, s - 1, variances)
        carried *= a[0] + b[0] * _posterior_gain(variances, s)
    a, b = ddim_weights(t, t - step, variances)
    return (carried - a[0]) / b[0]


def _continuous_gain(variances: Tensor, t: Time, step: int) -> Tensor:
    """Do as `_distilled_gain` does for infinitely many small steps, which have a closed form."""
    alpha_t, sigma_t = noise_levels(t, variances)
    alpha_u, sigma_u = noise_levels(t - step, variances)
    total = alpha_t**2 * variances + sigma_t**2
    carried = ((alpha_u**2 * variances + sigma_u**2) / total).sqrt()
    a = sigma_u / sigma_t
    return variances * (alpha_u + a * alpha_t) / (total * (carried + a))  # (carried − a) / b


def _weighted_by_windows(x: Tensor, window: int) -> Tensor:
    """Scale the frames of x, so that xᵀx is the sum of the same for each of its windows."""
    counts = x.new_zeros(len(x), 1)
    for start in window_starts(len(x), window):
        counts[start : start + window] += 1
    return x * counts.sqrt()


def mean_power(series: Iterable[Tensor], modes: Tensor, frames: int) -> Tensor:
    """Measure the mean square (frequencies, modes) of series, in windows of so many frames."""
    power = torch.zeros(frames, len(modes))
    total_frames = 0
    for group in grouped(series):
        for courses in product(torch.cat(group), modes).split([len(x) for x in group]):
            windows = cut_windows(courses[None], frames)
            count, length, _ = windows.shape
            coefficients = product(cosine_basis(length, windows.device), windows)
            power += length * resample_variances(coefficients.square_().sum(0), frames)
            total_frames += count * length
    return power / total_frames


def expected_error(variances: Tensor, power: Tensor, t: int) -> float:
    """Give the mean squared error in x₀ of a Gaussian's denoiser at time t, over all noise.

    variances: the Gaussian's. power: of the signals, along the same frequencies and modes.
    """
    gain = _posterior_gain(variances, t)
    return float(((1 - ALPHA[t] * gain) ** 2 * power + (SIGMA[t] * gain) ** 2).mean())


class GaussianPrior:
    """A Gaussian over series that is independent across spatial modes and cosine frequencies."""

    def __init__(self, modes: Tensor, variances: Tensor) -> None:
        """modes: (regions, modes), orthonormal. variances: (frequencies, modes)."""
        self.modes, self.variances = modes, variances.cpu()
        self._gain = lru_cache(maxsize=1024)(self._compute_gain)
        self._variances_at = lru_cache(maxsize=16)(self._compute_variances)

    @classmethod
    def fit(cls, series: Iterable[Tensor], frames: int, device: torch.device) -> "GaussianPrior":
        """Estimate the prior from centred series (length, regions), which are read twice.

        frames: of the windows that they are cut into, and so the number of frequencies.
        """
        weighted = (_weighted_by_windows(x, frames) for x in series)
        scatter = sum(gram(torch.cat(group)).double() for group in grouped(weighted))
        modes = torch.linalg.eigh(scatter).eigenvectors.float().contiguous()
        return cls(modes.to(device), mean_power(series, modes, frames))

    def denoise(self, x: Tensor, t: Time, step: int = 1, window: int | None = None) -> Tensor:
        """Estimate x₀ from x_t (batch, frames, regions), for a DDIM step of size `step`.

        With a step of 1, this is the posterior mean. window: filter so many frames at a time.
        """
        with torch.autocast(x.device.type, enabled=False):
            windows = cut_windows(product(x, self.modes), window or x.shape[1])
            pieces = self._filter(windows, t, step)
            return product(merge_windows(pieces, x.shape[1]), self.modes.T)

    def denoise_rescaled(self, x: Tensor, t: Time, step: int, log_factors: LogFactors) -> Tensor:
        """Do as `denoise` does, with variances that are rescaled for each scan."""
        frames = x.shape[1]
        with torch.autocast(x.device.type, enabled=False):
            basis = cosine_basis(frames, x.device)
            coefficients = product(basis, product(x, self.modes))
            alpha, sigma = noise_levels(t, x)
            variances = self._variances_at(frames)
            signal = alpha**2 * variances
            total = signal + sigma**2
            own = variances * log_factors(coefficients**2 / total, signal / total, sigma).exp()
            change = _continuous_gain(own, t, step) - _continuous_gain(variances, t, step)
            gain = self._gains(frames, t, step) + change
            return product(product(basis.T, gain * coefficients), self.modes.T)

    def _filter(self, x: Tensor, t: Time, step: int) -> Tensor:
        """Scale each frequency of x (batch, frames, modes) by its gain."""
        return _scale_frequencies(x, self._gains(x.shape[1], t, step))

    def _gains(self, frames: int, t: Time, step: int) -> Tensor:
        times = [t] if isinstance(t, int) else t.view(-1).tolist()
        return torch.stack([self._gain(frames, time, step) for time in times])

    def _compute_variances(self, frames: int) -> Tensor:
        return resample_variances(self.variances, frames).clamp(min=LEAST_VARIANCE).to(self.modes)

    def _compute_gain(self, frames: int, t: int, step: int) -> Tensor:
        variances = resample_variances(self.variances.double(), frames)
        return _distilled_gain(variances, t, step).to(self.modes)
