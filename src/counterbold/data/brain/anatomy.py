"""Where a cohort's regions, vertices or voxels lie, for drawing and exporting values on them."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from counterbold.data.brain.atlas import Atlas, Part, Surface, Volume
from counterbold.data.brain.spaces import (
    MNI,
    Space,
    apply_affine,
    fit_in_mni_brain,
    surface_space,
    volume_space,
)
from counterbold.store import Record

OUTSIDE_MASK = "The images hold values outside the mask, which are left out."


@dataclass(frozen=True)
class ImageFormat:
    """What it takes, beside their places, to write voxels and vertices as their files had them."""

    name: str = ""  # "nifti", "cifti" or "gifti"; empty if the elements were not read from images
    codes: tuple[int, int] | None = None  # of a NIfTI header's sform and qform
    qform: list[list[float]] | None = None
    structures: tuple[tuple[str, int], ...] = ()  # of a CIFTI file, each with its size, in order
    nan_outside: bool = False  # whether a volume has NaN, and not 0, outside the mask
    nan_in_gaps: bool = True  # likewise where a scan lacks a value


@dataclass(frozen=True, eq=False, repr=False)
class Anatomy:
    """The place in the brain of each element of a scan: a region, a vertex or a voxel.

    Attributes:
        parts: The labelled volumes and surfaces in which the elements lie.
        labels: (elements,), the label that each element has in the parts.
        networks: Each region's network. It is empty for vertices and voxels.
        centres: (elements, 3) in millimetres, NaN where unknown.
        source: The names of the atlas's files.
        space: The space of the volumes and the centres.
        mesh: The mesh of the surfaces.
        image_format: Of the files that the voxels and vertices were read from.
        names: The elements' names in the tables. A result fills them in, and stores them itself.
        reference: The user's atlas to take anatomical names from, in place of AAL3.
    """

    parts: tuple[Part, ...] = ()
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    networks: tuple[str | None, ...] = ()
    centres: np.ndarray = field(default_factory=lambda: np.zeros((0, 3)))
    source: str = ""
    space: Space = field(default_factory=Space)
    mesh: Space = field(default_factory=Space)
    image_format: ImageFormat = field(default_factory=ImageFormat)
    names: tuple[str, ...] = ()
    reference: Atlas | None = None

    @classmethod
    def of(cls, atlas: Atlas | None, brain_models: Any) -> "Anatomy":
        """Describe an atlas's regions, or else the vertices and voxels of CIFTI brain models."""
        if atlas and (atlas.parts or brain_models is None):
            return cls(
                parts=atlas.parts,
                labels=np.array([label or -1 for label in atlas.labels]),
                networks=tuple(atlas.networks),
                centres=atlas.coordinates,
                source=atlas.source,
                space=atlas.space,
                mesh=atlas.mesh,
            )
        if brain_models is None:
            return cls()
        labels = np.arange(1, len(brain_models) + 1)
        centres = np.full((len(brain_models), 3), np.nan)
        is_voxel = brain_models.volume_mask
        if is_voxel.any():
            centres[is_voxel] = apply_affine(brain_models.voxel[is_voxel], brain_models.affine)
        parts = tuple(split_into_parts(brain_models, labels))
        # Brain models that were read from files know their spaces; others have only a grid.
        space, mesh = getattr(brain_models, "spaces", None) or _infer_spaces(parts, centres, "")
        image_format = getattr(brain_models, "image_format", ImageFormat())
        return cls(parts, labels, (), centres, "", space, mesh, image_format)

    @property
    def coordinates(self) -> np.ndarray:
        """The (elements, 3) centres in MNI space. They are all NaN if the space is another."""
        return self.centres if self.space.is_mni else np.full_like(self.centres, np.nan)

    @property
    def is_dense(self) -> bool:
        """Whether the elements are voxels or vertices, and not an atlas's regions."""
        return bool(self.parts) and not self.networks

    @cached_property
    def position_of(self) -> dict[str, int]:
        """Each element's position, by its name."""
        return {name: i for i, name in enumerate(self.names)}

    def with_names(self, names: Sequence[str]) -> "Anatomy":
        """Give the anatomy with these names for its elements; itself, if it has them."""
        return self if tuple(names) == self.names else replace(self, names=tuple(names))

    def without_file_names(self) -> "Anatomy":
        """Leave out the names of the atlases' files, which may be named after someone."""
        reference = self.reference and replace(self.reference, source="")
        return replace(self, source="", reference=reference)

    def paint(self, values: np.ndarray, part: Part) -> np.ndarray:
        """Give each voxel or vertex of a part the value of the element that it belongs to.

        `values` is (elements,). The result has the part's shape, and NaN where no element lies.
        """
        is_labelled = part.labels > 0
        part_labels = part.labels[is_labelled]
        order = self.labels.argsort()
        ranks = np.searchsorted(self.labels, part_labels, sorter=order)
        elements = order[ranks.clip(max=len(order) - 1)]
        has_element = self.labels[elements] == part_labels
        painted = np.full(part.labels.shape, np.nan, np.float32)
        painted[is_labelled] = np.where(has_element, values[elements], np.nan)
        return painted

    def to_record(self) -> Record:
        """Return the settings and arrays that `store.save` writes."""
        arrays = {"labels": self.labels, "coordinates": self.centres}
        arrays |= {f"part.{i}": part.labels.astype(np.int32) for i, part in enumerate(self.parts)}
        settings = {
            "networks": self.networks,
            "source": self.source,
            "space": astuple(self.space),
            "mesh": astuple(self.mesh),
            "image_format": asdict(self.image_format),
            "places": [
                part.affine.tolist() if isinstance(part, Volume) else part.structure
                for part in self.parts
            ],
        }
        return Record.of_arrays(settings, arrays)

    @classmethod
    def from_record(cls, record: Record) -> "Anatomy":
        """Rebuild an anatomy that was stored in either format."""
        settings, arrays = record.settings, record.arrays
        parts = tuple(
            _stored_part(arrays[f"part.{i}"], place) for i, place in enumerate(settings["places"])
        )
        centres = arrays["coordinates"]
        if record.version == 1:  # which did not store the spaces
            space, mesh = _infer_spaces(parts, centres, settings["source"])
        else:
            space, mesh = Space(*settings["space"]), Space(*settings["mesh"])
        networks = tuple(settings["networks"])
        image_format = ImageFormat(**settings.get("image_format", {}))
        source = settings["source"]
        return cls(parts, arrays["labels"], networks, centres, source, space, mesh, image_format)


def split_into_parts(brain_models: Any, values: np.ndarray) -> list[Part]:
    """Spread one value per CIFTI grayordinate over whole meshes and a volume, with 0 elsewhere."""
    parts: list[Part] = []
    for structure, n_vertices in brain_models.nvertices.items():
        in_structure = (brain_models.name == structure) & brain_models.surface_mask
        labels = np.zeros(n_vertices, values.dtype)
        labels[brain_models.vertex[in_structure]] = values[in_structure]
        parts.append(Surface(labels, str(structure)))
    is_voxel = brain_models.volume_mask
    if is_voxel.any():
        labels = np.zeros(brain_models.volume_shape, values.dtype)
        labels[tuple(brain_models.voxel[is_voxel].T)] = values[is_voxel]
        parts.append(Volume(labels, brain_models.affine))
    return parts


def _stored_part(labels: np.ndarray, place: str | list[list[float]]) -> Part:
    """A surface is stored with its structure's name, and a volume with its affine."""
    return Surface(labels, place) if isinstance(place, str) else Volume(labels, np.array(place))


def _infer_spaces(parts: tuple[Part, ...], centres: np.ndarray, source: str) -> tuple[Space, Space]:
    """Infer the space and the mesh from file names, grids and coordinates, without headers."""
    spaces = [volume_space(source, part.grid) for part in parts if isinstance(part, Volume)]
    if not spaces and fit_in_mni_brain(centres):
        spaces = [volume_space(source) or Space(MNI)]
    return next(filter(None, spaces), Space()), surface_space(source)
