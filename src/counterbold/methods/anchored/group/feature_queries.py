"""Estimate the gradient of a pipeline whose features have one but whose last estimator does not.

Asking a forest about features costs far less than asking the whole pipeline about a scan.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from counterbold.classifiers.adapter import Regressor
from counterbold.classifiers.model import Function, Model
from counterbold.methods.anchored.group.witness import shrink
from counterbold.methods.space import EditSpace, Score
from counterbold.runtime.progress import progress

FEWEST_QUERIES = 2000
QUERIES_PER_FEATURE = 4
MOST_VALUES = 1 << 27  # queries × features, in all
BATCH_VALUES = 1 << 23  # and at once


def linear_surrogate(
    scans: Sequence[EditSpace], score: Score, generator: torch.Generator
) -> Model | None:
    """Fit a model that gives the score as a linear function of the pipeline's features.

    The result is None if the model has no differentiable features of a fixed number.
    """
    parts = scans[0].model.split_at_features(scans[0].x)
    if parts is None:
        return None
    features, logits = parts

    def features_of(scan: EditSpace) -> Tensor:
        """Covariates are among the features, and each scan has its own."""
        if scan.model.context is None:
            return features(scan.x)[0].float()
        with_its_covariates, _ = scan.model.split_at_features(scan.x) or parts
        return with_its_covariates(scan.x)[0].float()

    with torch.no_grad():
        rows = [features_of(scan) for scan in scans]
    if len({len(row) for row in rows}) > 1:
        return None
    weight = slopes(lambda f: score(logits(f)), torch.stack(rows).nan_to_num(), generator).double()
    surrogate = Regressor(lambda x: features(x) @ weight)
    surrogate.is_internal = True
    return surrogate


def slopes(score: Function, features: Tensor, generator: torch.Generator) -> Tensor:
    """Estimate a score's mean slope in each feature, around real `features` (scans, features).

    Each query lies midway between a low and a high scan, so near the boundary, and has every
    feature moved up or down by its spread. A slope that may be noise is shrunk towards zero.
    """
    width = features.shape[1]
    spread = features.std(0)
    low, high = features[score(features).argsort()].chunk(2)
    batch_size = max(8, min(512, BATCH_VALUES // width))
    queries = max(FEWEST_QUERIES, min(QUERIES_PER_FEATURE * width, MOST_VALUES // width))
    rounds = max(1, queries // batch_size)
    moment = torch.zeros(width)
    power = 0.0
    with progress("Querying the model", rounds) as advance:
        for _ in range(rounds):
            low_rows = _draw_rows(low, batch_size, generator)
            high_rows = _draw_rows(high, batch_size, generator)
            middle = (low_rows + high_rows) / 2
            signs = torch.empty(batch_size, width).bernoulli_(generator=generator).mul_(2).sub_(1)
            step = signs * spread
            response = (score(middle + step) - score(middle - step)).float().nan_to_num(0, 0, 0)
            moment += response @ signs
            power += float(response.square().sum())
            advance(1)
    count = rounds * batch_size
    slope = shrink(moment / count, torch.tensor(power / count**2))
    return torch.where(spread > 0, slope / spread, 0)


def _draw_rows(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return rows[torch.randint(len(rows), (count,), generator=generator)]
