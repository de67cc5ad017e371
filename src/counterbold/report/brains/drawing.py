"""Drawing a value for each region on a brain, in the best way that the atlas allows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Surface, Volume
from counterbold.errors import InputError
from counterbold.io.flatmaps.surfaces import Mesh, meshes_for
from counterbold.io.parsing.sources import Source
from counterbold.report.brains import glass, grid
from counterbold.report.brains.surface import SurfaceView, render_mesh
from counterbold.report.style import BLUE, RED, WIDTH, colour_limit, despine

ROW_HEIGHT = 2.6  # inches
COLOUR_BAR = (0.91, 0.15, 0.012, 0.7)  # its position in the figure
MOST_VECTOR_BARS = 1000  # a longer profile is saved as pixels

DrawRow = Callable[[Axes, np.ndarray, Any], None]  # takes the axes, the values and a colour scale


@dataclass(frozen=True)
class Brains:
    """Draws values on a surface, a glass brain, a volume's own grid, markers, or else a profile."""

    anatomy: Anatomy
    shape: tuple[int, ...]  # of a map or a frame
    meshes: list[Mesh]

    @classmethod
    def of(
        cls, anatomy: Anatomy, shape: tuple[int, ...], surfaces: Iterable[Source] | None
    ) -> "Brains":
        """Read the meshes: the files in `surfaces`, or else fsaverage's if the atlas fits it."""
        cortex = [part for part in anatomy.parts if isinstance(part, Surface)]
        if surfaces and not cortex:
            raise InputError("Surfaces are for an atlas or for maps that lie on a surface.")
        return cls(anatomy, shape, meshes_for(cortex, surfaces, anatomy.mesh))

    @property
    def volumes(self) -> list[Volume]:
        """The parts of the anatomy that are voxels."""
        return [part for part in self.anatomy.parts if isinstance(part, Volume)]

    @property
    def has_coordinates(self) -> bool:
        """Whether any region has a position in MNI space."""
        return bool(np.isfinite(self.anatomy.coordinates).any())

    @property
    def advice(self) -> str:
        """Sentences that tell the user what would give a better picture; often none."""
        anatomy = self.anatomy
        sentences = []
        if len(self.volumes) < len(anatomy.parts) and not self.meshes:
            sentences.append(
                "To draw them on the cortex, give the atlas's meshes (--surface, or surfaces=)."
            )
        if self.volumes and not anatomy.space.is_mni:
            sentences.append(
                f"The voxels are in {anatomy.space.describe()}, so they are drawn on their own "
                "grid, turned as its header says."
            )
        if not (anatomy.parts or self.has_coordinates or self._is_image):
            sentences.append("To draw them on a brain, give an atlas.")
        return " ".join(sentences)

    @property
    def _is_image(self) -> bool:
        return len(self.shape) > 1

    def _rows(self) -> list[DrawRow]:
        """A function to draw each row of a figure."""
        rows: list[DrawRow] = []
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
        return [self._as_image if self._is_image else self._as_profile]

    def figure(self, values: np.ndarray, label: str, signed: bool = True) -> Figure:
        """Draw `values`, (regions,). Unless `signed`, the colour scale starts at zero."""
        limit = colour_limit(values)
        if signed:
            scale = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
        else:
            scale = ScalarMappable(Normalize(0, limit), "Reds")
        rows = self._rows()
        figure = Figure(figsize=(WIDTH, ROW_HEIGHT * len(rows)))
        height = 1 / len(rows)
        for number, draw in enumerate(rows, 1):
            draw(figure.add_axes((0, 1 - number * height, 0.9, height)), values, scale)
        if rows == [self._as_profile]:
            figure.axes[0].set_ylabel(label)
        else:
            figure.colorbar(scale, figure.add_axes(COLOUR_BAR), label=label)
        return figure

    def connectome(
        self, first: np.ndarray, second: np.ndarray, values: np.ndarray, label: str
    ) -> Figure:
        """Draw a line for each value, between the regions with the indices `first` and `second`."""
        ends = self.anatomy.coordinates[np.c_[first, second]]
        nodes = ends.reshape(-1, 3)
        limit = colour_limit(values)
        scale = ScalarMappable(Normalize(-limit, limit), "RdBu_r")
        figure = Figure(figsize=(WIDTH, ROW_HEIGHT))
        axes = figure.add_axes((0, 0, 0.9, 1))
        glass.draw_lines(axes, ends[::-1], scale.to_rgba(values[::-1]))
        glass.draw_markers(axes, nodes, np.full(len(nodes), 10), np.full(len(nodes), "0.25"))
        glass.draw_outline(axes)
        figure.colorbar(scale, figure.add_axes(COLOUR_BAR), label=label)
        return figure

    def _in_glass(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        for part in self.volumes:
            glass.draw_volume(axes, part, self.anatomy.paint(values, part), scale)
        glass.draw_outline(axes)

    def _on_own_grid(self, volume: Volume, axes: Axes, values: np.ndarray, scale: Any) -> None:
        grid.draw_volume(axes, volume, self.anatomy.paint(values, volume), scale)

    def _as_markers(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        drawable = np.flatnonzero(np.isfinite(self.anatomy.coordinates[:, 0] + values))
        drawable = drawable[np.abs(values[drawable]).argsort()]
        sizes = 8 + 70 * np.abs(values[drawable]) / scale.norm.vmax
        glass.draw_markers(
            axes, self.anatomy.coordinates[drawable], sizes, scale.to_rgba(values[drawable])
        )
        glass.draw_outline(axes)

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
        for x, side, align in ((0.01, "L", "left"), (0.99, "R", "right")):
            axes.text(x, 0.95, side, ha=align, transform=axes.transAxes)

    @cached_property
    def _views(self) -> list[SurfaceView]:
        """Each hemisphere from the left and from the right, or a flat one from above."""
        views = []
        for mesh in self.meshes:
            sides = [0] if mesh.is_flat else [-1, 1]
            views += [render_mesh(mesh, side) for side in sides]
        return views

    def _as_image(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        axes.imshow(values.reshape(self.shape), scale.cmap, scale.norm, interpolation="nearest")
        axes.set(xticks=[], yticks=[], facecolor="0.7")

    def _as_profile(self, axes: Axes, values: np.ndarray, scale: Any) -> None:
        axes.set_position((0.08, 0.2, 0.9, 0.75))
        edges = np.arange(len(values) + 1) + 0.5
        heights = np.nan_to_num(values)
        rasterized = len(values) > MOST_VECTOR_BARS
        for bars, colour in ((heights.clip(min=0), RED), (heights.clip(max=0), BLUE)):
            axes.stairs(bars, edges, fill=True, color=colour, rasterized=rasterized)
        despine(axes).set(xlabel="Region, in the data's order", xlim=edges[[0, -1]])
