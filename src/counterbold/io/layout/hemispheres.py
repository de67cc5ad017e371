"""Joining tables and arrays that hold one hemisphere each, with the left first."""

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
HEMISPHERE_MARK = re.compile(
    r"(?:^|[._-])(?:hemi[-_]?[lr]|cortex_?[lr]|[lr]h(?![^._-]))", re.IGNORECASE
)


def join_hemispheres(
    recordings: list[Recording],
    orient: Callable[[list[Recording]], list[Recording]],
    atlas: Atlas | None,
    excluded: list[Exclusion],
) -> list[Recording]:
    """Join each left recording with its right one. One without a partner goes to `excluded`.

    `orient` puts the regions of one hemisphere's recordings on their last axis.
    """
    by_side = defaultdict(list)
    for recording in recordings:
        by_side[_side(recording)].append(recording)
    if not (by_side["L"] and by_side["R"]):
        return recordings
    pairs: dict[tuple, list[Recording]] = defaultdict(list)
    for side in "LR":
        for half in orient(by_side[side]):
            pairs[half.path.parent, without_hemisphere(half.path), half.key, half.item].append(half)
    joined = by_side[None]
    for halves in pairs.values():
        try:
            joined.append(_join_pair(halves, atlas))
        except InputError as error:
            excluded += [Exclusion(r.where, str(error)) for r in halves]
    return joined


def _side(recording: Recording) -> str | None:
    is_half = HEMISPHERE_MARK.search(recording.path.name) and ending(recording.path) not in DENSE
    return hemisphere(recording.path) if is_half else None


def _join_pair(halves: list[Recording], atlas: Atlas | None) -> Recording:
    if len(halves) != 2:
        raise InputError("its other hemisphere is missing")
    left, right = halves
    if left.shape[:-1] != right.shape[:-1] or left.person != right.person:
        raise InputError("its hemispheres differ in length or in person")
    return replace(
        left,
        name=without_hemisphere(left.path) + left.name.removeprefix(stem(left.path)),
        values=_side_by_side(left, right),
        columns=_joined_columns(left, right, atlas),
        upright=True,
        notes=[
            *left.notes,
            *right.notes,
            "Files of one hemisphere each are joined, the left first.",
        ],
    )


def _side_by_side(left: Recording, right: Recording) -> np.ndarray | OnDisk:
    def concatenate(_: object = None) -> np.ndarray:
        return np.concatenate([np.asarray(left.values), np.asarray(right.values)], -1)

    shape = (*left.shape[:-1], left.shape[-1] + right.shape[-1])
    if isinstance(left.values, OnDisk):
        return OnDisk(left.values.file, shape, view=concatenate)
    return concatenate()


def _joined_columns(left: Recording, right: Recording, atlas: Atlas | None) -> list[str] | None:
    """Name the joined columns by the two headers, or else by the atlas's two hemispheres."""
    left_names = left.columns or []
    right_names = right.columns or []
    if left_names and right_names and not set(left_names) & set(right_names):
        return [*left_names, *right_names]
    if header_of(left) and header_of(right):
        return [*(f"L_{name}" for name in left_names), *(f"R_{name}" for name in right_names)]
    names = atlas.names if atlas else []
    atlas_left, atlas_right = (
        [name for name in names if side in name_key(name).split()] for side in "lr"
    )
    if atlas_left and (len(atlas_left), len(atlas_right)) != (left.shape[-1], right.shape[-1]):
        raise InputError(
            f"its hemispheres have {left.shape[-1]} and {right.shape[-1]} regions, and the atlas's "
            f"{len(atlas_left)} and {len(atlas_right)}"
        )
    return [*atlas_left, *atlas_right] or None
