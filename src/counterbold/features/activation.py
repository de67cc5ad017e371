"""Activation: one value for each region."""

from collections.abc import Sequence

import numpy as np

from counterbold.data.scan import Scan
from counterbold.data.splits import subsample

LEAST_ACTIVATION = 0.05  # standard deviations; rounding and filtering leave less


def region_means(scan: Scan) -> np.ndarray:
    """(regions,): over a series' measured frames, and 0 for a missing region."""
    return scan.array.sum(0, dtype=float) / np.count_nonzero(~scan.censored)


def have_activation(scans: Sequence[Scan]) -> bool:
    """Whether series differ in their regions' means, as blocks of a run do and z-scores do not."""
    scans = subsample(scans, 16)
    level = np.mean([np.abs(region_means(scan)).mean() for scan in scans])
    spread = np.mean([scan.array[~scan.censored].std(0).mean() for scan in scans])
    return bool(level > LEAST_ACTIVATION * spread)
