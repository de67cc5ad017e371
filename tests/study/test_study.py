import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.runtime import trainer
from tests.support.studies import QUICK, write_study


@pytest.fixture
def study(tmp_path):
    return [*write_study(tmp_path), *QUICK]


def test_run_leaves_everything_and_equals_its_stages(command, study, tmp_path):
    whole, staged = tmp_path / "whole", tmp_path / "staged"
    assert command("run", *study, "--out", whole)[0] == 0
    table, result = pd.read_csv(whole / "scans.tsv", sep="\t"), cb.load_result(whole)
    metrics = json.loads((whole / "metrics.json").read_text())
    assert len(table) == len(result) == 4
    assert metrics["flip_rate"] == (table.status == "flipped").mean()
    assert metrics["site_only_balanced_accuracy"] == 0.5
    assert not set(table.participant) & {
        *result.explainer.fits[0].info.people,
        *result.explainer.classifier.people,
    }

    assert command("fit", *study, "--out", staged)[0] == 0
    assert "not explained yet" in command("report", staged)[1]
    assert command("explain", staged, "--device", "cpu")[0] == command("report", staged)[0] == 0
    assert (staged / "scans.tsv").read_text() == (whole / "scans.tsv").read_text()


def test_an_interrupted_run_continues_to_the_same_end(command, study, tmp_path, monkeypatch):
    command("run", *study, "--out", tmp_path / "unbroken")
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "CHECKPOINT_SHARE", 1e9)
    work = []

    def interrupting(function, at):
        def count_and_call(*arguments):
            work.append(function.__name__)
            if work.count(function.__name__) in at:
                raise KeyboardInterrupt
            return function(*arguments)

        return count_and_call

    monkeypatch.setattr(trainer.Trainer, "step", interrupting(trainer.Trainer.step, {4, 10}))
    monkeypatch.setattr(cb.Explanation, "save", interrupting(cb.Explanation.save, {3}))
    codes = [command("run", *study, "--out", tmp_path / "broken")[0] for _ in range(5)]
    assert codes == [130, 130, 130, 0, 0]
    assert work.count("save") == 4 + 1
    assert (work.count("step") - 2) % 6 == 0  # only the two interrupted steps were repeated
    unbroken, broken = (cb.load_result(tmp_path / name) for name in ("unbroken", "broken"))
    for a, b in zip(unbroken, broken, strict=True):
        np.testing.assert_allclose(a.counterfactual, b.counterfactual, atol=1e-4)


def test_an_old_folder_refuses_other_settings_and_other_data(command, study, tmp_path):
    out = ["--out", tmp_path / "out"]
    command("fit", *study, *out)
    assert "seed=0, not 1" in command("run", *study, *out, "--seed", "1")[1]
    scan = next((tmp_path / "scans").iterdir())
    np.save(scan, np.load(scan)[::-1])
    assert "scans or labels differ" in command("run", *study, *out)[1]
    assert "scans or labels differ" in command("explain", out[1])[1]


def test_a_saved_prior_never_saw_the_people_explained(command, study, tmp_path):
    command("fit", *study, "--out", tmp_path / "first")
    prior = ["--prior", tmp_path / "first/models", "--seed", "5"]
    assert command("run", *study, *prior, "--out", tmp_path / "second")[0] == 0
    result = cb.load_result(tmp_path / "second")
    assert len(result) == 4
    assert not {e.participant for e in result} & set(result.explainer.fits[0].info.people)


def test_a_prior_is_fine_tuned_on_another_site(command, study, tmp_path):
    other, _ = cb.simulate(people=20, regions=8, frames=32, seed=9)
    names = [f"other-{i}" for i in range(20)]
    other = cb.Cohort.from_arrays([scan.array for scan in other], other.labels, names)
    pretrained = cb.explainer("dreamr", max_steps=2, strength=1.0)
    pretrained.fit(other, cb.train_classifier(other, "connectivity")).save(tmp_path / "prior")
    reusing = [*study, "--prior", tmp_path / "prior", "--out", tmp_path / "out"]
    assert command("run", *reusing, "--fine-tune")[0] == 0

    result = cb.load_result(tmp_path / "out")
    people = set(result.explainer.fits[0].info.people)
    assert people > set(names) and people.isdisjoint(e.participant for e in result)
    assert "fine-tuned from a saved one" in (tmp_path / "out/report.html").read_text()
    assert result.explainer.describe()["fine_tuned"]
    assert "fine_tune" in command("run", *reusing)[1]
    assert "--prior" in command("fit", *study, "--fine-tune", "--out", tmp_path / "none")[1]


def empty_folder(root):
    shutil.rmtree(root / "scans")
    (root / "scans").mkdir()
    return "scans holds no time series"


def no_such_column(root):
    (root / "people.csv").write_text((root / "people.csv").read_text().replace("group", "cohort"))
    return "people.csv has no column 'group'; it has participant_id, cohort, site"


def one_class(root):
    (root / "people.csv").write_text((root / "people.csv").read_text().replace("control", "case"))
    return "people.csv has one class only (case)"


def other_regions(root):
    path = root / "scans/sub-007_rest.npy"
    np.save(path, np.load(path)[:, :7])
    return "sub-007_rest.npy has 7 "


def users_own_report(root):
    (root / "out").mkdir()
    (root / "out/report.html").write_text("mine")
    return "report.html exists and is not from a study"


@pytest.mark.parametrize(
    "spoil", [empty_folder, no_such_column, one_class, other_regions, users_own_report]
)
def test_bad_input_gets_one_line_before_any_training(command, study, tmp_path, monkeypatch, spoil):
    monkeypatch.delattr(trainer.Trainer, "run")
    expected = spoil(tmp_path)
    code, line = command("run", *study, "--out", tmp_path / "out")
    assert code == 1
    assert line.startswith("Error: ") and expected in line
    assert not (tmp_path / "out/settings.json").exists()


def test_the_demo_finds_what_it_planted(command, tmp_path):
    code, line = command("demo", "--out", tmp_path, "--device", "cpu")
    planted = json.loads((tmp_path / "settings.json").read_text())["settings"]["facts"]["planted"]
    assert (code, line) == (0, f"Significant: {', '.join(planted)}")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    outcomes = metrics["controls"]
    assert {name for name in outcomes if outcomes[name] != "passed"} == {"folds"}
    assert metrics["subtypes"] == 3
    assert metrics["trust"]["level"] == "good" and "3 subtypes" in metrics["headline"][1]
    assert cb.load_result(tmp_path).simulation.planted == tuple(planted)
    assert "This study is simulated" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "one or another of 3 sets" in metrics["headline"][0]


def test_controls_and_nulls_are_added_and_reported_without_the_data(command, study, tmp_path):
    out, quick = tmp_path / "out", [*study[:5], "--test", "0.4"]
    assert "Unknown control 'judg'" in command("run", *quick, "--out", out, "--controls", "judg")[1]
    assert command("run", *quick, "--out", out, "--controls", "identity")[0] == 0
    assert command("check", out, "--controls", "seeds", "--permutations", 39)[0] == 0
    before = (out / "results/tables/regions.tsv").read_text()
    shutil.rmtree(study[0])
    assert command("report", out)[0] == 0
    assert (out / "results/tables/regions.tsv").read_text() == before
    assert "12 people were shuffled 39 times" in (out / "report.html").read_text()
    controls = pd.read_csv(out / "results/tables/controls.tsv", sep="\t")
    assert set(controls.control[controls.outcome != "not_run"]) == {"identity", "seeds"}
    assert command("export", out, "--out", tmp_path / "all")[0] == 0
    assert len(list((tmp_path / "all").glob("sub-*/func/*_timeseries.tsv"))) == 8


def test_help_imports_nothing_heavy():
    code = "import sys, counterbold.cli; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_inspect_needs_neither_labels_nor_torch(study):
    code = "import sys, atexit, counterbold.cli as c; "
    code += "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); c.main()"
    (study[0] / "sub-099_rest.npy").write_text("broken")
    arguments = [sys.executable, "-c", code, "inspect", study[0], "--json"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    inventory = json.loads(done.stdout)
    sizes = [inventory[key] for key in ("scans", "participants", "regions", "frames")]
    assert sizes == [20, 20, 8, [40, 42]]
    assert inventory["excluded"][0]["file"].endswith("sub-099_rest.npy")
    assert done.stderr.endswith("False\n")


def test_a_study_of_blocks_keeps_each_person_on_one_side(command, study, tmp_path):
    (tmp_path / "events.csv").write_text("onset,duration,trial_type\n0,40,rest\n40,40,task\n")
    options = ["--events", tmp_path / "events.csv", "--tr", 2, *QUICK, "--out", tmp_path / "out"]
    assert command("run", study[0], *options)[0] == 0
    result = cb.load_result(tmp_path / "out")
    assert [e.label for e in result] == ["rest", "task"] * 4
    assert not {e.participant for e in result} & set(result.explainer.classifier.people)
