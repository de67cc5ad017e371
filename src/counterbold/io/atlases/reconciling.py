"""An atlas's table and its image: which row describes which label, if any does.

The rule: a numbering must describe the image's labels, and no other may do so as well.
"""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from counterbold.data.brain.atlas import Atlas, Region, Surface, side_of
from counterbold.errors import InputError, format_names
from counterbold.io.atlases.table import AtlasTable, is_background, may_be_background

MIDLINE = 10  # millimetres to either side, within which a region has no hemisphere
MOST_SLIPS = 9  # names of the wrong hemisphere; published tables have a few
FARTHEST_CENTRES = 10  # millimetres between a table's coordinates and the image's, in the median


def table_as_atlas(table: AtlasTable) -> tuple[tuple[Region, ...], list[str]]:
    """The regions of a table that has no image, and notes."""
    shift = _implied_shift(table.regions)
    regions = tuple(_renumbered(table.regions, shift).values())
    return regions, [*table.notes, *_shift_notes(table, shift)]


def described(atlas: Atlas, table: AtlasTable) -> Atlas:
    """The atlas with the table's names, networks and coordinates."""
    try:
        rows, notes = _rows_by_name(atlas, table) or _rows_by_label(atlas, table)
        if _has_other_coordinates(atlas, rows):
            rows = {label: replace(row, xyz=None) for label, row in rows.items()}
            notes.append(
                f"The coordinates in {table.path.name} are far from the regions of "
                f"{atlas.source}, whose centres are used."
            )
        regions = [_merged(region, rows.get(region.label or 0)) for region in atlas.regions]
        notes += _require_sides_agree(atlas, regions)
    except InputError as error:
        raise InputError(f"{table.path} does not describe {atlas.source}: {error}.") from None
    if lacking := [label for label in atlas.labels if label not in rows]:
        notes.append(
            f"{table.path.name} has no row for labels {format_names(lacking)} of {atlas.source}."
        )
    # A region too small for this grid may still have its column in users' files.
    in_image = set(atlas.labels)
    absent = [replace(row, is_absent=True) for label, row in rows.items() if label not in in_image]
    if absent:
        names = format_names(region.name for region in absent)
        notes.append(f"{table.path.name} lists regions that {atlas.source} lacks: {names}.")
    regions = sorted([*regions, *absent], key=lambda region: region.label or 0)
    return replace(atlas, regions=tuple(regions), notes=(*atlas.notes, *table.notes, *notes))


def _merged(region: Region, row: Region | None) -> Region:
    if row is None:
        return region
    name = region.name if region.is_named else row.name
    aliases = (*region.aliases, row.name, *row.aliases)
    return Region(region.label, name, row.network, row.xyz or region.xyz, aliases)


def _rows_by_name(atlas: Atlas, table: AtlasTable) -> tuple[dict[int, Region], list[str]] | None:
    """By the image's labels, if the image has names that the table numbers otherwise."""
    index = Atlas(table.regions)
    rows = {
        region.label or 0: table.regions[position]
        for region in atlas.regions
        if region.is_named and (position := index.find(region.name)) is not None
    }
    if all(label == row.label for label, row in rows.items()):
        return None
    if 2 * len(rows) < len(atlas):
        raise InputError("most of their names differ, and it numbers the others differently")
    return rows, [
        f"{table.path.name} is matched to {atlas.source} by name, as their labels differ."
    ]


def _rows_by_label(atlas: Atlas, table: AtlasTable) -> tuple[dict[int, Region], list[str]]:
    in_image = {region.label or 0 for region in atlas.regions}
    shift = _choose_shift(table.regions, in_image)
    rows = _renumbered(table.regions, shift)
    _require_no_offset(rows.keys(), in_image)
    absent = rows.keys() - in_image
    if len(absent) >= len(in_image):  # such as FreeSurfer's table of all structures
        if _is_count(rows.keys()):
            raise InputError(f"it has {len(rows)} regions, and the image {len(in_image)}")
        absent = set()
    kept = in_image | {label for label in absent if not is_background(rows[label].name)}
    return {label: row for label, row in rows.items() if label in kept}, _shift_notes(table, shift)


def _implied_shift(regions: tuple[Region, ...]) -> int:
    """What takes a table's background to 0, or its first region from 0 to 1."""
    first, others = regions[0], regions[1:]
    if first.label == 1 and may_be_background(first.name):
        return -1
    if first.label != 0 or may_be_background(first.name) or first.name.lower() == "bg":
        return 0
    is_blank = not (first.is_named or first.network or first.xyz)
    others_are_named = any(region.is_named or region.network for region in others)
    return 0 if is_blank and others_are_named else 1


def _choose_shift(regions: tuple[Region, ...], in_image: Set[int]) -> int:
    """The labels as written, or as the table's first row implies: whichever fits the image."""
    shift, first = _implied_shift(regions), regions[0]
    if shift == 0:
        return 0
    written = {region.label or 0 for region in regions}
    shifted = {label + shift for label in written} - {0}
    written_fits, shifted_fits = in_image <= written, in_image <= shifted
    if shifted_fits and (not written_fits or shifted == in_image):
        return shift
    if written_fits and not shifted_fits:
        return 0
    if written_fits and not first.is_named and written - {0} == in_image:
        return 0
    raise InputError(
        f"it gives label {first.label} to {first.name!r} and ends at {max(written)}, while the "
        f"image's labels run from {min(in_image)} to {max(in_image)}, which leaves open whether "
        "its numbers are off by one. Number its rows as the image does, with 0 as 'Background'"
    )


def _renumbered(regions: tuple[Region, ...], shift: int) -> dict[int, Region]:
    """By label, without the background."""
    rows = {}
    for region in regions:
        label = (region.label or 0) + shift
        if label > 0:
            name = region.name if region.is_named else str(label)
            rows[label] = replace(region, label=label, name=name)
    return rows


def _shift_notes(table: AtlasTable, shift: int) -> list[str]:
    first = table.regions[0]
    change = "1 is added to" if shift > 0 else "1 is taken from"
    note = f"{table.path.name} gives label {first.label} to {first.name!r}, so {change} its labels."
    return [note] if shift else []


def _require_no_offset(listed: Set[int], in_image: Set[int]) -> None:
    """A table may skip a few of the image's labels, but not count differently."""
    lacking = sorted(in_image - listed)
    if not lacking:
        return
    may_count_rows = _is_count(listed)
    if may_count_rows or best_offset(listed, in_image) or 2 * len(lacking) > len(in_image):
        raise InputError(
            f"it has no row for labels {format_names(lacking)}. Its {len(listed)} regions are "
            f"numbered {min(listed, default=0)} to {max(listed, default=0)}, and the image's "
            f"{len(in_image)} are {min(in_image)} to {max(in_image)}. Give a row for each label, "
            "numbered as in the image"
        )


def best_offset(numbers: Set[int], labels: Set[int]) -> int:
    """What must be added to `numbers` for most of them to be labels; 0 if nothing is better."""
    if not numbers or not labels:
        return 0
    offsets = 0, 1, -1, min(labels) - min(numbers), max(labels) - max(numbers)
    return max(offsets, key=lambda offset: sum(number + offset in labels for number in numbers))


def _is_count(labels: Set[int]) -> bool:
    return len(labels) == max(labels, default=0)


def _has_other_coordinates(atlas: Atlas, rows: dict[int, Region]) -> bool:
    """Some tables give voxel indices, or another convention's signs."""
    distances = [
        np.linalg.norm(np.subtract(row.xyz, region.xyz))
        for region in atlas.regions
        if region.xyz and (row := rows.get(region.label or 0)) and row.xyz
    ]
    return bool(atlas.space.is_mni and distances and np.median(distances) > FARTHEST_CENTRES)


def _require_sides_agree(atlas: Atlas, regions: list[Region]) -> list[str]:
    """A table in another order, or of another resolution, calls regions on the right "left".

    Returns a note if only a few are misnamed.
    """
    lies_on = _hemispheres(atlas)
    sides = {
        region.name: (named_side, lies_on[region.label])
        for region in regions
        if region.label in lies_on and (named_side := side_of(region.name))
    }
    if any(len(set(column)) < 2 for column in zip(*sides.values(), strict=True)):
        return []  # it takes both hemispheres to tell
    wrong = [name for name, (named_side, true_side) in sides.items() if named_side != true_side]
    if len(wrong) > min(MOST_SLIPS, len(sides) / 2):
        raise InputError(
            f"{len(wrong)} regions would lie in the other hemisphere than their names say "
            f"({format_names(wrong, 3)}). Give the table that came with this image"
        )
    note = (
        f"In {atlas.source}, these lie in the other hemisphere than named: {format_names(wrong)}."
    )
    return [note] if wrong else []


def _hemispheres(atlas: Atlas) -> dict[int | None, str]:
    """By label, "l" or "r" for each region that is known to lie on one side."""
    sides: dict[int | None, str] = {}
    for region in atlas.regions:
        if atlas.space.is_mni and region.xyz and abs(region.xyz[0]) > MIDLINE:
            sides[region.label] = "l" if region.xyz[0] < 0 else "r"
    for part in atlas.parts:
        if isinstance(part, Surface) and (side := side_of(part.structure)):
            sides |= dict.fromkeys(np.unique(part.labels).tolist(), side)
    return sides
