"""A table of features as a ridge regression sees it, centred and scaled, without a copy."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from counterbold.runtime.memory import column_blocks
from counterbold.runtime.products import row_products


@dataclass(frozen=True)
class Kernel:
    """Stands for (x − centre) × scale."""

    x: Tensor  # (rows, features)
    centre: Tensor  # (features,)
    scale: Tensor  # (features,)

    @cached_property
    def products(self) -> Tensor:
        """(rows, rows): those of each two rows."""
        products = torch.zeros(len(self.x), len(self.x), dtype=torch.float64)
        for columns in column_blocks(self.x):
            block = self.x[:, columns] - self.centre[columns]
            products += row_products(block.mul_(self.scale[columns]))
        return products

    def weights(self, duals: Tensor) -> Tensor:
        """Turn weights on the rows (outputs, rows) into those on x itself: (outputs, features)."""
        return (duals @ self.x).addr_(duals.sum(1), self.centre, alpha=-1) * self.scale.square()
