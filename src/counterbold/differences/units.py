"""Which labels a permutation may exchange: a person's own, or those of families at one site."""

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
    """A set of scans within which labels are shuffled: one person's, or one site's."""

    is_person: bool
    name: tuple[str, ...]  # a person's, or a value of each column that is a site or a scanner


def strata_of(cohort: Cohort, nuisances: Nuisances) -> list[Stratum]:
    """Find each scan's stratum.

    Someone with several labels swaps them among their own scans. Everyone else swaps with people at
    the same site.
    """
    people = cohort.people_or_runs
    labels_of = defaultdict(set)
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
    """The units whose labels are shuffled. A unit is one person's scans that have one label.

    In a one-person study, each run takes the place of a person.
    """

    scans: list[list[Scan]]
    strata: np.ndarray  # (units,): labels move only within one
    families: np.ndarray  # (units,)
    is_repeated: np.ndarray  # (units,): whether its stratum is a person
    within: str  # what the strata are, if there are several

    @classmethod
    def of(
        cls, cohort: Cohort, most_units: int = 1 << 30, nuisances: Nuisances | None = None
    ) -> "PermutationUnits":
        """Group the scans into units. Past about `most_units`, a subset of the people is used."""
        rows_of: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (scan, person) in enumerate(zip(cohort, cohort.people_or_runs, strict=True)):
            rows_of[person][str(scan.label)].append(row)
        n_units = sum(len(rows_by_label) for rows_by_label in rows_of.values())
        units_per_person = math.ceil(n_units / len(rows_of)) if rows_of else 1
        units = [
            rows_of[person][label]
            for person in subsample(sorted(rows_of), most_units // units_per_person)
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
        families = _sorted_codes([family_of[rows[0]] for rows in units])
        return cls(scans, _sorted_codes(strata), families, is_repeated, within)

    @property
    def all_scans(self) -> list[Scan]:
        """The scans of one unit after another."""
        return [scan for scans in self.scans for scan in scans]

    @property
    def scan_counts(self) -> list[int]:
        """How many scans each unit has."""
        return [len(scans) for scans in self.scans]

    @property
    def n_people(self) -> int:
        return len({scans[0].participant for scans in self.scans})

    @property
    def labels(self) -> list[str]:
        return [str(scans[0].label) for scans in self.scans]

    @property
    def members(self) -> list[np.ndarray]:
        """The positions of the units in each stratum."""
        return members_of(self.strata)

    @property
    def is_comparable(self) -> np.ndarray:
        """Whether each unit's stratum has another label too: (units,)."""
        labels = np.array(self.labels)
        comparable = np.zeros(len(self.scans), bool)
        for rows in self.members:
            comparable[rows] = len(set(labels[rows])) > 1
        return comparable

    @property
    def can_shuffle(self) -> bool:
        """Whether any stratum has two different labels."""
        return bool(self.is_comparable.any())

    @property
    def has_relatives(self) -> bool:
        return len(set(self.families)) < self.n_people

    @property
    def clusters(self) -> np.ndarray:
        """Number the groups that move together: a family, or a person who has several labels."""
        return _sorted_codes(np.where(self.is_repeated, -1 - self.strata, self.families).tolist())

    def where(self, keep: np.ndarray) -> "PermutationUnits":
        """Select the units that a mask marks."""
        scans = [self.scans[row] for row in np.flatnonzero(keep)]
        strata = _sorted_codes(self.strata[keep].tolist())
        families = _sorted_codes(self.families[keep].tolist())
        return PermutationUnits(scans, strata, families, self.is_repeated[keep], self.within)

    def donors(self, blocks: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `count` permutations, as (count, units): the unit whose label each unit takes.

        Clusters change places within `blocks` (units,), going by their first unit, and each is also
        shuffled in itself (Winkler et al., 2015). One larger than its donor repeats the labels.
        """
        clusters = self.clusters
        sizes = np.bincount(clusters)
        by_cluster = clusters.argsort(kind="stable")
        starts = sizes.cumsum() - sizes  # of each cluster, in that order
        ranks = by_cluster.argsort() - starts[clusters]  # of each unit, in its cluster
        # Relatives who each have several labels share their sort keys, and so swap them alike.
        key_owners = np.where(self.is_repeated, self.families, -1 - clusters)
        key_columns = _sorted_codes((key_owners * len(clusters) + ranks).tolist())
        sort_keys = rng.random((count, len(clusters)))[:, key_columns]
        shuffled = (clusters + sort_keys).argsort(1)
        donor_clusters = permutations_within(blocks[by_cluster[starts]], count, rng)[:, clusters]
        positions = starts[donor_clusters] + ranks % sizes[donor_clusters]
        return np.take_along_axis(shuffled, positions, 1)


def _sorted_codes(values: Sequence[Hashable]) -> np.ndarray:
    numbers = {value: i for i, value in enumerate(sorted(set(values)))}  # type: ignore[type-var]
    return np.array([numbers[value] for value in values], int)


def members_of(strata: np.ndarray) -> list[np.ndarray]:
    """List the positions of each stratum's units, given each unit's stratum."""
    order = strata.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)


def permutations_within(strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw permutations that keep each unit in its stratum: (count, units)."""
    permutations = np.empty((count, len(strata)), int)
    permutations[:, strata.argsort(kind="stable")] = (
        strata + rng.random(permutations.shape)
    ).argsort(1)
    return permutations


def with_labels(cohort: Cohort, classes: Iterable[str] | None) -> Cohort:
    """Select the scans of these classes or, given None, those labelled with a number."""
    if classes is None:
        return cohort.where(math.isfinite(number(label)) for label in cohort.labels)
    wanted = set(classes)
    return cohort.where(label in wanted for label in cohort.labels)
