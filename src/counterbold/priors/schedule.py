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
    """A blocking copy would wait for all the work that a GPU has queued."""
    return values.view(-1, 1, 1).to(like, non_blocking=like.is_cuda)


def noise_levels(t: Time, like: Tensor) -> tuple[Tensor, Tensor]:
    """α_t and σ_t, as (batch or 1, 1, 1)."""
    return _per_row(ALPHA[t], like), _per_row(SIGMA[t], like)


def diffuse(clean: Tensor, noise: Tensor, t: Time) -> Tensor:
    alpha, sigma = noise_levels(t, clean)
    return alpha * clean + sigma * noise


def ddim_weights(t: Time, u: Time, like: Tensor) -> tuple[Tensor, Tensor]:
    """(a, b) of the DDIM step x_u = a x_t + b x̂₀: σ_u/σ_t, and α_u − α_t σ_u/σ_t."""
    a = SIGMA[u] / SIGMA[t]
    b = ALPHA[u] - ALPHA[t] * a
    return _per_row(a, like), _per_row(b, like)


def ddim_step(x: Tensor, clean: Tensor, t: Time, u: Time) -> Tensor:
    a, b = ddim_weights(t, u, x)
    return a * x + b * clean


def sample(denoise: Denoiser, x: Tensor, start: int, step: int) -> Tensor:
    """Unguided DDIM from x at time `start` to time 0."""
    for t in range(start, 0, -step):
        x = ddim_step(x, denoise(x, t), t, t - step)
    return x


def invert(denoise: Denoiser, x: Tensor, start: int, step: int) -> Tensor:
    """The x at time `start` from which `sample` returns to this one, by fixed-point iteration."""
    for t in range(step, start + 1, step):
        goal, gain = x, float(ALPHA[t] / ALPHA[t - step])
        x = gain * goal
        for _ in range(INVERSION_ROUNDS):
            x = x + gain * (goal - ddim_step(x, denoise(x, t), t, t - step))
    return x


def noise_in(x: Tensor, clean: Tensor, t: Time) -> Tensor:
    """ε."""
    alpha, sigma = noise_levels(t, x)
    return (x - alpha * clean) / sigma


def linear_times(steps: int, last: int) -> list[int]:
    """The times with the noise of steps 0 to `last` of DDPM's linear schedule, cut into `steps`."""
    alphas = (1 - torch.linspace(1e-4, 0.02, 1000, dtype=torch.float64)).cumprod(0).sqrt()
    times = [0]
    for i in range(1, last + 1):
        matched = round(float(alphas[round(1000 * i / steps) - 1].acos()) * 2 * T / torch.pi)
        times.append(min(T - 1, max(times[-1] + 1, matched)))
    return times


def ancestral_step(
    x: Tensor, clean: Tensor, t: int, u: int, noise: Tensor, guidance: Tensor | None = None
) -> Tensor:
    """A draw from Normal(μ + v·guidance, v). At u = 0, v is 0."""
    kept = float(ALPHA[t] / ALPHA[u])
    fresh, ratio = 1 - kept**2, float(SIGMA[u] / SIGMA[t]) ** 2
    mean = (kept * ratio * x).add_(clean, alpha=float(ALPHA[u] / SIGMA[t] ** 2) * fresh)
    if guidance is not None:
        mean.add_(guidance, alpha=fresh * ratio)
    return mean.add_(noise, alpha=(fresh * ratio) ** 0.5)


def ancestral_sample(
    denoise: Denoiser, x: Tensor, times: list[int], noise: Callable[[], Tensor]
) -> Tensor:
    """Unguided, from x at the last of `times` down to the first."""
    for t, u in pairwise(times[::-1]):
        x = ancestral_step(x, denoise(x, t), t, u, noise())
    return x


def distillation_target(teacher: Denoiser, x: Tensor, t: Time, step: int, parts: int = 2) -> Tensor:
    """Eq. 8: the x̂₀ with which one step of `step` lands where the teacher's `parts` steps do."""
    x_u, part = x, step // parts
    for done in range(0, step, part):
        x_u = ddim_step(x_u, teacher(x_u, t - done), t - done, t - done - part)
    a, b = ddim_weights(t, t - step, x)
    return (x_u - a * x) / b
