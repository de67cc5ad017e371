"""Which events are a scan's, and when they cannot be placed."""

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from tests.support import files
from tests.support.files import NAMES, noise, scans, sidecar, table

BLOCKS = {"onset": [0, 6], "duration": [6, 6], "trial_type": ["a", "b"]}


@pytest.mark.parametrize("column", ["subject", "participant_id", "ID"])
def test_a_shared_table_gives_each_person_and_run_its_own_rows(tmp_path, column):
    data = scans(tmp_path / "data", "sub-01_run-1.csv", "sub-01_run-2.csv", "P2.csv", "sub-03.csv")
    rows = {column: [1, 1, 1, 1, "P2", "P2"], "run": [1, 1, 2, 2, 1, 1], "trial_type": [*"abcdef"]}
    events = table(tmp_path / "events.csv", {"onset": [0, 6] * 3, "duration": 6} | rows)
    cohort = cb.load(data, events=events, tr=1, lag=0)
    assert cohort.labels == [*"efabcd"]
    assert ["no events of sub-03" in e.reason for e in cohort.excluded] == [True]
    with pytest.raises(cb.InputError, match="does not say which run"):
        cb.load(scans(tmp_path / "other", "sub-01.csv"), events=events, tr=1)


def test_events_that_name_only_some_people_are_refused(tmp_path):
    merged_cells = pd.DataFrame(BLOCKS | {"subject": ["sub-1", ""]})
    with pytest.raises(cb.InputError, match="subject of only some of its events"):
        cb.load(scans(tmp_path, "sub-1.csv"), events=merged_cells, tr=1)


def test_events_of_a_whole_file_are_not_applied_to_each_of_its_runs(tmp_path):
    runs = pd.DataFrame(noise(12, 5), columns=NAMES).assign(run=[1] * 6 + [2] * 6)
    with pytest.raises(cb.InputError, match="may count from the file's start"):
        cb.load(table(tmp_path / "a.csv", runs), events=pd.DataFrame(BLOCKS), tr=1)


def test_a_run_without_usable_events_or_tr_costs_only_itself(tmp_path):
    faults = [{}, {"onset": ["soon", 6]}, {"trial_type": "n/a"}, {}]
    for i, fault in enumerate(faults):
        scans(tmp_path, f"sub-{i}_task-x_series.csv")
        table(tmp_path / f"sub-{i}_task-x_events.tsv", BLOCKS | fault)
        sidecar(tmp_path / f"sub-{i}_task-x_series.json", RepetitionTime=1 if i < 3 else None)
    cohort = cb.load(tmp_path, label="trial_type", lag=0)
    assert cohort.participants == ["sub-0", "sub-0"]
    causes = ["onset 'soon'", "no event with a trial_type", "no TR"]
    assert all(cause in e.reason for cause, e in zip(causes, cohort.excluded, strict=True))


def censored_by_pandas(path, frames, **options):
    x = pd.DataFrame(noise(12, 5), columns=NAMES)
    x.iloc[frames] = np.nan
    x.to_csv(files.at(path), **options)
    return path


def test_empty_rows_never_shift_events(tmp_path):
    events, data = table(tmp_path / "events.tsv", BLOCKS), tmp_path / "data"
    lone = censored_by_pandas(data / "sub-1.csv", [0, 3], index=False)
    with pytest.raises(cb.InputError, match="empty rows may or may not be frames"):
        cb.load(lone, events=events, tr=1)
    assert "Empty rows" in cb.load(lone).notes[0]
    censored_by_pandas(data / "sub-2.csv", [7], index=False)  # with them, both are equally long
    cohort = cb.load(data, events=events, tr=1, lag=0)
    assert [np.flatnonzero(scan.censored).tolist() for scan in cohort] == [[0, 3], [], [], [1]]


def test_an_index_that_skips_frames_stops_events(tmp_path):
    pd.DataFrame(noise(12, 5), columns=NAMES).drop([2, 3]).to_csv(tmp_path / "a.csv")
    assert cb.load(tmp_path / "a.csv")[0].removed_frames == 2
    with pytest.raises(cb.InputError, match="frames were taken out"):
        cb.load(tmp_path / "a.csv", events=pd.DataFrame(BLOCKS), tr=1)


@pytest.mark.parametrize(("stated", "tr"), [(2.0, 2.0), (2000, 2.0), (720, 0.72)])
def test_the_tr_is_in_seconds_wherever_it_is_stated(tmp_path, stated, tr):
    atlas = files.nifti(tmp_path / "atlas.nii", np.arange(8).reshape(2, 2, 2))
    image = files.nifti(tmp_path / "image.nii", noise(2, 2, 2, 9), tr=stated)
    sidecar(scans(tmp_path, "P1.csv") / "P1.json", TR=stated)
    assert (cb.load(image, atlas=atlas)[0].tr, cb.load(tmp_path / "P1.csv")[0].tr) == (tr, tr)


def test_events_mark_time_when_the_label_is_a_persons(tmp_path):
    rng = np.random.default_rng(0)
    for person in ("01", "02"):
        np.savetxt(
            tmp_path / f"sub-{person}_task-x_timeseries.tsv", rng.random((30, 3)), delimiter="\t"
        )
    (tmp_path / "participants.tsv").write_text("participant_id\tgroup\nsub-01\ta\nsub-02\tb\n")
    (tmp_path / "task-x_events.tsv").write_text("onset\tduration\n10\t20\n")
    study = tmp_path, tmp_path / "participants.tsv", "group"
    for events in (None, tmp_path / "task-x_events.tsv"):
        cohort = cb.load(*study, events=events, tr=2, layout="frames,regions")
        assert [(s.label, s.frames, s.events) for s in cohort] == [
            (k, 30, (("task", 10, 20),)) for k in "ab"
        ]
    assert [scan.events for scan in cb.load(*study, layout="frames,regions")] == [(), ()]


def test_motion_comes_from_a_pipelines_table(tmp_path):
    series = pd.DataFrame(np.random.default_rng(0).random((4, 3)), columns=[*"abc"])
    series.to_csv(tmp_path / "sub-01_task-x_seg-A_stat-mean_timeseries.tsv", sep="\t", index=False)
    rows = "rot_x\tframewise_displacement\n0\tn/a\n0\t0.1\n0\t0.2\n0\t0.6\n"
    (tmp_path / "sub-01_task-x_motion.tsv").write_text(rows)
    assert cb.load(tmp_path)[0].info["mean_fd"] == "0.3"
    resaved = rows.replace("\t", ";").replace(".", ",") + "\n\n"
    (tmp_path / "sub-01_task-x_motion.tsv").write_text(resaved)
    assert cb.load(tmp_path)[0].info["mean_fd"] == "0.3"
