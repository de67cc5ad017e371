"""Panels of the leading regions, connections or networks, row by row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from counterbold.report.content import Content
from counterbold.report.directions import rows_of
from counterbold.report.figures.axes import (
    Label,
    above_axis,
    axes_of_rows,
    dot,
    draw_grid,
    draw_row_labels,
    mark_cells,
)
from counterbold.report.figures.maps import ThresholdedMap, comparable
from counterbold.report.figures.panel import (
    SIGNIFICANT,
    THRESHOLD,
    Panel,
    labels_of,
    sample_in_words,
)
from counterbold.report.layout import Box, Key, number
from counterbold.report.style import (
    INK,
    MUTED,
    PALE,
    PURPLE,
    font_size,
    sign_colours,
    signed_scale,
)

MOST_ROWS = 12
MOST_CONNECTIONS = 8


def significance_keys(rows: pd.DataFrame) -> list[Key]:
    """Give the legend of `draw_intervals`."""
    keys: list[Key] = []
    if rows.significant.any():
        keys.append((THRESHOLD, dot(INK)))
    if not rows.significant.all():
        words = "not significant" if rows.p_corrected.notna().any() else "not tested"
        keys.append((words, dot(INK, is_filled=False)))
    return keys


def draw_intervals(box: Box, rows: pd.DataFrame, x_label: str, is_signed: bool = True) -> None:
    """Draw a summary's rows as dots with intervals. The significant ones are filled."""
    axes = axes_of_rows(box, len(rows), x_label)
    colours = sign_colours(rows.effect) if is_signed else [PURPLE] * len(rows)
    positions = np.arange(len(rows))
    axes.axvline(0, color=MUTED, linewidth=0.5)
    axes.hlines(positions, 0, 1, PALE, lw=0.4, transform=axes.get_yaxis_transform(), zorder=0)
    axes.hlines(positions, rows.ci_low, rows.ci_high, colours, linewidth=1)
    axes.scatter(
        rows.effect,
        positions,
        s=(0.55 * font_size()) ** 2,
        facecolors=np.where(rows.significant, colours, "white"),
        edgecolors=colours,
        linewidths=0.7,
        zorder=3,
    )
    extent = np.r_[0, rows.effect, rows.ci_low, rows.ci_high]
    low, high = np.nanmin(extent), np.nanmax(extent)
    margin = 0.08 * (high - low) or 1
    axes.set_xlim(low - margin, high + margin)


def intervals_in_words(rows: pd.DataFrame) -> str:
    """Say, for a caption, what the dots and bars of `draw_intervals` are."""
    marks = "Dots are means"
    if rows.ci_low.notna().any():
        marks += ", and bars 95% confidence intervals over people"
    if rows.significant.any():
        return f"{marks}; filled dots are {SIGNIFICANT}."
    if rows.p_corrected.notna().any():
        return f"{marks}; none is {SIGNIFICANT}."
    return f"{marks}; they were not tested."


def intervals_panel(
    title: str, subject: str, rows: pd.DataFrame, labels: Sequence[Label], x_label: str
) -> Panel:
    """Make a panel of some of a summary's rows. subject: the first sentence of its caption."""
    is_signed = "measure" not in rows or (rows.measure != "magnitude").all()

    def draw(box: Box) -> None:
        box = above_axis(box.legend(significance_keys(rows)), len(rows))
        draw_intervals(draw_row_labels(box, labels), rows, x_label, is_signed)

    values = [
        f"{' with '.join(label)}, {number(row.effect)}"
        + ("" if row.significant else " (not significant)")
        for label, row in zip(labels[:4], rows.itertuples(), strict=False)
    ]
    alt = f"Dot plot. {subject} {x_label}: {'; '.join(values)}."
    return Panel(title, f"{subject} {intervals_in_words(rows)}", alt, draw)


def leading_panel(shown: ThresholdedMap) -> Panel | None:
    """The leading connections or regions of a finding's commonest direction, with intervals."""
    summary, finding = shown.content.summary, shown.finding
    if shown.overlay.lines:
        noun, n_regions = "connections", len(summary.names)
        pairs = [(line.first, line.second) for line in shown.overlay.lines[:MOST_CONNECTIONS]]
        positions = [a * (2 * n_regions - a - 3) // 2 + b - 1 for a, b in pairs]  # of the edges
        rows = rows_of(summary.connections, finding.direction).iloc[positions]
        labels = [labels_of(pair, summary) for pair in pairs]
    else:
        noun = "places" if summary.anatomy.is_dense else "regions"
        rows = rows_of(summary.regions, finding.direction)
        rows = rows[rows.measure == finding.measure].iloc[shown.leading[:MOST_ROWS]]
        labels = [[label] for label in labels_of(shown.leading[:MOST_ROWS], summary)]
    if rows.effect.isna().all():
        return None
    order = np.argsort(-rows.effect.to_numpy(), kind="stable")
    sample = sample_in_words(summary.changes.directions[finding.direction])
    subject = f"The leading {noun}, {finding.title} ({sample})."
    rows, labels = rows.iloc[order], [labels[row] for row in order]
    return intervals_panel(f"Leading {noun}", subject, rows, labels, shown.bar_label)


def targets_table_panel(maps: Sequence[ThresholdedMap], content: Content) -> Panel | None:
    """The leading regions of every target, in a grid of regions by targets."""
    drawn = comparable(maps)
    first = drawn[0]
    per_target = max(1, MOST_ROWS // len(drawn))
    elements = list(dict.fromkeys(e for m in drawn for e in m.rises_first[:per_target]))
    if not elements:
        return None
    effects = np.array([m.finding.effect[elements] for m in drawn]).T
    is_significant = np.array([m.finding.significant[elements] for m in drawn]).T
    scale = signed_scale(effects)
    if first.finding.measure == "magnitude":
        scale = first.scale_to(scale.get_clim()[1])
    labels = labels_of(elements, content.summary)
    targets = [m.finding.target for m in drawn]
    note = f"Dot: {THRESHOLD}." if is_significant.any() else first.note
    if len(drawn) < len(maps):
        note += f" {len(drawn)} of {len(maps)} classes."

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, first.bar_label, note)
        mark_cells(box, draw_grid(box, scale.to_rgba(effects), labels, targets)[is_significant])

    sample = sample_in_words(e for m in drawn for e in m.pool.explanations)
    caption = (
        f"Mean counterfactual edit towards each class (columns), from all the others, in the "
        f"leading regions of each ({sample}). "
        f"{first.colours} A dot marks a change that is {SIGNIFICANT} for at least one source class."
    )
    leads = [f"towards {m.finding.target}, {m.places_by_sign(m.rises_first[:1])}" for m in drawn]
    alt = f"Grid of regions by target classes. The edit, {'; '.join(leads)}. {note}"
    return Panel("Leading regions towards each class", caption, alt, draw)
