"""What the readers guessed or dropped, summed up for a cohort and told once."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from counterbold.data.cohort import Exclusion
from counterbold.io.recording import Recording
from counterbold.runtime.progress import say

MOST_ALIKE = 3  # notes that open with the same words; more are told by one example
MOST_EXCLUSIONS = 10
TR_FROM_HEADER = "The TR is read from the image's header (--tr)."
TR_FROM_SIDECAR = "The TR is read from a JSON sidecar (--tr)."
_INVENTORY_FOLLOWS = ContextVar("inventory_follows", default=False)


def noted(recording: Recording, *notes: str) -> Recording:
    """notes: sentences that name no file, so that those of many files can be counted."""
    return replace(recording, notes=[*recording.notes, *notes])


def with_origin_of_tr(recording: Recording, tr_in_header: float | None) -> Recording:
    if not recording.tr:
        return recording
    return noted(recording, TR_FROM_HEADER if recording.tr == tr_in_header else TR_FROM_SIDECAR)


def with_given_tr(recording: Recording, tr: float | None) -> Recording:
    """The user's TR overrules the files'."""
    if not tr:
        return recording
    notes = [note for note in recording.notes if note not in (TR_FROM_HEADER, TR_FROM_SIDECAR)]
    if recording.tr and not math.isclose(recording.tr, tr, rel_tol=1e-3):
        notes.append(f"The TR that is given overrules the files' own: {recording.tr:g} s.")
    return replace(recording, tr=tr, notes=notes)


def summarize_notes(recordings: Sequence[Recording]) -> list[str]:
    """Each note once, with the files that it is about unless these are all."""
    files_by_note: dict[str, dict[Path, None]] = defaultdict(dict)
    for recording in recordings:
        for note in recording.notes:
            files_by_note[note][recording.path] = None
    notes_by_opening = defaultdict(list)
    for note in files_by_note:
        notes_by_opening[re.split(r"[:\d]", note)[0]].append(note)

    total, summary = len({recording.path for recording in recordings}), []
    for notes in notes_by_opening.values():
        if len(notes) <= MOST_ALIKE:
            summary += [_with_files(note, list(files_by_note[note]), total) for note in notes]
            continue
        example, *others = notes
        other_files = {file for note in others for file in files_by_note[note]}
        told = _with_files(example, list(files_by_note[example]), total)
        summary.append(f"{told} Likewise, with other details, in {len(other_files)} files.")
    return summary


def _with_files(note: str, files: list[Path], total: int) -> str:
    if len(files) == total:
        return note
    if len(files) == 1:
        return f"{note.removesuffix('.')} (in {files[0].name})."
    return f"{note.removesuffix('.')} (in {len(files)} of {total} files, such as {files[0].name})."


@contextmanager
def before_inventory() -> Iterator[None]:
    """For a caller that prints the inventory, which holds all that `tell` would say."""
    token = _INVENTORY_FOLLOWS.set(True)
    try:
        yield
    finally:
        _INVENTORY_FOLLOWS.reset(token)


def tell(excluded: Sequence[Exclusion], notes: Sequence[str]) -> None:
    if _INVENTORY_FOLLOWS.get():
        return
    for exclusion in excluded[:MOST_EXCLUSIONS]:
        say(f"Left out {exclusion.file}: {exclusion.reason}.")
    if untold := excluded[MOST_EXCLUSIONS:]:
        say(f"Left out {len(untold)} more; `counterbold inspect` lists them all.")
    for note in notes:
        say(note)
