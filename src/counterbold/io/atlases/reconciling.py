"""Matching the rows of an atlas's table to the labels of its image.

Tables are often numbered from 0 where the image counts from 1. A numbering is accepted only if it
fits the image's labels, and no other numbering does.
"""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from counterbold.data.brain.atlas import Atlas, Region, Surface, side_of
from counterbold.errors import InputError, counted, format_names
from counterbold.io.atlases.table import AtlasTable, is_background, may_be_background

Rows = dict[int, Region]  # a table's rows, by the image's labels

MIDLINE = 10  # millimetres to either side, within which a region has no hemisphere
MAX_WRONG_SIDES = 9  # names of the wrong hemisphere; published tables have a few
MAX_CENTRE_DISTANCE = 10  # median millimetres between a table's coordinates and the image's


def regions_of_table(table: AtlasTable) -> tuple[tuple[Region, ...], list[str]]:
    """Return the regions of a table that comes without an image, and notes on assumptions."""
    shift = _implied_shift(table.regions)
    regions = tuple(_renumber(table.regions, shift).values())
    return regions, [*table.notes, *_shift_notes(table, shift)]


def apply_table(atlas: Atlas, table: AtlasTable) -> Atlas:
    """Give an atlas's regions the table's names, networks and coordinates, if the table fits."""
    try:
        rows, notes = _rows_by_name(atlas, table) or _rows_by_label(atlas, table)
        if _has_other_coordinates(atlas, rows):
            rows = {label: replace(row, xyz=None) for label, row in rows.items()}
            notes.append(
                f"The coordinates in {table.path.name} are far from the regions of "
                f"{atlas.source}, whose centres are used."
            )
        regions = [_merge(region, rows.get(region.label or 0)) for region in atlas.regions]
        notes += _require_sides_agree(atlas, regions)
    except InputError as error:
        raise InputError(f"{table.path} does not describe {atlas.source}: {error}.") from None
    if unlisted := [label for label in atlas.labels if label not in rows]:
        notes.append(
            f"{table.path.name} has no row for labels {format_names(unlisted)} of {atlas.source}."
        )
    # A region too small for this grid may still have its column in users' files.
    image_labels = set(atlas.labels)
    absent = [
        replace(row, is_absent=True) for label, row in rows.items() if label not in image_labels
    ]
    if absent:
        names = format_names(region.name for region in absent)
        notes.append(f"{table.path.name} lists regions that {atlas.source} lacks: {names}.")
    regions = sorted([*regions, *absent], key=lambda region: region.label or 0)
    return replace(atlas, regions=tuple(regions), notes=(*atlas.notes, *table.notes, *notes))


def _merge(region: Region, row: Region | None) -> Region:
    if row is None:
        return region
    name = region.name if region.is_named else row.name
    aliases = (*region.aliases, row.name, *row.aliases)
    return Region(region.label, name, row.network, row.xyz or region.xyz, aliases)


def _rows_by_name(atlas: Atlas, table: AtlasTable) -> tuple[Rows, list[str]] | None:
    """Match rows by name, if the image has names that the table numbers differently."""
    table_atlas = Atlas(table.regions)
    rows = {}
    for region in atlas.regions:
        position = table_atlas.find(region.name) if region.is_named else None
        if position is not None:
            rows[region.label or 0] = table.regions[position]
    if all(label == row.label for label, row in rows.items()):
        return None
    if len(rows) < len(atlas) / 2:
        raise InputError("most of their names differ, and it numbers the others differently")
    note = f"{table.path.name} is matched to {atlas.source} by name, as their labels differ."
    return rows, [note]


def _rows_by_label(atlas: Atlas, table: AtlasTable) -> tuple[Rows, list[str]]:
    image_labels = {region.label or 0 for region in atlas.regions}
    shift = _choose_shift(table.regions, image_labels)
    rows = _renumber(table.regions, shift)
    _require_no_offset(rows.keys(), image_labels)
    absent = rows.keys() - image_labels
    if len(absent) >= len(image_labels):  # such as FreeSurfer's table of all structures
        if _counts_from_1(rows.keys()):
            raise InputError(
                f"it has {counted(len(rows), 'region')}, and the image {len(image_labels)}"
            )
        absent = set()
    labels = image_labels | {label for label in absent if not is_background(rows[label].name)}
    rows = {label: row for label, row in rows.items() if label in labels}
    return rows, _shift_notes(table, shift)


def _implied_shift(regions: tuple[Region, ...]) -> int:
    """Judge by a table's first row what to add to its labels, so that 0 is the background."""
    first, *others = regions
    if first.label == 1 and may_be_background(first.name):
        return -1
    if first.label != 0:
        return 0
    if may_be_background(first.name) or first.name.lower() == "bg":
        return 0
    is_blank = not (first.is_named or first.network or first.xyz)
    others_are_named = any(region.is_named or region.network for region in others)
    return 0 if is_blank and others_are_named else 1


def _choose_shift(regions: tuple[Region, ...], image_labels: Set[int]) -> int:
    """Choose between the labels as written and as the first row implies, by the image's."""
    shift = _implied_shift(regions)
    if shift == 0:
        return 0
    first = regions[0]
    written = {region.label or 0 for region in regions}
    shifted = {label + shift for label in written} - {0}
    written_fits = image_labels <= written
    shifted_fits = image_labels <= shifted
    if shifted_fits and (not written_fits or shifted == image_labels):
        return shift
    if written_fits and not shifted_fits:
        return 0
    if written_fits and not first.is_named and written - {0} == image_labels:
        return 0
    raise InputError(
        f"it gives label {first.label} to {first.name!r} and ends at {max(written)}, while the "
        f"image's labels run from {min(image_labels)} to {max(image_labels)}, which leaves open "
        "whether its numbers are off by one. Number its rows as the image does, with 0 as "
        "'Background'"
    )


def _renumber(regions: tuple[Region, ...], shift: int) -> Rows:
    """Add `shift` to every label, and drop the background."""
    rows = {}
    for region in regions:
        label = (region.label or 0) + shift
        if label > 0:
            name = region.name if region.is_named else str(label)
            rows[label] = replace(region, label=label, name=name)
    return rows


def _shift_notes(table: AtlasTable, shift: int) -> list[str]:
    if shift == 0:
        return []
    first = table.regions[0]
    change = "1 is added to" if shift > 0 else "1 is taken from"
    return [
        f"{table.path.name} gives label {first.label} to {first.name!r}, so {change} its labels."
    ]


def _require_no_offset(table_labels: Set[int], image_labels: Set[int]) -> None:
    """A table may skip a few of the image's labels, but not count differently."""
    unlisted = sorted(image_labels - table_labels)
    if not unlisted:
        return
    may_count_rows = _counts_from_1(table_labels)
    fits_better_shifted = best_offset(table_labels, image_labels) != 0
    lacks_most = len(unlisted) > len(image_labels) / 2
    if may_count_rows or fits_better_shifted or lacks_most:
        raise InputError(
            f"it has no row for labels {format_names(unlisted)}. Its {len(table_labels)} regions "
            f"are numbered {min(table_labels, default=0)} to {max(table_labels, default=0)}, and "
            f"the image's {len(image_labels)} are {min(image_labels)} to {max(image_labels)}. "
            "Give a row for each label, numbered as in the image"
        )


def best_offset(numbers: Set[int], labels: Set[int]) -> int:
    """Find the offset that turns the most `numbers` into `labels`. It is 0 if none is better."""
    if not numbers or not labels:
        return 0
    offsets = 0, 1, -1, min(labels) - min(numbers), max(labels) - max(numbers)
    return max(offsets, key=lambda offset: sum(number + offset in labels for number in numbers))


def _counts_from_1(labels: Set[int]) -> bool:
    return len(labels) == max(labels, default=0)


def _has_other_coordinates(atlas: Atlas, rows: Rows) -> bool:
    """Some tables give voxel indices, or another convention's signs."""
    if not atlas.space.is_mni:
        return False
    distances = []
    for region in atlas.regions:
        row = rows.get(region.label or 0)
        if row and row.xyz and region.xyz:
            distances.append(np.linalg.norm(np.subtract(row.xyz, region.xyz)))
    return bool(distances and np.median(distances) > MAX_CENTRE_DISTANCE)


def _require_sides_agree(atlas: Atlas, regions: list[Region]) -> list[str]:
    """Refuse a table that puts many regions in the wrong hemisphere. Return a note on a few.

    That is what a table in another order does, or one for another resolution.
    """
    side_by_label = _sides_by_label(atlas)
    checkable = [r for r in regions if r.label in side_by_label and side_of(r.name)]
    named_sides = {region.name: side_of(region.name) for region in checkable}
    true_sides = {region.name: side_by_label[region.label] for region in checkable}
    if len(set(named_sides.values())) < 2 or len(set(true_sides.values())) < 2:
        return []  # it takes both hemispheres to tell
    wrong = [name for name, side in named_sides.items() if side != true_sides[name]]
    if len(wrong) > min(MAX_WRONG_SIDES, len(named_sides) / 2):
        raise InputError(
            f"{counted(len(wrong), 'region')} would lie in the other hemisphere than their names "
            f"say ({format_names(wrong, 3)}). Give the table that came with this image"
        )
    note = (
        f"In {atlas.source}, these lie in the other hemisphere than named: {format_names(wrong)}."
    )
    return [note] if wrong else []


def _sides_by_label(atlas: Atlas) -> dict[int | None, str]:
    """Give "l" or "r" for each region that is known to lie in one hemisphere."""
    sides: dict[int | None, str] = {}
    if atlas.space.is_mni:
        for region in atlas.regions:
            if region.xyz and abs(region.xyz[0]) > MIDLINE:
                sides[region.label] = "l" if region.xyz[0] < 0 else "r"
    for part in atlas.parts:
        side = side_of(part.structure) if isinstance(part, Surface) else None
        if side:
            sides |= dict.fromkeys(np.unique(part.labels).tolist(), side)
    return sides
