"""One scan, as the classifier sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from counterbold.data import limits
from counterbold.data.placeholders import without_placeholders
from counterbold.data.task import Event
from counterbold.errors import InputError
from counterbold.store import fingerprint

KINDS = ("series", "map")
FEWEST_FRAMES = 4


@dataclass(frozen=True, eq=False)
class Scan:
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

    @property
    def array(self) -> np.ndarray:
        """float32, zero where not `valid`: (frames, regions), (regions,) or (height, width)."""
        return self.source() if callable(self.source) else self.source

    @property
    def frames(self) -> int:
        return len(self.censored)

    @property
    def unplaced_frames(self) -> int:
        """Taken out at unknown times, so that no two frames are known to be neighbours."""
        return self.removed_frames - self.removed_at_start

    @property
    def size(self) -> int:
        """Of `array`, without reading it."""
        return self.missing.size * (self.frames or 1)

    @property
    def cost(self) -> int:
        """Its share of a batch, in frames; scans of equal cost can be stacked."""
        return self.frames or 16 + self.missing.size // 60

    @property
    def valid(self) -> np.ndarray:
        """Like `array`: the entries that were measured."""
        return ~self.censored[:, None] & ~self.missing if self.frames else ~self.missing

    @property
    def with_gaps(self) -> np.ndarray:
        """`array`, with NaN where not `valid`."""
        return np.where(self.valid, self.array, np.nan)

    def in_memory(self) -> "Scan":
        if not callable(self.source):
            return self
        held = replace(self, source=self.array)
        vars(held)["digest"] = getattr(self.source, "digest", None) or held.digest
        return held

    @cached_property
    def digest(self) -> str:
        """Identifies the content, whatever the scan is called and wherever it stands."""
        return getattr(self.source, "digest", None) or fingerprint(self.array)


class Cleaned(NamedTuple):
    array: np.ndarray
    missing: np.ndarray
    censored: np.ndarray


def clean(values: ArrayLike, kind: str, standardize: bool, fewest: int = FEWEST_FRAMES) -> Cleaned:
    """Missing-value codes, and the frames of zeros that censor or pad a series, are gaps."""
    require_shape(np.shape(values), kind)
    marked = without_placeholders(np.asarray(values, dtype=np.float64), kind)
    return clean_marked(marked, kind, standardize, fewest)


def require_shape(shape: tuple[int, ...], kind: str) -> None:
    if kind == "map":
        if len(shape) not in (1, 2):
            raise InputError(f"expected (regions,) or (height, width), found shape {shape}")
        limits.require_within(int(np.prod(shape)), limits.MAP_ELEMENTS, "elements")
        return
    if len(shape) != 2 or not shape[1]:
        raise InputError(f"expected (frames, regions), found shape {shape}")
    limits.require_within(shape[0], limits.FRAMES, "frames")
    limits.require_within(shape[1], limits.REGIONS, "regions")


def clean_marked(values: np.ndarray, kind: str, standardize: bool, fewest: int) -> Cleaned:
    """For values whose gaps are all NaN."""
    require_shape(values.shape, kind)
    cleaned = clean_series(values, standardize, fewest) if kind == "series" else clean_map(values)
    if not np.isfinite(cleaned.array).all():
        raise InputError("its values are too large for float32")
    cleaned.array.flags.writeable = False
    return cleaned


def clean_series(values: ArrayLike, standardize: bool, fewest: int = FEWEST_FRAMES) -> Cleaned:
    """A frame without any number is censored. A constant region, or one with a gap, is missing."""
    x = np.asarray(values, dtype=np.float64, order="C")
    finite = np.isfinite(x)
    whole = finite.all()  # as most scans are; they need no copy
    censored = np.asarray(~finite.any(1))
    kept = x if whole else np.where(finite[~censored].all(0), x[~censored], 0)
    if len(kept) < fewest:
        raise InputError(f"it has {len(kept)} frames with data; at least {fewest} are needed")
    mean = kept.mean(0)
    centred = kept - mean
    spread = np.sqrt(np.einsum("fr,fr->r", centred, centred) / len(kept))
    missing = spread <= 1e-12 * np.abs(mean)  # constant, up to the rounding of the mean
    if missing.all():
        raise InputError("every region is constant or has gaps")
    if standardize:
        kept = np.multiply(centred, 1 / np.where(missing, 1, spread), out=centred)
    array = np.zeros(x.shape, np.float32)
    array[slice(None) if whole else ~censored] = kept
    array[:, missing] = 0
    return Cleaned(array, missing, censored)


def clean_map(values: ArrayLike) -> Cleaned:
    """A map keeps its units; entries without a number are missing."""
    x = np.asarray(values, dtype=np.float64, order="C")
    missing = ~np.isfinite(x)
    if missing.all() or not np.ptp(x[~missing]):
        raise InputError("the map is constant or all NaN")
    return Cleaned(np.where(missing, 0, x).astype(np.float32), missing, np.zeros(0, bool))
