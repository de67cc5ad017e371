"""Findings for evidence that is no difference in the mean of connections or activation."""

from dataclasses import replace

import numpy as np
import pytest

import counterbold as cb
from tests.support import evidence
from tests.support.designs import differing, null_of

SMALL = {"people": 160, "regions": 20, "frames": 128}


@pytest.mark.parametrize(
    ("cause", "feature", "statistic"),
    [
        ("one_of_three", "connections", "mean"),
        ("exactly_one", "connections", "spread"),
        ("lag", "lags", "mean"),
        ("either_lag", "lags", "spread"),
        ("band_power", "bands", "mean"),
        ("changing_coupling", "dynamics", "mean"),
        ("burst", "peaks", "mean"),
    ],
)
def test_a_causes_regions_are_found_under_its_name(cause, feature, statistic):
    cohort, truth = evidence.simulate(cause, **SMALL)
    regions = cb.summarize(evidence.explained(cohort, truth, "attack")).regions
    rows = regions.query("significant and measure == 'magnitude'")
    assert {int(name) - 1 for name in rows.region} == set(truth.regions)
    assert (set(rows.feature), set(rows.statistic)) == ({feature}, {statistic})
    assert regions.feature[~regions.significant].isna().all()


@pytest.mark.parametrize("kind", ["map", "matrix"])
def test_exactly_one_of_two_is_found_without_time_and_by_a_saved_explainer(kind, tmp_path):
    cohort, truth = evidence.simulate("exactly_one", kind=kind, **SMALL)
    train, test = cohort.split()
    cb.explainer("attack").fit(train, truth.classifier()).save(tmp_path)
    result = cb.load_explainer(tmp_path, truth.classifier()).explain(test)
    assert evidence.findings(result).keys() == set(truth.regions)


@pytest.mark.parametrize("relabel", [evidence.with_shuffled_labels, evidence.caused_by_site])
@pytest.mark.parametrize("cause", ["exactly_one", "either_lag"])
def test_a_cause_that_is_not_the_labels_is_no_finding(cause, relabel):
    cohort, _ = evidence.simulate(cause, people=80, regions=10, frames=64)
    nulls = [null_of(relabel(cohort, seed), ignores_time=False) for seed in range(5)]
    assert sum(bool(differing(null)) for null in nulls) <= 1


def test_a_kind_that_differs_but_that_the_model_ignores_is_no_finding():
    cohort, lag = evidence.simulate("lag", **SMALL)
    bursts, burst = evidence.simulate("burst", seed=1, **SMALL)
    lag_only = set(lag.regions) - set(burst.regions)
    by_label = [sorted(scans, key=lambda scan: scan.label) for scans in (cohort, bursts)]
    is_lagged = np.isin(np.arange(20), list(lag_only))
    cohort = cohort.subset(
        replace(a, source=np.where(is_lagged, a.array, b.array))
        for a, b in zip(*by_label, strict=True)
    )
    assert lag_only and lag_only <= differing(null_of(cohort, ignores_time=False))
    features_of = evidence.findings(evidence.explained(cohort, burst, "attack"))
    assert features_of == {region: {"peaks"} for region in burst.regions}


def test_a_class_that_is_noisier_everywhere_has_no_spread_of_its_own_in_any_region():
    labels = np.arange(120) % 4 == 0
    n_alarms = 0
    for seed in range(40):
        maps = np.random.default_rng(seed).standard_normal((120, 30)) * (1 + labels[:, None])
        null = null_of(cb.Cohort.from_arrays(maps, labels.astype(int), kind="map"), seed=seed)
        spreads = {key: draws for key, draws in null.draws.items() if key[1].statistic == "spread"}
        n_alarms += bool(differing(replace(null, draws=spreads)))
    assert spreads and n_alarms <= 5


def test_a_set_that_is_never_edited_is_found_if_it_decides_which_way_the_other_goes():
    cohort, truth = evidence.simulate("exactly_one", **SMALL)
    train, test = cohort.split()
    explainer = cb.explainer("attack").fit(train, truth.classifier())
    result = explainer.explain(test, freeze_regions=truth.sets[0].tolist())
    assert not any(e.difference[:, truth.sets[0]].any() for e in result)
    assert evidence.findings(result).keys() == set(truth.regions)


def test_a_cause_of_three_that_the_model_ignores_is_no_finding():
    cohort, truth = evidence.simulate("one_of_three", **SMALL)
    twin = replace(truth, sets=truth.sets[:2])
    features_of = evidence.findings(evidence.explained(cohort, twin, "attack"))
    assert features_of.keys() == set(np.concatenate(twin.sets))


@pytest.mark.parametrize("cause", ["band_power", "exactly_one_band"])
def test_a_region_is_no_finding_just_because_its_pairs_with_edited_regions_change(cause):
    cohort, truth = evidence.simulate(cause, **SMALL)
    assert differing(null_of(cohort, ignores_time=False)) > set(truth.regions)
    assert evidence.findings(evidence.explained(cohort, truth)).keys() == set(truth.regions)
