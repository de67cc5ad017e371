"""What the edits change in each family of features, averaged over people."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, partial

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers, subsample
from counterbold.differences.views import View, rms, share_bins
from counterbold.features.family import Family
from counterbold.features.feature_set import FeatureSet
from counterbold.features.means import GroupMean

Direction = tuple[str, str]  # a source class and a target class
MEANS_SHARE = 0.5  # of an edit, above which it mostly raises and lowers whole blocks
LEAST_SIZE = 1e-3  # of a part of an edit, relative to the whole, so that shares stay finite
SAMPLED_SCANS = 100  # on which that is measured, and how much people differ


class Changes:
    """The flipped scans' mean changes in each direction and family of features.

    Each is computed once, as the sum of two halves of the people.
    """

    def __init__(self, explanations: Iterable[Explanation], features: FeatureSet) -> None:
        self.directions = _flipped_by_direction(explanations)
        self.features = features
        self.fewest_people = 1  # a mean of fewer is withheld
        self._halves: dict[tuple[Direction, str], list[GroupMean]] = {}
        self._means: dict[tuple[Direction, str], GroupMean] = {}
        self._magnitudes: dict[Direction, GroupMean] = {}
        self._deviations: dict[str, np.ndarray] = {}  # of the originals' features, by family

    def halves(self, direction: Direction, family: str) -> list[GroupMean]:
        """Average a family's changes in two halves of the people; a single person is one half."""
        if (direction, family) not in self._halves:
            measures = partial(self.features.changes, family)
            halves = _split_people(self.directions[direction])
            means = [GroupMean.of_each(half, measures) for half in halves]
            for name in means[0]:  # one pass may give several families
                self._halves[direction, name] = [of_half[name] for of_half in means]
        return self._halves[direction, family]

    def mean(self, direction: Direction, family: str) -> GroupMean:
        """Average a family's changes over all the people."""
        if (direction, family) not in self._means:
            first, *others = self.halves(direction, family)
            self._means[direction, family] = sum(others, first)
        return self._means[direction, family].of_at_least(self.fewest_people)

    def magnitude(self, direction: Direction) -> GroupMean:
        """Average each region's RMS change, in standard deviations, over the people."""
        if direction not in self._magnitudes:
            explanations = self.directions[direction]
            self._magnitudes[direction] = GroupMean.of(explanations, Explanation.region_change)
        return self._magnitudes[direction]

    def prediction_change(self, direction: Direction) -> float:
        """Average how far a regressor's prediction moved, in the label's units."""

        def moved(e: Explanation) -> np.ndarray:
            return np.abs(np.diff(np.array([e.predicted, e.predicted_after], float)))

        return float(GroupMean.of(self.directions[direction], moved).effect[0])

    def edit(self, direction: Direction, view: View) -> np.ndarray:
        """Give the (features,) of the mean change or, for a spread, its SD over people."""
        changes = self.mean(direction, view.family)
        return np.nan_to_num(changes.effect if view.statistic == "mean" else changes.deviation)

    def share_bins(
        self, direction: Direction, view: View, without: np.ndarray | None = None
    ) -> np.ndarray:
        """Bin each row's share of the `edit`: (2, rows), for its rises and its falls.

        without: a mask of regions that do not count towards the size of the whole edit.
        """

        def column(family: Family) -> np.ndarray:
            edit = self.edit(direction, view._replace(family=family.name))
            return (edit / family.scales).astype(np.float32)[:, None]

        family = self.features[view.family]
        whole = column(self.features[family.whole])
        size = rms(whole)
        if without is not None:
            is_left_out = self.features[family.whole].touching(without)
            size = rms(whole[~np.resize(is_left_out, len(whole))]).clip(min=LEAST_SIZE * size)
        return share_bins(self.features, view, column(family), size)[..., 0]

    def movement(self, direction: Direction, view: View) -> np.ndarray:
        """Measure each region's largest `edit` of a feature, in SDs between people: (regions,)."""
        family = self.features[view.family]
        if family.name not in self._deviations:
            flipped = [e for explanations in self.directions.values() for e in explanations]
            originals = GroupMean.of(
                subsample(flipped, SAMPLED_SCANS), lambda e: family.measure(e.before)
            )
            self._deviations[family.name] = originals.deviation
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = np.nan_to_num(abs(self.edit(direction, view)) / self._deviations[family.name])
        return sizes[family.positions_by_region(len(sizes))].max(1)

    @cached_property
    def main_family(self) -> str:
        """The family that ranks the regions.

        For series it is the connections, unless the edits mostly raise and lower whole blocks.
        """
        flipped = [e for explanations in self.directions.values() for e in explanations]
        if self.features.block_means and flipped:
            shares = [_share_in_means(e) for e in subsample(flipped, SAMPLED_SCANS)]
            if np.mean(shares) > MEANS_SHARE:
                return "activation"
        return self.features.main_family.name

    def shared(self, mean: GroupMean) -> np.ndarray:
        """Size the change that people share: the RMS of each region's mean changes, (regions,).

        mean: of the `main_family`. Noise that differs between people cancels in it.
        """
        return np.sqrt(self.features[self.main_family].by_region(mean.effect**2))


def _flipped_by_direction(
    explanations: Iterable[Explanation],
) -> dict[Direction, list[Explanation]]:
    groups = defaultdict(list)
    for explanation in explanations:
        if explanation.status == "flipped":
            groups[explanation.direction].append(explanation)
    return dict(sorted(groups.items()))


def _split_people(explanations: list[Explanation]) -> list[list[Explanation]]:
    halves = defaultdict(list)
    numbers = fold_numbers([e.participant for e in explanations], 2)
    for explanation, number in zip(explanations, numbers, strict=True):
        halves[number].append(explanation)
    return [halves[number] for number in sorted(halves)]


def _share_in_means(e: Explanation) -> float:
    """The share of an edit's sum of squares that lies in the regions' means over time."""
    change = e.difference[~e.censored]
    return float(np.square(change.mean(0)).mean() / (np.square(change).mean() or 1))
