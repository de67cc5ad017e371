"""What a reader found in a file, before it is oriented, labelled and cleaned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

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

    def take(self, index: int, axis: int) -> "OnDisk":
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return OnDisk(self.file, shape, lambda whole: np.moveaxis(self._of(whole), axis, 0)[index])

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
    person: str | None = None  # if a pipeline's naming says so

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def where(self) -> str:
        """For messages."""
        inside = self.key or (self.item and self.item[0] + 1)
        return f"{self.path} [{inside}]" if inside else str(self.path)

    def transposed(self) -> "Recording":
        return replace(self, values=self.values.T, columns=self.rows, rows=self.columns)
