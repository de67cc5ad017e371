"""Translates sessions into a table's way of writing time: ses-M012 may be 12 under `month`."""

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
TIME_WORD = re.compile(  # matches `tokens` with spaces between them
    r"time|month|year|week|day|phase|stage|period|baseline|screening|follow"
    r"|\b(t|tp|v|m|y|w|fu) \d|\d (m|mo|y|yr|w|wk)\b|^bl$"
)


def is_about_time(*names: str) -> bool:
    """Say whether any of the names speaks of time, as "follow-up", "T1" and "6 mo" do."""
    return any(TIME_WORD.search(" ".join(tokens(name))) for name in names)


def sessions_as_written(column: str, values: set[str], sessions: set[str]) -> dict[str, str]:
    """Map the scans' sessions to the column's values, where the two are written differently.

    Values and sessions are `value_key`s. The result is empty if they do not clearly correspond.
    """
    match = COUNTING_COLUMN.fullmatch(column_key(column))
    unit = match[1] if match else ""
    translation = {session: _without_unit(session, unit) for session in sessions - values}
    baselines = BASELINE & values
    # In a column without a unit, 0 may be anything.
    if len(baselines) == 1 and (unit or "0" not in baselines):
        translation |= dict.fromkeys(filter(_is_baseline, translation), baselines.pop())
    translated = {translation.get(session, session) for session in sessions}
    shared = translated & values
    overlap_enough = shared in (translated, values) or len(shared) > 1
    # The visits 1, 2 and 3 may be the sessions T0, T1 and T2.
    may_be_shifted = unit not in DURATIONS and "0" in translated ^ values
    merges_sessions = len(translated) < len(sessions)
    if not overlap_enough or may_be_shifted or merges_sessions:
        return {}
    return {session: value for session, value in translation.items() if value in values}


def _is_baseline(session: str) -> bool:
    return session in BASELINE or any(_without_unit(session, unit) == "0" for unit in DURATIONS)


def _without_unit(session: str, unit: str) -> str:
    """The session's number if its letters stand for the unit, and else the session as it is."""
    parts = re.findall(r"\d+|\D+", session)
    if len(parts) != 2:
        return session
    letters, number = sorted(parts, key=str.isdigit)
    return number if _abbreviates(letters, unit) else session


def _abbreviates(letters: str, unit: str) -> bool:
    """Whether the letters stand for the unit, as m, mo, mth and months do for "month"."""
    in_order = ".*".join(map(re.escape, letters))
    return bool(unit and re.match(in_order, f"{unit}s"))
