"""Things that look alike: classes and codes, groups and visits, copies and runs."""

import shutil

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import counterbold as cb
from counterbold.io.names.same_run import are_one_run
from counterbold.io.recording import FRAMES_FIRST
from tests.data.test_columns import from_arrays, from_table
from tests.support.files import noise, scans, table


@pytest.mark.parametrize(
    "labels",
    [
        [0, 3, 9] * 2,
        [1, 10, 99] * 3,
        [1, 2, 77, 88] * 2,
        [1] * 12 + [2, 9] * 3,
        ["famous", "familiar", "unknown"] * 3,
        ["response", "partial", "no response"] * 2,
        [*range(1, 11), "rest"] * 2,
    ],
    ids=str,
)
def test_a_value_as_common_as_the_classes_is_one(tmp_path, labels):
    assert from_table(tmp_path, labels).labels == from_arrays(labels).labels == [*map(str, labels)]


@pytest.mark.parametrize("rare", [9, -9, 99, "null"])
def test_a_rare_value_that_most_people_have_is_a_condition(rare):
    labels = [*[1, 2] * 5, rare] * 3 + [1, 2]
    people = [*"a" * 11, *"b" * 11, *"c" * 11, *"dd"]
    assert from_arrays(labels, people).labels == [*map(str, labels)]


@pytest.mark.parametrize(
    ("real", "codes"),
    [
        ([0, 1] * 3, [-9999, 999, -99, "pending", "NA"] * 3),
        (["case", "control"] * 3, [99] * 3),
        ([1, 2] * 10, [9, "unknown"] * 2),
        ([*range(8, 19)] * 2, [99] * 2),
    ],
    ids=str,
)
def test_codes_that_are_rare_or_beyond_doubt_stay_codes(real, codes):
    assert from_arrays([*real, *codes]).labels == [*map(str, real), *[None] * len(codes)]


@pytest.mark.parametrize(("code", "count"), [(9, 2), ("unknown", 2), (-9, 4)])
def test_a_code_in_doubt_is_a_question_with_working_answers(tmp_path, code, count):
    real = [1, 2] * 4
    with pytest.raises(cb.InputError, match=f"'{code}' occurs {count} times"):
        from_arrays(real + [code] * count)
    assert len(from_arrays(real + ["third"] * count).classes) == 3
    assert len(from_arrays(real + ["n/a"] * count).classes) == 2
    assert len(from_table(tmp_path, real + [code] * count, {code: "a third"}).classes) == 3


def test_site_9_is_a_site():
    assert from_arrays(site=[1, 2, 9] * 3).sites == [*"129"] * 3


def in_folders(tmp_path, column, values, **columns):
    scans(tmp_path / "d", *(f"{value}/sub-{i}.tsv" for value in values for i in (1, 2, 3)))
    rows = {"participant_id": [1, 2, 3] * 2, column: np.repeat(values, 3)} | columns
    return cb.load(tmp_path / "d", table(tmp_path / "p.tsv", rows), column)


@pytest.mark.parametrize(
    ("column", "values", "columns"),
    [
        ("kind", ["young", "old"], {"age": [20, 25, 22, 70, 66, 81]}),
        ("kind", ["asd", "td"], {"sex": [*"MFMFFM"]}),
        ("kind", ["patients", "controls"], {}),
        ("dx", ["asd", "td"], {"age": [20, 30, 40, 21, 30, 39], "sex": [*"MFMMFM"]}),
    ],
)
def test_groups_that_each_count_from_1_are_not_visits(tmp_path, column, values, columns):
    with pytest.raises(cb.InputError, match="may be two people"):
        in_folders(tmp_path, column, values, **columns)
    files = [f"{value}/sub-{i}.tsv" for value in values for i in (1, 2, 3)]
    apart = in_folders(tmp_path, column, values, **columns, file=files, participant_id=[*"abcdef"])
    returning = in_folders(tmp_path, column, values, **columns, session=np.repeat(values, 3))
    assert (len(apart.people), len(returning.people), len(returning)) == (6, 3, 6)


@pytest.mark.parametrize(
    ("column", "values", "columns"),
    [
        ("drug", ["lsd", "placebo"], {}),
        ("group", ["stress", "control"], {"age": [20, 30, 40] * 2}),
        ("stage", ["early", "late"], {"age": [8, 9, 7, 12, 14, 11]}),
        ("when", ["child", "teen"], {"age": [8, 9, 7, 14, 16, 13]}),
    ],
)
def test_conditions_in_folders_are_one_persons(tmp_path, column, values, columns):
    cohort = in_folders(tmp_path, column, values, **columns)
    assert (len(cohort.people), len(cohort)) == (3, 6)


def with_sessions(tmp_path, sessions, **columns):
    scans(tmp_path / "d", *(f"sub-{i}_ses-{session}.tsv" for i in (1, 2) for session in sessions))
    rows = {"participant_id": [1, 2], "dx": ["CN", "AD"]} | columns
    return cb.load(tmp_path / "d", table(tmp_path / "p.tsv", rows), "dx")


@pytest.mark.parametrize(
    ("sessions", "column", "values"),
    [
        (["M000", "M012"], "month", [0, 12]),
        (["M000", "M012"], "VISCODE", ["bl", "m12"]),
        (["baseline", "6mo"], "months_since_baseline", [0, 6]),
        (["wk2", "wk10"], "Week", [2, 10]),
        (["V1", "V2"], "visit", [1, 2]),
        (["T0", "T1"], "timepoint", [0, 1]),
    ],
)
def test_a_table_may_count_sessions_without_their_unit(tmp_path, sessions, column, values):
    cohort = with_sessions(tmp_path, sessions, **{column: values})
    assert [scan.name for scan in cohort] == [f"sub-{i}_ses-{sessions[i - 1]}" for i in (1, 2)]


@pytest.mark.parametrize("column", ["birth_month", "months_ill", "year", "score"])
def test_other_numbers_are_no_sessions(tmp_path, column):
    assert len(with_sessions(tmp_path, ["M000", "M012"], **{column: [0, 12]})) == 4


def test_visits_counted_from_1_are_not_sessions_counted_from_0(tmp_path):
    with pytest.raises(cb.InputError, match="session"):
        with_sessions(tmp_path, ["T0", "T1", "T2"], timepoint=[1, 2])


@pytest.mark.parametrize(
    ("name", "response_time", "is_condition"),
    [("null", "n/a", True), ("None", 1, True), ("NA", "n/a", True), ("NA", "NA", False)],
)
def test_conditions_named_like_no_value(tmp_path, name, response_time, is_condition):
    table(tmp_path / "d/sub-1.tsv", noise(40, 3))
    events = {"onset": [4, 40], "duration": [16, 16], "trial_type": [name, "faces"]}
    events = table(tmp_path / "events.tsv", events | {"response_time": [response_time, 0.4]})
    cohort = cb.load(tmp_path / "d", events=events, tr=2, layout=FRAMES_FIRST)
    assert cohort.labels == ([name, "faces"] if is_condition else ["faces"])
    assert any("without a condition" in note for note in cohort.notes) != is_condition


@pytest.mark.parametrize(
    "copy", ["sub-2 (1)", "sub-2(3)", "sub-2 copy 2", "sub-2 - Copy", "Copy of sub-2", "sub-2 2"]
)
def test_a_second_download_counts_once(tmp_path, copy):
    scans(tmp_path, "sub-1.tsv", "sub-2.tsv")
    shutil.copy(tmp_path / "sub-2.tsv", tmp_path / f"{copy}.tsv")
    cohort = cb.load(tmp_path)
    assert [scan.name for scan in cohort] == ["sub-1", "sub-2"]
    assert [exclusion.reason for exclusion in cohort.excluded] == ["it is a copy of sub-2.tsv"]


@pytest.mark.parametrize("removed", [[], [3, 9, 20], range(5)], ids=str)
def test_a_copy_with_or_without_some_frames_is_a_variant(tmp_path, removed):
    for i in (1, 2):
        run = np.random.default_rng(i).normal(size=(40, 8))
        table(tmp_path / f"all/sub-{i}.tsv", run)
        table(tmp_path / f"still/sub-{i}.tsv", np.delete(run, list(removed), 0))
    with pytest.raises(cb.InputError, match="--select variant=all"):
        cb.load(tmp_path, layout=FRAMES_FIRST)
    assert len(cb.load(tmp_path, select={"variant": "all"}, layout=FRAMES_FIRST)) == 2


@pytest.mark.parametrize("seed", range(20))
def test_scrubbed_copies_are_told_from_other_runs_with_the_same_drift(seed):
    rng = np.random.default_rng(seed)
    drift = np.linspace(0, 3, 150)[:, None] * rng.normal(size=30)
    run, other = gaussian_filter1d(rng.normal(size=(2, 150, 30)), 1, axis=1) + drift
    unscrubbed = rng.random(150) > 0.2
    assert are_one_run(
        run, 100 + 5 * run[unscrubbed] + 0.3 * rng.normal(size=run[unscrubbed].shape)
    )
    assert not are_one_run(run, other[unscrubbed])


@pytest.mark.parametrize(
    ("sessions", "column", "values"),
    [
        (["drug", "placebo"], "arm", ["drug", "placebo"]),
        (["pre", "post"], "menopause", ["pre", "peri"]),
        (["1", "2"], "drug_session", ["ses-1", "ses-2"]),
    ],
)
def test_a_fact_about_a_person_may_be_spelt_like_a_session(tmp_path, sessions, column, values):
    assert len(with_sessions(tmp_path, sessions, **{column: values})) == 4


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["task-a", "task-b"], {"task": [*"abab"]}),
        (["run-1", "run-2"], {"run": [1, 2, 1, 2]}),
        (["M1", "Cz"], {"file": [f"sub-{i}_{x}.tsv" for i in (1, 2) for x in ("M1", "Cz")]}),
    ],
)
def test_conditions_at_two_sites_do_not_make_two_people(tmp_path, names, columns):
    scans(tmp_path / "d", *(f"sub-{i}_{name}.tsv" for i in (1, 2) for name in names))
    rows = {"participant_id": [1, 1, 2, 2], "site": ["M1", "Cz"] * 2, "dx": ["real", "sham"] * 2}
    cohort = cb.load(tmp_path / "d", table(tmp_path / "p.tsv", rows | columns), "dx")
    assert (len(cohort.people), len(cohort)) == (2, 4)


@pytest.mark.parametrize(
    "names",
    [
        ["sub-1_task-center_bold", "sub-1_task-center_run-2_bold"],
        ["sub-1_task-x_eyes-open_bold", "sub-1_task-x_eyes-closed_bold"],
        ["drug/sub-1_task-x_bold", "placebo/sub-1_task-x_bold"],
        ["sub-1/m00/sub-1_task-x_bold", "sub-1/m12/sub-1_task-x_bold"],
    ],
    ids=str,
)
def test_acquisitions_that_are_neither_variants_nor_sites(tmp_path, names):
    scans(tmp_path, *(f"{name}.tsv" for name in names))
    cohort = cb.load(tmp_path)
    assert (len(cohort.people), len(cohort)) == (1, 2)
