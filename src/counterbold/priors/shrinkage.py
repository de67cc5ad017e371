"""Adapting a saved Gaussian prior to a new cohort, by shrinking that cohort's towards it."""

import math
from collections.abc import Iterable
from statistics import fmean

import torch
from torch import Tensor

from counterbold.priors.gaussian import (
    GaussianPrior,
    expected_error,
    mean_power,
    resample_variances,
)
from counterbold.priors.schedule import T

OWN_WEIGHTS = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)  # of the new cohort, to choose from
TIMES = range(T // 8, T, T // 8)  # at which they are compared


def shrink(
    own: GaussianPrior, saved: GaussianPrior, validation: Iterable[Tensor]
) -> tuple[GaussianPrior, float]:
    """Find the blend that denoises the validation series best, and the weight of `own` in it.

    validation: centred series (length, regions), which are read once for each weight.
    """
    saved = with_spectrum_of(own, saved)
    blends = {weight: blend(saved, own, weight) for weight in OWN_WEIGHTS}
    best = min(blends, key=lambda weight: _mean_log_error(blends[weight], validation))
    return blends[best], best


def with_spectrum_of(own: GaussianPrior, saved: GaussianPrior) -> GaussianPrior:
    """Give the saved Gaussian the new cohort's total power at each frequency.

    That depends on the repetition time and the filter, and even a few scans measure it well.
    """
    variances = resample_variances(saved.variances, len(own.variances))
    shares = variances + torch.finfo(variances.dtype).tiny  # even, where it has no power
    shares /= shares.sum(1, keepdim=True)
    return GaussianPrior(saved.modes, shares * own.variances.sum(1, keepdim=True))


def blend(first: GaussianPrior, second: GaussianPrior, weight: float) -> GaussianPrior:
    """Average two Gaussians' covariances at each frequency, with this weight on the second.

    The modes are those of the averaged covariance of the regions.
    """
    covariance = _covariance(first).lerp(_covariance(second), weight)
    modes = torch.linalg.eigh(covariance).eigenvectors.float().contiguous()
    variances = _variances_along(first, modes).lerp(_variances_along(second, modes), weight)
    return GaussianPrior(modes.to(first.modes.device), variances)


def _covariance(gaussian: GaussianPrior) -> Tensor:
    """Return the covariance of one frame: (regions, regions)."""
    modes = gaussian.modes.cpu().double()
    return (modes * gaussian.variances.mean(0)) @ modes.T


def _variances_along(gaussian: GaussianPrior, modes: Tensor) -> Tensor:
    """Return its variances (frequencies, modes) along other modes (regions, modes)."""
    return gaussian.variances @ (gaussian.modes.cpu().T @ modes).square()


def _mean_log_error(gaussian: GaussianPrior, series: Iterable[Tensor]) -> float:
    """Score its denoiser. With the logarithm, the noisiest times do not decide alone."""
    power = mean_power(series, gaussian.modes.cpu(), len(gaussian.variances))
    return fmean(math.log(expected_error(gaussian.variances, power, t)) for t in TIMES)
