"""A panel, a finished figure, and the words that their captions share."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from matplotlib.figure import Figure

from counterbold.data.explanation import Explanation
from counterbold.errors import counted
from counterbold.report.layout import Box
from counterbold.report.style import figure_svg, font_size, styled
from counterbold.stats.significance import ALPHA

PAGE_WIDTH = 180 / 25.4 * 72  # points: two columns of a journal
PAPER_TYPE = 6.5  # points
THRESHOLD = f"p ≤ {ALPHA:g}, corrected"
SIGNIFICANT = f"significant in permutation tests ({THRESHOLD} for multiple comparisons)"


@dataclass(frozen=True)
class Illustration:
    """A figure, with a caption to paste and a text for those who cannot see it."""

    figure: Figure
    caption: str
    alt: str

    @property
    def url(self) -> str:
        """A URL that holds the figure as SVG, so that a page needs no other file."""
        svg = figure_svg(self.figure).encode()
        return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


@dataclass(frozen=True)
class Panel:
    """One plot, which can be drawn at any size."""

    title: str
    caption: str
    alt: str
    draw: Callable[[Box], None]
    width: float = 1  # relative to the others in its row

    def alone(self, width: float, height: float, type_size: float = 8) -> Illustration:
        """Make a figure of it. The sizes are in points."""
        with styled(type_size):
            page = Box.page(width, height)
            self.draw(page.heading(self.title, 2, bold=True).inset(top=0.5 * type_size))
        return Illustration(page.figure, self.caption, self.alt)


def side_by_side(title: str, left: Panel, right: Panel) -> Panel:
    """Make one panel of two."""

    def draw(box: Box) -> None:
        for panel, half in zip((left, right), box.columns([1, 1], 2 * font_size()), strict=True):
            panel.draw(half.heading(panel.title).inset(top=font_size() / 2))

    caption = f"Left: {left.caption} Right: {right.caption}"
    return Panel(title, caption, f"{left.alt} {right.alt}", draw)


def sample_in_words(explanations: Iterable[Explanation]) -> str:
    """Count the people, and the scans if they are more, as in "12 scans of 4 people"."""
    scans = {(e.participant, e.scan) for e in explanations}
    n_people = len({participant for participant, _ in scans})
    people = counted(n_people, "person", "people")
    return people if n_people == len(scans) else f"{counted(len(scans), 'scan')} of {people}"
