"""A reference that needs no training: take whole regions from a real scan of the target class."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.builtin.linear import crop_or_pad
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.moments import as_series, match_moments, standard_units
from counterbold.data.splits import subsample
from counterbold.features.connectivity import connectivity
from counterbold.methods.base import Method, PlainSettings
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import say
from counterbold.runtime.trainer import Trainer

MOST_SCANS, DONORS, GROWTH = 500, 8, 1.25


class Swap(Method):
    Settings = PlainSettings
    description = "swapping whole regions for those of a training scan of the target class"
    kinds = ("series", "map")
    learns_the_model = True

    donors: dict[str, Tensor]  # "class.number": training scans that the model is surest of
    orders: Tensor  # (source, target, regions): the regions, by how much the classes differ there
    data: dict[str, Any]  # their kind, and whether they are z-scored

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier, self.data = (
            classifier,
            {"kind": train.kind, "standardized": train.standardized},
        )
        scans, (mean, spread) = subsample(train, MOST_SCANS), standard_units(train)
        series = [as_series(torch.tensor(scan.array)[None], train.kind)[0] for scan in scans]
        logits, frames = classifier.scores(scans), min(map(len, series))
        decided, means, self.donors = logits.argmax(1), [], {}
        sureness = classifier.margin(logits, decided).nan_to_num(-math.inf)
        for k in range(len(classifier.classes)):
            own = [
                i
                for i in sureness.argsort(descending=True, stable=True).tolist()
                if decided[i] == k
            ]
            self.donors |= {f"{k}.{rank}": series[i] for rank, i in enumerate(own[:DONORS])}
            profiles = (_profile((series[i] - mean) / spread, frames) for i in own)
            means.append(sum(profiles, 0 * _profile(series[0], frames)) / max(1, len(own)))
        differences = torch.stack([(torch.stack(means) - own).square().sum(1) for own in means])
        self.orders = differences.argsort(dim=2, descending=True, stable=True)
        say("The explainer holds some training scans; share it as you would the data.")

    def edit(
        self,
        x: Tensor,
        target: Tensor,
        strength: float,
        free: Tensor,
        generators: Sequence[torch.Generator],
    ) -> Tensor:
        """The fewest regions that flip, on a ladder; then `strength` times as many."""
        model, regions = self.classifier, self.orders.shape[2]
        series, movable = (as_series(own, self.data["kind"]) for own in (x, free))
        ranks = self.orders.to(x.device)[model.logits(x).argmax(1), target].argsort(1)[:, None]
        donors = torch.stack(
            [self._nearest(own, int(k)) for own, k in zip(series, target, strict=True)]
        )

        def swapped(rows: Tensor, counts: Tensor) -> Tensor:
            taken = (ranks[rows] < counts[rows, None, None]) & movable[rows] & (donors[rows] != 0)
            made = donors[rows].where(taken, series[rows])
            made = match_moments(made, series[rows], taken) if self.data["standardized"] else made
            return made.view(len(rows), *x.shape[1:])

        rows = everyone = torch.arange(len(x), device=x.device)
        counts = x.new_zeros(len(x))
        while len(rows) and counts.max() < regions:
            counts[rows] = (counts[rows] * GROWTH).ceil().clamp(min=1)
            rows = rows[model.margin(model.logits(swapped(rows, counts)), target[rows]) <= 0]
        return swapped(everyone, strength * counts)

    def _nearest(self, x: Tensor, target: int) -> Tensor:
        """The donor that is most like x, repeated to its length; x itself if there is none."""
        own = [d.to(x) for name, d in sorted(self.donors.items()) if name.startswith(f"{target}.")]
        fitted = [d.repeat(math.ceil(len(x) / len(d)), 1)[: len(x)] for d in own] or [x]
        profile = _profile(x, 1)
        return min(fitted, key=lambda d: float((_profile(d, 1) - profile).square().sum()))

    def to_record(self) -> store.Record:
        return store.Record(self.data, store.nest("donor", self.donors) | {"orders": self.orders})

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.data, self.orders = record.settings, record.tensors["orders"]
        self.donors = store.unnest("donor", record.tensors)

    def describe(self) -> dict[str, Any]:
        return {"donors": len(self.donors), "holds_real_scans": True}


def _profile(x: Tensor, frames: int) -> Tensor:
    """(features, regions): a map, or a series' first frames and its correlations."""
    return x if len(x) == 1 else torch.cat([crop_or_pad(x, frames) / frames**0.5, connectivity(x)])
