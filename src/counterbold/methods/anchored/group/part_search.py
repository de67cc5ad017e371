"""Looking for the heaviest blocks of connections, or sets of regions, in the witness's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import from_edges

MOST_PARTS = 5
MOST_REGIONS = 8  # in each set
MOST_ELEMENTS = 0.01  # the share of a large map in one part
LEAST_SHARE = 0.05  # of the largest part's weight
LEAST_LEVEL = 1e-3  # the mean of a time course, relative to its RMS, that is not just rounding
SEEDS = 6  # regions from which a block is grown


class Part(NamedTuple):
    """A few features of one class's weights."""

    row: int  # of the weights
    features: Tensor  # (n,), their positions
    readout: Tensor  # (n,), whose product with those features gives the part's value
    regions: Tensor  # (n, 1 or 2), those of each feature
    weights: Tensor  # (n,)


@dataclass(frozen=True)
class Search:
    """Looks for parts in the weights of one family."""

    axes: FeatureAxes
    in_connections: bool
    n_features: int

    def parts(self, weights: Tensor) -> list[Part]:
        """Take the heaviest part out of the weights (classes, features), again and again."""
        weights = weights.clone()
        matrices: dict[int, _Matrix] = {}  # by row
        parts = []
        heaviest = 0.0
        for _ in range(MOST_PARTS):
            row = int(weights.square().sum(1).argmax()) if len(weights) > 1 else 0
            if self.in_connections:
                if row not in matrices:
                    matrices[row] = _Matrix(weights[row], self.axes.regions)
                features, readout, regions = self._block(matrices[row])
                for matrix in matrices.values():
                    matrix.remove(regions)
            else:
                features, readout, regions = self._set(weights[row])
            part = Part(row, features, readout, regions, weights[row, features])
            mass = float(part.weights.square().sum())
            heaviest = max(heaviest, mass)
            if mass <= LEAST_SHARE * heaviest:
                break
            parts.append(part)
            weights[:, features] = 0
        return parts

    def regions_of(self, parts: Sequence[Part]) -> Tensor:
        """Add up the sizes of each part's weights in each region: (parts, regions)."""
        n_regions = (
            self.axes.regions if self.in_connections else self.n_features // self.axes.frames
        )
        involvement = torch.zeros(len(parts), n_regions)
        for by_region, part in zip(involvement, parts, strict=True):
            for regions in part.regions.T:
                by_region.index_add_(0, regions, part.weights.abs())
        return involvement

    def _block(self, matrix: "_Matrix") -> tuple[Tensor, Tensor, Tensor]:
        """Give the features, readout and regions of the heaviest block of connections."""
        pairs = matrix.heaviest_block()
        features = self._edge_numbers[pairs[:, 0], pairs[:, 1]].long()
        return features, torch.ones(len(pairs)) / len(pairs), pairs

    def _set(self, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give the same for a set of a map's elements, or of regions with one time course."""
        by_frame = weight.view(self.axes.frames, -1)
        course = F.normalize(by_frame[:, by_frame.square().sum(0).argmax()], dim=0)
        most = max(MOST_REGIONS, int(MOST_ELEMENTS * by_frame.shape[1]))
        members = _best_set(course @ by_frame, most).nonzero()[:, 0]
        if len(by_frame) == 1:
            course = torch.ones(1)
        else:
            course = F.normalize(by_frame[:, members].sum(1), dim=0) / len(by_frame) ** 0.5
            course = _upwards(course)
        frames, regions = torch.cartesian_prod(course.nonzero()[:, 0], members).T
        features = frames * by_frame.shape[1] + regions
        return features, course[frames] / len(members), regions[:, None]

    @cached_property
    def _edge_numbers(self) -> Tensor:
        regions = self.axes.regions
        return from_edges(torch.arange(regions * (regions - 1) // 2, dtype=torch.int32), regions)


class _Matrix:
    """The weights of connections, from which blocks are removed one by one."""

    def __init__(self, weight: Tensor, regions: int) -> None:
        self.matrix = from_edges(weight[: regions * (regions - 1) // 2], regions)
        self.strengths = _strengths(self.matrix)

    def remove(self, pairs: Tensor) -> None:
        """Set the connections between these regions (n, 2) to 0."""
        first, second = pairs.T
        self.matrix[first, second] = self.matrix[second, first] = 0
        changed = pairs.unique()
        self.strengths[:, changed] = _strengths(self.matrix[changed])

    def heaviest_block(self) -> Tensor:
        """List the connections (n, 2) between two sets of regions with large weights of one sign.

        Each set is chosen to suit the other in turn. The two may share regions.
        """
        regions = len(self.matrix)
        seeds = self.strengths.topk(min(SEEDS, regions)).indices
        first = second = F.one_hot(seeds, regions).float()  # (signs, seeds, regions)
        for _ in range(5):
            first, second = second, _best_set(self._sums(second), MOST_REGIONS)
        shared = first * second  # whose connections must count once
        sums = (self._sums(first) * second - self._sums(shared) * shared / 2).sum(2)
        counts = first.sum(2) * second.sum(2) - shared.sum(2) * (shared.sum(2) + 1) / 2
        best = (sums / counts.clamp(min=1).sqrt()).argmax()
        sets = (marks.flatten(0, 1)[best].nonzero()[:, 0] for marks in (first, second))
        pairs = torch.cartesian_prod(*sets).sort(1).values.unique(dim=0)
        return pairs[self.matrix[pairs[:, 0], pairs[:, 1]] != 0]

    def _sums(self, sets: Tensor) -> Tensor:
        """Add up the rows that (signs, seeds, regions) marks, negated for the second sign."""
        rows = sets.sum((0, 1)).nonzero()[:, 0]
        sums = sets[..., rows] @ self.matrix[rows]
        sums[1].neg_()
        return sums


def _upwards(course: Tensor) -> Tensor:
    """Choose the sign with which a part's value rises where activity does.

    In z-scored series the course sums to 0, up to rounding, so there its peaks point upwards.
    """
    leaning = course.sum() if course.sum().abs() > LEAST_LEVEL else course.pow(3).sum()
    return course if leaning >= 0 else -course


def _strengths(rows: Tensor) -> Tensor:
    """Add up each row's highest weights, and then the sizes of its lowest: (signs, rows)."""
    count = min(MOST_REGIONS, rows.shape[1])
    highest, lowest = rows.topk(count).values, rows.topk(count, largest=False).values
    return torch.stack([highest, -lowest]).clamp(min=0).sum(2)


def _best_set(values: Tensor, most: int) -> Tensor:
    """Mark with 1 the set in each row of `values` that has the largest sum ÷ √size."""
    best, places = values.topk(min(most, values.shape[-1]))
    sizes = torch.arange(1, best.shape[-1] + 1)
    size = sizes[(best.cumsum(-1) / sizes.sqrt()).argmax(-1, keepdim=True)]
    return torch.zeros_like(values).scatter_(-1, places, (sizes <= size).float())
