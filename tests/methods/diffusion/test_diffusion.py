import math

import pytest
import torch

from counterbold.methods.diffusion.dreamr import guidance_scale, guided_sample, nested_estimate
from counterbold.priors.gaussian import GaussianPrior, cosine_basis, resample_variances
from counterbold.priors.schedule import (
    ALPHA,
    SIGMA,
    T,
    ddim_step,
    diffuse,
    distillation_target,
    sample,
)

CPU = torch.device("cpu")


def white_prior(variance, frames=16, regions=4):
    return GaussianPrior(torch.eye(regions), torch.full((frames, regions), variance))


def wobbly(x, t):
    """A denoiser that depends on both arguments, and not linearly."""
    return torch.tanh(x * (1 + torch.as_tensor(t).view(-1, 1, 1) / 300))


def test_schedule_preserves_variance():
    torch.testing.assert_close(ALPHA**2 + SIGMA**2, torch.ones(T + 1, dtype=torch.float64))
    assert (ALPHA[0], SIGMA[0]) == (1, 0)
    assert ALPHA[512] == pytest.approx(math.sqrt(0.5))


@pytest.mark.parametrize("variance", [0.25, 1.0, 4.0])
def test_exact_denoiser_samples_the_right_variance_at_step_one(variance):
    noise = torch.randn(8, 16, 4)
    samples = sample(white_prior(variance).denoise, noise, T, step=1)
    assert samples.var() / noise.var() == pytest.approx(variance, rel=0.01)


@pytest.mark.parametrize("variance", [0.25, 1.0, 4.0])
def test_exact_denoiser_loses_the_closed_form_variance_at_step_128(variance):
    """In the angle ψ = atan(σ / (α√λ)), each DDIM step scales the variance by cos²(Δψ)."""
    angles = torch.atan2(SIGMA[::128], ALPHA[::128] * variance**0.5)
    expected = variance * float(angles.diff().cos().square().prod())
    noise = torch.randn(8, 16, 4)
    samples = sample(white_prior(variance).denoise, noise, T, step=128)
    assert samples.var() / noise.var() == pytest.approx(expected, rel=1e-4)
    assert expected < 0.75 * variance


def test_gaussian_distils_in_closed_form():
    prior = GaussianPrior(torch.linalg.qr(torch.randn(4, 4)).Q, 5 * torch.rand(16, 4))
    x = torch.randn(2, 23, 4)
    distilled = sample(lambda x, t: prior.denoise(x, t, step=128), x, 512, step=128)
    torch.testing.assert_close(distilled, sample(prior.denoise, x, 512, 1), atol=1e-4, rtol=1e-4)


def test_gaussian_denoiser_is_the_posterior_mean():
    modes, variances = torch.linalg.qr(torch.randn(3, 3)).Q, torch.rand(5, 3) + 0.1
    basis = torch.kron(cosine_basis(5, CPU).T.contiguous(), modes.contiguous())
    covariance = basis @ variances.flatten().diag() @ basis.T
    alpha, sigma, x = float(ALPHA[300]), float(SIGMA[300]), torch.randn(1, 5, 3)
    noisy_covariance = alpha**2 * covariance + sigma**2 * torch.eye(15)
    expected = alpha * covariance @ torch.linalg.solve(noisy_covariance, x.flatten())
    torch.testing.assert_close(GaussianPrior(modes, variances).denoise(x, 300).flatten(), expected)


def test_gaussian_fit_recovers_the_variances():
    variances = torch.linspace(2, 0.2, 12)[:, None] * torch.tensor([0.5, 1.0, 3.0])
    modes = torch.linalg.qr(torch.randn(3, 3)).Q
    scans = cosine_basis(12, CPU).T @ (torch.randn(3000, 12, 3) * variances.sqrt()) @ modes.T
    prior = GaussianPrior.fit(list(scans), 12, CPU)
    torch.testing.assert_close(prior.variances, variances, rtol=0.12, atol=0)


def test_variances_follow_frequency_at_other_lengths():
    spectrum = torch.arange(8.0)[:, None]
    assert resample_variances(spectrum, 4).flatten().tolist() == [0, 2, 4, 6]
    assert resample_variances(spectrum, 16).flatten().tolist()[:4] == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("step", [2, 16, 128])
def test_a_student_that_outputs_the_target_lands_on_the_teachers_two_steps(step):
    t = torch.tensor([step, 256, 512, 1024])
    half = step // 2
    x = torch.randn(4, 6, 3, dtype=torch.float64)
    teacher = x
    for now in (t, t - half):
        alpha, sigma = ALPHA[now].view(-1, 1, 1), SIGMA[now].view(-1, 1, 1)
        clean = wobbly(teacher, now)
        teacher = diffuse(clean, (teacher - alpha * clean) / sigma, now - half)
    student = ddim_step(x, distillation_target(wobbly, x, t, step), t, t - step)
    torch.testing.assert_close(student, teacher)


def algorithm_1(denoise, gradient, x, start, strength, step=128, span=256):
    """Line by line, as printed."""
    for fraction in range(math.ceil(start / span), 0, -1):
        top = min(start, fraction * span)
        guidance = gradient(sample(denoise, x, top, step))
        for t in range(top, (fraction - 1) * span, -step):
            clean = denoise(x, t)
            u = t - step
            gamma = strength * SIGMA[t] ** 2 / ALPHA[t] ** 2
            gamma *= ALPHA[u] - ALPHA[t] * SIGMA[u] / SIGMA[t]
            x = ALPHA[u] * clean + SIGMA[u] * (x - ALPHA[t] * clean) / SIGMA[t] + gamma * guidance
    return x


def guided(denoise, gradient, x, start, refresh, strength):
    def guide(x, t, clean):
        return gradient(nested_estimate(denoise, x, t, clean, 128))

    clean = denoise(x, start)
    first_step = x, clean, guide(x, start, clean)
    return guided_sample(denoise, guide, first_step, start, 128, range(0, 1024, refresh), strength)


@pytest.mark.parametrize("start", [128, 384, 512, 896])
def test_guided_sampling_is_algorithm_1(start):
    x = torch.randn(2, 6, 3, dtype=torch.float64)
    ours = guided(wobbly, torch.cos, x, start, 256, 3.0)
    torch.testing.assert_close(ours, algorithm_1(wobbly, torch.cos, x, start, 3.0))


@pytest.mark.parametrize(("refresh", "calls", "gradients"), [(256, 8, 2), (128, 10, 4)])
def test_cost_of_a_counterfactual(refresh, calls, gradients):
    log = []

    def denoise(x, t):
        log.append("denoise")
        return x

    def gradient(x):
        log.append("gradient")
        return x

    guided(denoise, gradient, torch.zeros(1, 2, 2), 512, refresh, 1.0)
    assert (log.count("denoise"), log.count("gradient")) == (calls, gradients)


def test_guidance_scale_at_the_midpoint():
    assert guidance_scale(512, 384) == pytest.approx(math.sqrt(2) * math.sin(math.pi / 16))
