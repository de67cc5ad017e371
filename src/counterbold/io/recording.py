"""What a reader found in a file, before it is oriented, labelled and cleaned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from counterbold.errors import InputError

FRAMES_FIRST, REGIONS_FIRST = "frames,regions", "regions,frames"


@dataclass(frozen=True)
class OnDisk:
    """An array in a .npy file, or a view of it, that is read only when NumPy asks for it."""

    file: Path
    shape: tuple[int, ...]
    view: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def T(self) -> "OnDisk":
        return OnDisk(self.file, self.shape[::-1], lambda whole: self._of(whole).T)

    def take(self, index: int | list[int], axis: int) -> "OnDisk":
        shape = (*self.shape[:axis], *np.shape(index), *self.shape[axis + 1 :])
        before = (slice(None),) * axis
        return OnDisk(self.file, shape, lambda whole: self._of(whole)[(*before, index)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.view:
            return np.array(self.view(np.load(self.file, mmap_mode="r")), dtype)
        return np.asarray(self._of(np.load(self.file)), dtype)

    def _of(self, whole: np.ndarray) -> np.ndarray:
        return self.view(whole) if self.view else whole.reshape(self.shape)


@dataclass(frozen=True)
class Recording:
    path: Path
    name: str
    values: np.ndarray | OnDisk
    columns: list[str] | None = None
    rows: list[str] | None = None
    labelled: bool = False  # numbers in `columns` are atlas labels, even if they run 1, 2, 3
    layout: str | None = None  # if the format fixes it
    kind: str | None = None  # likewise
    tr: float | None = None
    key: str | None = None  # its name inside a file that holds several
    item: tuple[int, int] | None = None  # (place, count) in a stack without names
    censored: list[bool] | None = None  # per original frame; `values` may lack those marked
    removed_frames: int = 0
    empty_rows: list[int] | None = None  # places of dropped rows that may have been frames
    open_ended: bool = False  # an empty last column was dropped, which may have been a region
    motion: float | None = None  # mean framewise displacement in millimetres
    upright: bool = False  # frames are in rows, whatever layout is asked for
    cell: list[tuple[int, int]] | None = None  # (place, count) on each axis of a grid of cells
    facts: dict[str, list[str]] | None = None  # stored for each row or item: "sub", "run", ...
    titles: list[str] | None = None  # the names of all items of its stack
    person: str | None = None  # if stored with the data
    own_facts: dict[str, str] = field(default_factory=dict)  # likewise
    notes: list[str] = field(default_factory=list)  # guesses made while reading, for the inventory
    removed_at_start: int = 0  # of `removed_frames`

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def unplaced_frames(self) -> int:
        """Taken out at unknown times, so that no two frames are known to be neighbours."""
        return self.removed_frames - self.removed_at_start

    @property
    def where(self) -> str:
        """For messages."""
        inside = self.key or (self.item and self.item[0] + 1)
        return f"{self.path} [{inside}]" if inside else str(self.path)

    @property
    def title(self) -> str | None:
        return self.titles[self.item[0]] if self.titles and self.item else None

    def transposed(self) -> "Recording":
        turned = replace(self, values=self.values.T, columns=self.rows, rows=self.columns)
        return replace(turned, titles=None, empty_rows=None, removed_frames=0, removed_at_start=0)

    def described_by(self, facts: Mapping[str, str]) -> "Recording":
        own = {key: value for key, value in facts.items() if value and key != "sub"}
        return replace(self, person=facts.get("sub") or self.person, own_facts=self.own_facts | own)

    def as_item(self, place: int, count: int) -> "Recording":
        """One of a stack, with its share of what is stored about all."""
        facts = self.facts or {}
        if len(people := facts.get("sub", [""] * count)) != count:
            raise InputError(f"it lists {len(people)} people for {count} scans")
        if "sub" in facts and not people[place]:
            raise InputError(f"its scan {place + 1} has no participant")
        own = {key: values[place] for key, values in facts.items() if len(values) == count}
        return replace(self.described_by(own), item=(place, count), facts=None)


def stated_tr(seconds: object) -> float | None:
    """No TR is 100 s long; such a number is milliseconds under the wrong unit."""
    if not isinstance(seconds, int | float) or not 0 < seconds < 100_000:
        return None
    return round(seconds / 1000 if seconds >= 100 else float(seconds), 6)
