"""Where a cohort's regions, vertices or voxels lie, for drawing and exporting values on them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from counterbold.data.atlas import Atlas, Surface, Volume, transformed
from counterbold.store import Record


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy:
    parts: tuple[Volume | Surface, ...] = ()
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # of each element, in them
    networks: tuple[str | None, ...] = ()
    coordinates: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # NaN where unknown
    source: str = ""  # the atlas's files

    @classmethod
    def of(cls, atlas: Atlas | None, dense: Any) -> "Anatomy":
        """dense: the CIFTI brain models of data without an atlas."""
        if atlas and (atlas.parts or dense is None):
            labels = np.array([label or -1 for label in atlas.labels])
            return cls(atlas.parts, labels, tuple(atlas.networks), atlas.coordinates, atlas.source)
        if dense is None:
            return cls()
        numbers = np.arange(1, len(dense) + 1)
        places = np.full((len(dense), 3), np.nan)
        if (voxels := dense.volume_mask).any():
            places[voxels] = transformed(dense.voxel[voxels], dense.affine)
        return cls(tuple(parts_of(dense, numbers)), numbers, coordinates=places)

    @property
    def is_dense(self) -> bool:
        """Whether its elements are voxels or vertices, and not an atlas's regions."""
        return bool(self.parts) and not self.networks

    def paint(self, values: np.ndarray, part: Volume | Surface) -> np.ndarray:
        """Like the part's labels: each element's value, and NaN elsewhere."""
        order = self.labels.argsort()
        inside, painted = part.labels > 0, np.full(part.labels.shape, np.nan, np.float32)
        own = part.labels[inside]
        place = order[np.searchsorted(self.labels, own, sorter=order).clip(max=len(order) - 1)]
        painted[inside] = np.where(self.labels[place] == own, values[place], np.nan)
        return painted

    def to_record(self) -> Record:
        arrays = {"labels": self.labels, "coordinates": self.coordinates}
        arrays |= {f"part.{i}": part.labels.astype(np.int32) for i, part in enumerate(self.parts)}
        places = [p.affine.tolist() if isinstance(p, Volume) else p.structure for p in self.parts]
        named = {"networks": self.networks, "source": self.source}
        return Record.of_arrays(named | {"places": places}, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "Anatomy":
        known, arrays = record.settings, record.arrays
        labels = (arrays[f"part.{i}"] for i in range(len(known["places"])))
        parts = tuple(
            Surface(own, place) if isinstance(place, str) else Volume(own, np.array(place))
            for own, place in zip(labels, known["places"], strict=True)
        )
        return cls(
            parts,
            arrays["labels"],
            tuple(known["networks"]),
            arrays["coordinates"],
            known["source"],
        )


def parts_of(dense: Any, values: np.ndarray) -> list[Volume | Surface]:
    """A value for each of CIFTI's brain models, spread over whole meshes and a volume."""
    parts: list[Volume | Surface] = []
    for structure, vertices in dense.nvertices.items():
        own = (dense.name == structure) & dense.surface_mask
        labels = np.zeros(vertices, values.dtype)
        labels[dense.vertex[own]] = values[own]
        parts.append(Surface(labels, str(structure)))
    if (voxels := dense.volume_mask).any():
        labels = np.zeros(dense.volume_shape, values.dtype)
        labels[tuple(dense.voxel[voxels].T)] = values[voxels]
        parts.append(Volume(labels, dense.affine))
    return parts
