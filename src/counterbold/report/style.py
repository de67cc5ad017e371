"""The colours, labels and saving that all figures share, and panels of single arrays."""

import base64
import io
import math
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE = "#33608c"  # curves, and values below zero
RED = "#c4502d"  # values above zero
PURPLE = "#4d3a86"  # significant
GREY = "#b4bec8"  # not significant
WIDTH = 11  # inches


def colour_limit(values: np.ndarray, percentile: float = 100) -> float:
    """Return the end of a symmetric colour scale: a percentile of the finite values' sizes.

    If that is next to nothing, as for an edit of a few entries, it is the largest size.
    """
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.any():
        return 1e-9
    limit, largest = float(np.percentile(sizes, percentile)), float(sizes.max())
    return largest if limit <= 1e-3 * largest else limit


def as_label(name: object, max_length: int = 36) -> str:
    """Fit a user's text into a label: cut in the middle, and never typeset as mathematics."""
    text = " ".join(str(name).split())
    if len(text) > max_length:
        half = max_length // 2
        text = f"{text[: half - 1]}…{text[-half:]}"
    return text.replace("$", r"\$")


def despine(axes: Axes) -> Axes:
    """Hide the top and right borders, and return the axes."""
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def panels_figure(titles: list[str], arrays: np.ndarray, square_pixels: bool = True) -> Figure:
    """Draw (panels, height, width) as images, or (panels, regions) as curves.

    Images share the colour scale of the first. A change, whose title begins with Δ, has its own.
    """
    columns = 2 if len(titles) == 4 else 3
    rows = math.ceil(len(titles) / columns)
    height = 2.6
    if arrays.ndim == 3 and square_pixels:
        height = 9.5 / columns * min(arrays.shape[1] / arrays.shape[2], 1) + 0.5
    figure = Figure(figsize=(WIDTH, rows * height), layout="constrained")
    low, high = np.nanpercentile(arrays[0], [0.5, 99.5])
    for position, (title, array) in enumerate(zip(titles, arrays, strict=True), 1):
        axes = figure.add_subplot(rows, columns, position)
        axes.set_title(as_label(title.removeprefix("Δ "), 60), fontsize=9)
        if array.ndim == 1:
            axes.plot(array, color=BLUE, linewidth=0.8)
            continue
        image = axes.imshow(array, "RdBu_r", interpolation="nearest")
        if title.startswith("Δ "):
            limit = colour_limit(array, 99.5)
            image.set_clim(-limit, limit)
        elif low < 0:
            limit = max(-low, high)
            image.set_clim(-limit, limit)
        else:
            image.set(cmap="viridis", clim=(low, high))
        aspect = "equal" if square_pixels else "auto"
        axes.set(xticks=[], yticks=[], facecolor="0.6", aspect=aspect)
        figure.colorbar(image, ax=axes, shrink=0.8, aspect=12)
    return figure


def figure_bytes(figure: Figure, file_format: str) -> bytes:
    """Return the content of a "png", "svg" or "pdf" file of the figure."""
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=file_format, dpi=100 if file_format == "png" else 200)
    return file.getvalue()


def data_url(figure: Figure) -> str:
    """Return a URL that holds the figure as a PNG, so that a page needs no other file."""
    return "data:image/png;base64," + base64.b64encode(figure_bytes(figure, "png")).decode()
