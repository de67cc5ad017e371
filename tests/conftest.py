import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import counterbold as cb
from counterbold import cli
from tests.support.models import Coupling

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("COUNTERBOLD_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("COUNTERBOLD_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}; set COUNTERBOLD_DATA")
    return folder


@pytest.fixture(scope="session")
def planted():
    """Training people, held-out people, the truth, and a classifier that uses exactly that."""
    cohort, truth = cb.simulate(people=80, regions=20, frames=64, planted=4, size=1.0)
    train, test = cohort.split(test=0.25)
    return train, test, truth, cb.Classifier(Coupling(truth.regions), ["control", "case"])


@pytest.fixture(scope="session")
def fitted(planted):
    train, _, _, classifier = planted
    return cb.explainer("dreamr", max_steps=3, window=48, device="cpu").fit(train, classifier)


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line; return its exit code and its last line on standard error."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["counterbold", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, ["", *capsys.readouterr().err.splitlines()][-1]

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that needs TorchScript, as torch-geometric does, under a torch without it."""
    try:
        return (yield)
    except AttributeError as error:
        if hasattr(torch.jit, "script") or "'torch.jit'" not in str(error):
            raise
        pytest.skip(f"torch {torch.__version__} has no TorchScript")
