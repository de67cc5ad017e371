"""The short cuts of an edit give what the plain formulas do, and no work is done twice."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import counterbold as cb
from counterbold.classifiers.builtin.linear import Features
from counterbold.data.kinds.series import Series
from counterbold.explain.holding import Holding, Restriction
from counterbold.features import connectivity
from counterbold.features.axes import FeatureAxes
from counterbold.methods.anchored.group.sums import Point, WeightedSum
from counterbold.methods.marks import Marks
from counterbold.methods.space import EditSpace
from counterbold.priors.gaussian import FEWEST_FOLDED, _scale_frequencies, cosine_basis


@given(st.integers(0, 1000), st.sampled_from([5, 8, 12]), st.booleans(), st.booleans())
def test_a_weighted_sum_and_its_gradient_are_those_of_the_features(
    seed, frames, has_pattern, has_connections
):
    torch.manual_seed(seed)
    features = Features(FeatureAxes(Series(), 4, 8), ["pattern", "connections"], torch.rand(6, 1))
    weight = torch.randn(2, 8 * 4 + 6, dtype=torch.float64)
    weight[:, :32] *= has_pattern
    weight[:, 32:] *= has_connections
    z = torch.randn(2, frames, 4, dtype=torch.float64) + 1
    z[0, 2], z[1, :, 3] = 0, 0  # a censored frame, and a missing region
    value, gradient = WeightedSum.of(features, weight).at(Point(features, z))
    expected = (features.double()(z.requires_grad_()) * weight).sum(1)
    torch.testing.assert_close(value, expected, atol=1e-5, rtol=1e-5)
    (expected_gradient,) = torch.autograd.grad(expected.sum(), z)
    torch.testing.assert_close(gradient, expected_gradient, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("frames", [FEWEST_FOLDED, FEWEST_FOLDED + 1, FEWEST_FOLDED + 2])
def test_folding_a_series_does_not_change_its_filter(frames):
    torch.manual_seed(0)
    x, gain, basis = (
        torch.randn(2, frames, 3),
        torch.rand(1, frames, 3),
        cosine_basis(frames, "cpu"),
    )
    torch.testing.assert_close(_scale_frequencies(x, gain), basis.T @ (gain * (basis @ x)))


@pytest.mark.parametrize("n_rows", [1, 3, 6, 7])
def test_edges_are_the_same_in_blocks_of_any_size(monkeypatch, n_rows):
    monkeypatch.setattr(connectivity, "LARGEST_BLOCK", 7 * n_rows)
    monkeypatch.setattr(connectivity, "BLOCK_ROWS", n_rows)
    x = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0))
    matrix = connectivity.from_edges(connectivity.edge_products(x), 7)
    torch.testing.assert_close(matrix, x.mT @ x * (1 - torch.eye(7)))


@pytest.fixture(scope="module")
def study():
    cohort, _ = cb.simulate("one_of_three", people=200, regions=24, frames=128)
    train, test = cohort.split()
    return cb.explainer().fit(train, cb.train_classifier(train, "connectivity")), test[:8]


def test_regions_that_are_not_edited_come_back_bit_for_bit(study):
    explainer, scans = study
    changes = np.array([np.abs(e.difference).max(0) for e in explainer.explain(scans)])
    assert (changes == 0).mean() > 0.25
    assert changes[changes > 0].min() > 1e-4


def test_marks_are_linearised_again_only_if_other_entries_are_free(study):
    explainer, scans = study
    method = explainer.fits[0].method
    weights = np.random.default_rng(0).standard_normal((2, 24 * 23 // 2))
    holding = Holding(("site",), [Marks("connections", 24, 128, weights, weights[:0])], [], 1)
    restrict = Restriction(holding)

    def held(chosen, free=None):
        space = EditSpace.of(chosen, method.classifier, method.units, True, free)
        return restrict(space, chosen).held

    first, later = held([scans[0], scans[1]]), held([scans[1]])
    assert later.read is first.read and later.slopes.equal(first.slopes[1:])
    assert held([scans[2]]).read is not first.read
    free = scans[1].valid & (np.arange(24) > 0)
    assert not held([scans[1]], [free]).slopes.view(2, 128, 24)[..., 0].any()
