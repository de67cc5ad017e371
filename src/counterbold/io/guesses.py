"""Notes on what the readers guessed or dropped, summed up for a cohort and printed once."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, replace
from pathlib import Path

from counterbold.data.cohort import Exclusion
from counterbold.data.exclusions import describe_exclusions
from counterbold.errors import counted
from counterbold.io.recording import Recording
from counterbold.runtime.progress import say

MOST_SIMILAR_NOTES = 3  # that open with the same words; more are told by one example
MOST_PRINTED_EXCLUSIONS = 10
TR_FROM_HEADER = "The TR is read from the image's header (--tr)."
TR_FROM_SIDECAR = "The TR is read from a JSON sidecar (--tr)."
_INVENTORY_FOLLOWS = ContextVar("inventory_follows", default=False)


def note_origin_of_tr(recording: Recording, tr_in_header: float | None) -> Recording:
    """Note whether the recording's TR, if it has one, came from its header or from a sidecar."""
    if not recording.tr:
        return recording
    return recording.with_notes(TR_FROM_HEADER if recording.tr == tr_in_header else TR_FROM_SIDECAR)


def override_tr(recording: Recording, tr: float | None) -> Recording:
    """Give the recording the user's TR, if there is one, with a note if its file disagrees."""
    if not tr:
        return recording
    notes = [note for note in recording.notes if note not in (TR_FROM_HEADER, TR_FROM_SIDECAR)]
    if recording.tr and not math.isclose(recording.tr, tr, rel_tol=1e-3):
        notes.append(f"The TR that is given overrules the files' own: {recording.tr:g} s.")
    return replace(recording, tr=tr, notes=notes)


def summarize_notes(recordings: Sequence[Recording]) -> list[str]:
    """List each note once, with the files that it is about unless it is about all."""
    files_by_note: dict[str, dict[Path, None]] = defaultdict(dict)  # ordered sets
    for recording in recordings:
        for note in recording.notes:
            files_by_note[note][recording.path] = None
    notes_by_opening = defaultdict(list)
    for note in files_by_note:
        notes_by_opening[re.split(r"[:\d]", note)[0]].append(note)
    n_files = len({recording.path for recording in recordings})

    def with_files(note: str) -> str:
        files = list(files_by_note[note])
        if len(files) == n_files:
            return note
        which = files[0].name
        if len(files) > 1:
            which = f"{len(files)} of {n_files} files, such as {which}"
        return f"{note.removesuffix('.')} (in {which})."

    summary: list[str] = []
    for notes in notes_by_opening.values():
        if len(notes) <= MOST_SIMILAR_NOTES:
            summary += map(with_files, notes)
            continue
        example, *others = notes
        n_others = len({file for note in others for file in files_by_note[note]})
        summary.append(
            f"{with_files(example)} Likewise, with other details, in {counted(n_others, 'file')}."
        )
    return summary


@contextmanager
def before_inventory() -> Iterator[None]:
    """Silence `print_notes`, for a caller that will print the inventory, which says the same."""
    token = _INVENTORY_FOLLOWS.set(True)
    try:
        yield
    finally:
        _INVENTORY_FOLLOWS.reset(token)


def print_notes(excluded: Sequence[Exclusion], notes: Sequence[str]) -> None:
    """Print the first few files that were left out, and then every note."""
    if _INVENTORY_FOLLOWS.get():
        return
    lines = describe_exclusions(list(map(asdict, excluded)))
    for line in lines[:MOST_PRINTED_EXCLUSIONS]:
        say(f"Left out {line}.")
    if remaining := lines[MOST_PRINTED_EXCLUSIONS:]:
        say(f"Left out {len(remaining)} more; `counterbold inspect` lists them all.")
    for note in notes:
        say(note)
