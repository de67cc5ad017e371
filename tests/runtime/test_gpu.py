"""A GPU gives the CPU's edits, for every kind of scan and form of input, wherever the model is."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from nibabel.cifti2 import BrainModelAxis
from torch import nn

import counterbold as cb
from counterbold.runtime.hardware import Hardware
from tests.support import examples, matrices
from tests.support.scans import CLASSES

pytestmark = pytest.mark.skipif(not torch.accelerator.is_available(), reason="no GPU")

MEASURES = ("correlation", "fisher_z", "covariance", "partial", "tangent")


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


@pytest.mark.parametrize("network_device", ["cpu", "auto"])
@pytest.mark.parametrize("is_regressor", [False, True], ids=["classifier", "regressor"])
@pytest.mark.parametrize("study", STUDIES)
def test_a_gpu_gives_the_edits_of_the_cpu(study, is_regressor, network_device, tmp_path):
    make_cohort, read, options = STUDIES[study]
    train, test = make_cohort().split(0.1)
    network = network_for(train, read, options).to(Hardware.choose(network_device).device)
    if is_regressor:
        model, goal = cb.Regressor(network, **options), {"change": 2.0}
        scores = model.predict(train)
        train = train.subset(replace(s, label=y) for s, y in zip(train, scores, strict=True))
        test = test.subset(replace(scan, label=None) for scan in test)
    else:
        model, goal = cb.Classifier(network, CLASSES, **options), {}
    explainer = cb.explainer().fit(train, model)
    explainer.save(tmp_path, with_test=False)
    on_gpu = explainer.explain(test, **goal)
    on_cpu = cb.load_explainer(tmp_path, model, device="cpu").explain(test, **goal)

    assert [e.status for e in on_gpu] == [e.status for e in on_cpu]
    edits, expected = (np.nan_to_num([e.difference for e in each]) for each in (on_gpu, on_cpu))
    assert np.linalg.norm(edits - expected) < 0.02 * np.linalg.norm(expected)
