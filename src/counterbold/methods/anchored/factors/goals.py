"""Where a scan's factors must go: to the nearest subgroup of the target class."""

import torch
from torch import Tensor

from counterbold.methods.anchored.factors.subgroups import Subgroups

DISTINCT = 1.5  # standard deviations between two subgroups, in a factor that must move
ATYPICAL = 3.0  # or between the scan and the target's subgroup
STUCK_COST = 100.0  # of a move that the space does not allow, relative to one that it does


def shifts_for(
    groups: Subgroups,
    values: Tensor,
    source: Tensor,
    target: Tensor,
    reliability: Tensor,
    is_stuck: Tensor,
    rank: int = 0,
    least_extent: float = 0.0,
) -> Tensor:
    """Choose the target's subgroup that takes the least change, or the rank-th after that.

    values, is_stuck: (batch, factors). source, target: (batch,), classes.
    reliability: (factors,), of a scan's deviation from its subgroup.
    least_extent: the share of the way between the subgroups that even a typical scan goes.
    Returns the way there, (batch, factors), with 0 where a factor stays.
    """
    shifts = _shifts(groups, values, groups.likeliest(values, source), reliability, least_extent)
    squares = (shifts / groups.spreads.mean(0)).square()
    costs = squares.where(~is_stuck[:, None], STUCK_COST * squares).sum(2) - groups.sizes.log()
    costs = costs.where((groups.classes == target[:, None]) & groups.is_goal, torch.inf)
    cost, chosen = (column[:, min(rank, costs.shape[1] - 1)] for column in costs.sort(1))
    is_open = cost.isfinite() & (rank < costs.shape[1])
    shifts = shifts[torch.arange(len(values)), chosen]
    return shifts.where(is_open[:, None] & ~is_stuck, 0)


def _shifts(
    groups: Subgroups, values: Tensor, start: Tensor, reliability: Tensor, least_extent: float
) -> Tensor:
    """Find the way from each scan to each subgroup: (batch, subgroups, factors).

    start: (batch,), each scan's own subgroup.
    """
    centre, spread = groups.centres[start, None], groups.spreads[start, None]
    needed = groups.centres - values[:, None]
    between = groups.centres - centre
    is_distinct = (
        between.abs() > DISTINCT * ((spread.square() + groups.spreads.square()) / 2).sqrt()
    )
    is_atypical = needed.abs() > ATYPICAL * groups.spreads

    # How a scan differs from its subgroup steers the edit only as far as that would repeat.
    way = between - reliability * (values[:, None] - centre)
    clear_way = way.where(is_distinct, needed.where(is_atypical, 0))
    weak_way = way.where(way * between > 0, 0)
    way = clear_way.where(clear_way.any(2, keepdim=True), weak_way)
    unit = groups.spreads.mean(0)
    extent = (needed * way / unit**2).sum(2) / (way / unit).square().sum(2).clamp(min=1e-12)
    return way * extent.clamp(min=least_extent)[..., None]
