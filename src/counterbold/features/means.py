"""Means over people of what is measured in their explanations."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import stdtrit

from counterbold.data.explanation import Explanation
from counterbold.features.pooling import mean_of_known


@dataclass(frozen=True)
class GroupMean:
    """Each feature's mean over people, each of whom counts once, with the mean of their scans.

    It is kept as sums, so that those of separate groups of people can be added with `+`.
    """

    count: np.ndarray  # (features,): the people in whom each was measured
    total: np.ndarray  # the sum of their values
    squares: np.ndarray  # and of the squares of those

    @classmethod
    def of(
        cls, explanations: Iterable[Explanation], measure: Callable[[Explanation], np.ndarray]
    ) -> "GroupMean":
        """Average a measure, which gives (features,) for an explanation, with NaN in the gaps."""
        return cls.of_each(explanations, lambda e: {"": measure(e)})[""]

    @classmethod
    def of_each(
        cls,
        explanations: Iterable[Explanation],
        measures: Callable[[Explanation], dict[str, np.ndarray]],
    ) -> dict[str, "GroupMean"]:
        """Average several measures in one pass. `measures` gives them by name."""
        by_person = defaultdict(list)
        for explanation in explanations:
            by_person[explanation.participant].append(explanation)
        sums: dict[str, torch.Tensor] = {}
        for persons_explanations in by_person.values():
            first, *others = map(measures, persons_explanations)
            for name, values in first.items():
                if others:
                    values = mean_of_known(np.stack([values, *(other[name] for other in others)]))
                if name not in sums:
                    sums[name] = torch.zeros(3, len(values), dtype=torch.float64)
                _accumulate(sums[name], values)
        means = {}
        for name, rows in sums.items():
            gaps, total, squares = rows.numpy()
            means[name] = cls(len(by_person) - gaps.astype(int), total, squares)
        return means

    def __add__(self, other: "GroupMean") -> "GroupMean":
        return GroupMean(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    def __getitem__(self, features: np.ndarray) -> "GroupMean":
        return GroupMean(self.count[features], self.total[features], self.squares[features])

    def without(self, values: np.ndarray) -> "GroupMean":
        """Take out one of the people, given their (features,) with NaN in the gaps."""
        is_gap = np.isnan(values)
        x = values.astype(float)
        x[is_gap] = 0
        return GroupMean(self.count - ~is_gap, self.total - x, self.squares - x * x)

    def of_at_least(self, people: int) -> "GroupMean":
        """Withhold the features that were measured in fewer people. Their mean becomes NaN."""
        is_enough = self.count >= people
        if is_enough.all():
            return self
        return GroupMean(
            *(np.where(is_enough, x, 0) for x in (self.count, self.total, self.squares))
        )

    @property
    def effect(self) -> np.ndarray:
        """The mean of each feature; NaN where nobody has it."""
        with np.errstate(invalid="ignore"):
            return self.total / self.count

    @property
    def deviation(self) -> np.ndarray:
        """Each feature's standard deviation over people; NaN where nobody has it."""
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.maximum(0, self.squares / self.count - self.effect**2))

    def columns(self) -> dict[str, np.ndarray]:
        """Give a table's columns: the mean, its 95% t interval and the number of people."""
        mean, count = self.effect, self.count
        with np.errstate(invalid="ignore", divide="ignore"):
            error = self.deviation / np.sqrt(count - 1)
        critical_t_by_count = stdtrit(np.arange(-1, count.max(initial=0)), 0.975)
        margin = critical_t_by_count[count] * error
        return {
            "effect": mean,
            "ci_low": mean - margin,
            "ci_high": mean + margin,
            "n_people": count,
        }


def values_to_measure(e: Explanation) -> int:
    """Size the work of measuring an edit: its array or, if that is larger, its correlations."""
    n_pairs = e.missing.size**2 if e.kind.has_connections else 0
    return max(e.before.size, n_pairs)


def _accumulate(sums: torch.Tensor, values: np.ndarray) -> None:
    """Add one person's values to sums of (3, features): the gaps, the values and their squares."""
    x = torch.from_numpy(values).double()
    if np.isnan(values).any():
        sums[0] += x.isnan()
        x = x.nan_to_num()
    sums[1] += x
    sums[2].addcmul_(x, x)


def where_both_known(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Copy two vectors as float64, without the places where either is not finite."""
    both = np.isfinite(a) & np.isfinite(b)
    if not both.all():
        a, b = a[both], b[both]
    return np.ravel(a).astype(float), np.ravel(b).astype(float)


def pearson(a: np.ndarray, b: np.ndarray) -> float:
    """Correlate two vectors where both are finite. The result is 0 if either is constant."""
    a, b = where_both_known(a, b)
    if len(a) < 2:
        return 0.0
    a -= a.mean()
    b -= b.mean()
    return float(dot(a, b) / (np.sqrt(dot(a, a) * dot(b, b)) or 1))


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Do as `a @ b` does, without BLAS.

    Its threads go on spinning after a long product, and slow torch's next calls.
    """
    return float(np.einsum("i,i", a, b))
