"""The report's figures, as PNG data addresses."""

import base64
import io
from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
    return _address(_titled(figure, top))


def map_figure(explanation: Explanation) -> str:
    """The same three for a map: as images, or as curves over the regions."""
    both = explanation.original, explanation.counterfactual
    before, after = (np.where(explanation.missing, np.nan, x) for x in both)
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    row = figure.subplots(1, 3, sharey=before.ndim == 1)
    if before.ndim == 2:
        limit = max(float(np.nanpercentile(np.abs(before), 99.5)), 1e-6)
        _triptych(row, [before, after], limit, unit="value", across="")
        for axes in row:
            axes.set(aspect="equal", xticks=[], yticks=[], ylabel="")
    else:
        for axes, curve in zip(row, (before, after, after - before), strict=True):
            axes.plot(curve, color=INK, linewidth=0.8)
            axes.set_xlabel("Region")
    return _address(_titled(figure, row))


def _titled(figure: Figure, row: np.ndarray) -> Figure:
    for axes, title in zip(row, ("Original", "Counterfactual", "Difference"), strict=True):
        axes.set_title(title)
    return figure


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
    return _address(figure)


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


def _address(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
