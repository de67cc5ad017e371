"""From labelled recordings to scans: censoring, blocks, z-scoring, and reading again on demand."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from counterbold.data.cohort import Exclusion
from counterbold.data.kinds import KINDS
from counterbold.data.kinds.base import FEWEST_FRAMES, Cleaned
from counterbold.data.placeholders import blanked, zero_frames
from counterbold.data.scan import Scan
from counterbold.errors import InputError, format_names, require_choice
from counterbold.io.events.blocks import Block
from counterbold.io.events.finding import Events, Placed
from counterbold.io.layout.regions import Alignment
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.labelling import Identity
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


def z_scored(run: np.ndarray) -> np.ndarray:
    """Each region of (frames, regions) over its measured frames; NaN if it is constant."""
    measured = np.isfinite(run)
    count = measured.sum(0).clip(min=1)
    mean = run.sum(0, where=measured) / count
    spread = np.sqrt(np.square(run - mean).sum(0, where=measured) / count)
    return (run - mean) / np.where(spread > 1e-12 * np.abs(mean), spread, np.nan)


@dataclass(frozen=True)
class Cleaning:
    kind: str
    standardize: bool | str
    alignment: Alignment
    fewest_frames: int
    cuts_runs: bool = False

    def __post_init__(self) -> None:
        require_choice("standardize", self.standardize, SCALINGS)

    @property
    def scales_scans(self) -> bool:
        """Whether each region of each scan is z-scored, which leaves a block no activation."""
        if self.kind != "series" or not self.standardize:
            return False
        return self.standardize == "block" or not self.cuts_runs

    def values(self, recording: Recording) -> tuple[np.ndarray, list[str]]:
        """The whole run with NaN in its gaps, and the `NOTES` on how they were told."""
        values, guesses = self._on_time_axis(recording), []
        if (codes := KINDS[self.kind]().missing_codes(values)).any():
            values = blanked(values, codes)
            guesses.append("codes")
        if self.kind == "series" and (zeros := zero_frames(values)).any():
            values = blanked(values, zeros[:, None])
            guesses.append("zeros")
        if self.kind == "series" and self.standardize and not self.scales_scans:
            values = z_scored(values)
        return values, guesses

    def _on_time_axis(self, recording: Recording) -> np.ndarray:
        """On the run's original time axis, with NaN in censored frames."""
        values = self.alignment.apply(recording)
        if recording.censored is None:
            return values
        censored = np.array(recording.censored)
        if len(values) not in (len(censored), (~censored).sum()):
            raise InputError(
                f"it has {len(values)} frames, and its outliers table {len(censored)}, of which "
                f"{censored.sum()} are flagged"
            )
        whole = np.full((len(censored), values.shape[1]), np.nan)
        whole[~censored] = values[~censored] if len(values) == len(censored) else values
        return whole

    def cleaned(self, values: np.ndarray, block: Block) -> Cleaned:
        if block.fault:
            raise InputError(block.fault)
        frames = values[block.start : block.stop]
        return KINDS[self.kind]().clean_marked(frames, self.scales_scans, self.fewest_frames)


@dataclass(frozen=True)
class ReadAgain:
    """A scan that stays on disk. It holds no other scan, so a job can be sent it alone."""

    cleaning: Cleaning
    recording: Recording
    block: Block
    digest: str

    def __call__(self) -> np.ndarray:
        with suppress(OSError, ValueError):
            values, _ = self.cleaning.values(self.recording)
            array = self.cleaning.cleaned(values, self.block).array
            if fingerprint(array) == self.digest:
                return array
        raise InputError(
            f"{self.recording.where} or its cached copy changed after it was loaded, or is not on "
            "a disk that this node shares."
        )


@dataclass
class Assembly:
    cleaning: Cleaning
    events: Events
    on_disk: bool
    scans: list[Scan] = field(default_factory=list)
    excluded: list[Exclusion] = field(default_factory=list)
    _noted: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.cleaning = replace(self.cleaning, cuts_runs=bool(self.events.label))

    @property
    def standardized(self) -> bool:
        """Whether each region of each scan is z-scored, so that edits must keep it so."""
        return self.cleaning.scales_scans

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.events.label and not self.events.is_lag_given:
            notes.append(
                f"Blocks are shifted by {self.events.lag:g} s for the haemodynamic delay; "
                "--lag (lag=) sets another."
            )
        for key, names in self._noted.items():
            notes.append(f"{NOTES[key]} {format_names(dict.fromkeys(names), 3)}.")
        return notes

    def add(self, recording: Recording, identity: Identity, addresses: Addresses) -> None:
        try:
            values, guesses = self.cleaning.values(recording)
            run = recording, len(values), identity.person, identity.info, addresses
            placed = self.events.placed(*run) if self.cleaning.kind == "series" else None
        except InputError as error:
            self.excluded.append(Exclusion(recording.where, str(error).rstrip(".")))
            return
        for key in guesses:
            self._noted[key].append(recording.name)
        if recording.unplaced_frames and self.cleaning.kind == "series":
            self._noted["removed"].append(recording.name)
        if placed:
            self._note_timing(recording.name, placed)
        for suffix, block in self._blocks(identity, placed, len(values)).items():
            try:
                self.scans.append(self._scan(recording, identity, values, block, suffix))
            except InputError as error:
                self.excluded.append(Exclusion(recording.where + suffix, str(error)))
                continue
            if block.widened:
                self._noted["widened"].append(recording.name)
            if block.held_back:
                self._noted["held_back"].append(recording.name)
            if block.cut_short:
                self._noted["cut_short"].append(recording.name)

    def _note_timing(self, name: str, placed: Placed) -> None:
        if placed.start.seconds:
            self._noted["shifted"].append(f"{name} ({-placed.start.seconds:+g} s)")
        elif not placed.start.is_stated:
            self._noted["unstated"].append(name)
        if placed.table.lacks_onsets:
            self._noted["onsets"].append(placed.table.path.name)
        if placed.table.lacks_conditions:
            self._noted["conditions"].append(placed.table.path.name)
        if placed.table.lacks_durations:
            self._noted["durations"].append(placed.table.path.name)

    def _blocks(self, identity: Identity, placed: Placed | None, frames: int) -> dict[str, Block]:
        """By the suffix of their names."""
        if not (placed and self.events.label):
            marks = tuple(placed.events) if placed else ()
            return {"": Block(identity.label or "", 0, frames, marks)}
        # Without a lag the user asks for exact frames; scaled alone, a few hold no response.
        widen = self.events.lag != 0 and not self.cleaning.scales_scans
        keep_length = not self.events.is_lag_given
        blocks = placed.timeline.blocks(placed.events, self.events.lag, widen, keep_length)
        return {f"#{i}-{block.label}": block for i, block in enumerate(blocks, 1)}

    def _scan(
        self,
        recording: Recording,
        identity: Identity,
        values: np.ndarray,
        block: Block,
        suffix: str,
    ) -> Scan:
        array, missing, censored = self.cleaning.cleaned(values, block)
        again = self.on_disk and ReadAgain(self.cleaning, recording, block, fingerprint(array))
        motion = {} if recording.motion is None else {"mean_fd": f"{recording.motion:.4g}"}
        return Scan(
            name=recording.name + suffix,
            participant=identity.person,
            label=block.label or None,
            source=again or array,
            missing=missing,
            censored=censored,
            info=motion | identity.info,
            run=identity.run,
            tr=recording.tr if self.cleaning.kind == "series" else None,
            first_frame=block.start,
            removed_frames=recording.removed_frames,
            removed_at_start=recording.removed_at_start,
            events=block.marks,
            kind=KINDS[self.cleaning.kind](),
        )
