"""Connectivity matrices of every measure and form, made by nilearn, and a check of validity."""

from functools import cache

import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure, sym_matrix_to_vec
from sklearn.covariance import EmpiricalCovariance

import counterbold as cb

REGIONS = 12
NILEARN = {
    "correlation": "correlation",
    "partial": "partial correlation",
    "covariance": "covariance",
    "tangent": "tangent",
}

needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="pyRiemann itself fails there")


@cache
def study(frames=60):
    """Series with four coupled regions in cases, and the truth."""
    return cb.simulate(people=60, regions=REGIONS, frames=frames, planted=4, size=1.6)


@cache
def matrices(measure, frames=60):
    """(scans, regions, regions). With fewer frames than regions, they are singular."""
    if measure in NILEARN:
        rng = np.random.default_rng(0)
        series = [scan.array * rng.uniform(2, 3, REGIONS) for scan in study(frames)[0]]
        estimator = ConnectivityMeasure(EmpiricalCovariance(), kind=NILEARN[measure])
        return estimator.fit_transform(series)
    r = with_diagonal(matrices("correlation", frames), 0)
    derived = {"fisher_z": with_diagonal(np.arctanh(r), np.inf), "binary": 1.0 * (r > 0.5)}
    return derived.get(measure, np.where(r > 0.3, r, 0))


def with_diagonal(x, value):
    return np.where(np.eye(x.shape[-1], dtype=bool), value, x)


FORMS = {
    "square": lambda x: x,
    "upper": np.triu,
    "lower_in_nan": lambda x: np.where(np.tri(REGIONS, dtype=bool), x, np.nan),
    "vector": sym_matrix_to_vec,
}


def cohort_of(arrays, frames=60, **options):
    runs = study(frames)[0][: len(arrays)]
    return cb.Cohort.from_arrays(arrays, runs.labels, runs.participants, kind="matrix", **options)


def smallest_eigenvalue(matrix, measure):
    """Of the matrix that must be positive semidefinite, or 0 if the measure has none."""
    x = np.asarray(matrix, float)
    if measure in ("tangent", "binary", "weights"):
        return 0.0
    if measure != "covariance":
        x = with_diagonal({"fisher_z": np.tanh(x), "partial": -x}.get(measure, x), 1)
    return np.linalg.eigvalsh(x)[0]
