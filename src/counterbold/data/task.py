"""A scan's events, and the response that they are expected to evoke."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

BASELINE = re.compile(r"rest(ing)?|fix(ation)?|baseline|null|iti", re.IGNORECASE)
Contrast = tuple[tuple[str, float], ...]  # conditions and their weights


class Event(NamedTuple):
    label: str
    onset: float  # seconds from the scan's first frame
    duration: float


def response(event: Event, seconds: np.ndarray) -> np.ndarray:
    """The double-gamma response, which levels off at 1. An instant counts as a second."""
    from scipy.special import gammainc

    def step(t: np.ndarray) -> np.ndarray:
        return 1.2 * gammainc(6, t.clip(0)) - 0.2 * gammainc(16, t.clip(0))

    return step(seconds - event.onset) - step(seconds - event.onset - (event.duration or 1.0))


@lru_cache(maxsize=256)
def regressor(events: tuple[Event, ...], contrast: Contrast, tr: float, frames: int) -> np.ndarray:
    weights, seconds = dict(contrast), tr * np.arange(frames)
    responses = (weights[e.label] * response(e, seconds) for e in events if e.label in weights)
    return sum(responses, np.zeros(frames))


def default_contrast(designs: Iterable[tuple[Event, ...]]) -> Contrast:
    """All conditions against the baseline or, if they leave none, the first against the others."""
    active = [[e for e in events if not BASELINE.fullmatch(e.label)] for events in set(designs)]
    names = sorted({event.label for events in active for event in events})
    if names[1:] and all(_leave_no_gap(events) for events in active if events):
        return ((names[0], 1.0), *((name, -1 / (len(names) - 1)) for name in names[1:]))
    return tuple((name, 1.0) for name in names)


def _leave_no_gap(events: list[Event]) -> bool:
    span = max(e.onset + e.duration for e in events) - min(e.onset for e in events)
    return len(events) > 1 and sum(e.duration for e in events) > 0.9 * span
