"""Small simulated files in the places of the real data that the benchmarks read."""

import nibabel as nib
import numpy as np
from scipy.stats import zscore

import counterbold as cb
from tests.support import workspace
from tests.support.files import at, nifti, noise, table


def write(root):
    """Write a stand-in for every data set under `root`, and return `root`."""
    for write_data_set in (abide, multitask, pain, hcp, haxby, schaefer, graphs, rpn):
        write_data_set(root)
    return root


def abide(root):
    cohort, _ = cb.simulate(people=40, regions=10, frames=32, planted=4, size=1.5)
    for scan in cohort:
        np.savetxt(at(root / f"abide/timeseries/{scan.name}.1D.gz"), scan.array)
    is_case = np.array(cohort.labels) == "case"
    people = {"participant_id": cohort.participants, "site": [*"AABB"] * 10}
    people["age_group"] = np.where(is_case, "adult", "minor")
    people["diagnosis"] = np.where(is_case, "autism", "control")
    table(root / "abide/participants.tsv", people)


def multitask(root):
    """Four blocks of 32 frames. In those of the task, four regions share a signal."""
    in_task = np.arange(140) // 32 % 2
    for person in range(20):
        x = noise(140, 10, seed=person)
        x[:, :4] += 2 * in_task[:, None] * noise(140, 1, seed=100 + person)
        np.savetxt(at(root / f"multitask/SBJ{person:02}.netts.gz"), x.T)
    events = {"onset": 48 * np.arange(4), "duration": 48, "trial_type": ["rest", "math"] * 2}
    table(root / "multitask/events.tsv", events)


def pain(root):
    """Six blocks of six frames. In those of heat, four regions rise."""
    events = {"onset": 12 * np.arange(6), "duration": 12, "trial_type": ["heat", "rating"] * 3}
    in_heat = (np.arange(42) - 2) // 6 % 2 == 0
    for person in range(20):
        x = noise(42, 10, seed=person)
        x[:, :4] += 2 * in_heat[:, None]
        run = f"pain/sub-{person:02}_task-heat"
        table(root / f"{run}_timeseries.tsv", x, [f"region{i}" for i in range(10)])
        table(root / f"{run}_events.tsv", events)


def hcp(root):
    for person in range(12):
        np.save(at(root / f"hcp/rest/sub-{person:02}.npy"), zscore(noise(64, 10, seed=person)))
    workspace.maps(root)
    new_paths = {
        "betas.npy": "hcp/task_betas.npy",
        "betas.tsv": "hcp/task_betas.tsv",
        "Glasser.dlabel.nii": "atlases/glasser/Glasser.dlabel.nii",
        "L.flat.surf.gii": "atlases/fsLR32k/mesh.L.flat.surf.gii",
        "R.flat.surf.gii": "atlases/fsLR32k/mesh.R.flat.surf.gii",
    }
    for name, new_path in new_paths.items():
        (root / name).rename(at(root / new_path))


def haxby(root):
    categories = np.array(["rest", "face", "house"] * 18)
    x = noise(8, 8, 1, len(categories))
    x[:4, :4] += 3 * (categories == "face")
    nifti(root / "haxby/bold.nii.gz", x)
    nifti(root / "haxby/mask.nii.gz", np.ones((8, 8, 1)))
    table(root / "haxby/volumes.tsv", {"category": categories, "run": np.arange(54) // 9})


def schaefer(root):
    folder = root / "atlases/schaefer"
    image = nifti(folder / "Schaefer_FSLMNI152_2mm.nii.gz", workspace.LABELS)
    for space in ("MNI152NLin2009cAsym", "MNI152NLin6Asym"):
        nib.load(image).to_filename(folder / f"atlas-Schaefer4007_space-{space}_res-2_dseg.nii.gz")
    names = {"index": range(1, workspace.REGIONS + 1), "name": workspace.NAMES}
    table(folder / "atlas-Schaefer4007_dseg.tsv", names)


def graphs(root):
    rng = np.random.default_rng(0)
    upper = np.triu(rng.random((20, 8, 8)) < 0.5, 1)
    weight = np.triu(rng.normal(size=(8, 8)), 1)
    scores = (upper * weight).sum((1, 2))
    diagnosis = np.where(scores > np.median(scores), "asd", "td")
    people = {"diagnosis": diagnosis, "participant": np.arange(20)}
    np.savez(at(root / "graphs/autism.npz"), graphs=upper | upper.swapaxes(1, 2), **people)
    np.savez(root / "graphs/rule.npz", weight=weight, bias=-np.median(scores))


def rpn(root):
    correlations = [np.corrcoef(noise(40, 8, seed=person).T) for person in range(20)]
    np.save(at(root / "rpn/edges.npy"), [-r[np.tril_indices(8, -1)] for r in correlations])
    table(root / "rpn/model.tsv", {"edge": [3, 11], "weight": [2.0, -1.0]})
