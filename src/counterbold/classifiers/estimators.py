"""Models with scikit-learn's interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from counterbold.classifiers.outputs import Output, as_numbers, one_hot
from counterbold.data.cohort import numbered
from counterbold.errors import InputError, some

SCORERS = ("decision_function", "predict_proba")
LEAST_VARIANCE, MOST_VARIANCE = 0.02, 1.2  # of z-scored series; a geometric mean is well under 1


def is_estimator(model: object) -> bool:
    methods = ("predict", *SCORERS)
    return not isinstance(model, nn.Module) and any(hasattr(model, name) for name in methods)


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
    """Where each of its columns stands among the regions, if they have its names."""
    names, places = column_names(steps), {name: i for i, name in enumerate(regions)}
    lacking = [name for name in names if name not in places]
    if len(lacking) == len(names) or (lacking and tuple(regions) == numbered(len(regions))):
        return None
    if lacking:
        raise InputError(f"The model takes the columns {some(lacking)}, which the maps lack.")
    return [places[name] for name in names]


def as_input(steps: Sequence[Any], x: Any) -> Any:
    names = column_names(steps)
    if not names or np.shape(x)[1:] != (len(names),):
        return x
    import pandas as pd

    return pd.DataFrame(np.asarray(x), columns=names)


def ask_estimator(steps: Sequence[Any], x: Any, classes: Sequence[str]) -> Output:
    """A classifier's scores and its predictions, which can disagree; a regressor's predictions."""
    *transformers, last = steps
    count, features = len(x), as_input(steps, x)
    for transformer in transformers:
        features = transformer.transform(features)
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


def require_same_scaling(step: Any) -> None:
    """For z-scored scans. A ConnectivityMeasure remembers the variances that it was fitted to."""
    if getattr(step, "kind", None) not in ("covariance", "tangent") or not hasattr(step, "mean_"):
        return
    largest = float(np.diagonal(step.mean_).max())
    if not LEAST_VARIANCE < largest < MOST_VARIANCE:
        raise InputError(
            f"The model's ConnectivityMeasure was fitted to series with variances of up to "
            f"{largest:.3g}, and these are z-scored; load them with standardize=False "
            "(--no-standardize)."
        )
