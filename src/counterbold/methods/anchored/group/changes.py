"""Say what edits did to each part of the group factor, and to the remainder."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from counterbold.data.factors import FactorChange
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.features.connectivity import from_edges
from counterbold.methods.anchored.group.part_search import MOST_REGIONS
from counterbold.methods.anchored.group.parts import Parts
from counterbold.methods.anchored.group.witness import Witness
from counterbold.methods.space import EditSpace

LEAST_CHANGE = 0.1  # of the target class's standard deviation
Z_95 = 1.96


@dataclass(frozen=True)
class Layout:
    """Where the parts lie, which is the same for all scans."""

    places: Tensor  # of the few features that are in any part
    readouts: Tensor  # (parts, those features)
    in_remainder: Tensor  # (features,): 1 for the others, and 0 for those
    regions: list[tuple[int, ...]]  # of each part, and last of the whole

    @classmethod
    def of(cls, witness: Witness, parts: Parts) -> "Layout":
        """Find the parts' features and regions."""
        places = parts.readouts.nonzero()[:, 1].unique()
        regions = [_most_involved(row, len(row)) for row in parts.regions]
        overall = _most_involved(_involvement(witness, parts), MOST_REGIONS)
        in_remainder = torch.ones(parts.readouts.shape[1]).index_fill_(0, places, 0)
        return cls(places, parts.readouts[:, places], in_remainder, [*regions, overall])

    def sums(self, values: Tensor) -> Tensor:
        """Add up (batch, features) in each part, and last in the remainder."""
        in_parts = values[:, self.places] @ (self.readouts != 0).T.float()
        return torch.cat([in_parts, (values @ self.in_remainder)[:, None]], 1)


def factor_changes(
    witness: Witness,
    parts: Parts,
    layout: Layout,
    space: EditSpace,
    edited: Tensor,
    source: Tensor,
    target: Tensor,
    goal: Tensor,
) -> list[list[FactorChange]]:
    """Make a record for each scan and part, and a last one for the remainder.

    edited: points. source, target: classes (batch,).
    goal: (batch,), the typical place on the axis: 1, or wherever a regressor's target lies.
    """
    axis = witness.between(source, target)
    before, after = (axis.features(z.to(axis.weight)) for z in (space.start, edited))
    needs = axis.needs.of(before).cpu() if axis.needs else None
    before, after = before.cpu(), after.cpu()
    weight, source, target, goal = axis.weight.cpu(), source.cpu(), target.cpu(), goal.cpu().float()

    rises = layout.sums((after - before).mul_(weight))
    shares = (rises / rises.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
    ranges = shares[:, :-1] * parts.share_ranges[:, None]
    left_over = shares.sum(1, keepdim=True) - ranges.sum(2, keepdim=True)
    ranges = torch.cat([torch.cat([ranges, left_over], 2).clamp(0, 1), shares[None]])

    personal = torch.zeros_like(shares) if needs is None else _personal(weight, needs, layout)
    offset, scale = _own_units(layout, space)
    way = (goal[:, None] + 1) / 2
    mean = parts.typical[0, source].lerp(parts.typical[0, target], way)
    typical = offset + scale * (parts.typical[:, target] - parts.typical[0, target] + mean)
    axis_spread = witness.spreads[target, source]
    margin = Z_95 * parts.errors[target] * axis_spread

    def with_whole(of_parts: Tensor, of_whole: Tensor) -> Tensor:
        return torch.cat([of_parts, of_whole[:, None]], 1)

    def values(x: Tensor) -> Tensor:
        on_axis = (x * weight).sum(1) + axis.bias.cpu()
        return with_whole(offset + scale * (x[:, layout.places] @ layout.readouts.T), on_axis)

    columns = {
        "value": values(before),
        "after": values(after),
        "typical": with_whole(typical[0], goal),
        "typical_low": with_whole(typical[1], goal - margin),
        "typical_high": with_whole(typical[2], goal + margin),
        "spread": with_whole(scale * parts.spreads[target], axis_spread),
        "share": shares,
        "share_low": ranges.amin(0),
        "share_high": ranges.amax(0),
        "personal": personal,
    }
    has_pattern = space.kind.has_time
    feature = "connections" if parts.in_connections else "pattern" if has_pattern else "activation"
    return [
        _records(
            {name: column[row].tolist() for name, column in columns.items()},
            parts,
            feature,
            layout.regions,
        )
        for row in range(len(space))
    ]


def _personal(weight: Tensor, needs: Tensor, layout: Layout) -> Tensor:
    """The group's move gives each feature the same need. What departs from that is a person's."""
    energy = weight.square()
    usual = (energy * needs).sum(1, keepdim=True) / energy.sum(1, keepdim=True).clamp(min=1e-30)
    of_person = layout.sums((needs - usual).square_().mul_(energy))
    of_group = layout.sums(energy) * usual.square()
    return of_person / (of_person + of_group).clamp(min=1e-30)


def _records(
    columns: dict[str, list[float]], parts: Parts, feature: str, regions: list[tuple[int, ...]]
) -> list[FactorChange]:
    """Make one scan's records from its figures, which have an entry for each."""
    stability = [*parts.stability.tolist(), 1.0]
    records = []
    for i, repeats in enumerate(parts.reliability.tolist()):
        figures: dict[str, Any] = {name: column[i] for name, column in columns.items()}
        change = abs(figures["after"] - figures["value"])
        records.append(
            FactorChange(
                number=i + 1,
                feature=feature,
                regions=regions[i],
                is_group=i == len(parts.readouts),
                repeats=None if math.isnan(repeats) else repeats,
                stability=stability[i],
                is_changed=change > LEAST_CHANGE * figures["spread"],
                **figures,
            )
        )
    return records


def _own_units(layout: Layout, space: EditSpace) -> tuple[Tensor | float, Tensor | float]:
    """Give the offset and scale (parts,) that take a map's or matrix's parts to its own units."""
    if space.kind.has_time:
        return 0.0, 1.0
    mean, std = (values[layout.places] for values in space.units.to(layout.readouts))
    return layout.readouts @ mean, layout.readouts @ std


def _involvement(witness: Witness, parts: Parts) -> Tensor:
    """Sum the witness's squared weights over each region's features, giving (regions,)."""
    axes = witness.model.features.axes
    energy = witness.model.weight.square().sum(1).cpu()
    if not parts.in_connections:
        n_regions = parts.regions.shape[1]
        return energy[: axes.frames * n_regions].view(-1, n_regions).sum(0)
    n_edges = len(edge_regions(axes.regions)[0])
    on_edges = energy[-n_edges:] if axes.frames > 1 else energy[:n_edges]
    return from_edges(on_edges, axes.regions).sum(0)


def _most_involved(involvement: Tensor, most: int) -> tuple[int, ...]:
    count = min(most, int((involvement > 0).sum()))
    return tuple(involvement.topk(count).indices.tolist())
