"""A scan's events, and the response that they are expected to evoke."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

BASELINE = re.compile(r"rest(ing)?|fix(ation)?|baseline|null|iti", re.IGNORECASE)
# The double-gamma response: the shape and the weight of its peak, and of its undershoot.
GAMMAS = ((6, 1.2), (16, -0.2))
Contrast = tuple[tuple[str, float], ...]  # conditions and their weights


class Event(NamedTuple):
    """A period of one condition of a task."""

    label: str
    onset: float  # seconds from the scan's first frame
    duration: float


def impulse_response(seconds: np.ndarray) -> np.ndarray:
    """The haemodynamic response to an impulse at time 0. Its integral is 1."""
    densities = (weight * seconds ** (shape - 1) / math.gamma(shape) for shape, weight in GAMMAS)
    return np.exp(-seconds) * sum(densities)


def response(event: Event, seconds: np.ndarray) -> np.ndarray:
    """The response to an event, which levels off at 1. An instant counts as a second."""
    from scipy.special import gammainc

    def step(t: np.ndarray) -> np.ndarray:
        return sum((weight * gammainc(shape, t.clip(0)) for shape, weight in GAMMAS), 0 * t)

    return step(seconds - event.onset) - step(seconds - event.onset - (event.duration or 1.0))


@lru_cache(maxsize=256)
def regressor(events: tuple[Event, ...], contrast: Contrast, tr: float, frames: int) -> np.ndarray:
    """Sum the events' responses, weighted by the contrast: (frames,)."""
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
