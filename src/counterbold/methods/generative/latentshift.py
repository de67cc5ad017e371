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

FIRST_SHIFT = 0.01  # as a share of the latent's length
GROWTH = 1.3  # from one shift to the next
SHIFTS = 28


@dataclass(frozen=True)
class LatentshiftSettings(NetworkSettings):
    """The options of LatentShift, besides those of `NetworkSettings`.

    Attributes:
        latent: The channels that the autoencoder keeps at every fourth frame.
    """

    latent: int = 192


class Latentshift(GenerativeMethod):
    """Shift a scan's latent ever further along one gradient, until the decoded scan flips."""

    Settings = LatentshiftSettings
    description = (
        "LatentShift (Cohen et al., 2021), which moves the scan's code in an autoencoder along "
        "the model's gradient until the target is reached"
    )
    recipe = Recipe(epochs=100, rate=4e-4, batch=16, compact_rate=1e-3)

    def build(self) -> dict[str, nn.Module]:
        return {
            "coder": Autoencoder(self.plan["regions"], self.plan["width"], self.settings.latent)
        }

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        def loss() -> dict[str, Tensor]:
            residual = self._residual(draw)
            return {
                "absolute error": residual.abs().mean(),
                "squared error": residual.square().mean(),
            }

        return [loss]

    def error(self, draw: Draw) -> Callable[[], float]:
        return lambda: float(self._residual(draw).square().mean())

    def _residual(self, draw: Draw) -> Tensor:
        space, _ = draw()
        coder = self.networks["coder"]
        decoded = coder.decode(coder.encode(space.start), space.start.shape[1])
        return (decoded - space.start) * space.free

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Return the first shift that flips each scan. The strength scales all the shifts."""
        model = space.model
        coder = self.networks["coder"]
        frames = space.x.shape[1]
        z = coder.encode(space.start)
        with torch.enable_grad():
            reconstruction = space.arrays(coder.decode(z.requires_grad_(), frames))
            score = model.input_loss(
                lambda logits: log_probability(logits, target).sum(), reconstruction
            )
            gradient = torch.autograd.grad(score, z)[0]
        step = unit(gradient) * torch.linalg.vector_norm(z, dim=(1, 2), keepdim=True)
        counterfactuals = reconstruction.detach()
        if not strength:
            return counterfactuals
        rows = torch.arange(len(z), device=z.device)  # the scans that have not flipped
        for power in range(SHIFTS):
            shifted = z[rows] + strength * FIRST_SHIFT * GROWTH**power * step[rows]
            counterfactuals[rows] = space[rows].arrays(coder.decode(shifted, frames))
            logits = model.for_rows(rows).logits(counterfactuals[rows])
            rows = rows[model.margin(logits, target[rows]) <= 0]
            if not len(rows):
                break
        return counterfactuals

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 0.0, generators)
