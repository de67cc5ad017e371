"""Matrices, and models of matrices and covariates, through the command line."""

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from tests.support import matrices
from tests.support.studies import write_study

QUICK = ["--controls", "none", "--permutations", 19]
MODEL = """
def model():
    return lambda r, c: 5 * r[:, 0, 1] + (c[:, 0] - 30) / 100 + c[:, 1]
"""


@pytest.fixture
def files(tmp_path):
    """Fisher's z with an infinite diagonal, a file for each person."""
    cohort, _ = matrices.study()
    (tmp_path / "scans").mkdir()
    for person, matrix in zip(cohort.participants, matrices.matrices("fisher_z"), strict=True):
        np.save(tmp_path / "scans" / f"{person}.npy", matrix)
    people = pd.DataFrame({"participant_id": cohort.participants, "group": cohort.labels})
    people.to_csv(tmp_path / "people.csv", index=False)
    labels = ["--participants", tmp_path / "people.csv", "--label", "group"]
    return [tmp_path / "scans", *labels, "--kind", "matrix", "--measure", "fisher_z"]


def test_a_study_of_matrices_keeps_them_valid_and_finds_the_effect(files, command, tmp_path):
    out = tmp_path / "out"
    code, error = command("run", *files, "--classifier", "bolt", "--out", out)
    assert code == 1 and "kind 'matrix'" in error  # and the folder is still free
    assert command("run", *files, "--folds", 2, "--controls", "none", "--out", out)[0] == 0
    result = cb.load_result(out)
    for e in result:
        assert e.status == "flipped" and np.isinf(e.counterfactual.diagonal()).all()
        assert matrices.smallest_eigenvalue(e.counterfactual, "fisher_z") > -1e-5
    significant = cb.summarize(result).regions.query("significant").region
    assert set(significant) == {str(i + 1) for i in matrices.study()[1].regions}
    assert command("export", out, "--out", tmp_path / "export")[0] == 0


def test_a_comparison_of_matrices_runs_the_methods_that_take_them(files, command, tmp_path):
    assert command("compare", *files, "--folds", 1, "--out", tmp_path / "out")[0] == 0
    table = pd.read_csv(tmp_path / "out/table.tsv", sep="\t")
    assert set(table.method) == {"anchored", "attack", "swap"}


def test_a_changed_covariate_leaves_nothing_stale(command, tmp_path):
    data, out = write_study(tmp_path), tmp_path / "out"
    (tmp_path / "model.py").write_text(MODEL)
    model = ["--classifier", f"{tmp_path}/model.py:model", "--input", "correlation"]
    model += ["--covariates", "age,sex=M:F", "--change", 1]
    people = pd.read_csv(tmp_path / "people.csv").assign(age=range(20, 40), sex=["M", "F"] * 10)
    people = people.set_index("participant_id")

    def assert_explained_with(table):
        for e in cb.load_result(out):
            row = table.loc[e.participant]
            expected = 5 * np.corrcoef(e.original.T)[0, 1] + (row.age - 30) / 100 + (row.sex == "F")
            assert e.predicted == pytest.approx(expected, abs=1e-4)

    people.to_csv(tmp_path / "people.csv")
    assert command("run", *data, *model, *QUICK, "--out", out)[0] == 0
    assert_explained_with(people)

    people.loc[cb.load_result(out)[0].participant, "age"] += 9
    people.to_csv(tmp_path / "people.csv")
    assert command("check", out, "--trust", *QUICK)[0] == 0
    assert_explained_with(people)

    people["age"] += 5
    people.to_csv(tmp_path / "people.csv")
    code, error = command("check", out, "--trust", *QUICK)
    assert code == 1 and "covariates have changed" in error
    assert command("run", *data, *model, *QUICK, "--out", out)[0] == 0
    assert_explained_with(people)
