"""DiME (Jeanneret, Simon and Jurie, 2022): guide each step by the gradient at a full sample."""

from dataclasses import dataclass

from torch import Tensor

from counterbold.methods.base import Generators
from counterbold.methods.diffusion.base import Chain, ChainSettings
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import log_probability, soft_sign
from counterbold.priors.schedule import ALPHA, ancestral_sample, ancestral_step, diffuse
from counterbold.runtime.seeds import noise_like


@dataclass(frozen=True)
class DimeSettings(ChainSettings):
    tau: int = 60
    lambda_p: float = 30.0  # of the perceptual distance
    lambda_1: float = 0.05


class Dime(Chain):
    Settings = DimeSettings
    description = "DiME (Jeanneret et al., 2022), a diffusion guided by gradients at full samples"
    strength_grid = tuple(2.0**power for power in range(3, 13))  # λ_c
    default_strength = 64.0

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        settings, model, x = self.settings, space.model, space.x
        times, denoise, original = settings.times, self.denoiser(space), model.with_hidden(x)[1]

        def loss(logits: Tensor, hidden: Tensor) -> Tensor:
            score = (
                model.margin(logits, target)
                if logits.shape[1] == 2
                else log_probability(logits, target)
            )
            distance = (hidden - original).square().mean(1) / original.square().mean(1).clamp(
                min=1e-12
            )
            return settings.lambda_p * distance - strength * score

        z, clean = diffuse(space.start, noise_like(x, generators), times[-1]), space.start
        for i in range(settings.tau, 0, -1):
            g = space.gradient(loss, space.constrain(clean), hidden=True) / float(ALPHA[times[i]])
            g += settings.lambda_1 * soft_sign(z - space.start)
            z = ancestral_step(
                z, denoise(z, times[i]), times[i], times[i - 1], noise_like(x, generators), -g
            )
            clean = ancestral_sample(denoise, z, times[:i], lambda: noise_like(x, generators))
        return space.arrays(z)
