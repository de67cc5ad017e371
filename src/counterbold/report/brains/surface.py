"""Rendering a hemisphere's mesh as an image."""

from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from counterbold.io.flatmaps.surfaces import Mesh

PIXELS = (400, 260)  # the width and height of one view of a hemisphere


class SurfaceView(NamedTuple):
    """A mesh as it is seen from one side."""

    mesh: Mesh
    vertex: np.ndarray  # (height, width): the one that each pixel shows, or −1
    light: np.ndarray  # (height, width): each pixel's brightness


def render_mesh(mesh: Mesh, side: int, size: tuple[int, int] = PIXELS) -> SurfaceView:
    """Find what each pixel shows from the left (−1) or the right (1), or of a flat mesh (0).

    Each face is drawn, back to front, in a colour that spells its number, which is then read back.
    """
    if mesh.is_flat:
        points = np.c_[mesh.points, np.zeros_like(mesh.points[:, 0])]
    else:
        points = mesh.points[:, [1, 2, 0]] * [side, 1, side]  # across, up, towards the viewer
    corners = points[mesh.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = 0.45 + 0.55 * np.abs(normals[:, 2]) / np.linalg.norm(normals, axis=1).clip(min=1e-12)
    order = corners[:, :, 2].mean(1).argsort()
    codes = ((order[:, None] + 1) >> np.array([0, 8, 16]) & 255) / 255
    canvas = FigureCanvasAgg(Figure(figsize=size, dpi=1, facecolor="black"))
    axes = canvas.figure.add_axes((0.02, 0.02, 0.96, 0.96), aspect="equal")
    axes.add_collection(
        PolyCollection(corners[order, :, :2], facecolors=codes, linewidths=0, antialiased=False)
    )
    axes.set_axis_off()
    axes.margins(0)
    canvas.draw()
    face = np.asarray(canvas.buffer_rgba())[..., :3].astype(int) @ [1, 1 << 8, 1 << 16] - 1
    return SurfaceView(mesh, np.where(face < 0, -1, mesh.faces[face, 0]), light[face])
