"""Cutting a 3D stack or a long table into single time series."""

from collections import defaultdict
from dataclasses import replace
from itertools import groupby

from counterbold.errors import InputError, counted, format_shape
from counterbold.io.arrays.connectivity import refuse_connectivity
from counterbold.io.layout.stacks import LayoutHints, count_people, is_vector, unstack
from counterbold.io.names.bids import ending
from counterbold.io.names.identifiers import OCCASIONS
from counterbold.io.recording import FRAMES_FIRST, Recording

ORDINALS = ("first", "second", "third")


def split_series(recording: Recording, hints: LayoutHints) -> list[Recording]:
    """Return the 2D series that an array holds. Their frames may still be on either axis."""
    refuse_connectivity(recording, "a time series")
    shape = recording.shape
    if len(shape) == 3:
        scans = _split_stack(recording, hints)
    elif len(shape) != 2 or is_vector(recording):
        raise InputError(f"its shape is {format_shape(shape)}, not that of a series or a stack")
    elif recording.facts and not recording.cell:
        scans = _split_long_table(recording)
    else:
        scans = [recording]
    if len(scans) > 1:
        refuse_connectivity(scans[0], "a time series")
    return scans


def _split_stack(stack: Recording, hints: LayoutHints) -> list[Recording]:
    if "scans" in hints.axes:
        return unstack(stack, hints.axes.index("scans"))
    n_people = count_people(stack) or hints.n_table_rows
    if stack.shape.count(n_people) == 1 or stack.shape[0] == n_people:
        axis = stack.shape.index(n_people)
        note = f"A stack's scans are taken from its {ORDINALS[axis]} axis, by the number of people"
        return unstack(stack.with_notes(f"{note} (--layout)."), axis)
    if ending(stack.path) == ".mat":  # MATLAB's users stack along any axis
        raise InputError(
            f"it is a stack of {format_shape(stack.shape)}; name its axes, as in --layout "
            "frames,regions,scans"
        )
    return unstack(stack.with_notes("A stack's scans are taken from its first axis (--layout)."), 0)


def _split_long_table(table: Recording) -> list[Recording]:
    """Make a scan for each person, session, run and task that the table's rows name."""
    facts = table.facts or {}
    n_rows = table.shape[0]
    if count_people(table) not in (0, n_rows):
        raise InputError(
            f"it lists {counted(count_people(table), 'person', 'people')} for "
            f"{counted(n_rows, 'row')}"
        )
    keys = [key for key in ("sub", *OCCASIONS) if len(facts.get(key, ())) == n_rows]
    if "task" in keys and len(set(facts["task"])) > 1 and not _tasks_are_runs(facts):
        keys.remove("task")
    rows_by_run = defaultdict(list)
    for row, run in enumerate(zip(*(facts[key] for key in keys), strict=True)):
        rows_by_run[run].append(row)
    table = replace(table, facts=None, layout=FRAMES_FIRST if keys else table.layout)
    if len(rows_by_run) < 2:
        return [table.described_by({key: facts[key][0] for key in keys})]
    if len(rows_by_run) == n_rows:
        raise InputError("it has one row for each person or run, so it is no time series")
    if "sub" in keys and "" in facts["sub"]:
        raise InputError(f"row {facts['sub'].index('') + 1} of its data has no participant")
    table = table.with_notes(f"A long table is cut into a scan for each: {', '.join(keys)}.")
    return [
        _take_run(table, dict(zip(keys, run, strict=True)), rows)
        for run, rows in rows_by_run.items()
    ]


def _tasks_are_runs(facts: dict[str, list[str]]) -> bool:
    """Tasks are the blocks of one run, unless each of several people does each in one stretch."""
    people = facts.get("sub", [])
    stretches = [pair for pair, _ in groupby(zip(people, facts["task"], strict=False))]
    return len(set(people)) > 1 and len(set(stretches)) == len(stretches)


def _take_run(table: Recording, facts: dict[str, str], rows: list[int]) -> Recording:
    key = "_".join(
        value if fact == "sub" or value.startswith(fact) else f"{fact}-{value}"
        for fact, value in facts.items()
    )
    run = replace(table, name=f"{table.name}#{key}", key=key, values=table.values.take(rows, 0))
    return replace(run.described_by(facts), rows=None, titles=None, empty_rows=None)
