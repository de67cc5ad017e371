"""Real files, where they are at hand."""

from itertools import permutations

import numpy as np
import pytest
from nilearn.maskers import NiftiLabelsMasker

import counterbold as cb
from tests.support import files

READABLE = {  # scans, shape of the first
    "cifti/Conte69.MyelinAndCorrThickness.32k_fs_LR.dscalar.nii": (2, (60951,)),
    "cifti/Conte69.MyelinAndCorrThickness.32k_fs_LR.ptseries.nii": (1, (2, 54)),
    "gifti/neurovault_map_100259.*": (1, (64984,)),
    "halfpipe": (1, (152, 434)),
    "matlab_v5/50152.mat": (1, (77, 116)),
    "matlab_v73": (1, (32492,)),
    "text/OHSU_0050142_rois_aal.1D": (1, (77, 116)),
    "text/OHSU_0050142_rois_ho.1D": (1, (78, 111)),
    "text/fmri_timeseries.csv": (1, (250, 31)),
}
REFUSED = {
    "bids/participants.tsv": "a participants table",
    "bids/*events.tsv": "an events table",
    "fmriprep/*.tsv": "a table of confounds",
    "halfpipe/*dseg*": "an atlas",
    "cifti/*.dtseries.nii": r"a dense CIFTI file \(2 × 60951\); give --atlas",
    "gifti/task.func.gii": r"a GIFTI file \(10 × 642",
    "nifti/*.nii*": "a 4D image",
    "nifti/*.HEAD": r"a 4D image \(33 × 41 × 25 × 3\)",
    "matlab_v5/TC_*": "94 × 1200, and nothing shows",
    "text/HCP_ica_br1.csv": "100 × 1195, and nothing shows",  # z-scored across its regions
}


@pytest.mark.parametrize("name", READABLE)
def test_a_sample_opens(real_data, name):
    cohort = cb.load(real_data / "formats" / name)
    assert (len(cohort), cohort[0].array.shape) == READABLE[name]


@pytest.mark.parametrize("name", REFUSED)
def test_a_sample_is_named_for_what_it_is(real_data, name):
    with pytest.raises(cb.InputError, match=REFUSED[name]):
        cb.load(real_data / "formats" / name)


@pytest.mark.parametrize(
    ("pattern", "regions", "first"),
    [
        ("schaefer/*400Parcels*.dlabel.nii", 400, "7Networks_LH_Vis_1"),
        ("schaefer/*2mm.nii.gz", 100, "7Networks_LH_Vis_1"),
        ("schaefer/atlas-Schaefer2007_space-MNI152NLin6*", 200, "7Networks_LH_Vis_1"),
        ("schaefer/fsa5_rh_schaefer_200.annot", 200, "7Networks_LH_Vis_1"),
        ("schaefer/*_100.32k.R.label.gii", 100, "1"),
        ("glasser/*.dlabel.nii", 360, "L_V1_ROI"),
        ("glasser/*NLin6*.nii.gz", 360, "Right_V1"),
        ("glasser/*.L.label.gii", 360, "L_V1_ROI"),
        ("glasser/fsa5_lh*", 360, "L_V1"),
        ("../formats/halfpipe/*dseg.nii.gz", 434, "Schaefer2018_17Networks_LH_VisCent_ExStr_1"),
    ],
)
def test_an_atlas_opens(real_data, pattern, regions, first):
    atlas = cb.load_atlas(next((real_data / "atlases").glob(pattern)))
    assert (len(atlas), atlas.names[0], atlas.labels) == (regions, first, [*range(1, regions + 1)])


def test_dlabel_and_label_gifti_give_the_same_regions(real_data):
    dense = next(real_data.glob("formats/cifti/*.dscalar.nii"))
    a, b = (
        cb.load(dense, atlas=next(real_data.glob(f"atlases/glasser/{pattern}")))
        for pattern in ("*.dlabel.nii", "*.R.label.gii")
    )
    np.testing.assert_allclose(a[0].array, b[0].array, rtol=1e-6)


def test_abide_with_networks_from_schaefer(real_data):
    abide, schaefer = real_data / "abide", next(real_data.glob("atlases/schaefer/*2mm.nii.gz"))
    cohort = cb.load(
        abide / "timeseries",
        abide / "participants.tsv",
        "age_group",
        atlas=abide / "CC200.nii.gz",
        networks=schaefer,
    )
    inventory = cb.inventory(cohort)
    assert [inventory[key] for key in ("scans", "participants", "regions", "frames")] == [
        713,
        713,
        200,
        [78, 316],
    ]
    assert (inventory["scans_with_missing_regions"], inventory["excluded"]) == (44, [])
    assert (cohort.atlas.networks[0], cohort.atlas.coordinates[0].tolist()) == (
        "Vis",
        [-39.6, -85.4, 1.4],
    )


def test_abide_has_its_people_without_a_table(real_data):
    cohort = cb.load(real_data / "abide/timeseries")
    assert cohort.participants == [scan.name.removesuffix("_rois_cc200") for scan in cohort]


def test_schaefers_resolutions_are_told_apart(real_data, tmp_path):
    tables = sorted(real_data.glob("atlases/schaefer/atlas-*_dseg.tsv"))
    for table, other in permutations(tables, 2):
        names = cb.load_atlas(table).names
        with pytest.raises(cb.InputError, match="has other regions"):
            cb.load(files.table(tmp_path / "a.csv", files.noise(5, len(names)), names), atlas=other)


def test_multitask_blocks(real_data):
    cohort = cb.load(real_data / "multitask", events=real_data / "multitask/events.tsv", tr=1.5)
    assert (len(cohort), len(cohort.people), cohort[0].array.shape) == (160, 20, (120, 157))
    assert {scan.frames for scan in cohort} == {120}
    assert cohort.classes == ["math", "memory", "rest", "video"]


def test_heat_is_told_from_rating_by_the_insula_and_the_visual_and_motor_cortex(real_data):
    cohort = cb.load(real_data / "pain", events=real_data / "pain", tr=2)
    train, test = cohort.where(s.info["run"].lstrip("0") in "34" for s in cohort).split(0.3)
    classifier = cb.train_classifier(train)
    assert classifier.accuracy(test) > 0.8
    result = cb.explainer(device="cpu").fit(train, classifier).explain(test)
    rows = cb.summarize(result).regions.query("measure == 'activation' and target == 'heat'")
    ordered = rows.sort_values("effect").region.tolist()
    assert "L_MOTnet_dl" in ordered[:8]
    assert sum("VIS" in region for region in ordered[:8]) >= 4
    assert sum("INS" in region for region in ordered[-8:]) >= 2


def test_task_maps_never_swap_glassers_hemispheres(real_data):
    maps = real_data / "hcp/task_betas.npy", real_data / "hcp/task_betas.tsv", "task"
    glasser = real_data / "atlases/glasser"
    right_first, left_first = glasser / "atlas-Glasser_dseg.tsv", next(glasser.glob("*.dlabel.nii"))
    with pytest.raises(cb.InputError, match="two orders"):
        cb.load(*maps, atlas=right_first)
    cohort = cb.load(*maps, atlas=right_first, columns=left_first)
    assert (len(cohort), len(cohort.people), len(cohort.classes)) == (720, 30, 7)
    assert cohort[5].array[cohort.regions.index("Left_V1")] == np.float32(np.load(maps[0])[5, 0])


def test_haxby_volumes_split_by_run(real_data):
    haxby = real_data / "haxby"
    cohort = cb.load(
        haxby / "bold.nii.gz", haxby / "volumes.tsv", "category", mask=haxby / "mask.nii.gz"
    )
    assert (len(cohort), len(cohort.people), len(cohort.regions)) == (1452, 1, 530)
    assert len(cohort.split(0.25, by="run")[1]) == 3 * 121


@pytest.mark.parametrize("name", ["bold_25mm.nii.gz", "fmri1.nii.gz", "functional.nii"])
def test_real_images_agree_with_nilearns_masker(real_data, tmp_path, name):
    bold = files.nib.load(real_data / "formats/nifti" / name)
    labels = np.random.default_rng(0).integers(0, 6, bold.shape[:3])
    atlas = files.nifti(tmp_path / "atlas.nii", labels, bold.affine)
    ours = cb.load(bold.get_filename(), atlas=atlas, standardize=False)[0].array
    theirs = NiftiLabelsMasker(atlas, standardize=None, reports=False).fit_transform(bold)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
