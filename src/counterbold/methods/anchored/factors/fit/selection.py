"""Which of the candidates the model uses."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit.candidates import Candidate
from counterbold.methods.anchored.factors.fit.responses import Move, Probe

LEAST_EFFECT = 0.15  # as a share of the model's gap between the classes
LEAST_RELATIVE_EFFECT = 0.2  # as a share of the strongest factor's
FAINT = 0.3  # the same, beside a factor in the same regions
SAME_SCANS = 0.3  # the correlation of two factors that may have one cause
CARRIER_EFFECT = 0.6  # the least effect of a factor that stands for another, relative to that one's
CARRIED = 0.25  # the share of its own move that a factor then makes with the other's


class Responses(NamedTuple):
    """Factors by their position. Those in neither list merely move with used ones."""

    used: dict[int, list[Move]]
    ignored: list[int]


def responses_to(
    probe: Probe, candidates: Sequence[Candidate], values: Tensor, real_share: float
) -> Responses:
    """Find the factors that the model responds to. values: (scans, candidates)."""
    factors = [candidate.factor for candidate in candidates]
    moves = dict(enumerate(probe.moves_of_each(factors, values)))
    effects = {k: probe.effect(moves[k]) for k in moves}
    relative = LEAST_RELATIVE_EFFECT * min(1, max(effects.values()))
    # The cause of a few people is a small part of what a model that memorised them responds to.
    least = [max(relative, LEAST_EFFECT * (real_share if c.is_personal else 1)) for c in candidates]
    used = [k for k in moves if effects[k] >= least[k]]
    ignored = [k for k in moves if effects[k] < least[k]]
    efficiency = {k: effects[k] / _length(moves[k]) for k in used}

    # Factors in the same regions move with each other, so the model seems to respond to them all.
    def neighbours(k: int) -> list[int]:
        return [j for j in used if j != k and factors[j].overlaps(factors[k])]

    def precedes(j: int, k: int) -> bool:
        if factors[j].family == factors[k].family:
            return efficiency[j] > efficiency[k]
        is_sharper = candidates[j].sharpness > candidates[k].sharpness
        return is_sharper and effects[j] > CARRIER_EFFECT * effects[k]

    def follows(k: int, j: int) -> bool:
        is_less_clear = candidates[j].division.is_clear and not candidates[k].division.is_clear
        is_a_fragment = candidates[j].is_a_set and not candidates[k].is_a_set
        is_wider = len(factors[k].regions) > 2 * len(factors[j].regions)
        is_a_blur = is_wider and candidates[k].sharpness < candidates[j].sharpness
        if is_less_clear or is_a_fragment or is_a_blur:
            return effects[j] > effects[k]
        return precedes(j, k) and _carries(moves[j], factors[k], moves[k], values[:, [j, k]])

    for k in [k for k in used if any(effects[k] < FAINT * effects[j] for j in neighbours(k))]:
        used.remove(k)
        ignored.append(k)
    for k in sorted(used, key=lambda k: candidates[k].sharpness):
        if any(follows(k, j) for j in neighbours(k)):
            used.remove(k)
    for k in sorted(used, key=efficiency.__getitem__):
        if held := [factors[j] for j in neighbours(k)]:
            alone = probe.effect(probe.moves(factors[k], values[:, k], held))
            if alone < max(least[k], effects[k] / 3):
                used.remove(k)
                ignored.append(k)
    return Responses({k: moves[k] for k in used}, ignored)


def _carries(
    moves: Sequence[Move], other: Factor, its_moves: Sequence[Move], values: Tensor
) -> bool:
    """Whether another factor marks the same scans, and follows these moves. values: (scans, 2)."""
    correlation = values.T.corrcoef()[0, 1]
    if not correlation.abs() > SAME_SCANS:
        return False
    rises = torch.tensor([move.rise for move in moves])
    points = (move.start_and_end() for move in moves)
    changes = torch.cat([other.value(end) - other.value(start) for start, end in points])
    followed = changes * (rises * correlation).sign()
    its_rise = sum(abs(move.rise) for move in its_moves) / len(its_moves)
    return bool(followed.mean() > CARRIED * its_rise)


def _length(moves: Sequence[Move]) -> float:
    return fmean(move.length for move in moves) + 1e-12
