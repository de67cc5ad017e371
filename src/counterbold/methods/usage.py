"""Which entries, patterns and connections a model uses: from its gradients, or by querying it."""

from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor

from counterbold.classifiers.adapter import Model
from counterbold.classifiers.linear import Features, fit_length
from counterbold.data.measures import edges, from_edges
from counterbold.methods.anchor import Anchor, Score
from counterbold.runtime.progress import progress

QUERIES = 600  # pairs of opposite nudges
NUDGE = 0.35  # RMS, in the regions that differ most between the classes
BLOCKS = 8  # in time


@dataclass(frozen=True)
class Usage:
    """The model's score, linearised: Σ pattern ⊙ x + Σ connections ⊙ C(x), up to a factor."""

    pattern: Tensor  # (frames, regions)
    connections: Tensor  # (edges,); empty for maps
    entries: Tensor  # (frames, regions): the RMS gradient


def usage_from_gradients(scans: list[Anchor], model: Model, score: Score) -> Usage:
    """Fit gradient ≈ W + xS by least squares, with S symmetric. Each anchor holds one scan."""
    frames = max(scan.start.shape[1] for scan in scans)
    gradients = (scan.gradient(model, score, scan.start) for scan in scans)
    x = torch.cat([fit_length(scan.start, frames) for scan in scans])
    g = torch.cat([fit_length(g / g.std().clamp(min=1e-30), frames) for g in gradients])
    present = (x != 0).any(2, keepdim=True)
    count = present.sum(0).clamp(min=1)
    entries = (g.square().sum(0) / count).sqrt()
    mean_x, mean_g = x.sum(0) / count, g.sum(0) / count
    if frames == 1:
        return Usage(mean_g, g.new_zeros(0), entries)
    x, g = ((x - mean_x) * present).flatten(0, 1), ((g - mean_g) * present).flatten(0, 1)
    # The normal equations, xᵀx S + S xᵀx = xᵀg + gᵀx, are diagonal in the eigenbasis of xᵀx.
    variances, modes = torch.linalg.eigh(x.T @ x)
    moment = modes.T @ (x.T @ g + g.T @ x) @ modes
    coupling = (
        modes @ (moment / (variances + variances[:, None] + 0.01 * variances.mean())) @ modes.T
    )
    return Usage(
        mean_g - mean_x @ coupling, edges(coupling) * float(present.sum()) / len(scans), entries
    )


def usage_from_queries(
    scans: list[Anchor],
    model: Model,
    score: Score,
    features: Features,
    evidence: Tensor,
    generator: torch.Generator,
) -> Usage:
    """Nudge scans along random parts of the class difference, and regress the score's response.

    evidence: (features,), the class difference, shrunk where it may be noise. The regression's
    prior follows it, since only those features matter to the witness.
    """
    regions, shared = scans[0].start.shape[2], features.frames
    pattern, links = evidence[: shared * regions].view(shared, -1), evidence[shared * regions :]
    block = torch.arange(shared) * BLOCKS // shared

    def nudge(x: Tensor) -> Tensor:
        """Shift the pattern in blocks of time, and mix the regions of each connection."""
        signs = torch.randn(BLOCKS, regions, generator=generator)[block]
        change = fit_length(pattern * signs, len(x))
        if len(links):
            change = change + x @ from_edges(
                links * torch.randn(len(links), generator=generator), regions
            )
        largest = (
            change.square().mean(0).quantile(0.95).sqrt()
            if len(x) > 1
            else change.abs().quantile(0.95) / 2
        )
        return NUDGE * change / largest.clamp(min=1e-12)

    def ask(scan: Anchor, changes: Tensor) -> tuple[Tensor, Tensor]:
        """The differences in the features and in the score, between x + change and x − change."""
        both = scan.constrain(scan.start + torch.cat([changes, -changes]))
        up, down = features(both).chunk(2)
        high, low = score(model.logits(scan.restore(both))).nan_to_num(0, 0, 0).chunk(2)
        return up - down, high - low

    rounds, frames = QUERIES // BLOCKS, max(scan.start.shape[1] for scan in scans)
    moved, responses, in_time = [], [], torch.zeros(frames)
    with progress("Querying the model", rounds) as advance:
        for scan in islice(cycle(scans), rounds):
            x = scan.start[0]
            changes = torch.stack([nudge(x) for _ in range(BLOCKS)])
            difference, response = ask(scan, changes)
            moved.append(difference)
            responses.append(response)
            if frames > 1:  # one nudge, confined to each block of time in turn
                when = torch.arange(frames) * BLOCKS // frames
                confined = changes[0] * (
                    when[: len(x), None] == torch.arange(BLOCKS)[:, None, None]
                )
                in_time += ask(scan, confined)[1].square()[when]
            advance(1)
    prior = evidence.abs() / evidence.abs().max().clamp(min=1e-30)
    design = torch.cat(moved) * prior
    gram = (design @ design.T).double()
    gram += (0.05 * gram.diagonal().mean() + 1e-30) * torch.eye(len(gram))
    weight = prior * (design.T @ torch.linalg.solve(gram, torch.cat(responses).double()).float())

    pattern, links = (
        fit_length(weight[: shared * regions].view(shared, -1), frames),
        weight[shared * regions :],
    )
    if frames == 1:
        return Usage(pattern, links, pattern.abs())
    by_region = pattern.square().mean(0) + from_edges(links / frames, regions).square().sum(0)
    return Usage(pattern, links, (in_time[:, None] * by_region).sqrt())
