"""Whether two series, each (frames, regions), were made from one acquisition."""

import numpy as np

PROBES = 40  # frames that are looked for in the longer series
IN_ORDER = 0.8  # the share of them that must be found in order; chance gives a half


def are_one_run(first: np.ndarray, second: np.ndarray) -> bool:
    """However each was denoised, and whichever frames were scrubbed or trimmed from one."""
    short, long = sorted((first, second), key=len)
    if short.shape[1:] != long.shape[1:] or len(short) < 2:
        return False
    if len(short) == len(long):
        return _steps_agree(np.diff(short, axis=0), np.diff(long, axis=0))
    probes = np.unique(np.linspace(0, len(short) - 2, PROBES).astype(int))
    likeness = _patterns(short)[probes] @ _patterns(long)[:-1].T
    nearest = likeness.argmax(1)
    if len(probes) < 2 or np.mean(np.diff(nearest) > 0) < IN_ORDER:
        return False
    return _steps_agree(short[probes + 1] - short[probes], long[nearest + 1] - long[nearest])


def _patterns(x: np.ndarray) -> np.ndarray:
    """Each region z-scored, and then each frame of length 1. Gaps are 0."""
    measured = np.isfinite(x)
    mean = x.sum(0, where=measured) / measured.sum(0).clip(min=1)
    centred = np.where(measured, x - mean, 0)
    return _unit_length(_unit_length(centred, axis=0), axis=1)


def _unit_length(x: np.ndarray, axis: int) -> np.ndarray:
    length = np.linalg.norm(x, axis=axis, keepdims=True)
    return x / np.where(length > 0, length, 1)


def _steps_agree(steps: np.ndarray, other_steps: np.ndarray) -> bool:
    """By the signs of the steps between frames, which drift and spikes hardly affect."""
    agreement = np.nan_to_num(np.sign(steps) * np.sign(other_steps))
    frames = agreement.any(1).sum()
    # 0.4 is a correlation of 0.6. Chance gives 0 ± 1/√frames, even if all regions move as one.
    return bool(frames and agreement[agreement != 0].mean() > max(0.4, 4 / np.sqrt(frames)))
