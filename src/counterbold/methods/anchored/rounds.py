"""What the factors leave: rounds along the group factor, and then along the model's gradient."""

from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.methods.anchored.factors.extent import Edit
from counterbold.methods.anchored.group.factor import GroupFactor
from counterbold.methods.anchored.landing import land
from counterbold.methods.base import Generators
from counterbold.methods.space import EditSpace

ROUNDS = 8  # of further steps, for scans whose margin is still too small
OVERSHOOT_FROM = 3  # the round from which steps along the gradient overshoot
GROUP_ROUNDS = 4  # the most rounds for a classifier without a gradient
NEAR = 0.12  # how near to its goal a margin must come where the model alone leads, as a share


@dataclass(frozen=True)
class Rounds:
    """Steps for one batch of scans, until the model is convinced of each."""

    group: GroupFactor
    differentiable: bool
    space: EditSpace
    target: Tensor
    strength: float
    typical: Tensor  # (batch,): the margin of a typical member of the target, or the tolerance
    generators: Generators

    def margin(self, edit: Edit) -> Tensor:
        """Say how far each scan is past its target."""
        return self.space.model.margin(edit.logits, self.target)

    @property
    def goal(self) -> Tensor:
        """The margin of a complete edit at this strength."""
        share = max(self.strength, 0.02)
        return self.typical * (share if self._has_classes else min(share, 1))

    @property
    def enough(self) -> Tensor:
        """The margin at which an edit may stop, if something else says that it is complete."""
        if not self._has_classes:
            return self.goal / 2
        return self.goal / (4 if self.differentiable else 2000)

    def with_group(self, edit: Edit, goes_on: Tensor, share: Tensor) -> Edit:
        """Go on with the scans of a mask. share: (batch,), of the group factor's usual move."""
        space, target, model = self.space, self.target, self.space.model
        z, logits = edit.z.clone(), edit.logits.clone()
        aim = self.goal / 2 if self._has_classes else self.goal
        needs_landing = space.kind.is_binary and not self._has_classes
        visited, pending = [edit.z], goes_on.nonzero()[:, 0]
        for turn in range(self._most_rounds + 1):
            if not len(pending):
                break
            margin = model.margin(logits, target)
            by_model = self._model_leads(turn, logits[pending], target[pending])
            if len(rows := pending[by_model]):
                rise = aim - margin + self._overshoot(turn, margin)
                scans = space[rows], z[rows], logits[rows], target[rows]
                z[rows] = self.group.with_model(*scans, self.strength, rise[rows])
            if len(rows := pending[~by_model]):
                scans = space[rows], z[rows], logits[rows], target[rows]
                if self._has_classes:
                    z[rows] = self.group.towards_class(*scans, self.strength, share[rows], turn)
                else:
                    shortfall, earlier = (aim - margin)[rows], (edit.z[rows], edit.logits[rows])
                    z[rows] = self.group.towards_value(*scans, self.strength, shortfall, earlier)
            if needs_landing:
                visited.append(z.clone())
            logits[pending] = space[pending].logits(z[pending])
            pending = pending[(model.margin(logits, target) < self.enough)[pending]]
        if needs_landing:
            for row in pending[(model.margin(logits, target) < 0)[pending]]:
                points = torch.stack([batch[row] for batch in visited])
                z[row] = land(space[row[None]], points, target[row], self.generators[row])
                logits[row] = space[row[None]].logits(z[row, None])[0]
        return Edit(z, logits)

    def with_model(self, edit: Edit, goes_on: Tensor, elements: Tensor | None) -> Edit:
        """Follow the gradient alone to a typical margin, since nothing else says where to stop.

        elements: (batch, elements), a mask of those that may change.
        """
        space, target, model = self.space, self.target, self.space.model
        z, logits = edit.z.clone(), edit.logits.clone()
        for turn in range(ROUNDS + 1):
            margin = model.margin(logits, target)
            rise = self.goal - margin
            is_short = rise > NEAR * self.goal
            is_past = (-rise > NEAR * self.typical) & (0 < turn < OVERSHOOT_FROM)
            if not len(rows := (goes_on & (is_short | is_past)).nonzero()[:, 0]):
                break
            rise = rise + self._overshoot(turn, margin)
            scans = space[rows], z[rows], logits[rows], target[rows]
            mask = None if elements is None else elements[rows]
            z[rows] = self.group.with_model(*scans, self.strength, rise[rows], mask)
            logits[rows] = space[rows].logits(z[rows])
        return Edit(z, logits)

    @property
    def _has_classes(self) -> bool:
        return self.target.ndim == 1

    @property
    def _most_rounds(self) -> int:
        """Without a gradient, a group factor that has not worked makes way for the prototypes."""
        if self.differentiable or (self.group.is_heeded and not self._has_classes):
            return ROUNDS
        return GROUP_ROUNDS if self.group.is_heeded else -1

    def _overshoot(self, turn: int, margin: Tensor) -> Tensor | float:
        """Aim further each round for a scan that has not flipped.

        A model with a tuned threshold hides how far from the boundary such a scan is.
        """
        if not self._has_classes or turn < OVERSHOOT_FROM:
            return 0.0
        return torch.where(margin > 0, 0, self.typical * 2.0 ** (turn - OVERSHOOT_FROM) / 8)

    def _model_leads(self, turn: int, logits: Tensor, target: Tensor) -> Tensor:
        """Mark the scans that follow the model's gradient this round, and not the group factor.

        A regressor must land on a value, so the group factor gets several rounds to find it.
        """
        patience = 1 if self._has_classes else ROUNDS // 2
        is_ignored = ~self.group.is_heeded_for(logits, target)
        return (is_ignored | (turn >= patience)) & self.differentiable
