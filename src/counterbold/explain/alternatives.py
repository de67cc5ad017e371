"""Other ways to the target: those of the method's that flip, and differ from each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from counterbold.data.explanation import Explanation
from counterbold.explain.attempts import Editor, EditTask

MOST_ALIKE = 0.5  # the cosine between two edits that count as different ways
SPARE_RANKS = 8  # how many of the method's ways may be rejected
ROUNDING = 1e-6  # the proximity of a scan that was not edited

Explain = Callable[[Editor, Sequence[EditTask]], list[Explanation]]


def with_alternatives(
    explain: Explain,
    editor: Editor,
    tasks: Sequence[EditTask],
    best: Sequence[Explanation],
    most: int,
) -> list[Explanation]:
    """Add up to `most` alternatives to each of one batch's explanations."""
    alternatives: list[list[Explanation]] = [[] for _ in tasks]
    waiting = [i for i, explanation in enumerate(best) if explanation.is_edited]
    for rank in range(1, most + SPARE_RANKS + 1):
        if not waiting:
            break
        attempts = explain(replace(editor, rank=rank), [tasks[i] for i in waiting])
        ways = {i: e for i, e in zip(waiting, attempts, strict=True) if e.size.proximity > ROUNDING}
        for i, way in ways.items():
            if way.status == "flipped" and _is_new(way, [best[i], *alternatives[i]]):
                alternatives[i].append(way)
        waiting = [i for i in ways if len(alternatives[i]) < most]
    return [e.altered(alternatives=others) for e, others in zip(best, alternatives, strict=True)]


def _is_new(way: Explanation, earlier: Sequence[Explanation]) -> bool:
    direction = _direction(way)
    return all(direction @ _direction(e) < MOST_ALIKE for e in earlier if e.status == "flipped")


def _direction(explanation: Explanation) -> np.ndarray:
    """The edit as a vector of length 1."""
    change = (explanation.after.encoded - explanation.before.encoded).ravel().astype(float)
    return change / np.linalg.norm(change)
