"""The controls on studies whose evidence is not in the mean of the connections."""

from dataclasses import replace

import pytest

import counterbold as cb
from tests.support import evidence
from tests.support.frauds import outcomes

SMALL = {"people": 200, "regions": 16, "frames": 128}


@pytest.mark.parametrize("cause", ["lag", "band_power"])
def test_the_judge_follows_sound_edits_and_an_attack_fails(cause):
    cohort, truth = evidence.simulate(cause, **SMALL)
    sound = outcomes(evidence.explained(cohort, truth), "accuracy,judge,attack")
    assert set(sound.values()) == {"passed"}
    assert outcomes(evidence.explained(cohort, truth, "attack"), "attack") == {"attack": "failed"}


def test_a_model_that_memorised_the_labels_does_not_lift_the_judge_above_chance():
    cohort, truth = evidence.simulate("lag", **SMALL)
    result = evidence.explained(evidence.with_shuffled_labels(cohort), truth, "attack")
    table = cb.evaluate([replace(e, predicted=e.label) for e in result])
    assert (table.judged == table.label).mean() < 0.7


@pytest.mark.parametrize("cause", ["lag", "exactly_one"])
def test_folds_agree_in_the_kind_of_evidence_that_was_found(cause):
    cohort, truth = evidence.simulate(cause, **SMALL)
    folds = cb.Classifier.from_folds([(truth.classifier(), h.people) for h in cohort.split(0.5)])
    result = cb.explainer("attack").fit(cohort, folds).explain(cohort)
    assert outcomes(result, "folds") == {"folds": "passed"}
