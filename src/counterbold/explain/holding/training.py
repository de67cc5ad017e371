"""The training scans, as `hold` learns from them: their features, labels and the model's scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from counterbold.classifiers.builtin.reference import scans_that_fit, shared_frames
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import fold_numbers
from counterbold.data.units import Units
from counterbold.differences.nuisances import number
from counterbold.explain.holding.halves import Halves
from counterbold.explain.holding.variables import Variable, held_variables, smooth_basis
from counterbold.features import FAMILIES
from counterbold.features.axes import FeatureAxes
from counterbold.features.family import Family
from counterbold.runtime.memory import stack_rows

DIVISIONS = 5
# The first that the scans have is their main family. The other families repeat these.
SEARCHED = (
    "connections",
    "activation",
    "variance",
    "bands",
    "lags",
    "dynamics",
    "peaks",
    "pattern",
)


@dataclass(frozen=True)
class Training:
    """What is known about each training scan."""

    variables: Sequence[Variable]
    features: dict[str, Tensor]  # (scans, features) for each family, the main one first
    axes: FeatureAxes
    scores: Tensor  # (scans, outputs): the model's
    labels: Tensor  # (scans,): a class's position, or a number; NaN if it is unknown
    label_basis: Tensor  # (scans, k)
    halves: Halves  # of the scans that have a label

    @classmethod
    def of(cls, names: Sequence[str], train: Cohort, model: Model, units: Units) -> "Training":
        """Measure the scans in these standard units, and ask the model about them."""
        variables = held_variables(names, train)  # first, since it may refuse a name
        frames = shared_frames(train) if train.scan_kind.has_time else 0
        axes = FeatureAxes(train.scan_kind, train[0].missing.size, frames)
        families = _families(train, axes)
        width = sum(len(_measure(family, train[0], units)) for family in families)
        sample = scans_that_fit(train, 2 * width)
        if len(sample) < len(train):
            train, variables = sample, held_variables([v.name for v in variables], sample)
        features = {family.name: _features(family, train, units) for family in families}
        scores = model.scores(train).float().cpu()
        labels = _labels(train, model.classes, scores)
        if model.classes:
            basis = labels.to_numpy()[:, None] == np.arange(len(model.classes))
        else:
            basis = np.nan_to_num(smooth_basis(labels))
        halves = _halves(train.independent_groups, labels, variables, bool(model.classes))
        return cls(
            variables=variables,
            features={name: x for name, x in features.items() if x.numel()},
            axes=axes,
            scores=scores,
            labels=torch.tensor(labels.to_numpy()).float(),
            label_basis=torch.tensor(basis).float(),
            halves=halves,
        )


def _families(train: Cohort, axes: FeatureAxes) -> list[Family]:
    kind = train.scan_kind
    names = [name for name in SEARCHED if name != "pattern" or kind.has_time]
    applicable = [FAMILIES[name] for name in names if FAMILIES[name].applies_to(kind)]
    return [family(axes) for family in applicable if family.reason_unusable(train) is None]


def _measure(family: Family, scan: Scan, units: Units) -> Tensor:
    z = units.standardize_scan(scan)[None]
    weights = torch.ones(1, z.shape[1], 1)
    weights[0, np.flatnonzero(scan.censored)] = 0
    return family(z, weights)[0]


def _features(family: Family, train: Cohort, units: Units) -> Tensor:
    x = stack_rows(lambda scan: _measure(family, scan, units), train)
    return x.sub_(x.mean(0))


def _labels(train: Cohort, classes: Sequence[str], scores: Tensor) -> pd.Series:
    """Number the true labels or, if most are unknown, the model's answers."""
    if classes:
        positions = {name: position for position, name in enumerate(classes)}
        labels = pd.Series([positions.get(label or "") for label in train.labels], dtype=float)
        answers = scores.argmax(1)
    else:
        labels = pd.Series([number(label) for label in train.labels], dtype=float)
        answers = scores[:, 0]
    if labels.count() < len(labels) / 2:
        labels = pd.Series(answers.numpy(), dtype=float)
    return labels.where(scores.isfinite().all(1).numpy())


def _halves(
    groups: Sequence[str], labels: pd.Series, variables: Sequence[Variable], has_classes: bool
) -> Halves:
    """Divide the people, with each class and each held category in both halves."""
    classes = labels if has_classes else labels > labels.median()
    strata = [str(row) for row in zip(classes, *(v.categories for v in variables), strict=True)]
    sides = torch.tensor([fold_numbers(groups, 2, strata, seed) for seed in range(DIVISIONS)])
    cells = pd.factorize(pd.Series(groups) + " " + labels.map(str))[0]
    return Halves(sides == 0, torch.tensor(labels.notna().to_numpy()), torch.tensor(cells))
