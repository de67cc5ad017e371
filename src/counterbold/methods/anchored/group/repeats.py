"""How far a person's deviation from their class repeats in a second measurement."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.features.connectivity import edge_products, unit_columns
from counterbold.methods.anchored.group.answers import Answers, correlation

MOST_PAIRS = 100
FEWEST_PAIRS = 10  # beyond those that the classes' means use up
FEWEST_FRAMES = 8  # in each half


class Reliability(NamedTuple):
    """From 0 to 1, for whole scans."""

    of_features: float  # of a single one, pooled over them
    of_sums: Tensor  # (sums,)


@dataclass(frozen=True)
class Repeats:
    """Two measurements of the same people, which are taken one person at a time."""

    rows: list[int]  # one for each person
    measure: Callable[[int], Tensor]  # from a row to (2, features)
    answers: Answers
    are_halves: bool  # each is half as long as a scan

    @classmethod
    def of_halves(cls, train: Cohort, answers: Answers) -> "Repeats | None":
        """Measure the connections in each half of some series."""
        is_long = [(~scan.censored).sum() >= 2 * FEWEST_FRAMES for scan in train]
        n_classes = answers.y.shape[1]
        rows = subsample([i for i, flag in enumerate(is_long) if flag], MOST_PAIRS + n_classes)
        if len(rows) < FEWEST_PAIRS + n_classes:
            return None

        def measure(row: int) -> Tensor:
            scan = train[row]
            halves = torch.from_numpy(scan.array[~scan.censored]).float().chunk(2)
            return torch.cat([edge_products(unit_columns(half[None])) for half in halves])

        return cls(rows, measure, answers, are_halves=True)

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
        partner = dict(subsample(pairs, MOST_PAIRS + n_classes))
        return cls(list(partner), lambda row: x[[row, partner[row]]], answers, are_halves=False)

    def reliability(self, importance: Tensor, weights: Tensor) -> Reliability:
        """Correlate the two measurements' deviations from their class's mean.

        importance: (features,), by which single features are pooled.
        weights: (sums, features), of the sums that are correlated too.
        """
        basis = self.answers.basis(self.rows)
        products = torch.zeros(2, 2, dtype=torch.float64)
        explained = torch.zeros(basis.shape[1], 2 * len(importance))
        sums = torch.empty(len(self.rows), 2, len(weights))
        for i, row in enumerate(self.rows):
            pair = self.measure(row)
            sums[i] = pair @ weights.T
            pair *= importance
            products += _products(pair)
            explained.addr_(basis[i], pair.flatten())
        for pair in explained:
            products -= _products(pair.view(2, -1))
        pooled = products[0, 1] / products.diagonal().clamp(min=1e-30).prod().sqrt()
        first, second = (x - basis @ (basis.T @ x) for x in sums.unbind(1))
        of_sums = self._at_full_length(correlation(first, second))
        return Reliability(float(self._at_full_length(pooled)), of_sums)

    def _at_full_length(self, r: Tensor) -> Tensor:
        """Apply the Spearman–Brown formula to halves."""
        r = r.clamp(0, 1)
        return 2 * r / (1 + r) if self.are_halves else r


def _products(pair: Tensor) -> Tensor:
    """Give pair @ pair.T, with the small rounding error of a sum, since most of it may cancel."""
    first, second = pair
    shared = (first * second).sum()
    return torch.stack([first.square().sum(), shared, shared, second.square().sum()]).view(2, 2)
