"""A reference that needs no training: take whole regions from a real scan of the target class."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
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

MOST_SCANS = 500  # of the training set, to choose donors and rank regions from
DONORS = 8  # for each class
GROWTH = 1.25  # of the number of swapped regions, from one try to the next


class Swap(Method):
    """Copy regions from a donor, starting where the classes differ most, until the scan flips.

    The donors of a class are the training scans that the model puts there most confidently.
    """

    Settings = PlainSettings
    description = (
        "swapping whole regions for those of a similar training scan of the target class. The "
        "regions in which the classes differ most went first, until the target was reached"
    )
    kinds = ("series", "map", "matrix")
    learns_the_model = True

    donors: dict[str, Tensor]  # by "class.rank": encoded scans, with NaN in their gaps
    orders: Tensor  # (source, target, regions): the regions, by how much the classes differ there
    units = Units(torch.tensor(0.0), torch.tensor(1.0))  # it copies values as they are

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        scans = subsample(train, MOST_SCANS)
        logits = classifier.scores(scans)
        decisions = logits.argmax(1)
        margins = classifier.margin(logits, decisions).nan_to_num(-math.inf)
        surest_first = margins.argsort(descending=True, stable=True).tolist()
        by_class = [
            [scans[i] for i in surest_first if decisions[i] == k]
            for k in range(len(classifier.classes))
        ]
        self.donors = {
            f"{k}.{rank}": _encode_with_gaps(scan)
            for k, members in enumerate(by_class)
            for rank, scan in enumerate(members[:DONORS])
        }
        self.orders = _order_regions(by_class, Units.of(train))
        say("The explainer holds some training scans; share it as you would the data.")

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Swap ever more regions until a scan flips, and then `strength` times that many."""
        model, x, start = space.model, space.x, space.start
        source = model.logits(x).argmax(1)
        ranks = self.orders.to(x.device)[source, target].argsort(1).cpu()
        donors = torch.stack(
            [self._nearest_donor(z, int(k)) for z, k in zip(start, target, strict=True)]
        )
        can_swap = space.free & ~donors.isnan()

        def swap(rows: Tensor, counts: Tensor) -> Tensor:
            regions = (ranks[rows.cpu()] < counts[rows, None].cpu()).numpy()
            elements = np.stack([space.kind.elements_of(chosen) for chosen in regions])
            is_swapped = torch.tensor(elements, device=x.device)[:, None] & can_swap[rows]
            # A few regions of a matrix seldom have room to change while all others stay.
            part = space[rows] if space.kind.has_bounds else replace(space[rows], free=is_swapped)
            z = part.constrain(donors[rows].where(is_swapped, start[rows]))
            return space.kind.decode(z, x[rows])

        all_rows = torch.arange(len(x), device=x.device)
        unflipped = all_rows
        counts = x.new_zeros(len(x))
        while len(unflipped) and counts.max() < self.orders.shape[2]:
            counts[unflipped] = (counts[unflipped] * GROWTH).ceil().clamp(min=1)
            logits = model.for_rows(unflipped).logits(swap(unflipped, counts))
            unflipped = unflipped[model.margin(logits, target[unflipped]) <= 0]
        return swap(all_rows, strength * counts)

    def _nearest_donor(self, z: Tensor, target: int) -> Tensor:
        """Find the donor that is most like z, repeated to its length; z itself if there is none."""
        donors = [
            donor.to(z).repeat(math.ceil(len(z) / len(donor)), 1)[: len(z)]
            for name, donor in sorted(self.donors.items())
            if name.startswith(f"{target}.")
        ]
        profile = _profile(z, 1)

        def distance(donor: Tensor) -> float:
            return float((_profile(donor.nan_to_num(), 1) - profile).square().sum())

        return min(donors, key=distance, default=z)

    def to_record(self) -> store.Record:
        return store.Record({}, store.nest("donor", self.donors) | {"orders": self.orders})

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.orders = record.tensors["orders"]
        self.donors = store.unnest("donor", record.tensors)
        if record.version == 1:  # its gaps are zeros
            self.donors = {name: x.where(x != 0, torch.nan) for name, x in self.donors.items()}

    def describe(self) -> dict[str, Any]:
        return {"donors": len(self.donors), "holds_real_scans": True}


def _encode_with_gaps(scan: Scan) -> Tensor:
    return torch.tensor(scan.kind.encode(scan.with_gaps[None])[0])


def _order_regions(by_class: list[list[Scan]], units: Units) -> Tensor:
    """Sort the regions by how much two classes' mean profiles differ: (source, target, regions)."""
    scans = list(chain(*by_class))
    frames = min(len(scan.encoded) for scan in scans)

    def profile(scan: Scan) -> Tensor:
        return _profile(units.standardize(torch.tensor(scan.encoded)), frames)

    zero = torch.zeros_like(profile(scans[0]))
    means = torch.stack(
        [sum(map(profile, members), zero) / max(1, len(members)) for members in by_class]
    )
    differences = torch.stack([(means - source).square().sum(1) for source in means])
    kind = scans[0].kind
    by_region = np.apply_along_axis(kind.sum_by_region, 2, differences.numpy())
    return torch.from_numpy(by_region).argsort(dim=2, descending=True, stable=True)


def _profile(z: Tensor, frames: int) -> Tensor:
    """Describe each region of an encoded scan, as (features, regions).

    With one frame, that is its value. A series gives its first `frames` and its correlations.
    """
    if len(z) == 1:
        return z
    return torch.cat([crop_or_pad(z, frames) / frames**0.5, connectivity(z)])
