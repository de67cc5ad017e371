"""An independent judge: does a model that never saw the explainer also change its mind?"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from counterbold.classifiers.builtin.linear import Features
from counterbold.classifiers.builtin.reference import (
    LINEAR_MODELS,
    best_features,
    features_of,
    named_features,
    scans_that_fit,
)
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, format_names, require_choice
from counterbold.evaluation import metrics
from counterbold.evaluation.crossfit import as_cohorts, by_folds, labelled, numbers, ridge_smoother
from counterbold.evaluation.people import People
from counterbold.explain.result import Result

Judge = Cohort | Model | Folds | str | None
Decide = Callable[[Cohort], list]  # a class, a number or None for each scan or edit
Rounds = Sequence[tuple[set[str] | None, list[int]]]
BATCH = 128


def evaluate(result: Iterable[Explanation], judge: Judge = None) -> pd.DataFrame:
    """A row per explanation: who, from which class to which, its status, distances and transfer.

    judge: a model, or labelled scans of other people to fit one to. By default the explained
    people judge each other; "connectivity", "activation" or "pattern" then fixes the features.
    `transfer` is 1 if the judge puts the counterfactual in the target class and 0 if not. It is
    NaN where the judge had the original there already, or where there is no judge.
    For a regressor, `change` and `judge_change` are each prediction's move towards the target.
    """
    result = result if isinstance(result, Sequence) else list(result)
    return People.of(result).annotated(judged(result, judges_for(result, judge)))


def judges_for(explanations: Sequence[Explanation], judge: Judge = None) -> dict[int, Decide]:
    """One for each fold, since its people are unseen by one model only."""
    if not isinstance(judge, Judge):
        raise InputError("A judge is a Cohort, a counterbold.Classifier, or the name of features.")
    if isinstance(explanations, Result) and isinstance(judge, Cohort):
        _require_strangers(judge, explanations.cohort)
    folds, unit_of = {e.fold for e in explanations}, People.of(explanations).unit
    return {
        fold: _judge([e for e in explanations if e.fold == fold], judge, len(folds), unit_of)
        for fold in folds
    }


def judged(explanations: Sequence[Explanation], judges: dict[int, Decide]) -> pd.DataFrame:
    table, verdicts = metrics.evaluate(explanations), np.full((2, len(explanations)), None)
    for fold in judges.keys() & {e.fold for e in explanations}:
        own = [i for i, e in enumerate(explanations) if e.fold == fold]
        verdicts[:, own] = [*map(judges[fold], as_cohorts([explanations[i] for i in own]))]
    if len(table) and metrics.is_of_regressor(table):
        return _with_changes(table, explanations, *verdicts.astype(float))
    table["judged"], after = verdicts
    counts = table.judged.notna() & (table.judged != table.target)
    moved = (table.target == after).astype(float)
    return table.assign(transfer=moved.where(counts & (table.status != "already_target")))


def _with_changes(
    table: pd.DataFrame, explanations: Sequence[Explanation], before: np.ndarray, after: np.ndarray
) -> pd.DataFrame:
    """before, after: the judge's predictions."""
    predicted, edited = np.array([(e.predicted, e.predicted_after) for e in explanations], float).T
    side = np.sign(table.target.to_numpy() - predicted)
    return table.assign(
        judged=before,
        transfer=np.nan,
        change=side * (edited - predicted),
        judge_change=side * (after - before),
    )


def _require_strangers(judge: Cohort, explained: Cohort | None) -> None:
    if explained is None or set(judge.people) & set(explained.people):
        return
    families = explained.subset([*explained, *judge]).families
    theirs = set(families[len(explained) :])
    related = explained.where(family in theirs for family in families[: len(explained)])
    if related:
        raise InputError(
            f"The judge must not be fitted to relatives of {format_names(related.people)}."
        )


def _judge(
    explanations: Sequence[Explanation], judge: Judge, judges: int, unit_of: Mapping[str, str]
) -> Decide:
    """judges: how many share the memory."""
    is_regressor = not isinstance(explanations[0].target, str)
    if isinstance(judge, Model | Folds):
        if is_regressor == bool(judge.classes):
            raise InputError(
                "A classifier is judged by a classifier, and a regressor by a regressor."
            )
        return judge.predict
    originals, edited = as_cohorts(explanations)
    known = labelled(judge if isinstance(judge, Cohort) else originals)
    if is_regressor:
        known = known.where(np.isfinite(numbers(known)))
    if len(known.classes) < 2 or not (is_regressor or set(known.classes) & set(edited.classes)):
        return lambda scans: [None] * len(scans)
    features = _features(_split_at_median(known) if is_regressor else known, judge)
    known = scans_that_fit(known, judges * features_of(known[:1], features).shape[1])
    fit = Ridges if is_regressor else SupportVectors
    if isinstance(judge, Cohort):
        if len(known.people) > 1 and (seen := set(known.people) & set(originals.people)):
            raise InputError(
                f"The judge must be fitted to other people than {format_names(sorted(seen))}."
            )
        return fit(known, features, [(None, list(range(len(known))))])
    rounds = by_folds(originals, known, unit_of)
    return fit(
        known, features, [({originals[i].name for i in own}, others) for own, others in rounds]
    )


def _split_at_median(cohort: Cohort) -> Cohort:
    is_upper = numbers(cohort).argsort().argsort() >= len(cohort) / 2
    pairs = zip(cohort, is_upper, strict=True)
    return cohort.subset(replace(scan, label=str(upper)) for scan, upper in pairs)


def _features(known: Cohort, judge: Judge) -> Features:
    if not isinstance(judge, str):
        return best_features(known)[1]
    require_choice("judge", judge, LINEAR_MODELS)
    return named_features(known, judge)


class SupportVectors:
    """SVC(C=10, class_weight="balanced") for each round, all from one matrix of distances."""

    def __init__(self, known: Cohort, features: Features, rounds: Rounds) -> None:
        """rounds: the names of the scans to judge (None for all), and the known scans to fit to."""
        from sklearn.svm import SVC

        x, labels = features_of(known, features), np.array(known.labels)
        variances, means = (own.double().numpy() for own in torch.var_mean(x, 1, correction=0))
        self.features, self.centre = features, x.mean(0)
        self.x = x.sub_(self.centre)
        self.lengths = torch.linalg.vector_norm(x, dim=1).square()
        distances, self.machines = self._distances(x), []
        self.own = dict(zip(known, distances, strict=True))
        for names, rows in rounds:
            if len(set(labels[rows])) > 1:
                gamma = 1 / (x.shape[1] * (variances[rows].mean() + means[rows].var()) or 1)
                machine = SVC(C=10, class_weight="balanced", kernel="precomputed")
                machine.fit(np.exp(-gamma * distances[np.ix_(rows, rows)]), labels[rows])
                self.machines.append((names, rows, gamma, machine))

    def __call__(self, scans: Cohort) -> list[str | None]:
        found, new = dict(self.own), scans.where(scan not in self.own for scan in scans)
        for part in (new[i : i + BATCH] for i in range(0, len(new), BATCH)):
            x = features_of(part, self.features).sub_(self.centre)
            found |= dict(zip(part, self._distances(x), strict=True))
        distances, decided = np.array([found[scan] for scan in scans]), np.full(len(scans), None)
        for names, rows, gamma, machine in self.machines:
            if own := [i for i, scan in enumerate(scans) if names is None or scan.name in names]:
                decided[own] = machine.predict(
                    np.exp(-gamma * distances[np.ix_(own, rows)])
                ).tolist()
        return decided.tolist()

    def _distances(self, x: torch.Tensor) -> np.ndarray:
        lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True).square()
        return (lengths + self.lengths - 2 * (x @ self.x.T)).double().numpy()


class Ridges:
    """A regressor's judge: a ridge regression for each round, as for `SupportVectors`."""

    def __init__(self, known: Cohort, features: Features, rounds: Rounds) -> None:
        x, y = features_of(known, features), numbers(known)
        self.features, self.centre = features, x.mean(0)
        gram = (x.sub_(self.centre) @ x.T).double().numpy()
        self.fits = []
        for names, rows in rounds:
            if len(rows) > 2:
                block = gram[np.ix_(rows, rows)]
                dual = _unshrunken(ridge_smoother(block, np.ones((len(rows), 1))), y[rows])
                weight = torch.tensor(dual).float() @ x[rows]
                self.fits.append((names, weight, y[rows].mean() - (block @ dual).mean()))

    def __call__(self, scans: Cohort) -> list[float]:
        predicted = np.full(len(scans), np.nan)
        for names, weight, bias in self.fits:
            for i, scan in enumerate(scans):
                if names is None or scan.name in names:
                    x = features_of(scans[i : i + 1], self.features)[0] - self.centre
                    predicted[i] = float(x @ weight) + bias
        return predicted.tolist()


def _unshrunken(smoother: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Dual weights, scaled up until the labels rise one to one with leave-one-out predictions."""
    dual, y = smoother @ y, y - y.mean()
    left_out = y * len(y) / (len(y) - 1) - dual / smoother.diagonal()  # beyond the others' mean
    return dual * max(1.0, (left_out @ y) / (left_out @ left_out or 1))
