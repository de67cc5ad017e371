"""Tables and arrays that hold one hemisphere each, joined with the left first."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from counterbold.data.brain.atlas import Atlas, name_key
from counterbold.data.cohort import Exclusion
from counterbold.errors import InputError
from counterbold.io.layout.regions import header_of
from counterbold.io.names.bids import ending, hemisphere, stem, without_hemisphere
from counterbold.io.parsing.formats import DENSE
from counterbold.io.recording import OnDisk, Recording

# A bare "left" or "L" may as well be the hand that moved.
SURELY_HALF = re.compile(
    r"(?:^|[._-])(?:hemi[-_]?[lr]|cortex_?[lr]|[lr]h(?![^._-]))", re.IGNORECASE
)


def join_halves(
    recordings: list[Recording],
    upright: Callable[[list[Recording]], list[Recording]],
    atlas: Atlas | None,
    excluded: list[Exclusion],
) -> list[Recording]:
    """upright: puts the regions of one hemisphere's recordings on their last axis."""
    sides = [_side(r) for r in recordings]
    if not {"L", "R"} <= set(sides):
        return recordings
    pairs: dict[tuple, list[Recording]] = defaultdict(list)
    for side in "LR":
        for r in upright([r for r, own in zip(recordings, sides, strict=True) if own == side]):
            pairs[r.path.parent, without_hemisphere(r.path), r.key, r.item].append(r)
    joined = [r for r, side in zip(recordings, sides, strict=True) if not side]
    for halves in pairs.values():
        try:
            joined.append(_joined(halves, atlas))
        except InputError as error:
            excluded += [Exclusion(r.where, str(error)) for r in halves]
    return joined


def _side(r: Recording) -> str | None:
    is_half = SURELY_HALF.search(r.path.name) and ending(r.path) not in DENSE
    return hemisphere(r.path) if is_half else None


def _joined(halves: list[Recording], atlas: Atlas | None) -> Recording:
    if len(halves) != 2:
        raise InputError("its other hemisphere is missing")
    left, right = halves
    if left.shape[:-1] != right.shape[:-1] or left.person != right.person:
        raise InputError("its hemispheres differ in length or in person")
    return replace(
        left,
        name=without_hemisphere(left.path) + left.name.removeprefix(stem(left.path)),
        values=_side_by_side(left, right),
        columns=_columns(left, right, atlas),
        upright=True,
        notes=[
            *left.notes,
            *right.notes,
            "Files of one hemisphere each are joined, the left first.",
        ],
    )


def _side_by_side(left: Recording, right: Recording) -> np.ndarray | OnDisk:
    def joined(_: object = None) -> np.ndarray:
        return np.concatenate([np.asarray(left.values), np.asarray(right.values)], -1)

    shape = (*left.shape[:-1], left.shape[-1] + right.shape[-1])
    return OnDisk(left.values.file, shape, joined) if isinstance(left.values, OnDisk) else joined()


def _columns(left: Recording, right: Recording, atlas: Atlas | None) -> list[str] | None:
    ours, theirs = left.columns or [], right.columns or []
    if ours and theirs and not set(ours) & set(theirs):
        return [*ours, *theirs]
    if header_of(left) and header_of(right):
        return [*(f"L_{name}" for name in ours), *(f"R_{name}" for name in theirs)]
    names = atlas.names if atlas else []
    lefts, rights = ([name for name in names if side in name_key(name).split()] for side in "lr")
    if lefts and (len(lefts), len(rights)) != (left.shape[-1], right.shape[-1]):
        raise InputError(
            f"its hemispheres have {left.shape[-1]} and {right.shape[-1]} regions, and the atlas's "
            f"{len(lefts)} and {len(rights)}"
        )
    return [*lefts, *rights] or None
