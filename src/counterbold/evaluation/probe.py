"""The probe: do counterfactuals carry the evidence that tells real scans apart?"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from counterbold.classifiers.builtin.linear import balancing_weights, fit_ridge
from counterbold.classifiers.builtin.reference import best_features, features_of, one_hot_labels
from counterbold.data.accuracy import balanced_accuracy
from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.scan import Scan
from counterbold.errors import InputError
from counterbold.evaluation.crossfit import as_cohorts, by_folds, labelled
from counterbold.evaluation.people import People
from counterbold.explain.targets import positions


def probe(
    result: Iterable[Explanation],
    real: bool = False,
    regions: Iterable[int | str] | None = None,
    tested: Sequence[Cohort] | None = None,
) -> dict[str, float]:
    """How well a linear model of the counterfactuals and their targets classifies real scans.

    real: fit it to the real scans instead. regions: use only these, by name, position or mask.
    tested: other people's labelled scans, for each fold. By default its people test each other.
    """
    from sklearn.metrics import f1_score, roc_auc_score

    result = result if isinstance(result, Sequence) else list(result)
    explanations = [e for e in result if e.label is not None and isinstance(e.target, str)]
    if len({e.label for e in explanations}) < 2:
        raise InputError(
            "The probe needs a classifier, and the true labels of two or more classes."
        )
    unit_of = People.of(result).unit
    names = tuple(getattr(result, "regions", numbered(explanations[0].missing.size)))
    kept = None if regions is None else positions("region", regions, len(names), names)
    everyone = _only(labelled(as_cohorts(explanations)[0]), kept)
    _, features = best_features(everyone)
    classes = sorted({*everyone.classes, *(k for own in tested or () for k in own.classes)})
    labels, scores = list[str | None](), []
    for fold in sorted({e.fold for e in explanations}):  # other folds' models saw these people
        originals, edited = (
            _only(own, kept) for own in as_cohorts([e for e in explanations if e.fold == fold])
        )
        fitted = labelled(originals) if real else edited
        scans = _only(labelled(tested[fold]), kept) if tested else labelled(originals)
        rounds = (
            [(list(range(len(scans))), list(range(len(fitted))))]
            if tested
            else by_folds(scans, fitted, unit_of)
        )
        x, y, groups = (
            features_of(fitted, features),
            one_hot_labels(fitted, classes),
            [unit_of[scan.name] for scan in fitted],
        )
        for held_out, others in rounds:
            if not others:
                raise InputError("The probe needs the scans of several people, or of several runs.")
            ridge = fit_ridge(
                x[others], y[others], balancing_weights(y[others]), [groups[i] for i in others]
            )
            own = scans.subset(scans[i] for i in held_out)
            scores.append(features_of(own, features) @ ridge.weight + ridge.bias)
            labels += own.labels
    found, truth = torch.cat(scores), np.array(labels)[:, None] == classes
    predicted, occur = [classes[i] for i in found.argmax(1).tolist()], truth.any(0) & ~truth.all(0)
    return {
        "accuracy": fmean(a == b for a, b in zip(labels, predicted, strict=True)),
        "f1": float(f1_score(labels, predicted, average="macro")),
        "balanced_accuracy": balanced_accuracy(labels, predicted) or 0.0,
        "auc": float(roc_auc_score(truth[:, occur], found[:, occur])) if occur.any() else np.nan,
    }


def _only(cohort: Cohort, kept: list[int] | None) -> Cohort:
    if kept is None:
        return cohort

    def narrowed(scan: Scan) -> Scan:
        array = scan.array[:, kept] if scan.frames else scan.array.ravel()[kept]
        return replace(scan, source=array, missing=scan.missing.ravel()[kept])

    return replace(cohort.subset(map(narrowed, cohort)), regions=numbered(len(kept)))
