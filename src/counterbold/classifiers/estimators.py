"""Models with scikit-learn's interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from counterbold.classifiers.outputs import Output, as_numbers, one_hot
from counterbold.data.brain.atlas import name_key
from counterbold.data.cohort import numbered
from counterbold.errors import InputError, format_names

SCORERS = ("decision_function", "predict_proba")
LEAST_VARIANCE, MOST_VARIANCE = 0.02, 1.2  # of z-scored series; a geometric mean is well under 1


def is_estimator(model: object) -> bool:
    methods = ("predict", *SCORERS)
    return not isinstance(model, nn.Module) and any(hasattr(model, name) for name in methods)


def has_two_kinds_of_score(estimator: object) -> bool:
    """Logistic regression's probabilities are the softmax of its decision function."""
    is_logistic = type(estimator).__name__ in ("LogisticRegression", "LogisticRegressionCV")
    return all(hasattr(estimator, name) for name in SCORERS) and not is_logistic


def steps_of(model: Any) -> list[Any]:
    """Its transformers and then its last estimator, through searches and nested pipelines.

    A subclass may do more than its steps do, and stays whole.
    """
    name = type(model).__name__
    if name.endswith("SearchCV") and hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    if name == "FrozenEstimator":
        return steps_of(model.estimator)
    if name != "Pipeline" or not hasattr(model, "steps"):
        return [model]
    steps = [step for _, step in model.steps if step is not None and not isinstance(step, str)]
    used = [step for step in steps if not hasattr(step, "fit_resample")]  # for training only
    return [inner for step in used for inner in steps_of(step)]


def column_names(steps: Sequence[Any]) -> list[str]:
    """Of the data frame that it was fitted to, if any."""
    return [str(name) for name in getattr(steps[0], "feature_names_in_", ())]


def column_order(steps: Sequence[Any], regions: Sequence[str]) -> list[int] | None:
    """Where each of its columns stands among the regions; None if they go by position."""
    names = column_names(steps)
    if not names or tuple(regions) == numbered(len(regions)):
        return None
    exact = {name: i for i, name in enumerate(regions)}
    loose = {name_key(name): i for i, name in enumerate(regions)}  # libraries respell names
    places = [exact.get(name, loose.get(name_key(name), -1)) for name in names]
    if len(names) == len(regions) and all(place in (i, -1) for i, place in enumerate(places)):
        return None
    if lacking := [name for name, place in zip(names, places, strict=True) if place < 0]:
        raise InputError(
            f"The model takes the columns {format_names(lacking)}, which the maps lack."
        )
    return places


def as_input(steps: Sequence[Any], x: Any) -> Any:
    names = column_names(steps)
    if not names or np.shape(x)[1:] != (len(names),):
        return x
    import pandas as pd

    return pd.DataFrame(np.asarray(x), columns=names)


def transformed(steps: Sequence[Any], x: Any) -> Any:
    """What the last step takes."""
    features = as_input(steps, x)
    for transformer in steps[:-1]:
        features = transformer.transform(features)
    return features


def ask_estimator(steps: Sequence[Any], x: Any, classes: Sequence[str]) -> Output:
    """A classifier's scores and its predictions, which can disagree; a regressor's predictions."""
    last, count, features = steps[-1], len(x), transformed(steps, x)
    scorer = next((name for name in SCORERS if hasattr(last, name)), None) if classes else None
    predicted = None
    if hasattr(last, "predict"):
        predicted = last.predict(features)
        learnt = one_hot(predicted, getattr(last, "classes_", ())) if classes else None
        predicted = as_numbers(predicted if learnt is None else learnt, count, classes)
    if scorer is None and predicted is not None:
        return Output(predicted)
    return Output(
        as_numbers(getattr(last, scorer or "predict")(features), count, classes), predicted
    )


def require_same_scaling(estimator: Any) -> None:
    """For z-scored scans. A ConnectivityMeasure remembers the variances that it was fitted to."""
    if type(estimator).__name__ != "ConnectivityMeasure" or not hasattr(estimator, "mean_"):
        return
    diagonal = np.diagonal(estimator.mean_)
    if estimator.kind == "precision":  # a z-scored region's is at least 1, and has no upper limit
        fits = diagonal.min() > 1 / MOST_VARIANCE
    else:
        fits = LEAST_VARIANCE < diagonal.max() < MOST_VARIANCE
    if not fits:
        raise InputError(
            f"The model's {estimator.kind} measure was fitted to series in other units, and these "
            "are z-scored; load them with standardize=False (--no-standardize)."
        )
