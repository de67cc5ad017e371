"""Reading a label image or a mask, and resampling it to another grid."""

import math
from pathlib import Path

import nibabel as nib
import numpy as np

from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.spaces import Grid
from counterbold.errors import InputError, format_shape
from counterbold.io.images.headers import open_image

FLOAT_ERROR = 1e-3  # the most by which a label that was stored as a float may be off


def read_volume(path: Path) -> Volume:
    """Read a 3D label image or mask. NaN counts as background."""
    image = open_image(path)
    if len(image.shape) < 3 or math.prod(image.shape[3:]) > 1:
        raise InputError(f"it has shape {format_shape(image.shape)}; one 3D volume is needed")
    values = np.nan_to_num(np.asarray(image.dataobj)).reshape(image.shape[:3])
    is_stored_as_integers = np.issubdtype(image.get_data_dtype(), np.integer)
    slope = float(getattr(image.dataobj, "slope", 0)) if is_stored_as_integers else 0
    return Volume(_undo_storage_error(values, abs(slope)), image.affine)


def resample_labels(volume: Volume, grid: Grid) -> np.ndarray:
    """Return a volume's labels on another grid, by nearest neighbour as nilearn's maskers do."""
    if volume.labels.shape == tuple(grid.shape) and np.allclose(volume.affine, grid.affine):
        return volume.labels
    from nilearn.image import resample_img
    from nilearn.image.resampling import BoundingBoxError

    image = nib.Nifti1Image(volume.labels.astype(np.int32), volume.affine)
    try:
        resampled = resample_img(image, grid.affine, grid.shape, interpolation="nearest")
    except BoundingBoxError:  # the grids do not overlap
        return np.zeros(grid.shape, np.int32)
    return np.asarray(resampled.dataobj)


def _undo_storage_error(values: np.ndarray, step: float) -> np.ndarray:
    """Round whole numbers that only storage has moved, as from 1 to 0.99998. Others stay.

    `step` is the distance between the values that the file can hold, if it scales integers.
    """
    if np.issubdtype(values.dtype, np.integer):
        return values
    distinct = np.unique(values)
    error = np.abs(distinct - distinct.round()).max()
    stay_distinct = len(np.unique(distinct.round())) == len(distinct)
    is_quantisation = stay_distinct and error <= step / 2 + FLOAT_ERROR
    return values.round() if error <= FLOAT_ERROR or is_quantisation else values
