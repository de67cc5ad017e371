"""Drawing a glass brain from the left, behind, the right and above.

The outlines are nilearn's, read from its files: its plotting takes seconds to import.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import distribution
from typing import NamedTuple

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.spaces import apply_affine
from counterbold.report.brains.panes import LEAST_VISIBLE, Overlay, Pane
from counterbold.report.layout import Box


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
BLACK = "#000000"  # of the main contours in those drawings; the sulci are grey
LEAST_ZOOM_FOR_SULCI = 0.35  # points to a millimetre
MOST_VECTOR_DOTS = 100
MOST_REGIONS = 2000  # more dots than this stand for vertices, and are small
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


@cache
def _markers(view: View) -> list[Contour]:
    """The outline around its own centre, with all contours of one colour and width in one path."""
    to_centre = Affine2D().translate(*-bounds(view).corners().mean(0))
    paths = defaultdict(list)
    for path, colour, width in outline(view):
        paths[colour, width].append(path.transformed(to_centre))
    return [
        Contour(Path.make_compound_path(*paths[style]), *style) for style in sorted(paths)[::-1]
    ]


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


class Voxels(NamedTuple):
    """The labelled voxels of a volume in MNI space."""

    points: np.ndarray  # (voxels, 3)
    elements: np.ndarray  # (voxels,): the position of each one's region
    size: np.ndarray  # (3,), along the axes of the space

    @classmethod
    def of(cls, volume: Volume, anatomy: Anatomy) -> "Voxels":
        """Find the voxels of one of the anatomy's parts."""
        elements = anatomy.paint(np.arange(len(anatomy.labels)), volume)
        is_labelled = np.isfinite(elements)
        points = apply_affine(np.argwhere(is_labelled), volume.affine)
        return cls(points, elements[is_labelled].astype(int), abs(volume.affine[:3, :3]).sum(1))


class GlassPane(Pane):
    """A see-through view. Each line of sight shows its value of the greatest size."""

    def __init__(
        self, view: View, volumes: list[Voxels], coordinates: np.ndarray, is_marker: np.ndarray
    ) -> None:
        self.view = view
        self.volumes = volumes
        self.coordinates = coordinates  # (elements, 3)
        self.is_marker = is_marker  # (elements,): which are drawn as dots
        self.bounds = bounds(view)
        self.size = self.bounds.width, self.bounds.height
        self.sides = {-1: ("L", ""), 0: ("L", "R"), 1: ("", "R")}[view.side]

    def locate(self, element: int) -> np.ndarray | None:
        """Give the middle of what is seen of an element, unless it is in the other hemisphere."""
        points = self.coordinates[[element]]
        if self.volumes and not self.is_marker[element]:
            points = np.vstack([part.points[part.elements == element] for part in self.volumes])
        is_shown = self.view.shows(points)
        if is_shown.sum() <= LEAST_VISIBLE * len(points):
            return None
        places = self.view.project(points[is_shown])
        x, y = places[np.linalg.norm(places - np.median(places, 0), axis=1).argmin()]
        return np.array([x - self.bounds.x0, self.bounds.y1 - y]) / self.size

    def draw(self, box: Box, overlay: Overlay) -> None:
        """Draw the voxels, the outline, the lines and then the dots."""
        zoom = box.width / self.bounds.width  # points to a millimetre
        to_box = Affine2D().translate(-self.bounds.x0, -self.bounds.y1).scale(zoom, -zoom)
        to_box.translate(box.left, box.top)
        for voxels in self.volumes:
            self._draw_voxels(box, to_box, voxels, overlay)
        self._draw_outline(box, zoom)
        self._draw_lines(box, to_box, overlay, zoom)
        self._draw_dots(box, to_box, overlay, zoom)

    def _draw_outline(self, box: Box, zoom: float) -> None:
        """Each kind of contour is a marker, since an SVG file holds a repeated marker once."""
        for path, colour, width in _markers(self.view):
            if colour == BLACK or zoom >= LEAST_ZOOM_FOR_SULCI:
                marker = Line2D(
                    *np.array(box.centre)[:, None],
                    marker=path,
                    markersize=round(2 * zoom * np.abs(path.vertices).max(), 2),
                    markerfacecolor="none",
                    markeredgecolor="#4a4f55" if colour == BLACK else "#cdd1d5",
                    markeredgewidth=round(width * min(zoom, 0.6), 2),
                    snap=False,
                )
                box.canvas.add_artist(marker)

    def _draw_lines(self, box: Box, to_box: Affine2D, overlay: Overlay, zoom: float) -> None:
        for line in overlay.lines[::-1]:
            ends = self.coordinates[[line.first, line.second]]
            if self.view.shows(ends).all():
                x, y = to_box.transform(self.view.project(ends)).T
                style = overlay.style_of(line)
                box.canvas.plot(x, y, marker="o", markersize=5 * zoom, mew=0, zorder=3, **style)

    def _draw_dots(self, box: Box, to_box: Affine2D, overlay: Overlay, zoom: float) -> None:
        heights = overlay.heights[:-1] * (self.is_marker & self.view.shows(self.coordinates))
        dots = heights.argsort()[np.count_nonzero(heights == 0) :]
        if not len(dots):
            return
        are_vertices = self.is_marker.sum() > MOST_REGIONS
        diameter = 3 if are_vertices else 12  # millimetres
        x, y = to_box.transform(self.view.project(self.coordinates[dots])).T
        box.canvas.scatter(
            x,
            y,
            s=(zoom * diameter) ** 2,
            c=overlay.colours[dots],
            edgecolors="white",
            linewidths=0 if are_vertices else 0.6 * zoom,
            zorder=4,
            rasterized=len(dots) > MOST_VECTOR_DOTS,
        )

    def _draw_voxels(self, box: Box, to_box: Affine2D, voxels: Voxels, overlay: Overlay) -> None:
        heights = overlay.heights[voxels.elements]
        shown = np.flatnonzero((heights > 0) & self.view.shows(voxels.points))
        if not len(shown):
            return
        shown = shown[heights[shown].argsort()]
        positions = self.view.project(voxels.points[shown])
        pixel_size = voxels.size[list(self.view.axes)]
        pixels = np.rint((positions - positions.min(0)) / pixel_size).astype(int)
        image = np.full(pixels.max(0) + 1, -1)
        image[tuple(pixels.T)] = voxels.elements[shown]  # the last, and so the highest, stays
        corner = positions.min(0) - pixel_size / 2
        (left, bottom), (right, top) = to_box.transform([corner, corner + pixel_size * image.shape])
        frame = replace(box, left=left, top=top, width=right - left, height=bottom - top)
        frame.image(overlay.colours[image.T[::-1]])
