"""Means over groups of features that leave out the gaps (NaN)."""

from typing import Any

import numpy as np
from scipy import sparse


def membership(group_of: np.ndarray, groups: int) -> Any:
    """Build a sparse (groups, features) matrix. A feature of group −1 is in none."""
    grouped = np.flatnonzero(group_of >= 0)
    entries = np.ones(len(grouped), np.float32), (group_of[grouped], grouped)
    return sparse.csr_array(entries, shape=(groups, len(group_of)))


def pooled(members: Any, values: np.ndarray) -> np.ndarray:
    """Average values (features, ...) within each group of a `membership`."""
    gaps = np.isnan(values)
    if gaps.any():
        values, counts = np.where(gaps, 0, values), members @ (~gaps).astype(np.float32)
    else:
        counts = np.diff(members.indptr).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    with np.errstate(invalid="ignore"):
        return members @ values / counts


def mean_of_known(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Do as `np.nanmean` does, but faster, and without a warning where all are NaN."""
    gaps = np.isnan(values)
    if values.size and not gaps.any():
        return values.mean(axis)
    with np.errstate(invalid="ignore"):
        return np.where(gaps, 0, values).sum(axis) / (~gaps).sum(axis, dtype=values.dtype)
