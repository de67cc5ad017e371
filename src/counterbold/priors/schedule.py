"""The cosine noise schedule, x_t = α_t x₀ + σ_t ε, and the equations of deterministic sampling.

A time is an int for the whole batch, or a CPU tensor (batch,).
Signals are (batch, frames, regions).
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

T = 1024
INVERSION_ROUNDS = 6
_ANGLES = torch.linspace(0, torch.pi / 2, T + 1, dtype=torch.float64)
ALPHA, SIGMA = _ANGLES.cos(), _ANGLES.sin()

Time = int | Tensor
Denoiser = Callable[[Tensor, Time], Tensor]  # (x_t, t) -> the estimate of x₀


def _per_row(values: Tensor, like: Tensor) -> Tensor:
    """Return the values as (batch or 1, 1, 1), on the device and in the type of `like`."""
    # A blocking copy would wait for all the work that a GPU has queued.
    return values.view(-1, 1, 1).to(like, non_blocking=like.is_cuda)


def noise_levels(t: Time, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return α_t and σ_t, each as (batch or 1, 1, 1)."""
    return _per_row(ALPHA[t], like), _per_row(SIGMA[t], like)


def diffuse(clean: Tensor, noise: Tensor, t: Time) -> Tensor:
    """Return x_t = α_t x₀ + σ_t ε."""
    alpha, sigma = noise_levels(t, clean)
    return alpha * clean + sigma * noise


def ddim_weights(t: Time, u: Time, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return a = σ_u/σ_t and b = α_u − α_t a, of the DDIM step x_u = a x_t + b x̂₀."""
    a = SIGMA[u] / SIGMA[t]
    b = ALPHA[u] - ALPHA[t] * a
    return _per_row(a, like), _per_row(b, like)


def ddim_step(x: Tensor, clean: Tensor, t: Time, u: Time) -> Tensor:
    """Move x from time t to time u without new noise, given the estimate `clean` of x₀."""
    a, b = ddim_weights(t, u, x)
    return a * x + b * clean


def sample(denoise: Denoiser, x: Tensor, start: int, step: int) -> Tensor:
    """Run unguided DDIM from x at time `start` to time 0, in steps of size `step`."""
    for t in range(start, 0, -step):
        x = ddim_step(x, denoise(x, t), t, t - step)
    return x


def invert(denoise: Denoiser, x: Tensor, start: int, step: int) -> Tensor:
    """Find the signal at time `start` that `sample` turns into x, by fixed-point iteration."""
    for t in range(step, start + 1, step):
        goal = x
        gain = float(ALPHA[t] / ALPHA[t - step])
        x = gain * goal
        for _ in range(INVERSION_ROUNDS):
            x = x + gain * (goal - ddim_step(x, denoise(x, t), t, t - step))
    return x


def estimate_noise(x: Tensor, clean: Tensor, t: Time) -> Tensor:
    """Solve x_t = α_t x₀ + σ_t ε for ε."""
    alpha, sigma = noise_levels(t, x)
    return (x - alpha * clean) / sigma


def linear_times(steps: int, last: int) -> list[int]:
    """Translate DDPM's linear schedule, cut into `steps` steps, into times of this schedule.

    Returns the times with the same noise as its steps 0 to `last`.
    """
    alphas = (1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)).cumprod(0).sqrt()
    times = [0]
    for i in range(1, last + 1):
        matched = round(float(alphas[round(1000 * i / steps) - 1].acos()) * 2 * T / torch.pi)
        times.append(min(T - 1, max(times[-1] + 1, matched)))
    return times


def ancestral_step(
    x: Tensor, clean: Tensor, t: int, u: int, noise: Tensor, guidance: Tensor | None = None
) -> Tensor:
    """Take DDPM's random step from time t to u: a draw from Normal(μ + v · guidance, v).

    μ and v are the mean and variance of x_u given x_t and `clean`. At u = 0, v is 0.
    """
    # From u to t, the forward process scales the signal and adds noise of this variance.
    step_alpha = float(ALPHA[t] / ALPHA[u])
    step_variance = 1 - step_alpha**2
    noise_ratio = float(SIGMA[u] / SIGMA[t]) ** 2
    variance = step_variance * noise_ratio
    clean_weight = float(ALPHA[u] / SIGMA[t] ** 2) * step_variance
    mean = (step_alpha * noise_ratio * x).add_(clean, alpha=clean_weight)
    if guidance is not None:
        mean.add_(guidance, alpha=variance)
    return mean.add_(noise, alpha=variance**0.5)


def ancestral_sample(
    denoise: Denoiser, x: Tensor, times: list[int], noise: Callable[[], Tensor]
) -> Tensor:
    """Take unguided ancestral steps from x at the last of `times` down to the first."""
    for t, u in pairwise(times[::-1]):
        x = ancestral_step(x, denoise(x, t), t, u, noise())
    return x


def distillation_target(teacher: Denoiser, x: Tensor, t: Time, step: int, parts: int = 2) -> Tensor:
    """Return the x̂₀ with which one step of size `step` lands where `parts` teacher steps do.

    This is Eq. 8 of the DreaMR paper.
    """
    x_u = x
    part = step // parts
    for done in range(0, step, part):
        x_u = ddim_step(x_u, teacher(x_u, t - done), t - done, t - done - part)
    a, b = ddim_weights(t, t - step, x)
    return (x_u - a * x) / b
