"""Compares identifiers however they are spelt, and finds sessions, runs and tasks in names."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from counterbold.data.columns.spellings import commonest_spellings
from counterbold.io.names.bids import entities
from counterbold.io.tables.table import column_key

PERSON_COLUMNS = (
    "participant_id",
    "participant",
    "subject_id",
    "sub_id",
    "subj_id",
    "subject",
    "sub",
    "subj",
    "eid",
    "src_subject_id",
    "subjectkey",
    "ptid",
)
ID_COLUMNS = (*PERSON_COLUMNS, "id", "file_id")
SYNONYMS = {
    "sub": PERSON_COLUMNS,
    "ses": ("ses", "session", "sess", "visit", "wave"),
    "day": ("day",),
    "run": ("run",),
    "task": ("task",),
    "condition": ("condition", "cond", "trial_type"),
}
# What tells one of a person's scans from another.
OCCASIONS: tuple[str, ...] = ("ses", "day", "run", "task")
_KEYS = {column_key(name): key for key, names in SYNONYMS.items() for name in names}

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"
_COUNTED = rf"(?<![^\W\d_])(run|day|{'|'.join(SYNONYMS['ses'])})[-_ ]?(\d{{1,3}})(?!\d)"
_PHASE = rf"(?<![^\W\d_])(pre|post|baseline|follow-?up|retest){_END}"
# A part of a name that tells a person's scans apart, such as ses-1, run2, pre, rest1 or LR.
REPEAT = re.compile(
    rf"{_START}(?:ses|run|task|acq|dir)-[^\W_]+|{_COUNTED}|{_PHASE}"
    rf"|(?<![^\W\d_])rest\d?\d?{_END}|{_START}(?:lr|rl|ap|pa){_END}",
    re.IGNORECASE,
)
NUMBERED = re.compile(
    r"(?:map|beta|con|cope|trial|row|item|img|vol|scan|data(?:set)?|ts|v|x)?[-_ ]?(\d+)",
    re.IGNORECASE,
)

Tokens = tuple[str, ...]


@lru_cache(maxsize=1 << 16)
def tokens(text: str) -> Tokens:
    """Split a text into its runs of letters and of digits, so that spellings can be compared.

    Letter case, leading zeros and a leading "sub" are dropped: "sub-P007" gives ("p", "7").
    """
    text = re.sub(r"^(\d+)\.0$", r"\1", text.casefold())  # a spreadsheet's 50002.0
    parts = [part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", text)]
    if len(parts) > 1 and parts[0] in ("sub", "subj", "subject", "participant"):
        return tuple(parts[1:])
    return tuple(parts)


def key_of(name: str) -> str:
    """Say what a column or variable holds: "sub" for subject_ids, and "ses" for Session.

    A name that is not among the `SYNONYMS` gives its own `column_key`.
    """
    key = column_key(name)
    without_suffix = re.sub(r"(id|name|list|number|num|no)?s?$", "", key, count=1)
    return _KEYS.get(key) or _KEYS.get(without_suffix) or key


def value_key(value: str) -> str:
    """Return a key that is equal for all spellings of a value, such as ses-01, Session 1 and 1."""
    words = tokens(value)
    if len(words) > 1 and _KEYS.get(words[0]) in OCCASIONS:
        words = words[1:]
    return "".join(words)


def occasions_in(path: str) -> dict[str, str]:
    """Return the session, day, run and task that a path gives, as in ses-01, run2 or _pre."""
    occasions = {}
    if phases := re.findall(_PHASE, path, re.IGNORECASE):
        occasions["ses"] = phases[-1]
    numbers = {key_of(word): number for word, number in re.findall(_COUNTED, path, re.IGNORECASE)}
    if "day" in numbers:
        occasions["ses"] = numbers["day"]
    from_bids = {key: value for key, value in entities(path).items() if key in OCCASIONS}
    return occasions | numbers | from_bids


def is_phase(value: str) -> bool:
    """Say whether the value is a phase of a study, such as "pre", "baseline" or "follow-up"."""
    return bool(re.fullmatch(_PHASE, value, re.IGNORECASE))


def is_numbering(names: Sequence[str]) -> bool:
    """Say whether the names only count up from 0 or 1, as map_1, map_2 and map_3 do."""
    numbers = [int(match[1]) if match else None for match in map(NUMBERED.fullmatch, names)]
    return any(numbers == list(range(first, first + len(names))) for first in (0, 1))


def people_of(identifiers: Iterable[str]) -> dict[str, str]:
    """Map each identifier to its person, who is the same for sub-01, sub-1 and sub-01_ses-2."""
    people = {identifier: without_occasion(identifier) for identifier in identifiers}
    spelling = commonest_spellings(people.values(), tokens)
    return {identifier: spelling[person] for identifier, person in people.items()}


def without_occasion(identifier: str) -> str:
    """Cut a session, run or task from the end of an identifier, unless another number follows."""
    first_digit = re.search(r"\d", identifier)
    occasion = REPEAT.search(identifier, first_digit.end()) if first_digit else None
    if occasion is None:
        return identifier
    remainder = REPEAT.sub("", identifier[occasion.start() :])
    if re.search(r"\d", remainder):
        return identifier
    return identifier[: occasion.start()].rstrip("-_. /")
