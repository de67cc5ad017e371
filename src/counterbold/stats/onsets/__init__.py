"""The edits of a task's scans, averaged by seconds since the onset of each kind of event."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, require_choice
from counterbold.features.means import GroupMean
from counterbold.features.pooling import mean_of_known
from counterbold.stats.changes import Direction
from counterbold.stats.onsets.grid import Grid, commonest_block, grids_by_event, spans_by_event

SIGNS = {"raised": 1, "lowered": -1}
SHARE_OF_SAME_SIGN = 0.5  # of the largest change of its sign, which a chosen region reaches
SHARE_OF_LARGEST = 0.1  # and of the largest change of either sign
CHOOSING_PEOPLE = 100  # whose edits choose the regions, and are held in memory for that
ALIGNED_SHARE = 0.9  # of the blocks, whose frames must be the bins for the test of frames to apply
MARKS = ["event", "onset", "end", "covered_from", "covered_to", "step", "is_block"]


@dataclass(frozen=True)
class EventAverage:
    """The edits of one direction around one kind of event."""

    grid: Grid
    curves: dict[str, GroupMean]  # by measure, over the bins
    by_region: np.ndarray  # (bins, regions): the mean change
    regions: dict[str, np.ndarray]  # the positions of those raised and lowered, by measure
    follows_frames: bool  # whether bin k is frame k of the direction's scans


class Onsets:
    """The averages of each direction and kind of event, from one pass over the explanations."""

    def __init__(
        self, directions: Mapping[Direction, list[Explanation]], fewest_people: int
    ) -> None:
        self.grids = grids_by_event(e for flipped in directions.values() for e in flipped)
        self.averages = {
            direction: _averages(flipped, self.grids, fewest_people) if self.grids else {}
            for direction, flipped in directions.items()
        }

    def average(self, direction: Direction, event: str) -> EventAverage:
        """Look an average up by the names that a user gave."""
        if not self.averages.get(direction):
            raise InputError(f"No scan with events flipped from {direction[0]} to {direction[1]}.")
        require_choice("event", event, list(self.averages[direction]))
        return self.averages[direction][event]

    def marks(self, table: pd.DataFrame) -> pd.DataFrame:
        """Describe the time axis of each event that has rows in `Summary.onsets`."""
        rows = []
        for event, seconds in table.groupby("event").seconds:
            grid = self.grids[str(event)]
            covered = round(seconds.min() - grid.offset, 2), seconds.max()
            rows.append((event, 0.0, round(grid.duration, 3), *covered, grid.step, grid.is_block))
        return pd.DataFrame(rows, columns=MARKS)


class _Sums:
    """Gathers people's changes around one kind of event.

    A person's signed curves are taken in the regions that the other people's edits choose, so
    that noise cannot choose the regions in which it is then measured.
    """

    def __init__(self, grid: Grid, regions: int) -> None:
        self.grid = grid
        self.total = np.zeros((grid.size, regions))
        self.count = np.zeros((grid.size, regions), int)
        self.choosing: list[np.ndarray] = []  # the first people's changes
        self.choosing_total = np.zeros((grid.size, regions), np.float32)
        self.curves: dict[str, list[np.ndarray]] = defaultdict(list)  # a row for each person

    def add(self, change: np.ndarray, magnitude: np.ndarray) -> None:
        """Add one person's (bins, regions) and (bins,), which have NaN in their gaps."""
        is_measured = ~np.isnan(change)
        filled = np.where(is_measured, change, 0)
        self.total += filled
        self.count += is_measured
        self.curves["magnitude"].append(magnitude)
        if len(self.choosing) < CHOOSING_PEOPLE:
            self.choosing.append(change)
            self.choosing_total += filled
        else:
            self._add_signed(change, self._regions_for_the_rest)

    def finish(self, fewest_people: int, follows_frames: bool) -> EventAverage:
        """Average over the people, and withhold what too few of them stand behind."""
        for change in self.choosing:
            others = self.choosing_total - np.nan_to_num(change)
            is_alone = len(self.choosing) == 1  # then nobody else can choose
            regions = _chosen_regions(self.choosing_total if is_alone else others, self.grid)
            self._add_signed(change, regions)
        is_enough = self.count >= fewest_people
        by_region = self.total / np.where(is_enough, self.count, np.nan)
        regions = _chosen_regions(self.choosing_total * is_enough, self.grid)
        measures = ["magnitude", *(measure for measure in SIGNS if len(regions[measure]))]
        curves = {m: _group_mean(self.curves[m]).of_at_least(fewest_people) for m in measures}
        return EventAverage(self.grid, curves, by_region, regions, follows_frames)

    @cached_property
    def _regions_for_the_rest(self) -> dict[str, np.ndarray]:
        return _chosen_regions(self.choosing_total, self.grid)

    def _add_signed(self, change: np.ndarray, regions: dict[str, np.ndarray]) -> None:
        for measure, positions in regions.items():
            self.curves[measure].append(mean_of_known(change[:, positions], 1))


def _averages(
    flipped: list[Explanation], grids: dict[str, Grid], fewest_people: int
) -> dict[str, EventAverage]:
    """One direction's averages, by event. Events are averaged in a scan, then scans in a person."""
    by_person = defaultdict(list)
    for e in flipped:
        by_person[e.participant].append(e)
    sums: dict[str, _Sums] = {}
    for explanations in by_person.values():
        by_event = defaultdict(list)
        for e in explanations:
            for event, values in _around_onsets(e, grids).items():
                by_event[event].append(values)
        for event, scans in by_event.items():
            mean = mean_of_known(np.stack(scans))
            if event not in sums:
                sums[event] = _Sums(grids[event], regions=mean.shape[1] - 1)
            sums[event].add(change=mean[:, :-1], magnitude=mean[:, -1])
    tested_event = _event_that_follows_frames(flipped, grids)
    averages = {
        event: sums[event].finish(fewest_people, follows_frames=event == tested_event)
        for event in sorted(sums)
    }
    return {event: mean for event, mean in averages.items() if mean.curves["magnitude"].count.any()}


def _around_onsets(e: Explanation, grids: dict[str, Grid]) -> dict[str, np.ndarray]:
    """One scan's mean change by event, as (bins, regions + 1). The last column is its magnitude."""
    onsets = {event: spans[:, 0] for event, spans in spans_by_event(e).items() if event in grids}
    if not onsets:
        return {}
    values = np.column_stack([e.difference, e.size.by_frame.astype(np.float32)])
    values[e.censored] = 0
    means = {}
    for event, times in onsets.items():
        weights = grids[event].weights(e, times)
        counts = weights.sum(1, keepdims=True)
        means[event] = weights @ values / np.where(counts > 0, counts, np.nan)
        means[event][:, np.flatnonzero(e.missing)] = np.nan
    return means


def _chosen_regions(change: np.ndarray, grid: Grid) -> dict[str, np.ndarray]:
    """The positions of the regions that rise most and that fall most, the largest first.

    change: (bins, regions). In a whole run it is taken from its level before the onset, since a
    z-scored series that rises during the events must fall between them.
    """
    is_before = (grid.bins < 0) & (not grid.is_block)
    if is_before.any():
        change = change[~is_before] - change[is_before].mean(0)
    signed_squares = (change * np.abs(change)).sum(0)
    sizes = np.sign(signed_squares) * np.sqrt(np.abs(signed_squares))
    regions = {}
    for measure, sign in SIGNS.items():
        signed = sign * sizes
        least = max(SHARE_OF_SAME_SIGN * signed.max(), SHARE_OF_LARGEST * np.abs(sizes).max())
        chosen = np.flatnonzero(signed > least)
        regions[measure] = chosen[np.argsort(-signed[chosen], kind="stable")]
    return regions


def _event_that_follows_frames(flipped: list[Explanation], grids: dict[str, Grid]) -> str | None:
    """The event that cut out most of a direction's scans, if their frame k lies in its bin k."""
    event = commonest_block(flipped)
    if event is None:
        return None
    blocks = [(e, spans[event]) for e in flipped if event in (spans := spans_by_event(e))]
    is_aligned = [
        np.array_equal(grids[event].bins_of(e, spans[:, 0])[0], np.arange(len(e.censored)))
        for e, spans in blocks
    ]
    is_majority = len(blocks) > len(flipped) / 2
    return event if is_majority and np.mean(is_aligned) >= ALIGNED_SHARE else None


def _group_mean(rows: list[np.ndarray]) -> GroupMean:
    """rows: each person's (bins,), with NaN in the gaps."""
    values = np.array(rows, float)
    return GroupMean((~np.isnan(values)).sum(0), np.nansum(values, 0), np.nansum(values**2, 0))
