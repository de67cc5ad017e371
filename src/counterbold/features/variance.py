"""The diagonal of a covariance or tangent-space matrix: one variance for each region."""

from typing import cast

import numpy as np
from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.features.family import RegionFamily


class Variance(RegionFamily):
    """The diagonal as it is, for models and statistics alike."""

    name = "variance"

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return isinstance(kind, Matrix) and kind.edits_diagonal

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        return z[:, 0, cast(Matrix, self.axes.kind).n_edges :]

    @property
    def scales(self) -> np.ndarray | float:
        return 1.0 if self.axes.scales is None else self.axes.scales[-self.axes.regions :]
