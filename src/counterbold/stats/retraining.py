"""Classifiers that should have learnt nothing: retrained on shuffled labels, or randomised."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.adapter import Classifier, Regressor
from counterbold.classifiers.builtin.base import Builtin
from counterbold.classifiers.builtin.catalogue import train_classifier, train_regressor
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.units import Units
from counterbold.differences.nuisances import Adjust, number
from counterbold.errors import InputError
from counterbold.stats.shuffling import with_shuffled_labels

Retrain = Callable[[Cohort], Model]


def retrainer_for(model: Model, retrain: Retrain | None = None) -> Retrain:
    """Return a function that trains a model like this one on a cohort: `retrain`, if given."""
    if retrain:
        return retrain
    if isinstance(model, Builtin):
        options = _training_options(model)
        train = train_classifier if model.classes else train_regressor
        return lambda cohort: train(cohort, model.settings["name"], **options)
    if hasattr(model.model, "get_params") and model.inputs.window is None:
        return lambda cohort: _fit_clone(model, cohort)
    raise InputError("This needs retrain=, a function from a cohort to a newly trained model.")


def _training_options(model: Builtin) -> dict[str, Any]:
    settings = model.settings
    options: dict[str, Any] = {
        name: settings[name] for name in ("preset", "seed") if name in settings
    }
    options["device"], options["precision"] = model.machine
    if "steps" in settings:
        options["max_steps"] = settings["steps"]
    if settings.get("pretrained") is False:
        options["weights"] = "none"
    return options


def _fit_clone(model: Model, cohort: Cohort) -> Model:
    """Fit a new scikit-learn estimator with the model's parameters."""
    from sklearn.base import clone

    x = [_estimator_input(model, scan) for scan in cohort]
    have_one_shape = len({array.shape for array in x}) == 1
    features = np.stack(x) if have_one_shape else x
    if model.classes:
        fitted: Model = Classifier(clone(model.model).fit(features, np.array(cohort.labels)))
    else:
        y = np.array([number(label) for label in cohort.labels])
        fitted = Regressor(clone(model.model).fit(features, y))
    return fitted.with_inputs(model.inputs)


def _estimator_input(model: Model, scan: Scan) -> np.ndarray:
    """Give a scan the model's form, with any covariates as its last columns."""
    x = model.inputs(torch.tensor(scan.array)[None].double())
    covariates = model.inputs.context([scan])
    return (x if covariates is None else torch.cat([x, covariates], 1))[0].numpy()


def shuffle_labels_for(
    cohort: Cohort, model: Model, rng: np.random.Generator, adjust: Adjust = None
) -> Cohort:
    """Shuffle the labels of the scans that this model could be trained on."""
    return with_shuffled_labels(cohort, model.classes, adjust, rng)


def with_random_weights(model: Model, sample: Cohort, rng: np.random.Generator) -> Model:
    """Copy a model, with its weight matrices, if it has any, and its input regions shuffled.

    Shuffling the regions works for any model, and amounts to shuffling its first layer. The outputs
    are shifted and scaled to match the model's on `sample`, so that the copy still makes decisions.
    """
    scrambled = copy.copy(model)
    if isinstance(model.model, torch.nn.Module):
        scrambled.model = copy.deepcopy(model.model)
        for name, weight in scrambled.model.state_dict().items():
            if weight.ndim > 1 and weight.is_floating_point() and "weight" in name:
                weight.copy_(weight.flatten()[rng.permutation(weight.numel())].view(weight.shape))
    kind = sample.scan_kind
    order = torch.tensor(kind.source_elements(rng.permutation(len(sample.regions))))
    units = Units.of(sample)
    shift, scale = torch.tensor(0.0), torch.tensor(1.0)

    def scores(x: Tensor, covariates: Tensor | None = None) -> Tensor:
        encoded = kind.encode(x)
        if kind.has_bounds:  # with each element's own mean, it might be no valid scan
            reordered = encoded[..., order]
        else:
            reordered = units.restore(units.standardize(encoded, encoded != 0)[..., order])
        logits = scrambled.with_context(covariates).forward(kind.decode(reordered, x))
        return logits * scale.to(x) + shift.to(x)

    random_model = _wrapped_like(model, scores)
    random_model.inputs.kind = kind
    real_scores = model.scores(sample)
    random_scores = random_model.scores(sample)
    if not _spread(random_scores) > 1e-6 * random_scores.abs().max():
        raise InputError("With random weights, the model gives one answer for all scans.")
    # `scores` reads these two from now on.
    scale = _spread(real_scores) / _spread(random_scores)
    # The median of a confident model lies deep in one class, where the copy would put most scans.
    shift = real_scores.mean(0) - scale * random_scores.median(0).values
    return random_model


def as_black_box(model: Model) -> Model:
    """Hide a model in a function, so that nothing tries to copy or change its weights."""
    return _wrapped_like(
        model, lambda x, covariates=None: model.with_context(covariates).forward(x)
    )


def _wrapped_like(model: Model, function: Callable[..., Tensor]) -> Model:
    """Wrap a function of the cohort's arrays that has this model's classes and covariates."""
    wrapped = Classifier(function, model.classes) if model.classes else Regressor(function)
    wrapped.inputs.covariates = model.inputs.covariates
    wrapped.is_internal = model.is_internal
    return wrapped


def _spread(scores: Tensor) -> Tensor:
    return (scores - scores.mean(0)).square().mean().sqrt()
