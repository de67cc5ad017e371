"""Codes for missing values, spellings of labels, and the part that each column plays."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import counterbold as cb
from counterbold.controls.covariates import covariates
from counterbold.differences.units import PermutationUnits
from counterbold.study.partition import partition
from counterbold.study.settings import Settings
from tests.support.files import noise, scans, table


def from_arrays(labels=None, people=None, **info):
    count = len(labels if labels is not None else next(iter(info.values())))
    return cb.Cohort.from_arrays(noise(count, 6, 2), labels, people, info=info)


def from_table(folder, labels, levels=None, **columns):
    scans(folder / "data", *(f"sub-{i:02}.tsv" for i in range(len(labels))))
    rows = {"participant_id": range(len(labels)), "dx": labels} | columns
    if levels:
        (folder / "participants.json").write_text(json.dumps({"dx": {"Levels": levels}}))
    return cb.load(folder / "data", table(folder / "participants.tsv", rows), "dx")


SCALE = list(range(60, 130, 5))


@pytest.mark.parametrize(
    ("real", "codes"),
    [
        ([0, 1], [-9999, "pending", "."]),
        ([1, 2], [9, -9, 99, 888, "?"]),
        (["case", "control"], ["-", "Unknown", "not available", "NA", "NULL", "TBD", 999, -1]),
        ([*SCALE, 99], [999, -99, -1, "-9999.0", "withdrawn"]),
        (["a"], ["pending", -9999]),
        ([20.5, 31.5], ["9.99E+02", "-9,999", "-9,999.00", "999.9"]),
    ],
    ids=str,
)
def test_codes_are_no_labels_and_are_noted(tmp_path, real, codes):
    labels = np.array([*real, *codes], object)
    loaded, in_memory = from_table(tmp_path, labels), from_arrays(labels)
    assert loaded.labels == [*map(str, real)] and len(loaded.excluded) == len(codes)
    assert in_memory.labels == loaded.labels + [None] * len(codes)
    for cohort in (loaded, in_memory):
        assert all(f"'{code}' (1)" in cohort.notes[0] for code in codes)


@pytest.mark.parametrize(
    "labels",
    [
        [-1, 1],
        [-1, 0, 1],
        [-8, 0, 8],
        [4, 9],
        list(range(10)),
        [85, 88, 99],
        [99, 120, 125],
        [450, 999, 1200],
        [1, 1, 99, 99],
        ["+", "-"],
        ["PA", "NA"],
        ["none", "mild", "severe"],
        ["stable", "improved", "declined"],
        ["known", "known", "unknown", "unknown"],
        ["present", "present", "null", "null"],
    ],
    ids=str,
)
def test_real_classes_that_look_like_codes_stay(tmp_path, labels):
    assert from_table(tmp_path, labels).labels == from_arrays(labels).labels == [*map(str, labels)]


def test_a_condition_that_everyone_has_is_no_code():
    cohort = from_arrays(["famous", "unknown", "scrambled"] * 2, [*"aaabbb"])
    assert cohort.classes == ["famous", "scrambled", "unknown"]
    assert "read as real labels: 'unknown'" in cohort.notes[0]


@pytest.mark.parametrize(
    ("labels", "levels", "classes"),
    [
        ([1, 2, 3], {"1": "case", "2": "control", "3": "Diagnosis not available"}, "1 2"),
        ([0, 1, 2], {"0": {"Description": "missing (left early)"}}, "1 2"),
        ([0, 1, 99], {"0": "control", "1": "case", "99": "other dementia"}, "0 1 99"),
        ([0, 1, -1], {"0": "control", "1": "case"}, "0 1"),
        (["AA", "BB", "NA"], {"NA": "Narcotics Anonymous"}, "AA BB NA"),
        (["a", "b", "unknown"], {"unknown": "unknown faces"}, "a b unknown"),
        (["mM", "Mm", "cat", "CAT"], {"cat": "animal", "CAT": "a scan"}, "CAT Mm cat mM"),
    ],
    ids=str,
)
def test_the_bids_dictionary_overrules_guesses(tmp_path, labels, levels, classes):
    assert from_table(tmp_path, labels, levels).classes == classes.split()


def test_codes_in_other_columns_are_missing(tmp_path):
    columns = {
        "age": [20, 30, 999, 40],
        "mean_fd": [0.1, -9999, 0.2, 0.3],
        "site": ["A", "B", "A", "."],
        "family": ["unknown", "unknown", "F1", "F1"],
    }
    for cohort in (from_table(tmp_path, [*"abab"], **columns), from_arrays(**columns)):
        assert covariates(cohort).isna().sum().to_dict() == {"motion": 1, "site": 1, "age": 1}
        assert len(set(cohort.families)) == 3
        assert "'.' in site (1); 'unknown' in family (2)" in cohort.notes[0]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["AA", "Aa", "aa", "BB"], "AA Aa BB aa"),
        (["A/A", "A/a", "a/a"], "A/A A/a a/a"),
        ([*"AAAaaaB"], "A B a"),
        ([*"MMMMmmmFf"], "F M"),
        (["HC", "HC", "hc", "Patient", "patient."], "HC Patient"),
        (["1", "1", "1.0", "1.00", "2", "2,0"], "1 2"),
    ],
    ids=str,
)
def test_case_parts_classes_only_where_it_has_meaning_and_either_is_noted(
    tmp_path, labels, classes
):
    cohort = from_table(tmp_path, labels)
    assert cohort.classes == classes.split()
    assert f"'{labels[1]}'" in cohort.notes[0]


def test_a_callers_numbers_are_one_label_and_their_words_are_exact():
    assert from_arrays([1, 1.0, np.float32(1), 2]).labels == [*"1112"]
    assert from_arrays([b"cat", "Cat"]).labels == ["cat", "Cat"]


@pytest.mark.parametrize("form", [np.array, torch.tensor, np.ndarray.tolist, lambda y: y > 0])
def test_one_hot_labels_give_their_column(form):
    assert from_arrays(form(np.eye(3)[[2, 0, 1]])).labels == [*"201"]


def test_labels_in_other_shapes():
    assert from_arrays(pd.get_dummies([*"bab"])).labels == [*"bab"]
    assert from_arrays(pd.DataFrame({"dx": [*"bab"]})).labels == [*"bab"]
    assert from_arrays(np.array([[3], [4]])).labels == [*"34"]
    for rows in ([[1, 0], [1, 1]], [[1, 0], [0, 0]], [[1, 0], [0.3, 0.7]]):
        with pytest.raises(cb.InputError, match=r"label of scan 1 .* nor one-hot"):
            from_arrays(rows)


PLACES = [*"ABC"] * 8
PAIRS = np.arange(24) // 2
NUMBERS = np.linspace(0.1, 30, 24)


@pytest.mark.parametrize(
    ("role", "names", "values"),
    [
        ("site", "acquisition_site study_site site_code SITE_ID ScanSite site_id_l", PLACES),
        ("site", "centre imaging_center Institution", PLACES),
        ("site", "where", ["site01", "site02"]),
        ("scanner", "Scanner scanner_model mri_info_manufacturer", PLACES),
        ("family", "family Family_ID rel_family_id FID famid twin_pair Mother_ID", PAIRS),
        ("motion", "mean_fd func_mean_fd MeanFD Movement_RelativeRMS_mean", NUMBERS),
        ("motion", "mean_fd_run1 relMeanRMSMotion mean_rms head_movement motion_mean_fd", NUMBERS),
        (None, "max_fd perc_fd motion_coherence eye_movement", NUMBERS),
        ("age", "AGE_AT_SCAN interview_age Age_in_Yrs", NUMBERS),
        ("sex", "Gender male s", ["M", "F"]),
        ("visit", "eventname timepoint session_id", PLACES),
        (None, "website composite lesion_site family_history age_group emotion", PLACES),
        (None, "family motion", ["yes", "no"]),
        (None, "family motion", [0, 1] * 12),
        (None, "FID", [0] * 24),
        (None, "site distance_to_site", NUMBERS),
    ],
)
def test_columns_are_recognised_by_name_and_values(role, names, values):
    for name in names.split():
        cohort = from_arrays(**{name: values})
        assert cohort.roles.by_column.get(name.lower()) == role, name
        assert role is None or f"{role}: {name}" in cohort.notes[0]


def test_a_scanner_neither_hides_the_site_nor_is_hidden():
    cohort = from_arrays([*"ab"] * 4, SITE_ID=[*"PpQQRRRR"], scanner=[*"XXXXXXYY"])
    assert cohort.sites == [*"ppqqrrrr"]
    assert PermutationUnits.of(cohort).strata.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_split_by_site_ignores_case_and_the_columns_name():
    cohort = from_arrays(study_site=["NYU", "nyu", "UCLA 1", "ucla_1"] * 3)
    for seed in range(5):
        assert {*cohort.split(0.5, seed, by="site")[1].sites} in ({"nyu"}, {"ucla 1"})


@given(st.lists(st.sampled_from([None, *"abcdeABC"]), max_size=30), st.integers(0, 99))
def test_every_split_keeps_relatives_together(families, seed):
    families = [*families, *"tuvwxz"]
    cohort = from_arrays(np.arange(len(families)) % 2, Family_ID=families)
    held_out = [cohort.split(seed=seed)[1], cohort.set_aside_validation(seed)[1]]
    held_out.append(cohort.split(seed=seed, by="family")[1])
    for options in ({}, {"folds": 3}):
        held_out += partition(
            cohort, Settings({}, training={"seed": seed}, **options), set()
        ).values()
    for part in held_out:
        inside, outside = (
            {scan.info.get("family_id", scan.name).lower() for scan in side}
            for side in (part, set(cohort) - set(part))
        )
        assert inside and outside and not inside & outside


def test_relatives_are_linked_through_any_parent_and_any_of_their_scans():
    parents = {"mother_id": [1, 1, 2, 3, None], "father_id": [5, 6, 6, 7, None]}
    assert from_arrays(people=[*"abcdd"], **parents).families == [*"aaadd"]


def test_a_placeholder_is_no_family():
    assert len(set(from_arrays(family=[0] * 20 + [1, 1, 2, 2]).families)) == 22


def test_a_part_keeps_the_roles_and_finds_those_of_new_columns():
    twins = from_arrays(family=PAIRS)[:2]
    assert twins.independent_groups == ["1", "1"]
    with pytest.raises(cb.InputError, match=r"relatives \(by family\)"):
        twins.split()
    assert twins.subset(replace(scan, info={"site": "A"}) for scan in twins).sites == ["a", "a"]


def test_a_given_split_and_a_saved_prior_must_not_part_relatives():
    cohort = from_arrays(family=PAIRS, part=["train"] * 19 + ["test"] * 5)
    with pytest.raises(cb.InputError, match=r"families of 19 \(by family\) on both sides"):
        partition(cohort, Settings({}, split="part"), set())
    seen = set(cohort.participants[:20:2])
    assert partition(cohort, Settings({}), seen)[""].people == ["21", "22", "23", "24"]
