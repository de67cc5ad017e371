"""A glass brain, from the left, behind, the right and above, side by side in one pair of axes.

The outlines are nilearn's. They are read once, since drawing them anew takes a second a figure.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D

from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.spaces import apply_affine


@dataclass(frozen=True)
class View:
    name: str  # as nilearn calls it
    axes: tuple[int, int]
    sign: int
    shift: tuple[int, int]  # millimetres
    side: int = 0  # the hemisphere that it shows, if only one

    def project(self, points: np.ndarray) -> np.ndarray:
        return points[..., self.axes] * [self.sign, 1] + self.shift

    def shows(self, points: np.ndarray) -> np.ndarray:
        return points[..., 0] * self.side >= 0


VIEWS = (
    View("l", (1, 2), -1, (78, 0), -1),
    View("y", (0, 2), 1, (272, 0)),
    View("r", (1, 2), 1, (466, 0), 1),
    View("z", (0, 1), 1, (630, 16)),
)


@cache
def _outlines() -> tuple[list[Any], list[Any], list[float]]:
    from nilearn.plotting import plot_glass_brain

    figure, paths, colours, widths = Figure(), [], [], []
    display = plot_glass_brain(
        None, figure=figure, axes=figure.add_axes((0, 0, 1, 1)), display_mode="lyrz"
    )
    for view in VIEWS:
        axes, place = (
            display.axes[view.name].ax,
            Affine2D().scale(view.sign, 1).translate(*view.shift),
        )
        for patch in axes.patches:
            paths.append(
                patch.get_path().transformed(patch.get_transform() - axes.transData + place)
            )
            colours.append(patch.get_edgecolor())
            widths.append(0.7 * patch.get_linewidth())
    return paths, colours, widths


def outline(axes: Axes) -> None:
    paths, colours, widths = _outlines()
    lines = PathCollection(
        paths, facecolors="none", edgecolors=colours, linewidths=widths, zorder=2
    )
    lines.set_transform(axes.transData)
    axes.add_collection(lines, autolim=False)
    for view in VIEWS[1::2]:
        axes.text(view.shift[0] - 68, 78, "L")
        axes.text(view.shift[0] + 62, 78, "R")
    axes.set(xlim=(0, 706), ylim=(-94, 94), aspect="equal")
    axes.set_axis_off()


def draw_volume(axes: Axes, volume: Volume, painted: np.ndarray, scale: Any) -> None:
    """Each line of sight shows its value of the greatest size."""
    voxels = np.argwhere(np.nan_to_num(painted))
    values = painted[tuple(voxels.T)]
    order = np.abs(values).argsort()
    points, values = apply_affine(voxels[order], volume.affine), values[order]
    steps = np.abs(volume.affine[:3, :3]).sum(1)
    for view in VIEWS:
        if (shown := view.shows(points)).any():
            places, step = view.project(points[shown]), steps[list(view.axes)]
            pixels = np.rint((places - places.min(0)) / step).astype(int)
            image = np.full(pixels.max(0) + 1, np.nan)
            image[tuple(pixels.T)] = values[shown]  # the last, and so the greatest, stays
            low = places.min(0) - step / 2
            (left, bottom), (right, top) = low, low + step * image.shape
            axes.imshow(
                image.T,
                scale.cmap,
                scale.norm,
                extent=(left, right, bottom, top),
                origin="lower",
                interpolation="nearest",
            )


def draw_markers(axes: Axes, points: np.ndarray, sizes: np.ndarray, colours: np.ndarray) -> None:
    for view in VIEWS:
        shown = view.shows(points)
        across, up = view.project(points[shown]).T
        axes.scatter(
            across,
            up,
            s=sizes[shown],
            c=colours[shown],
            zorder=4,
            edgecolors="0.4",
            linewidths=0.3,
        )


def draw_lines(axes: Axes, ends: np.ndarray, colours: np.ndarray) -> None:
    """ends: (lines, 2, 3)."""
    for view in VIEWS:
        shown = view.shows(ends).all(1)
        lines = LineCollection(
            list(view.project(ends[shown])), colors=colours[shown], linewidths=1.3, zorder=3
        )
        axes.add_collection(lines, autolim=False)
