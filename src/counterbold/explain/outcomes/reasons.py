"""Why a scan did not flip, and when an answer should be read with care."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from counterbold.data.explanation import Explanation
from counterbold.explain.attempts import EditTask
from counterbold.runtime.progress import say

STABLE = 0.8  # the share of resamples in which a factor must be found again
LEAST_SHARE = 0.5  # of stable factors in a change of mind, for them to account for it
SAID_SENTENCES = 3
NO_ANSWER = "The model gives no answer for the scan."
NO_EDIT = "The method or the model failed on the edit, or gave numbers that are not finite."
RIGID = (
    "The frozen regions all but determine the other connections, as happens when they outnumber "
    "a scan's independent frames, so a valid matrix can hardly change. Freeze fewer regions, or "
    "explain the series with input=."
)
FROZEN = "No edit of what is not frozen reached the target. The decision may need the rest."
TOO_WEAK = "No edit reached the target at any strength that was tried."
UNSTABLE = (
    "These regions are enough to change the decision, but no factor that is found again in "
    "resampled training people accounts for them, so another fit may well name others."
)
PART_OF_FACTOR = (
    "These regions are part of a stable factor, and another fit may name others of its regions. "
    "The factor, in `factors`, is the surer answer."
)


def with_reason(explanation: Explanation, task: EditTask) -> Explanation:
    """Give a reason to a scan that did not flip, unless it has a more exact one."""
    if explanation.reason or explanation.status in ("flipped", "already_target"):
        return explanation
    return explanation.altered(reason=_reason(explanation, task))


def _reason(explanation: Explanation, task: EditTask) -> str:
    if explanation.predicted is None:
        return NO_ANSWER
    if explanation.status == "failed":
        return NO_EDIT
    if task.frozen_regions.any() and _is_rigid(task):
        return RIGID
    if task.frozen_regions.any() or task.frozen_frames:
        return FROZEN
    return TOO_WEAK


def _is_rigid(task: EditTask) -> bool:
    kind = task.scan.kind
    if not kind.has_bounds:
        return False
    free = kind.elements_of(~task.frozen_regions & ~task.scan.missing)
    original = torch.tensor(task.scan.encoded)[None]
    return kind.constraint(original, torch.tensor(free)[None, None], False).is_rigid()


def with_caveat_on_regions(explanation: Explanation) -> Explanation:
    """Warn unless the fewest regions that were found are those of stable factors."""
    if explanation.caveat or explanation.status != "flipped":
        return explanation
    changed = [c for c in explanation.factor_changes if c.is_changed and not c.is_group]
    stable = [c for c in changed if (c.stability or 0) >= STABLE]
    in_factors = {region for change in stable for region in change.regions}
    edited = {*np.flatnonzero(explanation.in_source().region_change() > 0)}
    if not edited <= in_factors or sum(change.share for change in stable) < LEAST_SHARE:
        return explanation.altered(caveat=UNSTABLE)
    return explanation if edited == in_factors else explanation.altered(caveat=PART_OF_FACTOR)


def say_reasons(explanations: Sequence[Explanation]) -> None:
    """Say the commonest reasons and caveats, each once."""
    total = len(explanations)
    for reason, count in Counter(e.reason for e in explanations if e.reason).most_common(
        SAID_SENTENCES
    ):
        say(f"{count} of {total} did not flip. {reason}")
    for caveat, count in Counter(e.caveat for e in explanations if e.caveat).most_common(
        SAID_SENTENCES
    ):
        say(f"A caveat on {count} of {total}: {caveat}")
