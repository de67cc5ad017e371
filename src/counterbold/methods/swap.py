"""A reference that needs no training: take whole regions from a real scan of the target class."""

import math
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.data.units import Units
from counterbold.data.windows import crop_or_pad
from counterbold.features.connectivity import connectivity
from counterbold.methods.base import Generators, Method, PlainSettings
from counterbold.methods.space import EditSpace
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import say
from counterbold.runtime.trainer import Trainer

MOST_SCANS, DONORS, GROWTH = 500, 8, 1.25


class Swap(Method):
    Settings = PlainSettings
    description = "swapping whole regions for those of a training scan of the target class"
    kinds = ("series", "map")
    learns_the_model = True

    donors: dict[str, Tensor]  # "class.number": the scans that the model is surest of; NaN in gaps
    orders: Tensor  # (source, target, regions): the regions, by how much the classes differ there
    units = Units(torch.tensor(0.0), torch.tensor(1.0))  # it copies values as they are

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        scans, units = subsample(train, MOST_SCANS), Units.of(train)
        series = [torch.tensor(scan.encoded) for scan in scans]
        logits, frames = classifier.scores(scans), min(map(len, series))
        decided, means, self.donors = logits.argmax(1), [], {}
        sureness = classifier.margin(logits, decided).nan_to_num(-math.inf)
        for k in range(len(classifier.classes)):
            own = [
                i
                for i in sureness.argsort(descending=True, stable=True).tolist()
                if decided[i] == k
            ]
            self.donors |= {
                f"{k}.{rank}": _with_gaps(scans[i]) for rank, i in enumerate(own[:DONORS])
            }
            profiles = (_profile(units.standardize(series[i]), frames) for i in own)
            means.append(sum(profiles, 0 * _profile(series[0], frames)) / max(1, len(own)))
        differences = torch.stack([(torch.stack(means) - own).square().sum(1) for own in means])
        self.orders = differences.argsort(dim=2, descending=True, stable=True)
        say("The explainer holds some training scans; share it as you would the data.")

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """The fewest regions that flip, on a ladder; then `strength` times as many."""
        model, x, regions = space.model, space.x, self.orders.shape[2]
        series = space.start
        ranks = self.orders.to(x.device)[model.logits(x).argmax(1), target].argsort(1)[:, None]
        donors = torch.stack(
            [self._nearest(own, int(k)) for own, k in zip(series, target, strict=True)]
        )

        def swapped(rows: Tensor, counts: Tensor) -> Tensor:
            taken = (
                (ranks[rows] < counts[rows, None, None]) & space.free[rows] & ~donors[rows].isnan()
            )
            constraint = space.kind.constraint(series[rows], taken, space.standardized)
            made = constraint.project(donors[rows].where(taken, series[rows]))
            return space.kind.decode(made, x[rows])

        rows = everyone = torch.arange(len(x), device=x.device)
        counts = x.new_zeros(len(x))
        while len(rows) and counts.max() < regions:
            counts[rows] = (counts[rows] * GROWTH).ceil().clamp(min=1)
            logits = model.for_rows(rows).logits(swapped(rows, counts))
            rows = rows[model.margin(logits, target[rows]) <= 0]
        return swapped(everyone, strength * counts)

    def _nearest(self, x: Tensor, target: int) -> Tensor:
        """The donor that is most like x, repeated to its length; x itself if there is none."""
        own = [d.to(x) for name, d in sorted(self.donors.items()) if name.startswith(f"{target}.")]
        fitted = [d.repeat(math.ceil(len(x) / len(d)), 1)[: len(x)] for d in own] or [x]
        profile = _profile(x, 1)
        return min(
            fitted, key=lambda d: float((_profile(d.nan_to_num(), 1) - profile).square().sum())
        )

    def to_record(self) -> store.Record:
        return store.Record({}, store.nest("donor", self.donors) | {"orders": self.orders})

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.orders = record.tensors["orders"]
        self.donors = store.unnest("donor", record.tensors)
        if record.version == 1:  # its gaps are zeros
            self.donors = {name: x.where(x != 0, torch.nan) for name, x in self.donors.items()}

    def describe(self) -> dict[str, Any]:
        return {"donors": len(self.donors), "holds_real_scans": True}


def _with_gaps(scan: Scan) -> Tensor:
    return torch.tensor(scan.kind.encode(scan.with_gaps[None])[0])


def _profile(x: Tensor, frames: int) -> Tensor:
    """(features, regions): a map, or a series' first frames and its correlations."""
    return x if len(x) == 1 else torch.cat([crop_or_pad(x, frames) / frames**0.5, connectivity(x)])
