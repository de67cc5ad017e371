"""Measure what a model without gradients responds to, by querying it.

Scans are nudged along random parts of the difference between the classes, and the model's
responses are regressed on the nudges.
"""

from dataclasses import dataclass, replace
from itertools import cycle, islice

import torch
from torch import Tensor

from counterbold.classifiers.builtin.linear import Features, fit_ridge
from counterbold.data.splits import subsample
from counterbold.data.windows import crop_or_pad
from counterbold.features.connectivity import from_edges
from counterbold.methods.anchored.group.sensitivity import Sensitivity
from counterbold.methods.space import EditSpace, Score
from counterbold.runtime.progress import progress

ROUNDS = 75  # each nudges one scan BLOCKS times in all frames, then once in each block
BLOCKS = 8  # in time
NUDGE = 0.35  # RMS, in the regions that differ most between the classes
REFITS = 2
PENALTIES = (0.1, 1.0, 10.0, 100.0)
FURTHEST = 8.0  # how far to look for the decision boundary, in nudges


@dataclass(frozen=True)
class _Nudger:
    """Moves scans along the class difference, and asks the model for its score."""

    score: Score
    pattern: Tensor  # (frames, regions): the class difference in activation
    connections: Tensor  # (edges,): the class difference in connectivity
    generator: torch.Generator

    def random_nudge(self, x: Tensor) -> Tensor:
        """Draw a nudge with a random weight on each connection and each region's frequencies."""
        spectrum = torch.fft.rfft(self.pattern, dim=0)
        noise = torch.randn(spectrum.shape, dtype=spectrum.dtype, generator=self.generator)
        pattern = torch.fft.irfft(spectrum * noise, len(self.pattern), dim=0)
        mixing = torch.randn(len(self.connections), generator=self.generator)
        return _nudge(x, pattern, self.connections * mixing)

    def answers(self, scan: EditSpace, changes: Tensor) -> tuple[Tensor, Tensor]:
        """Apply each change to one scan, and return the constrained points and their scores."""
        z = scan.constrain(scan.start + changes)
        return z, self.score(scan.logits(z)).nan_to_num(0, 0, 0)

    def either_way(self, scan: EditSpace, changes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the points at +changes and then −changes, and each pair's difference in score."""
        z, scores = self.answers(scan, torch.cat([changes, -changes]))
        return z, torch.sub(*scores.chunk(2))

    def at_boundary(self, scan: EditSpace) -> EditSpace:
        """Move a scan along the class difference to where its score changes sign, if it does."""
        along = _nudge(scan.start[0], self.pattern, self.connections)
        low, high = -FURTHEST, FURTHEST
        for _ in range(2):
            places = torch.linspace(low, high, 9)
            _, scores = self.answers(scan, places.view(-1, 1, 1) * along)
            crossed = (scores > 0).diff()
            if not crossed.any():
                return scan
            step = int((places[:-1] + places[1:]).abs().where(crossed, torch.inf).argmin())
            low, high = float(places[step]), float(places[step + 1])
        z = scan.constrain(scan.start + (low + high) / 2 * along)
        return replace(scan, x=scan.restore(z), start=z)


def _nudge(x: Tensor, pattern: Tensor, connections: Tensor) -> Tensor:
    """Shift the pattern of x (frames, regions), and mix the two regions of each connection."""
    change = crop_or_pad(pattern, len(x))
    if len(connections):
        change = change + x @ from_edges(connections, x.shape[1])
    largest = change.square().mean(0).quantile(0.95).sqrt()
    if not len(connections):
        largest = largest / 2
    return NUDGE * change / largest.clamp(min=1e-12)


def _regress(
    moved: Tensor, responses: Tensor, difference: Tensor, frames: int, regions: int
) -> Tensor:
    """Fit ridge weights from the changes in features, `moved`, to the model's responses.

    Their prior starts at the class difference and then follows the weights themselves, so that
    regions and connections that only fit noise die away. The largest responses are clipped, since
    a change of votes says little about the slope.
    """
    bound = 2 * responses.abs().quantile(0.75)
    if bound > 0:
        responses = responses.clamp(-bound, bound)
    rounds = [str(i // BLOCKS) for i in range(len(moved))]
    weight = difference
    prior = None
    for _ in range(REFITS):
        by_region = weight[: frames * regions].view(frames, -1).square().mean(0).sqrt()
        size = torch.cat([by_region.repeat(frames), weight[frames * regions :].abs()])
        size = size / size.max().clamp(min=1e-30)
        prior = size if prior is None else (prior * size).sqrt()
        ridge = fit_ridge(
            moved * prior, responses[:, None], torch.ones(len(moved)), rounds, PENALTIES
        )
        weight = prior * ridge.weight[:, 0]
    return weight


def sensitivity_from_queries(
    scans: list[EditSpace],
    score: Score,
    features: Features,
    difference: Tensor,
    generator: torch.Generator,
) -> Sensitivity:
    """Linearise a score from the model's answers alone. Each space holds one scan.

    difference: (features,), between the classes, shrunk where it may be noise.
    """
    regions = scans[0].start.shape[2]
    frames = max(scan.start.shape[1] for scan in scans)
    size = features.axes.frames * regions
    nudger = _Nudger(score, difference[:size].view(-1, regions), difference[size:], generator)
    moved = torch.empty(ROUNDS, BLOCKS, len(difference))
    responses = torch.empty(ROUNDS, BLOCKS)
    block = torch.arange(frames) * BLOCKS // frames  # of each frame
    in_time = torch.zeros(frames)
    with progress("Querying the model", ROUNDS) as advance:
        # Trees answer in steps and kernels level off, so far from the boundary little shows.
        bases = map(nudger.at_boundary, subsample(scans, ROUNDS // 3))
        for i, scan in enumerate(islice(cycle(bases), ROUNDS)):
            changes = torch.stack([nudger.random_nudge(scan.start[0]) for _ in range(BLOCKS)])
            z, responses[i] = nudger.either_way(scan, changes)
            moved[i] = torch.sub(*features(z).chunk(2))
            if frames > 1:
                in_block = block[: z.shape[1], None] == torch.arange(BLOCKS).view(-1, 1, 1)
                _, block_responses = nudger.either_way(scan, changes[0].where(in_block, 0))
                in_time += block_responses[block] ** 2
            advance(1)
    weight = _regress(
        moved.flatten(0, 1), responses.flatten(), difference, features.axes.frames, regions
    )
    pattern = crop_or_pad(weight[:size].view(-1, regions), frames)
    connections = weight[size:]
    if frames == 1:
        return Sensitivity(pattern, connections, pattern.abs())
    by_region = pattern.square().mean(0) + from_edges(connections / frames, regions).square().sum(0)
    return Sensitivity(pattern, connections, (in_time[:, None] * by_region).sqrt())
