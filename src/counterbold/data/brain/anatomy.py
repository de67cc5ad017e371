"""Where a cohort's regions, vertices or voxels lie, for drawing and exporting values on them."""

from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from counterbold.data.brain.atlas import Atlas, Surface, Volume
from counterbold.data.brain.spaces import (
    MNI,
    Space,
    fit_in_mni_brain,
    surface_space,
    transformed,
    volume_space,
)
from counterbold.store import Record

OUTSIDE_MASK = "The images hold values outside the mask, which are left out."


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy:
    parts: tuple[Volume | Surface, ...] = ()
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # of each element, in them
    networks: tuple[str | None, ...] = ()
    centres: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))  # mm; NaN where unknown
    source: str = ""  # the atlas's files
    space: Space = field(default_factory=Space)  # of its volumes and centres
    mesh: Space = field(default_factory=Space)  # of its surfaces

    @classmethod
    def of(cls, atlas: Atlas | None, dense: Any) -> "Anatomy":
        """dense: the CIFTI brain models of data without an atlas."""
        if atlas and (atlas.parts or dense is None):
            labels = np.array([label or -1 for label in atlas.labels])
            regions = labels, tuple(atlas.networks), atlas.coordinates
            return cls(atlas.parts, *regions, atlas.source, atlas.space, atlas.mesh)
        if dense is None:
            return cls()
        numbers = np.arange(1, len(dense) + 1)
        centres = np.full((len(dense), 3), np.nan)
        if (voxels := dense.volume_mask).any():
            centres[voxels] = transformed(dense.voxel[voxels], dense.affine)
        parts = tuple(parts_of(dense, numbers))
        # Brain models that were read from files know their spaces; others have only a grid.
        space, mesh = getattr(dense, "spaces", None) or _evident_spaces(parts, centres, "")
        return cls(parts, numbers, centres=centres, space=space, mesh=mesh)

    @property
    def coordinates(self) -> np.ndarray:
        """(elements, 3) in MNI space; NaN where unknown, and so throughout in another space."""
        return self.centres if self.space.is_mni else np.full_like(self.centres, np.nan)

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
        arrays = {"labels": self.labels, "coordinates": self.centres}
        arrays |= {f"part.{i}": part.labels.astype(np.int32) for i, part in enumerate(self.parts)}
        places = [p.affine.tolist() if isinstance(p, Volume) else p.structure for p in self.parts]
        named: dict[str, Any] = {"networks": self.networks, "source": self.source}
        named |= {"space": astuple(self.space), "mesh": astuple(self.mesh)}
        return Record.of_arrays(named | {"places": places}, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "Anatomy":
        settings, arrays = record.settings, record.arrays
        parts = tuple(
            _stored_part(arrays[f"part.{i}"], place) for i, place in enumerate(settings["places"])
        )
        centres, source = arrays["coordinates"], settings["source"]
        if record.version == 1:  # it has no spaces
            space, mesh = _evident_spaces(parts, centres, source)
        else:
            space, mesh = Space(*settings["space"]), Space(*settings["mesh"])
        networks = tuple(settings["networks"])
        return cls(parts, arrays["labels"], networks, centres, source, space, mesh)


def _stored_part(labels: np.ndarray, place: str | list[list[float]]) -> Volume | Surface:
    return Surface(labels, place) if isinstance(place, str) else Volume(labels, np.array(place))


def _evident_spaces(
    parts: tuple[Volume | Surface, ...], centres: np.ndarray, source: str
) -> tuple[Space, Space]:
    """The space and the mesh, as far as they show without the files' headers."""
    spaces = [volume_space(source, part.grid) for part in parts if isinstance(part, Volume)]
    if not spaces and fit_in_mni_brain(centres):
        spaces = [volume_space(source) or Space(MNI)]
    return next(filter(None, spaces), Space()), surface_space(source)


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
