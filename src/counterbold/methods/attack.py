"""A plain gradient attack: the least change that crosses the decision boundary.

It explains nothing. It shows what a small distance is worth without transfer.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.methods.base import Generators, Method, PlainSettings
from counterbold.methods.space import EditSpace
from counterbold.methods.steps import newton_step
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.trainer import Trainer
from counterbold.store import Record

STEPS = 50
LONGEST_STEP = 0.05  # RMS
OVERSHOOT = 0.1  # logits past the boundary, or the share of a regressor's tolerance


class Attack(Method):
    Settings = PlainSettings
    description = "a plain gradient attack, the least change that crosses the decision boundary"
    kinds = ("series", "map")
    takes_regressors = True
    needs_gradients = True

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier, self.units = classifier, Units.of(train)

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        model, x = self.classifier, space.x
        wanted = x.new_full((len(x),), OVERSHOOT * max(strength, 0.1))
        if not model.classes:
            wanted = wanted.clamp(max=1) * target[:, 1]
        z, rows = space.start.clone(), torch.arange(len(x), device=x.device)
        for _ in range(STEPS):
            margin = model.margin(space[rows].logits(z[rows]), target[rows])
            short = margin < wanted[rows] / 2
            if not short.any():
                break
            rows, shortfall = rows[short], (wanted[rows] - margin)[short]
            own, now = space[rows], z[rows]
            gradient = own.gradient(partial(model.margin, target=target[rows]), now)
            longest = LONGEST_STEP * max(1, strength) * own.size
            z[rows] = own.constrain(now + newton_step(gradient, gradient, shortfall, longest))
        return space.restore(z)

    def to_record(self) -> Record:
        return Record({}, self.units.tensors())

    def restore(self, record: Record, hardware: Hardware) -> None:
        self.units = Units.from_tensors(record.tensors)

    def describe(self) -> dict[str, Any]:
        return {}
