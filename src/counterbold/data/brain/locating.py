"""The hemisphere, coordinates and structure of each region, voxel or vertex."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Part, Surface, Volume
from counterbold.data.brain.bundled import vertex_coordinates
from counterbold.data.brain.reference import (
    Reference,
    default_reference,
    side_sign,
    users_reference,
)
from counterbold.data.brain.structures import (
    CEREBELLUM,
    IN_THE_MIDLINE,
    SMALL_STRUCTURES,
    Structure,
    structure_called,
)

LEFT, RIGHT, BOTH = "left", "right", "both"
HEMISPHERES = (None, RIGHT, LEFT)  # by side: 0, 1 and -1
# Shares of a region's voxels or vertices.
ONE_SIDED = 0.8  # that lie in its hemisphere; with fewer, it is in both
LEAST_NAMED = 0.5  # that lie in or near any structure, for it to get a name
LEAST_INSIDE = 0.25  # that lie in any structure; with fewer, it is only near one
MAJORITY = 0.6  # of the named ones, that the one or two structures in its name should hold
BARE_MAJORITY = 0.5  # which will do for two, if nothing holds more
# The centre of a bilateral region lies in the midline, far from the region itself.
MIDLINE = 5  # mm to either side
APART = 15  # mm from the midline, on average, for a region's halves to count as two
MOST_IN_MIDLINE = 1 / 3  # of an atlas's centres, for them to be looked up
MANY_VOXELS = 400_000  # in an atlas; a brain has 230,000 of 2 mm
FEW_VOXELS = 200  # in a region


class Place(NamedTuple):
    """What is known of where an element lies."""

    hemisphere: str | None = None  # LEFT, RIGHT or BOTH
    structures: tuple[Structure, ...] = ()  # none, one or two, the larger share first
    is_near: bool = False  # it lies beside them, and not in them

    @property
    def is_named(self) -> bool:
        """Whether it lies in a structure, and not only near one."""
        return bool(self.structures) and not self.is_near

    @property
    def side(self) -> str | None:
        """The hemisphere, unless the structure is one that has no left and right."""
        if self.structures and self.structures[0].name in IN_THE_MIDLINE:
            return None
        return self.hemisphere


class Locations(NamedTuple):
    """Where all the elements of an anatomy lie."""

    places: list[Place]
    coordinates: np.ndarray  # (elements, 3) in MNI space, NaN where unknown


class Samples(NamedTuple):
    """The voxels, vertices and lone centres that make up the elements. Each is (samples,)."""

    elements: np.ndarray  # positions
    coordinates: np.ndarray  # (samples, 3) in MNI space
    sides: np.ndarray  # -1 for left, 1 for right, 0 for the midline or unknown
    labels: np.ndarray  # in the reference
    is_inside: np.ndarray  # that structure, and not only near it


@lru_cache(maxsize=4)
def locate(anatomy: Anatomy) -> Locations:
    """Find each element's place by its overlap with the reference atlas."""
    count = len(anatomy.labels) or len(anatomy.names)
    coordinates = np.full((count, 3), np.nan)
    places = [Place()] * count
    if anatomy.parts or np.isfinite(anatomy.coordinates).any():
        reference = _reference_for(anatomy)
        by_part = [*_part_samples(anatomy, reference)]
        by_part.append(_centre_samples(anatomy, reference, by_part))
        samples = Samples(*map(np.concatenate, zip(*by_part, strict=True)))
        coordinates = _centres(samples, anatomy)
        if anatomy.is_dense:
            places = _with_cifti_names(_point_places(samples, reference, count), anatomy)
        else:
            places = _region_places(samples, reference, count)
            _centre_in_one_half(coordinates, samples, places)
    if anatomy.names and not anatomy.is_dense:
        places = list(map(_with_side_in_name, places, anatomy.names))
    return Locations(places, coordinates)


def _reference_for(anatomy: Anatomy) -> Reference:
    if anatomy.reference is not None:
        return users_reference(anatomy.reference)
    has_surfaces = any(isinstance(part, Surface) for part in anatomy.parts)
    return default_reference() if anatomy.space.is_mni or has_surfaces else Reference()


def _part_samples(anatomy: Anatomy, reference: Reference) -> Iterator[Samples]:
    for part in anatomy.parts if anatomy.is_dense else map(_thinned, anatomy.parts):
        elements = anatomy.paint(np.arange(len(anatomy.labels)), part)[part.labels > 0]
        has_element = np.isfinite(elements)
        columns = _look_up(part, anatomy, reference)
        yield Samples(elements[has_element].astype(int), *(c[has_element] for c in columns))


def _thinned(part: Part) -> Part:
    """Keep every other voxel of a fine atlas, which is much faster, unless a region is small."""
    if isinstance(part, Surface) or np.count_nonzero(part.labels) < MANY_VOXELS:
        return part
    _, sizes = np.unique(part.labels[part.labels > 0], return_counts=True)
    if sizes.min() < FEW_VOXELS:
        return part
    return Volume(part.labels[::2, ::2, ::2], part.affine @ np.diag([2, 2, 2, 1]))


def _look_up(part: Part, anatomy: Anatomy, reference: Reference) -> tuple[np.ndarray, ...]:
    """The columns of `Samples` after the first, for the labelled voxels or vertices of a part."""
    if isinstance(part, Volume):
        return _look_up_points(part.points, anatomy, reference)
    is_labelled = part.labels > 0
    coordinates = vertex_coordinates(part, anatomy.mesh)[is_labelled]
    sides = np.full(len(coordinates), side_sign(part.structure))
    labels = reference.at_vertices(part)
    if labels is not None:
        return coordinates, sides, labels[is_labelled], labels[is_labelled] > 0
    labels, is_inside = reference.cortex.at_points(coordinates)
    labels[np.isnan(coordinates[:, 0])] = -1  # a vertex without coordinates has no vote
    return coordinates, sides, labels, is_inside


def _look_up_points(
    points: np.ndarray, anatomy: Anatomy, reference: Reference
) -> tuple[np.ndarray, ...]:
    """Outside MNI space, only a reference that the user gave names the points and their sides."""
    if anatomy.space.is_mni:
        return points, np.sign(points[:, 0].round()), *reference.at_points(points)
    coordinates = np.full_like(points, np.nan)
    labels, is_inside = reference.at_points(coordinates if anatomy.reference is None else points)
    return coordinates, np.array([0, *reference.sides])[labels], labels, is_inside


def _centre_samples(anatomy: Anatomy, reference: Reference, by_part: list[Samples]) -> Samples:
    """The centres of the regions that no image labels."""
    is_lone = np.isfinite(anatomy.coordinates).all(1)
    for samples in by_part:
        is_lone[samples.elements] = False
    is_in_midline = is_lone & (np.abs(anatomy.coordinates[:, 0]) <= MIDLINE)
    if is_in_midline.sum() > MOST_IN_MIDLINE * len(is_lone):
        is_lone[is_in_midline] = False
    columns = _look_up_points(anatomy.coordinates[is_lone], anatomy, reference)
    return Samples(np.flatnonzero(is_lone), *columns)


def _centres(samples: Samples, anatomy: Anatomy) -> np.ndarray:
    """The anatomy's own coordinates, and the mean of its vertices for an element without any."""
    count = len(anatomy.labels)
    is_placed = np.isfinite(samples.coordinates[:, 0])
    elements = samples.elements[is_placed]
    sums = [np.bincount(elements, axis, count) for axis in samples.coordinates[is_placed].T]
    with np.errstate(invalid="ignore"):
        means = np.column_stack(sums) / np.bincount(elements, minlength=count)[:, None]
    return np.where(np.isnan(anatomy.coordinates), means, anatomy.coordinates)


def _centre_in_one_half(coordinates: np.ndarray, samples: Samples, places: list[Place]) -> None:
    """Give a region of two halves the centre of the larger, since nothing of it lies between."""
    for i in (i for i, place in enumerate(places) if place.hemisphere == BOTH):
        points = samples.coordinates[samples.elements == i]
        x = points[:, 0]
        if np.abs(x).mean() > APART:
            is_left = x < 0
            coordinates[i] = points[is_left if is_left.mean() >= 0.5 else ~is_left].mean(0)


def _point_places(samples: Samples, reference: Reference, count: int) -> list[Place]:
    """The place of each voxel or vertex. Those in one place share one object."""
    structures = [(), *((structure,) for structure in reference.structures)]
    places = [
        Place(hemisphere, named, is_near=bool(named) and not is_inside)
        for named in structures
        for hemisphere in HEMISPHERES
        for is_inside in (False, True)
    ]
    columns = samples.labels.clip(0), samples.sides.astype(int) % 3, samples.is_inside
    positions = np.zeros(count, int)
    positions[samples.elements] = np.ravel_multi_index(columns, (len(structures), 3, 2))
    return [places[position] for position in positions.tolist()]


def _with_cifti_names(places: list[Place], anatomy: Anatomy) -> list[Place]:
    """A CIFTI file names its subcortical structures, more exactly than AAL outlines them."""
    if anatomy.reference is not None:
        return places
    end = 0
    for name, size in anatomy.image_format.structures:
        start, end = end, end + size
        code = name.removeprefix("CIFTI_STRUCTURE_").removesuffix("_LEFT").removesuffix("_RIGHT")
        structure = structure_called(code)
        if structure is None:
            continue
        named = _with_side_in_name(Place(None, (structure,)), name)
        for i in range(start, end):
            systems = [other.system for other in places[i].structures]
            has_lobule = structure.name == CEREBELLUM and systems == [CEREBELLUM]
            places[i] = named._replace(structures=places[i].structures) if has_lobule else named
    return places


def _region_places(samples: Samples, reference: Reference, count: int) -> list[Place]:
    def counts(is_counted: np.ndarray) -> np.ndarray:
        return np.bincount(samples.elements[is_counted], minlength=count)

    left, right = counts(samples.sides < 0), counts(samples.sides > 0)
    sizes, inside = counts(samples.labels >= 0), counts(samples.is_inside)
    is_named = samples.labels > 0
    overlaps = np.zeros((count, len(reference.structures)), int)
    np.add.at(overlaps, (samples.elements[is_named], samples.labels[is_named] - 1), 1)
    weights = [2 if s.name in SMALL_STRUCTURES else 1 for s in reference.structures]
    places = []
    for i, overlap in enumerate(overlaps):
        hemisphere = _hemisphere(left[i], right[i])
        if not overlap.any() or overlap.sum() < LEAST_NAMED * sizes[i]:
            places.append(Place(hemisphere))
            continue
        votes = overlap * weights
        shares: Counter[Structure] = Counter()
        for j in votes.nonzero()[0]:
            shares[reference.structures[j]] += votes[j] / votes.sum()
        structures = _main_structures(shares)
        is_near = bool(structures and inside[i] < LEAST_INSIDE * sizes[i])
        places.append(Place(hemisphere, structures, is_near))
    return places


def _hemisphere(left: int, right: int) -> str | None:
    if not left + right:
        return None
    if max(left, right) < ONE_SIDED * (left + right):
        return BOTH
    return LEFT if left > right else RIGHT


def _main_structures(shares: Counter[Structure]) -> tuple[Structure, ...]:
    """The one or two structures that hold most of a region, or else the one or two systems."""
    system_shares: Counter[Structure] = Counter()
    for structure, share in shares.items():
        system_shares[Structure(structure.system, structure.system)] += share
    for candidates, count, least in (
        (shares, 1, MAJORITY),
        (shares, 2, MAJORITY),
        (system_shares, 1, MAJORITY),
        (shares, 2, BARE_MAJORITY),
        (system_shares, 2, MAJORITY),
    ):
        leading = dict(candidates.most_common(count))
        if sum(leading.values()) >= least:
            return tuple(leading)
    return ()


def _with_side_in_name(place: Place, name: str) -> Place:
    """An image is trusted over a name."""
    return place._replace(hemisphere=place.hemisphere or HEMISPHERES[side_sign(name)])
