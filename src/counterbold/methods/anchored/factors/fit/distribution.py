"""How the used factors' values are distributed over the training scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit.mixture import membership
from counterbold.methods.anchored.factors.fit.responses import Probe
from counterbold.methods.anchored.factors.moving import values_of
from counterbold.methods.anchored.factors.personal import overall_level
from counterbold.methods.anchored.factors.subgroups import Subgroups

LOW_FIDELITY, HIGH_FIDELITY = 0.25, 0.5  # shares of the margin's variance within the subgroups


@dataclass(frozen=True)
class Distribution:
    """Everything here is (scans,) or (scans, factors), unless it says otherwise."""

    probe: Probe
    factors: Sequence[Factor]

    @cached_property
    def values(self) -> Tensor:
        """The factors as they are measured."""
        return self.probe.values(self.factors)

    @cached_property
    def level_slopes(self) -> Tensor:
        """(factors,): how each follows a scan's overall level, within the classes."""
        level = _less_group_means(self._level, self.probe.classes)[:, 0]
        return level @ self.values / (level @ level).clamp(min=1e-12)

    @property
    def adjusted(self) -> Tensor:
        """The values, less what the overall level explains."""
        return self.values - self._level * self.level_slopes

    @cached_property
    def members(self) -> Tensor:
        """Each scan's subgroup."""
        return membership(self.adjusted, self.probe.classes)

    @cached_property
    def subgroups(self) -> Subgroups:
        """The subgroups of the adjusted values."""
        return Subgroups.of(self.adjusted, self.probe.classes, self.members, self._margins)

    @property
    def is_high(self) -> Tensor:
        """Mark where a scan's subgroup is in the upper half of all subgroups' range."""
        centres = self.subgroups.centres
        return (centres > (centres.amin(0) + centres.amax(0)) / 2)[self.members]

    @property
    def agreement(self) -> float:
        """The share of scans whose likeliest subgroup is of the class that the model gives them."""
        groups = self.subgroups
        likeliest = groups.likelihoods(self.adjusted).argmax(1)
        return float((groups.classes[likeliest] == self.probe.classes).float().mean())

    def reliability(self, groups: Tensor) -> Tensor:
        """Measure how well each scan's deviation from its group repeats in its other half.

        The result is (factors,), for whole scans by Spearman and Brown's rule; NaN without time.
        """
        if not self.probe.train.scan_kind.has_time:
            return torch.full((len(self.factors),), torch.nan)
        first, second = (_less_group_means(half, groups) for half in self._in_halves)
        r = F.cosine_similarity(first, second, 0).clamp(0, 1)
        return 2 * r / (1 + r)

    @property
    def fidelity(self) -> float:
        """Rate from 0 to 1 how well the factors predict the model's margin within each subgroup.

        A model that saturates, or that memorised these scans, gets 0: its typical margin is no
        guide to a typical scan.
        """
        probe, members = self.probe, self.members
        if not probe.model.classes:
            return 1.0
        margins = self._margins[:, None].double()
        x, y = (_less_group_means(column, members) for column in (self.values.double(), margins))
        if y.norm() < 1e-4 * margins.norm():
            return 0.0
        residual = sum(_residual(x[members == k], y[members == k]) for k in members.unique())
        explained = 1 - residual / float(y.square().sum())
        return min(1.0, max(0.0, (explained - LOW_FIDELITY) / (HIGH_FIDELITY - LOW_FIDELITY)))

    @property
    def _margins(self) -> Tensor:
        """How far the model puts each scan inside its class; for a regressor, all alike."""
        probe = self.probe
        if not probe.model.classes:
            return torch.ones(len(probe.logits))
        return probe.model.exact_margin(probe.logits, probe.classes)

    @cached_property
    def _level(self) -> Tensor:
        return self.probe.measured(lambda z: overall_level(self.factors, z)[:, None])

    @cached_property
    def _in_halves(self) -> Sequence[Tensor]:
        def of_halves(z: Tensor) -> Tensor:
            is_early = (torch.arange(z.shape[1]) < z.shape[1] // 2)[:, None]
            halves = z.where(is_early, 0), z.where(~is_early, 0)
            return torch.stack([values_of(self.factors, half) for half in halves], 1)

        offsets = self._level * self.level_slopes
        return (self.probe.measured(of_halves) - offsets[:, None]).unbind(1)


def _residual(x: Tensor, y: Tensor) -> float:
    """Regress y on x, and give the sum of squared errors that new scans would have."""
    errors = y - x @ torch.linalg.pinv(x) @ y
    return float(errors.square().sum()) * len(x) / max(1, len(x) - 1 - x.shape[1])


def _less_group_means(values: Tensor, groups: Tensor) -> Tensor:
    members = F.one_hot(groups).to(values)
    return values - members @ (members.T @ values / members.sum(0).clamp(min=1)[:, None])
