"""Cutting an array into single maps, each a vector of regions or a 2D image."""

from dataclasses import replace

from counterbold.errors import InputError, format_shape
from counterbold.io.arrays.connectivity import connectivity_form, refuse_connectivity
from counterbold.io.layout.stacks import LayoutHints, count_people, flatten, is_vector, unstack
from counterbold.io.layout.time_axis import are_names
from counterbold.io.recording import Recording


def split_maps(recording: Recording, hints: LayoutHints) -> list[Recording]:
    """Return the maps that an array holds, each as (regions,) or (height, width)."""
    maps = _split(recording, hints)
    if not maps or not connectivity_form(recording):
        return maps
    if not any(connectivity_form(maps[i]) for i in (0, len(maps) // 2)):
        refuse_connectivity(recording, "a set of maps")  # it was cut across its matrices
    note = (
        "Connectivity matrices are read as one map each, so their counterfactuals need not be "
        "symmetric or in range. With --kind matrix, they stay valid."
    )
    return [single.with_notes(note) for single in maps]


def _split(recording: Recording, hints: LayoutHints) -> list[Recording]:
    shape = recording.shape
    if len(shape) == 1:
        return [recording]
    if is_vector(recording):
        return [flatten(recording)]
    if len(shape) == 2:
        return _split_table(recording, hints)
    if len(shape) == 3:
        return _split_stack(recording, hints.axes)
    refuse_connectivity(recording, "a set of maps")
    raise InputError(f"its shape is {format_shape(shape)}, not that of a map or a stack")


def _split_stack(stack: Recording, axes: list[str]) -> list[Recording]:
    if "maps" in axes:
        images = unstack(stack, axes.index("maps"))
    else:
        note = "A stack's maps are taken from its first axis (--layout)."
        images = unstack(stack.with_notes(note), 0)
    return [_orient_image(image, axes) for image in images]


def _split_table(table: Recording, hints: LayoutHints) -> list[Recording]:
    """A 2D array holds a map in each row, a map in each column, or one image."""
    if "height" in hints.axes:
        return [_orient_image(table, hints.axes)]
    if table.layout or hints.axes[:1] == ["maps"]:
        return unstack(table, 0)
    if hints.axes:
        return unstack(table.transposed(), 0)
    for line, candidate in {"row": table, "column": table.transposed()}.items():
        if evidence := _why_rows_are_maps(candidate, hints):
            note = f"Each {line} is taken as a map, by {evidence} (--layout)."
            return unstack(candidate.with_notes(note), 0)
    if hints.is_only_array:  # a cohort of one image is too unlikely to guess
        refuse_connectivity(table, "a set of maps")
        raise InputError(
            f"it is {format_shape(table.shape)}; say whether its --layout is maps,regions or "
            "regions,maps or height,width"
        )
    note = "Each table is taken as one 2D map (--layout)."
    return [replace(table, columns=None).with_notes(note)]


def _why_rows_are_maps(table: Recording, hints: LayoutHints) -> str | None:
    if are_names(table.columns):
        return "the names of the regions"
    if table.shape[1] == hints.n_regions:
        return "the size of the atlas"
    n_listed = count_people(table)
    if not n_listed and hints.is_only_array:
        n_listed = hints.n_table_rows
    return "the number of scans that are listed" if table.shape[0] == n_listed else None


def _orient_image(image: Recording, axes: list[str]) -> Recording:
    if "width" in axes and axes.index("width") < axes.index("height"):
        image = image.transposed()
    return replace(image, columns=None)
