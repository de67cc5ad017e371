"""Choosing the strength on validation scans, and the strengths to retry with."""

from statistics import fmean

from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.explain.attempts import Editor
from counterbold.explain.targets import frozen_in, plan_edits
from counterbold.runtime.progress import progress

WANTED_FLIP_RATE = 0.99
TUNING_SCANS = 100
DEFAULT_GRID = (0.25, 0.5, 1.0, 2.0, 4.0)  # for a method without its own


def tune_strength(
    editor: Editor, validation: Cohort, most: int
) -> tuple[float, list[dict[str, float]]]:
    """Choose the strength with the smallest edits that flips 99%, or else the most scans.

    Strengths are tried from the weakest, until one flips 99% with larger edits than the one
    before. Also returns each trial's outcome. most: validation scans to use.
    """
    scans = validation.subset(subsample(validation, most))
    frozen = frozen_in(scans)
    tasks = [task for (task,) in plan_edits(scans, editor.model, [None] * len(scans), None, frozen)]
    strength_grid = editor.method.strength_grid or DEFAULT_GRID
    trials: list[dict[str, float]] = []
    with progress("Choosing the strength", len(strength_grid) * len(tasks)) as advance:
        for strength in strength_grid:
            flips, distances = [], []
            for batch in editor.batches(tasks):
                explanations = editor.try_strengths([tasks[i] for i in batch], [strength])
                flips += [e.status == "flipped" for e in explanations]
                distances += [e.size.proximity for e in explanations]
                advance(len(batch))
            rate, distance = fmean(flips), fmean(distances)
            is_further = not trials or distance >= trials[-1]["proximity"]
            trials.append({"strength": strength, "flip_rate": rate, "proximity": distance})
            if rate >= WANTED_FLIP_RATE and is_further:
                break
    best = max(trials, key=lambda t: (min(t["flip_rate"], WANTED_FLIP_RATE), -t["proximity"]))
    return best["strength"], trials


def retry_strengths(strength: float, retries: int, both_ways: bool) -> list[float]:
    """List the strength, then ×2, ×4, ...; or ×2, ÷2, ×4, ÷4, ... if too much can fail as well."""
    if not strength:
        return [0.0]
    powers = list(range(retries + 1))
    if both_ways:
        powers = [0, *(sign * power for power in powers[1:] for sign in (1, -1))][: retries + 1]
    return [strength * 2.0**power for power in powers]
