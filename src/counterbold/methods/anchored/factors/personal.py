"""The factors that a model uses, and the edit that takes a scan's factors to the target class."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.features.connectivity import unit_columns
from counterbold.methods.anchored.factors.extent import Edit, Mover, past_the_boundary, searched
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.goals import shifts_for
from counterbold.methods.anchored.factors.moving import is_stuck, moved, values_of
from counterbold.methods.anchored.factors.shapes import largest_burst
from counterbold.methods.anchored.factors.subgroups import Subgroups
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import columns

FEWEST_OUTSIDE = 8  # elements, to measure a scan's overall level on
PULL = 0.7  # towards the typical margin; the rest is the person's ordinary variation
LEAST_MARGIN = 0.3  # to aim for, as a share of the typical one
CLASS_LIMITS, VALUE_LIMITS = (0.7, 2.0), (0.0, 4.0)  # of the extent of an edit


@dataclass(frozen=True)
class Factors:
    """The factors of one fit. A regressor has two classes here: its low and high predictions."""

    used: list[Factor]
    held: list[Factor]  # evidence that the model ignores, and that would move with the used
    subgroups: Subgroups  # of the adjusted values
    level_slopes: Tensor  # (factors,): how each follows a scan's overall level
    reliability: Tensor  # (factors,): of a scan's deviation from its subgroup
    fidelity: float  # from 0 to 1: how far the model's margin follows the factors in a subgroup
    explained: float = 1.0  # the share of the model's gap between the classes that they close

    @property
    def credit(self) -> float:
        """The share of the typical margin to expect, since a model is less sure of new scans."""
        return min(1.0, max(self.explained, 0.2))

    @property
    def are_the_evidence(self) -> bool:
        """Whether they are most of what the model goes by."""
        return self.explained >= 0.5

    def offsets(self, z: Tensor) -> Tensor:
        """Say how much of each value the scan's overall level explains: (batch, factors)."""
        return overall_level(self.used, z)[:, None] * self.level_slopes.to(z)

    @staticmethod
    def classes_for(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Give the class that each scan leaves, and the one that it goes to."""
        if target.ndim == 1:
            return logits.argmax(1), target
        rises = (target[:, 0] > logits[:, 0]).long()
        return 1 - rises, rises

    def is_undescribed(self, z: Tensor, logits: Tensor) -> Tensor:
        """Mark the scans (batch,) whose class rests on evidence that no factor describes."""
        groups = self.subgroups.to(z.device)
        if not groups.is_undescribed.any():
            return z.new_zeros(len(z), dtype=torch.bool)
        values = values_of(self.used, z) - self.offsets(z)
        return groups.is_undescribed[groups.likeliest(values, logits.argmax(1))]

    def shifts(self, space: EditSpace, logits: Tensor, target: Tensor, rank: int = 0) -> Tensor:
        """Say how far each factor must move. rank: of the subgroup, 0 for the nearest."""
        z = space.start
        return shifts_for(
            self.subgroups.to(z.device),
            values_of(self.used, z) - self.offsets(z),
            *self.classes_for(logits, target),
            self.reliability.to(z),
            torch.stack([is_stuck(space, factor) for factor in self.used], 1),
            rank,
            least_extent=0.25 if target.ndim == 2 else 0.0,
        )

    def shifted(self, space: EditSpace, z: Tensor, shifts: Tensor) -> Tensor:
        """Go on from z until the scans' factors have moved by `shifts`; those with 0 are free."""
        factors = [*self.used, *self.held]
        changes = F.pad(shifts.where(shifts != 0, torch.nan), (0, len(self.held)))
        goals = values_of(factors, space.start) + changes
        for k, factor in enumerate(self.used):
            if factor.family == "peaks" and (falls := shifts[:, k] < 0).any():
                z = _without_burst(space, z, factor, falls)
                goals[:, k] = goals[:, k].where(~falls, goals[:, k].minimum(factor.value(z)))
        return moved(space, z, factors, goals, len(self.held))

    def edit(
        self,
        space: EditSpace,
        logits: Tensor,
        target: Tensor,
        strength: float,
        typical: Tensor,
        rank: int = 0,
    ) -> Edit:
        """Move the factors to the target. typical: (batch,), the margin of its typical member."""
        shifts = self.shifts(space, logits, target, rank)
        if not shifts.any():
            return Edit(space.start, logits)
        if target.ndim == 1:
            shifts = shifts * (1 + max(1, strength)) / 2
        z = self.shifted(space, space.start, shifts)
        first = Edit(z, space.logits(z))

        def move(rows: Tensor, z: Tensor, extents: Tensor) -> Tensor:
            return self.shifted(space[rows], z, extents[:, None] * shifts[rows])

        if target.ndim == 2:
            return _landed(space, move, logits, first, target, strength)
        margin = space.model.margin(first.logits, target)
        goal = margin.lerp(typical, PULL * self.fidelity if strength <= 1 else 0.0)
        goal = goal.maximum(LEAST_MARGIN * self.credit * typical)

        def error_of(rows: Tensor, logits: Tensor) -> Tensor:
            excess = space.model.margin(logits, target[rows]) - goal[rows]
            return excess if self.fidelity else excess.clamp(max=0)

        edit = searched(space, move, error_of, logits, first, 0.08 * typical, CLASS_LIMITS)
        return past_the_boundary(space, edit.z, target, strength) if strength < 1 else edit

    def to_record(self) -> store.Record:
        """Pack the factors, which hold nothing of any one person."""
        tensors = store.nest("subgroups", vars(self.subgroups))
        tensors |= {"level_slopes": self.level_slopes, "reliability": self.reliability}
        settings = {"fidelity": self.fidelity, "explained": self.explained}
        records = {}
        for name in ("used", "held"):
            parts = [factor.to_record() for factor in getattr(self, name)]
            records[name] = [part.settings for part in parts]
            for k, part in enumerate(parts):
                tensors |= store.nest(f"{name}.{k}", part.tensors)
        return store.Record(settings | records, tensors)

    @classmethod
    def from_record(cls, record: store.Record) -> "Factors":
        """Load what `to_record` packed."""
        settings, tensors = record.settings, record.tensors
        used, held = (
            [
                Factor.from_record(store.Record(part, store.unnest(f"{name}.{k}", tensors)))
                for k, part in enumerate(settings[name])
            ]
            for name in ("used", "held")
        )
        subgroups = Subgroups(**store.unnest("subgroups", tensors))
        arrays = tensors["level_slopes"], tensors["reliability"]
        return cls(used, held, subgroups, *arrays, settings["fidelity"], settings["explained"])


def _without_burst(space: EditSpace, z: Tensor, factor: Factor, falls: Tensor) -> Tensor:
    """Take the whole burst out of the scans whose peak must fall: a clipped one is still one."""
    x = space.start[..., factor.elements]
    calm = x - largest_burst(x, factor.gradient(space.start))
    edited = space.constrain(z.index_copy(2, factor.elements.to(z.device), calm))
    return edited.where(falls.view(-1, 1, 1), z)


def _landed(
    space: EditSpace, move: Mover, logits: Tensor, first: Edit, target: Tensor, strength: float
) -> Edit:
    """Bring a regressor's prediction to its target, or leave the scan if that is no nearer."""
    value, tolerance = target.unbind(1)
    side = (value - logits[:, 0]).sign()
    goal = value - side * tolerance * (1 - min(1, max(strength, 0.1)))

    def error_of(rows: Tensor, logits: Tensor) -> Tensor:
        return side[rows] * (logits[:, 0] - goal[rows])

    edit = searched(space, move, error_of, logits, first, tolerance / 20, VALUE_LIMITS)
    is_nearer = (edit.logits[:, 0] - goal).abs() < (logits[:, 0] - goal).abs()
    return edit.where(is_nearer, Edit(space.start, logits))


def overall_level(factors: Sequence[Factor], z: Tensor) -> Tensor:
    """Take a series' mean correlation, or else the mean value, outside all factors: (batch,)."""
    is_outside = torch.ones(z.shape[2], dtype=torch.bool)
    is_outside[torch.cat([factor.elements for factor in factors])] = False
    x = columns(z, is_outside.nonzero()[:, 0])
    if x.shape[2] < FEWEST_OUTSIDE:
        return z.new_zeros(len(z))
    if not factors[0].kind.has_time:
        return x.mean((1, 2))
    return unit_columns(x).mean(2).square().sum(1)
