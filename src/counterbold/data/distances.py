"""How far a counterfactual lies from its original."""

import math

from torch import Tensor


def proximity(change: Tensor) -> float:
    """100 × the mean squared change."""
    return 100 * float(change.square().mean())


def sparsity(change: Tensor, spread: Tensor | float) -> float:
    """The percentage of entries that changed by more than `spread`."""
    if not change.numel():
        return math.nan
    return 100 * int((change.abs() > spread).count_nonzero()) / change.numel()
