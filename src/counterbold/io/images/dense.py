"""NIfTI, AFNI, CIFTI and GIFTI behind one view: rows of values, and the place of each column."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import cifti2

from counterbold.data import limits
from counterbold.data.brain.spaces import Grid, Space, volume_space
from counterbold.errors import InputError, format_shape
from counterbold.io.images.headers import (
    cifti_tr,
    gifti_structure,
    grid_of,
    mesh_of,
    nifti_tr,
    open_image,
    space_of,
)

CHUNK = 1 << 23  # values read at a time


@dataclass(frozen=True)
class DenseImage:
    """An image with a value for every voxel or vertex, in one or more rows (frames or maps)."""

    chunks: Callable[[], Iterator[np.ndarray]]  # each (rows, elements); voxels in Fortran order
    description: str  # for messages
    kind: str | None  # None unless the file shows which kind of data it holds
    brain_models: cifti2.BrainModelAxis | None = None  # None for a plain volume
    grid: Grid | None = None  # None if it has only vertices
    tr: float | None = None
    space: Space = field(default_factory=Space)  # of its voxels
    mesh: Space = field(default_factory=Space)  # of its vertices
    rounding: float = 0.0  # how far from 0 a stored zero may be


def open_dense(files: tuple[Path, ...]) -> DenseImage:
    """Open one image file, or the GIFTI files of two hemispheres as one image."""
    images = [open_image(file) for file in files]
    if isinstance(images[0], nib.GiftiImage):
        return _from_gifti(files, images)
    if isinstance(images[0], cifti2.Cifti2Image):
        return _from_cifti(files[0], images[0])
    return _from_volume(files[0], images[0])


def _from_volume(path: Path, image: Any) -> DenseImage:
    if image.ndim not in (3, 4):
        raise InputError(f"it is an image of shape {format_shape(image.shape)}, not 3D or 4D")
    n_voxels = math.prod(image.shape[:3])
    n_rows = math.prod(image.shape[3:])
    limits.require_within(n_rows, limits.FRAMES, "frames")
    rows_per_chunk = max(1, CHUNK // n_voxels)

    def chunks() -> Iterator[np.ndarray]:
        for start in range(0, n_rows, rows_per_chunk):
            if image.ndim == 4:
                values = image.dataobj[..., start : start + rows_per_chunk]
            else:
                values = image.dataobj[...]
            yield values.reshape(n_voxels, -1, order="F").T

    return DenseImage(
        chunks,
        description=f"a {image.ndim}D image ({format_shape(image.shape)})",
        kind="map" if n_rows == 1 else None,
        grid=Grid(image.shape[:3], image.affine),
        tr=nifti_tr(image) if n_rows > 1 else None,
        space=space_of(path, image),
        rounding=_rounding_of_zero(image),
    )


def _rounding_of_zero(image: Any) -> float:
    """Integers with an offset, as nibabel writes them, have no exact zero. Give half their step."""
    has_offset = bool(getattr(image.dataobj, "inter", 0))
    is_integer = image.get_data_dtype().kind in "iu"
    return abs(float(image.dataobj.slope)) / 2 if has_offset and is_integer else 0.0


def _from_cifti(path: Path, image: Any) -> DenseImage:
    row_axis = image.header.get_axis(0)
    brain_models = image.header.get_axis(1)
    if not isinstance(brain_models, cifti2.BrainModelAxis):
        raise InputError("its columns are not grayordinates, as its name says")

    def chunks() -> Iterator[np.ndarray]:
        values = np.asarray(image.dataobj)  # memory-mapped, not copied
        rows_per_chunk = max(1, CHUNK // len(brain_models))
        for start in range(0, len(values), rows_per_chunk):
            yield values[start : start + rows_per_chunk]

    grid = grid_of(brain_models)
    return DenseImage(
        chunks,
        description=f"a dense CIFTI file ({format_shape(image.shape)})",
        kind="map" if isinstance(row_axis, cifti2.ScalarAxis) else None,
        brain_models=brain_models,
        grid=grid,
        tr=cifti_tr(row_axis),
        space=volume_space(path.name, grid) if grid else Space(),
        mesh=mesh_of(path, brain_models.nvertices.values()),
    )


def _from_gifti(files: tuple[Path, ...], images: list[Any]) -> DenseImage:
    hemispheres = [np.column_stack([array.data for array in image.darrays]).T for image in images]
    if len({len(hemisphere) for hemisphere in hemispheres}) > 1:
        raise InputError("its hemispheres differ in length")
    axes = []
    for path, image, hemisphere in zip(files, images, hemispheres, strict=True):
        n_vertices = hemisphere.shape[1]
        structure = gifti_structure(path, image)
        axes.append(
            cifti2.BrainModelAxis.from_surface(np.arange(n_vertices), n_vertices, structure)
        )
    brain_models = sum(axes[1:], axes[0])
    values = np.hstack(hemispheres)
    return DenseImage(
        lambda: iter([values]),
        description=f"a GIFTI file ({format_shape(values.shape)} vertices)",
        kind="map" if len(values) == 1 else None,
        brain_models=brain_models,
        mesh=mesh_of(files[0], brain_models.nvertices.values()),
    )
