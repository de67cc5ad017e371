"""Finds the column of a participants table that gives each row's visit, whatever its name."""

import re
from collections import defaultdict
from collections.abc import Sequence

from counterbold.errors import InputError, format_names
from counterbold.io.names.identifiers import OCCASIONS, value_key
from counterbold.io.names.people import WORD
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.participants import Participants
from counterbold.io.subjects.shared_identifiers import require_same_people
from counterbold.io.subjects.time_columns import is_about_time, sessions_as_written

# In a crossover, such a column holds a session's name and is about all of the person's sessions.
ABOUT_THE_ORDER = re.compile(r"first|second|last|order|sequence", re.IGNORECASE)
# As in drug_session, which says at which of a person's sessions something happened.
ABOUT_ONE_SESSION = re.compile(r"drug|placebo|active|sham|treatment|anat|t1", re.IGNORECASE)
FRACTION = re.compile(r"-?\d*[.,]\d\d+")  # a measurement, which is not worth searching


def find_visit_column(
    participants: Participants, addresses: Addresses, recordings: Sequence[Recording]
) -> str | None:
    """In a table without a column `session`, find the one whose values the scans' names have."""
    table = participants.table
    sessions = sessions_of(recordings, addresses)
    visit_columns = _columns_named_as_visits(participants)
    if not sessions:
        if visit_columns:
            return visit_columns[0]
        return _column_of_words_in_names(participants, addresses, recordings)
    keys = set(map(value_key, sessions))
    fitting = [
        column
        for column in _candidates(participants)
        if _holds_sessions(participants, column, keys)
    ]
    fitting = [column for column in fitting if column in visit_columns] or fitting
    distinct_contents = {tuple(map(value_key, table.cells(column))) for column in fitting}
    if len(distinct_contents) > 1:
        raise InputError(
            f"In {participants.path}, each of {format_names(fitting)} may be the scans' session; "
            "call the right column 'session'."
        )
    if fitting:
        return fitting[0]
    if visit_columns and _anyone_has_several_sessions(participants, addresses, recordings):
        column = visit_columns[0]
        visits = sorted(set(filter(None, table.cells(column))))
        raise InputError(
            f"{participants.path} has the visits {format_names(visits, 3)} in {column}, and the "
            f"scans have the sessions {format_names(sorted(sessions), 3)}. Add a column 'session' "
            f"with the scans' names for them, or remove {column} if a row holds for all of a "
            "person's sessions."
        )
    return None


def sessions_of(recordings: Sequence[Recording], addresses: Addresses) -> set[str]:
    """Return the sessions that the scans' names or files give."""
    return {addresses.facts(recording).get("ses", "") for recording in recordings} - {""}


def _columns_named_as_visits(participants: Participants) -> list[str]:
    columns = participants.roles.columns("visit")
    return [column for column in columns if not ABOUT_ONE_SESSION.search(column)]


def _candidates(participants: Participants) -> list[str]:
    """The columns that have no other meaning, and hold no measurements."""
    table = participants.table
    taken = {participants.identifier, participants.file_column}
    taken.update(map(participants.rows.columns.get, OCCASIONS))
    taken.update(participants.roles.columns("family", "motion", "age", "sex"))
    return [
        column
        for column in filter(None, table.columns)
        if column not in taken
        and not ABOUT_THE_ORDER.search(column)
        and not any(FRACTION.fullmatch(row[column]) for row in table.rows)
    ]


def _holds_sessions(participants: Participants, column: str, sessions: set[str]) -> bool:
    """Names of times speak for themselves, but 1 and 2, or drug and placebo, may be anything."""
    values = participants.rows.keys_in(column)
    if sessions_as_written(column, values, sessions):
        return True
    shared = values & sessions
    is_label = column == participants.label
    is_named_as_visit = column in _columns_named_as_visits(participants)
    if words := list(filter(_is_word, shared)):
        if is_label or column in participants.roles.columns("site"):
            return _tells_rows_apart(participants, column)
        return is_named_as_visit or _anyone_has_several_rows(participants) or is_about_time(*words)
    if not shared or shared not in (values, sessions):  # 0 and 1 are not the sessions 1 and 2
        return False
    return is_named_as_visit or (not is_label and _tells_rows_apart(participants, column))


def _tells_rows_apart(participants: Participants, column: str) -> bool:
    """Whether people have several rows, which differ in this column wherever nothing else does."""
    occasion_columns = list(filter(None, map(participants.rows.columns.get, OCCASIONS)))
    cells_by_occasion = defaultdict(list)
    for person, row in zip(participants.row_people, participants.table.rows, strict=True):
        occasion = tuple(row[name] for name in occasion_columns)
        cells_by_occasion[person, occasion].append(value_key(row[column]))
    repeated = [cells for cells in cells_by_occasion.values() if len(cells) > 1]
    return bool(repeated) and all(len(set(cells)) == len(cells) for cells in repeated)


def _column_of_words_in_names(
    participants: Participants, addresses: Addresses, recordings: Sequence[Recording]
) -> str | None:
    """For names such as P01_placebo and P01_drug, where the table has a row for each."""
    if not _anyone_has_several_rows(participants):
        return None
    if any(recording.item for recording in recordings):
        return None
    words_by_scan = [
        set(map(value_key, WORD.findall(addresses.of(recording)))) for recording in recordings
    ]
    for column in _candidates(participants):
        values = set(filter(_is_word, participants.rows.keys_in(column)))
        is_in_every_name = all(len(values & words) == 1 for words in words_by_scan)
        is_site = column in participants.roles.columns("site")
        if is_in_every_name and not is_site and _tells_rows_apart(participants, column):
            require_same_people(participants, column)
            return column
    return None


def _is_word(value: str) -> bool:
    return len(value) > 1 and not value.isdigit()


def _anyone_has_several_rows(participants: Participants) -> bool:
    return len(set(participants.row_people)) < len(participants.row_people)


def _anyone_has_several_sessions(
    participants: Participants, addresses: Addresses, recordings: Sequence[Recording]
) -> bool:
    """Scans whose rows are chosen by a `file` column do not count."""
    listed = participants.match_files({recording.path for recording in recordings}, addresses.root)
    sessions_by_person = defaultdict(set)
    for recording in recordings:
        if listed.rows(recording.path):
            continue
        if person := addresses.identifier_of(recording, participants.rows.people):
            sessions_by_person[person].add(value_key(addresses.facts(recording).get("ses", "")))
    return any(len(sessions) > 1 for sessions in sessions_by_person.values())
