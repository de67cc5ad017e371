"""The space in which a batch of scans is edited."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.kinds import Kind
from counterbold.data.kinds.constraints import Constraint
from counterbold.data.scan import Scan
from counterbold.data.units import Units
from counterbold.data.windows import cut_windows
from counterbold.methods.marks import HeldMarks, MarkReader, Marks
from counterbold.methods.steps import columns, dot
from counterbold.priors.directions import Preconditioner

Score = Callable[[Tensor], Tensor]  # of a model's logits: (batch, classes) -> (batch,)


@dataclass(frozen=True)
class EditSpace:
    """A batch of scans in standard units, what may change in them, and the model that judges them.

    A point z is (batch, frames, elements) for every kind of scan. A space of one scan takes any
    number of points. Index a space by rows to go on with some of its scans.
    """

    x: Tensor  # the scans' arrays
    start: Tensor  # x, encoded and standardized, with zeros in the gaps
    valid: Tensor  # like `start`: the entries that were measured
    free: Tensor  # like `start`: those that may change
    units: Units
    kind: Kind
    model: Model  # bound to these scans
    standardized: bool  # whether each region of a series stays z-scored
    make_held: Callable[[], HeldMarks] | None = None  # costly, so it waits until it is needed
    memos: Sequence[dict[str, Tensor]] = ()  # by scan: what a method keeps for the scan's retries

    @classmethod
    def of(
        cls,
        scans: Sequence[Scan],
        model: Model,
        units: Units,
        standardized: bool,
        free: Sequence[np.ndarray] | None = None,
        device: torch.device | None = None,
    ) -> "EditSpace":
        """Stack scans of one length. free: a mask like each array; by default all that is valid."""

        def stack(arrays: Sequence[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.stack(arrays)).to(device)

        x = stack([scan.array for scan in scans])
        valid = stack([scan.valid for scan in scans])
        space = cls.from_arrays(x, valid, scans[0].kind, model.bind(scans), units, standardized)
        return space if free is None else replace(space, free=space.kind.encode(stack(free)))

    @classmethod
    def from_arrays(
        cls, x: Tensor, valid: Tensor, kind: Kind, model: Model, units: Units, standardized: bool
    ) -> "EditSpace":
        """Start from a batch of arrays, in which all that is valid is free."""
        units, valid = units.to(x), kind.encode(valid)
        start = units.standardize(kind.encode(x), valid)
        return cls(x, start, valid, valid, units, kind, model, standardized)

    def holding(self, marks: Sequence[Marks]) -> "EditSpace":
        """Narrow the space to the edits that leave these marks as they are."""
        read = MarkReader(marks, self.kind, self.start)
        tangent = partial(self._constraint.tangent, z=self.start)
        make_held = partial(HeldMarks.of, read, self.start, self.valid, tangent)
        return replace(self, make_held=cache(make_held))

    @property
    def held(self) -> HeldMarks | None:
        """What marks the held variables, which no edit may move."""
        return self.make_held() if self.make_held else None

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> "EditSpace":
        if isinstance(rows, Tensor) and _are_all(rows, len(self)):
            return self
        part = self._mapped(lambda batch: batch[rows], self.model.for_rows(rows))
        if make_held := self.make_held:
            part = replace(part, make_held=cache(lambda: make_held()[rows]))
        if self.kind.has_bounds:  # such a constraint is costly to set up
            vars(part)["_constraint"] = self._constraint[rows]
        return part

    @property
    def is_separable(self) -> bool:
        """Whether each element is constrained on its own, so that some can be edited apart."""
        return not self.kind.has_bounds and self.make_held is None

    def in_elements(self, elements: Tensor) -> "EditSpace":
        """Keep some elements of a separable space, to constrain them. It cannot ask the model."""
        x, start, valid, free = (
            columns(batch, elements) for batch in (self._encoded, self.start, self.valid, self.free)
        )
        units = Units(self.units.mean[elements], self.units.std[elements])
        return replace(self, x=x, start=start, valid=valid, free=free, units=units)

    def in_windows(self, window: int) -> "EditSpace":
        """Treat each window of each series as a scan of its own, in which nothing is held."""
        each = len(cut_windows(self.x[:1], window))
        rows = torch.arange(len(self)).repeat_interleave(each)
        return self._mapped(lambda batch: cut_windows(batch, window), self.model.for_rows(rows))

    def _mapped(self, change: Callable[[Tensor], Tensor], model: Model) -> "EditSpace":
        x, start, valid, free = map(change, (self.x, self.start, self.valid, self.free))
        arrays = replace(self, x=x, start=start, valid=valid, free=free)
        return replace(arrays, model=model, make_held=None, memos=())

    @cached_property
    def size(self) -> Tensor:
        """(batch, 1, 1): the length of a move of RMS 1 over the free entries."""
        return self.free.sum((1, 2), keepdim=True).sqrt()

    @cached_property
    def preconditioner(self) -> Preconditioner:
        """For gradients at these scans. It is costly, and serves all the steps of their edits."""
        return Preconditioner(self.start)

    def restore(self, z: Tensor) -> Tensor:
        """Turn points into arrays. An entry that has not moved comes back bit for bit."""
        return self.kind.decode(self._in_own_units(z), self.x)

    def _in_own_units(self, z: Tensor) -> Tensor:
        return self._encoded.addcmul(z - self.start, self.units.std)

    @cached_property
    def _encoded(self) -> Tensor:
        return self.kind.encode(self.x)

    def constrain(self, z: Tensor) -> Tensor:
        """Move points to valid scans of this kind that differ only in the free entries.

        The marks of held variables get their original values back.
        """
        if self.held is None:
            return self._project(z)
        if not self.kind.is_binary:
            return self.held.restore(z, self.start, self._project)
        z = self._project(z)
        flips = (1 - 2 * self._in_own_units(z).round()) / self.units.std
        return self.held.restore_graphs(z, flips.where(self.free, 0))

    def _project(self, z: Tensor) -> Tensor:
        if not self.kind.has_bounds:
            return self._constraint.project(z)
        projected = self._constraint.project(self._in_own_units(z))
        return self.start + (projected - self._encoded) / self.units.std

    def tangent(self, direction: Tensor, z: Tensor) -> Tensor:
        """Keep the part of a direction at z that `constrain` leaves, to first order."""
        direction = self._constraint.tangent(direction, z)
        return direction if self.held is None else self.held.tangent(direction)

    def unheld_share(self, direction: Tensor, z: Tensor) -> Tensor:
        """Say how much of a direction at z the holding leaves: (batch,), from 0 to 1."""
        if self.held is None:
            return direction.new_ones(len(direction))
        direction = self._constraint.tangent(direction, z)
        share = dot(direction, self.held.tangent(direction)) / dot(direction, direction)
        return share.flatten().nan_to_num(1).clamp(0, 1)

    def points(self, arrays: Tensor) -> Tensor:
        """Turn arrays into points, which undoes `restore`."""
        return self.start + (self.kind.encode(arrays) - self._encoded) / self.units.std

    def arrays(self, z: Tensor) -> Tensor:
        """Turn any points into valid arrays."""
        return self.restore(self.constrain(z))

    def constrain_arrays(self, arrays: Tensor) -> Tensor:
        """Apply the constraint to a method's output, in the scans' own units."""
        if self.held is not None:
            arrays = self.arrays(self.points(arrays))
        if self.kind.has_bounds:
            constraint = self._constraint
        else:
            constraint = self.kind.constraint(self._encoded, self.free, self.standardized)
        encoded = self.kind.encode(arrays)
        projected = constraint.project(encoded)
        if self.is_separable:  # z-scoring again would round the regions that were not edited
            is_edited = (encoded - self._encoded).abs_().amax(1, keepdim=True) != 0
            projected = projected.where(is_edited, self._encoded)
        return self.kind.decode(projected, self.x)

    def logits(self, z: Tensor) -> Tensor:
        """Ask the model about points that are already constrained."""
        return self.model.logits(self.restore(z))

    @cached_property
    def start_logits(self) -> Tensor:
        """The model's answers for the scans themselves. Do not change them in place."""
        return self.model.logits(self.x)

    def remember_logits(self, logits: Tensor) -> None:
        """Take the `start_logits` from one who has asked the model already."""
        vars(self)["start_logits"] = logits.to(self.x)

    def gradient(self, score: Callable[..., Tensor], z: Tensor, hidden: bool = False) -> Tensor:
        """∇ of a score of the model's logits at constrained points, along the constraint.

        hidden: give the score the model's hidden features too.
        """
        gradient = self.model.gradient_of(score, self.restore(z), hidden).nan_to_num(0, 0, 0)
        return self.tangent(self.kind.encode_gradient(gradient) * self.units.std, z)

    @cached_property
    def _constraint(self) -> Constraint:
        original = self._encoded if self.kind.has_bounds else self.start
        return self.kind.constraint(original, self.free, self.standardized)


def _are_all(rows: Tensor, count: int) -> bool:
    return rows.dtype == torch.long and rows.tolist() == list(range(count))
