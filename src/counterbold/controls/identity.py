"""Controls: is a counterfactual still this person's scan, and no copy of a training scan?"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from counterbold.controls.context import SAMPLE_IN_WORDS, ControlContext
from counterbold.controls.description import Description, StudyTerms
from counterbold.controls.verdict import NotApplicable, Verdict
from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.errors import counted
from counterbold.features.feature_set import FeatureSet
from counterbold.runtime.chunks import in_chunks, map_chunks
from counterbold.runtime.memory import stack_rows

MOST_SCANS = 200  # of other people, to compare with
LEAST_IDENTIFIED = 0.9  # of the counterfactuals
MOST_COPIES = 0.05  # of the counterfactuals
COPY_DISTANCE = 0.25  # to the nearest training scan, relative to that before the edit
COPY_CORRELATION = 0.98  # of two time courses
FEWEST_FRAMES = 16  # shorter time courses correlate so highly by chance
MOST_FRAMES = 128
BATCH = 64  # training scans


def identity(context: ControlContext) -> Verdict:
    """Check that counterfactuals are nearer to their originals than to others of that class."""
    sample = context.sample
    others = subsample(context.flipped, MOST_SCANS)
    has_several_people = len({e.participant for e in others}) > 1

    def is_rival(e: Explanation, other: Explanation) -> bool:
        if other.direction[0] != e.direction[0]:
            return False
        return other.participant != e.participant if has_several_people else other.run != e.run

    rivals = np.array([[is_rival(e, other) for other in others] for e in sample])
    has_rival = rivals.any(1)
    if not has_rival.any():
        raise NotApplicable(
            "No two people or runs of one class flipped, so there is none to compare."
        )
    before = _fingerprints([e.before for e in sample])
    after = _fingerprints([e.after for e in sample])
    to_original = (after - before).norm(dim=1).numpy()
    to_others = _distances(after, _fingerprints([e.before for e in others]))
    to_rival = np.where(rivals, to_others, np.inf).min(1)
    identified = context.share(np.where(has_rival, to_original < to_rival, np.nan))
    with np.errstate(divide="ignore", invalid="ignore"):  # two binary graphs can be the same
        ratios = np.where(to_original == to_rival, 1, to_original / to_rival)
    ratio = np.median(ratios[has_rival])
    unit = "person" if has_several_people else "run"
    sentence = (
        f"{identified.count_text('counterfactual')} stayed nearer to the original than to any "
        f"other {unit}'s scan; the original was typically {ratio:.2f} times as far as the nearest "
        "of those."
    )
    return Verdict.of(identified.value >= LEAST_IDENTIFIED, sentence, identified.value)


def copies(context: ControlContext) -> Verdict:
    """Check that edits copy no training scan, whole (in any timing) or in single regions."""
    explained = {e.before.digest for e in context.sample}
    train = [scan for scan in context.fit.scans if scan.digest not in explained]
    scans = [e.before for e in context.sample] + [e.after for e in context.sample]
    frames = min(MOST_FRAMES, *(scan.frames for scan in (*scans, *train)))
    courses = _time_courses(scans, frames) if frames >= FEWEST_FRAMES else None
    compare = partial(_closest_in, _fingerprints(scans), courses)
    nearest = np.full(len(scans), np.inf)
    is_region_copied = np.zeros((1, len(scans)), bool)
    chunks = in_chunks(train, lambda scan: scan.size)
    for distances, is_copied in map_chunks("Looking for copies", compare, chunks):
        nearest = np.minimum(nearest, distances)
        is_region_copied = is_region_copied | is_copied
    distance_before, distance_after = nearest.reshape(2, -1)
    n_before, n_after = is_region_copied.sum(0).reshape(2, -1)
    is_copy = (distance_after < COPY_DISTANCE * distance_before) | (n_after > 2 * n_before)
    extent = "" if courses is None else ", whole or in a region"
    share = context.share(is_copy)
    training_scans = counted(len(train), "training scan")
    sentence = f"{share.count_text('counterfactual')} copied any of {training_scans}{extent}."
    return Verdict.of(share.value <= MOST_COPIES, sentence, share.value)


def _fingerprints(scans: Sequence[Scan]) -> torch.Tensor:
    """Measure (scans, features) that a person is recognised by: connections, or a map's values."""
    family = FeatureSet(scans[0].kind, scans[0].missing.size, scans[0].frames).main_family
    return stack_rows(lambda scan: torch.from_numpy(family.measure(scan)), scans).nan_to_num_()


def _distances(a: torch.Tensor, b: torch.Tensor) -> np.ndarray:
    centre = b.mean(0)  # float32 is more precise near the origin
    return torch.cdist(a - centre, b - centre).numpy()


def _closest_in(
    fingerprints: torch.Tensor, courses: torch.Tensor | None, train: list[Scan]
) -> tuple[np.ndarray, np.ndarray]:
    """Compare some scans' `_fingerprints` and any `_time_courses` with those of training scans.

    Returns each one's distance to the nearest, (scans,), and the regions whose time course is
    nearly that of a training scan, (regions, scans).
    """
    nearest = np.full(len(fingerprints), np.inf)
    highest_r = torch.zeros(1, len(fingerprints))
    for start in range(0, len(train), BATCH):
        batch = [scan.in_memory() for scan in train[start : start + BATCH]]
        nearest = np.minimum(nearest, _distances(fingerprints, _fingerprints(batch)).min(1))
        if courses is not None:
            r = courses @ _time_courses(batch, courses.shape[2]).mT
            highest_r = highest_r.maximum(r.amax(2))
    return nearest, (highest_r > COPY_CORRELATION).numpy()


def _time_courses(scans: list[Scan], frames: int) -> torch.Tensor:
    """Stack (regions, scans, frames), scaled so that their dot products are correlations."""
    x = torch.from_numpy(np.stack([scan.array[:frames] for scan in scans]))
    z = torch.nn.functional.normalize(x - x.mean(1, keepdim=True), dim=1)
    return z.permute(2, 0, 1).contiguous()


def describe_identity(terms: StudyTerms) -> Description:
    """Put `identity` into words."""
    features = "connections" if terms.kind.has_connections else "values"
    side = "direction of edit" if terms.is_regressor else "predicted class"
    done = (
        f"The counterfactuals of {SAMPLE_IN_WORDS} were compared, in their {features}, with their "
        f"originals and with the scans of other {terms.people} that have the same {side}."
    )
    passes = f"At least {LEAST_IDENTIFIED:.0%} must be nearest to their own original."
    return Description(done, passes)


def describe_copies(terms: StudyTerms) -> Description:
    """Put `copies` into words."""
    done = (
        f"The counterfactuals of {SAMPLE_IN_WORDS} were compared with every training scan. One "
        f"counts as a copy if its distance to the nearest is under {COPY_DISTANCE:.0%} of its "
        "original's."
    )
    if terms.kind.has_time:
        done += (
            f" In scans of {FEWEST_FRAMES} frames or more, it also counts if it has over twice as "
            "many regions as its original whose time course matches a training scan's "
            f"(r > {COPY_CORRELATION})."
        )
    return Description(done, f"At most {MOST_COPIES:.0%} may be copies.")
