"""Calling models that have scikit-learn's interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from counterbold.classifiers.outputs import Output, as_numbers, one_hot
from counterbold.data.brain.atlas import name_key
from counterbold.data.cohort import numbered
from counterbold.errors import InputError, format_names

SCORING_METHODS = ("decision_function", "predict_proba")
# The range of mean variances of z-scored series. A geometric mean is well under 1.
LEAST_VARIANCE = 0.02
MOST_VARIANCE = 1.2


def is_estimator(model: object) -> bool:
    """Whether a model has scikit-learn's methods for predicting, and is no PyTorch module."""
    methods = ("predict", *SCORING_METHODS)
    return not isinstance(model, nn.Module) and any(hasattr(model, name) for name in methods)


def has_two_kinds_of_score(estimator: object) -> bool:
    """Whether it has a `predict_proba` that may differ from its decision function's softmax."""
    is_logistic = type(estimator).__name__ in ("LogisticRegression", "LogisticRegressionCV")
    return all(hasattr(estimator, name) for name in SCORING_METHODS) and not is_logistic


def steps_of(model: Any) -> list[Any]:
    """List a model's transformers and then its last estimator, through searches and pipelines.

    A subclass of Pipeline may do more than its steps do, so it stays whole.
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


def _column_names(steps: Sequence[Any]) -> list[str]:
    """List the columns of the data frame that the first step was fitted to, if any."""
    return [str(name) for name in getattr(steps[0], "feature_names_in_", ())]


def column_order(
    steps: Sequence[Any], regions: Sequence[str], covariates: Sequence[str] = ()
) -> list[int] | None:
    """Find the model's columns among the regions and covariates; None if they go by position."""
    names = _column_names(steps)
    if not names or tuple(regions) == numbered(len(regions)):
        return None
    columns = [*regions, *covariates]
    exact = {name: i for i, name in enumerate(columns)}
    loose = {name_key(name): i for i, name in enumerate(columns)}  # libraries respell names
    places = [exact.get(name, loose.get(name_key(name), -1)) for name in names]
    if len(names) == len(columns) and all(place in (i, -1) for i, place in enumerate(places)):
        return None
    if lacking := [name for name, place in zip(names, places, strict=True) if place < 0]:
        raise InputError(
            f"The model takes the columns {format_names(lacking)}, which the maps lack."
        )
    return places


def with_column_names(steps: Sequence[Any], x: Any) -> Any:
    """Make x a data frame if the first step was fitted to one of that width."""
    names = _column_names(steps)
    if not names or np.shape(x)[1:] != (len(names),):
        return x
    import pandas as pd

    return pd.DataFrame(np.asarray(x), columns=names)


def apply_transformers(steps: Sequence[Any], x: Any) -> Any:
    """Pass x through every step but the last."""
    features = with_column_names(steps, x)
    for transformer in steps[:-1]:
        features = transformer.transform(features)
    return features


def run_estimator(steps: Sequence[Any], x: Any, classes: Sequence[str]) -> Output:
    """Compute a classifier's scores and predictions, which can disagree, or a regressor's."""
    last_step = steps[-1]
    features = apply_transformers(steps, x)
    predicted = _predictions(last_step, features, len(x), classes)
    methods = [name for name in SCORING_METHODS if classes and hasattr(last_step, name)]
    if not methods and predicted is not None:
        return Output(predicted)
    score = getattr(last_step, methods[0] if methods else "predict")
    return Output(as_numbers(score(features), len(x), classes), predicted)


def _predictions(
    estimator: Any, features: Any, count: int, classes: Sequence[str]
) -> Tensor | None:
    """Call `predict`, if there is one. Labels among its `classes_` are one-hot encoded."""
    if not hasattr(estimator, "predict"):
        return None
    predicted = estimator.predict(features)
    encoded = one_hot(predicted, getattr(estimator, "classes_", ())) if classes else None
    return as_numbers(predicted if encoded is None else encoded, count, classes)


def require_same_scaling(estimator: Any) -> None:
    """Refuse a ConnectivityMeasure whose stored mean shows that its series were not z-scored."""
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
