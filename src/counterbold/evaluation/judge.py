"""An independent judge: does a model that never saw the explainer also change its mind?"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from counterbold.classifiers.builtin.linear import Features
from counterbold.classifiers.builtin.reference import (
    LINEAR_MODELS,
    best_features,
    features_of,
    named_features,
    scans_that_fit,
)
from counterbold.classifiers.builtin.regressor import split_at_median
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.explanation import Explanation
from counterbold.errors import InputError, format_names, require_choice
from counterbold.evaluation import metrics
from counterbold.evaluation.crossfit import (
    as_cohorts,
    cross_validation_splits,
    labelled_once,
    numeric_labels,
)
from counterbold.evaluation.judge_features import improved_features
from counterbold.evaluation.judge_models import Ridges, Round, SupportVectors
from counterbold.evaluation.people import People
from counterbold.explain.explainer import Result
from counterbold.features.means import values_to_measure
from counterbold.runtime.chunks import in_chunks, map_chunks
from counterbold.runtime.forks import forking

Judge = Cohort | Model | Folds | str | None
Decide = Callable[[Cohort], list]  # a class, a number or None for each scan or edit
Measures = dict[str, Any]  # an edit's distances and its judge's two answers, as JSON values


def evaluate(result: Iterable[Explanation], judge: Judge = None) -> pd.DataFrame:
    """Measure how far each edit goes, and whether an independent judge is convinced by it.

    docs/metrics.md defines every column.

    Args:
        result: What `explain` returned, or any explanations.
        judge: The second model. By default one is fitted to the explained people, by
            cross-validation; a name such as "connectivity" or "lags" then fixes its features.
            Or give a `Cohort` of other people to fit it to, or a model of your own.

    Returns:
        A row for each explanation, with `scan`, `participant`, `label`, `predicted`, `target`,
        `status` and four distances. `judged` is the judge's answer for the original. `transfer`
        is 1 if it puts the counterfactual in the target class and 0 if not; it is NaN if it had
        the original there already, or if no judge could be fitted. For a regressor, `change` and
        `judge_change` say how far each model's prediction moved towards the target. For binary
        graphs, `edges_flipped` counts the edges that were added or removed.

    Examples:
        >>> train, test = cb.simulate(people=40, regions=8, frames=40)[0].split()
        >>> result = cb.explainer().fit(train, cb.train_classifier(train)).explain(test)
        >>> table = cb.evaluate(result)
        >>> len(table) == len(result)
        True
        >>> by_target = table.groupby("target")[["proximity", "transfer"]].mean()
    """
    result = result if isinstance(result, Sequence) else list(result)
    judges = fit_judges(result, judge)
    with forking(not isinstance(judge, Model | Folds)):
        return People.of(result).annotate(judge_table(result, judges))


def fit_judges(explanations: Sequence[Explanation], judge: Judge = None) -> dict[int, Decide]:
    """Fit a judge for each fold of the classifier, by the fold's number.

    Folds cannot share one, since each fold's people are unseen by one model only.
    """
    if not isinstance(judge, Judge):
        raise InputError("A judge is a Cohort, a counterbold.Classifier, or the name of features.")
    if isinstance(explanations, Result) and isinstance(judge, Cohort):
        _require_no_relatives(judge, explanations.cohort)
    folds = {e.fold for e in explanations}
    if isinstance(judge, Model | Folds):
        return dict.fromkeys(folds, _given_judge(explanations, judge))
    unit_of = People.of(explanations).unit
    return {
        fold: _fit_judge([e for e in explanations if e.fold == fold], judge, len(folds), unit_of)
        for fold in folds
    }


def judge_table(explanations: Sequence[Explanation], judges: dict[int, Decide]) -> pd.DataFrame:
    """Tabulate the explanations' distances, and what the judges of `fit_judges` make of them."""
    return tabulate(explanations, measure_in_chunks(judges, explanations))


def measure_in_chunks(
    judges: dict[int, Decide], explanations: Sequence[Explanation]
) -> list[Measures]:
    """Do as `measure_edits` does, for any number of explanations."""
    chunks = in_chunks(explanations, values_to_measure)
    return list(chain(*map_chunks("Judging the edits", partial(measure_edits, judges), chunks)))


def measure_edits(judges: dict[int, Decide], explanations: Sequence[Explanation]) -> list[Measures]:
    """Do all the work of `judge_table` that needs the arrays, for a chunk of explanations."""
    before = np.full(len(explanations), None)
    after = np.full(len(explanations), None)
    for fold in judges.keys() & {e.fold for e in explanations}:
        rows = [i for i, e in enumerate(explanations) if e.fold == fold]
        originals, counterfactuals = as_cohorts([explanations[i] for i in rows])
        before[rows] = judges[fold](originals)
        after[rows] = judges[fold](counterfactuals)
    return [
        metrics.distances_of(e) | {"judged": before[i], "judged_after": after[i]}
        for i, e in enumerate(explanations)
    ]


def tabulate(explanations: Sequence[Explanation], measures: Sequence[Measures]) -> pd.DataFrame:
    """Make the `judge_table` from what `measure_edits` gave for each explanation."""
    table = metrics.distance_table(explanations, measures)
    before = np.array([of_edit["judged"] for of_edit in measures], object)
    after = np.array([of_edit["judged_after"] for of_edit in measures], object)
    if len(table) and metrics.is_of_regressor(table):
        return _with_changes(table, explanations, before.astype(float), after.astype(float))
    table["judged"] = before
    could_move = table.judged.notna() & (table.judged != table.target)
    was_edited = table.status != "already_target"
    arrived = (table.target == after).astype(float)
    return table.assign(transfer=arrived.where(could_move & was_edited))


def _with_changes(
    table: pd.DataFrame, explanations: Sequence[Explanation], before: np.ndarray, after: np.ndarray
) -> pd.DataFrame:
    """Add a regressor's columns. before, after: the judge's predictions."""
    predicted, edited = np.array([(e.predicted, e.predicted_after) for e in explanations], float).T
    side = np.sign(table.target.to_numpy() - predicted)
    return table.assign(
        judged=before,
        transfer=np.nan,
        change=side * (edited - predicted),
        judge_change=side * (after - before),
    )


def _require_no_relatives(judge: Cohort, explained: Cohort | None) -> None:
    if explained is None or set(judge.people) & set(explained.people):
        return  # `_require_other_people` refuses the same people
    families = explained.subset([*explained, *judge]).families
    judges_families = set(families[len(explained) :])
    related = explained.where(family in judges_families for family in families[: len(explained)])
    if related:
        raise InputError(
            f"The judge must not be fitted to relatives of {format_names(related.people)}."
        )


def _given_judge(explanations: Sequence[Explanation], judge: Model | Folds) -> Decide:
    """Let a user's model judge. It may take covariates that the explained model does not."""
    if any(isinstance(e.target, str) != bool(judge.classes) for e in explanations):
        raise InputError("A classifier is judged by a classifier, and a regressor by a regressor.")
    cohort = getattr(explanations, "cohort", None)
    if not cohort:
        return judge.predict
    info_of = {scan.name: scan.info for scan in cohort}

    def decide(scans: Cohort) -> list:
        with_info = (replace(scan, info=info_of[scan.name]) for scan in scans)
        return judge.predict(replace(scans, scans=tuple(with_info), settled_roles=cohort.roles))

    return decide


def _fit_judge(
    explanations: Sequence[Explanation], judge: Judge, n_judges: int, unit_of: Mapping[str, str]
) -> Decide:
    """Fit the judge of one fold. n_judges: how many such share the memory."""
    is_regressor = not isinstance(explanations[0].target, str)
    originals, edited = as_cohorts(explanations)
    train = labelled_once(judge if isinstance(judge, Cohort) else originals)
    if is_regressor:
        train = train.where(np.isfinite(numeric_labels(train)))
    knows_a_target = is_regressor or bool(set(train.classes) & set(edited.classes))
    if len(train.classes) < 2 or not knows_a_target:
        return lambda scans: [None] * len(scans)
    features = _choose_features(
        split_at_median(train) if is_regressor else train, judge, explanations
    )
    train = scans_that_fit(train, n_judges * features_of(train[:1], features).shape[1])
    if isinstance(judge, Cohort):
        _require_other_people(train, originals)
        rounds = [Round(names=None, train_rows=list(range(len(train))))]
    else:
        rounds = [
            Round({originals[i].name for i in split.test_rows}, split.train_rows)
            for split in cross_validation_splits(originals, train, unit_of)
        ]
    if is_regressor:
        return Ridges(train, features, rounds)
    return SupportVectors(train, features, rounds)


def _require_other_people(train: Cohort, explained: Cohort) -> None:
    in_both = set(train.people) & set(explained.people)
    if in_both and len(train.people) > 1:
        raise InputError(
            f"The judge must be fitted to other people than {format_names(sorted(in_both))}."
        )


def _choose_features(train: Cohort, judge: Judge, explanations: Sequence[Explanation]) -> Features:
    if not isinstance(judge, str):
        return improved_features(train, best_features(train)[1], explanations)
    require_choice("judge", judge, LINEAR_MODELS)
    return named_features(train, judge)
