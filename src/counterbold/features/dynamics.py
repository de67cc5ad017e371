"""Coupling that comes and goes: how much a correlation varies between windows of a series."""

from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.features.connectivity import connectivity, edges
from counterbold.features.family import PairFamily

SHORTEST_WINDOW = 16  # frames
MOST_WINDOWS = 12  # end to end


class Dynamics(PairFamily):
    """The standard deviation of each pair's correlation over windows."""

    name = "dynamics"
    is_secondary = True
    needs_frame_times = True

    @staticmethod
    def applies_to(kind: Kind) -> bool:
        return kind.has_time

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        correlations, shares = _in_windows(z, weights, overlap=1)
        return edges(_spread(correlations.flatten(2), shares).view_as(correlations[:, 0]))

    def combined(self, z: Tensor, weights: Tensor, loadings: Tensor) -> Tensor:
        """Average the pairs within each window first, so that their sampling noise cancels."""
        correlations, shares = _in_windows(z, weights, overlap=4)
        return _spread(edges(correlations) @ loadings.abs()[:, None], shares)[:, 0]

    def tables(self, uses_time: bool) -> list[str]:
        return ["regions"] if uses_time and self.axes.regions > 1 else []


def _in_windows(z: Tensor, weights: Tensor, overlap: int) -> tuple[Tensor, Tensor]:
    """Give (batch, windows, regions, regions) of correlations, and each window's share of weight.

    overlap: how many windows cover a frame.
    """
    frames = z.shape[1]
    window = min(frames, max(SHORTEST_WINDOW, frames // MOST_WINDOWS))
    z, weights = (x.unfold(1, window, max(1, window // overlap)).mT for x in (z, weights))
    correlations = connectivity(z.flatten(0, 1), weights.flatten(0, 1)).unflatten(0, z.shape[:2])
    totals = weights.sum((2, 3)).square()  # a window with few frames has a noisy correlation
    return correlations, totals / totals.sum(1, keepdim=True).clamp(min=1e-30)


def _spread(values: Tensor, shares: Tensor) -> Tensor:
    """Take the weighted standard deviation of (batch, windows, n) over the windows."""
    mean, mean_square = shares[:, None] @ values, shares[:, None] @ values.square()
    return (mean_square - mean.square()).clamp(min=1e-6).sqrt()[:, 0]
