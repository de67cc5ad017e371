"""One scan, as the classifier sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from counterbold.data.kinds import Kind
from counterbold.data.task import Event
from counterbold.store import fingerprint

LEAST_COST = 16  # of a scan without time, in frames


@dataclass(frozen=True, eq=False)
class Scan:
    """One array that a model decides on, with whose it is and where it has gaps."""

    name: str
    participant: str
    label: str | None
    source: np.ndarray | Callable[[], np.ndarray] = field(repr=False)  # the array, or its reader
    missing: np.ndarray = field(repr=False)  # (regions,); for a map, its own shape
    censored: np.ndarray = field(repr=False)  # (frames,); empty for a map
    info: Mapping[str, str] = field(default_factory=dict)  # its table row and BIDS entities
    run: str | None = None  # shared by the blocks and maps of one run
    tr: float | None = None  # seconds
    first_frame: int = 0  # in its run
    removed_frames: int = 0  # taken out by a pipeline, and not among `censored`
    events: tuple[Event, ...] = ()  # within it; they need `tr`
    drawn_from: "Scan | None" = field(default=None, repr=False)  # the map behind a flat image
    removed_at_start: int = 0  # of `removed_frames`
    cut_from: Event | None = None  # a block's event; its onset is negative after a lag
    kind: Kind = field(kw_only=True)

    @property
    def array(self) -> np.ndarray:
        """What the model sees: float32, with zeros in the gaps. Its kind says what shape it has."""
        return self.source() if callable(self.source) else self.source

    @property
    def encoded(self) -> np.ndarray:
        """The array as (frames, elements), which is how methods and features take it."""
        return self.kind.encode(self.array[None])[0]

    @property
    def frames(self) -> int:
        """How many frames it has, censored ones included; 0 if its kind has no time."""
        return len(self.censored)

    @property
    def unplaced_frames(self) -> int:
        """How many frames a pipeline removed without recording where. If any, timing is lost."""
        return self.removed_frames - self.removed_at_start

    @property
    def size(self) -> int:
        """Of `array`, without reading it."""
        return self.kind.array_size(self.missing.size, self.frames)

    @property
    def cost(self) -> int:
        """Its share of a batch, in frames; scans of equal cost can be stacked."""
        return self.frames or LEAST_COST + self.size // self.kind.values_per_frame

    @property
    def valid(self) -> np.ndarray:
        """Like `array`: the entries that were measured."""
        return self.kind.entries(~self.missing, ~self.censored)

    @property
    def with_gaps(self) -> np.ndarray:
        """`array`, with NaN where not `valid`."""
        return np.where(self.valid, self.array, np.nan)

    def in_memory(self) -> "Scan":
        """Return the same scan holding its array, so that it is read from disk only once."""
        if not callable(self.source):
            return self
        loaded = replace(self, source=self.array)
        vars(loaded)["digest"] = getattr(self.source, "digest", None) or loaded.digest
        return loaded

    @cached_property
    def digest(self) -> str:
        """Identifies the content, whatever the scan is called and wherever it stands."""
        return getattr(self.source, "digest", None) or fingerprint(self.array)
