"""LatentShift (Cohen et al., 2021): move an autoencoder's latent along one gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from counterbold.methods.base import Generators
from counterbold.methods.generative.base import Draw, GenerativeMethod, NetworkSettings, Recipe
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import log_probability, unit
from counterbold.networks.autoencoder import Autoencoder
from counterbold.runtime.trainer import Loss, Trainer

FIRST_SHIFT, GROWTH, SHIFTS = 0.01, 1.3, 28  # of the latent's own length


@dataclass(frozen=True)
class LatentshiftSettings(NetworkSettings):
    latent: int = 192  # channels, at every fourth frame


class Latentshift(GenerativeMethod):
    Settings = LatentshiftSettings
    description = "LatentShift (Cohen et al., 2021), a gradient step in an autoencoder's latent"
    recipe = Recipe(epochs=100, rate=4e-4, batch=16, compact_rate=1e-3)

    def build(self) -> dict[str, nn.Module]:
        return {
            "coder": Autoencoder(self.plan["regions"], self.plan["width"], self.settings.latent)
        }

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        def loss() -> dict[str, Tensor]:
            miss = self._miss(draw)
            return {"absolute error": miss.abs().mean(), "squared error": miss.square().mean()}

        return [loss]

    def error(self, draw: Draw) -> Callable[[], float]:
        return lambda: float(self._miss(draw).square().mean())

    def _miss(self, draw: Draw) -> Tensor:
        (space, _), coder = draw(), self.networks["coder"]
        return (
            coder.decode(coder.encode(space.start), space.start.shape[1]) - space.start
        ) * space.free

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """The first shift that flips. The strength scales them all."""
        model, coder, x = space.model, self.networks["coder"], space.x
        z, frames = coder.encode(space.start), x.shape[1]
        with torch.enable_grad():
            shown = space.arrays(coder.decode(z.requires_grad_(), frames))
            score = model.input_loss(lambda logits: log_probability(logits, target).sum(), shown)
            slope = torch.autograd.grad(score, z)[0]
        step = unit(slope) * torch.linalg.vector_norm(z, dim=(1, 2), keepdim=True)
        found, rows = shown.detach(), torch.arange(len(x), device=x.device)
        for power in range(SHIFTS if strength else 0):
            shifted = z[rows] + strength * FIRST_SHIFT * GROWTH**power * step[rows]
            found[rows] = space[rows].arrays(coder.decode(shifted, frames))
            logits = model.for_rows(rows).logits(found[rows])
            rows = rows[model.margin(logits, target[rows]) <= 0]
            if not len(rows):
                break
        return found

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 0.0, generators)
