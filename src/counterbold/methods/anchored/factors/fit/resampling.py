"""How sure the factors are, over resampled training people."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from counterbold.methods.anchored.factors.fit.responses import Move, size_of

DRAWS = 100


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
