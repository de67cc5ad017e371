"""Numbers that stand where nothing was measured: missing-value codes, and frames of zeros."""

import numpy as np

NINES = (999, 9999, 99999, 999999)
CODES = (-99, *NINES, *(-code for code in NINES), -32768)
SMALLEST_CODE = min(map(abs, CODES))
SPARSE = 0.25  # the share of zeros from which a series holds counts or thresholded values
CHANCE_FRAMES = 0.05  # frames of zeros that rounding alone may be expected to give


def missing_codes(x: np.ndarray) -> np.ndarray:
    """Like x (values, groups): where a code such as −9999 lies far outside its group's values.

    Raw BOLD can be 9999, so being one of the `CODES` is not enough.
    """
    is_large = np.abs(x) >= SMALLEST_CODE
    coded = np.isin(x, CODES) if is_large.any() else is_large
    if not coded.any():
        return coded
    others = np.isfinite(x) & ~coded
    low = x.min(0, where=others, initial=np.inf)
    high = x.max(0, where=others, initial=-np.inf)
    with np.errstate(invalid="ignore"):
        distance = np.maximum(low - x, x - high)
        far = distance > np.maximum(high - low, np.abs(x) / 10)
    negative_among_positive = (x < 0) & (low >= 0)
    return coded & (far | negative_among_positive)


def without_codes(x: np.ndarray) -> np.ndarray:
    """x (values, groups), with NaN for its `missing_codes`. Quick where no extreme is a code."""
    extremes = np.fmin.reduce(x, axis=0), np.fmax.reduce(x, axis=0)
    may_hold_codes = np.isin(extremes, (*CODES, -np.inf, np.inf)).any()
    return blanked(x, missing_codes(x)) if may_hold_codes else x


def zero_frames(x: np.ndarray) -> np.ndarray:
    """(frames,): those of x (frames, regions) that were censored or padded with zeros.

    Where zeros are common in the other frames, a frame of zeros is data.
    """
    none, zero = np.zeros(len(x), bool), x == 0
    if not zero.any():
        return none
    finite = np.isfinite(x)
    empty = (zero | ~finite).all(1)
    if empty.all() or not empty.any():
        return none
    measured = (finite & ~zero).any(0)
    regions, share = int(measured.sum()), zero[np.ix_(~empty, measured)].mean()
    if regions < 2 or share >= SPARSE or len(x) * share**regions > CHANCE_FRAMES:
        return none
    return empty & zero.any(1)


def blanked(x: np.ndarray, where: np.ndarray) -> np.ndarray:
    """Put NaN where the mask is true."""
    return np.where(where, np.nan, x) if where.any() else x
