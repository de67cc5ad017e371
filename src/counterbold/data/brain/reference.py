"""A reference atlas: the structure that lies at any point or vertex."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from counterbold.data.brain.atlas import SIDES, Atlas, Part, Region, Surface, Volume, side_of
from counterbold.data.brain.spaces import apply_affine
from counterbold.data.brain.structures import Structure, structure_called

NEAR = 4  # mm; a point that no structure holds is near one that lies within this distance
STEP = 2  # mm, between the points at which that structure is looked for


@dataclass(frozen=True)
class Reference:
    """An atlas whose regions are merged into structures, whatever their side."""

    structures: tuple[Structure, ...]
    parts: tuple[Part, ...]  # labelled with each structure's position plus 1

    def at_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Look up (points, 3) coordinates in millimetres, which may be NaN.

        Returns:
            The label of the nearest structure, or 0, and whether the point lies inside it.
        """
        labels = np.zeros(len(points), int)
        is_inside = np.zeros(len(points), bool)
        pending = np.flatnonzero(np.isfinite(points).all(1))
        volumes = [part for part in self.parts if isinstance(part, Volume)]
        voxels = [apply_affine(points, np.linalg.inv(volume.affine)).T for volume in volumes]
        for offset in _offsets_by_distance():
            for volume, positions in zip(volumes, voxels, strict=True):
                shift = np.linalg.solve(volume.affine[:3, :3], offset)
                labels[pending] = _labels_at(volume, positions[:, pending] + shift[:, None])
                pending = pending[labels[pending] == 0]
            if not offset.any():
                is_inside = labels > 0
        return labels, is_inside

    def at_vertices(self, surface: Surface) -> np.ndarray | None:
        """Give the label of every vertex of a mesh, or None if the atlas is not on that mesh."""
        mesh = surface.structure, len(surface.labels)
        for part in self.parts:
            if isinstance(part, Surface) and (part.structure, len(part.labels)) == mesh:
                return part.labels
        return None


@lru_cache(maxsize=2)
def as_reference(atlas: Atlas) -> Reference:
    """Merge the named regions of an atlas into structures."""
    structure_of = {r.label: _structure_of(r) for r in atlas.regions if r.label and r.is_named}
    structures = tuple(dict.fromkeys(structure_of.values()))
    new_label = {structure: i for i, structure in enumerate(structures, 1)}
    largest = max([0, *structure_of, *(int(part.labels.max()) for part in atlas.parts)])
    relabel = np.zeros(largest + 1, np.min_scalar_type(len(structures)))
    relabel[list(structure_of)] = [new_label[structure] for structure in structure_of.values()]
    parts = tuple(replace(part, labels=relabel[part.labels]) for part in atlas.parts)
    return Reference(structures, parts)


def _structure_of(region: Region) -> Structure:
    words = re.split(r"[\s_]+|(?<=[A-Za-z])-(?=[A-Za-z])", region.name)
    if side_of(region.name):
        words = [word for word in words if word.casefold().strip("(),.") not in SIDES]
    name = " ".join(word for word in words if word != "ROI") or region.name
    return structure_called("_".join(words)) or Structure(name, name)


def _offsets_by_distance() -> np.ndarray:
    """The (offsets, 3) steps to all points within `NEAR`, from no step to the longest."""
    offsets = STEP * (np.indices((2 * NEAR // STEP + 1,) * 3).reshape(3, -1).T - NEAR // STEP)
    distances = np.linalg.norm(offsets, axis=1)
    return offsets[np.argsort(distances, kind="stable")[: (distances <= NEAR).sum()]]


def _labels_at(volume: Volume, positions: np.ndarray) -> np.ndarray:
    """The labels at (3, points) positions in voxels, and 0 beyond the grid."""
    voxels = positions.round().astype(int)
    within_grid = voxels.clip(0, np.array(volume.labels.shape)[:, None] - 1)
    return np.where((voxels == within_grid).all(0), volume.labels[tuple(within_grid)], 0)
