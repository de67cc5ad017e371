"""Measure which entries, patterns and connections a model responds to, from its gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.data.windows import crop_or_pad, nonzero_frames
from counterbold.features.connectivity import edges
from counterbold.methods.space import EditSpace, Score
from counterbold.methods.steps import unit


@dataclass(frozen=True)
class Sensitivity:
    """A linear approximation of a model's score, and the size of its gradient in each entry.

    Up to a factor, the score is Σ pattern ⊙ x + Σ connections ⊙ C(x), where C is connectivity.
    """

    pattern: Tensor  # (frames, regions)
    connections: Tensor  # (edges,); empty for maps
    entries: Tensor  # (frames, regions): the RMS gradient


def sensitivity_from_gradients(scans: list[EditSpace], score: Score) -> Sensitivity:
    """Fit gradient ≈ W + xS by least squares, with S symmetric. Each space holds one scan."""
    frames = max(scan.start.shape[1] for scan in scans)
    gradients = (scan.gradient(score, scan.start) for scan in scans)
    x = torch.cat([crop_or_pad(scan.start, frames) for scan in scans])
    g = torch.cat([crop_or_pad(unit(g) * g.numel() ** 0.5, frames) for g in gradients])
    is_measured = nonzero_frames(x)
    count = is_measured.sum(0).clamp(min=1)
    entries = (g.square().sum(0) / count).sqrt()
    mean_x, mean_g = x.sum(0) / count, g.sum(0) / count
    if frames == 1:
        return Sensitivity(mean_g, g.new_zeros(0), entries)
    x = (x - mean_x).where(is_measured, 0).flatten(0, 1)
    g = (g - mean_g).where(is_measured, 0).flatten(0, 1)
    # The normal equations, xᵀx S + S xᵀx = xᵀg + gᵀx, are diagonal in the eigenbasis of xᵀx.
    variances, modes = torch.linalg.eigh(x.T @ x)
    moment = modes.T @ (x.T @ g + g.T @ x) @ modes
    pair_variances = variances + variances[:, None] + 0.01 * variances.mean()
    coupling = modes @ (moment / pair_variances) @ modes.T
    connections = edges(coupling) * float(is_measured.sum()) / len(scans)
    return Sensitivity(mean_g - mean_x @ coupling, connections, entries)
