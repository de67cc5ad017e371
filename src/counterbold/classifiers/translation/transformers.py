"""A pipeline's transformers in PyTorch, in float64."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.translation.connectivity import (
    Function,
    as_correlation,
    connectivity_measure,
    fisher_z,
    matrix_power,
    nilearn_vector,
    triangle,
    whitened_log,
    with_diagonal,
)


def tensor(values: Any) -> Tensor:
    """Copy an estimator's dense or sparse array into a float64 tensor."""
    dense = values.toarray() if hasattr(values, "toarray") else values
    return torch.tensor(np.asarray(dense, dtype=float))


def _scaler(centre: Any, scale: Any) -> Function:
    """(x − centre) / scale, where None leaves a part out."""
    shift = tensor(0 if centre is None else centre)
    divisor = tensor(1 if scale is None else scale)
    return lambda x: (x - shift) / divisor


def _min_max_scaler(step: Any) -> Function:
    scale = _scaler(-step.min_ / step.scale_, 1 / step.scale_)
    return lambda x: scale(x).clamp(*step.feature_range) if step.clip else scale(x)


def _projection(step: Any) -> Function:
    """PCA, and whatever else multiplies by its `components_`."""
    components = tensor(step.components_)
    centre = _scaler(getattr(step, "mean_", None), None)
    if getattr(step, "whiten", False) is True:
        components = components / tensor(step.explained_variance_).sqrt()[:, None]
    return lambda x: centre(x) @ components.T


def _selection(step: Any) -> Function:
    chosen = torch.tensor(step.get_support(indices=True))
    return lambda x: x.index_select(1, chosen)


def _normalizer(step: Any) -> Function:
    return partial(F.normalize, p={"l1": 1, "l2": 2, "max": torch.inf}[step.norm])


def _tangent_space(step: Any) -> Function:
    """pyRiemann's vectors hold the upper triangle, with √2 on the entries off the diagonal."""
    whitening = matrix_power(tensor(step.reference_), -0.5)
    weights = with_diagonal(torch.full_like(whitening, 2**0.5), 1)
    return lambda x: triangle(whitened_log(x, whitening) * weights, lower=False, diagonal=True)


TRANSFORMERS: dict[str, Callable[[Any], Function]] = {
    "ConnectivityMeasure": connectivity_measure,
    "StandardScaler": lambda step: _scaler(step.mean_ if step.with_mean else None, step.scale_),
    "RobustScaler": lambda step: _scaler(step.center_, step.scale_),
    "MaxAbsScaler": lambda step: _scaler(None, step.scale_),
    "MinMaxScaler": _min_max_scaler,
    "Normalizer": _normalizer,
    "TangentSpace": _tangent_space,
}


def _covariance(x: Tensor) -> Tensor:
    centred = x - x.mean(1, keepdim=True)
    return centred.mT @ centred / (x.shape[1] - 1)


def _identity(x: Tensor) -> Tensor:
    return x


def _common_custom_steps(shape: torch.Size) -> Iterator[Function]:
    """Yield the functions that users' custom steps usually apply to a batch of this shape."""
    flatten = partial(torch.flatten, start_dim=1)
    yield from (_identity, flatten, fisher_z)
    if len(shape) != 3:
        return
    matrices: list[Function] = [lambda x: as_correlation(_covariance(x)), _covariance]
    if shape[1] == shape[2]:
        matrices.insert(0, _identity)
    triangles = product([False, True], repeat=2)
    vectors: list[Function] = [
        partial(triangle, lower=lower, diagonal=diagonal) for lower, diagonal in triangles
    ]
    vectors += [_identity, flatten, lambda matrix: with_diagonal(matrix, 0).flatten(1)]
    vectors.append(nilearn_vector)
    for matrix, vector, scale in product(matrices, vectors, (_identity, fisher_z)):
        yield partial(_compose, (matrix, vector, scale))
    yield from (partial(torch.mean, dim=1), partial(torch.std, dim=1, correction=0))


def _compose(functions: tuple[Function, ...], x: Tensor) -> Tensor:
    for function in functions:
        x = function(x)
    return x


def candidates(step: Any, shape: torch.Size) -> Iterator[Function]:
    """Yield functions that may do what this step does. The caller must check them."""
    if type(step).__name__ in TRANSFORMERS:
        yield TRANSFORMERS[type(step).__name__](step)
    elif hasattr(step, "get_support"):
        yield _selection(step)
    elif hasattr(step, "components_"):
        yield _projection(step)
    else:
        yield from _common_custom_steps(shape)
