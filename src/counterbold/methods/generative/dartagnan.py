"""D'artagnan (Reynaud et al., 2022): twin branches, factual and counterfactual, on shared noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.methods.base import Generators
from counterbold.methods.generative.base import Draw, GenerativeMethod, NetworkSettings, Recipe
from counterbold.methods.space import EditSpace
from counterbold.networks.autoencoder import STRIDE, Autoencoder
from counterbold.runtime.seeds import noise_like
from counterbold.runtime.trainer import Loss, Trainer

EPOCHS = 50  # of the original, whose ramp of the losses is stretched over any training
VALIDATION_BATCHES = 6


@dataclass(frozen=True)
class DartagnanSettings(NetworkSettings):
    latent: int = 192  # channels, at every fourth frame
    lambda_adv: float = 1.0
    lambda_expert: float = 1.0
    lambda_distance: float = 1.0


def exogenous(noise: Tensor) -> Tensor:
    """U."""
    return 1 + torch.fmod(0.25 * noise, 1)


class Dartagnan(GenerativeMethod):
    Settings = DartagnanSettings
    description = "D'artagnan (Reynaud et al., 2022), a twin network with an adversarial loss"
    recipe = Recipe(epochs=100, rate=1e-4, batch=8, compact_rate=1e-3, betas=(0.5, 0.999))
    learns_the_model = True
    strength_grid = (0.5, 1, 2, 4, 8, 16)

    def build(self) -> dict[str, nn.Module]:
        plan = self.plan
        twin = Autoencoder(
            plan["regions"], plan["width"], self.settings.latent, classes=plan["classes"]
        )
        return {"twin": twin, "critic": self.critic()}

    def branch(self, z: Tensor, label: Tensor, u: Tensor) -> Tensor:
        """G(x, label, U)."""
        twin = self.networks["twin"]
        return twin.decode(twin.encode(z, label) * u, z.shape[1], label)

    def _like_latent(self, z: Tensor) -> Tensor:
        return z.new_empty(len(z), self.settings.latent, math.ceil(z.shape[1] / STRIDE))

    def _twins(self, draw: Draw) -> tuple[EditSpace, Tensor, Tensor, Tensor]:
        """A batch, other classes for it, and its factual and counterfactual branches."""
        (space, label), count = draw(), self.plan["classes"]
        target = (label + torch.randint(1, count, label.shape).to(label)) % count
        u = exogenous(torch.randn(self._like_latent(space.start).shape).to(space.start))
        both = self.branch(
            space.start.repeat(2, 1, 1), torch.cat([label, target]), u.repeat(2, 1, 1)
        )
        factual, fake = (own * space.free for own in both.chunk(2))
        return space, target, factual, fake

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        settings, critic = self.settings, self.networks["critic"]

        def of_critic() -> dict[str, Tensor]:
            critic.requires_grad_(True)
            with torch.no_grad():
                space, _, _, fake = self._twins(draw)
            real, made = self.judged(torch.cat([space.start, fake]))[0].chunk(2)
            return {"critic": (real - 1).abs().mean() + made.abs().mean()}

        def of_twin() -> dict[str, Tensor]:
            critic.requires_grad_(False)
            space, target, factual, fake = self._twins(draw)
            ramp = 1 / (1 + math.exp(3 - EPOCHS * trainer.done))
            expert = space.model.input_loss(
                partial(F.cross_entropy, target=target), space.arrays(fake)
            )
            return {
                "factual": F.l1_loss(factual, space.start),
                "adversarial": ramp * settings.lambda_adv * (self.judged(fake)[0] - 1).abs().mean(),
                "expert": ramp * settings.lambda_expert * expert,
                "distance": ramp * settings.lambda_distance * F.l1_loss(fake, space.start),
            }

        return [of_critic, of_twin]

    def error(self, draw: Draw) -> Callable[[], float]:
        """The expert and distance losses. It soon learns to flip only the training scans."""

        def one() -> float:
            space, target, _, fake = self._twins(draw)
            with torch.autocast(fake.device.type, enabled=False):
                expert = F.cross_entropy(space.model.logits(space.arrays(fake)), target)
            return float(expert + F.l1_loss(fake, space.start))

        return lambda: fmean(one() for _ in range(VALIDATION_BATCHES))

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """The counterfactual branch at strength 1, and the factual one at 0."""
        source = space.model.logits(space.x).argmax(1)
        u = exogenous(noise_like(self._like_latent(space.x), generators))
        factual, counterfactual = (self.branch(space.start, label, u) for label in (source, target))
        return space.arrays(factual.lerp(counterfactual, strength))

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 0.0, generators)
