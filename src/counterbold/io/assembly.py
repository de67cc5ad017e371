"""Making scans of labelled recordings: marking gaps, z-scoring, and cutting runs into blocks."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from counterbold.data.cohort import Exclusion
from counterbold.data.kinds.base import FEWEST_FRAMES, Cleaned, Kind
from counterbold.data.placeholders import blanked, zero_frames
from counterbold.data.scan import Scan
from counterbold.errors import InputError, counted, format_names
from counterbold.io.events.blocks import Block
from counterbold.io.events.finding import Events, PlacedEvents
from counterbold.io.layout.regions import Alignment
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.labelling import Identity
from counterbold.runtime.chunks import in_chunks, map_chunks
from counterbold.store import fingerprint

SCALINGS = (True, False, "run", "block")
NOTES = {  # each is followed by the runs or tables that it is about
    "codes": "Values such as -9999, far outside the others, are taken as missing in",
    "zeros": "Frames that are zero in every region are taken as censored or padding in",
    "removed": "Frames were taken out at unknown times, so nothing is measured over time in",
    "shifted": "Onsets are corrected for dropped frames or slice timing in",
    "unstated": "No file says that frames were dropped at the start, so onsets count from the "
    "first stored frame in",
    "onsets": "Events without an onset are passed over in",
    "conditions": "Events without a condition, or with n/a for one, are passed over in",
    "durations": "Events without a duration are taken as instants in",
    "widened": f"Brief events get the {FEWEST_FRAMES} frames around their response, which may "
    "overlap their neighbours', in",
    "held_back": "The last block is shifted less, so that it keeps its length, in",
    "cut_short": "Blocks that reach beyond their run are cut short in",
}


class Inspected(NamedTuple):
    """All that a scan which stays on disk needs to know of its array."""

    digest: str
    checksum: int
    missing: np.ndarray
    censored: np.ndarray


class Run(NamedTuple):
    """A recording that was read. If it is one scan that stays on disk, its values are not kept."""

    n_frames: int
    note_keys: list[str]  # of the NOTES on its gaps
    values: np.ndarray | Inspected  # with NaN in the gaps


@dataclass(frozen=True)
class Cleaner:
    """Turns a recording into the values of its run, and a block of those into a scan's array."""

    kind: Kind
    standardize: bool | str  # one of SCALINGS
    alignment: Alignment
    fewest_frames: int
    cuts_runs: bool  # whether events cut each run into several scans

    @property
    def scales_scans(self) -> bool:
        """Whether each region of each scan is z-scored, which leaves a block no activation."""
        if not (self.kind.has_time and self.standardize):
            return False
        return self.standardize == "block" or not self.cuts_runs

    @property
    def scales_runs(self) -> bool:
        """Whether each run is z-scored as a whole, before blocks are cut from it."""
        return self.kind.has_time and bool(self.standardize) and not self.scales_scans

    def read_run(
        self, recording: Recording, has_placeholders: bool = True
    ) -> tuple[np.ndarray, list[str]]:
        """Return the whole run with NaN in its gaps, and the keys of the NOTES on those gaps.

        has_placeholders: False skips the search for them, where an earlier reading met none.
        """
        values = _restore_censored_frames(self.alignment.apply(recording), recording.censored)
        note_keys: list[str] = []
        if has_placeholders:
            values, note_keys = self._blank_placeholders(values)
        if self.scales_runs:
            values = _z_score(values)
        return values, note_keys

    def inspect(self, recording: Recording) -> Run | None:
        """Read a run that is one scan, and keep none of its values. None if that fails."""
        with suppress(InputError, OSError):
            values, note_keys = self.read_run(recording)
            cleaned = self.clean_block(values, Block("", 0, len(values), ()))
            return Run(len(values), note_keys, _inspected(cleaned))
        return None

    def _blank_placeholders(self, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
        note_keys = []
        is_code = self.kind.missing_codes(values)
        if is_code.any():
            values = blanked(values, is_code)
            note_keys.append("codes")
        if not self.kind.has_time:
            return values, note_keys
        is_zero = zero_frames(values)
        if is_zero.any():
            values = blanked(values, is_zero[:, None])
            note_keys.append("zeros")
        return values, note_keys

    def clean_block(self, run: np.ndarray, block: Block) -> Cleaned:
        """Cut a block out of the result of `read_run`, and mark its gaps."""
        if block.fault:
            raise InputError(block.fault)
        frames = run[block.start : block.stop]
        return self.kind.clean_marked(frames, self.scales_scans, self.fewest_frames)


def _inspected(cleaned: Cleaned) -> Inspected:
    array = cleaned.array
    return Inspected(fingerprint(array), _checksum(array), cleaned.missing, cleaned.censored)


def _checksum(array: np.ndarray) -> int:
    """It shows a change as the `fingerprint` would, in a tenth of the time."""
    return xxh3_64_intdigest(np.ascontiguousarray(array).data)


def _restore_censored_frames(values: np.ndarray, flags: list[bool] | None) -> np.ndarray:
    """Put (frames, regions) on the run's original time axis, with NaN in the flagged frames."""
    if flags is None:
        return values
    censored = np.array(flags)
    if len(values) not in (len(censored), (~censored).sum()):
        raise InputError(
            f"it has {counted(len(values), 'frame')}, and its outliers table {len(censored)}, of "
            f"which {censored.sum()} are flagged"
        )
    run = np.full((len(censored), values.shape[1]), np.nan)
    run[~censored] = values[~censored] if len(values) == len(censored) else values
    return run


def _z_score(run: np.ndarray) -> np.ndarray:
    """Z-score each region of (frames, regions) over its measured frames; NaN if it is constant."""
    measured = np.isfinite(run)
    count = measured.sum(0).clip(min=1)
    mean = run.sum(0, where=measured) / count
    std = np.sqrt(np.square(run - mean).sum(0, where=measured) / count)
    return (run - mean) / np.where(std > 1e-12 * np.abs(mean), std, np.nan)


@dataclass(frozen=True)
class ReadAgain:
    """Reads a scan that stays on disk. It holds no other scan, so a job can be sent it alone."""

    cleaner: Cleaner
    recording: Recording
    block: Block
    digest: str  # of the array as it was loaded
    checksum: int  # likewise
    has_placeholders: bool

    def __call__(self) -> np.ndarray:
        with suppress(OSError, ValueError):
            run, _ = self.cleaner.read_run(self.recording, self.has_placeholders)
            array = self.cleaner.clean_block(run, self.block).array
            if _checksum(array) == self.checksum:
                return array
        raise InputError(
            f"{self.recording.where} or its cached copy changed after it was loaded, or is not on "
            "a disk that this node shares."
        )


@dataclass
class Assembly:
    """Collects a cohort's scans, exclusions and notes, one recording at a time."""

    cleaner: Cleaner
    events: Events
    on_disk: bool  # whether scans are read again on demand, and not kept in memory
    scans: list[Scan] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    _names_by_note: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def notes(self) -> list[str]:
        """What was assumed about gaps and timing, with a few of the runs that it concerns."""
        notes = []
        if self.events.label and not self.events.is_lag_given:
            notes.append(
                f"Blocks are shifted by {self.events.lag:g} s for the haemodynamic delay; "
                "--lag (lag=) sets another."
            )
        for key, names in self._names_by_note.items():
            notes.append(f"{NOTES[key]} {format_names(dict.fromkeys(names), 3)}.")
        return notes

    def add_all(
        self, recordings: Sequence[Recording], identities: Sequence[Identity], addresses: Addresses
    ) -> None:
        """Add each recording as a scan, or as one for each block. Failures go to `excluded`."""
        runs = self._inspect_all(recordings)
        for recording, run, identity in zip(recordings, runs, identities, strict=True):
            self._add(recording, run, identity, addresses)

    def _inspect_all(self, recordings: Sequence[Recording]) -> Iterator[Run | None]:
        """Do the work on the arrays that jobs can do. None stands for a run still unread."""
        cleaner = self.cleaner
        if cleaner.cuts_runs or not self.on_disk:
            return repeat(None, len(recordings))
        chunks = in_chunks(recordings, lambda recording: math.prod(recording.shape))
        by_chunk = map_chunks("Reading", lambda chunk: list(map(cleaner.inspect, chunk)), chunks)
        return chain.from_iterable(by_chunk)

    def _add(
        self, recording: Recording, run: Run | None, identity: Identity, addresses: Addresses
    ) -> None:
        placed = None
        try:
            if run is None:
                values, note_keys = self.cleaner.read_run(recording)
                run = Run(len(values), note_keys, values)
            if self.cleaner.kind.has_time:
                placed = self.events.place(
                    recording, run.n_frames, identity.person, identity.info, addresses
                )
        except InputError as error:
            self.excluded.append(Exclusion(recording.where, str(error).rstrip(".")))
            return
        for key in run.note_keys:
            self._note(key, recording.name)
        if recording.unplaced_frames and self.cleaner.kind.has_time:
            self._note("removed", recording.name)
        if placed:
            self._note_timing(recording.name, placed)
        for suffix, block in self._blocks(identity, placed, run.n_frames).items():
            try:
                self.scans.append(self._make_scan(recording, identity, run, block, suffix))
            except InputError as error:
                self.excluded.append(Exclusion(recording.where + suffix, str(error)))
                continue
            if block.widened:
                self._note("widened", recording.name)
            if block.held_back:
                self._note("held_back", recording.name)
            if block.cut_short:
                self._note("cut_short", recording.name)

    def _note(self, key: str, name: str) -> None:
        self._names_by_note[key].append(name)

    def _note_timing(self, name: str, placed: PlacedEvents) -> None:
        if placed.start.seconds:
            self._note("shifted", f"{name} ({-placed.start.seconds:+g} s)")
        elif not placed.start.is_stated:
            self._note("unstated", name)
        if placed.table.lacks_onsets:
            self._note("onsets", placed.table.path.name)
        if placed.table.lacks_conditions:
            self._note("conditions", placed.table.path.name)
        if placed.table.lacks_durations:
            self._note("durations", placed.table.path.name)

    def _blocks(
        self, identity: Identity, placed: PlacedEvents | None, n_frames: int
    ) -> dict[str, Block]:
        """Return a run's blocks by the suffix of their names. An uncut run is one block."""
        if not (placed and self.events.label):
            marks = tuple(placed.events) if placed else ()
            return {"": Block(identity.label or "", 0, n_frames, marks)}
        # Brief events are not widened if lag=0 asks for their exact frames, or if each block is
        # z-scored alone, which would erase the response in so few frames.
        widen = self.events.lag != 0 and not self.cleaner.scales_scans
        keep_length = not self.events.is_lag_given
        blocks = placed.timeline.blocks(placed.events, self.events.lag, widen, keep_length)
        return {f"#{i}-{block.label}": block for i, block in enumerate(blocks, 1)}

    def _clean(self, run: Run, block: Block) -> Cleaned | Inspected:
        if isinstance(run.values, Inspected):
            return run.values
        cleaned = self.cleaner.clean_block(run.values, block)
        return _inspected(cleaned) if self.on_disk else cleaned

    def _make_scan(
        self, recording: Recording, identity: Identity, run: Run, block: Block, suffix: str
    ) -> Scan:
        cleaned = self._clean(run, block)
        source: np.ndarray | Callable[[], np.ndarray]
        if isinstance(cleaned, Inspected):
            hashes = cleaned.digest, cleaned.checksum
            source = ReadAgain(self.cleaner, recording, block, *hashes, bool(run.note_keys))
        else:
            source = cleaned.array
        motion = {} if recording.motion is None else {"mean_fd": f"{recording.motion:.4g}"}
        return Scan(
            name=recording.name + suffix,
            participant=identity.person,
            label=block.label or None,
            source=source,
            missing=cleaned.missing,
            censored=cleaned.censored,
            kind=self.cleaner.kind,
            info=motion | identity.info,
            run=identity.run,
            tr=recording.tr if self.cleaner.kind.has_time else None,
            first_frame=block.start,
            removed_frames=recording.removed_frames,
            removed_at_start=recording.removed_at_start,
            events=block.marks,
            cut_from=block.event,
        )
