"""Drawing a glass brain from the left, behind, the right and above, in one pair of axes.

The outlines are nilearn's, read from its files: its plotting takes seconds to import.
"""

import json
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox

from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.spaces import apply_affine


@dataclass(frozen=True)
class View:
    """One of the four projections of the brain, and its position in the figure."""

    name: str  # as nilearn calls it
    axes: tuple[int, int]  # of MNI space, which run across and up
    sign: int  # −1 mirrors the view
    shift: tuple[int, int]  # millimetres
    side: int = 0  # −1 or 1 to show only the left or the right hemisphere

    def project(self, points: np.ndarray) -> np.ndarray:
        """Turn MNI coordinates, (..., 3), into the figure's, (..., 2)."""
        return points[..., self.axes] * [self.sign, 1] + self.shift

    def shows(self, points: np.ndarray) -> np.ndarray:
        """Mark the points, (..., 3), that lie in a hemisphere which this view shows."""
        return points[..., 0] * self.side >= 0


VIEWS = (
    View("l", (1, 2), -1, (78, 0), -1),
    View("y", (0, 2), 1, (272, 0)),
    View("r", (1, 2), 1, (466, 0), 1),
    View("z", (0, 1), 1, (630, 16)),
)


DRAWINGS = {  # by a view's axes: nilearn's drawing, and the affine that fits it to MNI space
    (1, 2): ("side", (0.38, 0, 0, 0.38, -108, -70)),
    (0, 2): ("back", (0.39, 0, 0, 0.39, -73, -73)),
    (0, 1): ("top", (0.36, 0, 0, 0.37, -71, -107)),
}
SEGMENT_CODES = {2: Path.LINETO, 3: Path.CURVE3, 4: Path.CURVE4}  # by the number of points


class Contour(NamedTuple):
    """One line of a view's outline."""

    path: Path  # in the coordinates of `View.project`
    colour: str
    width: float  # points


@cache
def outline(view: View) -> list[Contour]:
    """Return the contours of the brain in one view."""
    name, affine = DRAWINGS[view.axes]
    file = f"nilearn/plotting/glass_brain_files/brain_schematics_{name}.json"
    drawing = json.loads(distribution("nilearn").locate_file(file).read_text())
    placement = Affine2D.from_values(*affine).scale(view.sign, 1).translate(*view.shift)
    return [
        Contour(
            _joined([item["pts"] for item in line["items"]]).transformed(placement),
            line["edgecolor"],
            0.7 * line["linewidth"],
        )
        for line in drawing["paths"]
    ]


def bounds(view: View) -> Bbox:
    """Return the box around a view's outline, in the coordinates of `View.project`."""
    points = np.concatenate([contour.path.vertices for contour in outline(view)])
    return Bbox([points.min(0), points.max(0)])


def _joined(segments: list[list[list[float]]]) -> Path:
    """Join lines and Bézier curves, each given by its points, into one path."""
    points: list[list[float]] = []
    codes = []
    for start, *others in segments:
        if points[-1:] != [start]:
            points.append(start)
            codes.append(Path.MOVETO)
        points += others
        codes += [SEGMENT_CODES[len(others) + 1]] * len(others)
    return Path(points, codes)


def draw_outline(axes: Axes) -> None:
    """Draw the brain's contours in all views, and fit the axes around them."""
    paths, colours, widths = zip(*(line for view in VIEWS for line in outline(view)), strict=True)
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
    """Draw the values `painted`, which have the shape of the volume.

    Each line of sight shows its value of the greatest size.
    """
    voxels = np.argwhere(np.nan_to_num(painted))
    values = painted[tuple(voxels.T)]
    order = np.abs(values).argsort()
    points = apply_affine(voxels[order], volume.affine)
    values = values[order]
    voxel_size = np.abs(volume.affine[:3, :3]).sum(1)
    for view in VIEWS:
        is_visible = view.shows(points)
        if not is_visible.any():
            continue
        positions = view.project(points[is_visible])
        pixel_size = voxel_size[list(view.axes)]
        pixels = np.rint((positions - positions.min(0)) / pixel_size).astype(int)
        image = np.full(pixels.max(0) + 1, np.nan)
        image[tuple(pixels.T)] = values[is_visible]  # the last, and so the greatest, stays
        corner = positions.min(0) - pixel_size / 2
        left, bottom = corner
        right, top = corner + pixel_size * image.shape
        extent = (left, right, bottom, top)
        axes.imshow(
            image.T, scale.cmap, scale.norm, extent=extent, origin="lower", interpolation="nearest"
        )


def draw_markers(axes: Axes, points: np.ndarray, sizes: np.ndarray, colours: np.ndarray) -> None:
    """Draw a dot at each of the MNI coordinates `points`, (dots, 3)."""
    for view in VIEWS:
        is_visible = view.shows(points)
        across, up = view.project(points[is_visible]).T
        axes.scatter(
            across,
            up,
            s=sizes[is_visible],
            c=colours[is_visible],
            zorder=4,
            edgecolors="0.4",
            linewidths=0.3,
        )


def draw_lines(axes: Axes, ends: np.ndarray, colours: np.ndarray) -> None:
    """Draw lines between the MNI coordinates `ends`, (lines, 2, 3)."""
    for view in VIEWS:
        is_visible = view.shows(ends).all(1)
        lines = LineCollection(
            list(view.project(ends[is_visible])),
            colors=colours[is_visible],
            linewidths=1.3,
            zorder=3,
        )
        axes.add_collection(lines, autolim=False)
