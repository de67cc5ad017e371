"""Empty rows and last columns of text files: data without values if the cohort shows it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from counterbold.io.guesses import noted
from counterbold.io.recording import Recording


def with_last_regions(recordings: Sequence[Recording], regions: int | None) -> list[Recording]:
    """A separator at the end of each line stands before a region if that makes the width right."""
    closed = {r.shape[-1] for r in recordings if not r.open_ended and r.shape}
    opened = {r.shape[-1] for r in recordings if r.open_ended}
    right = ({regions} if regions else closed) - opened

    def padded(r: Recording) -> Recording:
        values = np.c_[np.asarray(r.values), np.full(r.shape[0], np.nan)]
        note = "A separator at the end of each line is taken as a last region without values."
        return noted(replace(r, values=values), note)

    return [padded(r) if r.open_ended and r.shape[-1] + 1 in right else r for r in recordings]


def with_empty_frames(recordings: Sequence[Recording]) -> list[Recording]:
    """Empty rows are censored frames if they make scans equally long that otherwise are not."""
    without = Counter(r.shape[0] for r in recordings)
    counting = Counter(map(_rows, recordings))

    def settled(r: Recording) -> Recording:
        if not r.empty_rows:
            return r
        if r.censored is not None or counting[_rows(r)] <= without[r.shape[0]]:
            note = "Empty rows are passed over, not taken for frames."
            return replace(r, notes=[note, *r.notes])  # first, since frames may be lost
        flags = np.isin(np.arange(_rows(r)), r.empty_rows)
        note = "Empty rows are taken as censored frames, which gives the other scans' length."
        return noted(replace(r, censored=flags.tolist(), empty_rows=None), note)

    return [settled(r) for r in recordings]


def _rows(r: Recording) -> int:
    return r.shape[0] + len(r.empty_rows or ())
