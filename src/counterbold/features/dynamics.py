"""Coupling that comes and goes: how much a correlation varies between windows of a series."""

from torch import Tensor

from counterbold.data.kinds import Kind
from counterbold.features.connectivity import edges, unit_columns
from counterbold.features.family import PairFamily
from counterbold.runtime.products import gram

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
        series, shares = _in_windows(z, weights, overlap=1)
        mean = mean_square = z.new_zeros(())
        # One window at a time, since all their correlations would not fit the processor's cache.
        for window, share in zip(series.unbind(1), shares.T[..., None], strict=True):
            correlations = edges(gram(window))
            weighted = share * correlations
            mean = mean + weighted
            mean_square = mean_square.addcmul(weighted, correlations)
        return _deviation(mean, mean_square)

    def combined(self, z: Tensor, weights: Tensor, loadings: Tensor) -> Tensor:
        """Average the pairs within each window first, so that their sampling noise cancels."""
        series, shares = _in_windows(z, weights, overlap=4)
        correlations = gram(series.flatten(0, 1)).unflatten(0, shares.shape)
        values = edges(correlations) @ loadings.abs()
        return _deviation((shares * values).sum(1), (shares * values.square()).sum(1))

    def tables(self, uses_time: bool) -> list[str]:
        return ["regions"] if uses_time and self.axes.regions > 1 else []


def _in_windows(z: Tensor, weights: Tensor, overlap: int) -> tuple[Tensor, Tensor]:
    """Give the `unit_columns` of (batch, windows, frames, regions), and each window's share.

    overlap: how many windows cover a frame.
    """
    frames = z.shape[1]
    window = min(frames, max(SHORTEST_WINDOW, frames // MOST_WINDOWS))
    z, weights = (x.unfold(1, window, max(1, window // overlap)).mT for x in (z, weights))
    totals = weights.sum((2, 3)).square()  # a window with few frames has a noisy correlation
    return unit_columns(z, weights), totals / totals.sum(1, keepdim=True).clamp(min=1e-30)


def _deviation(mean: Tensor, mean_square: Tensor) -> Tensor:
    return (mean_square - mean.square()).clamp(min=1e-6).sqrt()
