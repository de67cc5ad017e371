"""An independent judge: does a model that never saw the explainer also change its mind?"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from counterbold.analysis import metrics
from counterbold.classifiers.adapter import Classifier
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.linear import Features
from counterbold.classifiers.reference import affordable, feature_choices, features_of
from counterbold.controls.crossfit import as_cohorts, better_features, by_folds, labelled
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, require_choice, some

Judge = Cohort | Classifier | Folds | str | None
Verdicts = np.ndarray  # (2, explanations): the class of each original and counterfactual, or None


def evaluate(result: Iterable[Explanation], judge: Judge = None) -> pd.DataFrame:
    """A row per explanation: who, from which class to which, its status, distances and transfer.

    judge: a classifier, or labelled scans of other people to fit one to. By default the explained
    people judge each other; "connectivity" or "pattern" then fixes the features.
    `transfer` is 1 if the judge puts the counterfactual in the target class and 0 if not. It is
    NaN where the judge had the original there already, or where there is no judge.
    """
    if not isinstance(judge, Judge):
        raise InputError("A judge is a Cohort, a counterbold.Classifier, or the name of features.")
    explanations = list(result)
    table, verdicts = metrics.evaluate(explanations), np.full((2, len(explanations)), None)
    for fold in {e.fold for e in explanations if isinstance(e.target, str)}:
        own = [i for i, e in enumerate(explanations) if e.fold == fold]  # unseen by one model
        verdicts[:, own] = _verdicts([explanations[i] for i in own], judge)
    table["judged"], after = verdicts
    counts = table.judged.notna() & (table.judged != table.target)
    moved = (table.target == after).astype(float)
    return table.assign(transfer=moved.where(counts & (table.status != "already_target")))


def _verdicts(explanations: Sequence[Explanation], judge: Judge) -> Verdicts:
    both, verdicts = as_cohorts(explanations), np.full((2, len(explanations)), None)
    if isinstance(judge, Classifier | Folds):
        return np.array([judge.predict(scans) for scans in both], object)
    known = labelled(both[0] if judge is None or isinstance(judge, str) else judge)
    if len(known.classes) < 2 or not set(known.classes) & set(both[1].classes):
        return verdicts
    features = _features(known, judge)
    known = affordable(known, features_of(known[:1], features).shape[1])
    rounds = [(list(range(len(explanations))), list(range(len(known))))]
    if not isinstance(judge, Cohort):
        rounds = by_folds(both[0], known)
    elif len(known.people) > 1 and (seen := set(known.people) & set(both[0].people)):
        raise InputError(f"The judge must be fitted to other people than {some(sorted(seen))}.")
    x, labels = features_of(known, features).numpy(), np.array(known.labels)
    for held_out, others in rounds:
        if len(set(labels[others])) > 1:
            decide = _support_vectors(x[others], labels[others])
            for row, scans in zip(verdicts, both, strict=True):
                own = scans.subset(scans[i] for i in held_out)
                row[held_out] = decide(features_of(own, features).numpy())
    return verdicts


def _features(known: Cohort, judge: Judge) -> Features:
    if not isinstance(judge, str):
        return better_features(known)
    require_choice("judge", judge, feature_choices(known))
    return feature_choices(known)[judge]


def _support_vectors(x: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], list[str]]:
    """SVC(C=10, class_weight="balanced"), with its RBF kernel computed by matrix products."""
    from sklearn.svm import SVC

    gamma, centre = 1 / (x.shape[1] * float(x.var()) or 1), x.mean(0)
    x = x - centre
    lengths = (x**2).sum(1)

    def kernel(scans: np.ndarray) -> np.ndarray:
        return np.exp(-gamma * ((scans**2).sum(1, keepdims=True) + lengths - 2 * scans @ x.T))

    machine = SVC(C=10, class_weight="balanced", kernel="precomputed").fit(kernel(x), labels)
    return lambda scans: machine.predict(kernel(scans - centre)).tolist()
