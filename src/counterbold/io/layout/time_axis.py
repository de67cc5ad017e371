"""Deciding which axis of a series is time, from evidence and never from its shape alone."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from counterbold.errors import InputError, counted, format_shape
from counterbold.io.names.bids import ending
from counterbold.io.parsing.formats import DENSE, PARCELS
from counterbold.io.recording import FRAMES_FIRST, REGIONS_FIRST, Recording

HOW_TO_CHOOSE = f"Say which with --layout (layout=) {FRAMES_FIRST} or {REGIONS_FIRST}."
COUNT = re.compile(r"(v|x|var|t|tr|time|frame|vol|volume|col|column)?[_ ]?(\d+)", re.IGNORECASE)


class _Choice(NamedTuple):
    layout: str
    evidence: str = ""  # if it is a guess


def orient(
    recordings: Sequence[Recording], layout: str | None, n_regions: int | None
) -> list[Recording]:
    """Return the recordings as (frames, regions).

    A file follows the user's `layout`, or else its format, its names or the atlas's `n_regions`.
    Files that have none of these follow the cohort.
    """
    choices = [_layout_of_file(r, layout, n_regions) for r in recordings]
    undecided = [r for r, choice in zip(recordings, choices, strict=True) if not choice]
    if undecided:
        fallback = _infer_from_cohort(undecided, {choice.layout for choice in choices if choice})
        choices = [choice or fallback for choice in choices]
    return list(map(_put_frames_in_rows, recordings, filter(None, choices)))


def _put_frames_in_rows(recording: Recording, choice: _Choice) -> Recording:
    if choice.evidence:
        line = "Columns" if choice.layout == REGIONS_FIRST else "Rows"
        recording = recording.with_notes(
            f"{line} are taken as frames, by {choice.evidence} (--layout)."
        )
    return recording.transposed() if choice.layout == REGIONS_FIRST else recording


def _layout_of_file(
    recording: Recording, layout: str | None, n_regions: int | None
) -> _Choice | None:
    if recording.upright or ending(recording.path) in (*DENSE, *PARCELS):
        return _Choice(FRAMES_FIRST)
    if layout:
        return _Choice(layout)
    clues = {recording.layout: "the format"} if recording.layout else {}
    rows, columns = recording.rows, recording.columns
    if rows and are_names(rows) and not all(map(str.isdigit, rows)):  # numbers may be times
        clues.setdefault(REGIONS_FIRST, "the names of the rows")
    if columns and are_names(columns) and not _are_even_steps(columns):
        clues.setdefault(FRAMES_FIRST, "the names of the columns")
    is_settled_by_names = bool(clues and (columns or rows))
    if recording.shape.count(n_regions or 0) == 1 and not is_settled_by_names:
        by_atlas = REGIONS_FIRST if recording.shape[0] == n_regions else FRAMES_FIRST
        clues.setdefault(by_atlas, f"the atlas's {n_regions} regions")
    choices = [_Choice(*clue) for clue in clues.items()]
    if len(choices) > 1:
        first, second = choices
        raise InputError(
            f"{recording.where} is {first.layout} by {first.evidence}, but {second.layout} by "
            f"{second.evidence}. {HOW_TO_CHOOSE}"
        )
    return choices[0] if choices else None


def _infer_from_cohort(recordings: Sequence[Recording], other_layouts: set[str]) -> _Choice:
    heights = {r.shape[0] for r in recordings}
    widths = Counter(r.shape[1] for r in recordings)
    clues = dict.fromkeys(other_layouts, "the other files")
    if len(heights) > 1 and len(widths) == 1:
        clues[FRAMES_FIRST] = "their number, which alone differs between scans"
    # Widths that vary prove nothing: a masker may have dropped regions from equally long scans.
    if not other_layouts:
        for layout in {layout for r in recordings[:8] for layout in _z_scored_layouts(r)}:
            clues.setdefault(layout, "the axis along which the data are z-scored")
    if len(clues) == 1:
        return _Choice(*clues.popitem())
    usual_width = widths.most_common(1)[0][0]
    if odd := next((r for r in recordings if r.shape[1] != usual_width), None):
        raise InputError(
            f"{odd.where} has {counted(odd.shape[1], 'column')} and other scans have "
            f"{usual_width}: their regions differ, or rows are regions (then give --layout "
            f"{REGIONS_FIRST})."
        )
    raise InputError(
        f"{recordings[0].where} is {format_shape(recordings[0].shape)}, and nothing shows whether "
        f"rows are frames or regions. {HOW_TO_CHOOSE}"
    )


def are_names(names: Sequence[str] | None) -> bool:
    """Tell whether an axis has real names, and not merely a count such as 0, 1, 2."""
    return bool(names and not is_count(names))


def _are_even_steps(names: Sequence[str]) -> bool:
    """Whether a header runs like 2, 4, 6, 8, and so may hold times."""
    if len(names) < 4 or not all(map(str.isdigit, names)):
        return False
    step = int(names[0])
    return all(int(name) == step * i for i, name in enumerate(names, 1))


def is_count(names: Sequence[str]) -> bool:
    """Whether these are a plain count, such as 0, 1, 2 or V1, V2, V3, which any axis can have."""
    return _is_count(tuple(names))


@lru_cache(maxsize=8)  # a cohort's files share their header
def _is_count(names: tuple[str, ...]) -> bool:
    first = COUNT.fullmatch(names[0])
    if not first or int(first[2]) > 1:
        return False
    matches = map(COUNT.fullmatch, names)
    return all(match and int(match[2]) == i for i, match in enumerate(matches, int(first[2])))


def _z_scored_layouts(recording: Recording) -> list[str]:
    """The layouts under which every region has mean 0 and standard deviation 1.

    Some files are z-scored across regions instead, so the other axis must not be the smoother one.
    """
    x = np.nan_to_num(np.asarray(recording.values, float))
    roughness = [np.square(np.diff(x, axis=axis)).mean() for axis in (0, 1)]
    return [
        layout
        for axis, layout in enumerate((FRAMES_FIRST, REGIONS_FIRST))
        if np.abs(x.mean(axis)).max() < 0.01
        and np.median(np.abs(x.std(axis) - 1)) < 0.01
        and roughness[axis] < 1.15 * roughness[1 - axis]
    ]
