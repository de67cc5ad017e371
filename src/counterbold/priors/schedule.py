"""The cosine noise schedule, x_t = α_t x₀ + σ_t ε, and the equations of deterministic sampling.

A time is an int for the whole batch, or a CPU tensor (batch,).
Signals are (batch, frames, regions).
"""

from collections.abc import Callable

import torch
from torch import Tensor

T = 1024
_ANGLES = torch.linspace(0, torch.pi / 2, T + 1, dtype=torch.float64)
ALPHA, SIGMA = _ANGLES.cos(), _ANGLES.sin()

Time = int | Tensor
Denoiser = Callable[[Tensor, Time], Tensor]  # (x_t, t) -> the estimate of x₀


def levels(t: Time, like: Tensor) -> tuple[Tensor, Tensor]:
    """α_t and σ_t, as (batch or 1, 1, 1)."""
    return ALPHA[t].view(-1, 1, 1).to(like), SIGMA[t].view(-1, 1, 1).to(like)


def diffuse(clean: Tensor, noise: Tensor, t: Time) -> Tensor:
    alpha, sigma = levels(t, clean)
    return alpha * clean + sigma * noise


def ddim_weights(t: Time, u: Time, like: Tensor) -> tuple[Tensor, Tensor]:
    """(a, b) of the DDIM step x_u = a x_t + b x̂₀: σ_u/σ_t, and α_u − α_t σ_u/σ_t."""
    a = SIGMA[u] / SIGMA[t]
    b = ALPHA[u] - ALPHA[t] * a
    return a.view(-1, 1, 1).to(like), b.view(-1, 1, 1).to(like)


def ddim_step(x: Tensor, clean: Tensor, t: Time, u: Time) -> Tensor:
    a, b = ddim_weights(t, u, x)
    return a * x + b * clean


def sample(denoise: Denoiser, x: Tensor, start: int, step: int) -> Tensor:
    """Unguided DDIM from x at time `start` to time 0."""
    for t in range(start, 0, -step):
        x = ddim_step(x, denoise(x, t), t, t - step)
    return x


def distillation_target(teacher: Denoiser, x: Tensor, t: Time, step: int) -> Tensor:
    """Eq. 8: the x̂₀ with which one step of `step` lands where the teacher's two half steps do."""
    middle, u = t - step // 2, t - step
    x_middle = ddim_step(x, teacher(x, t), t, middle)
    x_u = ddim_step(x_middle, teacher(x_middle, middle), middle, u)
    a, b = ddim_weights(t, u, x)
    return (x_u - a * x) / b
