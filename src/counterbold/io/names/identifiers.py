"""Identifiers however they are spelt, and the sessions, runs and tasks that names mention."""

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
OCCASIONS: tuple[str, ...] = ("ses", "day", "run", "task")
_KEYS = {column_key(name): key for key, names in SYNONYMS.items() for name in names}

_START, _END = r"(?<![^\W_])", r"(?![^\W_])"
_COUNTED = rf"(?<![^\W\d_])(run|day|{'|'.join(SYNONYMS['ses'])})[-_ ]?(\d{{1,3}})(?!\d)"
_PHASE = rf"(?<![^\W\d_])(pre|post|baseline|follow-?up|retest){_END}"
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
    """Runs of letters and of digits, without case, leading zeros or a leading "sub"."""
    bare = re.sub(r"^(\d+)\.0$", r"\1", text.casefold())  # a spreadsheet's 50002.0
    parts = [part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", bare)]
    prefixed = parts[1:] and parts[0] in ("sub", "subj", "subject", "participant")
    return tuple(parts[1:] if prefixed else parts)


def key_of(name: str) -> str:
    """What a column or variable holds: "sub" for subject_ids, "ses" for Session, else its name."""
    key = column_key(name)
    bare = re.sub(r"(id|name|list|number|num|no)?s?$", "", key, count=1)
    return _KEYS.get(key) or _KEYS.get(bare) or key


def value_key(value: str) -> str:
    """Equal for ses-01, "Session 1" and 1."""
    words = tokens(value)
    return "".join(words[1:] if words[1:] and _KEYS.get(words[0]) in OCCASIONS else words)


def occasions_in(path: str) -> dict[str, str]:
    """The session, run and task in a name or its folders: ses-01, run2, day_2 or _pre."""
    phase = re.findall(_PHASE, path, re.IGNORECASE)[-1:]
    phases = {"ses": phase[0]} if phase else {}
    counted = {key_of(word): n for word, n in re.findall(_COUNTED, path, re.IGNORECASE)}
    counted = {"ses": counted["day"]} | counted if "day" in counted else counted
    return phases | counted | {k: v for k, v in entities(path).items() if k in OCCASIONS}


def is_phase(value: str) -> bool:
    return bool(re.fullmatch(_PHASE, value, re.IGNORECASE))


def is_numbering(names: Sequence[str]) -> bool:
    """Whether these only count, as 0, 1, 2 and map_1, map_2 do."""
    numbers = [int(found[1]) if (found := NUMBERED.fullmatch(name)) else -1 for name in names]
    return any(numbers == list(range(first, first + len(names))) for first in (0, 1))


def people_of(identifiers: Iterable[str]) -> dict[str, str]:
    """The person behind each identifier: one for sub-01, sub-1 and sub-01_ses-2."""

    def without_repeats(identifier: str) -> str:
        number = re.search(r"\d", identifier)
        later = REPEAT.search(identifier, number.end()) if number else None
        if later is None or re.search(r"\d", REPEAT.sub("", identifier[later.start() :])):
            return identifier
        return identifier[: later.start()].rstrip("-_. /")

    bare = {identifier: without_repeats(identifier) for identifier in identifiers}
    spelling = commonest_spellings(bare.values(), tokens)
    return {identifier: spelling[person] for identifier, person in bare.items()}
