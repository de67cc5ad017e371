"""Deciding from the whole cohort whether a text file's empty rows and last column are data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from counterbold.io.recording import Recording


def restore_last_regions(recordings: Sequence[Recording], n_regions: int | None) -> list[Recording]:
    """Add an empty last region where each line ends in a separator, if the width then fits.

    It must fit the atlas's `n_regions` or, without an atlas, the files that have no such separator.
    """
    if n_regions:
        expected_widths = {n_regions}
    else:
        expected_widths = {r.shape[-1] for r in recordings if not r.open_ended and r.shape}
    expected_widths -= {r.shape[-1] for r in recordings if r.open_ended}

    def restore(recording: Recording) -> Recording:
        if not recording.open_ended or recording.shape[-1] + 1 not in expected_widths:
            return recording
        values = np.c_[np.asarray(recording.values), np.full(recording.shape[0], np.nan)]
        note = "A separator at the end of each line is taken as a last region without values."
        return replace(recording, values=values).with_notes(note)

    return list(map(restore, recordings))


def restore_empty_frames(recordings: Sequence[Recording]) -> list[Recording]:
    """Take a file's empty rows as censored frames, if that gives it the length of more scans."""
    lengths_without = Counter(r.shape[0] for r in recordings)
    lengths_with = Counter(map(_length_with_empty_rows, recordings))

    def restore(recording: Recording) -> Recording:
        if not recording.empty_rows:
            return recording
        length = _length_with_empty_rows(recording)
        fits_better = lengths_with[length] > lengths_without[recording.shape[0]]
        if recording.censored is not None or not fits_better:
            note = "Empty rows are passed over, not taken for frames."
            return replace(recording, notes=[note, *recording.notes])  # first: frames may be lost
        censored = np.isin(np.arange(length), recording.empty_rows).tolist()
        note = "Empty rows are taken as censored frames, which gives the other scans' length."
        return replace(recording, censored=censored, empty_rows=None).with_notes(note)

    return list(map(restore, recordings))


def _length_with_empty_rows(recording: Recording) -> int:
    return recording.shape[0] + len(recording.empty_rows or ())
