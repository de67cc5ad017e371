"""The group factor, as the rest of the method sees it.

Every step takes a batch of scans (`space`), the points z that their edits have reached, the model's
`logits` there, and their `target`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.methods.anchored.group.fitting import Fitter, Pair
from counterbold.methods.anchored.group.walk import Walk
from counterbold.methods.anchored.group.witness import Witness
from counterbold.methods.space import EditSpace
from counterbold.priors.directions import Directions
from counterbold.runtime.progress import progress


class Reading(NamedTuple):
    """Where scans stand on the group factor, which rises towards their target."""

    value: Tensor  # (batch,)
    typical: Tensor  # (batch,): the target class's mean, or a regressor's target
    spread: Tensor  # (batch,): the standard deviation around it
    involvement: Tensor  # (batch, elements), from 0 to 1


@dataclass(frozen=True)
class GroupFactor:
    """Linear directions between the classes, along which evidence that is diffuse is moved."""

    witnesses: dict[Pair, Witness]
    directions: Directions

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
        fitter = Fitter(model, directions, differentiable)
        pairs = list(combinations(range(len(model.classes)), 2)) or [(0, 0)]
        witnesses = {}
        with progress("Fitting the group factor", len(pairs)) as advance:
            for pair in pairs:
                witnesses[pair] = fitter.fit_pair(train, logits, pair, seed)
                advance(1)
        return cls(witnesses, directions)

    @property
    def is_heeded(self) -> bool:
        """Whether the model responds to any of the directions."""
        return any(witness.stride for witness in self.witnesses.values())

    def is_heeded_for(self, logits: Tensor, target: Tensor) -> Tensor:
        """Mark the scans (batch,) for whose direction the model responds. No step moves others."""
        is_heeded = torch.zeros(len(logits), dtype=torch.bool, device=logits.device)
        for rows, witness, _ in self._witnesses_for(logits, target):
            is_heeded[rows] = witness.stride > 0
        return is_heeded

    @property
    def relevance(self) -> Tensor:
        """(elements,), from 0 to 1: how far the model looks at each, for any class."""
        return torch.stack([witness.gate.mean(0) for witness in self.witnesses.values()]).amax(0)

    def confined_to(self, is_used: Tensor) -> "GroupFactor":
        """Make a copy that never changes an element outside the mask (elements,)."""
        witnesses = {
            pair: replace(witness, gate=witness.gate.where(is_used, 0))
            for pair, witness in self.witnesses.items()
        }
        return replace(self, witnesses=witnesses)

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
        share = z.new_ones(len(z)) if share is None else share
        moved = z.clone()
        for rows, witness, side in self._witnesses_for(logits, target, share > 0):
            walk = Walk(space[rows], witness, self.directions, strength)
            if turn:
                rise = torch.full_like(side, witness.reach * max(strength, 0.2) / 2 * 1.3**turn)
            else:
                reach = witness.reach * strength
                rise = (reach - side * witness.score(space.start[rows])).clamp(min=reach / 2)
            moved[rows] = walk.with_witness(z[rows], side * share[rows] * rise)
        return moved

    def towards_value(
        self,
        space: EditSpace,
        z: Tensor,
        logits: Tensor,
        target: Tensor,
        strength: float,
        shortfall: Tensor,
        earlier: tuple[Tensor, Tensor],
        share: Tensor | None = None,
    ) -> Tensor:
        """Move a regressor's prediction towards its target by `share` of `shortfall` (batch,).

        earlier: the points and their logits before the first such step. How the prediction has
            changed since then says how long this step must be.
        """
        share = z.new_ones(len(z)) if share is None else share
        moved = z.clone()
        for rows, witness, side in self._witnesses_for(logits, target, share > 0):
            change = (logits - earlier[1])[rows, 0]
            gain = change / (witness.score(z[rows]) - witness.score(earlier[0][rows]))
            rise = (share * shortfall)[rows] / gain.nan_to_num(1, 1, 1).clamp(0.25, 10)
            walk = Walk(space[rows], witness, self.directions, strength)
            moved[rows] = walk.with_witness(z[rows], side * rise)
        return moved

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
        moved = z.clone()
        for rows, witness, _ in self._witnesses_for(logits, target):
            scans = space[rows]
            if elements is not None:
                scans = replace(scans, free=scans.free & elements[rows, None])
                witness = replace(witness, gate=torch.ones_like(witness.gate))
            margin = partial(scans.model.margin, target=target[rows])
            walk = Walk(scans, witness, self.directions, strength)
            moved[rows] = walk.with_model(z[rows], margin, rise[rows])
        return moved

    def read(self, z: Tensor, logits: Tensor, target: Tensor) -> Reading:
        """Place points z on the direction to their target. logits: of the unedited scans."""
        value, typical, spread = z.new_zeros(3, len(z))
        involvement = z.new_zeros(len(z), z.shape[2])
        for rows, witness, side in self._witnesses_for(logits, target):
            is_regressor = target.ndim == 2
            value[rows] = witness.score(z[rows]) * (1 if is_regressor else side)
            typical[rows] = target[rows, 0].to(z) if is_regressor else 1
            spread[rows] = max(0, 1 / max(witness.quality, 0.1) ** 2 - 1) ** 0.5
            involvement[rows] = witness.gate.mean(0).to(z)
        return Reading(value, typical, spread, involvement)

    def _witnesses_for(
        self, logits: Tensor, target: Tensor, is_wanted: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Witness, Tensor]]:
        """Group the scans by the witness between their target and the strongest other class.

        Each group is a mask of rows, its witness, and the sign in which that witness must move.
        """
        if is_wanted is None:
            is_wanted = torch.ones(len(logits), dtype=torch.bool, device=logits.device)
        if target.ndim == 2:
            if is_wanted.any():
                side = (target[:, 0] - logits[:, 0]).sign()
                yield is_wanted, self.witnesses[0, 0], side[is_wanted]
            return
        rival = logits.scatter(1, target[:, None], -torch.inf).argmax(1)
        for pair, witness in self.witnesses.items():
            in_pair = (rival.minimum(target) == pair[0]) & (rival.maximum(target) == pair[1])
            if (rows := in_pair & is_wanted).any():
                yield rows, witness, (target - rival)[rows].sign().to(logits)

    def describe(self) -> dict[str, Any]:
        """Report how good each direction is, as JSON values."""
        witnesses = self.witnesses.values()
        return {
            "witness_quality": [round(witness.quality, 2) for witness in witnesses],
            "witness_heeded": [bool(witness.stride) for witness in witnesses],
        }

    def to_record(self) -> store.Record:
        """Pack the factor under names of its own, to be merged into the method's record."""
        tensors: dict[str, Tensor] = {}
        for (lower, upper), witness in self.witnesses.items():
            tensors |= store.nest(f"witness.{lower}.{upper}", witness.tensors())
        features = [witness.model.features.describe() for witness in self.witnesses.values()]
        return store.Record({"witnesses": features, "pairs": list(self.witnesses)}, tensors)

    @classmethod
    def restore(cls, record: store.Record, directions: Directions) -> "GroupFactor":
        """Load the factor from the method's record, of any format."""
        pairs = record.settings["pairs"]
        features = record.settings["witnesses"] if record.version > 1 else [None] * len(pairs)
        witnesses = {
            (a, b): Witness.restored(settings, store.unnest(f"witness.{a}.{b}", record.tensors))
            for (a, b), settings in zip(pairs, features, strict=True)
        }
        return cls(witnesses, directions)
