import io
import itertools
from contextlib import contextmanager, nullcontext

import pytest
import torch
from rich.console import Console

from counterbold import InputError
from counterbold.runtime import hardware, progress, trainer
from counterbold.runtime.checkpoints import Checkpoints
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import derive_seed, seeded
from counterbold.runtime.submitting.worker import Worker
from counterbold.runtime.trainer import Stage, Trainer, Training


def regression(stop_at=None, **overrides):
    """Learn to sum three numbers, through dropout; optionally be interrupted."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Dropout(0.05), torch.nn.Linear(3, 1))
    calls = itertools.count()

    def squared_error():
        x = torch.randn(16, 3)
        return (model(x) - x.sum(1, keepdim=True)).square().mean()

    def loss():
        if next(calls) == stop_at:
            raise KeyboardInterrupt
        return squared_error()

    settings = {
        "steps": 100,
        "rate": lambda done: 0.1 * (1 - done),
        "error": lambda: float(squared_error()),
    }
    return Stage("sum", model, 3, **{"loss": loss} | settings | overrides)


def run(stage, folder=None, job="", **options):
    return Trainer(Training(device="cpu", **options), Checkpoints(folder).of(job)).run(stage)


def test_training_learns_and_leaves_the_global_generator_alone():
    stage = regression()
    state = torch.get_rng_state()
    history = run(stage)
    assert torch.equal(torch.get_rng_state(), state)
    assert history.best_error < 0.02 < history.first_error
    assert len(history.errors) == history.step // history.validate_every
    assert min(history.errors) == history.best_error
    torch.testing.assert_close(stage.model[1].weight, torch.ones(1, 3), atol=0.1, rtol=0)


def test_interrupted_training_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "CHECKPOINT_SHARE", 1e9)
    unbroken = regression()
    expected = run(unbroken)
    with pytest.raises(KeyboardInterrupt):
        run(regression(stop_at=60), tmp_path)
    resumed = regression(stop_at=40)  # would be reached by anything but a continuation
    assert run(resumed, tmp_path) == expected
    assert torch.equal(resumed.model[1].weight, unbroken.model[1].weight)
    assert run(regression(stop_at=0), tmp_path) == expected
    with pytest.raises(KeyboardInterrupt):
        run(regression(stop_at=0), tmp_path, job="other data")


def test_a_budget_becomes_steps_once(tmp_path, monkeypatch):
    def clock(tick):
        monkeypatch.setattr(trainer.time, "perf_counter", itertools.count(0, tick).__next__)

    clock(1.0)
    with pytest.raises(KeyboardInterrupt):
        run(regression(stop_at=5), tmp_path, minutes=1)
    clock(0.001)  # a faster machine
    assert 40 < run(regression(), tmp_path, minutes=1).steps < 60


def test_the_best_weights_are_kept_and_a_stalled_stage_ends():
    errors = iter([1.0, 2.0, 3.0])
    stage = regression(error=lambda: next(errors), patience=2)
    before = stage.model[1].weight.clone()
    assert run(stage).step == 50
    assert torch.equal(stage.model[1].weight, before)


def test_a_title_is_shown_but_does_not_change_the_training():
    plain, titled = regression(), regression(title="Summing")
    assert run(plain) == run(titled) and plain.title == "sum"
    with pytest.raises(InputError, match="Summing diverged"):
        run(regression(title="Summing", rate=lambda _: 1e30))


def test_max_steps_caps_a_stage():
    assert run(regression(), max_steps=7).step == 7
    assert run(regression(stop_at=0), max_steps=0).step == 0


def test_divergence_is_an_error():
    with pytest.raises(InputError, match="diverged"):
        run(regression(rate=lambda _: 1e30))


@pytest.mark.parametrize(
    ("features", "wide"),
    [({"avx2": True, "amx_bf16": True}, "bfloat16"), ({"avx2": True}, "int8"), ({}, "float32")],
)
def test_precision_follows_the_processor_and_the_width(monkeypatch, features, wide):
    monkeypatch.setattr(hardware, "cpu_capabilities", lambda: features)
    monkeypatch.setattr(hardware.torch.backends.mkldnn, "is_available", lambda: True)
    cpu = Hardware.choose("cpu")
    assert (cpu.precision_for(800), cpu.precision_for(128)) == (wide, "float32")


def test_an_absent_device_is_named():
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        Hardware.choose("cuda:99")


@pytest.mark.parametrize("claims_to_be_available", [False, True])
def test_a_gpu_that_cuda_cannot_start_is_passed_over(monkeypatch, tmp_path, claims_to_be_available):
    def fail(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: claims_to_be_available)
    monkeypatch.setattr(torch.cuda, "current_device", fail)
    monkeypatch.setattr(torch.cuda, "set_device", fail)
    assert Hardware.choose().device.type != "cuda"
    with pytest.raises(InputError, match="driver may be too old"):
        Hardware.choose("cuda:1")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(torch.get_num_threads()))
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    Worker(tmp_path, 0, 1, 1, [])._take_hardware(0)  # raises if it takes the GPU


def test_the_chosen_gpu_is_seeded_and_not_the_current_one(monkeypatch):
    current, seeds = [0], {}

    @contextmanager
    def switched_to(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.random, "fork_rng", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.cuda, "device", switched_to)
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: seeds.update({current[-1]: seed}))
    with seeded(torch.device("cuda:1"), "dropout"):
        assert (seeds, current) == ({1: derive_seed("dropout")}, [0])


def test_a_log_gets_lines_with_the_time_left(monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(progress, "console", Console(file=log, get_time=itertools.count().__next__))
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", -1)
    with progress.progress("Work", 10) as advance:
        advance(1)
        advance(1)
    assert log.getvalue() == "Work: 2/10, 0:00:08 left\n"
