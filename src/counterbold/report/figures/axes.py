"""The axes, row labels and grids from which panels are made."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator

from counterbold.report.layout import Box
from counterbold.report.style import GREY, INK, fitted, font_size, line_height, text_width, wrapped

LABEL_SHARE = 0.58  # of a panel's width, at most
Label = Sequence[str]  # a region's label, or the two of a connection


def plot_axes(box: Box, x_label: str, y_label: str, counts: bool = False) -> Axes:
    """Fill a box with axes and their labels. With `counts`, ticks are whole numbers."""
    size = font_size()
    y_lines = wrapped(y_label, box.height - line_height(), 2)
    inner = box.inset(left=len(y_lines) * line_height() + 4 * size, right=size, top=size / 2)
    inner = above_axis(inner)
    axes = inner.axes()
    for axis, length in ((axes.xaxis, inner.width / 5), (axes.yaxis, inner.height / 3)):
        _set_ticks(axis, length, counts)
    x = min(inner.centre[0], box.right - min(text_width(x_label), box.width) / 2)
    box.write(x, inner.bottom + 2 * line_height(), [fitted(x_label, box.width)], ha="center")
    middle = max(inner.centre[1], box.top + max(map(text_width, y_lines)) / 2)
    for position, line in enumerate(y_lines, 1):
        x = box.left + position * line_height()
        box.write(x, middle, [line], ha="center", rotation=90, rotation_mode="anchor")
    return axes


def _set_ticks(axis: Axis, room: float, counts: bool = False) -> None:
    """Have about as many steps as the type's size goes into `room`."""
    n_steps = int(np.clip(room / font_size(), 3, 6))
    axis.set_major_locator(MaxNLocator(n_steps, steps=[1, 2, 5, 10], integer=counts))
    axis.set_major_formatter(lambda value, _: f"{round(value, 12):z,.6g}".replace("-", "−"))


def dot(colour: str, is_filled: bool = True, size: float = 0.55) -> dict[str, Any]:
    """Give the arguments of `plot` for a dot, whose size is in font sizes."""
    return {
        "marker": "o",
        "linestyle": "",
        "color": colour,
        "markerfacecolor": colour if is_filled else "white",
        "markersize": size * font_size(),
        "markeredgewidth": 0.7,
    }


def draw_row_labels(box: Box, labels: Sequence[Label], share: float = LABEL_SHARE) -> Box:
    """Write a label at the left of each of the box's rows, and return the space beside them."""
    texts = [[" – ".join(label)] for label in labels]
    has_two_lines = box.height / len(labels) >= 2.2 * line_height()
    if has_two_lines and max(text_width(text) for (text,) in texts) > share * box.width:
        texts = [[label[0], *(f"– {other}" for other in label[1:])] for label in labels]
    width = min(max(text_width(line) for text in texts for line in text), share * box.width)
    for text, row in zip(texts, box.rows([1] * len(labels)), strict=True):
        lines = [fitted(line, width + 0.01) for line in text]
        box.write(box.left + width, row.centre[1], lines, ha="right")
    return box.inset(left=width + 0.7 * font_size())


def axes_of_rows(box: Box, n_rows: int, x_label: str) -> Axes:
    """Fill a box with axes whose rows count from the top. Ticks and label go below it."""
    axes = box.inset(right=font_size()).axes(ylim=(n_rows - 0.5, -0.5), yticks=[])
    axes.spines["left"].set_visible(False)
    _set_ticks(axes.xaxis, box.width / 4)
    x = min(box.centre[0], box.right - text_width(x_label) / 2)
    box.write(x, box.bottom + 2 * line_height(), [fitted(x_label, np.inf)], ha="center")
    return axes


def above_axis(box: Box) -> Box:
    """Leave room below for the ticks and the label of an axis."""
    return box.inset(bottom=2.7 * line_height())


def draw_grid(
    box: Box, colours: np.ndarray, rows: Sequence[str], columns: Sequence[str]
) -> np.ndarray:
    """Draw (rows, columns, 4) colours as cells, with their labels at the left and below.

    Returns the (rows, columns, 2) centres of the cells.
    """
    size = font_size()
    widest = max(map(text_width, columns))
    row_labels = min(max(map(text_width, rows)), LABEL_SHARE * box.width)
    is_level = widest + size / 2 < (box.width - row_labels - size) / len(columns)
    length = widest if is_level else min(widest, 0.4 * box.height)
    box = box.inset(bottom=1.5 * line_height() if is_level else 0.71 * length + line_height())
    cells = draw_row_labels(box, [[label] for label in rows])
    cells = cells.inset(right=max(0, cells.width - 8 * size * len(columns)))
    cells.image(np.where(colours[..., 3:] > 0, colours, to_rgba(GREY)))
    across = np.array([column.centre[0] for column in cells.columns([1] * len(columns))])
    down = np.array([row.centre[1] for row in cells.rows([1] * len(rows))])
    left_edges = np.linspace(cells.left, cells.right, len(columns) + 1)[1:-1]
    box.canvas.vlines(left_edges, cells.top, cells.bottom, "white", linewidth=0.8)
    top_edges = np.linspace(cells.top, cells.bottom, len(rows) + 1)[1:-1]
    box.canvas.hlines(top_edges, cells.left, cells.right, "white", linewidth=0.8)
    slant = {"ha": "right", "rotation": 45, "rotation_mode": "anchor"}
    for x, label in zip(across, columns, strict=True):
        style = {"ha": "center"} if is_level else slant
        y = cells.bottom + (0.8 if is_level else 0.5) * size
        box.write(x + (0 if is_level else 0.3 * size), y, [fitted(label, length + 0.01)], **style)
    return np.stack(np.meshgrid(across, down), -1)


def mark_cells(box: Box, centres: np.ndarray) -> None:
    """Put a dot in each of the cells whose centres, (cells, 2), are given."""
    box.canvas.plot(*centres.T, **dot(INK, is_filled=False, size=0.4))
