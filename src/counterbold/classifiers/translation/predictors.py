"""A pipeline's last estimator in PyTorch: (batch, features) -> (batch, outputs), in float64."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.translation.connectivity import Function, matrix_power, whitened_log
from counterbold.classifiers.translation.transformers import tensor

ACTIVATIONS: dict[str, Function] = {
    "identity": lambda x: x,
    "logistic": torch.sigmoid,
    "relu": torch.relu,
    "tanh": torch.tanh,
}


def _linear(estimator: Any) -> Function:
    weight = torch.atleast_2d(tensor(estimator.coef_))
    bias = tensor(estimator.intercept_).flatten()
    return lambda x: x @ weight.T + bias


def _kernel_machine(estimator: Any) -> Function:
    """A support vector machine of two classes or of a number, or kernel ridge regression."""
    if hasattr(estimator, "X_fit_"):  # kernel ridge
        points = tensor(estimator.X_fit_)
        gamma = estimator.gamma or 1 / points.shape[1]
    else:
        points = tensor(estimator.support_vectors_)
        gamma = estimator._gamma
    weight = tensor(estimator.dual_coef_).reshape(len(points), 1)
    bias = tensor(getattr(estimator, "intercept_", 0))
    lengths = points.square().sum(1)
    kernels: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "linear": lambda x, dot: dot,
        "poly": lambda x, dot: (gamma * dot + estimator.coef0) ** estimator.degree,
        "sigmoid": lambda x, dot: (gamma * dot + estimator.coef0).tanh(),
        "rbf": lambda x, dot: (-gamma * (x.square().sum(1, True) - 2 * dot + lengths)).exp(),
    }
    kernel = kernels[estimator.kernel]
    return lambda x: kernel(x, x @ points.T) @ weight + bias


def _perceptron(estimator: Any) -> Function:
    pairs = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    *hidden, (last_weight, last_bias) = [(tensor(weight), tensor(bias)) for weight, bias in pairs]

    def scores(x: Tensor) -> Tensor:
        for weight, bias in hidden:
            x = ACTIVATIONS[estimator.activation](x @ weight + bias)
        return x @ last_weight + last_bias

    return scores


def _nearest_mean(estimator: Any) -> Function:
    """pyRiemann's MDM: minus the squared Riemannian distance of a matrix to each class's mean."""
    whitenings = [matrix_power(mean, -0.5) for mean in tensor(estimator.covmeans_)]
    return lambda x: -torch.stack([whitened_log(x, w).square().sum((1, 2)) for w in whitenings], 1)


def candidates(estimator: Any) -> Iterator[Function]:
    """Yield functions that may give this estimator's scores. The caller must check them."""
    if hasattr(estimator, "coef_"):
        yield _linear(estimator)
    elif hasattr(estimator, "dual_coef_"):
        yield _kernel_machine(estimator)
    elif hasattr(estimator, "coefs_"):
        yield _perceptron(estimator)
    elif hasattr(estimator, "covmeans_"):
        yield _nearest_mean(estimator)
    elif hasattr(estimator, "estimator_"):  # it may only move that one's threshold
        yield from candidates(estimator.estimator_)
