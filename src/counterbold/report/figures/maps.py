"""Panels of a thresholded map: on a brain, as a circle of regions, or small for each target."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from counterbold.report.brains.glass import GlassPane
from counterbold.report.brains.panes import Overlay, Pane, draw_panes
from counterbold.report.brains.surface import SurfacePane
from counterbold.report.figures.circle import draw_circle
from counterbold.report.figures.labels import (
    MOST_LABELS,
    distinct_labels,
    labels_of,
    with_second_area,
)
from counterbold.report.figures.panel import SIGNIFICANT, THRESHOLD, Panel, sample_in_words
from counterbold.report.figures.thresholding import ThresholdedMap
from counterbold.report.layout import Box
from counterbold.report.style import MUTED, PURPLE, font_size, line_height, sign_colours, wrapped

GREY_LABELS = 2
MOST_NODES = 20  # on a circle
MOST_TARGETS = 8
MOST_IN_ONE_ROW = 3


def brain_panel(shown: ThresholdedMap) -> Panel | None:
    """The map on a brain, with its leading places labelled; None without a brain to draw on."""
    if not shown.panes:
        return None
    summary, overlay = shown.content.summary, shown.overlay
    grey = distinct_labels(overlay.grey, summary, GREY_LABELS)
    if len(grey) < GREY_LABELS:
        grey = with_second_area(grey, summary)
    is_drawn = overlay.heights > 0
    is_drawn[[end for line in overlay.lines for end in (line.first, line.second)]] = True
    drawn = [element for element in shown.leading if is_drawn[element]]
    labels = distinct_labels(drawn, summary, MOST_LABELS - len(grey)) | grey
    caption = f"{shown.caption} {views_in_words(shown.panes)}"
    if overlay.lines and isinstance(shown.panes[0], GlassPane):
        lines = _leading_connections(len(shown.coloured_lines))
        caption += f" Dots are the centres of regions, and coloured lines the {lines}."

    def draw(box: Box) -> None:
        box = box.colour_bar(overlay.scale, shown.bar_label, shown.notes)
        draw_panes(box, shown.panes, overlay, {} if shown.content.brains.is_image else labels)

    return Panel(shown.title, caption, shown.alt("Brain map", labels), draw, width=1.3)


def views_in_words(panes: Sequence[Pane]) -> str:
    """Say, for a caption, what kind of picture the panes are."""
    if isinstance(panes[0], SurfacePane):
        return "The cortex is shown as a surface. L, left; R, right."
    if isinstance(panes[0], GlassPane):
        return "The glass brain is seen from the left (L), the right (R), behind and above."
    return "The data are on their own grid, with the largest value along each line of sight."


def _leading_connections(count: int) -> str:
    return "leading connection" if count == 1 else f"{count} leading connections"


def circle_panel(shown: ThresholdedMap) -> Panel | None:
    """The leading connections between regions on a circle; None if there are none."""
    nodes: set[int] = set()
    lines = []
    for line in shown.overlay.lines:
        if len(nodes | {line.first, line.second}) <= MOST_NODES:
            nodes |= {line.first, line.second}
            lines.append(line)
    if not lines:
        return None
    labels = dict(zip(sorted(nodes), labels_of(sorted(nodes), shown.content.summary), strict=True))

    def draw(box: Box) -> None:
        box = box.colour_bar(shown.overlay.scale, shown.bar_label, shown.notes)
        draw_circle(box, replace(shown.overlay, lines=lines), labels)

    caption = (
        f"{shown.caption} Dots are regions, and curves the {_leading_connections(len(lines))}."
    )
    if not (shown.overlay.heights[list(nodes)] > 0).all():
        caption += " An open dot is a region that is shown only as the end of a connection."
    leading = {element: labels[element] for element in shown.leading if element in nodes}
    return Panel(shown.title, caption, shown.alt("Circle of connections", leading), draw)


def comparable(maps: Sequence[ThresholdedMap]) -> tuple[list[ThresholdedMap], str]:
    """Choose the first few targets that can share a colour bar, and say if that is not all."""
    if maps[0].is_of_coupling:
        maps = [shown.of_coupling() for shown in maps]
    drawn = [m for m in maps if m.finding.measure == maps[0].finding.measure][:MOST_TARGETS]
    return drawn, f" {len(drawn)} of {len(maps)} classes." if len(drawn) < len(maps) else ""


def leads_in_words(maps: Sequence[ThresholdedMap]) -> str:
    """Say where each target's map is led, for those who cannot see it."""
    leads = [f"towards {m.finding.target}, {m.places_by_sign(_leader(m))}" for m in maps]
    return f"The edit, {'; '.join(leads)}."


def targets_panel(maps: Sequence[ThresholdedMap]) -> Panel | None:
    """A small map for each target, with its leading place; None without a brain to draw on."""
    first = maps[0]
    if not first.panes:
        return None
    drawn, left_out = comparable(maps)
    # Beside significant maps, the largest changes of the others would pass for findings.
    coloured = [m for m in drawn if m.is_significant == first.is_significant]
    scale = first.scale_to(max(m.overlay.scale.get_clim()[1] for m in coloured))
    note, threshold = first.notes[0], first.threshold
    if first.is_significant:
        note = f"Colour: {THRESHOLD}."
        threshold = f"Coloured changes are {SIGNIFICANT} for at least one source class."

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, first.bar_label, [f"{note} Left is left.{left_out}"])
        n_rows = 1 if len(drawn) <= MOST_IN_ONE_ROW else 2
        n_columns = math.ceil(len(drawn) / n_rows)
        cells = [c for row in box.rows([1] * n_rows, 5) for c in row.columns([1] * n_columns, 5)]
        leads = [
            _leading_place(m) if m in coloured else ("nothing significant", MUTED) for m in drawn
        ]
        n_lines = max(len(wrapped(words, cells[0].width, 2)) for words, _ in leads)
        for shown, (words, colour), cell in zip(drawn, leads, cells, strict=False):
            cell = cell.heading(shown.finding.target, bold=True, ha="center")
            cell, strip = cell.split_bottom(n_lines * line_height())
            strip.heading(words, 2, ha="center", color=colour)
            overlay = Overlay(np.full(len(shown.finding.effect), np.nan), scale)
            if shown in coloured:
                lines = [line for line in shown.overlay.lines if not line.is_dashed]
                overlay = Overlay(shown.overlay.values, scale, lines=lines)
            is_cramped = cell.width < 12 * font_size()
            spare = 1 if is_cramped else 0.1 * cell.width
            draw_panes(cell.inset(left=spare, right=spare), first.panes, overlay)

    samples = [f"{m.finding.target}, {sample_in_words(m.pool.explanations)}" for m in drawn]
    caption = (
        f"Mean counterfactual edit towards each class, from all the others ({'; '.join(samples)}). "
        f"{first.colours} {threshold} Below each map is its largest rise, or else fall. "
        f"{views_in_words(first.panes)}"
    )
    alt = f"A brain map for each target class. {leads_in_words(coloured)} {note}"
    return Panel(f"{first.heading}, towards each class", caption, alt, draw)


def _leader(shown: ThresholdedMap) -> dict[int, str]:
    return distinct_labels(shown.rises_first[:2], shown.content.summary, most=1)


def _leading_place(shown: ThresholdedMap) -> tuple[str, str]:
    """Its label with an arrow, and its colour."""
    if not shown.leading:
        return "no change", MUTED
    ((element, label),) = _leader(shown).items()
    effect = shown.finding.effect[element]
    if not shown.is_signed:
        return label, PURPLE
    return f"{'↓' if effect < 0 else '↑'} {label}", sign_colours([effect])[0]
