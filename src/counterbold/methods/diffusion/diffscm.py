"""DiffSCM (Sanchez and Tsaftaris, 2022): invert a scan by DDIM, then sample back with guidance."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from counterbold.methods.base import Generators
from counterbold.methods.diffusion.base import Chain, ChainSettings
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import log_probability
from counterbold.priors.schedule import Denoiser, ddim_step, diffuse, estimate_noise, noise_levels


@dataclass(frozen=True)
class DiffscmSettings(ChainSettings):
    """The options of DiffSCM. `steps` and `tau` are those of `ChainSettings`, with other defaults.

    Attributes:
        noisy_classifier: Whether to guide with a second classifier that is trained on noised
            scans, as the original does, in place of the explained one.
    """

    steps: int = 100
    tau: int = 75
    noisy_classifier: bool = False


def _invert(denoise: Denoiser, x: Tensor, times: list[int]) -> Tensor:
    """Run DDIM upward from x. The first step takes its ε from the level that it goes to."""
    z = diffuse(x, torch.zeros_like(x), times[1])
    z = diffuse(x, estimate_noise(z, denoise(z, times[1]), times[1]), times[1])
    for t, u in pairwise(times[1:]):
        z = ddim_step(z, denoise(z, t), t, u)
    return z


class Diffscm(Chain):
    """Turn a scan into noise deterministically, and back under the classifier's guidance."""

    Settings = DiffscmSettings
    description = (
        "DiffSCM (Sanchez and Tsaftaris, 2022), which turns a scan into noise by inverting a "
        "diffusion model, and denoises it again while the model's gradient steers it towards the "
        "target"
    )
    strength_grid = tuple(2.0**power for power in range(-6, 9))  # the paper's s
    rate = 1e-4

    @property
    def guidance_noise(self) -> int | None:
        return self.settings.times[-1] if self.settings.noisy_classifier else None

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        times = self.settings.times
        denoise = self.denoiser(space)
        score = partial(log_probability, target=target)
        z = _invert(denoise, space.start, times)
        for t, u in pairwise(times[::-1]):
            clean = denoise(z, t)
            alpha, sigma = noise_levels(t, z)
            if self.guidance_classifier:
                gradient = self.guidance_classifier.gradient(z, t, target) * space.free
            else:
                gradient = space.gradient(score, clean) / alpha
            # ε − sσ∇ in place of ε moves the clean estimate by sσ²∇ / α.
            z = ddim_step(z, clean + strength * sigma**2 / alpha * gradient, t, u)
        return space.arrays(z)
