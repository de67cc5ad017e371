"""The labels of regions, voxels and vertices in a figure."""

from collections.abc import Iterable

from counterbold.data.brain.locating import locate
from counterbold.data.brain.places import place_names
from counterbold.data.brain.structures import FUNCTIONAL_SYSTEMS, MOTOR, SOMATOSENSORY
from counterbold.stats.summary import Summary

MOST_LABELS = 7  # on one brain


def labels_of(elements: Iterable[int], summary: Summary) -> list[str]:
    """Label elements, given by their positions, as in "L thalamus (18)" or "region 18"."""
    labels = place_names(summary.names[list(elements)], summary.anatomy)
    return [f"region {label}" if label.isdigit() else label for label in labels]


def area_label(element: int, summary: Summary) -> str:
    """Label an element as the prose does, as in "L thalamus" or "visual cortex" (both sides)."""
    (label,) = labels_of([element], summary)
    place = locate(summary.anatomy).places[element]
    if not place.structures or label == summary.names[element]:
        return label
    area = label.partition(" (")[0].replace("L+R ", "")
    side = area[:2] if area.startswith(("L ", "R ")) else ""
    systems = [structure.system for structure in place.structures]
    if set(systems) == {MOTOR, SOMATOSENSORY}:
        return f"{side}sensorimotor cortex"
    if systems[0] in FUNCTIONAL_SYSTEMS and not place.is_near:
        return side + systems[0]
    return area


def distinct_labels(elements: Iterable[int], summary: Summary, most: int) -> dict[int, str]:
    """Label the first element in each area. An area that is met on both sides loses its side."""
    labels: dict[int, str] = {}
    first_in: dict[str, int] = {}
    for element in elements:
        label = area_label(element, summary)
        area = label.removeprefix("L ").removeprefix("R ")
        if area in first_in and label != labels[first_in[area]]:
            labels[first_in[area]] = area
        elif area not in first_in and len(labels) < most:
            first_in[area], labels[element] = element, label
    return labels


def with_second_area(labels: dict[int, str], summary: Summary) -> dict[int, str]:
    """Add to each label any other system that its element reaches into, as the prose does."""
    places = locate(summary.anatomy).places
    longer = dict(labels)
    for element, label in labels.items():
        structures = places[element].structures
        if len({structure.system for structure in structures}) == 2:
            longer[element] = f"{label} and {structures[1].name.removesuffix(' gyrus')}"
    return longer
