"""Find out whether a few features account for a model's responses, and which."""

from math import log
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.runtime.memory import column_lengths

HELD_OUT = 0.2  # the share of the responses on which the weights are tried
ADDED = 4  # features in each step
RESPONSES_PER_FEATURE = 4  # at least
NEGLIGIBLE = 1e-4  # of the responses' length; rounding leaves less
PATIENCE = 3  # steps that find nothing new


class SparseFit(NamedTuple):
    """Weights of which most are 0, and their correlation with responses that they never saw."""

    weight: Tensor  # (features,)
    quality: float


def fit_sparse(moved: Tensor, responses: Tensor) -> SparseFit:
    """Regress responses (n,) on a few columns of `moved` (n, features).

    This is orthogonal matching pursuit: add the features that match the residual best, refit them
    all, and drop those that chance among so many features would explain.
    """
    n_fitted = round((1 - HELD_OUT) * len(moved))
    x, y = moved[:n_fitted], responses[:n_fitted].double()
    lengths = column_lengths(x).clamp(min=1e-30)
    least_t = (2 * log(x.shape[1]) + 4) ** 0.5
    rounding = NEGLIGIBLE * float(y.norm())
    chosen = clear = torch.zeros(0, dtype=torch.long)
    residual = y
    idle_steps = 0
    while residual.norm() > rounding and idle_steps < PATIENCE:
        matches = (residual.to(x) @ x / lengths).abs().index_fill(0, chosen, 0)
        best = matches.topk(min(ADDED, len(matches)))
        added = best.indices[best.values > rounding]
        if not len(added) or RESPONSES_PER_FEATURE * (len(chosen) + len(added)) > n_fitted:
            break
        chosen = torch.cat([chosen, added])
        weight, errors, residual = _least_squares(x[:, chosen] / lengths[chosen], y)
        is_clear = weight.abs() > (least_t * errors).clamp(min=rounding)
        idle_steps = 0 if is_clear.sum() > len(clear) else idle_steps + 1
        clear = chosen[is_clear]
    weights = moved.new_zeros(moved.shape[1])
    weights[clear] = _least_squares(x[:, clear] / lengths[clear], y)[0].to(x) / lengths[clear]
    predicted = moved[n_fitted:] @ weights
    quality = torch.cosine_similarity(predicted.double(), responses[n_fitted:].double(), 0, 1e-30)
    return SparseFit(weights, float(quality))


def _least_squares(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give the weights of columns of length 1, their standard errors, and the residual."""
    x = x.double()
    inverse = torch.linalg.inv(x.T @ x + 1e-10 * torch.eye(x.shape[1]))
    weight = inverse @ (y @ x)
    residual = y - x @ weight
    variance = residual.square().sum() / (len(x) - x.shape[1])
    return weight, (variance * inverse.diagonal()).sqrt(), residual
