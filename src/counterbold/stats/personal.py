"""What one scan's edit changes, beside the edits of the other people in its direction."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.features.means import GroupMean, dot, pearson, where_both_known
from counterbold.features.pooling import mean_of_known
from counterbold.stats.changes import Changes, Direction

FEWEST_OTHERS = 3  # people, for a comparison that tells nothing of any one of them


@dataclass(frozen=True)
class Others:
    """The edits of everyone else in a direction."""

    people: int
    mean: np.ndarray  # (features,) of their mean change; NaN where too few have it
    sums: GroupMean

    def deviation_in(self, features: np.ndarray) -> np.ndarray:
        """Give the standard deviation of their changes in some features."""
        return self.sums[features].deviation


@dataclass(frozen=True)
class ScanChange:
    """One edit, in one family of features."""

    before: np.ndarray  # (features,)
    change: np.ndarray
    others: Others | None  # None if they are too few

    @property
    def likeness(self) -> float:
        """The correlation of this edit with the others' mean edit."""
        return pearson(self.change, self.others.mean) if self.others else np.nan

    @cached_property
    def scale(self) -> float:
        """How far it goes along the others' mean edit, where 1 is as far as they do."""
        if not self.others:
            return np.nan
        change, mean = where_both_known(self.change, self.others.mean)
        return dot(change, mean) / (dot(mean, mean) or 1)


def scan_changes(
    explanations: Sequence[Explanation], changes: Changes, family: str
) -> list[ScanChange]:
    """Measure all of one person's edits. Their own scans never count among the others'."""
    measure = changes.features[family].measure
    before, differences = [], []
    for explanation in explanations:
        loaded = explanation.in_source().in_memory()
        before.append(measure(loaded.before))
        differences.append(measure(loaded.after) - before[-1])
    others = {}
    for direction in {e.direction for e in explanations}.intersection(changes.directions):
        flipped = [
            difference
            for e, difference in zip(explanations, differences, strict=True)
            if e.direction == direction and e.status == "flipped"
        ]
        others[direction] = _without(flipped, changes, direction, family)
    return [
        ScanChange(x, difference, others.get(e.direction))
        for e, x, difference in zip(explanations, before, differences, strict=True)
    ]


def _without(
    differences: list[np.ndarray], changes: Changes, direction: Direction, family: str
) -> Others | None:
    """Take one person's flipped scans out of a direction's mean."""
    group = changes.mean(direction, family)
    if differences:
        first, *more = differences
        group = group.without(mean_of_known(np.stack(differences)) if more else first)
    people = int(group.count.max(initial=0))
    if people < FEWEST_OTHERS:
        return None
    group = group.of_at_least(FEWEST_OTHERS)
    return Others(people, group.effect, group)
