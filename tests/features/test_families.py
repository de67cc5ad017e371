"""What holds for every family in the table, on every kind of scan that it applies to."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.data.kinds import KINDS
from counterbold.data.windows import nonzero_frames
from counterbold.features import FAMILIES
from counterbold.features.feature_set import FeatureSet
from tests.support.kinds import cohort_of

REGIONS = 6
NETWORKS = ["a", "a", "b", "b", "c", "c"]
CASES = [
    (name, kind)
    for name, family in FAMILIES.items()
    for kind in KINDS
    if family.applies_to(cohort_of(kind, 2, REGIONS).scan_kind)
]
every_family = pytest.mark.parametrize(("name", "kind"), CASES)


def family_for(name, cohort):
    features = FeatureSet.of_scans(cohort, NETWORKS, ())
    return replace(features, block_means=cohort.scan_kind.has_time)[name]


def encoded(cohort):
    z = torch.tensor(np.stack([scan.encoded for scan in cohort]))
    return z, torch.ones(*z.shape[:2], 1)


@every_family
def test_its_row_has_its_name(name, kind):
    assert FAMILIES[name].name == name


@every_family
def test_both_scalings_have_the_same_features_and_order_the_scans_alike(name, kind):
    cohort = cohort_of(kind, 12, REGIONS, standardize=False)
    family = family_for(name, cohort)
    for_models = family(*encoded(cohort)).numpy()
    for_statistics = np.stack([family.measure(scan) for scan in cohort])
    assert for_models.shape == for_statistics.shape
    assert np.corrcoef(for_models[:, -1], for_statistics[:, -1])[0, 1] > 0.9


@every_family
def test_it_has_a_gradient_and_no_scan_affects_another(name, kind):
    cohort = cohort_of(kind, 3, REGIONS, standardize=False)
    z, weights = encoded(cohort)
    features = family_for(name, cohort)(z.requires_grad_(), weights)
    (gradient,) = torch.autograd.grad(features[0].square().sum(), z)
    assert gradient.isfinite().all()
    assert gradient[0].any()
    assert not gradient[1:].any()


@every_family
def test_a_missing_region_is_a_gap_in_its_own_features_only(name, kind):
    whole = cohort_of(kind, 2, REGIONS, standardize=False)
    gapped = cohort_of(kind, 2, REGIONS, standardize=False, missing=[0, 1])
    family = family_for(name, whole)
    before, after = family.measure(whole[0]), family.measure(gapped[0])
    assert np.isnan(family.by_region(after)).tolist() == [True, True] + [False] * 4
    is_known = ~np.isnan(after)
    np.testing.assert_allclose(after[is_known], before[is_known], rtol=1e-4, atol=1e-5)
    assert family(*encoded(gapped)).isfinite().all()


@every_family
def test_censored_frames_leave_every_region_measured(name, kind):
    cohort = cohort_of(kind, 2, REGIONS, standardize=False, censored=[3, 4])
    z, weights = encoded(cohort)
    weights[:, np.flatnonzero(cohort[0].censored)] = 0
    family = family_for(name, cohort)
    assert family(z, weights).isfinite().all()
    assert np.isfinite(family.by_region(family.measure(cohort[0]))).all()


# The pattern is the frames as they are, and relies on a cleaned scan's zeros in its gaps.
@pytest.mark.parametrize(("name", "kind"), [case for case in CASES if case[0] != "pattern"])
def test_the_values_in_censored_frames_do_not_count(name, kind):
    cohort = cohort_of(kind, 2, REGIONS, standardize=False, censored=[3, 4])
    z, weights = encoded(cohort)
    weights[:, np.flatnonzero(cohort[0].censored)] = 0
    family = family_for(name, cohort)
    with_junk = family(z.where(weights > 0, 50.0), weights)
    torch.testing.assert_close(with_junk, family(z, weights), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "kind"), [c for c in CASES if FAMILIES[c[0]].classifier_name()])
def test_its_linear_model_trains_and_is_stored(name, kind, tmp_path):
    model_name = FAMILIES[name].classifier_name()
    cohort = cohort_of(kind, 30, REGIONS, standardize=False)
    classifier = cb.train_classifier(cohort, model_name)
    classifier.save(tmp_path)
    assert torch.equal(cb.load_classifier(tmp_path).scores(cohort), classifier.scores(cohort))


def test_only_a_frame_of_zeros_counts_as_censored():
    frames = torch.tensor([[[0, 0], [0, -1], [2, 0], [1, -1], [torch.nan, 0], [-0.0, 0]]])
    assert nonzero_frames(frames).flatten().tolist() == [False, True, True, True, True, False]


@every_family
@pytest.mark.parametrize("n_edited", [0, 2, REGIONS])
def test_a_change_is_the_difference_of_two_measures(name, kind, n_edited):
    cohort = cohort_of(kind, 2, REGIONS, standardize=False, missing=[1])
    before, other = cohort
    is_edited = np.arange(REGIONS) >= REGIONS - n_edited
    entries = before.kind.entries(is_edited.reshape(before.missing.shape), ~before.censored)
    after = replace(before, source=np.where(entries, other.array, before.array))
    family = family_for(name, cohort)
    expected = family.measure(after) - family.measure(before)
    np.testing.assert_allclose(family.change(before, after), expected, atol=1e-5)
