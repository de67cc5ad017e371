"""Checking what the file of a user's model need not say: its scaling and its order of classes."""

from dataclasses import replace

import numpy as np

from counterbold.classifiers.checks import ACCURACY_SCANS
from counterbold.classifiers.classes import CLEAR_T
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.accuracy import balanced_accuracy, is_clear_gain
from counterbold.data.cohort import Cohort
from counterbold.data.columns.spellings import exact_number
from counterbold.data.splits import subsample
from counterbold.errors import InputError, ModelFailure, format_names
from counterbold.io.load import load
from counterbold.runtime.progress import quietly, say
from counterbold.study.partition import HeldOut, only_scans, without_scans
from counterbold.study.settings import Settings

GUESS_T = 2.0  # the evidence that overturns an order of classes that was only guessed
FIRST_SCANS = 4  # on which to see whether the scaling matters at all
LEAST_T = 2.0  # standard errors, by which the model must do better on the files' own values


def check_user_model(
    settings: Settings, classifier: Model | Folds, cohort: Cohort, held_out: HeldOut
) -> None:
    """Refuse a scaling or an order of classes that the labels contradict, and say the accuracy."""
    models = Folds.of(classifier).models
    is_order_guessed = "classes" not in settings.model
    for model, names in zip(models, held_out.values(), strict=True):
        train = without_scans(cohort, names)
        model.inputs.learn(train, everyone=cohort)
        for scans in (train, only_scans(cohort, names), cohort):
            model.prepare(scans)  # in the order of their later use, which fixes a masker's scaling
    _require_best_scaling(settings, models[0], cohort)
    with models[0].remembering_scores():
        for model in models:
            has_no_order = is_order_guessed and not hasattr(model.model, "classes_")
            model.check_labels(cohort, GUESS_T if has_no_order else CLEAR_T)
        accuracy = models[0].accuracy(cohort)
        unseen = only_scans(cohort, next(iter(held_out.values())))
        on_unseen = models[0].accuracy(unseen) if settings.split else None
    if accuracy is None:
        return
    outcome = (
        f"the classes {format_names(models[0].classes)}, its balanced accuracy is {accuracy:.2f}"
    )
    if is_order_guessed and models[0].is_below_chance(accuracy):
        raise InputError(
            f"If {settings.classifier} has {outcome}; give their order with --classes."
        )
    if on_unseen is None:
        say(f"The model works. With {outcome} on a sample of all scans, held out or not.")
    else:
        say(f"The model works. With {outcome} on all scans, and {on_unseen:.2f} on held-out ones.")


def _require_best_scaling(settings: Settings, model: Model, cohort: Cohort) -> None:
    """Refuse to z-score by default if the model is clearly better on the files' own values."""
    if "standardize" in settings.source or not cohort.scan_kind.has_time:
        return
    if model.classes:
        labelled = [scan for scan in cohort if scan.label in model.classes]
    else:
        labelled = [scan for scan in cohort if exact_number(scan.label or "") is not None]
    scaled = cohort.subset(subsample(labelled, ACCURACY_SCANS))
    if len(scaled.classes) < 2 or _ignores_scaling(model, scaled[:FIRST_SCANS]):
        return
    with quietly():
        unscaled_by_name = {scan.name: scan for scan in load(**settings.source, standardize=False)}
    unscaled = cohort.subset(unscaled_by_name.get(scan.name, scan) for scan in scaled)
    try:
        if _scores_alike(model, scaled[:FIRST_SCANS], unscaled[:FIRST_SCANS]):
            return
        errors_scaled, figure_scaled = _errors(model, scaled)
        errors_unscaled, figure_unscaled = _errors(model, unscaled)
    except ModelFailure:  # so it does not take the files' own values
        return
    if is_clear_gain(errors_scaled - errors_unscaled, scaled.independent_groups, LEAST_T):
        metric = "balanced accuracy" if model.classes else "mean absolute error"
        raise InputError(
            f"The {metric} of {settings.classifier} is {figure_scaled:.2f} on z-scored series and "
            f"{figure_unscaled:.2f} on the files' own values. Give --no-standardize if it was "
            "trained on those, or else --standardize run."
        )


def _ignores_scaling(model: Model, scans: Cohort) -> bool:
    """Whether its scores survive other units in each region, as a model of correlations does.

    This spares reading the files again. A model that gives only labels may agree by chance.
    """
    rng = np.random.default_rng(0)
    gain, offset = rng.uniform(5, 50, (2, len(scans.regions))).astype(np.float32)
    rescaled = (replace(scan, source=(gain * scan.array + offset) * scan.valid) for scan in scans)
    try:
        are_graded = len(model.scores(scans).unique(dim=0)) == FIRST_SCANS
        return are_graded and _scores_alike(model, scans, scans.subset(rescaled))
    except ModelFailure:
        return False


def _scores_alike(model: Model, first: Cohort, second: Cohort) -> bool:
    return model.scores(first).allclose(model.scores(second), rtol=0.01, atol=1e-3)


def _errors(model: Model, scans: Cohort) -> tuple[np.ndarray, float | None]:
    """Each scan's error, with a classifier's balanced accuracy or a regressor's mean error."""
    decisions = [model.decision(scores) for scores in model.scores(scans)]
    if model.classes:
        is_wrong = np.array(decisions, object) != np.array(scans.labels, object)
        return is_wrong.astype(float), balanced_accuracy(scans.labels, decisions)
    labels = np.array([exact_number(str(label)) for label in scans.labels], float)
    errors = np.abs(np.array(decisions, float) - labels)
    return errors, errors.mean()
