"""Fit the witness to a model, and try whether the model responds to it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import torch
from torch import Tensor

from counterbold.classifiers.builtin.linear import Features, Linear
from counterbold.classifiers.builtin.reference import shared_frames
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.splits import subsample
from counterbold.data.windows import crop_or_pad
from counterbold.features.axes import FeatureAxes
from counterbold.features.connectivity import edges
from counterbold.methods.anchored.group.answers import Answers, margins
from counterbold.methods.anchored.group.feature_queries import linear_surrogate
from counterbold.methods.anchored.group.parts import Parts
from counterbold.methods.anchored.group.queries import Question, sensitivities_from_queries
from counterbold.methods.anchored.group.repeats import Repeats
from counterbold.methods.anchored.group.sensitivity import Sensitivity, sensitivity_from_gradients
from counterbold.methods.anchored.group.walk import Walk, map_deviations
from counterbold.methods.anchored.group.weights import fit_weights, saturate
from counterbold.methods.anchored.group.witness import Witness
from counterbold.methods.space import EditSpace, Score
from counterbold.priors.directions import Directions
from counterbold.runtime.memory import column_lengths, stack_rows
from counterbold.runtime.progress import progress
from counterbold.runtime.seeds import generator

SENSITIVITY_SCANS = 160  # at most, to linearise the model on
SENSITIVITY_VALUES = 1 << 25  # at most, in those scans together
FEWEST_SENSITIVITY_SCANS = 24  # for each class
TRIAL_SCANS = 12  # to try the witness on
LEAST_RESPONSE = 0.2  # of the model to its witness, as a share of its gap between the classes
# An edit's goal, as a multiple of the score of the class's mean scan. Part of a difference learnt
# from a finite cohort is noise that no other model shares, so a poor witness aims further still.
REACH = 1.15
LOWEST_QUALITY = 0.35  # caps how much further
MAP_LIMIT = 0.7  # the longest edit of a map with diffuse evidence, as a share of the trial's
HIGHEST_RELIABILITY = 0.9  # no feature of a person is known exactly


def _class_score(logits: Tensor, k: int, is_smooth: bool) -> Tensor:
    """Score class k against the others, or take a regressor's prediction.

    Gradients need a score without corners, and queries one whose sign is the decision.
    """
    if logits.shape[1] == 1:
        return logits[:, 0]
    if is_smooth:
        return logits[:, k] - logits.mean(1)
    return margins(logits)[:, k]


@dataclass(frozen=True)
class Fitter:
    """Fits the group factor to the `logits` that a model gives the training scans."""

    train: Cohort
    logits: Tensor
    model: Model
    directions: Directions
    differentiable: bool
    seed: int

    def fit(self) -> tuple[Witness, Parts, Tensor]:
        """Give the witness, its parts, and the model's slopes (classes, edges or elements)."""
        answers, axes = self._answers, self._axes
        sensitivities = self._sensitivities()
        entries = torch.stack([sensitivity.entries for sensitivity in sensitivities])
        gates = saturate(entries.flatten(1), entries.flatten(1).square()).view_as(entries)
        features, is_seen = self._features_within(entries, gates.amax(0))
        x = self._measure(features)
        differences = answers.differences(x)
        fitted = fit_weights(
            x, axes, answers, differences, sensitivities, is_seen, self.differentiable
        )
        # Undo the ridge's shrinkage, so that each score rises one to one with its answers.
        rates = (fitted.weights * differences.slopes).sum(1, keepdim=True)
        weights = torch.where(rates > 0, fitted.weights / rates, 0)
        scores = x @ weights.T
        centres = differences.means @ weights.T
        witness = Witness(
            Linear(features, weights.T.contiguous(), torch.zeros(len(weights))),
            gates,
            centres,
            fitted.quality,
            reaches=REACH / fitted.quality.clamp(min=LOWEST_QUALITY).sqrt(),
            spreads=self._axis_spreads(scores, centres),
            stride=torch.tensor(torch.inf),
            levels=answers.levels,
            # Other weights are a blend of real scans already, and are smooth enough.
            uses_prior=torch.tensor(axes.frames > 1 or self.directions.smoothness is not None),
            # Holding a voxel's neighbours would undo the smoothing.
            held=fitted.held[:0] if self.directions.smoothness else fitted.held,
        )
        noise = generator(self.seed, "parts")
        parts = Parts.fit(x, axes, answers, fitted._replace(weights=weights), noise)
        if repeats := self._repeats(x, fitted.main):
            on_main = weights[:, fitted.main]
            sums = torch.cat([parts.readouts[:, fitted.main], on_main])
            repeated = repeats.reliability(column_lengths(on_main), sums)
            of_parts, of_classes = repeated.of_sums.tensor_split([len(parts.readouts)])
            parts = replace(parts, reliability=torch.cat([of_parts, of_classes.mean()[None]]))
            reliability = torch.zeros(x.shape[1])
            reliability[fitted.main] = repeated.of_features
            witness = replace(
                witness,
                means=differences.means,
                deviations=differences.deviations,
                reliability=reliability.clamp(max=HIGHEST_RELIABILITY),
            )
        slopes = [s.connections if axes.frames > 1 else s.pattern[0] for s in sensitivities]
        stride, length = self._try(witness, scores)
        witness = replace(witness, stride=stride)
        if axes.frames == 1 and not axes.kind.has_connections and not fitted.is_selective:
            # An edit that suits a strong map would drown a faint one.
            deviation = map_deviations(x[:, None], self.directions.units).mean()
            witness = replace(witness, relative_limit=MAP_LIMIT * length / deviation)
        return witness, parts, torch.stack(slopes)

    @cached_property
    def _answers(self) -> Answers:
        return Answers.of(self.logits, self.train.independent_groups)

    @cached_property
    def _axes(self) -> FeatureAxes:
        """With the frames that nearly all scans reach."""
        kind = self.train.scan_kind
        frames = shared_frames(self.train) if kind.has_time else 1
        return FeatureAxes(kind, len(self.train.regions), frames)

    @cached_property
    def _plain_features(self) -> Features:
        has_frames = self._axes.frames > 1
        return Features(self._axes, ["pattern", "connections"] if has_frames else ["pattern"])

    def _space_of(self, row: int) -> EditSpace:
        units = self.directions.units
        return EditSpace.of([self.train[row]], self.model, units, self.train.standardized)

    def _measure(self, features: Features) -> Tensor:
        """Compute (scans, features) of the training scans."""
        standardize = self.directions.units.standardize_scan
        return stack_rows(lambda scan: features(standardize(scan)[None])[0], self.train)

    def _sensitivities(self) -> list[Sensitivity]:
        """Linearise each class's score. Of two classes, one is the other's mirror image."""
        n_classes = self._answers.y.shape[1]
        classes = [1] if n_classes == 2 else range(n_classes)
        if self.differentiable:
            sensitivities = []
            with progress("Fitting the group factor", len(classes)) as advance:
                for k in classes:
                    score = partial(_class_score, k=k, is_smooth=True)
                    sensitivities.append(self._from_gradients(k, score))
                    advance(1)
        else:
            sensitivities = self._from_queries(classes)
        if n_classes == 2:
            (upper,) = sensitivities
            sensitivities = [Sensitivity(-upper.pattern, -upper.connections, upper.entries), upper]
        frames = max(len(sensitivity.pattern) for sensitivity in sensitivities)
        return [self._damped(sensitivity, frames) for sensitivity in sensitivities]

    def _from_gradients(self, k: int, score: Score, surrogate: Model | None = None) -> Sensitivity:
        """Linearise a score of the model, or of a surrogate, around the sample for class k."""
        rows = self._sample_for(k)
        scans: Iterable[EditSpace] = map(self._space_of, rows)
        if surrogate:
            scans = (replace(scan, model=surrogate) for scan in scans)
        frames = max(self.train[row].frames or 1 for row in rows)
        return sensitivity_from_gradients(scans, score, frames, len(self.directions.units.mean))

    def _from_queries(self, classes: Sequence[int]) -> list[Sensitivity]:
        """Ask a pipeline's last steps about features or, failing that, the model about scans."""
        space_of = cache(self._space_of)
        samples = {k: [space_of(row) for row in self._sample_for(k)] for k in classes}
        scores = {k: partial(_class_score, k=k, is_smooth=False) for k in classes}
        noise = generator(self.seed, "queries")
        sensitivities = []
        with progress("Fitting the group factor", len(classes)) as advance:
            for k in classes:
                if surrogate := linear_surrogate(samples[k], scores[k], noise):
                    sensitivities.append(self._from_gradients(k, lambda y: y[:, 0], surrogate))
                advance(1)
        if len(sensitivities) == len(classes):
            return sensitivities
        features = self._plain_features
        differences = self._answers.differences(self._measure(features)).shrunk
        questions = [Question(samples[k], scores[k], differences[k]) for k in classes]
        return sensitivities_from_queries(questions, features, noise)

    def _sample_for(self, k: int) -> list[int]:
        """Choose the rows on which to linearise class k: up to half of them are its members."""
        y = self._answers.y
        count = min(2 * SENSITIVITY_SCANS // y.shape[1], SENSITIVITY_VALUES // self.train[0].size)
        count = max(FEWEST_SENSITIVITY_SCANS, count)
        is_member = y[:, k] > 0
        members = subsample(is_member.nonzero()[:, 0].tolist(), count // 2)
        others = subsample((~is_member).nonzero()[:, 0].tolist(), count - len(members))
        return sorted(members + others)

    def _damped(self, sensitivity: Sensitivity, frames: int) -> Sensitivity:
        """Give it the common length, and damp voxels that vary little."""
        pattern = crop_or_pad(sensitivity.pattern, max(frames, self._axes.frames))
        entries = crop_or_pad(sensitivity.entries, len(pattern), sensitivity.entries.mean(0))
        damp = self.directions.damp
        return Sensitivity(damp(pattern), sensitivity.connections, damp(entries))

    def _features_within(self, entries: Tensor, gate: Tensor) -> tuple[Features, Tensor]:
        """Weight the frames as the model does, and mark the features that it may be reading.

        entries: (classes, frames, elements), the RMS gradients. gate: the widest of any class.
        """
        axes = self._axes
        is_seen = gate[: axes.frames].flatten() > 0.1
        if axes.frames == 1:
            return self._plain_features, is_seen
        in_space = gate.mean(0, keepdim=True)
        in_time = entries.square().sum((0, 2)).sqrt()
        frame_weights = saturate(in_time, in_time.square()).square()[:, None]
        features = Features(axes, self._plain_features.families, frame_weights)
        return features, torch.cat([is_seen, edges(in_space.T @ in_space) > 0.01])

    def _axis_spreads(self, scores: Tensor, centres: Tensor) -> Tensor:
        """Measure [j, k], class j's standard deviation on the axis from class k."""
        residuals = self._answers.residuals(scores)
        rows = []
        for j in range(len(centres)):
            members = residuals[self._answers.members(j)]
            gaps = centres[j, j] - centres[j] - centres[:, j] + centres.diagonal()
            deviations = (members[:, j, None] - members).square().mean(0).sqrt()
            rows.append(torch.where(gaps > 0, 2 * deviations / gaps, 0))
        return torch.stack(rows)

    def _repeats(self, x: Tensor, main: slice) -> Repeats | None:
        """Measure the main features twice in some people, where that can be done."""
        if self._axes.frames == 1:
            return Repeats.of_scans(x, self.train, self._answers)
        if main.start == 0:  # the halves of a time course are not two measures of one thing
            return None
        return Repeats.of_halves(self.train, self._answers)

    def _try(self, witness: Witness, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Edit some scans by the witness; give its stride and their mean RMS.

        If the model ignores the edits, it uses something that no witness sees, and the stride is 0.
        scores: (scans, classes), the witness's.
        """
        n_classes = scores.shape[1]
        sources = (scores - witness.centres.mean(0)).argmax(1)
        rows = subsample(range(len(scores)), max(TRIAL_SCANS, n_classes))
        lengths, strides, before, after, sides = [], [], [], [], []
        for i, row in enumerate(rows):
            source = sources[row, None]
            target = (source + 1 + i % (n_classes - 1)) % n_classes
            scan, axis = self._space_of(row), witness.between(source, target)
            walk = Walk(scan, axis, self.directions, 1)
            z = walk.with_witness(scan.start, torch.tensor([2.0]))
            logits = scan.model.logits(torch.cat([scan.x, scan.restore(z)]))
            if logits.shape[1] == 1:
                logits = (logits - witness.levels.mean()) * torch.tensor([-0.5, 0.5])
            old, new = (logits[:, target] - logits[:, source]).flatten()
            lengths.append((z - scan.start).square().mean().sqrt() * axis.reach)
            strides.append(lengths[-1] * axis.weight.norm())
            before.append(old)
            after.append(new)
            sides.append((target - source).sign()[0])
        old, new = torch.stack(before), torch.stack(after)
        responses = ((new - old) / (2 * (torch.stack(sides) * old).std())).nan_to_num()
        model_responds = responses.mean() > self._least_response(responses)
        most_flip = (old * new < 0).sum() > len(rows) / 2
        stride = torch.cat(strides).mean() if model_responds or most_flip else torch.tensor(0.0)
        return stride, torch.cat(lengths).mean()

    def _least_response(self, responses: Tensor) -> float:
        """Say how large the model's mean response must be for the witness to be used.

        A model that memorised the training scans has a far wider gap on them than on others.
        Without a gradient to turn to, a small response is therefore enough if it is consistent.
        """
        if self.differentiable:
            return LEAST_RESPONSE
        standard_error = float(responses.std()) / len(responses) ** 0.5
        return min(LEAST_RESPONSE, max(LEAST_RESPONSE / 10, 2 * standard_error))
