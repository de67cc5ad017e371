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


def blobs(shape, seed=0):
    """Maps of four classes, each raising its own three elements; the first element is missing."""
    rng, labels = np.random.default_rng(seed), np.arange(240) % 4
    maps = 100 + rng.standard_normal((240, 48)) + rng.standard_normal((240, 1))
    for k in range(4):
        maps[labels == k, 10 * k + 5 : 10 * k + 8] += 3
    maps[:, 0] = np.nan
    return cb.Cohort.from_arrays(maps.reshape(-1, *shape), labels, kind="map").split(0.25)
