"""The edit beside the weights, Haufe's pattern and the group difference, against known answers."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier

import counterbold as cb
from counterbold.features.connectivity import connectivity, edges
from counterbold.report.preparation import prepare_content
from counterbold.stats.simpler.coupling import CouplingFit
from counterbold.stats.simpler.disagreement import disagreements
from counterbold.stats.simpler.maps import Estimate

SIGNAL, SUPPRESSOR, IGNORED = 0, 1, 2
WEIGHTS = torch.tensor([2.0, -2.0] + [0.0] * 10)
A_TO_B = ("a", "b")


def maps(labels, shifts, seed=0):
    """The signal shares its noise with the suppressor. The ignored region differs as well."""
    x = np.random.default_rng(seed).normal(size=(len(labels), 12))
    x[:, SIGNAL] = 0.3 * x[:, SIGNAL] + x[:, SUPPRESSOR] + shifts
    x[:, IGNORED] += shifts
    return x, cb.Cohort.from_arrays(x, labels, kind="map")


def content_of(result):
    return prepare_content(result, None, "none", None)


@pytest.fixture(scope="module")
def two_classes():
    return maps(["a", "b"] * 300, np.tile([-1.0, 1.0], 300))


@pytest.fixture(scope="module")
def attacked(two_classes):
    train, test = two_classes[1].split(test=0.1)
    model = cb.Classifier(lambda x: x @ WEIGHTS, ["a", "b"])
    return cb.explainer("attack").fit(train, model).explain(test)


def test_the_maps_of_a_linear_model_are_the_textbook_ones(two_classes, attacked):
    x = two_classes[0]
    comparison = content_of(attacked).comparison
    table = comparison.table(A_TO_B)
    score = x @ WEIGHTS.numpy()
    a, b = x[0::2], x[1::2]
    haufe = (x - x.mean(0)).T @ score / len(x) / score.std()
    cohens_d = (b.mean(0) - a.mean(0)) / np.sqrt((a.var(0, ddof=1) + b.var(0, ddof=1)) / 2)
    np.testing.assert_allclose(table.weights, WEIGHTS, atol=1e-5)
    np.testing.assert_allclose(table.haufe, haufe, atol=1e-4)
    np.testing.assert_allclose(table.difference, cohens_d, atol=1e-4)
    assert abs(table.haufe[SUPPRESSOR]) < 0.1 * table.haufe[SIGNAL]
    back = comparison.table(("b", "a"))
    simpler = ["weights", "haufe", "difference"]
    np.testing.assert_allclose(back[simpler], -table[simpler])


def test_a_suppressor_and_an_ignored_difference_are_the_only_disagreements(attacked):
    comparison = content_of(attacked).comparison
    phrases = comparison.table(A_TO_B).disagreement
    assert phrases[phrases != ""].to_dict() == {
        SUPPRESSOR: "edited, but the classes hardly differ",
        IGNORED: "the classes differ, but edited little",
    }
    sentences = " ".join(comparison.sentences(A_TO_B))
    assert "is close to the model's weights" in sentences
    assert "disagree at 2 of 12 regions" in sentences


def estimate(values, error):
    values = np.array(values, float)
    return Estimate(values, np.full(len(values), error), np.full(len(values), 100))


def test_each_kind_of_disagreement():
    edit = estimate([1, 1, 1, 0, 0, 0], 0.01)
    difference = estimate([1, -0.4, 0, 1, 0, 0], 0.05)
    marks = disagreements(edit, difference, np.array([1, 1, 1, 0, 1, 0]), np.ones(6))
    places = {kind: np.flatnonzero(is_of_kind).tolist() for kind, is_of_kind in marks.items()}
    assert places == {
        "opposite": [1],
        "only_edit": [2],
        "only_difference": [3],
        "only_weights": [4],
    }


@pytest.mark.parametrize("error", [0.02, 0.1, 0.3, 1.0])
def test_noisy_copies_of_one_map_seldom_disagree(error):
    rng = np.random.default_rng(0)
    n_flagged = 0
    for _ in range(40):
        truth = rng.normal(size=500) * (rng.random(500) < 0.1)
        edit, difference = (estimate(rng.normal(truth, error), error) for _ in range(2))
        marks = disagreements(edit, difference, truth, np.ones(500))
        n_flagged += any(is_of_kind.any() for is_of_kind in marks.values())
    assert n_flagged <= 4


def test_a_forest_has_no_weights_and_says_why(two_classes):
    x, cohort = two_classes
    forest = RandomForestClassifier(5, random_state=0).fit(x, cohort.labels)
    result = cb.explainer().fit(cohort[:100], cb.Classifier(forest)).explain(cohort[100:108])
    comparison = content_of(result).comparison
    assert list(comparison.names) == ["edit", "haufe", "difference"]
    assert "no gradient" in comparison.left_out["weights"]


def test_a_regressor_has_the_slope_on_its_label():
    ages = np.random.default_rng(1).normal(size=200).round(3)
    x, cohort = maps(list(ages), ages)
    train, test = cohort.split()
    explainer = cb.explainer("attack").fit(train, cb.Regressor(lambda x: x @ WEIGHTS / 2))
    comparison = content_of(explainer.explain(test, target=0.0, tolerance=0.1)).comparison
    slopes = np.corrcoef(ages, x.T)[0, 1:]
    for direction, sign in [(("lower", "higher"), 1), (("higher", "lower"), -1)]:
        table = comparison.table(direction)
        np.testing.assert_allclose(table.difference, sign * slopes, atol=1e-4)
        np.testing.assert_allclose(table.weights, sign * WEIGHTS / 2, atol=1e-5)
        assert sign * table.haufe[SIGNAL] > 0.5


def test_many_classes_in_folds_give_any_direction():
    rng = np.random.default_rng(0)
    classes, centres = list("abcd"), 3 * np.eye(4, 6, dtype=np.float32)
    x = np.tile(centres, (20, 1)) + rng.normal(size=(80, 6))
    cohort = cb.Cohort.from_arrays(x, classes * 20, kind="map")
    halves = cohort.split(test=0.5)
    folds = [(lambda x: x @ torch.tensor(centres).T, half.people) for half in halves]
    result = cb.explainer("attack").fit(cohort, cb.Classifier.from_folds(folds, classes))
    content = content_of(result.explain(cohort))
    for source, target in content.summary.changes.directions:
        expected = centres[classes.index(target)] - centres[classes.index(source)]
        table = content.comparison.table((source, target))
        np.testing.assert_allclose(table.weights, expected, atol=1e-5)
        assert np.corrcoef(table.difference, expected)[0, 1] > 0.95


def explained_series(model):
    train, test = cb.simulate(people=60, regions=10, frames=80)[0].split()
    return (
        cb.explainer("attack").fit(train, cb.Classifier(model, ["case", "control"])).explain(test)
    )


def test_the_gradient_of_a_model_of_series_gives_its_weights_on_the_connections():
    weights = torch.randn(45, generator=torch.Generator().manual_seed(0))
    content = content_of(explained_series(lambda x: edges(connectivity(x)) @ weights))
    direction = next(iter(content.summary.changes.directions))
    table = content.comparison.table(direction)
    sign = 1 if direction[1] == "control" else -1
    np.testing.assert_allclose(sign * table.weights, weights, atol=0.01)
    rows = content.summary.connections[: len(table)]
    for column, in_summary in ("region_a", "region_a"), ("edit", "effect"):
        assert table[column].tolist() == rows[in_summary].tolist()


def test_weights_are_recovered_from_series_with_unequal_global_signals_and_scales():
    rng = np.random.default_rng(0)
    global_signals = rng.normal(size=(12, 30, 1)) * rng.uniform(0, 3, (12, 1, 1))
    x = (rng.normal(size=(12, 30, 20)) + global_signals) * rng.uniform(1, 50, (12, 1, 20))
    scans = cb.Cohort.from_arrays(x, kind="series", standardize=False).scans
    weights = torch.tensor(rng.normal(size=190)).float()
    gradient = partial(
        torch.autograd.functional.jacobian, lambda x: edges(connectivity(x)) @ weights
    )
    fitted = CouplingFit(scans).weights([gradient(torch.tensor(scan.array)) for scan in scans])
    np.testing.assert_allclose(fitted, weights, atol=0.02)


def test_a_model_that_does_not_read_connections_gets_no_weights_on_them():
    comparison = content_of(explained_series(lambda x: x[:, 5, 0] - x[:, 9, 3])).comparison
    assert "no weighted sum of connections" in comparison.left_out["weights"]


def test_what_is_shared_rests_on_three_people(attacked):
    content = content_of(attacked)
    people, counts = content.simpler_maps.people.copy(), content.simpler_maps.counts.copy()
    people[4] = counts[0, 4] = counts[0, 5] = 2
    scarce = replace(content.simpler_maps, people=people, counts=counts)
    content = replace(content, simpler_maps=scarce)
    simpler = ["weights", "haufe", "difference"]
    assert content.comparison.table(A_TO_B)[simpler].notna().all(axis=None)
    shared = content.for_sharing().comparison.table(A_TO_B)
    assert shared.loc[4, simpler].isna().all()
    assert shared.loc[5, simpler].isna().tolist() == [False, False, True]


def test_one_explanation_is_compared_with_the_training_scans(attacked):
    content = content_of(attacked[:1])
    (direction,) = content.summary.changes.directions
    assert len(content.comparison.correlations(direction)) == 3
    assert "541 training or explained scans" in content.comparison.definitions["haufe"]


def test_weights_on_the_means_of_blocks():
    x = np.random.default_rng(0).normal(size=(60, 10, 12))
    x[:, :, SIGNAL] += np.tile([-2, 2], 30)[:, None]
    cohort = cb.Cohort.from_arrays(x, ["a", "b"] * 30, kind="series", standardize=False)
    model = cb.Classifier(lambda x: x.mean(1) @ WEIGHTS, ["a", "b"])
    result = cb.explainer("attack").fit(cohort[:50], model).explain(cohort[50:])
    comparison = content_of(result).comparison
    assert comparison.measure == "activation"
    np.testing.assert_allclose(comparison.table(A_TO_B).weights, WEIGHTS, atol=1e-5)


def test_the_stored_maps_need_neither_the_model_nor_the_scans(attacked, tmp_path):
    expected = content_of(attacked).comparison.whole_table()
    attacked.explainer.save(tmp_path / "explainer")
    bare = replace(attacked, cohort=None, explainer=cb.load_explainer(tmp_path / "explainer", None))
    from_explanations = content_of(bare).comparison
    assert list(from_explanations.left_out) == ["weights"]
    assert "60 explained scans" in from_explanations.definitions["difference"]

    bare.checks.records.update(attacked.checks.records)
    pd.testing.assert_frame_equal(content_of(bare).comparison.whole_table(), expected)
