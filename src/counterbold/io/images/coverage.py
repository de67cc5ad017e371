"""Computing a mask for maps that come without one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from counterbold.data.brain.spaces import Grid, is_same_grid
from counterbold.data.placeholders import SPARSE, without_codes
from counterbold.errors import InputError, format_shape
from counterbold.io.images.dense import DenseImage, open_dense

THREADS = 4  # unpacking a file releases the interpreter's lock


@dataclass(frozen=True)
class Coverage:
    """Where a cohort's maps have values, and what they hold elsewhere."""

    example: Path  # the first map on the grid
    mask: np.ndarray  # (x, y, z): the voxels in which any map has a number other than zero
    zeros_are_missing: bool  # or else the maps are thresholded, and their zeros are data
    has_nan_background: bool  # rather than zeros, outside the mask
    has_nan: bool  # anywhere

    @property
    def note(self) -> str:
        """Say how the mask was made."""
        if self.zeros_are_missing:
            inside = "Within it, a map's NaN and zeros count as missing, and are never edited."
        else:
            inside = "The maps look thresholded, so zeros within it are data."
        return (
            f"The mask is computed (--mask): {self.mask.sum():,} of the grid's "
            f"{self.mask.size:,} voxels have a value in at least one map. {inside}"
        )


class _Voxels(NamedTuple):
    """Two masks of one file's voxels, in Fortran order and packed into bits."""

    nonzero: np.ndarray
    nan: np.ndarray


def compute_coverage(paths: list[Path], as_maps: bool) -> Coverage | None:
    """Find the voxels in which any of these volumes has a value, so that no value is lost.

    Files that are broken or on another grid do not count; they are reported when they are read.
    The result is None unless most files hold one volume, or `as_maps` says that all hold maps.
    """
    grids = {path: grid for path in paths if (grid := _grid_of_maps(path, as_maps))}
    if len(grids) <= len(paths) / 2:
        return None
    paths = _on_commonest_grid(grids)
    with ThreadPoolExecutor(THREADS) as pool:
        files = [voxels for voxels in pool.map(_classify_voxels, paths) if voxels]
    if not files:
        return None
    in_mask = np.bitwise_or.reduce([voxels.nonzero for voxels in files])
    if not in_mask.any():
        raise InputError(f"Cannot use {paths[0]}: it holds only zeros and NaN, as all the maps do.")
    shape = grids[paths[0]].shape
    n_voxels = int(np.prod(shape))
    n_inside = _count(in_mask)
    n_zeros = np.median([_count(in_mask & ~(voxels.nonzero | voxels.nan)) for voxels in files])
    n_nan_outside = np.median([_count(voxels.nan & ~in_mask) for voxels in files])
    return Coverage(
        example=paths[0],
        mask=np.unpackbits(in_mask, count=n_voxels).astype(bool).reshape(shape, order="F"),
        zeros_are_missing=bool(n_zeros < SPARSE * n_inside),
        has_nan_background=bool(n_nan_outside > (n_voxels - n_inside) / 2),
        has_nan=any(voxels.nan.any() for voxels in files),
    )


def _grid_of_maps(path: Path, as_maps: bool) -> Grid | None:
    with suppress(Exception):  # each library has its own errors for a broken file
        image = open_dense((path,))
        if as_maps or image.kind == "map":
            return image.grid
    return None


def _on_commonest_grid(grids: dict[Path, Grid]) -> list[Path]:
    """List the files on the grid that most have. Refuse a cohort that has no such grid."""
    shapes, affines = zip(*grids.values(), strict=True)
    median = Grid(tuple(np.median(shapes, 0)), np.median(affines, 0))  # the majority's, if any
    paths = [path for path, grid in grids.items() if is_same_grid(grid, median)]
    if len(paths) > len(grids) / 2:
        return paths
    first = next(iter(grids))
    other = next(path for path, grid in grids.items() if not is_same_grid(grid, grids[first]))
    raise InputError(
        f"The voxel grid of {other} ({format_shape(grids[other].shape)}) differs in shape, "
        f"position or orientation from that of {first} ({format_shape(grids[first].shape)}). "
        "Resample the maps to one grid, as with nilearn.image.resample_to_img, or give --atlas "
        "for the means of its regions."
    )


def _classify_voxels(path: Path) -> _Voxels | None:
    with suppress(Exception):
        return _classify(open_dense((path,)))
    return None


def _classify(image: DenseImage) -> _Voxels:
    nonzero = nan = np.zeros(1, bool)
    for chunk in image.chunks():
        values = without_codes(chunk.T)
        is_finite = np.isfinite(values)
        nonzero = nonzero | (is_finite & (np.abs(values) > image.rounding)).any(1)
        nan = nan | ~is_finite.all(1)
    return _Voxels(np.packbits(nonzero), np.packbits(nan))


def _count(bits: np.ndarray) -> int:
    return int(np.count_nonzero(np.unpackbits(bits)))
