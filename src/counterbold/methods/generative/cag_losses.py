"""CAG's two losses (Matsui et al., 2022), for every kind of scan.

x is a real scan of class c, and x′ = G(x, t) its counterfactual for the target t. The critic gives
a score of realness D_s and class logits D_c. C is the explained classifier; CE is cross-entropy.
"""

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
    """The weights of the losses' terms, and the form of the cycle loss."""

    penalty: float  # λ_gp
    domain: float  # λ_cls
    cycle: float  # λ_rec
    classifier: float  # λ_C
    identity: bool = False  # a scan whose target is its own class makes no way back
    span: float = 1.0  # a scan's range, as the networks see it; the weights are meant for 1


def critic_loss(
    generator: Generator, critic: Critic, batch: Batch, weights: Weights
) -> dict[str, Tensor]:
    """L_D = D_s(x′) − D_s(x) + λ_gp (‖∇D_s‖ − 1)² + λ_cls CE(D_c(x), c), term by term."""
    critic.requires_grad_(True)
    with torch.no_grad():
        fake = generator(batch.x, batch.targets) * batch.mask
    scores, logits = critic(torch.cat([batch.x, fake]))
    real_scores, fake_scores = scores.chunk(2)
    mixing = shard_noise(lambda n: torch.rand(n, 1, 1, 1), len(fake)).to(fake)
    wasserstein = fake_scores.mean() - real_scores.mean()
    gradient_norms = critic.slope(fake.lerp(batch.x, mixing)).flatten(1).norm(dim=1)
    return {
        "critic: Wasserstein": wasserstein,
        "critic: penalty": weights.penalty * (gradient_norms - 1).square().mean(),
        "critic: class": weights.domain * F.cross_entropy(logits[: len(fake)], batch.classes),
    }


def _identity_errors(x: Tensor, once: Tensor, twice: Tensor) -> Tensor:
    """Replace the cycle's errors where t = c: a pass changes little, and the next does the same.

    The cycle loss would have the second pass undo the first, so that repeated passes swing.
    """
    first_step, second_step = once - x, twice - once
    return first_step.abs() + (second_step - first_step).abs()


def generator_loss(
    generator: Generator, critic: Critic, batch: Batch, weights: Weights
) -> dict[str, Tensor]:
    """L_G = −D_s(x′) + λ_cls CE(D_c(x′), t) + λ_rec |x − G(x′, c)| + λ_C CE(C(x′), t).

    The first and third terms are distances, and are measured in units of a scan's range.
    """
    critic.requires_grad_(False)
    fake = generator(batch.x, batch.targets) * batch.mask
    scores, logits = critic(fake)
    cycled = generator(fake, batch.classes) * batch.mask
    errors = (cycled - batch.x).abs()
    if weights.identity:
        stays_in_class = (batch.targets == batch.classes).view(-1, 1, 1, 1)
        errors = torch.where(stays_in_class, _identity_errors(batch.x, fake, cycled), errors)
    terms = {
        "generator: Wasserstein": -scores.mean() / weights.span,
        "generator: class": weights.domain * F.cross_entropy(logits, batch.targets),
        "generator: cycle": weights.cycle * errors.mean() / weights.span,
    }
    if weights.classifier:
        terms["generator: classifier"] = weights.classifier * batch.classifier_loss(fake)
    return terms
