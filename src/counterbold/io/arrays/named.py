"""Finding the scans among a NumPy, MATLAB or HDF5 file's arrays, and whose they are."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path

import numpy as np

from counterbold.errors import InputError, format_names, format_shape
from counterbold.io.arrays.connectivity import holds_matrices
from counterbold.io.arrays.containers import UNREADABLE, read_container
from counterbold.io.arrays.matrix_files import is_conn_result, read_conn_result, with_region_names
from counterbold.io.arrays.region_cells import is_conn, kind_suggested_by, read_conn
from counterbold.io.names.bids import ending, stem
from counterbold.io.names.identifiers import OCCASIONS, is_numbering, key_of, tokens
from counterbold.io.names.matrices import choose_measure, measure_named_by
from counterbold.io.names.people import words_in
from counterbold.io.names.variants import differing_key, split_address
from counterbold.io.recording import FRAMES_FIRST, OnDisk, Recording

CELL = re.compile(r"\{([\d,]+)\}")  # the subscript in a key such as data{2,1}
DEFAULT_NAME = re.compile(r"(?:.*/)?arr_(\d+)")  # NumPy's default names

FACTS = ("sub", "id", "name", *OCCASIONS)  # what a file may list beside its scans

Arrays = dict[str, np.ndarray]
Facts = dict[str, list[str]]


def read_arrays(
    path: Path, variable: str | None, wants_matrices: bool, measure: str | None
) -> list[Recording]:
    """Read the scans of a .npy, .npz, MATLAB or HDF5 file.

    `variable` is a pattern for the arrays to read. Without it, those that look like scans are read:
    the series, unless `wants_matrices`, and of several matrices those named after `measure`.
    """
    if ending(path) == ".npy":
        mapped = np.load(path, mmap_mode="r").squeeze()
        if not _is_numeric(mapped):
            raise InputError(f"it holds {mapped.dtype} of shape {mapped.shape}, not numbers")
        return [Recording(path, stem(path), OnDisk(path, mapped.shape))]
    contents = read_container(path)
    if is_conn(contents) and variable in (None, "data"):
        return read_conn(path, contents)
    if is_conn_result(contents) and variable in (None, "Z"):
        return [read_conn_result(path, contents)]
    numeric = {key: x for key, x in contents.items() if _is_numeric(x) and not _fact_in(key, x)}
    if variable:
        chosen = _match_variable(numeric, variable)
        notes = []
    else:
        chosen = _choose_scans(numeric, stem(path), wants_matrices, measure)
        notes = _choice_notes(chosen, numeric)
    vector_kind = kind_suggested_by(_variable_name(chosen[0]))
    recordings = [r.with_notes(*notes) for r in _build_recordings(path, chosen, contents)]
    if holds_matrices(numeric[chosen[0]]):
        recordings = [with_region_names(r, contents) for r in recordings]
    if named_measure := measure_named_by(_variable_name(chosen[0])):
        recordings = [replace(r, measure=named_measure) for r in recordings]
    return [replace(r, kind=vector_kind) if len(r.shape) == 1 else r for r in recordings]


def _build_recordings(path: Path, chosen: list[str], contents: Arrays) -> list[Recording]:
    facts = _collect_facts(contents)
    if len(chosen) == 1 and not CELL.search(chosen[0]):
        layout = FRAMES_FIRST if chosen == ["ROISignals"] else None  # DPABI's variable
        recording = Recording(path, stem(path), contents[chosen[0]], layout=layout)
        return [_with_facts(recording, _facts_beside(chosen[0], facts))]
    if all(CELL.search(key) for key in chosen):
        variables = groupby(sorted(chosen, key=_variable_name), _variable_name)
        stacks = {name: _read_cells(path, list(keys), contents, facts) for name, keys in variables}
        return [
            replace(r, key=name, name=f"{r.name}_{name}") if len(stacks) > 1 and r.item else r
            for name, scans in stacks.items()
            for r in scans
        ]
    lists = _facts_beside(chosen[0], facts)
    indices = _stack_indices(chosen, contents, lists.get("sub") or lists.get("id", []))
    scans = [Recording(path, f"{stem(path)}#{key}", contents[key], key=key) for key in chosen]
    if indices:
        count = max(indices.values()) + 1
        scans = [_as_item(r, indices[key], count) for key, r in zip(chosen, scans, strict=True)]
    return [
        _with_member_facts(r, _facts_beside(key, facts))
        for key, r in zip(chosen, scans, strict=True)
    ]


def _is_numeric(x: np.ndarray) -> bool:
    if x.dtype == bool:
        return holds_matrices(x)  # a binary graph, and no mask
    return x.dtype.kind in "fiu" and x.size > 1


def _variable_name(key: str) -> str:
    return CELL.sub("", key)


def _field_name(key: str) -> str:
    return _variable_name(key).rpartition("/")[2]


def _describe(arrays: Arrays) -> str:
    return format_names(f"{key} ({format_shape(x.shape)})" for key, x in arrays.items())


def _match_variable(arrays: Arrays, variable: str) -> list[str]:
    spellings = {key: (key, _variable_name(key), _field_name(key)) for key in arrays}
    keys = [key for key in arrays if any(fnmatchcase(name, variable) for name in spellings[key])]
    if not keys:
        raise InputError(f"it has no array called {variable!r}, only {_describe(arrays)}")
    return keys


def _choose_scans(
    arrays: Arrays, file_name: str, wants_matrices: bool, measure: str | None
) -> list[str]:
    """Return the keys of the arrays with most axes, or ask if these are of several sorts."""
    if not arrays:
        raise InputError("it holds no array of numbers")
    if wants_matrices:
        candidates = _connectivity_before_series(arrays, measure)
    else:
        candidates = _series_before_connectivity(arrays)
    n_axes = max(x.ndim for x in candidates.values())
    keys = [key for key, x in candidates.items() if x.ndim == n_axes]
    if not _are_one_sort({_field_name(key): arrays[key].shape[-1] for key in keys}):
        are_vectors = {arrays[key].shape for key in keys} == {(arrays[keys[0]].size,)}
        message = f"it holds several arrays, {_describe(arrays)}; choose with --variable"
        if are_vectors and len(keys) > 2:
            message += "; if each is a region's series, give --variable '*' --kind series"
        raise InputError(message)
    addresses = (split_address(f"{file_name}/{key}", is_series=n_axes > 1) for key in keys)
    if difference := differing_key(addresses):
        raise InputError(
            f"it holds variants of one run, {format_names(difference[1])}, in {_describe(arrays)}; "
            "choose one with --variable, in which * matches any text"
        )
    return keys


def _series_before_connectivity(arrays: Arrays) -> Arrays:
    """Prefer the series to the connectivity matrices that were saved beside them.

    A series has the matrices' number of regions, and is wider than a list of coordinates.
    """
    matrices = {key: x for key, x in arrays.items() if holds_matrices(x)}
    if not matrices:
        return arrays
    sizes = {max(x.shape, key=x.shape.count) for x in matrices.values()}
    series = {
        key: x
        for key, x in arrays.items()
        if key not in matrices and x.ndim > 1 and sizes & set(x.shape) and min(x.shape[-2:]) > 3
    }
    if len(matrices) < len(arrays) and _are_one_variable(arrays):  # each is judged on its own
        return arrays
    return series or matrices


def _connectivity_before_series(arrays: Arrays, measure: str | None) -> Arrays:
    """Prefer the matrices, and among them those whose variable is named after the measure."""
    if _are_one_variable(arrays):  # each is judged on its own
        return arrays
    matrices = {key: x for key, x in arrays.items() if holds_matrices(x)} or arrays
    keys = choose_measure({key: key for key in matrices}, measure, "it") if measure else matrices
    return {key: arrays[key] for key in keys}


def _are_one_variable(arrays: Arrays) -> bool:
    return len({re.sub(r"\d+", "#", _variable_name(key)) for key in arrays}) == 1


def _choice_notes(chosen: list[str], arrays: Arrays) -> list[str]:
    names_read = dict.fromkeys(map(_variable_name, chosen))
    others = [name for name in dict.fromkeys(map(_variable_name, arrays)) if name not in names_read]
    if not others:
        return []
    return [
        f"The variable read is: {format_names(names_read, 3)}, and not "
        f"{format_names(others, 3)} (--variable)."
    ]


def _are_one_sort(widths: dict[str, int]) -> bool:
    """Whether arrays share a name but for its numbers, or bear identifiers and share a width."""
    if len({re.sub(r"\d+", "#", name) for name in widths}) == 1:
        return True
    numbered = all(re.search(r"\d", name) for name in widths)
    numbers = {tuple(re.findall(r"\d+", name)) for name in widths}
    return numbered and len(numbers) > 1 and len(set(widths.values())) == 1


def _stack_indices(keys: list[str], contents: Arrays, people: list[str]) -> dict[str, int]:
    """Return the index of each array, if their names only count them, as arr_0 and arr_1 do.

    Arrays that are not scans keep their indices, so that the later scans are not shifted.
    """
    if all(map(DEFAULT_NAME.fullmatch, keys)):
        matches = filter(None, map(DEFAULT_NAME.fullmatch, contents))
        numbers = {match[0]: int(match[1]) for match in matches}
        first = min(numbers.values())
        return {key: number - first for key, number in numbers.items()}
    numbered_parts = [
        next((part for part in key.split("/") if re.search(r"\d", part)), "") for key in keys
    ]
    if is_numbering(numbered_parts) and ("0" in tokens(numbered_parts[0]) or len(people) > 1):
        return {key: i for i, key in enumerate(keys)}
    return {}


def _as_item(recording: Recording, index: int, count: int) -> Recording:
    return replace(
        recording, name=f"{stem(recording.path)}#{index + 1}", key=None, item=(index, count)
    )


def _read_cells(path: Path, chosen: list[str], contents: Arrays, facts: Facts) -> list[Recording]:
    """Make a recording of each cell in the rows or columns of a cell array that hold scans.

    Empty cells keep their places, or the later scans would get their neighbours' labels.
    """
    variable = _variable_name(chosen[0])
    n_axes = len(_cell_index(chosen[0]))
    cells = {key: _cell_index(key) for key in contents if _variable_name(key) == variable}
    cells = {key: index for key, index in cells.items() if len(index) == n_axes}
    shape = (np.max(list(cells.values()), 0) + 1).tolist()
    occupied = [set(positions) for positions in zip(*map(_cell_index, chosen), strict=True)]
    scan_axes = [axis for axis in range(n_axes) if len(occupied[axis]) > 1]
    scan_axes = scan_axes or [int(np.argmax(shape))]
    other_axes = set(range(n_axes)) - set(scan_axes)
    titles = _cell_titles(cells, contents, scan_axes[0], shape) if len(scan_axes) == 1 else None
    scans = []
    for key, index in cells.items():
        if any(index[axis] not in occupied[axis] for axis in other_axes):
            continue
        position = [(index[axis], shape[axis]) for axis in scan_axes]
        scan = Recording(path, f"{stem(path)}#{key}", contents[key], key=key, titles=titles)
        scan = _as_item(scan, *position[0]) if len(position) == 1 else replace(scan, cell=position)
        scans.append(_with_member_facts(scan, _facts_beside(key, facts)))
    return scans


def _cell_index(key: str) -> list[int]:
    return [int(subscript) - 1 for group in CELL.findall(key) for subscript in group.split(",")]


def _cell_titles(
    cells: dict[str, list[int]], contents: Arrays, axis: int, shape: list[int]
) -> list[str] | None:
    """Return the names or numbers beside the scans in a cell array such as {id, series}."""
    lines: dict[int, list[str]] = {}
    for key, index in cells.items():
        if len(shape) == 2 and contents[key].size == 1:
            lines.setdefault(index[1 - axis], []).extend(_as_text(contents[key]))
    complete = [line for line in lines.values() if len(line) == shape[axis]]
    return max(complete, key=lambda line: len(set(line)), default=None)


def _fact_in(key: str, x: np.ndarray) -> str | None:
    """Return which of FACTS a variable lists, if any."""
    name = _field_name(key).lower()
    fact = name.removesuffix("s") if name in ("ids", "names") else key_of(name)
    is_list = x.ndim < 2 and (x.dtype.kind != "f" or bool((x % 1 == 0).all()))
    return fact if fact in FACTS and is_list else None


def _collect_facts(contents: Arrays) -> Facts:
    """Return the file's lists by group and fact, as in "data/sub". A list's cells are joined."""
    facts: Facts = {}
    for key, x in contents.items():
        fact = _fact_in(key, x)
        if fact in ("sub", "id") and x is UNREADABLE:
            raise InputError(
                f"its identifiers, {_variable_name(key)}, are objects that cannot be read safely; "
                "save them as plain text or numbers"
            )
        if fact and x is not UNREADABLE:
            group = _variable_name(key).rpartition("/")[0]
            facts.setdefault(f"{group}/{fact}", []).extend(_as_text(x) or [""])
    return facts


def _as_text(x: np.ndarray) -> list[str]:
    items = (item.decode() if isinstance(item, bytes) else item for item in x.ravel().tolist())
    return [str(item).strip().removesuffix(".0") for item in items]


def _facts_beside(key: str, facts: Facts) -> Facts:
    """Return the facts in the array's group, or else those at the top of the file."""
    groups = ("", _variable_name(key).rpartition("/")[0])
    names = [(fact, f"{group}/{fact}") for group in groups for fact in FACTS]
    return {fact: facts[name] for fact, name in names if name in facts}


def _with_facts(recording: Recording, facts: Facts) -> Recording:
    """Attach facts: a single value is about the whole array, and a list about one of its axes."""
    facts = dict(facts)
    ids = facts.pop("id", [])
    names = facts.pop("name", [])
    if ids and _ids_are_people(recording, ids):
        facts.setdefault("sub", ids)
    titles = recording.titles
    if "sub" not in facts:
        titles = next((values for values in (ids, names) if len(values) > 1), titles)
    single_values = {fact: values[0] for fact, values in facts.items() if len(values) == 1}
    lists = {fact: values for fact, values in facts.items() if len(values) > 1}
    return replace(recording.described_by(single_values), facts=lists or None, titles=titles)


def _ids_are_people(recording: Recording, ids: list[str]) -> bool:
    """Beside a lone table, a variable `ids` may as well list the regions."""
    if recording.item or recording.cell:
        return True
    if len(ids) == 1 and "/" in (recording.key or ""):  # a group with one person's data
        return True
    if len(recording.shape) != 3:
        return False
    if ending(recording.path) == ".mat":  # MATLAB's users also stack along the last axis
        return len(ids) in (recording.shape[0], recording.shape[-1])
    return len(ids) == recording.shape[0]


def _with_member_facts(recording: Recording, facts: Facts) -> Recording:
    """Attach facts to one of several arrays, which the lists may or may not be about."""
    recording = _with_facts(recording, facts)
    if recording.item:
        index, count = recording.item
        if len(recording.titles or ()) != count:
            recording = replace(recording, titles=None)
        return recording.as_item(index, count)
    is_numbered = any(word.digits for word in words_in(recording.key or ""))
    is_whole_cohort = len(recording.shape) == 3 and not is_numbered
    if recording.cell or is_whole_cohort:
        return recording
    return replace(recording, facts=None, titles=None)
