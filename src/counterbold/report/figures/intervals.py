"""Panels of the leading regions, connections or networks, row by row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from counterbold.data.brain.places import far_apart
from counterbold.report.content import Content
from counterbold.report.directions import rows_of, signed_measure
from counterbold.report.figures.axes import (
    Label,
    above_axis,
    axes_of_rows,
    dot,
    draw_grid,
    draw_row_labels,
    mark_cells,
)
from counterbold.report.figures.labels import labels_of
from counterbold.report.figures.maps import GREY_LABELS, comparable, leads_in_words
from counterbold.report.figures.panel import (
    SIGNIFICANT,
    THRESHOLD,
    Panel,
    sample_in_words,
)
from counterbold.report.figures.thresholding import ThresholdedMap
from counterbold.report.layout import Box, Key, number
from counterbold.report.style import (
    INK,
    MUTED,
    PALE,
    PURPLE,
    font_size,
    sign_colours,
    signed_scale,
    size_scale,
)
from counterbold.report.text.finding import Finding
from counterbold.stats.summary import Direction, Summary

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
        box = above_axis(box.legend(significance_keys(rows)))
        draw_intervals(draw_row_labels(box, labels), rows, x_label, is_signed)

    values = [
        f"{' with '.join(label)}, {number(row.effect)}"
        + ("" if row.significant or pd.isna(row.p_corrected) else " (not significant)")
        for label, row in zip(labels[:4], rows.itertuples(), strict=False)
    ]
    alt = f"Dot plot. {subject} {x_label}: {'; '.join(values)}."
    return Panel(title, f"{subject} {intervals_in_words(rows)}", alt, draw)


def leading_panel(shown: ThresholdedMap) -> Panel | None:
    """The leading connections or regions of a finding's commonest direction, with intervals."""
    summary, finding = shown.content.summary, shown.finding
    if pairs := [(line.first, line.second) for line in shown.coloured_lines[:MOST_CONNECTIONS]]:
        noun = "connections"
        rows = rows_of(summary.connections, finding.direction).iloc[_edges(pairs, summary)]
        labels = [labels_of(pair, summary) for pair in pairs]
    else:
        noun = "places" if summary.anatomy.is_dense else "regions"
        rows = rows_of(summary.regions, finding.direction)
        elements = _with_runners_up(shown)
        rows = rows[rows.measure == finding.measure].iloc[elements]
        labels = [[label] for label in labels_of(elements, summary)]
    if rows.effect.isna().all():
        return None
    order = np.argsort(-rows.effect.to_numpy() * np.sign(rows.effect.sum()), kind="stable")
    sample = sample_in_words(summary.changes.directions[finding.direction])
    subject = f"The leading {noun}, {finding.title} ({sample})."
    rows, labels = rows.iloc[order], [labels[row] for row in order]
    return intervals_panel(
        f"Leading {noun}, {finding.title}", subject, rows, labels, shown.bar_label
    )


def _with_runners_up(shown: ThresholdedMap) -> list[int]:
    """The leading elements, any grey ones, and then the next largest, until the rows are full."""
    grey = list(shown.overlay.grey[:GREY_LABELS])
    elements = shown.leading[: MOST_ROWS - len(grey)] + grey
    if not shown.content.summary.anatomy.is_dense:
        sizes = np.nan_to_num(np.abs(shown.finding.effect))
        elements += np.argsort(-sizes)[: min(MOST_ROWS, np.count_nonzero(sizes))].tolist()
    return list(dict.fromkeys(elements))[:MOST_ROWS]


def _named_pairs(shown: ThresholdedMap) -> list[tuple[int, int]]:
    """The connections that the words name, the rises first, and then the other lines."""
    changes = sorted(shown.changes, key=lambda change: -change.sign)
    named = [connection for change in changes for connection in change.connections]
    return [pair[:2] for pair in (*named, *shown.coloured_lines)]


def _edges(pairs: Sequence[tuple[int, int]], summary: Summary) -> list[int]:
    """The position of each pair of regions, the lower first, among the connections."""
    return [a * (2 * len(summary.names) - a - 3) // 2 + b - 1 for a, b in pairs]


def signed_regions(content: Content, direction: Direction) -> tuple[pd.DataFrame, str]:
    """Give a direction's row for each region in the `signed_measure`, and that measure's label."""
    summary, measure = content.summary, signed_measure(content.summary)
    rows = rows_of(summary.regions, direction)
    label = f"Change in activation ({content.activation_unit})"
    if measure == "connectivity":
        label = f"Mean change of a region's connections ({summary.unit})"
    return rows[rows.measure == measure], label


def regions_panel(content: Content, finding: Finding, most: int = MOST_ROWS) -> Panel | None:
    """The regions that change most, in order, with the intervals of their signed changes."""
    summary = content.summary
    ranked = rows_of(summary.ranking, finding.direction).dropna(subset="shared").region
    if ranked.empty:
        return None
    leading = far_apart(list(ranked), summary.anatomy, most)
    top = [summary.anatomy.position_of[name] for name in leading]
    rows, x_label = signed_regions(content, finding.direction)
    simulation = content.result.simulation
    planted = simulation.planted if simulation else ()
    labels = [
        [f"{label} (planted)" if name in planted else label]
        for name, label in zip(leading, labels_of(top, summary), strict=True)
    ]
    subject = (
        f"The regions that change most, the largest first, {finding.title} "
        f"({sample_in_words(summary.changes.directions[finding.direction])})."
    )
    rows = rows.iloc[top]
    return intervals_panel(f"Most changed regions, {finding.title}", subject, rows, labels, x_label)


def network_means_panel(content: Content, finding: Finding) -> Panel | None:
    """The mean change of each network's regions, in maps; None if the atlas has no networks."""
    rows = rows_of(content.summary.networks, finding.direction).dropna(subset="effect")
    if rows.empty:
        return None
    largest = rows.effect.abs().nlargest(MOST_ROWS).index
    rows = rows.loc[largest].sort_values("effect", ascending=False)
    subject = f"The mean change in each network's regions, {finding.title}."
    labels = [[name] for name in rows.network_a]
    x_label = f"Change in activation ({content.activation_unit})"
    return intervals_panel(f"Networks, {finding.title}", subject, rows, labels, x_label)


def targets_table_panel(maps: Sequence[ThresholdedMap]) -> Panel | None:
    """The leading regions or connections of every target, in a grid with a column for each."""
    drawn, left_out = comparable(maps)
    first, summary = drawn[0], drawn[0].content.summary
    per_target = max(1, MOST_ROWS // len(drawn))
    if first.is_of_coupling:
        noun = "connections"
        pairs = list(dict.fromkeys(pair for m in drawn for pair in _named_pairs(m)[:per_target]))
        rows = _edges(pairs, summary)
        labels = [" – ".join(labels_of(pair, summary)) for pair in pairs]
        columns = [(m.pool.effect("connections"), m.pool.significant_connections) for m in drawn]
    else:
        noun = "regions"
        rows = list(dict.fromkeys(e for m in drawn for e in m.rises_first[:per_target]))
        labels = labels_of(rows, summary)
        columns = [(m.finding.effect, m.finding.significant) for m in drawn]
    if not rows:
        return None
    effects = np.column_stack([effect[rows] for effect, _ in columns])
    is_significant = np.column_stack([significant[rows] for _, significant in columns])
    scale = signed_scale(effects) if first.is_signed else size_scale(effects)
    note = f"Dot: {THRESHOLD}." if is_significant.any() else "None of these is significant."
    if not first.finding.is_tested:
        note = first.notes[0]

    def draw(box: Box) -> None:
        box = box.colour_bar(scale, first.bar_label, [note + left_out])
        cells = draw_grid(box, scale.to_rgba(effects), labels, [m.finding.target for m in drawn])
        mark_cells(box, cells[is_significant])

    sample = sample_in_words(e for m in drawn for e in m.pool.explanations)
    caption = (
        f"Mean counterfactual edit towards each class (columns), from all the others, in the "
        f"leading {noun} of each ({sample}). Colour is the {first.bar_label[0].lower()}"
        f"{first.bar_label[1:]}. "
    )
    if is_significant.any():
        caption += f"A dot marks a change that is {SIGNIFICANT} for at least one source class."
    else:
        caption += note
    alt = f"Grid of {noun} by target classes. {leads_in_words(drawn)} {note}"
    return Panel(f"Leading {noun} towards each class", caption, alt, draw, width=1.3)
