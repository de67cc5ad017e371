"""DiVE (Rodríguez et al., 2021): optimise several diverse shifts of a β-TCVAE's latent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError
from counterbold.methods.base import Generators
from counterbold.methods.generative.base import (
    Draw,
    GenerativeMethod,
    NetworkSettings,
    Recipe,
    hidden_error,
)
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import log_probability, soft_abs
from counterbold.networks.autoencoder import Autoencoder
from counterbold.runtime.seeds import seeded
from counterbold.runtime.trainer import Loss, Trainer

CYCLES, POSTERIOR_SAMPLES, FISHER_BATCHES = 4, 64, 8
START, RATE, ENOUGH = 0.01, 0.01, 0.9


@dataclass(frozen=True)
class DiveSettings(NetworkSettings):
    latent: int = 128  # channels, at every fourth frame
    beta: float = 0.001
    candidates: int = 8
    steps: int = 20
    lambda_x: float = 10.0
    lambda_z: float = 1.0
    lambda_div: float = 1.0
    fisher: bool = False  # confine each candidate to one cluster of channels


def log_normal(z: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    return -(math.log(2 * math.pi) + log_variance + (z - mean).square() / log_variance.exp()) / 2


def decomposed_kl(z: Tensor, mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """MI, TC and KL_dim in nats, with the batch (samples, channels) as the aggregate posterior."""
    each = log_normal(z[:, None], mean, log_variance)
    own = log_normal(z, mean, log_variance).sum(1)
    joint = each.sum(2).logsumexp(1) - math.log(len(z))
    marginals = (each.logsumexp(1) - math.log(len(z))).sum(1)
    prior = log_normal(z, z.new_zeros(()), z.new_zeros(())).sum(1)
    return (own - joint).mean(), (joint - marginals).mean(), (marginals - prior).mean()


def similarity(shifts: Tensor) -> Tensor:
    """Σ_{i≠j} cos²(δᵢ, δⱼ): (batch, candidates, ...) -> (batch,)."""
    units = F.normalize(shifts.flatten(2), dim=2)
    return 2 * (units @ units.mT).triu(1).square().sum((1, 2))


class Dive(GenerativeMethod):
    Settings = DiveSettings
    description = "DiVE (Rodríguez et al., 2021), diverse shifts in a variational autoencoder"
    recipe = Recipe(epochs=500, rate=4e-4, batch=16, compact_rate=1e-3)
    learns_the_model = True
    strength_grid = tuple(2.0**power for power in range(-1, 8))  # times Adam's rate

    def build(self) -> dict[str, nn.Module]:
        settings = self.settings
        coder = Autoencoder(
            self.plan["regions"], self.plan["width"], settings.latent, variational=True
        )
        coder.register_buffer("masks", torch.ones(settings.candidates, settings.latent, 1))
        return {"coder": coder}

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        def loss() -> dict[str, Tensor]:
            (space, _), coder = draw(), self.networks["coder"]
            mean, log_variance = coder.encode(space.start).chunk(2, 1)
            log_variance = (log_variance - 4).clamp(-12, 4)  # it starts nearly deterministic
            z = mean + (log_variance / 2).exp() * torch.randn(mean.shape).to(mean)
            made = coder.decode(z, space.start.shape[1])
            rows = torch.randperm(len(z) * z.shape[2])[:POSTERIOR_SAMPLES]
            mi, tc, kl = decomposed_kl(
                *(own.mT.flatten(0, 1)[rows] for own in (z, mean, log_variance))
            )
            beta = self.settings.beta * z.shape[2] / made[0].numel()  # per entry, as the errors are
            return {
                "absolute error": ((made - space.start) * space.free).abs().mean(),
                "perceptual error": hidden_error(space, made),
                "MI + TC": beta * (mi + tc),
                "KL": beta * min(1, 2 * (CYCLES * trainer.done % 1)) * kl,
            }

        return [loss]

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        if self.settings.fisher and self.settings.candidates >= self.settings.latent:
            raise InputError("The Fisher variant needs fewer candidates than latent channels.")
        super().fit(train, validation, classifier, trainer)
        if self.settings.fisher:
            with seeded(trainer.hardware.device, trainer.options.seed, "fisher"):
                groups = self._fisher_groups(self._drawing(train, trainer))
            self.networks["coder"].masks.copy_(
                F.one_hot(groups, self.settings.candidates).T[..., None]
            )

    def _fisher_groups(self, draw: Draw) -> Tensor:
        from sklearn.cluster import spectral_clustering

        slopes = []
        for space, _ in (draw() for _ in range(FISHER_BATCHES)):
            with torch.enable_grad():
                z = self._latent(space).requires_grad_()
                shown = self._decoded(space, z)
                drawn = space.model.logits(shown).softmax(1).multinomial(1)[:, 0]
                score = space.model.input_loss(partial(F.cross_entropy, target=drawn), shown)
                slopes.append(torch.autograd.grad(score, z)[0].mT.flatten(0, 1))
        fisher = (torch.cat(slopes).T @ torch.cat(slopes)).cpu().double()
        affinity = ((fisher - fisher.min()) / (fisher.max() - fisher.min())).nan_to_num(1).numpy()
        return torch.tensor(
            spectral_clustering(affinity, n_clusters=self.settings.candidates, random_state=0)
        ).long()

    def _latent(self, space: EditSpace) -> Tensor:
        return self.networks["coder"].encode(space.start).chunk(2, 1)[0]

    def _decoded(self, space: EditSpace, z: Tensor) -> Tensor:
        return space.arrays(self.networks["coder"].decode(z, space.x.shape[1]))

    def candidates(
        self, space: EditSpace, target: Tensor, strength: float, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """For one scan (1, frames, regions): all the counterfactuals, and their shifts."""
        settings, model, masks = self.settings, space.model, self.networks["coder"].masks
        x, goal = space.x, target.repeat(settings.candidates)
        z, copies = self._latent(space), space[torch.zeros_like(goal)]
        delta = (
            (START * torch.randn(len(masks), *z.shape[1:], generator=generator))
            .to(z)
            .requires_grad_()
        )
        # Without a large ε, Adam would blow rounding errors up to whole steps.
        adam, entries = (
            torch.optim.Adam([delta], RATE * strength, eps=1e-6),
            masks.sum() * z.shape[2],
        )
        flipped: list[Tensor] = []

        def surprise(logits: Tensor) -> Tensor:
            flipped.append((logits.argmax(1) == goal).float().mean())
            return -log_probability(logits, goal).mean()

        for _ in range(settings.steps):
            with torch.enable_grad():
                shifts = delta * masks
                shown = self._decoded(copies, z + shifts)
                cost = (
                    settings.lambda_x * soft_abs((shown - x) / space.units.std).mean((1, 2)).sum()
                )
                cost += (
                    settings.lambda_z * soft_abs(shifts).sum()
                    + settings.lambda_div * similarity(shifts[None])[0]
                )
                delta.grad = torch.autograd.grad(
                    model.input_loss(surprise, shown) + cost / entries, delta
                )[0]
            if flipped[-1] >= ENOUGH:
                break
            adam.step()
        return self._decoded(copies, z + delta * masks).detach(), (delta * masks).detach()

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """The closest candidate that flips, or else the one that comes nearest to it."""
        found = []
        for i, generator in enumerate(generators):
            one = slice(i, i + 1)
            made, _ = self.candidates(space[one], target[one], strength, generator)
            margins = self.classifier.margin(
                space[one].model.logits(made), target[one].repeat(len(made))
            )
            distances = ((made - space.x[i]) / space.units.std).square().mean((1, 2))
            best = (
                distances.where(margins > 0, torch.inf).argmin()
                if (margins > 0).any()
                else margins.argmax()
            )
            found.append(made[best])
        return torch.stack(found)

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self._decoded(space, self._latent(space))
