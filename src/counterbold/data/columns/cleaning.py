"""Labels and other columns about people, cleaned alike whether a table or a caller gives them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from counterbold.data.columns.missing_codes import (
    BLANKS,
    looks_like_code,
    missing_codes,
    missing_labels,
)
from counterbold.data.columns.roles import GivenRoles, Roles, Row, role_by_column, role_by_name
from counterbold.data.columns.spellings import (
    commonest_spellings,
    exact_number,
    group_key,
    label_key,
    usual_spellings,
)
from counterbold.errors import InputError, format_names

Cells = list[str]  # empty where there is no value
Levels = Mapping[str, str]  # the description of each value, as in a BIDS dictionary
MOST_LISTED = 30


def as_cells(what: str, values: Iterable[object], count: int) -> Cells:
    """A caller's value for each of `count` scans, as text."""
    cells = [_as_cell(value) for value in values]
    if len(cells) != count:
        raise InputError(f"There are {count} scans but {len(cells)} {what}.")
    return cells


def _as_cell(value: Any) -> str:
    if hasattr(value, "tolist"):  # a NumPy or torch value
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) == 1:
        return _as_cell(value[0])
    text = value.decode() if isinstance(value, bytes) else str(value)
    return "" if value is None or text in ("nan", "<NA>", "NaT") else text


def label_cells(labels: Any, count: int) -> Cells:
    """One-hot rows give their column's place, or its name in a data frame."""
    names = getattr(labels, "columns", None)
    if hasattr(labels, "toarray"):  # scikit-learn's encoders give sparse matrices
        labels = labels.toarray()
    rows = list(labels) if names is None else labels.to_numpy().tolist()
    if all(np.ndim(row) == 0 or len(row) == 1 for row in rows):
        return as_cells("labels", rows, count)
    places = [_hot_place(row, scan) for scan, row in enumerate(rows)]
    return as_cells("labels", places if names is None else [names[i] for i in places], count)


def _hot_place(row: Any, scan: int) -> int:
    values = row.tolist() if hasattr(row, "tolist") else row
    is_list = isinstance(values, list | tuple)
    if not (is_list and values.count(1) == 1 and values.count(0) == len(values) - 1):
        raise InputError(
            f"The label of scan {scan} is {values}, which is neither one value nor one-hot. "
            "Give one class or number for each scan."
        )
    return int(values.index(1))


def clean_labels(
    name: str, cells: Cells, people: Sequence[str], levels: Levels, *, typed_by_hand: bool
) -> tuple[Cells, list[str]]:
    """Without codes for missing labels and with one spelling of each class; and notes on that.

    typed_by_hand: whether spellings of one word may differ, and not only those of one number.
    """
    codes = missing_labels(name, cells, levels, people)
    counts = Counter(cell for cell in cells if cell in codes and cell.casefold() not in BLANKS)
    labels = ["" if cell in codes else cell for cell in cells]
    if typed_by_hand:
        spelling = usual_spellings(labels, declared=levels)
    else:
        shortest_first = sorted(set(labels), key=lambda label: (len(label), label))
        spelling = commonest_spellings(shortest_first, _number_or_text)
    labels = [spelling[label] for label in labels]
    classes = sorted(set(filter(None, labels)))
    notes = []
    if counts:
        listing = format_names(
            (f"{code!r} ({count})" for code, count in counts.items()), MOST_LISTED
        )
        way_out = "rename it" + (", or list it under Levels" if typed_by_hand else "")
        notes.append(f"In {name}, read as no label: {listing}. If one is a class, {way_out}.")
    if merged := _alike(spelling, spelling.__getitem__):
        notes.append(f"In {name}, read as one label: {merged}.")
    if parted := _alike(classes, label_key):
        notes.append(f"In {name}, read as different classes although spelt alike: {parted}.")
    if doubtful := _doubtful_classes(classes, levels):
        listing = format_names(map(repr, doubtful), MOST_LISTED)
        notes.append(f"In {name}, read as real labels: {listing}. Write n/a for a missing one.")
    return labels, notes


def _number_or_text(label: str) -> Hashable:
    number = exact_number(label)
    return label if number is None else number


def _alike(texts: Iterable[str], key: Callable[[str], Hashable]) -> str:
    """Such as "'NYU' and 'nyu'", for each set of texts that share a key."""
    by_key = defaultdict(list)
    for text in sorted(set(texts)):
        by_key[key(text)].append(repr(text))
    return format_names(
        (" and ".join(same) for same in by_key.values() if len(same) > 1), MOST_LISTED
    )


def _doubtful_classes(classes: Sequence[str], levels: Levels) -> list[str]:
    """Those that the dictionary lacks; without one, those like a code, and words among numbers."""
    declared = set(map(label_key, levels))
    undeclared = [label for label in classes if label_key(label) not in declared]
    if len(classes) - len(undeclared) > 1:
        return undeclared
    numbers = {label: number for label in classes if (number := exact_number(label)) is not None}
    words = [label for label in undeclared if label not in numbers]
    if len(numbers) <= max(1, len(words)):
        return list(filter(looks_like_code, words))
    ordered = sorted(numbers, key=numbers.__getitem__)
    ends = [ordered[0]] if numbers[ordered[0]] < 0 <= numbers[ordered[1]] else []
    if numbers[ordered[-1]] > 2 * numbers[ordered[-2]] + 1:
        ends.append(ordered[-1])
    codes = [label for label in ends if label in undeclared and looks_like_code(label)]
    is_plus_or_minus = set(numbers.values()) == {-1, 1}
    return words if is_plus_or_minus else words + codes


def clean_columns(
    columns: Mapping[str, Cells], levels: Mapping[str, Levels], given: GivenRoles | None = None
) -> tuple[dict[str, Cells], list[str]]:
    """Without codes for missing values; and a note on those. A visit's name is never a code."""
    cleaned, columns_of_code = {}, defaultdict(list)
    role_of = role_by_column(given)
    for name, cells in columns.items():
        read_as = role_of.get(name.lower(), name)
        codes = missing_codes(read_as, cells, levels.get(name, {}))
        if role_by_name(read_as) == "visit":
            codes = {code for code in codes if exact_number(code) is None}
        cleaned[name] = ["" if cell in codes else cell for cell in cells]
        for code in sorted(code for code in codes if code.casefold() not in BLANKS):
            columns_of_code[code].append(f"{name} ({cells.count(code)})")
    listing = "; ".join(
        f"{code!r} in {format_names(names, MOST_LISTED)}" for code, names in columns_of_code.items()
    )
    return cleaned, [f"Read as missing: {listing}."] if listing else []


def role_notes(
    rows: Sequence[Row],
    people: Sequence[str],
    labels: Sequence[str | None],
    names: Iterable[str],
    given: GivenRoles | None = None,
) -> list[str]:
    """Which column plays which part. names: as the user wrote them; the rows' are lower case."""
    roles = Roles.of(rows, people, labels, given)
    spelling = {name.lower(): name for name in names}
    notes = []
    if described := roles.describe(spelling):
        notes.append(f"Columns by role. {described}.")
    for column in filter(spelling.__contains__, roles.by_column):
        role, name = roles.by_column[column], spelling[column]
        cells = [row.get(column, "") for row in rows]
        suggested = role_by_name(column)
        is_overruled = suggested in (given or {})
        if role is None and suggested in ("site", "family", "motion") and not is_overruled:
            notes.append(f"{name} is not read as the {suggested}, since its values do not fit.")
        if role in ("site", "scanner", "family") and (merged := _alike(cells, group_key)):
            notes.append(f"In {name}, read as one {role}: {merged}.")
        if role == "site" and (travellers := _with_several(people, cells)):
            notes.append(
                f"At several sites, and read as one person each: {format_names(travellers)}."
            )
    return notes


def _with_several(people: Sequence[str], cells: Cells) -> list[str]:
    pairs = {(person, group_key(cell)) for person, cell in zip(people, cells, strict=True) if cell}
    return sorted(person for person, count in Counter(p for p, _ in pairs).items() if count > 1)
