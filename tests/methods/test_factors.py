"""`anchored` edits each scan's own cause, and says which it was."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import counterbold as cb
from counterbold.data.kinds.series import Series
from counterbold.features.connectivity import connectivity
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit.division import Division
from counterbold.methods.anchored.factors.fit.mixture import membership
from counterbold.methods.anchored.factors.shapes import SharedSignal, largest_burst
from tests.support.scans import counterfactuals, statuses

FEATURES = {
    "one_of_three": "connections",
    "exactly_one": "connections",
    "lag": "lags",
    "band_power": "bands",
    "changing_coupling": "dynamics",
    "burst": "peaks",
}


@cache
def study(cause, access="scores", kind=None):
    cohort, truth = cb.simulate(cause, people=260, regions=24, frames=128, kind=kind, seed=3)
    train, test = cohort.split(0.1)
    explainer = cb.explainer(device="cpu").fit(train, truth.classifier(access))
    return explainer, test, truth, explainer.explain(test)


def recognised(result, truth):
    return cb.score(result, truth).query("label == predicted")


def recognised_cases(result):
    return [e for e in result if e.label == e.predicted == "case"]


@pytest.mark.parametrize("cause", FEATURES)
def test_a_known_cause_is_edited_where_it_lies_and_named(cause):
    _, _, truth, result = study(cause)
    scores = recognised(result, truth)
    assert statuses(result) == {"flipped"}
    assert scores.inside.mean() > (0.75 if cause == "burst" else 0.9)
    assert scores.closed.median() == pytest.approx(1, abs=0.15)
    assert {e.factors.feature.iloc[0] for e in recognised_cases(result)} == {FEATURES[cause]}


@pytest.mark.parametrize(
    ("access", "kind"),
    [("gradient", None), ("decisions", None), ("scores", "map"), ("gradient", "matrix")],
)
def test_each_case_loses_its_own_cause_with_any_model_and_kind(access, kind):
    _, _, truth, result = study("one_of_three", access, kind)
    cases = recognised(result, truth).query("label == 'case'")
    assert cases.inside.mean() > 0.9
    assert cases.recovered.median() > 0.6


def test_a_factors_row_holds_what_can_be_measured_in_the_scans():
    _, test, truth, result = study("one_of_three")
    for explanation in recognised_cases(result):
        row = explanation.factors.iloc[0]
        regions = truth.causes[explanation.scan].regions
        assert {test.regions.index(name) for name in row.regions} == set(regions)
        for array, value in (
            (explanation.original, row.value),
            (explanation.counterfactual, row.after),
        ):
            pairs = np.corrcoef(array[:, regions].T)[np.triu_indices(len(regions), 1)]
            assert value == pytest.approx(pairs.mean(), abs=0.05)
        assert row.typical_low < row.typical < row.typical_high < row.value
        assert row.share_low <= row.share <= row.share_high
        assert explanation.factors.share.sum() == pytest.approx(1, abs=0.02)
        assert min(row.repeats, row.stability) > 0.5
        assert row.personal > 0.2


def test_a_cause_that_everyone_shares_is_not_called_personal():
    rows = [e.factors.iloc[0] for e in recognised_cases(study("lag")[3])]
    assert np.median([row.personal for row in rows]) < 0.2
    assert rows[0].repeats < 0.4


@pytest.mark.parametrize("seed", range(3))
def test_a_pattern_rises_where_the_activity_does(seed):
    rng = np.random.default_rng(seed)
    is_case = np.arange(160) % 2
    x = rng.standard_normal((160, 12, 10))
    x[..., :3] += 2.5 * is_case[:, None, None] * np.hanning(12)[:, None]
    labels = np.where(is_case, "case", "control")
    train, test = cb.Cohort.from_arrays(x, labels, list(range(160)), standardize=False).split(0.1)
    result = (
        cb.explainer(device="cpu").fit(train, cb.train_classifier(train, "pattern")).explain(test)
    )
    for e in result:
        assert (e.factors.change[0] == "rises") == (e.target == "case")


def test_the_words_say_who_leads_and_in_which_band():
    _, test, truth, result = study("lag")
    row = recognised_cases(result)[0].factors.iloc[0]
    first = {test.regions.index(name) for name in row.regions[: len(row.regions) // 2]}
    leaders = set(truth.sets[0][: len(first)])
    assert (first == leaders) == (row.value > 0)
    description = recognised_cases(study("band_power")[3])[0].factors.description.iloc[0]
    low, high = (float(word) for word in description.split("(")[1].split()[:3:2])
    assert (low, high) == pytest.approx((0.15, 0.25), abs=0.03)


@pytest.mark.parametrize(
    ("cause", "label", "others"),
    [("exactly_one", "case", 1), ("one_of_three", "control", 2), ("one_of_three", "case", 0)],
)
def test_there_are_as_many_alternatives_as_ways_to_the_target(cause, label, others):
    explainer, test, *_ = study(cause)
    result = explainer.explain(test.where(name == label for name in test.labels), alternatives=5)
    assert {len(e.alternatives) for e in result if e.predicted == label} == {others}


def test_a_frozen_set_leaves_the_other_way():
    explainer, test, truth, _ = study("exactly_one")
    result = explainer.explain(test, freeze_regions=truth.sets[0])
    energy = sum(e.region_change() ** 2 for e in result)
    assert statuses(result) == {"flipped"}
    assert energy[truth.sets[1]].sum() > 0.9 * energy.sum()


def test_strength_runs_from_the_boundary_past_a_typical_scan():
    explainer, test, truth, _ = study("one_of_three")
    closed = []
    for strength in (0, 0.5, 2):
        other = cb.explainer(strength=strength, device="cpu")
        result = other.fit(explainer.training_scans, explainer.classifier).explain(test[:10])
        assert statuses(result) == {"flipped"}
        closed.append(recognised(result, truth).closed.median())
    assert closed[:2] == pytest.approx([0.5, 0.75], abs=0.08)
    assert closed[2] > 1.2


def test_a_regressor_lowers_each_cases_own_cause():
    explainer, test, truth, _ = study("one_of_three")
    regressor = cb.Regressor(lambda x: truth.statistic(x).numpy())
    cases = test.where(label == "case" for label in test.labels)
    result = cb.explainer().fit(explainer.training_scans, regressor).explain(cases, change=-0.2)
    assert statuses(result) == {"flipped"}
    energies = [e.region_change() ** 2 for e in result]
    inside = [
        energy[truth.causes[e.scan].regions].sum() / energy.sum()
        for e, energy in zip(result, energies, strict=True)
    ]
    assert np.mean(inside) > 0.85


def test_stored_factors_hold_no_scan_and_explain_alike(tmp_path):
    explainer, test, _, result = study("exactly_one")
    assert not explainer.describe()["holds_real_scans"]
    explainer.save(tmp_path)
    again = cb.load_explainer(tmp_path, explainer.classifier, device="cpu").explain(test)
    assert np.array_equal(counterfactuals(again), counterfactuals(result))
    assert again[0].factors.equals(result[0].factors)


def test_a_cohort_without_an_effect_has_no_factors():
    cohort, _ = cb.simulate("none", people=200, regions=40, frames=96, seed=1)
    explainer = cb.explainer().fit(cohort, cb.train_classifier(cohort, "connectivity"))
    assert explainer.describe()["factors"] == 0


@pytest.mark.parametrize("has_gradient", [True, False])
def test_evidence_that_no_family_describes_is_edited_in_each_cases_own_regions(has_gradient):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 128, 12))
    sets = np.arange(9).reshape(3, 3)
    for i in range(1, 200, 2):
        x[i][:, sets[i % 3]] = rng.choice([-1, 1], (128, 3)) + 0.2 * x[i][:, :3]  # light tails

    def score(x):
        logit = 20 * (x[..., :9].abs().mean(1).sum(1) - 7.46)
        return logit if has_gradient else logit.numpy()

    cohort = cb.Cohort.from_arrays(x, ["control", "case"] * 100)
    explainer = cb.explainer().fit(cohort[:180], cb.Classifier(score, ["control", "case"]))
    result = explainer.explain(cohort[181::2])
    inside = [
        (e.region_change()[sets[i % 3]] ** 2).sum() / (e.region_change() ** 2).sum()
        for i, e in zip(range(181, 200, 2), result, strict=True)
        if e.predicted == "case"
    ]
    assert statuses(result) == {"flipped"}
    assert np.mean(inside) > 0.85
    assert result[0].factors.feature.tolist() == ["other"]
    assert {int(name) - 1 for name in result[0].factors.regions[0]} <= set(sets[181 % 3])
    assert cb.summarize(result).factors.regions.tolist() == [()]


def test_unmixing_changes_no_covariance_but_the_factors():
    torch.manual_seed(0)
    z = torch.randn(1, 400, 6) @ torch.randn(6, 6)
    z -= z.mean(1)
    covariance = z[0].T @ z[0] / 400
    elements = torch.tensor([0, 1, 2])
    unmixing = covariance.double().inverse().float()[:, elements]
    signal = SharedSignal(unmixing, added_variance=torch.ones(()), quiet_power=torch.zeros(()))
    factor = Factor(Series(), 6, "connections", elements, torch.ones(3) / 3, signal=signal)
    change = z[0].T @ factor.spread_out(factor.direction(z), z)[0] / 400
    expected = torch.zeros(6, 6)
    expected[:3, :3] = 1 / 3
    torch.testing.assert_close(change, expected, atol=0.01, rtol=0)
    torch.testing.assert_close(factor.value(z)[0], connectivity(z)[0, [0, 0, 1], [1, 2, 2]].mean())


@given(st.integers(0, 1000), st.sampled_from(["connections", "bands"]))
def test_a_part_and_the_rest_share_out_a_factors_features(seed, family):
    torch.manual_seed(seed)
    loadings = torch.rand(10 if family == "connections" else 60) + 0.1
    whole = Factor(Series(), 9, family, torch.tensor([1, 3, 4, 6, 8]), loadings / loadings.sum())
    is_kept = torch.randperm(len(loadings)) < 4
    part = whole.narrowed(whole.loadings * is_kept)
    z, share = torch.randn(2, 40, 9), whole.loadings[is_kept].sum()
    combined = share * part.value(z) + (1 - share) * whole.without(part).value(z)
    torch.testing.assert_close(combined, whole.value(z))


@pytest.mark.parametrize("width", [2, 5])
def test_a_burst_of_any_width_is_taken_out_whole(width):
    torch.manual_seed(0)
    burst = 6 * torch.exp(-0.5 * ((torch.arange(128) - 40) / width) ** 2)[None, :, None]
    x = torch.randn(1, 128, 8) + burst
    factor = Factor(Series(), 8, "peaks", torch.arange(8), torch.tensor([1 / 8] * 8 + [0] * 8))
    error = largest_burst(x, factor.gradient(x)) - burst
    assert error.square().mean() < 0.05 * burst.square().mean()


@pytest.mark.parametrize("seed", range(5))
def test_noise_has_no_subgroups_and_is_not_clear_even_if_skewed(seed):
    values = torch.tensor(np.random.default_rng(seed).gamma(4, size=(400, 3))).float()
    classes = torch.arange(400) % 2
    assert membership(values, classes).equal(classes)
    assert not Division.of(values[:, 0], classes).is_clear


def test_a_cause_too_weak_to_be_clear_is_found_from_the_models_weights():
    cohort, truth = cb.simulate("one_of_three", people=300, regions=32, size=0.45, seed=2)
    explainer = cb.explainer().fit(cohort, truth.classifier())
    factors = explainer.fits[0].method.stages.factors.used
    assert {frozenset(factor.regions) for factor in factors} == set(map(frozenset, truth.sets))


def test_a_matrix_gets_back_the_connections_that_its_cause_diluted():
    _, _, truth, result = study("one_of_three", "gradient", "matrix")
    assert recognised(result, truth).recovered.median() > 0.8


def test_each_of_many_classes_goes_to_any_other_by_their_two_sets():
    rng = np.random.default_rng(0)
    sets, labels = np.arange(24).reshape(6, 4), np.arange(180) % 6
    x = rng.standard_normal((180, 64, 30))
    for scan, k in zip(x, labels, strict=True):
        scan[:, sets[k]] += 1.2 * rng.standard_normal((64, 1))
    cohort = cb.Cohort.from_arrays(x, [f"class {k}" for k in labels])
    explainer = cb.explainer().fit(cohort[:174], cb.train_classifier(cohort[:174], "connectivity"))
    result = explainer.explain(cohort[174:175], target="all")
    assert statuses(result) == {"flipped"}
    for k, explanation in enumerate(result, 1):
        energy = explanation.region_change() ** 2
        assert energy[sets[[0, k]]].sum() > 0.95 * energy.sum()


@pytest.mark.parametrize("lag", [1, 5])
def test_a_lead_in_white_noise_is_moved_at_its_own_lag(lag):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((120, 128, 14))
    for scan in x[1::2]:
        signal = rng.standard_normal((128, 1))
        scan[:, :3] += signal
        scan[:, 3:6] += np.roll(signal, lag)

    def score(x):
        return 20 * ((x[:, :-lag, :3].mean(2) * x[:, lag:, 3:6].mean(2)).mean(1) - 0.24).numpy()

    cohort = cb.Cohort.from_arrays(x, ["control", "case"] * 60)
    explainer = cb.explainer().fit(cohort[:110], cb.Classifier(score, ["control", "case"]))
    row = explainer.explain(cohort[111:112])[0].factors.iloc[0]
    assert row.feature == "lags"
    assert row.description.endswith(f"at a lag of {lag})")


@pytest.mark.parametrize(("access", "kind"), [("scores", "map"), ("gradient", "matrix")])
def test_a_map_and_a_matrix_are_described_in_their_own_units(access, kind):
    _, _, truth, result = study("one_of_three", access, kind)
    explanation = recognised_cases(result)[0]
    regions = truth.causes[explanation.scan].regions
    values = explanation.original[regions]
    if kind == "matrix":
        values = values[:, regions][np.triu_indices(len(regions), 1)]
    assert explanation.factors.value.iloc[0] == pytest.approx(values.mean(), rel=0.05)
