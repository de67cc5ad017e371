"""Tells from their values whether two series are versions of one run."""

import numpy as np

N_PROBES = 40  # frames of the shorter series that are looked for in the longer one
MIN_IN_ORDER = 0.8  # the share of them that must be found in order; chance gives a half


def are_one_run(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two series, each (frames, regions), come from one acquisition.

    They may have been denoised differently, and frames may have been removed from one of them.
    """
    short, long = sorted((first, second), key=len)
    if short.shape[1:] != long.shape[1:] or len(short) < 2:
        return False
    if len(short) == len(long):
        return _steps_agree(np.diff(short, axis=0), np.diff(long, axis=0))
    probes = np.unique(np.linspace(0, len(short) - 2, N_PROBES).astype(int))
    similarity = _patterns(short)[probes] @ _patterns(long)[:-1].T
    nearest = similarity.argmax(1)
    if len(probes) < 2 or np.mean(np.diff(nearest) > 0) < MIN_IN_ORDER:
        return False
    return _steps_agree(short[probes + 1] - short[probes], long[nearest + 1] - long[nearest])


def _patterns(series: np.ndarray) -> np.ndarray:
    """Z-score each region, and then scale each frame to length 1. Gaps become 0."""
    measured = np.isfinite(series)
    mean = series.sum(0, where=measured) / measured.sum(0).clip(min=1)
    centred = np.where(measured, series - mean, 0)
    return _unit_length(_unit_length(centred, axis=0), axis=1)


def _unit_length(values: np.ndarray, axis: int) -> np.ndarray:
    length = np.linalg.norm(values, axis=axis, keepdims=True)
    return values / np.where(length > 0, length, 1)


def _steps_agree(steps: np.ndarray, other_steps: np.ndarray) -> bool:
    """Compare only the signs of the steps between frames, which drift and spikes hardly affect."""
    agreement = np.nan_to_num(np.sign(steps) * np.sign(other_steps))
    n_frames = agreement.any(1).sum()
    if n_frames == 0:
        return False
    # 0.4 is a correlation of 0.6. Chance gives 0 ± 1/√frames, even if all regions move as one.
    threshold = max(0.4, 4 / np.sqrt(n_frames))
    return bool(agreement[agreement != 0].mean() > threshold)
