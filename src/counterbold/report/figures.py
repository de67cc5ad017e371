"""The report's figures, as PNG data addresses."""

import base64
import io
from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from counterbold.data.explanation import Explanation
from counterbold.data.measures import connectivity

INK, ACCENT = "#33608c", "#c4502d"
TOP_REGIONS = 15


def scan_figure(explanation: Explanation) -> str:
    """Original, counterfactual and difference: the series above, their connectivity below."""
    valid = ~explanation.censored[:, None] & ~explanation.missing
    kept = explanation.original[~explanation.censored]
    mean, spread = kept.mean(0), np.where(explanation.missing, 1, kept.std(0))
    pair = explanation.original, explanation.counterfactual
    series = [np.where(valid, (x - mean) / spread, np.nan).T for x in pair]
    matrices = [np.full((len(mean),) * 2, np.nan) for _ in pair]
    for matrix, x in zip(matrices, explanation.measured(), strict=True):
        matrix[np.ix_(~explanation.missing, ~explanation.missing)] = connectivity(x).numpy()

    figure = Figure(figsize=(11, 6), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    _triptych(top, series, limit=3, unit="z", across="Frame")
    _triptych(bottom, matrices, limit=1, unit="r", across="Region")
    for axes, title in zip(top, ("Original", "Counterfactual", "Difference"), strict=True):
        axes.set_title(title)
    return address(figure)


def map_figure(explanation: Explanation) -> str:
    arrays = explanation.original, explanation.counterfactual, explanation.difference
    titles = ["Original", "Counterfactual", "Δ Difference"]
    return panels_figure(titles, np.where(explanation.missing, np.nan, np.stack(arrays)))


def panels_figure(titles: list[str], arrays: np.ndarray, to_scale: bool = True) -> str:
    """Images, or curves for vectors. Those whose titles begin with Δ get their own scale."""
    columns = 2 if len(titles) == 4 else 3
    rows, ratio = -(-len(titles) // columns), arrays.shape[1] / arrays.shape[-1]
    height = 9.5 / columns * min(ratio, 1) + 0.5 if arrays.ndim == 3 and to_scale else 2.6
    figure = Figure(figsize=(11, rows * height), layout="constrained")
    low, high = np.nanpercentile(arrays[0], [0.5, 99.5])
    for place, (title, array) in enumerate(zip(titles, arrays, strict=True), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(title.removeprefix("Δ ")[:60], fontsize=9, parse_math=False)
        if array.ndim == 1:
            axes.plot(array, color=INK, linewidth=0.8)
            continue
        changed = title.startswith("Δ ")
        reach = max(np.nanpercentile(np.abs(array), 99.5), 1e-6) if changed else max(-low, high)
        colours, *ends = ("RdBu_r", -reach, reach) if changed or low < 0 else ("viridis", low, high)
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


def _triptych(
    row: np.ndarray, pair: list[np.ndarray], limit: float, unit: str, across: str
) -> None:
    before, after = pair
    change = after - before
    reach = max(float(np.nanpercentile(np.abs(change), 99.5)), 1e-6)
    for axes, image, bound in zip(row, (before, after, change), (limit, limit, reach), strict=True):
        drawn = axes.imshow(
            image, cmap="RdBu_r", vmin=-bound, vmax=bound, aspect="auto", interpolation="nearest"
        )
        first = -0.5 if across == "Frame" else 0.5  # frames count from 0, and regions from 1
        drawn.set_extent((first, first + image.shape[1], len(image) + 0.5, 0.5))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        axes.set(xlim=drawn.get_extent()[:2], ylim=drawn.get_extent()[2:])
        axes.set(xlabel=across, ylabel="Region" if axes is row[0] else "", facecolor="0.6")
        if axes is not row[0]:
            axes.figure.colorbar(drawn, ax=axes, label=unit if axes is row[1] else f"Δ{unit}")


def regions_figure(
    ranking: pd.DataFrame, magnitudes: pd.DataFrame, planted: Collection[str], maps: bool
) -> str:
    """The regions of one direction that changed most, by shared and by total change."""
    shared = ranking.rename(columns={"shared": "effect"})
    titles = (
        "Size of the mean change" if maps else "Shared change in connections (RMS, Fisher z)",
        "Total change (RMS, standard deviations)",
    )
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    for axes, rows, title in zip(figure.subplots(1, 2), (shared, magnitudes), titles, strict=True):
        _ranking(axes, rows.dropna(subset="effect").nlargest(TOP_REGIONS, "effect")[::-1], planted)
        axes.set_xlabel(title)
    return address(figure)


def _ranking(axes: Axes, rows: pd.DataFrame, planted: Collection[str]) -> None:
    places = np.arange(len(rows))
    colours = [ACCENT if region in planted else INK for region in rows.region]
    if "ci_low" in rows:
        axes.hlines(places, rows.ci_low, rows.ci_high, colors=colours)
        axes.scatter(rows.effect, places, c=colours, s=22)
    else:
        axes.barh(places, rows.effect, color=colours)
    axes.set_yticks(places, [region[:40] for region in rows.region], parse_math=False)
    axes.set_ylabel("Region")
    axes.spines[["top", "right"]].set_visible(False)


def address(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
