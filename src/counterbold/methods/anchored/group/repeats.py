"""How far a person's deviation from their class repeats in a second measurement."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.features.connectivity import connectivity, edges
from counterbold.methods.anchored.group.answers import Answers, correlation

MOST_PAIRS = 100
FEWEST_PAIRS = 10  # beyond those that the classes' means use up
FEWEST_FRAMES = 8  # in each half


@dataclass(frozen=True)
class Repeats:
    """Two measurements (pairs, features) of the same people, less their class's mean."""

    first: Tensor
    second: Tensor
    are_halves: bool  # each is half as long as a scan

    @classmethod
    def of_halves(cls, train: Cohort, answers: Answers) -> "Repeats | None":
        """Measure the connections in each half of some series."""
        is_long = [(~scan.censored).sum() >= 2 * FEWEST_FRAMES for scan in train]
        n_classes = answers.y.shape[1]
        rows = subsample([i for i, flag in enumerate(is_long) if flag], MOST_PAIRS + n_classes)
        if len(rows) < FEWEST_PAIRS + n_classes:
            return None
        firsts, seconds = [], []
        for row in rows:
            scan = train[row]
            first, second = torch.tensor(scan.array[~scan.censored]).float().chunk(2)
            firsts.append(edges(connectivity(first)))
            seconds.append(edges(connectivity(second)))
        return cls._within_classes(torch.stack(firsts), torch.stack(seconds), rows, answers, True)

    @classmethod
    def of_scans(cls, x: Tensor, train: Cohort, answers: Answers) -> "Repeats | None":
        """Pair two scans of one person that get the same answer. x: (scans, features)."""
        n_classes = answers.y.shape[1]
        rows_of = defaultdict(list)
        for row, k in enumerate(answers.y.argmax(1).tolist()):
            rows_of[train[row].participant, k].append(row)
        pairs = [(rows[0], rows[-1]) for rows in rows_of.values() if len(rows) > 1]
        if len(pairs) < FEWEST_PAIRS + n_classes:
            return None
        first, second = map(list, zip(*subsample(pairs, MOST_PAIRS + n_classes), strict=True))
        return cls._within_classes(x[first], x[second], first, answers, False)

    @classmethod
    def _within_classes(
        cls, first: Tensor, second: Tensor, rows: list[int], answers: Answers, are_halves: bool
    ) -> "Repeats":
        index = torch.tensor(rows)
        return cls(answers.residuals(first, index), answers.residuals(second, index), are_halves)

    def of_features(self, weights: Tensor) -> float:
        """Give the reliability of a single feature, pooled by `weights` (classes, features)."""
        size = weights.norm(dim=0)
        first, second = (self.first * size).view(-1, 1), (self.second * size).view(-1, 1)
        return float(self._at_full_length(correlation(first, second)))

    def of_sums(self, weights: Tensor) -> Tensor:
        """Give the reliability (sums,) of each weighted sum of features (sums, features)."""
        return self._at_full_length(correlation(self.first @ weights.T, self.second @ weights.T))

    def _at_full_length(self, r: Tensor) -> Tensor:
        """Apply the Spearman–Brown formula to halves."""
        r = r.clamp(0, 1)
        return 2 * r / (1 + r) if self.are_halves else r
