"""CheXplain (Atad et al., 2022): shift an encoded scan along one of a StyleGAN's eigenvectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice, product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.windows import crop_or_pad, cut_windows, merge_windows
from counterbold.methods.base import Generators
from counterbold.methods.generative.base import (
    Draw,
    GenerativeMethod,
    NetworkSettings,
    Recipe,
    perceptual_error,
    starting_crops,
)
from counterbold.methods.space import EditSpace
from counterbold.networks.stylegan import (
    Code,
    NoiseEncoder,
    StyleEncoder,
    StyleGenerator,
    start_linear,
)
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.trainer import Loss, Trainer

# StyleGAN2's two penalties: their weights, and the updates from one use to the next.
R1_WEIGHT, R1_EVERY = 10.0, 16
PATH_WEIGHT, PATH_EVERY = 2.0, 4
PATH_CROPS = 4  # of a batch, on which the path length is measured
MIXING = 0.9  # the chance that a sampled scan mixes two styles
SHIFT = 5.0  # d, the length of a shift at strength 1
SCALES = (16, 4, 1)  # the multiples of d at which directions are ranked
NOISE_CHANNELS = 48  # in the compact preset: as many values as LatentShift's code has
LENGTHS = 9  # of shifts that the compact preset tries, from d up
GROWTH = 2**0.5  # from one of those to the next


@dataclass(frozen=True)
class ChexplainSettings(NetworkSettings):
    """The options of CheXplain, besides those of `NetworkSettings`.

    Attributes:
        lambda_adv: The weight of the generator's adversarial loss.
        styles: The length of a style vector.
        directions: The eigenvectors to rank, each with both signs.
        kept: The best directions to keep for each class.
        references: The training scans to rank them on.
        noise_channels: The channels of the generator's noise input, which the encoder estimates.
            With 0, the style alone must describe a scan, as published. By default 0 in the paper
            preset, and otherwise 48.
    """

    lambda_adv: float = 1.0
    styles: int = 512
    directions: int = 64  # with the original's 20 and 8, no direction led to some classes
    kept: int = 32
    references: int = 48
    noise_channels: int | None = None


class _Fakes(NamedTuple):
    """Generated crops: a batch's reconstructions, then half as many from random styles."""

    points: Tensor  # (crops, frames, regions)
    labels: Tensor  # (crops,)
    code: Code  # of the batch
    sampled_styles: Tensor  # (batch / 2, layers, styles)


class Chexplain(GenerativeMethod):
    """Encode a scan as a style, and try directions that all scans share until one flips it."""

    Settings = ChexplainSettings
    description = (
        "CheXplain (Atad et al., 2022), which encodes a scan as the style of a generative "
        "adversarial network (StyleGAN), and shifts that along the first of several ranked "
        "directions that reaches the target"
    )
    recipe = Recipe(
        epochs=200, rate=2e-4, batch=16, compact_rate=2e-4, betas=(0.0, 0.99), compact_updates=300
    )
    learns_the_model = True
    strength_grid = tuple(2.0**power for power in range(-1, 8))  # times d

    def own_sizes(self, preset: str, regions: int) -> dict[str, int]:
        channels = self.settings.noise_channels
        if channels is None:
            channels = 0 if preset == "paper" else NOISE_CHANNELS
        lengths = 1 if preset == "paper" else LENGTHS
        return {"noise_channels": min(channels, regions), "lengths": lengths}

    def build(self) -> dict[str, nn.Module]:
        plan, settings = self.plan, self.settings
        size = (plan["regions"], plan["frames"])
        depth = 8 if plan["preset"] == "paper" else 2  # of the mapping network
        channels = plan["noise_channels"]
        generator = StyleGenerator(
            *size, plan["classes"], plan["width"], settings.styles, depth, channels
        )
        generator.register_buffer("path_length", torch.zeros(()))
        generator.register_buffer(
            "ranked", torch.zeros(plan["classes"], settings.kept, settings.styles)
        )
        encoder: nn.Module
        if channels:
            encoder = NoiseEncoder(plan["regions"], channels, settings.styles)
        else:
            encoder = StyleEncoder(*size, plan["width"], settings.styles)
        return {"generator": generator, "encoder": encoder, "critic": self.build_critic()}

    def initialise(self, draw: Draw) -> None:
        if self.plan["noise_channels"]:
            start_linear(self.networks["generator"], self.networks["encoder"], starting_crops(draw))

    def classes(self, cohort: Cohort) -> Tensor:
        return self.classifier.scores(cohort).argmax(1)

    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        turns: list[Loss] = []
        for update in range(R1_EVERY):
            turns.append(partial(self._critic_loss, draw, update % R1_EVERY == 0))
            turns.append(partial(self._generator_loss, draw, update % PATH_EVERY == 0))
        return turns

    def _realness(self, z: Tensor, label: Tensor) -> Tensor:
        scores, logits = self.criticise(z)
        return scores + logits.gather(1, label[:, None])[:, 0]

    def _generate(self, space: EditSpace, label: Tensor) -> _Fakes:
        generator = self.networks["generator"]
        count = len(label) // 2
        latents = torch.randn(2, count, 1, generator.styles).to(space.start)
        first, second = generator.mapping(latents)
        layers = len(generator.layers) + 1
        crossover = torch.randint(1, layers, (count, 1))
        is_unmixed = torch.rand(count, 1) > MIXING
        takes_first = (torch.arange(layers) < crossover) | is_unmixed
        sampled = first.where(takes_first.to(first.device)[..., None], second)
        code = self.networks["encoder"](space.start)
        styles = torch.cat([code.w[:, None].expand(-1, layers, -1), sampled])
        labels = torch.cat([label, label[:count]])
        # A sampled crop borrows another crop's noise, which is as smooth in time as real noise is.
        noise = None if code.noise is None else torch.cat([code.noise, code.noise[count:].detach()])
        return _Fakes(generator(styles, labels, noise), labels, code, sampled)

    def _critic_loss(self, draw: Draw, with_penalty: bool) -> dict[str, Tensor]:
        space, label = draw()
        self.networks["critic"].requires_grad_(True)
        with torch.no_grad():
            fakes = self._generate(space, label)
        z = space.start.requires_grad_(with_penalty)
        real_scores = self._realness(z, label)
        fake_scores = self._realness(fakes.points, fakes.labels)
        terms = {"critic": F.softplus(-real_scores).mean() + F.softplus(fake_scores).mean()}
        if with_penalty:
            gradient = torch.autograd.grad(real_scores.sum(), z, create_graph=True)[0]
            terms["R1"] = R1_WEIGHT / 2 * R1_EVERY * gradient.square().sum((1, 2)).mean()
        return terms

    def _generator_loss(self, draw: Draw, with_penalty: bool) -> dict[str, Tensor]:
        space, label = draw()
        self.networks["critic"].requires_grad_(False)
        fakes = self._generate(space, label)
        decoded = fakes.points[: len(label)] * space.free
        scores = self._realness(fakes.points, fakes.labels)
        terms = {
            "adversarial": self.settings.lambda_adv * F.softplus(-scores).mean(),
            "absolute error": F.l1_loss(decoded, space.start),
            "style error": F.l1_loss(self._frozen_encoder(decoded), fakes.code.w.detach()),
            "perceptual error + KL": perceptual_error(space, decoded, with_kl=True),
        }
        if with_penalty:
            terms["path length"] = self._path_penalty(fakes)
        return terms

    def _frozen_encoder(self, z: Tensor) -> Tensor:
        """Encode without training the encoder, which would learn to give all scans one style."""
        encoder = self.networks["encoder"]
        return torch.func.functional_call(encoder, encoder.state_dict(), z).w

    def _path_penalty(self, fakes: _Fakes) -> Tensor:
        """Penalise sampled styles at which a step changes the output more or less than usual."""
        generator = self.networks["generator"]
        w = fakes.sampled_styles[:PATH_CROPS]
        noise = None if fakes.code.noise is None else fakes.code.noise[:PATH_CROPS].detach()
        generated = generator(w, fakes.labels[:PATH_CROPS], noise)
        probe = torch.randn(generated.shape).to(generated) / generated[0].numel() ** 0.5
        gradient = torch.autograd.grad(generated, w, probe, create_graph=True)[0]
        lengths = gradient.square().sum(2).mean(1).sqrt()
        generator.path_length.lerp_(lengths.detach().mean().float(), 0.01)
        return PATH_WEIGHT * PATH_EVERY * (lengths - generator.path_length.clone()).square().mean()

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        super().fit(train, validation, classifier, trainer)
        if trainer.options.max_steps == 0:
            return
        references = min(len(train), self.settings.references)
        with seeded(trainer.hardware.device, trainer.options.seed, "references"), torch.no_grad():
            self._rank_directions(self._batches_of(train, trainer), references)

    def _rank_directions(self, draw: Draw, references: int) -> None:
        """Rank directions for each class by how much they raise its probability in other scans."""
        generator = self.networks["generator"]
        directions = generator.directions(self.settings.directions)
        signed = torch.cat([directions, -directions])
        gains = generator.ranked.new_zeros(())
        # A direction that is idle at d may work further out, where the retries go.
        for scale in islice(cycle(SCALES), math.ceil(references / self.recipe.batch)):
            space, label = draw()
            shifts = torch.cat([0 * signed[:1], scale * SHIFT * signed])
            shifted = (self._shift(space, label, v.expand(len(label), -1)) for v in shifts)
            p = torch.stack([space.model.logits(arrays).softmax(1) for arrays in shifted])
            gains = gains + ((p[1:] - p[0]) * (1 - F.one_hot(label, p.shape[2]))).sum(1)
        # A direction that helps with both signs only disturbs the scan, so its gain does not count.
        both_help = (gains.view(2, len(directions), -1) > 0).all(0).repeat(2, 1)
        order = gains.masked_fill(both_help, 0).argsort(dim=0, descending=True, stable=True)
        best = signed[order[: self.settings.kept].T]
        generator.ranked[:, : best.shape[1]] = best

    def _shift(self, space: EditSpace, label: Tensor, shift: Tensor) -> Tensor:
        """Compute G(Enc(x) + shift, label), window by window. shift: (batch, styles)."""
        frames = space.x.shape[1]
        window = self.plan["frames"]
        pieces = cut_windows(crop_or_pad(space.start, max(frames, window)), window)
        per_scan = len(pieces) // len(label)
        code = self.networks["encoder"](pieces)
        w = code.w + shift.repeat_interleave(per_scan, 0)
        generated = self.networks["generator"](w, label.repeat_interleave(per_scan), code.noise)
        return space.arrays(merge_windows(generated, max(frames, window))[:, :frames])

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Take the first of the target's directions that flips, or else the first of all.

        If none does, the compact preset tries them all again with a longer shift. The generator
        stays conditioned on the scan's predicted class.
        """
        model = space.model
        ranked = self.networks["generator"].ranked
        source = model.logits(space.x).argmax(1)
        counterfactuals = space.x.clone()
        rows = torch.arange(len(space), device=space.x.device)  # the scans that have not flipped
        lengths = [strength * SHIFT * GROWTH**power for power in range(self.plan["lengths"])]
        for attempt, (length, rank) in enumerate(product(lengths, range(ranked.shape[1]))):
            shift = length * ranked[target[rows], rank]
            arrays = self._shift(space[rows], source[rows], shift)
            flips = model.margin(model.for_rows(rows).logits(arrays), target[rows]) > 0
            if attempt == 0:
                counterfactuals[rows] = arrays
            else:
                counterfactuals[rows[flips]] = arrays[flips]
            rows = rows[~flips]
            if not len(rows) or not strength:
                break
        return counterfactuals

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self._shift(space, source, space.x.new_zeros(len(space), self.settings.styles))

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        if record.version == 1:  # it has the published form in both presets
            record = replace(record, settings=record.settings | {"noise_channels": 0, "lengths": 1})
        super().restore(record, hardware)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"noise_channels": self.plan["noise_channels"]}
