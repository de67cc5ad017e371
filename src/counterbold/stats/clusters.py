"""Significant voxels, gathered into clusters with their peaks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.spaces import apply_affine

COLUMNS = {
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
}
SIGNS = {"increase": 1, "decrease": -1}
NEIGHBOURS = ndimage.generate_binary_structure(3, 2)  # share a face or an edge, as in SPM
PEAK_DISTANCE = 8.0  # millimetres, at least, between the peaks of a cluster
MOST_SUBPEAKS = 3


def cluster_table(regions: pd.DataFrame, anatomy: Anatomy) -> pd.DataFrame:
    """Gather neighbouring voxels that changed significantly, and with the same sign.

    Args:
        regions: As `Summary.regions`, with all the elements of `anatomy` in their order.
        anatomy: Where they lie. Only voxels are clustered, and not vertices or an atlas's regions.

    Returns:
        A row of `COLUMNS` for each cluster, numbered from the largest in each direction. `x`, `y`
        and `z` are the peak's millimetres in the images' space. `p_corrected` is the smallest of
        its voxels; its extent is not tested. `subpeaks` lists further peaks' coordinates as text.
    """
    volumes = [part for part in anatomy.parts if isinstance(part, Volume)]
    rows = []
    if anatomy.is_dense and volumes:
        activation = regions[regions.measure == "activation"]
        for (source, target), voxels in activation.groupby(["source", "target"]):
            clusters = [
                {"source": source, "target": target, "sign": name} | cluster
                for name, sign in SIGNS.items()
                for cluster in _clusters(voxels, sign, volumes[0])
            ]
            clusters.sort(key=lambda row: (row["n_voxels"], abs(row["peak_effect"])), reverse=True)
            rows += [row | {"cluster": number} for number, row in enumerate(clusters, 1)]
    return pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)


def _clusters(voxels: pd.DataFrame, sign: int, volume: Volume) -> Iterator[dict[str, Any]]:
    """Describe the clusters of one direction and sign. A voxel's label is its row plus 1."""
    effect = voxels.effect.to_numpy(float)
    p_corrected = voxels.p_corrected.to_numpy(float)
    names = voxels.region.to_numpy()
    size_of_change = np.where(voxels.significant & (sign * effect > 0), sign * effect, 0)
    image = np.r_[0, size_of_change][volume.labels]
    numbered, _ = ndimage.label(image > 0, NEIGHBOURS)
    is_local_peak = image == ndimage.maximum_filter(image, footprint=NEIGHBOURS, mode="constant")
    voxel_volume = abs(np.linalg.det(volume.affine[:3, :3]))
    for indices in ndimage.value_indices(numbered, ignore_value=0).values():
        order = np.argsort(-image[indices], kind="stable")
        elements = volume.labels[indices][order] - 1
        points = apply_affine(np.column_stack(indices)[order], volume.affine)
        yield {
            "n_voxels": len(elements),
            "volume_mm3": len(elements) * voxel_volume,
            **dict(zip("xyz", points[0], strict=True)),
            "peak_region": names[elements[0]],
            "peak_effect": effect[elements[0]],
            "mean_effect": effect[elements].mean(),
            "p_corrected": p_corrected[elements].min(),
            "subpeaks": _subpeaks(points[is_local_peak[indices][order]]),
        }


def _subpeaks(peaks: np.ndarray) -> str:
    """List those of (peaks, 3), highest first, that lie apart from each higher one listed."""
    listed: list[str] = []
    while len(listed) < MOST_SUBPEAKS:
        peaks = peaks[np.linalg.norm(peaks - peaks[0], axis=1) >= PEAK_DISTANCE]
        if not len(peaks):
            break
        listed.append("({:z.0f}, {:z.0f}, {:z.0f})".format(*peaks[0]))
    return "; ".join(listed)
