"""What changed, for each direction of change. The person is the unit."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from counterbold.data.explanation import Explanation
from counterbold.data.measures import connectivity, fisher_z
from counterbold.explain.result import Result

Measure = Callable[[Explanation], np.ndarray]  # NaN where a region is missing
ESTIMATES = ["effect", "ci_low", "ci_high", "n_people"]


def connection_changes(explanation: Explanation) -> np.ndarray:
    """(regions, regions): the change in Fisher z, with NaN on the diagonal."""
    before, after = (fisher_z(connectivity(x)).numpy() for x in explanation.measured())
    present = ~explanation.missing
    change = np.full((len(present),) * 2, np.nan)
    change[np.ix_(present, present)] = after - before
    np.fill_diagonal(change, np.nan)
    return change


def activation(explanation: Explanation) -> np.ndarray:
    """(regions,): a map's signed change, in its own units."""
    return np.where(explanation.missing, np.nan, explanation.difference).ravel()


def coupling(explanation: Explanation) -> np.ndarray:
    """(regions,): the signed mean change in Fisher z with the other regions."""
    return _mean(connection_changes(explanation))


def over_people(explanations: list[Explanation], measure: Measure) -> dict[str, np.ndarray]:
    """The mean over people of their own means, with its 95% t interval."""
    people = defaultdict(list)
    for explanation in explanations:
        people[explanation.participant].append(explanation)
    sums = np.zeros((3, *measure(explanations[0]).shape))
    for scans in people.values():
        own = _mean(np.stack([measure(scan) for scan in scans]))
        known = np.nan_to_num(own)
        sums += [~np.isnan(own), known, known**2]
    count, total, squares = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = total / count
        error = np.sqrt(np.maximum(0, squares / count - mean**2) / (count - 1))
    margin = stdtrit(np.arange(-1, len(people)), 0.975)[count.astype(int)] * error
    return dict(
        zip(ESTIMATES, (mean, mean - margin, mean + margin, count.astype(int)), strict=True)
    )


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, of the values that are there."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, 0) / (~np.isnan(values)).sum(0)


@dataclass(frozen=True)
class Summary:
    """Tables of the flipped scans' mean changes, each computed when it is first read."""

    result: Result

    @cached_property
    def regions(self) -> pd.DataFrame:
        """A row per direction, region and measure: magnitude, and connectivity or activation."""
        rows = (
            direction
            | {"region": self.result.regions, "measure": name}
            | over_people(scans, measure)
            for direction, scans in self._directions()
            for name, measure in (
                ("magnitude", Explanation.region_change),
                ("activation", activation) if scans[0].is_map else ("connectivity", coupling),
            )
        )
        return _table(rows, ["region", "measure", *ESTIMATES])

    @cached_property
    def connections(self) -> pd.DataFrame:
        """A row per direction and pair of regions: the change in Fisher z."""
        if self._of_maps:
            return _table(iter(()), ["region_a", "region_b", *ESTIMATES])
        names = np.array(self.result.regions, dtype=object)
        a, b = np.triu_indices(len(names), 1)
        rows = (
            direction
            | {"region_a": names[a], "region_b": names[b]}
            | over_people(scans, lambda scan: connection_changes(scan)[a, b])
            for direction, scans in self._directions()
        )
        return _table(rows, ["region_a", "region_b", *ESTIMATES])

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """Each direction's regions by `shared` change: the RMS of their connections' mean changes,
        or for maps the size of their mean change.

        Averaging over people comes first, so changes that differ between scans, such as
        resampling noise, cancel, and those that the scans share remain.
        """

        def ranked(scans: list[Explanation]) -> dict[str, np.ndarray]:
            effect = over_people(scans, activation if self._of_maps else connection_changes)[
                "effect"
            ]
            shared = np.sqrt(_mean(np.atleast_2d(effect) ** 2))
            order = np.argsort(-shared)
            return {"region": np.array(self.result.regions)[order], "shared": shared[order]}

        rows = (direction | ranked(scans) for direction, scans in self._directions())
        return _table(rows, ["region", "shared"])

    @property
    def _of_maps(self) -> bool:
        return any(explanation.is_map for explanation in self.result[:1])

    def _directions(self) -> Iterator[tuple[dict[str, object], list[Explanation]]]:
        groups = defaultdict(list)
        for explanation in self.result:
            if explanation.status == "flipped":
                groups[explanation.direction].append(explanation)
        for (source, target), scans in sorted(groups.items()):
            yield {"source": source, "target": target}, scans


def _table(blocks: Iterator[dict[str, object]], columns: list[str]) -> pd.DataFrame:
    tables = [pd.DataFrame(block) for block in blocks]
    if not tables:
        return pd.DataFrame(columns=["source", "target", *columns])
    return pd.concat(tables, ignore_index=True)


def summarize(result: Result) -> Summary:
    """The `regions`, `connections` and `ranking` tables; of the maps behind any drawn images."""
    return Summary(result.in_source())
