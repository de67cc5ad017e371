"""The column of a participants table that gives each row's visit, whatever it is called."""

import re
from collections import defaultdict
from collections.abc import Sequence

from counterbold.errors import InputError, format_names
from counterbold.io.names.identifiers import OCCASIONS, value_key
from counterbold.io.names.people import WORD
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.namesakes import require_same_people
from counterbold.io.subjects.participants import Participants
from counterbold.io.subjects.time_columns import is_about_time, sessions_as_written

# In a crossover, such a column holds a session's name and is about all of the person's sessions.
ABOUT_THE_ORDER = re.compile(r"first|second|last|order|sequence", re.IGNORECASE)
# As in drug_session, which says at which of a person's sessions something happened.
ABOUT_ONE_SESSION = re.compile(r"drug|placebo|active|sham|treatment|anat|t1", re.IGNORECASE)
FRACTION = re.compile(r"-?\d*[.,]\d\d+")  # a measurement, which is not worth searching


def visit_column(
    people: Participants, addresses: Addresses, recordings: Sequence[Recording]
) -> str | None:
    """For a table without a column `session`: the one whose values the scans' names have."""
    sessions = sessions_of(recordings, addresses)
    named = _named_as_visits(people)
    if not sessions:
        return named[0] if named else _column_of_words(people, addresses, recordings)
    keys = set(map(value_key, sessions))
    fitting = [column for column in _candidates(people) if _holds_sessions(people, column, keys)]
    fitting = [column for column in fitting if column in named] or fitting
    if len({tuple(map(value_key, people.table.cells(column))) for column in fitting}) > 1:
        raise InputError(
            f"In {people.path}, each of {format_names(fitting)} may be the scans' session; call "
            "the right column 'session'."
        )
    if named and not fitting and _anyone_returns(people, addresses, recordings):
        visits = sorted(set(filter(None, people.table.cells(named[0]))))
        raise InputError(
            f"{people.path} has the visits {format_names(visits, 3)} in {named[0]}, and the scans "
            f"have the sessions {format_names(sorted(sessions), 3)}. Add a column 'session' with "
            f"the scans' names for them, or remove {named[0]} if a row holds for all of a person's "
            "sessions."
        )
    return fitting[0] if fitting else None


def sessions_of(recordings: Sequence[Recording], addresses: Addresses) -> set[str]:
    return {addresses.facts(r).get("ses", "") for r in recordings} - {""}


def _named_as_visits(people: Participants) -> list[str]:
    columns = people.roles.columns("visit")
    return [column for column in columns if not ABOUT_ONE_SESSION.search(column)]


def _candidates(people: Participants) -> list[str]:
    taken = {people.identifier, people.file, *map(people.rows.columns.get, OCCASIONS)}
    taken.update(people.roles.columns("family", "motion", "age", "sex"))
    columns = [column for column in people.table.columns if column and column not in taken]
    return [
        column
        for column in columns
        if not ABOUT_THE_ORDER.search(column)
        and not any(FRACTION.fullmatch(row[column]) for row in people.table.rows)
    ]


def _holds_sessions(people: Participants, column: str, sessions: set[str]) -> bool:
    """Names of times speak for themselves, but 1 and 2, or drug and placebo, may be anything."""
    values = people.rows.keys_in(column)
    if sessions_as_written(column, values, sessions):
        return True
    shared = values & sessions
    is_named = column in _named_as_visits(people)
    if words := [value for value in shared if len(value) > 1 and not value.isdigit()]:
        if column == people.label or column in people.roles.columns("site"):
            return _tells_rows_apart(people, column)
        has_repeated_people = len(set(people.owners)) < len(people.owners)
        return is_named or has_repeated_people or is_about_time(*words)
    if not (shared and shared in (values, sessions)):  # 0 and 1 are not the sessions 1 and 2
        return False
    return is_named or (column != people.label and _tells_rows_apart(people, column))


def _tells_rows_apart(people: Participants, column: str) -> bool:
    """Whether people have several rows, which differ in this column wherever nothing else does."""
    occasions = list(filter(None, map(people.rows.columns.get, OCCASIONS)))
    values = defaultdict(list)
    for person, row in zip(people.owners, people.table.rows, strict=True):
        values[person, *(row[occasion] for occasion in occasions)].append(value_key(row[column]))
    repeated = [cells for cells in values.values() if len(cells) > 1]
    return bool(repeated) and all(len(set(cells)) == len(cells) for cells in repeated)


def _column_of_words(
    people: Participants, addresses: Addresses, recordings: Sequence[Recording]
) -> str | None:
    """For names such as P01_placebo and P01_drug, where the table has a row for each."""
    if len(set(people.owners)) == len(people.owners) or any(r.item for r in recordings):
        return None
    words = [set(map(value_key, WORD.findall(addresses.of(r)))) for r in recordings]
    for column in _candidates(people):
        values = {key for key in people.rows.keys_in(column) if key[1:] and not key.isdigit()}
        is_in_names = all(len(values & name) == 1 for name in words)
        is_site = column in people.roles.columns("site")
        if is_in_names and not is_site and _tells_rows_apart(people, column):
            require_same_people(people, column)
            return column
    return None


def _anyone_returns(
    people: Participants, addresses: Addresses, recordings: Sequence[Recording]
) -> bool:
    """Whether someone whose rows are not chosen by a `file` column has several sessions."""
    listed = people.listed({r.path for r in recordings}, addresses.root)
    sessions = defaultdict(set)
    for r in recordings:
        if not listed.rows(r.path) and (person := addresses.match(r, people.rows.roster)):
            sessions[person].add(value_key(addresses.facts(r).get("ses", "")))
    return any(len(keys) > 1 for keys in sessions.values())
