"""Cutting a run into labelled blocks."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from counterbold.errors import InputError
from counterbold.io.bids import Sidecars
from counterbold.io.participants import usual_spellings
from counterbold.io.recording import Recording
from counterbold.io.table import read_table
from counterbold.io.text import number


@dataclass(frozen=True)
class Block:
    label: str
    start: int  # frames
    stop: int


class Events:
    """One table for all runs, or else each run's own, found by BIDS inheritance."""

    def __init__(self, path: Path | None, label: str, lag: float, sidecars: Sidecars) -> None:
        self.path, self.label, self.lag, self.sidecars = path, label, lag, sidecars
        self._events = cache(self._read)
        if path and not path.is_dir():
            self._events(path)

    def table_for(self, recording: Recording, relative: Path) -> Path | None:
        if self.path and not self.path.is_dir():
            return self.path
        twin = self.path / relative if self.path else recording.path  # in the raw dataset
        return next(iter(self.sidecars.find(twin, "events.tsv")), None)

    def blocks(self, table: Path, tr: float, frames: int) -> list[Block]:
        """The frames acquired in [onset, onset + duration), shifted by the lag."""

        def frame(seconds: float) -> int:
            return min(max(0, math.ceil((seconds + self.lag) / tr - 1e-6)), frames)

        return [Block(name, frame(a), frame(b)) for name, a, b in self._events(table)]

    def _read(self, path: Path) -> list[tuple[str, float, float]]:
        table = read_table(path)
        label, onset, duration = map(table.column, (self.label, "onset", "duration"))
        spelling = usual_spellings([row[label] for row in table.rows])
        events = []
        for row in (row for row in table.rows if row[label]):
            start, length = number(row[onset]), number(row[duration] or "0")
            if start is None or length is None or not math.isfinite(start + length):
                raise InputError(
                    f"{path} has onset {row[onset]!r} and duration {row[duration]!r}; both must be "
                    "numbers of seconds."
                )
            events.append((spelling[row[label]], start, start + length))
        return sorted(events, key=lambda event: event[1])
