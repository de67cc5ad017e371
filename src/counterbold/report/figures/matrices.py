"""Panels that are images: of all connections, of networks, and of regions by frames."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.task import Event
from counterbold.features.feature_set import FeatureSet
from counterbold.report.content import Content
from counterbold.report.directions import rows_of
from counterbold.report.figures.axes import draw_grid, mark_cells, plot_axes
from counterbold.report.figures.panel import SIGNIFICANT, THRESHOLD, Panel, sample_in_words
from counterbold.report.layout import Box, Key, number
from counterbold.report.style import (
    GREY,
    MUTED,
    PURPLE,
    fitted,
    font_size,
    line_height,
    signed_scale,
    text_width,
)
from counterbold.report.text.finding import Finding
from counterbold.stats.summary import Summary

MOST_NETWORKS = 20
EVENT_COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#f0e442", "#0072b2", "#d55e00")


def networks_panel(content: Content, finding: Finding) -> Panel | None:
    """The mean change in coupling between each two networks; None if they are few or many."""
    summary = content.summary
    names = summary.features.network_names
    rows = rows_of(summary.networks, finding.direction)
    if not 1 < len(names) <= MOST_NETWORKS or rows.effect.isna().all():
        return None
    effect, is_significant = (
        _symmetric(column, summary.features.network_pairs, len(names))
        for column in (rows.effect, rows.significant)
    )
    scale = signed_scale(effect)
    note = verdict = "They were not tested."
    if is_significant.any():
        note, verdict = f"Dot: {THRESHOLD}.", f"Dots mark those that are {SIGNIFICANT}."
    elif rows.p_corrected.notna().any():
        note, verdict = "None is significant.", f"None is {SIGNIFICANT}."

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, f"Mean change in coupling ({summary.unit})", [note])
        mark_cells(box, draw_grid(box, scale.to_rgba(effect), names, names)[is_significant > 0])

    caption = (
        f"The mean change of the connections within and between networks, {finding.title} "
        f"({summary.unit}). {verdict}"
    )
    largest = rows.loc[rows.effect.abs().idxmax()]
    place = f"between {largest.network_a} and {largest.network_b}"
    if largest.network_a == largest.network_b:
        place = f"within {largest.network_a}"
    alt = f"Matrix of networks. The largest change is {place}: {number(largest.effect)}. {note}"
    return Panel(f"Networks, {finding.title}", caption, alt, draw)


def connections_panel(content: Content, finding: Finding) -> Panel:
    """All connections below the diagonal, and the significant ones above it."""
    summary = content.summary
    rows = rows_of(summary.connections, finding.direction)
    order, networks = _by_network(summary.features)
    effect, is_significant = (
        _symmetric(column, edge_regions(len(order)), len(order))[np.ix_(order, order)]
        for column in (rows.effect, rows.significant)
    )
    is_shown = np.tri(len(order), dtype=bool) | (is_significant > 0) | np.isnan(effect)
    scale = signed_scale(effect, percentile=99.9)

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, f"Change in coupling ({summary.unit})", values=effect)
        axes = _regions_axes(
            box, networks, len(order), "Region, by network" if networks else "Region"
        )
        edge = len(order) + 0.5
        picture = scale.to_rgba(np.where(is_shown, effect, 0))
        axes.imshow(picture, extent=(0.5, edge, edge, 0.5), aspect="auto", interpolation="nearest")
        axes.plot([0.5, edge], [0.5, edge], color=MUTED, linewidth=0.4)
        if networks:
            axes.vlines([end + 0.5 for _, end in networks.values()], 0.5, edge, MUTED, lw=0.3)

    caption = (
        f"The mean change of every connection, {finding.title} ({summary.unit}; "
        f"{sample_in_words(summary.changes.directions[finding.direction])}). All are shown below "
        f"the diagonal, and above it those that are {SIGNIFICANT}. Grey was not measured."
    )
    alt = f"Matrix of connections, of which {rows.significant.sum():,} change significantly."
    return Panel("Connections: all below, significant above", caption, alt, draw)


def frames_panel(content: Content, source: str) -> Panel | None:
    """One class's mean change by region and frame; None if its scans' events differ."""
    summary = content.summary
    events = _shared_events(summary, source)
    if events is None:
        return None
    change = summary.time_map(source)  # (frames, regions)
    size = np.sqrt(np.square(np.nan_to_num(change)).mean(1))
    order, networks = _by_network(summary.features)
    scale = signed_scale(change, percentile=99.8)
    unit = content.activation_unit
    labels = list(dict.fromkeys(event.label for event in events))[: len(EVENT_COLOURS)]
    shades: dict[str, dict[str, Any]] = {
        label: {"color": colour, "alpha": 0.3}
        for label, colour in zip(labels, EVENT_COLOURS, strict=False)
    }

    def draw(box: Box) -> None:
        keys: list[Key] = [(label, shade | {"linewidth": 6}) for label, shade in shades.items()]
        box = box.colour_bar(scale, f"Mean change ({unit})", values=change).legend(keys)
        upper, lower = box.rows([1, 3], line_height())
        below = _regions_axes(lower, networks, len(order), "Frame")
        extent = (-0.5, len(change) - 0.5, len(order) + 0.5, 0.5)
        picture = scale.to_rgba(change.T[order])
        below.imshow(picture, extent=extent, aspect="auto", interpolation="nearest")
        above = upper.axes(xlim=extent[:2], xticks=[], ylabel="Size")
        over, under = above.get_position(), below.get_position()
        above.set_position((under.x0, over.y0, under.width, over.height))
        above.plot(size, color=PURPLE)
        above.set_ylim(bottom=0)
        for label, onset, duration in events:
            if label in shades:
                above.axvspan(onset, onset + max(duration, 0.5), linewidth=0, **shades[label])

    edits = edits_from(content, source)
    caption = (
        f"The mean of the edits {edits}, by region and frame "
        f"({sample_in_words(summary.scans_of(source))}). Above is its size: the root mean square "
        f"over regions ({unit}). It is not thresholded."
    )
    alt = f"Image of the edit by region and frame. It is largest in frame {size.argmax()}."
    return Panel(f"The edits {edits}, frame by frame", caption, alt, draw)


def edits_from(content: Content, source: str) -> str:
    """Say which edits start from a source: "from adult", or for a regressor "to a higher value"."""
    example = content.summary.scans_of(source)[0]
    if isinstance(example.target, str):
        return f"from {source}"
    return f"to a {example.direction[1]} value"


def _regions_axes(
    box: Box, networks: dict[str, tuple[int, int]], n_regions: int, x_label: str
) -> Axes:
    """Make axes whose rows are regions, counted from 1 or marked by their networks."""
    label_width = min(max(map(text_width, networks), default=0), 0.25 * box.width)
    y_label = "" if networks else "Region"
    axes = plot_axes(
        box.inset(left=max(0, label_width - 3 * font_size())), x_label, y_label, counts=True
    )
    axes.set(facecolor=GREY)
    if networks:
        # A network is named only where there is room for its name.
        least_regions = n_regions * line_height() / box.height
        wide = {name: span for name, span in networks.items() if np.ptp(span) >= least_regions}
        middles = [(start + end + 1) / 2 for start, end in wide.values()]
        axes.set_yticks(middles, [fitted(name, label_width + 0.01) for name in wide])
        for _, end in networks.values():
            axes.axhline(end + 0.5, color=MUTED, linewidth=0.3)
    return axes


def _symmetric(values: pd.Series, indices: tuple[np.ndarray, ...], size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    matrix[indices] = matrix[indices[::-1]] = values.to_numpy()
    return matrix


def _by_network(features: FeatureSet) -> tuple[np.ndarray, dict[str, tuple[int, int]]]:
    """An order of the regions, and where each network starts and ends in it."""
    names = features.network_names
    if not 0 < len(names) <= MOST_NETWORKS:
        return np.arange(features.regions), {}
    codes = np.array([names.index(name) if name else len(names) for name in features.network_of])
    starts = np.searchsorted(np.sort(codes), range(len(names) + 1))
    return codes.argsort(kind="stable"), dict(zip(names, pairwise(starts), strict=True))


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
