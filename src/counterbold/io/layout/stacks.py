"""Files that hold many scans or maps in one array, and whether the data are series or maps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from counterbold.errors import InputError, format_shape
from counterbold.io.arrays.connectivity import connectivity_form, refuse_connectivity
from counterbold.io.guesses import noted
from counterbold.io.layout.time_axis import are_names
from counterbold.io.names.bids import ending
from counterbold.io.names.identifiers import OCCASIONS
from counterbold.io.recording import FRAMES_FIRST, Recording

AXES = {
    "series": ({"frames", "regions"}, {"scans", "frames", "regions"}),
    "map": ({"maps", "regions"}, {"height", "width"}, {"maps", "height", "width"}),
}
ORDINALS = ("first", "second", "third")


def axes_of(layout: str | None) -> list[str]:
    axes = [axis.strip().lower() for axis in layout.split(",")] if layout else []
    if axes and not any(sorted(axes) == sorted(a) for allowed in AXES.values() for a in allowed):
        raise InputError(
            f"Unknown layout {layout!r}. Name the axes in order: frames,regions, with scans for a "
            "stack; or, for maps, maps,regions or height,width or maps,height,width."
        )
    return axes


def kind_in(axes: list[str]) -> str | None:
    if not axes:
        return None
    return "series" if "frames" in axes else "map"


def kind_of(recordings: Sequence[Recording], table_rows: int) -> tuple[str, str]:
    """The kind that the files suggest, and the reason."""
    maps = [r.kind == "map" or _is_vector(r) or _has_row_per_scan(r) for r in recordings]
    if 2 * sum(maps) > len(maps):
        return "map", "most files hold one vector or volume, or name another scan in each row"
    first = recordings[0]
    if len(recordings) == 1 and len(first.shape) == 2 and first.shape[0] == table_rows:
        return "map", "the participants table has a row for each row of the only file"
    return "series", "nothing shows them to be maps"


def _is_vector(r: Recording) -> bool:
    return len(r.shape) == 1 or (len(r.shape) == 2 and 1 in r.shape)


def _has_row_per_scan(r: Recording) -> bool:
    """Whether no two rows share their person, run and condition, as frames would."""
    if len(r.shape) != 2 or r.cell or not r.facts or "sub" not in r.facts:
        return False
    columns = [r.facts[key] for key in ("sub", *OCCASIONS, "condition") if key in r.facts]
    return len(set(zip(*columns, strict=False))) == len(columns[0])


def series_in(r: Recording, axes: list[str], table_rows: int) -> list[Recording]:
    refuse_connectivity(r, "a time series")
    scans = _tables_in(r, axes, table_rows)
    if len(scans) > 1:
        refuse_connectivity(scans[0], "a time series")
    return scans


def _tables_in(r: Recording, axes: list[str], table_rows: int) -> list[Recording]:
    if len(r.shape) == 2 and not _is_vector(r):
        return _runs_in(r) if r.facts and not r.cell else [r]
    if len(r.shape) != 3:
        raise InputError(f"its shape is {format_shape(r.shape)}, not that of a series or a stack")
    if "scans" in axes:
        return _unstack(r, axes.index("scans"))
    count = _people_count(r) or table_rows
    if r.shape.count(count) == 1 or r.shape[0] == count:
        axis = r.shape.index(count)
        note = f"A stack's scans are taken from its {ORDINALS[axis]} axis, by the number of people"
        return _unstack(noted(r, f"{note} (--layout)."), axis)
    if ending(r.path) == ".mat":  # MATLAB's users stack along any axis
        raise InputError(
            f"it is a stack of {format_shape(r.shape)}; name its axes, as in --layout "
            "frames,regions,scans"
        )
    return _unstack(noted(r, "A stack's scans are taken from its first axis (--layout)."), 0)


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
    whole = noted(whole, f"A long table is cut into a scan for each: {', '.join(keys)}.")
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
            f"nothing shows which axis of its {format_shape(sizes)} cells is people; give a "
            "participants table with a row for each person, in order"
        )
    return replace(r.as_item(*r.cell[sizes.index(count)]), key=None)


def maps_in(
    r: Recording, axes: list[str], alone: bool, table_rows: int, regions: int | None
) -> list[Recording]:
    """alone: whether this is the cohort's only array, which one image would hardly be."""
    count = _people_count(r) or (table_rows if alone else 0)
    maps = _maps_in(r, axes, alone, count, regions)
    if not maps or not connectivity_form(r):
        return maps
    if not any(connectivity_form(maps[i]) for i in (0, len(maps) // 2)):
        refuse_connectivity(r, "a set of maps")  # it was cut across its matrices
    note = (
        "Connectivity matrices are read as one map each, so their counterfactuals need not be "
        "symmetric or in range."
    )
    return [noted(single, note) for single in maps]


def _maps_in(
    r: Recording, axes: list[str], alone: bool, count: int, regions: int | None
) -> list[Recording]:
    if len(r.shape) == 1:
        return [r]
    if len(r.shape) == 3:
        if "maps" not in axes:
            r = noted(r, "A stack's maps are taken from its first axis (--layout).")
        images = _unstack(r, axes.index("maps") if "maps" in axes else 0)
        return [_upright(image, axes) for image in images]
    if len(r.shape) != 2:
        refuse_connectivity(r, "a set of maps")
        raise InputError(f"its shape is {format_shape(r.shape)}, not that of a map or a stack")
    if _is_vector(r):
        row = r if r.shape[0] == 1 else r.transposed()
        facts = {key: cells[0] for key, cells in (r.facts or {}).items() if len(set(cells)) == 1}
        return [replace(row, values=row.values.take(0, 0), rows=None).described_by(facts)]
    if "height" in axes:
        return [_upright(r, axes)]
    if r.layout or axes:
        return _unstack(r if r.layout or axes[0] == "maps" else r.transposed(), 0)
    for table, line in ((r, "row"), (r.transposed(), "column")):
        if evidence := _why_rows_are_maps(table, count, regions):
            return _unstack(
                noted(table, f"Each {line} is taken as a map, by {evidence} (--layout)."), 0
            )
    if alone:
        refuse_connectivity(r, "a set of maps")
        raise InputError(
            f"it is {format_shape(r.shape)}; say whether its --layout is maps,regions or "
            "regions,maps or height,width"
        )
    return [noted(replace(r, columns=None), "Each table is taken as one 2D map (--layout).")]


def _why_rows_are_maps(r: Recording, count: int, regions: int | None) -> str | None:
    if are_names(r.columns):
        return "the names of the regions"
    if r.shape[1] == regions:
        return "the size of the atlas"
    return "the number of scans that are listed" if r.shape[0] == count else None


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
