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
