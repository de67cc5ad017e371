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
    """The options of DiME. `tau` is that of `ChainSettings`, with another default.

    Attributes:
        lambda_p: The weight of the perceptual distance, between the classifier's hidden features.
        lambda_1: The weight of the L1 distance from the scan.
    """

    tau: int = 60
    lambda_p: float = 30.0
    lambda_1: float = 0.05


class Dime(Chain):
    """Denoise step by step, finishing an unguided sample at each to take the gradient at."""

    Settings = DimeSettings
    description = (
        "DiME (Jeanneret et al., 2022), which adds noise to a scan and removes it with a "
        "diffusion model. Each step is steered towards the target by the model's gradient at a "
        "fully denoised sample"
    )
    strength_grid = tuple(2.0**power for power in range(3, 13))  # the paper's λ_c
    default_strength = 64.0

    def sample(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        settings = self.settings
        times = settings.times
        denoise = self.denoiser(space)
        _, real_hidden = space.model.with_hidden(space.x)
        hidden_power = real_hidden.square().mean(1).clamp(min=1e-12)

        def noise() -> Tensor:
            return noise_like(space.x, generators)

        def loss(logits: Tensor, hidden: Tensor) -> Tensor:
            if logits.shape[1] == 2:
                score = space.model.margin(logits, target)
            else:
                score = log_probability(logits, target)
            distance = (hidden - real_hidden).square().mean(1) / hidden_power
            return settings.lambda_p * distance - strength * score

        z = diffuse(space.start, noise(), times[-1])
        clean = space.start
        for i in range(settings.tau, 0, -1):
            t, u = times[i], times[i - 1]
            gradient = space.gradient(loss, space.constrain(clean), hidden=True) / float(ALPHA[t])
            gradient += settings.lambda_1 * soft_sign(z - space.start)
            z = ancestral_step(z, denoise(z, t), t, u, noise(), -gradient)
            clean = ancestral_sample(denoise, z, times[:i], noise)
        return space.arrays(z)
