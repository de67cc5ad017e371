"""A study's models: ours, which it trains and stores, or the user's, which it only reads."""

import shutil
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from counterbold.classifiers.adapter import Classifier, Regressor
from counterbold.classifiers.builtin.catalogue import (
    CLASSIFIERS,
    is_network,
    load_classifier,
    train_classifier,
)
from counterbold.classifiers.classes import CLEAR_T, in_order, spelled_as
from counterbold.classifiers.files.loading import load_model
from counterbold.classifiers.folds import Folds
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, format_names
from counterbold.explain.explainer import FILE, Explainer, load_explainer
from counterbold.runtime.distributed import distributed_group
from counterbold.runtime.jobs import run_jobs
from counterbold.runtime.progress import say
from counterbold.study.folder import CHECKPOINTS, MODELS
from counterbold.study.scaling import require_best_scaling
from counterbold.study.settings import Machine, Settings

NETWORK_BUDGET = 0.3  # a neural classifier's share of `minutes`
GUESS_T = 2.0  # the evidence that overturns an order of classes that was only guessed
HeldOut = dict[str, list[str]]  # the names of the scans, by the name of their fold


def is_builtin(settings: Settings) -> bool:
    return settings.classifier in CLASSIFIERS


def without(cohort: Cohort, names: list[str]) -> Cohort:
    held_out = set(names)
    return cohort.where(scan.name not in held_out for scan in cohort)


def held(cohort: Cohort, held_out: HeldOut) -> Cohort:
    names = set().union(*held_out.values())
    return cohort.where(scan.name in names for scan in cohort)


def new_explainer(settings: Settings, machine: Machine) -> Explainer:
    options = _training(settings, 1 - _classifier_share(settings), machine)
    return Explainer(settings.method, **settings.options | options)


def fit_all(
    settings: Settings,
    cohort: Cohort,
    held_out: HeldOut,
    own: Model | Folds | None,
    out: Path,
    machine: Machine,
) -> Explainer:
    """Train what `out` lacks: each fold's classifier, unless there is `own`, and the explainer."""
    if not own:
        _train_classifiers(settings, cohort, held_out, out.absolute(), machine)
    classifier = own or load_builtin(held_out, out, machine)
    train = without(cohort, held_out.get("", []))
    if not (out / MODELS / FILE).exists():
        say("Fitting the explainer.")
        new_explainer(settings, machine).fit(train, classifier, out / CHECKPOINTS).save(
            out / MODELS
        )
    shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return load_fitted(out, classifier, train, machine)


def _train_classifiers(
    settings: Settings, cohort: Cohort, held_out: HeldOut, out: Path, machine: Machine
) -> None:
    options = _training(settings, _classifier_share(settings) or 1, machine) | settings.model

    def train(item: tuple[str, Cohort]) -> None:
        fold, scans = item
        say(f"Training the classifier{f' of fold {fold}' if fold else ''}.")
        model = train_classifier(
            scans, settings.classifier, checkpoints=out / CHECKPOINTS, **options
        )
        if distributed_group().leads:
            model.save(_folder(out, fold))

    lacking = [fold for fold in held_out if not (_folder(out, fold) / "classifier.json").exists()]
    items = [(fold, without(cohort, held_out[fold])) for fold in lacking]
    run_jobs("Training the classifier", train, items, trains=is_network(settings.classifier))


def load_fitted(out: Path, classifier: Model | Folds, train: Cohort, machine: Machine) -> Explainer:
    if not (out / MODELS / FILE).exists():
        raise InputError(f"The study in {out} is not fitted yet; give its `fit` or `run` again.")
    explainer = load_explainer(out / MODELS, classifier, **asdict(machine), train=train)
    if any(fit.serves_another for fit in explainer.fits):
        raise InputError(
            f"The classifier differs from the one that {out / MODELS / FILE} was fitted for; give "
            f"another --out. --prior {out / MODELS} reuses its prior."
        )
    return explainer


def _classifier_share(settings: Settings) -> float:
    return NETWORK_BUDGET if is_network(settings.classifier) else 0


def _training(settings: Settings, share: float, machine: Machine) -> dict[str, Any]:
    minutes = settings.training.get("minutes")
    budget = {"minutes": minutes and share * minutes / (settings.folds or 1)}
    return settings.training | budget | asdict(machine)


def load_builtin(held_out: HeldOut, out: Path, machine: Machine) -> Model | Folds:
    return _joined(
        [load_classifier(_folder(out, f), **asdict(machine)) for f in held_out], held_out
    )


def load_own(settings: Settings, cohort: Cohort, held_out: HeldOut, trust: bool) -> Model | Folds:
    options, models = dict(settings.model), list[Model]()
    weights, classes = options.pop("weights", ""), options.pop("classes", None)
    for fold, names in held_out.items():
        source, own_weights = (
            text.replace("{fold}", fold) for text in (settings.classifier, weights)
        )
        reopen = partial(load_model, source, own_weights, trust)
        model = reopen()
        if "tolerance" in settings.asked:
            if "output" in options:
                raise InputError("--model-output is for classifiers; a regressor gives a number.")
            models.append(Regressor(model, **options))
        else:
            models.append(_classifier(source, model, classes, cohort, options))
        models[-1].reopen = reopen
        models[-1].is_split_random = not settings.split
        if settings.split:
            models[-1].people = without(cohort, names).people
    return _joined(models, held_out)


def _classifier(
    source: str, model: Any, classes: list[str] | None, cohort: Cohort, options: dict[str, Any]
) -> Classifier:
    """Without --classes, an estimator's own; else the labels in order."""
    if not (classes or hasattr(model, "classes_") or cohort.classes[1:]):
        raise InputError(f"Give --classes: what the outputs of {source} stand for, in order.")
    names = classes or getattr(model, "classes_", in_order(cohort.classes))
    classifier = Classifier(model, names, **options)
    shared = set(cohort.classes) & set(spelled_as(classifier.classes, cohort.classes))
    if cohort.classes and not shared:
        raise InputError(
            f"{source} has the classes {format_names(classifier.classes)} and the labels are "
            f"{format_names(cohort.classes)}; name its outputs in order with --classes."
        )
    return classifier


def try_own(
    settings: Settings, classifier: Model | Folds, cohort: Cohort, held_out: HeldOut
) -> None:
    """Refuse a scaling or an order of classes that the labels belie, and say how well it does."""
    models, is_guessed = Folds.of(classifier).models, "classes" not in settings.model
    for model, names in zip(models, held_out.values(), strict=True):
        for scans in (without(cohort, names), held(cohort, {"": names}), cohort):
            model.prepare(scans)  # in the order of their later use, which fixes a masker's scaling
    require_best_scaling(settings, models[0], cohort)
    for model in models:
        has_no_order = is_guessed and not hasattr(model.model, "classes_")
        model.check_labels(cohort, GUESS_T if has_no_order else CLEAR_T)
    if (accuracy := models[0].accuracy(cohort)) is None:
        return
    outcome = (
        f"the classes {format_names(models[0].classes)}, its balanced accuracy is {accuracy:.2f}"
    )
    if is_guessed and models[0].is_below_chance(accuracy):
        raise InputError(
            f"If {settings.classifier} has {outcome}; give their order with --classes."
        )
    say(f"The model works. With {outcome} on a sample of all scans, held out or not.")


def _folder(out: Path, fold: str) -> Path:
    return out / MODELS / f"fold-{fold}" if fold else out / MODELS


def _joined(models: list[Any], held_out: HeldOut) -> Model | Folds:
    return models[0] if "" in held_out else Folds(list(zip(models, held_out.values(), strict=True)))
