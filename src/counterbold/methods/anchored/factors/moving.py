"""Moving factors to their goals together, by Gauss-Newton steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import columns, dot, unit

STEPS = 8
TOLERANCE = 0.02  # as a share of the scan's longest move
DAMPING = 1e-3  # on squared cosines; a factor that cannot be moved then stays where it is
LEAST_FREE, LEAST_UNHELD = 0.2, 0.85  # shares of a factor's gradient
LONGEST_STEP = 0.4  # RMS in a factor's regions, since a series' features are curved


def values_of(factors: Sequence[Factor], z: Tensor) -> Tensor:
    """Measure the factors in points z, giving (batch, factors)."""
    return torch.stack([factor.value(z) for factor in factors], 1)


@dataclass(frozen=True)
class Subspace:
    """The elements that some factors read, or all of them where the constraint ties them up."""

    space: EditSpace  # of those elements
    elements: Tensor  # in rising order

    @classmethod
    def of(cls, space: EditSpace, factors: Sequence[Factor]) -> "Subspace":
        """Narrow a space to the factors' elements, if it allows that."""
        device = space.start.device
        if not space.is_separable:
            return cls(space, torch.arange(space.start.shape[2], device=device))
        elements = torch.cat([factor.elements for factor in factors]).unique().to(device)
        return cls(space.in_elements(elements), elements)

    def places_of(self, factor: Factor) -> Tensor:
        """Find a factor's elements among these."""
        return torch.searchsorted(self.elements, factor.elements.to(self.elements.device))

    def spread_out(self, factor: Factor, change: Tensor) -> Tensor:
        """Give a factor's gradient or direction all these elements, with zeros in the others."""
        zeros = change.new_zeros(*change.shape[:2], len(self.elements))
        return zeros.index_copy_(2, self.places_of(factor), change)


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
    subspace = Subspace.of(space, factors)
    may_change = columns(may_change, subspace.elements)
    is_constrained = may_change | (not space.is_separable)  # the rest must not even be rounded
    furthest = (goals - values_of(factors, space.start)).nan_to_num().abs().amax(1)
    for _ in range(steps):
        values, gradients = zip(*(factor.linearised(z) for factor in factors), strict=True)
        errors = (goals - torch.stack(values, 1)).nan_to_num()
        is_short = errors.abs().amax(1) > TOLERANCE * furthest
        if not is_short.any():
            break
        point = columns(z, subspace.elements)
        step = _step(subspace, z, factors, gradients, errors, goals.isfinite(), may_change.to(z))
        stepped = subspace.space.constrain(point + step)
        stepped = stepped.where(is_short.view(-1, 1, 1) & is_constrained, point)
        z = z.index_copy(2, subspace.elements, stepped)
    return z


def _step(
    subspace: Subspace,
    z: Tensor,
    factors: Sequence[Factor],
    gradients: Sequence[Tensor],
    errors: Tensor,
    has_goal: Tensor,
    may_change: Tensor,
) -> Tensor:
    """Combine the factors' directions so that, to first order, their errors vanish."""
    space, point = subspace.space, columns(z, subspace.elements)
    wanted = [
        subspace.spread_out(factor, unit(factor.direction(z, error < 0, gradient))) * may_change
        for factor, error, gradient in zip(factors, errors.T, gradients, strict=True)
    ]
    directions = torch.stack([space.tangent(direction, point) for direction in wanted], 1)
    slopes, lengths = [], []
    for factor, gradient in zip(factors, gradients, strict=True):
        in_factor = columns(directions, subspace.places_of(factor))
        slopes.append((in_factor * gradient[:, None]).sum((2, 3)))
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
    subspace = Subspace.of(space, [factor])
    gradient = subspace.spread_out(factor, unit(factor.gradient(space.start)))
    space = subspace.space
    free_share = dot(gradient, gradient * space.free).flatten()
    return (free_share < LEAST_FREE) | (space.unheld_share(gradient, space.start) < LEAST_UNHELD)
