"""Moving factors to their goals together, by Gauss-Newton steps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import dot, unit

STEPS = 8
TOLERANCE = 0.02  # as a share of the scan's longest move
DAMPING = 1e-3  # on squared cosines; a factor that cannot be moved then stays where it is
LEAST_FREE, LEAST_UNHELD = 0.2, 0.85  # shares of a factor's gradient
LONGEST_STEP = 0.4  # RMS in a factor's regions, since a series' features are curved


def values_of(factors: Sequence[Factor], z: Tensor) -> Tensor:
    """Measure the factors in points z, giving (batch, factors)."""
    return torch.stack([factor.value(z) for factor in factors], 1)


def moved(
    space: EditSpace,
    z: Tensor,
    factors: Sequence[Factor],
    goals: Tensor,
    n_held: int = 0,
    steps: int = STEPS,
) -> Tensor:
    """Bring each factor of the points z to its goal. goals: (batch, factors), NaN where free.

    n_held: so many of the last factors are merely held, by changes in the others' elements.
    """
    has_goal = goals.isfinite()
    may_change = torch.zeros_like(z[:, :1], dtype=torch.bool)
    for k, factor in enumerate(factors[: len(factors) - n_held]):
        may_change[..., factor.elements] |= has_goal[:, k, None, None]
    factors = [factor for factor, is_used in zip(factors, has_goal.any(0), strict=True) if is_used]
    if not factors:
        return z
    goals = goals[:, has_goal.any(0)]
    furthest = (goals - values_of(factors, space.start)).nan_to_num().abs().amax(1)
    for _ in range(steps):
        errors = (goals - values_of(factors, z)).nan_to_num()
        is_short = errors.abs().amax(1) > TOLERANCE * furthest
        if not is_short.any():
            break
        step = _step(space, z, factors, errors, goals.isfinite(), may_change)
        z = space.constrain(z + step).where(is_short.view(-1, 1, 1), z)
    return z


def _step(
    space: EditSpace,
    z: Tensor,
    factors: Sequence[Factor],
    errors: Tensor,
    has_goal: Tensor,
    may_change: Tensor,
) -> Tensor:
    """Combine the factors' directions so that, to first order, their errors vanish."""
    wanted = [
        unit(factor.spread_out(factor.direction(z, falls=error < 0), z)) * may_change
        for factor, error in zip(factors, errors.T, strict=True)
    ]
    directions = torch.stack([space.tangent(direction, z) for direction in wanted], 1)
    slopes, lengths = [], []
    for factor in factors:
        gradient = factor.gradient(z)
        slopes.append((directions[..., factor.elements] * gradient[:, None]).sum((2, 3)))
        lengths.append(dot(gradient, gradient).sqrt().flatten().clamp(min=1e-12))
    length = torch.stack(lengths, 1)
    cosines = torch.stack(slopes, 1) / length[..., None]
    cosines = cosines.where(has_goal[:, :, None] & has_goal[:, None], 0)
    normal = cosines.mT @ cosines + DAMPING * torch.eye(len(factors), device=z.device)
    amounts = torch.linalg.solve(normal, cosines.mT @ (errors / length)[..., None])[..., 0]
    if space.kind.has_time:
        sizes = amounts.new_tensor([z.shape[1] * len(factor.elements) for factor in factors])
        excess = amounts.abs() / (LONGEST_STEP * sizes.sqrt())
        amounts = amounts / excess.amax(1, keepdim=True).clamp(min=1)
    return (amounts[..., None, None] * directions).sum(1)


def is_stuck(space: EditSpace, factor: Factor) -> Tensor:
    """Mark the scans (batch,) in which most of a factor is frozen, or marks a held variable."""
    gradient = unit(factor.spread_out(factor.gradient(space.start), space.start))
    free_share = dot(gradient, gradient * space.free).flatten()
    return (free_share < LEAST_FREE) | (space.unheld_share(gradient, space.start) < LEAST_UNHELD)
