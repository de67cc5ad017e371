"""The figures of an export: the finding, the main figure, and one for each table and direction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from counterbold.data.brain.places import far_apart, is_of_voxels
from counterbold.errors import listed
from counterbold.report.brains.panes import Overlay, draw_panes
from counterbold.report.content import Content
from counterbold.report.directions import commonest_directions, rows_of
from counterbold.report.figures.axes import above_axis, axes_of_rows, draw_row_labels, plot_axes
from counterbold.report.figures.composed import headline_figure, main_figure
from counterbold.report.figures.evidence import onsets_panel
from counterbold.report.figures.intervals import network_means_panel, regions_panel, signed_regions
from counterbold.report.figures.labels import MOST_LABELS, distinct_labels
from counterbold.report.figures.maps import brain_panel, circle_panel, views_in_words
from counterbold.report.figures.matrices import (
    connections_panel,
    edits_from,
    frames_panel,
    networks_panel,
)
from counterbold.report.figures.panel import (
    PAGE_WIDTH,
    Illustration,
    Panel,
    sample_in_words,
    side_by_side,
)
from counterbold.report.figures.thresholding import ThresholdedMap
from counterbold.report.layout import Box
from counterbold.report.style import BLUE, PURPLE, RED, signed_scale, size_scale
from counterbold.report.text.finding import (
    Finding,
    direction_finding,
    findings,
    has_many_classes,
)
from counterbold.stats.summary import TOP_SHARE, Direction

FigureKey = tuple[str, ...]  # what it shows, then any source and target; "" for all sources
MOST_CLASSES = 8
MOST_ROWS = 15
MOST_VECTOR_BARS = 1000  # a longer profile is saved as pixels
MAP_SIZE = (400, 290)  # points
PLOT_SIZE = (340, 260)
WIDE_SIZE = (PAGE_WIDTH, 280)


def group_figures(content: Content) -> Iterator[tuple[FigureKey, Illustration]]:
    """Draw every figure that the summary has something to show in."""
    summary = content.summary
    for subject, draw in (("finding", headline_figure), ("main", main_figure)):
        if illustration := draw(content):
            yield (subject,), illustration
    for direction in commonest_directions(summary):
        for subject, (panel, size) in _direction_panels(content, direction).items():
            if panel:
                yield (subject, *direction), panel.alone(*size)
    if has_many_classes(summary):
        for finding in findings(content):
            if panel := brain_panel(ThresholdedMap(content, finding)):
                yield ("brain", "", finding.target), panel.alone(*MAP_SIZE)
    for source in summary.sources[:MOST_CLASSES]:
        if summary.features.kind.has_connections:
            yield ("hubs", source), _hubs_panel(content, source).alone(*MAP_SIZE)
        heeds_time = summary.features.kind.has_time and not summary.ignores_time
        if heeds_time and (panel := frames_panel(content, source)):
            yield ("time", source), panel.alone(*WIDE_SIZE)
    if "simpler" in content.details and summary.changes.directions:
        yield ("simpler",), _simpler_maps_panel(content.details["simpler"]).alone(PAGE_WIDTH, 170)


def _direction_panels(
    content: Content, direction: Direction
) -> dict[str, tuple[Panel | None, tuple[float, float]]]:
    """Each panel that a direction may have, and its size, by the name of its file."""
    summary = content.summary
    finding = direction_finding(content, direction)
    shown = ThresholdedMap(content, finding)
    panels: dict[str, tuple[Panel | None, tuple[float, float]]] = {
        "brain": (_unthresholded_panel(content, finding), MAP_SIZE),
        "onsets": (onsets_panel(content, finding), PLOT_SIZE),
    }
    if not is_of_voxels(summary.anatomy):
        panels["regions"] = regions_panel(content, finding, MOST_ROWS), PLOT_SIZE
    elif len(rows_of(summary.clusters, direction)):
        panels["clusters"] = brain_panel(shown), MAP_SIZE
    if not summary.features.kind.has_connections:
        return panels | {"networks": (network_means_panel(content, finding), PLOT_SIZE)}
    matrix = connections_panel(content, finding)
    panels["matrix"] = replace(matrix, title=f"{matrix.title} ({finding.title})"), (300, 330)
    if networks := networks_panel(content, finding):
        panels["matrix"] = side_by_side(f"Coupling, {finding.title}", matrix, networks), WIDE_SIZE
    coupling = shown.of_coupling()
    panels["connectome"] = brain_panel(coupling) or circle_panel(coupling), MAP_SIZE
    return panels


def _unthresholded_panel(content: Content, finding: Finding) -> Panel:
    rows, label = signed_regions(content, finding.direction)
    effect = rows.effect.to_numpy(float)
    sample = sample_in_words(content.summary.changes.directions[finding.direction])
    title = f"Mean edit, {finding.title}, not thresholded"
    caption = f"{title} ({sample}). {label}: red is a rise, and blue a fall."
    return _map_panel(content, title, caption, Overlay(effect, signed_scale(effect)), label)


def _hubs_panel(content: Content, source: str) -> Panel:
    hubs = content.summary.hubs
    counts = hubs.connections[hubs.source == source].to_numpy(float)
    overlay = Overlay(counts, size_scale(counts))
    edits = edits_from(content, source)
    caption = (
        f"How many of the {TOP_SHARE:.0%} most changed connections meet in each region, in the "
        f"edits {edits} ({sample_in_words(content.summary.scans_of(source))}). The "
        "counts are not tested."
    )
    title = f"Hubs of the edits {edits}"
    return _map_panel(content, title, caption, overlay, "Most changed connections (count)")


def _map_panel(content: Content, title: str, caption: str, overlay: Overlay, label: str) -> Panel:
    """Every element's value on a brain with the largest labelled, or else as a profile."""
    summary, panes = content.summary, content.brains.panes
    order = np.argsort(-overlay.heights[:-1], kind="stable")[: np.count_nonzero(overlay.heights)]
    names = list(summary.names[order])
    largest = [order[names.index(name)] for name in far_apart(names, summary.anatomy, MOST_ROWS)]
    labels = distinct_labels(largest, summary, MOST_LABELS)
    pointers = {} if content.brains.is_image else labels

    def draw(box: Box) -> None:
        if panes:
            draw_panes(box.colour_bar(overlay.scale, label), panes, overlay, pointers)
        else:
            _draw_profile(box, overlay, label)

    if panes:
        caption += f" {views_in_words(panes)}"
    alt = f"{title}. The largest values are in {listed(list(labels.values()) or ['no region'])}."
    return Panel(title, caption, alt, draw)


def _draw_profile(box: Box, overlay: Overlay, label: str) -> None:
    axes = plot_axes(box, "Region, in the data's order", label)
    heights = np.nan_to_num(overlay.values)
    edges = np.arange(len(heights) + 1) + 0.5
    above = RED if overlay.scale.get_clim()[0] < 0 else PURPLE
    for bars, colour in ((heights.clip(min=0), above), (heights.clip(max=0), BLUE)):
        axes.stairs(bars, edges, fill=True, color=colour, rasterized=len(bars) > MOST_VECTOR_BARS)
    axes.set_xlim(edges[0], edges[-1])


def _simpler_maps_panel(table: pd.DataFrame) -> Panel:
    """A row of regions for each map, coloured from that map's least value to its greatest."""
    maps = table.drop(columns="region").astype(float)
    scaled = (maps - maps.min()) / (maps.max() - maps.min())
    scale = size_scale(np.ones(1))
    names = [name.replace("_", " ") for name in maps]

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, "From each map's least value to its greatest")
        cells = draw_row_labels(above_axis(box), [[name] for name in names])
        axes = axes_of_rows(cells, len(names), "Region, in the data's order")
        extent = (0.5, len(maps) + 0.5, len(names) - 0.5, -0.5)
        picture = scale.to_rgba(scaled.T.to_numpy())
        axes.imshow(picture, extent=extent, aspect="auto", interpolation="nearest")

    caption = (
        "The size of the edit in each region, beside simpler maps. Each row has its own scale."
    )
    alt = f"A row of regions for each map: {listed(names)}."
    return Panel("The edit beside simpler maps", caption, alt, draw)
