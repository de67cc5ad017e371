"""What the autoencoder and adversarial methods share: batches of crops, presets and storage."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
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

COMPACT_STEPS, STARTING_BATCHES = 4000, 32
PERCEIVED = 4  # scans of a batch that the classifier is asked about; it costs more than the rest
COUNTS = ("width", "latent", "candidates", "steps", "styles", "directions", "kept", "references")
Draw = Callable[[], tuple[EditSpace, Tensor]]  # a random batch of crops, and their classes


@dataclass(frozen=True)
class NetworkSettings:
    window: int | None = None  # frames of a training crop
    width: int | None = None  # of the hidden layers
    rate: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            least = 8 if name == "window" else name in COUNTS
            if value is not None and not least <= value < math.inf:
                raise InputError(f"{name} cannot be {value}.")


@dataclass(frozen=True)
class Recipe:
    epochs: int  # in the DreaMR paper, as are the next two
    rate: float
    batch: int
    compact_rate: float
    betas: tuple[float, float] = (0.9, 0.999)


def hidden_error(space: EditSpace, made: Tensor, with_kl: bool = False) -> Tensor:
    """L1 between the classifier's hidden features, relative to their size; and KL of its output."""
    rows = torch.arange(min(PERCEIVED, len(made)), device=made.device)
    space = space[rows]
    wanted, original = space.model.with_hidden(space.x)

    def loss(logits: Tensor, hidden: Tensor) -> Tensor:
        kl = F.kl_div(logits.log_softmax(1), wanted.softmax(1), reduction="batchmean")
        return F.l1_loss(hidden, original) / original.abs().mean().clamp(min=1e-12) + with_kl * kl

    return space.model.input_loss(loss, space.arrays(made[rows]), hidden=True)


class GenerativeMethod(Method):
    kinds = ("series",)
    needs_gradients = True
    parts = 1
    recipe: ClassVar[Recipe]

    networks: Any  # a ModuleDict; all but its "critic" is stored
    plan: dict[str, Any]  # the data's size, the preset, and how the training went

    @abstractmethod
    def build(self) -> dict[str, nn.Module]:
        """The networks, from `plan`."""

    @abstractmethod
    def losses(self, draw: Draw, trainer: Trainer) -> Sequence[Loss]:
        """They take turns."""

    def classes(self, cohort: Cohort) -> Tensor:
        """(scans,): what the networks are conditioned on."""
        return classes_of(cohort, self.classifier)

    def error(self, draw: Draw) -> Callable[[], float] | None:
        """On validation scans, if the best weights can be told by one."""
        return None

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier, self.units = classifier, Units.of(train)
        preset = trainer.preset(train.total_frames)
        paper, recipe, regions = preset == "paper", self.recipe, len(train.regions)
        self.plan = {
            "preset": preset,
            "regions": regions,
            "classes": len(classifier.classes),
            "frames": crop_length(train, self.settings.window, classifier),
            "width": self.settings.width or max(512 if paper else 128, regions * paper),
        }
        with seeded(trainer.hardware.device, trainer.options.seed, "networks"):
            self.networks = nn.ModuleDict(self.build()).to(trainer.hardware.device)
            draw = self._drawing(train, trainer)
            for network in self.networks.values():
                if isinstance(network, Autoencoder) and not paper:
                    network.start_from(
                        torch.cat([draw()[0].start for _ in range(STARTING_BATCHES)])
                    )
        turns = self.losses(draw, trainer)
        peak = self.settings.rate or (recipe.rate if paper else recipe.compact_rate)
        updates = recipe.epochs * math.ceil(len(train) / recipe.batch) if paper else COMPACT_STEPS
        stage = Stage(
            "Networks",
            self.networks,
            3 * self.plan["width"],  # of the matrices that its convolutions amount to
            turns,
            updates * min(2, len(turns)),
            lambda done: peak * (1 if paper else min(1, 2 * (1 - done))),
            lambda weights: torch.optim.Adam(weights, betas=recipe.betas, fused=True),
            error=self.error(self._drawing(validation, trainer)),
        )
        history = trainer.run(stage)
        self.plan |= {
            "trained_steps": history.step,
            "kept_step": history.best_step,
            "curves": history.mean_curves(),
        }

    def _drawing(self, cohort: Cohort, trainer: Trainer) -> Draw:
        classes, device = self.classes(cohort), trainer.hardware.device

        def draw() -> tuple[EditSpace, Tensor]:
            rows = balanced_rows(classes, self.recipe.batch)
            scans = [cohort[i] for i in rows.tolist()]
            x = crops(scans, self.plan["frames"]).to(device)
            model = self.classifier.bind(scans)
            is_measured = x != 0  # a crop's padding counts as censored
            space = EditSpace.around(
                x, is_measured, cohort.scan_kind, model, self.units, cohort.standardized
            )
            return space, classes[rows].to(device)

        return draw

    def critic(self) -> Critic:
        widths = (self.plan["width"],) * min(4, int(math.log2(self.plan["frames"])))
        shape = GanShape((), 0, widths, residual=False, conditional=False, bounded=False)
        return Critic(self.plan["regions"], self.plan["classes"], (False, True), shape, None)

    def judged(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The critic's score (batch,) and class logits."""
        scores, logits = self.networks["critic"](z.mT[:, :, None])
        return scores.mean((1, 2, 3)), logits

    def to_record(self) -> store.Record:
        kept = {k: x for k, x in self.networks.state_dict().items() if not k.startswith("critic.")}
        return store.Record(self.plan, self.units.tensors() | store.nest("networks", kept))

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.plan, self.units = record.settings, Units.from_tensors(record.tensors)
        with seeded(hardware.device):
            self.networks = nn.ModuleDict(
                {k: own for k, own in self.build().items() if k != "critic"}
            )
        self.networks.load_state_dict(store.unnest("networks", record.tensors))
        self.networks.to(hardware.device).eval().requires_grad_(False)

    def describe(self) -> dict[str, Any]:
        known = ("preset", "width", "trained_steps", "kept_step", "curves")
        return asdict(self.settings) | {name: self.plan[name] for name in known}
