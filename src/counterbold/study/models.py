"""A study's models: built-in ones, which it trains and stores, or a user's, which it reads."""

import shutil
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from counterbold.classifiers.adapter import Classifier, Regressor
from counterbold.classifiers.builtin.base import Builtin
from counterbold.classifiers.builtin.catalogue import (
    CLASSIFIERS,
    is_network,
    load_classifier,
    train_classifier,
    train_regressor,
)
from counterbold.classifiers.classes import match_spelling, sort_labels
from counterbold.classifiers.files.loading import is_factory, load_model
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, did_you_mean, format_names
from counterbold.explain.configuration import FILE
from counterbold.explain.explainer import Explainer, load_explainer
from counterbold.runtime.distributed import distributed_group
from counterbold.runtime.jobs import run_jobs
from counterbold.runtime.progress import say
from counterbold.study.covariates import (
    covariates_key,
    fitted_key,
    levels_by_column,
    store_fitted_key,
)
from counterbold.study.layout import CHECKPOINTS, MODELS
from counterbold.study.partition import NO_FOLD, HeldOut, training_scans, without_scans
from counterbold.study.settings import Machine, Settings

MOST_CLASSES_SHOWN = 12
NETWORK_BUDGET = 0.3  # a neural classifier's share of `minutes`


def is_builtin(settings: Settings) -> bool:
    """Whether the study trains one of our classifiers, rather than explaining a user's model."""
    return settings.classifier in CLASSIFIERS


def require_user_model(settings: Settings) -> None:
    """Refuse a mistyped --classifier before any reading, and list the built-in ones."""
    source = settings.classifier
    if not (settings.has_model_per_fold or is_factory(source) or Path(source).is_file()):
        raise InputError(
            f"{source} is not a file, module:factory or the name of a built-in classifier "
            f"({', '.join(CLASSIFIERS)})." + did_you_mean(source, CLASSIFIERS)
        )


def new_explainer(settings: Settings, machine: Machine) -> Explainer:
    """Make the study's unfitted explainer, with its share of the time budget."""
    options = _training_options(settings, 1 - _classifier_share(settings), machine)
    return Explainer(settings.method, **settings.options | options)


def fit_all(
    settings: Settings,
    cohort: Cohort,
    held_out: HeldOut,
    user_model: Model | Folds | None,
    out: Path,
    machine: Machine,
) -> Explainer:
    """Train what `out` lacks: the classifiers, unless the user has one, and the explainer."""
    if not user_model:
        _train_classifiers(settings, cohort, held_out, out.absolute(), machine)
    classifier = user_model or load_builtin(held_out, out, machine)
    train = training_scans(cohort, held_out)
    explainer = new_explainer(settings, machine)
    key = covariates_key(classifier, train)
    if (out / MODELS / FILE).exists() and key != fitted_key(out):
        _discard_explainer(out, explainer, train)
    if not (out / MODELS / FILE).exists():
        say("Fitting the explainer.")
        explainer.fit(train, classifier, out / CHECKPOINTS)
        store_fitted_key(out, key)
        explainer.save(out / MODELS)
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return load_fitted(out, classifier, train, machine)


def _discard_explainer(out: Path, unfitted: Explainer, train: Cohort) -> None:
    """Make way for one with the new covariates, unless a trained network would be lost."""
    cause = "The training scans' covariates differ from those that the explainer was fitted with"
    method, _ = unfitted.start(train)
    if method.parts:
        raise InputError(f"{cause}; give another --out. --prior {out / MODELS} reuses any prior.")
    say(f"{cause}, so it is fitted again.")
    (out / MODELS / FILE).unlink()


def _train_classifiers(
    settings: Settings, cohort: Cohort, held_out: HeldOut, out: Path, machine: Machine
) -> None:
    options = (
        _training_options(settings, _classifier_share(settings) or 1, machine) | settings.model
    )
    activity = "Training the classifier"
    train_model: Callable[..., Builtin] = partial(train_classifier, checkpoints=out / CHECKPOINTS)
    if settings.is_regression:
        activity = "Training the regressor"
        train_model = train_regressor

    def train(item: tuple[str, Cohort]) -> None:
        fold, scans = item
        say(f"{activity} of fold {fold}." if fold else f"{activity}.")
        model = train_model(scans, settings.classifier, **options)
        if distributed_group().leads:
            model.save(_classifier_folder(out, fold))

    items = [
        (fold, without_scans(cohort, names))
        for fold, names in held_out.items()
        if not (_classifier_folder(out, fold) / "classifier.json").exists()
    ]
    run_jobs(activity, train, items, trains=is_network(settings.classifier))


def load_fitted(out: Path, classifier: Model | Folds, train: Cohort, machine: Machine) -> Explainer:
    """Load the study's explainer, and refuse a classifier other than the one it was fitted for."""
    if not (out / MODELS / FILE).exists():
        raise InputError(f"The study in {out} is not fitted yet; give its `fit` or `run` again.")
    if covariates_key(classifier, train) != fitted_key(out):
        raise InputError(
            f"The training scans' covariates have changed since the study in {out} was fitted; "
            "give its `fit` or `run` again."
        )
    explainer = load_explainer(out / MODELS, classifier, **asdict(machine), train=train)
    if any(fit.model_has_changed for fit in explainer.fits):
        raise InputError(
            f"The classifier differs from the one that {out / MODELS / FILE} was fitted for; give "
            f"another --out. --prior {out / MODELS} reuses its prior."
        )
    return explainer


def _classifier_share(settings: Settings) -> float:
    return NETWORK_BUDGET if is_network(settings.classifier) else 0


def _training_options(settings: Settings, share: float, machine: Machine) -> dict[str, Any]:
    """The options for training in one fold, with this share of the time budget."""
    minutes = settings.training.get("minutes")
    if minutes is not None:
        minutes = share * minutes / (settings.folds or 1)
    return settings.training | {"minutes": minutes} | asdict(machine)


def load_builtin(held_out: HeldOut, out: Path, machine: Machine) -> Model | Folds:
    """Load the classifier that the study trained, or that of each fold."""
    models = [
        load_classifier(_classifier_folder(out, fold), **asdict(machine)) for fold in held_out
    ]
    return _join_folds(models, held_out)


def load_user_model(
    settings: Settings, cohort: Cohort, held_out: HeldOut, trust: bool
) -> Model | Folds:
    """Load and wrap the user's model, or that of each fold. `trust` lets its file run code."""
    options = dict(settings.model)
    weights = options.pop("weights", "")
    classes = options.pop("classes", None)
    if "covariates" in options:
        options["covariates"] = levels_by_column(options["covariates"])
    models = []
    for fold, names in held_out.items():
        source = settings.classifier.replace("{fold}", fold)
        reopen = partial(load_model, source, weights.replace("{fold}", fold), trust)
        unwrapped = reopen()
        model: Model
        if settings.is_regression:
            _require_regressor(settings, source, unwrapped)
            model = Regressor(unwrapped, **options)
        else:
            model = _wrap_classifier(source, unwrapped, classes, cohort, options)
        model.reopen = reopen
        model.is_split_random = not settings.split
        if settings.split:
            model.people = without_scans(cohort, names).people
        models.append(model)
    return _join_folds(models, held_out)


def _require_regressor(settings: Settings, source: str, model: Any) -> None:
    if "output" in settings.model:
        raise InputError("--model-output is for classifiers; a regressor gives a number.")
    has_classes = "classes" in settings.model or hasattr(model, "classes_")
    if has_classes and "change" in settings.explain_args:
        raise InputError(f"--change is for a regressor, and {source} has classes; give --target.")


def _wrap_classifier(
    source: str, model: Any, classes: list[str] | None, cohort: Cohort, options: dict[str, Any]
) -> Classifier:
    """Its classes are those of --classes, or the estimator's, or else the labels in order."""
    if not (classes or hasattr(model, "classes_") or len(cohort.classes) > 1):
        raise InputError(
            f"Give --classes: what the outputs of {source} stand for, in order. For a regressor, "
            "give --change or --label-type continuous."
        )
    names = classes or getattr(model, "classes_", sort_labels(cohort.classes))
    classifier = Classifier(model, names, **options)
    shared = set(cohort.classes) & set(match_spelling(classifier.classes, cohort.classes))
    if cohort.classes and not shared:
        raise InputError(
            f"{source} has the classes {format_names(classifier.classes)} and the labels are "
            f"{format_names(cohort.classes)}; name its outputs in order with --classes, spelt as "
            f"the labels are: {','.join(sort_labels(cohort.classes)[:MOST_CLASSES_SHOWN])}, or "
            "another order."
        )
    return classifier


def _classifier_folder(out: Path, fold: str) -> Path:
    return out / MODELS if fold == NO_FOLD else out / MODELS / f"fold-{fold}"


def _join_folds(models: list[Any], held_out: HeldOut) -> Model | Folds:
    if NO_FOLD in held_out:
        return models[0]
    return Folds(list(zip(models, held_out.values(), strict=True)))
