"""Deciding whether a fit needs prototypes, and whether they may be real scans."""

from dataclasses import replace

import torch
from torch import Tensor

from counterbold.data.splits import subsample
from counterbold.methods.anchored.factors.fit.responses import Probe
from counterbold.methods.anchored.prototypes import MOST_SEARCHED, Prototypes
from counterbold.methods.anchored.stages import Stages
from counterbold.methods.space import EditSpace

TRIAL_SCANS = 12
LEAST_RELEVANCE = 0.05  # of an element that the model reads
SUFFICIENT = 0.75  # of the model's gap between the classes; factors that close it need no trial
RARELY, USUALLY = 0.4, 0.8  # shares of the trial's scans that the other stages flip


def with_prototypes(stages: Stages, probe: Probe, generator: torch.Generator) -> Stages:
    """Add prototypes, if the model has no gradient or its evidence must be placed."""
    if not stages.differentiable:
        return _without_a_gradient(stages, probe, generator)
    relevance = stages.group.relevance
    is_read = relevance > LEAST_RELEVANCE
    if not _has_undescribed_evidence(stages, probe) or is_read.sum() > MOST_SEARCHED:
        return stages
    prototypes = Prototypes.fit(
        probe.space_of, probe.logits, probe.model, relevance, generator, firm=True
    )
    return replace(stages, prototypes=prototypes.searching(is_read))


def _without_a_gradient(stages: Stages, probe: Probe, generator: torch.Generator) -> Stages:
    rows = subsample(range(len(probe.train)), TRIAL_SCANS)
    scans = [probe.space_of(row) for row in rows]
    factors_suffice = stages.factors is not None and stages.factors.explained >= SUFFICIENT
    flipped = 1.0 if factors_suffice else _share_flipped(stages, scans, probe.logits[rows])
    is_main_stage = flipped < RARELY or _has_undescribed_evidence(stages, probe)
    has_time = probe.train.scan_kind.has_time
    relevance = None if has_time else stages.group.relevance  # None has it measured, by swaps
    if stages.factors and not is_main_stage:
        in_factors = torch.cat([factor.elements for factor in stages.factors.used])
        relevance = stages.group.relevance.index_fill(0, in_factors, 2)  # they come first
    prototypes = Prototypes.fit(
        probe.space_of, probe.logits, probe.model, relevance, generator, firm=is_main_stage
    )
    is_read = torch.ones_like(prototypes.relevance, dtype=torch.bool)
    if has_time:
        # Queries leave noise in the group factor, also where the model reads nothing at all.
        is_read = prototypes.used_regions(scans)
        stages = replace(stages, group=stages.group.confined_to(is_read))
    if probe.model.classes:
        prototypes = prototypes.searching(is_read)
    if flipped >= USUALLY and not is_main_stage:
        prototypes = prototypes.without_real_scans()
    return replace(stages, prototypes=prototypes)


def _has_undescribed_evidence(stages: Stages, probe: Probe) -> bool:
    if not probe.model.classes:
        return False
    if stages.factors:
        return bool(stages.factors.subgroups.is_undescribed.any())
    return not stages.group.is_heeded


def _share_flipped(stages: Stages, scans: list[EditSpace], logits: Tensor) -> float:
    """Edit each scan to its runner-up class, or its prediction by half a standard deviation."""
    if logits.shape[1] > 1:
        targets = logits.topk(2).indices[:, 1]
    else:
        change = logits.std() / 2 * (logits.median() + logits.std() / 100 - logits).sign()
        targets = torch.cat([logits + change, change.abs() / 2], 1)
    flipped = 0
    for scan, target in zip(scans, targets[:, None], strict=True):
        z = stages.edit(scan, target, 1.0, [torch.Generator().manual_seed(0)])
        flipped += int(scan.model.margin(scan.logits(z), target) > 0)
    return flipped / len(scans)
