"""Small equations that several methods share. Points are (batch, frames, elements)."""

import torch
from torch import Tensor

SOFTNESS = 0.01  # of |x| at zero, so that rounding cannot flip a sign


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((1, 2), keepdim=True)


def newton_step(gradient: Tensor, direction: Tensor, shortfall: Tensor, longest: Tensor) -> Tensor:
    """The move along `direction` that makes up the shortfall (batch,), cut to length `longest`."""
    unit = direction / dot(direction, direction).sqrt().clamp(min=1e-30)
    slope = dot(gradient, unit).clamp(min=1e-30)
    return unit * (shortfall.view(-1, 1, 1) / slope).clamp(-longest, longest)


def soft_abs(x: Tensor) -> Tensor:
    return (x.square() + SOFTNESS**2).sqrt() - SOFTNESS


def soft_sign(x: Tensor) -> Tensor:
    return x * (x.square() + SOFTNESS**2).rsqrt()


def unit(g: Tensor) -> Tensor:
    """Each of a batch at length 1. A saturated model's gradients are too small to square."""
    g = g / g.abs().amax((1, 2), keepdim=True).clamp(min=1e-37)
    return g / torch.linalg.vector_norm(g, dim=(1, 2), keepdim=True).clamp(min=1e-12)


def log_probability(logits: Tensor, target: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, target.clone()[:, None])[:, 0]
