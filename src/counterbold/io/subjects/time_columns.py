"""How tables write the time of a visit: ses-M012 may be 12 in a column `month`."""

import re

from counterbold.io.names.identifiers import tokens
from counterbold.io.tables.table import column_key

# Matches a `column_key`, and gives the unit.
COUNTING_COLUMN = re.compile(
    r"(?:visit|study|followup|fu)?(month|year|week|visit|wave|timepoint|time|tp|session)s?"
    r"(?:id|number|num|no|(?:since|from)(?:baseline|bl))?"
)
DURATIONS = ("month", "year", "week")
BASELINE = {"0", "bl", "baseline"}
OF_TIME = re.compile(  # in `tokens`, with spaces between them
    r"time|month|year|week|day|phase|stage|period|baseline|screening|follow"
    r"|\b(t|tp|v|m|y|w|fu) \d|\d (m|mo|y|yr|w|wk)\b|^bl$"
)


def is_about_time(*names: str) -> bool:
    return any(OF_TIME.search(" ".join(tokens(name))) for name in names)


def sessions_as_written(column: str, values: set[str], sessions: set[str]) -> dict[str, str]:
    """The column's value for each session that it writes otherwise. All are `value_key`s."""
    unit = match[1] if (match := COUNTING_COLUMN.fullmatch(column_key(column))) else ""
    written = {session: _in_unit(session, unit) for session in sessions - values}
    if len(baselines := BASELINE & values) == 1:
        is_a_time = bool(unit) or "0" not in baselines  # elsewhere, 0 may be anything
        written |= {s: min(baselines) for s in written if is_a_time and _is_start(s)}
    translated = {written.get(session, session) for session in sessions}
    shared = translated & values
    fits = shared in (translated, values) or len(shared) > 1
    # The visits 1, 2 and 3 may be the sessions T0, T1 and T2.
    may_be_shifted = unit not in DURATIONS and "0" in translated ^ values
    if not fits or may_be_shifted or len(translated) < len(sessions):
        return {}
    return {session: value for session, value in written.items() if value in values}


def _is_start(session: str) -> bool:
    return session in BASELINE or any(_in_unit(session, unit) == "0" for unit in DURATIONS)


def _in_unit(session: str, unit: str) -> str:
    """Its number, if its letters stand for the unit; else the session as it is."""
    parts = re.findall(r"\d+|\D+", session)
    if len(parts) != 2:
        return session
    letters, number = sorted(parts, key=str.isdigit)
    return number if _abbreviates(letters, unit) else session


def _abbreviates(letters: str, unit: str) -> bool:
    """As m, mo, mth and months do month."""
    in_order = ".*".join(map(re.escape, letters))
    return bool(unit and re.match(in_order, f"{unit}s"))
