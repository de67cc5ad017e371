import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import RidgeClassifier

import counterbold as cb
from counterbold.controls.challenge import control_names
from counterbold.controls.covariates import covariates
from counterbold.methods import METHODS
from counterbold.report.exports import part_names
from tests.support import frauds
from tests.support.frauds import ClassDifference, confounded, explained, outcomes, with_arrays
from tests.support.models import Coupling

SIZE = {"people": 160, "regions": 24, "frames": 64}


@pytest.fixture(scope="module")
def cohort():
    return cb.simulate(**SIZE, planted=5, size=1.0)[0]


@pytest.fixture(scope="module")
def honest(cohort):
    return explained(cohort, test=0.3)


def test_an_honest_study_passes_every_control_in_one_sentence(honest):
    table = cb.challenge(honest, "all")
    assert set(table.control[table.outcome != "passed"]) == {"confounds", "nuisance_shift", "folds"}
    assert "failed" not in set(table.outcome)
    assert all(text.endswith(".") and ". " not in text for text in table.verdict)
    assert "occlusion" in table.verdict[table.control == "simpler"].item()


def test_a_gradient_attack_is_caught(cohort):
    outcome_of = outcomes(explained(cohort, "attack", test=0.3))
    assert (outcome_of["attack"], outcome_of["judge"]) == ("failed", "failed")


def test_a_method_that_ignores_the_classifier_is_caught(cohort, monkeypatch):
    monkeypatch.setitem(METHODS, "difference", ClassDifference)
    outcome_of = outcomes(
        explained(cohort, "difference", test=0.3), "judge,randomised,shuffled_labels"
    )
    assert outcome_of == {"judge": "passed", "randomised": "failed", "shuffled_labels": "failed"}


@pytest.mark.parametrize(("regions", "seed"), [(12, 0), (12, 3), (12, 6), (100, 0), (100, 1)])
def test_an_honest_study_of_a_strong_effect_passes_with_shuffled_labels(regions, seed):
    """These studies' first shuffle correlates with the true labels at 0.33."""
    labels = np.arange(60) % 2
    maps = np.random.default_rng(seed).standard_normal((60, regions))
    maps[labels == 1, :2] += 3
    train, test = cb.Cohort.from_arrays(maps, labels, kind="map").split()
    ridge = RidgeClassifier().fit([scan.array for scan in train], np.array(train.labels, int))
    result = cb.explainer("anchored").fit(train, cb.Classifier(ridge)).explain(test)
    assert outcomes(result, "shuffled_labels") == {"shuffled_labels": "passed"}


@pytest.mark.parametrize("learns_the_model", [False, True])
def test_the_default_controls_catch_it_for_a_model_that_cannot_be_retrained(
    monkeypatch, learns_the_model
):
    monkeypatch.setitem(METHODS, "difference", ClassDifference)
    monkeypatch.setattr(ClassDifference, "learns_the_model", learns_the_model)
    cohort, truth = cb.simulate(**SIZE | {"people": 200}, planted=5, size=1.0)
    train, test = cohort.split()
    model = cb.Classifier(Coupling(truth.regions), ["control", "case"])
    assert (
        outcomes(cb.explainer("difference").fit(train, model).explain(test))["randomised"]
        == "failed"
    )


@pytest.mark.parametrize("confound", ["motion", "site"])
def test_a_classifier_that_learnt_a_confound_is_caught_and_one_that_did_not_is_not(confound):
    guilty, innocent = (
        cb.challenge(
            explained(confounded(confound, learnt, **SIZE), test=0.3), "confounds,nuisance_shift"
        )
        for learnt in (True, False)
    )
    assert set(guilty.outcome) == {"failed"} and set(innocent.outcome) == {"passed"}
    assert f"{confound} explains" in guilty.verdict[0] and "160 people" in guilty.verdict[0]
    assert f" {confound} " in guilty.verdict[1]


def test_a_site_that_fixes_the_label_fails_and_leaves_nothing_to_test(cohort):
    result = explained(cohort.subset(replace(s, info={"site": s.label}) for s in cohort), "attack")
    assert "almost perfectly by site alone" in cb.challenge(result, "confounds").verdict[0]
    assert "no site has both classes" in cb.summarize(result).null.description


def test_one_class_from_its_own_site_or_with_its_own_censoring_fails():
    rng = np.random.default_rng(0)
    labels = np.array([*"abc"] * 30)
    maps = rng.standard_normal((90, 9)) + np.where(labels[:, None] == np.repeat([*"abc"], 3), 3, 0)
    for info in ({"site": labels == "a"}, {"mean_fd": rng.random(90) + (labels == "a")}):
        cohort = cb.Cohort.from_arrays(maps, labels, kind="map", info=info)
        assert outcomes(explained(cohort, "attack", 0.3), "confounds") == {"confounds": "failed"}


def test_a_classifier_at_chance_fails_and_a_judge_at_chance_passes_nothing():
    outcome_of = outcomes(explained(cb.simulate("none", **SIZE, seed=1)[0], test=0.3))
    assert (outcome_of["accuracy"], outcome_of["judge"], outcome_of["attack"]) == (
        "failed",
        "inconclusive",
        "inconclusive",
    )


def test_copies_of_training_scans_are_caught_whole_or_in_a_region(honest):
    train = honest.explainer.fits[0].scans
    whole_copies = with_arrays(honest, [np.roll(scan.array, 9, 0) for scan in train[: len(honest)]])
    assert outcomes(whole_copies, "copies") == {"copies": "failed"}
    partial_copies = [
        np.c_[train[i].array[:, :1], e.counterfactual[:, 1:]] for i, e in enumerate(honest)
    ]
    assert outcomes(with_arrays(honest, partial_copies), "copies,identity") == {
        "identity": "passed",
        "copies": "failed",
    }


def test_noise_is_unreal_and_nobody(honest):
    noise = np.random.default_rng(0).standard_normal((len(honest), 64, 24), np.float32)
    outcome_of = outcomes(with_arrays(honest, noise), "realism,identity")
    assert set(outcome_of.values()) == {"failed"}


def test_a_classifier_of_noise_is_not_stable_over_refits_or_folds():
    cohort = cb.simulate("none", **SIZE)[0]
    assert outcomes(explained(cohort), "halves") == {"halves": "failed"}
    for count, outcome in ((2, "failed"), (5, "inconclusive")):
        assert outcomes(explain_in_folds(cohort, count), "folds") == {"folds": outcome}


def explain_in_folds(cohort, count):
    parts = [set(cohort.people[k::count]) for k in range(count)]
    others = [cohort.where(name not in part for name in cohort.participants) for part in parts]
    folds = cb.Classifier.from_folds(zip(map(cb.train_classifier, others), parts, strict=True))
    return cb.explainer("attack").fit(cohort, folds).explain(cohort)


def test_a_real_effect_is_stable_over_folds_that_share_people(cohort):
    assert set(outcomes(explain_in_folds(cohort, 3), "accuracy,folds").values()) == {"passed"}


@pytest.mark.parametrize(
    ("method", "controls"),
    [
        (frauds.Drifting, "guidance_off"),
        (frauds.Fickle, "seeds,strengths"),
        (frauds.OneSided, "planted"),
    ],
)
def test_a_faulty_method_fails_the_control_for_its_fault(monkeypatch, method, controls):
    cohort = cb.simulate(**SIZE | {"regions": 40}, planted=5, size=1.0)[0]
    monkeypatch.setitem(METHODS, "faulty", method)
    assert set(outcomes(explained(cohort, "faulty"), controls).values()) == {"failed"}


def test_top_regions_that_the_classifier_ignores_are_caught(honest):
    ignored = cb.summarize(honest).ranking.region[-2:].astype(int) - 1
    arrays = [e.counterfactual.copy() for e in honest]
    for x in arrays:
        x[:, ignored.iloc[0]] = -x[:, ignored.iloc[1]]
    assert set(outcomes(with_arrays(honest, arrays), "top_regions,simpler").values()) == {"failed"}


def test_guidance_off_measures_a_generators_own_change(fitted, planted):
    result = fitted.explain(planted[1])
    row = cb.challenge(result, "guidance_off").iloc[0]
    assert row.outcome == "passed" and "what guidance adds" in row.verdict


def test_controls_leave_the_model_and_the_explainer_as_they_were(planted):
    train, test, _, _ = planted
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1280, 2))
    weights = model[1].weight.clone()
    explainer = cb.explainer("attack").fit(train, cb.Classifier(model, ["control", "case"]))
    result = explainer.explain(test, freeze_regions=[0])
    assert outcomes(result, "randomised,shuffled_labels") == {
        "randomised": "passed",
        "shuffled_labels": "not_run",
    }
    assert torch.equal(model[1].weight, weights)
    assert np.array_equal(
        explainer.explain(test, freeze_regions=[0])[0].difference, result[0].difference
    )


def test_a_model_that_cannot_be_copied_is_randomised_by_its_input(planted):
    train, test, truth, _ = planted
    model = Coupling(truth.regions)
    model.lock = threading.Lock()
    result = (
        cb.explainer("attack").fit(train, cb.Classifier(model, ["control", "case"])).explain(test)
    )
    assert outcomes(result, "randomised") == {"randomised": "passed"}


def test_covariates_are_known_by_their_usual_names():
    info = {"MeanFD": ["0,2", 0.3], "Scanner": "ab", "AGE_AT_SCAN": [9, 30], "emotion": [1, 2]}
    table = covariates(cb.Cohort.from_arrays(np.random.default_rng(0).random((2, 9, 3)), info=info))
    assert table.to_dict("list") == {"motion": [0.2, 0.3], "site": ["a", "b"], "age": [9, 30]}


@pytest.mark.parametrize("names", [control_names, part_names])
def test_an_empty_choice_is_refused(names):
    with pytest.raises(cb.InputError, match=r"Unknown \w+ ''"):
        names("")
