"""The built-in regressor."""

import pickle

import numpy as np
import pytest

import counterbold as cb
from counterbold.data.splits import are_continuous


def maps_with_age(people, regions, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(people, regions))
    age = 40 + 10 * x[:, :4].mean(1) + noise * rng.normal(size=people)
    return cb.Cohort.from_arrays(x, age, range(people), kind="map"), age


def coupled_with_age(kind):
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 120)
    x = rng.normal(size=(120, 200, 8))
    x[:, :, :4] += (age[:, None, None] - 20) / 50 * rng.normal(size=(120, 200, 1))
    arrays = x if kind == "series" else [np.corrcoef(series.T) for series in x]
    return cb.Cohort.from_arrays(arrays, age, range(120), kind=kind), age


@pytest.mark.parametrize("kind", ["series", "map", "matrix"])
def test_it_predicts_in_the_labels_units_and_is_explained_in_them(kind, tmp_path):
    cohort, age = maps_with_age(120, 8, 1) if kind == "map" else coupled_with_age(kind)
    train, test = cohort[:90], cohort[90:]
    regressor = cb.train_regressor(train)
    predictions = regressor.predict(test)
    assert isinstance(regressor, cb.Regressor)
    assert np.std(predictions - age[90:]) < 0.35 * age.std()
    assert np.mean(predictions) == pytest.approx(age[90:].mean(), abs=1.5)

    regressor.save(tmp_path)
    assert cb.load_regressor(tmp_path).predict(test) == predictions
    assert pickle.loads(pickle.dumps(regressor)).predict(test) == predictions

    result = cb.explainer().fit(train, regressor).explain(test[:6], change=5)
    edited = cb.Cohort.from_arrays([e.counterfactual for e in result], None, range(6), kind=kind)
    assert regressor.predict(edited) == pytest.approx(np.add(predictions[:6], 5), abs=0.5)


def test_a_weak_signal_is_not_overstated():
    cohort, age = maps_with_age(2400, 100, noise=8)
    predictions = np.array(cb.train_regressor(cohort[:400]).predict(cohort[400:]))
    assert np.polyfit(predictions, age[400:], 1)[0] == pytest.approx(1, abs=0.3)
    assert np.mean((predictions - age[400:]) ** 2) < age[400:].var()


def test_noise_has_no_correlation_however_many_features_there_are():
    cohorts = [maps_with_age(60, 5000, noise=1000, seed=seed)[0] for seed in range(12)]
    assert np.mean([cb.train_regressor(c).settings["correlation"] for c in cohorts]) < 0.1


def test_it_leaves_out_the_scans_that_an_explainer_validates_on():
    cohort, _ = maps_with_age(60, 8, 1)
    validation = cohort.set_aside_validation(3)[1].people
    arrays = [-scan.array if scan.participant in validation else scan.array for scan in cohort]
    altered = cb.Cohort.from_arrays(arrays, cohort.labels, cohort.participants, kind="map")
    first, second = (cb.train_regressor(c, seed=3).predict(cohort) for c in (cohort, altered))
    assert first == second


def labelled(labels):
    x = np.random.default_rng(0).normal(size=(len(labels), 4))
    return cb.Cohort.from_arrays(x, labels, range(len(labels)), kind="map")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["young", "old"] * 5, "not numbers"),
        ([*range(9), None], "no label for"),
        ([7] * 10, "same label"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused(labels, message):
    with pytest.raises(cb.InputError, match=message):
        cb.train_regressor(labelled(labels))


@pytest.mark.parametrize(
    ("labels", "is_continuous"),
    [
        ([1, 2] * 20, False),
        ([0, 0.5, 1, 2] * 10, False),
        ([*range(1, 25)] * 5, False),
        ([f"site {i}" for i in range(30)], False),
        ([*range(8, 22)] * 10, True),
        ([*range(15)] * 3 + [0, 1] * 20, True),
        ([21, 34, 34, 47, 52, 60, 68, 71], True),
        ([*np.linspace(-1, 1, 30), None], True),
    ],
)
def test_measurements_are_told_from_codes(labels, is_continuous):
    assert are_continuous(labelled(labels).labels) == is_continuous
