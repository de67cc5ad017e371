"""Atlases, and images reduced to their regions or read as maps."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel import cifti2
from nilearn.interfaces.fmriprep import load_confounds_strategy
from nilearn.maskers import NiftiLabelsMasker

import counterbold as cb
from counterbold.io.images import dense
from tests.support import files
from tests.support.files import AFFINE, cifti, cortex, gifti, nifti, noise, table, zscore

LABELS = np.repeat([2, 5, 7, 9], 2)[:, None, None] * np.ones((8, 6, 4), int)


def masker(atlas, **options):
    return NiftiLabelsMasker(atlas, standardize=None, reports=False, **options)


@pytest.mark.parametrize(
    "grid", [AFFINE, np.array([[-2.5, 0, 0, 21], [0, 4, 0, 0], [0, 0, 2.5, 0], [0, 0, 0, 1]])]
)
def test_extraction_agrees_with_nilearns_masker(tmp_path, monkeypatch, grid):
    monkeypatch.setattr(dense, "CHUNK", 8 * 6 * 4 * 7)
    atlas = nifti(tmp_path / "atlas.nii.gz", LABELS)
    bold = nifti(tmp_path / "sub-1_bold.nii.gz", noise(8, 6, 4, 30), grid, tr=1.5)
    (scan,) = cb.load(tmp_path, atlas=atlas, standardize=False)
    np.testing.assert_allclose(scan.array, masker(atlas).fit_transform(bold), atol=1e-5)
    assert scan.tr == 1.5


def test_a_region_outside_the_image_keeps_its_column(tmp_path):
    x = noise(6, 6, 4, 30)
    shifted = AFFINE.copy()
    shifted[0, 3] = 6
    bold = nifti(tmp_path / "bold.nii", x, shifted)
    cohort = cb.load(bold, atlas=nifti(tmp_path / "atlas.nii", LABELS), standardize=False)
    assert (cohort.regions, cohort[0].missing.tolist()) == (
        ("2", "5", "7", "9"),
        [True, False, False, False],
    )
    np.testing.assert_allclose(cohort[0].array[:, 1], x[:2].mean((0, 1, 2)), atol=1e-6)


def fmriprep(root, frames=80):
    motion = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    forms = ("", "_derivative1", "_power2", "_derivative1_power2")
    names = [name + form for name in [*motion, "csf", "white_matter"] for form in forms]
    columns = dict(zip([*names, "cosine00"], noise(len(names) + 1, frames), strict=True))
    columns |= {
        "framewise_displacement": np.r_[np.nan, 0.1 * np.ones(frames - 1)],
        "std_dvars": 1.0,
    }
    columns["framewise_displacement"][40] = 2
    run = root / "sub-1/func/sub-1_task-rest"
    table(run.with_name(f"{run.name}_desc-confounds_timeseries.tsv"), columns)
    sidecar = run.with_name(f"{run.name}_desc-confounds_timeseries.json")
    files.sidecar(sidecar)
    for space in ("T1w", "MNI152NLin6Asym"):
        name = f"{run.name}_space-{space}_desc-preproc_bold"
        bold = nifti(run.with_name(f"{name}.nii.gz"), noise(8, 6, 4, frames) + columns["csf"])
        files.sidecar(run.with_name(f"{name}.json"), RepetitionTime=2.0)
        nifti(run.with_name(f"{run.name}_space-{space}_desc-brain_mask.nii.gz"), LABELS > 0)
    return bold


def test_fmriprep_is_denoised_and_censored_as_nilearn_does(tmp_path):
    bold = fmriprep(tmp_path / "fmriprep")
    atlas = nifti(tmp_path / "atlas-A_space-MNI152NLin6Asym_dseg.nii.gz", LABELS)
    (scan,) = cb.load(tmp_path / "fmriprep", atlas=atlas)
    confounds, uncensored = load_confounds_strategy(str(bold), "scrubbing")
    expected = masker(atlas).fit_transform(bold, confounds=confounds, sample_mask=uncensored)
    assert (scan.tr, np.flatnonzero(scan.censored).tolist()) == (2, [40])
    np.testing.assert_allclose(scan.array[uncensored], zscore(expected), atol=1e-4)
    (raw,) = cb.load(tmp_path / "fmriprep", atlas=atlas, confounds="none")
    assert np.corrcoef(raw.array.T)[0, 1] > 0.9 > 0.5 > np.corrcoef(scan.array.T)[0, 1]

    with pytest.raises(cb.InputError, match="it is in space T1w"):
        cb.load(tmp_path / "fmriprep", atlas=atlas, select={"space": "T1w"})
    for path in bold.parent.glob("*confounds*"):
        path.unlink()
    with pytest.raises(cb.InputError, match="no confounds file"):
        cb.load(tmp_path / "fmriprep", atlas=atlas)


LEFT, RIGHT = noise(10, 12, seed=1), noise(10, 12, seed=2)
HALVES = np.repeat([0, 1, 2], 4)  # medial wall, then two regions a hemisphere
MEANS = np.stack([side[:, k == HALVES].mean(1) for side in (LEFT, RIGHT) for k in (1, 2)], 1)


def surface_atlas(root, form):
    if form == "dlabel":  # the right hemisphere first, as some are
        space = cortex("Right", range(12)) + cortex("Left", range(12))
        names = {0: "???", 1: "L_V1_ROI", 2: "L_MT_ROI", 3: "R_V1_ROI", 4: "R_MT_ROI"}
        return files.dlabel(
            root / "a.dlabel.nii", np.r_[(HALVES + 2) * (HALVES > 0), HALVES], space, names
        )
    for side in ("lh", "rh"):
        if form == "annot":
            colours = np.array([[1, 2, 3, 0], [4, 5, 6, 0], [7, 8, 9, 0]])
            path = root / f"{side}.a.annot"
            nib.freesurfer.write_annot(path, HALVES, colours, ["medialwall", "V1", "MT"])
        else:
            path = gifti(root / f"a.{side[0].upper()}.label.gii", [HALVES])
    return path


def surface_scan(root, form):
    if form == "gifti":
        gifti(root / "sub-1_hemi-R_bold.func.gii", RIGHT)
        gifti(root / "sub-1_hemi-L_bold.func.gii", LEFT, AnatomicalStructurePrimary="CortexLeft")
    else:  # without the medial wall
        space = cortex("Left", range(4, 12)) + cortex("Right", range(3, 12))
        cifti(root / "sub-1_bold.dtseries.nii", np.c_[LEFT[:, 4:], RIGHT[:, 3:]], space)
    return root


@pytest.mark.parametrize("atlas", ["dlabel", "annot", "gifti"])
@pytest.mark.parametrize("scan", ["dtseries", "gifti"])
def test_surfaces_are_matched_by_hemisphere_and_vertex(tmp_path, atlas, scan):
    cohort = cb.load(surface_scan(tmp_path / "data", scan), atlas=surface_atlas(tmp_path, atlas))
    np.testing.assert_allclose(cohort[0].array, zscore(MEANS), atol=1e-5)
    if atlas != "gifti":
        assert [name[:4] for name in cohort.regions] == ["L_V1", "L_MT", "R_V1", "R_MT"]


def test_cortex_and_subcortex_join(tmp_path):
    voxels = cifti2.BrainModelAxis.from_mask(LABELS > 6, "ThalamusLeft", AFFINE)
    deep = noise(10, len(voxels))
    space = cortex("Left", range(12)) + cortex("Right", range(12)) + voxels
    bold = cifti(tmp_path / "a.dtseries.nii", np.c_[LEFT, RIGHT, deep], space)
    subcortex = nifti(tmp_path / "deep.nii", (LABELS == 9) * 1)
    names = table(tmp_path / "names.csv", {"index": [1], "name": ["Thalamus"]})
    cohort = cb.load(bold, atlas=[surface_atlas(tmp_path, "dlabel"), subcortex, names])
    expected = np.c_[MEANS, deep[:, voxels.voxel[:, 0] >= 6].mean(1)]
    np.testing.assert_allclose(cohort[0].array, zscore(expected), atol=1e-5)
    atlas = cohort[:1].atlas
    assert (atlas.labels, atlas.names[-1], cohort[0].tr) == ([1, 2, 3, 4, 5], "Thalamus", 0.72)
    assert atlas.coordinates[-1].tolist() == [19.5, 7.5, 4.5]


def test_wrong_meshes_and_hemispheres_are_named(tmp_path):
    atlas = surface_atlas(tmp_path, "dlabel")
    problems = {
        "its mesh has 11 vertices": gifti(tmp_path / "a.L.func.gii", noise(5, 11)),
        "hemisphere or the atlas's is unknown": gifti(tmp_path / "b.func.gii", LEFT),
        "name says hemisphere R": gifti(
            tmp_path / "c.R.func.gii", LEFT, AnatomicalStructurePrimary="CortexLeft"
        ),
        "does not cover": nifti(tmp_path / "d.nii", noise(3, 3, 3, 5)),
    }
    for message, path in problems.items():
        with pytest.raises(cb.InputError, match=message):
            cb.load(path, atlas=atlas)


def test_volume_maps_need_the_masks_grid(tmp_path):
    volumes, mask = noise(8, 6, 4, 3), nifti(tmp_path / "brain.nii", LABELS > 5)
    nifti(tmp_path / "maps/sub-1.nii.gz", volumes[..., 0])
    nifti(tmp_path / "maps/sub-2.nii.gz", volumes[..., 1:])
    nifti(tmp_path / "maps/sub-3.nii.gz", volumes[..., 0], AFFINE * [-1, 1, 1, 1])
    cohort = cb.load(tmp_path / "maps", mask=mask, kind="map")
    assert cohort.participants == ["sub-1", "sub-2", "sub-2"]
    np.testing.assert_allclose([s.array for s in cohort], volumes[LABELS > 5].T, rtol=1e-6)
    assert np.array_equal(cohort.space.voxel, np.argwhere(LABELS > 5))
    assert "voxel grid" in cohort.excluded[0].reason


def test_surface_maps_share_one_set_of_vertices(tmp_path):
    one = cifti2.ScalarAxis(["map"])
    cifti(
        tmp_path / "sub-1.dscalar.nii",
        np.c_[LEFT, RIGHT][:1],
        cortex("Left", range(12)) + cortex("Right", range(12)),
        one,
    )
    cifti(
        tmp_path / "sub-2.dscalar.nii",
        np.c_[RIGHT, LEFT[:, 4:]][:1],
        cortex("Right", range(12)) + cortex("Left", range(4, 12)),
        one,
    )
    gifti(tmp_path / "sub-3.R.func.gii", RIGHT[:1])
    gifti(tmp_path / "sub-3.L.func.gii", LEFT[:1])
    first, second, third = cb.load(tmp_path)
    assert np.flatnonzero(second.missing).tolist() == [0, 1, 2, 3]
    assert np.array_equal(second.array[4:], first.array[4:])
    assert np.array_equal(third.array, first.array)


GLASSER = {
    "index": [1, 2, 3, 4],
    "label": ["Right_V1", "Right_MT", "Left_V1", "Left_MT"],
    "network": [*"abcd"],
}


def test_columns_and_tables_are_matched_by_name_not_position(tmp_path):
    right_first = table(tmp_path / "dseg.tsv", GLASSER)
    scan = table(
        tmp_path / "s.csv", np.c_[MEANS[:, :3], LEFT[:, 0]], ["L_V1_ROI", "lh MT", "R_V1", "WM"]
    )
    cohort = cb.load(scan, atlas=right_first)
    assert cohort.regions == (*GLASSER["label"], "WM")
    expected = np.c_[MEANS[:, [2, 3, 0, 1]], LEFT[:, 0]]
    np.testing.assert_allclose(cohort[0].array, zscore(expected) * [1, 0, 1, 1, 1], atol=1e-6)
    assert "Right_MT" in cohort.notes[0] and "WM" in cohort.notes[1]
    assert cb.load_atlas([surface_atlas(tmp_path, "dlabel"), right_first]).networks == [*"cdab"]


def test_another_atlas_is_refused(tmp_path):
    atlas = nifti(tmp_path / "atlas.nii", LABELS)
    with pytest.raises(cb.InputError, match=r"other regions than atlas.nii: it has 11, 12, 13"):
        cb.load(table(tmp_path / "a.1D", MEANS, ["#11", "#12", "#13", "#2"]), atlas=atlas)
    with pytest.raises(cb.InputError, match=r"has 3 regions and atlas.nii has 4"):
        cb.load(table(tmp_path / "b.1D", MEANS[:, :3], header=False), atlas=atlas)
    with pytest.raises(cb.InputError, match="not whole labels"):
        cb.load_atlas(nifti(tmp_path / "probabilities.nii", LABELS / 10))


def test_a_region_that_only_grazes_a_network_joins_none(tmp_path):
    donor = nifti(tmp_path / "donor.nii", np.repeat([1, 0], [5, 7]).reshape(-1, 1, 1))
    table(tmp_path / "donor.tsv", {"index": [1], "network": ["Vis"]})
    labels = np.repeat([1, 2], [4, 8]).reshape(-1, 1, 1)
    atlas = cb.load_atlas(nifti(tmp_path / "parcels.nii", labels), donor)
    assert atlas.networks == ["Vis", None]
    assert "join no network" in atlas.notes[-1]


def test_networks_come_by_largest_overlap(tmp_path):
    donor = nifti(
        tmp_path / "donor.nii", np.repeat([1, 2, 0], [3, 3, 2])[:, None, None] * np.ones((8, 6, 4))
    )
    table(
        tmp_path / "donor.tsv",
        {"index": [1, 2], "name": ["7Networks_LH_Vis_1", "7Networks_RH_Cont_1"]},
    )
    labels = np.repeat([1, 2, 3], [2, 4, 2])[:, None, None] * np.ones((8, 6, 4))
    assert cb.load_atlas(nifti(tmp_path / "parcels.nii", labels), donor).networks == [
        "Vis",
        "Cont",
        None,
    ]


@pytest.mark.parametrize("form", ["dtseries", "gifti"])
def test_fmriprep_surfaces_are_denoised_too(tmp_path, form):
    name = fmriprep(tmp_path / "fmriprep").with_name("sub-1_task-rest").as_posix()
    x = noise(80, 24)
    if form == "gifti":
        for side, half in zip("LR", np.hsplit(x, 2), strict=True):
            gifti(Path(f"{name}_hemi-{side}_space-fsaverage5_bold.func.gii"), half)
    else:
        space = cortex("Left", range(12)) + cortex("Right", range(12))
        cifti(Path(f"{name}_space-fsLR_den-91k_bold.dtseries.nii"), x, space)
    (scan,) = cb.load(tmp_path / "fmriprep", atlas=surface_atlas(tmp_path, "annot"))
    assert (scan.tr, np.flatnonzero(scan.censored).tolist()) == (2, [40])
