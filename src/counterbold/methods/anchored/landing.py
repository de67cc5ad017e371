"""Bringing a regressor's prediction for a binary graph within its tolerance.

Steps assume that the prediction changes smoothly. Here it jumps with each edge, so they may keep
missing the tolerance. These searches only compare the model's answers.
"""

import torch
from torch import Tensor

from counterbold.methods.space import EditSpace

BISECTIONS = 12
MOST_FLIPS = 12  # of single edges
TRIED_EDGES = 128  # at most, for each flip


def land(space: EditSpace, visited: Tensor, target: Tensor, generator: torch.Generator) -> Tensor:
    """Find a point whose prediction is within the tolerance, or else the nearest to it.

    space: of one scan. visited: (points, frames, elements), the scan and then its edits so far.
    target: (2,), the value and its tolerance. Returns (frames, elements).
    """
    errors = _errors(space, visited, target)
    crossings = (errors[:-1] * errors[1:] < 0).nonzero()[:, 0]
    if len(crossings):
        first = int(crossings[0])
        visited = torch.cat([visited, _bisect(space, visited[first : first + 2], target)])
        errors = _errors(space, visited, target)
    free_edges = space.free[0, 0].nonzero()[:, 0]
    return flip_edges(space, visited[_nearest(errors)], target, free_edges, generator)


def _errors(space: EditSpace, points: Tensor, target: Tensor) -> Tensor:
    """Measure how far each prediction is above the target, in tolerances."""
    value, tolerance = target
    return (space.logits(points)[:, 0] - value) / tolerance


def _nearest(errors: Tensor) -> int:
    return int(errors.abs().nan_to_num(torch.inf).argmin())


def _bisect(space: EditSpace, ends: Tensor, target: Tensor) -> Tensor:
    """Narrow down two points whose predictions lie on either side of the target."""
    ends = ends.clone()
    first_error = _errors(space, ends[:1], target)
    for _ in range(BISECTIONS):
        middle = space.constrain(ends.mean(0, keepdim=True))
        error = _errors(space, middle, target)
        end = 0 if error * first_error > 0 else 1
        ends[end] = middle[0]
        if error.abs() < 0.5:
            break
    return ends


def flip_edges(
    space: EditSpace, z: Tensor, target: Tensor, free_edges: Tensor, generator: torch.Generator
) -> Tensor:
    """Flip one of the free edges at a time, taking the one that comes nearest the target."""
    error = _errors(space, z[None], target)[0]
    for _ in range(MOST_FLIPS):
        if error.abs() <= 1 or not len(free_edges):
            break
        order = torch.randperm(len(free_edges), generator=generator)
        edges = free_edges[order[:TRIED_EDGES].to(z.device)]
        graph = space.kind.encode(space.restore(z[None]))[0, 0]
        flips = (1 - 2 * graph) / space.units.std
        neighbours = z.repeat(len(edges), 1, 1)
        neighbours[torch.arange(len(edges)), 0, edges] += flips[edges]
        errors = _errors(space, neighbours, target)
        nearest = _nearest(errors)
        if errors[nearest].abs() < error.abs():
            z, error = neighbours[nearest], errors[nearest]
    return z
