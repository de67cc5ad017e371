"""The slope of a pipeline's last estimator, where it has no gradient but its features do.

Asking a forest about features costs a small part of asking the pipeline about a scan.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from counterbold.classifiers.adapter import Regressor
from counterbold.classifiers.model import Function, Model
from counterbold.methods.anchored.witness import shrunk
from counterbold.methods.space import EditSpace, Score
from counterbold.runtime.progress import progress

FEWEST_QUERIES, QUERIES_PER_FEATURE = 2000, 4
MOST_VALUES, BATCH_VALUES = 1 << 27, 1 << 23  # queries × features


def linearised(
    model: Model, scans: Sequence[EditSpace], score: Score, generator: torch.Generator
) -> Model | None:
    """The score as a linear function of the pipeline's own features, if it has such."""
    parts = model.in_two_parts(scans[0].x)
    if parts is None:
        return None
    features, logits = parts
    with torch.no_grad():
        rows = [features(scan.x)[0].float() for scan in scans]
    if len({len(row) for row in rows}) > 1:
        return None
    weight = slopes(lambda f: score(logits(f)), torch.stack(rows).nan_to_num(), generator).double()
    surrogate = Regressor(lambda x: features(x) @ weight)
    surrogate.is_ours = True
    return surrogate


def slopes(score: Function, features: Tensor, generator: torch.Generator) -> Tensor:
    """(features,): the mean slope of a score across the range of real `features` (scans, features).

    Each query lies midway between a low and a high scan, so near the boundary, and has every
    feature moved up or down by its spread. A slope that may be noise is shrunk away.
    """
    width, spread = features.shape[1], features.std(0)
    low, high = features[score(features).argsort()].chunk(2)
    size = max(8, min(512, BATCH_VALUES // width))
    queries = max(FEWEST_QUERIES, min(QUERIES_PER_FEATURE * width, MOST_VALUES // width))
    rounds = max(1, queries // size)
    moment, power = torch.zeros(width), 0.0
    with progress("Querying the model", rounds) as advance:
        for _ in range(rounds):
            middle = (_drawn(low, size, generator) + _drawn(high, size, generator)) / 2
            signs = torch.empty(size, width).bernoulli_(generator=generator).mul_(2).sub_(1)
            step = signs * spread
            response = (score(middle + step) - score(middle - step)).float().nan_to_num(0, 0, 0)
            moment += response @ signs
            power += float(response.square().sum())
            advance(1)
    count = rounds * size
    slope = shrunk(moment / count, torch.tensor(power / count**2))
    return torch.where(spread > 0, slope / spread, 0)


def _drawn(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    return rows[torch.randint(len(rows), (count,), generator=generator)]
