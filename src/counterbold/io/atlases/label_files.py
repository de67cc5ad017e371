"""Reading the regions in one label volume, dlabel, annot or label GIFTI file."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nibabel.freesurfer import read_annot

from counterbold.data import limits
from counterbold.data.brain.anatomy import split_into_parts
from counterbold.data.brain.atlas import SIDES, Atlas, Part, Region, Surface, Volume, name_key
from counterbold.data.brain.spaces import Space
from counterbold.data.cohort import unique_names
from counterbold.errors import InputError, naming_file
from counterbold.io.atlases.table import is_background, may_be_background
from counterbold.io.images.headers import (
    gifti_structure,
    mesh_of,
    open_image,
    space_of,
    structure_of,
)
from counterbold.io.images.label_volumes import read_volume
from counterbold.io.images.placement import mesh_notes, space_notes
from counterbold.io.names.bids import ending, hemisphere

PLACEHOLDER_NAME = re.compile(r"label[-_ ]?\d+|", re.IGNORECASE)  # or the empty one
NOT_CORTEX = "corpuscallosum"  # FreeSurfer's name for a part of the medial wall


class _Contents(NamedTuple):
    parts: list[Part]
    names: dict[int, str]  # by label, as far as the file gives them
    space: Space  # of its voxels


def read_label_file(path: Path) -> Atlas:
    """Read an atlas from one file, without its table or its other hemisphere."""
    with naming_file(path):
        parts, names, space = _read_contents(path)
        parts = _clear_background(parts, names)
        labels = sorted(
            {label for part in parts for label in np.unique(part.labels).tolist()} - {0}
        )
        limits.require_within(len(labels), limits.REGIONS, "labels")
        if not labels:
            raise InputError("it has no labels")
    volumes = [part for part in parts if isinstance(part, Volume)]
    side = None if volumes else hemisphere(path)
    region_names = unique_names([_region_name(names.get(k, ""), k, side) for k in labels])
    centres = {label: xyz for volume in volumes for label, xyz in _centres(volume).items()}
    regions = tuple(
        Region(label, name, xyz=centres.get(label))
        for label, name in zip(labels, region_names, strict=True)
    )

    vertex_counts = [len(part.labels) for part in parts if isinstance(part, Surface)]
    mesh = mesh_of(path, vertex_counts)
    notes = mesh_notes(path.name, mesh, vertex_counts)
    if volumes:
        notes += space_notes(path.name, space)
    name_of_0 = names.get(0, "")
    if not PLACEHOLDER_NAME.fullmatch(name_of_0) and not may_be_background(name_of_0):
        notes.append(f"Label 0 of {path.name}, {name_of_0!r}, is taken for the background.")
    return Atlas(regions, tuple(parts), path.name, space=space, mesh=mesh, notes=tuple(notes))


def _read_contents(path: Path) -> _Contents:
    if ending(path) == ".surf.gii":
        raise InputError("it is a mesh, not an atlas; give it with --surface")
    if ending(path) == ".annot":
        labels, _, annot_names = read_annot(path)
        names = dict(enumerate(name.decode() for name in annot_names))
        return _Contents([Surface(labels, structure_of(path))], names, Space())
    image = open_image(path)
    if ending(path).endswith(".gii"):
        names = {label.key: getattr(label, "label", "") or "" for label in image.labeltable.labels}
        surface = Surface(image.darrays[0].data, gifti_structure(path, image))
        return _Contents([surface], names, Space())
    if ending(path) == ".dlabel.nii":
        parts = split_into_parts(image.header.get_axis(1), np.asarray(image.dataobj)[0])
        names = {int(key): name for key, (name, _) in image.header.get_axis(0).label[0].items()}
        return _Contents(parts, names, space_of(path, image))
    return _Contents([read_volume(path)], {}, space_of(path, image))


def _clear_background(parts: list[Part], names: dict[int, str]) -> list[Part]:
    """Give 0 to negative labels, and to those with names such as "unknown"."""
    values = np.concatenate([part.labels.ravel() for part in parts])
    if not may_be_background(names.get(0, "")):
        _require_no_region_at_0(values)
    if (values != np.round(values)).any():
        raise InputError(
            "its values are not whole labels, so it is no label atlas, or was resampled other "
            "than by nearest neighbour"
        )
    background = [k for k, name in names.items() if is_background(name) or name == NOT_CORTEX]
    cleared = []
    for part in parts:
        labels = np.where(np.isin(part.labels, background), 0, part.labels.clip(0))
        cleared.append(replace(part, labels=labels.astype(np.int32)))
    return cleared


def _require_no_region_at_0(values: np.ndarray) -> None:
    """Where the background is negative, a label 0 of a region's size is a region."""
    if values.min() >= 0 or values.max() <= 0:
        return
    _, region_sizes = np.unique(values[values > 0], return_counts=True)
    if 0 < np.count_nonzero(values == 0) <= 2 * region_sizes.max():
        raise InputError(
            "its background is negative, and its regions seem to count from 0; add 1 to its labels"
        )


def _region_name(name: str, label: int, side: str | None) -> str:
    """Add the file's hemisphere to a name that has none. A nameless region takes its label."""
    if PLACEHOLDER_NAME.fullmatch(name):
        return str(label)
    has_side = any(word in SIDES for word in name_key(name).split())
    return f"{side}_{name}" if side and not has_side else name


def _centres(volume: Volume) -> dict[int, tuple[float, ...]]:
    """Each label's centre of mass, in millimetres."""
    labels, region_of_voxel, sizes = np.unique(
        volume.labels[volume.labels != 0], return_inverse=True, return_counts=True
    )
    centres = np.stack([np.bincount(region_of_voxel, axis) / sizes for axis in volume.points.T], 1)
    return dict(zip(labels.tolist(), map(tuple, centres.round(1).tolist()), strict=True))
