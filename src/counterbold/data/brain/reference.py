"""A reference atlas: the structure that lies at any point or vertex."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from counterbold.data.brain.atlas import Atlas, Part, Surface, Volume, side_of
from counterbold.data.brain.bundled import aal_atlas
from counterbold.data.brain.spaces import apply_affine
from counterbold.data.brain.structures import BELOW_THE_CORTEX, Structure, structure_called

NEAR = 4  # mm; a point that no structure holds is near one that lies within this distance
STEP = 2  # mm, between the points at which that structure is looked for
SIDE = r"(ctx.)?\(?(?<![^\W_])(L|R|(?i:lh|rh|left|right))(?![^\W_])\)?"  # as a word in a name


@dataclass(frozen=True)
class Reference:
    """An atlas whose regions are merged into structures, one for each side."""

    structures: tuple[Structure, ...] = ()
    parts: tuple[Part, ...] = ()  # labelled with each structure's position plus 1
    sides: tuple[int, ...] = ()  # of the structures, by their names

    @cached_property
    def cortex(self) -> "Reference":
        """The same without the structures in which no vertex of the cortex can lie."""
        labels = [
            0 if s.system in BELOW_THE_CORTEX else i for i, s in enumerate(self.structures, 1)
        ]
        relabel = np.array([0, *labels], np.uint16)
        parts = tuple(replace(part, labels=relabel[part.labels]) for part in self.parts)
        return replace(self, parts=parts)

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


def side_sign(name: str) -> int:
    """-1 if a name says left, 1 if it says right, and else 0. A final _l may mean lateral."""
    return {"l": -1, "r": 1, None: 0}[side_of(re.sub(r"_l\b", "", name))]


@cache
def default_reference() -> Reference:
    """AAL3, in the words that neuroimagers use. It is empty if its package is not installed."""
    atlas = aal_atlas()
    return Reference() if atlas is None else _merged(atlas, structure_called)


def users_reference(atlas: Atlas) -> Reference:
    """An atlas whose names stay as the user wrote them."""
    return _merged(atlas, lambda name: Structure(name, name))


def _merged(atlas: Atlas, structure_for: Callable[[str], Structure | None]) -> Reference:
    """`structure_for` takes a region's name without its side."""
    named = [region for region in atlas.regions if region.is_named]
    relabel = np.zeros(max(int(part.labels.max()) for part in atlas.parts) + 1, np.uint16)
    new_labels: dict[tuple[Structure, int], int] = {}
    for region in named:
        structure = structure_for(_without_side(region.name))
        if structure and region.label and 0 < region.label < len(relabel):
            key = structure, side_sign(region.name)
            relabel[region.label] = new_labels.setdefault(key, len(new_labels) + 1)
    parts = tuple(replace(part, labels=relabel[part.labels]) for part in atlas.parts)
    structures = tuple(structure for structure, _ in new_labels)
    return Reference(structures, parts, tuple(side for _, side in new_labels))


def _without_side(name: str) -> str:
    """Turn Left-Thalamus, Thalamus_L and "Thalamus (left)" into Thalamus."""
    words = re.sub(SIDE, " ", name) if side_of(name) else name
    return " ".join(words.replace("_", " ").split()).strip("-,. ") or name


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
