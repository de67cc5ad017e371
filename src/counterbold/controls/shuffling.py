"""Labels that can be exchanged: between the people of a site, or within a person."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from counterbold.controls.covariates import number
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.spellings import group_key
from counterbold.data.splits import at_most


class Stratum(NamedTuple):
    is_person: bool
    name: tuple[str, ...]  # a person's, or a value of each column that is a site or a scanner


@dataclass(frozen=True)
class Units:
    scans: list[list[Scan]]  # each unit's: one person's (or one person's run's), with one label
    strata: np.ndarray  # (units,): labels move only within one
    within: str  # what the strata are, if there are several

    @classmethod
    def of(cls, cohort: Cohort, most: int = 1 << 30) -> "Units":
        """most: units, roughly."""
        by_person: dict[str, dict[object, list[Scan]]] = defaultdict(lambda: defaultdict(list))
        for scan, person in zip(cohort, cohort.people_or_runs, strict=True):
            by_person[person][scan.label].append(scan)
        units_each = math.ceil(sum(map(len, by_person.values())) / (len(by_person) or 1)) or 1
        units = [
            (person, by_person[person][label])
            for person in at_most(sorted(by_person), most // units_each)
            for label in sorted(by_person[person], key=str)
        ]
        places = cohort.roles.columns("site", "scanner")

        def stratum_of(person: str, scan: Scan) -> Stratum:
            """Someone with several labels swaps them among their own scans."""
            if len(by_person[person]) > 1:
                return Stratum(True, (person,))
            return Stratum(False, tuple(group_key(scan.info.get(place, "")) for place in places))

        strata = [stratum_of(person, scans[0]) for person, scans in units]
        numbers = {stratum: i for i, stratum in enumerate(sorted(set(strata)))}
        if any(stratum.is_person for stratum in strata):
            within = "person" if len(cohort.people) > 1 else "run"
        else:
            within = "site" if len(numbers) > 1 else ""
        numbered = np.array([numbers[stratum] for stratum in strata], int)
        return cls([scans for _, scans in units], numbered, within)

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
