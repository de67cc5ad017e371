"""Cortical meshes, and the pixels that a flat one's vertices cover."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from counterbold.data.brain.atlas import CORTEX, Surface
from counterbold.data.brain.bundled import FSAVERAGE_SIZES
from counterbold.data.brain.spaces import BY_NAME, FSAVERAGE, Space, surface_space
from counterbold.errors import InputError, naming_file
from counterbold.io.parsing.sources import Source, as_iterable, as_path

SIDES = ("left", "right")
SAMPLES_PER_SIDE = 4  # of a pixel
N_DEPTHS = 5  # at which a volume is sampled, from the white to the pial surface


@dataclass(frozen=True)
class Mesh:
    """The triangles of one hemisphere's cortex, in three dimensions or flattened."""

    points: np.ndarray  # (vertices, 3), or 2 if it is flat
    faces: np.ndarray  # (faces, 3); a flat mesh has none at its cuts and the medial wall
    structure: str  # as CIFTI names it
    name: str  # for messages
    is_default: bool = False  # it is the bundled fsaverage5
    space: Space = field(default_factory=Space)

    @cached_property
    def used(self) -> np.ndarray:
        """The indices of the vertices that belong to a face."""
        return np.unique(self.faces)

    @property
    def is_flat(self) -> bool:
        return self.points.shape[1] == 2

    def require_fit(self, part: Surface, space: Space | None, wanted: str = "surfaces") -> None:
        """Refuse labels that lie on another mesh than this one.

        `space` is the mesh that `part` lies on, and `wanted` is what the error asks the user for.
        """
        if space and space.contradicts(self.space):
            raise InputError(
                f"The maps lie on {space.name}, and {self.name} on {self.space.name}. Give that "
                f"mesh's {wanted} (--surface)."
            )
        count = len(part.labels)
        is_finer_fsaverage = self.is_default and count in FSAVERAGE_SIZES
        if count != len(self.points) and not is_finer_fsaverage:
            raise InputError(
                f"The maps lie on a mesh of {count:,} vertices a hemisphere, and {self.name} has "
                f"{len(self.points):,}. Give that mesh's {wanted} (--surface)."
            )


def flat_meshes(surfaces: Iterable[Source] | None) -> list[Mesh]:
    """Read the left and the right flat mesh from these files, or else take fsaverage5's."""
    meshes = _default_meshes("flat") if surfaces is None else read_meshes(surfaces)
    for mesh in meshes:
        if not mesh.is_flat:
            raise InputError(f"Cannot draw on {mesh.name}: it is not a flat surface.")
    return meshes


def meshes_for(
    cortex: list[Surface], surfaces: Iterable[Source] | None, space: Space | None = None
) -> list[Mesh]:
    """Choose the meshes on which to show labelled surfaces, whose mesh is `space`.

    They are the user's `surfaces`, or else fsaverage5's inflated ones. The list is empty if there
    are none for these surfaces.
    """
    may_be_fsaverage = not space or space.family == FSAVERAGE
    if surfaces:
        meshes = read_meshes(surfaces)
    elif may_be_fsaverage and any(len(part.labels) in FSAVERAGE_SIZES for part in cortex):
        meshes = _default_meshes("infl")
    else:
        return []
    pairs = [(mesh, part) for mesh in meshes for part in cortex if part.structure == mesh.structure]
    for mesh, part in pairs:
        mesh.require_fit(part, space)
    return meshes if pairs else []


def _default_meshes(form: str) -> list[Mesh]:
    """`form` is nilearn's name for a shape of fsaverage5: "flat" or "infl"."""
    n_axes = 2 if form == "flat" else 3
    space = Space(FSAVERAGE, BY_NAME)
    meshes = []
    for side, structure in zip(SIDES, CORTEX.values(), strict=True):
        mesh = _load_fsaverage5(f"{form}_{side}")
        points = mesh.coordinates[:, :n_axes]
        meshes.append(
            Mesh(points, mesh.faces, structure, "fsaverage5", is_default=True, space=space)
        )
    return meshes


def read_meshes(surfaces: Iterable[Source]) -> list[Mesh]:
    """Read a mesh for each hemisphere, and give the left one first."""
    meshes = [_read_mesh(as_path(surface, "surface")) for surface in as_iterable(surfaces)]
    if sorted(mesh.structure for mesh in meshes) != list(CORTEX.values()):
        raise InputError("Give two surfaces, named for the left and the right hemisphere.")
    return sorted(meshes, key=lambda mesh: mesh.structure)


def depth_points(half: int) -> np.ndarray:
    """Return (depths, vertices, 3) points through fsaverage5's cortex, in millimetres.

    `half` is 0 for the left hemisphere, and 1 for the right.
    """
    white = _load_fsaverage5(f"white_{SIDES[half]}").coordinates
    pial = _load_fsaverage5(f"pial_{SIDES[half]}").coordinates
    return white + np.linspace(0, 1, N_DEPTHS)[:, None, None] * (pial - white)


def pixel_areas(mesh: Mesh, half: int, size: tuple[int, int]) -> sparse.csr_array:
    """Measure how much of each pixel each vertex of a flat mesh covers, as (pixels, vertices).

    The mesh fills the left (0) or the right (1) `half` of an image of this height and width.
    """
    height, width = size
    points = _pixel_coordinates(mesh, half, size)
    corners = points[mesh.faces]
    edge_lengths = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2)
    reach = np.zeros(len(points))  # the longest edge at each vertex
    np.maximum.at(reach, mesh.faces, edge_lengths)

    # A sample belongs to its nearest vertex, unless it is so far away that it lies off the mesh.
    sample_grid = np.indices((SAMPLES_PER_SIDE * height, SAMPLES_PER_SIDE * width))
    samples = (sample_grid.reshape(2, -1).T + 0.5) / SAMPLES_PER_SIDE
    tree = scipy.spatial.KDTree(points[mesh.used])
    distance, nearest = tree.query(samples, distance_upper_bound=reach.max())
    # For a sample without a neighbour, the tree gives the index past the last.
    is_on_mesh = distance <= 0.6 * np.append(reach[mesh.used], [0])[nearest]

    # Each vertex also counts where it lies, so that none is lost between samples.
    rows, columns = np.vstack([samples[is_on_mesh], points[mesh.used]]).astype(int).T
    pixels = rows * width + columns
    vertices = np.concatenate([mesh.used[nearest[is_on_mesh]], mesh.used])
    return sparse.csr_array(
        (np.ones(len(pixels)), (pixels, vertices)), shape=(height * width, len(points))
    )


def _pixel_coordinates(mesh: Mesh, half: int, size: tuple[int, int]) -> np.ndarray:
    """(vertices, 2) rows and columns, with the mesh centred in its half and y upwards."""
    height, width = size
    points = mesh.points[:, ::-1] * [-1, 1]
    low, high = points[mesh.used].min(0), points[mesh.used].max(0)
    scale = (np.array([height - 0.01, width // 2 - 1]) / (high - low)).min()
    centre = [height / 2, width * (1 + 2 * half) / 4]
    return (points - (low + high) / 2) * scale + centre


def _load_fsaverage5(name: str) -> Any:
    from nilearn.datasets import fetch_surf_fsaverage  # bundled, so nothing is downloaded
    from nilearn.surface import load_surf_mesh

    return load_surf_mesh(fetch_surf_fsaverage("fsaverage5")[name])


def _read_mesh(path: Path) -> Mesh:
    from counterbold.io.images.headers import gifti_structure, open_image

    with naming_file(path):
        image = open_image(path)
        points, faces = image.agg_data(("pointset", "triangle"))
        if not len(points) or not len(faces):
            raise InputError("it holds no mesh")
        extent = np.ptp(points[np.unique(faces)], axis=0)
        is_flat = extent.min() <= 0.05 * extent.max()
        if is_flat:
            points = np.delete(points, extent.argmin(), 1)
        structure = gifti_structure(path, image)
        return Mesh(points, faces, structure, str(path), space=surface_space(path.name))
