"""DVCE (Augustin, Boreiko, Croce and Hein, 2022): normalised guidance through the denoiser."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from counterbold.methods.base import Generators
from counterbold.methods.diffusion.base import Chain, ChainSettings
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import dot, log_probability, soft_sign, unit
from counterbold.priors.schedule import ancestral_step, diffuse, estimate_noise
from counterbold.runtime.seeds import noise_like


@dataclass(frozen=True)
class DvceSettings(ChainSettings):
    c_c: float = 0.1  # of the classifier, at strength 1
    c_d: float = 0.15  # of the distance
    cone: float = 0.0  # θ in degrees; above 0, an adversarially trained classifier is added


def cone_projection(g: Tensor, robust: Tensor, degrees: float) -> Tensor:
    """Turn g by that angle towards the robust model's gradient, if they differ by more."""
    u, r, theta = unit(g), unit(robust), math.radians(degrees)
    turned = u + math.tan(theta) * unit(r - dot(r, u) * u)
    return torch.where(dot(r, u) < math.cos(theta), turned, u)


class Dvce(Chain):
    Settings = DvceSettings
    description = "DVCE (Augustin et al., 2022), a diffusion with normalised guidance"
    strength_grid = tuple(2.0**power for power in range(-3, 6))
    epochs = 100

    @property
    def second_up_to(self) -> int | None:
        return 0 if self.settings.cone else None

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        settings, x = self.settings, space.x
        denoise = self.denoiser(space, self.prior.denoiser(self.prior.teachers[0], 1))
        score = partial(log_probability, target=target)
        z = diffuse(space.start, noise_like(x, generators), settings.times[-1])
        for t, u in pairwise(settings.times[::-1]):
            clean, back, *_ = torch.func.vjp(lambda noisy, t=t: denoise(noisy, t), z)
            towards = back(space.gradient(score, clean))[0]
            if self.second:
                robust = back(self.second.gradient(clean, 0, target))[0]
                towards = cone_projection(towards, robust, settings.cone)
            away, noise = back(soft_sign(clean - space.start))[0], estimate_noise(z, clean, t)
            g = dot(noise, noise).sqrt() * (
                strength * settings.c_c * unit(towards) - settings.c_d * unit(away)
            )
            z = ancestral_step(z, clean, t, u, noise_like(x, generators), g)
        return space.arrays(z)
