"""How sure the factors are: over resampled training people, and between the halves of a scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.moving import values_of
from counterbold.methods.anchored.factors.responses import Move, Probe, size_of

DRAWS = 100
INTERVAL = (0.025, 0.975)


@dataclass(frozen=True)
class Uncertainty:
    """What describes the factors' edits, beside the factors themselves."""

    centre_errors: Tensor  # (subgroups, factors): standard errors over resampled people
    slopes: Tensor  # (1 + draws, factors): the model's response to a unit; then with other scans
    stability: Tensor  # (factors,)
    repeats: Tensor  # (factors,): the reliability of a deviation from the class; NaN without time


def resampled(people: Sequence[str], generator: torch.Generator) -> Tensor:
    """Draw people with replacement, and count how often each scan comes: (draws, scans)."""
    names, person_of = np.unique(people, return_inverse=True)
    drawn = torch.randint(len(names), (DRAWS, len(names)), generator=generator)
    counts = torch.zeros_like(drawn).scatter_add_(1, drawn, torch.ones_like(drawn))
    return counts[:, torch.tensor(person_of)]


def centre_errors(values: Tensor, members: Tensor, resamples: Tensor) -> Tensor:
    """Measure how each subgroup's medians vary over the resamples: (subgroups, factors)."""
    errors = []
    for k in range(int(members.max()) + 1):
        inside, counts = values[members == k], resamples[:, members == k]
        medians = [inside.repeat_interleave(row, 0).quantile(0.5, 0) for row in counts if row.any()]
        errors.append(torch.stack(medians).std(0))
    return torch.stack(errors)


def response_slopes(moves: Sequence[Move], generator: torch.Generator) -> Tensor:
    """Divide the model's change by the factor's, in all moves and in resamples: (1 + draws,)."""
    changes = size_of(torch.stack([move.change for move in moves]))
    rises = torch.tensor([abs(move.rise) for move in moves])
    drawn = torch.randint(len(moves), (DRAWS, len(moves)), generator=generator)
    drawn = torch.cat([torch.arange(len(moves))[None], drawn])
    return changes[drawn].sum(1) / rises[drawn].sum(1).clamp(min=1e-12)


def values_in_halves(probe: Probe, factors: Sequence[Factor]) -> Tensor:
    """Measure the factors in each half of every training series: (2, scans, factors)."""
    values = torch.empty(2, len(probe.train), len(factors))
    for rows, space in probe.spaces(torch.arange(len(probe.train))):
        frames = space.start.shape[1]
        is_early = (torch.arange(frames) < frames // 2)[:, None]
        values[0, rows] = values_of(factors, space.start * is_early)
        values[1, rows] = values_of(factors, space.start * ~is_early)
    return values


def reliability(halves: Tensor, groups: Tensor) -> Tensor:
    """Correlate the halves' deviations from their group, and step that up to whole scans."""
    first, second = (less_group_means(half, groups) for half in halves)
    r = torch.cosine_similarity(first, second, 0).clamp(0, 1)
    return 2 * r / (1 + r)  # Spearman and Brown


def less_group_means(values: Tensor, groups: Tensor) -> Tensor:
    """Subtract from (scans, n) the mean of each scan's group."""
    members = torch.nn.functional.one_hot(groups).to(values)
    return values - members @ (members.T @ values / members.sum(0).clamp(min=1)[:, None])
