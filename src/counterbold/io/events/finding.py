"""Finds a run's events, and counts their onsets from its first stored frame."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from counterbold.data.task import Event
from counterbold.errors import InputError
from counterbold.io.events.blocks import DEFAULT_LAG, Timeline
from counterbold.io.events.table import EventsTable
from counterbold.io.events.timing import Start, StartFinder
from counterbold.io.names.bids import Sidecars, entities
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.tables.table import read_table


@dataclass(frozen=True)
class PlacedEvents:
    """A run's events in order, with onsets that count from its first stored frame."""

    events: list[Event]
    timeline: Timeline
    start: Start
    table: EventsTable


def label_names_events(path: Path | None, label: str | None, label_in_participants: bool) -> bool:
    """Say whether the label names the events at `path`, which then cut the runs into blocks."""
    if not label_in_participants:
        return path is not None or label == "trial_type"
    if not path or not label:
        return path is not None
    if path.is_dir():
        return label == "trial_type"
    return read_table(path, expected=("onset", "duration")).find(label) is not None


class Events:
    """Finds each run's events, in one table for all runs or in its own by BIDS inheritance.

    With a column as `label`, the events cut runs into blocks. Without one, they only mark times.
    """

    def __init__(
        self, path: Path | None, label: str | None, lag: float | None, sidecars: Sidecars
    ) -> None:
        if lag is not None and not math.isfinite(lag):
            raise InputError(f"lag is in seconds, and cannot be {lag}.")
        self.path = path
        self.label = label
        self.lag = DEFAULT_LAG if lag is None else lag
        self.is_lag_given = lag is not None
        self._sidecars = sidecars
        self._starts = StartFinder(sidecars)
        self._read_table = cache(lambda file: EventsTable(file, label))
        if path and not path.is_dir():
            self._read_table(path)  # a faulty table stops the reading at once

    def place(
        self,
        recording: Recording,
        n_frames: int,
        person: str,
        info: dict[str, str],
        addresses: Addresses,
    ) -> PlacedEvents | None:
        """Place a run's events on its frames.

        Events that the user did not ask for are still looked for beside a task's scans. If those
        cannot be placed, the result is None.
        """
        if self.path or self.label:
            return self._place(recording, n_frames, person, info, addresses)
        if "task" not in info:
            return None
        try:
            return self._place(recording, n_frames, person, info, addresses)
        except InputError:
            return None

    def _place(
        self,
        recording: Recording,
        n_frames: int,
        person: str,
        info: dict[str, str],
        addresses: Addresses,
    ) -> PlacedEvents:
        table = self._read_table(self._find_table(recording, addresses))
        if not recording.tr:
            raise InputError("it has no TR, which events need; give --tr SECONDS")
        if recording.unplaced_frames:
            raise InputError(
                "frames were taken out of it at unknown times, so events cannot be placed; use "
                "series that keep every frame, with n/a in the censored ones"
            )
        if recording.empty_rows and min(recording.empty_rows) < n_frames:
            raise InputError(
                "its empty rows may or may not be frames, so events cannot be placed; fill them "
                "with n/a or delete them"
            )
        raw_image = self._find_raw_image(recording, table.path)
        start = self._starts.find(recording.path, recording.tr, n_frames, raw_image)
        facts = info | addresses.facts(recording)
        events = [
            event._replace(onset=event.onset - start.seconds)
            for event in table.events_of(recording, person, facts, addresses)
        ]
        timeline = Timeline(n_frames, recording.tr)
        is_part_of_file = recording.key and recording.scan_facts
        if is_part_of_file and timeline.frame_at(events[-1].onset) >= n_frames:
            raise InputError("its events run past its end, so they may count from the file's start")
        timeline.require_within(events)
        return PlacedEvents(events, timeline, start, table)

    def _find_table(self, recording: Recording, addresses: Addresses) -> Path:
        if not self.path:
            scan_paths = [recording.path]
        elif self.path.is_dir():  # where the scan would lie in that folder
            mirrored = self.path / addresses.relative(recording.path)
            scan_paths = [_bids_path(self.path, recording.path), mirrored]
        else:
            return self.path
        tables = [
            file for path in scan_paths for file in self._sidecars.find(path, "events.tsv")[:1]
        ]
        if not tables:
            raise InputError("no events table applies to it")
        return max(tables, key=lambda file: len(file.parts))

    def _find_raw_image(self, recording: Recording, table: Path) -> Path | None:
        """The run as it was acquired, if it lies in the events' folder or beside their table."""
        if recording.key or recording.item:
            return None
        folder = self.path if self.path and self.path.is_dir() else table.parent
        for path in (_bids_path(folder, recording.path), table.with_name(recording.path.name)):
            for suffix in ("bold.nii.gz", "bold.nii"):
                for image in self._sidecars.find(path, suffix):
                    if "sub" in entities(image.name):
                        return image
        return None


def _bids_path(root: Path, file: Path) -> Path:
    """Where a file of this name would lie in the BIDS dataset at `root`."""
    values = entities(file.name)
    folders = [f"{key}-{values[key]}" for key in ("sub", "ses") if key in values]
    return root.joinpath(*folders, "func", file.name)
