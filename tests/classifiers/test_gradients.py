"""Telling a gradient that misleads from that of a model which is merely nonlinear."""

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.classifiers.gradients import compare_with_differences
from tests.support.matrices import cohort_of, matrices, study

CLASSES = ["control", "case"]
RUNS, TRUTH = study()
COHORTS = {"series": RUNS, "matrix": cohort_of(matrices("correlation"), measure="correlation")}
REGIONS = list(TRUTH.regions)
OTHERS = [i for i in range(12) if i not in REGIONS]


def edges(r):
    return r[:, REGIONS][:, :, REGIONS][:, *torch.triu_indices(4, 4, 1)]


MIDDLE = float(edges(torch.tensor(matrices("correlation"))).mean())


def smooth(r):
    return 20 * (edges(r).mean(1) - MIDDLE)


def thresholded(r):
    """The graph decides, and the gradient sees only an irrelevant edge."""
    return 8 * ((edges(r) > MIDDLE).float().mean(1) - 0.45) + 0.3 * r[:, OTHERS[0], OTHERS[1]]


def relu_network(r):
    generator = torch.Generator().manual_seed(0)
    hidden = r.flatten(1)
    for width in (64, 64, 64, 1):
        weight = torch.randn(hidden.shape[1], width, generator=generator) / 6
        hidden = (hidden.relu() - 0.3) @ weight
    return hidden[:, 0]


def wrapped(model, kind):
    classifier = cb.Classifier(model, CLASSES, input="correlation")
    classifier.prepare(COHORTS[kind])
    return classifier


@pytest.mark.parametrize("kind", COHORTS)
@pytest.mark.parametrize(
    "model",
    [
        smooth,
        relu_network,
        lambda r: 2.5 * (0.8 * smooth(r)).tanh(),
        lambda r: (4 * smooth(r)).sigmoid(),
        lambda r: torch.stack([-smooth(r), 3 * smooth(r)], 1).softmax(1),
        lambda r: 20 * (edges(r).topk(2).values.mean(1) - MIDDLE),
        lambda r: smooth(r).bfloat16(),
    ],
    ids=["linear", "relu", "steep", "saturated", "softmax", "top", "rounded"],
)
def test_a_true_gradient_is_kept_however_nonlinear(model, kind):
    classifier = wrapped(model, kind)
    assert compare_with_differences(classifier, COHORTS[kind]).gap < 0.2
    assert classifier.has_slope(COHORTS[kind])


@pytest.mark.parametrize("kind", COHORTS)
@pytest.mark.parametrize("share", [0.5, 0.9])
def test_the_gap_is_the_share_of_a_detached_branch(kind, share):
    classifier = wrapped(lambda r: smooth(r).lerp(smooth(r).detach(), share), kind)
    assert compare_with_differences(classifier, COHORTS[kind]).gap == pytest.approx(share, abs=0.05)
    assert not classifier.has_slope(COHORTS[kind])


@pytest.mark.parametrize("kind", COHORTS)
def test_anchored_queries_a_thresholded_model_and_finds_its_regions(kind):
    train, test = COHORTS[kind].split()
    explainer = cb.explainer().fit(train, wrapped(thresholded, kind))
    result = explainer.explain(test)
    assert "queried instead" in explainer.describe()["model_notes"][0]
    assert {e.status for e in result} == {"flipped"}
    assert set(np.argsort(-sum(e.region_change() for e in result))[:4]) == set(REGIONS)


def test_a_gradient_method_says_that_it_is_misled_or_refuses():
    cohort = COHORTS["matrix"]
    halved = wrapped(lambda r: smooth(r) + smooth(r).detach(), "matrix")
    (note,) = cb.explainer("attack").fit(cohort, halved).describe()["model_notes"]
    assert "off by 50%" in note
    reversed_slope = wrapped(lambda r: 2 * smooth(r).detach() - smooth(r), "matrix")
    with pytest.raises(cb.InputError, match=r"gradient misleads.*use 'anchored'"):
        cb.explainer("attack").fit(cohort, reversed_slope)
