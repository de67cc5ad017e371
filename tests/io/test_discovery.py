"""Which files are read, and that each of the others is accounted for."""

from pathlib import Path

import numpy as np
import pytest

import counterbold as cb
from tests.support import files
from tests.support.files import NAMES, nifti, noise, scans, sidecar, table

GOOD = ["sub-01.csv", "sub-02.csv", "sub-03.csv"]
NON_SCANS = {
    "motion_summary.csv": lambda path: table(path, noise(3, 2), ["mean_fd", "max_fd"]),
    "summary_2024.csv": lambda path: table(path, {"subject": [1, 2, 3], "a": 0.1, "b": 0.2}),
    "rp_sub-01.txt": lambda path: np.savetxt(path, noise(12, 6)),
    "sub-01_extra.csv": lambda path: table(path, noise(12, 3), [*"abc"]),
    "sub-01_stim.csv": lambda path: table(path, noise(12, 2), ["faces", "houses"]),
    "sub-01_matrix.csv": lambda path: table(path, np.triu(noise(5, 5)), NAMES),
}


def left_out(cohort):
    return [Path(exclusion.file).name for exclusion in cohort.excluded]


@pytest.mark.parametrize("name", NON_SCANS)
@pytest.mark.parametrize("header", [True, False])
def test_a_file_that_is_no_scan_is_named_and_costs_nothing_else(tmp_path, name, header):
    for i, good in enumerate(GOOD):
        table(tmp_path / good, noise(12 + i, 5), NAMES, header)
    NON_SCANS[name](tmp_path / name)
    cohort = cb.load(tmp_path)
    assert (cohort.participants, left_out(cohort)) == (["sub-01", "sub-02", "sub-03"], [name])


def test_as_many_motion_files_as_scans(tmp_path):
    for good in GOOD:
        np.savetxt(scans(tmp_path, good) / f"rp_{good[:-4]}.txt", noise(12, 6))
    cohort = cb.load(tmp_path)
    assert (list(cohort.regions), len(cohort), len(cohort.excluded)) == (NAMES, 3, 3)


@pytest.mark.parametrize("name", ["sub-04.csv", "sub-04_aal.csv"])
def test_a_scan_with_other_regions_is_still_an_error(tmp_path, name):
    table(scans(tmp_path, *GOOD) / name, noise(12, 3), [*"abc"])
    with pytest.raises(cb.InputError, match=f"{name} has other regions"):
        cb.load(tmp_path)


def test_scans_that_are_named_like_other_files_are_read(tmp_path):
    assert len(cb.load(scans(tmp_path / "a", "sub-1_stim.csv", "sub-1_sham.csv"))) == 2
    assert len(cb.load(scans(tmp_path / "b", "sub-1_timeseries_matrix.csv"))) == 1


def test_images_beside_bold_ones_are_read_or_listed(tmp_path):
    atlas = nifti(tmp_path / "atlas.nii", np.arange(8).reshape(2, 2, 2))
    for name in ("sub-1_bold", "sub-2_BOLD", "sub-3_rest"):
        nifti(tmp_path / f"{name}.nii", noise(2, 2, 2, 9))
    cohort = cb.load(tmp_path, atlas=atlas)
    assert (cohort.participants, left_out(cohort)) == (["sub-1", "sub-2"], ["sub-3_rest.nii"])


def test_select_ignores_zeros_and_lists_files_without_the_entity(tmp_path):
    scans(tmp_path, "sub-1_run-01.csv", "sub-1_run-02.csv", "sub-2_run-1.csv", "sub-3.csv")
    cohort = cb.load(tmp_path, select={"run": 1})
    assert (cohort.participants, left_out(cohort)) == (["sub-1", "sub-2"], ["sub-3.csv"])


@pytest.mark.parametrize("pattern", ["**.csv", "**/*.csv", "*/sub**"])
def test_patterns_with_two_stars(tmp_path, pattern):
    assert len(cb.load(scans(tmp_path, "a/sub-1.csv", "b/sub-2.csv") / pattern)) == 2


def test_a_null_count_in_a_sidecar_is_no_count(tmp_path):
    scans(tmp_path, "sub-1_seg-A_desc-denoiseSimple_timeseries.tsv")
    counts = {"NumberOfVolumesDiscardedByMotion": None, "NumberOfVolumesDiscardedByOther": 2}
    sidecar(tmp_path / "sub-1_desc-denoiseSimple_timeseries.json", **counts)
    assert cb.load(tmp_path)[0].removed_frames == 2


def test_numbered_arrays_of_two_sorts_are_not_both_scans(tmp_path):
    np.savez(tmp_path / "a.npz", schaefer100=noise(20, 100), motion6=noise(20, 6))
    with pytest.raises(cb.InputError, match="choose with --variable"):
        cb.load(tmp_path, layout="frames,regions")


LEFT, RIGHT = noise(9, 3, seed=1), noise(9, 3, seed=2)
SIDES = [("hemi-L", "hemi-R"), ("hemiL", "hemiR"), ("CortexLeft", "CortexRight"), ("lh", "rh")]


@pytest.mark.parametrize("sides", SIDES)
def test_surface_maps_keep_both_hemispheres_if_the_first_person_lacks_one(tmp_path, sides):
    files.gifti(tmp_path / f"sub-1_{sides[1]}.func.gii", RIGHT[:1])
    for side, half in zip(sides, (LEFT, RIGHT), strict=True):
        files.gifti(tmp_path / f"sub-2_{side}.func.gii", half[:1])
    first, second = cb.load(tmp_path)
    assert first.missing.tolist() == [True] * 3 + [False] * 3
    np.testing.assert_allclose(second.array, np.r_[LEFT[0], RIGHT[0]], rtol=1e-6)


@pytest.mark.parametrize("sides", SIDES)
def test_tables_of_one_hemisphere_each_are_joined(tmp_path, sides):
    for side, half in zip(sides, (LEFT, RIGHT), strict=True):
        table(tmp_path / f"sub-1_{side}.csv", half, NAMES[:3])
    table(tmp_path / f"sub-2_{sides[0]}.csv", LEFT, NAMES[:3])
    cohort = cb.load(tmp_path, standardize=False)
    assert cohort.regions == ("L_V1", "L_MT", "L_FEF", "R_V1", "R_MT", "R_FEF")
    np.testing.assert_allclose(cohort[0].array, np.c_[LEFT, RIGHT], rtol=1e-6)
    assert [e.reason for e in cohort.excluded] == ["its other hemisphere is missing"]


def test_joined_hemispheres_wait_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr("counterbold.data.limits.RESIDENT_BYTES", 0)
    for side, half in (("L", LEFT), ("R", RIGHT)):
        np.save(tmp_path / f"sub-1_hemi-{side}.npy", half)
    (scan,) = cb.load(tmp_path, layout="frames,regions", standardize=False)
    np.testing.assert_allclose(scan.array, np.c_[LEFT, RIGHT], rtol=1e-6)
    np.save(tmp_path / "sub-1_hemi-R.npy", -RIGHT)
    with pytest.raises(cb.InputError, match="changed after it was loaded"):
        assert scan.array is None


def test_unnamed_hemispheres_go_to_the_atlass_own_sides(tmp_path):
    names = [f"{name}_{side}" for name in NAMES[:3] for side in "RL"]
    atlas = table(tmp_path / "atlas.tsv", {"index": range(1, 7), "name": names})
    np.save(files.at(tmp_path / "data/sub-1_hemi-L.npy"), LEFT.T)
    np.save(tmp_path / "data/sub-1_hemi-R.npy", RIGHT.T)
    (scan,) = cb.load(tmp_path / "data", atlas=atlas, standardize=False)
    np.testing.assert_allclose(scan.array, np.stack([RIGHT, LEFT], 2).reshape(9, 6), rtol=1e-6)


def test_left_and_right_alone_may_be_conditions(tmp_path):
    assert len(cb.load(scans(tmp_path, "sub-1_left.csv", "sub-1_right.csv"))) == 2
