"""Names for regions, voxels and vertices that tell a reader where they lie."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Surface, Volume, name_key
from counterbold.data.brain.locating import Place, locate
from counterbold.data.brain.structures import is_anatomical
from counterbold.data.brain.wording import anatomical_name, areas_in_words, short_name, system_name
from counterbold.errors import counted, listed

LEAST_DISTANCE = 12.0  # mm, between two places that are both worth naming

# pandas 2 has no such type as "str", and would turn a missing value into the word "nan".
TEXT = pd.Series([""]).dtype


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
    return Credit(anatomy.reference.source or "a custom reference atlas", None)


def text_column(texts: Iterable[str | None]) -> pd.Series:
    """Make a table's column of text, with NaN for None."""
    return pd.Series([np.nan if text is None else text for text in texts], dtype=TEXT)


def place_table(anatomy: Anatomy) -> pd.DataFrame:
    """Tabulate where each element lies, as `Summary.places` describes."""
    places, coordinates = locate(anatomy)
    table = pd.DataFrame({"region": anatomy.names, "label": place_names(anatomy.names, anatomy)})
    table["hemisphere"] = text_column(place.hemisphere for place in places)
    table[["x", "y", "z"]] = coordinates
    table["anatomy"] = text_column(map(anatomical_name, places))
    table["system"] = text_column(map(system_name, places))
    table["network"] = text_column(anatomy.networks or [None] * len(places))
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


def places_in_words(
    names: Iterable[str], anatomy: Anatomy, most: int = 3, count_others: bool = True
) -> str:
    """Say where elements lie, as in "both thalami and the left insula".

    Elements of one system are merged. Of these areas, the `most` that come first in `names` are
    named, and the others are counted. Regions without anatomy are given by their labels.
    """
    names = list(names)
    places = _places_of(names, anatomy)
    areas = areas_in_words(places, drop_strays=anatomy.is_dense)
    if not areas:
        return listed_labels(names, anatomy, most, count_others)
    if not anatomy.is_dense:
        unnamed = [name for name, place in zip(names, places, strict=True) if not place.is_named]
        labels = place_names(unnamed, anatomy)
        areas += [f"region {label}" if label.isdigit() else label for label in labels]
    if count_others and len(areas) > most:
        return listed([*areas[:most], counted(len(areas) - most, "other area")])
    return listed(areas[:most])


def has_anatomy(names: Sequence[str], anatomy: Anatomy) -> bool:
    """Whether any of these elements lies in a named structure."""
    return any(place.is_named for place in _places_of(names, anatomy))


def listed_labels(
    names: Sequence[str], anatomy: Anatomy, most: int, count_others: bool = True
) -> str:
    """List the first elements one by one, as in "A, B and 4 more" or "regions 3, 4 and 7"."""
    labels = place_names(far_apart(names, anatomy, most), anatomy)
    noun = ""
    if labels and all(label.isdigit() for label in labels):
        noun = "regions " if len(labels) > 1 else "region "
    if count_others and len(names) > len(labels):
        labels.append(f"{len(names) - len(labels):,} more")
    return noun + listed(labels)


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


def _region_label(element: int, place: Place, anatomy: Anatomy) -> str:
    name = anatomy.names[element]
    if not place.structures or is_anatomical(name):
        return name
    if set(name_key(place.structures[0].name).split()) <= set(name_key(name).split()):
        return name
    return f"{short_name(place)} ({_bare_names(anatomy)[element]})"


@lru_cache(maxsize=4)
def _bare_names(anatomy: Anatomy) -> Sequence[str]:
    """The names without what all of Schaefer's or Glasser's share, if they then still differ."""
    names = [re.sub(r"^\d+Networks_|_ROI$", "", name) for name in anatomy.names]
    return names if len(set(names)) == len(names) else anatomy.names


def _point_label(element: int, place: Place, anatomy: Anatomy) -> str:
    position, template = _positions_in_words(anatomy)[element]
    if place.structures:
        return f"{short_name(place)} ({position})"
    return template.format(position)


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


def _places_of(names: Sequence[str], anatomy: Anatomy) -> list[Place]:
    places = locate(anatomy).places
    return [Place() if i is None else places[i] for i in _elements(names, anatomy)]
