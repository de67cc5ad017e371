"""A plain gradient attack: the least change that crosses the decision boundary.

It explains nothing. It shows what a small distance is worth without transfer.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.moments import standard_units
from counterbold.methods.anchor import Anchor, newton_step
from counterbold.methods.base import Method, PlainSettings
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

    units: tuple[Tensor, Tensor]
    data: dict[str, Any]  # their kind, and whether they are z-scored

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier, self.units = classifier, standard_units(train)
        self.data = {"kind": train.kind, "standardized": train.standardized}

    def edit(
        self,
        x: Tensor,
        target: Tensor,
        strength: float,
        free: Tensor,
        generators: Sequence[torch.Generator],
    ) -> Tensor:
        model, anchor = self.classifier, Anchor.at(x, free, self.units, **self.data)
        wanted = x.new_full((len(x),), OVERSHOOT * max(strength, 0.1))
        if not model.classes:
            wanted = wanted.clamp(max=1) * target[:, 1]
        z, rows = anchor.start.clone(), torch.arange(len(x), device=x.device)
        for _ in range(STEPS):
            margin = model.margin(model.logits(anchor[rows].restore(z[rows])), target[rows])
            short = margin < wanted[rows] / 2
            if not short.any():
                break
            rows, shortfall = rows[short], (wanted[rows] - margin)[short]
            own, now = anchor[rows], z[rows]
            gradient = own.gradient(model, partial(model.margin, target=target[rows]), now)
            longest = LONGEST_STEP * max(1, strength) * own.size
            z[rows] = own.constrain(now + newton_step(gradient, gradient, shortfall, longest))
        return anchor.restore(z)

    def to_record(self) -> Record:
        return Record(self.data, {"mean": self.units[0], "spread": self.units[1]})

    def restore(self, record: Record, hardware: Hardware) -> None:
        self.data, self.units = record.settings, (record.tensors["mean"], record.tensors["spread"])

    def describe(self) -> dict[str, Any]:
        return {}
