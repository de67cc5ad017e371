"""The figures of an export: the finding, the main figure, and one for each table and direction."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from counterbold.data.brain.places import far_apart, is_of_voxels
from counterbold.errors import listed
from counterbold.report.brains.panes import Overlay, draw_panes
from counterbold.report.content import Content
from counterbold.report.directions import commonest_directions, rows_of, signed_measure
from counterbold.report.figures.axes import above_axis, axes_of_rows, draw_row_labels, plot_axes
from counterbold.report.figures.composed import headline_figure, main_figure
from counterbold.report.figures.evidence import onsets_panel
from counterbold.report.figures.intervals import intervals_panel
from counterbold.report.figures.maps import (
    ThresholdedMap,
    brain_panel,
    circle_panel,
    distinct_labels,
    views_in_words,
)
from counterbold.report.figures.matrices import connections_panel, frames_panel, networks_panel
from counterbold.report.figures.panel import (
    PAGE_WIDTH,
    Illustration,
    Panel,
    capitalised,
    labels_of,
    sample_in_words,
    side_by_side,
)
from counterbold.report.layout import Box
from counterbold.report.style import BLUE, PURPLE, RED, colour_limit, signed_scale
from counterbold.report.text.finding import (
    Finding,
    activation_unit,
    direction_finding,
    findings,
    has_many_classes,
)
from counterbold.stats.summary import TOP_SHARE, Direction

FigureKey = tuple[str, ...]  # what it shows, then any source and target; "" for all sources
MOST_CLASSES = 8
MOST_ROWS = 15
MOST_VECTOR_BARS = 1000  # a longer profile is saved as pixels
MAP_SIZE = (400, 320)  # points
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
    for finding in findings(content) if has_many_classes(summary) else ():
        if panel := brain_panel(ThresholdedMap(content, finding)):
            yield ("brain", "", finding.target), panel.alone(*MAP_SIZE)
    for source in summary.sources[:MOST_CLASSES]:
        if summary.features.kind.has_connections:
            yield ("hubs", source), _hubs_panel(content, source).alone(*MAP_SIZE)
        heeds_time = summary.features.kind.has_time and not summary.ignores_time
        if panel := frames_panel(content, source) if heeds_time else None:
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
        "brain": (_unthresholded_panel(shown), MAP_SIZE),
        "onsets": (onsets_panel(content, direction), PLOT_SIZE),
    }
    if not is_of_voxels(summary.anatomy):
        panels["regions"] = _regions_panel(content, finding), PLOT_SIZE
    elif len(rows_of(summary.clusters, direction)):
        panels["clusters"] = brain_panel(shown), MAP_SIZE
    if not summary.features.kind.has_connections:
        return panels | {"networks": (_network_means_panel(content, finding), PLOT_SIZE)}
    matrix = connections_panel(content, finding)
    panels["matrix"] = matrix, (300, 320)
    if networks := networks_panel(content, finding):
        panels["matrix"] = side_by_side(capitalised(finding.title), matrix, networks), WIDE_SIZE
    coupling = shown.of_coupling()
    panels["connectome"] = brain_panel(coupling) or circle_panel(coupling), MAP_SIZE
    return panels


def _unthresholded_panel(shown: ThresholdedMap) -> Panel:
    finding = shown.finding
    scale = signed_scale(finding.effect)
    if finding.measure == "magnitude":
        scale = ScalarMappable(Normalize(0, colour_limit(finding.effect)), "Purples")
    title = f"{capitalised(finding.title)}, not thresholded"
    caption = f"{shown.what_is_shown} The map is not thresholded."
    return _map_panel(
        shown.content, title, caption, Overlay(finding.effect, scale), shown.bar_label
    )


def _hubs_panel(content: Content, source: str) -> Panel:
    hubs = content.summary.hubs
    counts = hubs.connections[hubs.source == source].to_numpy(float)
    overlay = Overlay(counts, ScalarMappable(Normalize(0, max(1, counts.max())), "Purples"))
    caption = (
        f"How many of the {TOP_SHARE:.0%} most changed connections meet in each region, in the "
        f"scans taken for {source} ({sample_in_words(content.summary.scans_of(source))}). The "
        "counts are not tested."
    )
    title = f"Hubs of the edits from {source}"
    return _map_panel(content, title, caption, overlay, "Most changed connections (count)")


def _map_panel(content: Content, title: str, caption: str, overlay: Overlay, label: str) -> Panel:
    """Every element's value on a brain with the largest labelled, or else as a profile."""
    summary, panes = content.summary, content.brains.panes
    order = np.argsort(-overlay.heights[:-1], kind="stable")[: np.count_nonzero(overlay.heights)]
    names = list(summary.names[order])
    largest = [order[names.index(name)] for name in far_apart(names, summary.anatomy, MOST_ROWS)]
    labels = distinct_labels(largest, content)

    def draw(box: Box) -> None:
        if panes:
            draw_panes(box.colour_bar(overlay.scale, label), panes, overlay, labels)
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


def _regions_panel(content: Content, finding: Finding) -> Panel | None:
    """The regions that change most, in order, with the intervals of their signed changes."""
    summary, measure = content.summary, signed_measure(content.summary)
    ranked = rows_of(summary.ranking, finding.direction).dropna(subset="shared").region
    if ranked.empty:
        return None
    position_of = {name: position for position, name in enumerate(summary.names)}
    top = [position_of[name] for name in far_apart(list(ranked), summary.anatomy, MOST_ROWS)]
    rows = rows_of(summary.regions, finding.direction)
    planted = content.study.get("planted", ())
    labels = [
        [f"{label} (planted)" if name in planted else label]
        for name, label in zip(summary.names[top], labels_of(top, summary), strict=True)
    ]
    x_label = f"Change in activation ({activation_unit(content)})"
    if measure == "connectivity":
        x_label = f"Mean change of its connections ({summary.unit})"
    subject = (
        f"The regions that change most, the largest first, {finding.title} "
        f"({sample_in_words(summary.changes.directions[finding.direction])})."
    )
    rows = rows[rows.measure == measure].iloc[top]
    return intervals_panel(capitalised(finding.title), subject, rows, labels, x_label)


def _network_means_panel(content: Content, finding: Finding) -> Panel | None:
    rows = rows_of(content.summary.networks, finding.direction).dropna(subset="effect")
    if rows.empty:
        return None
    largest = rows.effect.abs().nlargest(MOST_ROWS).index
    rows = rows.loc[largest].sort_values("effect", ascending=False)
    subject = f"The mean change in each network's regions, {finding.title}."
    labels = [[name] for name in rows.network_a]
    x_label = f"Change in activation ({activation_unit(content)})"
    return intervals_panel(capitalised(finding.title), subject, rows, labels, x_label)


def _simpler_maps_panel(table: pd.DataFrame) -> Panel:
    """A row of regions for each map, coloured from that map's least value to its greatest."""
    maps = table.drop(columns="region").astype(float)
    scaled = (maps - maps.min()) / (maps.max() - maps.min())
    scale = ScalarMappable(Normalize(0, 1), "Purples")
    names = [name.replace("_", " ") for name in maps]

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, "From each map's least value to its greatest")
        cells = draw_row_labels(above_axis(box, len(names)), [[name] for name in names])
        axes = axes_of_rows(cells, len(names), "Region, in the data's order")
        extent = (0.5, len(maps) + 0.5, len(names) - 0.5, -0.5)
        picture = scale.to_rgba(scaled.T.to_numpy())
        axes.imshow(picture, extent=extent, aspect="auto", interpolation="nearest")

    caption = (
        "The size of the edit in each region, beside simpler maps. Each row has its own scale."
    )
    alt = f"A row of regions for each map: {listed(names)}."
    return Panel("The edit beside simpler maps", caption, alt, draw)
