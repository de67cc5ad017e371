"""Pipelines' folders, labels and events."""

import numpy as np
import pytest

import counterbold as cb
from tests.support import files
from tests.support.files import noise, sidecar, table, zscore

NAMES = ["LH_Vis_1", "LH_Default_1", "RH_Vis_1", "RH_Default_1", "Thalamus"]
X = noise(20, 5)


def xcp_d(root, entity="atlas", removed=True):
    func, flagged = root / "sub-01/func", np.isin(np.arange(20), [3, 4])
    for run in ("_run-1", "_run-2", ""):
        name = f"sub-01_task-rest{run}"
        table(func / f"{name}_outliers.tsv", {"framewise_displacement": flagged * 1.0})
        table(func / f"{name}_motion.tsv", {"framewise_displacement": noise(20)})
        sidecar(func / f"{name}_space-fsLR_den-91k_desc-denoised_bold.json", RepetitionTime=0.8)
        for atlas in ("Small", "Other"):
            x = np.c_[X[:, :4], np.full(20, np.nan)][~flagged if removed else slice(None)]
            base = func / f"{name}_space-fsLR_{entity}-{atlas}"
            columns = [f"{region}_hash-ab12" for region in NAMES]
            table(base.with_name(f"{base.name}_stat-mean_timeseries.tsv"), x, columns)
            files.ptseries(
                base.with_name(f"{base.name}_den-91k_stat-mean_timeseries.ptseries.nii"), x, NAMES
            )
            sidecar(
                base.with_name(f"{base.name}_stat-mean_timeseries.json"), SamplingFrequency="TR"
            )
            table(
                base.with_name(f"{base.name}_stat-pearsoncorrelation_relmat.tsv"), np.eye(5), NAMES
            )
    table(
        root / "sourcedata/atlases/atlas-Small/atlas-Small_dseg.tsv",
        {"index": range(1, 6), "label": NAMES},
    )
    return flagged


@pytest.mark.parametrize(("entity", "removed"), [("atlas", True), ("seg", False)])
def test_xcp_d(tmp_path, entity, removed):
    flagged = xcp_d(tmp_path, entity, removed)
    with pytest.raises(cb.InputError, match="several values of atlas: Other, Small"):
        cb.load(tmp_path)
    cohort = cb.load(tmp_path, atlas="Small")
    assert [scan.info["run"] for scan in cohort] == ["1", "2"]
    assert ["concatenates" in exclusion.reason for exclusion in cohort.excluded] == [True]
    assert (list(cohort.regions), cohort.atlas.networks[:2]) == (NAMES, ["Vis", "Default"])
    scan = cohort[0]
    assert (scan.tr, scan.censored.tolist(), scan.missing[-1]) == (0.8, flagged.tolist(), True)
    np.testing.assert_allclose(scan.array[~flagged, :4], zscore(X[~flagged, :4]), atol=1e-6)
    assert cb.inventory(cohort)["censored_frames"] == 4


def gapped_atlas(root):
    return table(root / "atlas.tsv", {"index": [1, 2, 3, 5, 6], "name": NAMES})


def test_giga_connectome_has_positions_and_hertz(tmp_path):
    name = "sub-01/func/sub-01_task-rest"
    for strategy in ("Simple", "Scrubbing.5"):
        table(tmp_path / f"{name}_seg-A_desc-denoise{strategy}_timeseries.tsv", X)
    counts = {"NumberOfVolumesDiscardedByMotionScrubbing": 7, "SamplingFrequency": 0.5}
    sidecar(tmp_path / f"{name}_desc-denoiseSimple_timeseries.json", **counts)
    with pytest.raises(cb.InputError, match="--select desc="):
        cb.load(tmp_path)
    (scan,) = cb.load(tmp_path, atlas=gapped_atlas(tmp_path), select={"desc": "denoiseSimple"})
    assert (scan.tr, scan.removed_frames) == (2, 7)
    np.testing.assert_allclose(scan.array, zscore(X), atol=1e-6)


def test_halfpipe_has_label_k_in_column_k_and_seconds(tmp_path):
    name = "halfpipe/sub-01/func/sub-01_task-rest_feature-f_atlas-A"
    table(tmp_path / f"{name}_timeseries.tsv", np.insert(X, 3, np.nan, 1), header=False)
    table(tmp_path / f"{name}_desc-correlation_matrix.tsv", np.eye(5), header=False)
    sidecar(tmp_path / f"{name}_timeseries.json", SamplingFrequency=2.5)
    (scan,) = cb.load(tmp_path, atlas=gapped_atlas(tmp_path))
    assert scan.tr == 2.5
    np.testing.assert_allclose(scan.array[:, :5], zscore(X), atol=1e-6)


def test_c_pac_has_nuisance_variants_and_comment_lines(tmp_path):
    for variant, x in (("36p", X), ("aCompCor", -X)):
        path = tmp_path / f"sub-1_ses-1_task-rest_atlas-A_reg-{variant}_desc-Mean_timeseries.1D"
        np.savetxt(
            path, x, delimiter=",", header="Mean_1,Mean_2,Mean_3,Mean_5,Mean_6", comments="#"
        )
    with pytest.raises(cb.InputError, match="several values of reg"):
        cb.load(tmp_path)
    cohort = cb.load(tmp_path, atlas=gapped_atlas(tmp_path), select={"reg": "36p"})
    assert list(cohort.regions) == NAMES
    np.testing.assert_allclose(cohort[0].array, zscore(X), atol=1e-6)


def test_dpabi_labels_that_vanish_do_not_shift_the_rest(tmp_path):
    for person, labels in (("007", [1, 2, 3, 4, 5]), ("012", [1, 3, 4, 5])):
        x = X[:, np.array(labels) - 1]
        files.matlab_v5(tmp_path / f"ROISignals_{person}.mat", ROISignals=x)
        np.savetxt(tmp_path / f"ROISignals_{person}.txt", x)
        table(
            tmp_path / f"ROI_OrderKey_{person}.tsv",
            {"Order": range(1, len(labels) + 1), "Label in Mask": labels},
        )
    cohort = cb.load(tmp_path)
    assert (cohort.participants, cohort.excluded) == (["007", "012"], ())
    np.testing.assert_allclose(cohort[1].array, zscore(X) * [1, 0, 1, 1, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("header", "rows", "regions"),
    [
        (
            "Label in Mask\tROI Definition",
            ["1\tM/FCROI_1_{}.nii", "1\tM/FCROI_2_{}.nii"],
            ("FCROI_1_1", "FCROI_2_1"),
        ),
        ("Label in Mask\tROI Definition", ["7\tD:\\a.nii", "7\tD:\\b.nii.gz"], ("a_7", "b_7")),
        ("ROI Definition", ["M/PCC_{}.nii", "M/mPFC_{}.nii"], ("PCC", "mPFC")),
    ],
)
def test_dpabi_regions_are_named_by_mask_where_labels_do_not_tell(tmp_path, header, rows, regions):
    for i, person in enumerate(("Sub_001", "Sub_002")):
        files.matlab_v5(tmp_path / f"ROISignals_{person}.mat", ROISignals=noise(20, 2, seed=i))
        lines = [f"{k}\t{row.format(person)}" for k, row in enumerate(rows, 1)]
        (tmp_path / f"ROI_OrderKey_{person}.tsv").write_text(
            "\n".join([f"Order\t{header}", *lines])
        )
    cohort = cb.load(tmp_path)
    assert (len(cohort), cohort.regions) == (2, regions)


def test_xcp_d_takes_the_tables_of_its_own_hash(tmp_path):
    for hashed, frame in (("aa", 2), ("bb", 5)):
        run, column = f"sub-1_hash-{hashed}_task-x", f"framewise_displacement_hash-{hashed}"
        table(tmp_path / f"{run}_outliers.tsv", {column: (np.arange(20) == frame) * 1})
        table(tmp_path / f"{run}_motion.tsv", {column: [frame / 10] * 20})
    series = table(tmp_path / f"{run}_atlas-A_stat-mean_timeseries.tsv", X, NAMES)
    (scan,) = cb.load(series)
    assert (np.flatnonzero(scan.censored).tolist(), scan.info["mean_fd"]) == ([5], "0.5")
    table(tmp_path / f"{run}_outliers.tsv", {column: [0.13] * 20})
    with pytest.raises(cb.InputError, match="not as 0 or 1"):
        cb.load(series)


def test_giga_connectome_0_5_names_no_denoising(tmp_path):
    table(tmp_path / "sub-1_task-x_atlas-MIST_desc-7Simple_timeseries.tsv", X)
    sidecar(tmp_path / "sub-1_task-x_atlas-MIST_timeseries.json", SamplingFrequency=0.4)
    assert cb.load(tmp_path)[0].tr == 2.5


def test_an_unzipped_image_is_denoised_and_its_zero_frames_stay_censored(tmp_path):
    moves = [f"{move}_{axis}" for move in ("trans", "rot") for axis in "xyz"]
    forms = ("", "_derivative1", "_power2", "_derivative1_power2")
    names = [name + form for name in (*moves, "csf", "white_matter") for form in forms]
    confounds, bold = noise(70, len(names) + 1, seed=1), noise(2, 2, 2, 70)
    bold[..., 9] = 0
    atlas = files.nifti(tmp_path / "atlas.nii", np.arange(8).reshape(2, 2, 2))
    table(tmp_path / "sub-1_task-x_desc-confounds_timeseries.tsv", confounds, [*names, "cosine00"])
    sidecar(tmp_path / "sub-1_task-x_desc-confounds_timeseries.json")
    image = files.nifti(tmp_path / "sub-1_task-x_desc-preproc_bold.nii", bold, tr=2)
    (scan,) = cb.load(image, atlas=atlas, confounds="simple")
    assert np.flatnonzero(scan.censored).tolist() == [9]
    np.testing.assert_allclose(confounds[:, 0] @ scan.array, 0, atol=1e-3)


def test_dual_regression_numbers_are_not_participants(tmp_path):
    names = [f"dr_stage1_subject0000{i}.txt" for i in range(2)]
    for i, name in enumerate(names):
        np.savetxt(tmp_path / name, noise(20, 5, seed=i))
    people = {"participant_id": [1, 0]}
    with pytest.raises(cb.InputError, match="a position, not a participant"):
        cb.load(tmp_path, table(tmp_path / "people.tsv", people))
    cohort = cb.load(tmp_path, table(tmp_path / "people.tsv", people | {"file": names}))
    assert cohort.participants == ["1", "0"]


def test_abide_through_nilearns_fetcher(tmp_path):
    """The fetcher downloads nothing when its files are in place."""
    checks = dict.fromkeys(
        ["qc_rater_1", "qc_anat_rater_2", "qc_func_rater_2", "qc_anat_rater_3", "qc_func_rater_3"],
        "OK",
    )
    people = {"SUB_ID": [1, 2], "FILE_ID": ["A_0000001", "B_0000002"], "SITE_ID": ["A", "B"]}
    people |= {"DX_GROUP": [1, 2], "AGE_AT_SCAN": [9.0, 30.0], "SEX": [1, 2]} | checks
    table(tmp_path / "ABIDE_pcp/Phenotypic_V1_0b_preprocessed1.csv", {"": [0, 1]} | people)
    for i, name in enumerate(people["FILE_ID"]):
        path = files.at(tmp_path / f"ABIDE_pcp/cpac/filt_noglobal/{name}_rois_cc200.1D")
        np.savetxt(path, noise(20, 3, seed=i), delimiter="\t", header="#4\t#7\t#9", comments="")
    cohort = cb.fetch_abide(folder=tmp_path)
    assert (cohort.labels, cohort.regions) == (["autism", "control"], ("4", "7", "9"))


def test_rows_per_session_and_people_in_folders(tmp_path):
    for i, (person, session) in enumerate([("S01", "pre"), ("S01", "post"), ("S02", "pre")]):
        table(tmp_path / f"data/{person}/ses-{session}_series.csv", noise(9, 5, seed=i), NAMES)
    rows = {
        "ID": ["S1", "S1", "S2"],
        "session_id": ["ses-pre", "ses-post", "pre"],
        "state": [*"abc"],
    }
    cohort = cb.load(tmp_path / "data", table(tmp_path / "rows.csv", rows), "state")
    assert (cohort.participants, cohort.labels) == (["S1", "S1", "S2"], [*"bac"])
    assert len({scan.name for scan in cohort}) == 3
    assert cb.load(tmp_path / "data").participants == ["S01", "S01", "S02"]
    del rows["session_id"]
    with pytest.raises(cb.InputError, match=r"several rows for .* with state 'a' and 'b'"):
        cb.load(tmp_path / "data", table(tmp_path / "rows.csv", rows), "state")


EVENTS = {
    "onset": [-3, 11, 20, 30],
    "duration": [12, 1, 10, 99],
    "trial_type": ["A", "b", "a", "b"],
}


def test_events_cut_blocks_that_can_be_z_scored_on_their_own(tmp_path):
    scan, events = table(tmp_path / "s1.csv", X, NAMES), table(tmp_path / "e.tsv", EVENTS)
    with pytest.raises(cb.InputError, match="has no TR"):
        cb.load(scan, events=events)
    cohort = cb.load(scan, events=events, tr=2, lag=0, standardize="block")
    assert cohort.standardized
    assert [(s.label, s.first_frame, s.frames) for s in cohort] == [
        ("A", 0, 5),
        ("A", 10, 5),
        ("b", 15, 5),
    ]
    np.testing.assert_allclose(cohort[1].array, zscore(X[10:15]), atol=1e-6)
    assert "0 frames" in cohort.excluded[0].reason
    assert cb.load(scan, events=events, tr=2, lag=4, standardize="block")[1].first_frame == 12


def test_events_are_inherited_and_the_blocks_of_a_run_stay_together(tmp_path):
    for run in (1, 2):
        table(
            tmp_path / f"out/sub-1/func/sub-1_task-x_run-{run}_ts.tsv",
            noise(20, 5, seed=run),
            NAMES,
        )
    table(tmp_path / "raw/task-x_events.tsv", EVENTS)
    table(tmp_path / "raw/task-y_events.tsv", EVENTS | {"trial_type": "wrong"})
    table(
        tmp_path / "raw/sub-1/func/sub-1_task-x_run-02_events.tsv", EVENTS | {"trial_type": "own"}
    )
    cohort = cb.load(tmp_path / "out", events=tmp_path / "raw", tr=2, lag=0)
    assert cohort.labels == ["A", "A", "b", "own", "own", "own"]
    assert len({scan.run for scan in cohort.split(0.5, by="run")[1]}) == 1


def test_missingness_is_tested_against_the_class():
    arrays = noise(40, 9, 3)
    arrays[:20, :, 0] = 0
    tied, untied = (
        cb.Cohort.from_arrays(arrays, labels) for labels in ("a" * 20 + "b" * 20, "ab" * 20)
    )
    assert cb.inventory(tied)["missingness_by_class_p"] < 1e-6
    assert cb.inventory(untied)["missingness_by_class_p"] == 1
