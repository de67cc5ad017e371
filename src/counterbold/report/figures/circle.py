"""Drawing a few regions on a circle, with curves for their connections."""

import math

import numpy as np
from matplotlib.patches import Ellipse, PathPatch
from matplotlib.path import Path

from counterbold.report.brains.panes import Overlay
from counterbold.report.layout import Box
from counterbold.report.style import GREY, PALE, fitted, font_size, text_width


def draw_circle(
    box: Box, overlay: Overlay, labels: dict[int, str], coordinates: np.ndarray
) -> None:
    """Draw the labelled elements, and the overlay's lines between them.

    With `coordinates`, (elements, 3), the leftmost half is on the left, and the front at the top.
    """
    size = font_size()
    widest = min(max(map(text_width, labels.values())), 0.36 * box.width)
    radius = min(box.height / 2 - size / 2, box.width / 2 - widest - size)
    half_height = box.height / 2 - size / 2
    half_height = min(half_height, max(radius, 0.33 * size * (len(labels) + 1)))
    centre = np.array(box.centre)
    places = {}
    for side, elements in zip((-1, 1), _halves(list(labels), coordinates), strict=True):
        for row, element in enumerate(elements):
            down = (2 * row + 1) / len(elements) - 1  # evenly, so that level labels never meet
            x, y = (
                centre[0] + side * radius * math.sqrt(1 - down**2),
                centre[1] + half_height * down,
            )
            places[element] = np.array([x, y])
            room = box.width / 2 - abs(x - centre[0]) - 0.8 * size
            label = fitted(labels[element], room)
            box.write(x + side * 0.8 * size, y, [label], ha="left" if side > 0 else "right")

    box.canvas.add_artist(Ellipse(box.centre, 2 * radius, 2 * half_height, fill=False, color=PALE))
    for line in overlay.lines[::-1]:
        start, end = places[line.first], places[line.second]
        bend = centre + (start + end - 2 * centre) / 8
        curve = Path([start, bend, end], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        box.canvas.add_artist(PathPatch(curve, fill=False, **overlay.style_of(line)))
    is_drawn = overlay.heights[list(places)] > 0
    box.canvas.scatter(
        [x for x, _ in places.values()],
        [y for _, y in places.values()],
        s=(0.75 * size) ** 2,
        c=np.where(is_drawn[:, None], overlay.colours[list(places)], 1),
        edgecolors=["white" if drawn else GREY for drawn in is_drawn],
        linewidths=0.5,
        zorder=3,
    )


def _halves(elements: list[int], coordinates: np.ndarray) -> tuple[list[int], list[int]]:
    """The elements of the left and the right half, each from the top down."""
    middle = math.ceil(len(elements) / 2)
    if not (len(coordinates) and np.isfinite(coordinates[elements]).all()):
        return elements[:middle], elements[middle:][::-1]
    left_to_right = sorted(elements, key=lambda element: coordinates[element, 0])
    left, right = (
        sorted(half, key=lambda element: -coordinates[element, 1])
        for half in (left_to_right[:middle], left_to_right[middle:])
    )
    return left, right
