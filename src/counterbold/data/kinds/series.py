"""Time series: an array of (frames, regions)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from counterbold.data import limits
from counterbold.data.kinds.base import FEWEST_FRAMES, Array, Cleaned, Kind
from counterbold.data.kinds.constraints import Constraint, SameMoments
from counterbold.data.placeholders import CODES, blanked, missing_codes, zero_frames
from counterbold.errors import InputError, counted

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Series(Kind):
    """A run, or a block of one. Its frames can be censored and its regions z-scored."""

    name: str = field(default="series", init=False)
    noun = "time series"
    file_suffix = "timeseries"
    layouts = (frozenset({"frames", "regions"}), frozenset({"scans", "frames", "regions"}))
    has_time = True
    has_activation = True
    has_connections = True

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2 or not shape[1]:
            raise InputError(f"expected (frames, regions), found shape {shape}")
        limits.require_within(shape[0], limits.FRAMES, "frames")
        limits.require_within(shape[1], limits.REGIONS, "regions")

    def missing_codes(self, values: np.ndarray) -> np.ndarray:
        """Judge each region alone. A frame that is filled with one code is missing too."""
        is_code = missing_codes(values)
        if values.shape[1] > 1:
            is_filled = np.isin(values[:, 0], CODES)
            is_filled[is_filled] = np.ptp(values[is_filled], axis=1) == 0
            is_code[is_filled] = True
        return is_code

    def without_placeholders(self, values: np.ndarray) -> np.ndarray:
        """Also blank the frames of zeros that censor or pad a series."""
        values = super().without_placeholders(values)
        return blanked(values, zero_frames(values)[:, None])

    def _cleaned(self, values: np.ndarray, standardize: bool, fewest: int) -> Cleaned:
        return clean_series(values, standardize, fewest)

    def entries(self, regions: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return frames[:, None] & regions

    def encode(self, x: Array) -> Array:
        return x

    def decode(self, z: Tensor, like: Tensor) -> Tensor:
        return z

    def constraint(self, original: Tensor, free: Tensor, standardized: bool) -> Constraint:
        return SameMoments(original, free) if standardized else Constraint(original, free)


def clean_series(values: ArrayLike, standardize: bool, fewest: int = FEWEST_FRAMES) -> Cleaned:
    """Censor the frames without any number. A constant region, or one with a gap, is missing."""
    x = np.asarray(values, dtype=np.float64, order="C")
    measured, censored = x, np.zeros(len(x), bool)  # most scans are whole, and need no copy
    if not (finite := np.isfinite(x)).all():
        censored = np.asarray(~finite.any(1))
        measured = np.where(finite[~censored].all(0), x[~censored], 0)
    if len(measured) < fewest:
        raise InputError(
            f"it has {counted(len(measured), 'frame')} with data; at least {fewest} are needed"
        )
    mean = measured.mean(0)
    centred = measured - mean
    std = np.sqrt(np.einsum("fr,fr->r", centred, centred) / len(measured))
    missing = std <= 1e-12 * np.abs(mean)  # constant, up to the rounding of the mean
    if missing.all():
        raise InputError("every region is constant or has gaps")
    if standardize:
        measured = np.multiply(centred, 1 / np.where(missing, 1, std), out=centred)
    if censored.any():
        array = np.zeros(x.shape, np.float32)
        array[~censored] = measured
    else:
        array = measured.astype(np.float32)
    array[:, missing] = 0
    return Cleaned(array, missing, censored)
