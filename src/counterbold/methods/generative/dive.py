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
    perceptual_error,
)
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import log_probability, soft_abs
from counterbold.networks.autoencoder import Autoencoder
from counterbold.runtime.seeds import seeded
from counterbold.runtime.trainer import Loss, Trainer

CYCLES = 4  # times that the KL term's weight rises from 0 during training
POSTERIOR_SAMPLES = 64  # latent vectors of a batch that estimate the KL terms
FISHER_BATCHES = 8
INITIAL_SHIFT = 0.01  # the standard deviation of a candidate's random start
SEARCH_RATE = 0.01  # Adam's, at strength 1
ENOUGH_FLIPPED = 0.9  # the share of the candidates at which the search stops


@dataclass(frozen=True)
class DiveSettings(NetworkSettings):
    """The options of DiVE, besides those of `NetworkSettings`.

    Attributes:
        latent: The channels that the autoencoder keeps at every fourth frame.
        beta: The weight of the KL terms in training.
        candidates: The shifts that are optimised together for each scan.
        steps: The most steps that Adam takes on them.
        lambda_x: The weight of a candidate's L1 distance from the scan.
        lambda_z: The weight of its shift's L1 norm.
        lambda_div: The weight of the similarity among the shifts.
        fisher: Whether to confine each candidate to one cluster of latent channels, which are
            clustered by their Fisher information.
    """

    latent: int = 128
    beta: float = 0.001
    candidates: int = 8
    steps: int = 20
    lambda_x: float = 10.0
    lambda_z: float = 1.0
    lambda_div: float = 1.0
    fisher: bool = False


def _log_normal(z: Tensor, mean: Tensor, log_variance: Tensor) -> Tensor:
    return -(math.log(2 * math.pi) + log_variance + (z - mean).square() / log_variance.exp()) / 2


def decomposed_kl(z: Tensor, mean: Tensor, log_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split the KL divergence into mutual information, total correlation and the channels' KL.

    All are in nats. The batch, (samples, channels), stands in for the aggregate posterior.
    """
    pairwise = _log_normal(z[:, None], mean, log_variance)
    posterior = _log_normal(z, mean, log_variance).sum(1)
    joint = pairwise.sum(2).logsumexp(1) - math.log(len(z))
    marginals = (pairwise.logsumexp(1) - math.log(len(z))).sum(1)
    prior = _log_normal(z, z.new_zeros(()), z.new_zeros(())).sum(1)
    return (posterior - joint).mean(), (joint - marginals).mean(), (marginals - prior).mean()


def similarity(shifts: Tensor) -> Tensor:
    """Sum cos²(δᵢ, δⱼ) over i ≠ j, from shifts δ (batch, candidates, ...) to (batch,)."""
    units = F.normalize(shifts.flatten(2), dim=2)
    return 2 * (units @ units.mT).triu(1).square().sum((1, 2))


class Dive(GenerativeMethod):
    """Search a variational autoencoder's latent for several different small shifts that flip."""

    Settings = DiveSettings
    description = (
        "DiVE (Rodríguez et al., 2021), which optimises several different shifts of the scan's "
        "code in a variational autoencoder, and keeps the closest one that reaches the target"
    )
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
            space, _ = draw()
            coder = self.networks["coder"]
            mean, log_variance = coder.encode(space.start).chunk(2, 1)
            log_variance = (log_variance - 4).clamp(-12, 4)  # it starts nearly deterministic
            z = mean + (log_variance / 2).exp() * torch.randn(mean.shape).to(mean)
            decoded = coder.decode(z, space.start.shape[1])
            rows = torch.randperm(len(z) * z.shape[2])[:POSTERIOR_SAMPLES]
            samples = (x.mT.flatten(0, 1)[rows] for x in (z, mean, log_variance))
            mi, tc, kl = decomposed_kl(*samples)
            beta = (
                self.settings.beta * z.shape[2] / decoded[0].numel()
            )  # per entry, like the errors
            return {
                "absolute error": ((decoded - space.start) * space.free).abs().mean(),
                "perceptual error": perceptual_error(space, decoded),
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
                groups = self._fisher_groups(self._batches_of(train, trainer))
            masks = F.one_hot(groups, self.settings.candidates).T[..., None]
            self.networks["coder"].masks.copy_(masks)

    def _fisher_groups(self, draw: Draw) -> Tensor:
        """Cluster the latent channels by their Fisher information, giving (channels,)."""
        from sklearn.cluster import spectral_clustering

        gradients = []
        for _ in range(FISHER_BATCHES):
            space, _ = draw()
            with torch.enable_grad():
                z = self._latent(space).requires_grad_()
                arrays = self._decode(space, z)
                drawn = space.model.logits(arrays).softmax(1).multinomial(1)[:, 0]
                score = space.model.input_loss(partial(F.cross_entropy, target=drawn), arrays)
                gradients.append(torch.autograd.grad(score, z)[0].mT.flatten(0, 1))
        fisher = (torch.cat(gradients).T @ torch.cat(gradients)).cpu().double()
        affinity = ((fisher - fisher.min()) / (fisher.max() - fisher.min())).nan_to_num(1).numpy()
        groups = spectral_clustering(affinity, n_clusters=self.settings.candidates, random_state=0)
        return torch.tensor(groups).long()

    def _latent(self, space: EditSpace) -> Tensor:
        return self.networks["coder"].encode(space.start).chunk(2, 1)[0]

    def _decode(self, space: EditSpace, z: Tensor) -> Tensor:
        return space.arrays(self.networks["coder"].decode(z, space.x.shape[1]))

    def candidates(
        self, space: EditSpace, target: Tensor, strength: float, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Optimise the shifts for a space of one scan. Return the arrays and the shifts."""
        settings = self.settings
        masks = self.networks["coder"].masks
        targets = target.repeat(settings.candidates)
        z = self._latent(space)
        copies = space[torch.zeros_like(targets)]
        noise = torch.randn(len(masks), *z.shape[1:], generator=generator)
        delta = (INITIAL_SHIFT * noise).to(z).requires_grad_()
        # Without a large ε, Adam would blow rounding errors up to whole steps.
        adam = torch.optim.Adam([delta], SEARCH_RATE * strength, eps=1e-6)
        entries = masks.sum() * z.shape[2]
        flip_rates: list[Tensor] = []

        def classifier_loss(logits: Tensor) -> Tensor:
            flip_rates.append((logits.argmax(1) == targets).float().mean())
            return -log_probability(logits, targets).mean()

        for _ in range(settings.steps):
            with torch.enable_grad():
                shifts = delta * masks
                arrays = self._decode(copies, z + shifts)
                distance = soft_abs((arrays - space.x) / space.units.std).mean((1, 2)).sum()
                cost = settings.lambda_x * distance
                cost += (
                    settings.lambda_z * soft_abs(shifts).sum()
                    + settings.lambda_div * similarity(shifts[None])[0]
                )
                loss = space.model.input_loss(classifier_loss, arrays) + cost / entries
                delta.grad = torch.autograd.grad(loss, delta)[0]
            if flip_rates[-1] >= ENOUGH_FLIPPED:
                break
            adam.step()
        shifts = (delta * masks).detach()
        return self._decode(copies, z + shifts).detach(), shifts

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Choose the closest candidate that flips, or else the one with the best margin."""
        counterfactuals = []
        for i, generator in enumerate(generators):
            scan = space[i : i + 1]
            scan_target = target[i : i + 1]
            arrays, _ = self.candidates(scan, scan_target, strength, generator)
            margins = scan.model.margin(scan.model.logits(arrays), scan_target.repeat(len(arrays)))
            if (margins > 0).any():
                distances = ((arrays - scan.x) / space.units.std).square().mean((1, 2))
                best = distances.where(margins > 0, torch.inf).argmin()
            else:
                best = margins.argmax()
            counterfactuals.append(arrays[best])
        return torch.stack(counterfactuals)

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self._decode(space, self._latent(space))
