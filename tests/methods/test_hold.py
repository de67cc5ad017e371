"""`hold`: edits that leave the marks of site and motion alone, and saying when there are none."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import counterbold as cb
from benchmarks.support.confounded import (
    REGIONS,
    SETS,
    exact_classifier,
    independent_predictor,
    level,
    movement,
    simulate,
)
from counterbold.explain.attempts import EditTask
from counterbold.explain.holding import Holding

BOTH = ["site", "mean_fd"]
EVERYTHING = ("label", "A", "motion")


@cache
def study(kind, **options):
    return simulate(kind, 240, 100, **options), simulate(kind, 8, 101, **options)


@cache
def fitted(kind, names=EVERYTHING, has_gradient=True):
    train, _ = study(kind)
    return cb.explainer().fit(train, exact_classifier(train, names, has_gradient))


def change_in(result, name):
    def of(array):
        return float(level(torch.tensor(array)[None], result.cohort.kind, name))

    return np.mean([abs(of(e.counterfactual) - of(e.original)) for e in result])


def statuses(result):
    return {e.status for e in result}


def with_info(cohort, change):
    scans = [replace(scan, info=change(i, scan)) for i, scan in enumerate(cohort)]
    return replace(cohort, scans=tuple(scans))


@pytest.mark.parametrize(
    ("kind", "has_gradient"), [("series", True), ("map", True), ("matrix", True), ("series", False)]
)
def test_the_true_marks_stay_and_the_other_evidence_flips_the_decision(kind, has_gradient):
    explainer, test = fitted(kind, has_gradient=has_gradient), study(kind)[1]
    plain, held = explainer.explain(test), explainer.explain(test, hold=BOTH)
    assert statuses(held) == {"flipped"}
    assert change_in(held, "label") > 0.7 * change_in(plain, "label")
    assert change_in(held, "A") < 0.1 * change_in(plain, "A")
    most = 0.5 if kind == "map" else 0.1  # in maps, the global signal all but hides motion's mark
    assert change_in(held, "motion") < most * change_in(plain, "motion")


def test_an_independent_predictor_moves_far_less():
    """Its own noise counts in one small study. The benchmark has the target of a tenth."""
    explainer, test = fitted("matrix"), study("matrix")[1]
    predictor = independent_predictor(simulate("matrix", 800, 102), "site")
    plain, held = explainer.explain(test), explainer.explain(test, hold=BOTH)
    assert movement(predictor, held) < 0.2 * movement(predictor, plain)


def test_a_mark_that_is_estimated_poorly_is_not_got_round():
    """Taking out the plain estimate of this faint, diffuse mark would leave half of it."""
    evidence, mark = np.random.default_rng(0).normal(size=(2, 1000)) * [[0.08], [0.14]]
    rng = np.random.default_rng(100)
    is_case = np.arange(320) % 2
    at_a = rng.random(320) < 0.2 + 0.6 * is_case
    maps = rng.normal(size=(320, 1000)) + np.outer(is_case, evidence) + np.outer(at_a, mark)
    info = {"site": np.where(at_a, "A", "B")}
    cohort = cb.Cohort.from_arrays(maps, is_case, range(320), kind="map", info=info)
    explainer = cb.explainer().fit(cohort[20:], cb.train_classifier(cohort[20:]))
    plain, held = explainer.explain(cohort[:20]), explainer.explain(cohort[:20], hold="site")
    before, after = (np.mean([abs(e.difference @ mark) for e in edits]) for edits in (plain, held))
    assert statuses(held) == {"flipped"} and after < 0.3 * before


def test_graphs_stay_binary():
    explainer, test = fitted("graph"), study("graph")[1]
    plain, held = explainer.explain(test), explainer.explain(test, hold=BOTH)
    assert "flipped" in statuses(held)
    assert all(np.isin(e.counterfactual, (0, 1)).all() for e in held)
    assert change_in(held, "A") < 0.4 * change_in(plain, "A")


def assert_needs(result, name):
    for e in result:
        assert e.status == "not_flipped" and not e.difference.any()
        assert "cannot be changed without" in e.reason and name in e.reason


@pytest.mark.parametrize("kind", ["series", "map", "graph"])
def test_a_model_of_the_marks_alone_needs_them(kind):
    explainer, test = fitted(kind, ("A", "motion")), study(kind)[1]
    assert statuses(explainer.explain(test)) == {"flipped"}
    assert_needs(explainer.explain(test, hold=BOTH), "site")


def test_weights_that_were_fitted_to_noise_are_no_other_evidence():
    train, test = study("matrix", evidence=0)
    explainer = cb.explainer().fit(train, cb.train_classifier(train))
    assert_needs(explainer.explain(test, hold=BOTH), "mean_fd")
    assert statuses(explainer.explain(test, hold="site")) == {"flipped"}  # by way of motion


def test_a_variable_that_gives_the_label_away_is_needed():
    train, test = study("map")
    train = with_info(train, lambda _, scan: {"site": f"{scan.label} clinic"})
    explainer = cb.explainer().fit(train, cb.train_classifier(train))
    assert_needs(explainer.explain(test, hold="site"), "gives the label away")


def test_a_label_that_only_adds_to_the_mark_is_no_other_evidence():
    rng = np.random.default_rng(100)
    is_case = np.arange(300) % 2
    at_a = rng.random(300) < 0.2 + 0.6 * is_case
    maps = rng.normal(size=(300, 40))
    maps[:, :8] += (1.5 * at_a + is_case)[:, None]
    info = {"site": np.where(at_a, "A", "B")}
    cohort = cb.Cohort.from_arrays(maps, is_case, range(300), kind="map", info=info)
    explainer = cb.explainer().fit(cohort[8:], cb.train_classifier(cohort[8:]))
    assert_needs(explainer.explain(cohort[:8], hold="site"), "site")


def test_a_regressor_lands_or_says_what_it_needs():
    for evidence, status in ((0.9, "flipped"), (0, "not_flipped")):
        train, test = study("matrix", evidence=evidence, score=True)
        explainer = cb.explainer().fit(train, cb.train_regressor(train))
        assert statuses(explainer.explain(test, change=0.1, hold=BOTH)) == {status}


def test_only_the_classes_that_site_divides_need_it():
    rng = np.random.default_rng(100)
    labels = np.tile([*"abc"], 70)
    at_x = rng.random(210) < np.where(labels == "a", 0.85, 0.15)
    maps = rng.normal(size=(210, 20))
    maps[:, :5] += 2 * at_x[:, None]
    maps[:, 5:10] += 2 * (labels == "c")[:, None]
    info = {"site": np.where(at_x, "X", "Y")}
    cohort = cb.Cohort.from_arrays(maps, labels, range(210), kind="map", info=info)
    explainer = cb.explainer().fit(cohort[12:], cb.train_classifier(cohort[12:]))
    class_of_site = dict(zip(cohort.participants, np.where(at_x, "a", "b"), strict=True))
    for e in explainer.explain(cohort[:12], target="all", hold="site"):
        if "c" not in e.direction:
            assert e.status == "not_flipped"
        elif e.target in ("c", class_of_site[e.participant]):  # the third class needs another site
            assert e.status == "flipped"


def test_unknown_values_and_labels_and_frozen_regions():
    train, test = study("series")
    train = with_info(train, lambda i, scan: {} if i % 5 == 0 else scan.info)
    unlabelled = train.subset(replace(scan, label=None) for scan in train)
    for cohort in (train, unlabelled):
        explainer = cb.explainer().fit(cohort, exact_classifier(train, EVERYTHING))
        held = explainer.explain(test, freeze_regions=[4, 9], hold=BOTH)
        assert "flipped" in statuses(held)
        assert not any(e.difference[:, [4, 9]].any() for e in held)
        assert change_in(held, "A") < 0.3 * change_in(explainer.explain(test), "A")


def test_nothing_about_the_explained_people_is_read():
    explainer, test = fitted("map"), study("map")[1]
    anonymous = test.subset(replace(scan, label=None, info={}) for scan in test)
    first, second = (explainer.explain(scans, hold=BOTH) for scans in (test, anonymous))
    for a, b in zip(first, second, strict=True):
        assert np.array_equal(a.counterfactual, b.counterfactual)


def test_any_method_holds():
    train, test = study("map")
    explainer = cb.explainer("attack").fit(train, exact_classifier(train, EVERYTHING))
    plain, held = explainer.explain(test), explainer.explain(test, hold=BOTH)
    assert "flipped" in statuses(held) and change_in(held, "A") < 0.15 * change_in(plain, "A")


def test_a_loaded_explainer_needs_its_training_scans(tmp_path):
    explainer, (train, test) = fitted("map"), study("map")
    explainer.save(tmp_path, with_test=False)
    with pytest.raises(cb.InputError, match="train="):
        cb.load_explainer(tmp_path, explainer.classifier).explain(test, hold="site")
    loaded = cb.load_explainer(tmp_path, explainer.classifier, train=train)
    stored = [e.explain(test, hold="site", folder=tmp_path / "edits") for e in (explainer, loaded)]
    assert stored[0].files == stored[1].files
    assert loaded.explain(test, folder=tmp_path / "edits").files != stored[0].files


def test_each_fold_has_its_own_marks_and_the_control_uses_other_people():
    cohort = study("matrix")[0]
    first, second = cohort.split(0.5)
    models = [(exact_classifier(cohort, EVERYTHING), half.people) for half in (first, second)]
    explainer = cb.explainer().fit(cohort, cb.Classifier.from_folds(models))
    plain, held = explainer.explain(cohort), explainer.explain(cohort, hold=BOTH)
    assert np.mean([e.status == "flipped" for e in held]) > 0.95
    before, after = (cb.challenge(result, "nuisance_shift").iloc[0] for result in (plain, held))
    assert after.value < before.value / 2


def test_the_share_of_a_direction_that_holding_leaves():
    explainer, test = fitted("map"), study("map")[1]
    fit = explainer.fits[0]
    tasks = [EditTask(scan, torch.zeros(2), 0, np.zeros(REGIONS, bool), []) for scan in test]
    plain = explainer.editor(fit.method, test).space(tasks)
    held = Holding.of(["site"], fit, test).restrict(plain, test)
    mark, evidence = torch.zeros(2, *plain.start.shape)
    mark[..., SETS["A"]] = evidence[..., SETS["label"]] = 1
    assert (plain.unheld_share(mark, plain.start) == 1).all()
    assert held.unheld_share(mark, held.start).max() < 0.05
    assert held.unheld_share(evidence, held.start).min() > 0.5


@pytest.mark.parametrize(
    ("name", "message"),
    [("scanner_room", "no column"), ("rare", "known for 3"), ("code", "none of its values")],
)
def test_what_cannot_be_learnt_is_refused(name, message):
    train, test = study("map")
    train = with_info(train, lambda i, _: {"code": f"x{i}"} | ({"rare": str(i)} if i < 3 else {}))
    explainer = cb.explainer().fit(train, exact_classifier(train, EVERYTHING))
    with pytest.raises(cb.InputError, match=message):
        explainer.explain(test, hold=name)


def test_a_constant_holds_nothing():
    train, test = study("map")
    train = with_info(train, lambda *_: {"site": "A"})
    explainer = cb.explainer().fit(train, exact_classifier(train, EVERYTHING))
    for a, b in zip(explainer.explain(test), explainer.explain(test, hold="site"), strict=True):
        assert np.array_equal(a.counterfactual, b.counterfactual)


@pytest.mark.parametrize("hold", [3, True, ["site", 3]])
def test_what_is_no_name_is_refused(hold):
    with pytest.raises(cb.InputError, match="hold takes columns"):
        fitted("map").explain(study("map")[1], hold=hold)


def test_a_variable_that_goes_with_nothing_leaves_the_edits_as_they_are():
    train, test = study("matrix")
    coins = np.random.default_rng(0).random(len(train))
    train = with_info(train, lambda i, _: {"coin": str(coins[i])})
    explainer = cb.explainer().fit(train, exact_classifier(train, EVERYTHING))
    for plain, held in zip(
        explainer.explain(test), explainer.explain(test, hold="coin"), strict=True
    ):
        np.testing.assert_array_equal(held.counterfactual, plain.counterfactual)


def test_the_fewest_regions_never_make_a_decision_need_the_variable():
    explainer, test = fitted("series"), study("series")[1]
    assert statuses(explainer.explain(test, hold=BOTH, fewest_regions=True)) == {"flipped"}
