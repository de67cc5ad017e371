"""Store one of everything with the installed release, for all later releases to open.

    python tests/stored/make.py

This writes `format-N-full` beside the script, for the release's format N, and refuses to replace
it. Run it once, when that format is released. `tests/test_released_formats.py` then picks it up.

    python tests/stored/make.py small

This writes the one study `format-N` again, for as long as that format is not released.
"""

import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd
import torch

import counterbold as cb
from counterbold.classifiers.builtin.bolt import RECIPES
from counterbold.methods import METHODS
from counterbold.networks.bolt import BoltShape
from counterbold.store import FORMAT_VERSION

CLASSES = ["control", "case"]
CPU = {"device": "cpu", "precision": "float32"}
STEPS = 20  # enough to move the layers that start at zero, so that every weight counts
EXPLAINED_SCANS = 2

# The name of a saved classifier: its data, and the built-in one.
CLASSIFIERS = {
    "auto": ("series", "auto"),
    "connectivity": ("series", "connectivity"),
    "pattern-series": ("series", "pattern"),
    "pattern-maps": ("maps", "pattern"),
    "bolt": ("series", "bolt"),
    "cnn": ("images", "cnn"),
}

SMALL_OPTIONS = {
    "dreamr": {"strength": 64.0, "fractions": 2, "phases": 6, "gaussian_start": False},
    "dime": {"strength": 64.0, "steps": 20, "tau": 4},
    "diffscm": {"strength": 8.0, "steps": 10, "tau": 6, "noisy_classifier": True},
    "dvce": {"strength": 4.0, "steps": 12, "tau": 5},
    "dive": {"strength": 8.0, "width": 8, "latent": 24, "candidates": 2, "steps": 6},
    "latentshift": {"width": 8, "latent": 24},
    "chexplain": {"width": 8, "styles": 16, "references": 8, "directions": 6, "kept": 3, "tune": 2},
    "dartagnan": {"strength": 2.0, "width": 8, "latent": 24},
    "cag": {"blocks": 0},
}

# The name of a saved explainer: its method, its data and its model.
EXPLAINERS = {method: (method, "series", "connectivity") for method in METHODS} | {
    "anchored-maps": ("anchored", "maps", "pattern-maps"),
    "anchored-images": ("anchored", "images", "cnn"),
    "anchored-black-box": ("anchored", "maps", "black box"),
    "anchored-regressor": ("anchored", "maps", "regressor"),
    "swap-maps": ("swap", "maps", "pattern-maps"),
    "cag-maps": ("cag", "maps", "pattern-maps"),
    "cag-images": ("cag", "images", "cnn"),
}

SERIES = (
    "data/series.npy --participants data/people.csv --label group --layout scans,frames,regions"
)
VOLUMES = "data/volumes.nii --mask data/mask.nii --participants data/people.csv --label group"
CHECKS = "--permutations 19 --controls accuracy,identity --device cpu"
STUDIES = {
    "folds": f"{SERIES} --folds 2",
    "maps": f"{VOLUMES} --kind map",
    "drawn": f"{VOLUMES} --kind map --draw slices --classifier pattern",
    "blocks": "data/runs --events data/events.tsv --tr 2",
}
COMPARISON = f"{SERIES} --method anchored --method swap:scans=1 --classifier connectivity"
COMPARISON += " --folds 1 --attributions gradient --device cpu"


def cohort(root, name):
    """Its scans are stored too, since a later release may simulate others from the same seed."""
    people = pd.read_csv(root / "data/people.csv")
    kind = "series" if name == "series" else "map"
    arrays = np.load(root / f"data/{name}.npy")
    return cb.Cohort.from_arrays(arrays, people.group, people.participant_id, kind=kind)


def model(root, name):
    if name == "black box":
        return cb.Classifier(lambda x: np.asarray(x)[:, :2].sum(1) - 3, CLASSES)
    if name == "regressor":
        return cb.Regressor(lambda x: x[:, :2].sum(1))
    return cb.load_classifier(root / "classifiers" / name, **CPU)


def request(model_name):
    """The arguments of `explain`."""
    return {"target": 3.0, "tolerance": 0.1} if model_name == "regressor" else {}


def without_labels(scans):
    arrays = [scan.array for scan in scans]
    return cb.Cohort.from_arrays(arrays, participants=scans.participants, kind=scans.kind)


def logits(classifier, scans):
    return (
        classifier.logits(torch.tensor(np.stack([scan.array for scan in scans]))).detach().numpy()
    )


def write_data(folder):
    (folder / "runs").mkdir(parents=True)
    rng = np.random.default_rng(0)
    series, truth = cb.simulate(people=30, regions=6, frames=32, planted=3, size=2.0)
    people = pd.DataFrame({"participant_id": series.participants, "group": series.labels})
    people.to_csv(folder / "people.csv", index=False)
    is_case = (people.group == "case").to_numpy()

    arrays = np.stack([scan.array for scan in series])
    arrays[0, 5] = np.nan  # a censored frame
    arrays[1, :, min(set(range(6)) - set(truth.regions))] = 0  # a missing region
    np.save(folder / "series.npy", arrays)

    maps, images = (rng.standard_normal((30, *shape), np.float32) for shape in ([8], [8, 8]))
    maps[is_case, :2] += 3
    maps[0, 7] = np.nan
    images[is_case, 2:5, 2:5] += 3
    np.save(folder / "maps.npy", maps)
    np.save(folder / "images.npy", images)

    volumes, grid = (
        np.moveaxis(images[:, 1:5, 1:7], 0, 2).reshape(4, 3, 2, 30),
        np.diag([3, 3, 3, 1]),
    )
    nib.Nifti1Image(volumes, grid).to_filename(folder / "volumes.nii")
    nib.Nifti1Image(np.ones((4, 3, 2), np.uint8), grid).to_filename(folder / "mask.nii")

    events = {"onset": [0, 40], "duration": 32, "trial_type": ["faces", "houses"]}
    pd.DataFrame(events).to_csv(folder / "events.tsv", sep="\t", index=False)
    for person in range(10):
        run = rng.standard_normal((40, 4))
        run[:20, :2] += 2 * rng.standard_normal((20, 1))
        path = folder / f"runs/sub-{person:02}_timeseries.tsv"
        pd.DataFrame(run, columns=[*"abcd"]).round(2).to_csv(path, sep="\t", index=False)


@contextlib.contextmanager
def narrow_networks():
    """BolT and the denoisers take megabytes at any options, but their records hold their shape."""

    def narrow_shape(width, **fields):
        return BoltShape(16, **fields | {"heads": 2, "head_size": 8})

    recipe = RECIPES["compact"]
    recipe = replace(recipe, shape=replace(recipe.shape, width=16, heads=2, head_size=8))
    denoisers_module = sys.modules[METHODS["dreamr"].__base__.__module__]
    with (
        patch.dict(RECIPES, compact=recipe),
        patch.object(denoisers_module, "BoltShape", narrow_shape),
    ):
        yield


def store_models(root):
    """Returns what the models gave before they were saved."""
    expected = {}
    for name, (data, builtin) in CLASSIFIERS.items():
        scans = cohort(root, data)
        classifier = cb.train_classifier(scans[EXPLAINED_SCANS:], builtin, max_steps=STEPS, **CPU)
        classifier.save(root / "classifiers" / name)
        expected[f"classifiers/{name}"] = logits(classifier, scans)
    for name, (method, data, model_name) in EXPLAINERS.items():
        scans, folder = cohort(root, data), root / "explainers" / name
        if model_name == "regressor":
            scans = without_labels(scans)
        explainer = cb.explainer(method, max_steps=STEPS, **CPU, **SMALL_OPTIONS.get(method, {}))
        explainer.fit(scans[EXPLAINED_SCANS:], model(root, model_name)).save(folder)
        result = explainer.explain(
            scans[:EXPLAINED_SCANS], folder=folder / "counterfactuals", **request(model_name)
        )
        expected[f"explainers/{name}"] = np.stack([e.counterfactual for e in result])
    return expected


def run(command):
    program = [sys.executable, "-c", "from counterbold.cli import main; main()"]
    subprocess.run([*program, *command.split()], check=True)


def store_studies():
    """In the working folder. Returns their counterfactuals."""
    for name, arguments in STUDIES.items():
        run(f"run {arguments} {CHECKS} --out studies/{name}")
    run("analyse studies/drawn --only confusion,class_transfer")
    run(f"compare {COMPARISON} --out comparison")

    expected = {}
    for folder in Path("studies").iterdir():
        expected[folder.as_posix()] = np.stack([e.counterfactual for e in cb.load_result(folder)])
        (folder / "results/tables/regions.tsv").rename(folder.parent / f"{folder.name}-regions.tsv")
        shutil.rmtree(folder / "results")  # large, and made from the rest
        (folder / "report.html").unlink()
    return expected


def remove_traces(root):
    """Of the place where it was made: locks, and the absolute paths of the data."""
    for lock in root.rglob(".lock"):
        lock.unlink()
    for settings in root.glob("studies/*/settings.json"):
        settings.write_text(settings.read_text().replace(f"{root}/", ""))


def store_one_study(folder):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_data(Path("data"))
        run(f"run {SERIES} {CHECKS} --classifier connectivity --out studies/small")
        remove_traces(Path.cwd())
        shutil.rmtree(folder, ignore_errors=True)
        made_from_the_rest = shutil.ignore_patterns("results", "report.html", "metrics.json", ".*")
        shutil.copytree("studies/small", folder, ignore=made_from_the_rest)


def store_everything(root):
    root.mkdir()
    write_data(root / "data")
    with narrow_networks():
        expected = store_models(root)
    with contextlib.chdir(root):
        expected |= store_studies()
    np.savez_compressed(root / "expected.npz", **expected)
    contents = {"classifiers": CLASSIFIERS, "explainers": EXPLAINERS, "comparison": COMPARISON}
    (root / "contents.json").write_text(json.dumps(contents | {"studies": STUDIES}, indent=1))
    remove_traces(root)


if __name__ == "__main__":
    format_folder = Path(__file__).resolve().parent / f"format-{FORMAT_VERSION}"
    if sys.argv[1:] == ["small"]:
        store_one_study(format_folder)
    else:
        store_everything(Path(f"{format_folder}-full"))
