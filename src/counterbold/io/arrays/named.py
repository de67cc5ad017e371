"""The scans among a file's named arrays: one, a stack, or an array each, and whose they are."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path

import numpy as np

from counterbold.errors import InputError, format_names, format_shape
from counterbold.io.arrays.connectivity import holds_matrices
from counterbold.io.arrays.containers import UNREADABLE, read_container
from counterbold.io.arrays.region_cells import is_conn, kind_suggested_by, read_conn
from counterbold.io.guesses import noted
from counterbold.io.names.bids import ending, stem
from counterbold.io.names.identifiers import OCCASIONS, is_numbering, key_of, tokens
from counterbold.io.names.people import words_in
from counterbold.io.names.variants import differing_key, split_address
from counterbold.io.recording import FRAMES_FIRST, OnDisk, Recording

CELL = re.compile(r"\{([\d,]+)\}")
PLACE = re.compile(r"(?:.*/)?arr_(\d+)")  # NumPy's default names

FACTS = ("sub", "id", "name", *OCCASIONS)

Arrays = dict[str, np.ndarray]


def read_arrays(path: Path, variable: str | None) -> list[Recording]:
    if ending(path) == ".npy":
        mapped = np.load(path, mmap_mode="r").squeeze()
        if not _is_numeric(mapped):
            raise InputError(f"it holds {mapped.dtype} of shape {mapped.shape}, not numbers")
        return [Recording(path, stem(path), OnDisk(path, mapped.shape))]
    everything = read_container(path)
    if is_conn(everything) and variable in (None, "data"):
        return read_conn(path, everything)
    numeric = {key: x for key, x in everything.items() if _is_numeric(x) and not _fact_in(key, x)}
    chosen = _named(numeric, variable) if variable else _choose(numeric, stem(path))
    notes = [] if variable else _choice_notes(chosen, numeric)
    vector_kind = kind_suggested_by(_variable(chosen[0]))
    return [
        noted(replace(r, kind=vector_kind) if len(r.shape) == 1 else r, *notes)
        for r in _recordings(path, chosen, everything)
    ]


def _recordings(path: Path, chosen: list[str], everything: Arrays) -> list[Recording]:
    facts = _facts(everything)
    if len(chosen) == 1 and not CELL.search(chosen[0]):
        layout = FRAMES_FIRST if chosen == ["ROISignals"] else None  # DPABI's variable
        whole = Recording(path, stem(path), everything[chosen[0]], layout=layout)
        return [_with_facts(whole, _beside(chosen[0], facts))]
    if all(CELL.search(key) for key in chosen):
        variables = groupby(sorted(chosen, key=_variable), _variable)
        stacks = {name: _cells(path, list(keys), everything, facts) for name, keys in variables}
        return [
            replace(r, key=name, name=f"{r.name}_{name}") if len(stacks) > 1 and r.item else r
            for name, scans in stacks.items()
            for r in scans
        ]
    listed = _beside(chosen[0], facts)
    places = _places(chosen, everything, listed.get("sub") or listed.get("id", []))
    scans = [Recording(path, f"{stem(path)}#{key}", everything[key], key=key) for key in chosen]
    if places:
        count = max(places.values()) + 1
        scans = [_as_item(r, places[key], count) for key, r in zip(chosen, scans, strict=True)]
    return [_with_own_facts(r, _beside(key, facts)) for key, r in zip(chosen, scans, strict=True)]


def _is_numeric(x: np.ndarray) -> bool:
    return x.dtype.kind in "fiu" and x.size > 1


def _variable(key: str) -> str:
    return CELL.sub("", key)


def _last_name(key: str) -> str:
    return _variable(key).rpartition("/")[2]


def _listing(arrays: Arrays) -> str:
    return format_names(f"{key} ({format_shape(x.shape)})" for key, x in arrays.items())


def _named(arrays: Arrays, variable: str) -> list[str]:
    spellings = {key: (key, _variable(key), _last_name(key)) for key in arrays}
    keys = [key for key in arrays if any(fnmatchcase(name, variable) for name in spellings[key])]
    if not keys:
        raise InputError(f"it has no array called {variable!r}, only {_listing(arrays)}")
    return keys


def _choose(arrays: Arrays, file_name: str) -> list[str]:
    """The arrays that are scans: those of most axes, if they are of one sort."""
    if not arrays:
        raise InputError("it holds no array of numbers")
    candidates = _series_before_connectivity(arrays)
    axes = max(x.ndim for x in candidates.values())
    keys = [key for key, x in candidates.items() if x.ndim == axes]
    if not _are_one_sort({_last_name(key): arrays[key].shape[-1] for key in keys}):
        are_vectors = {arrays[key].shape for key in keys} == {(arrays[keys[0]].size,)}
        as_regions = "; if each is a region's series, give --variable '*' --kind series"
        raise InputError(
            f"it holds several arrays, {_listing(arrays)}; choose with --variable"
            + (as_regions if are_vectors and len(keys) > 2 else "")
        )
    addresses = (split_address(f"{file_name}/{key}", is_series=axes > 1) for key in keys)
    if difference := differing_key(addresses):
        raise InputError(
            f"it holds variants of one run, {format_names(difference[1])}, in {_listing(arrays)}; "
            "choose one with --variable, in which * matches any text"
        )
    return keys


def _series_before_connectivity(arrays: Arrays) -> Arrays:
    """Beside matrices, only an array with their regions and more than coordinates is a series."""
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


def _are_one_variable(arrays: Arrays) -> bool:
    return len({re.sub(r"\d+", "#", _variable(key)) for key in arrays}) == 1


def _choice_notes(chosen: list[str], arrays: Arrays) -> list[str]:
    read = dict.fromkeys(map(_variable, chosen))
    others = [name for name in dict.fromkeys(map(_variable, arrays)) if name not in read]
    if not others:
        return []
    return [
        f"The variable read is: {format_names(read, 3)}, and not {format_names(others, 3)} "
        "(--variable)."
    ]


def _are_one_sort(widths: dict[str, int]) -> bool:
    """One name, one name with several numbers, or identifiers of arrays of one width."""
    if len({re.sub(r"\d+", "#", name) for name in widths}) == 1:
        return True
    numbered = all(re.search(r"\d", name) for name in widths)
    numbers = {tuple(re.findall(r"\d+", name)) for name in widths}
    return numbered and len(numbers) > 1 and len(set(widths.values())) == 1


def _places(keys: list[str], everything: Arrays, people: list[str]) -> dict[str, int]:
    """Of arrays whose names only count them. Those that are no scans keep their places."""
    if all(map(PLACE.fullmatch, keys)):
        numbers = {key: int(found[1]) for key in everything if (found := PLACE.fullmatch(key))}
        return {key: number - min(numbers.values()) for key, number in numbers.items()}
    numbered = [
        next((part for part in key.split("/") if re.search(r"\d", part)), "") for key in keys
    ]
    is_counted = is_numbering(numbered) and ("0" in tokens(numbered[0]) or bool(people[1:]))
    return {key: i for i, key in enumerate(keys)} if is_counted else {}


def _as_item(r: Recording, place: int, count: int) -> Recording:
    return replace(r, name=f"{stem(r.path)}#{place + 1}", key=None, item=(place, count))


def _cells(
    path: Path, chosen: list[str], everything: Arrays, facts: dict[str, list[str]]
) -> list[Recording]:
    """Empty cells keep their places, or the later scans would get their neighbours' labels."""
    cells = {key: _index(key) for key in everything if _variable(key) == _variable(chosen[0])}
    cells = {key: index for key, index in cells.items() if len(index) == len(_index(chosen[0]))}
    shape = (np.max(list(cells.values()), 0) + 1).tolist()
    used = [sorted(set(axis)) for axis in zip(*map(_index, chosen), strict=True)]
    axes = [axis for axis, places in enumerate(used) if places[1:]] or [int(np.argmax(shape))]
    titles = _titles(cells, everything, axes[0], shape) if len(axes) == 1 else None
    scans = []
    for key, index in cells.items():
        if all(axis in axes or index[axis] in places for axis, places in enumerate(used)):
            grid = [(index[axis], shape[axis]) for axis in axes]
            r = Recording(path, f"{stem(path)}#{key}", everything[key], key=key, titles=titles)
            r = _as_item(r, *grid[0]) if len(grid) == 1 else replace(r, cell=grid)
            scans.append(_with_own_facts(r, _beside(key, facts)))
    return scans


def _index(key: str) -> list[int]:
    return [int(place) - 1 for group in CELL.findall(key) for place in group.split(",")]


def _titles(
    cells: dict[str, list[int]], everything: Arrays, axis: int, shape: list[int]
) -> list[str] | None:
    """The names or numbers beside the scans in a cell array such as {id, series}."""
    lines: dict[int, list[str]] = {}
    for key, index in cells.items():
        if len(shape) == 2 and everything[key].size == 1:
            lines.setdefault(index[1 - axis], []).extend(_as_text(everything[key]))
    whole = [line for line in lines.values() if len(line) == shape[axis]]
    return max(whole, key=lambda line: len(set(line)), default=None)


def _fact_in(key: str, x: np.ndarray) -> str | None:
    """Which of FACTS a variable lists, if any."""
    name = _last_name(key).lower()
    fact = name.removesuffix("s") if name in ("ids", "names") else key_of(name)
    is_list = x.ndim < 2 and (x.dtype.kind != "f" or bool((x % 1 == 0).all()))
    return fact if fact in FACTS and is_list else None


def _facts(everything: Arrays) -> dict[str, list[str]]:
    """By group and fact, as in "data/sub". The cells of a list are joined."""
    facts: dict[str, list[str]] = {}
    for key, x in everything.items():
        if (fact := _fact_in(key, x)) in ("sub", "id") and x is UNREADABLE:
            raise InputError(
                f"its identifiers, {_variable(key)}, are objects that cannot be read safely; "
                "save them as plain text or numbers"
            )
        if fact and x is not UNREADABLE:
            group = _variable(key).rpartition("/")[0]
            facts.setdefault(f"{group}/{fact}", []).extend(_as_text(x) or [""])
    return facts


def _as_text(x: np.ndarray) -> list[str]:
    items = (item.decode() if isinstance(item, bytes) else item for item in x.ravel().tolist())
    return [str(item).strip().removesuffix(".0") for item in items]


def _beside(key: str, facts: dict[str, list[str]]) -> dict[str, list[str]]:
    """The facts in the array's own group, or else at the top of the file."""
    groups = ("", _variable(key).rpartition("/")[0])
    names = [(fact, f"{group}/{fact}") for group in groups for fact in FACTS]
    return {fact: facts[name] for fact, name in names if name in facts}


def _with_facts(r: Recording, facts: dict[str, list[str]]) -> Recording:
    """A single value is about the whole array, and a list about one of its axes.

    Beside a lone table, `ids` and `names` may as well be the regions', so they only name rows.
    """
    facts = dict(facts)
    ids, names = facts.pop("id", []), facts.pop("name", [])
    ends = (r.shape[0], r.shape[-1] if ending(r.path) == ".mat" else 0) if len(r.shape) == 3 else ()
    if ids and (r.item or r.cell or len(ids) in ends or (r.key and not ids[1:] and "/" in r.key)):
        facts.setdefault("sub", ids)
    titles = next((t for t in (ids, names) if t[1:] and "sub" not in facts), r.titles)
    single = {fact: values[0] for fact, values in facts.items() if len(values) == 1}
    lists = {fact: values for fact, values in facts.items() if len(values) > 1}
    return replace(r.described_by(single), facts=lists or None, titles=titles)


def _with_own_facts(r: Recording, facts: dict[str, list[str]]) -> Recording:
    """For one of several arrays, which the lists may or may not be about."""
    r = _with_facts(r, facts)
    if r.item:
        fitting = r.titles if r.titles and len(r.titles) == r.item[1] else None
        return replace(r, titles=fitting).as_item(*r.item)
    is_cohort = len(r.shape) == 3 and not any(word.digits for word in words_in(r.key or ""))
    return r if r.cell or is_cohort else replace(r, facts=None, titles=None)
