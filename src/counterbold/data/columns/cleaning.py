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
from counterbold.errors import InputError, counted, format_names

Cells = list[str]  # empty where there is no value
Levels = Mapping[str, str]  # the description of each value, as in a BIDS dictionary
MAX_LISTED = 30  # values in one note


def as_cells(what: str, values: Iterable[object], count: int) -> Cells:
    """Convert a caller's value for each of `count` scans to text. `what` names them in errors."""
    cells = [_as_cell(value) for value in values]
    if len(cells) != count:
        raise InputError(
            f"Got {counted(count, 'scan')} but {counted(len(cells), 'value')} for {what}."
        )
    return cells


def label_cells(labels: Any, count: int) -> Cells:
    """Convert a caller's label for each of `count` scans to text.

    A one-hot row becomes the index of its column or, in a data frame, that column's name.
    """
    column_names = getattr(labels, "columns", None)
    if hasattr(labels, "toarray"):  # scikit-learn's encoders give sparse matrices
        labels = labels.toarray()
    rows = list(labels) if column_names is None else labels.to_numpy().tolist()
    if all(np.ndim(row) == 0 or len(row) == 1 for row in rows):
        return as_cells("labels", rows, count)
    classes = [_one_hot_index(row, scan) for scan, row in enumerate(rows)]
    if column_names is not None:
        classes = [column_names[index] for index in classes]
    return as_cells("labels", classes, count)


def clean_labels(
    name: str, cells: Cells, people: Sequence[str], levels: Levels, *, typed_by_hand: bool
) -> tuple[Cells, list[str]]:
    """Blank the codes for missing labels, and give each class one spelling.

    Args:
        name: What messages call the column.
        cells: The labels as written.
        people: The person of each label.
        levels: What the data's dictionary says of each label.
        typed_by_hand: Whether to merge the spellings of a word, and not only those of a number.

    Returns:
        The labels, and notes on what was changed or looks doubtful.
    """
    codes = missing_labels(name, cells, levels, people)
    labels = ["" if cell in codes else cell for cell in cells]
    if typed_by_hand:
        spelling = usual_spellings(labels, declared=levels)
    else:
        shortest_first = sorted(set(labels), key=lambda label: (len(label), label))
        spelling = commonest_spellings(shortest_first, _number_or_text)
    labels = [spelling[label] for label in labels]

    notes = []
    code_counts = Counter(cell for cell in cells if cell in codes and cell.casefold() not in BLANKS)
    if code_counts:
        entries = [f"{code!r} ({count})" for code, count in code_counts.items()]
        listing = format_names(entries, MAX_LISTED)
        remedy = "rename it, or list it under Levels" if typed_by_hand else "rename it"
        notes.append(f"In {name}, read as no label: {listing}. If one is a class, {remedy}.")
    if merged := _format_alike(spelling, spelling.__getitem__):
        notes.append(f"In {name}, read as one label: {merged}.")
    classes = sorted(set(filter(None, labels)))
    if similar := _format_alike(classes, label_key):
        notes.append(f"In {name}, read as different classes although spelt alike: {similar}.")
    if doubtful := _doubtful_classes(classes, levels):
        listing = format_names(map(repr, doubtful), MAX_LISTED)
        notes.append(f"In {name}, read as real labels: {listing}. Write n/a for a missing one.")
    return labels, notes


def clean_columns(
    columns: Mapping[str, Cells], levels: Mapping[str, Levels], user_roles: GivenRoles | None = None
) -> tuple[dict[str, Cells], list[str]]:
    """Blank the codes for missing values in each column. Return the columns, and a note if any."""
    role_of = role_by_column(user_roles)
    cleaned = {}
    columns_by_code = defaultdict(list)
    for name, cells in columns.items():
        read_as = role_of.get(name.lower(), name)
        codes = missing_codes(read_as, cells, levels.get(name, {}))
        if role_by_name(read_as) == "visit":  # any number may name a visit
            codes = {code for code in codes if exact_number(code) is None}
        cleaned[name] = ["" if cell in codes else cell for cell in cells]
        for code in sorted(code for code in codes if code.casefold() not in BLANKS):
            columns_by_code[code].append(f"{name} ({cells.count(code)})")
    if not columns_by_code:
        return cleaned, []
    listing = "; ".join(
        f"{code!r} in {format_names(names, MAX_LISTED)}" for code, names in columns_by_code.items()
    )
    return cleaned, [f"Read as missing: {listing}."]


def role_notes(
    rows: Sequence[Row],
    people: Sequence[str],
    labels: Sequence[str | None],
    names: Iterable[str],
    user_roles: GivenRoles | None = None,
) -> list[str]:
    """Write the notes that tell a user which column was given which role.

    `names` are the columns as the user wrote them; the rows have them in lower case.
    """
    roles = Roles.of(rows, people, labels, user_roles)
    spelling = {name.lower(): name for name in names}
    notes = []
    if summary := roles.describe(spelling):
        notes.append(f"Columns by role. {summary}.")
    for column, role in roles.by_column.items():
        if column not in spelling:
            continue
        name = spelling[column]
        cells = [row.get(column, "") for row in rows]
        suggested = role_by_name(column)
        is_rejected = role is None and suggested not in (user_roles or {})
        if is_rejected and suggested in ("site", "family", "motion"):
            notes.append(f"{name} is not read as the {suggested}, since its values do not fit.")
        if role in ("site", "scanner", "family"):
            merged = _format_alike(cells, group_key)
            if merged:
                notes.append(f"In {name}, read as one {role}: {merged}.")
        if role == "site":
            travellers = format_names(_people_at_several_sites(people, cells))
            if travellers:
                notes.append(f"At several sites, and read as one person each: {travellers}.")
    return notes


def _as_cell(value: Any) -> str:
    if hasattr(value, "tolist"):  # a NumPy or torch value
        value = value.tolist()
    if value is None:
        return ""
    if isinstance(value, list | tuple) and len(value) == 1:
        return _as_cell(value[0])
    text = value.decode() if isinstance(value, bytes) else str(value)
    return "" if text in ("nan", "<NA>", "NaT") else text


def _one_hot_index(row: Any, scan: int) -> int:
    values = row.tolist() if hasattr(row, "tolist") else row
    is_list = isinstance(values, list | tuple)
    if not (is_list and values.count(1) == 1 and values.count(0) == len(values) - 1):
        raise InputError(
            f"The label of scan {scan} is {values}, which is neither one value nor one-hot. "
            "Give one class or number for each scan."
        )
    return int(values.index(1))


def _number_or_text(label: str) -> Hashable:
    number = exact_number(label)
    return label if number is None else number


def _format_alike(texts: Iterable[str], key: Callable[[str], Hashable]) -> str:
    """List each set of texts that share a key, such as "'NYU' and 'nyu'"."""
    texts_by_key = defaultdict(list)
    for text in sorted(set(texts)):
        texts_by_key[key(text)].append(repr(text))
    groups = [" and ".join(group) for group in texts_by_key.values() if len(group) > 1]
    return format_names(groups, MAX_LISTED)


def _doubtful_classes(classes: Sequence[str], levels: Levels) -> list[str]:
    """Find the classes that may really be missing labels.

    If the dictionary lists the classes, these are all others. Otherwise they are words that look
    like codes or stand among numbers, and code-like numbers at either end of the range.
    """
    declared = set(map(label_key, levels))
    undeclared = [label for label in classes if label_key(label) not in declared]
    if len(classes) - len(undeclared) > 1:
        return undeclared
    numbers = {label: number for label in classes if (number := exact_number(label)) is not None}
    words = [label for label in undeclared if label not in numbers]
    if len(numbers) <= max(1, len(words)):
        return list(filter(looks_like_code, words))
    if set(numbers.values()) == {-1, 1}:
        return words
    ordered = sorted(numbers, key=numbers.__getitem__)
    outliers = []
    if numbers[ordered[0]] < 0 <= numbers[ordered[1]]:
        outliers.append(ordered[0])
    if numbers[ordered[-1]] > 2 * numbers[ordered[-2]] + 1:
        outliers.append(ordered[-1])
    return words + [label for label in outliers if label in undeclared and looks_like_code(label)]


def _people_at_several_sites(people: Sequence[str], sites: Cells) -> list[str]:
    sites_by_person = defaultdict(set)
    for person, site in zip(people, sites, strict=True):
        if site:
            sites_by_person[person].add(group_key(site))
    return sorted(person for person, visited in sites_by_person.items() if len(visited) > 1)
