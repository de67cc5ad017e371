"""Saying what an edit did to each factor."""

from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.data.factors import FactorChange
from counterbold.features.bands import band_limits
from counterbold.features.connectivity import from_edges
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.moving import values_of
from counterbold.methods.anchored.factors.personal import Factors
from counterbold.methods.space import EditSpace

LEAST_CHANGE = 0.25  # standard deviations; other edits move a factor about this much in passing
LEAST_OUTSIDE = 0.02  # of an edit's energy; below this, the factors did all the work
INTERVAL, NORMAL_QUANTILE = (0.025, 0.975), 1.96


@dataclass(frozen=True)
class Uncertainty:
    """What describes the factors' edits, beside the factors themselves."""

    centre_errors: Tensor  # (subgroups, factors): standard errors over resampled people
    slopes: Tensor  # (1 + draws, factors): the model's response to a unit; then with other scans
    stability: Tensor  # (factors,)
    repeats: Tensor  # (factors,): the reliability of a deviation from the class; NaN without time


@dataclass(frozen=True)
class Description:
    """The factors' part in one batch of edits."""

    changes: list[list[FactorChange]]
    share: Tensor  # (batch,): of all the factors together, in the model's change of mind


def described(
    factors: Factors, uncertainty: Uncertainty, space: EditSpace, z: Tensor, target: Tensor
) -> Description:
    """Describe the edits that led from the space's scans to the points z."""
    logits = space.start_logits
    source, goal = factors.classes_for(logits, target)
    groups = factors.subgroups.to(z.device)
    offsets = factors.offsets(space.start)
    before, after = values_of(factors.used, space.start), values_of(factors.used, z)
    reached = groups.likeliest(after - offsets, goal, groups.is_goal)
    typical, spread = groups.centres[reached] + offsets, groups.spreads[reached]
    error = NORMAL_QUANTILE * uncertainty.centre_errors.to(z)[reached]
    is_changed = (after - before).abs() > LEAST_CHANGE * spread
    change = (after - before).where(is_changed, 0)

    total = _share_of_all(factors, space, z, is_changed, logits, target)
    effects = uncertainty.slopes.to(z)[:, None] * change.abs()  # (1 + draws, batch, factors)
    shares = total[:, None] * effects / effects.sum(2, keepdim=True).clamp(min=1e-30)
    share_low, share_high = shares.quantile(z.new_tensor(INTERVAL), 0)
    of_group = groups.class_means(goal) - groups.class_means(source)
    personal = (1 - of_group / change).clamp(0, 1).where(is_changed, 0)

    levels = {"value": before, "after": after, "typical": typical}
    levels |= {"typical_low": typical - error, "typical_high": typical + error}
    origin, unit = torch.stack([_units_of(factor, space) for factor in factors.used], 1)
    columns = {name: origin + unit * level for name, level in levels.items()}
    columns |= {"spread": unit * spread}
    columns |= {"share": shares[0], "personal": personal, "is_changed": is_changed}
    columns |= {
        "share_low": share_low.minimum(shares[0]),
        "share_high": share_high.maximum(shares[0]),
    }
    numbers = {name: column.tolist() for name, column in columns.items()}
    repeats, stability = map(_or_none, (uncertainty.repeats, uncertainty.stability))
    changes = [
        [
            FactorChange(
                number=k + 1,
                feature=factor.family,
                regions=_regions_in_order(factor),
                detail=_detail(factor),
                is_group=False,
                repeats=repeats[k],
                stability=stability[k],
                **{name: column[row][k] for name, column in numbers.items()},
            )
            for k, factor in enumerate(factors.used)
        ]
        for row in range(len(space))
    ]
    return Description(changes, total)


def _units_of(factor: Factor, space: EditSpace) -> Tensor:
    """Give the origin and the unit (2,) that turn a value into a map's or a matrix's own units."""
    if space.kind.has_time:
        return space.start.new_tensor([0, 1])
    return torch.stack(space.units)[:, factor.elements] @ factor.loadings.to(space.start)


def _or_none(values: Tensor) -> list[float | None]:
    return [None if value.isnan() else float(value) for value in values]


def _share_of_all(
    factors: Factors,
    space: EditSpace,
    z: Tensor,
    is_changed: Tensor,
    logits: Tensor,
    target: Tensor,
) -> Tensor:
    """Ask the model about the edit in the changed factors' elements alone, where it has more."""
    is_inside = torch.zeros_like(z[:, :1], dtype=torch.bool)
    for k, factor in enumerate(factors.used):
        is_inside[..., factor.elements] |= is_changed[:, k, None, None]
    energy = (z - space.start).square().sum(1, keepdim=True)
    has_more = energy.where(~is_inside, 0).sum((1, 2)) > LEAST_OUTSIDE * energy.sum((1, 2))
    shares = is_changed.any(1).to(z)
    if len(rows := (has_more & is_changed.any(1)).nonzero()[:, 0]):
        scans = space[rows]
        inside = scans.constrain(z.where(is_inside, space.start)[rows])
        answers = logits[rows], scans.logits(inside), scans.logits(z[rows])
        first, partly, last = (space.model.margin(y, target[rows]) for y in answers)
        shares[rows] = ((partly - first) / (last - first)).nan_to_num(0, 0, 0).clamp(0, 1)
    return shares


def _leads(factor: Factor) -> Tensor:
    """Measure how far each region of a factor of lags leads the others."""
    both_ways = from_edges(factor.loadings, len(factor.elements))
    return (both_ways.triu() - both_ways.tril()).sum(1)


def _regions_in_order(factor: Factor) -> tuple[int, ...]:
    if factor.family == "lags":
        return tuple(factor.elements[_leads(factor).argsort(descending=True)].tolist())
    return factor.regions


def _detail(factor: Factor) -> str:
    """Say what the family's name leaves open: who leads, which band, or which way."""
    if factor.by_lag is not None:
        leaders, lag = int((_leads(factor) > 0).sum()), int(factor.by_lag.argmax()) + 1
        return f"positive if the first {leaders} lead; strongest at a lag of {lag}"
    if factor.family not in ("bands", "peaks"):
        return ""
    sizes = factor.loadings.view(-1, len(factor.elements)).sum(1)
    if factor.family == "peaks":
        return "downwards" if sizes.argmax() else ""
    bands = (sizes > sizes.max() / 3).nonzero()[:, 0].tolist()
    low, high = band_limits()[[bands[0], bands[-1] + 1]]
    return f"{low:.2f} to {high:.2f} cycles a frame"
