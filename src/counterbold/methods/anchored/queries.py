"""What a model without gradients uses: nudge scans along random parts of the difference between
the classes, and regress its response."""

from dataclasses import dataclass, replace
from itertools import cycle, islice

import torch
from torch import Tensor

from counterbold.classifiers.builtin.linear import Features, fit_ridge
from counterbold.data.splits import subsample
from counterbold.data.windows import crop_or_pad
from counterbold.features.connectivity import from_edges
from counterbold.methods.anchored.sensitivity import Sensitivity
from counterbold.methods.space import EditSpace, Score
from counterbold.runtime.progress import progress

ROUNDS = 75  # each nudges one scan BLOCKS times in all frames, then once in each block
BLOCKS = 8  # in time
NUDGE = 0.35  # RMS, in the regions that differ most between the classes
REFITS = 2
PENALTIES = (0.1, 1.0, 10.0, 100.0)
FURTHEST = 8.0  # nudges, to look for the boundary in


@dataclass(frozen=True)
class Nudger:
    score: Score
    pattern: Tensor  # (frames, regions) and (edges,): the class difference
    links: Tensor
    generator: torch.Generator

    def random(self, x: Tensor) -> Tensor:
        """Random signs and sizes for each connection, and for each region's frequencies."""
        spectrum = torch.fft.rfft(self.pattern, dim=0)
        noise = torch.randn(spectrum.shape, dtype=spectrum.dtype, generator=self.generator)
        pattern = torch.fft.irfft(spectrum * noise, len(self.pattern), dim=0)
        mixing = torch.randn(len(self.links), generator=self.generator)
        return nudge(x, pattern, self.links * mixing)

    def answers(self, scan: EditSpace, changes: Tensor) -> tuple[Tensor, Tensor]:
        z = scan.constrain(scan.start + changes)
        return z, self.score(scan.logits(z)).nan_to_num(0, 0, 0)

    def either_way(self, scan: EditSpace, changes: Tensor) -> tuple[Tensor, Tensor]:
        """The scans at +changes, then those at −changes; the differences in their scores."""
        z, scores = self.answers(scan, torch.cat([changes, -changes]))
        return z, torch.sub(*scores.chunk(2))

    def at_boundary(self, scan: EditSpace) -> EditSpace:
        """Moved along the class difference to the nearest change in the score's sign, if any."""
        along, low, high = nudge(scan.start[0], self.pattern, self.links), -FURTHEST, FURTHEST
        for _ in range(2):
            places = torch.linspace(low, high, 9)
            crossed = (self.answers(scan, places.view(-1, 1, 1) * along)[1] > 0).diff()
            if not crossed.any():
                return scan
            step = int((places[:-1] + places[1:]).abs().where(crossed, torch.inf).argmin())
            low, high = float(places[step]), float(places[step + 1])
        z = scan.constrain(scan.start + (low + high) / 2 * along)
        return replace(scan, x=scan.restore(z), start=z)


def blocks(frames: int) -> Tensor:
    return torch.arange(frames) * BLOCKS // frames


def nudge(x: Tensor, pattern: Tensor, links: Tensor) -> Tensor:
    """Shift the pattern of x (frames, regions), and mix the two regions of each connection."""
    change = crop_or_pad(pattern, len(x))
    if len(links):
        change = change + x @ from_edges(links, x.shape[1])
    largest = change.square().mean(0).quantile(0.95).sqrt() / (1 if len(links) else 2)
    return NUDGE * change / largest.clamp(min=1e-12)


def regress(
    moved: Tensor, responses: Tensor, evidence: Tensor, frames: int, regions: int
) -> Tensor:
    """Ridge weights whose prior starts at the class difference, and then follows the weights
    themselves, so that regions and connections that only fit noise die away.

    The largest responses are cut, since a change of votes says little about the slope.
    """
    bound = 2 * responses.abs().quantile(0.75)
    responses = responses.clamp(-bound, bound) if bound > 0 else responses
    weight, prior, rounds = evidence, None, [str(i // BLOCKS) for i in range(len(moved))]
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


def usage_from_queries(
    scans: list[EditSpace],
    score: Score,
    features: Features,
    evidence: Tensor,
    generator: torch.Generator,
) -> Sensitivity:
    """evidence: (features,), the class difference, shrunk where it may be noise."""
    regions, frames = scans[0].start.shape[2], max(scan.start.shape[1] for scan in scans)
    size = features.axes.frames * regions
    nudger = Nudger(score, evidence[:size].view(-1, regions), evidence[size:], generator)
    moved, responses = torch.empty(ROUNDS, BLOCKS, len(evidence)), torch.empty(ROUNDS, BLOCKS)
    in_time = torch.zeros(frames)
    with progress("Querying the model", ROUNDS) as advance:
        # Trees answer in steps and kernels level off, so far from the boundary little shows.
        bases = map(nudger.at_boundary, subsample(scans, ROUNDS // 3))
        for i, scan in enumerate(islice(cycle(bases), ROUNDS)):
            changes = torch.stack([nudger.random(scan.start[0]) for _ in range(BLOCKS)])
            z, responses[i] = nudger.either_way(scan, changes)
            moved[i] = torch.sub(*features(z).chunk(2))
            if frames > 1:
                each_block = blocks(frames)[: z.shape[1], None] == torch.arange(BLOCKS).view(
                    -1, 1, 1
                )
                in_time += nudger.either_way(scan, changes[0] * each_block)[1][blocks(frames)] ** 2
            advance(1)
    weight = regress(
        moved.flatten(0, 1), responses.flatten(), evidence, features.axes.frames, regions
    )
    pattern, links = crop_or_pad(weight[:size].view(-1, regions), frames), weight[size:]
    if frames == 1:
        return Sensitivity(pattern, links, pattern.abs())
    by_region = pattern.square().mean(0) + from_edges(links / frames, regions).square().sum(0)
    return Sensitivity(pattern, links, (in_time[:, None] * by_region).sqrt())
