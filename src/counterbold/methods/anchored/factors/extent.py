"""How far to move the factors, as the model judges it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.methods.space import EditSpace

SEARCHES = 5
BISECTIONS = 7
LONGEST_STRIDE = 1.3  # as a multiple of the extent before

# Moves the points of some rows until their factors have gone so much of the way, (rows,).
Mover = Callable[[Tensor, Tensor, Tensor], Tensor]
Error = Callable[[Tensor, Tensor], Tensor]  # of some rows' logits; it rises along the way


class Edit(NamedTuple):
    """Points, and the model's answers there."""

    z: Tensor
    logits: Tensor

    def where(self, is_kept: Tensor, other: "Edit") -> "Edit":
        """Keep the rows of a mask, and take the rest from another."""
        z = self.z.where(is_kept.view(-1, 1, 1), other.z)
        return Edit(z, self.logits.where(is_kept[:, None], other.logits))


def searched(
    space: EditSpace,
    move: Mover,
    error_of: Error,
    first_logits: Tensor,
    first: Edit,
    tolerance: Tensor,
    limits: tuple[float, float],
) -> Edit:
    """Go more or less of the way than `first` did, by secants, until an error is within tolerance.

    tolerance: (batch,). limits: of the extent, where `first` has 1. Each scan keeps its best point.
    """
    rows = torch.arange(len(space), device=first.z.device)
    best = Edit(first.z.clone(), first.logits.clone())
    at_start, errors = error_of(rows, first_logits), error_of(rows, first.logits)
    least = errors.abs().nan_to_num(torch.inf)
    z, extents = first.z, torch.ones_like(errors)
    for _ in range(SEARCHES):
        gains = errors - at_start[rows]
        strides = (-at_start[rows] / gains).where(gains > 0, LONGEST_STRIDE)
        wanted = (extents * strides.clamp(max=LONGEST_STRIDE)).clamp(*limits)
        goes_on = (errors.abs() > tolerance[rows]) & (wanted != extents)
        rows, z, extents = rows[goes_on], z[goes_on], wanted[goes_on]
        if not len(rows):
            break
        z = move(rows, z, extents)
        logits = space[rows].logits(z)
        errors = error_of(rows, logits)
        is_better = errors.abs() < 0.8 * least[rows]
        better = rows[is_better]
        best.z[better], best.logits[better] = z[is_better], logits[is_better]
        least[better] = errors.abs()[is_better]
    return best


def past_the_boundary(space: EditSpace, end: Tensor, target: Tensor, strength: float) -> Edit:
    """Stop on the way to `end`, a share `strength` of the way from where the decision changes."""

    def at(shares: Tensor) -> Tensor:
        return space.constrain(space.start.lerp(end, shares.view(-1, 1, 1)))

    short, enough = end.new_zeros(len(end)), end.new_ones(len(end))
    for _ in range(BISECTIONS):
        middle = (short + enough) / 2
        has_flipped = space.model.margin(space.logits(at(middle)), target) > 0
        short, enough = short.where(has_flipped, middle), enough.where(~has_flipped, middle)
    z = at(enough + max(strength, 0.02) * (1 - enough))
    return Edit(z, space.logits(z))
