"""The part of a denoiser that rescales the Gaussian's variances for each scan."""

import math

import numpy as np
import pytest
import torch

import counterbold as cb
from counterbold.networks.spectrum import SpectrumNetwork
from counterbold.priors.gaussian import GaussianPrior, cosine_basis
from counterbold.priors.schedule import diffuse
from tests.support.models import Coupling


@pytest.fixture
def gaussian():
    return GaussianPrior(torch.linalg.qr(torch.randn(4, 4)).Q, 5 * torch.rand(16, 4))


@pytest.mark.parametrize("regions", [1, 2, 7])
@pytest.mark.parametrize("frames", [4, 16, 23])
def test_untrained_it_leaves_the_gaussian_as_it_is(frames, regions):
    gaussian = GaussianPrior(torch.eye(regions), torch.rand(16, regions))
    x, t = torch.randn(2, frames, regions), torch.tensor([128, 384])
    rescaled = gaussian.denoise_rescaled(x, t, 128, SpectrumNetwork())
    torch.testing.assert_close(rescaled, gaussian.denoise(x, t, 128))


@pytest.mark.parametrize(("t", "step"), [(512, 1), (64, 1), (512, 128), (128, 128)])
def test_a_factor_gives_the_denoiser_of_that_gaussian(gaussian, t, step):
    x = torch.randn(2, 16, 4)
    rescaled = gaussian.denoise_rescaled(x, t, step, lambda power, *_: 0 * power + math.log(3))
    exact = GaussianPrior(gaussian.modes, 3 * gaussian.variances).denoise(x, t, step)
    torch.testing.assert_close(rescaled, exact, atol=0.02, rtol=0)


def test_a_mode_without_variance_has_a_finite_gradient():
    gaussian, network = GaussianPrior(torch.eye(3), torch.zeros(8, 3)), SpectrumNetwork()
    gaussian.denoise_rescaled(torch.randn(2, 8, 3), 128, 128, network).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_a_gaussian_start_needs_no_distilling_and_a_plain_network_does(planted):
    train, _, _, classifier = planted
    steps = {}
    for gaussian_start in (True, False):
        options = {"delta_t": 256, "max_steps": 3, "strength": 1.0, "device": "cpu"}
        explainer = cb.explainer("dreamr", gaussian_start=gaussian_start, **options)
        stages = explainer.fit(train, classifier).describe()["training"]
        steps[gaussian_start] = [stage["step"] for stage in stages]
    assert steps[True] == [3] + [0] * 7 and steps[False][-1] == 3


def test_it_learns_which_filter_a_scan_went_through():
    """Half of the scans keep the lowest quarter of the frequencies, and the others all."""
    frames, regions = 32, 12
    coefficients = torch.randn(60, frames, regions)
    coefficients[::2, frames // 4 :] = 0
    series = cosine_basis(frames, torch.device("cpu")).T @ coefficients
    cohort = cb.Cohort.from_arrays(series.numpy(), participants=range(60))
    options = {"fractions": 1, "phases": 0, "backbone": "unet", "max_steps": 150, "strength": 1.0}
    explainer = cb.explainer("dreamr", **options, device="cpu")
    prior = explainer.fit(cohort[:40], cb.Classifier(Coupling([0, 1]), "ab")).fits[0].method.prior
    clean = torch.tensor(np.stack([scan.array for scan in cohort[40::2]]))
    noisy = diffuse(clean, torch.randn(clean.shape), 256)
    error = (prior.denoise(noisy, 256) - clean).square().mean()
    gaussian_error = (prior.gaussian.denoise(noisy, 256) - clean).square().mean()
    assert error < 0.5 * gaussian_error
