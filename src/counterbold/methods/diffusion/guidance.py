"""A second classifier that only guides sampling, trained on noised or adversarial scans.

It is trained as the compact BolT classifier is, within a time budget of its own.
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
    """A BolT that takes points in the prior's units, and the noise level as one more region."""

    def __init__(self, regions: int, classes: int) -> None:
        super().__init__(regions + 1, classes, RECIPE.shape)

    def logits(self, z: Tensor, t: Time) -> Tensor:
        """Classify points z (batch, frames, regions) that are noised to time t."""
        _, sigma = noise_levels(t, z)
        return self(torch.cat([z, sigma.expand(len(z), z.shape[1], 1)], 2))

    def gradient(self, z: Tensor, t: Time, target: Tensor) -> Tensor:
        """Compute ∇ log p(target | z, t)."""
        with torch.enable_grad():
            z = z.detach().requires_grad_()
            return torch.autograd.grad(log_probability(self.logits(z, t), target).sum(), z)[0]

    @classmethod
    def fit(
        cls,
        prior: FractionalPrior,
        train: Cohort,
        labels: Tensor,
        classes: int,
        up_to: int,
        trainer: Trainer,
    ) -> "GuidanceClassifier":
        """Train one on scans noised up to the time `up_to` or, if that is 0, adversarially."""
        device = trainer.hardware.device
        with seeded(device, trainer.options.seed, "second"):
            model = cls(len(prior.units.mean), classes).to(device)

        def loss() -> Tensor:
            rows = balanced_rows(labels, BATCH)
            x = random_crops([train[i] for i in rows.tolist()], CROP).to(device)
            one_hot = F.one_hot(labels[rows], classes).to(x)
            z, y = augment(prior.units.standardize(x, x != 0), one_hot)
            t = torch.randint(up_to + 1, (BATCH,))
            z, t, y = shard(diffuse(z, torch.randn(z.shape).to(z), t), t, y)
            if up_to == 0:
                z = z - RADIUS * z[0].numel() ** 0.5 * unit(model.gradient(z, t, y.argmax(1)))
            return F.cross_entropy(model.logits(z, t), y)

        trainer.run(RECIPE.stage("Second classifier", model, loss, train))
        return model

    @classmethod
    def from_record(cls, record: store.Record, device: torch.device) -> "GuidanceClassifier | None":
        """Load the one that is stored in a method's record, if there is one."""
        weights = store.unnest("second", record.tensors)
        if not weights:
            return None
        with torch.device("meta"):
            model = cls(len(record.tensors["mean"]), len(weights["head.bias"]))
        model.load_state_dict(weights, assign=True)
        return model.to(device).eval().requires_grad_(False)
