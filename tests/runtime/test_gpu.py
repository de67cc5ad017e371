"""Everything runs on a second device, and gives the CPU's results there.

That device is the GPU, or the stand-in on a machine without one. Either way "auto" chooses it.
"""

import importlib
import io
import os
from contextlib import redirect_stdout
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np
import pytest
import torch
from nibabel.cifti2 import BrainModelAxis
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn

import counterbold as cb
from counterbold.cli import app
from counterbold.methods.attribution import ATTRIBUTIONS
from counterbold.runtime.hardware import Hardware
from tests.methods.test_contract import CASES
from tests.methods.test_prototypes import CAUSES, cohort_with
from tests.support import examples, matrices
from tests.support.devices import HAS_GPU, allow_unrepeatable, on_second_device, on_stand_in
from tests.support.explainers import brief
from tests.support.scans import CLASSES, blobs, ragged, statuses
from tests.support.studies import write_study

MEASURES = ("correlation", "fisher_z", "covariance", "partial", "tangent")
KINDS = ("series", "map", "matrix")
# What networks need, although CUDA's kernels for it do not repeat bit for bit. All else must.
NETWORK_OPERATORS = (
    *("convolution", "convolution_backward", "upsample_linear1d_backward", "nll_loss_forward"),
    *("index_add_", "scatter_add_"),  # in attention over windows
)
HAVE_NO_NETWORK = ("anchored", "swap", "attack")


class Network(nn.Module):
    """A margin that is linear in what `read` gives, with each class's mean 3 from zero."""

    def __init__(self, read):
        super().__init__()
        self.read = read
        self.linear = nn.LazyLinear(1)

    def forward(self, x, covariates=None):
        margin = self.linear(self.read(x))[:, 0]
        return margin if covariates is None else margin + covariates[:, 0] / 100

    @torch.no_grad()
    def fit(self, x, is_case):
        self(x)
        cases, controls = self.read(x)[is_case].mean(0), self.read(x)[~is_case].mean(0)
        weight = 6 * (cases - controls) / (cases - controls).square().sum()
        self.linear.weight[0] = weight
        self.linear.bias[0] = -weight @ (cases + controls) / 2


def values(x):
    return x.nan_to_num(posinf=0).flatten(1)


def products(x):
    return (x.mT @ x).flatten(1)


def messages(x):
    """Each node's features, plus those of its neighbours in the graph of strong connections."""
    graphs = cb.as_graph(x, keep=0.2)
    senders, receivers = graphs.edge_index
    nodes = graphs.x.index_add(0, receivers, graphs.edge_attr * graphs.x[senders])
    return nodes.view(len(x), -1)


def series():
    return matrices.study()[0]


def series_with_ages():
    runs = series()
    ages = {"age": np.linspace(20, 60, len(runs))}
    arrays = [scan.array for scan in runs]
    return cb.Cohort.from_arrays(arrays, runs.labels, runs.participants, info=ages)


def voxels():
    grid = BrainModelAxis.from_mask(np.ones((4, 4, 4), bool), affine=np.eye(4))
    return replace(examples.region_maps().cohort, space=grid)


def matrices_of(measure):
    return matrices.cohort_of(matrices.matrices(measure), measure=measure)


# How to make the cohort, what the model reads, and how it is wrapped.
STUDIES = {
    "series": (series, products, {}),
    "windows": (series, products, {"window": 30}),
    "covariates": (series_with_ages, products, {"covariates": ["age"]}),
    "images": (lambda: examples.images().cohort, values, {}),
    "volumes": (voxels, values, {"input": "volume"}),
    "graphs of series": (series, messages, {"input": "correlation"}),
    "graphs of matrices": (partial(matrices_of, "correlation"), messages, {}),
    **{f"series as {name}": (series, values, {"input": name}) for name in MEASURES},
    **{name: (partial(matrices_of, name), values, {}) for name in (*MEASURES, "binary", "weights")},
}


def network_for(train, read, options):
    network = Network(read)
    inputs = cb.Regressor(network, input=options.get("input")).inputs
    inputs.prepare(train)
    x = inputs(torch.tensor(np.stack([scan.array for scan in train])))
    network.fit(x[:, : options.get("window")], torch.tensor(np.array(train.labels) == "case"))
    return network


def assert_agree(on_device, on_cpu):
    assert "failed" not in statuses(on_device)
    assert [e.status for e in on_device] == [e.status for e in on_cpu]
    edits, expected = (
        np.concatenate([np.nan_to_num(e.difference).ravel() for e in result])
        for result in (on_device, on_cpu)
    )
    assert np.linalg.norm(edits - expected) < 0.02 * np.linalg.norm(expected)


def explain_on_both(explainer, test, folder, train=None, **options):
    """Explain on the device, and check against the saved explainer on the CPU."""
    assert explainer.hardware.device.type != "cpu"
    explainer.save(folder, with_test=False)
    on_cpu = cb.load_explainer(folder, explainer.classifier, "cpu", train=train)
    result = explainer.explain(test, **options)
    assert_agree(result, on_cpu.explain(test, **options))
    return result


MODELS = [(sort, device) for device in ("auto", "cpu") for sort in ("classifier", "regressor")]


# The stand-in is slower than a GPU, so there the studies take the models in turn.
@pytest.mark.parametrize(
    ("study", "sort", "network_device"),
    [
        (study, *model)
        for i, study in enumerate(STUDIES)
        for model in (MODELS if HAS_GPU else [MODELS[i % len(MODELS)]])
    ],
)
@on_second_device
def test_every_form_of_input(study, sort, network_device, tmp_path):
    make_cohort, read, options = STUDIES[study]
    train, test = make_cohort().split(0.1)
    network = network_for(train, read, options).to(Hardware.choose(network_device).device)
    if sort == "regressor":
        model, goal = cb.Regressor(network, **options), {"change": 2.0}
        scores = model.predict(train)
        train = train.subset(replace(s, label=y) for s, y in zip(train, scores, strict=True))
        test = test.subset(replace(scan, label=None) for scan in test)
    else:
        model, goal = cb.Classifier(network, CLASSES, **options), {}
    explain_on_both(cb.explainer().fit(train, model), test, tmp_path, **goal)
    if read is messages:
        allow_unrepeatable("index_add")


@pytest.mark.parametrize("case", CASES, ids=str)
@on_second_device
def test_every_method_on_every_kind(case, tmp_path):
    options = {"device": "auto", "precision": "float32", "max_steps": 2, "tune": 0, "retries": 0}
    explainer = brief(case.method, window=24 if case.is_series else None, **options)
    explainer.fit(case.example.train, case.model)
    goal = {"change": 2.0} if case.is_regressor else {}
    result = explain_on_both(explainer, case.example.test[:2], tmp_path, freeze_regions=[0], **goal)
    loaded = cb.load_explainer(tmp_path, case.model, precision="float32")
    assert_agree(loaded.explain(case.example.test[:2], freeze_regions=[0], **goal), result)
    if case.method not in HAVE_NO_NETWORK:
        allow_unrepeatable(*NETWORK_OPERATORS)


def from_two_sites(cohort):
    return cohort.subset(
        replace(scan, info={**scan.info, "site": "AB"[i // 2 % 2]}) for i, scan in enumerate(cohort)
    )


@cache
def fitted_to_causes(effect, kind, access):
    """The default method on an exact model, its training scans and its held-out scans."""
    cohort, truth = cb.simulate(effect, people=80, regions=12, frames=64, planted=3, kind=kind)
    train, test = from_two_sites(cohort).split(0.05)
    return cb.explainer().fit(train, truth.classifier(access)), train, test


ACCESS = ("gradient", "scores", "decisions")
IN_TIME = ("activation", "lag", "band_power", "changing_coupling", "burst")


@pytest.mark.parametrize(
    ("effect", "kind", "access"),
    [
        *[("one_of_three", kind, access) for kind in KINDS for access in ACCESS],
        *[(effect, "series", "gradient") for effect in IN_TIME],
        ("exactly_one", "map", "gradient"),
    ],
)
@on_second_device
def test_every_sort_of_evidence_and_of_access(effect, kind, access, tmp_path):
    explainer, _, test = fitted_to_causes(effect, kind, access)
    assert "flipped" in statuses(explain_on_both(explainer, test, tmp_path))


QUESTIONS = {
    "hold": {"hold": "site"},
    "alternatives": {"alternatives": 2},
    "fewest_regions": {"fewest_regions": True},
    "fewest_connections": {"fewest_connections": True},
    "frozen": {"freeze_regions": [0, 1]},
}


@pytest.mark.parametrize("access", ["gradient", "scores"])
@pytest.mark.parametrize(
    ("question", "kind"),
    [(q, kind) for q in QUESTIONS for kind in KINDS if (q, kind) != ("fewest_connections", "map")],
)
@on_second_device
def test_every_question(question, kind, access, tmp_path):
    explainer, train, test = fitted_to_causes("one_of_three", kind, access)
    explain_on_both(explainer, test[:1], tmp_path, train, **QUESTIONS[question])


@pytest.mark.parametrize("measure", [*MEASURES[1:], "binary", "weights"])
@on_second_device
def test_questions_about_every_measure(measure, tmp_path):
    train, test = matrices_of(measure).split(0.1)
    model = cb.Classifier(network_for(train, values, {}), CLASSES)
    explainer = cb.explainer().fit(train, model)
    for question in ("fewest_connections", "frozen"):
        explain_on_both(explainer, test[:1], tmp_path, **QUESTIONS[question])


@pytest.mark.parametrize("method", ["anchored", "dreamr", "cag", "swap", "attack"])
@on_second_device
def test_scans_of_several_lengths_with_gaps(planted, method, tmp_path):
    train, _, _, classifier = planted
    explainer = brief(method, device="auto", precision="float32", max_steps=2, tune=0, retries=0)
    explain_on_both(explainer.fit(train, classifier), ragged(), tmp_path, freeze_frames=[2])
    if method not in HAVE_NO_NETWORK:
        allow_unrepeatable(*NETWORK_OPERATORS)


@on_second_device
def test_a_model_that_draws_noise_on_the_device():
    example = examples.region_maps()
    network = network_for(example.train, values, {}).to(Hardware.choose().device)

    def noisy(x):
        margin = network(x)
        return margin + 0.3 * torch.randn_like(margin)

    explainer = cb.explainer().fit(example.train, cb.Classifier(noisy, CLASSES))
    assert statuses(explainer.explain(example.test[:2])) == {"flipped"}


@on_second_device
def test_a_black_box_that_only_prototypes_flip(tmp_path):
    change, score = CAUSES["bursts"]
    train, test = cohort_with(change)
    model = cb.Classifier(lambda x: score(x.numpy()) > 0, CLASSES)
    explainer = cb.explainer().fit(train, model)
    assert statuses(explain_on_both(explainer, test[:3], tmp_path)) == {"flipped"}


@on_second_device
def test_every_target_of_several_classes(tmp_path):
    train, test = blobs((48,))
    explainer = cb.explainer().fit(train, cb.train_classifier(train))
    assert "flipped" in statuses(explain_on_both(explainer, test[:2], tmp_path, target="all"))


def flattened(arrays):
    return np.reshape(arrays, (len(arrays), -1))


@pytest.mark.parametrize("make_example", [examples.series, examples.images, examples.matrices])
@on_second_device
def test_a_pipeline_of_scikit_learn(make_example, tmp_path):
    example = make_example()
    pipeline = make_pipeline(FunctionTransformer(flattened), StandardScaler(), LogisticRegression())
    arrays = np.stack([scan.array for scan in example.train])
    model = cb.Classifier(pipeline.fit(arrays, example.train.labels))
    explain_on_both(cb.explainer().fit(example.train, model), example.test[:2], tmp_path)


@pytest.mark.parametrize(
    ("name", "make_example", "method"),
    [
        ("bolt", examples.series, "dreamr"),
        ("bolt", examples.series, "anchored"),
        ("cnn", examples.images, "anchored"),
        ("cnn", examples.region_maps, "cag"),
        ("auto", examples.matrices, "anchored"),
    ],
)
@on_second_device
def test_a_built_in_classifier_is_trained_stored_and_explained(
    name, make_example, method, tmp_path
):
    example = make_example()
    options = {"max_steps": 3, "precision": "float32"}
    cb.train_classifier(example.train, name, checkpoints=tmp_path / "steps", **options).save(
        tmp_path
    )
    on_device, on_cpu = (cb.load_classifier(tmp_path, d, "float32") for d in ("auto", "cpu"))
    explainer = cb.explainer(method, tune=0, retries=1, **options)
    explainer.fit(example.train, on_device, checkpoints=tmp_path / "steps")
    explainer.save(tmp_path, with_test=False)
    test = example.test[:2]
    assert_agree(explainer.explain(test), cb.load_explainer(tmp_path, on_cpu, "cpu").explain(test))
    if name != "auto":
        allow_unrepeatable(*NETWORK_OPERATORS)


@pytest.mark.parametrize("attribution", ATTRIBUTIONS)
@on_second_device
def test_every_attribution(attribution, tmp_path):
    example = examples.images()
    cb.train_classifier(example.train, "cnn", max_steps=2).save(tmp_path)
    maps, expected = (
        np.array(cb.attribute(attribution, model, example.test[:1]))
        for model in (cb.load_classifier(tmp_path, d, "float32") for d in ("auto", "cpu"))
    )
    assert np.linalg.norm(maps - expected) <= 0.02 * np.linalg.norm(expected)
    allow_unrepeatable(*NETWORK_OPERATORS)


@pytest.mark.parametrize("study", ["covariates", "volumes", "correlation"])
@on_second_device
def test_every_control_and_the_report(study, tmp_path):
    make_cohort, read, options = STUDIES[study]
    cohort = from_two_sites(make_cohort())

    def retrain(scans):
        network = network_for(scans, read, options).to(Hardware.choose().device)
        return cb.Classifier(network, CLASSES, **options)

    train, test = cohort.split(0.2)
    model = retrain(train)
    result = cb.explainer().fit(train, model).explain(test)
    assert_agree(result, cb.explainer(device="cpu").fit(train, model).explain(test))
    verdicts = cb.challenge(result, "all", retrain)
    not_run = verdicts[verdicts.outcome == "not_run"]
    assert list(not_run.control) == ["folds"], list(not_run.verdict)
    assert test[0].participant in cb.report(result, tmp_path / "report.html").html


@on_second_device
def test_a_study_in_folds_from_the_command_line(tmp_path):
    arguments = ["run", *write_study(tmp_path), "--folds", 2, "--out", tmp_path / "study"]
    app([str(argument) for argument in arguments], standalone_mode=False)
    result = cb.load_result(tmp_path / "study")
    assert result.explainer.hardware.device.type != "cpu" and statuses(result) == {"flipped"}
    verdicts = cb.challenge(result, "folds").set_index("control")
    assert verdicts.outcome["folds"] != "not_run"


@on_second_device
def test_the_analyses_of_a_tuned_generator():
    example = examples.region_maps()
    explainer = cb.explainer("cag", max_steps=2, tune=2).fit(example.train, example.classifier)
    analyses = cb.analyse(explainer, example.test, example.train)
    page = cb.report(explainer.explain(example.test), None, analyses, controls="none")
    assert "confusion" in page.html.lower()
    allow_unrepeatable(*NETWORK_OPERATORS)


@on_second_device
def test_vgg16_is_trained_and_stored(tmp_path):
    example = examples.images()
    options = {"weights": "none", "max_steps": 1, "precision": "float32"}
    trained = cb.train_classifier(example.test, "vgg16", **options)
    trained.save(tmp_path)
    expected = cb.load_classifier(tmp_path, "cpu", "float32").scores(example.test[:2])
    torch.testing.assert_close(trained.scores(example.test[:2]), expected, rtol=0.02, atol=1e-3)
    allow_unrepeatable(*NETWORK_OPERATORS)


@on_stand_in
def test_the_benchmark_runs_at_a_tiny_size():
    with (
        mock.patch.dict(os.environ, COUNTERBOLD_TINY="1"),
        mock.patch("sys.argv", ["gpu", "--frames", "64", "--batch", "2"]),
        redirect_stdout(io.StringIO()) as printed,
    ):
        importlib.import_module("benchmarks.gpu").main()
    errors = [line for line in printed.getvalue().splitlines() if line.startswith("Error")]
    assert len(errors) == 6 and not any("MISSED" in line for line in errors)
    allow_unrepeatable(*NETWORK_OPERATORS)
