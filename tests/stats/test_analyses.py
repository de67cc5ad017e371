"""The CAG paper's analyses, with a method and a classifier whose every answer is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.evaluation.analyses import largest_changes, with_arrays
from counterbold.evaluation.findings import Findings
from counterbold.methods.attack import Attack
from counterbold.report.page.analyses import summarize_injections
from tests.support.scans import ragged


@pytest.fixture
def analyses(monkeypatch):
    """Class k has 1 in elements 2k and 2k + 1, and their sum is its logit. An edit adds 1.5 and 1
    to the target's. The first map has the label b, but looks like a."""
    arrays = np.pad(np.repeat(np.eye(3), 2, 1), ((0, 0), (0, 4)))
    cohort = cb.Cohort.from_arrays(np.tile(arrays, (5, 1)), "abc" * 5, kind="map")
    test = cb.Cohort.from_arrays(arrays[[0, 0, 1, 2]], "babc", kind="map")
    steps = torch.tensor(arrays * np.tile([1.5, 1], 5)).float()
    monkeypatch.setattr(
        Attack, "edit", lambda _, space, target, *__: space.x + steps.to(space.x)[target]
    )
    monkeypatch.setattr(cb.Cohort, "set_aside_validation", lambda self, seed: (self, self))
    classifier = cb.Classifier(lambda x: 3 * x[:, :6].unflatten(1, (3, 2)).sum(2), "abc")
    return cb.analyse(cb.explainer("attack", retries=0).fit(cohort, classifier), test, cohort)


def test_confusions_and_class_transfer(analyses):
    assert analyses.confusion().values.tolist() == [["a", 1, 0, 0], ["b", 1, 1, 0], ["c", 0, 0, 1]]
    assert np.array_equal(analyses.counterfactual_confusion()[["a", "b", "c"]], 4 * np.eye(3))
    assert list(analyses.class_transfer().rate) == [1, 1, 1]


def test_correct_scans_go_elsewhere_and_wrong_ones_home(analyses):
    assert [e.target != e.label == e.predicted for e in analyses.why_not()] == [True] * 3
    assert [(e.predicted, e.target, e.status) for e in analyses.why_wrong()] == [
        ("a", "b", "flipped")
    ]


def test_the_percentile_test_keeps_the_largest_changes(analyses):
    table = analyses.percentile_test()
    assert list(table.assigned) == [3, 3, 3, 3, 3, 0, 1, 1, 1, 1, 1, 0]
    change, valid = np.array([-4.0, 1, 2, 3, 9]), np.array([True] * 4 + [False])
    assert list(largest_changes(change, valid, 50, signed=False)[:4]) == [-4, 0, 0, 3]
    assert list(largest_changes(change, valid, 50, signed=True)[:4]) == [0, 0, 2, 3]


def test_the_difference_of_averages_crosses_half_way(analyses):
    table = analyses.difference_of_averages()
    assert list(table.cases) == ["correct"] * 3 + ["misclassified"]
    assert table.kappa.between(0.5, 0.6).all()  # at 0.5 the classes tie


def test_exaggeration_texture_and_injection(analyses):
    last = analyses.test[3:]
    assert analyses.exaggerate(last)[8][0].array[4:6].tolist() == [13, 9]
    assert analyses.texture(last, "a")[0].tolist() == [7.5, 5] + [0] * 8
    table = analyses.injection_test().sort_values("target")
    assert list(table.without) == [0.5, 0.25, 0.25, 0.25]
    figures = summarize_injections(table, 3)
    assert (figures["rate"], figures["among_others"], figures["p"]) == (1, 1, 2 / 2**4)
    assert list(analyses.injection_test(gain=0).among_others) == [0] * 4


def test_a_texture_is_injected_in_proportion_to_each_maps_range(analyses):
    scales = [1, 1, 1, 100]
    arrays = [scale * scan.array for scale, scan in zip(scales, analyses.test, strict=True)]
    scaled = replace(analyses, test=with_arrays(analyses.test, arrays))
    # Every texture adds 12.5 to its class. From the large map, that shrinks to 0.125 in the others.
    rates = scaled.injection_test().groupby("target").among_others.mean()
    assert rates.to_dict() == {"a": 1, "b": 1, "c": 0}


def test_a_replicate_of_itself_agrees(analyses):
    row = analyses.agreement([analyses.explainer]).iloc[1]
    assert list(row) == pytest.approx([2, 5 / 6, 1, 1])


def test_they_run_on_series_of_any_length_and_are_stored(planted, tmp_path):
    train, _, _, classifier = planted
    explainer, test = (
        cb.explainer().fit(train, classifier),
        ragged(labels=["case"] * 2 + ["control"] * 3),
    )
    analyses = cb.analyse(explainer, test, train)
    with pytest.raises(cb.InputError, match="series of one length"):
        analyses.injection_test()
    findings = Findings().add(analyses)
    findings.save(tmp_path / "findings.json")
    assert (
        Findings.load(tmp_path / "findings.json")
        .tables["percentile_test"]
        .equals(findings.tables["percentile_test"])
    )
    assert (
        "Percentile test" in cb.report(explainer.explain(test), tmp_path / "r.html", analyses).html
    )
