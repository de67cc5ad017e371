"""Train a prior from scratch on co-activation states, and measure it on held-out people."""

import numpy as np
import torch

import counterbold as cb
from counterbold.priors.schedule import diffuse, sample
from tests.support.models import Coupling


def learning_figures(regions, frames, **options):
    """Pairs of errors: (network, Gaussian) by time, and (student, teacher) by measure."""
    cohort, _ = cb.simulate("none", noise="states", regions=regions, frames=frames)
    train, test = cohort.split()
    explainer = cb.explainer("dreamr", gaussian_start=False, strength=1.0, device="cpu", **options)
    prior = explainer.fit(train, cb.Classifier(Coupling([0, 1]), "ab")).fits[0].method.prior
    start = explainer.settings.delta_t
    step = prior.design.step
    clean = torch.tensor(np.stack([scan.array for scan in test]))
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))

    def teacher(x, t):
        return prior.denoiser(prior.teachers[prior.design.fraction(t)], 1)(x, t)

    def error(denoise, t):
        return float((denoise(diffuse(clean, noise, t), t) - clean).square().mean())

    noisy = diffuse(clean, noise, start)
    fine = sample(teacher, noisy, start, 4)
    coarse = [sample(denoise, noisy, start, step) for denoise in (prior.denoise, teacher)]
    times = range(128, start + 1, 128)
    return {
        "errors": {t: (error(teacher, t), error(prior.gaussian.denoise, t)) for t in times},
        "samples": {
            "distance to fine sampling": [float((x - fine).square().mean()) for x in coarse],
            "distance to real values": [sliced_wasserstein(x, clean) for x in coarse],
        },
    }


def sliced_wasserstein(a, b):
    """Measure the distance between two distributions of frames, along random directions."""
    directions = torch.randn(a.shape[-1], 200, generator=torch.Generator().manual_seed(0))
    directions /= directions.norm(dim=0)
    a, b = ((x.flatten(0, 1) @ directions).sort(0).values for x in (a, b))
    return float((a - b).abs().mean())
