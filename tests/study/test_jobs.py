"""Work that is spread over processes ends as it does in one."""

import os
import shutil
import signal
import subprocess
import threading
import warnings

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.data import limits
from counterbold.runtime import chunks
from counterbold.runtime.jobs import run_jobs
from counterbold.runtime.progress import quietly
from tests.support.studies import QUICK, assert_same_study, write_study

slurm = pytest.mark.skipif(
    not shutil.which("sinfo") or subprocess.run(["sinfo"], capture_output=True).returncode,
    reason="no SLURM answers here",
)


def test_jobs_give_the_same_study(command, tmp_path):
    """Two folds, each with a classifier and two fractions; then the explanations and the null."""
    study = [*write_study(tmp_path), *QUICK, "--set", "delta_t=512", "--folds", 2]
    assert command("run", *study, "--out", tmp_path / "alone")[0] == 0
    assert command("run", *study, "--out", tmp_path / "spread", "--jobs", 2)[0] == 0
    assert_same_study(tmp_path / "alone", tmp_path / "spread", tolerance=1e-4)
    assert not any((tmp_path / "spread/.jobs").iterdir())


def test_a_job_loads_a_model_that_cannot_be_pickled_from_its_file(command, tmp_path):
    study = ["run", *write_study(tmp_path), "--method", "attack", "--controls", "none", "--trust"]
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(Spread()).save(tmp_path / "model.pt")
    study += ["--classifier", tmp_path / "model.pt", "--classes", "case,control"]
    assert command(*study, "--out", tmp_path / "alone")[0] == 0
    assert command(*study, "--out", tmp_path / "spread", "--jobs", 2)[0] == 0
    assert_same_study(tmp_path / "alone", tmp_path / "spread", tolerance=1e-4)


class Spread(torch.nn.Module):
    def forward(self, x):
        return (x[..., :2] * x[..., 2:4]).mean(1)


def test_two_devices_train_what_one_does(planted, tmp_path):
    def trained():
        return cb.train_classifier(planted[0], "bolt", max_steps=5, device="cpu")

    with cb.jobs(devices=2, folder=tmp_path):
        together = trained()
    alone, untrained = trained(), cb.train_classifier(planted[0], "bolt", max_steps=0, device="cpu")
    scores = [model.scores(planted[1]) for model in (together, alone, untrained)]
    torch.testing.assert_close(scores[0], scores[1], atol=1e-4, rtol=0)
    assert (scores[1] - scores[2]).abs().max() > 1e-2


def test_refitted_permutations_do_not_depend_on_the_jobs(planted):
    train, test, _, _ = planted
    explainer = cb.explainer("attack").fit(train, cb.train_classifier(train))
    alone, together = explainer.explain(test), explainer.explain(test)
    expected = cb.summarize(alone, "refit", 19).null
    with cb.jobs(2):
        in_jobs = cb.summarize(together, "refit", 19).null
    for key, draws in expected.draws.items():
        assert np.abs(in_jobs.draws[key].shares.cumsum() - draws.shares.cumsum()).max() <= 2


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda i: cb.explainer("unknown"), "Unknown method 'unknown'"),
        (lambda i: 1 / i, "failed: ZeroDivisionError: division by zero. Its log is"),
        (lambda i: os.kill(os.getpid(), signal.SIGKILL), "failed: it was killed"),
        (lambda i, lock=threading.Lock(): lock, "cannot be pickled"),  # noqa: B008
    ],
)
def test_a_jobs_failure_is_one_clear_error_and_leaves_no_scans(tmp_path, work, message):
    with cb.jobs(2, folder=tmp_path), pytest.raises(cb.InputError, match=message):
        run_jobs("Work", work, [0, 1])
    assert not list(tmp_path.rglob("*.pkl"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "jobs must lie between"),
        ({"nodes": 2}, "need --slurm"),
        ({"slurm": True}, "need folder="),
        ({"slurm": True, "folder": ".", "sbatch": {"time": "5\nrm x"}}, "not an option of sbatch"),
        ({"slurm": True, "folder": ".", "sbatch": {"ntasks": 4}}, "follows from --jobs"),
        ({"count": 2, "folder": "50%"}, "cannot work in"),
    ],
)
def test_bad_options_are_refused_at_once(monkeypatch, options, message):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    with pytest.raises(cb.InputError, match=message), cb.jobs(**options):
        pass


@slurm
def test_slurm_gives_the_same_study(command, tmp_path):
    study = [*write_study(tmp_path), *QUICK]
    assert command("run", *study, "--out", tmp_path / "alone")[0] == 0
    cluster = ["--slurm", "--jobs", 2, "--devices", 2, "--sbatch", "time=0:05:00"]
    assert command("run", *study, "--out", tmp_path / "on slurm", *cluster)[0] == 0
    assert_same_study(tmp_path / "alone", tmp_path / "on slurm", tolerance=1e-3)
    refused = command("run", *study, "--out", tmp_path / "no", "--slurm", "--sbatch", "partition=x")
    assert "SLURM refused the jobs" in refused[1]


@slurm
def test_slurm_takes_every_pass_of_a_large_study(command, tmp_path, monkeypatch):
    study = [*write_study(tmp_path), "--folds", 2]
    assert command("run", *study, "--out", tmp_path / "alone")[0] == 0
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    for name in "CHUNK_VALUES", "JOB_VALUES":
        monkeypatch.setattr(chunks, name, 1)
    with quietly() as messages:
        code, _ = command("run", *study, "--out", tmp_path / "on slurm", "--slurm", "--jobs", 2)
    assert code == 0
    spread = {message.partition(":")[0] for message in messages if "jobs" in message}
    assert spread >= {"Reading", "Fitting", "Explaining", "Measuring the edits"}
    assert_same_study(tmp_path / "alone", tmp_path / "on slurm", tolerance=1e-4)
