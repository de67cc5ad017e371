"""Each simulated cause is where `Truth` says, and the scores give known edits their due."""

from collections import Counter

import numpy as np
import pytest

import counterbold as cb
from counterbold.features.connectivity import correlations
from counterbold.simulation.causes import DESIGNS

STATIC = [effect for effect, design in DESIGNS.items() if design.evidence is None]
STUDIES = [(effect, "series") for effect in DESIGNS]
STUDIES += [(effect, kind) for effect in STATIC for kind in ("map", "matrix")]


def cases_of(cohort):
    return [scan for scan in cohort if scan.label == "case"]


@pytest.mark.parametrize(("effect", "kind"), STUDIES)
def test_the_exact_model_recognises_the_classes_whatever_it_gives(effect, kind):
    cohort, truth = cb.simulate(effect, people=60, regions=32, kind=kind)
    decisions = truth.classifier().predict(cohort)
    assert np.mean(np.array(decisions) == cohort.labels) >= 0.85
    assert truth.classifier("scores").predict(cohort) == decisions
    assert truth.classifier("decisions").predict(cohort) == decisions
    assert set(truth.causes) == {scan.name for scan in cases_of(cohort)}
    counts = Counter(cause.number for cause in truth.causes.values())
    assert list(counts.values()) == [30 // len(truth.sets)] * len(truth.sets)


@pytest.mark.parametrize("effect", ["lag", "band_power", "changing_coupling"])
def test_evidence_in_time_leaves_the_classes_static_correlations_alike(effect):
    cohort, _ = cb.simulate(effect, people=200, regions=20)
    edges = np.stack([correlations(scan) for scan in cohort])
    is_case = np.array(cohort.labels) == "case"
    assert np.abs(edges[is_case].mean(0) - edges[~is_case].mean(0)).max() < 0.09


@pytest.mark.parametrize("kind", ["series", "map", "matrix"])
def test_the_true_counterfactual_scores_one_and_no_edit_scores_nothing(kind):
    base, _ = cb.simulate("none", people=120, regions=30, kind=kind)
    cohort, truth = cb.simulate("one_of_three_max", base=base, seed=1)
    before = {scan.name: scan.array for scan in base}
    true = cb.score({s.name: before[s.name] for s in cases_of(cohort)}, truth)
    assert true.inside.min() > 0.999 and true.recovered.min() == 1
    assert true.closed.median() == pytest.approx(1, abs=0.1)
    unchanged = cb.score({scan.name: scan.array for scan in cohort}, truth)
    assert unchanged.inside.max() == 0 and unchanged.recovered.abs().max() == 0
    assert unchanged.closed.median() == pytest.approx(0, abs=1e-3)


def test_half_of_the_true_edit_recovers_three_quarters():
    cohort, truth = cb.simulate("one_of_three", people=12, regions=30, kind="matrix")
    halves = {s.name: (s.array + truth.counterfactuals[s.name]) / 2 for s in cases_of(cohort)}
    assert np.allclose(cb.score(halves, truth).recovered, 0.75, atol=1e-4)


def test_a_case_is_scored_on_its_own_cause_and_a_control_on_the_best_one():
    cohort, truth = cb.simulate("one_of_three", people=12, regions=15)
    edit = np.zeros(15)
    edit[truth.sets[0]], edit[truth.sets[1]] = 2, 1
    scores = cb.score({scan.name: scan.array + edit for scan in cohort}, truth)
    for scan, inside in zip(cohort, scores.inside, strict=True):
        number = truth.causes[scan.name].number if scan.label == "case" else 0
        assert inside == pytest.approx([0.8, 0.2, 0][number], abs=1e-5)


def test_a_burst_is_scored_in_its_frames():
    cohort, truth = cb.simulate("burst", people=20, regions=20, frames=90)
    edit = np.isin(np.arange(20), truth.regions)
    throughout = cb.score({scan.name: scan.array + edit for scan in cohort}, truth)
    assert np.allclose(throughout.inside, 0.1)
    true = {scan.name: truth.counterfactuals[scan.name] for scan in cases_of(cohort)}
    assert cb.score(true, truth).inside.median() > 0.8  # z-scoring moves the other frames a little


def test_a_coupling_in_a_matrix_is_what_a_shared_signal_does_to_a_series():
    base, _ = cb.simulate("none", people=4, regions=10, frames=20_000)
    matrices = [np.corrcoef(scan.array.T) for scan in base]
    static = cb.Cohort.from_arrays(matrices, participants=base.participants, kind="matrix")
    planted = [cb.simulate("one_of_three", base=cohort)[0] for cohort in (base, static)]
    for series, matrix in zip(*planted, strict=True):
        assert np.abs(np.corrcoef(series.array.T) - matrix.array).max() < 0.04


def test_gaps_stay_gaps_and_a_persons_scans_share_their_cause():
    arrays = np.random.default_rng(0).normal(size=(12, 70, 10))
    arrays[0, :, 3], arrays[:, 5] = np.nan, np.nan
    base = cb.Cohort.from_arrays(arrays, participants=list("aabbccddeeff"))
    cohort, truth = cb.simulate("one_of_three", base=base, planted=3)
    assert 3 not in truth.regions
    assert not any(scan.array[~scan.valid].any() for scan in cohort)
    assert len({(s.participant, truth.causes[s.name].number) for s in cases_of(cohort)}) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effect": "lag", "kind": "map"}, "needs time series"),
        ({"effect": "changing_coupling", "frames": 30}, "needs 64 frames"),
        ({"effect": "one_of_three", "planted": 5}, "Cannot plant 3 × 5 regions in 12"),
    ],
)
def test_a_cause_that_does_not_fit_is_refused(options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.simulate(people=6, regions=12, **options)


def test_explanations_are_scored_as_their_arrays_are_if_the_model_recognises_them():
    cohort, truth = cb.simulate("graded", people=60, regions=10, frames=40, size=0.5)
    train, test = cohort.split(0.5)
    result = cb.explainer("attack").fit(train, truth.classifier()).explain(test)
    scores = cb.score(result, truth)
    of_arrays = cb.score({e.scan: e.counterfactual for e in result}, truth)
    is_recognised = scores.label == scores.predicted
    assert 0 < is_recognised.mean() < 1 and scores.inside[~is_recognised].isna().all()
    assert scores[is_recognised][of_arrays.columns].equals(of_arrays[is_recognised])
    _, other = cb.simulate("graded", people=60, regions=10, frames=40, seed=1)
    with pytest.raises(cb.InputError, match="this truth is from"):
        cb.score(result, other)
    with pytest.raises(cb.InputError, match="is 10 × 40, and the scan is 40 × 10"):
        cb.score({test[0].name: test[0].array.T}, truth)
