"""Flat cortical meshes, and the pixels that their vertices cover."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from counterbold.errors import InputError, about
from counterbold.io.given import Source, as_file, each_of

SIDES = ("left", "right")
SAMPLES = 4  # along each side of a pixel


@dataclass(frozen=True)
class FlatMesh:
    points: np.ndarray  # (vertices, 2)
    faces: np.ndarray  # (faces, 3); none touch the cuts or the medial wall
    structure: str  # as CIFTI names it
    name: str
    is_default: bool = False

    @cached_property
    def used(self) -> np.ndarray:
        return np.unique(self.faces)


def flat_meshes(surfaces: Iterable[Source] | None) -> list[FlatMesh]:
    """The left and the right one."""
    from counterbold.io.images import CORTEX

    if surfaces is None:
        halves = [_fsaverage5(f"flat_{side}") for side in SIDES]
        pairs = zip(halves, CORTEX.values(), strict=True)
        return [FlatMesh(m.coordinates[:, :2], m.faces, s, "fsaverage5", True) for m, s in pairs]
    meshes = [_read(as_file(surface, "surface")) for surface in each_of(surfaces)]
    if sorted(mesh.structure for mesh in meshes) != list(CORTEX.values()):
        raise InputError("Give two flat surfaces, named for the left and the right hemisphere.")
    return sorted(meshes, key=lambda mesh: mesh.structure)


def depth_points(half: int) -> np.ndarray:
    """(depths, vertices, 3) through fsaverage5's cortex, in millimetres."""
    white, pial = (_fsaverage5(f"{name}_{SIDES[half]}").coordinates for name in ("white", "pial"))
    return white + np.linspace(0, 1, 5)[:, None, None] * (pial - white)


def pixel_areas(mesh: FlatMesh, half: int, size: tuple[int, int]) -> Any:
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


def _read(path: Path) -> FlatMesh:
    from counterbold.io.images import gifti_structure, open_image

    with about(path):
        image = open_image(path)
        points, faces = image.agg_data(("pointset", "triangle"))
        if not len(points) or not len(faces):
            raise InputError("it holds no mesh")
        extent = np.ptp(points[np.unique(faces)], axis=0)
        if extent.min() > 0.05 * extent.max():
            raise InputError("it is not a flat surface")
        return FlatMesh(
            np.delete(points, extent.argmin(), 1), faces, gifti_structure(path, image), str(path)
        )
