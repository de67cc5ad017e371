"""Whether a model has any evidence beside the held variables.

An edit cannot tell. Some edit nearly always flips the model, through the error in the estimated
marks or through weights that were fitted to noise. So the training scans decide: at equal values of
the held variables, the classes must still differ, and the model's scores must too.
"""

from collections.abc import Sequence
from itertools import combinations

import torch
from scipy.special import fdtrc, ndtr, ndtri
from torch import Tensor

from counterbold.errors import format_names
from counterbold.explain.holding.halves import (
    CLEAR,
    CrossFit,
    Halves,
    rank,
    residuals,
    z_of_correlation,
)
from counterbold.explain.holding.marking import Marking
from counterbold.explain.holding.training import Training
from counterbold.explain.holding.variables import Variable
from counterbold.runtime.products import gram

P_TIED = 0.01
LEAST_SHARE = 0.1  # of the model's gap between the classes; less may be what the marks miss
FEWEST_SCANS = 12
COMPONENTS = 8
STRICTER = 5  # so that a single feature passes `CLEAR` by chance as seldom as the halves do

Pair = tuple[int, int]  # the lower and the upper class; (0, 0) for a regressor


def needed_variables(training: Training, marking: Marking, n_classes: int) -> dict[Pair, str]:
    """Give a sentence for each pair of classes that only the held variables divide."""
    reasons = {}
    for pair in list(combinations(range(n_classes), 2)) or [(0, 0)]:
        if reason := _reason(training, marking, pair):
            reasons[pair] = reason
    return reasons


def cannot_without(names: Sequence[str]) -> str:
    """Begin the sentence of a scan whose decision needs these variables."""
    return f"The decision cannot be changed without {format_names(names)}"


def _reason(training: Training, marking: Marking, pair: Pair) -> str | None:
    lower, upper = pair
    halves, labels, scores = training.halves, training.labels, training.scores[:, upper]
    if lower != upper:
        halves = halves.where((labels == lower) | (labels == upper))
        scores = scores - training.scores[:, lower]
    labels = labels.nan_to_num()[:, None]
    tied = [v for v in training.variables if _goes_with(scores, v, halves)]
    if not tied:
        return None
    for variable in tied:
        halves = halves.where(torch.tensor(variable.is_known))
    rows = halves.both
    if len(rows) < FEWEST_SCANS or labels[rows].std() == 0:
        return None
    constant = torch.ones_like(labels)
    values = torch.cat([constant, *(torch.tensor(v.basis).float() for v in tied)], 1)
    start = cannot_without([variable.name for variable in tied])
    if not residuals(labels[rows], values[rows]).any():
        return f"{start}: in the training scans, that alone gives the label away."
    # The marks stand in for what a noisy measurement of the variable misses.
    among_alike = f"{start}: among {len(rows)} training scans that are alike in that,"
    basis = torch.cat([values, marking.readings], 1)
    if not _model_has_more(scores[rows], labels[rows], basis[rows]):
        return f"{among_alike} the model's scores no longer follow the label."
    basis = torch.cat([values, marking.predictions], 1)
    remaining = _difference(training, labels, basis, halves, enough=CLEAR)
    if remaining >= CLEAR:
        return None
    # A study that is too small to show any difference does not show that one is gone.
    clearly_more = remaining + 1
    if _difference(training, labels, constant, halves, enough=clearly_more) < clearly_more:
        return None
    return f"{among_alike} nothing was found that goes with the label."


def _goes_with(scores: Tensor, variable: Variable, halves: Halves) -> bool:
    """Test whether the model's scores depend on a variable, by an F test."""
    rows = halves.where(torch.tensor(variable.is_known)).both
    if len(rows) < FEWEST_SCANS:
        return False
    centred = (scores[rows] - scores[rows].mean())[:, None]
    basis = torch.cat([torch.ones_like(centred), torch.tensor(variable.basis).float()[rows]], 1)
    unexplained = float(residuals(centred, basis).square().sum())
    explained = float(centred.square().sum()) - unexplained
    used, left = rank(basis) - 1, halves.count(rows) - rank(basis)
    if used < 1 or left < 1:
        return False
    return bool(fdtrc(used, left, explained / used / max(unexplained / left, 1e-30)) < P_TIED)


def _model_has_more(scores: Tensor, labels: Tensor, basis: Tensor) -> bool:
    """Whether the scores still rise with the labels, at equal values of `basis`."""
    both = torch.cat([scores[:, None], labels], 1)
    if len(basis) - rank(basis) < FEWEST_SCANS:
        return True  # too few to show that they do not
    rest_of_scores, rest_of_labels = residuals(both, basis).T
    covariance = both.T.cov()
    slope = rest_of_scores @ rest_of_labels / rest_of_labels.square().sum()
    return bool(slope > LEAST_SHARE * covariance[0, 1] / covariance[1, 1])


def _difference(
    training: Training, labels: Tensor, basis: Tensor, halves: Halves, enough: float
) -> float:
    """Find the z score of the clearest difference by label, or of the first that is clear enough.

    Products of principal components show what no mean does, such as "exactly one of two".
    """
    clearest = 0.0
    for x in training.features.values():
        for features in (x, _component_products(x, basis, halves.both)):
            together = float(CrossFit.of(features, labels, basis, halves).z.max())
            clearest = max(clearest, together, _clearest_feature(features, labels, basis, halves))
            if clearest >= enough:
                return clearest
    return clearest


def _clearest_feature(x: Tensor, labels: Tensor, basis: Tensor, halves: Halves) -> float:
    """Test each feature in all scans, and give the best z score after Bonferroni's correction."""
    rows = halves.both
    rest_of_x, rest_of_labels = (residuals(y[rows], basis[rows]).T for y in (x, labels))
    z = z_of_correlation(rest_of_x, rest_of_labels, halves.freedom(rows, basis)).abs().max()
    return float(-ndtri(min(0.5, STRICTER * 2 * x.shape[1] * ndtr(-float(z)))))


def _component_products(x: Tensor, basis: Tensor, rows: Tensor) -> Tensor:
    """Multiply the leading principal components in pairs: (scans, products), 0 outside `rows`."""
    components = torch.linalg.eigh(gram(residuals(x[rows], basis[rows]).T))[1][:, -COMPONENTS:]
    components *= len(rows) ** 0.5
    first, second = torch.triu_indices(components.shape[1], components.shape[1])
    products = x.new_zeros(len(x), len(first))
    products[rows] = components[:, first] * components[:, second]
    return products
