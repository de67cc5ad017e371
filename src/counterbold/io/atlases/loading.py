"""Assembling an atlas from the label files and tables that a user gives."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from counterbold.data.brain.atlas import Atlas, join_atlases
from counterbold.data.brain.spaces import BY_FORMAT, MNI, Space, fit_in_mni_brain, volume_space
from counterbold.errors import InputError
from counterbold.io.atlases.networks import with_networks, with_schaefer_network
from counterbold.io.atlases.reconciling import apply_table, regions_of_table
from counterbold.io.atlases.table import is_table, read_atlas_table, table_beside
from counterbold.io.images.placement import require_atlases_agree
from counterbold.io.names.bids import ending, entities, hemisphere, without_hemisphere
from counterbold.io.parsing.sources import Source, as_iterable, as_path

AtlasLike = Atlas | Source | Iterable[Atlas | Source]


@dataclass
class _Entry:
    """One atlas in the user's list, with the table that follows it there."""

    atlas: Atlas | Path
    table: Path | None = None


def load_atlas(atlas: AtlasLike, networks: AtlasLike | None = None) -> Atlas:
    """Read an atlas, or join several in the order given.

    Args:
        atlas: A label volume, a dlabel, annot or label GIFTI file, a table of regions, a nibabel
            image, or a list of these. A table in the list describes the image before it. For an
            image without one, a table is looked for in the same folder.
        networks: Another atlas. A region without a network takes the one that it overlaps most.

    Returns:
        The regions with their names, networks and coordinates.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("regions.csv").write_text("index,name,network\\n1,V1,Visual\\n2,M1,Motor\\n")
        >>> atlas = cb.load_atlas("regions.csv")
        >>> atlas.names, atlas.networks
        (['V1', 'M1'], ['Visual', 'Motor'])
        >>> atlas = cb.load_atlas(["cortex.dlabel.nii", "subcortex.nii.gz"])  # doctest: +SKIP
    """
    atlases = [_read_entry(entry) for entry in _pair_with_tables(as_atlas_list(atlas))]
    if not atlases:
        raise InputError("The list of atlases is empty.")
    notes = [note for pair in combinations(atlases, 2) for note in require_atlases_agree(*pair)]
    joined = _assume_mni_coordinates(join_atlases(atlases))
    joined = replace(joined, regions=tuple(map(with_schaefer_network, joined.regions)))
    joined = _add_notes(joined, *notes)
    return joined if networks is None else with_networks(joined, load_atlas(networks))


def as_atlas_list(atlas: AtlasLike | None) -> list[Atlas | Path]:
    """Convert whatever a user gives as an atlas to a list of atlases and files."""
    if atlas is None:
        return []
    return [
        item if isinstance(item, Atlas) else as_path(item, "atlas") for item in as_iterable(atlas)
    ]


def _pair_with_tables(items: list[Atlas | Path]) -> list[_Entry]:
    """Pair each image with the table after it. The files of two hemispheres are one entry."""
    entries: list[_Entry] = []
    seen_images: set[Path] = set()
    follows_image = False
    for item in items:
        if isinstance(item, Atlas):
            entries.append(_Entry(item))
            follows_image = False
        elif not item.exists():
            raise InputError(f"The atlas {item} does not exist.")
        elif is_table(item):
            if follows_image:
                entries[-1].table = item
            else:
                entries.append(_Entry(item))
            follows_image = False
        else:
            if item not in seen_images:
                entries.append(_Entry(item))
            seen_images.update(_hemisphere_files(item))
            follows_image = True
    return entries


def _read_entry(entry: _Entry) -> Atlas:
    if isinstance(entry.atlas, Atlas):
        return entry.atlas
    path = entry.atlas
    if is_table(path):
        regions, notes = regions_of_table(read_atlas_table(path))
        space = volume_space(path.name)
        return Atlas(regions, (), path.name, _entities(path), space, notes=tuple(notes))
    from counterbold.io.atlases.label_files import read_label_file  # a table needs no nibabel

    files = _hemisphere_files(path)
    atlas = join_atlases([read_label_file(file) for file in files])
    atlas = replace(atlas, entities=_entities(files[0]))
    if entry.table:
        return apply_table(atlas, read_atlas_table(entry.table, set(atlas.labels)))
    return _apply_table_beside(atlas, path)


def _apply_table_beside(atlas: Atlas, image: Path) -> Atlas:
    path = table_beside(image)
    if path is None:
        return atlas
    try:
        table = read_atlas_table(path, set(atlas.labels))
    except InputError as error:  # nobody said that it is a table of labels
        return _add_notes(atlas, f"{path.name}, beside the atlas, is not used. {error}")
    atlas = _add_notes(atlas, f"{path.name}, beside the atlas, is taken for its table.")
    return apply_table(atlas, table)


def _assume_mni_coordinates(atlas: Atlas) -> Atlas:
    """Without a volume, coordinates come from a table, where they are MNI's by convention."""
    if atlas.volumes or atlas.space or not np.isfinite(atlas.coordinates).any():
        return atlas
    if atlas.mesh.is_personal or not fit_in_mni_brain(atlas.coordinates):
        note = f"The coordinates of {atlas.source} cannot be MNI's, so they are not drawn."
        return _add_notes(atlas, note)
    note = f"The coordinates of {atlas.source} are taken to be MNI's."
    return _add_notes(replace(atlas, space=Space(MNI, BY_FORMAT)), note)


def _add_notes(atlas: Atlas, *notes: str) -> Atlas:
    return replace(atlas, notes=(*atlas.notes, *notes))


def _entities(path: Path) -> dict[str, str]:
    """An atlas calls its space `tpl`, where a scan calls it `space`."""
    in_name = entities(path.name)
    return {"space": in_name["tpl"]} | in_name if "tpl" in in_name else in_name


def _hemisphere_files(path: Path) -> list[Path]:
    """Find a surface file's other hemisphere beside it. The left one comes first."""
    if ending(path) not in (".annot", ".label.gii", ".gii") or not hemisphere(path):
        return [path]
    files = [
        file
        for file in path.parent.glob(f"*{path.suffix}")
        if hemisphere(file) and without_hemisphere(file) == without_hemisphere(path)
    ]
    return sorted(files, key=lambda file: hemisphere(file) or "")
