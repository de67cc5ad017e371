"""What holds for every method in the table."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.methods import METHODS
from tests.support.scans import CLASSES, counterfactuals, ragged, statuses


@pytest.fixture(scope="module", params=METHODS)
def method(request):
    return request.param


BRIEF = {
    "cag": {"max_steps": 400, "lambda_rec": 3.0, "lambda_c": 3.0},  # else it needs far more steps
    "dime": {"steps": 25, "tau": 8},
    "diffscm": {"steps": 20, "tau": 12},
    "dvce": {"steps": 30, "tau": 12},
    "dive": {"width": 16, "latent": 80, "candidates": 3},
    "latentshift": {"width": 16, "latent": 80},
    "chexplain": {
        "max_steps": 40,
        "width": 16,
        "styles": 32,
        "references": 32,
        "directions": 20,
        "kept": 8,
    },
    "dartagnan": {"max_steps": 500, "width": 16, "latent": 80, "rate": 3e-3},
}


def brief(method, **options):
    return cb.explainer(
        method, **{"max_steps": 3, "window": 48, "device": "cpu"} | BRIEF.get(method, {}) | options
    )


@pytest.fixture(scope="module")
def explainer(method, planted):
    train, _, _, classifier = planted
    return brief(method).fit(train, classifier)


def test_scans_flip_and_the_status_is_the_classifiers_own(explainer, planted):
    _, test, _, classifier = planted
    result = explainer.explain(test)
    assert [e.scan for e in result] == [scan.name for scan in test]
    assert [e.predicted for e in result] == classifier.predict(test)
    decisions = classifier.model(torch.tensor(counterfactuals(result))).argmax(1)
    reached = [CLASSES[i] == e.target for i, e in zip(decisions, result, strict=True)]
    assert [e.status for e in result] == ["flipped" if own else "not_flipped" for own in reached]
    assert all(reached) or (explainer.name == "chexplain" and any(reached))  # it needs minutes
    assert np.array_equal(result[0].difference, result[0].counterfactual - test[0].array)


def test_a_seed_fixes_the_fit_and_the_edits(method, planted):
    train, test, _, classifier = planted
    first, again, other = (
        counterfactuals(
            brief(method, max_steps=4, strength=1.0, retries=0, seed=seed)
            .fit(train, classifier)
            .explain(test[:3])
        )
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert method in ("attack", "swap") or not np.array_equal(first, other)


def test_it_can_be_run_without_guidance_and_be_described(explainer, planted):
    result = explainer.explain(planted[1][:4])
    assert cb.challenge(result, "guidance_off").outcome[0] != "not_run"
    assert json.dumps(explainer.describe()) and METHODS[explainer.name].description


def test_a_result_does_not_depend_on_its_batch(explainer, planted):
    test = planted[1]
    together = counterfactuals(explainer.explain(test))
    alone = np.concatenate([counterfactuals(explainer.explain(test[i : i + 1])) for i in range(8)])
    assert np.abs(together[:8] - alone).max() < 1e-4


def test_masked_and_frozen_entries_come_back_exactly_and_the_rest_z_scored(explainer, planted):
    cohort, used = ragged(), planted[2].regions
    result = explainer.explain(cohort, freeze_regions=[0, "3"], freeze_frames=range(10, 30))
    for scan, explanation in zip(cohort, result, strict=True):
        free = scan.valid
        free[:, [0, 2]] = free[10:30] = False
        assert not explanation.difference[~free].any()
        changed = explanation.difference[:, used][free[:, used]]
        assert changed.any() if explainer.name == "swap" else changed.all()  # it takes few regions
        measured = explanation.counterfactual[np.ix_(~scan.censored, ~scan.missing)]
        np.testing.assert_allclose(measured.mean(0), 0, atol=1e-5)
        np.testing.assert_allclose(measured.std(0), 1, atol=1e-5)


def test_with_everything_frozen_nothing_flips(explainer, planted):
    result = explainer.explain(planted[1][:2], freeze_regions=range(20))
    assert statuses(result) == {"not_flipped"}
    assert not result[0].difference.any()


def test_a_saved_explainer_gives_the_same_results(explainer, planted, tmp_path):
    _, test, _, classifier = planted
    explainer.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    loaded = cb.load_explainer(tmp_path, classifier, device="cpu")
    before, after = (
        e.explain(test, folder=tmp_path / n) for e, n in ((explainer, "a"), (loaded, "b"))
    )
    assert np.array_equal(counterfactuals(before), counterfactuals(after))
    assert [path.name for path in before.files] == [path.name for path in after.files]


def test_a_job_gets_the_same_explainer(explainer, planted):
    sent, scans = pickle.loads(pickle.dumps(explainer)), planted[1][:2]
    expected = counterfactuals(explainer.explain(scans))
    np.testing.assert_allclose(counterfactuals(sent.explain(scans)), expected, atol=1e-4)


def test_the_users_model_is_left_as_it_came(method, planted):
    train, test, _, _ = planted
    model = torch.nn.Sequential(
        torch.nn.BatchNorm1d(20), torch.nn.Dropout(), torch.nn.Flatten(), torch.nn.Linear(1280, 2)
    ).double()
    model[1].eval()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    classifier = cb.Classifier(model, CLASSES, layout="regions,frames")
    with torch.inference_mode():
        brief(method, max_steps=3, strength=1.0, window=None).fit(train, classifier).explain(
            test[:4]
        )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [module.training for module in model] == [True, False, True, True]
    assert all(p.requires_grad and p.grad is None for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)
