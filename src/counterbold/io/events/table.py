"""Reads an events table, and picks the rows that belong to one run."""

import math
from pathlib import Path

from counterbold.data.columns.spellings import usual_spellings
from counterbold.data.task import Event
from counterbold.errors import InputError
from counterbold.io.names.bids import entities
from counterbold.io.names.identifiers import PERSON_COLUMNS
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.rows import RowIndices, Rows
from counterbold.io.tables.table import Table, read_verbatim
from counterbold.io.tables.text import NO_VALUE, number

AMBIGUOUS_ID_COLUMNS = ("id", "pid", "patient", "patient_id")  # these may also number the events


class EventsTable:
    """A table of events. Columns for the person, session, run or task say whose each row is."""

    def __init__(self, path: Path, label: str | None) -> None:
        """`label` is the column of conditions. None means `trial_type`, if there is one."""
        self.path = path
        verbatim = read_verbatim(path, expected=("onset", "duration"))
        table = verbatim.with_blanks()
        self.label = table.column(label) if label else table.find("trial_type")
        onsets = table.cells(table.column("onset"))
        durations = table.cells(table.column("duration"))
        conditions = _conditions(verbatim, self.label) if self.label else ["task"] * len(onsets)
        spelling = usual_spellings(conditions)
        self.events: dict[int, Event] = {}  # by row
        self.lacks_onsets = self.lacks_conditions = self.lacks_durations = False  # in some rows
        for i, (condition, onset, duration) in enumerate(
            zip(conditions, onsets, durations, strict=True)
        ):
            if condition and onset:
                self.events[i] = self._parse_event(spelling[condition], onset, duration)
                self.lacks_durations |= not duration
            elif condition:
                self.lacks_onsets = True
            elif onset:
                self.lacks_conditions = True
        self.rows = self._index_rows(table)

    def events_of(
        self, recording: Recording, person: str, facts: dict[str, str], addresses: Addresses
    ) -> list[Event]:
        """Return a run's events in order of onset. `facts` has its session, run and task."""
        rows = self.rows
        table_entities = entities(self.path.name)  # these need no column
        indices = rows.all
        if rows.identifier and "sub" not in table_entities:
            identifier = rows.people.find(person) or addresses.identifier_of(recording, rows.people)
            indices = rows.of_person(identifier)
            if not indices:
                raise InputError(f"{self.path} has no events of {person}")
        keys: list[str] = [
            key
            for key in ("ses", "day", "run")
            if key in rows.columns and key not in table_entities
        ]
        if rows.has("task", facts.get("task", "")):  # else it names the blocks, not the runs
            keys.append("task")
        keys = [key for key in keys if rows.columns[key] != self.label]
        indices = rows.agreeing(indices, {key: facts[key] for key in keys if key in facts})
        for column in (rows.columns[key] for key in keys if key not in facts):
            values = {rows.table.rows[i][column] for i in indices}
            if len(values) > 1 and self._onsets_restart(indices):
                raise InputError(f"its name does not say which {column} of {self.path} it is")
        events = self._events_in(indices)
        if not events:
            raise InputError(f"{self.path} has no event with a {self.label} and an onset for it")
        return sorted(events, key=lambda event: event.onset)

    def _parse_event(self, condition: str, onset_cell: str, duration_cell: str) -> Event:
        onset = number(onset_cell)
        duration = number(duration_cell or "0")
        if onset is None or duration is None or not math.isfinite(onset + duration):
            raise InputError(
                f"{self.path} has onset {onset_cell!r} and duration {duration_cell!r}; both must "
                "be numbers of seconds."
            )
        return Event(condition, onset, duration)

    def _index_rows(self, table: Table) -> Rows:
        rows = Rows(table, PERSON_COLUMNS)
        if not rows.identifier and self._onsets_restart(rows.all):
            by_ambiguous_id = Rows(table, AMBIGUOUS_ID_COLUMNS)
            if len(by_ambiguous_id.people.identifiers) < len(table.rows):
                rows = by_ambiguous_id
        if rows.identifier:
            identifiers = [rows.identifiers[i] for i in self.events]
            if any(identifiers) and not all(identifiers):
                raise InputError(
                    f"{self.path} gives the {rows.identifier} of only some of its events."
                )
        return rows

    def _events_in(self, indices: RowIndices) -> list[Event]:
        return [self.events[i] for i in sorted(indices) if i in self.events]

    def _onsets_restart(self, indices: RowIndices) -> bool:
        """Whether the onsets ever fail to rise, as they do where a second run's rows begin."""
        onsets = [event.onset for event in self._events_in(indices)]
        return onsets != sorted(set(onsets))


def _conditions(verbatim: Table, column: str) -> list[str]:
    """Empty where an event has none. Null events and negative affect (NA) are conditions."""
    no_condition = NO_VALUE - {"null", "na"}
    if _writes_na_for_numbers(verbatim):
        no_condition |= {"na"}
    return ["" if cell.lower() in no_condition else cell for cell in verbatim.cells(column)]


def _writes_na_for_numbers(verbatim: Table) -> bool:
    """R writes missing numbers so, and then NA is never a name."""
    columns = [set(verbatim.cells(column)) for column in verbatim.columns]
    return any("NA" in cells and None not in map(number, cells) for cells in columns)
