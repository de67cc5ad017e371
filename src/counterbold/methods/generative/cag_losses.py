"""CAG's two losses (Matsui et al., 2022), for maps and series alike."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.networks.stargan import Critic, Generator
from counterbold.runtime.sharding import shard_noise


@dataclass(frozen=True)
class Batch:
    """Real scans, as the networks take them."""

    x: Tensor  # (batch, channels, height, width)
    mask: Tensor  # like x: the measured entries
    classes: Tensor
    targets: Tensor
    # For generated scans: the explained classifier's cross-entropy with the targets.
    classifier_loss: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Weights:
    penalty: float  # λ_gp
    domain: float  # λ_cls
    cycle: float  # λ_rec
    classifier: float  # λ_C


def critic_loss(
    generator: Generator, critic: Critic, batch: Batch, weights: Weights
) -> dict[str, Tensor]:
    """L_D = −W + λ_gp GP + λ_cls CE(D_c(x), c)."""
    critic.requires_grad_(True)
    with torch.no_grad():
        fake = generator(batch.x, batch.targets) * batch.mask
    scores, logits = critic(torch.cat([batch.x, fake]))
    real_scores, fake_scores = scores.chunk(2)
    between = fake.lerp(batch.x, shard_noise(lambda n: torch.rand(n, 1, 1, 1), len(fake)).to(fake))
    return {
        "critic: Wasserstein": fake_scores.mean() - real_scores.mean(),
        "critic: penalty": weights.penalty
        * (critic.slope(between).flatten(1).norm(dim=1) - 1).square().mean(),
        "critic: class": weights.domain * F.cross_entropy(logits[: len(fake)], batch.classes),
    }


def generator_loss(
    generator: Generator, critic: Critic, batch: Batch, weights: Weights
) -> dict[str, Tensor]:
    """L_G = −D_s(x′) + λ_cls CE(D_c(x′), t) + λ_rec |x − G(x′, c)| + λ_C CE(C(x′), t)."""
    critic.requires_grad_(False)
    fake = generator(batch.x, batch.targets) * batch.mask
    scores, logits = critic(fake)
    back = generator(fake, batch.classes) * batch.mask
    terms = {
        "generator: Wasserstein": -scores.mean(),
        "generator: class": weights.domain * F.cross_entropy(logits, batch.targets),
        "generator: cycle": weights.cycle * F.l1_loss(back, batch.x),
    }
    if weights.classifier:
        terms["generator: classifier"] = weights.classifier * batch.classifier_loss(fake)
    return terms
