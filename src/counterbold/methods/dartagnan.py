"""D'artagnan (Reynaud et al., 2022): twin branches, factual and counterfactual, on shared noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.methods.networked import Draw, Networked, NetworkSettings, Recipe
from counterbold.networks.autoencoder import STRIDE, Autoencoder
from counterbold.runtime.seeds import noise_like
from counterbold.runtime.trainer import Loss, Trainer

EPOCHS = 50  # of the original, whose ramp of the losses is stretched over any training


@dataclass(frozen=True)
class DartagnanSettings(NetworkSettings):
    latent: int = 192  # channels, at every fourth frame
    lambda_adv: float = 1.0
    lambda_expert: float = 1.0
    lambda_distance: float = 1.0


def exogenous(noise: Tensor) -> Tensor:
    """U."""
    return 1 + torch.fmod(0.25 * noise, 1)


class Dartagnan(Networked):
    Settings = DartagnanSettings
    description = "D'artagnan (Reynaud et al., 2022), a twin network with an adversarial loss"
    recipe = Recipe(epochs=100, rate=1e-4, batch=8, compact_rate=1e-3, betas=(0.5, 0.999))
    learns_the_model = True
    ladder = (0.5, 1, 2, 4, 8, 16)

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

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        settings, count = self.settings, self.plan["classes"]

        def turn(of_critic: bool) -> dict[str, Tensor]:
            scene, label = draw()
            z, target = scene.z, (label + torch.randint(1, count, label.shape).to(label)) % count
            u = exogenous(torch.randn(self._like_latent(z).shape).to(z))
            self.networks["critic"].requires_grad_(of_critic)
            with torch.set_grad_enabled(not of_critic):
                fake = self.branch(z, target, u) * scene.free
            if of_critic:
                real, made = self.judged(torch.cat([z, fake]))[0].chunk(2)
                return {"critic": (real - 1).abs().mean() + made.abs().mean()}
            ramp = 1 / (1 + math.exp(3 - EPOCHS * trainer.done))
            expert = self.classifier.attached(
                partial(F.cross_entropy, target=target), scene.shown(fake)
            )
            return {
                "factual": F.l1_loss(self.branch(z, label, u) * scene.free, z),
                "adversarial": ramp * settings.lambda_adv * (self.judged(fake)[0] - 1).abs().mean(),
                "expert": ramp * settings.lambda_expert * expert,
                "distance": ramp * settings.lambda_distance * F.l1_loss(fake, z),
            }

        return [partial(turn, True), partial(turn, False)]

    def edit(
        self,
        x: Tensor,
        target: Tensor,
        strength: float,
        free: Tensor,
        generators: Sequence[torch.Generator],
    ) -> Tensor:
        """The counterfactual branch at strength 1, and the factual one at 0."""
        scene, source = self.scene(x, free), self.classifier.logits(x).argmax(1)
        u = exogenous(noise_like(self._like_latent(x), generators))
        factual, counterfactual = (self.branch(scene.z, label, u) for label in (source, target))
        return scene.shown(factual.lerp(counterfactual, strength))

    def reconstruct(
        self, x: Tensor, source: Tensor, free: Tensor, generators: Sequence[torch.Generator]
    ) -> Tensor:
        return self.edit(x, source, 0.0, free, generators)
