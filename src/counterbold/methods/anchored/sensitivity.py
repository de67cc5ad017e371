"""Which entries, patterns and connections a model uses, from its gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.data.windows import crop_or_pad
from counterbold.features.connectivity import edges
from counterbold.methods.space import EditSpace, Score


@dataclass(frozen=True)
class Sensitivity:
    """The model's score, linearised: Σ pattern ⊙ x + Σ connections ⊙ C(x), up to a factor."""

    pattern: Tensor  # (frames, regions)
    connections: Tensor  # (edges,); empty for maps
    entries: Tensor  # (frames, regions): the RMS gradient


def usage_from_gradients(scans: list[EditSpace], score: Score) -> Sensitivity:
    """Fit gradient ≈ W + xS by least squares, with S symmetric. Each space holds one scan."""
    frames = max(scan.start.shape[1] for scan in scans)
    gradients = (scan.gradient(score, scan.start) for scan in scans)
    x = torch.cat([crop_or_pad(scan.start, frames) for scan in scans])
    g = torch.cat([crop_or_pad(g / g.std().clamp(min=1e-30), frames) for g in gradients])
    present = (x != 0).any(2, keepdim=True)
    count = present.sum(0).clamp(min=1)
    entries = (g.square().sum(0) / count).sqrt()
    mean_x, mean_g = x.sum(0) / count, g.sum(0) / count
    if frames == 1:
        return Sensitivity(mean_g, g.new_zeros(0), entries)
    x, g = ((x - mean_x) * present).flatten(0, 1), ((g - mean_g) * present).flatten(0, 1)
    # The normal equations, xᵀx S + S xᵀx = xᵀg + gᵀx, are diagonal in the eigenbasis of xᵀx.
    variances, modes = torch.linalg.eigh(x.T @ x)
    moment = modes.T @ (x.T @ g + g.T @ x) @ modes
    coupling = (
        modes @ (moment / (variances + variances[:, None] + 0.01 * variances.mean())) @ modes.T
    )
    return Sensitivity(
        mean_g - mean_x @ coupling, edges(coupling) * float(present.sum()) / len(scans), entries
    )
