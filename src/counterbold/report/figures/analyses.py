"""The figures of the CAG paper's analyses."""

import math

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from counterbold.errors import counted
from counterbold.evaluation.findings import Findings, Picture
from counterbold.report.figures.axes import draw_grid, plot_axes
from counterbold.report.figures.panel import PAGE_WIDTH, Illustration, Panel, side_by_side
from counterbold.report.layout import Box, number
from counterbold.report.style import GREY, INK, font_size, line_height, signed_scale, size_scale

MOST_CLASSES_WITH_COUNTS = 12  # in a larger confusion matrix, the numbers would not fit
MOST_VECTOR_POINTS = 2000  # a longer curve is saved as pixels
CLIPPED_PERCENT = 0.5  # of an image's values, at each end of its colour scale
CHANGE = "Δ "  # begins the title of a change
PICTURES = {  # the title and the caption
    "why_not": (
        "Why not another class?",
        "A correctly classified scan, its counterfactual for another class, and their difference.",
    ),
    "why_wrong": (
        "Why was this scan misclassified?",
        "A misclassified scan, its counterfactual for its true class, and their difference.",
    ),
    "exaggeration": (
        "Exaggeration and texture",
        "A scan that is sent to its own class again and again. The texture is what the later "
        "rounds add.",
    ),
}


def analysis_figures(findings: Findings, has_time: bool) -> dict[str, Illustration]:
    """Draw the analyses that ran, of the `PICTURES`, "confusion" and "loss_curves"."""
    figures = {
        name: _picture_figure(*PICTURES[name], picture, has_time)
        for name, picture in findings.pictures.items()
    }
    tables = findings.tables
    names = [name for name in ("confusion", "counterfactual_confusion") if name in tables]
    panels = [_confusion_panel(tables[name]) for name in names]
    n_classes = max((len(tables[name]) for name in names), default=0)
    height = max(170, 130 + 14 * n_classes)
    if len(panels) == 2:
        figures["confusion"] = side_by_side("Decisions", *panels).alone(PAGE_WIDTH, height)
    elif panels:
        figures["confusion"] = panels[0].alone(PAGE_WIDTH / 2, height)
    if len(tables.get("loss_curves", ())):
        figures["loss_curves"] = _loss_figure(tables["loss_curves"])
    return figures


def _cells(box: Box, count: int, n_columns: int) -> list[Box]:
    rows = box.rows([1] * math.ceil(count / n_columns), font_size())
    return [cell for row in rows for cell in row.columns([1] * n_columns, font_size())][:count]


def _picture_figure(title: str, caption: str, picture: Picture, has_time: bool) -> Illustration:
    """Images share the colour scale of the first, but a change has its own."""
    titles, arrays = picture
    if has_time:
        arrays = arrays.swapaxes(1, 2)  # regions down, frames across
    n_columns = 2 if len(titles) == 4 else 3

    def draw(box: Box) -> None:
        cells = _cells(box, len(titles), n_columns)
        for heading, array, cell in zip(titles, arrays, cells, strict=True):
            is_change = heading.startswith(CHANGE)
            below = cell.heading(heading.removeprefix(CHANGE), 2)
            cell = cell.inset(top=max(below.top - cell.top, 2.5 * font_size()))
            label = "Change" if is_change else "Value"
            if array.ndim == 1:
                axes = plot_axes(cell, "Position in the map", label)
                is_long = len(array) > MOST_VECTOR_POINTS
                axes.plot(np.arange(len(array)) + 1, array, color=INK, lw=0.5, rasterized=is_long)
                continue
            scale = _image_scale(array if is_change else arrays[0], is_change)
            cell, strip = cell.split_bottom(3.3 * line_height())
            strip.colour_bar(scale, label, values=array)
            x_label, y_label = ("Frame", "Region") if has_time else ("Column", "Row")
            axes = plot_axes(cell, x_label, y_label, counts=True)
            axes.set_facecolor(GREY)
            extent = 0.5, array.shape[1] + 0.5, len(array) + 0.5, 0.5  # counting from 1
            axes.imshow(scale.to_rgba(array), extent=extent, aspect="auto", interpolation="nearest")
            if not has_time:
                axes.set_aspect("equal")

    caption += " Values are in the units that the model takes."
    if arrays.ndim == 3:
        caption += (
            " In a change, red is a rise and blue a fall. A pointed end of a colour bar stands "
            "for all values beyond it. Grey was not measured."
        )
    headings = "; ".join(heading.removeprefix(CHANGE) for heading in titles)
    low, high = np.nanmin(arrays[-1]), np.nanmax(arrays[-1])
    alt = f"{headings}. The last runs from {number(low)} to {number(high)}."
    height = 20 + 195 * math.ceil(len(titles) / n_columns)
    return Panel(title, caption, alt, draw).alone(PAGE_WIDTH, height)


def _image_scale(array: np.ndarray, is_change: bool) -> ScalarMappable:
    low, high = np.nanpercentile(array, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT])
    if is_change or low < 0 or low == high:
        return signed_scale(array, 100 - CLIPPED_PERCENT)
    return ScalarMappable(Normalize(low, high), "viridis")


def _confusion_panel(table: pd.DataFrame) -> Panel:
    counts = table.iloc[:, 1:].to_numpy(int)
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    names = [str(name) for name in table.columns[1:]]
    scale = size_scale(np.ones(1))
    is_real = table.columns[0] == "label"
    noun, row_name = ("real scan", "true class") if is_real else ("counterfactual", "target")

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, "Share of the row")
        cells = draw_grid(box, scale.to_rgba(shares), names, names)
        if len(names) > MOST_CLASSES_WITH_COUNTS:
            return
        for index, count in np.ndenumerate(counts):
            colour = "white" if shares[index] > 0.5 else INK
            x, y = cells[index]
            box.write(x, y, [f"{count:,}"], ha="center", color=colour)

    caption = f"The number of {noun}s by {row_name} (rows) and the model's answer (columns)."
    alt = (
        f"The model gives the {row_name} for {np.trace(counts):,} of "
        f"{counted(int(counts.sum()), noun)}."
    )
    return Panel(f"{noun.capitalize()}s: {row_name} (rows) by answer", caption, alt, draw)


def _loss_figure(curves: pd.DataFrame) -> Illustration:
    terms = {str(term).replace("_", " "): rows for term, rows in curves.groupby("term", sort=False)}
    n_columns = min(3, len(terms))

    def draw(box: Box) -> None:
        cells = _cells(box, len(terms), n_columns)
        for (term, rows), cell in zip(terms.items(), cells, strict=True):
            axes = plot_axes(cell.heading(term, ha="center"), "Training done (%)", "Loss")
            axes.plot(100 * rows.done, rows.loss, color=INK)

    ends = [
        f"{term}, from {number(rows.loss.iloc[0])} to {number(rows.loss.iloc[-1])}"
        for term, rows in terms.items()
    ]
    caption = "Each term of the loss, as training went on."
    panel = Panel("Training", caption, f"Loss curves: {'; '.join(ends)}.", draw)
    return panel.alone(PAGE_WIDTH, 20 + 130 * math.ceil(len(terms) / n_columns))
