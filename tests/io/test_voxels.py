"""What voxels hold besides the signal: missing-value codes, and values outside the mask."""

import numpy as np
import pytest

import counterbold as cb
from counterbold.data.brain.anatomy import OUTSIDE_MASK
from counterbold.io.images import dense
from tests.support.files import nifti, noise

LABELS = np.repeat([1, 2, 3, 4], 2)[:, None, None] * np.ones((8, 6, 4), int)


def region_means(tmp_path, x):
    bold, atlas = nifti(tmp_path / "bold.nii", x), nifti(tmp_path / "atlas.nii", LABELS)
    return cb.load(bold, atlas=atlas, standardize=False)[0].array


@pytest.mark.parametrize(("code", "level"), [(-9999, 0), (999, 0), (-99, 800), (99999, 800)])
def test_codes_in_voxels_stay_out_of_a_regions_mean(tmp_path, code, level):
    x = noise(8, 6, 4, 30) + level
    x[0, :3], x[5, 1, 1, 7] = np.nan, np.nan
    expected = np.nanmean(x.reshape(4, -1, 30), axis=1).T
    means = region_means(tmp_path, np.nan_to_num(x, nan=code))
    np.testing.assert_allclose(means, expected, atol=1e-3)


def test_raw_bold_may_reach_the_value_of_a_code(tmp_path):
    x = np.minimum(9800 + 100 * noise(8, 6, 4, 30), 9999).round()
    assert (x == 9999).any()
    np.testing.assert_allclose(region_means(tmp_path, x), x.reshape(4, -1, 30).mean(1).T, rtol=1e-6)


@pytest.mark.parametrize("with_atlas", [False, True])
@pytest.mark.parametrize(("value", "is_noted"), [(0, False), (np.nan, False), (0.5, True)])
def test_values_outside_the_mask_are_noted(tmp_path, monkeypatch, with_atlas, value, is_noted):
    monkeypatch.setattr(dense, "CHUNK", 8 * 6 * 4 * 7)
    inside = np.ones((8, 6, 4), int)
    inside[:, 4:] = 0
    x = noise(8, 6, 4, 30) * inside[..., None]
    x[2, 5, 1, 29] = value
    bold, mask = nifti(tmp_path / "bold.nii", x), nifti(tmp_path / "mask.nii", inside)
    atlas = nifti(tmp_path / "atlas.nii", LABELS) if with_atlas else None
    assert (OUTSIDE_MASK in cb.load(bold, mask=mask, atlas=atlas).notes) == is_noted
