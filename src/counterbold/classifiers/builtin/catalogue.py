"""Training and loading the built-in classifiers and the regressor, by name."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import torch

from counterbold import store
from counterbold.classifiers.builtin.base import BuiltinClassifier
from counterbold.classifiers.builtin.bolt import Bolt
from counterbold.classifiers.builtin.convolutional import Convolutional
from counterbold.classifiers.builtin.labels import require_numbers
from counterbold.classifiers.builtin.reference import LINEAR_MODELS, LinearClassifier
from counterbold.classifiers.builtin.regressor import LinearRegressor
from counterbold.data.cohort import Cohort
from counterbold.data.keys import cohort_key
from counterbold.errors import InputError, format_names, require_choice
from counterbold.runtime.checkpoints import Checkpoints
from counterbold.runtime.jobs import run_jobs
from counterbold.runtime.trainer import Trainer, Training

CLASSIFIERS: dict[str, Any] = {
    "auto": LinearClassifier,
    **dict.fromkeys(LINEAR_MODELS, LinearClassifier),
    "bolt": Bolt,
    "cnn": Convolutional,
    "vgg16": Convolutional,
}


@torch.inference_mode(False)
def train_classifier(
    cohort: Cohort,
    name: str = "auto",
    *,
    checkpoints: str | Path | None = None,
    weights: str | Path | None = None,
    **options: Any,
) -> BuiltinClassifier:
    """Train a built-in classifier on a cohort's labels.

    A tenth of the people is left out: those on whom an explainer with the same seed tunes its
    strength, which must be scans that the classifier has not seen.

    Args:
        cohort: Labelled scans of two or more classes.
        name: A linear model ("connectivity", "activation", "pattern", "spectrum", "bands", "lags",
            "dynamics" or "peaks") or a network ("bolt" for series, "cnn" for maps, "vgg16" for
            images). "auto" chooses among the first three linear models by cross-validation.
        checkpoints: A folder in which a network's training is saved, so that it can resume.
        weights: For "vgg16" only: a folder or file with ImageNet's weights, or "none" to train
            from scratch. By default they are downloaded from the Hugging Face hub.
        **options: The training options: `preset` ("paper" or "compact"), `device`, `precision`,
            `seed`, and the limits `minutes` and `max_steps`.

    Returns:
        A `Classifier` that also has `save`, and `settings` that say how it was trained.

    Examples:
        >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
        >>> classifier = cb.train_classifier(cohort, "connectivity")
        >>> classifier.classes
        ['case', 'control']
    """
    require_choice("classifier", name, CLASSIFIERS)
    if weights and name != "vgg16":
        raise InputError(f"Only vgg16 starts from weights; {name} does not.")
    require_classes(cohort, "The cohort")
    training = Training(**options)
    start = {"weights": weights} if weights else {}

    def train(saved: Checkpoints) -> BuiltinClassifier:
        classifier = CLASSIFIERS[name].train(cohort, name, Trainer(training, saved), **start)
        classifier.machine = training.device, training.precision
        return classifier

    with Checkpoints.at(checkpoints) as folder:
        saved = folder.of(name, cohort_key(cohort), str(weights))
        return run_jobs("Training the classifier", train, [saved], trains=is_network(name))[0]


@torch.inference_mode(False)
def train_regressor(cohort: Cohort, name: str = "auto", **options: Any) -> LinearRegressor:
    """Train the built-in ridge regression on a cohort's labels, which must be numbers.

    It predicts in the labels' units. The weaker it is in cross-validation, the closer to the mean
    its predictions stay. A tenth of the people is left out, as in `train_classifier`.

    Args:
        cohort: Series, maps or matrices, each labelled with a number such as age.
        name: The features: "connectivity", "activation", "pattern", or those of another linear
            model of `train_classifier`. "auto" chooses among these three by cross-validation.
        **options: The training options of `train_classifier`. Only `seed` changes the result.

    Returns:
        A `Regressor` that also has `save`, and `settings` that say how it was trained. Their
        "correlation" is that of its cross-validated predictions with the labels.

    Examples:
        >>> import numpy as np
        >>> maps = np.random.default_rng(0).normal(size=(100, 5))
        >>> cohort = cb.Cohort.from_arrays(maps, 40 + 10 * maps[:, 0], range(100), kind="map")
        >>> cb.train_regressor(cohort).settings["correlation"] > 0.99
        True
    """
    require_choice("regressor", name, ["auto", *LINEAR_MODELS])
    require_numbers(cohort, "The cohort")
    seed = Training(**options).seed
    train = partial(LinearRegressor.train, cohort, name)
    return run_jobs("Training the regressor", train, [seed], trains=False)[0]


def is_network(name: str) -> bool:
    """Whether a name is that of a built-in network, rather than a linear or a user's model."""
    return CLASSIFIERS.get(name, LinearClassifier) is not LinearClassifier


def load_classifier(
    folder: str | Path, device: str = "auto", precision: str = "auto"
) -> BuiltinClassifier | LinearRegressor:
    """Load a built-in classifier or regressor that was stored with its `save` method.

    Args:
        folder: The folder that was given to `save`.
        device: Where a network runs, such as "cpu" or "cuda". "auto" takes a GPU if there is one.
        precision: The precision that a network computes in, as in the training options.

    Returns:
        The model, as `train_classifier` or `train_regressor` returned it.

    Examples:
        >>> cohort, _ = cb.simulate(people=40, regions=6, frames=40)
        >>> cb.train_classifier(cohort, "connectivity").save("classifier")
        >>> cb.load_classifier("classifier").classes
        ['case', 'control']
    """
    record = store.load(Path(folder) / "classifier.json", "classifier")
    settings = record.settings
    model_class = CLASSIFIERS[settings["name"]] if settings["classes"] else LinearRegressor
    return model_class.from_record(record, device, precision)


load_regressor = load_classifier


def require_classes(cohort: Cohort, source: str, fewest: int = 2) -> None:
    """Refuse labels that no classifier could learn. source: what the message calls the cohort."""
    if unlabelled := [scan.name for scan in cohort if scan.label is None]:
        raise InputError(f"{source} has no label for {format_names(unlabelled)}.")
    if len(cohort.classes) < 2:
        raise InputError(
            f"{source} has one class only ({format_names(cohort.classes)}); two are needed."
        )
    if rare := [label for label, count in Counter(cohort.labels).items() if count < fewest]:
        raise InputError(
            f"{source} has classes with fewer than {fewest} scans ({format_names(rare)}); it must "
            "hold categories, not measurements."
        )
