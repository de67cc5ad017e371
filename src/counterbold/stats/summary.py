"""What changed, for each direction of change. The person is the unit."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.data.splits import fold_numbers, subsample
from counterbold.differences.nuisances import Adjust
from counterbold.differences.views import View
from counterbold.features.family import pairs
from counterbold.features.feature_set import FeatureSet
from counterbold.features.means import GroupMean
from counterbold.features.pooling import mean_of_known
from counterbold.stats.significance import ALPHA, Null, edit_bins

Direction = tuple[str, str]
ESTIMATES = ["effect", "ci_low", "ci_high", "n_people", "p_corrected", "significant", "null"]
TOP_SHARE = 0.05
MEANS_SHARE, SAMPLED_SCANS = 0.5, 100


def by_direction(explanations: Iterable[Explanation]) -> dict[Direction, list[Explanation]]:
    """The flipped ones."""
    groups = defaultdict(list)
    for explanation in explanations:
        if explanation.status == "flipped":
            groups[explanation.direction].append(explanation)
    return dict(sorted(groups.items()))


class Changes:
    """Mean changes of the flipped scans, each computed once, for two halves of the people."""

    def __init__(self, explanations: Iterable[Explanation], fields: FeatureSet) -> None:
        self.directions, self.fields = by_direction(explanations), fields
        self.fewest = 1  # people, below which a mean is withheld
        self._halves: dict[tuple[Direction, str], list[GroupMean]] = {}

    def halves(self, direction: Direction, family: str) -> list[GroupMean]:
        """Only one, if there is one person."""
        if (direction, family) not in self._halves:
            own, changes = self.directions[direction], partial(self.fields.changes, family)
            half = fold_numbers([e.participant for e in own], 2)
            parts = (
                [e for e, h in zip(own, half, strict=True) if h == k] for k in sorted(set(half))
            )
            means = [GroupMean.of_each(part, changes) for part in parts]
            self._halves |= {(direction, name): [m[name] for m in means] for name in means[0]}
        return self._halves[direction, family]

    def mean(self, direction: Direction, family: str) -> GroupMean:
        first, *others = self.halves(direction, family)
        return sum(others, first).of_at_least(self.fewest)

    def share_bins(self, direction: Direction, view: View) -> np.ndarray:
        return edit_bins(self.fields, view, lambda family: self.mean(direction, family).effect)

    @cached_property
    def main_family(self) -> str:
        """Connections, unless the edits mostly raise and lower whole blocks."""
        if not self.fields.kind.has_time:
            return self.fields.main_family.name
        flipped = [e for scans in self.directions.values() for e in scans]
        if self.fields.block_means and flipped:
            shares = [_share_in_means(e) for e in subsample(flipped, SAMPLED_SCANS)]
            return "activation" if np.mean(shares) > MEANS_SHARE else "connections"
        return "connections"

    def shared(self, mean: GroupMean) -> np.ndarray:
        """(regions,): the RMS of a region's mean changes, in which resampling noise cancels."""
        return np.sqrt(self.fields[self.main_family].by_region(mean.effect**2))


def _share_in_means(e: Explanation) -> float:
    """Of an edit's sum of squares."""
    change = e.difference[~e.censored]
    return float(np.square(change.mean(0)).mean() / (np.square(change).mean() or 1))


class Summary:
    """Tables of the flipped scans' mean changes, each computed when it is first read."""

    def __init__(self, changes: Changes, names: Sequence[str], null: Callable[[], Null]) -> None:
        self.changes, self.fields, self._null = changes, changes.fields, null
        self.made_from: object = None  # the result's explanations
        self.adjust: Adjust = None  # as it was asked for
        self.names = np.array(names, dtype=object)

    @property
    def contrast(self) -> str:
        """The task contrast behind `activation`, such as "+1 faces, -1 houses"."""
        return ", ".join(f"{weight:+.2g} {name}" for name, weight in self.fields.contrast)

    @cached_property
    def null(self) -> Null:
        return self._null()

    def of_at_least(self, people: int) -> "Summary":
        """Without the directions and the values that fewer people stand behind."""
        changes = copy.copy(self.changes)
        groups, changes.fewest = changes.directions.items(), people
        changes.directions = {
            d: own for d, own in groups if len({e.participant for e in own}) >= people
        }
        return Summary(changes, list(self.names), lambda: self.null)

    @property
    def ignores_time(self) -> bool | None:
        """Whether shuffling the frames leaves the classifier's scores as they are."""
        return self.null.ignores_time

    @cached_property
    def regions(self) -> pd.DataFrame:
        """A row per direction, region and measure: magnitude, connectivity and activation."""
        fields = self.fields

        def blocks(direction: Direction, own: list[Explanation]) -> Iterable[dict[str, Any]]:
            means = {"magnitude": (GroupMean.of(own, Explanation.region_change), "")}
            if fields.kind.has_connections:
                means["connectivity"] = self.changes.mean(direction, "coupling"), "connections"
            if fields.has_activation:
                means["activation"] = self.changes.mean(direction, "activation"), "activation"
            for name, (mean, family) in means.items():
                tested = self._tested(direction, "regions", family, mean)
                yield {"region": self.names, "measure": name} | tested

        return self._table(blocks, ["region", "measure", *ESTIMATES])

    @cached_property
    def connections(self) -> pd.DataFrame:
        """A row per direction and pair of regions: the change in Fisher z."""
        a, b = pairs(len(self.names) if self.fields.kind.has_connections else 0)
        return self._pairs("connections", {"region_a": self.names[a], "region_b": self.names[b]})

    @cached_property
    def networks(self) -> pd.DataFrame:
        """A row per direction and pair of networks: the mean change of their connections.

        For maps, a row per network, with its mean change.
        """
        names, (a, b) = np.array(self.fields.network_names, object), self.fields.network_pairs
        return self._pairs("networks", {"network_a": names[a], "network_b": names[b]})

    @cached_property
    def time(self) -> pd.DataFrame:
        """A row per direction, frame and measure: magnitude, and the signed mean over regions."""
        fields = self.fields

        def signed(e: Explanation) -> np.ndarray:
            mean = e.difference.sum(1) / (~e.missing).sum()
            return fields.time_locked(e.before, np.where(e.censored, np.nan, mean))

        def blocks(direction: Direction, own: list[Explanation]) -> Iterable[dict[str, Any]]:
            frame, trs = np.arange(fields.frames), {e.tr for e in own}
            when = {"frame": frame, "seconds": frame * ((len(trs) == 1 and trs.pop()) or np.nan)}
            size = GroupMean.of(own, lambda e: fields.time_locked(e.before, e.size.by_frame))
            yield when | {"measure": "magnitude"} | self._tested(direction, "time", "", size)
            tested = self._tested(direction, "time", "pattern", GroupMean.of(own, signed))
            yield when | {"measure": "activation"} | tested

        columns = ["frame", "seconds", "measure", *ESTIMATES]
        table = self._table(blocks if fields.kind.has_time else lambda *_: (), columns)
        return table[table.n_people > 0].reset_index(drop=True)

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """Each direction's regions by their `shared` change, and their rank in each half."""
        changes = self.changes

        def blocks(direction: Direction, _: object) -> Iterable[dict[str, Any]]:
            shared = changes.shared(changes.mean(direction, changes.main_family))
            halves = [
                changes.shared(half.of_at_least(changes.fewest))
                for half in changes.halves(direction, changes.main_family)
            ]
            ranks = [
                pd.Series(own).rank(ascending=False, method="min").to_numpy() for own in halves
            ]
            first, second = ranks if ranks[1:] else [np.full(len(shared), np.nan)] * 2
            found = {"region": self.names, "shared": shared, "rank_a": first, "rank_b": second}
            yield {name: own[np.argsort(-shared, kind="stable")] for name, own in found.items()}

        return self._table(blocks, ["region", "shared", "rank_a", "rank_b"])

    @cached_property
    def hubs(self) -> pd.DataFrame:
        """For each source class, how many of the top 5% of connections each region has.

        These are the connections with the largest absolute mean change, averaged over targets.
        """
        (a, b), tables = pairs(len(self.names) if self.fields.kind.has_connections else 0), []
        for source in self.sources if len(a) else ():
            size = np.nan_to_num(self._over_targets(source, "connections", np.abs))
            top = np.argsort(-size, kind="stable")[: max(1, round(TOP_SHARE * len(size)))]
            counts = np.bincount(np.r_[a[top], b[top]], np.tile(size[top] > 0, 2), len(self.names))
            columns = {"source": source, "region": self.names, "connections": counts.astype(int)}
            tables.append(pd.DataFrame(columns))
        return _joined(tables, ["source", "region", "connections"])

    @property
    def sources(self) -> list[str]:
        return sorted({source for source, _ in self.changes.directions})

    def time_map(self, source: str) -> np.ndarray:
        """(frames, regions): the mean change of one class's scans, averaged over its targets."""
        mean = self._over_targets(source, "pattern", np.asarray).reshape(-1, len(self.names))
        return mean[: max(len(e.censored) for e in self.scans_of(source))]

    def scans_of(self, source: str) -> list[Explanation]:
        return [
            e for (own, _), scans in self.changes.directions.items() if own == source for e in scans
        ]

    def _over_targets(self, source: str, family: str, form: Callable[..., Any]) -> np.ndarray:
        own = [direction for direction in self.changes.directions if direction[0] == source]
        return mean_of_known(np.stack([form(self.changes.mean(d, family).effect) for d in own]))

    def _pairs(self, table: str, names: dict[str, np.ndarray]) -> pd.DataFrame:
        def blocks(direction: Direction, _: object) -> Iterable[dict[str, Any]]:
            if all(map(len, names.values())):
                mean = self.changes.mean(direction, table)
                yield names | self._tested(direction, table, table, mean)

        return self._table(blocks, [*names, *ESTIMATES])

    def _tested(
        self, direction: Direction, table: str, family: str, mean: GroupMean
    ) -> dict[str, Any]:
        """A signed effect is tested in its family and on its side; a magnitude in any."""
        found = [
            self.null.p_values(direction, view, self.changes.share_bins(direction, view))
            for view in self.null.views_of(direction, table)
            if family in ("", view[1])
        ]
        mean = mean.of_at_least(self.changes.fewest)
        effect = mean.effect
        p = np.full(len(effect), np.nan)
        if found:
            rise, fall = np.min(found, 0)
            p = np.where(effect > 0, rise, fall) if family else np.minimum(rise, fall)
            p[np.isnan(effect)] = np.nan
        name = self.null.name if found else "none"
        return mean.columns() | {"p_corrected": p, "significant": p <= ALPHA, "null": name}

    def _table(
        self,
        blocks: Callable[[Direction, list[Explanation]], Iterable[dict[str, Any]]],
        columns: list[str],
    ) -> pd.DataFrame:
        tables = [
            pd.DataFrame({"source": source, "target": target} | block)
            for (source, target), own in self.changes.directions.items()
            for block in blocks((source, target), own)
        ]
        return _joined(tables, ["source", "target", *columns])


def _joined(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    if tables:
        return pd.concat(tables, ignore_index=True)
    empty = pd.DataFrame(columns=columns)
    return empty.astype({"significant": bool}) if "significant" in columns else empty
