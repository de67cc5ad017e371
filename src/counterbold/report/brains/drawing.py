"""Choosing the best views of a brain that the atlas allows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Surface, Volume
from counterbold.data.brain.locating import locate
from counterbold.errors import InputError
from counterbold.io.flatmaps.surfaces import Mesh, meshes_for
from counterbold.io.parsing.sources import Source
from counterbold.report.brains.glass import VIEWS, GlassPane, Voxels
from counterbold.report.brains.grid import GridPane, grid_panes
from counterbold.report.brains.panes import Pane
from counterbold.report.brains.surface import SurfacePane


@dataclass(frozen=True)
class Brains:
    """The views in which a study's regions are drawn: a surface, a glass brain, or a grid."""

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
    def coordinates(self) -> np.ndarray:
        """The (elements, 3) positions in MNI space, NaN where unknown."""
        return locate(self.anatomy).coordinates

    @property
    def has_coordinates(self) -> bool:
        """Whether any region has a position in MNI space."""
        return bool(np.isfinite(self.coordinates).any())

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
        if not (anatomy.parts or self.has_coordinates or self.is_image):
            sentences.append("To draw them on a brain, give an atlas.")
        return " ".join(sentences)

    @property
    def is_image(self) -> bool:
        """Whether each scan is a picture, of which no more is known."""
        return len(self.shape) == 2 and not self.anatomy.parts

    @cached_property
    def panes(self) -> list[Pane]:
        """The views that show every region which can be shown. There are none without an atlas."""
        panes = self._surface_panes()
        if self.volumes and self.anatomy.space.is_mni:
            glass = self._glass_panes([Voxels.of(part, self.anatomy) for part in self.volumes])
            # Beside the cortex, the voxels are subcortical, and two views show them.
            return panes + (glass[2:] if panes else glass)
        for volume in self.volumes:
            elements = self.anatomy.paint(np.arange(len(self.anatomy.labels)), volume)
            panes += grid_panes(np.nan_to_num(elements, nan=-1).astype(int), volume.affine)
        if panes:
            return panes
        if self.has_coordinates:
            return self.connectome_panes
        if self.is_image:
            pixels = np.arange(np.prod(self.shape)).reshape(*self.shape, 1)
            return [GridPane(pixels, self.shape[::-1])]
        return []

    @cached_property
    def connectome_panes(self) -> list[Pane]:
        """A glass brain in which each region is a dot."""
        return self._glass_panes([])

    def _glass_panes(self, volumes: list[Voxels]) -> list[Pane]:
        """From the left, the right, behind and above. An element outside the volumes is a dot."""
        coordinates = self.coordinates
        is_marker = np.isfinite(coordinates[:, 0])
        for voxels in volumes:
            is_marker[voxels.elements] = False
        left, behind, right, above = VIEWS
        return [
            GlassPane(view, volumes, coordinates, is_marker)
            for view in (left, right, behind, above)
        ]

    def _surface_panes(self) -> list[Pane]:
        """The lateral views and then the medial ones, or each flat mesh."""
        if not self.meshes:
            return []
        left, right = self.meshes
        views = [(left, -1), (right, 1), (left, 1), (right, -1)]
        if left.is_flat:
            views = [(left, 0), (right, 0)]
        return [SurfacePane(mesh, side, self.anatomy) for mesh, side in views]
