"""A small random cohort of each kind of scan, for the contracts that run over `KINDS`."""

import numpy as np
import pandas as pd

import counterbold as cb

FRAMES = 40
# How to make an array of each kind from a series (frames, regions). A new kind adds a row.
FROM_SERIES = {
    "series": lambda x: x,
    "map": lambda x: x[-1],
    "matrix": lambda x: pd.DataFrame(x).cov().to_numpy(),
}


def cohort_of(kind, scans, regions, standardize=True, missing=(), censored=()):
    """Noise around a level for each region, with the labels "a" and "b" in turn."""
    rng = np.random.default_rng(0)
    series = rng.normal(size=(scans, FRAMES, regions)) + rng.normal(size=(scans, 1, regions))
    series[:, :, list(missing)] = np.nan
    series[:, list(censored)] = np.nan
    return cb.Cohort.from_arrays(
        [FROM_SERIES[kind](x) for x in series],
        ["ab"[i % 2] for i in range(scans)],
        [f"p{i}" for i in range(scans)],
        kind=kind,
        standardize=standardize,
    )
