"""The test of the classes allows for the design: nuisances, relatives and the task's lengths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import counterbold as cb
from counterbold.differences.design import Design
from counterbold.differences.nuisances import Nuisances
from counterbold.differences.units import PermutationUnits
from counterbold.stats.shuffling import with_shuffled_labels
from tests.support.designs import (
    MOVING,
    PLANTED,
    ROWS,
    Study,
    differing,
    explained,
    false_alarms,
    null_of,
)

ALL_AT_ONCE = ROWS["siblings, sites, motion"]
SEEDS = range(200)
MOST_ALARMS = 17  # a true rate of 15% stays below this in 1 of 200 tries


def maps(labels, people=None, seed=0, shift=0.0, **info):
    """Noise in 20 regions, of which the first two are shifted by so much in each scan."""
    x = np.random.default_rng(seed).standard_normal((len(labels), 20))
    x[:, :2] += np.reshape(shift, (-1, 1))
    people = range(len(labels)) if people is None else people
    return cb.Cohort.from_arrays(x, labels, people, kind="map", info=info)


def findings(summary):
    return {int(name) - 1 for name in summary.regions.region[summary.regions.significant]}


@pytest.mark.parametrize(
    "study",
    [
        Study("map", unequal=True, **ALL_AT_ONCE, unknown=0.1),
        Study("map", regressor=True, motion="valley", people=80),
        Study(unequal=True, length=True, people=48),
    ],
    ids=["siblings, sites and motion", "a regressor and a curve", "length"],
)
def test_the_error_rate_holds(study):
    alarms, untested = false_alarms(study, SEEDS)
    assert alarms <= MOST_ALARMS and untested <= 2


def test_the_error_rate_holds_for_repeated_runs():
    alarms = 0
    for seed in SEEDS:
        rng, people = np.random.default_rng(seed), np.arange(120) // 3
        x = rng.standard_normal((40, 20))[people] + 0.1 * rng.standard_normal((120, 20))
        cohort = cb.Cohort.from_arrays(x, people < 12, people, kind="map")
        alarms += bool(differing(null_of(cohort, seed=seed)))
    assert alarms <= MOST_ALARMS


def test_a_small_class_that_is_only_noisier_seldom_differs():
    """The true rate is 8%, as docs/statistics.md says. With a pooled variance it is over half."""
    alarms, is_small = 0, np.arange(96) < 24
    for seed in SEEDS:
        x = np.random.default_rng(seed).standard_normal((96, 20))
        x[is_small] *= 2
        cohort = cb.Cohort.from_arrays(x, is_small, range(96), kind="map")
        alarms += bool(differing(null_of(cohort, seed=seed)))
    assert alarms <= 24


@pytest.mark.parametrize("regressor", [False, True])
def test_an_effect_is_found_beside_motion_which_is_found_only_unadjusted(regressor):
    study = Study("map", regressor, motion="square", people=300, effect=2.5)
    result = explained(study.cohort(0), regressor)
    summary = cb.summarize(result)
    assert findings(summary) == set(PLANTED)
    assert "allows for head motion" in summary.null.description
    for nothing in ([], "none"):
        unadjusted = cb.summarize(result, adjust=nothing).null
        assert differing(unadjusted) & set(MOVING) and "motion" not in unadjusted.description


def test_it_agrees_with_nilearn_where_both_apply():
    from nilearn.mass_univariate import permuted_ols

    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    sex = (rng.random(400) < 0.3 + 0.4 * labels).astype(float)
    x = rng.standard_normal((400, 40)) + np.outer(labels, np.linspace(0, 0.5, 40))
    x += np.outer(sex, rng.standard_normal(40))
    cohort = cb.Cohort.from_arrays(x, labels, range(400), kind="map", info={"sex": sex})
    null = null_of(cohort, permutations=4999, adjust=("sex",))
    reference = permuted_ols(
        labels[:, None], x, sex[:, None], n_perm=4999, random_state=0, output_type="dict"
    )
    key, draws = next(iter(null.draws.items()))
    null = replace(null, draws={key: draws})  # nilearn tests the means alone
    np.testing.assert_allclose(
        draws.real[0] - draws.real[1], reference["t"][0], rtol=0.1, atol=0.02
    )
    actual, p = null.p_of_differences(*key).min(0), 10 ** -reference["logp_max_t"][0]
    assert np.abs(actual - p).max() < 0.1 and 5 < np.sum(p < 0.05) < 35
    assert np.sum((actual <= 0.05) != (p <= 0.05)) <= 1


def test_a_feature_with_gaps_is_fitted_where_it_was_measured():
    rng = np.random.default_rng(0)
    cohort = maps(np.arange(80) % 2, mean_fd=rng.random(80), site=[*"ppqq"] * 20)
    units = PermutationUnits.of(cohort)
    design = Design.of(units, Nuisances.of(cohort).table(units.all_scans))
    x = 100 + rng.standard_normal((80, 3)) + 20 * design.basis[:, :3]
    x[:30, 0] = x[::3, 1] = np.nan
    terms = np.c_[np.eye(2)[units.strata], design.basis]
    for values, actual in zip(x.T, design.residuals(x.astype(np.float32)).T, strict=True):
        is_measured = ~np.isnan(values)
        fitted = (
            terms[is_measured] @ np.linalg.lstsq(terms[is_measured], values[is_measured], None)[0]
        )
        np.testing.assert_allclose(actual[is_measured], values[is_measured] - fitted, atol=0.03)
        assert not actual[~is_measured].any()


def test_age_and_any_column_are_added_by_name():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    age, batch = rng.normal(40 + 10 * labels, 10), np.where(rng.random(200) < 0.5, "x", "y")
    info = {"AGE_AT_SCAN": age, "batch": batch, "mean_fd": rng.random(200)}
    result = explained(maps(labels, shift=age / 5, **info))
    assert findings(cb.summarize(result)) == {0, 1}
    assert not findings(cb.summarize(result, adjust=["age"]))
    for adjust, adjusted in (
        (["age", "Batch"], {"motion", "age_at_scan", "batch"}),
        ("none,age", {"age_at_scan"}),
        (["mean_fd"], {"mean_fd"}),
        ("default", {"motion"}),
    ):
        assert set(cb.summarize(result, adjust=adjust).null.adjusted) == adjusted
    for wrong in (["height"], ["site"], True):
        with pytest.raises(cb.InputError, match="adjust"):
            cb.summarize(result, adjust=wrong)


@pytest.mark.parametrize(
    ("column", "values", "cause"),
    [
        ("mean_fd", lambda y, noise: y + noise, "the class cannot be told from motion"),
        ("mean_fd", lambda y, noise: np.where(y, noise, np.nan), "motion is known"),
        ("site", lambda y, noise: np.where(y, "north", "south"), "no site has both classes"),
        ("site", lambda y, noise: y, "no site has both classes"),
    ],
)
def test_an_inseparable_nuisance_leaves_nothing_significant(column, values, cause):
    labels, noise = np.arange(60) % 2, np.random.default_rng(0).random(60)
    result = explained(maps(labels, shift=3 * labels, **{column: values(labels, noise)}))
    summary = cb.summarize(result)
    assert not findings(summary) and cause in summary.null.description
    assert findings(cb.summarize(result, adjust=[])) == {0, 1}


def test_the_label_itself_is_no_nuisance():
    sites = np.array(["north", "south"] * 30)
    scanners = np.where(sites == "north", "GE", "Siemens")
    cohort = maps(sites, shift=3 * (sites == "north"), site=sites, scanner=scanners)
    summary = cb.summarize(explained(cohort))
    assert findings(summary) == {0, 1} and "label itself is site" in summary.null.description
    fd = np.random.default_rng(0).random(60)
    cohort = maps(fd, shift=8 * fd, mean_fd=fd.round(6), fd_jenkinson=fd / 2)
    assert differing(null_of(cohort, regressor=True)) == {0, 1}


def test_each_pair_of_classes_is_tested_among_those_who_can_be_compared():
    labels = np.array([*"abc"] * 40)
    sites = np.where(labels == "c", "own", np.where(np.arange(120) < 12, "", "shared"))
    cohort = maps(labels, shift=3 * (labels == "b") - 3 * (labels == "c"), site=sites)
    train, test = cohort.split()
    result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test, "all")
    summary = cb.summarize(result)
    rows = summary.regions[summary.regions.significant]
    assert {*rows.source, *rows.target} == {"a", "b"}
    assert "for a against c and b against c, since no site" in summary.null.description
    assert "without a value of site." in summary.null.description


def blocks(seed, effect=0.0, standardize=True):
    """Slow signals in 12 people's blocks of 12 frames and of 40, of which one is cut short."""
    rng, lengths = np.random.default_rng(seed), [12, 40] * 72
    lengths[-1] = 5
    noise = lfilter([1], [1, -0.9], rng.standard_normal((144, 60, 6)), 1)[:, 20:]
    noise[..., :3] += 3 * noise[..., :1]
    noise[1::2, :, 4] += effect * noise[1::2, :, 5]
    scans = [x[:frames] for x, frames in zip(noise, lengths, strict=True)]
    return cb.Cohort.from_arrays(scans, [*"ab"] * 72, np.arange(144) // 12, standardize=standardize)


@pytest.mark.parametrize("standardize", [True, False])
def test_designed_lengths_are_compared_over_equal_frames(standardize):
    cohorts = [blocks(seed, standardize=standardize) for seed in range(8)]
    assert sum(bool(differing(null_of(cohort, adjust=("none",)))) for cohort in cohorts) >= 6
    assert sum(bool(differing(null_of(cohort))) for cohort in cohorts) <= 2
    assert differing(null_of(blocks(0, 2.0, standardize))) == {4, 5}


def test_a_length_that_fixes_the_class_of_different_people_is_inseparable():
    cohort = blocks(0)[:60]
    strangers = cohort.subset(replace(scan, participant=scan.name) for scan in cohort)
    assert "cannot be told from length" in null_of(strangers).description


def test_motion_is_allowed_for_within_a_person_and_matters_only_where_it_changes():
    rng, labels, people = np.random.default_rng(0), np.arange(120) % 2, np.arange(120) // 2
    fd = rng.random(60)[people] + 0.3 * labels + 0.3 * rng.standard_normal(120)
    cohort = maps(labels, people, shift=6 * fd, mean_fd=fd)
    assert differing(null_of(cohort, adjust=("none",))) == {0, 1}
    assert not differing(null_of(cohort))
    one_value_each = np.where(people < 20, people / 20, np.nan)
    summary = cb.summarize(
        explained(maps(labels, people, shift=2 * labels, mean_fd=one_value_each))
    )
    assert summary.null.description.startswith("The labels of 48 people")


def test_relatives_with_several_classes_swap_them_together():
    units = PermutationUnits.of(
        maps(np.arange(24) % 2, np.arange(24) // 2 + 10, family=np.arange(24) // 4 + 1)
    )
    swapped = units.donors(units.strata, 50, np.random.default_rng(0))[:, ::2] % 2
    assert (swapped[:, ::2] == swapped[:, 1::2]).all() and 0.3 < swapped.mean() < 0.7


def test_labels_to_retrain_on_keep_their_ties_to_motion_and_relatives():
    cohort = Study("map", motion="linear", relatives=2, people=400).cohort(0)
    real, fd = np.array(cohort.labels, int), [float(scan.info["mean_fd"]) for scan in cohort]

    def shuffled(adjust):
        scans = with_shuffled_labels(cohort, ["0", "1"], adjust, np.random.default_rng(0))
        return pd.Series(scans.labels, scans.participants)[cohort.participants].to_numpy(int)

    adjusted = shuffled(None)
    unadjusted = shuffled(("none",))
    assert (adjusted[::2] == adjusted[1::2]).all() and (unadjusted[::2] == unadjusted[1::2]).all()
    assert np.corrcoef(adjusted, fd)[0, 1] > 0.25 > abs(np.corrcoef(unadjusted, fd)[0, 1])
    assert np.mean(adjusted != real) > 0.2


def test_a_nuisance_that_is_rarely_known_gives_no_finding():
    alarms = 0
    for seed in range(20):
        rng, labels = np.random.default_rng(seed), np.arange(160) % 2
        motion = np.exp(rng.normal(0.5 * labels - 2, 0.4))
        x = rng.standard_normal((160, 20)) + 20 * motion[:, None] * (np.arange(20) < 4)
        info = {"mean_fd": np.where(np.arange(160) < 30, motion, np.nan)}
        cohort = cb.Cohort.from_arrays(x, labels, range(160), kind="map", info=info)
        alarms += bool(differing(null_of(cohort, seed=seed)))
    assert alarms <= 3


def test_age_at_yearly_visits_is_compared_between_people():
    rng, people = np.random.default_rng(0), np.arange(80).repeat(2)
    ages = rng.uniform(20, 70, 80)[people] + np.arange(160) % 2
    x = rng.standard_normal((160, 20)) + 0.1 * ages[:, None] * (np.arange(20) < 3)
    cohort = cb.Cohort.from_arrays(x, ages, people, kind="map")
    assert set(differing(null_of(cohort, regressor=True))) == {0, 1, 2}


def test_a_strong_effect_is_found_in_a_small_adjusted_sample():
    study = Study("map", motion="linear", people=20, tie=0.3, length=True, effect=6)
    hits = [len(differing(null_of(study.cohort(seed))) & set(PLANTED)) for seed in range(8)]
    assert np.mean(hits) >= 0.8 * len(PLANTED)
