"""Drawing a few regions on a circle, with curves for their connections."""

import math

import numpy as np
from matplotlib.patches import Ellipse, PathPatch
from matplotlib.path import Path

from counterbold.report.brains.panes import Overlay
from counterbold.report.layout import Box
from counterbold.report.style import GREY, PALE, font_size, line_height, text_width, wrapped


def draw_circle(box: Box, overlay: Overlay, labels: dict[int, str]) -> None:
    """Draw the labelled elements, down the left and up the right, and the lines between them."""
    elements, middle = list(labels), math.ceil(len(labels) / 2)
    halves = {-1: elements[:middle], 1: elements[middle:][::-1]}
    size = font_size()
    widest = min(max(map(text_width, labels.values())), 0.27 * box.width)
    radius = min(box.height / 2 - size / 2, box.width / 2 - widest - size)
    half_height = box.height / 2 - size / 2
    half_height = min(half_height, max(radius, 0.33 * size * (len(labels) + 1)))
    centre = np.array(box.centre)
    places = {}
    for side, half in halves.items():
        for row, element in enumerate(half):
            down = (2 * row + 1) / len(half) - 1  # evenly, so that level labels never meet
            x, y = (
                centre[0] + side * radius * math.sqrt(1 - down**2),
                centre[1] + half_height * down,
            )
            places[element] = np.array([x, y])
            room = box.width / 2 - abs(x - centre[0]) - 0.8 * size
            n_lines = np.clip(2 * half_height / len(half) / line_height() - 0.3, 1, 3)
            lines = wrapped(labels[element], room, int(n_lines))
            box.write(x + side * 0.8 * size, y, lines, ha="left" if side > 0 else "right")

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
