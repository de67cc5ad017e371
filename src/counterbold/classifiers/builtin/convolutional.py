"""Training the classifiers of maps: the CAG paper's VGG16, and a compact one for a CPU."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.builtin.base import BuiltinClassifier
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.data.windows import FRAMES_PER_MAP, balanced_rows
from counterbold.errors import InputError, naming_file, require_extra
from counterbold.networks.convolutional import CompactCnn, Vgg16, z_score_maps
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import shard
from counterbold.runtime.trainer import ADAMW, Stage, Trainer

HUB_MODEL = "timm/vgg16.tv_in1k"
WEIGHTS_FILE = "model.safetensors"
EPOCHS = 50
FROZEN_LAYERS = 17  # VGG16's first three blocks, whose features suit maps as they are


def _maps(cohort: Cohort, rows: Tensor, device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack([cohort[i].array for i in rows.tolist()])).to(device)


class Convolutional(BuiltinClassifier):
    """The built-in classifiers "cnn" and "vgg16"."""

    def __init__(self, settings: dict[str, Any], hardware: Hardware) -> None:
        network = Vgg16 if settings["name"] == "vgg16" else CompactCnn
        with seeded(hardware.device, settings["seed"], "classifier"):
            model = network(tuple(settings["shape"]), len(settings["classes"]))
        super().__init__(model.to(hardware.device), settings)

    @classmethod
    def train(
        cls, cohort: Cohort, name: str, trainer: Trainer, weights: str | Path | None = None
    ) -> "Convolutional":
        """Train the network of that name. For `weights`, see `train_classifier`."""
        cohort.require_kind("map", f"The classifier {name}")
        shape = cohort[0].missing.shape
        seed = trainer.options.seed
        if name == "vgg16" and len(shape) != 2:
            raise InputError(
                "VGG16 takes images; draw the maps first (flatten, --draw), or use cnn."
            )
        train, _ = cohort.set_aside_validation(seed)
        settings = cls.settings_for(cohort, name) | {"shape": list(shape), "seed": seed}
        classifier = cls(settings, trainer.hardware)
        labels = torch.tensor([classifier.index(label) for label in train.labels])
        model = classifier.model
        stage: Callable[..., Stage] = _compact_stage
        if name == "vgg16":
            preset = trainer.preset(FRAMES_PER_MAP * len(train))
            classifier.settings |= {"pretrained": weights != "none", "preset": preset}
            frozen = 0 if weights == "none" else FROZEN_LAYERS
            stage = _paper_vgg_stage if preset == "paper" else partial(_compact_vgg_stage, frozen)
            if weights != "none":
                _load_imagenet(model, weights)
                start = [x.cpu().numpy() for x in model.features.state_dict().values()]
                trainer.checkpoints = trainer.checkpoints.of(start)  # a path may hold other weights
        history = trainer.run(stage(model, train, labels, trainer.hardware.device))
        classifier.settings |= {"steps": history.step, "curves": history.mean_curves()}
        return classifier

    @classmethod
    def load(cls, record: store.Record, hardware: Hardware) -> "Convolutional":
        classifier = cls(record.settings, hardware)
        classifier.model.load_state_dict(record.tensors)
        return classifier


def _load_imagenet(model: Vgg16, weights: str | Path | None) -> None:
    if weights is None:
        require_extra("vgg16", "Downloading VGG16's weights")
        from huggingface_hub import hf_hub_download

        with naming_file(f"{HUB_MODEL} from the hub (without a network, give a folder as weights)"):
            weights = hf_hub_download(HUB_MODEL, WEIGHTS_FILE)
    file = Path(weights) / WEIGHTS_FILE if Path(weights).is_dir() else Path(weights)
    with naming_file(file):
        model.features.load_state_dict(store.unnest("features", safetensors.torch.load_file(file)))


def _paper_vgg_stage(model: Vgg16, train: Cohort, labels: Tensor, device: torch.device) -> Stage:
    """The paper's recipe: batches of 10, and SGD at 1e-4."""

    def loss() -> dict[str, Tensor]:
        (rows,) = shard(torch.randint(len(train), (10,)))
        logits = model(_maps(train, rows, device))
        return {"cross-entropy": F.cross_entropy(logits.float(), labels[rows].to(device))}

    steps = EPOCHS * math.ceil(len(train) / 10)
    sgd = partial(torch.optim.SGD, momentum=0.9)
    return Stage(
        "Classifier", model, 512, loss, steps, lambda _: 1e-4, optimizer=sgd, clip=math.inf
    )


def _compact_vgg_stage(
    frozen: int, model: Vgg16, train: Cohort, labels: Tensor, device: torch.device
) -> Stage:
    """Train all but the first `frozen` layers with Adam, on mixtures of maps.

    ImageNet's last block loses much of what tells maps apart, so it must move far from its start.
    """
    trained = nn.ModuleList([model.features[frozen:], model.head])

    def loss() -> dict[str, Tensor]:
        x, y = shard(*_mixed_batch(train, labels, model.classes, 16, z_score_maps, device))
        return {"cross-entropy": F.cross_entropy(model(x).float(), y)}

    steps = max(600, 20 * math.ceil(len(train) / 16))
    return Stage("Classifier", trained, 512, loss, steps, partial(_rate, 4e-4))


def _compact_stage(model: CompactCnn, train: Cohort, labels: Tensor, device: torch.device) -> Stage:
    """Train on mixtures of maps, with added noise."""
    sample = z_score_maps(_maps(train, torch.tensor(subsample(range(len(train)), 1000)), device))
    model.mean.copy_(sample.sum(0) / (sample != 0).sum(0).clamp(min=1))
    model.spread.copy_((sample - model.mean)[sample != 0].std())

    def loss() -> dict[str, Tensor]:
        x, y = _mixed_batch(train, labels, model.classes, 32, model.standardize, device)
        z, y = shard((x + 2 * torch.randn_like(x)) * (x != 0), y)
        return {"cross-entropy": F.cross_entropy(model.classify(z).float(), y)}

    steps = max(600, EPOCHS * math.ceil(len(train) / 32))
    optimizer = partial(ADAMW, weight_decay=0.05)
    return Stage("Classifier", model, 32, loss, steps, partial(_rate, 2e-3), optimizer)


def _mixed_batch(
    train: Cohort,
    labels: Tensor,
    classes: int,
    count: int,
    standardize: Callable[[Tensor], Tensor],
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    """Mix pairs of maps, and add the difference of two maps of one class to each mixture.

    Returns the maps (count, ...), and each class's share in them (count, classes).
    """
    rows = balanced_rows(labels, count)
    peers = (labels[rows, None] == labels).float().multinomial(1)[:, 0]
    x = standardize(_maps(train, rows, device))
    peer = standardize(_maps(train, peers, device))
    y = F.one_hot(labels[rows], classes).to(x)
    share = 0.5 * torch.rand(count, 1).to(x)
    mixed = x.flatten(1).lerp(x.flatten(1).roll(1, 0), share).view_as(x)
    varied = mixed + 0.5 * (x - peer).roll(2, 0)
    return varied * (x != 0), y.lerp(y.roll(1, 0), share)


def _rate(peak: float, done: float) -> float:
    """Warm up over the first tenth of the training, and fall to 0 at its end."""
    return peak * min(1, 0.1 + 10 * done) * (1 - done)
