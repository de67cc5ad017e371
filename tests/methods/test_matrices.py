"""A counterfactual matrix is a valid member of its measure, in the form that it came in."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyriemann.geometry.test import is_sym_pos_def

import counterbold as cb
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.methods import METHODS
from tests.support.matrices import (
    FORMS,
    REGIONS,
    cohort_of,
    matrices,
    needs_numpy_2,
    smallest_eigenvalue,
    study,
)

MATRIX_METHODS = [name for name, method in METHODS.items() if "matrix" in method.kinds]
FROZEN = [0, 7]


def require_valid(after, before, measure):
    assert np.array_equal(after, after.T, equal_nan=True)
    allowed = min(0, smallest_eigenvalue(before, measure))
    assert smallest_eigenvalue(after, measure) >= allowed - 5e-6 * np.abs(before[0, 1:]).max().clip(
        1
    )
    if not MEASURES[measure].has_diagonal:
        np.testing.assert_array_equal(after.diagonal(), before.diagonal())
    if measure in ("correlation", "partial", "weights"):
        assert np.abs(after).max() <= 1
    if measure == "weights":
        assert after.min() >= 0
    if measure == "binary":
        assert np.isin(after, (0, 1)).all()


def explained(cohort, method, **options):
    train, test = cohort.split()
    return cb.explainer(method).fit(train, cb.train_classifier(train)).explain(test, **options)


@pytest.mark.parametrize("method", MATRIX_METHODS)
@pytest.mark.parametrize("measure", MEASURES)
def test_counterfactuals_flip_stay_valid_and_lie_in_the_planted_regions(measure, method):
    result = explained(cohort_of(matrices(measure)), method)
    for explanation in result:
        assert explanation.status == "flipped"
        require_valid(explanation.counterfactual, explanation.original, measure)
        assert np.isfinite(explanation.difference).all()
    change = np.mean([explanation.region_change() for explanation in result], 0)
    assert len(set(np.argsort(-change)[:4]) & set(study()[1].regions)) >= 3


@pytest.mark.parametrize("measure", ["correlation", "covariance"])
@needs_numpy_2
def test_a_positive_definite_matrix_stays_one_for_pyriemann(measure):
    result = explained(cohort_of(matrices(measure)), "anchored")
    assert is_sym_pos_def(np.stack([e.counterfactual for e in result]).astype(float))


@pytest.mark.parametrize("form", ["upper", "lower_in_nan", "vector"])
@pytest.mark.parametrize("measure", ["fisher_z", "covariance"])
def test_every_form_gives_the_same_edit_and_comes_back_as_it_was(measure, form):
    whole, result = (
        explained(cohort_of(FORMS[name](matrices(measure))), "anchored")
        for name in ("square", form)
    )
    for square, other in zip(whole, result, strict=True):
        np.testing.assert_allclose(
            other.counterfactual, FORMS[form](square.counterfactual), atol=2e-3
        )


@given(
    st.sampled_from(
        [(measure, 60) for measure in MEASURES] + [("correlation", 8), ("fisher_z", 8)]
    ),
    st.sampled_from([[], FROZEN, list(range(REGIONS))]),
    st.sampled_from([0.01, 0.3, 5]),
    st.sampled_from([2, 8]),
    st.integers(0, 59),
)
def test_any_move_is_made_valid_and_leaves_frozen_regions(case, frozen, size, digits, row):
    measure, frames = case
    cohort = cohort_of(matrices(measure, frames)[:60].round(digits), frames, measure=measure)
    scan, kind = cohort[row], cohort.scan_kind
    x = torch.tensor(scan.array)[None]
    free = kind.entries(~np.isin(np.arange(REGIONS), frozen), scan.censored)
    z = kind.encode(x)
    constraint = kind.constraint(z, torch.tensor(kind.encode(free[None])), False)
    moved = z + size * torch.randn(z.shape, generator=torch.Generator().manual_seed(row))
    after = kind.decode(constraint.project(moved), x)[0].numpy()
    require_valid(after, scan.array, measure)
    np.testing.assert_array_equal(after[frozen], scan.array[frozen])


def test_making_a_singular_matrix_valid_does_not_shrink_its_correlations():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(2, 60, 15)) + rng.normal(size=(2, 1, 15))
    cohort = cb.Cohort.from_arrays([np.corrcoef(x) for x in series], kind="matrix")
    z = torch.tensor(cohort[0].encoded)[None]
    constraint = cohort.scan_kind.constraint(z, torch.ones_like(z, dtype=bool), False)
    change = constraint.project(z + 0.05 * torch.randn(z.shape)) - z
    assert abs(float((change * z).sum() / z.square().sum())) < 0.02


def test_a_valid_move_is_left_alone():
    cohort = cohort_of(matrices("correlation"))
    first, second = (torch.tensor(scan.encoded)[None] for scan in cohort[:2])
    constraint = cohort.scan_kind.constraint(first, torch.ones_like(first, dtype=bool), False)
    assert torch.equal(constraint.project(first.lerp(second, 0.3)), first.lerp(second, 0.3))


@pytest.mark.parametrize("method", MATRIX_METHODS)
def test_frozen_and_missing_regions_come_back_bit_for_bit(method):
    x = matrices("fisher_z").copy()
    x[:, 2] = x[:, :, 2] = np.nan
    for explanation in explained(cohort_of(x), method, freeze_regions=FROZEN):
        assert not explanation.difference[[*FROZEN, 2]].any()
        assert explanation.difference.any()
        require_valid(explanation.counterfactual, explanation.original, "fisher_z")


def test_a_model_that_reads_only_the_lower_triangle_or_only_variances_is_flipped():
    train, test = cohort_of(matrices("covariance")).split()
    for read in (lambda x: x[:, 5, 1], lambda x: x[:, 3, 3]):
        model = cb.Regressor(read)
        result = cb.explainer().fit(train, model).explain(test, change=0.5)
        assert {e.status for e in result} == {"flipped"}
        assert all(abs(e.predicted_after - e.predicted - 0.5) <= 0.05 + 1e-6 for e in result)


@pytest.mark.parametrize("method", ["gradient", "integrated_gradients", "occlusion", "rise"])
def test_attributions_are_symmetric_and_name_the_edge_that_is_read(method):
    cohort = cohort_of(matrices("fisher_z"))[:6]
    model = cb.Regressor(lambda x: x[:, 5, 1])
    maps = cb.attribute(method, model, cohort, **({"masks": 300} if method == "rise" else {}))
    assert all(np.array_equal(x, x.T) and not x.diagonal().any() for x in maps)
    assert set(maps.regions.magnitude.nlargest(2).index) == {1, 5}


def test_an_explainer_refuses_another_measure_or_form():
    explainer = explained(cohort_of(matrices("correlation")), "attack").explainer
    with pytest.raises(cb.InputError, match=r"fitted to correlations .* these are Fisher z"):
        explainer.explain(cohort_of(matrices("fisher_z")))


def test_an_effect_can_be_planted_in_matrices():
    planted, truth = cb.simulate(base=cohort_of(matrices("correlation", 8), 8), planted=3, size=1)
    a, b = truth.connections.T
    means = {k: np.mean([s.array[a, b] for s in planted if s.label == k]) for k in planted.classes}
    assert means["case"] > means["control"] + 0.1
    assert min(smallest_eigenvalue(scan.array, "correlation") for scan in planted) > -5e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"change": 0}, "other than 0"),
        ({"change": 1, "target": 2}, "not both"),
        ({"change": 1, "tolerance": 1}, "smaller tolerance"),
    ],
)
def test_a_change_that_cannot_be_meant_is_refused(options, message):
    cohort = cohort_of(matrices("covariance"))
    explainer = cb.explainer("attack").fit(cohort, cb.Regressor(lambda x: x[:, 5, 1]))
    with pytest.raises(cb.InputError, match=message):
        explainer.explain(cohort, **options)


def test_covariances_are_edited_alike_in_whatever_units_their_regions_are():
    first, second = study()[1].regions[:2]

    def changes(scales):
        units = torch.tensor(np.outer(scales, scales)).float()
        x = matrices("covariance")
        middle = np.median(x[:, first, second])
        model = cb.Classifier(lambda x: (x / units)[:, first, second] - middle, ["low", "high"])
        cohort = cb.Cohort.from_arrays(x * units.numpy(), None, range(len(x)), kind="matrix")
        result = cb.explainer().fit(cohort[:48], model).explain(cohort[48:])
        assert all(explanation.status == "flipped" for explanation in result)
        return np.stack([explanation.difference / units.numpy() for explanation in result])

    np.testing.assert_allclose(
        changes(np.geomspace(1, 100, REGIONS)), changes(np.ones(REGIONS)), atol=0.01
    )


@pytest.mark.parametrize("change", [-3, 3])
def test_a_regressor_of_binary_graphs_lands_within_the_tolerance(change):
    rng = np.random.default_rng(0)
    graphs = np.triu(rng.random((60, REGIONS, REGIONS)) < 0.5, 1)
    graphs = graphs | graphs.swapaxes(1, 2)
    weights = torch.tensor(np.triu(rng.normal(size=(REGIONS, REGIONS)), 1)).float()
    regressor = cb.Regressor(lambda x: (x * weights).sum((1, 2)))
    cohort = cb.Cohort.from_arrays(graphs, None, range(60), kind="matrix")
    explainer = cb.explainer().fit(cohort[:48], regressor)
    for explanation in explainer.explain(cohort[48:], change=change, tolerance=0.1):
        assert explanation.status == "flipped"
        assert abs((explanation.difference * weights.numpy()).sum() - change) < 0.101
        require_valid(explanation.counterfactual, explanation.original, "binary")


@pytest.mark.parametrize("frames", [8, 60])
def test_frozen_regions_that_determine_a_singular_matrix_are_named_as_the_cause(frames, capsys):
    cohort = cohort_of(matrices("correlation", frames), frames)
    free = np.setdiff1d(range(REGIONS), study(frames)[1].regions)[:2]
    result = explained(cohort, "attack", freeze_regions=np.setdiff1d(range(REGIONS), free))
    assert "not_flipped" in [explanation.status for explanation in result]
    assert ("determine" in capsys.readouterr().err) == (frames < REGIONS)


def test_a_built_in_model_refuses_matrices_of_another_measure_or_form():
    classifier = cb.train_classifier(cohort_of(matrices("correlation")))
    with pytest.raises(cb.InputError, match=r"these are covariances.*measure='correlation'"):
        classifier.predict(cohort_of(matrices("covariance")))
    with pytest.raises(cb.InputError, match="vectors"):
        classifier.predict(cohort_of(FORMS["vector"](matrices("correlation"))))
    with pytest.raises(cb.InputError, match="fitted to time series"):
        cb.train_classifier(study()[0]).predict(cohort_of(matrices("correlation")))


def test_findings_on_covariances_do_not_depend_on_the_regions_units():
    planted = study()[1].regions
    std = np.where(np.isin(np.arange(REGIONS), planted), 1, 30)
    result = explained(cohort_of(matrices("covariance") * np.outer(std, std)), "anchored")
    table = cb.summarize(result).regions
    assert set(table.region[table.significant]) == {str(i + 1) for i in planted}


@pytest.mark.parametrize("kind", ["map", "matrix"])
@pytest.mark.parametrize("has_gradient", [True, False])
def test_an_element_that_hardly_varies_is_not_moved_beyond_real_scans(kind, has_gradient):
    # Each of four elements counts equally, but the first is in units ten times smaller.
    deviations = np.full(45, 0.05)
    deviations[0] = 0.005
    weights = np.zeros(45, np.float32)
    weights[:4] = 1 / deviations[:4]
    x = np.random.default_rng(0).normal(0, deviations, (80, 45))
    measure = "partial" if kind == "matrix" else None
    cohort = cb.Cohort.from_arrays(x, x @ weights, range(80), kind=kind, measure=measure)
    layer = torch.nn.Linear(45, 1, bias=False)
    layer.weight.data = torch.tensor(weights)[None]
    model = cb.Regressor(layer if has_gradient else lambda edges: np.asarray(edges) @ weights)
    result = cb.explainer().fit(cohort[:60], model).explain(cohort[60:], change=4)
    assert {e.status for e in result} == {"flipped"}
    assert np.abs([e.difference / deviations for e in result]).max() < 2
