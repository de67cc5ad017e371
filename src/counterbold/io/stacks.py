"""Files that hold many scans or maps in one array, and whether the data are series or maps."""

from collections.abc import Sequence
from dataclasses import replace

from counterbold.errors import InputError, dimensions
from counterbold.io.bids import ending
from counterbold.io.layout import is_count
from counterbold.io.recording import Recording

AXES = {
    "series": ({"frames", "regions"}, {"scans", "frames", "regions"}),
    "map": ({"maps", "regions"}, {"height", "width"}, {"maps", "height", "width"}),
}


def axes_of(layout: str | None) -> list[str]:
    axes = [axis.strip().lower() for axis in layout.split(",")] if layout else []
    if axes and not any(sorted(axes) == sorted(a) for allowed in AXES.values() for a in allowed):
        raise InputError(
            f"Unknown layout {layout!r}. Name the axes in order: frames,regions, with scans for a "
            "stack; or, for maps, maps,regions or height,width or maps,height,width."
        )
    return axes


def kind_of(recordings: Sequence[Recording], axes: list[str], table_rows: int) -> str:
    """Maps if the layout or the format says so, or if a table describes each row of one file."""
    if axes:
        return "series" if "frames" in axes else "map"
    maps = [r.kind == "map" or _is_vector(r) for r in recordings]
    row_each = (
        len(recordings) == 1
        and len(recordings[0].shape) == 2
        and recordings[0].shape[0] == table_rows
    )
    return "map" if 2 * sum(maps) > len(maps) or row_each else "series"


def _is_vector(r: Recording) -> bool:
    return len(r.shape) == 1 or (len(r.shape) == 2 and 1 in r.shape)


def series_in(r: Recording, axes: list[str], table_rows: int) -> list[Recording]:
    if len(r.shape) == 2 and not _is_vector(r):
        return [r]
    if len(r.shape) != 3:
        raise InputError(f"its shape is {dimensions(r.shape)}, not that of a series or a stack")
    if "scans" in axes:
        return _unstack(r, axes.index("scans"))
    if r.shape.count(table_rows) == 1 or r.shape[0] == table_rows:
        return _unstack(r, r.shape.index(table_rows))
    if ending(r.path) == ".mat":  # MATLAB's users stack along any axis
        raise InputError(
            f"it is a stack of {dimensions(r.shape)}; name its axes, as in --layout "
            "frames,regions,scans"
        )
    return _unstack(r, 0)


def maps_in(
    r: Recording, axes: list[str], alone: bool, table_rows: int, regions: int | None
) -> list[Recording]:
    """alone: whether this is the cohort's only array, which one image would hardly be."""
    if len(r.shape) == 1:
        return [r]
    if len(r.shape) == 3:
        images = _unstack(r, axes.index("maps") if "maps" in axes else 0)
        return [_upright(image, axes) for image in images]
    if len(r.shape) != 2:
        raise InputError(f"its shape is {dimensions(r.shape)}, not that of a map or a stack")
    if _is_vector(r):
        row = r if r.shape[0] == 1 else r.transposed()
        return [replace(row, values=row.values.take(0, 0), rows=None)]
    if "height" in axes:
        return [_upright(r, axes)]
    if r.layout or axes:
        return _unstack(r if r.layout or axes[0] == "maps" else r.transposed(), 0)
    named_columns = bool(r.columns and not is_count(r.columns))
    if named_columns or r.shape[1] == regions or (alone and r.shape[0] == table_rows):
        return _unstack(r, 0)
    if r.rows or r.shape[0] == regions or (alone and r.shape[1] == table_rows):
        return _unstack(r.transposed(), 0)
    if alone:
        raise InputError(
            f"it is {dimensions(r.shape)}; say whether its --layout is maps,regions or "
            "regions,maps or height,width"
        )
    return [replace(r, columns=None)]


def _upright(image: Recording, axes: list[str]) -> Recording:
    sideways = "width" in axes and axes.index("width") < axes.index("height")
    return replace(image.transposed() if sideways else image, columns=None)


def _unstack(r: Recording, axis: int) -> list[Recording]:
    count = r.shape[axis]
    return [
        replace(
            r, name=f"{r.name}#{i + 1}", values=r.values.take(i, axis), item=(i, count), rows=None
        )
        for i in range(count)
    ]
