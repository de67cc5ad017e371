"""The tables of what the edits change, averaged over people, for each source and target."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.places import place_table
from counterbold.data.explanation import Explanation
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.differences.nuisances import Adjust
from counterbold.differences.views import View
from counterbold.errors import counted, format_names
from counterbold.features.connectivity import Connections
from counterbold.features.means import GroupMean
from counterbold.features.pooling import mean_of_known
from counterbold.overview import WithOverview
from counterbold.stats.changes import Changes, Direction
from counterbold.stats.clusters import cluster_table
from counterbold.stats.factors import COLUMNS, CohortFactors, FactorNumbers, match_folds
from counterbold.stats.findings import kinds_of_evidence, p_values
from counterbold.stats.onsets import Onsets
from counterbold.stats.significance import ALPHA, Null
from counterbold.stats.subtypes import tables as subtype_tables

Block = dict[str, Any]  # some rows of a table, by column
ESTIMATES = ["effect", "ci_low", "ci_high", "n_people", "p_corrected", "significant", "null"]
TOP_SHARE = 0.05  # of the connections, which `hubs` counts


class Summary(WithOverview):
    """Tables of the flipped scans' mean changes, as `summarize` returns them.

    Each table is computed when it is first read. Scans are averaged within each person first.
    `regions`, `connections`, `networks`, `time` and `onsets` all have these columns:

    - `source`, `target`: the class that the scans left, and the one that they were sent to.
    - `effect`, `ci_low`, `ci_high`: the mean change over `n_people`, and its 95% t interval.
    - `p_corrected`, `significant`: the outcome of the permutation tests; see docs/findings.md.
    - `null`: "surrogate" or "refit", or "none" for a row that was not tested.
    - `effect_per_unit`, for a regressor: the effect for each unit that its prediction moved.

    Examples:
        >>> train, test = cb.simulate(people=40, regions=8, frames=40)[0].split()
        >>> result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
        >>> summary = cb.summarize(result)
        >>> summary.sources
        ['case', 'control']
    """

    def __init__(
        self, changes: Changes, names: Sequence[str], anatomy: Anatomy, null: Callable[[], Null]
    ) -> None:
        self.changes = changes
        self.features = changes.features
        self.names = np.array(names, dtype=object)  # of the regions
        self.anatomy = anatomy.with_names(names)
        self.made_from: object = None  # the result's explanations
        self.adjust: Adjust = None  # as it was asked for
        self.find_subtypes: subtype_tables.FindSubtypes = dict
        self._make_null = null

    def __repr__(self) -> str:
        directions = self.changes.directions
        scans = counted(sum(map(len, directions.values())), "flipped scan")
        return f"Summary({scans} in {counted(len(directions), 'direction')})"

    def _overview(self) -> pd.DataFrame:
        """Each direction's significant regions, the most changed first. It runs the tests."""
        regions = self.regions
        label_of = dict(zip(self.places.region, self.places.label, strict=True))
        rows = []
        for (source, target), flipped in self.changes.directions.items():
            own = regions[(regions.source == source) & (regions.target == target)]
            magnitudes = own[own.measure == "magnitude"].sort_values("effect", ascending=False)
            found = magnitudes.region[magnitudes.region.isin(own.region[own.significant])]
            people = len({e.participant for e in flipped})
            names = format_names(map(label_of.get, found), 4) or "none"
            rows.append((source, target, people, names))
        return pd.DataFrame(rows, columns=["source", "target", "people", "significant_regions"])

    @property
    def contrast(self) -> str:
        """The task contrast behind `activation`, such as "+1 faces, -1 houses"."""
        return ", ".join(f"{weight:+.2g} {name}" for name, weight in self.features.contrast)

    @property
    def unit(self) -> str:
        """The unit of the changes in connections, such as "Fisher z"; "" for maps."""
        if not self.features.kind.has_connections:
            return ""
        return Connections(self.features).unit

    @cached_property
    def null(self) -> Null:
        """The permutation test. Its `description` says who was tested and what was allowed for."""
        return self._make_null()

    @property
    def ignores_time(self) -> bool | None:
        """Whether shuffling the frames leaves the classifier's scores as they are."""
        return self.null.ignores_time

    @property
    def sources(self) -> list[str]:
        """The classes from which any scan flipped."""
        return sorted({source for source, _ in self.changes.directions})

    @cached_property
    def places(self) -> pd.DataFrame:
        """Where each region, voxel or vertex lies in the brain.

        Returns:
            A row for each `region`, in order, with a short `label` such as "L thalamus (18)", its
            `hemisphere` ("left", "right" or "both"), the MNI coordinates `x`, `y` and `z` of its
            centre, its `anatomy`, a broader `system` such as "visual cortex", and its `network`.
            What is not known is NaN. docs/data/atlases.md says how the names are found.

        Examples:
            >>> summary.regions.merge(summary.places, on="region")  # doctest: +SKIP
        """
        return place_table(self.anatomy)

    @cached_property
    def regions(self) -> pd.DataFrame:
        """The change in each region.

        Returns:
            A row for each direction, `region` and `measure`, with the columns listed under
            `Summary`. "magnitude" is the RMS change in standard deviations, "connectivity" the
            mean change of its connections (in `unit`), "variance" that of a matrix's diagonal, and
            "activation" the change in a map, a task contrast or a block's mean. A measure that
            the scans lack has no rows. In a significant row, `feature` names the kind of evidence,
            such as "lags", and `statistic` says whether the classes differ in its "mean" or in its
            "spread" over people.

        Examples:
            >>> summary.regions.query("measure == 'connectivity' and significant")  # doctest: +SKIP
        """

        def blocks(direction: Direction) -> Iterator[Block]:
            def block(measure: str, mean: GroupMean, family: str | None) -> Block:
                estimates = self._estimates(direction, "regions", family, mean)
                return {"region": self.names, "measure": measure} | estimates

            changes = self.changes
            yield block("magnitude", changes.magnitude(direction), None)
            if self.features.kind.has_connections:
                yield block("connectivity", changes.mean(direction, "coupling"), "connections")
            if "variance" in self.features.families:
                yield block("variance", changes.mean(direction, "variance"), "variance")
            if self.features.has_activation:
                yield block("activation", changes.mean(direction, "activation"), "activation")

        return self._table(blocks, ["region", "measure", *ESTIMATES, "feature", "statistic"])

    @cached_property
    def connections(self) -> pd.DataFrame:
        """The change in each connection, in `unit`. For any correlation that is Fisher z.

        Returns:
            A row for each direction and pair of regions (`region_a`, `region_b`), with the columns
            listed under `Summary`. It is empty for maps.

        Examples:
            >>> summary.connections.nlargest(10, "effect")  # doctest: +SKIP
        """
        first, second = self._region_pairs
        names = {"region_a": self.names[first], "region_b": self.names[second]}
        return self._table_of_pairs("connections", names)

    @cached_property
    def networks(self) -> pd.DataFrame:
        """The mean change of the connections between each two of the atlas's networks.

        Returns:
            A row for each direction and pair of networks (`network_a`, `network_b`), with the
            columns listed under `Summary`. For maps, each network pairs only with itself, and has
            the mean change of its regions. It is empty if the atlas names no networks.

        Examples:
            >>> summary.networks.query("network_a == network_b")  # doctest: +SKIP
        """
        networks = np.array(self.features.network_names, object)
        first, second = self.features.network_pairs
        names = {"network_a": networks[first], "network_b": networks[second]}
        return self._table_of_pairs("networks", names)

    @cached_property
    def clusters(self) -> pd.DataFrame:
        """Neighbouring voxels that changed significantly, and with the same sign.

        Returns:
            A row for each direction and `cluster`, largest first, with its `sign`, `n_voxels`,
            `volume_mm3`, and its peak's `x`, `y`, `z` and `peak_effect`; docs/data/volumes.md has
            the other columns. It is empty unless the maps are of voxels.

        Examples:
            >>> summary.clusters.query("n_voxels >= 10")  # doctest: +SKIP
        """
        return cluster_table(self.regions, self.anatomy)

    @cached_property
    def time(self) -> pd.DataFrame:
        """The change in each frame, counted from the start of the scans.

        Returns:
            A row for each direction, `frame` and `measure`, with the columns listed under
            `Summary`. "magnitude" is the RMS over regions, and "activation" their signed mean.
            `seconds` is NaN unless the scans share one TR. It is empty for maps and matrices.

        Examples:
            >>> summary.time.query("measure == 'magnitude'").effect.max()  # doctest: +SKIP
        """
        time_locked = self.features.time_locked

        def magnitude(e: Explanation) -> np.ndarray:
            return time_locked(e.before, e.size.by_frame)

        def activation(e: Explanation) -> np.ndarray:
            return time_locked(e.before, e.size.mean_by_frame)

        def blocks(direction: Direction) -> Iterator[Block]:
            if not self.features.kind.has_time:
                return
            explanations = self.changes.directions[direction]
            frames = np.arange(self.features.frames)
            times = {"frame": frames, "seconds": frames * _common_tr(explanations)}

            def block(measure: str, mean: GroupMean, family: str | None) -> Block:
                estimates = self._estimates(direction, "time", family, mean)
                return times | {"measure": measure} | estimates

            yield block("magnitude", GroupMean.of(explanations, magnitude), None)
            yield block("activation", GroupMean.of(explanations, activation), "pattern")

        table = self._table(blocks, ["frame", "seconds", "measure", *ESTIMATES])
        return table[table.n_people > 0].reset_index(drop=True)

    @cached_property
    def onsets(self) -> pd.DataFrame:
        """The change by seconds since the onset of a task's events, in blocks or in whole runs.

        Returns:
            A row for each direction, `event`, `seconds` and `measure`, with the columns listed
            under `Summary`. "magnitude" is the RMS over regions, in standard deviations. "raised"
            and "lowered" are the mean change in the regions that the edits of the other people
            raise or lower most. Only the magnitude of blocks that share their timing is tested.
            It is empty without events. docs/data/events.md has the method.

        Examples:
            >>> summary.onsets.query("event == 'heat' and measure == 'raised'")  # doctest: +SKIP
        """

        def blocks(direction: Direction) -> Iterator[Block]:
            for event, average in self._onsets.averages[direction].items():
                for measure, mean in average.curves.items():
                    p = np.full(average.grid.size, np.nan)
                    if measure == "magnitude" and average.follows_frames:
                        p = self._p_of_frames(direction, average.grid.bins)
                    rows = {"event": event, "seconds": average.grid.seconds, "measure": measure}
                    null_name = "none" if np.isnan(p).all() else self.null.name
                    test = {"p_corrected": p, "significant": p <= ALPHA, "null": null_name}
                    yield rows | mean.columns() | test | self._per_unit(direction, mean.effect)

        table = self._table(blocks, ["event", "seconds", "measure", *ESTIMATES])
        return table[table.n_people > 0].reset_index(drop=True)

    @cached_property
    def onset_marks(self) -> pd.DataFrame:
        """What to mark on the time axis of `onsets`, in seconds since the onset.

        Returns:
            A row for each `event`, with its `onset` (0) and its median `end`. The averaged frames
            lie from `covered_from` to `covered_to`, in points that are `step` apart. `is_block`
            says whether the scans were cut out by the event, or are whole runs.

        Examples:
            >>> summary.onset_marks[["event", "end", "covered_from"]]  # doctest: +SKIP
        """
        return self._onsets.marks(self.onsets)

    @cached_property
    def _onsets(self) -> Onsets:
        return Onsets(self.changes.directions, self.changes.fewest_people)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The regions in order of the change that people share, largest first. It is not tested.

        Returns:
            A row for each `source`, `target` and `region`. `shared` is the RMS of the mean changes
            in the region's connections. For maps, and for edits that mostly raise and lower whole
            blocks, it is the size of the mean change in activation. `rank_a` and `rank_b` are the
            region's ranks in two halves of the people, and NaN if there is only one person.

        Examples:
            >>> summary.ranking.groupby(["source", "target"]).head(5)  # doctest: +SKIP
        """
        changes = self.changes

        def ranks(half: GroupMean) -> np.ndarray:
            shared = changes.shared(half.of_at_least(changes.fewest_people))
            return pd.Series(shared).rank(ascending=False, method="min").to_numpy()

        def blocks(direction: Direction) -> Iterator[Block]:
            shared = changes.shared(changes.mean(direction, changes.main_family))
            halves = changes.halves(direction, changes.main_family)
            if len(halves) == 2:
                rank_a, rank_b = map(ranks, halves)
            else:
                rank_a = rank_b = np.full(len(shared), np.nan)
            columns = {"region": self.names, "shared": shared, "rank_a": rank_a, "rank_b": rank_b}
            order = np.argsort(-shared, kind="stable")
            yield {name: values[order] for name, values in columns.items()}

        return self._table(blocks, ["region", "shared", "rank_a", "rank_b"])

    @cached_property
    def hubs(self) -> pd.DataFrame:
        """How many of the most changed connections meet in each region. It is not tested.

        Returns:
            A row for each `source` and `region`. `connections` counts those among the top 5% by
            absolute mean change, averaged over the source's targets. It is empty for maps.

        Examples:
            >>> summary.hubs.nlargest(5, "connections")  # doctest: +SKIP
        """
        first, second = self._region_pairs
        sources = self.sources if len(first) else []
        tables = []
        for source in sources:
            sizes = np.nan_to_num(mean_of_known(np.abs(self._by_target(source, "connections"))))
            top = np.argsort(-sizes, kind="stable")[: max(1, round(TOP_SHARE * len(sizes)))]
            top = top[sizes[top] > 0]
            counts = np.bincount(np.r_[first[top], second[top]], minlength=len(self.names))
            columns = {"source": source, "region": self.names, "connections": counts}
            tables.append(pd.DataFrame(columns))
        return _concatenate(tables, ["source", "region", "connections"])

    @cached_property
    def factors(self) -> pd.DataFrame:
        """The factors that the edits change, in words and numbers. They are not tested.

        Returns:
            A row for each direction, `factor` and `change` ("rises" or "falls"), with the means of
            the columns of an explanation's `factors` over the `n_people` in whom it so changed.
            `cohort_share` is its mean share over all the direction's people, and orders the rows.
            See docs/anchored/factors.md.

        Examples:
            >>> summary.factors[["source", "description", "cohort_share"]]  # doctest: +SKIP
        """
        tables = []
        for (source, target), explanations in self.changes.directions.items():
            factors = CohortFactors.of(explanations, self._factor_numbers)
            table = factors.table(list(self.names), self.anatomy)
            table = table[table.n_people >= self.changes.fewest_people]
            if len(table):
                tables.append(table.assign(source=source, target=target))
        columns = ["source", "target", *COLUMNS]
        return _concatenate(tables, columns)[columns]

    @cached_property
    def subtypes(self) -> pd.DataFrame:
        """Groups of people whose scans fall apart in the factors, and whose edits differ in kind.

        Returns:
            A row for each flipped `scan`, direction by direction. `subtype` counts from 1, and is
            0 in a direction that has none. `subtype_profiles` describes them.

        Examples:
            >>> summary.subtypes.subtype.value_counts()  # doctest: +SKIP
        """
        is_shared = self.changes.fewest_people > 1
        return subtype_tables.scan_table(
            {} if is_shared else self.changes.directions, self._subtypes
        )

    @cached_property
    def subtype_profiles(self) -> pd.DataFrame:
        """What sets each subtype apart, and the evidence for it.

        Returns:
            A row for each `subtype`, with its direction, `n_people`, and a `description` of the
            factors that change in most of them. `separation`, `p` and `agreement` are the checks
            of docs/anchored/factors.md. It is empty if there are no subtypes.

        Examples:
            >>> summary.subtype_profiles[["subtype", "n_people", "description"]]  # doctest: +SKIP
        """
        table = subtype_tables.profile_table(
            self._subtypes, self._factor_numbers, list(self.names), self.anatomy
        )
        return table[table.n_people >= self.changes.fewest_people]

    @cached_property
    def _subtypes(self) -> list[subtype_tables.Subtype]:
        return subtype_tables.each_subtype(self.changes.directions, self.find_subtypes())

    @cached_property
    def _factor_numbers(self) -> FactorNumbers:
        return match_folds(e for flipped in self.changes.directions.values() for e in flipped)

    def time_map(self, source: str) -> np.ndarray:
        """Average the change of one class's series in each frame and region.

        Args:
            source: One of `sources`. Its targets count equally.

        Returns:
            An array of (frames, regions), as long as that class's longest scan.

        Examples:
            >>> summary.time_map("control").shape  # doctest: +SKIP
            (40, 8)
        """
        mean = mean_of_known(self._by_target(source, "pattern")).reshape(-1, len(self.names))
        return mean[: max(len(e.censored) for e in self.scans_of(source))]

    def onset_map(self, source: str, target: str, event: str) -> pd.DataFrame:
        """Average the change in each region by seconds since an event's onset.

        Args:
            source: The class that the scans left.
            target: The class that they were sent to.
            event: One that `onsets` has for this direction.

        Returns:
            A row for each region, by name, and a column for each of the `seconds` in `onsets`.

        Examples:
            >>> summary.onset_map("rating", "heat", "rating")  # doctest: +SKIP
        """
        average = self._onsets.average((source, target), event)
        table = pd.DataFrame(average.by_region.T, self.names, average.grid.seconds)
        is_covered = average.curves["magnitude"].count > 0
        return table.loc[:, is_covered].rename_axis(index="region", columns="seconds")

    def onset_regions(self, source: str, target: str, event: str) -> dict[str, list[str]]:
        """Name the regions behind the signed curves of `onsets`.

        Args:
            source: The class that the scans left.
            target: The class that they were sent to.
            event: One that `onsets` has for this direction.

        Returns:
            The regions under "raised" and under "lowered", the most changed first.

        Examples:
            >>> summary.onset_regions("rating", "heat", "rating")["raised"]  # doctest: +SKIP
        """
        regions = self._onsets.average((source, target), event).regions
        return {measure: list(self.names[positions]) for measure, positions in regions.items()}

    def scans_of(self, source: str) -> list[Explanation]:
        """List the explanations that the tables average for one class.

        Args:
            source: One of `sources`.

        Returns:
            Those that flipped from it, to any target.

        Examples:
            >>> {e.status for e in summary.scans_of("control")}  # doctest: +SKIP
            {'flipped'}
        """
        directions = self.changes.directions
        return [e for direction in self._directions_from(source) for e in directions[direction]]

    def with_anatomy(self, anatomy: Anatomy) -> "Summary":
        """Name the regions by another anatomy. `summarize(reference_atlas=)` is the usual way.

        Args:
            anatomy: Of the same regions.

        Returns:
            A summary with the same test, whose tables are made again.

        Examples:
            >>> summary.with_anatomy(other_summary.anatomy).places  # doctest: +SKIP
        """
        summary = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, pd.DataFrame):
                delattr(summary, name)
        summary.anatomy = anatomy.with_names(list(self.names))
        return summary

    def of_at_least(self, people: int) -> "Summary":
        """Withhold whatever is averaged over too few people to be shared.

        Args:
            people: How many must stand behind each direction and each value.

        Returns:
            A summary without the directions of fewer people, and with NaN for such values.

        Examples:
            >>> summary.of_at_least(5).regions  # doctest: +SKIP
        """
        changes = copy.copy(self.changes)
        changes.fewest_people = people
        changes.directions = {
            direction: explanations
            for direction, explanations in self.changes.directions.items()
            if len({e.participant for e in explanations}) >= people
        }
        summary = Summary(changes, list(self.names), self.anatomy, lambda: self.null)
        summary.find_subtypes = self.find_subtypes
        return summary

    @property
    def _region_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return edge_regions(len(self.names) if self.features.kind.has_connections else 0)

    def _directions_from(self, source: str) -> list[Direction]:
        return [direction for direction in self.changes.directions if direction[0] == source]

    def _by_target(self, source: str, family: str) -> np.ndarray:
        """(targets, features): the mean change towards each of a class's targets."""
        directions = self._directions_from(source)
        return np.stack([self.changes.mean(direction, family).effect for direction in directions])

    def _table_of_pairs(self, table: str, names: dict[str, np.ndarray]) -> pd.DataFrame:
        """The table of the family of the same name. names: its two columns of names."""

        def blocks(direction: Direction) -> Iterator[Block]:
            if all(len(column) for column in names.values()):
                mean = self.changes.mean(direction, table)
                yield names | self._estimates(direction, table, table, mean)

        return self._table(blocks, [*names, *ESTIMATES])

    def _estimates(
        self, direction: Direction, table: str, family: str | None, mean: GroupMean
    ) -> Block:
        """The columns of `ESTIMATES`.

        A signed effect is tested in its `family`, on the side of its sign. A magnitude, whose
        family is None, takes the smallest p-value of all the table's families and both sides.
        """
        p_by_view = {
            view: p_values(self.null, self.changes, direction, view)
            for view in self.null.views_of(direction, table)
            if family is None or view == View(table, family)
        }
        mean = mean.of_at_least(self.changes.fewest_people)
        effect = mean.effect
        p = np.full(len(effect), np.nan)
        if p_by_view:
            rise, fall = np.min(list(p_by_view.values()), 0)
            p = np.where(effect > 0, rise, fall) if family else np.minimum(rise, fall)
            p[np.isnan(effect)] = np.nan
        null_name = self.null.name if p_by_view else "none"
        columns = mean.columns() | {"p_corrected": p, "significant": p <= ALPHA, "null": null_name}
        if table == "regions":
            columns |= kinds_of_evidence(self.null, self.changes, direction, p_by_view, p <= ALPHA)
        return columns | self._per_unit(direction, effect)

    def _per_unit(self, direction: Direction, effect: np.ndarray) -> Block:
        """The column that only a regressor's tables have."""
        if isinstance(self.changes.directions[direction][0].target, str):
            return {}
        return {"effect_per_unit": effect / self.changes.prediction_change(direction)}

    def _p_of_frames(self, direction: Direction, frames: np.ndarray) -> np.ndarray:
        """The p-values of these frames' magnitudes in `time`; NaN for a frame that it lacks."""
        time = self.time
        is_direction = (time.source == direction[0]) & (time.target == direction[1])
        rows = time[is_direction & (time.measure == "magnitude")]
        return rows.set_index("frame").p_corrected.reindex(frames).to_numpy(float)

    def _table(
        self, blocks: Callable[[Direction], Iterable[Block]], columns: list[str]
    ) -> pd.DataFrame:
        tables = [
            pd.DataFrame({"source": source, "target": target} | block)
            for source, target in self.changes.directions
            for block in blocks((source, target))
        ]
        return _concatenate(tables, ["source", "target", *columns])


def _common_tr(explanations: list[Explanation]) -> float:
    """NaN unless all have the same."""
    tr, *others = {e.tr for e in explanations}
    return tr if tr and not others else np.nan


def _concatenate(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    if tables:
        return pd.concat(tables, ignore_index=True)
    empty = pd.DataFrame(columns=columns)
    return empty.astype({"significant": bool}) if "significant" in columns else empty
