from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import counterbold as cb
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.kinds.series import Series
from counterbold.data.task import Event, default_contrast, regressor
from counterbold.evaluation.metrics import cohort_figures
from counterbold.evaluation.site import site_only_accuracy

WAVES = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]], np.float32)  # uncorrelated


def explanation(original, counterfactual, status="flipped", person="p", missing=None):
    missing = np.zeros(original.shape[1], bool) if missing is None else np.array(missing)
    who = {"scan": "s", "participant": person, "label": "a", "predicted": "a", "target": "b"}
    how = {"status": status, "strength": 1.0, "probability_before": 0.1, "probability_after": 0.9}
    gaps = {"missing": missing, "censored": np.zeros(len(original), bool)}
    return cb.Explanation(
        original=original, counterfactual=counterfactual, **who, **how, **gaps, kind=Series()
    )


def summary_of(scans, names="xyz", networks=(), **options):
    untrained = SimpleNamespace(fits=[], classifier=None, training=SimpleNamespace(seed=0))
    anatomy = Anatomy(networks=tuple(networks))
    return cb.summarize(
        cb.Result(scans, list(names), anatomy=anatomy, explainer=untrained), **options
    )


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
    regions = summary_of(scans).regions
    x, _, z = regions[regions.measure == "magnitude"].itertuples()
    assert (x.effect, x.n_people, z.effect, z.n_people) == (6, 3, 3.5, 2)
    assert (x.ci_low, x.ci_high) == pytest.approx(
        stats.ttest_1samp([2, 5, 11], 0).confidence_interval()
    )


def test_connection_changes_are_signed_fisher_z():
    edited = WAVES.copy()
    edited[:, 1] = 0.8 * WAVES[:, 1] - 0.6 * WAVES[:, 0]
    summary = summary_of([explanation(WAVES, edited)])
    z = np.arctanh(-0.6)
    assert list(summary.connections.effect) == pytest.approx([z, 0, 0], abs=1e-6)
    coupling = summary.regions.query("measure == 'connectivity'").effect
    assert list(coupling) == pytest.approx([z / 2, z / 2, 0], abs=1e-6)
    assert summary.ranking.region.iloc[-1] == "z"


def test_networks_are_means_of_their_connections_and_untested_without_labels():
    edited = WAVES.copy()
    edited[:, 1] = 0.8 * WAVES[:, 1] - 0.6 * WAVES[:, 0]
    table = summary_of([explanation(WAVES, edited)], networks="ABB").networks
    assert list(table.network_a + table.network_b) == ["AA", "AB", "BB"]
    assert list(table.effect) == pytest.approx(
        [np.nan, np.arctanh(-0.6) / 2, 0], abs=1e-6, nan_ok=True
    )
    assert set(table.null) == {"none"} and not table.significant.any()


def test_time_leaves_out_censored_frames_and_takes_any_lengths():
    change = np.zeros((8, 3), np.float32)
    change[1], change[6] = [3, 0, 0], -1
    long = explanation(np.tile(WAVES, (2, 1)), np.tile(WAVES, (2, 1)) + change)
    short = replace(explanation(WAVES, WAVES, person="q"), censored=np.arange(4) == 3)
    summary = summary_of([long, short])
    size, signed = (summary.time[summary.time.measure == k] for k in ("magnitude", "activation"))
    assert list(signed.n_people) == [2, 2, 2, 1, 1, 1, 1, 1]
    assert list(signed.effect) == pytest.approx([0, 0.5, 0, 0, 0, 0, -1, 0])
    assert list(size.effect) == pytest.approx([0, 3**0.5 / 2, 0, 0, 0, 0, 1, 0])
    assert summary.time_map("a")[[1, 6], 0].tolist() == [1.5, -1]


def test_activation_is_the_change_in_the_task_contrast():
    events = (Event("faces", 10, 30), Event("rest", 40, 20), Event("houses", 60, 30))
    faces, houses = (regressor(events, ((name, 1),), 2.0, 60) for name in ("faces", "houses"))
    assert faces[19] == pytest.approx(1, abs=0.01) and faces[:6].max() == 0
    x = np.random.default_rng(0).standard_normal((60, 3)).astype(np.float32)
    edit = np.c_[faces + houses, houses - faces, 0 * faces].astype(np.float32)
    scans = [replace(explanation(x, x + edit), events=events, tr=2.0)]
    for contrast, row, effect in ((None, 0, 1), ({"faces": 1, "houses": -1}, 1, -1)):
        rows = summary_of(scans, contrast=contrast).regions.query("measure == 'activation'")
        assert rows.effect.iloc[row] == pytest.approx(effect, abs=1e-4)
    assert default_contrast([(Event("b", 0, 10), Event("a", 10, 10))]) == (("a", 1), ("b", -1))
    with pytest.raises(cb.InputError, match="Unknown condition 'cats'"):
        summary_of(scans, contrast={"cats": 1})


def test_hubs_count_the_top_connections_of_each_class():
    x = np.random.default_rng(0).standard_normal((500, 10)).astype(np.float32)
    edited = x.copy()
    edited[:, 4] += x[:, 0] - x[:, 7]
    hubs = summary_of([explanation(x, edited)], "abcdefghij").hubs
    assert list(hubs.connections) == [1, 0, 0, 0, 2, 0, 0, 1, 0, 0]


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
