"""Finding the columns of a table that are not regions: indices, times, row names and facts."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

import numpy as np

from counterbold.errors import format_names
from counterbold.io.names.identifiers import SYNONYMS, key_of
from counterbold.io.tables.table import column_key
from counterbold.io.tables.text import number

INDEX = re.compile(
    r"(time(points?|stamps?|s)?|onsets?)((in)?(s|secs?|seconds|ms|msec|min|tr))?|seconds|index|file"
    r"|subbrick|frames?(n[or]|num|number|index|id)?"
)
MAYBE_INDEX = re.compile(  # if its values agree; a region may have such a name
    r"|unnamed\d+|level\d|idx|row|t(r|s|sec|ms)?|secs?|x|scan|sample|trial|vol(ume)?s?(num(ber)?)?"
)
ROW_NAME = re.compile(
    r"|unnamed\d+|(roi|region|parcel|node|label)s?(name|id|index|label|number)?|id|index|idx|name"
)
MAYBE_PERSON = re.compile(r"p?id|(patient|person)id")
PERSON = re.compile(r"(sub|subj|subject|s|p)[-_]?\d+", re.IGNORECASE)
NOT_ABOUT_THE_MAP = {"sub", "ses", "day", "run", "site", "age", "sex", "gender", "notes", "comment"}
FACTS = {*SYNONYMS, "group", "class", "label", "diagnosis", "site", "age", "sex", "gender"}
MAYBE_REGION = ("sub", "t", "x")  # the subiculum, and abbreviations
NO_HEADER = "?"  # the name of every column of a table without a header


class _Role(Enum):
    """What a column is, if it is not a region."""

    INDEX = auto()
    MAYBE_INDEX = auto()  # by its name alone; its values decide
    ROW_NAMES = auto()
    FACT = auto()
    OTHER = auto()


DROPPED_AS = {
    _Role.INDEX: "an index or time",
    _Role.ROW_NAMES: "the rows' names",
    _Role.FACT: "facts about the scan",
    _Role.OTHER: "text or codes",
}


@dataclass(frozen=True)
class Matrix:
    """The numbers of a table, and what its header and its other columns say about them."""

    values: np.ndarray  # (rows, columns)
    columns: list[str] | None = None  # the names of the columns of `values`
    rows: list[str] | None = None  # names or numbers
    header: list[str] | None = None  # the names of all columns, the dropped ones included
    facts: dict[str, list[str]] | None = None  # of each row, such as its "sub" or "run"
    titles: list[str] | None = None  # all words that tell the rows apart, should they be maps
    timed_columns: bool = False  # the header held times
    indexed: bool = False  # a column counted the rows
    skipped_rows: int = 0  # how many rows that count leaves out
    empty_rows: list[int] | None = None  # the indices of empty rows, had they been kept
    open_ended: bool = False  # each line ends in a separator, or else in a region without values
    notes: list[str] = field(default_factory=list)  # what was guessed or dropped


def are_labels(numbers: np.ndarray) -> bool:
    """Tell whether these could be an atlas's labels: distinct whole numbers, none negative."""
    return _are_whole(numbers) and len(set(numbers.tolist())) == len(numbers)


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(len(numbers) and ((numbers >= 0) & (numbers == numbers.round())).all())


def is_counter(column: np.ndarray) -> bool:
    """Tell whether these are frame numbers or times: even steps, but for frames taken out."""
    steps = np.diff(column)
    if len(steps) < 3 or not (steps > 0).all():
        return False
    straight_line = np.linspace(column[0], column[-1], len(column))
    if len(steps) > 6 and np.ptp(column - straight_line) < 0.3 * steps.mean():
        return True  # rounded times
    multiples = steps / steps.min()
    return bool(np.abs(multiples - multiples.round()).max() < 0.02 and np.median(multiples) < 1.5)


def separate_metadata(
    values: np.ndarray, header: list[str] | None, text_columns: dict[int, list[str]]
) -> Matrix:
    """Split a table into the columns that hold data, and what the other columns say.

    Args:
        values: The whole table as (rows, columns), with NaN in columns of text.
        header: The name of every column, if the table has a header.
        text_columns: The cells of each column of text, by its index.
    """
    names = (
        [name.removesuffix(".0") for name in header] if header else [NO_HEADER] * values.shape[1]
    )
    roles = _assign_roles(values, names, text_columns)
    cells = {i: text_columns.get(i) or _as_text(values[:, i]) for i in sorted(roles)}
    fact_keys = _fact_keys(names, roles, cells, text_columns)
    impersonal = [i for i in sorted(roles) if fact_keys.get(i) != "sub"]
    counters = [
        values[:, i] for i in impersonal if roles[i] != _Role.FACT and is_counter(values[:, i])
    ]

    row_names = None
    naming_columns = [i for i in impersonal if roles[i] == _Role.ROW_NAMES]
    is_afni_dump = any(roles[i] == _Role.INDEX for i in text_columns)  # its File and Sub-brick
    if naming_columns and not is_afni_dump:
        row_names = cells[max(naming_columns, key=lambda i: (i in text_columns, i))]
    title_columns = [
        cells[i] for i in impersonal if i in text_columns and _tells_maps_apart(names[i], cells[i])
    ]
    if title_columns and row_names and row_names not in title_columns:
        title_columns.insert(0, row_names)

    data_columns = [i for i in range(len(names)) if i not in roles]
    data_names = [names[i] for i in data_columns]
    header_holds_times = _are_times(data_names)
    return Matrix(
        values=values[:, data_columns],
        columns=data_names if header and not header_holds_times else None,
        rows=row_names,
        header=header,
        facts={key: cells[i] for i, key in fact_keys.items()} or None,
        titles=[" ".join(row) for row in zip(*title_columns, strict=True)] or None,
        timed_columns=header_holds_times,
        indexed=bool(counters),
        skipped_rows=max(map(_count_skipped, counters), default=0),
        notes=_notes(names, roles | dict.fromkeys(fact_keys, _Role.FACT), header_holds_times),
    )


def _notes(names: list[str], roles: dict[int, _Role], header_holds_times: bool) -> list[str]:
    def display_name(i: int) -> str:
        return f"column {i + 1}" if names[i] in ("", NO_HEADER) else names[i]

    notes = []
    for role, meaning in DROPPED_AS.items():
        if dropped := [display_name(i) for i in sorted(roles) if roles[i] == role]:
            notes.append(
                f"Columns taken as {meaning}, and not as regions: {format_names(dropped, 20)}."
            )
    if regions := [display_name(i) for i in _roles_by_name(tuple(names)) if i not in roles]:
        notes.append(
            f"Columns kept as regions by their values, despite their names: "
            f"{format_names(regions)}."
        )
    if header_holds_times:
        notes.append("The header is taken as the times of frames.")
    return notes


def _as_text(column: np.ndarray) -> list[str]:
    return [f"{x:.15g}" if np.isfinite(x) else "" for x in column]


def _fact_keys(
    names: list[str],
    roles: dict[int, _Role],
    cells: dict[int, list[str]],
    text_columns: dict[int, list[str]],
) -> dict[int, str]:
    """Return the key, such as "sub" or "run", of each column of facts.

    Identifiers that could as well be regions' are people's only if they repeat, or if the header
    already names the regions.
    """
    keys = {i: key_of(names[i]) for i in cells if roles[i] == _Role.FACT}
    if "sub" in keys.values():
        return keys
    regions = [name for i, name in enumerate(names) if i not in roles]
    regions_are_named = bool(regions) and not re.fullmatch(r"\?|\D{0,6}[\d.]+", regions[-1])
    for i, column in cells.items():
        has_repeats = len(set(column)) < len(column)
        if _may_name_people(names[i], column, i in text_columns) and (
            regions_are_named or has_repeats
        ):
            return keys | {i: "sub"}
    return keys


def _may_name_people(name: str, cells: list[str], is_text: bool) -> bool:
    key = column_key(name)
    if MAYBE_PERSON.fullmatch(key):
        return True
    return is_text and (key in ("patient", "person") or all(map(PERSON.fullmatch, cells)))


def _tells_maps_apart(name: str, cells: list[str]) -> bool:
    is_irrelevant = key_of(name) in NOT_ABOUT_THE_MAP or INDEX.fullmatch(column_key(name))
    return len(set(cells)) > 1 and not is_irrelevant


def _assign_roles(
    values: np.ndarray, names: list[str], text_columns: dict[int, list[str]]
) -> dict[int, _Role]:
    """Return the role of each column that is not a region."""
    roles = dict.fromkeys(text_columns, _Role.OTHER)
    rises_at_first = (values[1:4] > values[: len(values[1:4])]).all(0)  # spares most the full test
    for i in np.flatnonzero(rises_at_first).tolist():
        if is_counter(values[:, i]):
            roles[i] = _Role.INDEX
    for i, role in _roles_by_name(tuple(names)).items():
        if i in text_columns:
            roles[i] = role if role in (_Role.INDEX, _Role.FACT) else _Role.OTHER
        elif _is_region(values, i, names, has_text=bool(text_columns)):
            continue
        elif confirmed := _confirm_role(role, column_key(names[i]), values[:, i]):
            roles[i] = confirmed
    for i, name in enumerate(names[:-1]):  # row names stand to the left of the first region
        may_name_rows = bool(ROW_NAME.fullmatch(column_key(name)))
        if i in text_columns:
            if may_name_rows or roles[i] == _Role.OTHER:
                roles[i] = _Role.ROW_NAMES
        elif may_name_rows and are_labels(values[:, i]) and _stands_out(values, i, name):
            roles[i] = _Role.ROW_NAMES
        elif i not in roles:
            break
    return roles


def _is_region(values: np.ndarray, i: int, names: list[str], has_text: bool) -> bool:
    """Whether a column with a name such as Age or Sub fluctuates as the regions beside it do."""
    column = values[np.isfinite(values[:, i]), i]
    rows_are_scans = has_text or _has_person_column(names)
    if rows_are_scans or len(column) < 8 or np.mean(np.diff(column) < 0) < 0.25:
        return False
    if column.min() < 0 and len(np.unique(column)) > 3:  # no time, count or age is negative
        return True
    # Whole numbers are no sign of an identifier in a table of whole numbers.
    is_whole_table = not (np.nan_to_num(values) % 1).any()
    return is_whole_table and i > 0 and column_key(names[i]) in MAYBE_REGION


def _has_person_column(names: list[str]) -> bool:
    """Sub means a person only in the first column. Elsewhere it may be the subiculum."""
    others = [name for name in names[1:] if column_key(name) not in MAYBE_REGION]
    return "sub" in map(key_of, [names[0], *others])


def _confirm_role(role: _Role, name: str, column: np.ndarray) -> _Role | None:
    """Check a name's role against the values, since Sub may be the subiculum and T a region."""
    measured = column[np.isfinite(column)]
    if role == _Role.INDEX or name == "age":
        return role
    if not measured.any() and name in MAYBE_REGION:
        return None
    if not len(measured):
        return _Role.OTHER
    if role == _Role.MAYBE_INDEX:
        return _Role.INDEX if _may_be_index(measured) else None
    if role == _Role.FACT and _are_whole(np.abs(measured)):
        return role
    return _Role.OTHER if _are_whole(measured) else None


@lru_cache(maxsize=8)  # a cohort's files share their header
def _roles_by_name(names: tuple[str, ...]) -> dict[int, _Role]:
    roles = {}
    for i, name in enumerate(names):
        if INDEX.fullmatch(column_key(name)):
            roles[i] = _Role.INDEX
        elif key_of(name) in FACTS:
            roles[i] = _Role.FACT
        elif MAYBE_PERSON.fullmatch(column_key(name)):
            roles[i] = _Role.OTHER
        elif name != NO_HEADER and MAYBE_INDEX.fullmatch(column_key(name)):
            roles[i] = _Role.MAYBE_INDEX
    return roles


def _may_be_index(column: np.ndarray) -> bool:
    """Whether these are whole numbers, or times that rise but for a few fresh starts."""
    return _are_whole(column) or bool(len(column) < 2 or np.mean(np.diff(column) > 0) >= 0.9)


def _stands_out(values: np.ndarray, i: int, name: str) -> bool:
    """Without a header, whole numbers are labels only as a count or beside other numbers."""
    rest = values[:, i + 1 :]
    beside_fractions = len(values) > 1 and np.mean(np.nan_to_num(rest) % 1 > 0) > 0.5
    return name != NO_HEADER or is_counter(values[:, i]) or bool(beside_fractions)


def _count_skipped(counter: np.ndarray) -> int:
    steps = np.diff(counter)
    return int((steps / steps.min()).round().sum()) - len(steps)


def _are_times(names: list[str]) -> bool:
    """Whether these run like 0, 0.72, 1.44 or 0, 2, 4. Labels start above 0, or count by 1."""
    are_whole = all(map(str.isdigit, names))
    if len(names) < 4 or number(names[1]) is None or (are_whole and names[0] != "0"):
        return False
    times = np.array([number(name) for name in names], float)
    return is_counter(times) and not (are_whole and np.diff(times).min() == 1)
