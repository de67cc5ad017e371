"""Finding a run's events, and counting their onsets from its first stored frame."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from counterbold.data.columns.spellings import usual_spellings
from counterbold.data.task import Event
from counterbold.errors import InputError
from counterbold.io.events.blocks import DELAY, Timeline
from counterbold.io.events.timing import Start, Starts
from counterbold.io.names.bids import Sidecars, entities
from counterbold.io.names.identifiers import PERSON_COLUMNS
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.rows import Places, Rows
from counterbold.io.tables.table import Table, read_table, read_verbatim
from counterbold.io.tables.text import NO_VALUE, number


@dataclass(frozen=True)
class Placed:
    """A run's events, in order."""

    events: list[Event]
    timeline: Timeline
    start: Start
    table: "EventsTable"


class EventsTable:
    """Columns for the person, session, run or task say which rows are a scan's."""

    def __init__(self, path: Path, label: str | None) -> None:
        """label: the column of conditions; `trial_type` by default, which need not be there."""
        self.path, verbatim = path, read_verbatim(path, expected=("onset", "duration"))
        table = verbatim.with_blanks()
        self.label = table.column(label) if label else table.find("trial_type")
        onset, duration = table.column("onset"), table.column("duration")
        names = _conditions(verbatim, self.label) if self.label else ["task"] * len(table.rows)
        spelling = usual_spellings(names)
        self.events = {
            i: Event(spelling[name], *self._span(row[onset], row[duration]))
            for i, (name, row) in enumerate(zip(names, table.rows, strict=True))
            if name and row[onset]
        }
        self.lacks_onsets = len(self.events) < len(list(filter(None, names)))
        self.lacks_conditions = any(
            row[onset] and not name for name, row in zip(names, table.rows, strict=True)
        )
        self.lacks_durations = not all(table.rows[i][duration] for i in self.events)
        self.rows = Rows(table, PERSON_COLUMNS)
        if not self.rows.identifier and self._restarts(self.rows.all):
            loose = Rows(table, ("id", "pid", "patient", "patient_id"))
            if len(loose.roster.known) < len(table.rows):  # else it counts the events
                self.rows = loose
        if len({bool(self.rows.identifiers[i]) for i in self.events if self.rows.identifier}) > 1:
            raise InputError(f"{path} gives the {self.rows.identifier} of only some of its events.")

    def _span(self, onset: str, duration: str) -> tuple[float, float]:
        start, length = number(onset), number(duration or "0")
        if start is None or length is None or not math.isfinite(start + length):
            raise InputError(
                f"{self.path} has onset {onset!r} and duration {duration!r}; both must be "
                "numbers of seconds."
            )
        return start, length

    def _restarts(self, places: Places) -> bool:
        onsets = [self.events[i].onset for i in sorted(places) if i in self.events]
        return onsets != sorted(set(onsets))

    def events_of(
        self, r: Recording, person: str, facts: dict[str, str], addresses: Addresses
    ) -> list[Event]:
        rows, named = self.rows, entities(self.path.name)
        places = rows.all
        if rows.identifier and "sub" not in named:
            known = rows.roster.exactly(person) or addresses.match(r, rows.roster)
            if not (places := rows.of_person(known)):
                raise InputError(f"{self.path} has no events of {person}")
        keys: list[str] = [
            key for key in ("ses", "day", "run") if key in rows.columns and key not in named
        ]
        if rows.has("task", facts.get("task", "")):  # else it names the blocks, not the runs
            keys.append("task")
        keys = [key for key in keys if rows.columns[key] != self.label]
        places = rows.agreeing(places, {key: facts[key] for key in keys if key in facts})
        for column in (rows.columns[key] for key in keys if key not in facts):
            if len({rows.table.rows[i][column] for i in places}) > 1 and self._restarts(places):
                raise InputError(f"its name does not say which {column} of {self.path} it is")
        if not (events := [self.events[i] for i in sorted(places) if i in self.events]):
            raise InputError(f"{self.path} has no event with a {self.label} and an onset for it")
        return sorted(events, key=lambda event: event.onset)


def _conditions(verbatim: Table, column: str) -> list[str]:
    """Empty where an event has none. Null events and negative affect (NA) are conditions."""
    no_condition = NO_VALUE - {"null", "na"}
    if _writes_na_for_numbers(verbatim):
        no_condition |= {"na"}
    return ["" if cell.lower() in no_condition else cell for cell in verbatim.cells(column)]


def _writes_na_for_numbers(verbatim: Table) -> bool:
    """As R does, for which NA is never a name."""
    columns = [set(verbatim.cells(column)) for column in verbatim.columns]
    return any("NA" in cells and None not in map(number, cells) for cells in columns)


def cut_runs(path: Path | None, label: str | None, is_a_persons: bool) -> bool:
    """Whether the label names the events, and not the people or their runs."""
    if not (path and label and is_a_persons):
        return bool(path) or (label == "trial_type" and not is_a_persons)
    if path.is_dir():
        return label == "trial_type"
    return read_table(path, expected=("onset", "duration")).find(label) is not None


class Events:
    """One table for all runs, or else each run's own, found by BIDS inheritance.

    With a column as `label`, they cut runs into blocks. Without one, they only mark times.
    """

    def __init__(
        self, path: Path | None, label: str | None, lag: float | None, sidecars: Sidecars
    ) -> None:
        if lag is not None and not math.isfinite(lag):
            raise InputError(f"lag is in seconds, and cannot be {lag}.")
        self.path, self.label, self.sidecars = path, label, sidecars
        self.lag, self.is_lag_given = DELAY if lag is None else lag, lag is not None
        self._starts = Starts(sidecars)
        self._table = cache(lambda file: EventsTable(file, label))
        if path and not path.is_dir():
            self._table(path)

    def placed(
        self, r: Recording, frames: int, person: str, info: dict[str, str], addresses: Addresses
    ) -> Placed | None:
        """Those of a task that nobody asked for are left out if they cannot be placed."""
        if self.path or self.label:
            return self._placed(r, frames, person, info, addresses)
        try:
            return self._placed(r, frames, person, info, addresses) if "task" in info else None
        except InputError:
            return None

    def _placed(
        self, r: Recording, frames: int, person: str, info: dict[str, str], addresses: Addresses
    ) -> Placed:
        table = self._table(self._file_for(r, addresses))
        if not r.tr:
            raise InputError("it has no TR, which events need; give --tr SECONDS")
        if r.unplaced_frames:
            raise InputError(
                "frames were taken out of it at unknown times, so events cannot be placed; use "
                "series that keep every frame, with n/a in the censored ones"
            )
        if r.empty_rows and min(r.empty_rows) < frames:
            raise InputError(
                "its empty rows may or may not be frames, so events cannot be placed; fill them "
                "with n/a or delete them"
            )
        start = self._starts.of(r.path, r.tr, frames, self._raw_image(r, table.path))
        events = [
            event._replace(onset=event.onset - start.seconds)
            for event in table.events_of(r, person, info | addresses.facts(r), addresses)
        ]
        timeline = Timeline(frames, r.tr)
        if r.key and r.own_facts and timeline.frame_at(events[-1].onset) >= frames:
            raise InputError("its events run past its end, so they may count from the file's start")
        timeline.require_within(events)
        return Placed(events, timeline, start, table)

    def _file_for(self, r: Recording, addresses: Addresses) -> Path:
        if self.path and not self.path.is_dir():
            return self.path
        twins = [r.path]
        if self.path:  # where it would lie in the raw data
            twins = [_in_bids(self.path, r.path), self.path / addresses.relative(r.path)]
        tables = [file for twin in twins for file in self.sidecars.find(twin, "events.tsv")[:1]]
        if not tables:
            raise InputError("no events table applies to it")
        return max(tables, key=lambda file: len(file.parts))

    def _raw_image(self, r: Recording, table: Path) -> Path | None:
        """The run as it was acquired, if it lies in the folder or beside the table of events."""
        if r.key or r.item:
            return None
        folder = self.path if self.path and self.path.is_dir() else table.parent
        for twin in (_in_bids(folder, r.path), table.with_name(r.path.name)):
            for suffix in ("bold.nii.gz", "bold.nii"):
                for image in self.sidecars.find(twin, suffix):
                    if "sub" in entities(image.name):
                        return image
        return None


def _in_bids(root: Path, file: Path) -> Path:
    named = entities(file.name)
    folders = [f"{key}-{named[key]}" for key in ("sub", "ses") if key in named]
    return root.joinpath(*folders, "func", file.name)
