"""The command line with a user's model, folds and restrictions."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from sklearn.svm import SVC

import counterbold as cb
from tests.classifiers.test_classifiers import on_connectivity
from tests.support.models import NEEDS_TRUST
from tests.support.scans import statuses

FACTORY = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pairs = torch.nn.Parameter(torch.zeros(20, 20))

    def forward(self, x):
        margin = 20 * (((x @ self.pairs) * x).sum(2).mean(1) - 0.38)
        return torch.stack([margin, -margin], 1) / 2
"""


@pytest.fixture
def study(planted, tmp_path, monkeypatch):
    """A folder with scans, a table, a module and its weights; the arguments that name the data."""
    cohort, _, truth, _ = planted
    monkeypatch.chdir(tmp_path)
    Path("scans").mkdir()
    for scan in cohort:
        np.save(f"scans/{scan.name}.npy", scan.array)
    table = pd.DataFrame({"participant_id": cohort.participants, "group": cohort.labels})
    table["set"], table["fold"] = np.where(table.index < 45, "Train", "test"), table.index % 2
    table.to_csv("people.csv", index=False)
    Path("mine.py").write_text(FACTORY)
    pairs = torch.zeros(20, 20)
    pairs[np.ix_(truth.regions, truth.regions)] = (1 - torch.eye(4)) / 12
    torch.save({"pairs": pairs}, "weights.pt")
    return ["scans", "--participants", "people.csv", "--label", "group", "--out", "out"]


TRUST = ["--trust"] if NEEDS_TRUST else []
OWN = ["--classifier", "mine:Net", "--weights", "weights.pt", *TRUST]


def net():
    names = {}
    exec(FACTORY, names)
    model = names["Net"]().eval()
    model.load_state_dict(torch.load("weights.pt", weights_only=True))
    return model


def pt2(cohort):
    batch = {"x": {0: torch.export.Dim("batch")}}
    torch.export.save(
        torch.export.export(net(), (torch.randn(2, 64, 20),), dynamic_shapes=batch), "m.pt2"
    )
    return "m.pt2"


def torchscript(cohort):
    torch.jit.trace(net(), torch.randn(2, 64, 20)).save("m.pt")
    return "m.pt"


def skops_file(cohort):
    skops.io.dump(on_connectivity(SVC(), cohort, cohort.labels), "m.skops")
    return "m.skops"


def pickled(cohort):
    joblib.dump(on_connectivity(SVC(), cohort, cohort.labels), "m.joblib")
    return "m.joblib"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("save", [pt2, torchscript, skops_file, pickled])
def test_a_file_that_can_run_code_needs_trust(command, study, planted, save):
    arguments = ["run", *study, "--classifier", save(planted[1])]
    code, line = command(*arguments)
    assert code == 1 and "add --trust" in line
    assert not Path("out").exists()
    assert command(*arguments, "--trust")[0] == 0
    assert statuses(cb.load_result("out")) == {"flipped"}
    assert "trained on these people is unknown" in Path("out/report.html").read_text()
    assert "add --trust" in command("explain", "out")[1]
    assert command("report", "out")[0] == 0


def test_a_factory_with_weights_and_its_split(command, study, planted, monkeypatch):
    assert command("fit", *study, *OWN, "--split", "set")[0] == 0
    monkeypatch.chdir("scans")
    assert "add --trust" in command("explain", "../out")[1]
    assert command("explain", "../out", "--trust")[0] == command("report", "../out")[0] == 0
    result = cb.load_result("../out")
    assert [e.participant for e in result] == planted[0].participants[45:]
    assert statuses(result) == {"flipped"}
    page = Path("../out/report.html").read_text()
    assert '<p class="caution">' not in page
    assert "Neither the classifier nor the editing method was trained on these people." in page


def test_other_weights_under_an_old_folder_are_refused(command, study):
    command("run", *study, *OWN)
    torch.save({"pairs": 1.1 * torch.load("weights.pt", weights_only=True)["pairs"]}, "weights.pt")
    assert "another classifier" in command("run", *study, *OWN)[1]


def test_a_wrong_guess_at_the_order_of_classes_is_refused(command, study):
    Path("mine.py").write_text(FACTORY.replace("[margin, -margin]", "[-margin, margin]"))
    assert "give their order with --classes" in command("run", *study, *OWN)[1]
    assert command("run", *study, *OWN, "--classes", "control,case")[0] == 0
    assert json.loads(Path("out/metrics.json").read_text())["balanced_accuracy"] > 0.9


def test_a_model_of_the_files_own_units_is_not_given_z_scores(command, study, planted):
    for scan in planted[0]:
        np.save(f"scans/{scan.name}.npy", 10 * scan.array)
    torch.save({"pairs": torch.load("weights.pt", weights_only=True)["pairs"] / 100}, "weights.pt")
    study += ["--layout", "frames,regions"]
    assert "Give --no-standardize" in command("fit", *study, *OWN)[1]
    assert command("run", *study, *OWN, "--no-standardize")[0] == 0
    assert json.loads(Path("out/metrics.json").read_text())["balanced_accuracy"] > 0.9


def test_a_model_per_fold(command, study, planted):
    for fold in "01":
        torch.save(torch.load("weights.pt", weights_only=True), f"fold{fold}.pt")
    assert command("run", *study, *OWN[:3], "fold{fold}.pt", *TRUST, "--split", "fold")[0] == 0
    assert [e.fold for e in cb.load_result("out")] == [0, 1] * 30


def test_folds_explain_everyone_by_a_classifier_that_never_saw_them(command, study, planted):
    assert command("run", *study, "--folds", 3)[0] == 0
    result = cb.load_result("out")
    assert [e.participant for e in result] == planted[0].participants
    assert not any(
        e.participant in result.explainer.classifier.models[e.fold].people for e in result
    )


def test_a_regressor(command, study):
    Path("mine.py").write_text(
        FACTORY.replace("torch.stack([margin, -margin], 1) / 2", "30 + margin")
    )
    assert command("run", "scans", *OWN, "--target", 30, "--tolerance", 0.2, "--out", "out")[0] == 0
    assert all(abs(e.predicted_after - 30) <= 0.2 for e in cb.load_result("out"))


def test_frozen_regions_and_frames(command, study):
    assert command("run", *study, "--freeze-regions", "1,5", "--freeze-frames", "0-3,9")[0] == 0
    result = cb.load_result("out")
    assert list(np.flatnonzero(result.frozen[0])) == [0, 4]
    change = result[0].difference
    assert change.any() and not change[:, [0, 4]].any()
    assert list(np.flatnonzero(~change.any(1))) == [0, 1, 2, 3, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--classifier", "blot"], "blot is not a file"),
        (["--classifier", "mine:Nett"], "no function or class Nett"),
        (["--classifier", "weights.pt", "--trust"], "holds weights only"),
        ([*OWN, "--model-layout", "regions,frames"], "Is its layout 'regions,frames'?"),
        ([*OWN, "--split", "group"], "must mark some people as train"),
        ([*OWN, "--split", "fold"], "does not say which value is for training"),
        ([*OWN, "--tolerance", 1], "leave out --change and --tolerance"),
        ([*OWN, "--tolerance", 1, "--target", "case"], "a number as --target"),
        (["--weights", "weights.pt"], "goes with a --classifier of your own"),
        (["--freeze-frames", "9-3"], "ranges such as"),
        (["--freeze-regions", "V1"], "Cannot find region V1"),
        (["--only-network", "Default"], "an atlas that has networks"),
        (["--folds", 61], "between 2 and 60"),
    ],
)
def test_bad_arguments_get_one_line_before_any_work(command, study, arguments, message):
    code, line = command("run", *study, *arguments)
    assert code == 1 and message in line
    assert not Path("out").exists()
