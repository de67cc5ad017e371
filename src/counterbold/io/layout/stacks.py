"""Cutting an array that holds many scans into its items, whatever their kind."""

from dataclasses import dataclass, replace

from counterbold.errors import InputError, format_shape
from counterbold.io.recording import Recording


@dataclass(frozen=True)
class LayoutHints:
    """What is known from outside an array about its axes."""

    axes: list[str]  # as the user named them; empty if they did not
    n_table_rows: int  # of the participants table, that could describe the array's items
    n_regions: int | None  # of the atlas
    is_only_array: bool  # of the whole cohort


def is_vector(recording: Recording) -> bool:
    """Tell whether the array has one axis, or is a single row or column."""
    shape = recording.shape
    return len(shape) == 1 or (len(shape) == 2 and 1 in shape)


def flatten(vector: Recording) -> Recording:
    """Turn a single row or column into an array with one axis."""
    row = vector if vector.shape[0] == 1 else vector.transposed()
    facts = {key: cells[0] for key, cells in (vector.facts or {}).items() if len(set(cells)) == 1}
    return replace(row, values=row.values.take(0, 0), rows=None).described_by(facts)


def count_people(recording: Recording) -> int:
    """Return how many participant identifiers are stored with the array, repeats included."""
    return len((recording.facts or {}).get("sub", ()))


def unstack(stack: Recording, axis: int) -> list[Recording]:
    """Make a recording of each item along an axis, with its own title and facts."""
    count = stack.shape[axis]
    titles = next(
        (names for names in (stack.titles, stack.rows) if names and len(names) == count), None
    )
    template = replace(stack, rows=None, titles=titles, empty_rows=None)
    items = []
    for i in range(count):
        item = replace(template, name=f"{stack.name}#{i + 1}", values=stack.values.take(i, axis))
        items.append(item.as_item(i, count))
    return items


def place_in_grid(cell: Recording, n_table_rows: int) -> Recording:
    """Make a cell of a people × runs array an item of the axis that is as long as the people."""
    assert cell.cell
    indices, sizes = zip(*cell.cell, strict=True)
    n_people = count_people(cell) or n_table_rows
    if len(sizes) == 2 and count_people(cell) == sizes[0] * sizes[1]:  # a struct array's own field
        return replace(cell.as_item(indices[0] * sizes[1] + indices[1], n_people), key=None)
    if sizes.count(n_people) != 1:
        raise InputError(
            f"nothing shows which axis of its {format_shape(sizes)} cells is people; give a "
            "participants table with a row for each person, in order"
        )
    return replace(cell.as_item(indices[sizes.index(n_people)], n_people), key=None)
