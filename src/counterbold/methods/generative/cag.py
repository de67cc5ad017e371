"""CAG, the counterfactual activation generator (Matsui et al., 2022).

One StarGAN serves all classes, and the explained classifier is among its losses.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.kinds.base import FEWEST_FRAMES
from counterbold.data.kinds.constraints import SameMoments
from counterbold.data.units import Units
from counterbold.data.windows import balanced_rows
from counterbold.errors import InputError
from counterbold.methods.base import Generators, Method, classes_of
from counterbold.methods.generative.base import learning_rate
from counterbold.methods.generative.cag_layouts import LAYOUTS, Layout
from counterbold.methods.generative.cag_losses import Batch, Weights, critic_loss, generator_loss
from counterbold.methods.space import EditSpace
from counterbold.networks.stargan import Critic, Generator
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import shard
from counterbold.runtime.trainer import Stage, Trainer

LEAST_VALUES = {"window": FEWEST_FRAMES, "batch": 2, "updates": 1, "critic_steps": 1}  # otherwise 0


@dataclass(frozen=True)
class CagSettings:
    """The options of CAG. One that is None takes the preset's value.

    Attributes:
        window: The frames in a training crop of a series.
        lambda_gp: The weight of the critic's gradient penalty.
        lambda_cls: The weight of the class losses that the critic judges.
        lambda_rec: The weight of the cycle loss: going to the target and back restores the scan.
        lambda_c: The weight of the explained classifier's loss.
        beta1: Adam's first decay rate.
        updates: The number of updates of the generator.
        critic_steps: The critic's updates for each of the generator's.
        batch: The scans in a batch.
        rate: Adam's learning rate.
        blocks: The residual blocks in the middle of the generator.
        residual: Whether the generator adds its output to its input.
        conditional: Whether its normalisations depend on the target. For series they always do.
        identity: Whether a scan that is sent to its own class should change little, and alike in
            a second pass. Otherwise the cycle loss has that pass undo the first.
    """

    window: int | None = None
    lambda_gp: float = 10.0
    lambda_cls: float = 1.0
    lambda_rec: float = 10.0
    lambda_c: float = 1.0
    beta1: float = 0.5
    updates: int | None = None
    critic_steps: int | None = None
    batch: int | None = None
    rate: float | None = None
    blocks: int | None = None
    residual: bool | None = None
    conditional: bool | None = None
    identity: bool | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            least = LEAST_VALUES.get(name, 0)
            limit = 1 if name == "beta1" else math.inf
            if value is not None and not least <= value < limit:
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
        identity=False,
    ),
    "compact": CagSettings(
        updates=2000,
        critic_steps=2,
        batch=16,
        rate=3e-4,
        blocks=2,
        residual=True,
        conditional=True,
        identity=True,
    ),
}


class Cag(Method):
    """Train a generator G(x, t) that turns a scan x into one of class t in a single pass."""

    Settings = CagSettings
    description = (
        "CAG (Matsui et al., 2022), a generative adversarial network (StarGAN; Choi et al., 2018) "
        "that learns to turn a scan of any class into one of any other, with the model's answer "
        "among its losses"
    )
    kinds = tuple(LAYOUTS)
    needs_gradients = True
    learns_the_model = True
    tuned_in_comparisons = True
    parts = 1

    settings: CagSettings
    generator: Generator
    layout: Layout
    plan: dict[str, Any]  # the data's kind and size, the preset, and the resolved settings
    hardware: Hardware
    passes = 1  # through the generator in each edit

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        history = trainer.run(self.prepare(train, classifier, trainer))
        self.plan |= {"steps": history.step, "curves": history.mean_curves()}

    def prepare(self, train: Cohort, classifier: Model, trainer: Trainer) -> Stage:
        """Build the networks, and the training stage in which they take turns."""
        self.classifier = classifier
        self.hardware = trainer.hardware
        self.units = Units.of(train)
        self.layout = LAYOUTS[train.kind].for_training(train, self.settings.window, classifier)
        preset = trainer.preset(self.layout.total_frames(train))
        settings = self._resolve_settings(preset)
        self.plan = {
            "preset": preset,
            "kind": train.kind,
            "size": list(self.layout.size),
            "settings": asdict(settings),
            "classes": len(classifier.classes),
        }
        with seeded(self.hardware.device, trainer.options.seed, "gan"):
            self.generator, critic = self._build_networks()
        classes = classes_of(train, classifier)
        weights = Weights(
            penalty=settings.lambda_gp,
            domain=settings.lambda_cls,
            cycle=settings.lambda_rec,
            classifier=settings.lambda_c,
            identity=settings.identity,
            span=self.layout.span,
        )

        def turn(loss: Callable[..., dict[str, Tensor]]) -> dict[str, Tensor]:
            return loss(self.generator, critic, self.batch(train, classes), weights)

        turns = [partial(turn, critic_loss)] * settings.critic_steps
        turns.append(partial(turn, generator_loss))
        return Stage(
            name="Generator",
            model=nn.ModuleList([self.generator, critic]),
            width=9 * self.generator.shape.widths[-1],  # as a matrix, a kernel is 3 × 3 as wide
            loss=turns,
            steps=settings.updates * len(turns),
            rate=partial(learning_rate, settings.rate, preset),
            # One Adam serves both: it passes over the weights that got no gradient in a turn.
            optimizer=partial(torch.optim.Adam, betas=(settings.beta1, 0.999), fused=True),
            clip=math.inf,
        )

    def _resolve_settings(self, preset: str) -> Any:
        """Fill in the options that the user left open."""
        defaults = PRESETS[preset]
        if preset == "compact":
            defaults = replace(defaults, **self.layout.compact_settings)
        chosen = {name: value for name, value in asdict(self.settings).items() if value is not None}
        return replace(defaults, **chosen | self.layout.resolved_settings)

    def _build_networks(self) -> tuple[Generator, Critic]:
        layout = self.layout
        settings = self.plan["settings"]
        classes = self.plan["classes"]
        shape = layout.gan_shape(
            self.plan["preset"], settings["blocks"], settings["residual"], settings["conditional"]
        )
        _, channels, height, width = layout.to_channels(torch.empty(0, *layout.size)).shape
        spatial = (height > 1, width > 1)
        fixed_size = (height, width) if layout.has_fixed_size else None
        generator = Generator(channels, classes, spatial, shape)
        critic = Critic(channels, classes, spatial, shape, fixed_size)
        for network in (generator, critic):
            network.to(self.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return generator, critic

    def batch(self, train: Cohort, classes: Tensor) -> Batch:
        """Draw a batch with equal chances for all classes. Its targets are its classes, shuffled.

        classes: (scans,), of the training scans.
        """
        layout = self.layout
        rows = balanced_rows(classes, self.plan["settings"]["batch"])
        scans = [train[i] for i in rows.tolist()]
        x, mask = layout.stack(scans)
        sources = classes[rows]
        targets = sources[torch.randperm(len(rows))]
        on_device = (tensor.to(self.hardware.device) for tensor in (x, mask, sources, targets))
        x, mask, sources, targets, positions = shard(*on_device, torch.arange(len(x)))
        model = self.classifier.bind(scans).for_rows(positions)
        offset, scale = layout.scaling(x, mask, self.units)

        def classifier_loss(fake: Tensor) -> Tensor:
            arrays = (layout.from_channels(fake) * scale + offset) * mask
            if train.standardized:
                arrays = SameMoments(x, mask).project(arrays)
            return model.input_loss(partial(F.cross_entropy, target=targets), arrays)

        scaled = layout.to_channels((x - offset) / scale * mask)
        return Batch(scaled, layout.to_channels(mask), sources, targets, classifier_loss)

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Return x + strength × (G(x, t) − x)."""
        x = space.x
        mask = space.valid.view_as(x)
        offset, scale = self.layout.scaling(x, mask, self.units)
        for _ in range(self.passes):
            fake = self.generator(self.layout.to_channels((x - offset) / scale * mask), target)
            x = x.lerp(self.layout.from_channels(fake) * scale + offset, strength)
        return x

    def repeated(self, passes: int) -> "Cag":
        # Separate edits would rescale a map each time, and so compound any change in its range.
        twin = copy.copy(self)
        twin.passes = passes
        return twin

    def reconstruct(self, space: EditSpace, source: Tensor, generators: Generators) -> Tensor:
        return self.edit(space, source, 1.0, generators)

    def to_record(self) -> store.Record:
        weights = store.nest("generator", self.generator.state_dict())
        return store.Record(self.plan, self.units.tensors() | weights)

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.plan = record.settings
        self.hardware = hardware
        self.units = Units.from_tensors(record.tensors)
        self.layout = LAYOUTS[self.plan["kind"]](tuple(self.plan["size"]))
        with seeded(hardware.device):
            generator, _ = self._build_networks()
        generator.load_state_dict(store.unnest("generator", record.tensors))
        self.generator = generator.eval().requires_grad_(False)

    def describe(self) -> dict[str, Any]:
        outcome = {name: self.plan[name] for name in ("preset", "steps", "curves")}
        return self.plan["settings"] | outcome
