"""A small study of each kind of scan, with models whose behaviour is known.

The contract tests run every method on these. A new kind needs one function and one row here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

import counterbold as cb
from tests.support.models import Coupling
from tests.support.scans import CLASSES


@dataclass
class Example:
    cohort: cb.Cohort
    planted: np.ndarray  # the positions of the regions in which cases differ
    score: Callable  # (batch, ...) -> (batch,): reads those regions, and is above 0 in cases

    def __post_init__(self):
        self.train, self.test = self.cohort.split(0.2)

    @cached_property
    def classifier(self):
        return cb.Classifier(Logits(self.score), CLASSES)

    @cached_property
    def regressor(self):
        return cb.Regressor(self.score)

    @cached_property
    def scored(self):
        """The same study for the regressor: each scan's label is its score, with some noise."""
        arrays = np.stack([scan.array for scan in self.cohort])
        noise = np.random.default_rng(0).standard_normal(len(arrays))
        labels = self.score(torch.tensor(arrays)).numpy() + noise
        cohort = cb.Cohort.from_arrays(
            arrays, labels, self.cohort.participants, kind=self.cohort.kind
        )
        return Example(cohort, self.planted, self.score)


@dataclass
class Logits:
    score: Callable

    def __call__(self, x):
        return self.score(x)[:, None] * x.new_tensor([-0.5, 0.5])


class Margin:
    """How far the planted regions' mean correlation exceeds a threshold."""

    def __init__(self, regions):
        self.coupling = Coupling(regions, threshold=0.5).requires_grad_(False)

    def __call__(self, x):
        return 2 * self.coupling(x)[:, 1]


@dataclass
class Height:
    """How far the planted elements' mean exceeds a threshold."""

    elements: list[int]

    def __call__(self, x):
        return 4 * (x.flatten(1)[:, self.elements].mean(1) - 1.25)


def series():
    cohort, truth = cb.simulate(people=60, regions=8, frames=32, planted=4, size=1.5)
    return Example(cohort, truth.regions, Margin(truth.regions))


def images():
    cohort, truth = cb.simulate("blob", people=60, shape=(8, 8), size=2.5)
    return Example(cohort, truth.regions, Height(truth.regions.tolist()))


def region_maps():
    drawn = images()
    vectors = [scan.array.ravel() for scan in drawn.cohort]
    cohort = cb.Cohort.from_arrays(
        vectors, drawn.cohort.labels, drawn.cohort.participants, kind="map"
    )
    return Example(cohort, drawn.planted, drawn.score)


@dataclass
class MeanEdge:
    """How far the planted regions' mean connection exceeds a threshold."""

    regions: list[int]

    def __call__(self, x):
        block = x[:, self.regions][:, :, self.regions]
        first, second = torch.triu_indices(len(self.regions), len(self.regions), 1)
        return 16 * (block[:, first, second].mean(1) - 0.5)


def matrices():
    runs = series()
    arrays = [np.corrcoef(scan.array.T) for scan in runs.cohort]
    cohort = cb.Cohort.from_arrays(
        arrays, runs.cohort.labels, runs.cohort.participants, kind="matrix"
    )
    return Example(cohort, runs.planted, MeanEdge(runs.planted.tolist()))


EXAMPLES = {"series": [series], "map": [region_maps, images], "matrix": [matrices]}
