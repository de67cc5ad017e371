"""From labelled recordings to scans: censoring, blocks, z-scoring, and reading again on demand."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from counterbold.data.cohort import Exclusion
from counterbold.data.scan import Cleaned, Scan, clean
from counterbold.errors import InputError
from counterbold.io.addresses import Addresses
from counterbold.io.events import Block, Events
from counterbold.io.labelling import Identity
from counterbold.io.recording import Recording
from counterbold.io.regions import Alignment
from counterbold.store import fingerprint


@dataclass(frozen=True)
class Cleaning:
    kind: str
    standardize: bool | str
    alignment: Alignment
    fewest_frames: int

    def values(self, recording: Recording) -> np.ndarray:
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
        own = values[block.start : block.stop]
        return clean(own, self.kind, bool(self.standardize), self.fewest_frames)


@dataclass(frozen=True)
class ReadAgain:
    """A scan that stays on disk. It holds no other scan, so a job can be sent it alone."""

    cleaning: Cleaning
    recording: Recording
    block: Block
    digest: str

    def __call__(self) -> np.ndarray:
        with suppress(OSError, ValueError):
            array = self.cleaning.cleaned(self.cleaning.values(self.recording), self.block).array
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
    notes: list[str] = field(default_factory=list)

    @property
    def standardized(self) -> bool:
        """Whether each region of each scan is z-scored."""
        return bool(self.cleaning.standardize) and self.cleaning.kind == "series"

    def add(self, recording: Recording, identity: Identity, addresses: Addresses) -> None:
        try:
            values = self.cleaning.values(recording)
            blocks = self._blocks(recording, identity, addresses, len(values))
        except InputError as error:
            self.excluded.append(Exclusion(recording.where, str(error).rstrip(".")))
            return
        for suffix, block in blocks.items():
            try:
                self.scans.append(self._scan(recording, identity, values, block, suffix))
            except InputError as error:
                self.excluded.append(Exclusion(recording.where + suffix, str(error)))

    def _blocks(
        self, recording: Recording, identity: Identity, addresses: Addresses, frames: int
    ) -> dict[str, Block]:
        """By the suffix of their names."""
        run = recording, frames, identity.person, identity.info, addresses
        if not self.events.label:
            marks = self.events.marks(*run) if self.cleaning.kind == "series" else ()
            return {"": Block(identity.label or "", 0, frames, marks)}
        blocks = self.events.blocks(*run)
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
            events=block.marks,
        )
