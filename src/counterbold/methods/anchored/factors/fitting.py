"""Fitting the factors: search the training scans, ask the model, and find the subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.data.splits import subsample
from counterbold.methods.anchored.factors import uncertainty
from counterbold.methods.anchored.factors.candidates import Candidate, candidates
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.gating import Gate
from counterbold.methods.anchored.factors.moving import values_of
from counterbold.methods.anchored.factors.personal import Factors, overall_level
from counterbold.methods.anchored.factors.responses import Probe, responses_to
from counterbold.methods.anchored.factors.subgroups import Subgroups, membership
from counterbold.methods.anchored.factors.uncertainty import Uncertainty, less_group_means
from counterbold.methods.anchored.factors.unmixing import with_added_variance, with_unmixing
from counterbold.priors.gaussian import GaussianPrior

FEWEST_SCANS = 24
TRIAL_SCANS = 24
LEAST_EXPLAINED = 0.5  # of the model's gap between the classes, in a quarter of the trial's scans
LEAST_LEAK, BY_PRODUCT_LEAK = 0.03, 0.4  # into an ignored factor, relative to the used one's move


class Trial(NamedTuple):
    """What the factors' edits did to some training scans."""

    shares: Tensor  # (scans,): of the way to a typical answer of the target class
    changes: Tensor  # (scans, factors that were watched)


@dataclass(frozen=True)
class FactorFitter:
    """Finds the factors of one model."""

    probe: Probe
    prior: GaussianPrior
    relevance: Tensor  # (elements,): how far the model looks at each
    differentiable: bool
    generator: torch.Generator

    def fit(self) -> tuple[Factors, Uncertainty] | None:
        """Give None if the evidence is diffuse, or is one pattern that everyone shares."""
        probe = self.probe
        if len(probe.train) < FEWEST_SCANS or len(self._classes.unique()) < 2:
            return None
        clear = self._candidates()
        if not clear:
            return None
        factors = [candidate.factor for candidate in clear]
        values = probe.values(factors)
        responses = responses_to(probe, factors, values, [c.precedence for c in clear])
        if not responses.used:
            return None
        parts = [
            Gate(
                probe, factors[k], values[:, k], moves, self.differentiable, self.generator
            ).split()
            for k, moves in responses.used.items()
        ]
        used = [part for part, _ in parts]
        held = [rest for part, rest in parts if rest and rest.overlaps(part)]
        fitted, adjusted, members, repeats = self._with_subgroups(used, held)
        if not self._adds_to_the_group_factor(fitted):
            return None

        trial = self._trial(fitted, factors)
        leaks = trial.changes.square().mean(0).sqrt() / values.std(0).clamp(min=1e-12)
        leaks /= leaks[list(responses.used)].max().clamp(min=1e-12)
        if trial.shares.quantile(0.75) < LEAST_EXPLAINED:
            return None
        held += [
            factors[k]
            for k in responses.ignored
            if LEAST_LEAK < leaks[k] < BY_PRODUCT_LEAK and any(map(factors[k].overlaps, used))
        ]
        slopes = [uncertainty.response_slopes(m, self.generator) for m in responses.used.values()]
        return replace(fitted, held=held, explained=float(trial.shares.quantile(0.5))), Uncertainty(
            uncertainty.centre_errors(adjusted, members, self._resamples),
            torch.stack(slopes, 1),
            torch.tensor([clear[k].stability for k in responses.used]),
            repeats,
        )

    @cached_property
    def _classes(self) -> Tensor:
        logits = self.probe.logits
        if self.probe.model.classes:
            return logits.argmax(1)
        return (logits[:, 0] > logits[:, 0].median()).long()

    @cached_property
    def _resamples(self) -> Tensor:
        return uncertainty.resampled(self.probe.train.independent_groups, self.generator)

    def _candidates(self) -> list[Candidate]:
        train, units = self.probe.train, self.probe.units
        clear = candidates(train, self._classes, units, self.relevance, self._resamples)
        return [one._replace(factor=with_unmixing(one.factor, self.prior)) for one in clear]

    def _with_subgroups(
        self, used: list[Factor], held: list[Factor]
    ) -> tuple[Factors, Tensor, Tensor, Tensor]:
        probe, classes = self.probe, self._classes
        values, level = probe.values(used), torch.empty(len(classes))
        for rows, space in probe.spaces(torch.arange(len(classes))):
            level[rows] = overall_level(used, space.start)
        centred = less_group_means(level[:, None], classes)[:, 0]
        slopes = centred @ values / (centred @ centred).clamp(min=1e-12)
        adjusted = values - level[:, None] * slopes
        members = membership(adjusted, classes)
        if probe.train.scan_kind.has_time:
            halves = uncertainty.values_in_halves(probe, used) - level[:, None] * slopes
            within, repeats = (uncertainty.reliability(halves, by) for by in (members, classes))
        else:
            within, repeats = torch.ones(len(used)), torch.full((len(used),), torch.nan)
        subgroups = Subgroups.of(adjusted, classes, members)
        are_high = (subgroups.centres > sum(subgroups.centres.aminmax(dim=0)) / 2)[members]
        used = [
            with_added_variance(f, probe, values[:, k], are_high[:, k]) for k, f in enumerate(used)
        ]
        held = [replace(f, added_variance=0.0) for f in held]
        fidelity = self._fidelity(values, members)
        return Factors(used, held, subgroups, slopes, within, fidelity), adjusted, members, repeats

    def _fidelity(self, values: Tensor, members: Tensor) -> float:
        """Rate from 0 to 1 how well the factors predict the margin within each subgroup.

        A model that saturates, or that memorised these scans, gets 0: its typical margin is no
        guide to a typical scan.
        """
        model = self.probe.model
        if not model.classes:
            return 1.0
        margins = model.margin(self.probe.logits, self._classes)[:, None]
        x, y = (less_group_means(v.double(), members) for v in (values, margins))
        residual = 0.0
        for k in members.unique():
            inside, answers = x[members == k], y[members == k]
            errors = answers - inside @ torch.linalg.pinv(inside) @ answers
            freedom = max(1, len(inside) - 1 - x.shape[1])
            residual += float(errors.square().sum()) * len(inside) / freedom
        total = float(y.square().sum())
        if total < 1e-8 * float(margins.square().sum()):
            return 0.0
        return min(1.0, max(0.0, 4 * (1 - residual / total) - 1))

    def _adds_to_the_group_factor(self, fitted: Factors) -> bool:
        """The group factor is better at a pattern that is the same in everyone."""
        is_series = self.probe.train.scan_kind.has_time
        its_families = {"pattern"} if self.probe.model.classes else {"pattern", "connections"}
        is_beyond_it = is_series and any(one.family not in its_families for one in fitted.used)
        return is_beyond_it or fitted.subgroups.has_several

    def _trial(self, fitted: Factors, watched: Sequence[Factor]) -> Trial:
        """Move some training scans to the runner-up class, or to a regressor's other half."""
        probe, model = self.probe, self.probe.model
        shares, changes = [], []
        for rows, space in probe.spaces(
            torch.tensor(subsample(range(len(probe.train)), TRIAL_SCANS))
        ):
            logits = probe.logits[rows]
            if model.classes:
                target = logits.topk(2).indices[:, 1]
                goal = probe.gap / 2
            else:
                value = probe.logits.median() + probe.gap * (0.5 - self._classes[rows])
                target, goal = torch.stack([value, torch.zeros_like(value)], 1), 0.0
            z = fitted.shifted(space, space.start, fitted.goals(space, logits, target).shifts)
            before, after = (model.margin(y, target) for y in (logits, space.logits(z)))
            shares.append((after - before) / (goal - before))
            changes.append(values_of(watched, z) - values_of(watched, space.start))
        return Trial(torch.cat(shares).nan_to_num(), torch.cat(changes))
