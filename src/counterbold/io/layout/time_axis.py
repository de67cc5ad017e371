"""Which axis is time. Decided from evidence, never from one shape."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from counterbold.errors import InputError, format_shape
from counterbold.io.guesses import noted
from counterbold.io.names.bids import ending
from counterbold.io.parsing.formats import DENSE, PARCELS
from counterbold.io.recording import FRAMES_FIRST, REGIONS_FIRST, Recording

LAYOUTS = FRAMES_FIRST, REGIONS_FIRST
ASK = f"Say which with --layout (layout=) {FRAMES_FIRST} or {REGIONS_FIRST}."
COUNT = re.compile(r"(v|x|var|t|tr|time|frame|vol|volume|col|column)?[_ ]?(\d+)", re.IGNORECASE)


class Choice(NamedTuple):
    layout: str
    evidence: str = ""  # if it is a guess


def orient(
    recordings: Sequence[Recording], layout: str | None, regions: int | None
) -> list[Recording]:
    """The recordings with frames in rows. regions: how many the atlas has, if there is one.

    A file whose format or names show its layout follows them; the others follow the cohort.
    """
    stated = [_stated_layout(r, layout, regions) for r in recordings]
    if open_ones := [r for r, choice in zip(recordings, stated, strict=True) if not choice]:
        of_cohort = _decide(open_ones, {choice.layout for choice in stated if choice})
        stated = [choice or of_cohort for choice in stated]
    return [_turned(r, choice) for r, choice in zip(recordings, stated, strict=True) if choice]


def _turned(r: Recording, choice: Choice) -> Recording:
    if choice.evidence:
        line = "Columns" if choice.layout == REGIONS_FIRST else "Rows"
        r = noted(r, f"{line} are taken as frames, by {choice.evidence} (--layout).")
    return r.transposed() if choice.layout == REGIONS_FIRST else r


def _stated_layout(r: Recording, asked: str | None, regions: int | None) -> Choice | None:
    if r.upright or ending(r.path) in (*DENSE, *PARCELS):
        return Choice(FRAMES_FIRST)
    if asked:
        return Choice(asked)
    clues = {r.layout: "the format"} if r.layout else {}
    for layout, names, axis in (
        (REGIONS_FIRST, r.rows, "rows"),
        (FRAMES_FIRST, r.columns, "columns"),
    ):
        if are_names(names) and not _may_be_times(names or [], axis):
            clues.setdefault(layout, f"the names of the {axis}")
    if r.shape.count(regions or 0) == 1 and not (clues and (r.columns or r.rows)):
        clues.setdefault(LAYOUTS[r.shape[0] == regions], f"the atlas's {regions} regions")
    if len(clues) > 1:
        (first, why), (second, why_not) = clues.items()
        raise InputError(f"{r.where} is {first} by {why}, but {second} by {why_not}. {ASK}")
    return next((Choice(*clue) for clue in clues.items()), None)


def _decide(recordings: Sequence[Recording], of_others: set[str]) -> Choice:
    rows, columns = (Counter(r.shape[axis] for r in recordings) for axis in (0, 1))
    clues = dict.fromkeys(of_others, "the other files")
    if len(rows) > 1 and len(columns) == 1:
        clues[FRAMES_FIRST] = "their number, which alone differs between scans"
    # Widths that vary prove nothing: a masker may have dropped regions from equally long scans.
    if not of_others:
        for layout in {layout for r in recordings[:8] for layout in _z_scored(r)}:
            clues.setdefault(layout, "the axis along which the data are z-scored")
    if len(clues) == 1:
        return Choice(*clues.popitem())
    usual = columns.most_common(1)[0][0]
    for odd in (r for r in recordings if r.shape[1] != usual):
        raise InputError(
            f"{odd.where} has {odd.shape[1]} columns and other scans have {usual}: their "
            f"regions differ, or rows are regions (then give --layout {REGIONS_FIRST})."
        )
    raise InputError(
        f"{recordings[0].where} is {format_shape(recordings[0].shape)}, and nothing shows whether "
        f"rows are frames or regions. {ASK}"
    )


def are_names(names: Sequence[str] | None) -> bool:
    return bool(names and not is_count(names))


def _may_be_times(names: Sequence[str], axis: str) -> bool:
    """Any numbers beside rows; above columns, those in even steps such as 2, 4, 6."""
    if not all(map(str.isdigit, names)):
        return False
    step = int(names[0])
    return axis == "rows" or (
        len(names) > 3 and all(int(n) == step * i for i, n in enumerate(names, 1))
    )


def is_count(names: Sequence[str]) -> bool:
    """Whether these are a plain count, such as 0, 1, 2 or V1, V2, V3, which any axis can have."""
    return _is_count(tuple(names))


@lru_cache(maxsize=8)  # a cohort's files share their header
def _is_count(names: tuple[str, ...]) -> bool:
    first = COUNT.fullmatch(names[0])
    if not first or int(first[2]) > 1:
        return False
    found = (COUNT.fullmatch(name) for name in names)
    return all(f and int(f[2]) == i for i, f in enumerate(found, int(first[2])))


def _z_scored(recording: Recording) -> list[str]:
    """The layouts under which every region has mean 0 and standard deviation 1.

    Some files are z-scored across regions instead, so the other axis must not be the smoother one.
    """
    x = np.nan_to_num(np.asarray(recording.values, float))
    roughness = [np.square(np.diff(x, axis=axis)).mean() for axis in (0, 1)]
    return [
        layout
        for axis, layout in enumerate(LAYOUTS)
        if np.abs(x.mean(axis)).max() < 0.01
        and np.median(np.abs(x.std(axis) - 1)) < 0.01
        and roughness[axis] < 1.15 * roughness[1 - axis]
    ]
