"""Matrices are recognised in every measure and form, and bad ones are named."""

import numpy as np
import pandas as pd
import pytest
import torch
from nilearn.connectome import ConnectivityMeasure, sym_matrix_to_vec
from scipy.sparse import csr_array
from scipy.stats import zscore

import counterbold as cb
from counterbold.data.kinds.matrices.measures import MEASURES
from tests.support.matrices import FORMS, REGIONS, cohort_of, matrices, with_diagonal

EDGES = np.triu_indices(REGIONS, 1)
NAMES = [f"r{i}" for i in range(REGIONS)]


def edges_of(cohort):
    return np.stack([scan.encoded[0, : len(EDGES[0])] for scan in cohort])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("measure", MEASURES)
def test_a_matrix_keeps_its_form_and_is_encoded_as_its_edges(measure, form):
    x = matrices(measure)
    arrays = FORMS[form](x)
    cohort = cohort_of(arrays, regions=NAMES)
    assert (cohort.kind, cohort.measure) == ("matrix", measure)
    np.testing.assert_allclose([scan.array for scan in cohort], arrays, rtol=1e-6)
    np.testing.assert_allclose(edges_of(cohort), x[:, *EDGES], rtol=1e-6)
    batch = torch.tensor(np.stack([scan.array for scan in cohort]))
    kind = cohort.scan_kind
    np.testing.assert_array_equal(kind.decode(kind.encode(batch), batch), batch)


@pytest.mark.parametrize("diagonal", [0, 1, np.nan])
@pytest.mark.parametrize("digits", [2, 3, 8])
@pytest.mark.parametrize("frames", [8, 60])
def test_correlations_are_recognised_when_rounded_or_singular(diagonal, digits, frames):
    x = with_diagonal(matrices("correlation", frames).round(digits), diagonal)
    assert cohort_of(x, frames).measure == "correlation"


@pytest.mark.parametrize("diagonal", [0, np.nan, np.inf, np.arctanh(1 - 1e-16), 7.25])
def test_fisher_z_is_recognised_with_any_diagonal(diagonal):
    assert cohort_of(with_diagonal(matrices("fisher_z"), diagonal)).measure == "fisher_z"


@pytest.mark.parametrize("measure", ["correlation", "partial", "fisher_z", "covariance"])
@pytest.mark.parametrize("order", ["nilearn", "with diagonal", "upper"])
def test_a_vectors_order_and_diagonal_follow_from_its_values(measure, order):
    x = matrices(measure)
    offset = 0 if measure == "covariance" else 1
    vectors = {
        "nilearn": sym_matrix_to_vec(x, discard_diagonal=bool(offset)),
        "with diagonal": x[:, *np.tril_indices(REGIONS)],
        "upper": x[:, *np.triu_indices(REGIONS, offset)],
    }[order]
    cohort = cohort_of(vectors, measure=measure)
    np.testing.assert_allclose(edges_of(cohort), x[:, *EDGES], rtol=1e-6)


def test_matrices_in_several_forms_get_the_commonest():
    x = matrices("correlation").copy()
    x[0], x[1] = np.triu(x[0], 1), with_diagonal(x[1], np.nan)
    cohort = cohort_of(x)
    np.testing.assert_allclose([scan.array for scan in cohort], matrices("correlation"), rtol=1e-6)
    assert "commonest form" in cohort.notes[-1]


@pytest.mark.parametrize("gap", [np.nan, 0, -9999])
def test_a_region_without_signal_is_missing(gap):
    x = matrices("correlation").copy()
    x[3, 5] = x[3, :, 5] = gap
    cohort = cohort_of(x)
    assert cohort.measure == "correlation"
    assert np.flatnonzero(cohort[3].missing).tolist() == [5]
    assert cohort[3].array[5].tolist() == np.eye(REGIONS)[5].tolist()
    assert not cohort[3].valid[5].any()


def changed(x, scan, value):
    x = list(x.copy())
    x[scan] = value(x[scan])
    return x


def with_entry(value, mirrored):
    def change(x):
        x[0, 1], x[1, 0] = value, value if mirrored else x[1, 0]
        return x

    return change


def as_z(diagonal):
    return lambda x: with_diagonal(np.arctanh(with_diagonal(x, 0)), diagonal)


@pytest.mark.parametrize("measure", [None, "correlation"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x[:, :-1], "12 × 11, and a connectivity matrix is square"),
        (with_entry(-0.9, mirrored=False), "not symmetric: row 1, column 2"),
        (with_entry(1.7, mirrored=True), "1.7.* between -1 and 1"),
        (lambda x: x[:-1, :-1], "11 × 11, but Scan 0"),
        (as_z(np.inf), "mixed measures|between -1 and 1"),
        (lambda x: x * np.nan, "no connection"),
    ],
)
def test_a_bad_matrix_is_named_with_the_cause(change, cause, measure):
    with pytest.raises(cb.InputError, match=rf"Scan 7 \(sub-008\).*({cause})"):
        cohort_of(changed(matrices("correlation"), 7, change), measure=measure)


def test_r_and_z_are_told_apart_without_a_diagonal():
    r = with_diagonal(matrices("correlation"), 0)
    strong = r[np.abs(r).max((1, 2)) > 0.82]
    with pytest.raises(cb.InputError, match="mixed measures"):
        cohort_of([*strong[::2], *np.arctanh(strong[1::2])])


def test_it_asks_where_the_values_fit_no_measure_and_then_believes_the_user():
    x = with_diagonal(matrices("tangent") * 3, 0)
    with pytest.raises(cb.InputError, match="measure="):
        cohort_of(x)
    assert cohort_of(x, measure="tangent").measure == "tangent"


@pytest.mark.parametrize("kind", ["series", "map"])
def test_a_matrix_is_not_taken_for_another_kind(kind):
    with pytest.raises(cb.InputError, match="kind='matrix'"):
        cb.Cohort.from_arrays(matrices("correlation"), kind=kind)


def test_a_data_frame_of_edges_has_a_row_for_each_scan():
    vectors = sym_matrix_to_vec(matrices("correlation"), discard_diagonal=True)
    np.testing.assert_allclose(cohort_of(pd.DataFrame(vectors))[3].array, vectors[3], rtol=1e-6)


@pytest.mark.parametrize("hold", [csr_array, lambda x: torch.tensor(x, requires_grad=True)])
def test_sparse_matrices_and_tensors_with_gradients_are_read(hold):
    graphs = matrices("binary")
    np.testing.assert_array_equal(cohort_of([hold(x) for x in graphs])[3].array, graphs[3])


def test_data_frames_name_the_regions_and_must_agree_on_their_order():
    frames = [pd.DataFrame(x, NAMES, NAMES) for x in matrices("correlation")]
    assert cohort_of(frames).regions == tuple(NAMES)
    frames[5] = frames[5].iloc[::-1, ::-1]
    with pytest.raises(cb.InputError, match=r"Scan 5 .* another order"):
        cohort_of(frames)


@pytest.mark.parametrize("discard_diagonal", [False, True])
def test_tangent_vectors_of_z_scored_series_fold_into_their_regions(discard_diagonal):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(40, 150, 3)) @ rng.normal(0, 0.5, (3, REGIONS))
    series = zscore(shared + rng.normal(size=shared.shape), axis=1)
    measure = ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=discard_diagonal)
    assert len(cohort_of(measure.fit_transform(series), measure="tangent").regions) == REGIONS


@pytest.mark.parametrize(("diagonal", "measure"), [(1, "correlation"), (0, "weights")])
def test_a_sparse_positive_matrix_is_told_by_its_diagonal(diagonal, measure):
    weak = 0.2 * matrices("weights")  # positive semidefinite with a unit diagonal
    assert cohort_of(with_diagonal(weak, diagonal)).measure == measure
