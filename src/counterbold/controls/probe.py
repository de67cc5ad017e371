"""The probe: do counterfactuals carry the evidence that tells real scans apart?"""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

import torch

from counterbold.classifiers.linear import balanced, fit_ridge
from counterbold.classifiers.reference import features_of, memberships
from counterbold.controls.crossfit import as_cohorts, better_features, by_folds, labelled
from counterbold.data.cohort import Cohort, numbered
from counterbold.data.explanation import Explanation
from counterbold.data.measures import balanced_accuracy
from counterbold.data.scan import Scan
from counterbold.errors import InputError
from counterbold.explain.jobs import positions


def probe(
    result: Iterable[Explanation], real: bool = False, regions: Iterable[int | str] | None = None
) -> dict[str, float]:
    """How well a linear model of the counterfactuals and their targets classifies real scans.

    It is tested on other people than it was fitted to. real: fit it to the real scans instead.
    regions: use only these, by name, by position or as a mask.
    """
    from sklearn.metrics import f1_score, roc_auc_score

    explanations = [e for e in result if e.label is not None and isinstance(e.target, str)]
    if len({e.label for e in explanations}) < 2:
        raise InputError(
            "The probe needs a classifier, and the true labels of two or more classes."
        )
    originals, edited = as_cohorts(explanations)
    if regions is not None:
        names = tuple(getattr(result, "regions", originals.regions))
        kept = positions("region", regions, len(names), names)
        originals, edited = _only(originals, kept), _only(edited, kept)
    tested = labelled(originals)
    fitted, classes, features = tested if real else edited, tested.classes, better_features(tested)
    x, y = features_of(fitted, features), memberships(fitted, classes)
    scores, groups = torch.zeros(len(tested), len(classes)), fitted.independent_groups
    for held_out, others in by_folds(tested, fitted):
        if not others:
            raise InputError("The probe needs the scans of several people, or of several runs.")
        ridge = fit_ridge(x[others], y[others], balanced(y[others]), [groups[i] for i in others])
        own = features_of(tested.subset(tested[i] for i in held_out), features)
        scores[held_out] = own @ ridge.weight + ridge.bias
    predicted = [classes[i] for i in scores.argmax(1).tolist()]
    return {
        "accuracy": fmean(a == b for a, b in zip(tested.labels, predicted, strict=True)),
        "f1": float(f1_score(tested.labels, predicted, average="macro")),
        "balanced_accuracy": balanced_accuracy(tested.labels, predicted) or 0.0,
        "auc": float(roc_auc_score(memberships(tested, classes), scores)),
    }


def _only(cohort: Cohort, kept: list[int]) -> Cohort:
    def narrowed(scan: Scan) -> Scan:
        array = scan.array[:, kept] if scan.frames else scan.array.ravel()[kept]
        return replace(scan, source=array, missing=scan.missing.ravel()[kept])

    return replace(cohort.subset(map(narrowed, cohort)), regions=numbered(len(kept)))
