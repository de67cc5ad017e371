"""Training BolT, the classifier of the DreaMR paper."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.builtin.base import BuiltinClassifier
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.data.windows import balanced_rows, random_crops
from counterbold.networks.bolt import BoltClassifier, BoltShape
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import shard
from counterbold.runtime.trainer import ADAMW, Loss, Stage, Trainer

BATCH = 16
CROP = 128  # frames
CROSS_WINDOW_WEIGHT = 0.1


@dataclass(frozen=True)
class BoltRecipe:
    """The size of a BolT and the schedule of its training, for one preset."""

    shape: BoltShape
    epochs: int
    fewest_steps: int
    peak_rate: float
    decay: float
    augment: bool

    def rate(self, done: float) -> float:
        """Rise from half the peak to the peak at 30% of training, then fall to a twentieth."""
        if done < 0.3:
            return self.peak_rate * (0.5 + 0.5 * done / 0.3)
        return self.peak_rate * (0.05 + 0.95 * math.cos(math.pi / 2 * (done - 0.3) / 0.7) ** 2)

    def stage(self, name: str, model: nn.Module, loss: Loss, train: Cohort) -> Stage:
        """Set up the training of a model by this recipe."""
        steps = max(self.fewest_steps, self.epochs * math.ceil(len(train) / BATCH))
        adamw = partial(ADAMW, weight_decay=self.decay)
        return Stage(name, model, self.shape.width, loss, steps, self.rate, adamw)


RECIPES = {
    "paper": BoltRecipe(
        BoltShape(400, 40, 20, window=20, stride=8, keys=(20, 68, 116, 164), dropout=0.1),
        epochs=20,
        fewest_steps=1,
        peak_rate=2e-4,
        decay=0.0,
        augment=False,
    ),
    "compact": BoltRecipe(
        BoltShape(128, 4, 32, window=20, stride=16, keys=(20, 68), dropout=0.1),
        epochs=50,
        fewest_steps=300,
        peak_rate=1e-3,
        decay=0.05,
        augment=True,
    ),
}


def augment(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Mix pairs of scans, add noise and silence a fifth of the regions.

    Square-root weights mix two scans' covariances in the same proportion as their labels.
    x: (batch, frames, regions). y: (batch, classes).
    """
    share = torch.rand(len(x), 1, 1).to(x)
    x = share.sqrt() * x + (1 - share).sqrt() * x.roll(1, 0) + 0.5 * torch.randn_like(x)
    return x * (torch.rand_like(x[:, :1]) > 0.2), torch.lerp(y.roll(1, 0), y, share[:, 0])


class ScaledBolt(nn.Module):
    """A BolT that first standardizes with the training scans' units, so needs no z-scores."""

    mean: Tensor
    spread: Tensor

    def __init__(self, regions: int, classes: int, shape: BoltShape) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(regions))
        self.register_buffer("spread", torch.ones(regions))
        self.bolt = BoltClassifier(regions, classes, shape)

    def standardize(self, x: Tensor) -> Tensor:
        """Scale (batch, frames, regions) as in training. Gaps, which are zero, stay zero."""
        return Units(self.mean, self.spread).standardize(x, x != 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.bolt(self.standardize(x))


class Bolt(BuiltinClassifier):
    """The built-in classifier "bolt". Its settings hold its shape and how it was trained."""

    model: ScaledBolt

    def __init__(self, settings: dict[str, Any], hardware: Hardware) -> None:
        self.hardware = hardware
        shape = BoltShape.from_settings(settings["shape"])
        with seeded(hardware.device, settings["seed"], "classifier"):
            model = ScaledBolt(len(settings["regions"]), len(settings["classes"]), shape)
        super().__init__(model.to(hardware.device), settings)

    @classmethod
    def train(cls, cohort: Cohort, name: str, trainer: Trainer) -> "Bolt":
        """Train on random crops, with a penalty on disagreement between a scan's windows."""
        cohort.require_kind("series", "BolT")
        train, _ = cohort.set_aside_validation(trainer.options.seed)
        preset = trainer.preset(train.total_frames)
        recipe = RECIPES[preset]
        settings = cls.settings_for(cohort, name) | {"preset": preset, "seed": trainer.options.seed}
        classifier = cls(settings | {"shape": asdict(recipe.shape)}, trainer.hardware)
        model = classifier.model
        for buffer, values in zip((model.mean, model.spread), Units.of(train), strict=True):
            buffer.copy_(values)
        labels = torch.tensor([classifier.index(label) for label in train.labels])

        def loss() -> Tensor:
            batch = balanced_rows(labels, BATCH)
            x = random_crops([train[i] for i in batch.tolist()], CROP)
            x = model.standardize(x.to(model.mean))
            y = F.one_hot(labels[batch], len(cohort.classes)).to(x)
            if recipe.augment:
                x, y = augment(x, y)
            x, y = shard(x, y)
            tokens = model.bolt.cls_tokens(x)
            disagreement = tokens.var(1, correction=0).mean()
            fit = F.cross_entropy(model.bolt.head(tokens.mean(1)), y)
            return fit + CROSS_WINDOW_WEIGHT * disagreement

        history = trainer.run(recipe.stage("Classifier", model, loss, train))
        classifier.settings["steps"] = history.step
        return classifier

    def gradient_of(self, score: Callable[..., Tensor], x: Tensor, hidden: bool = False) -> Tensor:
        with self.hardware.autocast(self.model.bolt.shape.width):
            return super().gradient_of(score, x, hidden)

    @classmethod
    def load(cls, record: store.Record, hardware: Hardware) -> "Bolt":
        classifier = cls(record.settings, hardware)
        classifier.model.load_state_dict(record.tensors)
        return classifier
