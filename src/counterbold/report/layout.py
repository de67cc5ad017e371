"""Dividing a figure into boxes, and putting text, axes and keys into them.

Lengths are in points, from the top left. Matplotlib's own layout takes a second for six panels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from counterbold.report.style import (
    BOLD_WIDTH,
    INK,
    MUTED,
    despine,
    fitted,
    font_size,
    line_height,
    text_width,
    wrapped,
)

POINTS_PER_INCH = 72
Key = tuple[str, dict[str, Any]]  # a legend's words, and the arguments of `plot` for its symbol


@dataclass(frozen=True)
class Box:
    """A rectangle of a figure."""

    canvas: Axes  # covers the whole figure, and has points as its coordinates
    left: float
    top: float
    width: float
    height: float

    @classmethod
    def page(cls, width: float, height: float, margin: float = 3) -> Self:
        """Make a figure of this size, and return all of it but the margin."""
        figure = Figure(figsize=(width / POINTS_PER_INCH, height / POINTS_PER_INCH))
        canvas = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        canvas.set_axis_off()
        return cls(canvas, margin, margin, width - 2 * margin, height - 2 * margin)

    @property
    def figure(self) -> Figure:
        """The figure that it is part of."""
        figure = self.canvas.figure
        assert isinstance(figure, Figure)
        return figure

    @property
    def right(self) -> float:
        """The position of the right edge."""
        return self.left + self.width

    @property
    def bottom(self) -> float:
        """The position of the lower edge."""
        return self.top + self.height

    @property
    def centre(self) -> tuple[float, float]:
        """The position of the middle, across and down."""
        return self.left + self.width / 2, self.top + self.height / 2

    def inset(self, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0) -> Self:
        """Move the edges inwards."""
        return replace(
            self,
            left=self.left + left,
            top=self.top + top,
            width=self.width - left - right,
            height=self.height - top - bottom,
        )

    def split_bottom(self, height: float) -> tuple[Self, Self]:
        """Return what lies above a strip of this height at the bottom, and the strip."""
        return self.inset(bottom=height), self.inset(top=self.height - height)

    def columns(self, shares: Sequence[float], gap: float = 0) -> list[Self]:
        """Divide the width in these proportions."""
        spans = _spans(self.left, self.width, shares, gap)
        return [replace(self, left=left, width=width) for left, width in spans]

    def rows(self, shares: Sequence[float], gap: float = 0) -> list[Self]:
        """Divide the height in these proportions."""
        spans = _spans(self.top, self.height, shares, gap)
        return [replace(self, top=top, height=height) for top, height in spans]

    def axes(self, **settings: Any) -> Axes:
        """Fill the box with a pair of axes. Their labels lie outside it."""
        page_width, page_height = self.figure.get_size_inches() * POINTS_PER_INCH
        corner = self.left / page_width, 1 - self.bottom / page_height
        size = self.width / page_width, self.height / page_height
        axes = self.figure.add_axes((*corner, *size), facecolor="none", **settings)
        axes.tick_params(labelsize=font_size(), labelcolor=INK, width=0.5, length=2, pad=2)
        return despine(axes)

    def write(self, x: float, y: float, lines: Sequence[str], **style: Any) -> None:
        """Write lines that are already fitted, with their middle at the height `y`."""
        for number, line in enumerate(lines):
            middle = y + (number - (len(lines) - 1) / 2) * line_height()
            self.canvas.text(x, middle + 0.35 * font_size(), line, va="baseline", **style)

    def heading(self, text: str, most_lines: int = 1, bold: bool = False, **style: Any) -> Self:
        """Write text at the top, and return what is left below it."""
        lines = wrapped(text, self.width / (BOLD_WIDTH if bold else 1), most_lines)
        height = len(lines) * line_height()
        x = self.centre[0] if style.get("ha") == "center" else self.left
        self.write(x, self.top + height / 2, lines, weight="bold" if bold else "normal", **style)
        return self.inset(top=height)

    def image(self, picture: np.ndarray) -> None:
        """Fill the box with (height, width, 4) colours, whose first row is at the top."""
        extent = self.left, self.right, self.bottom, self.top
        self.canvas.imshow(picture, extent=extent, aspect="auto", interpolation="nearest")

    def legend(self, keys: Iterable[Key]) -> Self:
        """Put a row of keys at the bottom, or more rows, and return what is left above them."""
        symbol_width, gap = 1.5 * font_size(), 0.4 * font_size()
        placed = []
        x, row = 0.0, 0
        for words, style in keys:
            label = fitted(words, self.width - symbol_width - gap)
            width = symbol_width + gap + text_width(label)
            if x and x + width > self.width:
                x, row = 0.0, row + 1
            placed.append((self.left + x, row, label, style))
            x += width + 2 * gap
        rest, strip = self.split_bottom((row + 1) * line_height() if placed else 0)
        for x, row, label, style in placed:
            y = strip.top + (row + 0.5) * line_height()
            across = x + np.linspace(0, symbol_width, 3)
            self.canvas.plot(across, [y] * 3, markevery=[1], solid_capstyle="butt", **style)
            self.write(x + symbol_width + gap, y, [label])
        return rest.inset(bottom=gap)

    def colour_bar(
        self, scale: ScalarMappable, label: str, notes: Sequence[str] = (), values: Any = ()
    ) -> Self:
        """Put a colour bar, its label and any notes at the bottom, and return what is left above.

        If any of the `values` lie past an end, that end is pointed, and a note gives their range.
        """
        low, high = scale.get_clim()
        least = np.nanmin(np.asarray(values, float), initial=low)
        greatest = np.nanmax(np.asarray(values, float), initial=high)
        if least < low or greatest > high:
            notes = [
                f"Full range: {number(np.nanmin(values))} to {number(np.nanmax(values))}",
                *notes,
            ]
        rest = self
        for note in reversed(notes):
            rest, strip = rest.split_bottom(line_height())
            strip.heading(note, ha="center", color=MUTED)
        rest, strip = rest.split_bottom(1.1 * line_height())
        size = font_size()
        end_width = text_width(number(-high)) + 1.6 * size
        bar_width = min(8 * size, self.width - 2 * end_width)
        spare = self.width - text_width(label) - bar_width - 2 * end_width
        middle = strip.centre[1]
        if spare >= 0:
            self.write(
                self.left + spare / 2 + text_width(label),
                middle,
                [fitted(label, np.inf)],
                ha="right",
            )
            left = self.right - spare / 2 - end_width - bar_width
        else:
            rest, strip = rest.split_bottom(line_height())
            strip.heading(label, ha="center")
            left = self.centre[0] - bar_width / 2
        bar = replace(self, left=left, top=middle - 0.35 * size, width=bar_width, height=0.7 * size)
        bar._draw_scale(scale, is_clipped=(least < low, greatest > high))
        return rest.inset(bottom=0.4 * size)

    def _draw_scale(self, scale: ScalarMappable, is_clipped: tuple[bool, bool]) -> None:
        """Fill the box with a scale's colours, and write its limits at the ends."""
        low, high = scale.get_clim()
        middle = self.centre[1]
        self.image(scale.to_rgba(np.linspace(low, high, 256)[None]))
        ends = (low, self.left, -self.height, "right"), (high, self.right, self.height, "left")
        for (value, x, outwards, align), is_pointed in zip(ends, is_clipped, strict=True):
            if is_pointed:
                corners = [(x, self.top), (x + outwards, middle), (x, self.bottom)]
                self.canvas.add_artist(Polygon(corners, color=scale.to_rgba(np.array(value)), lw=0))
                x += outwards
            self.write(x + outwards / 2, middle, [number(value)], ha=align)
        if low < 0 < high:
            zero = self.left + self.width * low / (low - high)
            self.canvas.plot([zero, zero], [self.top - 1, self.bottom + 1], color=INK, lw=0.5)


def number(value: float) -> str:
    """Write a value with two significant digits, or else all those before the point."""
    text = f"{value:,.0f}" if abs(value) >= 10 else f"{value:z.2g}"
    return text.replace("-", "−")


def _spans(
    start: float, length: float, shares: Sequence[float], gap: float
) -> list[tuple[float, float]]:
    lengths = np.array(shares) / sum(shares) * (length - gap * (len(shares) - 1))
    starts = start + np.cumsum(lengths + gap) - (lengths + gap)
    return list(zip(starts, lengths, strict=True))
