"""Regressors through the command line: choosing one, splitting for it, and what it is asked."""

import json

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.study import folder

PEOPLE = 60
QUICK = ["--controls", "none", "--permutations", 19]
MODELS = """
def age():
    return lambda x: 40 + 10 * x[:, 0]

def age_from_variance():
    return lambda x: x[:, :, 0].std(1)
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Maps whose first region tells the age, and the command that runs a study of them."""
    monkeypatch.chdir(tmp_path)
    maps = np.random.default_rng(0).normal(size=(PEOPLE, 6))
    np.save("maps.npy", maps)
    people = pd.DataFrame({"participant_id": [f"sub-{i:02}" for i in range(PEOPLE)]})
    people["age"] = (40 + 10 * maps[:, 0]).round(1)
    people["stage"] = np.digitize(maps[:, 0], [-0.5, 0.5])
    people["group"] = np.where(maps[:, 0] > 0, "old", "young")
    people.to_csv("people.tsv", sep="\t", index=False)
    (tmp_path / "people.json").write_text('{"Age": {"Units": "years"}}')
    (tmp_path / "models.py").write_text(MODELS)
    return ["run", "maps.npy", "--participants", "people.tsv", "--out", "out", *QUICK]


def asked_changes(out):
    return np.array([e.target - e.predicted for e in cb.load_result(out)])


def test_a_continuous_label_moves_each_prediction_across_the_median(study, command, tmp_path):
    assert command(*study, "--label", "age", "--folds", 2)[0] == 0
    result = cb.load_result("out")
    predicted = np.array([e.predicted for e in result])
    size = float(f"{predicted.std(ddof=1):.2g}")
    expected = np.where(predicted > np.median(predicted), -size, size)
    np.testing.assert_allclose(asked_changes("out"), expected, atol=1e-3)
    assert result.tolerance == pytest.approx(size / 10)
    assert [result.request.targets[e.scan].amount for e in result] == list(expected)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["label"], metrics["units"], metrics["flip_rate"]) == ("age", "years", 1)
    assert metrics["correlation"] > 0.9

    stored = {path: path.stat().st_mtime_ns for path in result.files}
    assert command("check", "out", *QUICK)[0] == 0
    assert stored == {path: path.stat().st_mtime_ns for path in cb.load_result("out").files}


def test_a_users_regressor_takes_a_negative_change_without_any_label(study, command):
    assert command(*study, "--kind", "map", "--classifier", "models.py:age", "--change", -5)[0] == 0
    np.testing.assert_allclose(asked_changes("out"), -5, atol=1e-3)
    for e in cb.load_result("out"):
        assert 10 * e.difference[0] == pytest.approx(-5, abs=0.5)


@pytest.mark.parametrize(
    ("options", "is_regression"),
    [([], False), (["--label-type", "continuous"], True), (["--change", 1], True)],
)
def test_a_few_numbers_are_classes_unless_overruled(study, command, options, is_regression):
    fit = ["fit", *study[1 : -len(QUICK)], "--label", "stage"]
    assert command(*fit, *options)[0] == 0
    assert cb.load_classifier("out/models").classes == ([] if is_regression else ["0", "1", "2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label group --change 1", "group holds the classes old, young"),
        ("--label group --label-type continuous", "not numbers"),
        ("--label age --label-type categorical", "fewer than 3 scans"),
        ("--label age --label-type categorical --change 1", "--change is for a regressor"),
        ("--label age --label-type number", "--label-type"),
        ("--label age --change 0", "other than 0"),
        ("--label age --change 1 --tolerance 2", "within the tolerance"),
        ("--label age --change 1 --target 30", "not both"),
        ("--label age --target old", "a number as --target"),
        ("--label age --tolerance 0", "above 0"),
        ("--label age --method swap", "takes no regressor"),
        ("--label age --set tune=8", "no strength to choose"),
        ("--label age --classifier cnn", "learns only classes"),
        ("--label age --classifier models.py:age --classes a,b --change 1", "has classes"),
        ("--label age --covariates stage", "a --classifier of your own"),
        ("--label age --input volume", "a --classifier of your own"),
    ],
)
def test_what_cannot_apply_is_refused_before_any_work(study, command, options, message, tmp_path):
    code, error = command(*study, *options.split())
    assert code == 1 and message in error
    assert not (tmp_path / "out/settings.json").exists()


def test_a_regressors_study_of_format_1_keeps_its_split(study, command, tmp_path, monkeypatch):
    fit = ["fit", *study[1 : -len(QUICK)], "--label", "age", "--classifier", "models.py:age"]
    fit += ["--target", 30, "--tolerance", 1]
    with monkeypatch.context() as patch:
        patch.setattr("counterbold.study.stages.partition", lambda cohort, *_: {"": cohort[:12]})
        assert command(*fit)[0] == 0
    held_out = folder.read(tmp_path / "out")[1]["held_out"]
    assert command(*fit)[0] == 0
    assert folder.read(tmp_path / "out")[1]["held_out"] == held_out


def test_a_regressor_of_unscaled_series_is_not_given_z_scores(study, command):
    ages = pd.read_csv("people.tsv", sep="\t").age.to_numpy()
    series = np.random.default_rng(0).normal(size=(PEOPLE, 50, 6)) * ages[:, None, None]
    np.save("maps.npy", series)
    model = ["--classifier", "models.py:age_from_variance", "--layout", "scans,frames,regions"]
    code, error = command(*study, "--label", "age", *model)
    assert code == 1 and "mean absolute error" in error and "--no-standardize" in error
