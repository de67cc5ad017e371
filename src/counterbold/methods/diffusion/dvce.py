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
    """The options of DVCE, besides those of `ChainSettings`.

    Attributes:
        c_c: The weight of the classifier's normalised gradient, at strength 1.
        c_d: The weight of the normalised gradient of the L1 distance from the scan.
        cone: An angle in degrees. Above 0, a second classifier is trained adversarially, and the
            gradient is turned by this angle towards that classifier's.
    """

    c_c: float = 0.1
    c_d: float = 0.15
    cone: float = 0.0


def cone_projection(g: Tensor, robust: Tensor, degrees: float) -> Tensor:
    """Turn g by that angle towards the robust model's gradient, if they differ by more."""
    u, r = unit(g), unit(robust)
    theta = math.radians(degrees)
    turned = u + math.tan(theta) * unit(r - dot(r, u) * u)
    return torch.where(dot(r, u) < math.cos(theta), turned, u)


class Dvce(Chain):
    """Denoise step by step, pulled towards the target class and back towards the scan."""

    Settings = DvceSettings
    description = (
        "DVCE (Augustin et al., 2022), which adds noise to a scan and removes it with a diffusion "
        "model. Each step is steered by the normalised gradients of the model and of the distance "
        "from the scan"
    )
    strength_grid = tuple(2.0**power for power in range(-3, 6))
    epochs = 100

    @property
    def guidance_noise(self) -> int | None:
        return 0 if self.settings.cone else None

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        settings = self.settings
        denoise = self.denoiser(space, self.prior.denoiser(self.prior.teachers[0], 1))
        score = partial(log_probability, target=target)
        z = diffuse(space.start, noise_like(space.x, generators), settings.times[-1])
        for t, u in pairwise(settings.times[::-1]):
            clean, backpropagate, *_ = torch.func.vjp(lambda noisy, t=t: denoise(noisy, t), z)
            towards = backpropagate(space.gradient(score, clean))[0]
            if self.guidance_classifier:
                robust = backpropagate(self.guidance_classifier.gradient(clean, 0, target))[0]
                towards = cone_projection(towards, robust, settings.cone)
            away = backpropagate(soft_sign(clean - space.start))[0]
            direction = strength * settings.c_c * unit(towards) - settings.c_d * unit(away)
            noise = estimate_noise(z, clean, t)
            guidance = dot(noise, noise).sqrt() * direction
            z = ancestral_step(z, clean, t, u, noise_like(space.x, generators), guidance)
        return space.arrays(z)
