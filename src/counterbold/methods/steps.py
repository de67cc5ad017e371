"""Small equations that several methods share. Points are (batch, frames, elements)."""

import torch
from torch import Tensor

SOFTNESS = 0.01  # of |x| at zero, so that rounding cannot flip a sign


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Take the inner product of each pair of points, giving (batch, 1, 1)."""
    return (a * b).sum((1, 2), keepdim=True)


def columns(z: Tensor, elements: Tensor) -> Tensor:
    """Take z[..., elements], in a third of the time."""
    return z.gather(-1, elements.to(z.device).expand(*z.shape[:-1], -1))


def newton_step(gradient: Tensor, direction: Tensor, shortfall: Tensor, longest: Tensor) -> Tensor:
    """Find the move along `direction` that raises a locally linear score by `shortfall`.

    gradient: of the score. shortfall: (batch,). longest: (batch, 1, 1), a cap on the move's length.
    """
    heading = direction / dot(direction, direction).sqrt().clamp(min=1e-30)
    slope = dot(gradient, heading).clamp(min=1e-30)
    return heading * (shortfall.view(-1, 1, 1) / slope).clamp(-longest, longest)


def soft_abs(x: Tensor) -> Tensor:
    """Compute |x| with its corner at zero rounded off."""
    return (x.square() + SOFTNESS**2).sqrt() - SOFTNESS


def soft_sign(x: Tensor) -> Tensor:
    """Compute the derivative of `soft_abs`: a sign that passes smoothly through zero."""
    return x * (x.square() + SOFTNESS**2).rsqrt()


def unit(g: Tensor) -> Tensor:
    """Scale each gradient of a batch to length 1.

    It is first divided by its largest entry, as a saturated model's are too small to square.
    """
    g = g / g.abs().amax((1, 2), keepdim=True).clamp(min=1e-37)
    return g / torch.linalg.vector_norm(g, dim=(1, 2), keepdim=True).clamp(min=1e-12)


def log_probability(logits: Tensor, target: Tensor) -> Tensor:
    """Compute log p(target) as (batch,), from logits (batch, classes) and classes (batch,)."""
    return logits.log_softmax(1).gather(1, target.clone()[:, None])[:, 0]
