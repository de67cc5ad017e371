"""Names for voxels and vertices, which the tables only number."""

from collections.abc import Iterable, Sequence

import numpy as np

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume

LEAST_DISTANCE = 12.0  # mm, between two places that are both worth naming


def is_of_voxels(anatomy: Anatomy) -> bool:
    """Tell whether every element is a voxel, so that clusters can stand for all the findings."""
    return anatomy.is_dense and all(isinstance(part, Volume) for part in anatomy.parts)


def place_names(names: Iterable[str], anatomy: Anatomy) -> list[str]:
    """Name regions for a reader: a voxel by MNI coordinates or indices, a vertex by its number."""
    if not anatomy.is_dense:
        return list(names)
    return [_place_name(int(name) - 1, anatomy) if name.isdigit() else name for name in names]


def far_apart(names: Sequence[str], anatomy: Anatomy, most: int) -> list[str]:
    """Take the first regions, passing over voxels and vertices that lie beside an earlier one."""
    if not anatomy.is_dense or not all(name.isdigit() for name in names):
        return list(names[:most])
    points = anatomy.coordinates[[int(name) - 1 for name in names]]
    is_left = np.ones(len(names), bool)
    chosen: list[str] = []
    while is_left.any() and len(chosen) < most:
        first = int(is_left.argmax())
        chosen.append(names[first])
        is_left[np.linalg.norm(points - points[first], axis=1) < LEAST_DISTANCE] = False
        is_left[first] = False  # even if it has no coordinates
    return chosen


def _place_name(element: int, anatomy: Anatomy) -> str:
    point = anatomy.coordinates[element]
    if np.isfinite(point).all():
        return "MNI ({:.0f}, {:.0f}, {:.0f})".format(*point)
    for part in anatomy.parts:
        indices = np.argwhere(part.labels == anatomy.labels[element])
        if not len(indices):
            continue
        if isinstance(part, Volume):
            return "voxel [{}, {}, {}]".format(*indices[0])
        structure = part.structure.removeprefix("CIFTI_STRUCTURE_").replace("_", " ").lower()
        return f"vertex {indices[0, 0]} ({structure})"
    return f"element {element + 1}"
