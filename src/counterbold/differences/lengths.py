"""Blocks whose lengths the task sets are compared over equal frames."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from counterbold.data.cohort import Cohort
from counterbold.data.kinds.base import FEWEST_FRAMES
from counterbold.data.kinds.series import clean_series
from counterbold.data.scan import Scan


def has_designed_lengths(cohort: Cohort) -> bool:
    """Whether the scans were cut from runs, or most are of people who have several labels."""
    labels_of = defaultdict(set)
    for scan in cohort:
        labels_of[scan.participant].add(scan.label)
    repeated = sum(len(labels_of[scan.participant]) > 1 for scan in cohort)
    return any(scan.first_frame for scan in cohort) or 2 * repeated > len(cohort)


def with_equal_frames(cohort: Cohort, strata: Sequence[Hashable]) -> Cohort:
    """The scans of each stratum, cut to one length. Those that are shorter are left out."""
    members = defaultdict(list)
    for scan, stratum in zip(cohort, strata, strict=True):
        members[stratum].append(scan)
    kept = []
    for scans in members.values():
        frames = _common_length(scans)
        kept += [_cut(s, frames, cohort.standardized) for s in scans if _fills(s, frames)]
    return cohort.subset(kept)


def _common_length(scans: list[Scan]) -> int:
    """The one that leaves the most frames beside those of the commonest label."""

    def frames_left(frames: int) -> int:
        counts = Counter(scan.label for scan in scans if scan.frames >= frames)
        return frames * (counts.total() - max(counts.values()))

    return max(sorted({scan.frames for scan in scans}), key=frames_left)


def _fills(scan: Scan, frames: int) -> bool:
    if scan.frames <= frames:
        return scan.frames == frames
    return int((~scan.censored[:frames]).sum()) >= min(frames, FEWEST_FRAMES)


def _cut(scan: Scan, frames: int, standardize: bool) -> Scan:
    if scan.frames == frames:
        return scan
    first_frames = partial(_first_frames, scan, frames, standardize)
    cut = replace(scan, source=first_frames, censored=scan.censored[:frames])
    vars(cut)["digest"] = scan.digest  # by which copies are known
    return cut


def _first_frames(scan: Scan, frames: int, standardize: bool) -> np.ndarray:
    """A block that was z-scored on its own is z-scored again, as a shorter one would have been."""
    if not standardize:
        return scan.array[:frames]
    return clean_series(scan.with_gaps[:frames], standardize=True, fewest=2).array
