"""Learning what marks the held variables, within each class so that it is not the class itself.

An estimated mark is partly noise. Taking that very estimate out of an edit therefore leaves some
of the true mark in, and a predictor from other people still moves. So an uncertain mark is read
with the weights of one half of the people, and put back along the pattern of the other half.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from counterbold.explain.holding.evidence import goes_with
from counterbold.explain.holding.halves import (
    CLEAR,
    CrossFit,
    predictors,
    residuals,
    span,
    with_unit_spread,
)
from counterbold.explain.holding.training import Training
from counterbold.explain.holding.variables import Variable
from counterbold.methods.marks import Marks

LEAST_TIE = 0.5  # beside the strongest; a contrast with less goes little with the label
LEAST_PART = 0.02  # of a mark's squared length
PRECISE = 0.8  # the cosine between the halves' weights, from which all people give one mark


@dataclass(frozen=True)
class _VariableMarks:
    """What marks one variable in one family. Each is (marks, features)."""

    from_all: Tensor
    from_first_half: Tensor
    from_second_half: Tensor


def learn_marks(training: Training) -> list[Marks]:
    """Search each family of features for each variable."""
    marks = []
    for position, (family, x) in enumerate(training.features.items()):
        parts = [_marks_of(v, x, training, is_main=position == 0) for v in training.variables]
        rows = [part.from_first_half for part in parts] + [part.from_all for part in parts]
        if not any(map(len, rows)):
            continue
        weights, patterns = torch.cat(rows), torch.cat([part.from_second_half for part in parts])
        sizes = training.axes.regions, training.axes.frames
        marks.append(Marks(family, *sizes, weights.numpy(), patterns.numpy()))
    return marks


def _marks_of(variable: Variable, x: Tensor, training: Training, is_main: bool) -> _VariableMarks:
    """Keep the contrasts of its values that one half's marks predict in the other half.

    In the main family, those that go with the label are kept even if that is not clear. A variable
    that does not go with the label gets no such marks, since they would only be in the edits' way.
    """
    halves = training.halves.where(torch.tensor(variable.is_known))
    rows, basis = halves.both, training.label_basis
    centred = residuals(x[rows], basis[rows])
    tied, others = _contrasts(torch.tensor(variable.targets).float()[rows], basis[rows])
    others = others @ torch.linalg.svd(others.T @ centred, full_matrices=False).U  # clearest first
    y = x.new_zeros(len(x), tied.shape[1] + others.shape[1])
    y[rows] = torch.cat([tied, others], 1)
    is_tied = torch.arange(y.shape[1]) < tied.shape[1]

    fit = CrossFit.of(x, y, basis, halves)
    repeats = fit.z.amax(0) > CLEAR
    # Ordering the other contrasts flatters the first of them, but not their sum.
    if fit.z[0, ~is_tied].sum() <= CLEAR * others.shape[1] ** 0.5:
        repeats &= is_tied
    is_kept = repeats
    if is_main and _goes_with_the_label(variable, training):
        is_kept = repeats | is_tied
    is_precise = (torch.cosine_similarity(fit.weights[0], fit.weights[1], -1) >= PRECISE).any(0)
    is_precise |= x.shape[1] < len(rows)  # few features leave little noise to fit
    is_split = is_tied & repeats & ~is_precise

    ridges, slopes = predictors(centred, y[rows][:, is_kept & ~is_split])
    from_all = with_unit_spread(torch.cat([ridges, _by_sign(slopes)]), centred)
    first, second = fit.weights[:, :, is_split].flatten(1, 2)
    return _VariableMarks(from_all, first, second)


def _goes_with_the_label(variable: Variable, training: Training) -> bool:
    """Test the label itself or, of more than two classes, being in each."""
    columns = [training.labels.nan_to_num()]
    if training.scores.shape[1] > 2:
        columns = list(training.label_basis.T)
    return any(goes_with(column, variable, training.halves) for column in columns)


def _by_sign(slopes: Tensor) -> Tensor:
    """Hold what rises with a variable apart from what falls, so that neither offsets the other."""
    parts = torch.cat([slopes.clamp(min=0), slopes.clamp(max=0)])
    return parts[parts.square().sum(1) > LEAST_PART * slopes.square().sum(1).repeat(2)]


def _contrasts(targets: Tensor, label_basis: Tensor) -> tuple[Tensor, Tensor]:
    """Divide a variable's variation within classes into what goes with the label, and the rest.

    Both are orthonormal columns of (scans, k).
    """
    within = residuals(targets, label_basis)
    between = targets - targets.mean(0) - within
    _, strengths, contrasts = torch.linalg.svd(between, full_matrices=False)
    tied = span(within @ contrasts[strengths >= LEAST_TIE * strengths[0]].T)
    return tied, span(residuals(within, tied))
