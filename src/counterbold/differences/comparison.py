"""One pair of classes: who can be compared, whether anything stands in the way, and the test."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from counterbold.classifiers.builtin.reference import MOST_VALUES
from counterbold.data.cohort import Cohort
from counterbold.differences.design import Design
from counterbold.differences.lengths import has_designed_lengths, with_equal_frames
from counterbold.differences.nuisances import Nuisances, number
from counterbold.differences.permutation import draws_of, permuted_labels
from counterbold.differences.units import PermutationUnits, strata_of, with_labels
from counterbold.differences.views import NullDraws, Pair, View, views
from counterbold.errors import format_names
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.seeds import derive_seed

LEAST_UNEXPLAINED = 0.1  # of the label's variance
WAY_OUT = "adjust (--adjust) chooses the nuisances"


@dataclass(frozen=True)
class Account:
    """What was done, for the description. It names nobody."""

    obstacle: str = ""  # why nothing was tested
    people: int = 0
    within: str = ""
    has_relatives: bool = False
    adjusted: list[str] = field(default_factory=list)
    is_cut: bool = False  # to equal frames
    unknown: dict[str, int] = field(default_factory=dict)  # scans left out, by what they lack
    unmatched: int = 0  # people left out, since their site has one label
    label: str | None = None  # a nuisance that is the label


@dataclass(frozen=True)
class Comparison:
    account: Account
    draws: dict[View, NullDraws] = field(default_factory=dict)


@dataclass(frozen=True)
class Question:
    """All that a comparison depends on beside the scans."""

    nuisances: Nuisances
    fields: FeatureSet
    uses_time: bool
    is_regression: bool
    permutations: int
    seed: int

    @property
    def width(self) -> int:
        """The features of the largest family, roughly."""
        fields = self.fields
        if not fields.kind.has_connections:
            return fields.regions
        return fields.regions * max(fields.frames if self.uses_time else 1, fields.regions // 2)

    def compare(self, cohort: Cohort, pair: Pair) -> Comparison:
        cohort = with_labels(cohort, None if self.is_regression else pair)
        if len(cohort.classes) < 2:
            return Comparison(Account("the scans lack true labels of the model's classes"))
        if self.is_regression:
            cohort = _with_each_persons_mean(cohort)
        nuisances = self.nuisances
        cohort, account = _usable(cohort, nuisances)
        everyone = PermutationUnits.of(cohort, max(100, MOST_VALUES // self.width), nuisances)
        if not everyone.can_move:
            return Comparison(Account(self._lack_of_overlap(everyone, account)))
        units = everyone.where(everyone.is_comparable)
        table = nuisances.table([scan for scans in units.scans for scan in scans])
        design = Design.of(units, table)
        labels = self._coded(units.labels, pair)
        if obstacle := self._inseparability(design, table, labels):
            return Comparison(Account(obstacle))

        rng = np.random.default_rng(derive_seed(self.seed, "null", pair))
        y = permuted_labels(design, labels, self.permutations, rng)
        draws = draws_of(design, labels, y, self.fields, views(self.fields, self.uses_time))
        people = _people(units)
        account = replace(
            account,
            people=people,
            within=units.within,
            has_relatives=units.has_relatives,
            adjusted=list(design.terms),
            unmatched=_people(everyone) - people,
        )
        return Comparison(account, dict(draws))

    def _coded(self, labels: list[str], pair: Pair) -> np.ndarray:
        """Higher on the side of the pair's second."""
        if self.is_regression:
            values = np.array([number(label) for label in labels])
            return (values.mean() - values) / (values.std() or 1)
        return np.array([label == pair[1] for label in labels], float)

    def _lack_of_overlap(self, units: PermutationUnits, account: Account) -> str:
        both = "two different labels" if self.is_regression else "both classes"
        if len(set(units.labels)) > 1:
            return f"no site has {both}; {WAY_OUT}"
        lacking = format_names(account.unknown) or "a length"
        return f"the scans for which {lacking} is known do not have {both}; {WAY_OUT}"

    def _inseparability(self, design: Design, table: pd.DataFrame, labels: np.ndarray) -> str:
        if not design.terms:
            return ""
        if design.freedom < 2:
            return f"too few people are left to allow for {format_names(design.terms)}; {WAY_OUT}"
        of_scans = np.repeat(labels, [len(scans) for scans in design.units.scans])
        culprits = [
            name
            for name in design.terms
            if design.unexplained(labels, name) < LEAST_UNEXPLAINED
            or (not self.is_regression and _are_apart(table[name], of_scans))
        ]
        if not culprits and design.unexplained(labels) < LEAST_UNEXPLAINED:
            culprits = list(design.terms)
        what = "label" if self.is_regression else "class"
        return (
            f"the {what} cannot be told from {format_names(culprits)}; {WAY_OUT}"
            if culprits
            else ""
        )


def _with_each_persons_mean(cohort: Cohort) -> Cohort:
    """For a label such as age at yearly visits, which varies more between people than within."""
    values = pd.Series([number(label) for label in cohort.labels])
    means = values.groupby(np.array(cohort.people_or_runs)).transform("mean")
    if np.allclose(values, means) or means.var() <= (values - means).var():
        return cohort
    return cohort.subset(replace(s, label=str(mean)) for s, mean in zip(cohort, means, strict=True))


def _usable(cohort: Cohort, nuisances: Nuisances) -> tuple[Cohort, Account]:
    """The scans whose nuisances are known, over equal frames if a task has set their lengths.

    Where a nuisance is unknown it still leaves its mark on the scan, and no filled-in value can
    take that out. A person who is compared with themselves needs only those that change.
    """
    table, strata = nuisances.table(cohort), strata_of(cohort, nuisances)
    is_repeated = np.array([stratum.is_person for stratum in strata])
    people = np.array(cohort.people_or_runs)
    keep, unknown = np.ones(len(cohort), bool), {}
    for name in table.columns[table.isna().any()]:
        lacks = table[name].isna().to_numpy()
        if table[name].groupby(people).nunique().max() < 2:
            lacks = lacks & ~is_repeated
        if lacks.any():
            keep, unknown[name] = keep & ~lacks, int(lacks.sum())
    account = Account(unknown=unknown, label=nuisances.label)
    is_designed = "length" in table and has_designed_lengths(cohort)
    cohort = cohort.where(keep)
    if not is_designed:
        return cohort, account
    cohort = with_equal_frames(cohort, strata_of(cohort, nuisances))
    return cohort, replace(account, is_cut=True)


def _are_apart(values: pd.Series, labels: np.ndarray) -> bool:
    """Whether the two classes' values do not overlap."""
    if values.dtype == "category" or values.isna().any():
        return False
    first, second = values[labels == 0], values[labels == 1]
    return first.max() < second.min() or second.max() < first.min()


def _people(units: PermutationUnits) -> int:
    return len({scans[0].participant for scans in units.scans})
