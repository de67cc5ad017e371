"""The fewest regions that flip a decision: bisect over those that a free edit changed most."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, isqrt

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.explain.attempts import Editor, EditTask
from counterbold.explain.holding import Holding

ABOUT_AS_FEW = 1.5  # times as many regions
NOT_UNIQUE = (
    "These regions are one answer among several: about as few others, with none of these among "
    "them, change the decision too."
)


def with_fewest_regions(
    editor: Editor,
    tasks: Sequence[EditTask],
    unrestricted: Sequence[Explanation],
    holding: Holding | None = None,
) -> list[Explanation]:
    """Narrow one batch's edits. Each result flipped, and did not with one region fewer."""
    best = list(unrestricted)
    ranks = [_ranks(explanation) for explanation in best]
    too_few = [0] * len(tasks)
    enough = [_count(e) if e.status == "flipped" else 0 for e in best]
    while waiting := [i for i in range(len(tasks)) if enough[i] - too_few[i] > 1]:
        counts = {i: _between(too_few[i], enough[i]) for i in waiting}
        frozen = {i: ranks[i] >= counts[i] for i in waiting}
        for i, attempt in _flipped_without(frozen, editor, tasks, best, holding).items():
            best[i] = attempt
            enough[i] = counts.pop(i)
        for i, count in counts.items():
            too_few[i] = count
    return _with_caveats(editor, tasks, best, holding)


def _with_caveats(
    editor: Editor, tasks: Sequence[EditTask], best: list[Explanation], holding: Holding | None
) -> list[Explanation]:
    """Say so where about as few other regions would do, since a refit may well name those."""
    named = {
        i: tasks[i].frozen_regions.ravel() | (_ranks(explanation) < _count(explanation))
        for i, explanation in enumerate(best)
        if explanation.status == "flipped"
    }
    with_room = {i: is_named for i, is_named in named.items() if not is_named.all()}
    frozen = {
        i: named[i] | (_ranks(attempt) >= ceil(ABOUT_AS_FEW * _count(best[i])))
        for i, attempt in _flipped_without(with_room, editor, tasks, best, holding).items()
    }
    for i in _flipped_without(frozen, editor, tasks, best, holding):
        best[i] = best[i].altered(caveat=NOT_UNIQUE)
    return best


def _flipped_without(
    frozen: dict[int, np.ndarray],
    editor: Editor,
    tasks: Sequence[EditTask],
    best: Sequence[Explanation],
    holding: Holding | None,
) -> dict[int, Explanation]:
    """Edit some tasks again at their strengths, with these frozen regions. Return what flips."""
    attempts: dict[int, Explanation] = {}
    for strength in {best[i].strength for i in frozen}:
        rows = [i for i in frozen if best[i].strength == strength]
        narrowed = [replace(tasks[i], frozen_regions=frozen[i]) for i in rows]
        attempts |= zip(rows, editor.try_strengths(narrowed, [strength or 0.0]), strict=True)
    flipped = {i: attempt for i, attempt in attempts.items() if attempt.status == "flipped"}
    if holding is None:
        return flipped
    # Very few regions may flip the decision, and yet be too few to put the marks back.
    return {i: edit for i, edit in flipped.items() if holding.keeps_marks(editor, tasks[i], edit)}


def _ranks(explanation: Explanation) -> np.ndarray:
    """Number the regions from the one that changed most."""
    return np.argsort(np.argsort(-np.nan_to_num(explanation.region_change()), kind="stable"))


def _count(explanation: Explanation) -> int:
    return int(np.count_nonzero(np.nan_to_num(explanation.region_change())))


def _between(too_few: int, enough: int) -> int:
    """The geometric mean, since the answer is usually small."""
    return max(too_few + 1, isqrt(max(1, too_few) * enough))
