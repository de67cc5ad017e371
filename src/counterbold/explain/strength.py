"""Choosing the strength on validation scans, and the ladder of retries around it."""

from collections.abc import Sequence
from statistics import fmean

from counterbold.explain.attempts import Editor, Job
from counterbold.runtime.progress import progress

WANTED_FLIP_RATE = 0.99
MOST_TUNING_SCANS = 100


def tune(editor: Editor, jobs: Sequence[Job]) -> tuple[float, list[dict[str, float]]]:
    """The weakest strength that flips 99% (failing that, the most), and each rung's flip rate."""
    ladder = editor.method.ladder
    trials = []
    with progress("Choosing the strength", len(ladder) * len(jobs)) as advance:
        for strength in ladder:
            flips = []
            for _, explanation in editor.run(jobs, [strength]):
                flips.append(explanation.status == "flipped")
                advance(1)
            trials.append({"strength": strength, "flip_rate": fmean(flips)})
            if fmean(flips) >= WANTED_FLIP_RATE:
                break
    return max(trials, key=lambda trial: trial["flip_rate"])["strength"], trials


def retry_ladder(strength: float, retries: int) -> list[float]:
    """The strength, then ×2, ÷2, ×4, ÷4, ...: too much guidance fails as too little does."""
    powers = [(i + 1) // 2 * (1 if i % 2 else -1) for i in range(retries + 1)]
    return [strength * 2.0**power for power in powers] if strength else [0.0]
