"""Choosing scans by their columns, naming the identifiers' column, and z-scoring maps by run."""

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from counterbold.cli.options import reading
from counterbold.data import limits
from counterbold.evaluation.inventory import as_text
from tests.support.files import nifti, noise, scans, table, zscore

CATEGORIES = ["rest", "face", "house", "cat"] * 6
RUNS = np.repeat([0, 1, 2], 8)
VOLUMES = (10 + noise(3, 4, 2, 24) + 5 * RUNS).astype(np.float32)


@pytest.fixture
def volumes(tmp_path):
    """Load one person's 4D image as maps, with a row for each volume."""
    nifti(tmp_path / "bold.nii.gz", VOLUMES)

    def load(categories=CATEGORIES, runs=RUNS, **options):
        rows = table(tmp_path / "volumes.tsv", {"Category": categories, "run": runs})
        return cb.load(tmp_path / "bold.nii.gz", rows, "category", kind="map", **options)

    return load


def test_a_column_selects_classes_without_counting_the_others_as_faults(volumes):
    cohort = volumes(select={"category": ["Face", "house"], "run": [0, 2]})
    assert cohort.labels == ["face", "house"] * 4
    assert {scan.info["run"] for scan in cohort} == {"0", "2"}
    assert not cohort.excluded
    with pytest.raises(cb.InputError, match=r"No scan has the category 'hose'.*mean 'house'"):
        volumes(select={"category": ["face", "hose"]})


def test_entities_take_several_values_and_columns_choose_among_files(tmp_path):
    names = [f"sub-{i}_task-{task}.tsv" for i in (1, 2) for task in "abc"]
    folder = scans(tmp_path / "data", *names)
    people = pd.DataFrame({"participant_id": [1, 2], "site": ["NYU", "UCLA"]})
    cohort = cb.load(folder, people, "task", select={"task": ["a", "c"], "site": "UCLA"})
    assert [scan.name for scan in cohort] == ["sub-2_task-a", "sub-2_task-c"]


@pytest.mark.parametrize(("key", "nearest"), [("sites", "site"), ("tsak", "task")])
def test_a_misspelt_key_gets_the_nearest_column_or_entity(tmp_path, key, nearest):
    folder = scans(tmp_path / "data", "sub-1_task-a.tsv", "sub-2_task-b.tsv")
    people = pd.DataFrame({"participant_id": [1, 2], "site": ["NYU", "UCLA"]})
    with pytest.raises(cb.InputError, match=f"nor a column. Did you mean '{nearest}'"):
        cb.load(folder, people, "task", select={key: "a"})


def test_an_empty_label_is_not_blamed_on_the_column_of_a_role(tmp_path):
    folder = scans(tmp_path / "data", "sub-1.tsv", "sub-2.tsv")
    people = pd.DataFrame({"participant_id": [1, 2], "campus": ["NYU", "UCLA"], "dx": ""})
    with pytest.raises(cb.InputError, match="has no dx"):
        cb.load(folder, people, "dx", roles={"site": "campus"})


def test_the_events_label_selects_blocks(tmp_path):
    folder = scans(tmp_path / "data", "sub-1.tsv", frames=60)
    events = pd.DataFrame({"onset": [0, 20, 40], "duration": 20, "trial_type": list("abc")})
    cohort = cb.load(folder, events=events, tr=1, lag=0, select={"trial_type": ["a", "c"]})
    assert [(scan.label, scan.first_frame) for scan in cohort] == [("a", 0), ("c", 40)]


def test_the_command_line_joins_a_repeated_key(tmp_path):
    select = ["category=face,house", "category=cat", "run=1"]
    assert reading(tmp_path, select=select)["select"] == {
        "category": ["face", "house", "cat"],
        "run": "1",
    }


@pytest.mark.parametrize("on_disk", [False, True])
def test_maps_are_z_scored_over_their_whole_run(volumes, monkeypatch, on_disk):
    raw = np.stack([scan.array for scan in volumes()])
    assert raw.mean() > 10
    if on_disk:
        monkeypatch.setattr(limits, "RESIDENT_BYTES", 0)
    cohort = volumes(standardize="run", select={"category": "face"})
    expected = np.concatenate([zscore(raw[run == RUNS]) for run in range(3)])[1::4]
    np.testing.assert_allclose([scan.array for scan in cohort], expected, atol=1e-5)
    assert cohort.is_scaled_by_run
    assert callable(cohort[0].source) == on_disk


def test_a_scaling_that_maps_cannot_have_is_refused(volumes):
    with pytest.raises(cb.InputError, match="cannot be z-scored by block"):
        volumes(standardize="block")
    with pytest.raises(cb.InputError, match="2 maps, which is too few"):
        volumes(runs=np.arange(24) // 2, standardize="run")


def test_many_scans_of_one_file_are_left_out_in_one_line(volumes):
    cohort = volumes(categories=["", "face", "house", ""] * 6)
    assert len(cohort.excluded) == 12
    (line,) = [line for line in as_text(cb.inventory(cohort)).splitlines() if "has no" in line]
    assert "12 scans of" in line and "(1, 4, 5, 8, 9, 12 and 6 more)" in line


@pytest.mark.parametrize(("column", "roles"), [("SubjNo", None), ("Code", {"id": "code"})])
def test_numbers_in_any_column_match_files_with_a_shared_prefix(tmp_path, column, roles):
    folder = scans(tmp_path, "ROISignals_S51159.tsv", "ROISignals_S51160.tsv")
    people = pd.DataFrame({column: [51160, 51159], "dx": ["b", "a"]})
    cohort = cb.load(folder, people, "dx", roles=roles)
    assert (cohort.participants, cohort.labels) == (["51159", "51160"], ["a", "b"])


@pytest.mark.parametrize("names", [("C1001", "P1002"), ("P01", "P02")])
def test_a_number_does_not_match_where_it_could_be_anothers(tmp_path, names):
    folder = scans(tmp_path, *(f"{name}.tsv" for name in names))
    people = pd.DataFrame({"id": [int(name[1:]) for name in names], "dx": ["a", "b"]})
    with pytest.raises(cb.InputError, match=r"matches no participant.*identifiers are like '1"):
        cb.load(folder, people, "dx")


def test_an_unknown_column_of_identifiers_gets_the_remedy(tmp_path):
    folder = scans(tmp_path, "S51159.tsv", "S51160.tsv")
    with pytest.raises(cb.InputError, match="--roles id=COLUMN"):
        cb.load(folder, pd.DataFrame({"Code": [51159, 51160], "dx": ["a", "b"]}), "dx")
