"""What a coupling's edit must know about the rest of the brain."""

from dataclasses import replace

import torch
from torch import Tensor

from counterbold.features.connectivity import unit_columns
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit.responses import Probe
from counterbold.priors.gaussian import GaussianPrior

RIDGE = 0.1  # on the covariance of regions, whose variances are 1
LEAST_DILUTION = 0.05  # that can be measured


def with_unmixing(factor: Factor, prior: GaussianPrior) -> Factor:
    """Give a coupling its regions' columns of the precision matrix. Other factors need none."""
    if factor.family != "connections" or not factor.kind.has_time:
        return factor
    modes, variances = prior.modes.cpu(), prior.variances.mean(0)
    return replace(factor, unmixing=modes / (variances + RIDGE) @ modes[factor.elements].T)


def with_added_variance(factor: Factor, probe: Probe, values: Tensor, is_high: Tensor) -> Factor:
    """Measure whether the coupling adds a signal to its regions, or replaces one.

    An added signal that raises their correlation from r₀ to r₁ dilutes their correlations with all
    other regions by √((1 − r₁) / (1 − r₀)). values, is_high: (scans,).
    """
    if factor.unmixing is None or is_high.all() or not is_high.any():
        return factor
    expected = 1 - float((1 - values[is_high].mean()) / (1 - values[~is_high].mean())) ** 0.5
    if expected < LEAST_DILUTION:
        return factor
    means = torch.zeros(2, len(factor.elements), factor.width)
    for rows, space in probe.spaces(torch.arange(len(values))):
        x = unit_columns(space.start)
        means.index_add_(0, is_high[rows].long(), x[..., factor.elements].mT @ x)
    means[..., factor.elements] = 0
    low, high = means.flatten(1) / is_high.long().bincount()[:, None]
    dilution = 1 - float(high @ low / (low @ low).clamp(min=1e-12))
    return replace(factor, added_variance=min(1.0, max(0.0, dilution / expected)))
