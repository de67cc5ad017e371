"""What the autoencoder and adversarial methods share: batches of crops, presets and storage."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.data.windows import balanced_rows
from counterbold.errors import InputError
from counterbold.methods.base import Method, classes_of
from counterbold.methods.generative.crops import crop_length, crops
from counterbold.methods.space import EditSpace
from counterbold.networks.autoencoder import Autoencoder
from counterbold.networks.stargan import Critic, GanShape
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.trainer import Loss, Stage, Trainer

STARTING_BATCHES = 32  # to fit a linear start to
PERCEPTUAL_SCANS = 4  # of a batch; asking the classifier costs more than the rest of a step
COUNTS = ("width", "latent", "candidates", "steps", "styles", "directions", "weights", "references")
LEAST_VALUES = dict.fromkeys(COUNTS, 1) | {"window": 8}  # of the settings; otherwise 0
Draw = Callable[[], tuple[EditSpace, Tensor]]  # a random batch of crops, and their classes


@dataclass(frozen=True)
class NetworkSettings:
    """The options that every autoencoder and GAN here has. None leaves the choice to the preset.

    Attributes:
        window: The frames in a training crop.
        width: The channels in the hidden layers.
        rate: Adam's learning rate.
    """

    window: int | None = None
    width: int | None = None
    rate: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not LEAST_VALUES.get(name, 0) <= value < math.inf:
                raise InputError(f"{name} cannot be {value}.")


@dataclass(frozen=True)
class Recipe:
    """How a method is trained. `epochs`, `rate` and `batch` are those of the DreaMR paper."""

    epochs: int
    rate: float
    batch: int
    compact_rate: float
    betas: tuple[float, float] = (0.9, 0.999)  # Adam's
    compact_updates: int = 4000


def learning_rate(peak: float, preset: str, done: float) -> float:
    """Keep the paper preset's rate constant; let the compact one fall to 0 in the second half."""
    if preset == "paper":
        return peak
    return peak * min(1, 2 * (1 - done))


def starting_crops(draw: Draw) -> Tensor:
    """Draw enough crops (crops, frames, regions) to fit a linear start to."""
    batches = [draw() for _ in range(STARTING_BATCHES)]
    return torch.cat([space.start for space, _ in batches])


def perceptual_error(space: EditSpace, decoded: Tensor, with_kl: bool = False) -> Tensor:
    """Compare the classifier's hidden features of decoded points with those of the scans, by L1.

    The error is relative to the features' size. with_kl: add the KL divergence of its outputs.
    """
    rows = torch.arange(min(PERCEPTUAL_SCANS, len(decoded)), device=decoded.device)
    space = space[rows]
    real_logits, real_hidden = space.model.with_hidden(space.x)

    def loss(logits: Tensor, hidden: Tensor) -> Tensor:
        error = F.l1_loss(hidden, real_hidden) / real_hidden.abs().mean().clamp(min=1e-12)
        if not with_kl:
            return error
        kl = F.kl_div(logits.log_softmax(1), real_logits.softmax(1), reduction="batchmean")
        return error + kl

    return space.model.input_loss(loss, space.arrays(decoded[rows]), hidden=True)


class GenerativeMethod(Method):
    """A method that trains networks on crops of series. Write `build`, `losses` and `edit`."""

    kinds = ("series",)
    needs_gradients = True
    parts = 1
    recipe: ClassVar[Recipe]

    networks: Any  # a ModuleDict; all but its "critic" is stored
    plan: dict[str, Any]  # the data's size, the preset, and how the training went

    @abstractmethod
    def build(self) -> dict[str, nn.Module]:
        """Make the untrained networks, by name, at the sizes in `plan`."""

    @abstractmethod
    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        """List the losses, which take one training step each in turn."""

    def own_sizes(self, preset: str, regions: int) -> dict[str, int]:
        """Give any further sizes that `build` needs in `plan`."""
        return {}

    def initialise(self, draw: Draw) -> None:
        """Fit what needs no optimiser: an autoencoder's linear start, in the compact preset."""
        for network in self.networks.values():
            if isinstance(network, Autoencoder) and self.plan["preset"] != "paper":
                network.start_from(starting_crops(draw))

    def classes(self, cohort: Cohort) -> Tensor:
        """Give the classes (scans,) that the networks are conditioned on."""
        return classes_of(cohort, self.classifier)

    def error(self, draw: Draw) -> Callable[[], float] | None:
        """Give the validation error that picks the best weights, or None to keep the last."""
        return None

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        self.units = Units.of(train)
        preset = trainer.preset(train.total_frames)
        recipe = self.recipe
        if preset == "paper":
            width = max(512, len(train.regions))
            peak_rate = recipe.rate
            updates = recipe.epochs * math.ceil(len(train) / recipe.batch)
        else:
            width = 128
            peak_rate = recipe.compact_rate
            updates = recipe.compact_updates
        self.plan = {
            "preset": preset,
            "regions": len(train.regions),
            "classes": len(classifier.classes),
            "frames": crop_length(train, self.settings.window, classifier),
            "width": self.settings.width or width,
            **self.own_sizes(preset, len(train.regions)),
        }
        with seeded(trainer.hardware.device, trainer.options.seed, "networks"):
            self.networks = nn.ModuleDict(self.build()).to(trainer.hardware.device)
            draw = self._batches_of(train, trainer)
            self.initialise(draw)
        turns = self.losses(draw, trainer)
        stage = Stage(
            name="Networks",
            model=self.networks,
            width=3 * self.plan["width"],  # as a matrix, a kernel is 3 times as wide
            loss=turns,
            steps=updates * min(2, len(turns)),  # a GAN's update is a step of each network
            rate=partial(learning_rate, self.settings.rate or peak_rate, preset),
            optimizer=partial(torch.optim.Adam, betas=recipe.betas, fused=True),
            error=self.error(self._batches_of(validation, trainer)),
        )
        history = trainer.run(stage)
        self.plan |= {
            "trained_steps": history.step,
            "kept_step": history.best_step,
            "curves": history.mean_curves(),
        }

    def _batches_of(self, cohort: Cohort, trainer: Trainer) -> Draw:
        classes = self.classes(cohort)
        device = trainer.hardware.device

        def draw() -> tuple[EditSpace, Tensor]:
            rows = balanced_rows(classes, self.recipe.batch)
            scans = [cohort[i] for i in rows.tolist()]
            x = crops(scans, self.plan["frames"]).to(device)
            model = self.classifier.bind(scans)
            is_measured = x != 0  # a crop's padding counts as censored
            space = EditSpace.from_arrays(
                x, is_measured, cohort.scan_kind, model, self.units, cohort.standardized
            )
            return space, classes[rows].to(device)

        return draw

    def build_critic(self) -> Critic:
        """Make the network that tells real crops from generated ones, and names their class."""
        widths = (self.plan["width"],) * min(4, int(math.log2(self.plan["frames"])))
        shape = GanShape((), 0, widths, residual=False, conditional=False, bounded=False)
        return Critic(self.plan["regions"], self.plan["classes"], (False, True), shape, None)

    def criticise(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Give the critic's score of realness (batch,) and its class logits for points z."""
        scores, logits = self.networks["critic"](z.mT[:, :, None])
        return scores.mean((1, 2, 3)), logits

    def to_record(self) -> store.Record:
        state = self.networks.state_dict()
        weights = {name: x for name, x in state.items() if not name.startswith("critic.")}
        return store.Record(self.plan, self.units.tensors() | store.nest("networks", weights))

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.plan = record.settings
        self.units = Units.from_tensors(record.tensors)
        with seeded(hardware.device):
            networks = self.build()
        networks.pop("critic", None)
        self.networks = nn.ModuleDict(networks)
        self.networks.load_state_dict(store.unnest("networks", record.tensors))
        self.networks.to(hardware.device).eval().requires_grad_(False)

    def describe(self) -> dict[str, Any]:
        names = ("preset", "width", "trained_steps", "kept_step", "curves")
        return asdict(self.settings) | {name: self.plan[name] for name in names}
