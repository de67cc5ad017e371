"""What holds for every method, on every kind of scan and of model that it declares.

Methods run at their default settings, except as the tables below say.
"""

import copy
import json
import pickle
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.data.kinds import KINDS
from counterbold.data.kinds.base import FEWEST_FRAMES
from counterbold.methods import METHODS
from counterbold.methods.generative.base import GenerativeMethod
from tests.support.examples import EXAMPLES
from tests.support.scans import CLASSES, counterfactuals, statuses

# Full training takes minutes, so it stops after three steps, as a Gaussian or linear start allows.
# These methods start from nothing, and need more steps to move a scan at all.
MAX_STEPS = {"cag": 400, "dartagnan": 200}
FEW_STEPS = 50  # enough on maps, and for the tests that need no flip

# Every scan must flip, except for methods whose one pass does not ask the model where it is.
LEAST_FLIP_RATE = {"cag": 0.8, "dartagnan": 0.8, "diffscm": 0.8}

# A method that decodes a scan from a code must give that scan back. An unrelated one lies at 200.
MOST_PROXIMITY = 100

# These take up to 1,830 denoiser calls for a scan. Only the test of their flips makes them all.
SHORT_CHAINS = {
    "dime": {"steps": 25, "tau": 8},
    "diffscm": {"steps": 20, "tau": 12},
    "dvce": {"steps": 30, "tau": 12},
}

DRAW_NO_NOISE = {"attack", "swap"}
TARGET, TOLERANCE = 0.0, 0.25  # of a regressor; its scores lie several units from there


class Case(NamedTuple):
    method: str
    make_example: Callable
    is_regressor: bool

    def __str__(self):
        model = "regressor" if self.is_regressor else "classifier"
        return f"{self.method}-{self.make_example.__name__}-{model}"

    @property
    def example(self):
        example = made_once(self.make_example)
        return example.scored if self.is_regressor else example

    @property
    def model(self):
        return self.example.regressor if self.is_regressor else self.example.classifier

    @property
    def is_series(self):
        return self.example.cohort.kind == "series"

    def explainer(self, **options):
        steps = MAX_STEPS.get(self.method, 3)
        if not self.is_series:
            steps = min(steps, FEW_STEPS)
        return cb.explainer(self.method, **{"max_steps": steps, "device": "cpu"} | options)

    def quick_explainer(self, **options):
        """With a window shorter than the series, so that the windows are tested too."""
        quick = {"max_steps": min(MAX_STEPS.get(self.method, 3), FEW_STEPS)}
        quick |= SHORT_CHAINS.get(self.method, {})
        if self.is_series:
            quick["window"] = 24
        return self.explainer(**quick | options)

    def explain(self, explainer, cohort, **options):
        goal = {"target": TARGET, "tolerance": TOLERANCE} if self.is_regressor else {}
        return explainer.explain(cohort, **goal, **options)


CASES = [
    Case(name, make_example, is_regressor)
    for name, method in METHODS.items()
    for kind in method.kinds
    for make_example in EXAMPLES.get(kind, ())
    for is_regressor in ([False, True] if method.takes_regressors else [False])
]
SERIES_CASES = [case for case in CASES if case.make_example in EXAMPLES["series"]]
SERIES_METHODS = [name for name, method in METHODS.items() if "series" in method.kinds]


@cache
def made_once(make_example):
    return make_example()


@cache
def fitted_once(case):
    return case.quick_explainer().fit(case.example.train, case.model)


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    return request.param


@pytest.fixture
def explainer(case):
    return fitted_once(case)


def by_region(array, cohort):
    """(rows, regions), for any kind of scan."""
    return array.reshape(-1, len(cohort.regions))


def test_every_kind_has_an_example_and_a_method():
    declared = {kind for method in METHODS.values() for kind in method.kinds}
    assert set(EXAMPLES) == set(KINDS), "add a study of the new kind to tests/support/examples.py"
    assert declared == set(KINDS)
    for kind, makers in EXAMPLES.items():
        assert {made_once(make).cohort.kind for make in makers} == {kind}


def test_at_its_defaults_it_flips_scans_and_does_so_by_its_guidance(case):
    example = case.example
    explainer = case.explainer().fit(example.train, case.model)
    result = case.explain(explainer, example.test)
    assert [e.scan for e in result] == [scan.name for scan in example.test]
    assert np.array_equal(result[0].difference, result[0].counterfactual - example.test[0].array)

    scores = example.score(torch.tensor(counterfactuals(result))).numpy()
    if case.is_regressor:
        arrived = np.abs(scores - TARGET) <= TOLERANCE
    else:
        assert [e.predicted for e in result] == case.model.predict(example.test)
        arrived = (scores > 0) == [e.target == "case" for e in result]
    assert [e.status for e in result] == np.where(arrived, "flipped", "not_flipped").tolist()
    assert arrived.mean() >= LEAST_FLIP_RATE.get(case.method, 1.0)
    if issubclass(METHODS[case.method], GenerativeMethod):
        assert np.mean([e.size.proximity for e in result]) < MOST_PROXIMITY

    assert cb.challenge(result, "guidance_off").outcome[0] == "passed"
    assert json.dumps(explainer.describe()) and METHODS[case.method].description


def test_a_seed_fixes_the_fit_and_the_edits(case):
    def edits(seed):
        explainer = case.quick_explainer(max_steps=4, strength=1.0, retries=0, seed=seed)
        explainer.fit(case.example.train, case.model)
        return counterfactuals(case.explain(explainer, case.example.test[:3]))

    first = edits(seed=1)
    assert np.array_equal(first, edits(seed=1))
    assert case.method in DRAW_NO_NOISE or not np.array_equal(first, edits(seed=2))


def test_a_result_does_not_depend_on_its_batch(case, explainer):
    test = case.example.test
    together = counterfactuals(case.explain(explainer, test))
    alone = [counterfactuals(case.explain(explainer, test[i : i + 1])) for i in range(6)]
    assert np.abs(together[:6] - np.concatenate(alone)).max() < 1e-4


def test_missing_and_frozen_regions_come_back_exactly(case, explainer):
    example = case.example
    frozen, *edited = example.planted.tolist()
    missing = max(set(range(len(example.test.regions))) - {frozen, *edited})
    arrays = [scan.array.copy() for scan in example.test[:4]]
    others = np.arange(len(example.test.regions)) != missing
    scan = example.test[0]
    arrays[0][~scan.kind.entries(others.reshape(scan.missing.shape), ~scan.censored)] = np.nan
    cohort = cb.Cohort.from_arrays(arrays, kind=example.test.kind)

    result = case.explain(explainer, cohort, freeze_regions=[frozen])
    changes = [by_region(explanation.difference, cohort) for explanation in result]
    assert not changes[0][:, missing].any()
    for change in changes:
        assert change[:, edited].any() and not change[:, frozen].any()


def test_with_everything_frozen_nothing_flips(case, explainer):
    scans = case.example.test[:2]
    result = case.explain(explainer, scans, freeze_regions=range(len(scans.regions)))
    assert statuses(result) == {"not_flipped"}
    assert not result[0].difference.any()


def test_a_saved_explainer_gives_the_same_results(case, explainer, tmp_path):
    explainer.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    loaded = cb.load_explainer(tmp_path, case.model, device="cpu")
    before = case.explain(explainer, case.example.test, folder=tmp_path / "before")
    after = case.explain(loaded, case.example.test, folder=tmp_path / "after")
    assert np.array_equal(counterfactuals(after), counterfactuals(before))
    assert [path.name for path in before.files] == [path.name for path in after.files]


def test_a_job_gets_the_same_explainer(case, explainer):
    sent, scans = pickle.loads(pickle.dumps(explainer)), case.example.test[:2]
    expected = counterfactuals(case.explain(explainer, scans))
    np.testing.assert_allclose(counterfactuals(case.explain(sent, scans)), expected, atol=1e-4)


def test_the_users_model_is_left_as_it_came(case):
    train, test = case.example.train, case.example.test
    inputs, outputs = train[0].array.size, 1 if case.is_regressor else 2
    network = torch.nn.Sequential(
        torch.nn.Flatten(),
        torch.nn.Dropout(),
        torch.nn.BatchNorm1d(inputs),
        torch.nn.Linear(inputs, outputs),
    ).double()
    network[1].eval()
    before, random_state = copy.deepcopy(network.state_dict()), torch.get_rng_state()
    model = cb.Regressor(network) if case.is_regressor else cb.Classifier(network, CLASSES)
    with torch.inference_mode():
        explainer = case.quick_explainer(max_steps=3, strength=1.0, window=None)
        case.explain(explainer.fit(train, model), test[:4])
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert [module.training for module in network] == [True, False, True, True]
    assert all(p.requires_grad and p.grad is None for p in network.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("series_case", SERIES_CASES, ids=str)
def test_series_of_any_length_keep_their_gaps_and_frozen_frames_and_stay_z_scored(series_case):
    case, rng = series_case, np.random.default_rng(0)
    arrays = [50 + 7 * rng.standard_normal((frames, 8)) for frames in (17, 24, 25, 61, 61)]
    arrays[1][:, 7], arrays[3][5] = 0, np.nan  # a missing region and a censored frame
    cohort, planted = cb.Cohort.from_arrays(arrays), case.example.planted
    result = case.explain(
        fitted_once(case), cohort, freeze_regions=[0, "3"], freeze_frames=range(10, 30)
    )
    for scan, explanation in zip(cohort, result, strict=True):
        free = scan.valid
        free[:, [0, 2]] = free[10:30] = False
        assert not explanation.difference[~free].any()
        changed = explanation.difference[:, planted][free[:, planted]]
        assert changed.any() if case.method == "swap" else changed.all()  # it takes few regions
        measured = explanation.counterfactual[np.ix_(~scan.censored, ~scan.missing)]
        np.testing.assert_allclose(measured.mean(0), 0, atol=1e-5)
        np.testing.assert_allclose(measured.std(0), 1, atol=1e-5)


@pytest.mark.parametrize("method", SERIES_METHODS)
def test_it_fits_to_the_shortest_blocks(method):
    arrays = np.random.default_rng(0).standard_normal((20, 5, 6))
    arrays[::2, :, :3] += 2
    blocks = [x[: FEWEST_FRAMES + i % 2] for i, x in enumerate(arrays)]
    cohort = cb.Cohort.from_arrays(blocks, [*CLASSES] * 10, range(20), standardize=False)
    options = {"max_steps": 2, "strength": 1.0, "retries": 0} | SHORT_CHAINS.get(method, {})
    explainer = cb.explainer(method, **options).fit(cohort, cb.train_classifier(cohort, "pattern"))
    for explanation in explainer.explain(cohort[:2]):
        assert explanation.status in ("flipped", "not_flipped") and explanation.difference.any()


@pytest.mark.parametrize("method", METHODS)
def test_what_a_method_does_not_declare_is_refused(method):
    declared = METHODS[method]
    for kind in EXAMPLES.keys() - set(declared.kinds):
        example = made_once(EXAMPLES[kind][0])
        with pytest.raises(cb.InputError, match=method):
            cb.explainer(method).fit(example.train, example.classifier)
    if not declared.takes_regressors:
        example = made_once(EXAMPLES[declared.kinds[0]][0]).scored
        with pytest.raises(cb.InputError, match="regressor"):
            cb.explainer(method).fit(example.train, example.regressor)
