"""The figures of the group's mean changes."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.splits import round_robin
from counterbold.data.task import Event
from counterbold.features.family import pairs
from counterbold.report.brains import Brains
from counterbold.report.figures import FAINT, FOUND, INK, WIDTH, plain, reach, short
from counterbold.report.places import place_names
from counterbold.stats.summary import Direction, Summary

Key = tuple[str, ...]  # what it shows, then its source and target classes if it has them
MOST_DIRECTIONS, MOST_CLASSES, MOST_NETWORKS = 6, 8, 30
TOP_REGIONS, TOP_CONNECTIONS = 15, 60
UNITS = {"connectivity": "Δ mean Fisher z", "activation": "Δ activation"}


def commonest(summary: Summary) -> list[Direction]:
    """Each source's commonest direction first, then each one's next."""
    sizes = {direction: len(own) for direction, own in summary.changes.directions.items()}
    ordered = sorted(sizes, key=lambda direction: -sizes[direction])
    by_source = [[d for d in ordered if d[0] == k] for k in dict.fromkeys(d[0] for d in ordered)]
    return round_robin(by_source)[:MOST_DIRECTIONS]


def rows_of(table: pd.DataFrame, direction: Direction) -> pd.DataFrame:
    return table[(table.source == direction[0]) & (table.target == direction[1])]


def signed_measure(summary: Summary) -> str:
    """Activation, unless there is no task or the edits leave its contrast alone."""
    if summary.changes.main_family == "activation":
        return "activation"
    hits = summary.regions.groupby("measure").significant.sum()
    if "connectivity" not in hits or "activation" not in hits:
        return "connectivity" if "connectivity" in hits else "activation"
    return (
        "connectivity"
        if summary.ignores_time or hits.connectivity > 2 * hits.activation
        else "activation"
    )


def group_figures(
    summary: Summary, brains: Brains, simpler: pd.DataFrame | None, planted: Collection[str]
) -> dict[Key, Figure]:
    found: dict[Key, Figure] = {}
    for direction in commonest(summary):
        regions, measure = rows_of(summary.regions, direction), signed_measure(summary)
        signed = regions[regions.measure == measure]
        found["brain", *direction] = brains.figure(signed.effect.to_numpy(), UNITS[measure])
        found["regions", *direction] = _regions(
            rows_of(summary.ranking, direction),
            regions,
            measure,
            planted,
            summary.changes.main_family == "connections",
            brains.anatomy,
        )
        links, networks = (
            rows_of(own, direction) for own in (summary.connections, summary.networks)
        )
        if len(links):
            found["matrix", *direction] = _matrices(summary, links, networks)
        elif len(networks):
            found["networks", *direction] = _network_means(networks)
        if len(links) and (figure := _connectome(brains, links)):
            found["connectome", *direction] = figure
    for source in summary.sources[:MOST_CLASSES] if summary.fields.frames else ():
        if len(counts := summary.hubs[summary.hubs.source == source].connections):
            found["hubs", source] = brains.figure(
                counts.to_numpy(float), "Top connections", signed=False
            )
        if not summary.ignores_time and (events := shared_events(summary, source)) is not None:
            found["time", source] = _time(summary, source, events)
    if simpler is not None and len(summary.changes.directions):
        found["simpler",] = _side_by_side(simpler)
    return found


def shared_events(summary: Summary, source: str) -> tuple[Event, ...] | None:
    """In frames; None if the scans' events fall on different frames."""
    timings = {(e.events, e.tr or 1.0) for e in summary.scans_of(source)}
    designs = [
        tuple(Event(k, on / tr, length / tr) for k, on, length in own) for own, tr in timings
    ]
    first = min(designs)
    if any([e.label for e in own] != [e.label for e in first] for own in designs):
        return None
    onsets = np.array([[e.onset for e in own] for own in designs])
    return first if np.ptp(onsets, axis=0).max(initial=0) <= 1 else None


def _regions(
    ranking: pd.DataFrame,
    regions: pd.DataFrame,
    measure: str,
    planted: Collection[str],
    by_connections: bool,
    anatomy: Anatomy,
) -> Figure:
    top = ranking.dropna(subset="shared").head(TOP_REGIONS)[::-1]
    figure = Figure(figsize=(WIDTH, 1.3 + 0.22 * len(top)), layout="constrained")
    left, right = map(plain, figure.subplots(1, 2, sharey=True))
    significant = top.region.isin(regions.region[regions.significant])
    left.barh(range(len(top)), top.shared, color=np.where(significant, FOUND, FAINT))
    places = zip(top.region, place_names(top.region, anatomy), strict=True)
    names = [short(place) + (" (planted)" if name in planted else "") for name, place in places]
    left.set_yticks(range(len(top)), names, fontsize=9)
    left.set_xlabel(
        "RMS of its connections' mean changes" if by_connections else "Size of the mean change"
    )
    signed = regions[regions.measure == measure].drop_duplicates("region").set_index("region")
    _intervals(right, signed.loc[top.region], UNITS[measure])
    _legend(figure)
    return figure


def _intervals(axes: Axes, rows: pd.DataFrame, label: str) -> None:
    colours = np.where(rows.significant, FOUND, FAINT)
    axes.axvline(0, color="0.3", linewidth=0.6)
    axes.hlines(range(len(rows)), rows.ci_low, rows.ci_high, colors=colours.tolist())
    axes.scatter(rows.effect, range(len(rows)), c=colours, s=22)
    axes.set_xlabel(label + ", with its 95% interval" * bool(rows.ci_low.notna().any()))


def _legend(figure: Figure) -> None:
    keys = [Patch(color=FOUND, label="significant"), Patch(color=FAINT, label="not significant")]
    figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False, fontsize=9)


def _network_means(rows: pd.DataFrame) -> Figure:
    rows = rows.head(MOST_NETWORKS)[::-1]
    figure = Figure(figsize=(WIDTH, 1.3 + 0.25 * len(rows)), layout="constrained")
    axes = plain(figure.subplots())
    _intervals(axes, rows, UNITS["activation"])
    axes.set_yticks(range(len(rows)), [short(name) for name in rows.network_a])
    _legend(figure)
    return figure


def _square(values: np.ndarray, places: tuple[np.ndarray, ...], size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    matrix[places] = matrix[places[::-1]] = values
    return matrix


def _matrices(summary: Summary, links: pd.DataFrame, networks: pd.DataFrame) -> Figure:
    """All connections below the diagonal and the significant ones above; then the networks."""
    fields, names = summary.fields, summary.fields.network_names
    order, starts = _by_network(summary)
    figure, by_network = Figure(figsize=(WIDTH, 4.8)), len(starts) > 0
    effect, kept = (
        _square(own.to_numpy(), pairs(fields.regions), fields.regions)[np.ix_(order, order)]
        for own in (links.effect, links.significant)
    )
    shown = np.where(np.tri(len(effect), dtype=bool) | (kept > 0), effect, 0 * effect)
    axes = _matrix(figure, 0.07 if by_network else 0.28, shown, reach(effect, 99.9))
    axes.set_title("Regions: all below, significant above", fontsize=10)
    axes.axline((1, 1), slope=1, color="0.5", linewidth=0.5)
    if not by_network:
        axes.set(xlabel="Region", ylabel="Region")
        return figure
    _mark_networks(axes, names, starts, columns=True)
    effect = _square(networks.effect.to_numpy(), fields.network_pairs, len(names))
    axes = _matrix(figure, 0.58, effect, reach(effect))
    axes.set_title("Networks: a dot is significant", fontsize=10)
    a, b = (own[networks.significant.to_numpy()] + 1 for own in fields.network_pairs)
    axes.scatter(np.r_[a, b], np.r_[b, a], s=18, c="white", edgecolors="black", linewidths=0.8)
    _mark_networks(axes, names, np.arange(len(names) + 1), columns=True)
    return figure


def _matrix(figure: Figure, left: float, values: np.ndarray, end: float) -> Axes:
    axes, size = figure.add_axes((left, 0.17, 0.33, 0.756), facecolor="0.7"), len(values) + 0.5
    drawn = axes.imshow(
        values,
        "RdBu_r",
        vmin=-end,
        vmax=end,
        extent=(0.5, size, size, 0.5),
        interpolation="nearest",
    )
    bar = figure.colorbar(drawn, figure.add_axes((left + 0.337, 0.3, 0.01, 0.5)))
    bar.ax.set_title("Δz", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    return axes


def _by_network(summary: Summary) -> tuple[np.ndarray, np.ndarray]:
    """An order of the regions, and where each network starts in it."""
    fields, names = summary.fields, summary.fields.network_names
    if not 0 < len(names) <= MOST_NETWORKS:
        return np.arange(fields.regions), np.zeros(0)
    codes = np.array([names.index(name) if name else len(names) for name in fields.network_of])
    return codes.argsort(kind="stable"), np.searchsorted(np.sort(codes), range(len(names) + 1))


def _mark_networks(axes: Axes, names: list[str], starts: np.ndarray, columns: bool) -> None:
    middles, labels = (starts[:-1] + starts[1:]) / 2 + 0.5, [short(name, 12) for name in names]
    axes.set_yticks(middles, labels, fontsize=7)
    axes.hlines(starts[1:-1] + 0.5, *axes.get_xlim(), "0.4", linewidths=0.4)
    if columns:
        axes.set_xticks(middles, labels, fontsize=7, rotation=90)
        axes.vlines(starts[1:-1] + 0.5, *axes.get_ylim(), "0.4", linewidths=0.4)


def _connectome(brains: Brains, links: pd.DataFrame) -> Figure | None:
    if not brains.has_coordinates:
        return None
    first, second = pairs(len(brains.anatomy.coordinates))
    placed = np.isfinite(brains.anatomy.coordinates[:, 0])
    size = links.effect.abs().fillna(0) * (links.significant if links.significant.any() else 1)
    size = size.to_numpy() * placed[first] * placed[second]
    top = np.argsort(-size)[: min(TOP_CONNECTIONS, np.count_nonzero(size))]
    return (
        brains.connectome(first[top], second[top], links.effect.to_numpy()[top])
        if len(top)
        else None
    )


def _time(summary: Summary, source: str, events: tuple[Event, ...]) -> Figure:
    change, (order, starts) = summary.time_map(source), _by_network(summary)
    figure, end = Figure(figsize=(WIDTH, 4.4)), reach(change, 99.8)
    below = figure.add_axes((0.08, 0.11, 0.82, 0.6), facecolor="0.7", xlabel="Frame")
    above = plain(figure.add_axes((0.08, 0.74, 0.82, 0.18), sharex=below, ylabel="RMS"))
    extent = -0.5, len(change) - 0.5, len(order) + 0.5, 0.5
    drawn = below.imshow(
        change.T[order], "RdBu_r", vmin=-end, vmax=end, aspect="auto", extent=extent
    )
    figure.colorbar(drawn, figure.add_axes((0.91, 0.15, 0.012, 0.5)), label="Mean change")
    above.plot(np.sqrt(np.square(np.nan_to_num(change)).mean(1)), color=INK, linewidth=1)
    above.tick_params(labelbottom=False)
    above.set(xlim=extent[:2], ylim=(0, None))
    for i, name in enumerate(dict.fromkeys(event.label for event in events)):
        spans = [(event.onset, max(event.duration, 0.5)) for event in events if event.label == name]
        above.broken_barh(
            spans,
            above.get_ylim(),
            color=f"C{i + 1}",
            alpha=0.25,
            linewidth=0,
            label=" " + short(name, 16),
        )
    if events:
        figure.legend(loc="upper center", ncols=8, frameon=False, fontsize=9)
    if len(starts):
        _mark_networks(below, summary.fields.network_names, starts, columns=False)
    else:
        below.set_ylabel("Region")
    return figure


def _side_by_side(table: pd.DataFrame) -> Figure:
    """Each map's profile over the regions, from its least to its greatest."""
    maps = table.drop(columns="region").astype(float)
    scaled = (maps - maps.min()) / (maps.max() - maps.min())
    figure = Figure(figsize=(WIDTH, 0.8 + 0.35 * maps.shape[1]), layout="constrained")
    axes, extent = figure.subplots(), (0.5, len(maps) + 0.5, maps.shape[1] - 0.5, -0.5)
    axes.imshow(scaled.T.to_numpy(), "Reds", aspect="auto", interpolation="nearest", extent=extent)
    axes.set_yticks(range(maps.shape[1]), [name.replace("_", " ") for name in maps])
    axes.set(xlabel="Region, in the data's order", facecolor="0.7")
    return figure
