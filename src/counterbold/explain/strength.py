"""Choosing the strength on validation scans, and the strengths to retry with."""

from statistics import fmean

from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.explain.attempts import Editor
from counterbold.explain.targets import frozen_in, plan_edits
from counterbold.runtime.progress import progress

WANTED_FLIP_RATE = 0.99
TUNING_SCANS = 100
LADDER = (0.25, 0.5, 1.0, 2.0, 4.0)  # for a method without its own


def tune_strength(
    editor: Editor, validation: Cohort, most: int
) -> tuple[float, list[dict[str, float]]]:
    """The closest strength that flips 99% (failing that, the most), and the rungs that it tried.

    It climbs until a rung that flips 99% lies further from the scans than the one below.
    """
    scans = validation.subset(subsample(validation, most))
    frozen = frozen_in(scans)
    jobs = [job for (job,) in plan_edits(scans, editor.model, [None] * len(scans), None, frozen)]
    strength_grid = editor.method.strength_grid or LADDER
    trials: list[dict[str, float]] = []
    with progress("Choosing the strength", len(strength_grid) * len(jobs)) as advance:
        for strength in strength_grid:
            flips, distances = [], []
            for batch in editor.batches(jobs):
                explanations = editor.try_strengths([jobs[i] for i in batch], [strength])
                flips += [e.status == "flipped" for e in explanations]
                distances += [e.size.proximity for e in explanations]
                advance(len(batch))
            rate, distance = fmean(flips), fmean(distances)
            further = not trials or distance >= trials[-1]["proximity"]
            trials.append({"strength": strength, "flip_rate": rate, "proximity": distance})
            if rate >= WANTED_FLIP_RATE and further:
                break
    best = max(trials, key=lambda t: (min(t["flip_rate"], WANTED_FLIP_RATE), -t["proximity"]))
    return best["strength"], trials


def retry_ladder(strength: float, retries: int, both_ways: bool) -> list[float]:
    """The strength, then ×2, ×4, ...; or ×2, ÷2, ×4, ÷4, ..., where too much can fail as well."""
    powers = [(i + 1) // 2 * (1 if i % 2 else -1) if both_ways else i for i in range(retries + 1)]
    return [strength * 2.0**power for power in powers] if strength else [0.0]
