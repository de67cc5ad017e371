"""Which factors a model uses: move each in some training scans, and see whether it responds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import copysign
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.data.windows import equal_length_batches
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.moving import moved, values_of
from counterbold.methods.space import EditSpace

SCANS_A_SIDE = 6  # with a high value of the factor, and as many with a low one
EXTREME_SHARE = 0.12  # of the training scans, from which those are taken
BATCH_FRAMES = 4096
LEAST_EFFECT = 0.15  # as a share of the model's gap between the classes
LEAST_RELATIVE_EFFECT = 0.2  # as a share of the strongest factor's
SAME_SCANS = 0.5  # the correlation of two factors that may have one cause
CARRIER_EFFECT = 0.6  # the least effect of a factor that stands for another, relative to that one's
CARRIED = 0.3  # the share of its own move that a factor then makes with the other's


class Move(NamedTuple):
    """A factor was moved in one scan, and the model's answer changed."""

    space: EditSpace  # of that scan
    end: Tensor  # (1, frames, elements)
    change: Tensor  # (outputs,), in the logits
    rise: float  # in the factor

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
        for batch in equal_length_batches([scan.cost for scan in scans], BATCH_FRAMES):
            chosen = [scans[i] for i in batch]
            yield rows[batch], EditSpace.of(chosen, self.model, self.units, self.train.standardized)

    def values(self, factors: Sequence[Factor]) -> Tensor:
        """Measure the factors in every training scan: (scans, factors)."""
        values = torch.empty(len(self.train), len(factors))
        for rows, space in self.spaces(torch.arange(len(self.train))):
            values[rows] = values_of(factors, space.start)
        return values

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
        count = max(2, round(EXTREME_SHARE * len(values)))
        picks = torch.linspace(count / 4, max(count, 2 * SCANS_A_SIDE), 2 * SCANS_A_SIDE).long()
        picks = picks[int(other_scans) :: 2].clamp(max=len(values) // 3).unique()
        low, high = order[picks], order.flip(0)[picks]
        goal_of = torch.zeros_like(values)
        goal_of[low], goal_of[high] = values[high].mean(), values[low].mean()
        moves = []
        for rows, space in self.spaces(torch.cat([low, high]).unique()):
            goals = values_of([factor, *held], space.start)
            goals[:, 0] = goal_of[rows]
            end = moved(space, space.start, [factor, *held], goals)
            # Halfway too, since a model may treat both extremes alike.
            ends = torch.stack([space.constrain((space.start + end) / 2), end])
            changes = torch.stack([space.logits(z) for z in ends]) - self.logits[rows]
            changes = changes.nan_to_num(0, 0, 0)
            for i, best in enumerate(size_of(changes).argmax(0)):
                z = ends[best, i : i + 1]
                rise = float(factor.value(z) - values[rows[i]])
                moves.append(Move(space[i : i + 1], z, changes[best, i], rise))
        return moves

    def effect(self, moves: Sequence[Move]) -> float:
        """Average how much the model's answer changed, as a share of its `gap`."""
        return float(size_of(torch.stack([move.change for move in moves])).mean()) / self.gap


def size_of(change: Tensor) -> Tensor:
    """Take the largest change between two classes' logits, or in a regressor's prediction."""
    if change.shape[-1] == 1:
        change = F.pad(change, (0, 1))
    return change.amax(-1) - change.amin(-1)


class Responses(NamedTuple):
    """Factors by their position. Those in neither list merely move with used ones."""

    used: dict[int, list[Move]]
    ignored: list[int]


def responses_to(
    probe: Probe, factors: Sequence[Factor], values: Tensor, separations: Sequence[float]
) -> Responses:
    """Find the factors that the model responds to. values: (scans, factors).

    Factors in the same regions move with each other. One counts only if it does not simply
    follow one that divides the scans more sharply, and if the model still responds to it while
    the others are held.
    """
    moves = {k: probe.moves(factor, values[:, k]) for k, factor in enumerate(factors)}
    effects = {k: probe.effect(moves[k]) for k in moves}
    least = max(LEAST_EFFECT, LEAST_RELATIVE_EFFECT * min(1, max(effects.values())))
    used = [k for k in moves if effects[k] >= least]
    for k in sorted(used, key=separations.__getitem__):
        carriers = [j for j in _overlapping(factors, k, used) if separations[j] > separations[k]]
        carriers = [j for j in carriers if effects[j] > CARRIER_EFFECT * effects[k]]
        if any(_carries(moves[j], factors[k], moves[k], values[:, [j, k]]) for j in carriers):
            used.remove(k)
    for k in sorted(used, key=lambda k: effects[k] / _length(moves[k])):
        if held := [factors[j] for j in _overlapping(factors, k, used)]:
            alone = probe.effect(probe.moves(factors[k], values[:, k], held))
            if alone < max(least, effects[k] / 3):
                used.remove(k)
    return Responses({k: moves[k] for k in used}, [k for k in moves if effects[k] < least])


def _overlapping(factors: Sequence[Factor], k: int, among: Sequence[int]) -> list[int]:
    return [j for j in among if j != k and factors[j].overlaps(factors[k])]


def _carries(
    moves: Sequence[Move], other: Factor, its_moves: Sequence[Move], values: Tensor
) -> bool:
    """Whether another factor marks the same scans, and follows these moves. values: (scans, 2)."""
    correlation = values.T.corrcoef()[0, 1]
    followed = [
        (other.value(move.end) - other.value(move.space.start))
        * correlation.sign()
        * copysign(1, move.rise)
        for move in moves
    ]
    its_rise = sum(abs(move.rise) for move in its_moves) / len(its_moves)
    return bool(correlation.abs() > SAME_SCANS and torch.cat(followed).mean() > CARRIED * its_rise)


def _length(moves: Sequence[Move]) -> float:
    lengths = [(move.end - move.space.start).square().mean().sqrt() for move in moves]
    return float(torch.stack(lengths).mean()) + 1e-12
