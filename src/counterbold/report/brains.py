"""Values of regions on a surface, a glass brain, their own grid, markers or else a profile."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Surface, Volume
from counterbold.errors import InputError
from counterbold.io.flatmaps.surfaces import Mesh, meshes_for
from counterbold.io.parsing.sources import Source
from counterbold.report import glass, grid
from counterbold.report.figures import ACCENT, INK, WIDTH, plain, reach

VIEW = (260, 400)  # pixels
HEIGHT, BAR = 2.6, (0.91, 0.15, 0.012, 0.7)
MOST_BARS = 1000


@dataclass(frozen=True)
class Brains:
    anatomy: Anatomy
    shape: tuple[int, ...]  # of a map or a frame
    meshes: list[Mesh]

    @classmethod
    def of(
        cls, anatomy: Anatomy, shape: tuple[int, ...], surfaces: Iterable[Source] | None
    ) -> "Brains":
        cortex = [part for part in anatomy.parts if isinstance(part, Surface)]
        if surfaces and not cortex:
            raise InputError("Surfaces are for an atlas or for maps that lie on a surface.")
        return cls(anatomy, shape, meshes_for(cortex, surfaces, anatomy.mesh))

    @property
    def volumes(self) -> list[Volume]:
        return [part for part in self.anatomy.parts if isinstance(part, Volume)]

    @property
    def has_coordinates(self) -> bool:
        return bool(np.isfinite(self.anatomy.coordinates).any())

    @property
    def advice(self) -> str:
        """What would give a better picture."""
        anatomy, sentences = self.anatomy, []
        if len(self.volumes) < len(anatomy.parts) and not self.meshes:
            sentences.append(
                "To draw them on the cortex, give the atlas's meshes (--surface, or surfaces=)."
            )
        if self.volumes and not anatomy.space.is_mni:
            sentences.append(
                f"The voxels are in {anatomy.space.describe()}, so they are drawn on their own "
                "grid, turned as its header says."
            )
        if not (anatomy.parts or self.has_coordinates or self.shape[1:]):
            sentences.append("To draw them on a brain, give an atlas.")
        return " ".join(sentences)

    def _rows(self) -> list[Callable[[Axes, np.ndarray, Any], None]]:
        """The ways to draw a figure's rows."""
        rows: list[Callable[[Axes, np.ndarray, Any], None]] = []
        if self.meshes:
            rows.append(self._on_surface)
        if self.volumes and self.anatomy.space.is_mni:
            rows.append(self._in_glass)
        else:
            rows += [partial(self._on_own_grid, volume) for volume in self.volumes]
        if rows:
            return rows
        if self.has_coordinates:
            return [self._as_markers]
        return [self._as_image if self.shape[1:] else self._as_profile]

    def figure(self, values: np.ndarray, label: str, signed: bool = True) -> Figure:
        end = reach(values)
        scale = ScalarMappable(
            Normalize(-end * signed, end), colormaps["RdBu_r" if signed else "Reds"]
        )
        rows = self._rows()
        figure, tall = Figure(figsize=(WIDTH, HEIGHT * len(rows))), 1 / len(rows)
        for i, draw in enumerate(rows, 1):
            draw(figure.add_axes((0, 1 - i * tall, 0.9, tall)), values, scale)
        if rows == [self._as_profile]:
            figure.axes[0].set_ylabel(label)
        else:
            figure.colorbar(scale, figure.add_axes(BAR), label=label)
        return figure

    def connectome(self, first: np.ndarray, second: np.ndarray, values: np.ndarray) -> Figure:
        """These connections, between the centres of their regions."""
        ends, end = self.anatomy.coordinates[np.c_[first, second]], reach(values)
        figure, scale = (
            Figure(figsize=(WIDTH, HEIGHT)),
            ScalarMappable(Normalize(-end, end), "RdBu_r"),
        )
        axes, nodes = figure.add_axes((0, 0, 0.9, 1)), ends.reshape(-1, 3)
        glass.draw_lines(axes, ends[::-1], scale.to_rgba(values[::-1]))
        glass.draw_markers(axes, nodes, np.full(len(nodes), 10), np.full(len(nodes), "0.25"))
        glass.outline(axes)
        figure.colorbar(scale, figure.add_axes(BAR), label="Δ Fisher z")
        return figure

    def _in_glass(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        for part in self.volumes:
            glass.draw_volume(axes, part, self.anatomy.paint(values, part), scale)
        glass.outline(axes)

    def _on_own_grid(self, volume: Volume, axes: Axes, values: np.ndarray, scale: Any) -> None:
        grid.draw_volume(axes, volume, self.anatomy.paint(values, volume), scale)

    def _as_markers(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        known = np.flatnonzero(np.isfinite(self.anatomy.coordinates[:, 0] + values))
        known = known[np.abs(values[known]).argsort()]
        sizes = 8 + 70 * np.abs(values[known]) / scale.norm.vmax
        glass.draw_markers(
            axes, self.anatomy.coordinates[known], sizes, scale.to_rgba(values[known])
        )
        glass.outline(axes)

    def _on_surface(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        images = []
        for mesh, vertex, light in self._views:
            at_vertices = np.full(len(mesh.points), np.nan)
            for part in self.anatomy.parts:
                if isinstance(part, Surface) and part.structure == mesh.structure:
                    painted = self.anatomy.paint(values, part)[: len(at_vertices)]
                    at_vertices = np.where(np.isnan(painted), at_vertices, painted)
            colours = np.where(
                np.isnan(at_vertices)[:, None], 0.7, scale.to_rgba(at_vertices)[:, :3]
            )
            images.append(np.where(vertex[..., None] < 0, 1, colours[vertex] * light[..., None]))
        axes.imshow(np.hstack(images))
        axes.set_axis_off()
        for place, side, align in ((0.01, "L", "left"), (0.99, "R", "right")):
            axes.text(place, 0.95, side, ha=align, transform=axes.transAxes)

    @cached_property
    def _views(self) -> list[tuple[Mesh, np.ndarray, np.ndarray]]:
        """Each hemisphere from the left and from the right, or a flat one from above."""
        sides = {True: [0], False: [-1, 1]}
        return [(mesh, *_seen(mesh, side)) for mesh in self.meshes for side in sides[mesh.is_flat]]

    def _as_image(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        axes.imshow(values.reshape(self.shape), scale.cmap, scale.norm, interpolation="nearest")
        axes.set(xticks=[], yticks=[], facecolor="0.7")

    def _as_profile(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        axes.set_position((0.08, 0.2, 0.9, 0.75))
        edges, known = np.arange(len(values) + 1) + 0.5, np.nan_to_num(values)
        for part, colour in ((known.clip(min=0), ACCENT), (known.clip(max=0), INK)):
            axes.stairs(part, edges, fill=True, color=colour, rasterized=len(values) > MOST_BARS)
        plain(axes).set(xlabel="Region, in the data's order", xlim=edges[[0, -1]])


def _seen(mesh: Mesh, side: int) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, a vertex (−1 for none) and its light. Faces are drawn in their numbers."""
    points = mesh.points
    across = (
        np.c_[points, 0 * points[:, 0]] if mesh.is_flat else points[:, [1, 2, 0]] * [side, 1, side]
    )
    corners = across[mesh.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    light = 0.45 + 0.55 * np.abs(normals[:, 2]) / np.linalg.norm(normals, axis=1).clip(min=1e-12)
    order = corners[:, :, 2].mean(1).argsort()
    codes = ((order[:, None] + 1) >> np.array([0, 8, 16]) & 255) / 255
    canvas = FigureCanvasAgg(Figure(figsize=VIEW[::-1], dpi=1, facecolor="black"))
    axes = canvas.figure.add_axes((0.02, 0.02, 0.96, 0.96), aspect="equal")
    axes.add_collection(
        PolyCollection(corners[order, :, :2], facecolors=codes, linewidths=0, antialiased=False)
    )
    axes.set_axis_off()
    axes.margins(0)
    canvas.draw()
    face = np.asarray(canvas.buffer_rgba())[..., :3].astype(int) @ [1, 1 << 8, 1 << 16] - 1
    return np.where(face < 0, -1, mesh.faces[face, 0]), light[face]
