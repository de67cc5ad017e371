"""Classifiers that should have learnt nothing: retrained on shuffled labels, or randomised."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.adapter import Classifier, Regressor
from counterbold.classifiers.builtin.catalogue import train_classifier
from counterbold.classifiers.builtin.reference import Builtin
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.units import Units
from counterbold.differences.nuisances import Adjust, number
from counterbold.errors import InputError
from counterbold.stats.shuffling import with_shuffled_labels

Retrain = Callable[[Cohort], Model]


def recipe_of(model: Model, given: Retrain | None = None) -> Retrain:
    """How to train a model like this one on other labels."""
    if given:
        return given
    if isinstance(model, Builtin):
        known = model.settings
        options: dict[str, Any] = {
            name: known[name] for name in ("preset", "seed") if name in known
        }
        options["device"], options["precision"] = model.machine
        options |= {"max_steps": known["steps"]} if "steps" in known else {}
        options |= {"weights": "none"} if known.get("pretrained") is False else {}
        return lambda cohort: train_classifier(cohort, known["name"], **options)
    if hasattr(model.model, "get_params") and model.inputs.window is None:
        return lambda cohort: _cloned(model, cohort)
    raise InputError("This needs retrain=, a function from a cohort to a newly trained model.")


def _cloned(model: Model, cohort: Cohort) -> Model:
    from sklearn.base import clone

    turned = model.inputs.layout == "regions,frames" and cohort[0].array.ndim == 2
    scans = [(scan.array.T if turned else scan.array).astype(float) for scan in cohort]
    x = np.stack(scans) if len({scan.shape for scan in scans}) == 1 else scans
    y = cohort.labels if model.classes else [number(label) for label in cohort.labels]
    wrap = Classifier if model.classes else Regressor
    return wrap(clone(model.model).fit(x, np.array(y)), layout=model.inputs.layout)


def shuffled(
    cohort: Cohort, model: Model, rng: np.random.Generator, adjust: Adjust = None
) -> Cohort:
    return with_shuffled_labels(cohort, model.classes, adjust, rng)


def randomised(model: Model, sample: Cohort, rng: np.random.Generator) -> Model:
    """A copy whose weight matrices are shuffled, if it has any, and whose input regions are too.

    The latter works for any model, and amounts to shuffling its first layer. Its outputs are
    shifted and scaled to lie as the model's own do, so that it still makes decisions.
    """
    twin = copy.copy(model)
    if isinstance(model.model, torch.nn.Module):
        twin.model = copy.deepcopy(model.model)
        for name, weight in twin.model.state_dict().items():
            if weight.ndim > 1 and weight.is_floating_point() and "weight" in name:
                weight.copy_(weight.flatten()[rng.permutation(weight.numel())].view(weight.shape))
    order, units = torch.tensor(rng.permutation(len(sample.regions))), Units.of(sample)
    kind = sample.scan_kind
    shift, scale = torch.tensor(0.0), torch.tensor(1.0)

    def scores(x: Tensor) -> Tensor:
        encoded = kind.encode(x)
        moved = units.restore(units.standardize(encoded, encoded != 0)[..., order])
        return twin.forward(kind.decode(moved, x)) * scale.to(x) + shift.to(x)

    random = Classifier(scores, model.classes) if model.classes else Regressor(scores)
    real, found = model.scores(sample), random.scores(sample)
    spreads = [(own - own.mean(0)).square().mean().sqrt() for own in (real, found)]
    if not spreads[1] > 1e-6 * found.abs().max():
        raise InputError("With random weights, the model gives one answer for all scans.")
    scale = spreads[0] / spreads[1]
    shift = real.median(0).values - scale * found.median(0).values
    return random
