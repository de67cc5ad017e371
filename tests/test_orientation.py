"""What helps a newcomer find the way: grouped help, suggested spellings, and printed overviews."""

import pandas as pd
import pytest
from typer.testing import CliRunner

import counterbold as cb
from counterbold.cli import app
from counterbold.cli.help import GROUPS, OTHERS
from counterbold.errors import did_you_mean
from tests.support.studies import write_study


def test_the_help_of_run_has_each_option_in_one_group_and_the_usual_ones_first():
    text = CliRunner().invoke(app, ["run", "--help"]).output
    assert OTHERS not in text
    flags = " ".join(GROUPS.values()).split()
    lines = [line.split()[0] for line in text.splitlines() if line.startswith("  --")]
    assert lines == [f"--{flag}" for flag in flags]
    assert lines[:3] == ["--participants", "--label", "--out"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("diagnosys", " Did you mean 'Diagnosis'?"), ("AGE", " Did you mean 'age'?"), ("xyz", "")],
)
def test_the_nearest_spelling_is_suggested_if_any_is_near(name, expected):
    assert did_you_mean(name, ["age", "Diagnosis", 3]) == expected


@pytest.mark.parametrize(
    ("options", "meant"),
    [
        ("--label gruop", "group"),
        ("--target contol", "control"),
        ("--method dreamer", "dreamr"),
        ("--set retrys=1", "retries"),
        ("--controls randomized", "randomised"),
        ("--adjust sight", "site"),
        ("--hold sit", "site"),
        ("--classifier conectivity", "connectivity"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(command, tmp_path, options, meant):
    code, error = command("run", *write_study(tmp_path), *options.split(), "--out", tmp_path / "o")
    assert code == 1
    assert error.endswith(f"Did you mean {meant!r}?")


def last_rows(shown, count):
    return [line.split() for line in str(shown).splitlines()[-count:]]


def test_a_cohort_shows_the_scans_and_people_of_each_label():
    arrays = [scan.array for scan in cb.simulate(people=4, regions=4, frames=20, planted=2)[0]]
    cohort = cb.Cohort.from_arrays(arrays, ["<b>", "<b>", "c", "c"], ["1", "1", "2", "3"])
    assert str(cohort).startswith(repr(cohort))
    assert last_rows(cohort, 2) == [["<b>", "2", "1"], ["c", "2", "2"]]
    assert "<b>" not in cohort._repr_html_() and "&lt;b&gt;" in cohort._repr_html_()
    assert str(cohort[:0]) == repr(cohort[:0])


def test_a_result_and_its_summary_show_each_direction(planted):
    train, test, truth, classifier = planted
    result = cb.explainer().fit(train, classifier).explain(test)
    counts = pd.Series([e.predicted for e in result]).value_counts()
    assert [row[:4] for row in last_rows(result, 2)] == [
        ["case", "control", str(counts["case"]), str(counts["case"])],
        ["control", "case", str(counts["control"]), str(counts["control"])],
    ]
    summary = cb.summarize(result)
    assert repr(summary) == f"Summary({len(test)} flipped scans in 2 directions)"
    for row in last_rows(summary, 2):
        assert {name.strip(",") for name in row[3:]} == {test.regions[i] for i in truth.regions}
    assert str(result[:0]) == repr(result[:0])
    assert str(cb.summarize(result[:0])) == "Summary(0 flipped scans in 0 directions)"
