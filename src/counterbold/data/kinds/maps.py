"""Activation maps: a value for each region, voxel or vertex, or a 2D image of those."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from counterbold.data import limits
from counterbold.data.kinds.base import Array, Cleaned, Kind
from counterbold.data.placeholders import missing_codes
from counterbold.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Map(Kind):
    """An array of (regions,) or (height, width). It keeps its units, and its zeros are data."""

    name: str = field(default="map", init=False)
    noun = "maps"
    file_suffix = "statmap"
    layouts = (
        frozenset({"maps", "regions"}),
        frozenset({"height", "width"}),
        frozenset({"maps", "height", "width"}),
    )
    has_activation = True

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) not in (1, 2):
            raise InputError(f"expected (regions,) or (height, width), found shape {shape}")
        limits.require_within(int(np.prod(shape)), limits.MAP_ELEMENTS, "elements")

    def missing_codes(self, values: np.ndarray) -> np.ndarray:
        return missing_codes(values.reshape(-1, 1)).reshape(values.shape)

    def _cleaned(self, values: np.ndarray, standardize: bool, fewest: int) -> Cleaned:
        x = np.asarray(values, dtype=np.float64, order="C")
        missing = ~np.isfinite(x)
        if missing.all() or not np.ptp(x[~missing]):
            raise InputError("the map is constant or all NaN")
        return Cleaned(np.where(missing, 0, x).astype(np.float32), missing, np.zeros(0, bool))

    def entries(self, regions: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return regions

    def encode(self, x: Array) -> Array:
        return x.reshape(len(x), 1, math.prod(x.shape[1:]))

    def decode(self, z: Tensor, like: Tensor) -> Tensor:
        return z.reshape(len(z), *like.shape[1:])
