"""Which part of a factor the model uses: its regions, its frames and its features.

Two kinds of evidence that always come together make one factor, of which a model may see only half.
So scans are nudged in random parts of the factor, and the responses are regressed on the nudges.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.features.connectivity import from_edges
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit.responses import Move, Probe, size_of
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import unit

SCANS = 10
BISECTIONS = 9
BLOCKS = 8  # in time
AVERAGED_OVER_TIME = ("connections", "lags", "bands")  # families in which each frame has a say
MOST_PARTS = 400
NUDGES_A_PART = 10
DECISION_NUDGES = 3  # times as many, since a decision says less than a score
FEWEST_NUDGES = 120
NUDGE = 0.25  # as a share of the length of the factor's move
BATCH_VALUES = 1 << 23
WEAK = 0.4  # of the usual response: a part may be unused below this
UNUSED = 0.15  # and such parts are, if together they get less than this
LEAST_UNUSED_SHARE = 0.15  # of the parts
# The most response to those parts in other scans, relative to as many of the others.
CONFIRMED, CONFIRMED_BY_QUERIES = 0.1, 0.25


@dataclass(frozen=True)
class _Base:
    """A scan in the middle of the model's response to a factor, where even a decision shows it."""

    space: EditSpace
    ask: Callable[[Tensor], Tensor]
    z: Tensor  # (1, frames, elements)
    contrast: Tensor  # (outputs,): weighs the logits so that they rise with the factor
    length: float  # of a nudge
    gradient: Tensor | None  # of that contrast, if the model has one
    only_decides: bool

    @classmethod
    def of(cls, move: Move, differentiable: bool) -> "_Base":
        space = move.probe.space_of(move.row)
        start, end = move.start_and_end()
        contrast = move.contrast
        ask = space.logits if differentiable else _asking(space)
        first = ask(start)
        near, far = 0.0, 1.0
        for _ in range(BISECTIONS):
            share = (near + far) / 2
            z = space.constrain(start.lerp(end, share))
            progress = float((ask(z) - first) @ contrast / (move.change @ contrast))
            if 0.3 < progress < 0.7:
                break
            near, far = (near, share) if progress > 0.5 else (share, far)
        contrast = contrast if move.rise > 0 else -contrast
        gradient = space.gradient(lambda y: y @ contrast.to(y), z) if differentiable else None
        length = NUDGE * float((end - start).norm())
        return cls(
            space, ask, z, contrast, length, gradient, only_decides=not 0.01 < progress < 0.99
        )

    def responses(self, factor: Factor, nudges: Tensor) -> Tensor:
        """Give the contrast's rise, with an RMS of 1, for (nudges, frames, factor's elements)."""
        if self.gradient is not None:
            rises = (self.gradient[..., factor.elements] * nudges).sum((1, 2))
        else:
            parts = nudges.split(max(1, BATCH_VALUES // self.z.numel()))
            rises = torch.cat([self._rises(factor.spread_out(part, self.z)) for part in parts])
        return F.normalize(rises.nan_to_num(0, 0, 0), dim=0, eps=1e-30) * len(rises) ** 0.5

    def _rises(self, steps: Tensor) -> Tensor:
        ahead, behind = (self.ask(self.space.constrain(self.z + s)) for s in (steps, -steps))
        return (ahead - behind) @ self.contrast


def _asking(space: EditSpace) -> Callable[[Tensor], Tensor]:
    """Give the model's logits for points. A pipeline's last steps alone answer far sooner."""
    parts = space.model.split_at_features(space.x)
    if parts is None:
        return space.logits
    features, logits = parts
    return lambda z: logits(features(space.restore(z)).detach()).to(z)


# From a point and random amounts (nudges, parts) to the nudges and what they do to each part.
Nudging = Callable[[Factor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Gate:
    """Finds the part of one factor that the model uses."""

    probe: Probe
    whole: Factor
    values: Tensor  # (scans,), of the whole
    moves: Sequence[Move]  # of the whole
    differentiable: bool
    generator: torch.Generator

    def split(self) -> tuple[Factor, Factor | None]:
        """Give the part that the model uses, and the features that it ignores, if any."""
        factor = self.whole
        if factor.kind.has_time:
            factor = self._in_used_regions(factor)
        if factor.kind.has_time and factor.family in AVERAGED_OVER_TIME:
            factor = self._in_used_frames(factor)
        factor = self._with_used_features(factor)
        return factor, self.whole.without(factor)

    def _in_used_regions(self, factor: Factor) -> Factor:
        is_weak = self._weak_parts(factor, _by_region, torch.ones(len(factor.elements)) > 0)
        used = factor.within(~is_weak)
        rest = factor.without(used)
        return used if rest and self._is_ignored(rest, used, is_weak) else factor

    def _in_used_frames(self, factor: Factor) -> Factor:
        frames = max(base.z.shape[1] for base in self._bases)
        is_weak = self._weak_parts(factor, _by_block(frames), torch.ones(BLOCKS) > 0)
        in_weak = is_weak[_blocks(frames), None].float()
        used, rest = (replace(factor, frame_weights=mask) for mask in (1 - in_weak, in_weak))
        return used if is_weak.any() and self._is_ignored(rest, used, is_weak) else factor

    def _with_used_features(self, factor: Factor) -> Factor:
        has_loading = factor.loadings != 0
        is_weak = self._weak_parts(factor, _by_feature, has_loading)
        if not is_weak.any():
            return factor
        used, rest = (factor.narrowed(factor.loadings * mask) for mask in (~is_weak, is_weak))
        return used if self._is_ignored(rest, used, is_weak[has_loading]) else factor

    def _weak_parts(self, factor: Factor, nudging: Nudging, is_part: Tensor) -> Tensor:
        """Mark the parts that get a weak response, if there are many and it is next to none."""
        none = torch.zeros_like(is_part)
        if not 1 < len(is_part) <= MOST_PARTS:
            return none
        slopes = _slopes(self._bases, factor, nudging, len(is_part), self.generator)
        positive = slopes.clamp(min=0).where(is_part, 0)
        usual = positive.square().sum() / positive.sum().clamp(min=1e-30)
        is_weak = is_part & (slopes < WEAK * usual)
        are_many = LEAST_UNUSED_SHARE * is_part.sum() <= is_weak.sum() < is_part.sum()
        return is_weak if are_many and slopes[is_weak].mean() < UNUSED * usual else none

    def _is_ignored(self, rest: Factor, used: Factor, is_weak: Tensor) -> bool:
        """Confirm it in other scans, since some parts always seem weak by chance."""
        if not self._other_bases:
            return False
        nudging = _by_factor([rest, used])
        of_rest, of_used = _slopes(self._other_bases, self.whole, nudging, 2, self.generator)
        odds = float(is_weak.sum() / (~is_weak).sum())
        limit = CONFIRMED if self.differentiable else CONFIRMED_BY_QUERIES
        return bool(of_rest < limit * min(1, odds) * of_used)

    @cached_property
    def _bases(self) -> list[_Base]:
        return self._bases_of(self.moves)

    @cached_property
    def _other_bases(self) -> list[_Base]:
        return self._bases_of(self.probe.moves(self.whole, self.values, other_scans=True))

    def _bases_of(self, moves: Sequence[Move]) -> list[_Base]:
        strongest = sorted(moves, key=lambda move: -float(size_of(move.change)))[:SCANS]
        return [_Base.of(move, self.differentiable) for move in strongest if move.change.any()]


def _by_factor(parts: Sequence[Factor]) -> Nudging:
    def nudging(factor: Factor, z: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
        def stacked(pieces: Iterable[Tensor]) -> Tensor:
            wide = [part.spread_out(piece, z) for part, piece in zip(parts, pieces, strict=True)]
            return torch.cat(wide)[..., factor.elements]

        directions = stacked(part.alone().direction(z) for part in parts)
        gradients = stacked(part.gradient(z) for part in parts)
        nudges = torch.einsum("np,pfe->nfe", amounts, unit(directions))
        return nudges, nudges.flatten(1) @ gradients.flatten(1).T

    return nudging


def _by_region(factor: Factor, z: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
    gradient = factor.gradient(z)
    return gradient * amounts[:, None], amounts * gradient.square().sum(1)


def _blocks(frames: int) -> Tensor:
    return torch.arange(frames) * BLOCKS // frames


def _by_block(frames: int) -> Nudging:
    def nudging(factor: Factor, z: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
        gradient, block = factor.gradient(z), _blocks(frames)[: z.shape[1]]
        energy = torch.zeros(BLOCKS).index_add(0, block, gradient[0].square().sum(1))
        return gradient * amounts[:, block, None], amounts * energy

    return nudging


def _by_feature(factor: Factor, z: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
    signs = torch.where(factor.loadings < 0, -1.0, 1.0)
    gradients = factor.nudges(z, torch.diag(signs))
    if factor.signal is None:  # so that features which go together are nudged apart
        overlaps = gradients.flatten(1) @ gradients.flatten(1).T
        overlaps += 0.05 * overlaps.diagonal().mean() * torch.eye(len(overlaps)) + 1e-30
        nudges = torch.einsum("pn,pfe->nfe", torch.linalg.solve(overlaps, amounts.T), gradients)
    else:  # so that the connections with other regions stay
        couplings = torch.stack([from_edges(row, len(factor.elements)) for row in amounts])
        nudges = factor.signal.unmixed(z) @ couplings
    return nudges, nudges.flatten(1) @ gradients.flatten(1).T


def _slopes(
    bases: Sequence[_Base], factor: Factor, nudging: Nudging, parts: int, generator: torch.Generator
) -> Tensor:
    """Regress the responses on each part's change."""
    count = max(FEWEST_NUDGES, NUDGES_A_PART * parts) // len(bases)
    if all(base.only_decides for base in bases):
        count *= DECISION_NUDGES
    changes, responses = [], []
    for base in bases:
        nudges, change = nudging(factor, base.z, torch.randn(count, parts, generator=generator))
        nudges = nudges * base.length * count**0.5 / nudges.norm().clamp(min=1e-30)
        changes.append(change / change.square().mean().sqrt().clamp(min=1e-30))
        responses.append(base.responses(factor, nudges))
    x, y = torch.cat(changes).double(), torch.cat(responses).double()
    return torch.linalg.solve(x.T @ x + 1e-3 * len(x) * torch.eye(parts), x.T @ y)
