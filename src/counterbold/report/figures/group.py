"""The figures of the group's mean changes."""

import textwrap
from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.places import is_of_voxels, place_names
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.task import Event
from counterbold.features.feature_set import FeatureSet
from counterbold.report.brains.drawing import Brains
from counterbold.report.content import Content
from counterbold.report.directions import commonest_directions, rows_of, signed_measure
from counterbold.report.style import BLUE, GREY, PURPLE, WIDTH, as_label, colour_limit, despine
from counterbold.stats.summary import Direction, Summary

FigureKey = tuple[str, ...]  # what it shows, then its source and target classes if it has them
MOST_CLASSES = 8
MOST_NETWORKS = 30
TOP_REGIONS = 15
TOP_CONNECTIONS = 60
ACTIVATION_LABEL = "Δ activation"


def _axis_label(summary: Summary, measure: str) -> str:
    return f"Δ mean {summary.unit}" if measure == "connectivity" else ACTIVATION_LABEL


def group_figures(content: Content) -> dict[FigureKey, Figure]:
    """Draw every figure that the summary has something to show in."""
    summary, brains = content.summary, content.brains
    simpler_maps = content.details.get("simpler")
    planted = content.study.get("planted", ())
    figures: dict[FigureKey, Figure] = {}
    for direction in commonest_directions(summary):
        for subject, figure in _direction_figures(summary, direction, brains, planted).items():
            figures[subject, *direction] = figure
    for source in summary.sources[:MOST_CLASSES]:
        for subject, figure in _class_figures(summary, source, brains).items():
            figures[subject, source] = figure
    if simpler_maps is not None and summary.changes.directions:
        figures[("simpler",)] = _simpler_maps_figure(simpler_maps)
    return figures


def _direction_figures(
    summary: Summary, direction: Direction, brains: Brains, planted: Collection[str]
) -> dict[str, Figure]:
    measure = signed_measure(summary)
    regions = rows_of(summary.regions, direction)
    connections = rows_of(summary.connections, direction)
    networks = rows_of(summary.networks, direction)
    effects = regions.effect[regions.measure == measure].to_numpy()
    figures = {"brain": brains.figure(effects, textwrap.fill(_axis_label(summary, measure), 24))}
    if not is_of_voxels(brains.anatomy):
        figures["regions"] = _top_regions_figure(summary, direction, planted, brains.anatomy)
    elif len(rows_of(summary.clusters, direction)):
        is_significant = regions.significant[regions.measure == measure].to_numpy()
        thresholded = np.where(is_significant | np.isnan(effects), effects, 0)
        figures["clusters"] = brains.figure(thresholded, ACTIVATION_LABEL)
    if len(connections):
        figures["matrix"] = _matrices_figure(summary, connections, networks)
        if connectome := _connectome_figure(brains, connections, summary.unit):
            figures["connectome"] = connectome
    elif len(networks):
        figures["networks"] = _network_means_figure(networks)
    return figures


def _class_figures(summary: Summary, source: str, brains: Brains) -> dict[str, Figure]:
    """The figures of one class's scans, over all their targets."""
    kind = summary.features.kind
    figures = {}
    if kind.has_connections:
        counts = summary.hubs.connections[summary.hubs.source == source].to_numpy(float)
        if len(counts):
            figures["hubs"] = brains.figure(counts, "Top connections", signed=False)
    if kind.has_time and not summary.ignores_time:
        events = _shared_events(summary, source)
        if events is not None:
            figures["time"] = _time_figure(summary, source, events)
    return figures


def _shared_events(summary: Summary, source: str) -> tuple[Event, ...] | None:
    """The events of a class's scans, in frames; None if they differ by more than a frame."""
    timings = {(e.events, e.tr or 1.0) for e in summary.scans_of(source)}
    designs = [
        tuple(Event(label, onset / tr, duration / tr) for label, onset, duration in events)
        for events, tr in timings
    ]
    label_orders = {tuple(event.label for event in design) for design in designs}
    if len(label_orders) > 1:
        return None
    onsets = np.array([[event.onset for event in design] for design in designs])
    return min(designs) if np.ptp(onsets, axis=0).max(initial=0) <= 1 else None


def _top_regions_figure(
    summary: Summary, direction: Direction, planted: Collection[str], anatomy: Anatomy
) -> Figure:
    """The size of each top region's change, beside its signed change with an interval."""
    regions = rows_of(summary.regions, direction)
    top = rows_of(summary.ranking, direction).dropna(subset="shared").head(TOP_REGIONS)[::-1]
    figure = Figure(figsize=(WIDTH, 1.3 + 0.22 * len(top)), layout="constrained")
    left, right = map(despine, figure.subplots(1, 2, sharey=True))

    is_significant = top.region.isin(regions.region[regions.significant])
    left.barh(range(len(top)), top.shared, color=np.where(is_significant, PURPLE, GREY))
    labels = [
        f"{as_label(place)} (planted)" if name in planted else as_label(place)
        for name, place in zip(top.region, place_names(top.region, anatomy), strict=True)
    ]
    left.set_yticks(range(len(top)), labels, fontsize=9)
    if summary.changes.main_family == "connections":
        left.set_xlabel("RMS of its connections' mean changes")
    else:
        left.set_xlabel("Size of the mean change")

    measure = signed_measure(summary)
    signed = regions[regions.measure == measure].drop_duplicates("region").set_index("region")
    _draw_intervals(right, signed.loc[top.region], _axis_label(summary, measure))
    _add_significance_legend(figure)
    return figure


def _draw_intervals(axes: Axes, rows: pd.DataFrame, label: str) -> None:
    colours = np.where(rows.significant, PURPLE, GREY)
    axes.axvline(0, color="0.3", linewidth=0.6)
    axes.hlines(range(len(rows)), rows.ci_low, rows.ci_high, colors=colours.tolist())
    axes.scatter(rows.effect, range(len(rows)), c=colours, s=22)
    if rows.ci_low.notna().any():
        label += ", with its 95% interval"
    axes.set_xlabel(label)


def _add_significance_legend(figure: Figure) -> None:
    keys = [Patch(color=PURPLE, label="significant"), Patch(color=GREY, label="not significant")]
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False, fontsize=9)


def _network_means_figure(networks: pd.DataFrame) -> Figure:
    rows = networks.head(MOST_NETWORKS)[::-1]
    figure = Figure(figsize=(WIDTH, 1.3 + 0.25 * len(rows)), layout="constrained")
    axes = despine(figure.subplots())
    _draw_intervals(axes, rows, ACTIVATION_LABEL)
    axes.set_yticks(range(len(rows)), [as_label(name) for name in rows.network_a])
    _add_significance_legend(figure)
    return figure


def _symmetric_matrix(values: pd.Series, indices: tuple[np.ndarray, ...], size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    matrix[indices] = matrix[indices[::-1]] = values.to_numpy()
    return matrix


def _matrices_figure(summary: Summary, connections: pd.DataFrame, networks: pd.DataFrame) -> Figure:
    """All connections below the diagonal and the significant ones above; then the networks."""
    features = summary.features
    names = features.network_names
    order, starts = _order_by_network(features)
    has_networks = len(starts) > 0
    figure = Figure(figsize=(WIDTH, 4.8))

    effect, significant = (
        _symmetric_matrix(column, edge_regions(features.regions), features.regions)[
            np.ix_(order, order)
        ]
        for column in (connections.effect, connections.significant)
    )
    is_shown = np.tri(len(effect), dtype=bool) | (significant > 0) | np.isnan(effect)
    left = 0.07 if has_networks else 0.28
    shown = np.where(is_shown, effect, 0)
    percentile = 99.9 if features.kind.has_time else 100  # a matrix's edit may be of a few edges
    axes = _add_matrix(figure, left, shown, colour_limit(effect, percentile), summary.unit)
    axes.set_title("Regions: all below, significant above", fontsize=10)
    axes.axline((1, 1), slope=1, color="0.5", linewidth=0.5)
    if not has_networks:
        axes.set(xlabel="Region", ylabel="Region")
        return figure
    _mark_networks(axes, names, starts, on_columns=True)

    effect = _symmetric_matrix(networks.effect, features.network_pairs, len(names))
    axes = _add_matrix(figure, 0.58, effect, colour_limit(effect), summary.unit)
    axes.set_title("Networks: a dot is significant", fontsize=10)
    a, b = (indices[networks.significant.to_numpy()] + 1 for indices in features.network_pairs)
    axes.scatter(np.r_[a, b], np.r_[b, a], s=18, c="white", edgecolors="black", linewidths=0.8)
    _mark_networks(axes, names, np.arange(len(names) + 1), on_columns=True)
    return figure


def _add_matrix(figure: Figure, left: float, values: np.ndarray, limit: float, unit: str) -> Axes:
    axes = figure.add_axes((left, 0.17, 0.33, 0.756), facecolor="0.7")
    edge = len(values) + 0.5  # rows and columns count from 1
    image = axes.imshow(
        values,
        "RdBu_r",
        vmin=-limit,
        vmax=limit,
        extent=(0.5, edge, edge, 0.5),
        interpolation="nearest",
    )
    bar = figure.colorbar(image, figure.add_axes((left + 0.337, 0.3, 0.01, 0.5)))
    bar.set_label(f"Δ {unit}", fontsize=8)
    bar.ax.tick_params(labelsize=8)
    return axes


def _order_by_network(features: FeatureSet) -> tuple[np.ndarray, np.ndarray]:
    """An order of the regions, and where each network starts in it (empty if none are marked)."""
    names = features.network_names
    if not 0 < len(names) <= MOST_NETWORKS:
        return np.arange(features.regions), np.zeros(0)
    codes = np.array([names.index(name) if name else len(names) for name in features.network_of])
    return codes.argsort(kind="stable"), np.searchsorted(np.sort(codes), range(len(names) + 1))


def _mark_networks(axes: Axes, names: list[str], starts: np.ndarray, on_columns: bool) -> None:
    middles = (starts[:-1] + starts[1:]) / 2 + 0.5
    borders = starts[1:-1] + 0.5
    labels = [as_label(name, 12) for name in names]
    axes.set_yticks(middles, labels, fontsize=7)
    axes.hlines(borders, *axes.get_xlim(), "0.4", linewidths=0.4)
    if on_columns:
        axes.set_xticks(middles, labels, fontsize=7, rotation=90)
        axes.vlines(borders, *axes.get_ylim(), "0.4", linewidths=0.4)


def _connectome_figure(brains: Brains, connections: pd.DataFrame, unit: str) -> Figure | None:
    """The largest significant changes or, if none is significant, the largest."""
    if not brains.has_coordinates:
        return None
    first, second = edge_regions(len(brains.anatomy.coordinates))
    has_position = np.isfinite(brains.anatomy.coordinates[:, 0])
    is_candidate = has_position[first] & has_position[second]
    if connections.significant.any():
        is_candidate &= connections.significant.to_numpy(bool)
    sizes = np.where(is_candidate, connections.effect.abs().fillna(0), 0)
    top = np.argsort(-sizes)[: min(TOP_CONNECTIONS, np.count_nonzero(sizes))]
    if not len(top):
        return None
    effects = connections.effect.to_numpy()[top]
    return brains.connectome(first[top], second[top], effects, f"Δ {unit}")


def _time_figure(summary: Summary, source: str, events: tuple[Event, ...]) -> Figure:
    """The mean change by region and frame, below its RMS over the regions."""
    change = summary.time_map(source)  # (frames, regions)
    order, starts = _order_by_network(summary.features)
    limit = colour_limit(change, 99.8)
    figure = Figure(figsize=(WIDTH, 4.4))
    below = figure.add_axes((0.08, 0.11, 0.82, 0.6), facecolor="0.7", xlabel="Frame")
    above = despine(figure.add_axes((0.08, 0.74, 0.82, 0.18), sharex=below, ylabel="RMS"))
    extent = (-0.5, len(change) - 0.5, len(order) + 0.5, 0.5)
    image = below.imshow(
        change.T[order], "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent
    )
    figure.colorbar(image, figure.add_axes((0.91, 0.15, 0.012, 0.5)), label="Mean change")
    above.plot(np.sqrt(np.square(np.nan_to_num(change)).mean(1)), color=BLUE, linewidth=1)
    above.tick_params(labelbottom=False)
    above.set(xlim=extent[:2], ylim=(0, None))
    if events:
        _shade_events(above, events)
        figure.legend(loc="upper center", ncols=8, frameon=False, fontsize=9)
    if len(starts):
        _mark_networks(below, summary.features.network_names, starts, on_columns=False)
    else:
        below.set_ylabel("Region")
    return figure


def _shade_events(axes: Axes, events: tuple[Event, ...]) -> None:
    for number, name in enumerate(dict.fromkeys(event.label for event in events), 1):
        spans = [(event.onset, max(event.duration, 0.5)) for event in events if event.label == name]
        label = " " + as_label(name, 16)  # a legend would skip a name that begins with _
        axes.broken_barh(
            spans, axes.get_ylim(), color=f"C{number}", alpha=0.25, linewidth=0, label=label
        )


def _simpler_maps_figure(table: pd.DataFrame) -> Figure:
    """A row of regions for each map, coloured from that map's least value to its greatest."""
    maps = table.drop(columns="region").astype(float)
    n_regions, n_maps = maps.shape
    scaled = (maps - maps.min()) / (maps.max() - maps.min())
    figure = Figure(figsize=(WIDTH, 0.8 + 0.35 * n_maps), layout="constrained")
    axes = figure.subplots()
    extent = (0.5, n_regions + 0.5, n_maps - 0.5, -0.5)
    axes.imshow(scaled.T.to_numpy(), "Reds", aspect="auto", interpolation="nearest", extent=extent)
    axes.set_yticks(range(n_maps), [name.replace("_", " ") for name in maps])
    axes.set(xlabel="Region, in the data's order", facecolor="0.7")
    return figure
