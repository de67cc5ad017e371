"""The model's mean gradient in the features, which for a linear model is its weights."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import round_robin
from counterbold.data.task import regressor
from counterbold.errors import InputError
from counterbold.explain.explainer import Result
from counterbold.features.family import Family
from counterbold.features.means import pearson
from counterbold.methods.space import Score
from counterbold.runtime.progress import quietly
from counterbold.stats.simpler.coupling import CouplingFit
from counterbold.stats.simpler.sample import Sample

GRADIENT_SCANS, FEWEST_GRADIENT_SCANS, MOST_GRADIENT_SCANS = 16, 4, 64
GRADIENTS = 128  # one for each scan and class, so many classes get fewer scans
FRAMES_PER_REGION = 4  # in all those scans together, to determine a weight for each connection
CORRELATIONS = 64 * 200**2  # of all scans and classes; a nonlinear model's weights gain from more
LEAST_FIT = 0.7  # the correlation with the score, from which weights stand in for a model of series

NO_MODEL = "The model was not at hand."
NO_GRADIENT = "The model has no gradient that describes it, as is so of forests and other trees."
OF_PIXELS = "The model reads flat images, so its gradient is of pixels."
NOT_OF_CONNECTIONS = "The model reads time series, and no weighted sum of connections follows it."


class Weights(NamedTuple):
    """The fields of `SimplerMaps` that come from the model's gradient."""

    gradients: np.ndarray = np.zeros((0, 0), np.float32)
    why_no_weights: str = ""
    weights_fit: float | None = None
    weights_people: int = 0


def model_weights(result: Result, sample: Sample, family: Family) -> Weights:
    """Average the gradient of each score over some of the scans, each with its fold's model."""
    if result.explainer.classifier is None:
        return Weights(why_no_weights=NO_MODEL)
    if result.source_regions:
        return Weights(why_no_weights=OF_PIXELS)
    pairs = _scans_with_models(result, sample, family)
    scans = tuple(scan for scan, _ in pairs)
    model = pairs[0][1]
    standardized = result.explainer.fits[0].info.standardized
    cohort = Cohort(scans, tuple(result.regions), standardized, kind=scans[0].kind.name)
    try:
        with quietly():
            if not model.has_slope(cohort):
                return Weights(why_no_weights=NO_GRADIENT)
        scores = [_score(model, name, sample.classes[0]) for name in sample.classes[1:]]
        if _is_connectivity_of_series(family):
            weights = _fitted_weights(pairs, scores, sample)
        else:
            gradients = [_mean_gradient(pairs, score, family) for score in scores]
            weights = Weights(_after_zeros(gradients))
    except InputError:
        return Weights(why_no_weights=NO_GRADIENT)
    return weights._replace(weights_people=len(cohort.people))


def _is_connectivity_of_series(family: Family) -> bool:
    return family.name == "connections" and family.axes.kind.has_time


def _scans_with_models(result: Result, sample: Sample, family: Family) -> list[tuple[Scan, Model]]:
    """Draw a few scans, of as many people as can be, whose models give the classes in one order."""
    models = [result.explainer.fits[fold].method.classifier for fold in sample.folds]
    by_person = defaultdict(list)
    for row in np.random.default_rng(0).permutation(len(models)).tolist():
        if models[row].classes == models[0].classes:
            by_person[sample.scans[row].participant].append((sample.scans[row], models[row]))
    pairs = round_robin(by_person.values())
    n_scans = min(GRADIENT_SCANS, GRADIENTS // len(sample.classes))
    n_scans = max(FEWEST_GRADIENT_SCANS, n_scans)
    if _is_connectivity_of_series(family):
        frames = np.cumsum([scan.frames for scan, _ in pairs])
        n_needed = 1 + int(np.searchsorted(frames, FRAMES_PER_REGION * family.axes.regions))
        n_affordable = CORRELATIONS // (family.axes.regions**2 * (len(sample.classes) - 1))
        n_scans = min(MOST_GRADIENT_SCANS, max(n_scans, n_needed, n_affordable))
    return pairs[:n_scans]


def _score(model: Model, name: str, first: str) -> Score:
    """Make the function that gives one class's score less the first class's."""
    if not model.classes:
        sign = 1 if name == "higher" else -1
        return lambda logits: sign * logits[:, 0]
    column, first_column = model.classes.index(name), model.classes.index(first)
    return lambda logits: logits[:, column] - logits[:, first_column]


def _after_zeros(rows: list[np.ndarray]) -> np.ndarray:
    """Stack the rows under that of the first class, from which all are measured."""
    return np.stack([np.zeros_like(rows[0]), *rows]).astype(np.float32)


def _gradient(scan: Scan, model: Model, score: Score) -> Tensor:
    """Differentiate a score with respect to a scan's (frames, elements)."""
    gradient = model.bind([scan]).gradient_of(score, torch.tensor(scan.array)[None])
    return scan.kind.encode_gradient(gradient.nan_to_num(0, 0, 0))[0]


def _mean_gradient(pairs: list[tuple[Scan, Model]], score: Score, family: Family) -> np.ndarray:
    gradients = [
        _along_features(_gradient(scan, model, score), scan, family) for scan, model in pairs
    ]
    return np.mean(gradients, 0)


def _along_features(gradient: Tensor, scan: Scan, family: Family) -> np.ndarray:
    """Turn a gradient of (frames, elements) into the change for one unit of each feature."""
    axes, values = family.axes, gradient.numpy()
    if family.name == "connections":  # a matrix's diagonal may follow its edges
        return values[0, : axes.regions * (axes.regions - 1) // 2]
    if not axes.kind.has_time:
        return values[0]
    is_measured = ~scan.censored
    if axes.block_means:
        return values[is_measured].sum(0)
    task = regressor(scan.events, axes.contrast, scan.tr or 1.0, scan.frames)[is_measured]
    return (task - task.mean()) @ values[is_measured]


def _fitted_weights(
    pairs: list[tuple[Scan, Model]], scores: list[Score], sample: Sample
) -> Weights:
    """Express the gradient of a model of series in correlations, if its scores bear that out."""
    coupling = CouplingFit([scan for scan, _ in pairs])
    rows = [
        coupling.weights([_gradient(scan, model, score) for scan, model in pairs])
        for score in scores
    ]
    correlations = torch.from_numpy(sample.x).tanh().nan_to_num_().numpy()
    fits = [
        pearson(correlations @ weights, observed)
        for weights, observed in zip(rows, sample.scores.T[1:], strict=True)
    ]
    fit = float(np.median(fits))
    if fit < LEAST_FIT:
        return Weights(why_no_weights=NOT_OF_CONNECTIONS)
    return Weights(_after_zeros(rows), weights_fit=fit)
