"""Regions with their names, networks and coordinates, and where they lie in the brain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from counterbold.data.brain.spaces import MNI, Grid, Space, transformed
from counterbold.store import fingerprint

SIDES = {"l": "l", "lh": "l", "left": "l", "r": "r", "rh": "r", "right": "r"}


@dataclass(frozen=True)
class Region:
    label: int | None  # its value in the atlas; None for a column that the atlas lacks
    name: str
    network: str | None = None
    xyz: tuple[float, ...] | None = None  # millimetres
    aliases: tuple[str, ...] = ()
    is_absent: bool = False  # the atlas's table lists it, and its image lacks it

    @property
    def is_named(self) -> bool:
        return self.name != str(self.label)


@dataclass(frozen=True, eq=False)
class Volume:
    labels: np.ndarray  # (x, y, z); 0 is background
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return self.labels.shape, self.affine

    @property
    def points(self) -> np.ndarray:
        """(labelled voxels, 3) in millimetres."""
        return transformed(np.argwhere(self.labels), self.affine)


@dataclass(frozen=True, eq=False)
class Surface:
    labels: np.ndarray  # (vertices,) of the whole mesh; 0 is background
    structure: str  # as CIFTI names it


@dataclass(frozen=True, eq=False, repr=False)
class Atlas:
    regions: tuple[Region, ...]
    parts: tuple[Volume | Surface, ...] = ()  # none if it came from a table alone
    source: str = ""  # its files' names
    entities: dict[str, str] = field(default_factory=dict)  # the BIDS entities in them
    space: Space = field(default_factory=lambda: Space(MNI))  # of its volumes and coordinates
    mesh: Space = field(default_factory=Space)  # of its surfaces
    notes: tuple[str, ...] = ()  # what was assumed in reading it

    def __len__(self) -> int:
        return len(self.regions)

    def __repr__(self) -> str:
        return f"Atlas({self.source}: {len(self)} regions)"

    @property
    def names(self) -> list[str]:
        return [region.name for region in self.regions]

    @property
    def labels(self) -> list[int | None]:
        return [region.label for region in self.regions]

    @property
    def networks(self) -> list[str | None]:
        return [region.network for region in self.regions]

    @property
    def coordinates(self) -> np.ndarray:
        """(regions, 3) in millimetres of its `space`; NaN where unknown."""
        return np.array([region.xyz or (np.nan,) * 3 for region in self.regions])

    @cached_property
    def digest(self) -> str:
        places = [p.affine if isinstance(p, Volume) else p.structure for p in self.parts]
        arrays, spaces = [part.labels for part in self.parts], repr((self.space, self.mesh))
        return fingerprint(self.labels, self.names, spaces, *arrays, *places)

    def positions(self, labels: np.ndarray) -> np.ndarray:
        """The position among `regions` of each label value; -1 for the background."""
        values, inverse = np.unique(labels, return_inverse=True)
        place = {label: i for i, label in enumerate(self.labels)}
        return np.array([place.get(value, -1) for value in values.tolist()], int)[inverse]

    def find(self, name: str) -> int | None:
        """The position of the region with this name, however its hemisphere is spelt."""
        exact, loose = self._index
        return exact.get(name, loose.get(name_key(name)))

    @cached_property
    def _index(self) -> tuple[dict[str, int], dict[str, int | None]]:
        loose: dict[str, int | None] = {}
        for i, region in enumerate(self.regions):
            for key in {name_key(name) for name in (region.name, *region.aliases)}:
                loose[key] = None if key in loose else i
        return {name: i for i, name in enumerate(self.names)}, loose


def name_key(name: str) -> str:
    """Equal for L_V1_ROI, Left_V1 and "lh v1"."""
    words = [w for w in re.split(r"[\W_]+", name.casefold()) if w and w != "roi"]
    return " ".join(SIDES.get(word, word) for word in words)


def side_of(name: str) -> str | None:
    """The hemisphere, "l" or "r", if the name has just one."""
    sides = {"l", "r"}.intersection(name_key(name).split())
    return sides.pop() if len(sides) == 1 else None


def join(atlases: Sequence[Atlas]) -> Atlas:
    """One atlas, in the order given. Labels that are taken move up past the largest so far."""
    regions: list[Region] = []
    parts: list[Volume | Surface] = []
    for atlas in atlases:
        taken = {region.label or 0 for region in regions}
        shift = max(taken) if taken.intersection(atlas.labels) else 0
        names = {region.name for region in regions}
        for region in atlas.regions:
            label = (region.label or 0) + shift
            name = region.name if region.is_named else str(label)
            regions.append(
                replace(region, label=label, name=f"{name}#{label}" if name in names else name)
            )
        parts += [replace(p, labels=np.where(p.labels, p.labels + shift, 0)) for p in atlas.parts]
    source = " + ".join(atlas.source for atlas in atlases)
    with_voxels = [a for a in atlases if any(isinstance(part, Volume) for part in a.parts)]
    space = next((atlas.space for atlas in with_voxels or atlases if atlas.space), Space())
    mesh = next((atlas.mesh for atlas in atlases if atlas.mesh), Space())
    notes = tuple(note for atlas in atlases for note in atlas.notes)
    return Atlas(tuple(regions), tuple(parts), source, atlases[0].entities, space, mesh, notes)
