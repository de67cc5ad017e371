"""What a study asks of its explainer: the options checked, and a regressor's defaults filled in."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from counterbold.classifiers.folds import Folds
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, require_choice
from counterbold.evaluation.regression import in_units
from counterbold.explain.holding.variables import held_variables
from counterbold.explain.result import EditRequest
from counterbold.explain.targets import changes_as_targets, frozen_in
from counterbold.runtime.progress import quietly, say
from counterbold.study.settings import Settings


def check_explain_args(settings: Settings, cohort: Cohort, classes: Sequence[str]) -> None:
    """Refuse, before any training, what `explain` would refuse after it."""
    arguments = settings.explain_args
    frozen_in(cohort, *map(arguments.get, ("freeze_regions", "freeze_frames", "only_network")))
    EditRequest.of_questions(arguments).require_possible(cohort)
    with quietly():  # `explain` says what it finds
        held_variables(arguments.get("hold", ()), cohort)
    if not settings.is_regression:
        require_choice("target", arguments.get("target", "all"), [*classes, "all"])
        return
    tolerance = arguments.get("tolerance")
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise InputError(f"A regressor needs a --tolerance above 0, not {tolerance:g}.")
    if "change" in arguments:
        changes_as_targets(cohort, arguments["change"], arguments.get("target"), tolerance)


def with_target_value(settings: Settings) -> Settings:
    """Read the text of --target as the value that a regressor should give."""
    target = settings.explain_args.get("target")
    if target is None:
        return settings
    try:
        value = float(target)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"A regressor needs a number as --target, not {target!r}.")
    return replace(settings, explain_args=settings.explain_args | {"target": value})


def regressor_arguments(
    settings: Settings, folds: Folds, test: Cohort, units: str | None
) -> dict[str, Any]:
    """Complete the arguments of `explain` for a regressor, and say what is asked of each scan.

    Without a target or a change, each prediction moves by their standard deviation towards the
    other side of their median. So both directions are explained, within the predictions' range.
    """
    arguments = dict(settings.explain_args)
    subject = (
        f"predicted {settings.source['label']}" if "label" in settings.source else "prediction"
    )
    if "change" in arguments:
        size = abs(arguments["change"])
        direction = "raised" if arguments["change"] > 0 else "lowered"
        plan = f"{direction} by {in_units(size, units)}"
    elif "target" in arguments:
        # Only a default tolerance needs the size.
        size = 0 if "tolerance" in arguments else _spread(_predictions(folds, test))
        plan = f"moved to {in_units(arguments['target'], units)}"
    else:
        predictions = _predictions(folds, test)
        size = _spread(predictions)
        median = np.nanmedian(predictions)
        arguments["change"] = np.where(predictions > median, -size, size).tolist()
        plan = (
            f"moved by {in_units(size, units)} (one standard deviation of the predictions; see "
            f"--change) towards the other side of their median, {in_units(median, units)}"
        )
    tolerance = arguments.setdefault("tolerance", size / 10)
    say(f"Each scan's {subject} is {plan}, to within {in_units(tolerance, units)}.")
    return arguments


def _predictions(folds: Folds, cohort: Cohort) -> np.ndarray:
    """NaN where the model gives no answer."""
    return np.array(folds.predict(cohort), float)


def _spread(predictions: np.ndarray) -> float:
    """The standard deviation to two digits, so that another machine's rounding gives the same."""
    answers = predictions[np.isfinite(predictions)]
    if len(set(answers)) < 2:
        raise InputError(
            "The held-out scans' predictions do not vary, so no default can be taken from them. "
            "Give --change, or --target with --tolerance."
        )
    return float(f"{answers.std(ddof=1):.2g}")
