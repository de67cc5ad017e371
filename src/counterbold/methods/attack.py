"""A plain gradient attack: the least change that crosses the decision boundary.

It explains nothing. It is the reference that shows how small an edit can be if it only has to
fool this one model.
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
LONGEST_STEP = 0.05  # RMS over the free entries
OVERSHOOT = 0.1  # logits past the boundary, or the share of a regressor's tolerance


class Attack(Method):
    """Take Newton steps along the model's gradient until each scan is just past the boundary."""

    Settings = PlainSettings
    description = (
        "a plain gradient attack, which follows the model's gradient just as far as the target "
        "and takes no account of realism"
    )
    kinds = ("series", "map", "matrix")
    takes_regressors = True
    needs_gradients = True

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        self.units = Units.of(train)

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        model = self.classifier
        goal = space.x.new_full((len(space),), OVERSHOOT * max(strength, 0.1))
        if not model.classes:
            tolerance = target[:, 1]
            goal = goal.clamp(max=1) * tolerance
        z = space.start.clone()
        rows = torch.arange(len(space), device=z.device)  # the scans that must go further
        for _ in range(STEPS):
            margin = model.margin(space[rows].logits(z[rows]), target[rows])
            falls_short = margin < goal[rows] / 2
            if not falls_short.any():
                break
            shortfall = (goal[rows] - margin)[falls_short]
            rows = rows[falls_short]
            remaining = space[rows]
            gradient = remaining.gradient(partial(model.margin, target=target[rows]), z[rows])
            longest = LONGEST_STEP * max(1, strength) * remaining.size
            step = newton_step(gradient, gradient, shortfall, longest)
            z[rows] = remaining.constrain(z[rows] + step)
        return space.restore(z)

    def to_record(self) -> Record:
        return Record({}, self.units.tensors())

    def restore(self, record: Record, hardware: Hardware) -> None:
        self.units = Units.from_tensors(record.tensors)

    def describe(self) -> dict[str, Any]:
        return {}
