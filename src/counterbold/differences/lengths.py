"""Cutting scans to one length, where a task gave its conditions different lengths."""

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
    """Tell whether a task set the scans' lengths.

    It did if they were cut from runs, or if most are of people who have several labels.
    """
    labels_of = defaultdict(set)
    for scan in cohort:
        labels_of[scan.participant].add(scan.label)
    n_repeated = sum(len(labels_of[scan.participant]) > 1 for scan in cohort)
    are_cut_from_runs = any(scan.first_frame for scan in cohort)
    return are_cut_from_runs or 2 * n_repeated > len(cohort)


def with_equal_frames(cohort: Cohort, strata: Sequence[Hashable]) -> Cohort:
    """Cut the scans of each stratum to one length, and leave out those that are shorter."""
    members = defaultdict(list)
    for scan, stratum in zip(cohort, strata, strict=True):
        members[stratum].append(scan)
    cut_scans = []
    for scans in members.values():
        frames = _common_length(scans)
        long_enough = [scan for scan in scans if _is_long_enough(scan, frames)]
        cut_scans += [_cut(scan, frames, cohort.standardized) for scan in long_enough]
    return cohort.subset(cut_scans)


def _common_length(scans: list[Scan]) -> int:
    """The length that keeps the most frames, not counting those of the commonest label."""

    def frames_left(frames: int) -> int:
        counts = Counter(scan.label for scan in scans if scan.frames >= frames)
        return frames * (counts.total() - max(counts.values()))

    return max(sorted({scan.frames for scan in scans}), key=frames_left)


def _is_long_enough(scan: Scan, frames: int) -> bool:
    if scan.frames <= frames:
        return scan.frames == frames
    return int((~scan.censored[:frames]).sum()) >= min(frames, FEWEST_FRAMES)


def _cut(scan: Scan, frames: int, standardize: bool) -> Scan:
    if scan.frames == frames:
        return scan
    first_frames = partial(_first_frames, scan, frames, standardize)
    cut = replace(scan, source=first_frames, censored=scan.censored[:frames])
    vars(cut)["digest"] = scan.digest  # so that copies are still recognised
    return cut


def _first_frames(scan: Scan, frames: int, standardize: bool) -> np.ndarray:
    """A block that was z-scored on its own is z-scored again, as a shorter one would have been."""
    if not standardize:
        return scan.array[:frames]
    return clean_series(scan.with_gaps[:frames], standardize=True, fewest=2).array
