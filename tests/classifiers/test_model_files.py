"""Models and weights load by their content."""

import argparse
import pickle
from contextlib import nullcontext
from pathlib import Path

import joblib
import numpy as np
import pytest
import safetensors.torch
import skops.io
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.torch_version import TorchVersion

from counterbold.classifiers.files.loading import load_model
from counterbold.errors import InputError
from tests.support.models import NEEDS_TRUST

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
CODE = """
import torch
from torch import nn

def network():
    return nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 2)).eval()

def parallel():
    return nn.DataParallel(network())

def function():
    model = network()
    return lambda x: model(x)

MADE = network()

def made_once():
    return MADE

def loaded():
    model = network()
    model.load_state_dict(torch.load("weights"))
    return model
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(CODE)
    names = {}
    exec(CODE, names)
    return names["network"]()


def behind(prefix, weights):
    return {prefix + name: x for name, x in weights.items()}


def doubled(weights):
    return {name: 2 * x for name, x in weights.items()}


CHECKPOINTS = {
    "plain": lambda w: w,
    "parallel": lambda w: behind("module.", w),
    "compiled": lambda w: {"net": behind("_orig_mod.module.", w), "epoch": 3},
    "lightning": lambda w: {
        "state_dict": behind("model.", w) | {"loss.weight": torch.ones(2)},
        "hyper_parameters": argparse.Namespace(rate=np.float64(0.1)),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(3)}}}],
    },
    "with an average": lambda w: {"state_dict": w, "ema": doubled(w)},
    "inner wrapper": lambda w: {name.replace("2.", "2.module."): x for name, x in w.items()},
}


@pytest.mark.parametrize("factory", ["network", "parallel", "function"])
@pytest.mark.parametrize("checkpoint", CHECKPOINTS)
def test_weights_are_found_in_any_checkpoint(model, checkpoint, factory):
    torch.save(CHECKPOINTS[checkpoint](model.state_dict()), "weights")
    loaded = load_model(f"own.py:{factory}", "weights", trust=NEEDS_TRUST)
    torch.testing.assert_close(loaded(X).cpu(), model(X))


@pytest.mark.parametrize(
    "save",
    [
        lambda model: safetensors.torch.save_file(model.state_dict(), "weights.pt"),
        lambda model: torch.save(model, "weights.pt", _use_new_zipfile_serialization=False),
        lambda model: torch.jit.script(model).save("weights.pt"),
    ],
)
def test_weights_in_any_format(model, save):
    save(model)
    torch.testing.assert_close(load_model("own.py:network", "weights.pt", trust=True)(X), model(X))


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        (lambda w: {"student": w, "teacher": doubled(w)}, r"several sets .*student, teacher"),
        (lambda w: dict(list(w.items())[1:]), "does not hold the weights of this network"),
        (lambda w: w | {"3.weight": torch.ones(2)}, "does not hold the weights of this network"),
        (lambda w: w | {"2.bias": torch.ones(5)}, "size mismatch"),
    ],
)
def test_weights_that_leave_doubt_are_refused(model, checkpoint, message):
    torch.save(checkpoint(model.state_dict()), "weights")
    with pytest.raises(InputError, match=f"Cannot read weights: .*{message}"):
        load_model("own.py:network", "weights", trust=NEEDS_TRUST)


@pytest.mark.parametrize(
    ("version", "is_safe"), [("2.5.1", False), ("2.9.1+cpu", False), ("2.10.0", True)]
)
def test_weights_need_trust_where_torch_cannot_load_them_safely(
    model, monkeypatch, version, is_safe
):
    torch.save(model.state_dict(), "weights")
    safetensors.torch.save_file(model.state_dict(), "safe")
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    refusal = pytest.raises(InputError, match=r"before torch 2\.10, .*add --trust")
    with nullcontext() if is_safe else refusal:
        load_model("own.py:network", "weights")
    for file, trust in (("weights", True), ("safe", False)):
        torch.testing.assert_close(load_model("own.py:network", file, trust)(X), model(X))


def exported(model, file):
    with Path(file).open("wb") as stream:
        torch.export.save(torch.export.export(model, (X,)), stream)


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        exported,
        lambda model, file: torch.jit.script(model).save(file),
        lambda model, file: torch.save({"model": model, "epoch": 3}, file),
        lambda model, file: joblib.dump(model, file, compress=3),
        lambda model, file: Path(file).write_bytes(pickle.dumps(model)),
    ],
)
def test_a_whole_model_loads_under_any_name_and_only_with_trust(model, save):
    save(model, "model.safetensors")
    torch.testing.assert_close(load_model("model.safetensors", trust=True)(X), model(X))
    with pytest.raises(InputError, match="add --trust"):
        load_model("model.safetensors")


def test_torchscript_names_a_torch_that_cannot_read_it(model, monkeypatch):
    torch.jit.script(model).save("model.pt")
    monkeypatch.delattr(torch.jit, "load")
    with pytest.raises(InputError, match=r"model.pt.*TorchScript, which torch .* no longer reads"):
        load_model("model.pt", trust=True)


def test_estimators_in_files(model):
    estimator = LogisticRegression().fit(X, [0, 1, 0, 1])
    skops.io.dump(estimator, "model.pkl")
    assert np.array_equal(load_model("model.pkl").coef_, estimator.coef_)
    joblib.dump({"scaler": StandardScaler().fit(X), "model": estimator}, "both.pkl")
    with pytest.raises(InputError, match="holds scaler, model, and not one model"):
        load_model("both.pkl", trust=True)
    Path("model.h5").write_bytes(b"\x89HDF\r\n")
    with pytest.raises(InputError, match="another library's model"):
        load_model("model.h5", trust=True)


@pytest.mark.parametrize("factory", ["network", "function", "made_once"])
def test_an_untrained_network_is_refused(model, factory):
    with pytest.raises(InputError, match=r"untrained; give its weights with --weights"):
        load_model(f"own.py:{factory}")


def test_what_lies_beside_a_model_is_not_dropped(model):
    joblib.dump({"model": model, "threshold": 0.3, "accuracy": 0.9}, "bundle")
    with pytest.raises(InputError, match="holds model, threshold, and not one model"):
        load_model("bundle", trust=True)


def test_an_instance_in_place_of_a_factory(model):
    torch.save(model.state_dict() | {"criterion.weight": torch.ones(2)}, "weights")
    torch.testing.assert_close(load_model("own.py:MADE", "weights", NEEDS_TRUST)(X), model(X))
    with pytest.raises(InputError, match="untrained"):
        load_model("own.py:MADE")


def test_a_factory_may_load_its_own_weights(model):
    torch.save(model.state_dict(), "weights")
    torch.testing.assert_close(load_model("own.py:loaded")(X), model(X))
