"""Atlases from label volumes, dlabel, annot and label GIFTI files, and their tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from counterbold.data import limits
from counterbold.data.anatomy import parts_of
from counterbold.data.atlas import (
    SIDES,
    Atlas,
    Region,
    Surface,
    Volume,
    join,
    name_key,
    transformed,
)
from counterbold.data.cohort import unique_names
from counterbold.errors import InputError, about
from counterbold.io.atlas_table import is_table, read_regions, table_beside
from counterbold.io.bids import ending, entities, hemisphere, without_hemisphere
from counterbold.io.given import Source, as_file, each_of

AtlasLike = Atlas | Source | Iterable[Atlas | Source]
NO_NAME = re.compile(r"label[-_ ]?\d+|", re.IGNORECASE)
BACKGROUND = re.compile(r"\?+|unknown|corpuscallosum|background.*|medial.?wall", re.IGNORECASE)


def load_atlas(atlas: AtlasLike, networks: AtlasLike | None = None) -> Atlas:
    """One atlas, or several joined in the order given.

    A table in the list describes the atlas before it; otherwise one is looked for beside the file.
    networks: another atlas, whose networks the regions take by largest overlap.
    """
    given = listed(atlas)
    loaded: list[Atlas] = []
    read: set[Path] = set()
    for place, item in enumerate(given):
        previous = given[place - 1] if place else None
        if isinstance(item, Atlas):
            loaded.append(item)
        elif not item.exists():
            raise InputError(f"The atlas {item} does not exist.")
        elif is_table(item) and isinstance(previous, Path) and not is_table(previous):
            loaded[-1] = _described(loaded[-1], item)
        elif is_table(item):
            loaded.append(Atlas(read_regions(item), (), item.name, entities(item.name)))
        elif item not in read:
            read.update(halves := _both_hemispheres(item))
            loaded.append(join([_read_labels(half) for half in halves]))
            has_own = any(isinstance(p, Path) and is_table(p) for p in given[place + 1 : place + 2])
            if not has_own and (table := table_beside(item)):
                loaded[-1] = _described(loaded[-1], table)
    if not loaded:
        raise InputError("The list of atlases is empty.")
    joined = join(loaded)
    joined = replace(joined, regions=tuple(map(_with_schaefer_network, joined.regions)))
    return joined if networks is None else with_networks(joined, load_atlas(networks))


def listed(atlas: AtlasLike | None) -> list[Atlas | Path]:
    if atlas is None:
        return []
    return [item if isinstance(item, Atlas) else as_file(item, "atlas") for item in each_of(atlas)]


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
    with about(path):
        parts, names = _parts(path)
        if any((part.labels != np.round(part.labels)).any() for part in parts):
            raise InputError("its values are not whole labels, so it is no label atlas")
        background = [label for label, name in names.items() if BACKGROUND.fullmatch(name)]
        parts = [
            replace(
                p,
                labels=np.where(np.isin(p.labels, background), 0, p.labels.clip(0)).astype(
                    np.int32
                ),
            )
            for p in parts
        ]
        labels = sorted({label for p in parts for label in np.unique(p.labels).tolist()} - {0})
        limits.require_within(len(labels), limits.REGIONS, "labels")
        if not labels:
            raise InputError("it has no labels")
    side = hemisphere(path) if all(isinstance(part, Surface) for part in parts) else None
    spelt = unique_names([_name(names.get(label, ""), label, side) for label in labels])
    centres = {
        k: v for part in parts if isinstance(part, Volume) for k, v in _centres(part).items()
    }
    regions = (Region(k, name, xyz=centres.get(k)) for k, name in zip(labels, spelt, strict=True))
    return Atlas(tuple(regions), tuple(parts), path.name, entities(path.name))


def _name(name: str, label: int, side: str | None) -> str:
    if NO_NAME.fullmatch(name):
        return str(label)
    return f"{side}_{name}" if side and not SIDES.keys() & name_key(name).split() else name


def _parts(path: Path) -> tuple[list[Volume | Surface], dict[int, str]]:
    """The label arrays of a file, and the names that it gives them."""
    from nibabel.freesurfer import read_annot

    from counterbold.io.images import gifti_structure, open_image, read_volume, structure_of

    if ending(path) == ".annot":
        labels, _, names = read_annot(path)
        return [Surface(labels, structure_of(path))], dict(enumerate(n.decode() for n in names))
    if ending(path).endswith(".gii"):
        image = open_image(path)
        table = {label.key: getattr(label, "label", "") or "" for label in image.labeltable.labels}
        return [Surface(image.darrays[0].data, gifti_structure(path, image))], table
    if ending(path) != ".dlabel.nii":
        return [read_volume(path)], {}
    image = open_image(path)
    values, space = np.asarray(image.dataobj)[0], image.header.get_axis(1)
    parts = parts_of(space, values)
    return parts, {int(key): name for key, (name, _) in image.header.get_axis(0).label[0].items()}


def _centres(volume: Volume) -> dict[int, tuple[float, ...]]:
    voxels = np.nonzero(volume.labels)
    labels, group, counts = np.unique(
        volume.labels[voxels], return_inverse=True, return_counts=True
    )
    centres = np.stack([np.bincount(group, axis) / counts for axis in voxels], 1)
    world = transformed(centres, volume.affine)
    return dict(zip(labels.tolist(), map(tuple, world.round(1).tolist()), strict=True))


def _described(atlas: Atlas, path: Path) -> Atlas:
    """Add a table's facts: by label, or by name if the table numbers the same names otherwise."""
    table = Atlas(read_regions(path, set(atlas.labels)))
    named = {r: table.regions[i] for r in atlas.regions if (i := table.find(r.name)) is not None}
    by_label = {row.label: row for row in table.regions}
    renumbered = any(region.label != row.label for region, row in named.items())
    regions = []
    for region in atlas.regions:
        if row := named.get(region) if renumbered else by_label.get(region.label):
            name = row.name if region.name == str(region.label) else region.name
            aliases = (*region.aliases, row.name, *row.aliases)
            region = Region(region.label, name, row.network, row.xyz or region.xyz, aliases)
        regions.append(region)
    absent = [by_label[label] for label in by_label.keys() - set(atlas.labels)]
    if not renumbered and len(absent) < len(regions):
        regions += absent  # a region too small for this grid still has its column in users' files
    elif not renumbered and table.labels == list(range(1, len(table) + 1)):
        raise InputError(f"{path} does not describe {atlas.source}: it has {len(table)} regions.")
    if 2 * sum(bool(region.aliases) for region in regions) < len(regions):
        raise InputError(f"{path} does not describe {atlas.source}: most of their labels differ.")
    return replace(atlas, regions=tuple(sorted(regions, key=lambda region: region.label or 0)))


def _with_schaefer_network(region: Region) -> Region:
    found = re.search(r"(?:^|Networks_)[LR]H_([A-Za-z]+)_.*\d$", region.name)
    return replace(region, network=found[1]) if found and not region.network else region


def with_networks(atlas: Atlas, donor: Atlas) -> Atlas:
    """Give each region without a network the one that covers most of it, if any touches it."""
    from counterbold.io.images import on_grid

    if not any(donor.networks):
        raise InputError(f"{donor.source} has no networks to give.")
    overlap: dict[int, Counter[str]] = defaultdict(Counter)
    for own in atlas.parts:
        for other in donor.parts:
            if isinstance(own, Volume) and isinstance(other, Volume):
                theirs = on_grid(other, own.labels.shape, own.affine)
            elif (
                isinstance(own, Surface)
                and isinstance(other, Surface)
                and (own.structure, len(own.labels)) == (other.structure, len(other.labels))
            ):
                theirs = other.labels
            else:
                continue
            both = (own.labels > 0) & (theirs > 0)
            pairs = zip(
                own.labels[both].tolist(), donor.positions(theirs[both]).tolist(), strict=True
            )
            for (label, position), count in Counter(pairs).items():
                if network := donor.regions[position].network:
                    overlap[label][network] += count
    if not overlap:
        raise InputError(f"{donor.source} and {atlas.source} do not overlap; they need one space.")
    best: dict[int | None, str] = {k: counts.most_common(1)[0][0] for k, counts in overlap.items()}
    regions = (replace(r, network=r.network or best.get(r.label)) for r in atlas.regions)
    return replace(atlas, regions=tuple(regions))
