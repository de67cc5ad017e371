"""The fewest regions that flip a decision: bisect over those that a free edit changed most."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.explain.attempts import Editor, EditTask


def with_fewest_regions(
    editor: Editor, tasks: Sequence[EditTask], unrestricted: Sequence[Explanation]
) -> list[Explanation]:
    """Narrow one batch's edits. Each result flipped, and did not with one region fewer."""
    best = list(unrestricted)
    changes = [np.nan_to_num(explanation.region_change()) for explanation in best]
    ranks = [np.argsort(np.argsort(-change, kind="stable")) for change in changes]
    strengths = [explanation.strength or 0.0 for explanation in best]
    too_few = [0] * len(tasks)
    enough = [
        int(np.count_nonzero(change)) if explanation.status == "flipped" else 0
        for change, explanation in zip(changes, best, strict=True)
    ]
    while waiting := [i for i in range(len(tasks)) if enough[i] - too_few[i] > 1]:
        counts = {i: _between(too_few[i], enough[i]) for i in waiting}
        for strength in {strengths[i] for i in waiting}:
            rows = [i for i in waiting if strengths[i] == strength]
            narrowed = [replace(tasks[i], frozen_regions=ranks[i] >= counts[i]) for i in rows]
            for i, attempt in zip(rows, editor.try_strengths(narrowed, [strength]), strict=True):
                if attempt.status == "flipped":
                    best[i] = attempt
                    enough[i] = counts[i]
                else:
                    too_few[i] = counts[i]
    return best


def _between(too_few: int, enough: int) -> int:
    """The geometric mean, since the answer is usually small."""
    return max(too_few + 1, isqrt(max(1, too_few) * enough))
