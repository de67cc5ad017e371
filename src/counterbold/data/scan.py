"""One scan, as the classifier sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from counterbold.errors import InputError
from counterbold.store import fingerprint

FEWEST_FRAMES = 4


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    participant: str
    label: str | None
    array: np.ndarray = field(repr=False)  # (frames, regions) float32; zero where not `valid`
    missing: np.ndarray = field(repr=False)  # (regions,) constant, or with gaps
    censored: np.ndarray = field(repr=False)  # (frames,)
    info: Mapping[str, str] = field(default_factory=dict)  # its row of the participants table

    @property
    def valid(self) -> np.ndarray:
        """(frames, regions): the entries that were measured."""
        return ~self.censored[:, None] & ~self.missing

    @cached_property
    def digest(self) -> str:
        """Identifies the content, whatever the scan is called and wherever it stands."""
        return fingerprint(self.array)


def clean_series(values: ArrayLike, standardize: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The array, missing regions and censored frames of a raw (frames, regions) series.

    A frame without any number is censored. A region is missing if it is constant or has a gap in
    another frame.
    """
    x = np.array(values, dtype=np.float64, order="C")
    if x.ndim != 2 or not x.shape[1]:
        raise InputError(f"expected (frames, regions), found shape {x.shape}")
    finite = np.isfinite(x)
    censored = finite.sum(1) == 0
    kept = x[~censored]
    if len(kept) < FEWEST_FRAMES:
        raise InputError(
            f"it has {len(kept)} frames with data; at least {FEWEST_FRAMES} are needed"
        )
    kept[:, ~finite[~censored].all(0)] = 0
    mean, spread = kept.mean(0), kept.std(0)
    missing = spread <= 1e-12 * np.abs(mean)  # constant, up to the rounding of the mean
    if missing.all():
        raise InputError("every region is constant or has gaps")
    if standardize:
        kept = (kept - mean) / np.where(missing, 1, spread)
    kept[:, missing] = 0
    array = np.zeros(x.shape, np.float32)
    array[~censored] = kept
    array.flags.writeable = False
    return array, missing, censored


def standard_units(scans: Sequence[Scan]) -> tuple[Tensor, Tensor]:
    """Each region's mean and standard deviation over all measured entries."""
    count = np.maximum(1, sum(scan.valid.sum(0) for scan in scans))
    mean = sum(scan.array.sum(0, dtype=float) for scan in scans) / count
    variance = sum(((scan.array - mean) ** 2 * scan.valid).sum(0) for scan in scans) / count
    return torch.tensor(mean).float(), torch.tensor(
        np.where(variance > 0, variance, 1)
    ).sqrt().float()
