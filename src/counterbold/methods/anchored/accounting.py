"""Sharing the model's change of mind among the clear factors, the group factor and the rest."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from counterbold.data.factors import OTHER, FactorChange
from counterbold.methods.anchored.factors.describing import Uncertainty, described
from counterbold.methods.anchored.stages import Stages
from counterbold.methods.space import EditSpace

LEAST_GROUP_MOVE = 0.2  # in its score, which differs by 2 between the classes
LEAST_SHARE = 0.1  # that is put down to other evidence
NAMED_ENERGY = 0.9  # of the edit, in the regions that are named
MOST_NAMED = 16


def factor_changes(
    stages: Stages,
    uncertainty: Uncertainty | None,
    space: EditSpace,
    edited: Tensor,
    target: Tensor,
) -> list[list[FactorChange]]:
    """List each scan's clear factors, the parts of the group factor, and any other evidence."""
    z = space.points(edited)
    changes: list[list[FactorChange]] = [[] for _ in edited]
    left = [1.0] * len(space)
    if stages.factors and uncertainty:
        clear = described(stages.factors, uncertainty, space, z, target)
        changes, left = clear.changes, (1 - clear.share).tolist()
    of_group = stages.group.changes(space, edited, target)
    for row, (listed, parts, share) in enumerate(zip(changes, of_group, left, strict=True)):
        whole = parts[-1]
        has_moved = target.ndim == 2 or abs(whole.after - whole.value) > LEAST_GROUP_MOVE * share
        is_the_groups = stages.group.is_heeded and (has_moved or share <= LEAST_SHARE)
        first = len(listed)
        listed += [_given(part, first, share if is_the_groups else 0) for part in parts]
        if not is_the_groups and share > LEAST_SHARE:
            rows = slice(row, row + 1)
            listed.append(
                _other(stages, space[rows], z[rows], target[rows], len(listed) + 1, share)
            )
    return changes


def _given(part: FactorChange, others: int, share: float) -> FactorChange:
    """Number a part of the group factor after the clear factors, and give it what they left."""
    return replace(
        part,
        number=part.number + others,
        share=share * part.share,
        share_low=part.share_low and share * part.share_low,
        share_high=part.share_high and share * part.share_high,
        is_changed=part.is_changed and share > 0,
    )


def _other(
    stages: Stages, scan: EditSpace, z: Tensor, target: Tensor, number: int, share: float
) -> FactorChange:
    """Describe evidence of no known kind by where it was edited, and by the model's own answer."""
    answers = scan.start_logits, scan.logits(z)
    if target.ndim == 2:
        value, after, typical = float(answers[0]), float(answers[1]), float(target[0, 0])
    else:
        value, after = (float(scan.model.margin(logits, target)) for logits in answers)
        typical = float(stages.margins[int(target)])
    energy = scan.kind.sum_by_region((z - scan.start)[0].square().sum(0).cpu().numpy())
    order = np.argsort(-energy, kind="stable")
    count = np.searchsorted(energy[order].cumsum(), NAMED_ENERGY * energy.sum()) + 1
    return FactorChange(
        number=number,
        feature=OTHER,
        regions=tuple(order[: min(count, MOST_NAMED)].tolist()),
        is_group=False,
        value=value,
        after=after,
        typical=typical,
        share=share,
        is_changed=bool(energy.any()),
    )
