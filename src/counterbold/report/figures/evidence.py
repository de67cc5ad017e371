"""Panels beside the map: the factors, the time since onset, a simpler map, the model's output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import stdtrit

from counterbold.data.brain.places import places_in_words
from counterbold.data.factors import phrase_for
from counterbold.report.content import Content
from counterbold.report.directions import rows_of
from counterbold.report.figures.axes import (
    above_axis,
    axes_of_rows,
    dot,
    draw_row_labels,
    plot_axes,
)
from counterbold.report.figures.panel import (
    SIGNIFICANT,
    THRESHOLD,
    Panel,
)
from counterbold.report.layout import Box, Key, number
from counterbold.report.style import (
    BLUE,
    GREY,
    INK,
    MUTED,
    PALE,
    PURPLE,
    RED,
    fitted,
    font_size,
    line_height,
    text_width,
    wrapped,
)
from counterbold.report.text.finding import Finding, label_in_words
from counterbold.report.text.onsets import main_event, onset_sentence

MOST_FACTORS = 4
LEAST_SHARE = 0.005  # of a factor, below which it would read 0%
NAMED_AREAS = 5
MOST_OUTPUT_ROWS = 8
MOST_VECTOR_DOTS = 500
MOST_PEOPLE_DOTS = 100  # in one row
CURVES = {
    "raised": ("most raised regions", RED),
    "lowered": ("most lowered regions", BLUE),
    "magnitude": ("size of the change", PURPLE),
}
BAND = {"color": PALE, "linewidth": 6}  # a legend's symbol


def factors_panel(content: Content, finding: Finding) -> Panel | None:
    """The leading factors before and after the edit, against the target's range."""
    rows = rows_of(content.summary.factors, finding.direction)
    rows = rows[(rows.spread > 0) & (rows.cohort_share >= LEAST_SHARE)].head(MOST_FACTORS)
    if rows.empty:
        return None
    before, after = ((rows[when] - rows.typical) / rows.spread for when in ("value", "after"))
    labels = [_factor_labels(row, content) for row in rows.itertuples()]
    shares = [f"{share:.0%}" for share in rows.cohort_share]

    def draw(box: Box) -> None:
        keys: list[Key] = [("before", dot(INK, False)), ("after", dot(INK))]
        box = above_axis(box.legend([*keys, ("target's mean ± 1 SD", BAND)]))
        words, plot = box.columns([3, 2], font_size())
        share_width = text_width("100% ")
        for choices, share, row in zip(labels, shares, words.rows([1] * len(rows)), strict=True):
            n_lines = int(np.clip(row.height / line_height() - 0.3, 1, 4))
            row.write(row.left + share_width - 2, row.centre[1], [share], ha="right", color=MUTED)
            for label in choices:
                lines = wrapped(label, row.width - share_width - 2, n_lines)
                if "…" not in lines[-1]:
                    break
            row.write(row.left + share_width + 2, row.centre[1], lines)
        axes = axes_of_rows(plot, len(rows), "SD from the target's mean")
        axes.axvspan(-1, 1, color=PALE, linewidth=0)
        axes.axvline(0, color="white", linewidth=0.8)
        for position, (start, end) in enumerate(zip(before, after, strict=True)):
            axes.plot([start, end], [position] * 2, color=INK)
            axes.plot(start, position, **dot(INK, False))
            axes.plot(end, position, **dot(INK))
        axes.margins(x=0.1)

    caption = (
        f"The factors with the largest shares (per cent) in the change of the model's output, "
        f"{finding.title}. A factor is a set of regions that vary together in one feature. Dots "
        "are its mean before (open) and after the edit (filled), in the people in whom it moved "
        f"this way (n = {', '.join(map(str, rows.n_people))}, from the top); the band is the "
        "target's mean ± 1 standard deviation. Factors are not tested."
    )
    alt = (
        f"The leading factor, {labels[0][0]}, moves from {number(before.iloc[0])} to "
        f"{number(after.iloc[0])} standard deviations from the target's mean."
    )
    return Panel(f"Factors, {finding.title}", caption, alt, draw, width=1.3)


def _factor_labels(row: pd.Series, content: Content) -> list[str]:
    """Describe a factor, with ever fewer of its areas."""
    phrase, summary = phrase_for(row.feature), content.summary
    if row.is_group:
        return [f"likeness to the target in {phrase} many regions"]
    if not row.regions:
        return [row.description]
    if len(row.regions) == 2:
        return [row.description, f"{phrase} {places_in_words(row.regions, summary.anatomy, 1)}"]
    counts = range(NAMED_AREAS, 0, -1)
    return [f"{phrase} {places_in_words(row.regions, summary.anatomy, n)}" for n in counts]


def onsets_panel(content: Content, finding: Finding) -> Panel | None:
    """The edit by seconds since its main event began; None if the model ignores time."""
    summary, direction = content.summary, finding.direction
    event = main_event(summary, direction)
    if event is None or summary.ignores_time:
        return None
    rows = rows_of(summary.onsets, direction)
    rows = rows[rows.event == event]
    significant = rows.seconds[rows.significant]
    if is_signed := (rows.measure != "magnitude").any():
        rows = rows[rows.measure != "magnitude"]
    marks = summary.onset_marks.set_index("event").loc[event]

    def draw(box: Box) -> None:
        curves = dict(list(rows.groupby("measure", sort=False)))
        keys: list[Key] = [(CURVES[name][0], {"color": CURVES[name][1]}) for name in curves]
        keys.append((event, BAND if marks.end > 0 else {"color": MUTED, "linestyle": ":"}))
        tick: dict[str, Any] = {"marker": "s", "linestyle": "", "color": INK, "markersize": 2}
        if len(significant):
            keys.append((THRESHOLD, tick))
        y_label = (
            f"Mean change ({content.activation_unit})" if is_signed else "Size of the change (SD)"
        )
        axes = plot_axes(box.legend(keys), "Time since onset (s)", y_label)
        axes.axvspan(0, marks.end, color=PALE, linewidth=0)
        axes.axvline(0, color=MUTED, linewidth=0.7, linestyle=":")
        axes.axhline(0, color=MUTED, linewidth=0.5)
        for name, curve in curves.items():
            colour = CURVES[name][1]
            axes.fill_between(curve.seconds, curve.ci_low, curve.ci_high, fc=colour, alpha=0.22)
            marker = "." if len(curve) < 20 else ""
            axes.plot(curve.seconds, curve.effect, color=colour, marker=marker, markersize=3)
        axes.margins(y=0.12)
        along_top = axes.get_xaxis_transform()
        axes.plot(significant, np.full(len(significant), 0.97), transform=along_top, **tick)

    sentence = onset_sentence(summary, direction, event) or ""
    caption = f"The edit by time since the onset of {event} (grey), with the haemodynamic delay."
    if is_signed:
        caption += (
            " Curves average the regions that the edits raise most (red) or lower most (blue)."
        )
    if rows.ci_low.notna().any():
        caption += f" Bands are 95% confidence intervals over people (n = {rows.n_people.max()})."
    if len(significant):
        caption += f" Squares mark the times at which the size of the change is {SIGNIFICANT}."
    return Panel(f"Time course, {finding.title}", caption, f"Curves over time. {sentence}", draw)


def comparison_panel(content: Content, finding: Finding) -> Panel | None:
    """The edit against the group difference or, failing that, another simpler map."""
    comparison, direction = content.comparison, finding.direction
    correlations = comparison.correlations(direction) if comparison else {}
    key = next((key for key in ("difference", "haufe", "weights") if key in correlations), None)
    if comparison is None or key is None:
        return None
    maps = comparison.maps(direction)
    simpler, edit = maps[key], maps["edit"]
    if comparison.measure == "connectivity":
        noun, unit = "connection", content.summary.unit
        rows = rows_of(content.summary.connections, direction)
    else:
        noun = "voxel or vertex" if content.summary.anatomy.is_dense else "region"
        unit = content.activation_unit
        rows = rows_of(content.summary.regions, direction).query("measure == 'activation'")
    is_significant = rows.significant.to_numpy(bool)
    name, r = comparison.names[key], f"r = {correlations[key]:z.2f}".replace("-", "−")

    def draw(box: Box) -> None:
        x_label = f"{name} ({comparison.units[key]})"
        axes = plot_axes(box, x_label, f"Mean edit ({unit})")
        axes.axhline(0, color=PALE, linewidth=0.6)
        axes.axvline(0, color=PALE, linewidth=0.6)
        is_dense = len(edit) > MOST_VECTOR_DOTS
        is_rise = edit > 0
        for is_drawn, colour, size in (
            (~is_significant, GREY, 1 if is_dense else 2.5),
            (is_significant & is_rise, RED, 3),
            (is_significant & ~is_rise, BLUE, 3),
        ):
            style: dict[str, Any] = {"color": colour, "markersize": size, "markeredgewidth": 0}
            is_many = is_drawn.sum() > MOST_VECTOR_DOTS
            axes.plot(simpler[is_drawn], edit[is_drawn], "o", rasterized=is_many, **style)
        axes.text(0.04, 0.98, r, va="top", transform=axes.transAxes)

    in_prose = name if key == "haufe" else f"the {name.lower()}"
    caption = (
        f"The mean edit against {in_prose}, {finding.title}, with a dot for each {noun} "
        f"(Pearson's {r}). {name}: {_uncapitalised(comparison.definitions[key])}"
    )
    if is_significant.any():
        caption += " Coloured dots are the edit's significant changes."
    alt = f"Scatter plot of the mean edit against {in_prose}: {r}."
    return Panel(f"Edit and {in_prose.removeprefix('the ')}, {finding.title}", caption, alt, draw)


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]


def output_panel(content: Content, findings: Sequence[Finding]) -> Panel | None:
    """The model's output for each target, before and after the edits, flipped or not."""
    is_regressor = not isinstance(content.result[0].target, str)
    edited = [e for e in content.result if e.is_edited]
    by_target = {}
    for finding in findings[:MOST_OUTPUT_ROWS]:
        scans = [e for e in edited if e.direction[1] == finding.target]
        outputs = [
            (e.predicted, e.predicted_after)
            if is_regressor
            else (e.probability_before, e.probability_after)
            for e in scans
        ]
        table = pd.DataFrame(outputs, [e.participant for e in scans], ["before", "after"], float)
        people = table.dropna().groupby(level=0).mean()
        if len(people) >= content.summary.changes.fewest_people:
            by_target[finding.target] = people
    if not by_target:
        return None
    x_label = "Probability of the target class"
    if is_regressor:
        units = f" ({content.label_units})" if content.label_units else ""
        x_label = f"Predicted {label_in_words(content)}{units}"

    def draw(box: Box) -> None:
        keys: list[Key] = [("before", dot(INK, False)), ("after", dot(INK))]
        if not content.group_only:
            keys.append(("a person", {"color": GREY, "linewidth": 0.5}))
        box = above_axis(box.legend(keys))
        box = draw_row_labels(box, [[f"to {target}"] for target in by_target], 0.35)
        axes = axes_of_rows(box, len(by_target), fitted(x_label, 1.4 * box.width))
        for position, people in enumerate(by_target.values()):
            if not content.group_only:
                _draw_people(axes, position, people)
            _draw_means(axes, position, people)
        if not is_regressor:
            axes.set(xlim=(-0.04, 1.04), xticks=[0, 0.5, 1])

    counts = ", ".join(str(len(people)) for people in by_target.values())
    caption = (
        "The model's output before (open) and after the edit (filled), in all edited scans, "
        f"whether or not they reached the target. Dots are means over people (n = {counts})"
    )
    if any(len(people) > 1 for people in by_target.values()):
        caption += ", with 95% confidence intervals"
    if not content.group_only:
        caption += f"; thin lines are single people, at most {MOST_PEOPLE_DOTS} in a row"
    moves = [
        f"to {target}, from {number(people.before.mean())} to {number(people.after.mean())}"
        for target, people in by_target.items()
    ]
    return Panel("Model's output", caption + ".", f"{x_label}: {'; '.join(moves)}.", draw)


def _draw_people(axes: Axes, position: int, people: pd.DataFrame) -> None:
    """A line from before to after for each person, stacked in the order of their start."""
    ordered = people.sort_values("before")
    n_lines = min(len(ordered), MOST_PEOPLE_DOTS)
    ends = ordered.iloc[np.linspace(0, len(ordered) - 1, n_lines).round().astype(int)]
    heights = position + np.linspace(-0.42, 0.42, n_lines + 2)[1:-1]
    axes.hlines(heights, ends.before, ends.after, GREY, linewidth=0.4, alpha=0.7, zorder=1)


def _draw_means(axes: Axes, position: int, people: pd.DataFrame) -> None:
    means = people.mean()
    margins = stdtrit(len(people) - 1, 0.975) * people.sem()
    axes.hlines([position] * 2, means - margins, means + margins, INK, linewidth=1)
    axes.plot(means.before, position, **dot(INK, False))
    axes.plot(means.after, position, **dot(INK))
