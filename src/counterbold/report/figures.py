"""What all figures share, and panels of single arrays."""

import base64
import io
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, ACCENT = "#33608c", "#c4502d"  # a fall and a rise
FOUND, FAINT = "#4d3a86", "#b4bec8"  # significant, and not
WIDTH = 11  # inches


def reach(values: np.ndarray, percentile: float = 100) -> float:
    """The end of a symmetric colour scale."""
    known = np.abs(values[np.isfinite(values)])
    return max(float(np.percentile(known, percentile)) if known.size else 0, 1e-9)


def short(name: object, most: int = 36) -> str:
    """Users' text for a label: cut in the middle, and never read as mathematics."""
    text = " ".join(str(name).split())
    text = text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
    return text.replace("$", r"\$")


def plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def panels_figure(titles: list[str], arrays: np.ndarray, to_scale: bool = True) -> str:
    """Images, or curves for vectors. Those whose titles begin with Δ get their own scale."""
    columns = 2 if len(titles) == 4 else 3
    rows, ratio = -(-len(titles) // columns), arrays.shape[1] / arrays.shape[-1]
    height = 9.5 / columns * min(ratio, 1) + 0.5 if arrays.ndim == 3 and to_scale else 2.6
    figure = Figure(figsize=(WIDTH, rows * height), layout="constrained")
    low, high = np.nanpercentile(arrays[0], [0.5, 99.5])
    for place, (title, array) in enumerate(zip(titles, arrays, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(short(title.removeprefix("Δ "), 60), fontsize=9)
        if array.ndim == 1:
            axes.plot(array, color=INK, linewidth=0.8)
            continue
        changed = title.startswith("Δ ")
        end = reach(array, 99.5) if changed else max(-low, high)
        colours, *ends = ("RdBu_r", -end, end) if changed or low < 0 else ("viridis", low, high)
        drawn = axes.imshow(
            array,
            colours,
            vmin=ends[0],
            vmax=ends[1],
            interpolation="nearest",
            aspect="equal" if to_scale else "auto",
        )
        axes.set(xticks=[], yticks=[], facecolor="0.6")
        figure.colorbar(drawn, ax=axes, shrink=0.8, aspect=12)
    return address(figure)


def saved(figure: Figure, form: str) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=form, dpi=100 if form == "png" else 200)
    return file.getvalue()


def address(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(saved(figure, "png")).decode()
