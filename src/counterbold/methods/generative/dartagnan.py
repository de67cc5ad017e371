"""D'artagnan (Reynaud et al., 2022): twin branches, factual and counterfactual, on shared noise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import NamedTuple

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
    """The options of D'artagnan, besides those of `NetworkSettings`.

    Attributes:
        latent: The channels that the twin network keeps at every fourth frame.
        lambda_adv: The weight of the critic's loss on counterfactuals.
        lambda_expert: The weight of the explained classifier's loss on them.
        lambda_distance: The weight of their L1 distance from the scan.
    """

    latent: int = 192
    lambda_adv: float = 1.0
    lambda_expert: float = 1.0
    lambda_distance: float = 1.0


def exogenous(noise: Tensor) -> Tensor:
    """Turn Gaussian noise into U, the factors between 0 and 2 that multiply the latent."""
    return 1 + torch.fmod(0.25 * noise, 1)


class _Twins(NamedTuple):
    """A training batch, another class for each of its scans, and the two branches' outputs."""

    space: EditSpace
    target: Tensor
    factual: Tensor
    counterfactual: Tensor


class Dartagnan(GenerativeMethod):
    """Train one network to return a scan given its class, and a counterfactual given another."""

    Settings = DartagnanSettings
    description = (
        "D'artagnan (Reynaud et al., 2022), an adversarially trained network that generates the "
        "scan twice with the same noise: once given its own class, and once given the target"
    )
    recipe = Recipe(epochs=100, rate=1e-4, batch=8, compact_rate=1e-3, betas=(0.5, 0.999))
    learns_the_model = True
    strength_grid = (0.5, 1, 2, 4, 8, 16)

    def build(self) -> dict[str, nn.Module]:
        plan = self.plan
        twin = Autoencoder(
            plan["regions"], plan["width"], self.settings.latent, classes=plan["classes"]
        )
        return {"twin": twin, "critic": self.build_critic()}

    def _branch(self, z: Tensor, label: Tensor, u: Tensor) -> Tensor:
        """Compute G(z, label, U): encode, multiply the latent by U, and decode."""
        twin = self.networks["twin"]
        return twin.decode(twin.encode(z, label) * u, z.shape[1], label)

    def _like_latent(self, z: Tensor) -> Tensor:
        return z.new_empty(len(z), self.settings.latent, math.ceil(z.shape[1] / STRIDE))

    def _draw_twins(self, draw: Draw) -> _Twins:
        space, label = draw()
        n_classes = self.plan["classes"]
        target = (label + torch.randint(1, n_classes, label.shape).to(label)) % n_classes
        z = space.start
        u = exogenous(torch.randn(self._like_latent(z).shape).to(z))
        both = self._branch(z.repeat(2, 1, 1), torch.cat([label, target]), u.repeat(2, 1, 1))
        factual, counterfactual = both.chunk(2)
        return _Twins(space, target, factual * space.free, counterfactual * space.free)

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        settings = self.settings
        critic = self.networks["critic"]

        def critic_loss() -> dict[str, Tensor]:
            critic.requires_grad_(True)
            with torch.no_grad():
                space, _, _, counterfactual = self._draw_twins(draw)
            scores, _ = self.criticise(torch.cat([space.start, counterfactual]))
            real_scores, fake_scores = scores.chunk(2)
            return {"critic": (real_scores - 1).abs().mean() + fake_scores.abs().mean()}

        def twin_loss() -> dict[str, Tensor]:
            critic.requires_grad_(False)
            space, target, factual, counterfactual = self._draw_twins(draw)
            ramp = 1 / (1 + math.exp(3 - EPOCHS * trainer.done))
            expert = space.model.input_loss(
                partial(F.cross_entropy, target=target), space.arrays(counterfactual)
            )
            scores, _ = self.criticise(counterfactual)
            return {
                "factual": F.l1_loss(factual, space.start),
                "adversarial": ramp * settings.lambda_adv * (scores - 1).abs().mean(),
                "expert": ramp * settings.lambda_expert * expert,
                "distance": ramp
                * settings.lambda_distance
                * F.l1_loss(counterfactual, space.start),
            }

        return [critic_loss, twin_loss]

    def error(self, draw: Draw) -> Callable[[], float]:
        """Use the expert and distance losses, since it soon learns to flip only training scans."""

        def batch_error() -> float:
            space, target, _, counterfactual = self._draw_twins(draw)
            with torch.autocast(counterfactual.device.type, enabled=False):
                expert = F.cross_entropy(space.model.logits(space.arrays(counterfactual)), target)
            return float(expert + F.l1_loss(counterfactual, space.start))

        return lambda: fmean(batch_error() for _ in range(VALIDATION_BATCHES))

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Blend the factual branch, at strength 0, with the counterfactual one, at strength 1."""
        source = space.model.logits(space.x).argmax(1)
        u = exogenous(noise_like(self._like_latent(space.x), generators))
        factual, counterfactual = (
            self._branch(space.start, label, u) for label in (source, target)
        )
        return space.arrays(factual.lerp(counterfactual, strength))

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 0.0, generators)
