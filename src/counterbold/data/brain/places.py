"""Names for regions, voxels and vertices that tell a reader where they lie."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Surface, Volume, name_key
from counterbold.data.brain.locating import BOTH, LEFT, RIGHT, Place, locate
from counterbold.data.brain.structures import (
    FUNCTIONAL_SYSTEMS,
    IN_THE_MIDLINE,
    PAIRS,
    Structure,
    is_anatomical,
)
from counterbold.errors import counted

LEAST_DISTANCE = 12.0  # mm, between two places that are both worth naming
SIDE_WORDS = {LEFT: "left ", RIGHT: "right ", BOTH: "bilateral ", None: ""}
SIDE_LETTERS = {LEFT: "L ", RIGHT: "R ", BOTH: "L+R ", None: ""}


class Credit(NamedTuple):
    """The reference atlas that anatomical names are from."""

    name: str
    citation: str | None  # None for the user's own


AAL_CREDIT = Credit(
    "Automated Anatomical Labelling atlas 3 (AAL3)",
    "Rolls, E. T., Huang, C.-C., Lin, C.-P., Feng, J., & Joliot, M. (2020). Automated anatomical "
    "labelling atlas 3. NeuroImage, 206, 116189. https://doi.org/10.1016/j.neuroimage.2019.116189",
)


def is_of_voxels(anatomy: Anatomy) -> bool:
    """Tell whether every element is a voxel, so that clusters can stand for all the findings."""
    return anatomy.is_dense and all(isinstance(part, Volume) for part in anatomy.parts)


def anatomy_credit(anatomy: Anatomy) -> Credit | None:
    """Give the reference atlas that named any of the elements, or None if none has a name."""
    if not any(place.structures for place in locate(anatomy).places):
        return None
    if anatomy.reference is None:
        return AAL_CREDIT
    return Credit(anatomy.reference.source, None)


def place_table(anatomy: Anatomy) -> pd.DataFrame:
    """Tabulate where each element lies, as `Summary.places` describes."""
    places, coordinates = locate(anatomy)
    table = pd.DataFrame({"region": anatomy.names, "label": place_names(anatomy.names, anatomy)})
    table["hemisphere"] = pd.array([place.hemisphere for place in places], "str")
    table[["x", "y", "z"]] = coordinates
    table["anatomy"] = pd.array(list(map(anatomical_name, places)), "str")
    table["system"] = pd.array(list(map(_system_name, places)), "str")
    table["network"] = pd.array(anatomy.networks or [None] * len(places), "str")
    return table


def place_names(names: Iterable[str], anatomy: Anatomy) -> list[str]:
    """Label elements for a reader, as in "L thalamus (18)" or "R insula (38, 4, 2)".

    A region keeps its name alone if that spells out its anatomy, or if no anatomy is known.
    """
    names = list(names)
    elements = _elements(names, anatomy)
    places = locate(anatomy).places
    label = _point_label if anatomy.is_dense else _region_label
    return [
        name if element is None else label(element, places[element], anatomy)
        for name, element in zip(names, elements, strict=True)
    ]


def places_in_words(names: Iterable[str], anatomy: Anatomy, most: int = 3) -> str:
    """Say where elements lie, as in "both thalami and the left insula".

    Elements of one system are merged. Of these areas, the `most` that come first in `names` are
    named, and the others are counted. Elements without anatomy are given by their labels.
    """
    names = list(names)
    places = locate(anatomy).places
    by_system: dict[str, dict[Place, None]] = {}
    unplaced = []
    for name, element in zip(names, _elements(names, anatomy), strict=True):
        place = Place() if element is None else places[element]
        if place.is_near or not place.structures:
            unplaced.append(name)
            continue
        for structure in place.structures:
            by_system.setdefault(structure.system, {})[Place(place.hemisphere, (structure,))] = None
    if not by_system:
        return listed_labels(unplaced, anatomy, most)
    areas = [_area_in_words(list(group)) for group in by_system.values()]
    if not anatomy.is_dense:  # stray voxels are not areas
        labels = place_names(unplaced, anatomy)
        areas += [f"region {label}" if label.isdigit() else label for label in labels]
    if len(areas) > most:
        areas[most:] = [counted(len(areas) - most, "other area")]
    return _joined(areas)


def listed_labels(names: Sequence[str], anatomy: Anatomy, most: int) -> str:
    """List the first elements one by one, as in "A, B and 4 more" or "regions 3, 4 and 7"."""
    labels = place_names(far_apart(names, anatomy, most), anatomy)
    noun = ""
    if labels and all(label.isdigit() for label in labels):
        noun = "regions " if len(names) > 1 else "region "
    if len(names) > len(labels):
        labels.append(f"{len(names) - len(labels):,} more")
    return noun + _joined(labels)


def far_apart(names: Sequence[str], anatomy: Anatomy, most: int) -> list[str]:
    """Take the first regions, passing over voxels and vertices that lie beside an earlier one."""
    if not anatomy.is_dense or not all(name.isdigit() for name in names):
        return list(names[:most])
    points = locate(anatomy).coordinates[[int(name) - 1 for name in names]]
    is_left = np.ones(len(names), bool)
    chosen: list[str] = []
    while is_left.any() and len(chosen) < most:
        first = int(is_left.argmax())
        chosen.append(names[first])
        is_left[np.linalg.norm(points - points[first], axis=1) < LEAST_DISTANCE] = False
        is_left[first] = False  # even if it has no coordinates
    return chosen


@lru_cache(maxsize=4096)
def anatomical_name(place: Place) -> str | None:
    """Name a place in full, as in "left postcentral and precentral gyri", if it has a name."""
    if not place.structures:
        return None
    names = [structure.name for structure in place.structures]
    words = " and ".join(names)
    if len(names) == 2 and all(name.endswith(" gyrus") for name in names):
        words = words.replace(" gyrus", "") + " gyri"
    return ("near " if place.is_near else "") + SIDE_WORDS[place.side] + words


@lru_cache(maxsize=4096)
def _system_name(place: Place) -> str | None:
    systems = dict.fromkeys(structure.system for structure in place.structures)
    return " and ".join(systems) if systems and not place.is_near else None


@lru_cache(maxsize=4096)
def _short_name(place: Place) -> str:
    """Such as "L precentral", for an axis."""
    name = re.sub(r"(?<=al|ar|ne|te|rm) (gyrus|cortex)$", "", place.structures[0].name)
    if place.structures[0].name in FUNCTIONAL_SYSTEMS:
        name = place.structures[0].name
    return ("near " if place.is_near else "") + SIDE_LETTERS[place.side] + name


def _region_label(element: int, place: Place, anatomy: Anatomy) -> str:
    name = anatomy.names[element]
    if not place.structures or is_anatomical(name):
        return name
    if name_key(place.structures[0].name) in name_key(name):
        return name
    return f"{_short_name(place)} ({name})"


def _point_label(element: int, place: Place, anatomy: Anatomy) -> str:
    position, structure = _positions_in_words(anatomy)[element]
    if place.structures:
        return f"{_short_name(place)} ({position})"
    return structure.format(position)


@lru_cache(maxsize=2)
def _positions_in_words(anatomy: Anatomy) -> list[tuple[str, str]]:
    """For each voxel or vertex its position, and a template that words it without anatomy."""
    positions = [("", "")] * len(anatomy.labels)
    for part in anatomy.parts:
        if isinstance(part, Surface):
            structure = part.structure.removeprefix("CIFTI_STRUCTURE_").replace("_", " ").lower()
            template = f"{{}} ({structure})"
            texts = [f"vertex {vertex}" for vertex in np.flatnonzero(part.labels).tolist()]
        elif anatomy.space.is_mni:
            template = "MNI ({})"
            is_fine = np.linalg.norm(part.affine[:3, :3], axis=0).min() < 1.5  # mm
            points = part.points.round(1) if is_fine else part.points.round().astype(int)
            texts = [f"{x}, {y}, {z}" for x, y, z in points.tolist()]
        else:
            template = "{}"
            texts = [f"voxel [{i}, {j}, {k}]" for i, j, k in np.argwhere(part.labels).tolist()]
        for label, text in zip(part.labels[part.labels > 0].tolist(), texts, strict=True):
            positions[label - 1] = text, template
    return positions


def _elements(names: Sequence[str], anatomy: Anatomy) -> list[int | None]:
    """The position of each name among the elements, or None if it is not one of theirs."""
    if anatomy.is_dense:
        return [int(name) - 1 if name.isdigit() else None for name in names]
    return list(map(anatomy.position_of.get, names))


def _area_in_words(places: Sequence[Place]) -> str:
    """Merge places of one system, each with one structure."""
    structures: set[Structure] = {place.structures[0] for place in places}
    name, system = places[0].structures[0]
    if len(structures) > 1 or system in FUNCTIONAL_SYSTEMS:
        name = system
    sides = {place.side for place in places} - {None}
    if name in IN_THE_MIDLINE or not sides:
        return f"the {name}"
    side = sides.pop() if len(sides) == 1 else BOTH
    if side == BOTH and name in PAIRS:
        return PAIRS[name]
    return f"the {SIDE_WORDS[side]}{name}"


def _joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
