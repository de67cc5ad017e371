"""Each fault is survived or gets a clear error, and then the study ends as if unbroken."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import counterbold as cb
from counterbold.data import limits
from counterbold.runtime import chunks
from counterbold.stats.changes import Changes
from tests.support.models import Coupling
from tests.support.studies import QUICK, assert_same_study, write_study


@pytest.fixture
def study(command, tmp_path):
    """The arguments of a run, which has ended unbroken in `whole`."""
    arguments = ["run", *write_study(tmp_path), "--test", 0.4]
    assert command(*arguments, "--out", tmp_path / "whole")[0] == 0
    return arguments


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_killed_run_continues(command, tmp_path, number, code):
    out, study = tmp_path / "out", ["run", *write_study(tmp_path), *QUICK]
    program = [sys.executable, "-c", "from counterbold.cli import main; main()"]
    with subprocess.Popen([*program, *map(str, study), "--out", out]) as run:
        while run.poll() is None and not (out / "models").exists():
            time.sleep(0.01)
        assert "Another run" in command(*study, "--out", out)[1]
        run.send_signal(number)
    assert run.returncode == code
    assert command(*study, "--out", out)[0] == command(*study, "--out", tmp_path / "whole")[0] == 0
    assert_same_study(tmp_path / "whole", out)


AS_IF_LARGE = """
from counterbold.cli import main
from counterbold.data import limits
from counterbold.runtime import chunks
limits.RESIDENT_BYTES, chunks.CHUNK_VALUES, chunks.JOB_VALUES = 0, 1, 1
main()
"""


def test_a_large_study_that_is_killed_under_jobs_continues(command, study, tmp_path, monkeypatch):
    """Reading and measuring run in jobs, and the kill comes while those store their chunks."""
    out = tmp_path / "out"
    program = [sys.executable, "-c", AS_IF_LARGE, *map(str, study), "--out", out, "--jobs", "2"]
    with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None and not list(out.glob("checks/*/pass-*/*.json")):
            time.sleep(0.01)
        run.kill()
        log = run.stderr.read()
    assert run.returncode == -9
    assert "Reading: 2 jobs" in log and "Measuring the edits: 2 jobs" in log
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 1)
    assert command(*study, "--out", out)[0] == 0
    assert_same_study(tmp_path / "whole", out, tolerance=1e-4)
    for name in ("scans.tsv", "results/tables/regions.tsv", "results/tables/controls.tsv"):
        whole, continued = (pd.read_csv(f / name, sep="\t") for f in (tmp_path / "whole", out))
        pd.testing.assert_frame_equal(whole, continued, atol=1e-3)
    assert not list(out.glob("checks/*/pass-*")) and not list(out.glob(".jobs/*"))


def test_a_disk_that_fills_again_and_again_loses_nothing(command, study, tmp_path, monkeypatch):
    writes, codes, rename = [], [], Path.replace

    def finish_file(partial, final):
        writes.append(len(codes))
        if writes.count(len(codes)) > 4 + 3 * len(codes):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(partial, final)

    monkeypatch.setattr(Path, "replace", finish_file)
    while codes[-1:] != [0]:
        code, line = command(*study, "--out", tmp_path / "out")
        assert not code or (f"Cannot write {tmp_path}" in line and "No space left" in line)
        codes.append(code)
    assert len(codes) > 3 and not list(tmp_path.rglob("*.partial"))
    assert_same_study(tmp_path / "whole", tmp_path / "out")


def truncate(path):
    path.write_bytes(path.read_bytes()[:40])


@pytest.mark.parametrize("ending", ["json", "safetensors"])
def test_truncated_work_is_done_again_and_a_truncated_model_named(command, study, tmp_path, ending):
    out = Path(shutil.copytree(tmp_path / "whole", tmp_path / "out"))
    truncate(next(out.glob(f"counterfactuals/*.{ending}")))
    truncate(next(out.glob(f"checks/*/null*.{ending}")))
    truncate(model := next(out.glob(f"models/explainer*.{ending}")))
    code, line = command(*study, "--out", out)
    assert code == 1 and f"{model} is damaged" in line and "delete explainer.json" in line
    (out / "models/explainer.json").unlink()
    assert command(*study, "--out", out)[0] == 0
    assert_same_study(tmp_path / "whole", out)


def test_another_split_under_an_old_folder_is_refused(command, tmp_path):
    """Or people whom the stored models were trained on would be explained."""
    study = ["run", *write_study(tmp_path), "--split", "part", "--out", tmp_path / "out"]
    table = pd.read_csv(tmp_path / "people.csv")
    for held_out, code in ((4, 0), (6, 1)):
        parts = ["test"] * held_out + ["train"] * (20 - held_out)
        table.assign(part=parts).to_csv(tmp_path / "people.csv", index=False)
        assert (ended := command(*study))[0] == code
    assert "held-out scans" in ended[1]


@pytest.mark.parametrize("method", ["anchored", "dreamr"])
def test_a_changed_model_under_an_old_folder_is_refused(command, tmp_path, method):
    study = ["run", *write_study(tmp_path), "--method", method, "--max-steps", 1, "--trust"]
    study += ["--classifier", tmp_path / "model.pt", "--classes", "control,case"]
    for regions, code in (([0, 1, 2], 0), ([3, 4, 5], 1)):
        torch.save(Coupling(regions), tmp_path / "model.pt")
        assert (ended := command(*study, "--out", tmp_path / "out"))[0] == code
    assert "explainer.json" in ended[1] and "classifier" in ended[1]


def test_checkpoints_serve_one_model_only(planted, tmp_path):
    train, test, truth, classifier = planted
    other = cb.Classifier(Coupling(truth.regions[:2]), classifier.classes)

    def edits(model, folder):
        explainer = cb.explainer("cag", max_steps=4, device="cpu").fit(train, model, folder)
        return explainer.edit(test[:1], "case")[0].array

    first, fresh = edits(classifier, tmp_path), edits(other, None)
    assert np.array_equal(edits(other, tmp_path), fresh) and not np.array_equal(first, fresh)
    assert np.array_equal(edits(classifier, tmp_path), first)


class Strict:
    """Gives bare decisions, and the same one for all noise."""

    def __init__(self, regions, threshold):
        self.coupling, self.classes_ = Coupling(regions, threshold), np.array(["control", "case"])

    def predict(self, x):
        silent = np.abs(np.diff(x, axis=1)).mean((1, 2)) > 1.05
        decided = self.coupling(torch.tensor(x)).argmax(1).numpy()
        return self.classes_[decided * ~silent]


def test_models_that_agree_on_noise_share_no_stored_work(planted, tmp_path):
    train, test, truth, _ = planted
    for threshold in (0.3, 0.5):
        model = cb.Classifier(Strict(truth.regions, threshold))
        explainer = cb.explainer("swap").fit(train, model, tmp_path / "checkpoints")
        result = explainer.explain(test, "case", folder=tmp_path / "counterfactuals")
        assert [e.predicted for e in result] == model.predict(test)
        assert len(set(explainer.fits[0].signature.logits[::2])) == 1
    assert len(list(tmp_path.glob("checkpoints/*/*/"))) == 2


def test_a_fault_in_a_permutation_is_not_stored_as_its_outcome(planted):
    train, test, truth, classifier = planted
    result, broken = cb.explainer().fit(train, classifier).explain(test), Moody(truth.regions)
    broken.fault = lambda x: 1 / 0
    with pytest.raises(cb.InputError, match="ZeroDivisionError"):
        _ = cb.summarize(
            result, "refit", 19, retrain=lambda _: cb.Classifier(broken, classifier.classes)
        ).null
    assert not [name for name in result.checks.records if name.startswith("round")]


class Moody(Coupling):
    """Calls `fault` with each batch."""

    def fault(self, x):
        return 0

    def forward(self, x):
        return super().forward(x) + self.fault(x)


@pytest.fixture
def moody(planted):
    train, test, truth, classifier = planted
    model = Moody(truth.regions)
    explainer = cb.explainer().fit(train, cb.Classifier(model, classifier.classes))
    return model, explainer, test, explainer.explain(test)


def like(x, scan):
    """(batch,): the scan itself, or an edit of it."""
    return (x.detach() * torch.tensor(scan.array)).mean((1, 2)) > 0.7


@pytest.mark.parametrize("raises", [True, False])
def test_a_model_that_fails_on_one_edit_fails_it_alone_until_mended(moody, tmp_path, raises):
    model, explainer, test, expected = moody

    def fault(x):
        edited = like(x, test[3]) & (x != torch.tensor(test[3].array)).any(2).any(1)
        if raises and edited.any():
            raise ZeroDivisionError("no")
        return torch.where(edited, torch.nan, 0)[:, None]

    model.fault = fault
    statuses = [e.status for e in explainer.explain(test, folder=tmp_path)]
    assert statuses == ["flipped"] * 3 + ["failed"] + ["flipped"] * 16
    del model.fault
    mended = explainer.explain(test, folder=tmp_path)[3]
    assert np.array_equal(mended.counterfactual, expected[3].counterfactual)


def test_a_model_that_raises_on_a_scan_names_it(moody):
    model, explainer, test, _ = moody
    model.fault = lambda x: 1 / (not like(x, test[7]).any()) * 0
    with pytest.raises(cb.InputError, match=f"fails on {test[7].name} .*ZeroDivisionError"):
        explainer.explain(test)


def test_a_batch_too_large_for_memory_is_halved(moody):
    model, explainer, test, expected = moody
    model.fault = lambda x: torch.empty(1 << 50) if len(x) > 3 else 0
    for a, b in zip(explainer.explain(test), expected, strict=True):
        np.testing.assert_allclose(a.counterfactual, b.counterfactual, atol=1e-4)
    model.fault = lambda x: torch.empty(1 << 50)
    with pytest.raises(cb.InputError, match="not enough memory for a single scan"):
        explainer.explain(test)


def test_a_study_that_stays_on_disk_is_the_same(command, study, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    assert command(*study, "--out", tmp_path / "out")[0] == 0
    assert_same_study(tmp_path / "whole", tmp_path / "out")
    assert callable(vars(cb.load_result(tmp_path / "out")[0])["counterfactual"])


def test_a_large_study_averages_its_changes_in_one_pass(command, study, tmp_path, monkeypatch):
    passes, measure = [], Changes._measure

    def counting(changes, *arguments):
        passes.append(arguments)
        return measure(changes, *arguments)

    monkeypatch.setattr(Changes, "_measure", counting)
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    assert command(*study, "--out", tmp_path / "out")[0] == 0
    assert command("report", tmp_path / "out")[0] == 0
    assert len(passes) == 1


def test_a_large_result_without_a_folder_keeps_one_while_it_lives(moody, monkeypatch):
    _, explainer, test, expected = moody
    monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    scan = explainer.explain(test)[0].after
    assert np.array_equal(scan.array, expected[0].counterfactual)
    file = scan.source.file
    del scan
    assert not file.exists()


def test_reporting_again_keeps_what_the_user_changed(command, study, tmp_path):
    out = tmp_path / "whole"
    for name in ("report.html", "results/tables/regions.tsv"):
        (out / name).write_text("mine")
    assert command("report", out)[0] == command("report", out)[0] == 0
    kept = [path for path in out.glob("**/kept/**/[!.]*") if path.is_file()]
    assert [path.read_text() for path in kept] == ["mine", "mine"]
    assert (out / "report.html").read_text() != "mine"
