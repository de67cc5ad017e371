"""Smooth 3D maps, in half of which one blob is raised."""

import nibabel as nib
import numpy as np
from scipy.ndimage import gaussian_filter

from counterbold.priors.smoothness import FWHM_PER_SIGMA
from tests.support.files import at, table


def distances(shape, centre, scale=1):
    """Each voxel's distance from a centre, in voxels or in units of `scale`."""
    return np.linalg.norm((np.moveaxis(np.indices(shape), 0, 3) - centre) / scale, axis=3)


def ellipsoid(shape, margin=1):
    """A brain-like mask in the middle of a grid."""
    half = np.array(shape) / 2
    return distances(shape, half - 0.5, half - margin) < 1


def smooth_noise(rng, shape, fwhm):
    """One volume of variance 1. fwhm: in voxels, for all axes or for each."""
    sigma = np.divide(fwhm, FWHM_PER_SIGMA)
    volume = gaussian_filter(rng.standard_normal(shape, np.float32), sigma, mode="wrap")
    return volume / volume.std()


def write(root, people=60, shape=(14, 16, 12), fwhm=2.5, radius=2.5, size=2.5, margin=1):
    """Write `contrasts/` with a map for each person, and `contrasts.tsv`. Return the blob's mask.

    The patients' blob is raised by `size`, and their `score` with it. The grid is MNI's in extent.
    """
    rng = np.random.default_rng(0)
    mask = ellipsoid(shape, margin)
    blob = distances(shape, np.round(np.multiply(shape, (0.4, 0.55, 0.5)))) <= radius
    affine = np.diag([*np.divide((182, 218, 182), shape), 1])
    affine[:3, 3] = -90, -126, -72
    names = [f"sub-{i + 1:03}" for i in range(people)]
    is_patient = np.arange(people) % 2
    for name, amount in zip(names, size * is_patient, strict=True):
        volume = (smooth_noise(rng, shape, fwhm) + amount * blob) * mask
        image = nib.Nifti1Image(volume.astype(np.float32), affine)
        image.to_filename(at(root / f"contrasts/{name}.nii.gz"))
    columns = {"participant_id": names, "group": np.where(is_patient, "patient", "control")}
    score = 20 + 10 * is_patient + rng.standard_normal(people)
    table(root / "contrasts.tsv", columns | {"score": score.round(1)})
    return blob
