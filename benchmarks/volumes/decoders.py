"""How smooth and how well placed the edits of whole-brain models are, with real maps as noise.

    python -m benchmarks.volumes.decoders FOLDER [SEED ...]

Each of the 30 people of `reappraisal` gives a map and its mirror image, and a ball is raised in one
of the two. Twenty people train and ten are explained. The smoothing's settings were chosen on other
draws. Each model is explained with that smoothing and without.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from nilearn import image
from scipy.ndimage import binary_erosion

import counterbold as cb
from benchmarks.support.timing import DATA, TINY, Verdicts, require_data, sized
from counterbold.priors.smoothness import Smoothness, fwhm_of, neighbour_correlation
from tests.support.files import nifti
from tests.support.whole_brain import maps, models

RADIUS = sized(4, 2)  # of the ball, in voxels
SIZE = 4  # of the effect, in standard deviations of the ball's voxels
NAMES = sized([*models.CLASSIFIERS, "3D network"], ["Decoder"])


def real_images(folder):
    source = DATA / "reappraisal"
    if TINY:
        maps.write(folder, people=12, size=0)
        source = folder / "contrasts"
    return image.concat_imgs(sorted(source.glob("*.nii.gz")))


def plant(images, folder, seed):
    """Write the planted maps. Return them as a cohort, and the ball's mask."""
    rng = np.random.default_rng(seed)
    volumes = np.moveaxis(images.get_fdata(), 3, 0)
    pairs = np.stack([volumes, volumes[:, ::-1]], 1)
    is_covered = (np.isfinite(pairs) & (pairs != 0)).all((0, 1))
    centre = rng.choice(np.argwhere(binary_erosion(is_covered, iterations=RADIUS + 1)))
    ball = (maps.distances(is_covered.shape, centre) <= RADIUS) & is_covered
    rise = SIZE * pairs[:, :, ball].std((0, 1)).mean()
    rows = []
    for person, pair in enumerate(pairs):
        plain, raised = rng.permutation(pair)
        for label, volume in (("plain", plain), ("raised", raised + rise * ball)):
            name = f"sub-{person:02}_run-{len(rows) % 2 + 1}.nii"
            nifti(folder / name, volume, images.affine)
            rows.append({"file": name, "participant_id": f"sub-{person:02}", "label": label})
    return cb.load(folder, pd.DataFrame(rows), "label"), ball


def volumes_of(cohort):
    volumes = np.zeros((len(cohort), *cohort.space.volume_shape), np.float32)
    volumes[:, *cohort.space.voxel.T] = [scan.array for scan in cohort]
    return volumes


def fitted(name, train):
    """Fit a model as its user would, to images and with its own mask and scaling."""
    volumes = volumes_of(train)
    if name in models.CLASSIFIERS:
        images = nib.Nifti1Image(np.moveaxis(volumes, 0, 3), train.space.affine)
        mask = nib.Nifti1Image(volumes.all(0).astype(np.uint8), train.space.affine)
        return cb.Classifier(models.CLASSIFIERS[name](mask=mask).fit(images, train.labels))
    spread = float(volumes.std())
    network = models.trained_network(volumes / spread, np.array(train.labels) == "raised")
    return cb.Classifier(lambda x: network(x / spread), train.classes, input="volume")


def mean_fwhm(arrays, cohort):
    voxels = torch.tensor(cohort.space.voxel)
    return float(fwhm_of(neighbour_correlation(torch.tensor(arrays), voxels)).mean())


def measure(classifier, train, test, ball):
    result = cb.explainer().fit(train, classifier).explain(test)
    in_ball = ball[*test.space.voxel.T]
    edits = np.stack([explanation.difference for explanation in result])
    real = np.stack([scan.array for scan in test if scan.label == "plain"])
    significant = cb.summarize(result).regions.query("measure == 'activation' and significant")
    is_significant = np.isin(test.regions, significant.region)
    return {
        "accuracy": classifier.accuracy(test),
        "flipped": np.mean([explanation.status == "flipped" for explanation in result]),
        "FWHM / data's": mean_fwhm(edits, test) / mean_fwhm(real - real.mean(0), test),
        "edit in ball": np.mean((edits[:, in_ball] ** 2).sum(1) / (edits**2).sum(1)),
        "findings in ball": in_ball[is_significant].mean() if is_significant.any() else np.nan,
        "ball found": is_significant[in_ball].mean(),
    }


def main():
    require_data()
    verdicts = Verdicts()
    folder = Path(sys.argv[1])
    images = real_images(folder)
    rows = []
    for seed in map(int, sys.argv[2:] or (10, 11, 12)):
        cohort, ball = plant(images, folder / f"seed-{seed}", seed)
        train, test = cohort.split(1 / 3, seed)
        for name in NAMES:
            study = fitted(name, train), train, test, ball
            rows.append({"model": name, "smoothed": True} | measure(*study))
            with patch.object(Smoothness, "fit", return_value=None):
                rows.append({"model": name, "smoothed": False} | measure(*study))
    table = pd.DataFrame(rows).groupby(["smoothed", "model"]).mean()
    print(table.round(2).to_string())
    worst = table.loc[True].min()
    verdicts.check("Flipped, worst model", worst["flipped"], at_least=0.95)
    verdicts.check("FWHM of the edits ÷ the data's, worst", worst["FWHM / data's"], at_least=0.8)
    verdicts.exit()


if __name__ == "__main__":
    main()
