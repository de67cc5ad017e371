"""Every guess and every dropped column is in the inventory, once for the cohort."""

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.evaluation.inventory import as_text
from counterbold.io.guesses import before_inventory
from tests.support import files
from tests.support.files import NAMES, noise, scans, sidecar, table

TABLE = pd.DataFrame(noise(12, 5), columns=NAMES)
CSV = TABLE.to_csv(index=False)
TABLES = {
    "first row is taken as the header": CSV,
    "Rows are taken as frames, by the names of the columns": CSV,
    "taken as time series": CSV,
    "Columns are taken as frames, by the names of the rows": TABLE.T.to_csv(header=False),
    "so there is no header": TABLE.T.to_csv(header=False),
    "whole numbers or times is taken as the header": "3,7,8,9,12" + CSV[CSV.index("\n") :],
    "decimal marks": TABLE.to_csv(index=False, sep=";", decimal=","),
    "titles, units, comments or totals: 2": "Export\n" + CSV.replace("\n", "\na,a,a,a,a\n", 1),
    "not as regions: column 1": TABLE.to_csv(),
    "index or time, and not as regions: Insula": TABLE.assign(Insula=range(12)).to_csv(index=False),
    "about the scan, and not as regions: age": TABLE.assign(age=31.5).to_csv(index=False),
    "text or codes, and not as regions: notes": TABLE.assign(notes="ok").to_csv(index=False),
}


def times_noted(cohort, words):
    return sum(words in note for note in cb.inventory(cohort)["notes"])


@pytest.mark.parametrize("words", TABLES)
def test_a_guess_about_tables_is_noted_once_also_from_the_cache(tmp_path, monkeypatch, words):
    monkeypatch.setattr("counterbold.io.parsing.cache.SETTLED_NS", -(10**9))
    for person in "123":
        files.at(tmp_path / f"data/sub-{person}.csv").write_text(TABLES[words])
    first, again = cb.load(tmp_path / "data"), cb.load(tmp_path / "data")
    assert (times_noted(first, words), first.notes) == (1, again.notes)


def test_notes_name_the_files_that_differ_and_stay_few(tmp_path):
    for i in range(8):
        table(tmp_path / f"sub-{i}.csv", TABLE.assign(**{f"remark{i}": "ok"}))
    TABLE.to_csv(tmp_path / "sub-9.csv", index=False, sep=";", decimal=",")
    cohort = cb.load(tmp_path)
    assert times_noted(cohort, "decimal marks (in sub-9.csv)") == 1
    assert times_noted(cohort, "remark") == times_noted(cohort, "in 7 files") == 1


def test_guesses_about_arrays_and_other_files(tmp_path):
    for side in "LR":
        files.matlab_v5(tmp_path / f"sub-1_hemi-{side}.mat", ts=noise(2, 9, 3), fd=noise(9))
    table(tmp_path / "participants.tsv", {"id": [1]})
    scans(tmp_path / "code", "a.csv")
    cohort = cb.load(tmp_path, layout="scans,frames,regions")
    for words in ("read is: ts, and not fd", "are joined", "participants.tsv", "searched: code"):
        assert times_noted(cohort, words) == 1
    assert times_noted(cohort, "taken as") == 0  # the user named the axes


def test_the_origin_of_the_tr(tmp_path):
    sidecar(scans(tmp_path / "a", "sub-1.csv") / "sub-1.json", RepetitionTime=2)
    files.ptseries(tmp_path / "b/sub-1.ptseries.nii", noise(9, 5), NAMES)
    assert times_noted(cb.load(tmp_path / "a"), "TR is read from a JSON sidecar") == 1
    assert times_noted(cb.load(tmp_path / "b"), "TR is read from the image's header") == 1
    overruled = cb.load(tmp_path / "a", tr=1.5)
    assert times_noted(overruled, "TR is read") == 0
    assert times_noted(overruled, "overrules the files' own: 2 s") == 1


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["V1", "Age", "Time", "Index", "Onset"], noise(30, 5)),
        (["V1", "Sub", "T", "X", "Run"], (40 * noise(30, 5)).round()),
        (["V1", "Sub", "T", "X", "MT"], (900 + 40 * noise(30, 5)).round()),
    ],
)
def test_regions_with_the_names_of_other_columns_are_kept(tmp_path, names, values):
    cohort = cb.load(table(tmp_path / "a.csv", values, names), standardize=False)
    np.testing.assert_allclose(cohort[0].array, values, rtol=1e-6)
    assert times_noted(cohort, "kept as regions") == 1


def test_the_inventory_says_all_that_loading_would(tmp_path, capsys):
    (scans(tmp_path, "sub-1.csv") / "sub-2.csv").touch()
    with before_inventory():
        cohort = cb.load(tmp_path)
    assert capsys.readouterr().err == ""
    text = as_text(cb.inventory(cohort))
    assert [text.count(phrase) for phrase in ("sub-2.csv", *cohort.notes)] == [1] * (
        1 + len(cohort.notes)
    )
