"""Moving a factor in some training scans, to see how the model responds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.data.windows import equal_length_batches, scan_batches
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.moving import STEPS, moved, values_of
from counterbold.methods.space import EditSpace
from counterbold.runtime.forks import count_forks, map_in_forks

SCANS_A_SIDE = 6  # with a high value of the factor, and as many with a low one
EXTREME_SHARE = 0.06  # of the training scans, from which those are taken
MEASURED_VALUES = 1 << 18  # of the scans that are measured at once
KEPT_VALUES = 1 << 25  # of training scans that are kept in standard units between passes


class Move(NamedTuple):
    """A factor was moved in one scan, and the model's answer changed.

    It keeps only the elements that moved, since every candidate has a dozen moves.
    """

    probe: "Probe"
    row: int  # of that scan
    elements: Tensor  # that moved
    values: Tensor  # (1, frames, those elements), at the end
    length: float  # the RMS of the change, over all elements
    change: Tensor  # (outputs,), in the logits
    rise: float  # in the factor

    def start_and_end(self) -> tuple[Tensor, Tensor]:
        """Give the scan's point before and after the move, each (1, frames, elements)."""
        start = self.probe.units.standardize_scan(self.probe.train[self.row])[None].to(self.values)
        return start, start.index_copy(2, self.elements, self.values)

    @property
    def contrast(self) -> Tensor:
        """(outputs,): weights on the logits, whose sum rises along this move."""
        centred = self.change if len(self.change) == 1 else self.change - self.change.mean()
        return F.normalize(centred, dim=0, eps=1e-30)


@dataclass(frozen=True)
class Probe:
    """The training scans, and the model's answers for them."""

    train: Cohort
    logits: Tensor
    model: Model
    units: Units

    def spaces(self, rows: Tensor) -> Iterator[tuple[Tensor, EditSpace]]:
        """Stack the scans of these rows by length; give each batch's rows and space."""
        scans = [self.train[row] for row in rows.tolist()]
        for batch in scan_batches(scans):
            chosen = [scans[i] for i in batch]
            yield rows[batch], EditSpace.of(chosen, self.model, self.units, self.train.standardized)

    def space_of(self, row: int) -> EditSpace:
        """Give one training scan as a space."""
        return EditSpace.of([self.train[row]], self.model, self.units, self.train.standardized)

    def measured(self, measure: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply a function of points to every training scan, giving (scans, ...)."""
        return self.tables([measure])[0]

    def tables(self, measures: Sequence[Callable[[Tensor], Tensor]]) -> list[Tensor]:
        """Do as `measured` does for several functions, in one pass over the scans."""
        batches, kept_points = self._batches, self._kept_points

        def measure_batch(number: int) -> list[Tensor]:
            z = kept_points[number] if kept_points else self._points(batches[number])
            return [measure(z) for measure in measures]

        n_forks = 0  # one measure of a scan is quicker than sending its values back
        if len(measures) > 1:
            n_forks = count_forks(len(batches), len(measures) * self._n_values)
        by_batch = map_in_forks(measure_batch, range(len(batches)), n_forks)
        tables: list[Tensor] = []
        for rows, outcomes in zip(batches, by_batch, strict=True):
            for k, values in enumerate(outcomes):
                if k == len(tables):
                    tables.append(values.new_empty(len(self.train), *values.shape[1:]))
                tables[k][rows] = values
        return tables

    @cached_property
    def _n_values(self) -> int:
        return sum(scan.size for scan in self.train)

    @cached_property
    def _batches(self) -> list[list[int]]:
        """The rows of batches that fit the processor's cache."""
        return list(equal_length_batches([scan.size for scan in self.train], MEASURED_VALUES))

    def _points(self, rows: list[int]) -> Tensor:
        return torch.stack([self.units.standardize_scan(self.train[row]) for row in rows])

    @cached_property
    def _kept_points(self) -> list[Tensor] | None:
        return [*map(self._points, self._batches)] if self._n_values <= KEPT_VALUES else None

    def values(self, factors: Sequence[Factor]) -> Tensor:
        """Measure the factors in every training scan: (scans, factors)."""
        return self.measured(partial(values_of, factors))

    @cached_property
    def classes(self) -> Tensor:
        """(scans,): the model's decisions, or whether a regressor predicts above its median."""
        if self.model.classes:
            return self.logits.argmax(1)
        return (self.logits[:, 0] > self.logits[:, 0].median()).long()

    @property
    def gap(self) -> float:
        """How far the model's answer usually differs between two classes, or high and low scans."""
        if not self.model.classes:
            return 1.6 * float(self.logits.std())
        return 2 * float(self.logits.topk(2).values.diff().abs().median().clamp(min=1e-12))

    def moves(
        self, factor: Factor, values: Tensor, held: Sequence[Factor] = (), other_scans: bool = False
    ) -> list[Move]:
        """Take the factor from high to low in some scans, and from low to high in others.

        values: (scans,). held: other factors, which stay as they are meanwhile.
        other_scans: take a second choice of scans.
        """
        order = values.argsort()
        count = max(2 * SCANS_A_SIDE, round(EXTREME_SHARE * len(values)))
        picks = torch.linspace(1, count, 2 * SCANS_A_SIDE).long()
        picks = picks[int(other_scans) :: 2].clamp(max=len(values) // 3).unique()
        low, high = order[picks], order.flip(0)[picks]
        goal_of = torch.zeros_like(values)
        goal_of[low], goal_of[high] = values[high].mean(), values[low].mean()
        moves = []
        for rows, space in self.spaces(torch.cat([low, high]).unique()):
            # Without time a factor is linear, and further steps would only pay for projections.
            move = partial(moved, space, steps=STEPS if space.kind.has_time else 1)
            goals = values_of([factor, *held], space.start)
            # Halfway too, since a model may treat both extremes alike.
            goals[:, 0] = (goals[:, 0] + goal_of[rows]) / 2
            halfway = move(space.start, [factor, *held], goals)
            goals[:, 0] = goal_of[rows]
            ends = torch.stack([halfway, move(halfway, [factor, *held], goals)])
            changes = torch.stack([space.logits(z) for z in ends]) - self.logits[rows]
            changes = changes.nan_to_num(0, 0, 0)
            for i, best in enumerate(size_of(changes).argmax(0)):
                z = ends[best, i : i + 1]
                rise = float(factor.value(z) - values[rows[i]])
                change = z - space.start[i : i + 1]
                elements = change[0].any(0).nonzero()[:, 0]
                length = float(change.square().mean().sqrt())
                moves.append(
                    Move(
                        self,
                        int(rows[i]),
                        elements,
                        z[..., elements],
                        length,
                        changes[best, i],
                        rise,
                    )
                )
        return moves

    def moves_of_each(self, factors: Sequence[Factor], values: Tensor) -> list[list[Move]]:
        """Do as `moves` does, for each factor. values: (scans, factors)."""

        def without_probe(k: int) -> list[tuple]:
            return [move[1:] for move in self.moves(factors[k], values[:, k])]

        n_values = len(factors) * 4 * SCANS_A_SIDE * self.train[0].size  # twice in each scan
        n_forks = count_forks(len(factors), n_values)
        by_factor = map_in_forks(without_probe, range(len(factors)), n_forks)
        return [[Move(self, *fields) for fields in moves] for moves in by_factor]

    def effect(self, moves: Sequence[Move]) -> float:
        """Average how much the model's answer changed, as a share of its `gap`."""
        return float(size_of(torch.stack([move.change for move in moves])).mean()) / self.gap


def size_of(change: Tensor) -> Tensor:
    """Take the largest change between two classes' logits, or in a regressor's prediction."""
    if change.shape[-1] == 1:
        change = F.pad(change, (0, 1))
    return change.amax(-1) - change.amin(-1)
