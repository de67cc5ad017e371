"""Networks: connections averaged for each pair of networks, or a map averaged in each."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.forms import edge_regions
from counterbold.data.scan import Scan
from counterbold.features.activation import Activation
from counterbold.features.connectivity import Connections
from counterbold.features.family import Family
from counterbold.features.pooling import membership, pooled


class Networks(Family):
    """One feature for each of `FeatureAxes.network_pairs`."""

    name = "networks"

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_connections or kind.has_activation

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        members = torch.from_numpy(self._membership.toarray()).to(z)
        return self._pooled_family(z, weights) @ members.T / members.sum(1).clamp(min=1)

    def measure(self, scan: Scan) -> np.ndarray:
        return self.pool(self._pooled_family.measure(scan))

    def pool(self, values: np.ndarray) -> np.ndarray:
        """Average the features of the `whole` family into these."""
        return pooled(self._membership, values)

    def by_region(self, values: np.ndarray) -> np.ndarray:
        return self._pooled_family.by_region(pooled(self._membership.T.tocsr(), values))

    def touching(self, regions: np.ndarray) -> np.ndarray:
        return self._membership @ self._pooled_family.touching(regions).astype(np.float32) > 0

    def tables(self, uses_time: bool) -> list[str]:
        return ["networks"] if self.axes.network_names else []

    @property
    def whole(self) -> str:
        return self._pooled_family.name

    @classmethod
    def classifier_name(cls) -> None:
        return None

    @cached_property
    def _pooled_family(self) -> Family:
        return Connections(self.axes) if self.axes.kind.has_connections else Activation(self.axes)

    @cached_property
    def _membership(self) -> Any:
        names = self.axes.network_names
        a, b = self.axes.network_pairs
        feature_of = np.full((len(names) + 1,) * 2, -1)  # the last row is for no network
        feature_of[a, b] = feature_of[b, a] = np.arange(len(a))
        network = np.array([names.index(name) if name else -1 for name in self.axes.network_of])
        if not self.axes.kind.has_connections:
            return membership(feature_of[network, network], len(a))
        first, second = edge_regions(self.axes.regions)
        return membership(feature_of[network[first], network[second]], len(a))
