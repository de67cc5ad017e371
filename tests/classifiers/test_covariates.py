"""Models that take columns of the participants table beside each scan."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import counterbold as cb
from counterbold.stats.retraining import as_black_box, retrainer_for, with_random_weights
from tests.support.matrices import FORMS, matrices, study

CLASSES = ["control", "case"]
RUNS, TRUTH = study()
AGE = np.random.default_rng(0).uniform(20, 60, len(RUNS))
SEX = np.array(["M", "F", "M"] * 20)
CODED = np.c_[AGE, SEX == "M"]


def cohort_with(arrays=None, age=AGE, sex=SEX, **options):
    arrays = [scan.array for scan in RUNS] if arrays is None else arrays
    info = {"Sex": sex, "Age": age}
    return cb.Cohort.from_arrays(arrays, RUNS.labels, RUNS.participants, info=info, **options)


def network(r, c):
    first, second = TRUTH.regions[:2]
    return 12 * (r[:, first, second] - 0.45) + (c[:, 0] - 40) / 20 + c[:, 1]


def wrapped(**options):
    options = {"covariates": ["Age", "sex"], "input": "correlation"} | options
    return cb.Classifier(network, CLASSES, **options)


def test_covariates_come_unscaled_in_order_and_text_keeps_its_first_coding():
    cohort = cohort_with()
    model = cb.Regressor(lambda x, c: 100 * c[:, 0] + c[:, 1], window=20, covariates=["sex", "age"])
    np.testing.assert_allclose(model.predict(cohort), CODED @ [1, 100], rtol=1e-6)
    men = cohort_with(sex=["m"] * 60)
    np.testing.assert_allclose(model.predict(men), 100 + AGE, rtol=1e-6)
    reordered = cb.Regressor(lambda x, c: c[:, 0], covariates={"sex": ["M", "F"]})
    assert reordered.predict(cohort[:3]) == [0, 1, 0]
    signs = cb.Regressor(lambda x, c: c[:, 0], covariates="sex")
    assert signs.predict(cohort_with(sex=[-1, 1] * 30)[:2]) == [-1, 1]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"age": [*AGE[1:], np.nan]}, f"{RUNS[-1].participant} has no value for .* 'age'"),
        ({"age": [*AGE[1:], "89+"]}, f"{RUNS[-1].participant} has '89\\+' .* holds numbers"),
        ({"sex": [*SEX[1:], "X"]}, f"{RUNS[-1].participant} has 'X' .* levels are F, M"),
    ],
)
def test_a_bad_covariate_names_its_scan(columns, message):
    classifier = wrapped()
    classifier.predict(cohort_with())
    with pytest.raises(cb.InputError, match=message):
        classifier.predict(cohort_with(**columns))


def test_one_level_alone_and_scaling_over_the_batch_are_refused():
    with pytest.raises(cb.InputError, match="do not show how it is coded"):
        wrapped().predict(cohort_with(sex=["M"] * 60))
    with pytest.raises(cb.InputError, match="rest of its batch"):
        cb.Regressor(lambda x, c: (c - c.mean(0))[:, 0], covariates="age").predict(cohort_with())


def logit_of(explanation, array):
    row = RUNS.participants.index(explanation.participant)
    return float(network(torch.tensor(np.corrcoef(array.T))[None], torch.tensor(CODED[[row]])))


@pytest.mark.parametrize("method", ["anchored", "attack", "swap"])
def test_each_scan_is_explained_at_its_own_covariates_also_when_loaded(method, tmp_path):
    train, test = cohort_with().split()
    men = test.where(scan.info["sex"] == "M" for scan in test)
    cb.explainer(method).fit(train, wrapped()).save(tmp_path)
    result = cb.load_explainer(tmp_path, wrapped()).explain(men)
    for e, scan in zip(result, men, strict=True):
        assert e.covariates == dict(scan.info)
        assert logit_of(e, e.original) == pytest.approx(2 * e.scores["case"], abs=1e-4)
        assert e.status == "flipped"
        assert (logit_of(e, e.counterfactual) > 0) == (e.target == "case")


def test_a_changed_age_or_coding_never_finds_stale_work(tmp_path):
    train, test = cohort_with().split()
    explainer = cb.explainer().fit(train, wrapped(), tmp_path / "fit")
    explainer.explain(test[:1], folder=tmp_path)

    def older(cohort, years):
        age = str(float(cohort[0].info["age"]) + years)
        return cohort.subset([replace(cohort[0], info=cohort[0].info | {"age": age}), *cohort[1:]])

    (again,) = explainer.explain(older(test[:1], 0.001), folder=tmp_path)
    assert again.covariates == older(test, 0.001)[0].info
    refitted = cb.explainer().fit(older(train, 500), wrapped(), tmp_path / "fit")
    fresh = cb.explainer().fit(older(train, 500), wrapped())
    assert np.array_equal(*(e.explain(test[:1])[0].counterfactual for e in (refitted, fresh)))
    explainer.save(tmp_path / "saved", with_test=False)
    with pytest.raises(cb.InputError, match="another classifier"):
        cb.load_explainer(tmp_path / "saved", wrapped(covariates={"age": None, "sex": "M,F"}))


def test_folds_code_a_level_alike_even_if_one_never_trains_on_it():
    cohort = cohort_with(sex=["A"] * 20 + ["B"] * 20 + ["C"] * 20)
    people = cohort.participants
    folds = [(lambda x, c: c[:, 0], people[i : i + 20]) for i in (0, 20, 40)]
    predicted = cb.Regressor.from_folds(folds, covariates=["sex"]).predict(cohort)
    assert predicted == [0] * 20 + [1] * 20 + [2] * 20


@pytest.mark.filterwarnings("ignore:.*probability")
def test_an_estimator_gets_them_as_its_last_columns_and_so_do_the_controls_models():
    cohort = cohort_with(FORMS["vector"](matrices("correlation")), kind="matrix")
    x = np.c_[np.stack([scan.array for scan in cohort]), CODED]
    ridge = Ridge().fit(x, AGE)
    predicted = cb.Regressor(ridge, covariates=["age", "sex"]).predict(cohort)
    np.testing.assert_allclose(predicted, ridge.predict(x), rtol=1e-5)

    svm = make_pipeline(StandardScaler(), SVC(probability=True)).fit(x, cohort.labels)
    classifier = cb.Classifier(svm, covariates=["age", "sex"])
    result = cb.explainer().fit(cohort, classifier).explain(cohort[:4])
    edited = np.c_[np.stack([e.counterfactual for e in result]), CODED[:4]]
    assert list(svm.predict(edited)) == [e.target for e in result]
    expected = svm.predict_proba(edited).max(1)
    np.testing.assert_allclose([e.probability_after for e in result], expected, atol=1e-4)

    scores = classifier.scores(cohort)
    for twin in (retrainer_for(classifier)(cohort), as_black_box(classifier)):
        torch.testing.assert_close(twin.scores(cohort), scores, atol=1e-3, rtol=0)
    randomised = with_random_weights(classifier, cohort, np.random.default_rng(0))
    assert len(set(randomised.predict(cohort))) == 2
