"""The charts of when one direction's edits fall: after a task's events, or else in the scan."""

import numpy as np
import pandas as pd

from counterbold.errors import counted
from counterbold.report.content import Content
from counterbold.report.directions import rows_of
from counterbold.report.figures.labels import labels_of
from counterbold.report.page.charts import Chart, Spec, is_tested, largest, means_in_words
from counterbold.report.page.packing import numbers
from counterbold.report.page.tables import Column, Table, estimate_column, significance_columns
from counterbold.report.page.view import View
from counterbold.report.text.onsets import main_event, onset_sentence
from counterbold.stats.summary import Direction

MOST_EVENTS = 4
DRAWN_REGIONS = 15
CURVES = {  # by measure: its name and its colour
    "magnitude": ("Size of the edit, in each scan's own SD", "significant"),
    "raised": ("Regions that are raised most", "rise"),
    "lowered": ("Regions that are lowered most", "fall"),
}


def add_timing(view: View, content: Content, direction: Direction) -> None:
    """Give the view its `time_sentences`, a table, and charts whose names begin with "time"."""
    summary = content.summary
    view.words["time_sentences"] = []
    if not summary.features.kind.has_time:
        return
    if event := main_event(summary, direction):
        _add_onsets(view, content, direction, event)
    elif not summary.ignores_time:
        _add_frames(view, content, direction)


def _add_onsets(view: View, content: Content, direction: Direction, leading_event: str) -> None:
    summary = content.summary
    rows = rows_of(summary.onsets, direction)
    marks = summary.onset_marks.set_index("event")
    events = [leading_event]
    if not marks.is_block[leading_event]:
        events = list(dict.fromkeys([leading_event, *rows.event]))[:MOST_EVENTS]
    sentences = [onset_sentence(summary, direction, event) or "" for event in events]
    view.words["time_sentences"] = list(dict.fromkeys(sentences))
    for number, (event, sentence) in enumerate(zip(events, sentences, strict=True), 1):
        spec = {
            "x_title": f"Seconds since the onset of {event}",
            "marks": [
                {"label": "Onset", "start": 0},
                {"label": f"Duration of {event}", "start": 0, "end": float(marks.end[event])},
            ],
        }
        chart = _curves_chart(content, rows[rows.event == event], "seconds", spec, sentence)
        view.add(**{f"time_{number}": chart})
    by_second = summary.onset_map(*direction, leading_event)
    seconds = by_second.columns.to_numpy(float)
    x_title = f"Seconds since the onset of {leading_event}"
    view.add(time_map=_regions_by_time(content, by_second.to_numpy(float), seconds, x_title))
    view.add(time=_time_table(rows, [Column("Event", rows.event, "text")]))


def _add_frames(view: View, content: Content, direction: Direction) -> None:
    summary = content.summary
    rows = rows_of(summary.time, direction)
    rows = rows[rows.measure == "magnitude"]
    if rows.empty:
        return
    sentence = (
        "These scans have no onsets of events, so time is counted from each scan's start. That "
        "means something only if they share a stimulus."
    )
    if n_significant := int(rows.significant.sum()):
        sentence += f" {counted(n_significant, 'frame is', 'frames are')} significant."
    elif is_tested(rows):
        sentence += " No frame is significant."
    view.words["time_sentences"] = [sentence]
    clock, x_title = "frame", "Frames since the start of the scan"
    if rows.seconds.notna().all():
        clock, x_title = "seconds", "Seconds since the start of the scan"
    view.add(time_1=_curves_chart(content, rows, clock, {"x_title": x_title}, sentence))
    change = summary.changes.mean(direction, "pattern").effect.reshape(-1, len(summary.names))
    times = rows[clock].to_numpy(float)
    view.add(time_map=_regions_by_time(content, change[rows.frame].T, times, x_title))
    view.add(time=_time_table(rows, [Column("Frame", rows.frame)]))


def _curves_chart(
    content: Content, rows: pd.DataFrame, clock: str, spec: Spec, sentence: str
) -> Chart:
    """clock: the column of the times."""
    curves = [
        {
            "name": CURVES[measure][0],
            "colour": CURVES[measure][1],
            "x": numbers(points[clock], 5),
            "y": numbers(points.effect),
            "low": numbers(points.ci_low),
            "high": numbers(points.ci_high),
            "significant": points.significant.tolist(),
        }
        for measure, points in rows.groupby("measure", sort=False)
    ]
    spec |= {"kind": "curves", "curves": curves, "y_title": f"Change ({content.activation_unit})"}
    caption = means_in_words(rows, "bands")
    if is_tested(rows):
        caption += " A dot marks a significant time."
    if "marks" in spec:
        caption += " The haemodynamic response follows an event by about five seconds."
    return Chart("When the edits fall", caption, f"The edits over time. {sentence}", spec)


def _regions_by_time(
    content: Content, change: np.ndarray, times: np.ndarray, x_title: str
) -> Chart | None:
    """change: (regions, times)."""
    sizes = np.sqrt(np.square(np.nan_to_num(change)).mean(1))
    top = largest(sizes, DRAWN_REGIONS)
    title = f"Mean change ({content.activation_unit})"
    step = float(np.median(np.diff(times))) if len(times) > 1 else 1.0
    spec = heatmap_over_time(content, change[top], top, times[0], step)
    spec |= {"x_title": x_title, "bar_title": title, "is_signed": True}
    (label,) = labels_of(top[:1], content.summary)
    summary = f"{title} by region and time. It is largest in {label}."
    return Chart("By region and time", "The regions that change most, from the top.", summary, spec)


def heatmap_over_time(
    content: Content, values: np.ndarray, regions: np.ndarray, start: float, step: float
) -> Spec:
    """Pack (regions, times), for the regions at these positions."""
    return {
        "kind": "heatmap",
        "rows": [content.labels[region] for region in regions],
        "elements": regions.tolist(),
        "values": numbers(values, digits=2),
        "start": float(start),
        "step": step,
    }


def _time_table(rows: pd.DataFrame, first_columns: list[Column]) -> Table:
    columns = [
        *first_columns,
        Column("Seconds", rows.seconds),
        Column("Curve", [CURVES[measure][0] for measure in rows.measure], "text"),
        estimate_column("Change", rows),
        Column("People", rows.n_people),
        *significance_columns(rows),
    ]
    return Table("Times", columns)
