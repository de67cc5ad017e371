"""Search one scan for a small set of connections whose change takes it to its target.

The search only compares the model's answers, so bare decisions are enough for it. Where a
rewiring moves whole regions, those take the place of connections here.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from math import ceil
from typing import NamedTuple, Self

import torch
from torch import Tensor

from counterbold.explain.fewest.rewiring import Moves, Rewiring

MOST_CONNECTIONS = 256  # unless the graph is binary
MOST_REFINED = 48  # connections that are dropped one by one; more are dropped in groups
SHARES = (0.25, 0.5, 0.75, 1.0)  # of a set's moves
ZOOMS = (1 / 8, 1 / 16, 1 / 32)  # steps to either side of the best share
EXCHANGES = 24  # that may fail in a row
MOST_EXCHANGED = 3  # connections at once
NEEDLESS_BY_CHANCE = 8  # flips
MEASURED_MOVES = 64
MEASURED_SHARE = 0.5  # of the longest valid move
BATCH = 8

Edges = list[int]  # the most promising first


class Outcome(NamedTuple):
    """The best that a set of connections achieved."""

    progress: float  # positive once it is enough
    edges: Tensor
    sizes: Tensor


class Search:
    """Adds the most promising connections until they suffice, and then tries to do with fewer.

    progress: of a batch of arrays, (batch,). It is positive at the target or beyond.
    slopes_at: gives the slopes of the progress at an array, if the model has a gradient.
    """

    def __init__(
        self,
        rewiring: Rewiring,
        slopes: Tensor,
        progress: Callable[[Tensor], Tensor],
        slopes_at: Callable[[Tensor], Tensor] | None,
        generator: torch.Generator,
    ) -> None:
        self.rewiring = rewiring
        self.slopes = slopes
        self.moves = rewiring.moves(slopes)
        self.progress = progress
        self.slopes_at = slopes_at
        self.generator = generator
        self.is_binary = rewiring.space.kind.is_binary
        self.outcomes: dict[frozenset[int], Outcome] = {}
        self.chosen: Edges = []
        self.dropped: set[int] = set()

    def run(self) -> Self:
        """Choose a set that suffices and has nothing needless in it, or else an empty one."""
        self.chosen = self._pruned(self._grown())
        while 1 < len(self.chosen) <= MOST_REFINED and (fewer := self._exchanged(self.chosen)):
            self.chosen = self._pruned(fewer)
        return self

    @property
    def was_well_guided(self) -> bool:
        """Whether other slopes would hardly do better.

        A flip is all or nothing, so wrong slopes show in the many flips that prove needless. Other
        moves make up for each other, and hide that.
        """
        if len(self.chosen) == 1:
            return True
        if not (self.chosen and self.is_binary):
            return False
        return len(self.dropped) <= max(len(self.chosen), NEEDLESS_BY_CHANCE)

    @property
    def has_seen_scores(self) -> bool:
        """Whether the model's answers so far were more than decisions."""
        return len({outcome.progress for outcome in self.outcomes.values()}) > 2

    def measured_slopes(self, before: float) -> Tensor:
        """Correct the slopes of the most promising connections, by moving each alone.

        before: the scan's own progress. The slopes that are not measured keep their order.
        """
        edges = self._best_others([], MEASURED_MOVES)
        moves = self.moves
        sizes = moves.sizes * moves.reach * (1 if self.is_binary else MEASURED_SHARE)
        rises = self._progress_of([(torch.tensor([e]), sizes[e, None]) for e in edges]) - before
        ratios = (rises / (moves.gains * moves.reach)[edges]).nan_to_num(0, 0, 0)
        factors = torch.full_like(self.slopes, float(ratios.abs().mean()) / 10)
        factors[edges] += ratios
        return self.slopes * factors

    def array(self, share: float) -> Tensor:
        """Make a share of the chosen moves."""
        _, edges, sizes = self._outcome(self.chosen)
        return self.rewiring.array(edges, share * sizes)

    def _grown(self) -> Edges:
        """Add half as many again until they suffice, and bisect among those added last."""
        chosen: Edges = []
        while self.is_binary or len(chosen) < MOST_CONNECTIONS:
            n_too_few = len(chosen)
            added = self._best_others(chosen, max(1, n_too_few // 2))
            if not added:
                break
            chosen += added
            if self._suffice(chosen):
                count = bisect_left(
                    range(len(chosen)), True, n_too_few + 1, key=lambda n: self._suffice(chosen[:n])
                )
                return chosen[:count]
            self._follow_curvature(chosen)
        return []

    def _follow_curvature(self, chosen: Edges) -> None:
        """Rate the other connections by the gradient where the chosen ones have led."""
        if self.slopes_at is None:
            return
        _, edges, sizes = self._outcome(chosen)
        moves = self.rewiring.moves(self.slopes_at(self.rewiring.array(edges, sizes)))
        if moves.gains.any():
            pairs = zip(moves, self.moves, strict=True)
            self.moves = Moves(*(new.index_copy(0, edges, old[edges]) for new, old in pairs))

    def _pruned(self, chosen: Edges) -> Edges:
        """Drop whatever is not needed, the least promising first."""
        group_size = len(chosen)
        while group_size > 1:
            group_size = min(ceil(len(chosen) / MOST_REFINED), group_size // 2)
            for start in reversed(range(0, len(chosen), group_size)):
                rest = chosen[:start] + chosen[start + group_size :]
                if rest and self._suffice(rest):
                    self.dropped |= set(chosen) - set(rest)
                    chosen = rest
        return chosen

    def _exchanged(self, chosen: Edges) -> Edges | None:
        """Look for a set with one fewer, by exchanging some at random for the next best."""
        current = chosen[:-1]
        for _ in range(EXCHANGES):
            count = min(len(current), self._draw(range(1, MOST_EXCHANGED + 1), 1)[0])
            leaving = self._draw(current[-4 * count :], count)
            others = self._best_others([*current, *self.dropped], 4 * count)
            attempt = [e for e in current if e not in leaving] + self._draw(others, count)
            if attempt and self._suffice(attempt):
                return attempt
            if attempt and self._outcome(attempt).progress > self._outcome(current).progress:
                current = attempt
        return None

    def _draw(self, items: Sequence[int], count: int) -> list[int]:
        order = torch.randperm(len(items), generator=self.generator)
        return [items[i] for i in order[:count].tolist()]

    def _best_others(self, excluded: Edges, count: int) -> Edges:
        promise = self.moves.gains * self.moves.reach
        promise[excluded] = 0
        best = promise.topk(min(count, len(promise)))
        return best.indices[best.values > 0].tolist()

    def _suffice(self, chosen: Edges) -> bool:
        return self._outcome(chosen).progress > 0

    def _outcome(self, chosen: Edges) -> Outcome:
        key = frozenset(chosen)
        if key not in self.outcomes:
            edges = torch.tensor(chosen)
            sizes = self.rewiring.together(edges, self.moves.sizes[edges], self.moves.gains[edges])
            progress, share = self._best_share(edges, sizes)
            self.outcomes[key] = Outcome(progress, edges, share * sizes)
        return self.outcomes[key]

    def _best_share(self, edges: Tensor, sizes: Tensor) -> tuple[float, float]:
        """Give the best progress on the way of some moves, and where. The end may lie too far."""

        def best_of(shares: Sequence[float]) -> tuple[float, float]:
            progress = self._progress_of([(edges, share * sizes) for share in shares])
            return max(zip(progress.tolist(), shares, strict=True))

        best = best_of([1.0] if self.is_binary else SHARES)
        for step in ZOOMS:
            progress, share = best
            if progress <= 0 and share < 1:
                best = max(best, best_of([share - step, share + step]))
        return best

    def _progress_of(self, moves: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        batches = (moves[start : start + BATCH] for start in range(0, len(moves), BATCH))
        arrays = (torch.cat([self.rewiring.array(*move) for move in batch]) for batch in batches)
        return torch.cat([self.progress(batch) for batch in arrays]).cpu().double()
