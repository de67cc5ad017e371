"""Names for voxels and vertices, which the tables only number."""

from collections.abc import Iterable

import numpy as np

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Volume


def place_names(names: Iterable[str], anatomy: Anatomy) -> list[str]:
    """A region's name, a voxel's MNI coordinates or else its indices, or a vertex's number."""
    if not anatomy.is_dense:
        return list(names)
    return [_place(int(name) - 1, anatomy) if name.isdigit() else name for name in names]


def _place(element: int, anatomy: Anatomy) -> str:
    if np.isfinite(point := anatomy.coordinates[element]).all():
        return "MNI ({:.0f}, {:.0f}, {:.0f})".format(*point)
    for part in anatomy.parts:
        for index in np.argwhere(part.labels == anatomy.labels[element])[:1]:
            if isinstance(part, Volume):
                return "voxel [{}, {}, {}]".format(*index)
            structure = part.structure.removeprefix("CIFTI_STRUCTURE_").replace("_", " ").lower()
            return f"vertex {index[0]} ({structure})"
    return f"element {element + 1}"
