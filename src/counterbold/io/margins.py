"""The columns of a table that are no regions: indices, times, row names and facts about rows."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from counterbold.io.identifiers import SYNONYMS, key_of
from counterbold.io.table import column_key
from counterbold.io.text import number

_UNIT = r"(in)?(s|secs?|seconds|ms|msec|min|tr)"
INDEX = re.compile(
    rf"(time(points?|stamps?|s)?|onsets?)({_UNIT})?|t{_UNIT}|secs?|seconds|level\d|index|idx|file"
    r"|subbrick|(frame|vol|volume)s?(n[or]|num|number|index|id)?"
)
MAYBE_INDEX = re.compile(r"|unnamed\d+|row|t|tr|x|scan|sample|trial")  # if its values agree
ROW_NAME = re.compile(r"(roi|region|parcel|node|label)s?(name|id|index|label|number)?|id|name")
FACTS = {*SYNONYMS, "group", "class", "label", "diagnosis", "site", "age", "sex", "gender"}


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray
    columns: list[str] | None = None
    rows: list[str] | None = None  # names or numbers
    header: list[str] | None = None  # of all columns
    facts: dict[str, list[str]] | None = None  # of each row, such as its "sub" or "run"
    timed_columns: bool = False  # the header held times
    indexed: bool = False  # a column counted the rows
    skipped_rows: int = 0  # that this column passes over
    empty_rows: list[int] | None = None  # their places, had they been kept
    open_ended: bool = False  # each line ends in a separator, or else in a region without values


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
    multiples = steps / steps.min()
    return bool(np.abs(multiples - multiples.round()).max() < 0.02 and np.median(multiples) < 1.5)


def without_margins(
    values: np.ndarray, header: list[str] | None, words: dict[int, list[str]]
) -> Matrix:
    """words: the cells of each column of text."""
    names = [name.removesuffix(".0") for name in header] if header else ["?"] * values.shape[1]
    roles = _roles(values, names, words)
    kept = [i for i in range(len(names)) if i not in roles]

    def cells(i: int) -> list[str]:
        return words.get(i) or [f"{x:.15g}" if np.isfinite(x) else "" for x in values[:, i]]

    def having(role: str) -> list[int]:
        return [i for i in sorted(roles) if roles[i] == role]

    counters = [values[:, i] for i in having("index") + having("rows") if is_counter(values[:, i])]
    naming = [i for i in having("rows") if i in words] or having("rows")
    is_dump = any(i in words for i in having("index"))  # AFNI's File and Sub-brick
    timed = _are_times([names[i] for i in kept])
    return Matrix(
        values[:, kept],
        None if timed else header and [names[i] for i in kept],
        cells(naming[-1]) if naming and not is_dump else None,
        header,
        {key_of(names[i]): cells(i) for i in having("fact")} or None,
        timed_columns=timed,
        indexed=bool(counters),
        skipped_rows=max(map(_skipped, counters), default=0),
    )


def _roles(values: np.ndarray, names: list[str], words: dict[int, list[str]]) -> dict[int, str]:
    """For each column that is no region: "index", "rows" (their names), "fact" or "other"."""
    roles = dict.fromkeys(words, "other")
    rising = np.flatnonzero((values[1:4] > values[: len(values[1:4])]).all(0)).tolist()
    roles |= {i: "index" for i in rising if is_counter(values[:, i])}
    for i, role in _named_roles(tuple(names)).items():
        if role != "maybe index":
            roles[i] = role
        elif i not in words and np.isnan(values[:, i]).all():
            roles[i] = "other"
        elif i not in words and _counts(values[:, i]):
            roles[i] = "index"
    for i, name in enumerate(names[:-1]):  # the margin on the left
        key = column_key(name)
        unnamed = not key or key.startswith("unnamed") or bool(ROW_NAME.fullmatch(key))
        if i in words:
            roles[i] = "rows" if unnamed or roles[i] == "other" else roles[i]
        elif unnamed and are_labels(values[:, i]) and _stands_out(values, i, name):
            roles[i] = "rows"
        elif i not in roles:
            break
    return roles


@lru_cache(maxsize=8)  # a cohort's files share their header
def _named_roles(names: tuple[str, ...]) -> dict[int, str]:
    roles = {}
    for i, name in enumerate(names):
        if INDEX.fullmatch(column_key(name)):
            roles[i] = "index"
        elif key_of(name) in FACTS:
            roles[i] = "fact"
        elif name != "?" and MAYBE_INDEX.fullmatch(column_key(name)):
            roles[i] = "maybe index"
    return roles


def _counts(column: np.ndarray) -> bool:
    """Whole numbers, or times that rise but for a few fresh starts."""
    return _are_whole(column) or bool(len(column) < 2 or np.mean(np.diff(column) > 0) >= 0.9)


def _stands_out(values: np.ndarray, i: int, name: str) -> bool:
    """Without a header, whole numbers are labels only as a count or beside other numbers."""
    rest = values[:, i + 1 :]
    beside_fractions = len(values) > 1 and np.mean(np.nan_to_num(rest % 1) > 0) > 0.5
    return name != "?" or is_counter(values[:, i]) or bool(beside_fractions)


def _skipped(counter: np.ndarray) -> int:
    steps = np.diff(counter)
    return int((steps / steps.min()).round().sum()) - len(steps)


def _are_times(names: list[str]) -> bool:
    """Such as 0, 0.72, 1.44 or 0, 2, 4; labels are whole, and none of them is 0."""
    if len(names) < 4 or not (step := number(names[1])) or (step == 1 and names[0] == "0"):
        return False
    if names[0] != "0" and all(map(str.isdigit, names)):
        return False
    return is_counter(np.array([number(name) for name in names], float))
