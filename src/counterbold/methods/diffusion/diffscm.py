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
    steps: int = 100
    tau: int = 75
    noisy_classifier: bool = False  # guide with a second classifier, as the original does


def latent_of(denoise: Denoiser, x: Tensor, times: list[int]) -> Tensor:
    """DDIM moves upward. The first takes its ε from the level that it goes to."""
    z = diffuse(x, torch.zeros_like(x), times[1])
    z = diffuse(x, estimate_noise(z, denoise(z, times[1]), times[1]), times[1])
    for t, u in pairwise(times[1:]):
        z = ddim_step(z, denoise(z, t), t, u)
    return z


class Diffscm(Chain):
    Settings = DiffscmSettings
    description = "DiffSCM (Sanchez and Tsaftaris, 2022), a DDIM inversion and guided resampling"
    strength_grid = tuple(2.0**power for power in range(-6, 9))  # s
    rate = 1e-4

    @property
    def second_up_to(self) -> int | None:
        return self.settings.times[-1] if self.settings.noisy_classifier else None

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        times = self.settings.times
        denoise, score = self.denoiser(space), partial(log_probability, target=target)
        z = latent_of(denoise, space.start, times)
        for t, u in pairwise(times[::-1]):
            clean, (alpha, sigma) = denoise(z, t), noise_levels(t, z)
            if self.second:
                slope = self.second.gradient(z, t, target) * space.free
            else:
                slope = space.gradient(score, clean) / alpha
            # ε − sσ∇ in place of ε moves the clean estimate by sσ²∇ / α.
            z = ddim_step(z, clean + strength * sigma**2 / alpha * slope, t, u)
        return space.arrays(z)
