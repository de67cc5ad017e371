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
from counterbold.data.moments import standard_units
from counterbold.data.windows import balanced_rows
from counterbold.errors import InputError
from counterbold.methods.base import Method
from counterbold.methods.generative.crops import crop_length, crops
from counterbold.methods.scene import Scene, classes_of
from counterbold.networks.autoencoder import Autoencoder
from counterbold.networks.stargan import Critic, GanShape
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.trainer import Loss, Stage, Trainer

COMPACT_STEPS, STARTING_BATCHES = 4000, 32
PERCEIVED = 4  # scans of a batch that the classifier is asked about; it costs more than the rest
COUNTS = ("width", "latent", "candidates", "steps", "styles", "directions", "kept", "references")
Draw = Callable[[], tuple[Scene, Tensor]]  # a random batch of crops, and their classes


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


def hidden_error(model: Model, scene: Scene, made: Tensor, with_kl: bool = False) -> Tensor:
    """L1 between the classifier's hidden features, relative to their size; and KL of its output."""
    rows = torch.arange(min(PERCEIVED, len(made)), device=made.device)
    wanted, original = model.with_hidden(scene.x[rows])

    def loss(logits: Tensor, hidden: Tensor) -> Tensor:
        kl = F.kl_div(logits.log_softmax(1), wanted.softmax(1), reduction="batchmean")
        return F.l1_loss(hidden, original) / original.abs().mean().clamp(min=1e-12) + with_kl * kl

    return model.input_loss(loss, scene[rows].shown(made[rows]), hidden=True)


class GenerativeMethod(Method):
    kinds = ("series",)
    needs_gradients = True
    parts = 1
    recipe: ClassVar[Recipe]

    networks: Any  # a ModuleDict; all but its "critic" is stored
    units: tuple[Tensor, Tensor]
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
        self.classifier, self.units = classifier, standard_units(train)
        preset = trainer.preset(train.total_frames)
        paper, recipe, regions = preset == "paper", self.recipe, len(train.regions)
        self.plan = {
            "preset": preset,
            "regions": regions,
            "classes": len(classifier.classes),
            "frames": crop_length(train, self.settings.window, classifier),
            "width": self.settings.width or max(512 if paper else 128, regions * paper),
            "standardized": train.standardized,
        }
        with seeded(trainer.hardware.device, trainer.options.seed, "networks"):
            self.networks = nn.ModuleDict(self.build()).to(trainer.hardware.device)
            draw = self._drawing(train, trainer)
            for network in self.networks.values():
                if isinstance(network, Autoencoder) and not paper:
                    network.start_from(torch.cat([draw()[0].z for _ in range(STARTING_BATCHES)]))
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

        def draw() -> tuple[Scene, Tensor]:
            rows = balanced_rows(classes, self.recipe.batch)
            x = crops([cohort[i] for i in rows.tolist()], self.plan["frames"]).to(device)
            return self.scene(x, x != 0), classes[rows].to(device)

        return draw

    def scene(self, x: Tensor, free: Tensor) -> Scene:
        return Scene.of(x, free, *self.units, self.plan["standardized"])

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
        units = {"mean": self.units[0], "spread": self.units[1]}
        return store.Record(self.plan, units | store.nest("networks", kept))

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.plan, self.units = record.settings, (record.tensors["mean"], record.tensors["spread"])
        with seeded(hardware.device):
            self.networks = nn.ModuleDict(
                {k: own for k, own in self.build().items() if k != "critic"}
            )
        self.networks.load_state_dict(store.unnest("networks", record.tensors))
        self.networks.to(hardware.device).eval().requires_grad_(False)

    def describe(self) -> dict[str, Any]:
        known = ("preset", "width", "trained_steps", "kept_step", "curves")
        return asdict(self.settings) | {name: self.plan[name] for name in known}
