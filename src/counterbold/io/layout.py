"""Which axis is time. Decided from evidence, never from one shape."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from counterbold.errors import InputError, require_choice, some
from counterbold.io.recording import Recording

FRAMES_FIRST, REGIONS_FIRST = LAYOUTS = ("frames,regions", "regions,frames")
ASK = f"Say which with --layout (layout=) {FRAMES_FIRST} or {REGIONS_FIRST}."


def orient(recordings: Sequence[Recording], layout: str | None) -> list[Recording]:
    """The recordings with frames in rows, and any region names as `columns`."""
    if layout is None:
        layout = _decide(recordings)
    require_choice("layout", layout, LAYOUTS)
    if layout == FRAMES_FIRST:
        return list(recordings)
    return [replace(r, values=r.values.T, columns=r.rows, rows=r.columns) for r in recordings]


def _decide(recordings: Sequence[Recording]) -> str:
    evidence: dict[str, str] = {}
    for recording in recordings:
        for layout, clue in _clues(recording):
            evidence.setdefault(layout, f"{recording.path} {clue}")
    rows, columns = (Counter(r.values.shape[axis] for r in recordings) for axis in (0, 1))
    if len(rows) > 1 and len(columns) == 1:
        evidence.setdefault(FRAMES_FIRST, "only the number of rows varies between files")
    # Two widths are more often a file from another atlas than two lengths of scan.
    if len(columns) > 2 and len(rows) == 1 and not evidence:
        evidence[REGIONS_FIRST] = "only the number of columns varies between files"
    if not evidence:
        evidence = {layout: "" for r in recordings[:8] for layout in _z_scored(r.values)}
    if len(evidence) == 1:
        return next(iter(evidence))
    if evidence.get(FRAMES_FIRST):
        raise InputError(
            f"Rows may be frames or regions: {', but '.join(evidence.values())}. {ASK}"
        )
    usual = columns.most_common(1)[0][0]
    for odd in (r for r in recordings if r.values.shape[1] != usual):
        raise InputError(
            f"{odd.path} has {odd.values.shape[1]} columns and other scans have {usual}: their "
            f"regions differ, or rows are regions (then give --layout {REGIONS_FIRST})."
        )
    first = recordings[0]
    raise InputError(
        f"{first.path} is {some(first.values.shape).replace(', ', ' × ')}, and nothing shows "
        f"whether rows are frames or regions. {ASK}"
    )


def _clues(recording: Recording) -> list[tuple[str, str]]:
    clues = (
        [(recording.layout, f"is of a format with {recording.layout}")] if recording.layout else []
    )
    if recording.rows and not _counts_frames(recording.rows):
        clues.append((REGIONS_FIRST, "has names for its rows"))
    if recording.columns and not _counts_frames(recording.columns):
        clues.append((FRAMES_FIRST, "has names for its columns"))
    return clues


def _counts_frames(names: list[str]) -> bool:
    """Whether these are a plain count, such as 0, 1, 2 or V1, V2, V3, which any axis can have."""
    stems = {name.rstrip("0123456789").lower().strip("_ ") for name in names}
    numbers = [name[len(name.rstrip("0123456789")) :] for name in names]
    plain = {"", "v", "x", "var", "t", "tr", "time", "frame", "vol", "volume", "col", "column"}
    return stems <= plain and all(numbers) and bool((np.diff(np.array(numbers, float)) == 1).all())


def _z_scored(values: np.ndarray) -> list[str]:
    """The layouts under which every region has mean 0 and standard deviation 1."""
    x = np.nan_to_num(values.astype(float))
    return [
        layout
        for axis, layout in enumerate(LAYOUTS)
        if np.abs(x.mean(axis)).max() < 0.01 and np.median(np.abs(x.std(axis) - 1)) < 0.01
    ]
