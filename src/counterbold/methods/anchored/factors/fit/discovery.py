"""Finding sets of features that vary together and divide the training scans."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.methods.anchored.factors.fit.division import Division
from counterbold.methods.anchored.factors.fit.growth import grown
from counterbold.runtime.memory import column_blocks, column_lengths

MOST_SEEDS = 24  # that differ in their mean, for each family
MOST_FAILURES = 5  # of those, in a row
FAILURES_BY_SPREAD = 3  # the same for other seeds
SEED_Z, MEMBER_Z = 3.5, 1.5  # of a feature's difference between the classes
MOST_TAKEN = 0.7  # the share of a new set that earlier sets may have
STABILITY_DRAWS = 10
RIVALS = 200  # features beside the members, which may join when the set is grown again
SAME_FACTOR = 0.8  # the cosine between two sets of loadings


class Level(NamedTuple):
    """What was regressed out of a table of features."""

    values: Tensor  # (scans,)
    slopes: Tensor  # (features,)


class Grown(NamedTuple):
    """A set of features."""

    loadings: Tensor  # (features,)
    division: Division
    may_join: Tensor  # the features among which it grew


@dataclass
class Search:
    """Grows sets from seeds, in one family's table of features."""

    x: Tensor  # (scans, features), centred
    classes: Tensor  # (scans,)
    is_signed: bool  # whether members may fall as others rise
    is_small: Callable[[Tensor], bool]  # whether loadings involve few enough regions
    level: Level | None = None
    is_taken: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.is_taken = torch.zeros(self.x.shape[1], dtype=torch.bool)

    def __iter__(self) -> Iterator[Grown]:
        """Yield the sets that involve few regions."""
        yield from self.by_mean()
        # Evidence may go either way, or lie only in how two sets go together.
        sizes = (self.x[:, columns].abs() for columns in column_blocks(self.x))
        by_spread = torch.cat([class_z(size, self.classes).abs().amax(0) for size in sizes])
        yield from self._from_seeds(by_spread.where(by_spread > SEED_Z, 0))
        yield from self._from_seeds(self._lengths)

    @cached_property
    def _lengths(self) -> Tensor:
        return column_lengths(self.x)

    def stability(self, original: Grown, resamples: Tensor) -> Callable[[], float]:
        """Set up `_share_grown_again` for a set, on a copy of the features near it."""
        loadings = original.loadings
        closeness = (self.x @ loadings @ self.x).abs().where(original.may_join, 0)
        count = min(RIVALS + 3 * int(loadings.count_nonzero()), int(original.may_join.sum()))
        near = closeness.where(loadings == 0, torch.inf).topk(count).indices
        x, loadings = self.x[:, near], loadings[near]
        return cache(partial(_share_grown_again, x, loadings, self.is_signed, resamples))

    def by_mean(self) -> Iterator[Grown]:
        """Grow sets among the features that differ as their seed does.

        The scans that a set marks are then put aside, so that rarer causes come to light.
        """
        rows = torch.arange(len(self.x))
        z = class_z(self.x, self.classes)
        failures = 0
        for _ in range(MOST_SEEDS):
            best, seed = z.abs().amax(0).where(~self.is_taken, 0).max(0)
            if best < SEED_Z or failures == MOST_FAILURES:
                return
            along = z[z[:, seed].abs().argmax()]
            along = along.abs() if self.is_signed else along * along[seed].sign()
            failures += 1
            if new := self._grown_from(int(seed), rows, along > MEMBER_Z):
                yield new
                division = new.division
                failures = 0 if division.is_clear else failures
                if division.is_clear and division.marks_a_minority:
                    rows = rows[~division.is_marked[rows]]
                    z = class_z(self.x[rows], self.classes[rows])

    def _from_seeds(self, salience: Tensor) -> Iterator[Grown]:
        failures = 0
        for _ in range(MOST_SEEDS):
            best, seed = salience.where(~self.is_taken, 0).max(0)
            if best < 1e-12 or failures == FAILURES_BY_SPREAD:
                return
            failures += 1
            new = self._grown_from(int(seed))
            if new and new.division.is_clear:
                failures = 0
                yield new

    def _grown_from(
        self, seed: int, rows: Tensor | None = None, may_join: Tensor | None = None
    ) -> Grown | None:
        """Give None if the set is wide, or is much the same as earlier ones."""
        if may_join is None:
            may_join = torch.ones_like(self.is_taken)
            loadings = grown(self.x, seed, self.is_signed, self._lengths)
        else:
            x = self.x.index_select(1, may_join.nonzero()[:, 0])[rows]
            part = grown(x - x.mean(0), int(may_join[:seed].sum()), self.is_signed)
            loadings = torch.zeros(len(may_join)).masked_scatter(may_join, part)
        is_new = loadings.abs()[self.is_taken].sum() < MOST_TAKEN
        is_small = self.is_small(loadings)
        if is_small:
            self.is_taken |= loadings != 0
        self.is_taken[seed] = True
        if not (is_new and is_small):
            return None
        values = self.x @ loadings
        division = Division.of(values, self.classes)
        if self.level and not division.is_clear:  # in a small map, the causes shift the level too
            raw = Division.of(
                values + self.level.values * (self.level.slopes @ loadings), self.classes
            )
            division = raw if raw.is_clear else division
        return Grown(loadings, division, may_join)


def _share_grown_again(x: Tensor, loadings: Tensor, is_signed: bool, resamples: Tensor) -> float:
    """Grow a set again in resampled cohorts, and count how often it is much the same.

    resamples: (draws, scans), how often each scan is drawn.
    """
    cosines = []
    for counts in resamples[:STABILITY_DRAWS]:
        drawn = x.repeat_interleave(counts, 0)
        again = grown(drawn - drawn.mean(0), int(loadings.abs().argmax()), is_signed)
        cosines.append(F.cosine_similarity(again, loadings, 0).abs())
    return float((torch.stack(cosines) > SAME_FACTOR).float().mean())


def class_z(x: Tensor, classes: Tensor) -> Tensor:
    """Compare each class with the others in each feature, as z scores (classes, features)."""
    members = F.one_hot(classes).float()
    contrasts = F.normalize(members - members.mean(0), dim=0)
    spread = (column_lengths(x).square() / len(x) - x.mean(0).square()).clamp(min=0)
    return contrasts.T @ x / spread.sqrt().clamp(min=1e-6)
