"""From what the user asks for to a list of jobs."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from counterbold.classifiers.adapter import Classifier
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, some
from counterbold.explain.attempts import Job


def plan_jobs(
    cohort: Cohort,
    classifier: Classifier,
    target: object = None,
    freeze_regions: Iterable[int | str] | None = None,
    freeze_frames: Iterable[int] | None = None,
) -> list[Job]:
    """In cohort order, then class order."""
    several = isinstance(target, Iterable) and not isinstance(target, str)
    targets = list(target) if several else [target] * len(cohort)  # type: ignore[call-overload]
    if len(targets) != len(cohort):
        raise InputError(f"There are {len(cohort)} scans but {len(targets)} targets.")
    longest = max((scan.frames for scan in cohort), default=0)
    regions = _positions("region", freeze_regions, len(cohort.regions), cohort.regions)
    frames = _positions("frame", freeze_frames, longest)
    return [
        Job(scan, logits, goal, regions, frames)
        for scan, logits, asked in zip(cohort, classifier.scores(cohort), targets, strict=True)
        for goal in _goals(asked, logits, classifier)
    ]


def _goals(target: object, logits: Tensor, classifier: Classifier) -> list[int]:
    ranked = logits.argsort(descending=True, stable=True).tolist()
    if target is None:
        return ranked[1:2]
    if target == "all" and "all" not in classifier.classes:
        return sorted(ranked[1:])
    return [classifier.index(target)]


def _positions(
    what: str, chosen: Iterable[int | str] | None, count: int, names: tuple[str, ...] = ()
) -> list[int]:
    """Positions from 0, given as such, as names or as a boolean mask."""
    items = [] if chosen is None else [chosen] if isinstance(chosen, str | int) else list(chosen)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != count:
            raise InputError(f"A mask of frozen {what}s needs {count} entries, not {len(items)}.")
        return np.flatnonzero(np.array(items)).tolist()
    known: dict[int | str, int] = {i: i for i in range(count)}
    known |= {name: i for i, name in enumerate(names)}
    if unknown := [item for item in items if item not in known]:
        raise InputError(f"Cannot freeze {what} {some(unknown)}: there are {count}, from 0.")
    return [known[item] for item in items]
