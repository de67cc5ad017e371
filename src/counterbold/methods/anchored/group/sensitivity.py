"""Measure which entries, patterns and connections a model responds to, from its gradients."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.data.windows import PRODUCT_FRAMES, grouped, nonzero_frames
from counterbold.features.connectivity import edges
from counterbold.methods.space import EditSpace, Score
from counterbold.methods.steps import unit
from counterbold.runtime.products import product


@dataclass(frozen=True)
class Sensitivity:
    """A linear approximation of a model's score, and the size of its gradient in each entry.

    Up to a factor, the score is Σ pattern ⊙ x + Σ connections ⊙ C(x), where C is connectivity.
    """

    pattern: Tensor  # (frames, regions)
    connections: Tensor  # (edges,); empty for maps
    entries: Tensor  # (frames, regions): the RMS gradient


def sensitivity_from_gradients(
    scans: Iterable[EditSpace], score: Score, frames: int, regions: int
) -> Sensitivity:
    """Fit gradient ≈ W + xS by least squares, with S symmetric.

    scans: spaces of one scan each, of which few are held at a time. frames: of the longest.
    """
    n_scans = 0
    counts = torch.zeros(frames, 1)
    sums, squares = torch.zeros(frames, 2 * regions), torch.zeros(frames, regions)
    moments = torch.zeros(regions, 2 * regions) if frames > 1 else None  # xᵀx beside xᵀg
    pairs = (_beside_its_gradient(scan, score) for scan in scans)
    for group in grouped(pairs, PRODUCT_FRAMES if frames > 1 else 1):
        for pair in group:
            x, g = pair.chunk(2, 1)
            n_scans += 1
            counts[: len(pair)] += nonzero_frames(x[None])[0]
            sums[: len(pair)] += pair
            squares[: len(pair)].addcmul_(g, g)
        if moments is not None:
            rows = torch.cat(group)
            moments += product(rows[:, :regions].T, rows)
    entries = (squares / counts.clamp(min=1)).sqrt()
    mean_x, mean_g = (sums / counts.clamp(min=1)).chunk(2, 1)
    if moments is None:
        return Sensitivity(mean_g, torch.zeros(0), entries)
    coupling = _symmetric_solution(*moments.addmm_(mean_x.T, sums, alpha=-1).chunk(2, 1))
    connections = edges(coupling) * float(counts.sum()) / n_scans
    return Sensitivity(mean_g - mean_x @ coupling, connections, entries)


def _beside_its_gradient(scan: EditSpace, score: Score) -> Tensor:
    """Give (frames, 2 regions): the scan, and then the score's gradient with an RMS of 1."""
    gradient = scan.gradient(score, scan.start)
    return torch.cat([scan.start, unit(gradient) * gradient.numel() ** 0.5], 2)[0]


def _symmetric_solution(xx: Tensor, xg: Tensor) -> Tensor:
    """Solve the normal equations xᵀx S + S xᵀx = xᵀg + gᵀx, in the eigenbasis of xᵀx."""
    variances, modes = torch.linalg.eigh(xx)
    moment = product(product(modes.T, xg + xg.T), modes)
    pair_variances = variances + variances[:, None] + 0.01 * variances.mean()
    return product(product(modes, moment / pair_variances), modes.T)
