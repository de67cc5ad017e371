"""Growing a set of features that vary together, from one of them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.runtime.memory import column_lengths

GROWTH_STEPS = 5
LEAST_Z = 4.0  # of a member's correlation with its set
WEAK_Z = 3.0  # the same, for a feature that lies within the members' regions
BEST_MEMBERS = 4
LEAST_CORRELATION = 0.6  # of a member with its set, as a share of the best members'
FIRST_CORRELATION = 0.8  # the same, while the set is only its seed
LEAST_LOADING = 0.4  # as a share of the best members'


def grown(x: Tensor, seed: int, is_signed: bool, lengths: Tensor | None = None) -> Tensor:
    """Take turns to average the members, and to choose the features that follow that average.

    x: (scans, features), centred. lengths: of its columns, if they are known already.
    Returns the loadings (features,).
    """
    if lengths is None:
        lengths = column_lengths(x)
    lengths = lengths.clamp(min=1e-12)
    loadings = F.one_hot(torch.tensor(seed), x.shape[1]).float()
    for step in range(GROWTH_STEPS):
        slopes = _slopes_on_the_others(x, loadings)
        if not is_signed:
            slopes = slopes.clamp(min=0)
        correlations = slopes.abs() / lengths
        best = correlations.topk(min(BEST_MEMBERS, len(correlations)))
        typical_slope = slopes[best.indices].abs().mean()
        least = (FIRST_CORRELATION if step == 0 else LEAST_CORRELATION) * best.values.mean()
        joins = correlations >= least.clamp(min=LEAST_Z / len(x) ** 0.5)
        joins &= slopes.abs() >= LEAST_LOADING * typical_slope
        if not joins.any():
            break
        slopes = slopes.where(joins, 0)
        if step == 0:
            slopes[seed] = typical_slope
        loadings = F.normalize(slopes, 1, dim=0)
    return loadings


def _slopes_on_the_others(x: Tensor, loadings: Tensor) -> Tensor:
    """Project each feature on the factor's values, made without that feature and of length 1."""
    members = loadings.nonzero()[:, 0]
    inside = x[:, members]
    values = inside @ loadings[members]
    slopes = F.normalize(values, dim=0) @ x
    others = values[:, None] - inside * loadings[members]
    slopes[members] = (F.normalize(others, dim=0, eps=1e-4) * inside).sum(0)
    return slopes


def widened(x: Tensor, loadings: Tensor, is_near: Tensor, is_signed: bool) -> Tensor:
    """Let in the features of a mask that follow the factor weakly, so that none is overlooked."""
    x = x[:, is_near] - x[:, is_near].mean(0)
    slopes = _slopes_on_the_others(x, loadings[is_near])
    sizes = slopes.abs() if is_signed else slopes
    follows = sizes / column_lengths(x).clamp(min=1e-12) > WEAK_Z / len(x) ** 0.5
    if not follows.any():
        return loadings
    return torch.zeros_like(loadings).masked_scatter(is_near, slopes.where(follows, 0))
