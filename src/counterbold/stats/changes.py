"""What the edits change in each family of features, averaged over people."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from counterbold.data.explanation import Explanation, stay_on_disk
from counterbold.data.splits import fold_numbers, subsample
from counterbold.differences.views import View, rms, share_bins
from counterbold.features.family import Family
from counterbold.features.feature_set import FeatureSet
from counterbold.features.means import GroupMean, values_to_measure
from counterbold.runtime.chunks import in_chunks, map_stored_chunks
from counterbold.store import Record, RecordCache, fingerprint, unnest

Direction = tuple[str, str]  # a source class and a target class
Person = list[Explanation]  # one person's, in one direction
EditWork = Callable[[list[Explanation]], list[Any]]  # it gives a JSON value for each
MEANS_SHARE = 0.5  # of an edit, above which it mostly raises and lowers whole blocks
LEAST_SIZE = 1e-3  # of a part of an edit, relative to the whole, so that shares stay finite
SAMPLED_SCANS = 100  # on which that is measured, and how much people differ


class Changes:
    """The flipped scans' mean changes in each direction and family of features.

    Each is computed once, as the sum of two halves of the people. Those of a large result are
    kept in `cache`, which must be that of these explanations.
    """

    def __init__(
        self,
        explanations: Iterable[Explanation],
        features: FeatureSet,
        cache: RecordCache | None = None,
    ) -> None:
        self.directions = _flipped_by_direction(explanations)
        self.features = features
        self.fewest_people = 1  # a mean of fewer is withheld
        self._cache = cache or RecordCache()
        self._halves: dict[tuple[Direction, str], list[GroupMean]] = {}
        self._means: dict[tuple[Direction, str], GroupMean] = {}
        self._magnitudes: dict[Direction, GroupMean] = {}
        self._deviations: dict[str, np.ndarray] = {}  # of the originals' features, by family

    @cached_property
    def are_large(self) -> bool:
        """Whether the edits are too many for memory, so that each pass reads them from disk."""
        flipped = chain(*self.directions.values())
        return stay_on_disk(sum(e.before.size for e in flipped))

    def halves(self, direction: Direction, family: str) -> list[GroupMean]:
        """Average a family's changes in two halves of the people; a single person is one half."""
        if not self._has_halves(direction, family):
            self._measure([direction], [family])
        return self._halves[direction, family]

    def measure_beside(self, work: EditWork, families: Iterable[str]) -> dict[Explanation, Any]:
        """Average the changes in these families, in one pass with some other work.

        Returns what that work gave for each flipped scan.
        """
        names = dict.fromkeys([self.features.main_family.name, *families])
        return self._measure(list(self.directions), list(names), work)

    def _measure(
        self, directions: list[Direction], families: list[str], work: EditWork | None = None
    ) -> dict[Explanation, Any]:
        """Make one pass over the edits in these directions, in chunks of whole people."""
        tasks = [
            (direction, number, chunk)
            for direction in directions
            for number, half in enumerate(_split_people(self.directions[direction]))
            for chunk in in_chunks(half, lambda person: sum(map(values_to_measure, person)))
        ]
        folder = None
        if self.are_large and self._cache.folder:
            folder = self._cache.folder / f"pass-{self._key(directions, families, bool(work))}"
        measure = partial(_measure_chunk, self.features, families, work)
        chunks = [chunk for _, _, chunk in tasks]
        records = map_stored_chunks("Measuring the edits", measure, chunks, folder)
        sums: dict[tuple[Direction, str], dict[int, GroupMean]] = defaultdict(dict)
        outcomes: dict[Explanation, Any] = {}
        for (direction, number, chunk), record in zip(tasks, records, strict=True):
            for family, mean in _means_in(record).items():
                by_half = sums[direction, family]
                by_half[number] = by_half[number] + mean if number in by_half else mean
            if work:
                outcomes.update(zip(chain(*chunk.items), record.settings["work"], strict=True))
        for (direction, family), by_half in sums.items():
            self._halves[direction, family] = list(by_half.values())
            if self.are_large:
                halves = {str(number): mean for number, mean in by_half.items()}
                self._cache.put(self._record_name(direction, family), _record_of(halves))
        return outcomes

    def _has_halves(self, direction: Direction, family: str) -> bool:
        """Look in memory, and then among those that an earlier command stored."""
        if (direction, family) in self._halves:
            return True
        record = self._cache.records.get(self._record_name(direction, family))
        if record:
            self._halves[direction, family] = list(_means_in(record).values())
        return record is not None

    def _record_name(self, direction: Direction, family: str) -> str:
        return f"changes-{self._key(direction, family)}"

    def _key(self, *parts: object) -> str:
        features = self.features
        return fingerprint([features.network_of, features.contrast, features.block_means, parts])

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


def _split_people(explanations: list[Explanation]) -> list[list[Person]]:
    halves: dict[int, dict[str, Person]] = defaultdict(lambda: defaultdict(list))
    numbers = fold_numbers([e.participant for e in explanations], 2)
    for explanation, number in zip(explanations, numbers, strict=True):
        halves[number][explanation.participant].append(explanation)
    return [list(halves[number].values()) for number in sorted(halves)]


def _measure_chunk(
    features: FeatureSet, families: list[str], work: EditWork | None, people: list[Person]
) -> Record:
    """Sum some people's changes. The other work then finds their correlations remembered."""

    def changes(e: Explanation) -> dict[str, np.ndarray]:
        by_family: dict[str, np.ndarray] = {}
        for family in families:
            if family not in by_family:  # one may give several
                by_family |= features.changes(family, e)
        return by_family

    explanations = [e.in_memory() for e in chain(*people)]
    record = _record_of(GroupMean.of_each(explanations, changes))
    if work:
        record.settings["work"] = work(explanations)
    return record


def _record_of(means: dict[str, GroupMean]) -> Record:
    arrays = {
        f"{name}.{field}": x for name, mean in means.items() for field, x in vars(mean).items()
    }
    return Record.of_arrays({"names": list(means)}, arrays)


def _means_in(record: Record) -> dict[str, GroupMean]:
    names = record.settings["names"]
    return {name: GroupMean(**Record({}, unnest(name, record.tensors)).arrays) for name in names}


def _share_in_means(e: Explanation) -> float:
    """The share of an edit's sum of squares that lies in the regions' means over time."""
    change = e.difference[~e.censored]
    return float(np.square(change.mean(0)).mean() / (np.square(change).mean() or 1))
