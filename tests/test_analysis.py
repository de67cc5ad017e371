from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import counterbold as cb
from counterbold.analysis.metrics import cohort_figures
from counterbold.controls.site import site_only_accuracy
from counterbold.data.measures import balanced_accuracy

WAVES = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)  # uncorrelated


def explanation(original, counterfactual, status="flipped", person="p", missing=None):
    missing = np.zeros(original.shape[1], bool) if missing is None else np.array(missing)
    arrays = original, counterfactual, missing, np.zeros(len(original), bool)
    return cb.Explanation("s", person, "a", "a", "b", status, 1.0, 0.1, 0.9, *arrays)


def test_distances_are_in_the_originals_units_without_missing_regions():
    original = np.c_[10 * WAVES, np.zeros(4)]
    edited = original.copy()
    edited[:, 1] = edited[:, 0]  # two of 12 entries move by 2 SD; one of three edges by 1
    row = cb.evaluate([explanation(original, edited, missing=[False] * 3 + [True])]).iloc[0]
    assert row.proximity == pytest.approx(100 * 2 * 4 / 12)
    assert row.sparsity == pytest.approx(100 * 2 / 12)
    assert row.fc_proximity == pytest.approx(100 / 3)
    assert row.fc_sparsity == pytest.approx(100 / 3)


def test_failures_count_against_the_flip_rate_but_not_in_distances():
    shifts = {"flipped": 0.5, "not_flipped": 3, "failed": 0, "already_target": 0}
    figures = cohort_figures(
        cb.evaluate(explanation(WAVES, WAVES + d, s) for s, d in shifts.items())
    )
    assert (figures["flip_rate"], figures["proximity"]) == pytest.approx((1 / 3, 25))


def test_runs_are_averaged_within_a_person_first():
    shifts = [("p", 1), ("p", 2), ("p", 3), ("q", 5), ("r", 11)]
    scans = [explanation(WAVES, WAVES + shift, person=person) for person, shift in shifts]
    scans[-1] = replace(scans[-1], missing=np.array([False, False, True]))
    regions = cb.summarize(cb.Result(scans, None, list("xyz"))).regions
    x, _, z = regions[regions.measure == "magnitude"].itertuples()
    assert (x.effect, x.n_people, z.effect, z.n_people) == (6, 3, 3.5, 2)
    assert (x.ci_low, x.ci_high) == pytest.approx(
        stats.ttest_1samp([2, 5, 11], 0).confidence_interval()
    )


def test_connection_changes_are_signed_fisher_z():
    edited = WAVES.copy()
    edited[:, 1] = 0.8 * WAVES[:, 1] - 0.6 * WAVES[:, 0]
    summary = cb.summarize(cb.Result([explanation(WAVES, edited)], None, list("xyz")))
    z = np.arctanh(-0.6)
    assert list(summary.connections.effect) == pytest.approx([z, 0, 0], abs=1e-6)
    coupling = summary.regions.query("measure == 'connectivity'").effect
    assert list(coupling) == pytest.approx([z / 2, z / 2, 0], abs=1e-6)
    assert summary.ranking.region.iloc[-1] == "z"


def test_balanced_accuracy_weighs_classes_equally():
    assert balanced_accuracy([*"aaab", None], [*"aaaa", "b"]) == 0.5
    assert balanced_accuracy([None], ["a"]) is None


def test_the_site_only_model_picks_the_over_represented_class():
    cohort = cb.Cohort.from_arrays([WAVES] * 8, labels="aaaaaabb")
    sites = "XXXYYYYY"  # at Y, half of a and all of b
    cohort = cohort.subset(
        replace(s, info={"site": at}) for s, at in zip(cohort, sites, strict=True)
    )
    copies = cohort.subset(replace(scan) for scan in cohort)
    assert site_only_accuracy(cohort.subset([*cohort, *copies]), [copies]) == 0.75
