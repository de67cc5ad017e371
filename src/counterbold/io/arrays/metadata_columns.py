"""The columns of a table that are no regions: indices, times, row names and facts about rows."""

import re
from dataclasses import dataclass, field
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
DROPPED_AS = {
    "index": "an index or time",
    "rows": "the rows' names",
    "fact": "facts about the scan",
    "other": "text or codes",
}


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray
    columns: list[str] | None = None
    rows: list[str] | None = None  # names or numbers
    header: list[str] | None = None  # of all columns
    facts: dict[str, list[str]] | None = None  # of each row, such as its "sub" or "run"
    titles: list[str] | None = None  # all words that tell the rows apart, should they be maps
    timed_columns: bool = False  # the header held times
    indexed: bool = False  # a column counted the rows
    skipped_rows: int = 0  # that this column passes over
    empty_rows: list[int] | None = None  # their places, had they been kept
    open_ended: bool = False  # each line ends in a separator, or else in a region without values
    notes: list[str] = field(default_factory=list)  # what was guessed or dropped


def are_labels(numbers: np.ndarray) -> bool:
    """Distinct whole numbers."""
    return _are_whole(numbers) and len(set(numbers.tolist())) == len(numbers)


def _are_whole(numbers: np.ndarray) -> bool:
    return bool(len(numbers) and ((numbers >= 0) & (numbers == numbers.round())).all())


def is_counter(column: np.ndarray) -> bool:
    """Frame numbers or times: even steps, except where frames were taken out."""
    steps = np.diff(column)
    if len(steps) < 3 or not (steps > 0).all():
        return False
    if (
        len(steps) > 6
        and np.ptp(column - np.linspace(column[0], column[-1], len(column))) < 0.3 * steps.mean()
    ):
        return True  # rounded times
    multiples = steps / steps.min()
    return bool(np.abs(multiples - multiples.round()).max() < 0.02 and np.median(multiples) < 1.5)


def without_margins(
    values: np.ndarray, header: list[str] | None, words: dict[int, list[str]]
) -> Matrix:
    """words: the cells of each column of text."""
    names = [name.removesuffix(".0") for name in header] if header else ["?"] * values.shape[1]
    roles = _roles(values, names, words)
    kept = [i for i in range(len(names)) if i not in roles]
    cells = {i: words.get(i) or _as_text(values[:, i]) for i in sorted(roles)}
    facts = _facts(names, roles, cells, words)
    others = {i: role for i, role in roles.items() if facts.get(i) != "sub"}
    counters = [values[:, i] for i in others if roles[i] != "fact" and is_counter(values[:, i])]
    naming = sorted((i in words, i) for i in others if roles[i] == "rows")
    is_dump = any(roles[i] == "index" for i in words)  # AFNI's File and Sub-brick
    rows = cells[naming[-1][1]] if naming and not is_dump else None
    telling = [
        words[i] for i in sorted(others) if i in words and _tells_maps_apart(names[i], words[i])
    ]
    if telling and rows and rows not in telling:
        telling.insert(0, rows)
    timed = _are_times([names[i] for i in kept])
    return Matrix(
        values[:, kept],
        None if timed else header and [names[i] for i in kept],
        rows,
        header,
        {key: cells[i] for i, key in facts.items()} or None,
        [" ".join(row) for row in zip(*telling, strict=True)] or None,
        timed_columns=timed,
        indexed=bool(counters),
        skipped_rows=max(map(_skipped, counters), default=0),
        notes=_notes(names, roles | dict.fromkeys(facts, "fact"), timed),
    )


def _notes(names: list[str], roles: dict[int, str], timed: bool) -> list[str]:
    def called(i: int) -> str:
        return f"column {i + 1}" if names[i] in ("", "?") else names[i]

    notes = []
    for role, meaning in DROPPED_AS.items():
        if dropped := [called(i) for i in sorted(roles) if roles[i] == role]:
            notes.append(
                f"Columns taken as {meaning}, and not as regions: {format_names(dropped, 20)}."
            )
    if kept := [called(i) for i in _named_roles(tuple(names)) if i not in roles]:
        notes.append(
            f"Columns kept as regions by their values, despite their names: {format_names(kept)}."
        )
    if timed:
        notes.append("The header is taken as the times of frames.")
    return notes


def _as_text(column: np.ndarray) -> list[str]:
    return [f"{x:.15g}" if np.isfinite(x) else "" for x in column]


def _facts(
    names: list[str],
    roles: dict[int, str],
    cells: dict[int, list[str]],
    words: dict[int, list[str]],
) -> dict[int, str]:
    """The key of each column of facts. Identifiers that could be regions' are people's only if
    they repeat, or if the header names the regions."""
    facts = {i: key_of(names[i]) for i in cells if roles[i] == "fact"}
    regions = [name for i, name in enumerate(names) if i not in roles]
    are_named = bool(regions) and not re.fullmatch(r"\?|\D{0,6}[\d.]+", regions[-1])
    for i, column in cells.items():
        key = column_key(names[i])
        by_text = i in words and (
            key in ("patient", "person") or all(map(PERSON.fullmatch, column))
        )
        if (MAYBE_PERSON.fullmatch(key) or by_text) and "sub" not in facts.values():
            facts |= {i: "sub"} if are_named or len(set(column)) < len(column) else {}
    return facts


def _tells_maps_apart(name: str, cells: list[str]) -> bool:
    is_aside = key_of(name) in NOT_ABOUT_THE_MAP or INDEX.fullmatch(column_key(name))
    return len(set(cells)) > 1 and not is_aside


def _roles(values: np.ndarray, names: list[str], words: dict[int, list[str]]) -> dict[int, str]:
    """For each column that is no region: "index", "rows" (their names), "fact" or "other"."""
    roles = dict.fromkeys(words, "other")
    rising = np.flatnonzero((values[1:4] > values[: len(values[1:4])]).all(0)).tolist()
    roles |= {i: "index" for i in rising if is_counter(values[:, i])}
    for i, role in _named_roles(tuple(names)).items():
        if i in words:
            roles[i] = role if role in ("index", "fact") else "other"
        elif _is_region(values, i, names, words):
            continue
        elif confirmed := _confirmed(role, column_key(names[i]), values[:, i]):
            roles[i] = confirmed
    for i, name in enumerate(names[:-1]):  # the margin on the left
        names_rows = bool(ROW_NAME.fullmatch(column_key(name)))
        if i in words:
            roles[i] = "rows" if names_rows or roles[i] == "other" else roles[i]
        elif names_rows and are_labels(values[:, i]) and _stands_out(values, i, name):
            roles[i] = "rows"
        elif i not in roles:
            break
    return roles


def _is_region(values: np.ndarray, i: int, names: list[str], words: dict[int, list[str]]) -> bool:
    """Whether a column with a name such as Age or Sub fluctuates as the regions beside it do."""
    column = values[np.isfinite(values[:, i]), i]
    rows_are_scans = bool(words) or "sub" in (key_of(names[0]), *map(_sure_key, names))
    if rows_are_scans or len(column) < 8 or np.mean(np.diff(column) < 0) < 0.25:
        return False
    if column.min() < 0 and len(np.unique(column)) > 3:  # no time, count or age is negative
        return True
    # Whole numbers are no sign of an identifier in a table of whole numbers.
    is_whole_table = not (np.nan_to_num(values) % 1).any()
    return is_whole_table and i > 0 and column_key(names[i]) in MAYBE_REGION


def _sure_key(name: str) -> str:
    return "" if column_key(name) in MAYBE_REGION else key_of(name)


def _confirmed(role: str, name: str, column: np.ndarray) -> str | None:
    """Sub may be the subiculum and T a region: their numbers must suit the role too."""
    known = column[np.isfinite(column)]
    if role == "index" or name == "age":
        return role
    if not known.any() and name in MAYBE_REGION:
        return None
    if role == "maybe index" and len(known):
        return "index" if _counts(known) else None
    if role == "fact" and _are_whole(np.abs(known)):
        return role
    return "other" if not len(known) or _are_whole(known) else None


@lru_cache(maxsize=8)  # a cohort's files share their header
def _named_roles(names: tuple[str, ...]) -> dict[int, str]:
    roles = {}
    for i, name in enumerate(names):
        if INDEX.fullmatch(column_key(name)):
            roles[i] = "index"
        elif key_of(name) in FACTS:
            roles[i] = "fact"
        elif MAYBE_PERSON.fullmatch(column_key(name)):
            roles[i] = "other"
        elif name != "?" and MAYBE_INDEX.fullmatch(column_key(name)):
            roles[i] = "maybe index"
    return roles


def _counts(column: np.ndarray) -> bool:
    """Whole numbers, or times that rise but for a few fresh starts."""
    return _are_whole(column) or bool(len(column) < 2 or np.mean(np.diff(column) > 0) >= 0.9)


def _stands_out(values: np.ndarray, i: int, name: str) -> bool:
    """Without a header, whole numbers are labels only as a count or beside other numbers."""
    rest = values[:, i + 1 :]
    beside_fractions = len(values) > 1 and np.mean(np.nan_to_num(rest) % 1 > 0) > 0.5
    return name != "?" or is_counter(values[:, i]) or bool(beside_fractions)


def _skipped(counter: np.ndarray) -> int:
    steps = np.diff(counter)
    return int((steps / steps.min()).round().sum()) - len(steps)


def _are_times(names: list[str]) -> bool:
    """Such as 0, 0.72, 1.44 or 0, 2, 4; labels are whole, and start above 0 or count by 1."""
    are_whole = all(map(str.isdigit, names))
    if len(names) < 4 or number(names[1]) is None or (are_whole and names[0] != "0"):
        return False
    times = np.array([number(name) for name in names], float)
    return is_counter(times) and not (are_whole and np.diff(times).min() == 1)
