"""The fewest regions that flip a decision: bisect over those that a free edit changed most."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.explain.attempts import Editor, EditTask


def with_fewest_regions(
    editor: Editor, jobs: Sequence[EditTask], unrestricted: Sequence[Explanation]
) -> list[Explanation]:
    """For one batch. Each result flipped when it was tried, and did not with one region fewer."""
    best = list(unrestricted)
    change = [np.nan_to_num(explanation.region_change()) for explanation in best]
    ranks = [np.argsort(np.argsort(-own, kind="stable")) for own in change]
    too_few = [0] * len(jobs)
    enough = [
        int(np.count_nonzero(c)) * (e.status == "flipped")
        for c, e in zip(change, best, strict=True)
    ]
    while waiting := [i for i in range(len(jobs)) if enough[i] - too_few[i] > 1]:
        # Geometric means, since the answer is usually small.
        counts = {i: max(too_few[i] + 1, isqrt(max(1, too_few[i]) * enough[i])) for i in waiting}
        for strength in {unrestricted[i].strength or 0.0 for i in waiting}:
            own = [i for i in waiting if (unrestricted[i].strength or 0.0) == strength]
            narrowed = [replace(jobs[i], frozen_regions=ranks[i] >= counts[i]) for i in own]
            for i, attempt in zip(own, editor.try_strengths(narrowed, [strength]), strict=True):
                if attempt.status == "flipped":
                    best[i], enough[i] = attempt, counts[i]
                else:
                    too_few[i] = counts[i]
    return best
