"""Users' models, as they come."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from nilearn.connectome import ConnectivityMeasure
from sklearn.covariance import EmpiricalCovariance
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import counterbold as cb
from counterbold.classifiers.builtin.linear import fit_ridge
from counterbold.evaluation.metrics import accuracy_figures
from tests.support.models import Coupling
from tests.support.scans import CLASSES, blobs, counterfactuals, statuses


def explained(planted, classifier):
    return cb.explainer(device="cpu").fit(planted[0], classifier).explain(planted[1])


def on_connectivity(estimator, cohort, y):
    measure = ConnectivityMeasure(EmpiricalCovariance(), kind="correlation", vectorize=True)
    return make_pipeline(measure, estimator).fit([scan.array for scan in cohort], y)


OUTPUT_TYPES = {
    "tuple": lambda y: (y, None),
    "mapping": lambda y: {"features": y * 0, "logits": y},
    "attribute": lambda y: SimpleNamespace(logits=y),
    "one logit": lambda y: y[:, 1:] - y[:, :1],
    "one squeezed logit": lambda y: (y[:, 1] - y[:, 0]).squeeze(),
    "probabilities": lambda y: y.softmax(1),
    "log-probabilities": lambda y: y.log_softmax(1),
    "one probability": lambda y: y.softmax(1)[:, 1],
}


@pytest.mark.parametrize("form", OUTPUT_TYPES)
def test_every_form_of_output_gives_the_same_counterfactuals(planted, form):
    model = Coupling(planted[2].regions, gain=8.0)
    plain = explained(planted, cb.Classifier(model, CLASSES))
    wrapped = explained(planted, cb.Classifier(lambda x: OUTPUT_TYPES[form](model(x)), CLASSES))
    np.testing.assert_allclose(counterfactuals(wrapped), counterfactuals(plain), atol=1e-3)
    assert wrapped[0].probability_after == pytest.approx(plain[0].probability_after, abs=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_probabilities_in_half_precision_are_still_probabilities(planted, dtype):
    classifier = cb.Classifier(lambda x: planted[3].model(x).softmax(1).to(dtype), CLASSES)
    probabilities, exact = (
        model.scores(planted[0]).softmax(1) for model in (classifier, planted[3])
    )
    torch.testing.assert_close(probabilities, exact, atol=0.01, rtol=0)


def test_a_tangent_embedding(planted):
    train, test, _, _ = planted
    measure = ConnectivityMeasure(EmpiricalCovariance(), kind="tangent", vectorize=True)
    pipeline = make_pipeline(measure, SVC()).fit([scan.array for scan in train], train.labels)
    expected = pipeline.predict([scan.array for scan in test])
    assert cb.Classifier(pipeline).predict(test[:1]) == [expected[0]]


def test_labels_that_are_not_its_classes_give_no_figures(planted, capsys):
    table = cb.evaluate(explained(planted, cb.Classifier(planted[3].model, "01")))
    assert "No label is among the model's classes" in capsys.readouterr().err
    assert table.transfer.isna().all() and accuracy_figures(table)["balanced_accuracy"] is None


def test_folds_that_would_leak_are_refused(planted):
    model, cohort = planted[3].model, cb.Cohort.from_arrays(s.array for s in planted[0])
    with pytest.raises(cb.InputError, match="same model object"):
        cb.Classifier.from_folds([(model, [1]), (model, [2])], CLASSES)
    by_position = [(Coupling([0, 1]), range(start, 60, 2)) for start in (0, 1)]
    with pytest.raises(cb.InputError, match="hold out 0, whom the cohort lacks, but not 60"):
        cb.explainer().fit(cohort, cb.Classifier.from_folds(by_position, CLASSES))


def test_a_model_changed_in_place_never_gets_stored_explanations(planted, tmp_path):
    model = Coupling(planted[2].regions)
    explainer = cb.explainer("attack").fit(planted[0], cb.Classifier(model, CLASSES))
    before = explainer.explain(planted[1], "case", folder=tmp_path)
    model.gain.data *= -1
    after = explainer.explain(planted[1], "case", folder=tmp_path)
    assert all(a.predicted != b.predicted for a, b in zip(before, after, strict=True))


def test_a_fixed_window_is_averaged_over_the_scan(planted):
    def fixed(x):
        assert x.shape[1:] == (20, 32)
        return planted[3].model(x.mT)

    classifier = cb.Classifier(fixed, CLASSES, layout="regions,frames", window=32)
    x = torch.tensor(planted[1][0].array)[None]
    expected = sum(planted[3].model(x[:, start : start + 32]) for start in (0, 16, 32)) / 3
    torch.testing.assert_close(classifier.logits(x), expected)
    assert statuses(explained(planted, classifier)) == {"flipped"}
    with pytest.raises(cb.InputError, match="give its window"):
        explained(planted, cb.Classifier(fixed, CLASSES, layout="regions,frames"))


def test_a_recurrent_model(planted):
    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(20, 8, 2, batch_first=True, dropout=0.5)

        def forward(self, x):
            states, hidden = self.lstm(x)
            return 30 * states.mean(1)[:, 0], hidden

    model = Recurrent()
    middle = cb.Regressor(model).scores(planted[0]).median()
    classifier = cb.Classifier(torch.nn.Sequential(model), CLASSES)
    classifier.model.register_forward_hook(lambda _, x, y: (y[0] - middle, y[1]))
    assert statuses(explained(planted, classifier)) == {"flipped"}
    assert model.lstm.training


@pytest.mark.parametrize("estimator", [SVC(), RandomForestClassifier(30, random_state=0)])
def test_a_nilearn_pipeline_is_explained(planted, estimator):
    train, _, truth, _ = planted
    pipeline = on_connectivity(estimator, train, train.labels)
    before = pickle.dumps(pipeline)
    result = explained(planted, cb.Classifier(pipeline, CLASSES))  # not its own order
    assert pickle.dumps(pipeline) == before
    assert statuses(result) == {"flipped"}
    assert list(pipeline.predict(list(counterfactuals(result)))) == [e.target for e in result]
    change = np.mean([e.region_change() for e in result], 0)
    assert set(np.argsort(-change)[:4]) == set(truth.regions)


def test_a_method_that_needs_gradients_takes_the_pipelines_that_have_them(planted):
    train, test, _, _ = planted
    machine, forest = (
        on_connectivity(last, train, train.labels) for last in (SVC(), RandomForestClassifier(5))
    )
    result = cb.explainer("attack").fit(train, cb.Classifier(machine)).explain(test)
    assert list(machine.predict(list(counterfactuals(result)))) == [e.target for e in result]
    with pytest.raises(cb.InputError, match="no gradient"):
        cb.explainer("attack").fit(train, cb.Classifier(forest))


def test_a_tuned_threshold_decides_the_status(planted):
    pytest.importorskip("sklearn", minversion="1.5")
    from sklearn.model_selection import FixedThresholdClassifier

    train, test, _, _ = planted
    strict = FixedThresholdClassifier(LogisticRegression(), threshold=0.8)
    pipeline = on_connectivity(strict, train, train.labels)
    classifier = cb.Classifier(pipeline)
    assert classifier.predict(test) == list(pipeline.predict([scan.array for scan in test]))
    result = cb.explainer(strength=0.0).fit(train, classifier).explain(test)
    assert list(pipeline.predict(list(counterfactuals(result)))) == [e.target for e in result]


@pytest.mark.parametrize(
    "estimator", [SVC(), DecisionTreeClassifier(random_state=0), KNeighborsClassifier()]
)
def test_votes_and_steps_among_several_classes(estimator):
    train, test = blobs((48,))
    estimator.fit([scan.array for scan in train], train.labels)
    result = cb.explainer().fit(train, cb.Classifier(estimator)).explain(test, "all")
    assert np.mean(estimator.predict(counterfactuals(result)) == [e.target for e in result]) > 0.98


def test_a_scikit_learn_regressor(planted):
    train, test, _, _ = planted
    pipeline = on_connectivity(Ridge(), train, [20 + 20 * (s.label == "case") for s in train])
    explainer = cb.explainer(device="cpu").fit(train, cb.Regressor(pipeline))
    result = explainer.explain(test, target=30, tolerance=1)
    assert np.abs(pipeline.predict(list(counterfactuals(result))) - 30).max() <= 1


def test_each_person_is_explained_by_the_model_that_never_saw_them(planted, tmp_path):
    cohort, _, truth, _ = planted
    halves, people = truth.regions.reshape(2, 2), [cohort.people[::2], cohort.people[1::2]]
    folds = cb.Classifier.from_folds(zip(map(Coupling, halves), people, strict=True), CLASSES)
    explainer = cb.explainer(device="cpu").fit(cohort, folds)
    explainer.save(tmp_path)
    result = cb.load_explainer(tmp_path, folds, device="cpu").explain(cohort)
    assert [e.scan for e in result] == [scan.name for scan in cohort]
    for e in result:
        assert e.participant in people[e.fold]
        assert e.participant not in explainer.fits[e.fold].info.people
        assert set(np.argsort(-e.region_change())[:2]) == set(halves[e.fold])
    with pytest.raises(cb.InputError, match="No fold holds out sub-"):
        explainer.explain(planted[1])
    with pytest.raises(cb.InputError, match="Two folds hold out a"):
        cb.Classifier.from_folds([(Coupling([0]), "ab"), (Coupling([0]), "ac")], CLASSES)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x[:, 0, :2] + float(np.random.default_rng().normal(0, 1e4)), "two answers"),
        (lambda x: (x - x.mean(0))[:, 0, :2], "depends on the rest of its batch"),
        (lambda x: "case", "must return a tensor"),
        (lambda x: x[:, 0, :2] * torch.nan, "no finite answer"),
    ],
)
def test_an_unusable_model_is_named_for_what_it_does(planted, model, message):
    with pytest.raises(cb.InputError, match=message):
        explained(planted, cb.Classifier(model, CLASSES))


@pytest.mark.parametrize(("effect", "name"), [("connectivity",) * 2, ("activation", "pattern")])
def test_the_default_classifier_takes_the_features_that_carry_the_effect(effect, name, tmp_path):
    train, test = cb.simulate(effect, people=200, regions=20, frames=64, planted=4)[0].split()
    cb.train_classifier(train).save(tmp_path)
    classifier = cb.load_classifier(tmp_path)
    assert classifier.settings["name"] == name
    assert classifier.accuracy(test) > 0.9


def test_ridge_points_where_scikit_learns_does():
    x, y, weights = torch.randn(30, 50), torch.randn(30, 1), torch.rand(30) + 0.5
    ours = fit_ridge(x.clone(), y, weights, list(map(str, range(30))), [2.0]).weight[:, 0]
    unit = float((x - weights @ x / weights.sum()).square().sum(1).mean())
    theirs = torch.tensor(Ridge(2 * unit).fit(x.numpy(), y[:, 0].numpy(), weights.numpy()).coef_)
    torch.testing.assert_close(ours / ours.norm(), theirs / theirs.norm(), atol=1e-4, rtol=0)
