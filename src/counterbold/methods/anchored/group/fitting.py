"""Fit a witness to a model, and try whether the model responds to it."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.builtin.linear import Features, balancing_weights
from counterbold.classifiers.builtin.reference import shared_frames
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.features.axes import FeatureAxes
from counterbold.methods.anchored.group.feature_queries import linear_surrogate
from counterbold.methods.anchored.group.queries import sensitivity_from_queries
from counterbold.methods.anchored.group.sensitivity import Sensitivity, sensitivity_from_gradients
from counterbold.methods.anchored.group.walk import Walk
from counterbold.methods.anchored.group.witness import Witness, fit_witness
from counterbold.methods.space import EditSpace, Score
from counterbold.priors.directions import Directions
from counterbold.runtime.memory import stack_rows
from counterbold.runtime.seeds import generator

SENSITIVITY_SCANS = 160  # at most, to linearise the model on
SENSITIVITY_VALUES = 1 << 25  # at most, in those scans together
TRIAL_SCANS = 12  # to try a witness on
LEAST_RESPONSE = 0.2  # of the model to its witness, as a share of its gap between the classes

Pair = tuple[int, int]  # the lower and the upper class; (0, 0) for a regressor


def _contrast(logits: Tensor, pair: Pair) -> Tensor:
    """Take the upper class's logit less the lower's, or a regressor's prediction."""
    lower, upper = pair
    if lower == upper:
        return logits[:, 0]
    return logits[:, upper] - logits[:, lower]


@dataclass(frozen=True)
class Fitter:
    """What every witness of one model is fitted with."""

    classifier: Model
    directions: Directions
    differentiable: bool

    def fit_pair(self, train: Cohort, logits: Tensor, pair: Pair, seed: int) -> Witness:
        """Fit a witness to the decisions between two classes or, if too few, to the scores."""
        lower, upper = pair
        y = _contrast(logits, pair)
        weights = torch.ones(len(train))
        if self.classifier.classes:
            decided = logits.argmax(1)
            if all((decided == k).sum() >= 3 for k in pair):
                in_pair = (decided == lower) | (decided == upper)
                train = train.where(in_pair.tolist())
                y = torch.where(decided[in_pair] == upper, 1.0, -1.0)
                weights = balancing_weights(F.one_hot(decided[in_pair]).float())
            else:
                y = y / y.abs().median().clamp(min=1e-12)
        count = min(
            2 * SENSITIVITY_SCANS // max(2, logits.shape[1]), SENSITIVITY_VALUES // train[0].size
        )
        sample = [self._space_of(scan, train) for scan in subsample(train, max(24, count))]
        score = partial(_contrast, pair=pair)

        def linearise(features: Features, difference: Tensor) -> Sensitivity:
            if self.differentiable:
                return sensitivity_from_gradients(sample, score)
            noise = generator(seed, "queries", pair)
            if surrogate := linear_surrogate(sample, score, noise):
                judged = [replace(space, model=surrogate) for space in sample]
                return sensitivity_from_gradients(judged, lambda y: y[:, 0])
            return sensitivity_from_queries(sample, score, features, difference, noise)

        def measure(features: Features, difference: Tensor) -> Sensitivity:
            sensitivity = linearise(features, difference)
            pattern = self.directions.damp(sensitivity.pattern)
            entries = self.directions.damp(sensitivity.entries)
            return replace(sensitivity, pattern=pattern, entries=entries)

        def features_of(features: Features) -> Tensor:
            return stack_rows(lambda scan: features(self._space_of(scan, train).start)[0], train)

        frames = shared_frames(train) if train.scan_kind.has_time else 1
        axes = FeatureAxes(train.scan_kind, len(train.regions), frames)
        witness = fit_witness(features_of, axes, y, weights, train.independent_groups, measure)
        return self._measure_stride(witness, subsample(sample, TRIAL_SCANS), score, y)

    def _measure_stride(
        self, witness: Witness, scans: list[EditSpace], score: Score, y: Tensor
    ) -> Witness:
        """Try the witness's edits on some scans, and record their size as its stride.

        If the model ignores them, it uses something that no witness sees, and the stride is 0.
        """
        middle = (y.min() + y.max()) / 2
        gap = 2 * y.std()
        lengths, gains, old_scores = [], [], []
        n_flipped = 0
        for scan in scans:
            side = (middle - witness.score(scan.start)).sign()
            z = Walk(scan, witness, self.directions, 1).with_witness(scan.start, side * gap)
            old, new = score(scan.model.logits(torch.cat([scan.x, scan.restore(z)])))
            lengths.append((z - scan.start).square().mean().sqrt())
            gains.append(side[0] * (new - old))
            old_scores.append(old)
            if old * new < 0:
                n_flipped += 1
        responses = (torch.stack(gains) / (2 * torch.stack(old_scores).std())).nan_to_num()
        model_responds = responses.mean() > self._least_response(responses)
        if model_responds or n_flipped > len(scans) / 2:
            return replace(witness, stride=float(torch.stack(lengths).mean()) * witness.reach)
        return replace(witness, stride=0.0)

    def _least_response(self, responses: Tensor) -> float:
        """Say how large the model's mean response must be for the witness to be used.

        A model that memorised the training scans has a far wider gap on them than on others.
        Without a gradient to turn to, a small response is therefore enough if it is consistent.
        """
        if self.differentiable:
            return LEAST_RESPONSE
        standard_error = float(responses.std()) / len(responses) ** 0.5
        return min(LEAST_RESPONSE, max(LEAST_RESPONSE / 10, 2 * standard_error))

    def _space_of(self, scan: Scan, cohort: Cohort) -> EditSpace:
        return EditSpace.of([scan], self.classifier, self.directions.units, cohort.standardized)
