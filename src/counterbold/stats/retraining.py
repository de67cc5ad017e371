"""Classifiers that should have learnt nothing: retrained on shuffled labels, or randomised."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.adapter import Classifier, Regressor
from counterbold.classifiers.builtin.base import Builtin
from counterbold.classifiers.builtin.catalogue import train_classifier
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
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
        return lambda cohort: train_classifier(cohort, model.settings["name"], **options)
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

    layout = model.inputs.layout
    arrays = [scan.array.astype(float) for scan in cohort]
    if layout == "regions,frames" and arrays[0].ndim == 2:
        arrays = [array.T for array in arrays]
    have_one_shape = len({array.shape for array in arrays}) == 1
    x = np.stack(arrays) if have_one_shape else arrays
    if model.classes:
        return Classifier(clone(model.model).fit(x, np.array(cohort.labels)), layout=layout)
    y = np.array([number(label) for label in cohort.labels])
    return Regressor(clone(model.model).fit(x, y), layout=layout)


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

    def scores(x: Tensor) -> Tensor:
        encoded = kind.encode(x)
        reordered = units.restore(units.standardize(encoded, encoded != 0)[..., order])
        return scrambled.forward(kind.decode(reordered, x)) * scale.to(x) + shift.to(x)

    random_model = Classifier(scores, model.classes) if model.classes else Regressor(scores)
    real_scores = model.scores(sample)
    random_scores = random_model.scores(sample)
    if not _spread(random_scores) > 1e-6 * random_scores.abs().max():
        raise InputError("With random weights, the model gives one answer for all scans.")
    # `scores` reads these two from now on.
    scale = _spread(real_scores) / _spread(random_scores)
    shift = real_scores.median(0).values - scale * random_scores.median(0).values
    return random_model


def _spread(scores: Tensor) -> Tensor:
    return (scores - scores.mean(0)).square().mean().sqrt()
