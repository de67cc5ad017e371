"""A comparison's figures, and the same in words."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from counterbold.report.style import BLUE, WIDTH, as_label, colour_limit, despine
from counterbold.study.compare.entries import without_strength

COLOURS = 10  # in Matplotlib's cycle
MARKERS = "osD^v"  # the next one is used each time that the colours run out
DRAWN = ["proximity", "transfer", "transfer_low", "transfer_high", "strength"]


def transfer_figure(table: pd.DataFrame) -> Figure:
    """Draw transfer against proximity, with a panel for each atlas and a curve for each method."""
    table = table.reindex(columns=["atlas", "method", *DRAWN])
    table["curve"] = table.method.map(without_strength)
    styles = {name: _style(i) for i, name in enumerate(table.curve.unique())}
    atlases = list(table.groupby("atlas", sort=False))
    columns = min(2, len(atlases))
    rows = math.ceil(len(atlases) / columns)
    figure = Figure(figsize=(WIDTH, 4.2 * rows), layout="constrained")
    for position, (atlas, of_atlas) in enumerate(atlases, 1):
        axes = figure.add_subplot(rows, columns, position)
        points = of_atlas.dropna(subset=["proximity", "transfer"])
        for name, curve in points.groupby("curve", sort=False):
            _draw_curve(axes, curve.sort_values("strength"), styles[name])
        despine(axes).set(xlabel="Proximity", ylabel="Transfer", ylim=(-0.03, 1.03))
        if len(atlases) > 1:
            axes.set_title(as_label(atlas))
        if len(points):
            axes.set_xscale("log")
    handles = [axes.plot([], [], **style)[0] for style in styles.values()]
    labels = [" " + as_label(name) for name in styles]
    figure.legend(handles, labels, loc="outside right upper", frameon=False, fontsize=9)
    return figure


def _style(number: int) -> dict[str, Any]:
    marker = MARKERS[number // COLOURS % len(MARKERS)]
    return {"color": f"C{number % COLOURS}", "marker": marker, "linewidth": 0.9}


def _draw_curve(axes: Axes, curve: pd.DataFrame, style: dict[str, Any]) -> None:
    """Join a method's strengths. Its own strength is filled, and has its interval."""
    axes.plot(curve.proximity, curve.transfer, markerfacecolor="white", markersize=4, **style)
    own = curve[curve.method == curve.curve] if len(curve) > 1 else curve
    axes.plot(own.proximity, own.transfer, markersize=7, **style)
    axes.vlines(own.proximity, own.transfer_low, own.transfer_high, style["color"], linewidth=0.6)


def transfer_in_words(table: pd.DataFrame) -> str:
    """Read out the points of `transfer_figure`."""
    rows = table.reindex(columns=["atlas", "method", "proximity", "transfer"]).dropna()
    names = rows.method + " on " + rows.atlas if table.atlas.nunique() > 1 else rows.method
    points = [
        f"{name}: proximity {proximity:.3g}, transfer {transfer:.2f}"
        for name, proximity, transfer in zip(names, rows.proximity, rows.transfer, strict=True)
    ]
    return f"Scatter plot. {'; '.join(points) or 'No method has both figures'}."


def maps_figure(example: dict[str, np.ndarray], has_time: bool) -> Figure:
    """One scan, and each method's map of it on a scale of its own."""
    columns = min(6, len(example))
    rows = math.ceil(len(example) / columns)
    figure = Figure(figsize=(WIDTH, 1.9 * rows), layout="constrained")
    for position, (name, values) in enumerate(example.items(), 1):
        axes = figure.add_subplot(rows, columns, position)
        limit = colour_limit(values)
        if values.ndim == 1:
            axes.plot(values, color=BLUE, linewidth=0.6)
        else:
            image = values.T if has_time else values
            axes.imshow(image, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        axes.set_title(f"{as_label(name, 26)}\n±{limit:.2g}", fontsize=8)
        axes.set(xticks=[], yticks=[])
    return figure


def maps_in_words(example: dict[str, np.ndarray]) -> str:
    """Name the panels of `maps_figure`, with their scales."""
    panels = [f"{name}, ±{colour_limit(values):.2g}" for name, values in example.items()]
    return f"One scan and each method's map of it, with their scales: {'; '.join(panels)}."
