"""CheXplain (Atad et al., 2022): shift an encoded scan along one of a StyleGAN's eigenvectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.windows import crop_or_pad, cut_windows, merge_windows
from counterbold.methods.base import Generators
from counterbold.methods.generative.base import (
    Draw,
    GenerativeMethod,
    NetworkSettings,
    Recipe,
    hidden_error,
)
from counterbold.methods.space import EditSpace
from counterbold.networks.stylegan import StyleEncoder, StyleGenerator
from counterbold.runtime.seeds import seeded
from counterbold.runtime.trainer import Loss, Trainer

R1_WEIGHT, R1_EVERY, PATH_WEIGHT, PATH_EVERY, MIXING = 10.0, 16, 2.0, 4, 0.9
SHIFT, SCALES = 5.0, (16, 4, 1)  # d, and the multiples that directions are ranked at


@dataclass(frozen=True)
class ChexplainSettings(NetworkSettings):
    lambda_adv: float = 1.0
    styles: int = 512
    directions: int = 64  # with the original's 20 and 8, no direction led to some classes
    kept: int = 32
    references: int = 48


class Chexplain(GenerativeMethod):
    Settings = ChexplainSettings
    description = "CheXplain (Atad et al., 2022), shifts along a StyleGAN's eigenvectors"
    recipe = Recipe(epochs=200, rate=2e-4, batch=16, compact_rate=1e-3, betas=(0.0, 0.99))
    learns_the_model = True
    strength_grid = tuple(2.0**power for power in range(-1, 8))  # times d

    def build(self) -> dict[str, nn.Module]:
        plan, settings = self.plan, self.settings
        size, depth = (plan["regions"], plan["frames"]), 8 if plan["preset"] == "paper" else 2
        generator = StyleGenerator(*size, plan["classes"], plan["width"], settings.styles, depth)
        generator.register_buffer("path_length", torch.zeros(()))
        generator.register_buffer(
            "ranked", torch.zeros(plan["classes"], settings.kept, settings.styles)
        )
        encoder = StyleEncoder(*size, plan["width"], settings.styles)
        return {"generator": generator, "encoder": encoder, "critic": self.critic()}

    def classes(self, cohort: Cohort) -> Tensor:
        return self.classifier.scores(cohort).argmax(1)

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        return [
            partial(loss, draw, i % every == 0)
            for i in range(R1_EVERY)
            for loss, every in ((self._critic_loss, R1_EVERY), (self._generator_loss, PATH_EVERY))
        ]

    def _realness(self, z: Tensor, label: Tensor) -> Tensor:
        scores, logits = self.judged(z)
        return scores + logits.gather(1, label[:, None])[:, 0]

    def _fakes(self, space: EditSpace, label: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Mixed styles for half a batch; the scans' own styles; and what both generate."""
        generator, count = self.networks["generator"], len(label) // 2
        first, second = generator.mapping(
            torch.randn(2, count, 1, generator.styles).to(space.start)
        )
        layers = len(generator.layers) + 1
        crossing = torch.randint(1, layers, (count, 1)) + layers * (torch.rand(count, 1) > MIXING)
        sampled = first.where((torch.arange(layers) < crossing).to(first.device)[..., None], second)
        own = self.networks["encoder"](space.start)
        styles = torch.cat([own[:, None].expand(-1, layers, -1), sampled])
        return sampled, own, generator(styles, torch.cat([label, label[:count]]))

    def _critic_loss(self, draw: Draw, penalised: bool) -> dict[str, Tensor]:
        space, label = draw()
        self.networks["critic"].requires_grad_(True)
        with torch.no_grad():
            fakes = self._fakes(space, label)[2]
        z = space.start.requires_grad_(penalised)
        real, made = self._realness(z, label), self._realness(fakes, label.repeat(2)[: len(fakes)])
        terms = {"critic": F.softplus(-real).mean() + F.softplus(made).mean()}
        if penalised:
            slope = torch.autograd.grad(real.sum(), z, create_graph=True)[0]
            terms["R1"] = R1_WEIGHT / 2 * R1_EVERY * slope.square().sum((1, 2)).mean()
        return terms

    def _generator_loss(self, draw: Draw, penalised: bool) -> dict[str, Tensor]:
        space, label = draw()
        self.networks["critic"].requires_grad_(False)
        sampled, own, fakes = self._fakes(space, label)
        again = fakes[: len(label)] * space.free
        terms = {
            "adversarial": self.settings.lambda_adv
            * F.softplus(-self._realness(fakes, label.repeat(2)[: len(fakes)])).mean(),
            "absolute error": F.l1_loss(again, space.start),
            "style error": F.l1_loss(self._frozen_encoder(again), own.detach()),
            "perceptual error + KL": hidden_error(space, again, with_kl=True),
        }
        return terms | (
            {"path length": self._path_penalty(sampled[:4], label[:4])} if penalised else {}
        )

    def _frozen_encoder(self, z: Tensor) -> Tensor:
        """Trained on the style error, the encoder would answer it by giving one w to all."""
        encoder = self.networks["encoder"]
        return torch.func.functional_call(encoder, encoder.state_dict(), z)

    def _path_penalty(self, w: Tensor, label: Tensor) -> Tensor:
        generator = self.networks["generator"]
        made = generator(w, label)
        probe = torch.randn(made.shape).to(made) / made[0].numel() ** 0.5
        slope = torch.autograd.grad(made, w, probe, create_graph=True)[0]
        lengths = slope.square().sum(2).mean(1).sqrt()
        generator.path_length.lerp_(lengths.detach().mean().float(), 0.01)
        return PATH_WEIGHT * PATH_EVERY * (lengths - generator.path_length.clone()).square().mean()

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        super().fit(train, validation, classifier, trainer)
        if trainer.options.max_steps != 0:
            with (
                seeded(trainer.hardware.device, trainer.options.seed, "references"),
                torch.no_grad(),
            ):
                self._rank_directions(
                    self._drawing(train, trainer), min(len(train), self.settings.references)
                )

    def _rank_directions(self, draw: Draw, references: int) -> None:
        """For each class, by the gain in its probability among scans of other classes."""
        generator = self.networks["generator"]
        directions = generator.directions(self.settings.directions)
        signed, gains = torch.cat([directions, -directions]), generator.ranked.new_zeros(())
        # A direction that is idle at d may work further out, where the retries go.
        for scale in islice(cycle(SCALES), math.ceil(references / self.recipe.batch)):
            space, label = draw()
            shifts = torch.cat([0 * signed[:1], scale * SHIFT * signed])
            made = (self.shifted(space, label, v.expand(len(label), -1)) for v in shifts)
            p = torch.stack([space.model.logits(own).softmax(1) for own in made])
            gains = gains + ((p[1:] - p[0]) * (1 - F.one_hot(label, p.shape[2]))).sum(1)
        # Where both signs help, a direction only disturbs; it comes after those that point.
        both_help = (gains.view(2, len(directions), -1) > 0).all(0).repeat(2, 1)
        order = gains.masked_fill(both_help, 0).argsort(dim=0, descending=True, stable=True)
        best = signed[order[: self.settings.kept].T]
        generator.ranked[:, : best.shape[1]] = best

    def shifted(self, space: EditSpace, label: Tensor, shift: Tensor) -> Tensor:
        """G(Enc(x) + shift, label), window by window. shift: (batch, styles)."""
        frames, window = space.x.shape[1], self.plan["frames"]
        pieces = cut_windows(crop_or_pad(space.start, max(frames, window)), window)
        each = len(pieces) // len(label)
        w = self.networks["encoder"](pieces) + shift.repeat_interleave(each, 0)
        made = self.networks["generator"](w, label.repeat_interleave(each))
        return space.arrays(merge_windows(made, max(frames, window))[:, :frames])

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """The first of the target's directions that flips; the conditioning label stays."""
        model, x, ranked = space.model, space.x, self.networks["generator"].ranked
        source, found, rows = (
            model.logits(x).argmax(1),
            x.clone(),
            torch.arange(len(x), device=x.device),
        )
        for rank in range(ranked.shape[1]):
            made = self.shifted(
                space[rows], source[rows], strength * SHIFT * ranked[target[rows], rank]
            )
            flips = model.margin(model.for_rows(rows).logits(made), target[rows]) > 0
            kept = flips | (rank == 0)
            found[rows[kept]] = made[kept]
            if not len(rows := rows[~flips]):
                break
        return found

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.shifted(space, source, space.x.new_zeros(len(space), self.settings.styles))
