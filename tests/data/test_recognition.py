"""The measure and the order of matrices are told from values such as real cohorts have."""

from functools import cache

import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure, sym_matrix_to_vec

import counterbold as cb
from counterbold.data.kinds import Matrix
from tests.support.matrices import REGIONS, matrices, with_diagonal

N = 40


@cache
def connectivity(kind):
    """Of 20 people whose regions lie in four networks, of strengths that differ between people."""
    rng = np.random.default_rng(0)
    series = []
    for _ in range(20):
        networks = rng.normal(size=(150, 4)) * rng.uniform(0.2, 2, 4)
        signal = networks[:, np.arange(N) * 4 // N] + 0.5 * rng.normal(size=(150, 1))
        series.append(signal + rng.normal(size=(150, N)))
    return ConnectivityMeasure(kind=kind).fit_transform(series)


def recognised(arrays, measure=None):
    kind, _ = Matrix.of_arrays(arrays, [f"scan {i}" for i in range(len(arrays))], measure)
    return kind


R = connectivity("correlation")
PARTIAL = connectivity("partial correlation")
STRONG = with_diagonal(np.where(R > 0.4, R, 0), 0)
COUNTS = (100 * STRONG).round()
CASES = {
    "correlation": R,
    "partial": PARTIAL,
    "fisher_z": np.arctanh(with_diagonal(R, 0)),
    "weights above a threshold": STRONG,
    "weights that sum to 10": 10 * STRONG / STRONG.sum((1, 2), keepdims=True),
    "weights that count": COUNTS,
    "binary": 1.0 * (STRONG > 0),
}
FORMS = {
    "square": lambda x: x,
    "lower_vector": lambda x: x[:, *np.tril_indices(N, -1)],
    "upper_vector": lambda x: x[:, *np.triu_indices(N, 1)],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
def test_the_measure_and_the_order(case, form):
    for decimals in (3, 12):
        kind = recognised(FORMS[form](CASES[case]).round(decimals))
        assert (kind.measure, kind.form, kind.regions) == (case.split()[0], form, N)


@pytest.mark.parametrize("measure", ["correlation", "tangent"])
def test_nilearns_vectors_with_a_rounded_diagonal(measure):
    kind = recognised(sym_matrix_to_vec(matrices(measure)).round(3))
    assert (kind.measure, kind.form, kind.regions) == (measure, "lower_vector", REGIONS)
    if measure == "tangent":
        vector = sym_matrix_to_vec(matrices(measure)[0])
        np.testing.assert_allclose(kind.square(vector), matrices(measure)[0])


def test_counts_with_connections_within_a_region_are_no_covariances():
    assert recognised(with_diagonal(COUNTS, 5000 + 10 * np.arange(N))).measure == "weights"


def test_fisher_z_of_partial_correlations():
    partial = np.zeros((N, N))
    partial[np.arange(0, N, 2), np.arange(1, N, 2)] = 0.8
    z = np.arctanh(partial + partial.T + 0.01 * with_diagonal(R, 0))
    assert recognised(z).measure == "fisher_z"


def test_partial_correlations_among_correlations_are_mixed():
    with pytest.raises(cb.InputError, match="mixed measures"):
        recognised([*R[:10], *PARTIAL[10:]])


def test_a_pair_that_was_rounded_apart_is_symmetric():
    rounded = R.round(2)
    rounded[0, 1, 2] += 0.01
    assert recognised(rounded).form == "square"
    rounded[0, 1, 2] += 0.01
    with pytest.raises(cb.InputError, match="scan 0: it is not symmetric"):
        recognised(rounded)
