"""CAG, the counterfactual activation generator (Matsui et al., 2022): one StarGAN for all classes,
with the explained classifier among its losses."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.kinds.constraints import SameMoments
from counterbold.data.units import Units, unit_range
from counterbold.data.windows import balanced_rows
from counterbold.errors import InputError
from counterbold.methods.base import Generators, Method, classes_of
from counterbold.methods.generative.cag_losses import Batch, Weights, critic_loss, generator_loss
from counterbold.methods.generative.crops import crop_length, crops
from counterbold.methods.space import EditSpace
from counterbold.networks.stargan import Critic, GanShape, Generator
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import shard
from counterbold.runtime.trainer import Stage, Trainer

FRAMES_PER_MAP = 200  # a map's worth in choosing the preset


@dataclass(frozen=True)
class CagSettings:
    """None takes the preset's value."""

    window: int | None = None  # frames of a series' training crops
    lambda_gp: float = 10.0
    lambda_cls: float = 1.0
    lambda_rec: float = 10.0
    lambda_c: float = 1.0
    beta1: float = 0.5
    updates: int | None = None  # of the generator
    critic_steps: int | None = None  # for each of them
    batch: int | None = None
    rate: float | None = None
    blocks: int | None = None
    residual: bool | None = None
    conditional: bool | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            least = {"window": 8, "batch": 2, "updates": 1, "critic_steps": 1}.get(name, 0)
            if value is not None and not least <= value < (1 if name == "beta1" else math.inf):
                raise InputError(f"{name} cannot be {value}.")


PRESETS = {
    "paper": CagSettings(
        updates=2000,
        critic_steps=5,
        batch=16,
        rate=1e-4,
        blocks=6,
        residual=False,
        conditional=False,
    ),
    "compact": CagSettings(
        updates=2000, critic_steps=2, batch=16, rate=3e-4, blocks=2, residual=True, conditional=True
    ),
}
COMPACT_SERIES: dict[str, Any] = {"critic_steps": 1, "batch": 8, "rate": 1e-3}
IMAGE_WIDTHS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    "paper": ((64, 128, 256, 256), (64, 128, 256, 512, 1024)),
    "compact": ((8, 16, 32, 64), (16, 32, 64, 128)),
}


def gan_shape(settings: Any, preset: str, kind: str, size: Sequence[int]) -> GanShape:
    """size: of one map, or the shortest crop of a series."""
    widths, critic = IMAGE_WIDTHS[preset]
    wide = max(256 if preset == "paper" else 64, size[-1] if kind == "series" else 128)
    if kind == "series":
        widths, critic = (wide,) * 3, (wide,) * min(4, int(math.log2(size[0])))
    elif len(size) == 1 or min(size) < 4:
        widths, critic = (wide,), (wide,) * 2
    else:
        critic = critic[: int(math.log2(min(size)))]
    conditional = settings.conditional or kind == "series"  # long windows erase the label planes
    return GanShape(widths, settings.blocks, critic, settings.residual, conditional, kind == "map")


class Cag(Method):
    Settings = CagSettings
    description = (
        "CAG (Matsui et al., 2022), a StarGAN (Choi et al., 2018) trained with the model among its "
        "losses"
    )
    kinds = ("map", "series")
    needs_gradients = True
    learns_the_model = True
    tuned_in_comparisons = True
    parts = 1

    settings: CagSettings
    generator: Generator
    plan: dict[str, Any]  # the data's kind and size, the preset, and the resolved settings
    hardware: Hardware

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        history = trainer.run(self.prepare(train, classifier, trainer))
        self.plan |= {"steps": history.step, "curves": history.mean_curves()}

    def prepare(self, train: Cohort, classifier: Model, trainer: Trainer) -> Stage:
        """Build the networks, and the stage that takes turns between them."""
        self.classifier, self.hardware, self.units = (
            classifier,
            trainer.hardware,
            Units.of(train),
        )
        preset = trainer.preset(train.total_frames or FRAMES_PER_MAP * len(train))
        given = {name: value for name, value in asdict(self.settings).items() if value is not None}
        if (preset, train.kind) == ("compact", "series"):
            given = COMPACT_SERIES | given
        settings: Any = replace(PRESETS[preset], **given)
        size = list(train[0].missing.shape)
        if train.kind == "series":
            settings = replace(settings, window=crop_length(train, settings.window, classifier))
            size = [settings.window, *size]
        self.plan = {
            "preset": preset,
            "kind": train.kind,
            "size": size,
            "settings": asdict(settings),
        }
        self.plan |= {"classes": len(classifier.classes)}
        with seeded(self.hardware.device, trainer.options.seed, "gan"):
            self.generator, critic = self._networks()
        classes = classes_of(train, classifier)
        weights = Weights(
            settings.lambda_gp, settings.lambda_cls, settings.lambda_rec, settings.lambda_c
        )

        def turn(loss: Any) -> dict[str, Tensor]:
            return loss(self.generator, critic, self.batch(train, classes), weights)

        def rate(done: float) -> float:
            return settings.rate * (1 if preset == "paper" else min(1, 2 * (1 - done)))

        turns = [partial(turn, critic_loss)] * settings.critic_steps + [
            partial(turn, generator_loss)
        ]
        # One Adam serves both: it passes over the weights that got no gradient in a turn.
        adam = partial(torch.optim.Adam, betas=(settings.beta1, 0.999), fused=True)
        both = nn.ModuleList([self.generator, critic])
        return Stage(
            "Generator",
            both,
            self._width,
            turns,
            settings.updates * len(turns),
            rate,
            adam,
            math.inf,
        )

    def _networks(self) -> tuple[Generator, Critic]:
        kind, size, classes = self.plan["kind"], self.plan["size"], self.plan["classes"]
        shape = gan_shape(CagSettings(**self.plan["settings"]), self.plan["preset"], kind, size)
        _, channels, height, width = self._channels(torch.empty(0, *size)).shape
        spatial, whole = (height > 1, width > 1), (height, width) if kind == "map" else None
        networks = (
            Generator(channels, classes, spatial, shape),
            Critic(channels, classes, spatial, shape, whole),
        )
        for network in networks:
            network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return networks

    @property
    def _width(self) -> int:
        """Of the matrices that its convolutions amount to."""
        return 9 * self.generator.shape.widths[-1]

    def batch(self, train: Cohort, classes: Tensor) -> Batch:
        """Classes are drawn equally often, and targets are the batch's own, shuffled."""
        settings, device = self.plan["settings"], self.hardware.device
        rows = balanced_rows(classes, settings["batch"])
        scans = [train[i] for i in rows.tolist()]
        if train.kind == "series":
            x = crops(scans, settings["window"]).to(device)
            mask = x != 0
        else:
            x, mask = (
                torch.from_numpy(np.stack(a)).to(device)
                for a in zip(*((s.array, s.valid) for s in scans), strict=True)
            )
        own, targets = classes[rows].to(device), classes[rows[torch.randperm(len(rows))]].to(device)
        x, mask, own, targets, positions = shard(x, mask, own, targets, torch.arange(len(x)))
        model = self.classifier.bind(scans).for_rows(positions)
        low, span = self._scaling(x, mask)

        def classifier_loss(fake: Tensor) -> Tensor:
            shown = (self._like(fake, x) * span + low) * mask
            shown = SameMoments(x, mask).project(shown) if train.standardized else shown
            return model.input_loss(partial(F.cross_entropy, target=targets), shown)

        return Batch(
            self._channels((x - low) / span * mask),
            self._channels(mask),
            own,
            targets,
            classifier_loss,
        )

    def _scaling(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The networks see a map between 0 and 1, and a series in standard units."""
        if self.plan["kind"] == "map":
            return unit_range(x, mask)
        return self.units.to(x)

    def _channels(self, x: Tensor) -> Tensor:
        if self.plan["kind"] == "series":
            return x.mT[:, :, None]
        return (
            x[:, None] if x.ndim == 3 and min(x.shape[1:]) >= 4 else x.flatten(1)[..., None, None]
        )

    def _like(self, y: Tensor, x: Tensor) -> Tensor:
        return y[:, :, 0].mT if self.plan["kind"] == "series" else y.reshape(x.shape)

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """x + strength × (G(x, t) − x)."""
        x = space.x
        mask = space.valid.view_as(x)
        low, span = self._scaling(x, mask)
        fake = self.generator(self._channels((x - low) / span * mask), target)
        return x.lerp(self._like(fake, x) * span + low, strength)

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 1.0, generators)

    def to_record(self) -> store.Record:
        return store.Record(
            self.plan, self.units.tensors() | store.nest("generator", self.generator.state_dict())
        )

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.plan, self.hardware = record.settings, hardware
        self.units = Units.from_tensors(record.tensors)
        with seeded(hardware.device):
            self.generator = self._networks()[0].eval().requires_grad_(False)
        self.generator.load_state_dict(store.unnest("generator", record.tensors))

    def describe(self) -> dict[str, Any]:
        return self.plan["settings"] | {
            name: self.plan[name] for name in ("preset", "steps", "curves")
        }
