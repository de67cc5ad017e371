"""Measure what a model without gradients responds to, by querying it.

Scans are nudged along random parts of the difference between the classes, and the model's
responses are regressed on the nudges.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, islice
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.classifiers.builtin.linear import Features, fit_kernel_ridge
from counterbold.data.splits import subsample
from counterbold.data.windows import crop_or_pad
from counterbold.features.connectivity import from_edges
from counterbold.methods.anchored.group.graph_queries import slopes_of_edges
from counterbold.methods.anchored.group.kernel import Kernel
from counterbold.methods.anchored.group.sensitivity import Sensitivity
from counterbold.methods.anchored.group.sparse_weights import fit_sparse
from counterbold.methods.space import EditSpace, Score
from counterbold.runtime.progress import progress

ROUNDS = (25, 50, 75)  # for a class, after each of which a few features may prove to be enough
BLOCKS = 8  # in time. A round nudges one scan so many times in all frames, then once in each block
NUDGE = 0.35  # RMS, in the regions that differ most between the classes
LEAST_NUDGE = 0.1  # of the RMS difference, so that features which do not differ are tried too
EQUALLY_NUDGED = 40  # features, at most
REFITS = 2
PENALTIES = (0.1, 1.0, 10.0, 100.0)
FURTHEST = 8.0  # how far to look for the decision boundary, in nudges
EXACT, GOOD = 0.999, 0.95  # correlations of sparse weights with new responses: to stop, and to use
INFORMATIVE = 0.75  # the share of a round's nudges that another class must respond to


class Question(NamedTuple):
    """What does a score respond to, around these scans? Each space holds one scan."""

    scans: list[EditSpace]
    score: Score
    difference: Tensor  # (features,), between the classes, shrunk where it may be noise


class _Round(NamedTuple):
    """Nudges of one scan in both directions. Logits are of all one way, and then all the other."""

    moved: Tensor  # (BLOCKS, features): from one direction to the other
    logits: Tensor  # (2 BLOCKS, classes)
    block_logits: Tensor  # likewise, for one nudge in each block of time; empty without time


def sensitivities_from_queries(
    questions: Sequence[Question], features: Features, generator: torch.Generator
) -> list[Sensitivity]:
    """Linearise each question's score from the model's answers alone.

    One set of queries serves all questions. More are made only for a score that hardly responds
    to those of the others, as a decision between other classes does.
    """
    if questions[0].scans[0].kind.is_binary:
        slopes = (slopes_of_edges(scans, score, generator)[None] for scans, score, _ in questions)
        return [Sensitivity(pattern, pattern.new_zeros(0), pattern.abs()) for pattern in slopes]
    frames = max(scan.start.shape[1] for question in questions for scan in question.scans)
    sources = [_rounds(question, features, frames, generator) for question in questions]
    n_shared = ROUNDS[-1] if len(questions) > 1 else 0
    shared = [next(source) for source in islice(cycle(sources), n_shared)]
    sensitivities = []
    with progress("Querying the model", len(questions)) as advance:
        for number, (question, source) in enumerate(zip(questions, sources, strict=True)):
            rounds = [
                round_
                for i, round_ in enumerate(shared)
                if i % len(questions) == number or _is_informative(round_, question.score)
            ]
            weight, rounds = _weights(question, rounds, source, features.axes.frames)
            sensitivities.append(_sensitivity(question, weight, rounds, features, frames))
            advance(1)
    return sensitivities


def _rounds(
    question: Question, features: Features, frames: int, generator: torch.Generator
) -> Iterator[_Round]:
    """Query the model without end. frames: of the longest scan."""
    regions = question.scans[0].start.shape[2]
    size = features.axes.frames * regions
    pattern, connections = question.difference[:size], question.difference[size:]
    nudger = _Nudger(question.score, pattern.view(-1, regions), connections, generator)
    # Trees answer in steps and kernels level off, so far from the boundary little shows.
    for scan in cycle(map(nudger.at_boundary, subsample(question.scans, ROUNDS[0]))):
        changes = nudger.random_nudges(scan.start[0], BLOCKS)
        z, logits = _answers(scan, torch.cat([changes, -changes]))
        block_logits = logits[:0]
        if frames > 1:
            in_block = _blocks(frames)[: z.shape[1], None] == torch.arange(BLOCKS).view(-1, 1, 1)
            in_blocks = changes[0].where(in_block, 0)
            _, block_logits = _answers(scan, torch.cat([in_blocks, -in_blocks]))
        yield _Round(torch.sub(*features(z).chunk(2)), logits, block_logits)


def _blocks(frames: int) -> Tensor:
    """Number each frame's block."""
    return torch.arange(frames) * BLOCKS // frames


def _answers(scan: EditSpace, changes: Tensor) -> tuple[Tensor, Tensor]:
    """Apply each change to one scan, and return the constrained points and their logits."""
    z = scan.constrain(scan.start + changes)
    return z, scan.logits(z)


def _responses(logits: Tensor, score: Score) -> Tensor:
    """Take the change in a score from one direction of each nudge to the other."""
    return torch.sub(*score(logits).chunk(2)).nan_to_num(0, 0, 0)


def _is_informative(round_: _Round, score: Score) -> bool:
    return int(_responses(round_.logits, score).count_nonzero()) >= INFORMATIVE * BLOCKS


def _weights(
    question: Question, shared: list[_Round], more: Iterator[_Round], frames: int
) -> tuple[Tensor, list[_Round]]:
    """Fit a weight to each feature, from the shared rounds and as many more as that needs.

    Only connections, or the elements of a map, can be sparse. A time course's frames are nudged
    together, so that a few of them would pass for all.
    """
    regions = question.scans[0].start.shape[2]
    n_dense = frames * regions if frames > 1 else 0
    table = torch.empty(ROUNDS[-1], BLOCKS, len(question.difference))
    source = chain(shared, more)
    rounds: list[_Round] = []
    for count in [count for count in ROUNDS if count >= len(shared)]:
        for round_ in islice(source, count - len(rounds)):
            in_table = table[len(rounds)].copy_(round_.moved)  # so that none is held twice
            rounds.append(round_._replace(moved=in_table))
        moved = table[:count].flatten(0, 1)
        responses = torch.cat([_responses(round_.logits, question.score) for round_ in rounds])
        sparse = fit_sparse(moved[:, n_dense:], responses)
        if sparse.quality > EXACT:
            break
    if sparse.quality > GOOD:
        return torch.cat([moved.new_zeros(n_dense), sparse.weight]), rounds
    return _regress(moved, responses, question.difference, frames, regions), rounds


def _sensitivity(
    question: Question, weight: Tensor, rounds: Sequence[_Round], features: Features, frames: int
) -> Sensitivity:
    """Lay the weights out over the longest scan's frames, and add when the model responds."""
    regions = question.scans[0].start.shape[2]
    size = features.axes.frames * regions
    pattern = crop_or_pad(weight[:size].view(-1, regions), frames)
    connections = weight[size:]
    if frames == 1:
        return Sensitivity(pattern, connections, pattern.abs())
    by_block = torch.stack([_responses(round_.block_logits, question.score) for round_ in rounds])
    in_time = by_block.square().sum(0)[_blocks(frames)]
    by_region = pattern.square().mean(0) + from_edges(connections / frames, regions).square().sum(0)
    return Sensitivity(pattern, connections, (in_time[:, None] * by_region).sqrt())


@dataclass(frozen=True)
class _Nudger:
    """Moves scans along the class difference."""

    score: Score
    pattern: Tensor  # (frames, regions): the class difference in activation
    connections: Tensor  # (edges,): the class difference in connectivity
    generator: torch.Generator

    def random_nudges(self, x: Tensor, count: int) -> Tensor:
        """Draw nudges (count, frames, regions) for one scan x."""
        changes = torch.stack([self._random_change(x) for _ in range(count)])
        return changes * self._scale(changes).view(-1, 1, 1)

    def _random_change(self, x: Tensor) -> Tensor:
        """Put a random weight on each connection, and on each region's frequencies."""
        pattern, connections = self._sizes
        spectrum = torch.fft.rfft(pattern, dim=0)
        noise = torch.randn(spectrum.shape, dtype=spectrum.dtype, generator=self.generator)
        pattern = torch.fft.irfft(spectrum * noise, len(pattern), dim=0)
        mixing = torch.randn(len(self.connections), generator=self.generator)
        return _change(x, pattern, connections * mixing)

    def at_boundary(self, scan: EditSpace) -> EditSpace:
        """Move a scan along the class difference to where its score changes sign, if it does."""
        x = scan.start[0]
        along = _change(x, self.pattern, self.connections) * self._scale(_change(x, *self._sizes))
        low, high = -FURTHEST, FURTHEST
        for _ in range(2):
            places = torch.linspace(low, high, 9)
            _, logits = _answers(scan, places.view(-1, 1, 1) * along)
            crossed = (self.score(logits) > 0).diff()
            if not crossed.any():
                return scan
            step = int((places[:-1] + places[1:]).abs().where(crossed, torch.inf).argmin())
            low, high = float(places[step]), float(places[step + 1])
        z = scan.constrain(scan.start + (low + high) / 2 * along)
        return replace(scan, x=scan.restore(z), start=z)

    @cached_property
    def _sizes(self) -> tuple[Tensor, Tensor]:
        """The differences that nudges multiply. A time course keeps its shape."""
        pattern = _with_floor(self.pattern[0])[None] if len(self.pattern) == 1 else self.pattern
        return pattern, _with_floor(self.connections)

    def _scale(self, change: Tensor) -> Tensor:
        """Find the factor that gives each change (..., frames, regions) the size of a nudge."""
        largest = change.square().mean(-2).quantile(0.95, -1).sqrt()
        if not len(self.connections):
            largest = largest / 2
        return NUDGE / largest.clamp(min=1e-12)


def _with_floor(difference: Tensor) -> Tensor:
    """Size each feature's nudge. The fewer they are, the more can be spent on all of them."""
    sizes = difference.abs()
    if not len(sizes):
        return sizes
    affordable = sizes.max() * min(1, EQUALLY_NUDGED / len(sizes))
    least = LEAST_NUDGE * sizes.square().mean().sqrt()
    return sizes.clamp(min=affordable.maximum(least)).copysign(difference)


def _change(x: Tensor, pattern: Tensor, connections: Tensor) -> Tensor:
    """Shift the pattern of x (frames, regions), and mix the two regions of each connection."""
    shift = crop_or_pad(pattern, len(x))
    return shift + x @ from_edges(connections, x.shape[1]) if len(connections) else shift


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
    weight = _with_floor(difference) if frames == 1 else difference
    prior = None
    for _ in range(REFITS):
        by_region = weight[: frames * regions].view(frames, -1).square().mean(0).sqrt()
        size = torch.cat([by_region.repeat(frames), weight[frames * regions :].abs()])
        size = size / size.max().clamp(min=1e-30)
        prior = size if prior is None else (prior * size).sqrt()
        kernel = Kernel(moved, moved.mean(0), prior)
        equal = torch.ones(len(moved))
        ridge = fit_kernel_ridge(kernel.products, responses[:, None], equal, rounds, PENALTIES)
        weight = kernel.weights(ridge.weight.T)[0]
    return weight
