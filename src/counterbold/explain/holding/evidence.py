"""Whether a model has any evidence beside the held variables.

An edit cannot tell. Some edit nearly always flips the model, through the error in the estimated
marks or through weights that were fitted to noise. So the training scans decide: at equal values of
the held variables, the classes must still differ, and the model's scores must too.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import torch
from scipy.special import fdtrc, ndtr, ndtri
from torch import Tensor

from counterbold.explain.holding.halves import (
    CLEAR,
    CrossFit,
    Halves,
    rank,
    residuals,
    z_of_correlation,
)
from counterbold.explain.holding.training import Training
from counterbold.explain.holding.variables import Variable
from counterbold.methods.marks import Marks
from counterbold.runtime.products import gram

P_TIED = 0.01
LIKELY = 2.0  # a z score
DOUBTFUL = 1.0  # one from which other divisions of the people are tried too
LEAST_SHARE = 0.15  # of a difference between the classes; less may be what the marks miss
LARGE_SHARE = 0.4  # one that counts even if the scans are too few to be sure of it
LEAST_RELIABILITY = 0.2
FEWEST_SCANS = 12
COMPONENTS = 8

Pair = tuple[int, int]  # the lower and the upper class; (0, 0) for a regressor


def needed_variables(training: Training, marks: Sequence[Marks], n_classes: int) -> dict[Pair, str]:
    """Give a sentence for each pair of classes that only the held variables divide."""
    readings = [training.features[m.family] @ torch.from_numpy(m.weights).T for m in marks]
    reasons = {}
    for pair in list(combinations(range(n_classes), 2)) or [(0, 0)]:
        if reason := _reason(training, readings, pair):
            reasons[pair] = reason
    return reasons


def cannot_without(names: Sequence[str]) -> str:
    """Begin the sentence of a scan whose decision needs these variables."""
    return f"The decision cannot be changed without {' and '.join(names)}"


def _reason(training: Training, readings: Sequence[Tensor], pair: Pair) -> str | None:
    lower, upper = pair
    halves, labels, scores = training.halves, training.labels, training.scores[:, upper]
    if lower != upper:
        halves = halves.where((labels == lower) | (labels == upper))
        scores = scores - training.scores[:, lower]
    labels = labels.nan_to_num()[:, None]
    tied = [v for v in training.variables if goes_with(scores, v, halves)]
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
    among_alike = f"{start}: among {len(rows)} training scans that are alike in that,"
    # The marks stand in for what a noisy measurement of a variable misses.
    basis = torch.cat([values, *readings], 1)
    if not _model_has_more(scores[rows], labels[rows], basis[rows]):
        return f"{among_alike} the model's scores no longer follow the label."
    targets = torch.cat([torch.tensor(v.targets).float() for v in tied], 1)
    remaining = 0.0
    for x in _feature_sets(training, values, rows):
        if not _is_mixture(_slopes_in_halves(x, torch.cat([labels, targets], 1), halves)):
            remaining = max(remaining, _difference(x, labels, values, halves, targets))
        if remaining >= CLEAR:
            return None
    # A study that is too small to show any difference does not show that one is gone.
    in_all = (_difference(x, labels, constant, halves) for x in training.features.values())
    if not any(z > max(CLEAR, remaining + 1) for z in in_all):
        return None
    return f"{among_alike} nothing else was found that goes with the label."


def goes_with(scores: Tensor, variable: Variable, halves: Halves) -> bool:
    """Test whether a label or the model's scores depend on a variable, by an F test."""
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
    freedom = len(basis) - rank(basis)
    if freedom < FEWEST_SCANS:
        return True  # too few to show that they do not
    rest_of_scores, rest_of_labels = residuals(both, basis).T
    covariance = both.T.cov()
    slope = rest_of_scores @ rest_of_labels / rest_of_labels.square().sum()
    share = slope / (covariance[0, 1] / covariance[1, 1]).abs()
    is_clear = z_of_correlation(rest_of_scores, rest_of_labels, freedom) > LIKELY
    return bool(share > (LEAST_SHARE if is_clear else LARGE_SHARE))


def _feature_sets(training: Training, basis: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """Yield each family in z scores, and then products, which can show "exactly one of two"."""
    for x in training.features.values():
        spread = residuals(x[rows], basis[rows]).std(0)
        yield (x / spread).where(spread > 0, 0)
    for x in training.features.values():
        yield _component_products(x, basis, rows)


def _slopes_in_halves(x: Tensor, predictors: Tensor, halves: Halves) -> Tensor:
    """Regress the features on (scans, k) in each half, giving (halves, k, features)."""
    centred = [predictors[rows] - predictors[rows].mean(0) for rows in halves.rows]
    inverses = [torch.linalg.pinv(part, rtol=1e-4) for part in centred]
    return torch.stack(
        [inverse @ x[rows] for inverse, rows in zip(inverses, halves.rows, strict=True)]
    )


def _is_mixture(patterns: Tensor) -> bool:
    """Whether the label's pattern, the first, is little more than a mixture of the variables'.

    Products across the halves are free of the patterns' noise. Only reliable patterns count.
    """
    first, second = patterns.double()
    across = (first @ second.T + second @ first.T) / 2
    within = (first + second) @ (first + second).T / 4
    if across[0, 0] <= LEAST_RELIABILITY * within[0, 0]:
        return False
    lengths, axes = torch.linalg.eigh(within[1:, 1:])
    is_real = lengths > 1e-8 * lengths[-1]
    whitening = axes[:, is_real] * lengths[is_real].rsqrt()
    reliabilities, axes = torch.linalg.eigh(whitening.T @ across[1:, 1:] @ whitening)
    shared = (across[0, 1:] @ whitening @ axes).square() / reliabilities
    return bool(shared[reliabilities > LEAST_RELIABILITY].sum() > (1 - LEAST_SHARE) * across[0, 0])


def _difference(
    x: Tensor, labels: Tensor, basis: Tensor, halves: Halves, targets: Tensor | None = None
) -> float:
    """Give a z score for whether features go with the label, at equal values of `basis`.

    targets: (scans, k), variables whose marks in these features are adjusted for too.
    """

    def adjusted_for(halves: Halves) -> Tensor:
        if targets is None:
            return basis
        return torch.cat([basis, _held_out_marks(x, targets, labels, halves)], 1)

    first_basis = adjusted_for(halves)
    z = CrossFit.of(x, labels, first_basis, halves).z
    if DOUBTFUL < z.max() < CLEAR + 1:
        others = halves.other_divisions()
        all_z = [z, *(CrossFit.of(x, labels, adjusted_for(other), other).z for other in others)]
        # Under the null, two divisions share half of their variance.
        z = torch.stack(all_z).mean(0) / (1 / 2 + 1 / (2 * len(all_z))) ** 0.5
    return max(float(z.max()), _clearest_feature(x, labels, first_basis, halves))


def _held_out_marks(x: Tensor, targets: Tensor, labels: Tensor, halves: Halves) -> Tensor:
    """Read the targets' marks in each scan with the other half's slopes, giving (scans, k)."""
    fit = CrossFit.of(x, targets, torch.cat([torch.ones_like(labels), labels], 1), halves)
    marks = torch.zeros_like(targets)
    for rows, (_, slopes) in zip(halves.rows, fit.weights.flip(0), strict=True):
        marks[rows] = x[rows] @ slopes.T
    return marks[:, fit.z[1] > LIKELY]


def _clearest_feature(x: Tensor, labels: Tensor, basis: Tensor, halves: Halves) -> float:
    """Test each feature in all scans, and give the best z score after Bonferroni's correction."""
    rows = halves.both
    rest_of_x, rest_of_labels = (residuals(y[rows], basis[rows]).T for y in (x, labels))
    z = z_of_correlation(rest_of_x, rest_of_labels, halves.freedom(rows, basis)).abs().max()
    return float(-ndtri(min(0.5, 2 * x.shape[1] * ndtr(-float(z)))))


def _component_products(x: Tensor, basis: Tensor, rows: Tensor) -> Tensor:
    """Multiply the leading principal components in pairs: (scans, products), 0 outside `rows`."""
    components = torch.linalg.eigh(gram(residuals(x[rows], basis[rows]).T))[1][:, -COMPONENTS:]
    components *= len(rows) ** 0.5
    first, second = torch.triu_indices(components.shape[1], components.shape[1])
    products = x.new_zeros(len(x), len(first))
    products[rows] = components[:, first] * components[:, second]
    return products
