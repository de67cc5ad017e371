"""The factors of a cohort's explanations: matched between folds, and averaged over people."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.explanation import Explanation
from counterbold.data.factors import NUMBERS, OTHER, WORDS, FactorChange

SAME_REGIONS = 0.5  # the Jaccard index at which two folds have found the same factor
COHORT_COLUMNS = ("share_of_people", "cohort_share", "ci_low", "ci_high")
COLUMNS = ("factor", *WORDS, "change", "n_people", *COHORT_COLUMNS, *NUMBERS, "n_folds")


@dataclass(frozen=True)
class CohortFactors:
    """The factors of one direction. Each fold has its own, and those that agree share a number."""

    examples: dict[int, FactorChange]  # by number, as the first fold to find it has it
    rows: pd.DataFrame  # for each factor of each explanation
    people: list[str]  # of each explanation

    @classmethod
    def of(cls, explanations: Sequence[Explanation], numbers: "FactorNumbers") -> "CohortFactors":
        """Gather the explanations' factors, changed or not."""
        examples: dict[int, FactorChange] = {}
        rows = []
        for e in explanations:
            for change in e.factor_changes:
                number = numbers[e.fold, change.number]
                examples.setdefault(
                    number, replace(change, regions=()) if change.feature == OTHER else change
                )
                identity = e.participant, e.fold, number, change.is_changed, change.change
                rows.append((*identity, *change.in_numbers().values()))
        columns = ["participant", "fold", "factor", "is_changed", "change", *NUMBERS]
        types = {"is_changed": bool} | dict.fromkeys(NUMBERS, float)
        table = pd.DataFrame(rows, columns=columns).astype(types)
        return cls(examples, table, [e.participant for e in explanations])

    def table(self, names: Sequence[str], anatomy: Anatomy) -> pd.DataFrame:
        """Average each factor over the people in whom it rises, and those in whom it falls."""
        scans_by_person = pd.Series(self.people).value_counts()
        table = []
        for (number, change), rows in self.rows[self.rows.is_changed].groupby(["factor", "change"]):
            by_person = rows.groupby("participant")
            shares = (by_person.share.sum() / scans_by_person).fillna(0)
            table.append(
                {"factor": number, "change": change, "n_people": by_person.ngroups}
                | self.examples[number].in_words(names, anatomy)
                | {"share_of_people": by_person.ngroups / len(scans_by_person)}
                | _mean_share(shares)
                | by_person[list(NUMBERS)].mean().mean().to_dict()
                | {"n_folds": self.rows.fold[self.rows.factor == number].nunique()}
            )
        table.sort(key=lambda row: -row["cohort_share"])
        return pd.DataFrame(table, columns=COLUMNS).astype({"is_group": bool})


FactorNumbers = dict[tuple[int, int], int]  # by fold, and number in that fold


def match_folds(explanations: Iterable[Explanation]) -> FactorNumbers:
    """Number the factors of all folds. The first fold's keep their numbers."""
    factors = {(e.fold, c.number): c for e in explanations for c in e.factor_changes}
    numbers: FactorNumbers = {}
    examples: dict[int, FactorChange] = {}
    for (fold, number_in_fold), factor in sorted(factors.items()):
        taken = {number for (other, _), number in numbers.items() if other == fold}
        overlaps = {
            n: _overlap(factor, example) for n, example in examples.items() if n not in taken
        }
        number = max(overlaps, key=overlaps.__getitem__, default=None)
        if number is None or overlaps[number] < SAME_REGIONS:
            number = max(number_in_fold, max(examples, default=-1) + 1)
            examples[number] = factor
        numbers[fold, number_in_fold] = number
    return numbers


def _overlap(a: FactorChange, b: FactorChange) -> float:
    if (a.feature, a.detail, a.is_group) != (b.feature, b.detail, b.is_group):
        return 0.0
    if a.feature == OTHER:
        return 1.0
    jaccard = len({*a.regions} & {*b.regions}) / max(1, len({*a.regions, *b.regions}))
    return max(jaccard, SAME_REGIONS) if a.is_group else jaccard  # that names only a few regions


def _mean_share(shares: pd.Series) -> dict[str, float]:
    """The mean of each person's share, and its 95% t interval."""
    mean = shares.mean()
    margin = stdtrit(len(shares) - 1, 0.975) * shares.std() / np.sqrt(len(shares))
    return {"cohort_share": mean, "ci_low": mean - margin, "ci_high": mean + margin}
