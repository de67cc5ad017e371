"""Which of two regions leads: their lagged correlation, less the same with the roles swapped."""

from collections.abc import Sequence

from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.features.connectivity import edges, unit_columns
from counterbold.features.family import PairFamily
from counterbold.runtime.products import product

LONGEST_LAG = 3  # frames


class Lags(PairFamily):
    """The mean over lags of 1 to 3 frames. It is positive where the pair's first region leads."""

    name = "lags"
    is_secondary = True
    needs_frame_times = True

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_time

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        return leads(z, weights, [1 / LONGEST_LAG] * LONGEST_LAG)

    def tables(self, uses_time: bool) -> list[str]:
        return ["regions"] if uses_time and self.axes.regions > 1 else []


def leads(z: Tensor, weights: Tensor, by_lag: Sequence[float]) -> Tensor:
    """Add up each pair's leads with a weight for each lag from 1, giving (batch, edges)."""
    x = unit_columns(z, weights)
    later = x.new_zeros(x.shape)
    for lag, weight in enumerate(by_lag, 1):
        if weight:
            later[:, :-lag] += weight * x[:, lag:]
    lagged = product(x.mT, later)
    return edges(lagged - lagged.mT)
