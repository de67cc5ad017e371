"""Taking a batch of scans through the three stages of an edit, as far as each needs them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from counterbold.methods.anchored.factors.extent import Edit
from counterbold.methods.anchored.factors.personal import Factors
from counterbold.methods.anchored.group.factor import GroupFactor
from counterbold.methods.anchored.prototypes import Prototypes
from counterbold.methods.anchored.rounds import Rounds
from counterbold.methods.base import Generators
from counterbold.methods.space import EditSpace

UNCHANGED = 1e-3  # standard deviations; z-scoring again rounds the regions that were not edited


@dataclass(frozen=True)
class Stages:
    """All that a fit has learnt about how to edit."""

    factors: Factors | None  # if any are clear
    group: GroupFactor
    prototypes: Prototypes | None  # if the model has no gradient, or its evidence must be placed
    margins: Tensor  # (classes,): the classifier's median margins
    differentiable: bool

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Give the edited points."""
        rounds = self._rounds(space, target, strength, generators)
        first = Edit(space.start, space.start_logits)
        is_undescribed = self._is_undescribed(first, target)
        edit, goes_on, share = first, ~is_undescribed, torch.ones_like(rounds.typical)
        rest = rounds
        if self.factors:
            edit = self.factors.edit(space, first.logits, target, strength, rounds.typical)
            edit = edit.where(~is_undescribed, first)
            before, after = rounds.margin(first), rounds.margin(edit)
            gap = rounds.goal - before
            if self.factors.subgroups.has_several and target.ndim == 1:
                # This person's evidence is gone. The rest of the edit only has to convince.
                rest = replace(rounds, typical=self.factors.credit * rounds.typical / 2)
            share = ((rest.goal - after) / gap).nan_to_num(1).clamp(0, 1)
            goes_on &= after < rest.enough
            if goes_on.any() and self.factors.are_the_evidence and space.kind.has_time:
                edit = _further_in_the_same_regions(rest, edit, goes_on, share)
                goes_on &= rounds.margin(edit) <= 0
        edit = rest.with_group(edit, goes_on, share)
        if not self.differentiable:
            return self._towards_prototypes(rounds, edit)
        if is_undescribed.any():
            edit = rounds.with_model(edit, is_undescribed, self._placed(rounds, is_undescribed))
            is_short = rounds.margin(edit) < rounds.enough
            edit = rounds.with_group(edit, is_undescribed & is_short, share)
        return edit.z

    def alternative(self, space: EditSpace, target: Tensor, strength: float, rank: int) -> Tensor:
        """Go to the rank-th nearest other subgroup of the target class, if there is one."""
        if self.factors is None:
            return space.start
        typical = self._rounds(space, target, strength, ()).typical
        return self.factors.edit(space, space.start_logits, target, strength, typical, rank).z

    def _rounds(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Rounds:
        typical = self.margins.to(target.device)[target] if target.ndim == 1 else target[:, 1]
        return Rounds(self.group, self.differentiable, space, target, strength, typical, generators)

    def _is_undescribed(self, scans: Edit, target: Tensor) -> Tensor:
        """Mark the scans whose class rests on evidence that no factor describes."""
        if target.ndim == 2:
            return torch.zeros(len(target), dtype=torch.bool, device=target.device)
        if self.factors:
            return self.factors.is_undescribed(scans.z, scans.logits)
        return ~self.group.is_heeded_for(scans.logits, target)

    def _placed(self, rounds: Rounds, is_wanted: Tensor) -> Tensor | None:
        """Find the elements (batch, elements) in which each wanted scan has its own evidence."""
        if self.prototypes is None:
            return None
        elements = torch.ones_like(rounds.space.free[:, 0])
        for row in is_wanted.nonzero():
            elements[row] = self.prototypes.own_elements(rounds.space[row], rounds.target[row[0]])
        return elements

    def _towards_prototypes(self, rounds: Rounds, edit: Edit) -> Tensor:
        """Start again with each scan that has not flipped."""
        if self.prototypes is None:
            return edit.z
        # Where the evidence is diffuse such an edit is large, and so it stops sooner.
        is_placed = self.prototypes.searched is not None
        goal = rounds.goal if is_placed or rounds.target.ndim == 2 else rounds.goal / 2
        onwards = rounds.strength if is_placed else 0
        z = edit.z.clone()
        for row in (rounds.margin(edit) <= 0).nonzero():
            scan, target = rounds.space[row], rounds.target[row[0]]
            moved = self.prototypes.approach(scan, target, float(goal[row]), onwards)
            if moved is not None:
                z[row] = moved
        return z


def _further_in_the_same_regions(
    rounds: Rounds, edit: Edit, goes_on: Tensor, share: Tensor
) -> Edit:
    """Go on where the factors were moved, if that flips. The rest may be others' evidence."""
    space = rounds.space
    is_edited = (edit.z - space.start).abs().amax(1, keepdim=True) > UNCHANGED
    within = replace(rounds, space=replace(space, free=space.free & is_edited))
    further = within.with_group(edit, goes_on, share)
    return further.where(rounds.margin(further) > 0, edit)
