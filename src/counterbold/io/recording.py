"""What a reader found in a file, before it is oriented, labelled and cleaned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from counterbold.errors import InputError, counted

FRAMES_FIRST = "frames,regions"
REGIONS_FIRST = "regions,frames"


@dataclass(frozen=True)
class OnDisk:
    """An array in a .npy file, or a view of it, that is read only when NumPy asks for it."""

    file: Path
    shape: tuple[int, ...]
    view: Callable[[np.ndarray], np.ndarray] | None = None  # applied to the stored array

    @property
    def T(self) -> "OnDisk":
        """The transposed array, still unread."""
        return OnDisk(self.file, self.shape[::-1], lambda stored: self._apply_view(stored).T)

    def take(self, index: int | list[int], axis: int) -> "OnDisk":
        """Select along an axis as `np.take` does, without reading."""
        shape = (*self.shape[:axis], *np.shape(index), *self.shape[axis + 1 :])
        selection = (*[slice(None)] * axis, index)
        return OnDisk(self.file, shape, lambda stored: self._apply_view(stored)[selection])

    def reshape(self, shape: tuple[int, ...]) -> "OnDisk":
        """The same values in another shape, still unread."""
        return OnDisk(self.file, shape, lambda stored: self._apply_view(stored).reshape(shape))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.view:
            return np.array(self.view(np.load(self.file, mmap_mode="r")), dtype)
        return np.asarray(np.load(self.file).reshape(self.shape), dtype)

    def _apply_view(self, stored: np.ndarray) -> np.ndarray:
        return self.view(stored) if self.view else stored.reshape(self.shape)


@dataclass(frozen=True)
class Recording:
    """One array from a file, with all that the file says about it.

    At first it may be a stack of scans, in any order of axes. `io.layout` cuts it into single
    scans with frames in rows. A *fact* is something stored with the data, such as "sub" or "run".
    """

    path: Path
    name: str
    values: np.ndarray | OnDisk
    columns: list[str] | None = None  # the names above the columns
    rows: list[str] | None = None  # the names beside the rows
    labelled: bool = False  # numbers in `columns` are atlas labels, even if they run 1, 2, 3
    layout: str | None = None  # the order of axes, or of a vector's edges, if the format fixes it
    kind: str | None = None  # the kind of data, if the format fixes it
    measure: str | None = None  # of connectivity, if the format or the variable names it
    tr: float | None = None  # seconds
    key: str | None = None  # its name inside a file that holds several arrays
    item: tuple[int, int] | None = None  # (index, count) in a stack without names
    censored: list[bool] | None = None  # per original frame; `values` may lack those marked
    removed_frames: int = 0  # taken out by a pipeline, and not among `censored`
    empty_rows: list[int] | None = None  # indices of dropped rows that may have been frames
    open_ended: bool = False  # an empty last column was dropped, which may have been a region
    motion: float | None = None  # mean framewise displacement in millimetres
    upright: bool = False  # frames are in rows, whatever layout is asked for
    cell: list[tuple[int, int]] | None = None  # (index, count) on each axis of a cell array
    facts: dict[str, list[str]] | None = None  # with a value for each row or item
    titles: list[str] | None = None  # the names of all items of its stack
    person: str | None = None  # if stored with the data
    scan_facts: dict[str, str] = field(default_factory=dict)  # the facts about this scan alone
    notes: list[str] = field(default_factory=list)  # guesses made while reading, for the inventory
    removed_at_start: int = 0  # how many of `removed_frames` came before the first stored frame

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def unplaced_frames(self) -> int:
        """How many frames were taken out at unknown times, so that any may lack its neighbour."""
        return self.removed_frames - self.removed_at_start

    @property
    def where(self) -> str:
        """The file and the place inside it, for messages."""
        if self.key:
            return f"{self.path} [{self.key}]"
        if self.item:
            return f"{self.path} [{self.item[0] + 1}]"
        return f"{self.path}"

    @property
    def title(self) -> str | None:
        """Its name within its stack, if the file names the items."""
        return self.titles[self.item[0]] if self.titles and self.item else None

    def transposed(self) -> "Recording":
        """Swap rows and columns, and forget what held only for the rows."""
        swapped = replace(self, values=self.values.T, columns=self.rows, rows=self.columns)
        return replace(swapped, titles=None, empty_rows=None, removed_frames=0, removed_at_start=0)

    def with_notes(self, *notes: str) -> "Recording":
        """Add notes. They name no file, so that the same note of many files can be told once."""
        return replace(self, notes=[*self.notes, *notes])

    def described_by(self, facts: Mapping[str, str]) -> "Recording":
        """Add facts about this scan. The fact "sub" becomes its `person`."""
        person = facts.get("sub") or self.person
        others = {key: value for key, value in facts.items() if value and key != "sub"}
        return replace(self, person=person, scan_facts=self.scan_facts | others)

    def as_item(self, index: int, count: int) -> "Recording":
        """Mark it as one of a stack of `count`, with its share of the facts about all items."""
        facts = self.facts or {}
        if "sub" in facts:
            if len(facts["sub"]) != count:
                raise InputError(
                    f"it lists {counted(len(facts['sub']), 'person', 'people')} for "
                    f"{counted(count, 'scan')}"
                )
            if not facts["sub"][index]:
                raise InputError(f"its scan {index + 1} has no participant")
        item_facts = {key: values[index] for key, values in facts.items() if len(values) == count}
        return replace(self.described_by(item_facts), item=(index, count), facts=None)


def stated_tr(seconds: object) -> float | None:
    """Return the TR that a file states, in seconds, or None if the value cannot be a TR.

    No TR is 100 s long, so such a number is in milliseconds.
    """
    if not isinstance(seconds, int | float) or not 0 < seconds < 100_000:
        return None
    return round(seconds / 1000 if seconds >= 100 else float(seconds), 6)
