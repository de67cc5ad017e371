"""Places in the brain in words: one in full or for short, and many as a few areas."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from counterbold.data.brain.locating import BOTH, LEFT, RIGHT, Place
from counterbold.data.brain.structures import (
    FUNCTIONAL_SYSTEMS,
    MOTOR,
    SOMATOSENSORY,
    VISUAL,
)

SIDE_WORDS = {LEFT: "left ", RIGHT: "right ", BOTH: "bilateral ", None: ""}
SIDE_LETTERS = {LEFT: "L ", RIGHT: "R ", BOTH: "L+R ", None: ""}
PAIRS = {
    "thalamus": "both thalami",
    "insula": "both insulae",
    "hippocampus": "both hippocampi",
    "amygdala": "both amygdalae",
    "caudate nucleus": "both caudate nuclei",
}
NEIGHBOURS = {  # that are said as one area, if they are on the same side
    (MOTOR, SOMATOSENSORY): "motor and somatosensory cortex",
    (VISUAL, "fusiform gyrus"): VISUAL,
}
STRAY_SHARE = 0.1  # of the voxels in the largest area; an area with fewer is not named


class Area(NamedTuple):
    """A structure or a system, on one side, on both or on none."""

    side: str | None
    name: str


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
def system_name(place: Place) -> str | None:
    """Give the broader term for a place, such as "visual cortex", if it has one."""
    systems = dict.fromkeys(structure.system for structure in place.structures)
    return " and ".join(systems) if place.is_named else None


@lru_cache(maxsize=4096)
def short_name(place: Place) -> str:
    """Name a place that has a structure for an axis, as in "L precentral"."""
    name, system = place.structures[0]
    if {structure.system for structure in place.structures} == {MOTOR, SOMATOSENSORY}:
        name = "sensorimotor"
    elif name != system:
        name = re.sub(r" (gyrus|cortex|lobule|nucleus)$", "", name)
    return ("near " if place.is_near else "") + SIDE_LETTERS[place.side] + name


def areas_in_words(places: Sequence[Place], drop_strays: bool) -> list[str]:
    """Merge places by system, as in ["both thalami", "the left visual cortex"], in their order.

    A place's second structure comes after all the first ones. `drop_strays` passes over the few
    voxels or vertices that spill into another system, structure or side.
    """
    counts = Counter(place for place in places if place.is_named)
    by_system: dict[str, Counter[Area]] = defaultdict(Counter)
    for rank in 0, 1:
        for place, count in counts.items():
            for name, system in place.structures[rank : rank + 1]:
                side = Place(place.hemisphere, place.structures[rank:]).side
                by_system[system][Area(side, name)] += count
    if drop_strays:
        by_system = _without_strays(by_system)
    areas = [_merged(list(group), system) for system, group in by_system.items()]
    return list(map(_area_in_words, _with_neighbours_joined(areas)))


def _without_strays(by_system: dict[str, Counter[Area]]) -> dict[str, Counter[Area]]:
    """The first system stays, since it holds the peak."""
    largest = max((group.total() for group in by_system.values()), default=0)
    return {
        system: Counter({a: n for a, n in group.items() if n >= STRAY_SHARE * max(group.values())})
        for rank, (system, group) in enumerate(by_system.items())
        if rank == 0 or group.total() >= STRAY_SHARE * largest
    }


def _merged(areas: Sequence[Area], system: str) -> Area:
    sides = {area.side for area in areas} - {None}
    side = BOTH if len(sides) > 1 else next(iter(sides), None)
    names = {area.name for area in areas}
    if len(names) > 1 or system in FUNCTIONAL_SYSTEMS:
        return Area(side, system)
    return Area(side, names.pop())


def _with_neighbours_joined(areas: list[Area]) -> list[Area]:
    joined: dict[Area, Area] = {}
    for side in SIDE_WORDS:
        for names, joint_name in NEIGHBOURS.items():
            pair = [Area(side, name) for name in names]
            if all(area in areas for area in pair):
                joined |= dict.fromkeys(pair, Area(side, joint_name))
    return list(dict.fromkeys(joined.get(area, area) for area in areas))


def _area_in_words(area: Area) -> str:
    if area.side == BOTH and area.name in PAIRS:
        return PAIRS[area.name]
    return f"the {SIDE_WORDS[area.side]}{area.name}"
