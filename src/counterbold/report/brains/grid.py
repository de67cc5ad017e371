"""Drawing a volume that is not in MNI space on its own grid: from the side, behind and above."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation, io_orientation

from counterbold.data.brain.atlas import Volume

SIDE_LABELS = ("PA", "LR", "LR")  # at the left and right of the views along x, y and z
GAP = 0.2  # between views, as a share of the widest


def draw_volume(axes: Axes, volume: Volume, painted: np.ndarray, scale: Any) -> None:
    """Draw the values `painted`, which have the shape of the volume.

    Each line of sight shows its value of the greatest size. A single slice is shown alone.
    """
    orientation = io_orientation(volume.affine)
    inside = apply_orientation(volume.labels > 0, orientation)
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(inside))
    inside = inside[box]
    values = apply_orientation(painted, orientation)[box]
    lengths = voxel_sizes(volume.affine)[orientation[:, 0].argsort()] * inside.shape
    view_axes = [inside.shape.index(1)] if 1 in inside.shape else [0, 1, 2]
    colours = scale.cmap.with_extremes(bad="0.7")
    gap = GAP * lengths.max()
    left = gap / 2
    tallest = 0.0
    for along in view_axes:
        width, height = np.delete(lengths, along)
        picture = colours(scale.norm(_greatest(values, along)))
        picture[~inside.any(along)] = 0
        extent = left, left + width, -height / 2, height / 2
        axes.imshow(picture.swapaxes(0, 1), extent=extent, origin="lower", interpolation="nearest")
        axes.text(left, 0, f"{SIDE_LABELS[along][0]} ", ha="right", va="center")
        axes.text(left + width, 0, f" {SIDE_LABELS[along][1]}", ha="left", va="center")
        left += width + gap
        tallest = max(tallest, height)
    axes.set(xlim=(0, left - gap / 2), ylim=(-0.55 * tallest, 0.55 * tallest), aspect="equal")
    axes.set_axis_off()


def _greatest(values: np.ndarray, axis: int) -> np.ndarray:
    """Take the value of the greatest size along an axis. It is NaN only if all of them are."""
    index = np.nan_to_num(np.abs(values), nan=-1).argmax(axis, keepdims=True)
    return np.take_along_axis(values, index, axis).squeeze(axis)
