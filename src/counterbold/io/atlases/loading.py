"""Atlases from label volumes, dlabel, annot and label GIFTI files, and their tables."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from counterbold.data import limits
from counterbold.data.brain.anatomy import parts_of
from counterbold.data.brain.atlas import SIDES, Atlas, Region, Surface, Volume, join, name_key
from counterbold.data.brain.spaces import BY_FORMAT, MNI, Space, fit_in_mni_brain, volume_space
from counterbold.data.cohort import unique_names
from counterbold.errors import InputError, naming_file
from counterbold.io.atlases.networks import with_networks, with_schaefer_network
from counterbold.io.atlases.reconciling import described, table_as_atlas
from counterbold.io.atlases.table import (
    is_background,
    is_table,
    may_be_background,
    read_atlas_table,
    table_beside,
)
from counterbold.io.images.placement import mesh_notes, require_atlases_agree, space_notes
from counterbold.io.names.bids import ending, entities, hemisphere, without_hemisphere
from counterbold.io.parsing.given import Source, as_file, each_of

AtlasLike = Atlas | Source | Iterable[Atlas | Source]
NO_NAME = re.compile(r"label[-_ ]?\d+|", re.IGNORECASE)
NOT_CORTEX = "corpuscallosum"  # FreeSurfer's name for a part of the medial wall


def load_atlas(atlas: AtlasLike, networks: AtlasLike | None = None) -> Atlas:
    """One atlas, or several joined in the order given.

    A table in the list describes the atlas before it; otherwise one is looked for beside the file.
    networks: another atlas, whose networks the regions take by overlap.
    """
    atlases = [_with_table(*pair) for pair in _paired_with_tables(listed(atlas))]
    if not atlases:
        raise InputError("The list of atlases is empty.")
    notes = [note for pair in combinations(atlases, 2) for note in require_atlases_agree(*pair)]
    joined = _with_coordinates_placed(join(atlases))
    regions = tuple(map(with_schaefer_network, joined.regions))
    joined = replace(joined, regions=regions, notes=(*joined.notes, *notes))
    return joined if networks is None else with_networks(joined, load_atlas(networks))


def listed(atlas: AtlasLike | None) -> list[Atlas | Path]:
    if atlas is None:
        return []
    return [item if isinstance(item, Atlas) else as_file(item, "atlas") for item in each_of(atlas)]


def _paired_with_tables(given: list[Atlas | Path]) -> list[tuple[Atlas | Path, Path | None]]:
    """Each atlas with the table given after it. Two hemispheres' files are one atlas."""
    pairs: list[tuple[Atlas | Path, Path | None]] = []
    images: set[Path] = set()
    follows_image = False
    for item in given:
        is_image = isinstance(item, Path) and not is_table(item)
        if isinstance(item, Path) and not item.exists():
            raise InputError(f"The atlas {item} does not exist.")
        if isinstance(item, Path) and not is_image and follows_image:
            pairs[-1] = pairs[-1][0], item
        elif item not in images:
            pairs.append((item, None))
        if isinstance(item, Path) and is_image:
            images.update(_both_hemispheres(item))
        follows_image = is_image
    return pairs


def _with_table(item: Atlas | Path, table_file: Path | None) -> Atlas:
    if isinstance(item, Atlas):
        return item
    if is_table(item):
        regions, notes = table_as_atlas(read_atlas_table(item))
        space = volume_space(item.name)
        return Atlas(regions, (), item.name, _entities(item), space, notes=tuple(notes))
    atlas = join([_read_labels(half) for half in _both_hemispheres(item)])
    if table_file:
        return described(atlas, read_atlas_table(table_file, set(atlas.labels)))
    beside = table_beside(item)
    if beside is None:
        return atlas
    try:
        table = read_atlas_table(beside, set(atlas.labels))
    except InputError as error:  # nobody said that it is a table of labels
        note = f"{beside.name}, beside the atlas, is not used. {error}"
        return replace(atlas, notes=(*atlas.notes, note))
    note = f"{beside.name}, beside the atlas, is taken for its table."
    return described(replace(atlas, notes=(*atlas.notes, note)), table)


def _with_coordinates_placed(atlas: Atlas) -> Atlas:
    """Without a volume, coordinates come from a table, where they are MNI's by convention."""
    has_volume = any(isinstance(part, Volume) for part in atlas.parts)
    if has_volume or atlas.space or not np.isfinite(atlas.coordinates).any():
        return atlas
    if atlas.mesh.is_personal or not fit_in_mni_brain(atlas.coordinates):
        note = f"The coordinates of {atlas.source} cannot be MNI's, so they are not drawn."
        return replace(atlas, notes=(*atlas.notes, note))
    note = f"The coordinates of {atlas.source} are taken to be MNI's."
    return replace(atlas, space=Space(MNI, BY_FORMAT), notes=(*atlas.notes, note))


def _entities(path: Path) -> dict[str, str]:
    """An atlas calls its space `tpl`, where a scan calls it `space`."""
    named = entities(path.name)
    return {"space": named["tpl"]} | named if "tpl" in named else named


def _both_hemispheres(path: Path) -> list[Path]:
    if ending(path) not in (".annot", ".label.gii", ".gii") or not hemisphere(path):
        return [path]
    halves = [
        other
        for other in path.parent.glob(f"*{path.suffix}")
        if hemisphere(other) and without_hemisphere(other) == without_hemisphere(path)
    ]
    return sorted(halves, key=lambda half: hemisphere(half) or "")


def _read_labels(path: Path) -> Atlas:
    from counterbold.io.images.dense import mesh_of

    with naming_file(path):
        parts, names, space = _parts(path)
        background = [k for k, name in names.items() if is_background(name) or name == NOT_CORTEX]
        if not may_be_background(names.get(0, "")):
            _require_no_region_at_0(np.concatenate([part.labels.ravel() for part in parts]))
        parts = [replace(part, labels=_whole_labels(part.labels, background)) for part in parts]
        labels = sorted({k for part in parts for k in np.unique(part.labels).tolist()} - {0})
        limits.require_within(len(labels), limits.REGIONS, "labels")
        if not labels:
            raise InputError("it has no labels")
    vertex_counts = [len(part.labels) for part in parts if isinstance(part, Surface)]
    volumes = [part for part in parts if isinstance(part, Volume)]
    side = None if volumes else hemisphere(path)
    spelt = unique_names([_name(names.get(label, ""), label, side) for label in labels])
    centres = {label: xyz for volume in volumes for label, xyz in _centres(volume).items()}
    regions = (Region(k, name, xyz=centres.get(k)) for k, name in zip(labels, spelt, strict=True))
    mesh = mesh_of(path, vertex_counts)
    notes = mesh_notes(path.name, mesh, vertex_counts)
    if volumes:
        notes += space_notes(path.name, space)
    if not NO_NAME.fullmatch(names.get(0, "")) and not may_be_background(names[0]):
        notes.append(f"Label 0 of {path.name}, {names[0]!r}, is taken for the background.")
    return Atlas(
        tuple(regions), tuple(parts), path.name, _entities(path), space, mesh, tuple(notes)
    )


def _whole_labels(values: np.ndarray, background: list[int]) -> np.ndarray:
    if (values != np.round(values)).any():
        raise InputError(
            "its values are not whole labels, so it is no label atlas, or was resampled other "
            "than by nearest neighbour"
        )
    return np.where(np.isin(values, background), 0, values.clip(0)).astype(np.int32)


def _require_no_region_at_0(values: np.ndarray) -> None:
    """Where the background is negative, a label 0 of a region's size is a region."""
    if values.min() >= 0 or values.max() <= 0:
        return
    sizes = np.unique(values[values > 0], return_counts=True)[1]
    if 0 < np.count_nonzero(values == 0) <= 2 * sizes.max():
        raise InputError(
            "its background is negative, and its regions seem to count from 0; add 1 to its labels"
        )


def _name(name: str, label: int, side: str | None) -> str:
    if NO_NAME.fullmatch(name):
        return str(label)
    return f"{side}_{name}" if side and not SIDES.keys() & name_key(name).split() else name


def _parts(path: Path) -> tuple[list[Volume | Surface], dict[int, str], Space]:
    """The label arrays of a file, the names that it gives them, and the space of its voxels."""
    from nibabel.freesurfer import read_annot

    from counterbold.io.images.dense import (
        gifti_structure,
        open_image,
        read_volume,
        space_of,
        structure_of,
    )

    if ending(path) == ".surf.gii":
        raise InputError("it is a mesh, not an atlas; give it with --surface")
    if ending(path) == ".annot":
        labels, _, annot_names = read_annot(path)
        names = dict(enumerate(name.decode() for name in annot_names))
        return [Surface(labels, structure_of(path))], names, Space()
    if ending(path).endswith(".gii"):
        image = open_image(path)
        names = {label.key: getattr(label, "label", "") or "" for label in image.labeltable.labels}
        return [Surface(image.darrays[0].data, gifti_structure(path, image))], names, Space()
    if ending(path) != ".dlabel.nii":
        return [read_volume(path)], {}, space_of(path, open_image(path))
    image = open_image(path)
    parts = parts_of(image.header.get_axis(1), np.asarray(image.dataobj)[0])
    names = {int(key): name for key, (name, _) in image.header.get_axis(0).label[0].items()}
    return parts, names, space_of(path, image)


def _centres(volume: Volume) -> dict[int, tuple[float, ...]]:
    labels, group, counts = np.unique(
        volume.labels[volume.labels != 0], return_inverse=True, return_counts=True
    )
    centres = np.stack([np.bincount(group, axis) / counts for axis in volume.points.T], 1)
    return dict(zip(labels.tolist(), map(tuple, centres.round(1).tolist()), strict=True))
