"""Labels that can be exchanged: between the people of a site, or within a person."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from counterbold.controls.covariates import number, site_of
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import at_most


@dataclass(frozen=True)
class Units:
    scans: list[list[Scan]]  # each unit's: one person's (or one person's run's), with one label
    strata: np.ndarray  # (units,): labels move only within one
    within: str  # what the strata are, if there are several

    @classmethod
    def of(cls, cohort: Cohort, most: int = 1 << 30) -> "Units":
        """most: units, roughly."""
        found: dict[str, dict[object, list[Scan]]] = defaultdict(lambda: defaultdict(list))
        for scan, group in zip(cohort, cohort.independent_groups if cohort else (), strict=True):
            found[group][scan.label].append(scan)
        each = math.ceil(sum(map(len, found.values())) / (len(found) or 1)) or 1
        groups = at_most(sorted(found), most // each)
        units = [
            (group, found[group][label])
            for group in groups
            for label in sorted(found[group], key=str)
        ]
        keys = [
            f"1{group}" if len(found[group]) > 1 else f"0{site_of(own[0]) or ''}"
            for group, own in units
        ]
        person = "person" if len(cohort.people) > 1 else "run"
        within = person if any(key[0] == "1" for key in keys) else "site" * (len(set(keys)) > 1)
        return cls([own for _, own in units], np.unique(keys, return_inverse=True)[1], within)

    @property
    def labels(self) -> list[str]:
        return [str(own[0].label) for own in self.scans]

    @property
    def members(self) -> list[np.ndarray]:
        return members_of(self.strata)

    @property
    def can_move(self) -> bool:
        labels = np.array(self.labels)
        return any(len(set(labels[own])) > 1 for own in self.members)

    def shuffled(self, rng: np.random.Generator) -> list[Scan]:
        labels = np.array(self.labels, object)[orders(self.strata, 1, rng)[0]]
        pairs = zip(self.scans, labels, strict=True)
        return [replace(scan, label=label) for own, label in pairs for scan in own]


def members_of(strata: np.ndarray) -> list[np.ndarray]:
    order = strata.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def orders(strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, units): permutations that keep each unit in its stratum."""
    found = np.empty((count, len(strata)), int)
    found[:, strata.argsort(kind="stable")] = (strata + rng.random(found.shape)).argsort(1)
    return found


def with_labels(cohort: Cohort, classes: Iterable[str] | None) -> Cohort:
    """The scans of those classes or, without any, those labelled with a number."""
    if classes is None:
        return cohort.where(math.isfinite(number(label)) for label in cohort.labels)
    known: Sequence[str] = list(classes)
    return cohort.where(label in known for label in cohort.labels)
