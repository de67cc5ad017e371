"""Cortical meshes, and the pixels that a flat one's vertices cover."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from counterbold.data.brain.atlas import Surface
from counterbold.data.brain.spaces import FSAVERAGE, STATED, Space, surface_space
from counterbold.errors import InputError, naming_file
from counterbold.io.parsing.given import Source, as_file, each_of

SIDES = ("left", "right")
NESTED = (10_242, 40_962, 163_842)  # fsaverage6 and fsaverage begin with fsaverage5's vertices
SAMPLES = 4  # along each side of a pixel


@dataclass(frozen=True)
class Mesh:
    points: np.ndarray  # (vertices, 3), or 2 if it is flat
    faces: np.ndarray  # (faces, 3); a flat mesh has none at its cuts and the medial wall
    structure: str  # as CIFTI names it
    name: str
    is_default: bool = False
    space: Space = field(default_factory=Space)

    @cached_property
    def used(self) -> np.ndarray:
        return np.unique(self.faces)

    @property
    def is_flat(self) -> bool:
        return self.points.shape[1] == 2

    def require_under(self, part: Surface, space: Space | None, wanted: str = "surfaces") -> None:
        """space: that of the part's mesh."""
        if space and space.contradicts(self.space):
            raise InputError(
                f"The maps lie on {space.name}, and {self.name} on {self.space.name}. Give that "
                f"mesh's {wanted} (--surface)."
            )
        count = len(part.labels)
        if count != len(self.points) and not (self.is_default and count in NESTED):
            raise InputError(
                f"The maps lie on a mesh of {count:,} vertices a hemisphere, and {self.name} has "
                f"{len(self.points):,}. Give that mesh's {wanted} (--surface)."
            )


def flat_meshes(surfaces: Iterable[Source] | None) -> list[Mesh]:
    """The left and the right one."""
    meshes = _default("flat") if surfaces is None else _given(surfaces)
    for mesh in meshes:
        if not mesh.is_flat:
            raise InputError(f"Cannot draw on {mesh.name}: it is not a flat surface.")
    return meshes


def meshes_for(
    cortex: list[Surface], surfaces: Iterable[Source] | None, space: Space | None = None
) -> list[Mesh]:
    """To show these parts on: those given, else fsaverage5's inflated ones if they fit."""
    may_be_fsaverage = not space or space.family == FSAVERAGE
    if not surfaces and not (may_be_fsaverage and any(len(p.labels) in NESTED for p in cortex)):
        return []
    meshes = _given(surfaces) if surfaces else _default("infl")
    under = [(mesh, part) for mesh in meshes for part in cortex if part.structure == mesh.structure]
    for mesh, part in under:
        mesh.require_under(part, space)
    return meshes if under else []


def _default(name: str) -> list[Mesh]:
    from counterbold.io.images.dense import CORTEX

    halves = zip((_fsaverage5(f"{name}_{side}") for side in SIDES), CORTEX.values(), strict=True)
    axes = 2 if name == "flat" else 3
    space = Space(FSAVERAGE, STATED)
    return [
        Mesh(m.coordinates[:, :axes], m.faces, side, "fsaverage5", True, space)
        for m, side in halves
    ]


def _given(surfaces: Iterable[Source]) -> list[Mesh]:
    from counterbold.io.images.dense import CORTEX

    meshes = [_read(as_file(surface, "surface")) for surface in each_of(surfaces)]
    if sorted(mesh.structure for mesh in meshes) != list(CORTEX.values()):
        raise InputError("Give two surfaces, named for the left and the right hemisphere.")
    return sorted(meshes, key=lambda mesh: mesh.structure)


def depth_points(half: int) -> np.ndarray:
    """(depths, vertices, 3) through fsaverage5's cortex, in millimetres."""
    white, pial = (_fsaverage5(f"{name}_{SIDES[half]}").coordinates for name in ("white", "pial"))
    return white + np.linspace(0, 1, 5)[:, None, None] * (pial - white)


def pixel_areas(mesh: Mesh, half: int, size: tuple[int, int]) -> Any:
    """Sparse (pixels, vertices), with the mesh centred in its half of the image and y upwards."""
    height, width = size
    points = mesh.points[:, ::-1] * [-1, 1]  # rows and columns
    low, high = points[mesh.used].min(0), points[mesh.used].max(0)
    scale = (np.array([height - 0.01, width // 2 - 1]) / (high - low)).min()
    points = (points - (low + high) / 2) * scale + [height / 2, width * (1 + 2 * half) / 4]

    # A sample belongs to its nearest vertex, if that is nearer than its longest edge reaches.
    corners, reach = points[mesh.faces], np.zeros(len(points))
    np.maximum.at(reach, mesh.faces, np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2))
    samples = (np.indices((SAMPLES * height, SAMPLES * width)).reshape(2, -1).T + 0.5) / SAMPLES
    distance, nearest = KDTree(points[mesh.used]).query(samples, distance_upper_bound=reach.max())
    inside = distance <= 0.6 * np.append(reach[mesh.used], 0)[nearest]
    # Each vertex also counts where it lies, so that none is lost between samples.
    places = np.vstack([samples[inside], points[mesh.used]]).astype(int)
    vertices = np.concatenate([mesh.used[nearest[inside]], mesh.used])
    entries = np.ones(len(places)), (places @ [width, 1], vertices)
    return sparse.csr_array(entries, shape=(height * width, len(points)))


def _fsaverage5(name: str) -> Any:
    from nilearn.datasets import fetch_surf_fsaverage  # bundled, so nothing is downloaded
    from nilearn.surface import load_surf_mesh

    return load_surf_mesh(fetch_surf_fsaverage("fsaverage5")[name])


def _read(path: Path) -> Mesh:
    from counterbold.io.images.dense import gifti_structure, open_image

    with naming_file(path):
        image = open_image(path)
        points, faces = image.agg_data(("pointset", "triangle"))
        if not len(points) or not len(faces):
            raise InputError("it holds no mesh")
        extent = np.ptp(points[np.unique(faces)], axis=0)
        if extent.min() <= 0.05 * extent.max():
            points = np.delete(points, extent.argmin(), 1)
        structure = gifti_structure(path, image)
        return Mesh(points, faces, structure, str(path), space=surface_space(path.name))
