"""Whether a model's gradient accounts for what the model does.

Along any path, a true gradient integrates to the change in the score, however nonlinear the model
is. A threshold, a detached branch or a straight-through estimate leaves a gap that no finer step
closes. The paths lead from real scans halfway to others, which is about as far as an edit goes.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from counterbold.classifiers.probing import scrambled
from counterbold.classifiers.scoring import Scorer
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.data.windows import crop_or_pad

PATHS = 8
CANDIDATES = 24  # scans, among which the paths' ends are chosen
LENGTH = 0.5  # of the way to the other scan
MOST_POINTS = 24  # on a path
CLOSE_ENOUGH = 0.1  # a path's gap, as a share of the typical change, at which refining stops
LARGEST_GAP = 0.35  # of a gradient that is trusted
LEAST_ALIGNMENT = 0.2  # of one that is of any use
SATURATED = 15.0  # log-odds, beyond which float32 rounds a probability to 1


@dataclass(frozen=True)
class Agreement:
    """How the changes that a gradient predicts compare with the real ones, over several paths."""

    gap: float = 0.0  # the RMS of their difference, over that of the real changes
    alignment: float = 1.0  # their cosine, which ignores a wrong scale

    @property
    def misleads(self) -> bool:
        return self.gap > LARGEST_GAP

    @property
    def is_useless(self) -> bool:
        return self.misleads and self.alignment < LEAST_ALIGNMENT

    @property
    def note(self) -> str:
        """Tell the user of a gradient that misleads."""
        return (
            f"The model's gradient misleads: between real scans, it is off by {self.gap:.0%} of "
            "the change in the model's answer, as happens with a threshold or a detached branch."
        )


class _Point(NamedTuple):
    place: float  # from 0 at the scan to 1 at the other
    z: Tensor  # encoded
    score: float
    gradient: Tensor  # like z
    is_saturated: bool


def _changes(a: _Point, b: _Point) -> tuple[float, float]:
    """Give the real change in the score over a step, and the trapezoid rule's."""
    if a.is_saturated or b.is_saturated:
        return 0.0, 0.0
    return b.score - a.score, float(((a.gradient + b.gradient) * (b.z - a.z)).sum()) / 2


def _gap(a: _Point, b: _Point) -> float:
    real, predicted = _changes(a, b)
    return real - predicted


class _Path:
    """Valid scans from one towards another, and a weighted sum of the logits along the way."""

    def __init__(
        self, model: Scorer, scan: Scan, other: Scan, weights: Tensor, standardized: bool
    ) -> None:
        self.model = model.bind([scan])
        self.kind = kind = scan.kind
        self.weights = weights
        self.x = torch.tensor(scan.array)[None]
        self.start = kind.encode(self.x)
        end = scrambled(self.x, kind) if other is scan else torch.tensor(other.array)[None]
        self.end = crop_or_pad(kind.encode(end), self.start.shape[1])
        valid = kind.encode(torch.tensor(scan.valid)[None])
        self.constraint = kind.constraint(self.start, valid, standardized)

    def array_at(self, place: float) -> Tensor:
        return self.kind.decode(self.constraint.project(self.start.lerp(self.end, place)), self.x)

    def point_at(self, place: float) -> _Point:
        x = self.array_at(place)
        answers = []

        def score(logits: Tensor) -> Tensor:
            answers.append(logits.detach()[0])
            return logits @ self.weights

        gradient = self.kind.encode_gradient(self.model.gradient_of(score, x).nan_to_num(0, 0, 0))
        (logits,) = answers
        output_format = self.model.setup.output_format
        is_bounded = output_format is not None and output_format.type != "logits"
        is_saturated = is_bounded and float(logits.max() - logits.min()) > SATURATED
        return _Point(
            place, self.kind.encode(x), float(logits @ self.weights), gradient, is_saturated
        )

    def integrate(self, tolerance: float) -> tuple[float, float]:
        """Give the real change and the gradient's, halving the worst step while they differ."""
        points = [self.point_at(place) for place in (0, LENGTH / 2, LENGTH)]
        while len(points) < MOST_POINTS:
            gaps = torch.tensor([_gap(a, b) for a, b in pairwise(points)])
            if not gaps.sum().abs() > tolerance:
                break
            worst = int(gaps.abs().argmax())
            middle = (points[worst].place + points[worst + 1].place) / 2
            points.insert(worst + 1, self.point_at(middle))
        real, predicted = zip(*(_changes(a, b) for a, b in pairwise(points)), strict=True)
        return sum(real), sum(predicted)


def compare_with_differences(model: Scorer, cohort: Cohort) -> Agreement:
    """Integrate the gradient from some scans towards others that the model scores differently."""
    scans = subsample(cohort, CANDIDATES)
    logits = model.scores(scans)
    if model.classes:
        logits = logits - logits.mean(1, keepdim=True)
    order = [i for i in logits[:, 0].argsort(stable=True).tolist() if logits[i].isfinite().all()]
    pairs = [*zip(order, order[len(order) // 2 :] + order[: len(order) // 2], strict=True)]
    pairs = pairs[:: max(1, len(pairs) // PATHS)][:PATHS]
    if not pairs:
        return Agreement()
    differences = torch.stack([logits[j] - logits[i] for i, j in pairs])
    # Where two scans score alike, any contrast will do.
    differences[~differences.any(1), 0] = 1e-12
    lengths = differences.double().norm(dim=1, keepdim=True)
    tolerance = CLOSE_ENOUGH * LENGTH * float(lengths.square().mean().sqrt())
    changes = [
        _Path(model, scans[i], scans[j], weights, cohort.standardized).integrate(tolerance)
        for (i, j), weights in zip(pairs, (differences / lengths).float(), strict=True)
    ]
    real, predicted = torch.tensor(changes, dtype=torch.float64).nan_to_num(0, 0, 0).T
    rounding = 1e-4 * float(logits[order].abs().max())
    if not real.abs().max() > rounding:
        return Agreement()
    alignment = float(torch.cosine_similarity(real, predicted, dim=0, eps=1e-30))
    return Agreement(float((real - predicted).norm() / real.norm()), alignment)
