"""Regions with their names, networks and coordinates, and where they lie in the brain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from counterbold.data.brain.spaces import MNI, Grid, Space, apply_affine
from counterbold.errors import counted
from counterbold.store import fingerprint

SIDES = {"l": "l", "lh": "l", "left": "l", "r": "r", "rh": "r", "right": "r"}
CORTEX = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
EITHER_CORTEX = "CIFTI_STRUCTURE_CORTEX"  # for a file that does not give its hemisphere


@dataclass(frozen=True)
class Region:
    """One region of an atlas."""

    label: int | None  # its value in the atlas; None for a column that the atlas lacks
    name: str
    network: str | None = None
    xyz: tuple[float, ...] | None = None  # millimetres
    aliases: tuple[str, ...] = ()
    is_absent: bool = False  # the atlas's table lists it, and its image lacks it

    @property
    def is_named(self) -> bool:
        """Whether it has a real name. A region without one is called by its label."""
        return self.name != str(self.label)


@dataclass(frozen=True, eq=False)
class Volume:
    """A label for each voxel of a grid."""

    labels: np.ndarray  # (x, y, z); 0 is background
    affine: np.ndarray  # from voxels to millimetres

    @property
    def grid(self) -> Grid:
        """The shape and the affine, without the labels."""
        return Grid(self.labels.shape, self.affine)

    @property
    def points(self) -> np.ndarray:
        """The (labelled voxels, 3) coordinates in millimetres."""
        return apply_affine(np.argwhere(self.labels), self.affine)


@dataclass(frozen=True, eq=False)
class Surface:
    """A label for each vertex of one mesh, such as the left cortex."""

    labels: np.ndarray  # (vertices,) of the whole mesh; 0 is background
    structure: str  # as CIFTI names it


Part = Volume | Surface


@dataclass(frozen=True, eq=False, repr=False)
class Atlas:
    """The regions of a parcellation, in order. `cb.load_atlas` reads one from its files.

    Args:
        regions: Each region's label, name, network and coordinates.
        parts: The labelled volumes and surfaces. An atlas read from a table alone has none.
        source: The names of its files.
        entities: The BIDS entities in those names.
        space: The space of its volumes and coordinates.
        mesh: The mesh of its surfaces.
        notes: What was assumed in reading it.

    Examples:
        >>> from counterbold.data.brain.atlas import Region
        >>> atlas = cb.Atlas((Region(1, "L_V1", "Visual"), Region(2, "R_V1", "Visual")))
        >>> atlas.names, atlas.networks
        (['L_V1', 'R_V1'], ['Visual', 'Visual'])
    """

    regions: tuple[Region, ...]
    parts: tuple[Part, ...] = ()
    source: str = ""
    entities: dict[str, str] = field(default_factory=dict)
    space: Space = field(default_factory=lambda: Space(MNI))
    mesh: Space = field(default_factory=Space)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.regions)

    def __repr__(self) -> str:
        return f"Atlas({self.source}: {counted(len(self), 'region')})"

    @property
    def names(self) -> list[str]:
        """Each region's name, or its label as text if it has no name."""
        return [region.name for region in self.regions]

    @property
    def labels(self) -> list[int | None]:
        """Each region's value in the label image, or None if the atlas's files lack the region."""
        return [region.label for region in self.regions]

    @property
    def networks(self) -> list[str | None]:
        """Each region's network, or None if it is in none."""
        return [region.network for region in self.regions]

    @property
    def coordinates(self) -> np.ndarray:
        """The (regions, 3) centres in millimetres of the atlas's space, NaN where unknown."""
        return np.array([region.xyz or (np.nan,) * 3 for region in self.regions])

    @property
    def volumes(self) -> list[Volume]:
        """The parts that are volumes."""
        return [part for part in self.parts if isinstance(part, Volume)]

    @cached_property
    def digest(self) -> str:
        """A hash of everything that decides how an image is reduced to these regions."""
        spaces = repr((self.space, self.mesh))
        arrays = [part.labels for part in self.parts]
        places = [p.affine if isinstance(p, Volume) else p.structure for p in self.parts]
        return fingerprint(self.labels, self.names, spaces, *arrays, *places)

    def positions(self, labels: np.ndarray) -> np.ndarray:
        """Convert label values to positions in `regions`.

        Args:
            labels: Values from a label image, of any shape.

        Returns:
            An array of the same shape, with -1 for the background and for unknown labels.

        Examples:
            >>> from counterbold.data.brain.atlas import Region
            >>> cb.Atlas((Region(10, "V1"), Region(20, "V2"))).positions([20, 0, 10]).tolist()
            [1, -1, 0]
        """
        distinct, inverse = np.unique(labels, return_inverse=True)
        position_of = {label: i for i, label in enumerate(self.labels)}
        return np.array([position_of.get(label, -1) for label in distinct.tolist()], int)[inverse]

    def find(self, name: str) -> int | None:
        """Look a region up by its name, however the hemisphere is spelt.

        Args:
            name: A region's name or alias.

        Returns:
            Its position in `regions`, or None if the name fits no region or several.

        Examples:
            >>> from counterbold.data.brain.atlas import Region
            >>> cb.Atlas((Region(1, "L_V1_ROI"), Region(2, "R_V1_ROI"))).find("rh v1")
            1
        """
        return self._position_by_name.get(name, self._position_by_key.get(name_key(name)))

    @cached_property
    def _position_by_name(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def _position_by_key(self) -> dict[str, int | None]:
        """A key that several regions share has None."""
        positions: dict[str, int | None] = {}
        for i, region in enumerate(self.regions):
            for key in {name_key(name) for name in (region.name, *region.aliases)}:
                positions[key] = None if key in positions else i
        return positions


def name_key(name: str) -> str:
    """Normalise a region's name, so that L_V1_ROI, Left_V1 and "lh v1" are equal."""
    words = re.split(r"[\W_]+", name.casefold())
    return " ".join(SIDES.get(word, word) for word in words if word not in ("", "roi"))


def side_of(name: str) -> str | None:
    """Return the hemisphere in a name, "l" or "r", or None if it has neither or both."""
    sides = {"l", "r"}.intersection(name_key(name).split())
    return sides.pop() if len(sides) == 1 else None


def gifti_name(structure: str) -> str:
    """Spell a CIFTI structure as GIFTI does: CortexLeft for CIFTI_STRUCTURE_CORTEX_LEFT."""
    return structure.removeprefix("CIFTI_STRUCTURE_").title().replace("_", "")


def join_atlases(atlases: Sequence[Atlas]) -> Atlas:
    """Concatenate atlases. One whose labels are taken has them moved up past the largest so far."""
    regions: list[Region] = []
    parts: list[Part] = []
    for atlas in atlases:
        taken_labels = {region.label or 0 for region in regions}
        taken_names = {region.name for region in regions}
        shift = max(taken_labels) if taken_labels.intersection(atlas.labels) else 0
        for region in atlas.regions:
            label = (region.label or 0) + shift
            name = region.name if region.is_named else str(label)
            if name in taken_names:
                name = f"{name}#{label}"
            regions.append(replace(region, label=label, name=name))
        for part in atlas.parts:
            parts.append(replace(part, labels=np.where(part.labels, part.labels + shift, 0)))
    # A volume's space is surer than that of a table's coordinates.
    with_volumes = [atlas for atlas in atlases if atlas.volumes]
    return Atlas(
        regions=tuple(regions),
        parts=tuple(parts),
        source=" + ".join(atlas.source for atlas in atlases),
        entities=atlases[0].entities,
        space=next((atlas.space for atlas in with_volumes or atlases if atlas.space), Space()),
        mesh=next((atlas.mesh for atlas in atlases if atlas.mesh), Space()),
        notes=tuple(note for atlas in atlases for note in atlas.notes),
    )
