"""Weighted sums of a witness's features, and their gradients, without the features themselves.

With U a series' unit columns and W the connections' weights as a symmetric matrix, the weighted sum
of its correlations is ½ Σ U ⊙ UW. So one product, UW, gives both the sum and its gradient.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from counterbold.classifiers.builtin.linear import Features
from counterbold.data.windows import crop_or_pad
from counterbold.features.connectivity import from_edges, unit_columns
from counterbold.methods.steps import dot
from counterbold.runtime.products import product


@dataclass(frozen=True)
class Point:
    """Points z (batch, frames, elements), with the work that all sums at them share."""

    features: Features
    z: Tensor

    @cached_property
    def unit_columns(self) -> Tensor:
        """U, whose Gram matrix holds the correlations."""
        return unit_columns(self.z, self._weights)

    @cached_property
    def scaling(self) -> Tensor:
        """Like z: the factor by which U scales each centred entry."""
        total = self._weights.sum(1, keepdim=True).clamp(min=1e-30)
        by_frame = (self._weights / total).sqrt()
        lengths = by_frame.mT @ (self.unit_columns * self.z)
        return by_frame / lengths.where(lengths > 0, 1)

    @cached_property
    def _weights(self) -> Tensor:
        return self.features.weights_of(self.z).to(self.z)


@dataclass(frozen=True)
class WeightedSum:
    """One sum for each scan of a batch. A family without any weight is None, and costs nothing."""

    pattern: Tensor | None  # (batch, frames, elements)
    coupling: Tensor | None  # W: (batch, regions, regions)

    @classmethod
    def of(cls, features: Features, weight: Tensor) -> "WeightedSum":
        """Lay out weights (batch, features): those of the pattern, and then of any connections."""
        axes = features.axes
        n_edges = axes.regions * (axes.regions - 1) // 2
        size = weight.shape[1] - (n_edges if "connections" in features.families else 0)
        on_pattern, on_edges = weight.tensor_split([size], 1)
        pattern = coupling = None
        if on_pattern.count_nonzero():
            pattern = on_pattern.unflatten(1, (max(1, axes.frames), -1))
        if on_edges.count_nonzero():
            coupling = from_edges(on_edges, axes.regions)
        return cls(pattern, coupling)

    def at(self, point: Point) -> tuple[Tensor, Tensor]:
        """Give the sums (batch,), and their gradient, which is shaped like the points."""
        z = point.z
        if self.pattern is None:
            value, gradient = z.new_zeros(len(z)), torch.zeros_like(z)
        else:
            gradient = crop_or_pad(self.pattern.to(z), z.shape[1])
            value = dot(gradient, z).flatten()
        if self.coupling is None:
            return value, gradient
        u = point.unit_columns
        pull = product(u, self.coupling.to(z))
        by_region = (u * pull).sum(1, keepdim=True)
        pull = pull.addcmul_(u, by_region, value=-1)  # a column of U keeps its length
        return value + by_region.sum((1, 2)) / 2, gradient.addcmul(pull, point.scaling)
