"""Forks give what this process would, in order, and leave nothing running."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.data import limits
from counterbold.errors import Interrupted, ModelFailure
from counterbold.runtime import chunks, forks
from counterbold.runtime.forks import count_forks, forking, map_in_forks
from counterbold.runtime.progress import quietly, say
from tests.support.devices import HAS_GPU
from tests.support.models import Coupling
from tests.support.studies import assert_same_study, write_study

pytestmark = pytest.mark.skipif(sys.platform != "linux" or HAS_GPU, reason="nothing is forked here")


def living_forks():
    """Other tests may have left joblib's processes running."""
    return [child for child in multiprocessing.active_children() if child.name.startswith("Fork")]


@pytest.fixture
def cores():
    """Set torch's threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def as_if_large(cores, monkeypatch):
    """Make every pass worth forking for. The list gets an entry for each pass that forks."""
    passes, start = [], forks._started_forks

    def counting(work, count):
        passes.append(count)
        return start(work, count)

    cores(2)
    monkeypatch.setattr(forks, "_started_forks", counting)
    monkeypatch.setattr(forks, "FEWEST_VALUES", 1)
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1000)
    return passes


@pytest.mark.parametrize(
    ("n_cores", "n_items", "expected"),
    [(1, 50, 0), (2, 1, 0), (2, 50, 2), (4, 2, 2), (6, 2, 0), (12, 50, 8)],
)
def test_forks_are_used_where_they_fill_most_cores(cores, n_cores, n_items, expected):
    cores(n_cores)
    assert count_forks(n_items, forks.FEWEST_VALUES) == expected
    assert count_forks(n_items, forks.FEWEST_VALUES - 1) == 0
    with forking(False), forking(True):
        assert count_forks(n_items, forks.FEWEST_VALUES) == 0


def test_outcomes_and_messages_keep_their_order(cores):
    cores(2)
    square = torch.ones(300, 300)
    assert (square @ square).exp().numel()  # so that OpenMP has threads, which a fork lacks

    def work(item):
        time.sleep(0.05 * (item == 0))
        say(f"item {item}")
        return item * (square @ square), os.getpid(), count_forks(9, forks.FEWEST_VALUES)

    with quietly() as messages:
        products, processes, nested = zip(*map_in_forks(work, range(20), 2), strict=True)
    assert [float(product.max()) for product in products] == [300 * i for i in range(20)]
    assert messages == [f"item {i}" for i in range(20)]
    assert len(set(processes) - {os.getpid()}) == 2
    assert not any(nested)
    assert not living_forks()


def test_an_error_comes_back_and_stops_the_other_forks():
    def work(item):
        if item == 0:
            raise ModelFailure("The model failed.", "no")
        time.sleep(600)

    with pytest.raises(ModelFailure, match="The model failed") as raised:
        list(map_in_forks(work, range(4), 2))
    assert raised.value.said == "no"
    assert not living_forks()


def test_a_killed_fork_is_reported():
    def work(item):
        return os.kill(os.getpid(), signal.SIGKILL) if item == 3 else bytes(1 << 20)

    with pytest.raises(Interrupted, match="perhaps for lack of memory"):
        list(map_in_forks(work, range(9), 2))


SLEEPERS = """
import time
from counterbold.runtime.forks import map_in_forks
list(map_in_forks(lambda _: print(flush=True) or time.sleep(600), range(2), 2))
"""


def test_forks_end_with_a_killed_parent():
    with subprocess.Popen([sys.executable, "-c", SLEEPERS], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        parent.kill()
        assert parent.communicate(timeout=60)[0] == b""  # a living fork would keep this open


@pytest.mark.parametrize("resident_bytes", [0, limits.RESIDENT_BYTES])
def test_a_study_is_the_same_in_forks(command, tmp_path, request, monkeypatch, resident_bytes):
    study = ["run", *write_study(tmp_path), "--folds", 2]
    assert command(*study, "--out", tmp_path / "alone")[0] == 0
    passes = request.getfixturevalue("as_if_large")
    monkeypatch.setattr(limits, "RESIDENT_BYTES", resident_bytes)
    assert command(*study, "--out", tmp_path / "forked")[0] == 0
    assert len(passes) >= 5
    assert_same_study(tmp_path / "alone", tmp_path / "forked", tolerance=1e-4)
    outcomes = [cb.challenge(cb.load_result(tmp_path / name)) for name in ("alone", "forked")]
    assert outcomes[0].outcome.tolist() == outcomes[1].outcome.tolist()


def test_factors_are_the_same_in_forks(planted, request):
    train, test, _, _ = planted
    classifier = cb.train_classifier(train, "connectivity")
    alone = cb.explainer().fit(train, classifier).explain(test)
    passes = request.getfixturevalue("as_if_large")
    explainer = cb.explainer().fit(train, classifier)
    assert passes and explainer.describe()["factors"]
    for a, b in zip(alone, explainer.explain(test), strict=True):
        np.testing.assert_allclose(a.counterfactual, b.counterfactual, atol=1e-4)
        assert b.original is a.original
        assert a.factors.regions.tolist() == b.factors.regions.tolist()


def test_a_users_model_is_never_called_in_a_fork(planted, as_if_large):
    train, test, truth, _ = planted
    process, coupling = os.getpid(), Coupling(truth.regions)
    strays = multiprocessing.Value("i", 0)

    def model(x):
        strays.value += os.getpid() != process
        return coupling(x)

    classifier = cb.Classifier(model, ["control", "case"])
    result = cb.explainer().fit(train, classifier).explain(test)
    cb.evaluate(result, judge=classifier)
    cb.challenge(result)
    assert as_if_large  # the work without the model does use forks
    assert strays.value == 0
