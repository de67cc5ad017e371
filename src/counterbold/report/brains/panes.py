"""Setting several views of a brain side by side, and pointing labels at places in them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgba

from counterbold.report.layout import Box
from counterbold.report.style import GREY, INK, MUTED, font_size, line_height, text_width, wrapped

BRAIN_LENGTH = 185  # millimetres, to which views without a size of their own are scaled
GAP = 8  # millimetres between panes
LEAST_VISIBLE = 0.3  # the share of a region that a view must show, for a label to point there
LABEL_LINES = 3
LEAST_DISTANCE = 7  # points between the ends of two labels' lines
SIDE_LETTER = {"color": MUTED, "zorder": 7, "bbox": {"color": "white", "pad": 0.5, "lw": 0}}
LEADER_ROOM = 5  # points between a label and the panes


class Line(NamedTuple):
    """A connection to draw, between two elements that are given by their positions."""

    first: int
    second: int
    effect: float  # NaN for a grey line
    is_dashed: bool = False

    @property
    def is_grey(self) -> bool:
        """Whether it has no value."""
        return math.isnan(self.effect)


@dataclass(frozen=True)
class Overlay:
    """What to draw on a brain."""

    values: np.ndarray  # (elements,), with NaN where there is no colour
    scale: ScalarMappable
    grey: Sequence[int] = ()  # elements without a value that are drawn all the same
    lines: Sequence[Line] = ()  # the foremost first

    @cached_property
    def heights(self) -> np.ndarray:
        """(elements + 1,): the higher hides the lower, and 0 is not drawn. The last is for −1."""
        heights = np.append(np.nan_to_num(np.abs(self.values)) / self.scale.get_clim()[1], [0])
        heights[list(self.grey)] = 1e-9
        return heights

    @cached_property
    def colours(self) -> np.ndarray:
        """(elements + 1, 4), transparent where nothing is drawn."""
        colours = self.scale.to_rgba(np.append(self.values, [np.nan]))
        colours[self.heights == 0] = 0
        colours[list(self.grey)] = to_rgba(GREY)
        return colours

    def style_of(self, line: Line) -> dict[str, Any]:
        """Give a line's colour and width, as arguments of `plot`."""
        if line.is_grey:
            return {"color": GREY, "linewidth": 0.8}
        colour = self.scale.to_rgba(np.array(line.effect))
        if line.is_dashed:
            return {"color": colour, "linewidth": 0.7, "linestyle": (0, (3, 2))}
        return {"color": colour, "linewidth": 0.5 + abs(line.effect) / self.scale.get_clim()[1]}


class Pane(ABC):
    """One view of a brain."""

    size: tuple[float, float]  # the width and height, in millimetres
    sides: tuple[str, str] = ("", "")  # letters for its lower corners, such as L and R

    @abstractmethod
    def draw(self, box: Box, overlay: Overlay) -> None:
        """Fill a box that has the proportions of `size`."""

    @abstractmethod
    def locate(self, element: int) -> np.ndarray | None:
        """Give an element's place, as shares of the width and height from the top left."""


def draw_panes(
    box: Box, panes: Sequence[Pane], overlay: Overlay, labels: dict[int, str] | None = None
) -> None:
    """Draw the panes as large as they fit, with any labels of elements to their left and right."""
    margin = 0.0
    if labels:
        widest_word = max(map(text_width, " ".join(labels.values()).split(" ")))
        margin = np.clip(widest_word + LEADER_ROOM + 1, 0.215 * box.width, 0.26 * box.width)
    frames = _arrange(box.inset(left=margin, right=margin), panes)
    for pane, frame in zip(panes, frames, strict=True):
        pane.draw(frame, overlay)
        if frame.width > 6 * font_size():
            y = frame.bottom - 0.4 * font_size()
            frame.write(frame.left, y, [pane.sides[0]], **SIDE_LETTER)
            frame.write(frame.right, y, [pane.sides[1]], **SIDE_LETTER, ha="right")
    if labels:
        _draw_labels(box, frames, _anchors(box, panes, frames, labels), labels, overlay.grey)


def _arrange(box: Box, panes: Sequence[Pane]) -> list[Box]:
    """Give each pane a frame, all at one scale, in the grid that makes them largest."""
    sizes = np.array([pane.size for pane in panes])
    cell_width = sizes[:, 0].max() + GAP

    def rows_of(n_columns: int) -> list[np.ndarray]:
        return [sizes[start : start + n_columns] for start in range(0, len(sizes), n_columns)]

    def total_height(n_columns: int) -> float:
        return sum(row[:, 1].max() + GAP for row in rows_of(n_columns)) - GAP

    def scale_of(n_columns: int) -> float:
        return min(box.width / (n_columns * cell_width - GAP), box.height / total_height(n_columns))

    n_columns = max(range(1, len(panes) + 1), key=scale_of)
    scale = scale_of(n_columns)
    frames = []
    top = box.centre[1] - scale * total_height(n_columns) / 2
    for row in rows_of(n_columns):
        row_height = scale * row[:, 1].max()
        for column, (width, height) in enumerate(scale * row):
            middle = box.centre[0] + (column - (len(row) - 1) / 2) * scale * cell_width
            corner = {"left": middle - width / 2, "top": top + (row_height - height) / 2}
            frames.append(replace(box, **corner, width=width, height=height))
        top += row_height + scale * GAP
    return frames


def _draw_labels(
    box: Box,
    frames: Sequence[Box],
    anchors: dict[int, np.ndarray],
    labels: dict[int, str],
    grey: Sequence[int],
) -> None:
    """Give each label a slot in a margin. With the shortest lines in all, no two lines cross."""
    left = min(frame.left for frame in frames) - LEADER_ROOM
    right = max(frame.right for frame in frames) + LEADER_ROOM
    lines = {e: wrapped(text, left - box.left, LABEL_LINES) for e, text in labels.items()}
    for label in lines.values():  # alone on a line, a letter would pass for that of a pane
        label[0] = {"L": "left", "R": "right"}.get(label[0], label[0])
    slot_height = (max(map(len, lines.values())) + 0.3) * line_height()
    heights = [row.centre[1] for row in box.rows([1] * max(1, int(box.height / slot_height)))]
    slots = np.array([(x, y) for x in (left, right) for y in heights])

    elements = list(anchors)[: len(slots)]
    if not elements:
        return
    distances = [np.linalg.norm(slots - anchors[element], axis=1) for element in elements]
    for row, slot in zip(*scipy.optimize.linear_sum_assignment(distances), strict=True):
        element, (x, y) = elements[row], slots[slot]
        anchor = anchors[element]
        inwards, align = (1, "right") if x == left else (-1, "left")
        box.write(x, y, lines[element], ha=align, color=MUTED if element in grey else INK)
        box.canvas.plot(
            [x + 2 * inwards, x + LEADER_ROOM * inwards, anchor[0]],
            [y, y, anchor[1]],
            color=INK,
            linewidth=0.5,
            marker="o",
            markevery=[2],
            markersize=2.2,
            markerfacecolor="white",
            markeredgewidth=0.5,
            zorder=6,
        )


def _anchors(
    box: Box, panes: Sequence[Pane], frames: Sequence[Box], elements: Iterable[int]
) -> dict[int, np.ndarray]:
    """Choose where each label points: far out, and away from the others. Hidden ones have none."""
    anchors: dict[int, np.ndarray] = {}
    for element in elements:
        places = [(pane.locate(element), frame) for pane, frame in zip(panes, frames, strict=True)]
        points = [
            (frame.left, frame.top) + place * (frame.width, frame.height)
            for place, frame in places
            if place is not None
        ]
        if points:
            anchors[element] = min(points, key=partial(_crowding, box, list(anchors.values())))
    return anchors


def _crowding(box: Box, others: list[np.ndarray], point: np.ndarray) -> float:
    """The cost of pointing a label here: its line's length, and the nearness of other labels."""
    offsets = point - np.reshape(others, (-1, 2))
    is_same_side = (point[0] - box.centre[0]) * (point[0] - offsets[:, 0] - box.centre[0]) > 0
    room = 2.5 * line_height()
    overlaps = (room - np.abs(offsets[is_same_side, 1])).clip(min=0)
    n_touched = np.count_nonzero(np.linalg.norm(offsets, axis=1) < LEAST_DISTANCE)
    return float(overlaps.sum() + box.width * n_touched - abs(point[0] - box.centre[0]))


def middle_of(mask: np.ndarray) -> np.ndarray | None:
    """Locate the pixel of a (height, width) mask that is nearest to its centre, as `Pane` does."""
    pixels = np.argwhere(mask)
    if not len(pixels):
        return None
    middle = pixels[np.linalg.norm(pixels - pixels.mean(0), axis=1).argmin()]
    return ((middle + 0.5) / mask.shape)[::-1]
