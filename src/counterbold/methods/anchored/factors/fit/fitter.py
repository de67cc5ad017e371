"""The order of the fit: candidates, the model's responses, a trial, and what the model ignores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.data.splits import subsample
from counterbold.methods.anchored.factors.describing import Uncertainty
from counterbold.methods.anchored.factors.factor import Factor
from counterbold.methods.anchored.factors.fit import resampling
from counterbold.methods.anchored.factors.fit.candidates import Candidate, Candidates, candidates
from counterbold.methods.anchored.factors.fit.distribution import Distribution
from counterbold.methods.anchored.factors.fit.gating import Gate
from counterbold.methods.anchored.factors.fit.responses import Move, Probe
from counterbold.methods.anchored.factors.fit.selection import Responses, responses_to
from counterbold.methods.anchored.factors.fit.shaping import shaped, with_its_lags, with_unmixing
from counterbold.methods.anchored.factors.moving import values_of
from counterbold.methods.anchored.factors.personal import Factors
from counterbold.methods.anchored.group.factor import GroupFactor

FEWEST_SCANS = 24
TRIAL_SCANS = 24
# The share of the model's gap between the classes that must be closed in a quarter of the trial's
# scans. Before the gate, a clear factor may still hold evidence that works against it.
LEAST_CLOSED, LEAST_CLOSED_UNGATED = 0.5, 0.2
LEAST_CLOSED_IF_PERSONAL = 0.2  # of the gap that the model would have on new scans
LEAST_AGREEMENT = 0.85  # of the subgroups' classes with the model's decisions
LEAST_LEAK, BY_PRODUCT_LEAK = 0.03, 0.4  # into an ignored factor, relative to the used ones' moves


class Trial(NamedTuple):
    """Factors, and what their edits did to some training scans."""

    factors: Factors
    distribution: Distribution
    closed: Tensor  # (scans,): the share of the way to a typical answer of the target class
    changes: Tensor  # (scans, candidates)

    def closes(self, share: float) -> bool:
        """Whether a quarter of the scans went so much of the way."""
        return bool(self.closed.quantile(0.75) >= share)


@dataclass(frozen=True)
class FactorFitter:
    """Finds the factors of one model."""

    probe: Probe
    group: GroupFactor
    differentiable: bool
    generator: torch.Generator

    def fit(self) -> tuple[Factors, Uncertainty] | None:
        """Give None if the evidence is diffuse, or is one pattern that everyone shares."""
        if not self._may_have_factors or not self._responses.used:
            return None
        chosen = {k: self._candidates[k] for k in self._responses.used}
        trial = self._trial([candidate.factor for candidate in chosen.values()], [])
        if not self._adds_to_the_group_factor(trial.factors):
            return None
        is_clear = any(candidate.division.is_clear for candidate in chosen.values())
        if not (self._suffice(trial) or (is_clear and trial.closes(LEAST_CLOSED_UNGATED))):
            return None
        parts = [self._gate(k, moves).split() for k, moves in self._responses.used.items()]
        used = [part for part, _ in parts]
        if used != [candidate.factor for candidate in chosen.values()]:
            trial = self._trial(
                used, [rest for part, rest in parts if rest and rest.overlaps(part)]
            )
        if not self._suffice(trial):
            return None
        held = [*trial.factors.held, *self._ignored_evidence(trial)]
        factors = replace(trial.factors, held=held, explained=float(trial.closed.quantile(0.5)))
        return factors, self._uncertainty(trial.distribution)

    @property
    def _may_have_factors(self) -> bool:
        """Say so before the model is asked anything."""
        train = self.probe.train
        if len(train) < FEWEST_SCANS or len(self.probe.classes.unique()) < 2:
            return False
        if train.scan_kind.has_time:
            return bool(self._candidates)
        return any(candidate.division.marks_a_minority for candidate in self._candidates)

    @cached_property
    def _resamples(self) -> Tensor:
        return resampling.resampled(self.probe.train.independent_groups, self.generator)

    @cached_property
    def _search(self) -> Candidates:
        return candidates(self.probe, self.group, self._resamples)

    @cached_property
    def _candidates(self) -> list[Candidate]:
        prior = self.group.directions.gaussian
        return [
            one._replace(factor=with_its_lags(with_unmixing(one.factor, prior), self.probe))
            for one in self._search.factors
        ]

    @cached_property
    def _values(self) -> Tensor:
        return self.probe.values([candidate.factor for candidate in self._candidates])

    @cached_property
    def _responses(self) -> Responses:
        return responses_to(self.probe, self._candidates, self._values, self._search.real_share)

    def _suffice(self, trial: Trial) -> bool:
        """Ask less of factors that differ between people and predict the model's decisions."""
        if trial.closes(LEAST_CLOSED):
            return True
        if (
            not trial.factors.subgroups.has_several
            or trial.distribution.agreement < LEAST_AGREEMENT
        ):
            return False
        return trial.closes(LEAST_CLOSED_IF_PERSONAL * self._search.real_share)

    def _gate(self, k: int, moves: Sequence[Move]) -> Gate:
        factor, values = self._candidates[k].factor, self._values[:, k]
        return Gate(self.probe, factor, values, moves, self.differentiable, self.generator)

    def _adds_to_the_group_factor(self, factors: Factors) -> bool:
        """The group factor is better at a pattern that is the same in everyone."""
        if factors.subgroups.has_several:
            return True
        its_families = {"pattern"} if self.probe.model.classes else {"pattern", "connections"}
        families = {factor.family for factor in factors.used}
        return self.probe.train.scan_kind.has_time and not families <= its_families

    def _factors(
        self, used: Sequence[Factor], held: Sequence[Factor]
    ) -> tuple[Factors, Distribution]:
        distribution = Distribution(self.probe, used)
        columns = zip(used, distribution.values.T, distribution.is_high.T, strict=True)
        factors = Factors(
            used=[shaped(factor, self.probe, *arrays) for factor, *arrays in columns],
            held=[factor.alone() for factor in held],
            subgroups=distribution.subgroups,
            level_slopes=distribution.level_slopes,
            reliability=distribution.reliability(distribution.members).nan_to_num(1),
            fidelity=distribution.fidelity,
        )
        return factors, distribution

    def _trial(self, used: Sequence[Factor], held: Sequence[Factor]) -> Trial:
        """Move some training scans to the runner-up class, or to a regressor's other half."""
        probe, model = self.probe, self.probe.model
        factors, distribution = self._factors(used, held)
        watched = [candidate.factor for candidate in self._candidates]
        closed, changes = [], []
        chosen = torch.tensor(subsample(range(len(probe.train)), TRIAL_SCANS))
        for rows, space in probe.spaces(chosen):
            logits = probe.logits[rows]
            if model.classes:
                target, goal = logits.topk(2).indices[:, 1], probe.gap / 2
            else:
                value = probe.logits.median() + probe.gap * (0.5 - probe.classes[rows])
                target, goal = torch.stack([value, torch.zeros_like(value)], 1), 0.0
            z = factors.shifted(space, space.start, factors.shifts(space, logits, target))
            before, after = (space.model.margin(y, target) for y in (logits, space.logits(z)))
            closed.append((after - before) / (goal - before))
            changes.append(values_of(watched, z) - self._values[rows])
        return Trial(factors, distribution, torch.cat(closed).nan_to_num(), torch.cat(changes))

    def _ignored_evidence(self, trial: Trial) -> list[Factor]:
        """Choose the clear factors to hold: those that the model ignores, and that edits disturb.

        One that follows the edits far is a by-product of the same cause, and goes with it.
        """
        leaks = trial.changes.square().mean(0).sqrt() / self._values.std(0).clamp(min=1e-12)
        leaks /= leaks[list(self._responses.used)].max().clamp(min=1e-12)
        return [
            self._candidates[k].factor.alone()
            for k in self._responses.ignored
            if LEAST_LEAK < leaks[k] < BY_PRODUCT_LEAK
            and self._candidates[k].division.is_clear
            and any(map(self._candidates[k].factor.overlaps, trial.factors.used))
        ]

    def _uncertainty(self, distribution: Distribution) -> Uncertainty:
        used = self._responses.used
        slopes = [resampling.response_slopes(moves, self.generator) for moves in used.values()]
        return Uncertainty(
            centre_errors=resampling.centre_errors(
                distribution.adjusted, distribution.members, self._resamples
            ),
            slopes=torch.stack(slopes, 1),
            stability=torch.tensor([self._candidates[k].stability() for k in used]),
            repeats=distribution.reliability(self.probe.classes),
        )
