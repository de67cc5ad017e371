"""Files that hold many scans or maps in one array, and whether the data are series or maps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from counterbold.errors import InputError, dimensions
from counterbold.io.bids import ending
from counterbold.io.identifiers import OCCASIONS
from counterbold.io.layout import are_names
from counterbold.io.recording import FRAMES_FIRST, Recording, is_connectome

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
    maps = [r.kind == "map" or _is_vector(r) or _has_row_per_scan(r) for r in recordings]
    row_each = (
        len(recordings) == 1
        and len(recordings[0].shape) == 2
        and recordings[0].shape[0] == table_rows
    )
    return "map" if 2 * sum(maps) > len(maps) or row_each else "series"


def _is_vector(r: Recording) -> bool:
    return len(r.shape) == 1 or (len(r.shape) == 2 and 1 in r.shape)


def _has_row_per_scan(r: Recording) -> bool:
    """Whether no two rows share their person, run and condition, as frames would."""
    if len(r.shape) != 2 or r.cell or not r.facts or "sub" not in r.facts:
        return False
    columns = [r.facts[key] for key in ("sub", *OCCASIONS, "condition") if key in r.facts]
    return len(set(zip(*columns, strict=False))) == len(columns[0])


def series_in(r: Recording, axes: list[str], table_rows: int) -> list[Recording]:
    scans = _tables_in(r, axes, table_rows)
    if any(map(_is_connectivity, scans[:1])):
        raise InputError("it is a connectivity matrix, not a time series")
    return scans


def _tables_in(r: Recording, axes: list[str], table_rows: int) -> list[Recording]:
    if len(r.shape) == 2 and not _is_vector(r):
        return _runs_in(r) if r.facts and not r.cell else [r]
    if len(r.shape) != 3:
        raise InputError(f"its shape is {dimensions(r.shape)}, not that of a series or a stack")
    if "scans" in axes:
        return _unstack(r, axes.index("scans"))
    count = _people_count(r) or table_rows
    if r.shape.count(count) == 1 or r.shape[0] == count:
        return _unstack(r, r.shape.index(count))
    if ending(r.path) == ".mat":  # MATLAB's users stack along any axis
        raise InputError(
            f"it is a stack of {dimensions(r.shape)}; name its axes, as in --layout "
            "frames,regions,scans"
        )
    return _unstack(r, 0)


def _is_connectivity(r: Recording) -> bool:
    """A square table is taken at its word, as it may be triangular or directed."""
    if r.shape[0] != r.shape[1]:
        return False
    named = r.path.name.lower().partition(".")[0].endswith(("matrix", "correlations"))
    return named or is_connectome(np.asarray(r.values))


def _people_count(r: Recording) -> int:
    return len((r.facts or {}).get("sub", ()))


def _runs_in(r: Recording) -> list[Recording]:
    """A long table holds a scan for each person, session, run and task that its rows name."""
    facts = r.facts or {}
    if _people_count(r) not in (0, r.shape[0]):
        raise InputError(f"it lists {_people_count(r)} people for {r.shape[0]} rows")
    keys = [key for key in ("sub", *OCCASIONS) if len(facts.get(key, ())) == r.shape[0]]
    if "task" in keys and len(set(facts["task"])) > 1 and not _are_runs(facts):
        keys.remove("task")
    runs = defaultdict(list)
    for row, names in enumerate(zip(*(facts[key] for key in keys), strict=True)):
        runs[names].append(row)
    whole = replace(r, facts=None, layout=FRAMES_FIRST if keys else r.layout)
    if len(runs) < 2:
        return [whole.described_by({key: facts[key][0] for key in keys})]
    if len(runs) == r.shape[0]:
        raise InputError("it has one row for each person or run, so it is no time series")
    if "sub" in keys and "" in facts["sub"]:
        raise InputError(f"row {facts['sub'].index('') + 1} of its data has no participant")
    return [_run(whole, dict(zip(keys, names, strict=True)), rows) for names, rows in runs.items()]


def _are_runs(facts: dict[str, list[str]]) -> bool:
    """Tasks are the blocks of one run, unless each of several people does each in one stretch."""
    stretches = [
        pair for pair, _ in groupby(zip(facts.get("sub", ()), facts["task"], strict=False))
    ]
    return len(set(facts.get("sub", ()))) > 1 and len(set(stretches)) == len(stretches)


def _run(r: Recording, facts: dict[str, str], rows: list[int]) -> Recording:
    key = "_".join(v if k == "sub" or v.startswith(k) else f"{k}-{v}" for k, v in facts.items())
    part = replace(r, name=f"{r.name}#{key}", key=key, values=r.values.take(rows, 0), rows=None)
    return replace(part.described_by(facts), titles=None, empty_rows=None)


def placed_in_grid(r: Recording, table_rows: int) -> Recording:
    """In a cell array of people × runs, the axis as long as the list of people is theirs."""
    assert r.cell
    count = _people_count(r) or table_rows
    sizes = [size for _, size in r.cell]
    if len(sizes) == 2 and _people_count(r) == sizes[0] * sizes[1]:  # a struct array's own field
        return replace(r.as_item(r.cell[0][0] * sizes[1] + r.cell[1][0], count), key=None)
    if sizes.count(count) != 1:
        raise InputError(
            f"nothing shows which axis of its {dimensions(sizes)} cells is people; give a "
            "participants table with a row for each person, in order"
        )
    return replace(r.as_item(*r.cell[sizes.index(count)]), key=None)


def maps_in(
    r: Recording, axes: list[str], alone: bool, table_rows: int, regions: int | None
) -> list[Recording]:
    """alone: whether this is the cohort's only array, which one image would hardly be."""
    count = _people_count(r) or (table_rows if alone else 0)
    if len(r.shape) == 1:
        return [r]
    if len(r.shape) == 3:
        images = _unstack(r, axes.index("maps") if "maps" in axes else 0)
        return [_upright(image, axes) for image in images]
    if len(r.shape) != 2:
        raise InputError(f"its shape is {dimensions(r.shape)}, not that of a map or a stack")
    if _is_vector(r):
        row = r if r.shape[0] == 1 else r.transposed()
        facts = {key: cells[0] for key, cells in (r.facts or {}).items() if len(set(cells)) == 1}
        return [replace(row, values=row.values.take(0, 0), rows=None).described_by(facts)]
    if "height" in axes:
        return [_upright(r, axes)]
    if r.layout or axes:
        return _unstack(r if r.layout or axes[0] == "maps" else r.transposed(), 0)
    if are_names(r.columns) or r.shape[1] == regions or r.shape[0] == count:
        return _unstack(r, 0)
    if are_names(r.rows) or r.shape[0] == regions or r.shape[1] == count:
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
    titles = next((names for names in (r.titles, r.rows) if names and len(names) == count), None)
    bare = replace(r, rows=None, titles=titles, empty_rows=None)
    return [
        replace(bare, name=f"{r.name}#{i + 1}", values=r.values.take(i, axis)).as_item(i, count)
        for i in range(count)
    ]
