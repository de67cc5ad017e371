"""Which of two regions leads: their lagged correlation, less the same with the roles swapped."""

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
        x = unit_columns(z, weights)
        later = x.new_zeros(x.shape)
        for lag in range(1, LONGEST_LAG + 1):
            later[:, :-lag] += x[:, lag:]
        leads = product(x.mT, later) / LONGEST_LAG
        return edges(leads - leads.mT)

    def tables(self, uses_time: bool) -> list[str]:
        return ["regions"] if uses_time and self.axes.regions > 1 else []
