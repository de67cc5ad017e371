"""A sentence on when, after a task's events begin, the edits are largest."""

import numpy as np
import pandas as pd

from counterbold.stats.changes import Direction
from counterbold.stats.onsets import SIGNS
from counterbold.stats.summary import Summary

FLAT_SHARE = 2 / 3  # of its peak; a curve that stays above it is flat
ORDER_IS_IGNORED = (
    "The model ignores the order of the frames, so the timing of the edit does not show when its "
    "evidence lies."
)


def main_event(summary: Summary, direction: Direction) -> str | None:
    """Choose the event that says most about a direction; None if it has none.

    Of blocks, that is the commonest one. In whole runs, it is the one that the edit follows most.
    """
    rows = _rows_of(summary, direction)
    if rows.empty:
        return None
    flipped = summary.changes.directions[direction]
    events = pd.Series([e.cut_from.label for e in flipped if e.cut_from], dtype=object)
    blocks = events[events.isin(rows.event)]
    if len(blocks):
        return str(blocks.mode()[0])
    return str(max(rows.groupby("event"), key=lambda group: np.ptp(_curve(group[1]).effect))[0])


def onset_sentence(summary: Summary, direction: Direction, event: str | None = None) -> str | None:
    """Say when a direction's edit is largest, or that it is flat; None if it has no events.

    event: the default is the `main_event`.
    """
    rows = _rows_of(summary, direction)
    event = event or main_event(summary, direction)
    rows = rows[rows.event == event]
    if rows.empty:
        return None
    if summary.ignores_time:
        return ORDER_IS_IGNORED
    curve = _curve(rows)
    peak_position = int(curve.effect.to_numpy().argmax())
    peak, trough = curve.iloc[peak_position], curve.iloc[curve.effect.to_numpy().argmin()]
    whole = f"{_span(curve.seconds.iloc[0], curve.seconds.iloc[-1])} the onset of {event}"
    if trough.effect >= FLAT_SHARE * peak.effect:
        return f"The edit is about equally large {whole}."
    if trough.ci_high >= peak.ci_low:
        return f"No time stands out {whole}: the edit's 95% intervals overlap throughout."
    sentence = f"The edit is largest {_time(peak.seconds)} the onset of {event}"
    first, last = _above_half(curve, peak_position)
    if first == last:
        return f"{sentence}."
    return f"{sentence}, and at least half as large {_span(first, last)} it."


def _rows_of(summary: Summary, direction: Direction) -> pd.DataFrame:
    table = summary.onsets
    return table[(table.source == direction[0]) & (table.target == direction[1])]


def _curve(rows: pd.DataFrame) -> pd.DataFrame:
    """Of one event's rows, the larger signed curve, turned upwards, where most people have it.

    Noise that differs between people cancels in a signed curve, as it does not in the magnitude.
    """
    signed = rows[rows.measure.isin(list(SIGNS))]
    measure = "magnitude"
    if len(signed):
        measure = signed.measure[(signed.effect * signed.measure.map(SIGNS)).idxmax()]
    curve = rows[rows.measure == measure]
    curve = curve[curve.n_people >= curve.n_people.max() / 2]
    if measure == "lowered":
        return curve.assign(effect=-curve.effect, ci_low=-curve.ci_high, ci_high=-curve.ci_low)
    return curve


def _above_half(curve: pd.DataFrame, peak_position: int) -> tuple[float, float]:
    """The first and last seconds of the stretch around the peak that reaches half of it."""
    is_low = (curve.effect < curve.effect.iloc[peak_position] / 2).to_numpy()
    stretch = is_low.cumsum()
    seconds = curve.seconds[(stretch == stretch[peak_position]) & ~is_low]
    return seconds.min(), seconds.max()


def _time(seconds: float) -> str:
    """Such as "6 s after", which "the onset" then follows."""
    rounded = round(seconds, 1)
    if rounded == 0:
        return "at"
    return f"{abs(rounded):g} s {'after' if rounded > 0 else 'before'}"


def _span(first: float, last: float) -> str:
    """Such as "from 6 to 14 s after", which "the onset" then follows."""
    first, last = round(first, 1) + 0.0, round(last, 1) + 0.0  # adding 0 turns -0 into 0
    if first >= 0:
        return f"from {first:g} to {last:g} s after"
    if last <= 0:
        return f"from {-first:g} to {abs(last):g} s before"
    return f"from {-first:g} s before to {last:g} s after"
