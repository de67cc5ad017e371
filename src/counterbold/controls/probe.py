"""The probe: do counterfactuals carry the evidence that tells real scans apart?"""

from collections.abc import Iterable

import torch

from counterbold.classifiers.linear import balanced, fit_ridge
from counterbold.classifiers.reference import features_of, memberships
from counterbold.controls.crossfit import as_cohorts, better_features, by_folds, labelled
from counterbold.data.explanation import Explanation
from counterbold.data.measures import balanced_accuracy
from counterbold.errors import InputError


def probe(result: Iterable[Explanation], real: bool = False) -> dict[str, float]:
    """How well a linear model of the counterfactuals and their targets classifies real scans.

    It is tested on other people than it was fitted to. real: fit it to the real scans instead.
    """
    from sklearn.metrics import roc_auc_score

    explanations = [e for e in result if e.label is not None and isinstance(e.target, str)]
    if len({e.label for e in explanations}) < 2:
        raise InputError(
            "The probe needs a classifier, and the true labels of two or more classes."
        )
    originals, edited = as_cohorts(explanations)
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
        "balanced_accuracy": balanced_accuracy(tested.labels, predicted) or 0.0,
        "auc": float(roc_auc_score(memberships(tested, classes), scores)),
    }
