"""The test of one pair of classes: who can be compared, and whether the nuisances allow it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from counterbold.classifiers.builtin.reference import MOST_VALUES
from counterbold.data.cohort import Cohort
from counterbold.differences.design import SMALL_SAMPLE, Design
from counterbold.differences.lengths import has_designed_lengths, with_equal_frames
from counterbold.differences.nuisances import Nuisances, number
from counterbold.differences.permutation import draw_nulls, permuted_labels
from counterbold.differences.units import PermutationUnits, strata_of, with_labels
from counterbold.differences.views import NullDraws, Pair, View, list_views
from counterbold.errors import format_names
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.seeds import derive_seed

LEAST_UNEXPLAINED = 0.1  # of the label's variance, which the nuisances must leave
ADJUST_ADVICE = "adjust (--adjust) chooses the nuisances"


@dataclass(frozen=True)
class Account:
    """How one comparison was made, for the description of the test. It names nobody."""

    obstacle: str = ""  # why nothing was tested
    people: int = 0
    within: str = ""  # "site", "person" or "run", if labels were shuffled only within one
    has_relatives: bool = False
    adjusted: list[str] = field(default_factory=list)  # the nuisances that were regressed out
    is_cut: bool = False  # whether the scans were cut to equal frames
    unknown: dict[str, int] = field(default_factory=dict)  # scans left out, by what they lack
    unmatched: int = 0  # people left out, since their site has one label
    label: str | None = None  # a nuisance that was not regressed out, since it is the label


@dataclass(frozen=True)
class Comparison:
    """The outcome for one pair of classes. It has no draws if they could not be tested."""

    account: Account
    draws: dict[View, NullDraws] = field(default_factory=dict)


@dataclass(frozen=True)
class PermutationTest:
    """A test that is set up for a cohort, and can compare any pair of its classes."""

    nuisances: Nuisances
    features: FeatureSet
    uses_time: bool  # whether the model's answer depends on the order of the frames
    is_regression: bool
    permutations: int
    seed: int

    @property
    def width(self) -> int:
        """Roughly how many features the largest family has."""
        regions = self.features.regions
        if not self.features.kind.has_connections:
            return regions
        frames = self.features.frames if self.uses_time else 1
        return regions * max(frames, regions // 2)

    def compare(self, cohort: Cohort, pair: Pair) -> Comparison:
        """Test where two classes differ or, for a regressor, where features follow the label."""
        cohort = with_labels(cohort, None if self.is_regression else pair)
        if len(cohort.classes) < 2:
            return Comparison(Account("the scans lack true labels of the model's classes"))
        if self.is_regression:
            cohort = _with_each_persons_mean(cohort)
        cohort, account = _usable_scans(cohort, self.nuisances)
        all_units = PermutationUnits.of(cohort, max(100, MOST_VALUES // self.width), self.nuisances)
        if not all_units.can_shuffle:
            return Comparison(Account(self._why_nobody_compares(all_units, account)))
        units = all_units.where(all_units.is_comparable)
        table = self.nuisances.table(units.all_scans)
        design = Design.of(units, table)
        labels = self._encode_labels(units.labels, pair)
        if obstacle := self._why_inseparable(design, table, labels):
            return Comparison(Account(obstacle))

        rng = np.random.default_rng(derive_seed(self.seed, "null", pair))
        y = permuted_labels(design, labels, self.permutations, rng)
        # A person's two residuals are opposite, so they have the same squares and products.
        is_between_people = units.is_repeated.mean() < 0.5
        with_spread = is_between_people and design.degrees_of_freedom >= SMALL_SAMPLE
        views = list_views(self.features, self.uses_time, with_spread)
        account = replace(
            account,
            people=units.n_people,
            within=units.within,
            has_relatives=units.has_relatives,
            adjusted=list(design.terms),
            unmatched=all_units.n_people - units.n_people,
        )
        return Comparison(account, draw_nulls(design, labels, y, self.features, views))

    def _encode_labels(self, labels: list[str], pair: Pair) -> np.ndarray:
        """Numbers that are higher towards the pair's second class: for a regressor, "lower"."""
        if self.is_regression:
            values = np.array([number(label) for label in labels])
            return (values.mean() - values) / (values.std() or 1)
        return np.array([label == pair[1] for label in labels], float)

    def _why_nobody_compares(self, units: PermutationUnits, account: Account) -> str:
        both = "two different labels" if self.is_regression else "both classes"
        if len(set(units.labels)) > 1:
            return f"no site has {both}; {ADJUST_ADVICE}"
        lacking = format_names(account.unknown) or "a length"
        return f"the scans for which {lacking} is known do not have {both}; {ADJUST_ADVICE}"

    def _why_inseparable(self, design: Design, table: pd.DataFrame, labels: np.ndarray) -> str:
        """Why the label cannot be told from the nuisances, or "" if it can."""
        if not design.terms:
            return ""
        if design.degrees_of_freedom < 2:
            names = format_names(design.terms)
            return f"too few people are left to allow for {names}; {ADJUST_ADVICE}"
        scan_labels = np.repeat(labels, design.units.scan_counts)

        def determines_label(name: str) -> bool:
            if design.unexplained(labels, name) < LEAST_UNEXPLAINED:
                return True
            return not self.is_regression and _are_apart(table[name], scan_labels)

        confounded = [name for name in design.terms if determines_label(name)]
        if not confounded and design.unexplained(labels) < LEAST_UNEXPLAINED:
            confounded = list(design.terms)
        if not confounded:
            return ""
        noun = "label" if self.is_regression else "class"
        return f"the {noun} cannot be told from {format_names(confounded)}; {ADJUST_ADVICE}"


def _with_each_persons_mean(cohort: Cohort) -> Cohort:
    """Give each person their mean label if it varies mostly between people, as age does."""
    values = pd.Series([number(label) for label in cohort.labels])
    means = values.groupby(np.array(cohort.people_or_runs)).transform("mean")
    if np.allclose(values, means) or means.var() <= (values - means).var():
        return cohort
    return cohort.subset(
        replace(scan, label=str(mean)) for scan, mean in zip(cohort, means, strict=True)
    )


def _usable_scans(cohort: Cohort, nuisances: Nuisances) -> tuple[Cohort, Account]:
    """The scans whose nuisances are known, over equal frames if a task has set their lengths.

    Where a nuisance is unknown it still leaves its mark on the scan, and no filled-in value can
    take that out. A person who is compared with themselves needs only those that change.
    """
    table = nuisances.table(cohort)
    is_repeated = np.array([stratum.is_person for stratum in strata_of(cohort, nuisances)])
    people = np.array(cohort.people_or_runs)
    is_usable = np.ones(len(cohort), bool)
    left_out = {}
    for name in table.columns[table.isna().any()]:
        lacks_value = table[name].isna().to_numpy()
        changes_within_people = table[name].groupby(people).nunique().max() >= 2
        if not changes_within_people:
            lacks_value = lacks_value & ~is_repeated
        if lacks_value.any():
            is_usable &= ~lacks_value
            left_out[name] = int(lacks_value.sum())
    must_cut = "length" in table and has_designed_lengths(cohort)
    cohort = cohort.where(is_usable)
    if must_cut:
        cohort = with_equal_frames(cohort, strata_of(cohort, nuisances))
    return cohort, Account(is_cut=must_cut, unknown=left_out, label=nuisances.label)


def _are_apart(values: pd.Series, labels: np.ndarray) -> bool:
    """Whether the two classes' values do not overlap."""
    if values.dtype == "category" or values.isna().any():
        return False
    first, second = values[labels == 0], values[labels == 1]
    return first.max() < second.min() or second.max() < first.min()
