from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import RidgeClassifier

import counterbold as cb
from counterbold.data.brain.projection import Projection
from counterbold.differences.units import PermutationUnits, permutations_within
from counterbold.explain.explainer import Explainer
from tests.support.designs import null_of
from tests.support.frauds import confounded, explained
from tests.support.models import Coupling

SMALL = {"people": 80, "regions": 20, "frames": 48}


def found(result, **options):
    regions = cb.summarize(result, **options).regions
    return {int(name) - 1 for name in regions.region[regions.significant]}


def test_without_an_effect_intervals_exclude_zero_but_are_no_findings():
    tables = [
        cb.summarize(explained(cb.simulate("none", **SMALL, seed=k)[0], "attack")).connections
        for k in range(3)
    ]
    assert np.mean([((t.ci_low > 0) | (t.ci_high < 0)).mean() for t in tables]) > 0.2
    assert np.mean([t.significant.mean() for t in tables]) < 0.01


def test_without_an_effect_each_table_has_a_finding_in_one_cohort_of_twenty():
    """The first test alone bounds the rate. A true rate of 15% would pass in 1 of 200 tries."""
    alarms = Counter()
    for seed in range(200):
        cohort, _ = cb.simulate("none", people=32, regions=8, frames=32, seed=seed)
        null = null_of(cohort, seed=seed)
        differing_views = [
            view for pair, view in null.draws if null.p_of_differences(pair, view).min() <= 0.05
        ]
        alarms.update({view.table for view in differing_views})
    assert set(alarms) == {"regions", "connections"}
    assert max(alarms.values()) <= 17


def test_planted_connections_are_found_with_their_sign_and_the_leak_is_not():
    cohort, truth = cb.simulate(**SMALL, planted=4, size=1.0)
    summary = cb.summarize(explained(cohort))
    links = summary.connections[summary.connections.significant]
    for target, sign in (("case", 1), ("control", -1)):
        rows = links[links.target == target]
        assert (
            rows[["region_a", "region_b"]].astype(int) - 1
        ).values.tolist() == truth.connections.tolist()
        assert set(np.sign(rows.effect)) == {sign}
    assert set(links.null) == {"surrogate"} and links.p_corrected.min() >= 1 / 200
    assert summary.ignores_time and summary.time.p_corrected.isna().all()


def test_a_planted_response_is_found_in_the_task_contrast():
    cohort, truth = cb.simulate("activation", **SMALL, planted=4)
    summary = cb.summarize(explained(cohort))
    rows = summary.regions.query("measure == 'activation' and target == 'case' and significant")
    assert list(rows.region.astype(int) - 1) == list(truth.regions) and (rows.effect > 0).all()
    assert summary.ignores_time is False


def test_a_planted_moment_is_found():
    cohort, _ = cb.simulate("none", **SMALL)
    arrays = np.stack([scan.array for scan in cohort])
    arrays[np.array(cohort.labels) == "case", 30:33, :6] += 2
    time = cb.summarize(explained(cb.Cohort.from_arrays(arrays, cohort.labels))).time
    assert set(time.frame[time.significant]) == {30, 31, 32}
    assert (time.query("significant and target == 'case'").effect > 0).all()


def test_a_difference_that_the_classifier_ignores_is_not_significant():
    cohort, truth = cb.simulate(**SMALL, planted=8, size=1.0)
    train, test = cohort.split()
    classifier = cb.Classifier(Coupling(truth.regions[:4]), ["control", "case"])
    assert found(cb.explainer().fit(train, classifier).explain(test)) == set(truth.regions[:4])


def test_regions_that_change_together_stand_out_together_but_not_an_ignored_one():
    labels, weights = np.arange(200) % 2, torch.zeros(24)
    maps = np.random.default_rng(0).standard_normal((200, 24))
    maps[:, :6] += 1.5 * labels[:, None] - 0.75
    weights[:4] = torch.tensor([3.0, 2.0, 2.0, 2.0])
    model = cb.Classifier(lambda x: (x @ weights)[:, None] * torch.tensor([-1, 1]), ["0", "1"])
    train, test = cb.Cohort.from_arrays(maps, labels, kind="map").split()
    assert found(cb.explainer().fit(train, model).explain(test)) == {0, 1, 2, 3}


def test_labels_are_shuffled_within_sites():
    cohort = confounded("site", True, people=160, regions=20, frames=48)
    result = explained(cohort, "attack")
    assert "within each site" in cb.summarize(result).null.description and not found(result)
    assert found(explained(cohort.subset(replace(scan, info={}) for scan in cohort), "attack"))


def test_a_person_with_several_classes_is_their_own_stratum():
    cohort = cb.Cohort.from_arrays(np.random.default_rng(0).random((7, 5, 2)), "ababaab", "ppqqqrs")
    units = PermutationUnits.of(cohort)
    assert [len(scans) for scans in units.scans] == [1, 1, 2, 1, 1, 1] and units.within == "person"
    moved = permutations_within(units.strata, 50, np.random.default_rng(0))
    assert (units.strata[moved] == units.strata).all() and len(np.unique(moved, axis=0)) == 8


def test_maps_and_regressors_are_tested_too():
    rng = np.random.default_rng(0)
    age, maps = rng.uniform(20, 60, 120), rng.standard_normal((120, 30))
    maps[:, :3] += np.outer(age - 40, [0.1, 0.1, -0.1])
    train, test = cb.Cohort.from_arrays(maps, age, kind="map").split()
    model = cb.Regressor(lambda x: 40 + x[:, :3] @ torch.tensor([3.0, 3.0, -3.0]))
    result = cb.explainer().fit(train, model).explain(test, target=40.0, tolerance=1.0)
    rows = cb.summarize(result).regions.query(
        "significant and measure == 'activation' and target == 'higher'"
    )
    assert list(zip(rows.region, np.sign(rows.effect), strict=True)) == [
        ("1", 1),
        ("2", 1),
        ("3", -1),
    ]


def test_the_refit_null_retrains_the_model_and_the_method():
    cohort, truth = cb.simulate(**SMALL, planted=4, size=1.0)
    result, labels = explained(cohort, "attack"), []

    def retrain(shuffled):
        labels.append(tuple(shuffled.labels))
        return cb.train_classifier(shuffled, "connectivity")

    assert found(result, null="refit", permutations=19, retrain=retrain) == set(truth.regions)
    assert len(set(labels)) == 19
    assert set(cb.summarize(result, "refit", 19).regions.null) == {"refit"}


def test_a_scikit_learn_model_is_refitted_as_a_clone_and_a_network_needs_a_recipe(fitted, planted):
    maps = np.random.default_rng(0).standard_normal((60, 12)) + np.outer(
        np.arange(60) % 2, 3 * (np.arange(12) < 2)
    )
    train, test = cb.Cohort.from_arrays(maps, np.arange(60) % 2, kind="map").split()
    model = RidgeClassifier().fit([scan.array for scan in train], np.array(train.labels, int))
    weights, result = (
        model.coef_.copy(),
        cb.explainer().fit(train, cb.Classifier(model)).explain(test),
    )
    refit, surrogate = (cb.summarize(result, null, 19).null for null in ("refit", "surrogate"))
    (ours, _), (theirs, _) = refit.draws.values(), surrogate.draws.values()  # mean and spread
    assert ours.shares.sum() >= 19 * 24 and not np.array_equal(ours.shares, theirs.shares)
    attacked = cb.explainer("attack").fit(train, cb.Classifier(model)).explain(test)
    assert cb.challenge(attacked, "shuffled_labels").outcome[0] == "passed"
    assert np.array_equal(model.coef_, weights)
    with pytest.raises(cb.InputError, match="retrain="):
        found(fitted.explain(planted[1]), null="refit")


@pytest.mark.parametrize("drawn", [False, True])
def test_the_refit_null_repeats_the_edit_that_was_asked_for(drawn, monkeypatch):
    labels = np.arange(40) % 2
    maps = np.random.default_rng(0).standard_normal((40, 16)) + np.outer(labels, np.arange(16) < 4)
    cohort = cb.Cohort.from_arrays(maps, labels, kind="map")
    train, test = (as_images(cohort) if drawn else cohort).split()
    explainer = cb.explainer().fit(train, cb.train_classifier(train, "pattern"))
    result = explainer.explain(test, "1", freeze_regions=[0], fewest_regions=True)
    again = explainer.explain_again(test[2:], result.request)
    for ours, theirs in zip(again, result[2:], strict=True):
        np.testing.assert_allclose(ours.counterfactual, theirs.counterfactual, atol=1e-4)

    refitted, answer = [], Explainer.explain_again
    monkeypatch.setattr(
        Explainer, "explain_again", lambda *a: refitted.append(answer(*a)) or refitted[-1]
    )
    assert cb.summarize(result, "refit", 19).null.name == "refit"
    edits = [e for twin in refitted for e in twin.in_source()]
    assert len(refitted) >= 15 and {e.target for e in edits} == {"1"}
    assert not any(e.difference[0] for e in edits)
    assert np.median([np.count_nonzero(e.difference) for e in edits if e.status == "flipped"]) < 8


def as_images(cohort):
    weights = sparse.eye_array(16, format="csr", dtype="f")
    projection = Projection(weights, (4, 4), cohort.regions, cohort.anatomy)
    scans = [
        replace(s, source=s.array.reshape(4, 4), missing=s.missing.reshape(4, 4), drawn_from=s)
        for s in cohort
    ]
    return replace(cohort.subset(scans), projection=projection)
