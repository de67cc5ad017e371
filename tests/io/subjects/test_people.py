"""Whose scan a file is, and which row of the table describes it."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import counterbold as cb
from tests.support import files
from tests.support.files import NAMES, in_written_order, noise, scans, table

PEOPLE = ["01", "02", "11"]
TWO_RUNS = {  # the names of a person's two runs, and the person
    ("sub-{}-run-1", "sub-{}-run-2"): "sub-{}",
    ("sub{}run1", "sub{}run2"): "sub-{}",
    ("sub-{}-rest", "sub-{}-motor"): "sub-{}",
    ("Subject_{}_1", "subject_{}_2"): "sub-{}",
    ("ROISignals_sub-{}_ses-1", "ROISignals_sub-{}_ses-2"): "sub-{}",
    ("1003{}_tfMRI_MOTOR_LR", "1003{}_tfMRI_WM_RL"): "1003{}",
    ("1003{}/Results/REST1_LR/schaefer400", "1003{}/Results/REST2_LR/schaefer400"): "1003{}",
    ("1003{}/REST1/mine_400_hp2000", "1003{}/WM/mine_400"): "1003{}",
    ("P{}_AP", "P{}_PA"): "P{}",
    ("P{}_pre", "P{}_post"): "P{}",
    ("P{}pre", "P{}post"): "P{}",
    ("P{}_day_1", "P{}_day_2"): "P{}",
    ("S{}r1", "S{}r2"): "S{}",
    ("1003{}_01", "1003{}_02"): "1003{}",
    ("P{}_T1", "P{}_T2"): "P{}",
    ("S{}_run-1", "S{}_ses-pre_run-01"): "S{}",
    ("S{}/ts_aal116", "S{}/more/ts_aal116"): "S{}",
    ("faces/S{}", "houses/S{}"): "S{}",
    ("run1/{}", "run2/{}"): "{}",
    ("pre_{}", "post_{}"): "{}",
    ("{}/bold_1", "{}/bold_2"): "{}",
    ("{}/bold_01", "{}/bold_11"): "{}",
    ("{}_1", "{}_2"): "{}",
    ("{}/schaefer_2", "{}/again/schaefer_2"): "{}",
    ("timeseries_{}_1", "timeseries_{}_2"): "{}",
    ("mine100_{}_a", "mine100_{}_b"): "mine100_{}",
    ("NYU_a_00500{}_rois_cc200", "NYU_a_00500{}_run2_rois_cc200"): "NYU_a_00500{}",
}


def load(folder, rows=None, label=None, **options):
    people = rows and table(folder.parent / "people.tsv", rows)
    return cb.load(folder, people, label, standardize=False, **options)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize("forms", TWO_RUNS, ids="|".join)
def test_a_persons_runs_share_one_identity_with_and_without_a_table(data, forms):
    scans(data, *(f"{form.format(n)}.csv" for n, form in product(PEOPLE, forms)))
    people = [TWO_RUNS[forms].format(n) for n in PEOPLE]
    assert [s.participant for s in in_written_order(load(data))] == np.repeat(people, 2).tolist()
    cohort = load(data, {"id": people, "group": [*"abc"]}, "group")
    assert [scan.label for scan in in_written_order(cohort)] == [*"aabbcc"]


@pytest.mark.parametrize(
    ("names", "people"),
    [
        (["sub-01_run-1", "sub-1_run-2", "sub-2_run-1"], "aab"),
        (["bold_01", "bold_02", "bold_03"], "abc"),
        (["alice/rest", "alice/run2", "bob/rest"], "aab"),
        (["alice_pre", "alice_post", "bob_pre"], "aab"),
        (["control_1", "patient_1", "patient_2"], "abc"),
        (["controls/01", "patients/01", "patients/02"], "abc"),
        (["site1/1001", "site1/1002", "site2/2001"], "abc"),
        (["UCLA_1_0051201", "UCLA_1_0051202", "UCLA_2_0051301"], "abc"),
        (["T1/1001", "T2/1001", "T1/1002"], "aab"),
        (["P01_20210304", "P01_20220506", "P02_2021-03-04"], "aab"),
        (["group1/01", "group2/01", "group2/02"], "abc"),
        (["sub-NYU-01", "sub-NYU-02", "sub-NYU-02-run-2"], "abb"),
        (["100307_tfMRI_MOTOR", "100307_tfMRI_WM"], "aa"),
        (["11/bold_1", "11/bold_2"], "aa"),
        (["run1", "run2"], "aa"),
    ],
    ids=str,
)
def test_names_tell_people_apart(data, names, people):
    participants = [
        s.participant for s in in_written_order(load(scans(data, *(f"{n}.csv" for n in names))))
    ]
    assert [participants.index(person) for person in participants] == [
        people.index(p) for p in people
    ]


@pytest.mark.parametrize(
    "names",
    [
        ["NYU/01", "NYU/02", "UCLA/01"],
        ["01_10", "01_11", "02_10"],
        ["01a", "01b"],
        ["sub-01-10", "sub-01-11"],
        ["site1_01", "site2_01", "site2_02"],
        ["1/ts_50", "2/ts_50", "1/ts_51"],
    ],
)
def test_names_that_leave_the_person_open_are_refused(data, names):
    with pytest.raises(cb.InputError, match="do not show whether they are one person's"):
        load(scans(data, *(f"{name}.csv" for name in names)))


@pytest.mark.parametrize("form", ["{}/bold_1", "{}/schaefer_100", "{}/mine_100", "P{}_day_2"])
def test_a_run_or_atlas_number_is_never_the_participant(data, form):
    scans(data, *(f"{form.format(n)}.csv" for n in (11, 98, 55)))
    identifiers = [form[0].strip("{") + str(n) for n in (11, 98)]
    cohort = load(data, {"id": [*identifiers, "1", "2", "100"]})
    assert cohort.participants == identifiers
    assert ["55" in exclusion.file for exclusion in cohort.excluded] == [True]
    with pytest.raises(cb.InputError, match=r"matches (no|several) participant"):
        cb.load(data / f"{form.format(55)}.csv", data.parent / "people.tsv")


def test_identifiers_match_without_prefix_and_zeros(data):
    names = ["sub-002_task-rest", "CMU_a_0050642_rois_cc200", "NYU_0050003_rois_cc200", "01_run-2"]
    scans(data, *(f"{name}.csv" for name in [*names, "sub-200_run-1", "sub-A1_run-1"]))
    identifiers = ["2", "CMU_a_50642", "50003", "sub-01"]
    assert [s.participant for s in in_written_order(load(data, {"id": identifiers}))] == identifiers


def test_an_ambiguous_match_is_an_error(data):
    scans(data, "01_10.csv", "02_11.csv")
    with pytest.raises(cb.InputError, match="01_10 matches several participants: 1, 10"):
        load(data, {"id": [1, 2, 10]})
    with pytest.raises(cb.InputError, match="with group 'a' and 'b', under 001, 01"):
        load(data, {"id": ["01", "001"], "group": [*"ab"]}, "group")


@pytest.mark.parametrize("spelt", [["sub-01", "sub-1"], ["S01_ses-1", "s1_ses-2"]])
def test_a_person_spelt_in_two_ways_in_the_table_is_one(data, spelt):
    scans(data, *(f"{name}_run-{i}.csv" for i, name in enumerate(spelt)))
    assert len(load(data, {"id": spelt}).people) == 1


def test_a_file_column_means_the_file_in_that_folder(data):
    scans(data, "rest/P1.csv", "motor/P1.csv", "rest/P2.csv")
    rows = {"id": ["P1", "P2"], "file": ["/moved/rest/P1.csv", r"rest\P2.csv"], "state": [*"ab"]}
    cohort = load(data, rows, "state")
    assert cohort.labels == ["a", "b"]
    assert [e.file for e in cohort.excluded] == [str(data / "motor/P1.csv")]
    with pytest.raises(cb.InputError, match="for another file"):
        cb.load(data / "motor", data.parent / "people.tsv")
    with pytest.raises(cb.InputError, match="without the folder"):
        load(data, {"file": ["P1.csv"], "state": ["a"]}, "state")
    assert len(load(data, {"id": ["P1", "P2"], "path": ["t1.nii", "t1.nii"]})) == 3


@pytest.mark.parametrize(
    ("form", "sessions"),
    [
        ("sub-{}_ses-{}", ["1", "2"]),
        ("sub-{}/ses-{}/series", ["1", "2"]),
        ("P{}/session{}/series", ["1", "2"]),
        ("P{}_{}", ["pre", "post"]),
    ],
)
def test_a_row_of_another_session_is_not_applied(data, form, sessions):
    scans(data, *(f"{form.format(n, session)}.csv" for n, session in product("12", sessions)))
    people = [form.partition("{")[0] + n for n in "112"]
    rows = {"id": people, "Session": [*sessions[::-1], sessions[0]], "state": [*"bac"]}
    cohort = load(data, rows, "state")
    assert [scan.label for scan in in_written_order(cohort)] == [*"abc"]
    assert ["another file, session" in e.reason for e in cohort.excluded] == [True]


@pytest.mark.parametrize(
    ("column", "values"),
    [("task", ["rest", "motor"]), ("time", ["pre", "post"]), ("day", ["day1", "day2"])],
)
def test_plain_words_in_a_name_choose_the_row(data, column, values):
    scans(data, f"P1_{values[0]}.csv", f"P1_{values[1]}.csv", f"P2_{values[1]}.csv")
    cohort = load(data, {"id": ["P1", "P2"], column: values, "state": [*"ab"]}, "state")
    assert (cohort.labels, len(cohort.excluded)) == (["a", "b"], 1)


def test_a_count_of_sessions_is_no_session(data):
    assert len(load(scans(data, "sub-1_ses-1.csv"), {"id": [1], "sessions": [3]})) == 1


@pytest.mark.parametrize("name", ["sub-03", "P03_rest"])
def test_one_persons_file_is_a_series_even_with_as_many_frames_as_people(data, name):
    rows = {"id": [f"{name[0].strip('s')}{n}" for n in range(12)], "group": [*"abcd"] * 3}
    cohort = load(scans(data, f"{name}.csv"), rows, "group")
    assert (cohort.kind, cohort.labels) == ("series", ["d"])


def test_a_file_that_may_be_one_persons_or_everyones_maps_asks(data):
    rows = {"id": range(10, 22)}
    with pytest.raises(cb.InputError, match="say which with --kind"):
        load(scans(data, "11_rest.csv"), rows)
    assert load(data, rows, kind="series").participants == ["11"]
    assert len(load(data, rows, kind="map").people) == 12


def test_a_line_of_group_names_is_no_header(data):
    people = files.at(data.parent / "people.csv")
    people.write_text("Subject,,Clinical,\nID,age,group,score\n1,30,a,5\n2,40,b,6\n")
    assert cb.load(scans(data, "1.csv", "2.csv"), people, "group").labels == ["a", "b"]


def test_a_data_frame_is_a_table(data):
    people = pd.DataFrame({"id": ["02", "01"], "group": [*"ba"]})
    for frame in (people, people.set_index("id")):
        assert cb.load(scans(data, "01.csv", "02.csv"), frame, "group").labels == ["a", "b"]
    with pytest.raises(cb.InputError, match="participants must be a file's path, not dict"):
        cb.load(data, {"01": "a"})


STACK, MAPS = noise(3, 20, 5), noise(3, 5)
STORED, ROWS = [103, 101, 102], {"id": [101, 102, 103], "group": [*"abc"]}
FRAME = pd.DataFrame(MAPS, columns=NAMES)
LONG = pd.DataFrame(np.vstack(STACK), columns=NAMES).assign(subject=np.repeat(STORED, 20))
STRUCTS = np.array(list(zip(map(str, STORED), STACK, strict=True)), [("id", "O"), ("ts", "O")])
WITH_IDENTIFIERS = {
    "first.csv": lambda path: FRAME.set_axis(STORED).to_csv(path, index_label="Subject"),
    "last.csv": lambda path: FRAME.assign(participant_id=STORED).to_csv(path),
    "numbers.csv": lambda path: FRAME.set_axis(STORED).to_csv(path),
    "names.csv": lambda path: FRAME.set_axis([f"sub-{n}_x" for n in STORED]).to_csv(path),
    "id.csv": lambda path: FRAME.assign(ID=STORED).to_csv(path, index=False),
    "noted.csv": lambda path: FRAME.set_axis(STORED).assign(scanner=[*"xyx"]).to_csv(path),
    "maps.npz": lambda path: np.savez(path, X=MAPS, subjects=STORED),
    "long.csv": lambda path: LONG.to_csv(path, index=False),
    "stack.npz": lambda path: np.savez(path, X=STACK, subject_ids=[f"sub-{n}" for n in STORED]),
    "unnamed.npz": lambda path: np.savez(path, *STACK, ids=STORED),
    "stack.h5": lambda path: files.hdf5(path, X=STACK, subject_id=np.array(STORED, "S")),
    "groups.h5": lambda path: files.hdf5(
        path,
        **{f"scan{i}/ts": STACK[i] for i in range(3)},
        **{f"scan{i}/subject": STORED[i] for i in range(3)},
    ),
    "stack.mat": lambda path: files.matlab_v5(path, X=STACK.transpose(1, 2, 0), subjID=STORED),
    "structs.mat": lambda path: files.matlab_v5(path, data=STRUCTS),
    "cells.mat": lambda path: files.matlab_v5(path, data=files.cells(STRUCTS.tolist())),
}


@pytest.mark.parametrize("name", WITH_IDENTIFIERS)
def test_identifiers_stored_with_the_data_overrule_the_order(data, name, monkeypatch):
    monkeypatch.setattr(
        "counterbold.io.parsing.cache.SETTLED_NS", -(10**9)
    )  # the second load is cached
    WITH_IDENTIFIERS[name](files.at(data / name))
    are_maps = name in list(WITH_IDENTIFIERS)[:7]
    options = {} if are_maps or name == "long.csv" else {"layout": "frames,regions"}
    cohort = load(data, ROWS, "group", **options)
    assert cohort.labels == [*"cab"]
    np.testing.assert_allclose([s.array for s in cohort], MAPS if are_maps else STACK, rtol=1e-6)
    alone = load(data, **options | {"kind": cohort.kind})
    assert [person[-3:] for person in alone.participants] == ["103", "101", "102"]


def test_stored_identifiers_that_cannot_be_used_are_refused(data):
    path = files.at(data / "all.npz")
    np.savez(path, X=STACK, subject_ids=np.array(STORED, object))
    with pytest.raises(cb.InputError, match="subject_ids, are objects"):
        load(data, ROWS)
    np.savez(path, X=STACK, subject_ids=STORED[:2])
    with pytest.raises(cb.InputError, match="lists 2 people for 3 scans"):
        load(data, ROWS)


def test_row_names_are_people_in_several_files_and_in_a_listed_one(data):
    FRAME.set_axis(STORED).to_csv(files.at(data / "patients.csv"))
    assert load(data, ROWS | {"file": "patients.csv"}, "group").labels == [*"cab"]
    FRAME.set_axis([203, 201, 202]).to_csv(data / "controls.csv")
    rows = {"id": [101, 102, 103, 201, 202, 203], "group": [*"abcdef"]}
    assert load(data, rows, "group", kind="map").labels == [*"fdecab"]


def test_an_index_is_not_taken_for_identifiers(data):
    FRAME.to_csv(files.at(data / "maps.csv"))
    assert load(data, {"id": [2, 1, 3]}).participants == ["2", "1", "3"]
    FRAME.set_axis([1, 2, 3]).to_csv(data / "maps.csv")
    with pytest.raises(cb.InputError, match="may or may not be the participants"):
        load(data, {"id": [2, 1, 3]})


def test_row_names_choose_among_a_persons_rows(data):
    for person in ("sub-1", "sub-2"):
        FRAME.set_axis(["faces", "houses", "tools"]).to_csv(files.at(data / f"{person}.csv"))
    rows = {"id": [1, 1, 1, 2, 2], "seen": ["tools", "Faces", "houses", "houses", "faces"]}
    cohort = load(data, rows, "seen", kind="map")
    assert [label.lower() for label in cohort.labels] == [
        "faces",
        "houses",
        "tools",
        "faces",
        "houses",
    ]
    assert [e.file[-13:] for e in cohort.excluded] == ["sub-2.csv [3]"]
    with pytest.raises(cb.InputError, match="called faces, houses, tools"):
        load(data, {"id": [1, 1, 1], "seen": ["tool", "face", "house"]}, "seen", kind="map")


def test_a_persons_maps_take_that_persons_rows_in_order(data):
    table(data / "maps.csv", pd.DataFrame(noise(4, 5), columns=NAMES).assign(sub=[*"baba"]))
    cohort = load(data, {"id": [*"aabb"], "task": [*"wxyz"]}, "task")
    assert (cohort.participants, cohort.labels) == ([*"baba"], [*"ywzx"])


def test_words_beside_maps_choose_the_row_whatever_their_column_is_called(data):
    maps = pd.DataFrame(noise(4, 5), columns=NAMES).assign(sub=[1, 1, 2, 2], cond=[*"fhhf"])
    table(data / "maps.csv", maps)
    assert load(data, {"id": [1, 1, 2, 2], "seen": [*"fhfh"]}, "seen").labels == [*"fhhf"]


def test_stacks_of_several_runs_hold_the_same_people(data):
    np.savez(files.at(data / "all.npz"), run1=STACK, run2=-STACK, subjects=STORED)
    files.matlab_v5(data / "all.mat", run1=files.cells([STACK]), run2=files.cells([-STACK]))
    options = {"layout": "frames,regions", "label": "group"}
    for name, labels in (("all.npz", "cab"), ("all.mat", "abc")):
        assert load(data / name, ROWS, **options).labels == [*labels] * 2
        people = load(data / name, layout="frames,regions").participants
        assert people[:3] == people[3:] and len(set(people)) == 3


def test_identifiers_of_regions_are_not_people(data):
    for person in ("S01", "S02"):
        files.matlab_v5(data / f"{person}.mat", ts=STACK[0], ids=np.arange(1, 6))
    assert load(data, layout="frames,regions").participants == ["S01", "S02"]


def test_runs_inside_a_file_stay_with_their_person(data):
    runs = {"run1": STACK[0], "run2": STACK[1]}
    for person in ("S01", "S02"):
        files.matlab_v5(data / f"named/{person}.mat", **runs)
        np.save(files.at(data / f"stacked/{person}.npy"), STACK[:2])
        files.matlab_v5(data / f"cells/{person}.mat", ts=files.cells([STACK[:2]]))
    files.hdf5(data / "all.h5", **{f"{p}/{k}": x for p in ("S01", "S02") for k, x in runs.items()})
    for name in ("named", "stacked", "cells", "all.h5"):
        cohort = cb.load(data / name, layout="frames,regions")
        assert cohort.participants == ["S01", "S01", "S02", "S02"]
    assert cb.load(data / "named/S01.mat", layout="frames,regions").people == ["S01"]


@pytest.mark.parametrize("prefix", ["arr_", "", "data_"])
def test_counted_arrays_come_in_the_order_of_their_numbers(data, prefix):
    arrays = noise(12, 9, 4)
    files.hdf5(files.at(data / "all.h5"), **{f"{prefix}{i}": x for i, x in enumerate(arrays)})
    cohort = load(data, {"id": range(1, 13)}, layout="frames,regions")
    assert cohort.participants == [str(i) for i in range(1, 13)]
    np.testing.assert_allclose([scan.array for scan in cohort], arrays, rtol=1e-6)


@pytest.mark.parametrize("write", [files.matlab_v5, files.matlab_v73])
@pytest.mark.parametrize("variable", [None, "ts"])
def test_a_grid_of_cells_holds_each_persons_runs(data, write, variable):
    arrays = noise(3, 2, 9, 4)
    options = {"layout": "frames,regions", "variable": variable}
    for grid in (files.cells(arrays), files.cells(arrays).T):
        write(files.at(data / "all.mat"), ts=grid)
        cohort = sorted(load(data, ROWS, "group", **options), key=lambda scan: scan.label)
        assert [scan.label for scan in cohort] == [*"aabbcc"]
        np.testing.assert_allclose([s.array for s in cohort], np.vstack(arrays), rtol=1e-6)
    with pytest.raises(cb.InputError, match="which axis of its 2 × 3 cells is people"):
        load(data, **options)


def test_several_counters_may_stand_before_a_serial_number(tmp_path):
    for i, name in enumerate(["UCLA_1_0051201", "UCLA_2_0051291", "NYU_0050952"] * 2):
        np.save(tmp_path / f"copy{i // 3}_{name}.npy", noise(9, 3, seed=i))
    cohort = cb.load(tmp_path, layout="frames,regions")
    assert (len(cohort), len(cohort.people)) == (6, 3)


def test_a_label_is_one_class_however_it_is_typed(tmp_path):
    labels = ["âgé", "âgé", "a\u0302ge\u0301", "Âgé.", "jeune"]
    scans(tmp_path / "data", *(f"sub-{i}.tsv" for i in range(5)))
    people = table(tmp_path / "people.tsv", {"subject": range(5), "group": labels})
    assert cb.load(tmp_path / "data", people, "group").labels == ["âgé"] * 4 + ["jeune"]


def test_a_quoted_cell_may_hold_line_breaks(tmp_path):
    scans(tmp_path / "data", "sub-1.tsv", "sub-2.tsv", "sub-3.tsv")
    (tmp_path / "people.csv").write_text(
        'subject,notes,group\n1,"""moved"",\n2,then slept",a\n2,5\'11",b\n3,6\'1",c\n'
    )
    cohort = cb.load(tmp_path / "data", tmp_path / "people.csv", "group")
    assert cohort.labels == ["a", "b", "c"]
    assert cohort[0].info["notes"] == '"moved", 2,then slept'


def test_ditto_marks_do_not_join_rows(tmp_path):
    scans(tmp_path / "data", "sub-1.tsv", "sub-2.tsv", "sub-3.tsv")
    (tmp_path / "people.csv").write_text('subject,group,notes\n1,a,moved\n2,b,"\n3,c,"\n')
    assert cb.load(tmp_path / "data", tmp_path / "people.csv", "group").labels == ["a", "b", "c"]


@pytest.mark.parametrize("column", ["eventname", "timepoint", "when"])
def test_a_row_of_one_visit_labels_no_other_whatever_the_column_is_called(data, column):
    visits = ["baselineYear1Arm1", "2YearFollowUpYArm1"]
    scans(data, *(f"sub-{n}_ses-{visit}.csv" for n, visit in product("12", visits)))
    rows = {"id": [1, 2], column: ["baseline_year_1_arm_1", "2_year_follow_up_y_arm_1"]}
    cohort = load(data, rows | {"dx": [*"ab"]}, "dx")
    assert [(s.label, s.info["ses"]) for s in cohort] == [*zip("ab", visits, strict=True)]
    assert f"visits by the column {column}" in cohort.notes[0]


def test_numbers_are_visits_only_with_further_evidence(data):
    scans(data, *(f"sub-{n}_ses-{visit}.csv" for n, visit in product("12", "12")))
    assert load(data, {"id": [1, 2], "hand": [1, 2], "dx": [1, 2]}, "dx").labels == [*"1122"]
    assert load(data, {"id": [1, 2], "tp": [1, 2], "dx": [1, 2]}, "dx").labels == [*"12"]
    rows = {"id": [1, 1, 2, 2], "t": [2, 1, 1, 2], "dx": [*"abcd"]}
    assert load(data, rows, "dx").labels == [*"bacd"]
    with pytest.raises(cb.InputError, match="each of t, dose may be the scans' session"):
        load(data, rows | {"dose": [1, 2, 1, 2]}, "dx")
    with pytest.raises(cb.InputError, match="visits 0, 1 in timepoint"):
        load(data, {"id": [1, 2], "timepoint": [0, 1], "dx": [*"ab"]}, "dx")


@pytest.mark.parametrize("form", ["sub-{}_ses-{}", "P{}_{}"])
def test_the_order_of_a_crossover_is_no_visit(data, form):
    scans(data, *(f"{form.format(n, v)}.csv" for n, v in product("12", ["drug", "sham"])))
    people = [form.partition("{")[0] + n for n in "1122"]
    rows = {"id": people, "given_first": ["drug"] * 2 + ["sham"] * 2, "dx": [*"abcd"]}
    assert load(data, rows | {"given": ["sham", "drug"] * 2}, "dx").labels == [*"badc"]
    assert len(load(data, {name: cells[::2] for name, cells in rows.items()}, "dx")) == 4


@pytest.mark.parametrize("code", [None, "n/a", "-9999", "pending"])
def test_a_missing_value_contradicts_nothing(data, code):
    scans(data, "sub-1.csv", "sub-2.csv")
    rows = {"id": [1, 1, 2, 2], "dx": [code, "a", "b", code], "site": ["X", code, "y", "Y"]}
    cohort = load(data, rows, "dx")
    assert (cohort.labels, cohort.sites) == ([*"ab"], [*"xy"])


def test_a_family_that_is_given_at_one_visit_holds_at_the_others(data):
    scans(data, "sub-1_ses-2.csv", "sub-2_ses-2.csv", "sub-3_ses-2.csv")
    rows = {"id": [*"112233"], "session": [1, 2] * 3, "family": [5, None, 5, None, 6, None]}
    assert load(data, rows).families == [*"113"]


@pytest.mark.parametrize(
    "identifiers",
    [["NDAR_INVAB12", "NDAR_INVCD34"], ["002_S_0413", "002_S_0414"], ["01-02", "01-03"]],
    ids=str,
)
def test_identifiers_match_as_bids_strips_them(data, identifiers):
    scans(
        data, *(f"sub-{name.replace('_', '').replace('-', '')}_task-a.csv" for name in identifiers)
    )
    assert load(data, {"id": identifiers[::-1]}).participants == identifiers


def test_stripping_is_noted_and_never_confuses_people(data):
    scans(data, "sub-111.csv", "sub-102.csv")
    cohort = load(data, {"id": ["1_11", "01_02"]})
    assert cohort.participants == ["1_11"] and "111 is 1_11" in cohort.notes[0]
    assert load(data, {"id": ["1_11", "111"]}).participants == ["111"]
    with pytest.raises(cb.InputError, match="111 matches several participants: 11_1, 1_11"):
        load(data, {"id": ["1_11", "11_1"]})


TWO_SITES = {"id": ["sub-1", "sub-2"] * 2, "acquisition_site": ["NYU", "NYU", "UCLA", "UCLA"]}


@pytest.mark.parametrize("form", ["{}/sub-{}", "{}_sub-{}", "site-{}/sub-{}/rest", "{}/{}"])
def test_rows_that_contradict_show_that_sites_number_their_own_people(data, form):
    scans(data, *(f"{form.format(*pair)}.csv" for pair in product(["NYU", "UCLA"], "12")))
    cohort = load(data, TWO_SITES | {"dx": [*"abbb"]}, "dx")
    assert cohort.labels == [*"abbb"]
    assert cohort.people == ["nyu_sub-1", "nyu_sub-2", "ucla_sub-1", "ucla_sub-2"]
    assert "another person at each site" in cohort.notes[0]
    assert not any("without a scan" in note for note in cohort.notes)


def test_one_identifier_at_two_sites_is_one_person_only_if_the_table_shows_it(data):
    names = [f"{site}/sub-{n}.csv" for site, n in product(["NYU", "UCLA"], "12")]
    scans(data, *names)
    with pytest.raises(cb.InputError, match=r"NYU/sub-1.csv and UCLA/sub-1.csv share"):
        load(data, TWO_SITES)
    assert len(load(data, TWO_SITES | {"sex": [*"MFMF"], "age": [20, 30] * 2}).people) == 2
    assert len(load(data, TWO_SITES | {"file": names}).people) == 2
    cohort = load(data, {"id": [1, 2], "site": ["NYU", "UCLA"]})
    assert [scan.name for scan in cohort] == ["sub-1", "sub-2"]
    assert (cohort.sites, len(cohort.excluded)) == (["nyu", "ucla"], 2)


def test_someone_who_moves_between_visits_is_one_person(data):
    scans(data, *(f"sub-{n}_ses-{site}.csv" for site, n in product(["NYU", "UCLA"], "12")))
    cohort = load(data, TWO_SITES | {"dx": [*"abbb"]}, "dx")
    assert (cohort.labels, cohort.people) == ([*"abbb"], ["sub-1", "sub-2"])


@pytest.mark.parametrize(
    ("names", "is_one_person"),
    [
        (["NYU/sub-1_task-a", "UCLA/sub-1_task-a"], False),
        (["site1/sub-1_task-a", "site2/sub-1_task-b"], False),
        (["first/sub-1_task-a", "second/sub-1_task-b"], True),
        (["wave1/sub-1_task-a", "wave2/sub-1_task-a"], True),
    ],
    ids=str,
)
def test_one_identifier_in_two_datasets(data, names, is_one_person):
    scans(data, *(f"{name}.csv" for name in names))
    for folder in data.iterdir():
        (folder / "dataset_description.json").write_text("{}")
    if is_one_person:
        assert load(data).people == ["sub-1"]
    else:
        with pytest.raises(cb.InputError, match="may come from different sites"):
            load(data)


def test_the_identifiers_are_found_by_their_values(data):
    scans(data / "long", "sub-AB12.csv", "sub-CD34.csv")
    cohort = load(data / "long", {"guid": ["CD_34", "AB_12"], "dx": [*"ba"]}, "dx")
    assert cohort.labels == [*"ab"] and "column guid" in cohort.notes[0]
    scans(data / "short", "sub-1.csv", "sub-2.csv")
    assert load(data / "short", {"who": ["sub-2", "sub-1"], "dx": [2, 1]}, "dx").labels == [*"12"]
    with pytest.raises(cb.InputError, match="no column 'participant_id'"):
        load(data / "short", {"rank": [2, 1], "dx": [*"ba"]}, "dx")


def test_a_row_of_totals_hides_no_code_and_nobody_unlabelled_lacks_a_scan(data):
    scans(data, "sub-1.csv", "sub-2.csv", "sub-3.csv")
    cohort = load(data, {"id": [1, 2, 3, "Total"], "age": [20, 30, 999, 1049]}, "age")
    assert cohort.labels == ["20", "30"]
    assert not any("without a scan" in note for note in cohort.notes)
