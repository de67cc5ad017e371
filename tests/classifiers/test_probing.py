"""A model is called as its owner calls it, and judged by its answers, however it is wrapped."""

import copy
import functools
import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, scale
from sklearn.svm import SVC
from torch import nn

import counterbold as cb
from counterbold import store
from counterbold.classifiers.classes import better_order, sort_labels
from counterbold.runtime.hardware import Hardware
from tests.support.devices import on_second_device, stand_in

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:", "ignore::torch.jit.TracerWarning")

Y = np.arange(48) % 3
MAPS = (np.random.default_rng(0).standard_normal((48, 6)) + 4 * np.eye(6)[Y]).astype(np.float32)
X, NAMES = torch.tensor(MAPS), ["a", "b", "c"]
COHORT = cb.Cohort.from_arrays(MAPS, np.array(NAMES)[Y], kind="map")
TWO = COHORT.where(Y < 2)


def named(outputs):
    return [NAMES[k] for k in outputs.argmax(1)]


def network():
    """In training mode."""
    model = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.5), nn.Linear(6, 3))
    model[2].weight.data = torch.eye(3, 6)
    return model


class Holder:
    def __init__(self, model):
        self.models = {"best": [model]}

    def __call__(self, x):
        return self.models["best"][0].forward(x)

    def predict_proba(self, x):
        return self(torch.as_tensor(x)).softmax(1).detach().numpy()


def from_a_library(model):
    """No attribute or closure leads to it."""
    hidden = type("Library", (), {"model": model})
    return lambda x: hidden.model(x)


WRAPPERS = {
    "lambda": lambda model: lambda x: model(x),
    "partial": lambda model: functools.partial(nn.Sequential.forward, model),
    "method": lambda model: Holder(model).__call__,
    "estimator": Holder,
    "library": from_a_library,
    "double": lambda model: from_a_library(model.double()),
    "script": lambda model: torch.jit.script(model),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_network_in_training_mode_is_evaluated_and_left_as_it_was(wrapper):
    model = network()
    before = copy.deepcopy(model).eval()
    classifier = cb.Classifier(WRAPPERS[wrapper](model), NAMES)
    assert classifier.predict(COHORT) == named(before(X))
    assert cb.explainer().fit(COHORT, classifier).explain(COHORT[:1])[0].status == "flipped"
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), check_dtype=False)


def test_a_network_that_was_traced_in_training_is_refused_and_keeps_its_statistics():
    traced = torch.jit.trace(
        nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)), X, check_trace=False
    )
    before = copy.deepcopy(traced.state_dict())
    with pytest.raises(cb.InputError, match="rest of its batch"):
        cb.Classifier(lambda x: traced(x), NAMES).predict(COHORT)
    torch.testing.assert_close(traced.state_dict(), before)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x[:, :3].cumsum(0),  # the first scan is right
        lambda x: 1000 + x[:, :3] - x[:, :3].mean(0),
        lambda x: x[:, :3].softmax(0),
        lambda x: x[:, :3] / len(x),
        make_pipeline(FunctionTransformer(scale), LogisticRegression()).fit(MAPS, Y),
    ],
)
def test_a_model_that_depends_on_its_batch_is_refused_at_any_use(model):
    with pytest.raises(cb.InputError, match="rest of its batch"):
        cb.Classifier(model, NAMES).predict(COHORT)
    with pytest.raises(cb.InputError, match="rest of its batch"):
        cb.attribute("occlusion", cb.Classifier(model, NAMES), COHORT[:1])


def test_a_model_that_begins_to_keep_state_after_fitting_is_refused():
    drift, calls = [0.0], iter(range(10**6))
    classifier = cb.Classifier(lambda x: x[:, :3] + drift[0] * next(calls), NAMES)
    explainer, drift[0] = cb.explainer().fit(COHORT, classifier), 1.0
    with pytest.raises(cb.InputError, match="two answers"):
        explainer.explain(COHORT[:2])


def only(takes):
    def model(x):
        assert takes(x)
        return x[:, :3]

    return model


@pytest.mark.parametrize(
    "model",
    [
        only(lambda x: len(x) > 1),
        only(lambda x: len(x) == 1),
        only(lambda x: len(x) == 16),
        only(lambda x: isinstance(x, np.ndarray)),
        only(lambda x: x.dtype == torch.float64),
        SimpleNamespace(decision_function=only(lambda x: x.dtype == np.float32)),
        lambda x: x[:, :3].roll(int(len(x) == 1), 1),
    ],
)
def test_a_model_gets_the_input_that_it_takes(model):
    classifier = cb.Classifier(model, NAMES)
    assert classifier.predict(COHORT[:21]) == named(X[:21])
    assert classifier.predict(COHORT[:1]) == named(X[:1])


@pytest.mark.parametrize("wrapper", ["lambda", "library"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@on_second_device
def test_a_function_around_a_network_on_a_gpu(wrapper, dtype):
    model = network().to(Hardware.choose().device, dtype)
    result = cb.explainer().fit(COHORT, cb.Classifier(WRAPPERS[wrapper](model), NAMES)).explain(TWO)
    assert {e.status for e in result} == {"flipped"}
    if wrapper == "library":  # only a failed call shows where its network is
        stand_in.refusals.clear()


def test_a_function_around_a_network_gives_it_input_on_its_device():
    model, devices = nn.Linear(6, 3, device="meta"), []

    def spy(x):
        devices.append(x.device.type)
        return torch.ones(len(x), model.out_features)

    cb.Classifier(spy, NAMES).predict(COHORT)
    assert set(devices) == {"meta"}


def test_one_against_one_scores_inside_a_search():
    pipeline = make_pipeline(SVC(decision_function_shape="ovo"))
    search = GridSearchCV(pipeline, {"svc__C": [1]}, cv=2).fit(MAPS, COHORT.labels)
    before = pickle.dumps(search)
    for model in (search, lambda x: search.decision_function(x.numpy())):
        assert cb.Classifier(model, NAMES).predict(COHORT) == list(search.predict(MAPS))
    assert pickle.dumps(search) == before


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(MAPS, columns=[*"uvwxyz"])
    model = LogisticRegression().fit(frame, COHORT.labels)
    turned = cb.Cohort.from_arrays(MAPS[:, ::-1], kind="map", regions="ZYXWVU")
    result = cb.explainer().fit(turned, cb.Classifier(model)).explain(turned)
    edited = pd.DataFrame([e.counterfactual[::-1] for e in result], columns=frame.columns)
    assert [e.predicted for e in result] == list(model.predict(frame))
    assert [e.target for e in result] == list(model.predict(edited))


@pytest.mark.parametrize(("kind", "units"), [("tangent", 0.01), ("tangent", 30), ("precision", 30)])
def test_z_scores_are_refused_for_a_measure_that_was_fitted_to_other_units(planted, kind, units):
    train = planted[0]
    pipeline = make_pipeline(ConnectivityMeasure(kind=kind, vectorize=True), SVC())
    pipeline.fit([units * scan.array for scan in train], train.labels)
    with pytest.raises(cb.InputError, match="standardize=False"):
        cb.Classifier(pipeline).predict(train)
    with pytest.raises(cb.InputError, match="standardize=False"):
        cb.Classifier(lambda x: pipeline.decision_function(x), train.classes).predict(train)


def estimator(method, function):
    return SimpleNamespace(**{method: lambda x: function(torch.tensor(x)[:, :3]).numpy()})


@pytest.mark.parametrize(
    "model",
    [
        estimator("predict_proba", lambda y: y.log_softmax(1)),
        estimator("predict_proba", lambda y: y),
        estimator("predict", lambda y: y.softmax(1)),
        lambda x: (x, x[:, :3]),
        lambda x: (None, x.sum(), x[:, :3].argmax(1), x[:, :3]),
        lambda x: 100 * x[:, :3].softmax(1),
        lambda x: {"scores": x[:, :3, None, None], "embedding": x},
        lambda x: x[:, :3].tolist(),
    ],
)
def test_probabilities_are_the_models_own(model):
    probabilities = cb.Classifier(model, NAMES).scores(COHORT).softmax(1)
    torch.testing.assert_close(probabilities, X[:, :3].softmax(1), atol=1e-5, rtol=0)


def test_independent_sigmoids_are_normalised_and_small_logits_are_not():
    sigmoids = X[:, :3].sigmoid()
    probabilities = cb.Classifier(lambda x: x[:, :3].sigmoid(), NAMES).scores(COHORT).softmax(1)
    torch.testing.assert_close(probabilities, sigmoids / sigmoids.sum(1, keepdim=True))
    head = nn.Linear(6, 3)
    head.weight.data, head.bias.data = 0.1 * torch.eye(3, 6), torch.full((3,), 0.5)
    torch.testing.assert_close(
        cb.Classifier(lambda x: head(x.tanh()), NAMES).scores(COHORT), head(X.tanh()).detach()
    )


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (lambda x: x[:, :3].argmax(1), NAMES),
        (lambda x: x[:, :3].argmax(1) + 1, ["1", "2", "3"]),
        (lambda x: np.array(NAMES)[x[:, :3].argmax(1).numpy()], NAMES),
        (lambda x: nn.functional.one_hot(x[:, :3].argmax(1), 3), NAMES),
        (estimator("predict", lambda y: y.argmax(1).float()), NAMES),
        (lambda x: x[:, :2].argmax(1) + 1, ["1", "2"]),
        (lambda x: (x[:, 1] - x[:, 0]).sign(), ["a", "b"]),
        (lambda x: x[:, 1] > x[:, 0], ["a", "b"]),
    ],
)
def test_a_model_that_gives_labels(model, classes):
    cohort = cb.Cohort.from_arrays(MAPS, kind="map")
    result = cb.explainer().fit(cohort, cb.Classifier(model, classes)).explain(cohort[:9])
    assert [e.predicted for e in result] == [classes[k] for k in X[:9, : len(classes)].argmax(1)]
    assert {e.status for e in result} == {"flipped"}
    assert all(e.probability_before < 1e-5 and e.probability_after > 0.999 for e in result)


@pytest.mark.parametrize(
    ("model", "classes", "message"),
    [
        (Ridge().fit(MAPS, 10 * Y), ["a", "b"], "If it is a regressor"),
        (lambda x: x[:, :3].argmax(1) + 5, NAMES, "returns 5, 6, 7"),
        (lambda x: x[:, 0], NAMES, "one number for each scan"),
        (lambda x: (x[:, 5], x[:, :2]), ["a", "b"], "and also one for each class"),
        (lambda x: {"p": x[:, :3], "q": x[:, 3:]}, NAMES, "returns p, q"),
        (lambda x: np.full(len(x), "d"), NAMES, "returns d, where a, b, c"),
    ],
)
def test_an_output_that_cannot_be_read_is_refused(model, classes, message):
    with pytest.raises(cb.InputError, match=message):
        cb.Classifier(model, classes).predict(COHORT)


def test_the_form_of_the_output_can_be_declared():
    def bounded_logit(x):
        return (x[:, 1] - x[:, 0]).sigmoid()

    assert set(cb.Classifier(bounded_logit, "ab", output="logits").predict(TWO)) == {"b"}
    assert cb.Classifier(bounded_logit, "ab").predict(TWO) == named(X[Y < 2, :2])


@pytest.mark.parametrize(
    "estimator", [SGDClassifier("modified_huber"), OneVsRestClassifier(LogisticRegression())]
)
def test_an_estimators_probabilities_are_those_of_its_predict_proba(estimator):
    model = make_pipeline(StandardScaler(), estimator).fit(MAPS, COHORT.labels)
    for e in cb.explainer().fit(COHORT, cb.Classifier(model)).explain(COHORT[:5]):
        expected = model.predict_proba([e.original, e.counterfactual])[:, NAMES.index(e.target)]
        assert [e.probability_before, e.probability_after] == pytest.approx(expected, abs=1e-4)


def test_an_explainer_of_format_1_knows_its_model_of_labels(tmp_path):
    model = SimpleNamespace(predict=lambda x: x[:, :3].argmax(1))
    cb.explainer().fit(COHORT, cb.Classifier(model, NAMES)).save(tmp_path)
    stored = store.load(tmp_path / "explainer.json", "explainer")
    pairs = stored.settings["fits"][0]["learnt"]["pairs"] = [(0, 1), (0, 2), (1, 2)]
    for lower, upper in pairs:  # format 1 has a witness for each pair of classes
        witness = {
            "model.weight": (torch.eye(6)[upper] - torch.eye(6)[lower])[:, None] / 2,
            "model.bias": torch.zeros(1),
            "model.features.frame_weights": torch.ones(0, 1),
            "gate": torch.ones(1, 6),
            "figures": torch.ones(2),
        }
        stored.tensors.update(store.nest(f"0.witness.{lower}.{upper}", witness))
    store.save(tmp_path / "explainer.json", "explainer", stored)
    record = json.loads((tmp_path / "explainer.json").read_text()) | {"format_version": 1}
    signature = record["settings"]["fits"][0]["signature"]
    signature |= {
        name: [float(y == 0) for y in signature[name]] for name in ("logits", "on_blends")
    }
    (tmp_path / "explainer.json").write_text(json.dumps(record))
    assert cb.load_explainer(tmp_path, cb.Classifier(model, NAMES), train=COHORT).explain(TWO)
    with pytest.raises(cb.InputError, match="another classifier"):
        cb.load_explainer(tmp_path, cb.Classifier(lambda x: x[:, 3:].argmax(1), NAMES))


def test_one_log_probability():
    predictions = cb.Classifier(lambda x: x[:, :2].log_softmax(1)[:, 1], "ab").predict(TWO)
    assert predictions == named(X[Y < 2, :2])


def test_z_scores_that_all_lie_deep_inside_one_class_are_refused(planted):
    of_raw_levels = cb.Classifier(lambda x: 500 - 100 * x[..., 0].mean(1), ["case", "control"])
    with pytest.raises(cb.InputError, match="deep inside the class control"):
        cb.explainer().fit(planted[0], of_raw_levels)


def test_nan_is_no_decision():
    def model(x):
        return x[:, :3].where(x[:, 5:] < 1, torch.nan)

    predictions = cb.Classifier(model, NAMES).predict(COHORT)
    assert [name is None for name in predictions] == list(MAPS[:, 5] >= 1)
    assert cb.Regressor(lambda x: model(x)[:, 0]).predict(COHORT).count(None) == predictions.count(
        None
    )


@pytest.mark.parametrize(
    ("learnt", "labels"),
    [([1.0, 2.0], ["1", "2"]), ([False, True], ["0", "1"]), (["ASD", "TD"], ["asd", "td"])],
)
def test_classes_are_matched_by_value(learnt, labels):
    y = Y[Y < 2]
    model = LogisticRegression().fit(MAPS[Y < 2], np.array(learnt)[y])
    cohort = cb.Cohort.from_arrays(MAPS[Y < 2], np.array(labels)[y], kind="map")
    result = cb.explainer().fit(cohort, cb.Classifier(model)).explain(cohort, target=learnt[0])
    assert [e.predicted for e in result] == cohort.labels
    assert {e.target for e in result} == {labels[0]}


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("bac", "with a, b, c it is"),
        ("bca", "with a, b, c it is"),
        ("abd", "match only in part"),
    ],
)
def test_classes_that_the_labels_belie_are_refused(classes, message):
    with pytest.raises(cb.InputError, match=message):
        cb.explainer().fit(COHORT, cb.Classifier(lambda x: x[:, :3], classes))
    unlabelled = cb.Cohort.from_arrays(MAPS, kind="map")
    explainer = cb.explainer().fit(unlabelled, cb.Classifier(lambda x: x[:, :3], classes))
    with pytest.raises(cb.InputError, match=message):
        explainer.explain(COHORT)


def test_an_estimator_that_learnt_the_other_coding_takes_the_order_that_it_asks_for(tmp_path):
    y = Y[Y < 2]
    model, cohort = (
        LogisticRegression().fit(MAPS[Y < 2], 1 - y),
        cb.Cohort.from_arrays(MAPS[Y < 2], y, kind="map"),
    )
    with pytest.raises(cb.InputError, match="with 1, 0 it is"):
        cb.explainer().fit(cohort, cb.Classifier(model))
    cb.explainer().fit(cohort, cb.Classifier(model, [1, 0])).save(tmp_path)
    result = cb.load_explainer(tmp_path, cb.Classifier(model, [1, 0])).explain(cohort)
    assert [e.predicted for e in result] == cohort.labels


def test_a_constant_last_logit_hides_no_gradient():
    classifier = cb.Classifier(lambda x: torch.stack([x[:, 0] - x[:, 1], 0 * x[:, 0]], 1), "ab")
    assert cb.explainer().fit(TWO, classifier).describe()["usage_from"] == "gradients"


def test_a_cohort_may_have_fewer_or_more_classes_than_the_model():
    cb.explainer().fit(TWO, cb.Classifier(lambda x: x[:, :3], "abc"))
    cb.explainer().fit(COHORT, cb.Classifier(lambda x: x[:, :2], "ab"))
    with pytest.raises(cb.InputError, match="with b, c it is"):
        cb.explainer().fit(COHORT, cb.Classifier(lambda x: x[:, 1:3], "ab"))


@pytest.mark.parametrize("count", [2, 12])
def test_a_model_at_chance_is_seldom_taken_for_a_wrong_order(count):
    rng, names = np.random.default_rng(0), [str(k) for k in range(count)]
    labels, groups = [names[i % count] for i in range(120)], [str(i) for i in range(120)]
    orders = [
        better_order(names, labels, rng.integers(count, size=120), groups) for _ in range(300)
    ]
    assert sum(order is not None for order in orders) <= 3


@given(st.permutations(range(5)))
def test_any_wrong_order_of_a_good_model_is_found(order):
    names, y = [*"vwxyz"], np.arange(100) % 5
    better = better_order(names, [names[order[k]] for k in y], y, [str(i) for i in range(100)])
    assert (better or names) == [names[k] for k in order]


def test_numbers_are_ordered_by_value():
    assert sort_labels(["10", "2", "-1"]) == ["-1", "2", "10"]
    assert sort_labels(["10", "2", "x"]) == ["10", "2", "x"]
