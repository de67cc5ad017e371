"""Cohorts and results that several tests need."""

import numpy as np

import counterbold as cb

CLASSES = ["control", "case"]


def counterfactuals(result):
    return np.stack([explanation.counterfactual for explanation in result])


def ragged(**options):
    """Scans shorter and longer than a window, with a missing region and a censored frame."""
    rng = np.random.default_rng(0)
    arrays = [50 + 7 * rng.standard_normal((frames, 20)) for frames in (17, 48, 49, 101, 101)]
    arrays[1][:, 19], arrays[3][5] = 0, np.nan
    return cb.Cohort.from_arrays(arrays, **options)


def statuses(result):
    return {explanation.status for explanation in result}
