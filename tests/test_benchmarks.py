"""Every benchmark runs to its end: at a tiny size, on simulated stand-ins, without its targets."""

import importlib
import sys
from pathlib import Path

import pytest

from tests.support import stand_ins

FOLDER = Path(__file__).parents[1] / "benchmarks"
RUNS = [
    "abide",
    "anchored FOLDER",
    "cag FOLDER",
    "cag_speed",
    "causes.known --only one_of_three abide twins:bands --access scores --scans 4",
    "causes.networks FOLDER --only bolt:one_of_three convolutional:burst graph:graded --scans 2",
    "causes.rivals FOLDER --only abide",
    "causes.unforeseen --only mixed_kinds three_classes severity blob_anywhere --access gradient",
    "comparison FOLDER --folds 1",
    "errors.causes",
    "errors.designs",
    "errors.matrices",
    "features small",
    "findings",
    "gpu --device cpu --frames 64 --batch 2",
    "jobs",
    "kills 1",
    "learning",
    "models.chexplain 1",
    "models.dreamr FOLDER",
    "models.networks FOLDER 0 abide",
    "models.paper cag",
    "models.paper dreamr",
    "models.pipelines",
    "questions.hold",
    "questions.subtypes",
    "questions.few_edges",
    "reading",
    "errors.repeats",
    "realtime",
    "studies.fine_tuning FOLDER",
    "studies.transfer FOLDER --only multitask",
    "report 32",
    "scale FOLDER 20",
    "speed",
    "timing.edits",
    "timing.start",
    "timing.fitting",
    "volumes.decoders FOLDER 0",
    "volumes.whole_brain FOLDER",
    "studies.matrices",
    "timing.storage",
    "vgg16",
]


def test_no_benchmark_is_left_out():
    files = (path.relative_to(FOLDER).with_suffix("") for path in FOLDER.rglob("*.py"))
    scripts = [file for file in files if file.name != "__init__" and file.parts[0] != "support"]
    assert {run.split()[0] for run in RUNS} == {".".join(script.parts) for script in scripts}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stand_ins.write(tmp_path_factory.mktemp("stand-ins"))


@pytest.mark.parametrize("run", RUNS)
def test_a_benchmark_runs(run, data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("COUNTERBOLD_TINY", "1")
    monkeypatch.setenv("COUNTERBOLD_DATA", str(data))
    arguments = [str(tmp_path) if word == "FOLDER" else word for word in run.split()]
    monkeypatch.setattr(sys, "argv", arguments)
    importlib.import_module(f"benchmarks.{arguments[0]}").main()
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) > 1 and "Skipped" not in printed
