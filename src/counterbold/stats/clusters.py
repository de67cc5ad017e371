"""Significant voxels and vertices, gathered into clusters with their peaks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import sparse

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Surface, Volume, gifti_name
from counterbold.data.brain.locating import locate
from counterbold.data.brain.places import TEXT, has_anatomy, places_in_words
from counterbold.data.brain.spaces import apply_affine
from counterbold.data.brain.wording import anatomical_name
from counterbold.io.flatmaps.surfaces import Mesh, meshes_for
from counterbold.io.parsing.sources import Source

COLUMNS: dict[str, Any] = {
    "source": object,
    "target": object,
    "cluster": int,
    "sign": object,
    "n_voxels": int,
    "volume_mm3": float,
    "x": float,
    "y": float,
    "z": float,
    "peak_region": object,
    "peak_effect": float,
    "mean_effect": float,
    "p_corrected": float,
    "subpeaks": object,
    "hemisphere": TEXT,
    "anatomy": TEXT,
    "areas": TEXT,
}
SURFACE_COLUMNS = {"n_vertices": int, "structure": object, "peak_vertex": "Int64"}
SIGNS = {"increase": 1, "decrease": -1}
# Voxels that share a face or an edge, as in SPM.
NEIGHBOURS = np.abs(np.indices((3, 3, 3)) - 1).sum(0) <= 2
PEAK_DISTANCE = 8.0  # millimetres, at least, between the peaks of a cluster
MOST_SUBPEAKS = 3


class Cluster(NamedTuple):
    """Connected voxels or vertices. An element's label is its position plus 1."""

    labels: np.ndarray  # from the peak downwards
    geometry: dict[str, Any]  # its size and place, by column


def cluster_table(
    regions: pd.DataFrame, anatomy: Anatomy, surfaces: Iterable[Source] | None = None
) -> pd.DataFrame:
    """Gather neighbouring voxels or vertices that changed significantly, with the same sign.

    Args:
        regions: As `Summary.regions`, with all the elements of `anatomy` in their order.
        anatomy: Where they lie. An atlas's regions are not clustered.
        surfaces: A mesh for each hemisphere. Without them, only fsaverage5's vertices are.

    Returns:
        A row for each cluster, numbered from the largest in each direction. It has `COLUMNS` and,
        if there is a mesh, `SURFACE_COLUMNS`. docs/data/volumes.md describes them.
    """
    parts = anatomy.parts if anatomy.is_dense else ()
    finders: list[Callable[[np.ndarray], Iterator[Cluster]]] = [
        partial(_in_volume, part) for part in parts if isinstance(part, Volume)
    ]
    cortex = [part for part in parts if isinstance(part, Surface)]
    columns = COLUMNS
    for mesh, part in product(meshes_for(cortex, surfaces, anatomy.mesh), cortex):
        if mesh.structure == part.structure and len(mesh.points) == len(part.labels):
            finders.append(partial(_on_surface, part, mesh))
            columns = COLUMNS | SURFACE_COLUMNS
    rows = []
    activation = regions[regions.measure == "activation"]
    for (source, target), elements in activation.groupby(["source", "target"]):
        clusters = [
            {"source": source, "target": target, "sign": name}
            | _locate(cluster, anatomy)
            | _describe(cluster, elements)
            for (name, sign), find in product(SIGNS.items(), finders)
            for cluster in find(_heights(elements, sign))
        ]
        clusters.sort(key=_extent_and_height, reverse=True)
        rows += [row | {"cluster": number} for number, row in enumerate(clusters, 1)]
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)


def _heights(elements: pd.DataFrame, sign: int) -> np.ndarray:
    """The size of each significant change of this sign, and else 0, by the elements' labels."""
    change = sign * elements.effect.to_numpy(float)
    return np.r_[0, np.where(elements.significant & (change > 0), change, 0)]


def _locate(cluster: Cluster, anatomy: Anatomy) -> dict[str, Any]:
    """The place of the peak, and the areas that the cluster covers, from the peak downwards."""
    places, coordinates = locate(anatomy)
    peak = cluster.labels[0] - 1
    names = list(map(str, cluster.labels.tolist()))
    return dict(zip("xyz", coordinates[peak], strict=True)) | {
        "hemisphere": places[peak].hemisphere,
        "anatomy": anatomical_name(places[peak]),
        "areas": places_in_words(names, anatomy) if has_anatomy(names, anatomy) else None,
    }


def _describe(cluster: Cluster, elements: pd.DataFrame) -> dict[str, Any]:
    rows = cluster.labels - 1
    effect = elements.effect.to_numpy()[rows]
    return cluster.geometry | {
        "peak_region": elements.region.iloc[rows[0]],
        "peak_effect": effect[0],
        "mean_effect": effect.mean(),
        "p_corrected": elements.p_corrected.to_numpy()[rows].min(),
    }


def _extent_and_height(row: dict[str, Any]) -> tuple[int, float]:
    return row["n_voxels"] + row["n_vertices"], abs(row["peak_effect"])


def _in_volume(volume: Volume, heights: np.ndarray) -> Iterator[Cluster]:
    image = heights[volume.labels]
    numbered, _ = scipy.ndimage.label(image > 0, NEIGHBOURS)
    is_local_peak = image == scipy.ndimage.maximum_filter(
        image, footprint=NEIGHBOURS, mode="constant"
    )
    voxel_volume = abs(np.linalg.det(volume.affine[:3, :3]))
    for indices in scipy.ndimage.value_indices(numbered, ignore_value=0).values():
        order = np.argsort(-image[indices], kind="stable")
        points = apply_affine(np.column_stack(indices)[order], volume.affine)
        geometry = {
            "n_voxels": len(points),
            "n_vertices": 0,
            "volume_mm3": len(points) * voxel_volume,
            **dict(zip("xyz", points[0], strict=True)),
            "subpeaks": _subpeaks(points[is_local_peak[indices][order]]),
        }
        yield Cluster(volume.labels[indices][order], geometry)


def _on_surface(surface: Surface, mesh: Mesh, heights: np.ndarray) -> Iterator[Cluster]:
    """The mesh may be inflated or flat, so it gives neighbours, and no coordinates or areas."""
    height = heights[surface.labels]
    edges = np.stack([mesh.faces.ravel(), np.roll(mesh.faces, 1, axis=1).ravel()])
    edges = edges[:, (height[edges] > 0).all(0)]
    graph = sparse.coo_array((np.ones(edges.shape[1]), edges), shape=(len(height),) * 2)
    _, components = sparse.csgraph.connected_components(graph, directed=False)
    numbered = np.where(height > 0, components + 1, 0)
    for (vertices,) in scipy.ndimage.value_indices(numbered, ignore_value=0).values():
        by_height = vertices[np.argsort(-height[vertices], kind="stable")]
        geometry = {
            "n_voxels": 0,
            "n_vertices": len(vertices),
            "structure": gifti_name(surface.structure),
            "peak_vertex": by_height[0],
            "subpeaks": "",
        }
        yield Cluster(surface.labels[by_height], geometry)


def _subpeaks(peaks: np.ndarray) -> str:
    """List those of (peaks, 3), highest first, that lie apart from each higher one listed."""
    listed: list[str] = []
    while len(listed) < MOST_SUBPEAKS:
        peaks = peaks[np.linalg.norm(peaks - peaks[0], axis=1) >= PEAK_DISTANCE]
        if not len(peaks):
            break
        listed.append("({:z.0f}, {:z.0f}, {:z.0f})".format(*peaks[0]))
    return "; ".join(listed)
