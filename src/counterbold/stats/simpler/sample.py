"""The scans behind the simpler maps, with their features and the model's scores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from counterbold.data.scan import Scan
from counterbold.data.splits import round_robin
from counterbold.errors import InputError
from counterbold.explain.explainer import Result
from counterbold.features.family import Family
from counterbold.store import fingerprint

MOST_SCANS = 1000
MOST_VALUES = 1 << 24  # of the sample's features together
FEWEST_SCANS, FEWEST_SCANS_PER_CLASS = 100, 8  # however many features they have


class SampledScan(NamedTuple):
    """An explained scan or a training scan."""

    scan: Scan  # for a drawn image, its map
    fold: int
    scores: dict[str, float]  # by class; a regressor's is under ""
    image: Scan | None = None  # of a training scan: what the model takes, which is yet to score it


@dataclass(frozen=True)
class Sample:
    """Scans that are spread evenly over the true classes and over people, the same each time."""

    scans: list[Scan]
    folds: list[int]  # whose model gave each one's scores
    classes: list[str]
    x: np.ndarray  # (scans, features), with NaN in the gaps
    scores: np.ndarray  # (scans, classes), less those of the first class
    is_of_regressor: bool
    has_training_scans: bool

    @classmethod
    def of(cls, result: Result, family: Family, classes: list[str]) -> "Sample":
        """Draw from the explained scans and, if they and the model are at hand, the training scans.

        classes: those whose scores are kept. Scans of other classes are drawn as one more class.
        """
        candidates = _candidates(result)
        n_features = len(family.measure(candidates[0].scan))
        n_scans = max(FEWEST_SCANS, min(MOST_SCANS, MOST_VALUES // n_features))
        n_scans = max(n_scans, FEWEST_SCANS_PER_CLASS * len(classes))
        chosen = _with_scores(result, _in_turns(candidates, classes)[:n_scans])
        x = np.empty((len(chosen), n_features), np.float32)
        for row, sampled in enumerate(chosen):
            x[row] = family.measure(sampled.scan)
        is_of_regressor = not isinstance(result[0].target, str)
        if is_of_regressor:
            named_scores = [{"lower": 0.0, "higher": sampled.scores[""]} for sampled in chosen]
        else:
            named_scores = [sampled.scores for sampled in chosen]
        scores = np.array([[row[name] for name in classes] for row in named_scores])
        return cls(
            scans=[sampled.scan for sampled in chosen],
            folds=[sampled.fold for sampled in chosen],
            classes=classes,
            x=x,
            scores=scores - scores[:, :1],
            is_of_regressor=is_of_regressor,
            has_training_scans=any(sampled.image is not None for sampled in chosen),
        )


def _candidates(result: Result) -> list[SampledScan]:
    """List each scan once. A scan that some fold explained keeps that fold's scores."""
    candidates = {
        (e.participant, e.scan): SampledScan(e.in_source().before, e.fold, e.scores) for e in result
    }
    if result.explainer.classifier is not None:
        for fold, fit in enumerate(result.explainer.fits):
            for scan in fit.cohort or ():
                training_scan = SampledScan(scan.drawn_from or scan, fold, {}, image=scan)
                candidates.setdefault((scan.participant, scan.name), training_scan)
    return list(candidates.values())


def _in_turns(candidates: Sequence[SampledScan], classes: Sequence[str]) -> list[SampledScan]:
    """Order the scans so that the true classes take turns, as do the people within each."""

    def random_place(sampled: SampledScan) -> tuple[str, str]:
        return fingerprint(sampled.scan.participant), fingerprint(sampled.scan.name)

    by_class: dict[str | None, dict[str, list[SampledScan]]] = defaultdict(dict)
    for sampled in sorted(candidates, key=random_place):
        scan = sampled.scan
        by_person = by_class[scan.label if scan.label in classes else None]
        by_person.setdefault(scan.participant, []).append(sampled)
    return round_robin(round_robin(by_person.values()) for by_person in by_class.values())


def _with_scores(result: Result, chosen: Sequence[SampledScan]) -> list[SampledScan]:
    """Score the training scans, and drop any scan for which the model has no finite answer."""
    scored = list(chosen)
    for fold, fit in enumerate(result.explainer.fits):
        images = {
            row: sampled.image
            for row, sampled in enumerate(chosen)
            if sampled.image is not None and sampled.fold == fold
        }
        if not images:
            continue
        model = fit.method.classifier
        try:
            answers = model.scores(list(images.values())).tolist()
        except InputError:  # the controls report that; the explained scans have their scores
            continue
        for row, logits in zip(images, answers, strict=True):
            scores = dict(zip(model.classes or [""], logits, strict=True))
            scored[row] = scored[row]._replace(scores=scores)
    return [
        sampled
        for sampled in scored
        if sampled.scores and np.isfinite(list(sampled.scores.values())).all()
    ]
