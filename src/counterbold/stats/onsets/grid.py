"""The axis of seconds since an event's onset, on which scans of any timing can be averaged."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from counterbold.data.explanation import Explanation

ANY_EVENT = "the event"  # a regressor's blocks are labelled with numbers, and are pooled
MOST_EVENTS = 8  # kinds of event within whole runs; the commonest are kept
MOST_BINS = 240  # of a longer event, each bin holds several frames
SECONDS_BEFORE = 4.0  # an event within a whole run
SECONDS_AFTER = 16.0  # its end, by when the haemodynamic response has passed
LEAST_SHARE = 0.1  # of the blocks; times that fewer of them reach are left out
ROUNDING = 1e-6  # seconds


@dataclass(frozen=True)
class Grid:
    """Bins of time since an onset. Bin k holds the frames in origin + [k, k + 1) × step."""

    origin: float  # seconds, as are the next three
    step: float
    offset: float  # of the mean frame, from the start of its bin
    duration: float  # of the median event
    bins: np.ndarray  # consecutive values of k
    is_block: bool

    @property
    def size(self) -> int:
        """The number of bins."""
        return len(self.bins)

    @property
    def seconds(self) -> np.ndarray:
        """(bins,): the mean time of each bin's frames."""
        return (round(self.origin + self.offset, 2) + self.step * self.bins).round(3)

    def bins_of(self, e: Explanation, onsets: np.ndarray) -> np.ndarray:
        """Place a scan's frames after each of these onsets: (onsets, frames) values of k."""
        seconds = _tr(e) * np.arange(len(e.censored)) - onsets[:, None]
        return np.floor((seconds - self.origin + ROUNDING) / self.step).astype(int)

    def weights(self, e: Explanation, onsets: np.ndarray) -> np.ndarray:
        """Count how often each uncensored frame falls in each bin: (bins, frames)."""
        rows = self.bins_of(e, onsets) - self.bins[0]
        is_used = (rows >= 0) & (rows < self.size) & ~e.censored
        weights = np.zeros((self.size, len(e.censored)), np.float32)
        np.add.at(weights, (rows[is_used], is_used.nonzero()[1]), 1)
        return weights


def spans_by_event(e: Explanation) -> dict[str, np.ndarray]:
    """Group a scan's events by label, each as (occurrences, 2): their starts and ends."""
    is_pooled = not e.events and not isinstance(e.target, str)
    spans = defaultdict(list)
    for label, start, end in e.event_spans:
        spans[ANY_EVENT if is_pooled else label].append((start, end))
    return {label: np.array(rows) for label, rows in spans.items()}


def commonest_block(explanations: Iterable[Explanation]) -> str | None:
    """Name the event that cut out the most of these scans; None if they are not blocks."""
    counts = Counter(label for e in explanations if not e.events for label in spans_by_event(e))
    return max(sorted(counts), key=counts.__getitem__, default=None)


def grids_by_event(explanations: Iterable[Explanation]) -> dict[str, Grid]:
    """Lay out a grid for each kind of event, in the order of their names."""
    scans = defaultdict(list)
    for e in explanations:
        for label, spans in spans_by_event(e).items():
            scans[label].append((e, spans))
    in_runs = [label for label in sorted(scans) if scans[label][0][0].events]
    in_runs.sort(key=lambda label: -sum(len(spans) for _, spans in scans[label]))
    labels = sorted(scans.keys() - in_runs[MOST_EVENTS:])
    return {label: _grid(scans[label], is_block=label not in in_runs) for label in labels}


def _grid(scans: list[tuple[Explanation, np.ndarray]], is_block: bool) -> Grid:
    """scans: each with the spans of one kind of event in it."""
    occurrences = [len(spans) for _, spans in scans]
    onsets, ends = np.concatenate([spans for _, spans in scans]).T
    trs = np.repeat([_tr(e) for e, _ in scans], occurrences)
    duration = max(0.0, float(np.median(ends - onsets)))
    if is_block:
        first_frames = -onsets
        last_frames = first_frames + trs * [len(e.censored) - 1 for e, _ in scans]
        earliest = np.quantile(first_frames, LEAST_SHARE, method="lower")
        latest = np.quantile(last_frames, 1 - LEAST_SHARE, method="higher")
    else:
        first_frames = (ROUNDING - onsets) % trs - ROUNDING  # the first at or after each onset
        longest_scan = max(_tr(e) * len(e.censored) for e, _ in scans)
        earliest, latest = -SECONDS_BEFORE, min(duration + SECONDS_AFTER, longest_scan)

    # With the longest TR as the step, every scan has a frame in every bin.
    frames_per_bin = max(1, math.ceil((latest - earliest) / trs.max() / MOST_BINS))
    step = float(trs.max() * frames_per_bin)
    origin = _start_of_most(first_frames, step)
    delays = (first_frames - origin + ROUNDING) % trs  # of the first frame in a bin
    offset = float(np.mean(delays + (step - trs) / 2))
    first, last = np.floor((np.array([earliest, latest]) - origin + ROUNDING) / step).astype(int)
    return Grid(origin, step, offset, duration, np.arange(first, last + 1), is_block)


def _start_of_most(times: np.ndarray, width: float) -> float:
    """The start of the window of this width that holds the most of the times."""
    times = np.sort(times)
    counts = np.searchsorted(times, times + width - ROUNDING) - np.arange(len(times))
    return float(times[counts.argmax()])


def _tr(e: Explanation) -> float:
    assert e.tr  # a scan without one has no `event_spans`
    return e.tr
