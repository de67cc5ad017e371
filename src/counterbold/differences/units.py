"""Whose labels can be exchanged: a person's own, or those of the families at a site."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.differences.nuisances import Nuisances, number


class Stratum(NamedTuple):
    is_person: bool
    name: tuple[str, ...]  # a person's, or a value of each column that is a site or a scanner


def strata_of(cohort: Cohort, nuisances: Nuisances) -> list[Stratum]:
    """One per scan. Someone with several labels swaps them among their own scans."""
    people, labels_of = cohort.people_or_runs, defaultdict(set)
    for scan, person in zip(cohort, people, strict=True):
        labels_of[person].add(scan.label)
    return [
        Stratum(is_person=True, name=(person,))
        if len(labels_of[person]) > 1
        else Stratum(is_person=False, name=nuisances.place_of(scan))
        for scan, person in zip(cohort, people, strict=True)
    ]


@dataclass(frozen=True)
class PermutationUnits:
    """A unit is the scans of one person, or of one person's run, that have one label."""

    scans: list[list[Scan]]
    strata: np.ndarray  # (units,): labels move only within one
    families: np.ndarray  # (units,)
    is_repeated: np.ndarray  # (units,): whether its stratum is a person
    within: str  # what the strata are, if there are several

    @classmethod
    def of(
        cls, cohort: Cohort, most: int = 1 << 30, nuisances: Nuisances | None = None
    ) -> "PermutationUnits":
        """most: units, roughly."""
        rows_of: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (scan, person) in enumerate(zip(cohort, cohort.people_or_runs, strict=True)):
            rows_of[person][str(scan.label)].append(row)
        units_each = math.ceil(sum(map(len, rows_of.values())) / (len(rows_of) or 1)) or 1
        units = [
            rows_of[person][label]
            for person in subsample(sorted(rows_of), most // units_each)
            for label in sorted(rows_of[person])
        ]
        stratum_of = strata_of(cohort, nuisances or Nuisances.of(cohort))
        family_of = cohort.independent_groups
        strata = [min(stratum_of[row] for row in rows) for rows in units]
        is_repeated = np.array([stratum.is_person for stratum in strata], bool)
        if is_repeated.any():
            within = "person" if len(cohort.people) > 1 else "run"
        else:
            within = "site" if len(set(strata)) > 1 else ""
        scans = [[cohort[row] for row in rows] for rows in units]
        families = _numbered([family_of[rows[0]] for rows in units])
        return cls(scans, _numbered(strata), families, is_repeated, within)

    @property
    def labels(self) -> list[str]:
        return [str(scans[0].label) for scans in self.scans]

    @property
    def members(self) -> list[np.ndarray]:
        return members_of(self.strata)

    @property
    def is_comparable(self) -> np.ndarray:
        """(units,): whether its stratum has another label."""
        labels, comparable = np.array(self.labels), np.zeros(len(self.scans), bool)
        for rows in self.members:
            comparable[rows] = len(set(labels[rows])) > 1
        return comparable

    @property
    def can_move(self) -> bool:
        return bool(self.is_comparable.any())

    @property
    def has_relatives(self) -> bool:
        return len(set(self.families)) < len({scans[0].participant for scans in self.scans})

    @property
    def clusters(self) -> np.ndarray:
        """(units,): the person where they have several labels, and otherwise the family."""
        return _numbered(np.where(self.is_repeated, -1 - self.strata, self.families).tolist())

    def where(self, keep: np.ndarray) -> "PermutationUnits":
        scans = [self.scans[row] for row in np.flatnonzero(keep)]
        strata, families = (_numbered(x[keep].tolist()) for x in (self.strata, self.families))
        return PermutationUnits(scans, strata, families, self.is_repeated[keep], self.within)

    def donors(self, blocks: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, units): whose label each unit takes in each permutation.

        Clusters change places within the blocks of their first units, and each is also shuffled
        in itself (Winkler et al., 2015). One that is larger than its donor repeats the labels.
        """
        clusters = self.clusters
        by_cluster, sizes = clusters.argsort(kind="stable"), np.bincount(clusters)
        starts = sizes.cumsum() - sizes
        ranks = by_cluster.argsort() - starts[clusters]
        # Relatives who each have several labels swap them alike.
        alike = np.where(self.is_repeated, self.families, -1 - clusters) * len(clusters) + ranks
        lots = rng.random((count, len(clusters)))[:, _numbered(alike.tolist())]
        shuffled = (clusters + lots).argsort(1)
        donor = permutations_within(blocks[by_cluster[starts]], count, rng)[:, clusters]
        return np.take_along_axis(shuffled, starts[donor] + ranks % sizes[donor], 1)


def _numbered(values: Sequence[Hashable]) -> np.ndarray:
    numbers = {value: i for i, value in enumerate(sorted(set(values)))}  # type: ignore[type-var]
    return np.array([numbers[value] for value in values], int)


def members_of(strata: np.ndarray) -> list[np.ndarray]:
    order = strata.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def permutations_within(strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, units): permutations that keep each unit in its stratum."""
    moved = np.empty((count, len(strata)), int)
    moved[:, strata.argsort(kind="stable")] = (strata + rng.random(moved.shape)).argsort(1)
    return moved


def with_labels(cohort: Cohort, classes: Iterable[str] | None) -> Cohort:
    """The scans of those classes or, without any, those labelled with a number."""
    if classes is None:
        return cohort.where(math.isfinite(number(label)) for label in cohort.labels)
    wanted = set(classes)
    return cohort.where(label in wanted for label in cohort.labels)
