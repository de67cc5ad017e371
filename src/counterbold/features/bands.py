"""Each region's amplitude in narrow bands of frequency."""

from functools import lru_cache

import torch
from torch import Tensor

from counterbold.features.activation import mean_frame
from counterbold.features.family import TimeCourseFamily
from counterbold.features.spectrum import squared_modulus

BANDS = 12
FEWEST_POINTS = 128  # of the Fourier transform, so that no band is empty


class Bands(TimeCourseFamily):
    """The root of the power in each band, from the slowest. The bands widen with frequency."""

    name = "bands"
    is_secondary = True
    needs_frame_times = True

    def __call__(self, z: Tensor, weights: Tensor) -> Tensor:
        x = (z - mean_frame(z, weights)) * (weights / weights.sum(1, True).clamp(min=1e-30)).sqrt()
        points = max(z.shape[1], FEWEST_POINTS)
        power = squared_modulus(torch.fft.rfft(x, points, dim=1))
        return (_members(points).to(z) @ power + 1e-6).sqrt().flatten(1)


def band_limits() -> Tensor:
    """Give the (BANDS + 1,) frequencies between the bands, in cycles a frame."""
    return 0.5 * torch.linspace(0, 1, BANDS + 1) ** 1.5


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _members(points: int) -> Tensor:
    """(BANDS, frequencies): sums a squared spectrum into each band's share of the variance."""
    band = torch.bucketize(torch.fft.rfftfreq(points), band_limits()[1:-1])
    return (band == torch.arange(BANDS)[:, None]) * (2 / points)
