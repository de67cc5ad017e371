"""A sentence on when, after a task's events begin, the edits are largest."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from counterbold.data.task import BASELINE
from counterbold.report.directions import rows_of
from counterbold.stats.changes import Direction
from counterbold.stats.onsets import SIGNS
from counterbold.stats.onsets.grid import commonest_block
from counterbold.stats.significance import ALPHA
from counterbold.stats.summary import Summary

FLAT_SHARE = 2 / 3  # of its peak; a curve that stays above it is flat
UNTOUCHED_SHARE = 0.05  # likewise; below it lie frames that the model may not even read
SUBJECTS = {
    "magnitude": "The edit",
    "raised": "The rise in activity",
    "lowered": "The fall in activity",
}
ORDER_IS_IGNORED = (
    "The model ignores the order of the frames, so the timing of the edit does not show when its "
    "evidence lies."
)


def main_event(summary: Summary, direction: Direction) -> str | None:
    """Choose the event that says most about a direction; None if it has none.

    Of blocks, that is the commonest one. In whole runs, it is the one around which the edit varies
    most, and a baseline such as "fixation" only if there is no other.
    """
    by_event = rows_of(summary.onsets, direction).groupby("event")
    curves = {str(event): rows for event, rows in by_event}
    if not curves:
        return None
    block = commonest_block(summary.changes.directions[direction])
    if block in curves:
        return block
    events = [event for event in curves if not BASELINE.fullmatch(event)] or list(curves)
    return max(events, key=lambda event: np.ptp(_main_curve(curves[event]).effect))


def onset_sentence(summary: Summary, direction: Direction, event: str | None = None) -> str | None:
    """Say when a direction's edit is largest, or that it is flat; None if it has no events.

    event: the default is the `main_event`.
    """
    rows = rows_of(summary.onsets, direction)
    event = event or main_event(summary, direction)
    rows = rows[rows.event == event]
    if rows.empty:
        return None
    if summary.ignores_time:
        return ORDER_IS_IGNORED
    curve = _main_curve(rows)
    peak = curve.loc[curve.effect.idxmax()]
    subject = SUBJECTS[peak.measure]
    if rows.n_people.max() == 1:
        subject = f"In one person, {subject.lower()}"
    if _is_flat(curve):
        whole = _span(curve.seconds.min(), curve.seconds.max())
        return f"{subject} is about equally large {whole} the onset of {event}."
    touched = curve[curve.effect.abs() > UNTOUCHED_SHARE * abs(peak.effect)]
    starts_with_the_block = touched.seconds.min() == curve.seconds.min() > 0
    if starts_with_the_block and len(touched) > 1 and _is_flat(touched):
        span = _span(touched.seconds.min(), touched.seconds.max())
        return (
            f"{subject} is about equally large {span} the onset of {event}: from the blocks' first "
            "frame to the last one that the edits touch."
        )
    sentence = f"{subject} is largest {_time(peak.seconds)} the onset of {event}"
    if not _has_peak(curve):
        return f"{sentence}, but people differ too much for any time to stand out."
    first, last = _above_half(curve)
    if first == last:
        return f"{sentence}."
    return f"{sentence}, and at least half as large {_span(first, last)} the onset."


def _main_curve(rows: pd.DataFrame) -> pd.DataFrame:
    """Of one event's rows, the larger signed curve, unless only the magnitude has a clear shape.

    Noise that differs between people cancels in a signed curve, as it does not in the magnitude.
    """
    rows = rows[rows.n_people >= rows.n_people.max() / 2]
    magnitude = _curve(rows, "magnitude")
    curves = [_curve(rows, measure) for measure in SIGNS if measure in rows.measure.to_numpy()]
    signed = max(curves, key=lambda curve: curve.effect.max(), default=magnitude)
    differs_from_zero = (signed.effect > signed.margin).any()
    if not differs_from_zero and (_is_flat(magnitude) or _has_peak(magnitude)):
        return magnitude
    return signed


def _is_flat(curve: pd.DataFrame) -> bool:
    return bool(curve.effect.min() >= FLAT_SHARE * curve.effect.max())


def _has_peak(curve: pd.DataFrame) -> bool:
    """Whether the band around the curve's largest value lies above the band at some other time."""
    peak = curve.loc[curve.effect.idxmax()]
    return bool(peak.effect - peak.margin > (curve.effect + curve.margin).min())


def _curve(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """One measure's rows, with a fall turned upwards, and with a `margin`.

    That is half the width of a band that holds for all the times at once (Bonferroni), so that
    the largest of many noisy values is not called a peak. A single person's is 0.
    """
    curve = rows[rows.measure == measure]
    freedom = curve.n_people.to_numpy(float) - 1
    error = (curve.ci_high - curve.effect) / stdtrit(freedom, 0.975)
    margin = error * stdtrit(freedom, 1 - ALPHA / 2 / max(1, len(curve)))
    without_interval = 0.0 if rows.n_people.max() == 1 else np.inf
    return curve.assign(
        effect=SIGNS.get(measure, 1) * curve.effect, margin=margin.fillna(without_interval)
    )


def _above_half(curve: pd.DataFrame) -> tuple[float, float]:
    """The first and last seconds of the stretch around the peak that reaches half of it."""
    is_low = curve.effect < curve.effect.max() / 2
    stretch = is_low.cumsum()
    seconds = curve.seconds[(stretch == stretch[curve.effect.idxmax()]) & ~is_low]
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
