"""The colours, type, colour scales and saving that all figures share."""

import io
import re
import unicodedata
import warnings
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

BLUE = "#2166ac"  # a fall
RED = "#b2182b"  # a rise
PURPLE = "#54278f"  # a size, which has no sign
INK = "#222222"
MUTED = "#5f6770"  # notes, and guides such as the line at zero
PALE = "#e3e6ea"  # bands
GREY = "#9aa1a9"  # not significant, or not measured
WIDTH = 11  # inches, of a figure that is made for a screen
LINE_SPACING = 1.2  # in font sizes
COORDINATES = re.compile(r"[\[(]-?[\d.]+, -?[\d.]+, -?[\d.]+[\])]")  # they stay on one line
SHORTEST_LINE = 4  # characters, if it can be helped: "L" stays with its region
BOLD_WIDTH = 1.14  # relative to regular type

# A thresholded map has no white, so that a small change does not look like none.
THRESHOLDED = ListedColormap(
    mpl.colormaps["RdBu_r"](np.r_[np.linspace(0.04, 0.3, 128), np.linspace(0.7, 0.96, 128)])
)
SIZES = ListedColormap(mpl.colormaps["Purples"](np.linspace(0.35, 1, 256)))  # without a sign
SAVING = {
    "svg.fonttype": "none",  # text stays text, which the viewer sets in its own fonts
    "svg.hashsalt": "counterbold",
    "pdf.fonttype": 42,
}
SVG_FONTS = ["Arial", "Helvetica", "DejaVu Sans"]  # text is fitted to the last, which is widest
UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def styled(font_size: float) -> AbstractContextManager[None]:
    """Return a context in which to make a figure, whatever Matplotlib's settings are."""
    settings = {
        "font.size": font_size,
        "text.color": INK,
        "axes.titlesize": font_size,
        "axes.linewidth": 0.5,
        "axes.labelpad": 2.5,
        "lines.linewidth": 1,
        "legend.frameon": False,
    }
    return matplotlib.style.context(["default", settings])


def font_size() -> float:
    """Return the size of the current figure's type, in points."""
    return float(mpl.rcParams["font.size"])


def line_height() -> float:
    """Return the distance between two lines of the current figure's type, in points."""
    return LINE_SPACING * font_size()


def sign_colours(values: Any) -> list[str]:
    """Give red to each rise and blue to each fall."""
    return [BLUE if value < 0 else RED for value in values]


def colour_limit(values: np.ndarray, percentile: float = 100) -> float:
    """Return the end of a symmetric colour scale: a percentile of the finite values' sizes.

    If that is next to nothing, as for an edit of a few entries, it is the largest size.
    """
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.any():
        return 1e-9
    limit, largest = float(np.percentile(sizes, percentile)), float(sizes.max())
    return largest if limit <= 1e-3 * largest else limit


def signed_scale(values: np.ndarray, percentile: float = 100) -> ScalarMappable:
    """Return a scale from blue to red. If it is clipped, give its colour bar the values too."""
    limit = colour_limit(values, percentile)
    return ScalarMappable(Normalize(-limit, limit), "RdBu_r")


def size_scale(values: np.ndarray) -> ScalarMappable:
    """Return a scale for values without a sign, from zero to the largest."""
    return ScalarMappable(Normalize(0, colour_limit(values)), "Purples")


def as_label(name: object, max_length: int = 36) -> str:
    """Fit a user's text into a label: cut in the middle, and never typeset as mathematics."""
    text = _on_one_line(name)
    if len(text) > max_length:
        half = max_length // 2
        text = f"{text[: half - 1]}…{text[-half:]}"
    return _escaped(text)


def text_width(text: str) -> float:
    """Measure one line of the current figure's type, in points."""
    return font_size() * sum(map(_character_width, text))


def fitted(name: object, width: float) -> str:
    """Do as `as_label` does, for a width in points."""
    text = _on_one_line(name)
    if text_width(text) <= width:
        return _escaped(text)
    start = _beginning(text, 0.6 * width) + "…"
    end = _beginning(text[::-1], width - text_width(start))[::-1]
    return _escaped(start + end)


def wrapped(name: object, width: float, most_lines: int) -> list[str]:
    """Break text into lines of a width in points. What does not fit is cut from the last line."""
    text = _on_one_line(name)
    lines: list[str] = []
    while text_width(text) > width and len(lines) < most_lines - 1:
        line = _beginning(text, width)
        unbroken = COORDINATES.sub(lambda match: match[0].replace(" ", "~"), text)
        last_break = unbroken.rfind(" ", SHORTEST_LINE, len(line) + 1)
        if last_break < 0:
            last_break = max(map(line.rfind, " -_/"))
        if last_break > 0:
            line = text[: last_break + 1]
        lines.append(_escaped(line.rstrip()))
        text = text[len(line) :].lstrip()
    return [*lines, fitted(text, width)]


def _on_one_line(name: object) -> str:
    """Also without the control characters that an SVG file may not hold."""
    characters = (" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in str(name))
    return " ".join("".join(characters).split())


def _escaped(text: str) -> str:
    return text.replace("$", r"\$")


def _beginning(text: str, width: float) -> str:
    ends = font_size() * np.cumsum([_character_width(character) for character in text])
    return text[: np.searchsorted(ends, width, side="right")]


@cache
def _character_width(character: str) -> float:
    """In font sizes. One that Matplotlib's font lacks, such as a Chinese one, is square."""
    font = get_font(findfont(SVG_FONTS[-1]))
    if not font.get_char_index(ord(character)):
        return 1.0
    font.set_size(100, 72)
    return font.load_char(ord(character)).linearHoriAdvance / 2**16 / 100


def despine(axes: Axes) -> Axes:
    """Hide the top and right borders, and return the axes."""
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def figure_bytes(figure: Figure, file_format: str) -> bytes:
    """Return the content of a "png", "svg" or "pdf" file. A figure always gives the same one."""
    file = io.BytesIO()
    fonts = {"font.sans-serif": SVG_FONTS} if file_format == "svg" else {}
    with matplotlib.style.context(["default", SAVING | fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(file, format=file_format, dpi=300, metadata=UNDATED.get(file_format))
    return file.getvalue()


def figure_svg(figure: Figure) -> str:
    """Return a figure as SVG, with its text as text and its dense layers as pixels."""
    return figure_bytes(figure, "svg").decode()
