"""Rendering a hemisphere's mesh as an image, and drawing values on it."""

from typing import NamedTuple

import numpy as np

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import CORTEX, Surface
from counterbold.io.flatmaps.surfaces import Mesh
from counterbold.report.brains.panes import BRAIN_LENGTH, LEAST_VISIBLE, Overlay, Pane, middle_of
from counterbold.report.layout import Box

PIXELS = (400, 260)  # the width and height of one view of a hemisphere
FILLED_SHARE = 0.96  # of the width or the height
AMBIENT_LIGHT = 0.45
SHADES = 24  # of light; more would only make the files larger
BARE_CORTEX = (0.93, 0.93, 0.93, 1)


class SurfaceView(NamedTuple):
    """A mesh as it is seen from one side."""

    mesh: Mesh
    vertex: np.ndarray  # (height, width): the one that each pixel shows, or −1
    light: np.ndarray  # (height, width): each pixel's brightness


class SurfacePane(Pane):
    """A hemisphere from one side."""

    def __init__(self, mesh: Mesh, side: int, anatomy: Anatomy) -> None:
        _, vertex, light = render_mesh(mesh, side)
        filled = np.ix_((vertex >= 0).any(1), (vertex >= 0).any(0))
        self.vertex, self.light = vertex[filled], light[filled]
        height, width = self.vertex.shape
        self.size = BRAIN_LENGTH, BRAIN_LENGTH * height / width
        self.sides = ("L", "") if mesh.structure == CORTEX["L"] else ("", "R")
        self.elements = np.full(len(mesh.points), -1)  # that each vertex belongs to
        for part in anatomy.parts:
            if isinstance(part, Surface) and part.structure == mesh.structure:
                painted = anatomy.paint(np.arange(len(anatomy.labels)), part)[: len(mesh.points)]
                self.elements = np.where(np.isnan(painted), self.elements, painted).astype(int)
        self.shown = np.where(self.vertex < 0, -1, self.elements[self.vertex])  # by pixel

    def locate(self, element: int) -> np.ndarray | None:
        """Give the middle of what is seen of an element, unless most of it is hidden."""
        is_shown = self.shown == element
        if len(np.unique(self.vertex[is_shown])) < LEAST_VISIBLE * (self.elements == element).sum():
            return None
        return middle_of(is_shown)

    def draw(self, box: Box, overlay: Overlay) -> None:
        """Draw the cortex in grey, and in colour wherever it has a value."""
        picture = np.where(overlay.heights[:, None] > 0, overlay.colours, BARE_CORTEX)[self.shown]
        picture[..., :3] *= np.round(self.light * SHADES)[..., None] / SHADES
        picture[self.vertex < 0] = 1, 1, 1, 0
        box.image((255 * picture).astype(np.uint8))


def render_mesh(mesh: Mesh, side: int, size: tuple[int, int] = PIXELS) -> SurfaceView:
    """Find what each pixel shows from the left (−1) or the right (1), or of a flat mesh (0)."""
    if mesh.is_flat:
        points = np.c_[mesh.points * [1, -1], np.zeros(len(mesh.points))]
    else:
        points = mesh.points[:, [1, 2, 0]] * [side, -1, side]  # across, down, towards the viewer
    low, high = points[mesh.used, :2].min(0), points[mesh.used, :2].max(0)
    scale = FILLED_SHARE * (size / (high - low)).min()
    positions = (points[:, :2] - (low + high) / 2) * scale + (np.array(size) - 1) / 2
    faces = mesh.faces[points[mesh.faces, 2].sum(1).argsort()]  # from back to front

    face, column, row, weights = _covered_pixels(positions[faces])
    vertex = np.full(size[::-1], -1)
    light = np.ones(size[::-1])
    # Of several faces in one pixel the last, and so the nearest, stays.
    vertex[row, column] = faces[face, weights.argmax(1)]
    light[row, column] = (_brightness(points, faces)[faces[face]] * weights).sum(1)
    return SurfaceView(mesh, vertex, light)


def _covered_pixels(corners: np.ndarray) -> tuple[np.ndarray, ...]:
    """List the pixels whose centres lie in the triangles `corners`, (faces, 3, 2).

    Returns each one's face, column and row, and its (pixels, 3) barycentric coordinates.
    """
    first = np.ceil(corners.min(1)).astype(int)
    width, height = (np.floor(corners.max(1)).astype(int) - first + 1).T
    counts = width * height  # of the pixels in the box around each face
    face = np.repeat(np.arange(len(corners)), counts)
    row, column = np.divmod(np.arange(len(face)) - (counts.cumsum() - counts)[face], width[face])
    column += first[face, 0]
    row += first[face, 1]
    x = corners[face, :, 0] - column[:, None]
    y = corners[face, :, 1] - row[:, None]
    areas = x[:, [1, 2, 0]] * y[:, [2, 0, 1]] - x[:, [2, 0, 1]] * y[:, [1, 2, 0]]
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = areas / areas.sum(1, keepdims=True)
    is_inside = (weights >= 0).all(1)
    return face[is_inside], column[is_inside], row[is_inside], weights[is_inside]


def _brightness(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(vertices,): that of a matt surface which is lit from the viewer."""
    a, b, c = points[faces.T]
    face_normals = np.cross(b - a, c - a)
    normals = np.stack(
        [np.bincount(faces.ravel(), part.repeat(3), len(points)) for part in face_normals.T]
    )
    facing = np.abs(normals[2]) / np.linalg.norm(normals, axis=0).clip(min=1e-12)
    return AMBIENT_LIGHT + (1 - AMBIENT_LIGHT) * facing
