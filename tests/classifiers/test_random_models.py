"""Models that stay random in evaluation mode, whose average answer is explained."""

import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import counterbold as cb
from tests.support.matrices import cohort_of, matrices, study

CLASSES = ["control", "case"]
REGIONS = list(study()[1].regions)
TRAIN, TEST = cohort_of(matrices("correlation"), measure="correlation").split()


def edges(x):
    return x[:, REGIONS][:, :, REGIONS][:, *torch.triu_indices(4, 4, 1)]


MIDDLE = float(edges(torch.tensor(matrices("correlation"))).mean())


def average(x):
    return 20 * (edges(x).mean(1) - MIDDLE)


def with_dropout(x):
    return 20 * (F.dropout(edges(x), 0.3, training=True).mean(1) - MIDDLE)


def holding(generator, draw):
    return lambda x: average(x) + torch.as_tensor(draw(generator, len(x))).float()


MODELS = {
    "dropout": with_dropout,
    "one draw for the batch": lambda x: average(x) + torch.randn(()),
    "numpy": lambda x: average(x) + torch.tensor(np.random.randn(len(x))),  # noqa: NPY002
    "python": lambda x: average(x) + random.gauss(0, 1),
    "numpy generator": holding(np.random.default_rng(0), lambda rng, n: rng.normal(size=n)),
    "torch generator": holding(torch.Generator(), lambda rng, n: torch.randn(n, generator=rng)),
    "draws by value": lambda x: average(x) + torch.randn(int((x > 0.4).sum()))[-len(x) :],
}


def global_state():
    return pickle.dumps([torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()])  # noqa: NPY002


@pytest.mark.parametrize("name", MODELS)
def test_the_average_is_repeatable_whatever_the_batch_and_leaves_the_global_state(name):
    classifier, before = cb.Classifier(MODELS[name], CLASSES), global_state()
    classifier.prepare(TRAIN)
    scores = classifier.scores(TEST)
    assert global_state() == before
    torch.manual_seed(1)
    assert torch.equal(classifier.scores(TEST[::-1][:5]), scores.flip(0)[:5])
    truth = average(torch.tensor(np.stack([scan.array for scan in TEST])))
    assert (2 * scores[:, 1] - truth).square().mean().sqrt() < 0.3 * truth.std()


@pytest.mark.parametrize("method", ["anchored", "attack", "swap"])
def test_a_status_holds_for_the_true_average_and_survives_saving(method, tmp_path, capsys):
    before = global_state()
    explainer = cb.explainer(method).fit(TRAIN, cb.Classifier(with_dropout, CLASSES))
    result = explainer.explain(TEST)
    assert global_state() == before
    assert "average answer" in " ".join(capsys.readouterr().err.split())
    assert sum(e.status == "flipped" for e in result) >= len(TEST) - 1
    for e in result:
        old, new = average(torch.tensor(np.stack([e.original, e.counterfactual])))
        assert CLASSES[int(old > 0)] == e.predicted
        assert e.status != "flipped" or CLASSES[int(new > 0)] == e.target
    explainer.save(tmp_path, with_test=False)
    loaded = cb.load_explainer(tmp_path, cb.Classifier(with_dropout, CLASSES))
    (note,) = loaded.describe()["model_notes"]
    assert f"{loaded.describe()['draws']} seeded draws" in note
    for twin in (loaded, pickle.loads(pickle.dumps(explainer))):
        (again,) = twin.explain(TEST[3:4])
        np.testing.assert_allclose(again.counterfactual, result[3].counterfactual, atol=1e-4)


def test_a_random_regressor_lands_within_its_tolerance():
    regressor = cb.Regressor(lambda x: average(x) + 0.5 * torch.randn(len(x)))
    result = cb.explainer().fit(TRAIN, regressor).explain(TEST[:4], target=1.0, tolerance=0.3)
    assert {e.status for e in result} <= {"flipped", "already_target"}
    assert all(abs(average(torch.tensor(e.counterfactual)[None]) - 1) < 0.3 for e in result)


def test_more_noise_gets_more_draws_and_unused_numbers_get_none():
    def draws(noise):
        classifier = cb.Classifier(lambda x: average(x) + noise * torch.randn(len(x)), CLASSES)
        classifier.prepare(TRAIN)
        return classifier.setup.draws

    assert draws(0) is None
    assert 2 == draws(0.01).count < draws(5).count < draws(100).count == 64


CALLS = itertools.count()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: with_dropout(x) + next(CALLS), "two answers"),
        (lambda x: average(x) + float(np.random.default_rng().normal(0, 1e4)), "two answers"),
        (lambda x: with_dropout(x) - average(x).mean(), "rest of its batch"),
    ],
)
def test_state_and_dependence_on_the_batch_are_still_refused(model, message):
    with pytest.raises(cb.InputError, match=message):
        cb.Classifier(model, CLASSES).predict(TEST)
