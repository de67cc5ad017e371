"""The group factor, as the rest of the method sees it.

Every step takes a batch of scans (`space`), the points z that their edits have reached, the model's
`logits` there, and their `target`.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.factors import FactorChange
from counterbold.methods.anchored.group.changes import Layout, factor_changes
from counterbold.methods.anchored.group.fitting import Fitter
from counterbold.methods.anchored.group.parts import Parts
from counterbold.methods.anchored.group.walk import Walk
from counterbold.methods.anchored.group.witness import Axis, Witness
from counterbold.methods.space import EditSpace
from counterbold.priors.directions import Directions


@dataclass(frozen=True)
class GroupFactor:
    """One linear direction for each class, along which evidence that is diffuse is moved."""

    witness: Witness
    parts: Parts
    directions: Directions
    slopes: Tensor | None = None  # (classes, edges or elements), as queries of the model gave them

    @classmethod
    def fit(
        cls,
        train: Cohort,
        logits: Tensor,
        model: Model,
        directions: Directions,
        differentiable: bool,
        seed: int,
    ) -> "GroupFactor":
        """Fit the directions to the model's `logits` for the training scans."""
        fitter = Fitter(train, logits, model, directions, differentiable, seed)
        witness, parts, slopes = fitter.fit()
        return cls(
            witness, parts, directions, None if differentiable else slopes[-logits.shape[1] :]
        )

    @property
    def is_heeded(self) -> bool:
        """Whether the model responds to the directions."""
        return bool(self.witness.stride > 0)

    def is_heeded_for(self, logits: Tensor, target: Tensor) -> Tensor:
        """Mark the scans (batch,) that have a direction to which the model responds."""
        return self._axis(logits, target).stride > 0

    @property
    def relevance(self) -> Tensor:
        """(elements,), from 0 to 1: how far the model looks at each, for any class."""
        return self.witness.gates.mean(1).amax(0)

    @property
    def reliability(self) -> float | None:
        """How well a person's deviation in a single feature repeats, if that could be measured."""
        reliability = self.witness.reliability
        return None if reliability is None else float(reliability.max())

    def confined_to(self, is_used: Tensor) -> "GroupFactor":
        """Make a copy that never changes an element outside the mask (elements,)."""
        gates = self.witness.gates.where(is_used, 0)
        return replace(self, witness=replace(self.witness, gates=gates))

    def towards_class(
        self,
        space: EditSpace,
        z: Tensor,
        logits: Tensor,
        target: Tensor,
        strength: float,
        share: Tensor | None = None,
        turn: int = 0,
    ) -> Tensor:
        """Move z by the way from its scan to a typical member of the target class.

        share: (batch,), the part of that way to go. A point with 0 stays as it is.
        turn: from 1 on, go further by a step that grows with each turn instead.
        """
        axis = self._axis(logits, target)
        if turn:
            rise = axis.reach * max(strength, 0.2) / 2 * 1.3**turn
        else:
            reach = axis.reach * strength
            rise = (reach - axis.score(space.start)).clamp(min=reach / 2)
        return self._raise(
            space, z, logits, target, strength, rise if share is None else share * rise
        )

    def towards_value(
        self,
        space: EditSpace,
        z: Tensor,
        logits: Tensor,
        target: Tensor,
        strength: float,
        shortfall: Tensor,
        earlier: tuple[Tensor, Tensor],
    ) -> Tensor:
        """Move a regressor's prediction towards its target by `shortfall` (batch,).

        earlier: the points and their logits before the first such step. How the prediction has
            changed since then says how long this step must be.
        """
        axis = self._axis(logits, target)
        unit = float(self.witness.levels.diff()) / 2
        change = (logits - earlier[1])[:, 0] * (target[:, 0] - logits[:, 0]).sign() / unit
        gain = change / (axis.score(z) - axis.score(earlier[0]))
        rise = shortfall / unit / gain.nan_to_num(1, 1, 1).clamp(0.25, 10)
        return self._raise(space, z, logits, target, strength, rise)

    def with_model(
        self,
        space: EditSpace,
        z: Tensor,
        logits: Tensor,
        target: Tensor,
        strength: float,
        rise: Tensor,
        elements: Tensor | None = None,
    ) -> Tensor:
        """Take one step along the model's own gradient, to raise its margin by `rise` (batch,).

        elements: (batch, elements), a mask of the regions, or a matrix's edges, that may change.
            By default, they are those that the model usually looks at.
        """
        axis = self._axis(logits, target)
        if elements is not None:
            space = replace(space, free=space.free & elements[:, None])
            axis = replace(axis, gate=torch.ones_like(axis.gate))
        margin = partial(space.model.margin, target=target)
        return Walk(space, axis, self.directions, strength).with_model(z, margin, rise)

    def changes(self, space: EditSpace, edited: Tensor, target: Tensor) -> list[list[FactorChange]]:
        """Say what each scan's edit did to each part, and last to the remainder.

        edited: the counterfactuals' arrays. An edited scan's shares have a sum of 1.
        """
        z = space.units.standardize(space.kind.encode(edited), space.valid)
        if len(space.model.classes) == 2:
            source, end, goal = 1 - target, target, torch.ones(len(target))
        else:
            logits = space.start_logits
            (source, end), goal = _classes(logits, target), self._goal(logits, target)
        return factor_changes(self.witness, self.parts, self._layout, space, z, source, end, goal)

    @cached_property
    def _layout(self) -> Layout:
        return Layout.of(self.witness, self.parts)

    def _raise(
        self,
        space: EditSpace,
        z: Tensor,
        logits: Tensor,
        target: Tensor,
        strength: float,
        rise: Tensor,
    ) -> Tensor:
        """Raise each point's score by `rise` (batch,), mostly in the features where it is short."""
        rows = (rise != 0).nonzero()[:, 0]
        if not self.is_heeded or not len(rows):
            return z
        axis = self._axis(logits[rows], target[rows])
        walk = Walk(space[rows], axis, self.directions, strength)
        return z.index_copy(0, rows, walk.with_witness(z[rows], rise[rows].to(z)))

    def _axis(self, logits: Tensor, target: Tensor) -> Axis:
        return self.witness.between(*_classes(logits, target))

    def _goal(self, logits: Tensor, target: Tensor) -> Tensor:
        """Give each target's place on its axis."""
        if target.ndim == 1:
            return torch.ones(len(target), device=target.device)
        low, high = self.witness.levels.tolist()
        upwards = (2 * target[:, 0] - low - high) / (high - low or 1)
        return upwards.where(target[:, 0] > logits[:, 0], -upwards)

    def describe(self) -> dict[str, Any]:
        """Report how good each direction is, as JSON values."""
        quality = self.witness.quality
        by_class = (quality.sum(1) - quality.diagonal()) / (len(quality) - 1)
        qualities = by_class[:1] if len(quality) == 2 else by_class
        reliability = self.reliability
        return {
            "witness_quality": [round(value, 2) for value in qualities.tolist()],
            "witness_heeded": [self.is_heeded] * len(qualities),
            "personal_reliability": None if reliability is None else round(reliability, 2),
        }

    def to_record(self) -> store.Record:
        """Pack the factor under names of its own, to be merged into the method's record."""
        tensors = store.nest("group.witness", self.witness.tensors())
        tensors |= store.nest("group.parts", vars(self.parts))
        if self.slopes is not None:
            tensors["group.slopes"] = self.slopes
        return store.Record({"group": self.witness.model.features.describe()}, tensors)

    @classmethod
    def restore(cls, record: store.Record, directions: Directions) -> "GroupFactor":
        """Load the factor from the method's record, of any format."""
        if record.version == 1:
            witness = Witness.from_format_1(record)
            return cls(witness, Parts.none(witness), directions)
        tensors = store.unnest("group", record.tensors)
        witness = Witness.restore(record.settings["group"], store.unnest("witness", tensors))
        return cls(
            witness, Parts(**store.unnest("parts", tensors)), directions, tensors.get("slopes")
        )


def _classes(logits: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Give each scan's strongest other class and its target class, or a regressor's two."""
    if target.ndim == 2:
        is_rising = (target[:, 0] > logits[:, 0]).long()
        return 1 - is_rising, is_rising
    return logits.scatter(1, target[:, None], -torch.inf).argmax(1), target
