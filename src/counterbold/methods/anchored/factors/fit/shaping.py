"""Learning the shape of a factor's edit from the training scans."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.features.connectivity import unit_columns
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit.responses import Probe
from counterbold.methods.anchored.factors.shapes import Dilution, SharedSignal
from counterbold.priors.gaussian import GaussianPrior

LONGEST_LAG = 8  # frames
FREQUENCIES, LEAST_GAIN = 65, 0.05
RIDGE = 0.25  # on the covariance of regions, whose variances are 1
LEAST_DILUTION = 0.05  # that can be measured


def with_unmixing(factor: Factor, prior: GaussianPrior) -> Factor:
    """Give a coupling in series its regions' columns of the precision matrix."""
    if factor.family != "connections" or not factor.kind.has_time:
        return factor
    modes, variances = prior.modes.cpu(), prior.variances.mean(0)
    unmixing = modes / (variances + RIDGE) @ modes[factor.elements].T
    return replace(factor, signal=SharedSignal(unmixing, torch.ones(()), torch.zeros(())))


def with_its_lags(factor: Factor, probe: Probe) -> Factor:
    """Weight each lag of a lead by how far it follows the factor across the scans."""
    if factor.by_lag is None:
        return factor
    by_lag = probe.values([replace(factor, by_lag=row) for row in torch.eye(LONGEST_LAG)])
    by_lag -= by_lag.mean(0)
    slopes = by_lag[:, : len(factor.by_lag)].mean(1) @ by_lag
    return replace(factor, by_lag=F.normalize(slopes.where(slopes > slopes.max() / 2, 0), 1, dim=0))


def shaped(factor: Factor, probe: Probe, values: Tensor, is_high: Tensor) -> Factor:
    """Compare the scans in which a factor is high with the others. values, is_high: (scans,)."""
    if is_high.all() or not is_high.any():
        return factor
    if factor.family == "bands":
        return replace(factor, gains=_gains(factor, probe, is_high))
    if factor.family != "connections":
        return factor
    if factor.signal:
        return replace(factor, signal=_measured(factor, factor.signal, probe, values, is_high))
    return factor if factor.kind.is_binary else _with_dilution(factor, probe, values, is_high)


def _gains(factor: Factor, probe: Probe, is_high: Tensor) -> Tensor:
    """Give the amplitude that the high scans have and the others lack, relative to its peak."""

    def power(z: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(unit_columns(z[..., factor.elements]), dim=1).abs().square()
        return F.adaptive_avg_pool1d(spectrum.mean(2), FREQUENCIES)

    powers = probe.measured(power)
    excess = (powers[is_high].mean(0) - powers[~is_high].mean(0)).clamp(min=0)
    return (excess / excess.max().clamp(min=1e-30)).sqrt().clamp(min=LEAST_GAIN)


def _measured(
    factor: Factor, signal: SharedSignal, probe: Probe, values: Tensor, is_high: Tensor
) -> SharedSignal:
    """An added signal that raises a correlation from r₀ to r₁ dilutes the regions' others.

    It does so by the factor √((1 − r₁) / (1 − r₀)).
    """
    is_outside = ~torch.isin(torch.arange(factor.width), factor.elements)

    def measure(z: Tensor) -> Tensor:
        x = unit_columns(z)
        outside = (x[..., factor.elements].mT @ x[..., is_outside]).flatten(1)
        return torch.cat([signal.power(z, factor.loadings).mean(1, keepdim=True), outside], 1)

    measured = probe.measured(measure)
    signal = replace(signal, quiet_power=measured[~is_high, 0].median())
    expected = 1 - ((1 - values[is_high].mean()) / (1 - values[~is_high].mean())).sqrt()
    if not expected > LEAST_DILUTION:
        return signal
    dilution = 1 - _ratio(measured[:, 1:], is_high)
    return replace(signal, added_variance=(dilution / expected).clamp(0, 1))


def _with_dilution(factor: Factor, probe: Probe, values: Tensor, is_high: Tensor) -> Factor:
    """Let a matrix's factor change its regions' whole rows, if the training scans show that."""
    is_other = ~np.isin(np.arange(factor.n_regions), factor.regions)
    within, among_others = (factor.kind.elements_of(mask) for mask in (~is_other, is_other))
    is_outside = torch.tensor(~within & ~among_others)
    zeros = -probe.units.mean / probe.units.std
    ratio = _ratio(probe.measured(lambda z: (z[:, 0] - zeros)[:, is_outside]), is_high)
    if not 0 < ratio < 1 - LEAST_DILUTION:
        return factor
    rate = ratio.log() / (values[is_high].mean() - values[~is_high].mean())
    loadings = torch.zeros(factor.width).index_copy(0, factor.elements, factor.loadings)
    is_kept = is_outside | (loadings != 0)
    dilution = Dilution(rate * is_outside[is_kept], zeros[is_kept])
    elements = is_kept.nonzero()[:, 0]
    return replace(factor, elements=elements, loadings=loadings[is_kept], dilution=dilution)


def _ratio(connections: Tensor, is_high: Tensor) -> Tensor:
    """Regress the high scans' mean connections on the others'. connections: (scans, n)."""
    high, low = connections[is_high].mean(0), connections[~is_high].mean(0)
    return high @ low / (low @ low).clamp(min=1e-12)
