"""The models that serve as judges: support vector machines, and ridges for a regressor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from counterbold.classifiers.builtin.linear import Features
from counterbold.classifiers.builtin.reference import features_of
from counterbold.data.cohort import Cohort
from counterbold.evaluation.crossfit import numeric_labels, ridge_smoother
from counterbold.runtime.products import product, row_products

BATCH = 96  # scans; at 400 regions, few enough for each batch to reuse the memory of the last


class Round(NamedTuple):
    """One model of a cross-validated judge: whom it judges, and whom it is fitted to."""

    names: set[str] | None  # of the scans to judge; None for all
    train_rows: list[int]

    def positions_in(self, scans: Cohort) -> list[int]:
        """Find the scans that this round judges."""
        return [i for i, scan in enumerate(scans) if self.names is None or scan.name in self.names]


class _Machine(NamedTuple):
    round: Round
    gamma: float
    svc: Any


class SupportVectors:
    """An SVC(C=10, class_weight="balanced") for each round, all from one matrix of distances."""

    def __init__(self, train: Cohort, features: Features, rounds: Sequence[Round]) -> None:
        from sklearn.svm import SVC

        x = features_of(train, features)
        labels = np.array(train.labels)
        means = x.mean(1).double().numpy()
        variances = np.array([row.var() for row in x.numpy()], float)
        self.features = features
        self.centre = x.mean(0)
        self.x = x.sub_(self.centre)
        self.squared_norms = torch.linalg.vector_norm(x, dim=1).square()
        distances = self._distances(x, row_products(x))
        self.train_distances = dict(zip(train, distances, strict=True))
        self.machines = []
        for round_ in rounds:
            rows = round_.train_rows
            if len(set(labels[rows])) > 1:
                # This is scikit-learn's gamma="scale".
                gamma = 1 / (x.shape[1] * (variances[rows].mean() + means[rows].var()) or 1)
                svc = SVC(C=10, class_weight="balanced", kernel="precomputed")
                svc.fit(np.exp(-gamma * distances[np.ix_(rows, rows)]), labels[rows])
                self.machines.append(_Machine(round_, gamma, svc))

    def __call__(self, scans: Cohort) -> list[str | None]:
        """Classify each scan. One that no round judges gets None."""
        distances_of = dict(self.train_distances)
        new_scans = scans.where(scan not in distances_of for scan in scans)
        for start in range(0, len(new_scans), BATCH):
            batch = new_scans[start : start + BATCH]
            x = features_of(batch, self.features).sub_(self.centre)
            batch_distances = self._distances(x, product(x, self.x.T))
            distances_of |= dict(zip(batch, batch_distances, strict=True))
        distances = np.array([distances_of[scan] for scan in scans])
        predicted = np.full(len(scans), None)
        for round_, gamma, svc in self.machines:
            if positions := round_.positions_in(scans):
                kernel = np.exp(-gamma * distances[np.ix_(positions, round_.train_rows)])
                predicted[positions] = svc.predict(kernel).tolist()
        return predicted.tolist()

    def _distances(self, x: torch.Tensor, products: torch.Tensor) -> np.ndarray:
        """(scans, training scans): the squared distances of centred features, from dot products."""
        squared_norms = torch.linalg.vector_norm(x, dim=1, keepdim=True).square()
        return (squared_norms + self.squared_norms - 2 * products).double().numpy()


class _Ridge(NamedTuple):
    round: Round
    weight: torch.Tensor
    bias: float


class Ridges:
    """A ridge regression for each round, all from one Gram matrix."""

    def __init__(self, train: Cohort, features: Features, rounds: Sequence[Round]) -> None:
        x, y = features_of(train, features), numeric_labels(train)
        self.features = features
        self.centre = x.mean(0)
        gram = row_products(x.sub_(self.centre)).double().numpy()
        self.ridges = []
        for round_ in rounds:
            rows = round_.train_rows
            if len(rows) > 2:
                block = gram[np.ix_(rows, rows)]
                dual = _undo_shrinkage(ridge_smoother(block, np.ones((len(rows), 1))), y[rows])
                dual_of_all = x.new_zeros(len(x))  # since x[rows] would copy nearly all of x
                dual_of_all[rows] = torch.tensor(dual).float()
                weight = dual_of_all @ x
                bias = y[rows].mean() - (block @ dual).mean()
                self.ridges.append(_Ridge(round_, weight, bias))

    def __call__(self, scans: Cohort) -> list[float]:
        """Predict each scan's label. One that no round judges gets NaN."""
        predicted = np.full(len(scans), np.nan)
        for round_, weight, bias in self.ridges:
            for i in round_.positions_in(scans):
                x = features_of(scans[i : i + 1], self.features)[0] - self.centre
                predicted[i] = float(x @ weight) + bias
        return predicted.tolist()


def _undo_shrinkage(smoother: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Dual weights, scaled up until the labels rise one to one with leave-one-out predictions."""
    dual = smoother @ y
    y = y - y.mean()
    left_out = y * len(y) / (len(y) - 1) - dual / smoother.diagonal()  # beyond the others' mean
    return dual * max(1.0, (left_out @ y) / (left_out @ left_out or 1))
