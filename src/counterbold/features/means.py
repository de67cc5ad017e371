"""The mean over people of what `Fields` measures in their scans."""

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
    """Over people, of their own means. Those of different people add up."""

    count: np.ndarray
    total: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(
        cls, explanations: Iterable[Explanation], measure: Callable[[Explanation], np.ndarray]
    ) -> "GroupMean":
        return cls.of_each(explanations, lambda e: {"": measure(e)})[""]

    @classmethod
    def of_each(
        cls,
        explanations: Iterable[Explanation],
        measures: Callable[[Explanation], dict[str, np.ndarray]],
    ) -> dict[str, "GroupMean"]:
        """Of several measures, in one pass."""
        people, sums = defaultdict(list), dict[str, torch.Tensor]()
        for explanation in explanations:
            people[explanation.participant].append(explanation)
        for scans in people.values():
            first, *others = map(measures, scans)
            for name, own in first.items():
                own = mean_of_known(np.stack([own, *(o[name] for o in others)])) if others else own
                if name not in sums:
                    sums[name] = torch.zeros(3, len(own), dtype=torch.float64)
                _add(sums[name], own)
        found = {name: own.numpy() for name, own in sums.items()}
        return {k: cls(len(people) - gaps.astype(int), *rest) for k, (gaps, *rest) in found.items()}

    def __add__(self, other: "GroupMean") -> "GroupMean":
        return GroupMean(
            self.count + other.count, self.total + other.total, self.squares + other.squares
        )

    def of_at_least(self, people: int) -> "GroupMean":
        return GroupMean(
            *(own * (self.count >= people) for own in (self.count, self.total, self.squares))
        )

    @property
    def effect(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.total / self.count

    def columns(self) -> dict[str, np.ndarray]:
        """With the 95% t interval."""
        mean, count = self.effect, self.count
        with np.errstate(invalid="ignore", divide="ignore"):
            error = np.sqrt(np.maximum(0, self.squares / count - mean**2) / (count - 1))
        margin = stdtrit(np.arange(-1, count.max(initial=0)), 0.975)[count] * error
        return {
            "effect": mean,
            "ci_low": mean - margin,
            "ci_high": mean + margin,
            "n_people": count,
        }


def _add(sums: torch.Tensor, values: np.ndarray) -> None:
    """sums: (3, features), of the gaps, the values and their squares."""
    x = torch.from_numpy(values).double()
    if np.isnan(values).any():
        sums[0] += x.isnan()
        x = x.nan_to_num()
    sums[1] += x
    sums[2].addcmul_(x, x)


def pearson(a: np.ndarray, b: np.ndarray) -> float:
    """Pearson's, where both are known; 0 if either is constant."""
    both = np.isfinite(a) & np.isfinite(b)
    if both.sum() < 2:
        return 0.0
    a, b = (x[both].astype(float) - x[both].mean(dtype=float) for x in (a, b))
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) or 1))
