"""The files that the manual's examples name, small and simulated."""

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import cifti2
from nilearn import datasets
from nilearn.connectome import ConnectivityMeasure

import counterbold as cb
from tests.support import files
from tests.support.files import nifti, noise, table

REGIONS = 12
VERTICES = 10242  # of a hemisphere of fsaverage5
NAMES = [f"7Networks_LH_{network}_{i}" for network in ("Vis", "Default") for i in range(1, 7)]
LABELS = np.arange(1, REGIONS + 1).repeat(2).reshape(-1, 1, 1) * np.ones((1, 4, 4), int)


def series(root):
    """Write 40 people's time series and their table, and the files of `abide` and `pipelines`."""
    cohort, _ = cb.simulate(people=40, regions=REGIONS, frames=40, planted=4, size=1.5)
    people = pd.DataFrame(
        {"participant_id": cohort.participants, "site": ["A", "A", "B", "B"] * 10}
    )
    people["age"] = [20 + i * 7 % 30 for i in range(len(cohort))]
    people["sex"] = ["FM"[i // 2 % 2] for i in range(len(cohort))]
    people["mean_fd"] = [round(0.1 + 0.01 * (i * 3 % 11), 2) for i in range(len(cohort))]
    people["age_group"] = ["adult" if label == "case" else "minor" for label in cohort.labels]
    table(root / "participants.tsv", people.assign(part=["train"] * 30 + ["test"] * 10))
    for scan in cohort:
        table(root / f"timeseries/{scan.name}.tsv", scan.array, NAMES)
    abide(root / "abide/ABIDE_pcp", cohort)
    pipelines(root, cohort[0].array)
    connectomes(root, cohort)


def connectomes(root, cohort):
    """Write each person's correlations, everyone's tangent vectors, and a table of the regions."""
    for scan in cohort:
        table(root / f"connectomes/{scan.name}.csv", np.corrcoef(scan.array.T), NAMES)
    tangent = ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True)
    np.save(root / "edges.npy", tangent.fit_transform([scan.array for scan in cohort]))
    networks = [name.split("_")[2] for name in NAMES]
    table(root / "regions.tsv", {"name": NAMES, "network": networks})


def abide(root, cohort):
    """Write ABIDE as nilearn's fetcher leaves it, so that the fetcher downloads nothing."""
    raters = ["rater_1", *(f"{kind}_rater_{i}" for kind in ("anat", "func") for i in (2, 3))]
    numbers = 50001 + np.arange(len(cohort))
    people = {"SUB_ID": numbers, "FILE_ID": [f"Pitt_{n:07}" for n in numbers], "SITE_ID": "PITT"}
    people |= {"AGE_AT_SCAN": [30.0 if label == "case" else 9.0 for label in cohort.labels]}
    people |= {"DX_GROUP": 1, "SEX": 1} | {f"qc_{rater}": "OK" for rater in raters}
    table(root / "Phenotypic_V1_0b_preprocessed1.csv", {"": range(len(cohort))} | people)
    header = "\t".join(f"#{i + 1}" for i in range(REGIONS))
    for name, scan in zip(people["FILE_ID"], cohort, strict=True):
        path = files.at(root / f"cpac/filt_noglobal/{name}_rois_cc200.1D")
        np.savetxt(path, scan.array, delimiter="\t", header=header, comments="")


def pipelines(root, x):
    """Write one series, (frames, regions), as XCP-D and fMRIPrep would, with events and atlases."""
    run = "sub-001/func/sub-001_task-rest"
    table(root / f"derivatives/xcp_d/{run}_seg-4S456Parcels_stat-mean_timeseries.tsv", x, NAMES)
    bold = f"derivatives/fmriprep/{run}_space-MNI152NLin2009cAsym_desc-preproc_bold.nii.gz"
    nifti(root / bold, x.T[LABELS - 1], tr=2.0)
    table(root / "events.tsv", {"onset": [0, 30], "duration": 30, "trial_type": ["rest", "task"]})
    for name in ("CC200", "Schaefer400_space-MNI152NLin2009cAsym"):
        nifti(root / f"{name}.nii.gz", LABELS)
        table(root / f"{name}.tsv", {"index": range(1, REGIONS + 1), "name": NAMES})
    for name in ("subcortex", "cerebellum"):
        nifti(root / f"{name}.nii.gz", LABELS * (LABELS < 3))
    table(root / "subcortex.tsv", {"index": [1, 2], "name": ["Thalamus", "Putamen"]})


def maps(root):
    """Write maps of three tasks of ten people, on 20 patches of fsaverage5."""
    tasks = np.arange(60) % 3
    np.save(root / "betas.npy", noise(60, 20) + 4 * np.eye(20)[tasks])
    rows = {"participant_id": np.arange(60) // 6, "task": np.array(["wm", "motor", "story"])[tasks]}
    table(root / "betas.tsv", rows)
    flat = datasets.load_fsaverage()["flat"].parts
    patches = []
    for side, half in (("lh", "left"), ("rh", "right")):
        mesh = flat[half]
        patches.append(1 + mesh.coordinates[:, 0].argsort().argsort() * 10 // VERTICES)
        colours = np.c_[np.arange(1, 12)[:, None] * [1, 2, 3], np.zeros(11, int)]
        names = ["unknown", *(f"{side[0].upper()}_{i}_ROI" for i in range(10))]
        nib.freesurfer.write_annot(root / f"{side}.glasser.annot", patches[-1], colours, names)
        mesh.to_gifti(root / f"{side[0].upper()}.flat.surf.gii")
    left, right = (
        cifti2.BrainModelAxis.from_surface(np.arange(VERTICES), VERTICES, f"Cortex{side}")
        for side in ("Left", "Right")
    )
    legend = {0: "???"} | {i + 1: f"{'LR'[i // 10]}_{i % 10}_ROI" for i in range(20)}
    files.dlabel(
        root / "Glasser.dlabel.nii", np.r_[patches[0], patches[1] + 10], left + right, legend
    )
