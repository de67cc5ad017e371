"""Edits of voxels are as smooth as the data."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from nibabel.cifti2 import BrainModelAxis
from scipy.ndimage import gaussian_filter

import counterbold as cb
from counterbold.priors.directions import Directions
from counterbold.priors.smoothness import (
    FWHM_PER_SIGMA,
    Smoothness,
    fwhm_of,
    neighbour_correlation,
)
from tests.support.whole_brain.maps import distances, ellipsoid, smooth_noise

SHAPE, FWHM = (20, 22, 18), 3.0
MASK = ellipsoid(SHAPE)
SPACE = BrainModelAxis.from_mask(MASK, affine=np.eye(4))
BLOB = (distances(SHAPE, (8, 12, 9)) <= 3)[MASK]
VOXELS = torch.tensor(SPACE.voxel)


def cohort_of(fwhm=FWHM, effect=2.5 * BLOB, people=60):
    rng = np.random.default_rng(0)
    labels = np.arange(people) % 2
    arrays = [smooth_noise(rng, SHAPE, fwhm)[MASK] + label * effect for label in labels]
    return replace(cb.Cohort.from_arrays(arrays, labels, range(people), kind="map"), space=SPACE)


def reader_of(voxels, level=2.5):
    """A classifier of the mean of some voxels."""
    return cb.Classifier(lambda x: 4 * x[:, voxels].mean(1) - 2 * level, ["0", "1"])


def smoothness_of(cohort):
    return Directions.fit(cohort, torch.tensor([*map(int, cohort.labels)])).smoothness


def edits(result):
    return torch.tensor(np.stack([explanation.difference for explanation in result]))


@pytest.fixture(scope="module")
def study():
    """A model that reads every third voxel of the blob, as one with strides or a lasso does."""
    train, test = cohort_of().split()
    model = reader_of(np.flatnonzero(BLOB)[::3])
    return cb.explainer().fit(train, model), model, test


def test_the_fwhm_of_each_axis_is_found_despite_offsets_and_the_effect():
    cohort = cohort_of(fwhm=(2, 3, 4), effect=10 * BLOB)
    shifted = cohort.subset(replace(s, source=s.array + i % 7) for i, s in enumerate(cohort))
    np.testing.assert_allclose(smoothness_of(shifted).fwhm, (2, 3, 4), rtol=0.06)


def test_white_noise_is_not_smoothed():
    z = torch.randn(2, 1, len(VOXELS), generator=torch.Generator().manual_seed(0))
    smoothness = smoothness_of(cohort_of(fwhm=0))
    torch.testing.assert_close(smoothness.smooth(z, 0.7), z)


def test_the_kernel_is_scipys_and_symmetric():
    fwhm = torch.tensor([2.0, 3, 4])
    smoothness = Smoothness(VOXELS - VOXELS.amin(0), fwhm)
    a, b = torch.randn(2, len(VOXELS), generator=torch.Generator().manual_seed(0))
    volume = np.zeros(SHAPE)
    volume[MASK] = a
    expected = gaussian_filter(volume, fwhm.numpy() / FWHM_PER_SIGMA, mode="constant")[MASK]
    np.testing.assert_allclose(smoothness.smooth(a, 1), expected, atol=0.01)
    assert torch.isclose(smoothness.smooth(a, 1) @ b, a @ smoothness.smooth(b, 1), 1e-3)


def test_edits_are_smooth_and_in_the_blob_though_the_gradient_is_rough(study):
    explainer, _, test = study
    result = explainer.explain(test)
    assert {explanation.status for explanation in result} == {"flipped"}
    change = edits(result)
    assert FWHM * 0.8 < fwhm_of(neighbour_correlation(change, VOXELS)).mean() < FWHM * 1.5
    assert change[:, BLOB].square().sum() > 0.8 * change.square().sum()


def test_smoothing_does_not_reach_frozen_voxels(study):
    explainer, _, test = study
    frozen = SPACE.voxel[:, 0] < 8
    change = edits(explainer.explain(test, freeze_regions=frozen))
    assert not change[:, frozen].any() and change[:, ~frozen].any()


def test_a_saved_explainer_keeps_its_smoothness(study, tmp_path):
    explainer, model, test = study
    explainer.save(tmp_path)
    loaded = cb.load_explainer(tmp_path, model)
    assert torch.equal(edits(loaded.explain(test)), edits(explainer.explain(test)))


def test_a_difference_in_isolated_voxels_is_not_blurred():
    cohort, truth = cb.simulate("activation", base=cohort_of(effect=0), planted=30, size=2.5)
    train, test = cohort.split()
    result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
    largest = edits(result).abs().mean(0).topk(30).indices
    assert np.isin(largest, truth.regions).mean() > 0.9


def test_maps_without_voxels_have_no_smoothness():
    cohort = cohort_of(people=8)
    vertices = BrainModelAxis.from_surface(np.arange(len(SPACE)), len(SPACE), "CortexLeft")
    assert smoothness_of(replace(cohort, space=None)) is None
    assert smoothness_of(replace(cohort, space=vertices)) is None


def test_a_model_that_standardizes_is_not_explained_by_voxels_that_hardly_vary():
    is_quiet = SPACE.voxel[:, 0] > 12
    spread = np.where(is_quiet, 1e-4, 1).astype(np.float32)
    cohort = cohort_of()
    cohort = cohort.subset(replace(scan, source=scan.array * spread) for scan in cohort)
    train, test = cohort.split()
    x = torch.tensor(np.stack([scan.array for scan in train])).float()
    noise = torch.randn(len(BLOB), generator=torch.Generator().manual_seed(0))
    weight = (torch.tensor(BLOB) + 0.05 * noise) / x.std(0)
    model = cb.Classifier(lambda maps: (maps - x.mean(0)) @ weight / 20, ["0", "1"])
    result = cb.explainer().fit(train, model).explain(test)
    change = edits(result)
    assert {explanation.status for explanation in result} == {"flipped"}
    assert change[:, is_quiet].abs().max() < 1e-4
    assert change[:, BLOB].square().sum() > 0.8 * change.square().sum()
