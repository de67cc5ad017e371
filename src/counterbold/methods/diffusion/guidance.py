"""A second classifier, for guidance only: trained on noised scans, or adversarially.

It has the compact BolT's recipe, and a budget of its own.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.builtin.bolt import BATCH, CROP, RECIPES, augment
from counterbold.data.cohort import Cohort
from counterbold.data.windows import balanced_rows, random_crops
from counterbold.methods.steps import log_probability, unit
from counterbold.networks.bolt import BoltClassifier
from counterbold.priors.fractional import FractionalPrior
from counterbold.priors.schedule import Time, diffuse, noise_levels
from counterbold.runtime.seeds import seeded
from counterbold.runtime.sharding import shard
from counterbold.runtime.trainer import Trainer

RECIPE = RECIPES["compact"]
RADIUS = 0.05  # RMS of an adversarial step


class GuidanceClassifier(BoltClassifier):
    """Takes the prior's units, and the noise level as one more region."""

    def __init__(self, regions: int, classes: int) -> None:
        super().__init__(regions + 1, classes, RECIPE.shape)

    def logits(self, z: Tensor, t: Time) -> Tensor:
        return self(torch.cat([z, noise_levels(t, z)[1].expand(len(z), z.shape[1], 1)], 2))

    def gradient(self, z: Tensor, t: Time, target: Tensor) -> Tensor:
        """∇ log p(target | z, t)."""
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            return torch.autograd.grad(log_probability(self.logits(z, t), target).sum(), z)[0]

    @classmethod
    def trained(
        cls,
        prior: FractionalPrior,
        train: Cohort,
        labels: Tensor,
        classes: int,
        up_to: int,
        trainer: Trainer,
    ) -> "GuidanceClassifier":
        """On scans noised up to that time or, if it is 0, on adversarial ones."""
        device = trainer.hardware.device
        with seeded(device, trainer.options.seed, "second"):
            model = cls(len(prior.units.mean), classes).to(device)

        def loss() -> Tensor:
            rows = balanced_rows(labels, BATCH)
            x = random_crops([train[i] for i in rows.tolist()], CROP).to(device)
            z, y = augment(
                prior.units.standardize(x, x != 0), F.one_hot(labels[rows], classes).to(x)
            )
            t = torch.randint(up_to + 1, (BATCH,))
            z, t, y = shard(diffuse(z, torch.randn(z.shape).to(z), t), t, y)
            if not up_to:
                z = z - RADIUS * z[0].numel() ** 0.5 * unit(model.gradient(z, t, y.argmax(1)))
            return F.cross_entropy(model.logits(z, t), y)

        trainer.run(RECIPE.stage("Second classifier", model, loss, train))
        return model

    @classmethod
    def stored_in(cls, record: store.Record, device: torch.device) -> "GuidanceClassifier | None":
        if not (weights := store.unnest("second", record.tensors)):
            return None
        with torch.device("meta"):
            model = cls(len(record.tensors["mean"]), len(weights["head.bias"]))
        model.load_state_dict(weights, assign=True)
        return model.to(device).eval().requires_grad_(False)
