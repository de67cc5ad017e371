"""Anchored counterfactuals: fit the witnesses, and follow them to the target class.

An edit starts at the scan. It moves only along directions that real scans vary in and that the
classifier uses, until the scan is a typical member of the target class.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold import store
from counterbold.classifiers.builtin.linear import Features, balancing_weights
from counterbold.classifiers.builtin.reference import scans_that_fit, shared_frames
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.errors import InputError
from counterbold.features.axes import FeatureAxes
from counterbold.methods.anchored.group.feature_queries import linear_surrogate
from counterbold.methods.anchored.group.queries import sensitivity_from_queries
from counterbold.methods.anchored.group.sensitivity import Sensitivity, sensitivity_from_gradients
from counterbold.methods.anchored.group.walk import Walk
from counterbold.methods.anchored.group.witness import Witness, fit_witness
from counterbold.methods.anchored.landing import land
from counterbold.methods.anchored.prototypes import Prototypes
from counterbold.methods.base import Generators, Method
from counterbold.methods.space import EditSpace, Score
from counterbold.priors.directions import Directions
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.memory import stack_rows
from counterbold.runtime.progress import progress, say
from counterbold.runtime.seeds import generator
from counterbold.runtime.trainer import Trainer

ROUNDS = 8  # of further steps, for scans whose margin is still too small
OVERSHOOT_FROM = 3  # the round from which steps along the gradient overshoot
WITNESS_ROUNDS = 4  # the most rounds for a classifier without a gradient
SENSITIVITY_SCANS = 160  # at most, to linearise the model on
SENSITIVITY_VALUES = 1 << 25  # at most, in those scans together
TRIAL_SCANS = 12  # to try a witness on
LEAST_RESPONSE = 0.2  # of the model to its witness, as a share of its gap between the classes

Pair = tuple[int, int]  # the lower and the upper class; (0, 0) for a regressor


@dataclass(frozen=True)
class AnchoredSettings:
    """The options of the anchored method.

    Attributes:
        window: The frames that a trained prior's denoiser sees at once. By default, as many as in
            its training. The Gaussian prior does not use it.
    """

    window: int | None = None


def _contrast(logits: Tensor, pair: Pair) -> Tensor:
    """Take the upper class's logit less the lower's, or a regressor's prediction."""
    lower, upper = pair
    if lower == upper:
        return logits[:, 0]
    return logits[:, upper] - logits[:, lower]


class Anchored(Method):
    """Follow a witness, which is a linear model of the classifier's decisions; see witness.py.

    Scans that this does not flip go on along the classifier's gradient or, if it has none,
    towards a prototype of the target class.
    """

    Settings = AnchoredSettings
    description = (
        "the anchored method, which moves a scan along directions that real scans vary in and that "
        "the model uses, until it is typical of the scans that get the target answer"
    )
    kinds = ("series", "map", "matrix")
    takes_regressors = True
    learns_the_model = True

    directions: Directions
    witnesses: dict[Pair, Witness]
    margins: Tensor  # (classes,): the classifier's median margins on the validation scans
    differentiable: bool
    prototypes: Prototypes | None  # only without gradients
    _prior: tuple[store.Record, Hardware] | None = None

    def take_prior(self, record: store.Record, hardware: Hardware) -> None:
        self._prior = record, hardware

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        self.differentiable = classifier.has_slope(train)
        frames = shared_frames(train) if train.scan_kind.has_time else 0
        regions = len(train.regions)
        n_features = regions * (frames + regions // 2) if frames else train[0].encoded.size
        train = scans_that_fit(train, 2 * n_features)
        logits = classifier.scores(train)
        answered = logits.isfinite().all(1)
        if answered.sum() < 2:
            raise InputError("The model gives no finite answer for the training scans.")
        train, logits = train.where(answered.tolist()), logits[answered]
        if not self.differentiable and (logits == logits[0]).all():
            raise InputError(
                "The model gives every training scan the same answer, so there is nothing to "
                "explain. Are the scans scaled as those that it was trained on?"
            )
        if self._prior:
            self.directions = Directions.from_prior(*self._prior, self.settings.window)
        else:
            self.directions = Directions.fit(train, logits.argmax(1))
        self.units = self.directions.units
        pairs = list(combinations(range(len(classifier.classes)), 2)) or [(0, 0)]
        self.witnesses = {}
        with progress("Fitting the witness", len(pairs)) as advance:
            for pair in pairs:
                self.witnesses[pair] = self._fit_pair(train, logits, pair, trainer.options.seed)
                advance(1)
        self.prototypes = None
        if not self.differentiable:
            self.prototypes = Prototypes.fit(
                lambda row: self._space_of(train[row], train),
                logits,
                classifier,
                None if train.scan_kind.has_time else self._relevance(),
                generator(trainer.options.seed, "prototypes"),
            )
            self._close_unused_regions(train, self.prototypes)
            if self.prototypes.holds_real_scans:
                say("The explainer holds some training scans; share it as you would the data.")
        self.margins = self._typical_margins(classifier.scores(validation))

    def _close_unused_regions(self, train: Cohort, prototypes: Prototypes) -> None:
        """Queries leave noise in a witness's gate, also where the model reads nothing at all."""
        if train.scan_kind.has_time:
            scans = [self._space_of(scan, train) for scan in subsample(train, TRIAL_SCANS)]
            used = prototypes.used_regions(scans)
            self.witnesses = {
                pair: replace(witness, gate=witness.gate.where(used, 0))
                for pair, witness in self.witnesses.items()
            }

    def _fit_pair(self, train: Cohort, logits: Tensor, pair: Pair, seed: int) -> Witness:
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

    def _typical_margins(self, logits: Tensor) -> Tensor:
        if not self.classifier.classes:
            return torch.zeros(1)
        decided = logits.argmax(1)
        margins = self.classifier.margin(logits, decided)
        by_class = [margins[decided == k] for k in range(logits.shape[1])]
        medians = [(members if len(members) >= 3 else margins).nanmedian() for members in by_class]
        return torch.stack(medians).nan_to_num().clamp(min=1e-4)

    def _space_of(self, scan: Scan, cohort: Cohort) -> EditSpace:
        return EditSpace.of([scan], self.classifier, self.units, cohort.standardized)

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Follow the witness, and then go on with the scans whose margin is still too small."""
        model = space.model
        goal, enough = self._goals(target, strength)
        z = space.start.clone()
        pending = torch.arange(len(space), device=z.device)
        first_logits = model.logits(space.x)
        logits = first_logits  # of the pending scans
        needs_landing = space.kind.is_binary and not model.classes
        visited = [space.start]
        for turn in range(ROUNDS + 1):
            for in_pair, witness, side in self._witnesses_for(logits, target[pending]):
                rows = pending[in_pair]
                walk = Walk(space[rows], witness, self.directions, strength)
                score = partial(model.margin, target=target[rows])
                margin = score(logits[in_pair])
                shortfall = goal[rows] - margin
                if self._model_leads(turn, witness):
                    rise = shortfall + self._overshoot(turn, target[rows], margin)
                    z[rows] = walk.with_model(z[rows], score, rise)
                elif model.classes:
                    rise = _rise_to_class(walk, z[rows], side, turn)
                    z[rows] = walk.with_witness(z[rows], side * rise)
                else:
                    gain = _gain(walk, z[rows], (logits[in_pair] - first_logits[rows])[:, 0])
                    z[rows] = walk.with_witness(z[rows], side * shortfall / gain)
            if needs_landing:
                visited.append(z.clone())
            logits = space[pending].logits(z[pending])
            falls_short = model.margin(logits, target[pending]) < enough[pending]
            pending, logits = pending[falls_short], logits[falls_short]
            if not len(pending) or not self._can_go_on(turn):
                break
        if needs_landing and len(pending):
            for row in pending[model.margin(logits, target[pending]) < 0]:
                points = torch.stack([batch[row] for batch in visited])
                z[row] = land(space[row[None]], points, target[row], generators[row])
            logits = space[pending].logits(z[pending])
        if self.prototypes:
            for row in pending[model.margin(logits, target[pending]) <= 0]:
                moved = self.prototypes.approach(space[row[None]], target[row], float(goal[row]))
                if moved is not None:
                    z[row] = moved
        return space.restore(z)

    def _can_go_on(self, turn: int) -> bool:
        """Without a gradient, a witness that has not worked by now makes way for the prototypes."""
        if self.differentiable:
            return True
        model_responds = any(witness.stride for witness in self.witnesses.values())
        return model_responds and (turn < WITNESS_ROUNDS or not self.classifier.classes)

    def _overshoot(self, turn: int, target: Tensor, margin: Tensor) -> Tensor | float:
        """Aim further each round for a scan that has not flipped.

        A model with a tuned threshold hides how far from the boundary such a scan is.
        """
        if not self.classifier.classes or turn < OVERSHOOT_FROM:
            return 0.0
        typical = self.margins.to(target.device)[target]
        return torch.where(margin > 0, 0, typical * 2.0 ** (turn - OVERSHOOT_FROM) / 8)

    def _model_leads(self, turn: int, witness: Witness) -> bool:
        """Whether this round follows the model's gradient in place of the witness.

        A regressor must land on a value, so its witness gets several rounds to find it.
        """
        patience = 1 if self.classifier.classes else ROUNDS // 2
        return self.differentiable and (turn >= patience or not witness.stride)

    def _relevance(self) -> Tensor:
        """Take each region's widest gate over the witnesses, giving (regions,)."""
        return torch.stack([witness.gate.mean(0) for witness in self.witnesses.values()]).amax(0)

    def _goals(self, target: Tensor, strength: float) -> tuple[Tensor, Tensor]:
        """Give each scan the margin to aim for, and the smaller one at which it may stop."""
        share = max(strength, 0.02)
        if not self.classifier.classes:
            goal = min(share, 1) * target[:, 1]
            return goal, goal / 2
        goal = share * self.margins.to(target.device)[target] / 2
        return goal, goal / (2 if self.differentiable else 1000)

    def _witnesses_for(
        self, logits: Tensor, target: Tensor
    ) -> Iterator[tuple[Tensor, Witness, Tensor]]:
        """Group the scans by the witness between their target and the strongest other class.

        Each group is a mask of rows, its witness, and the sign in which that witness must move.
        """
        if not self.classifier.classes:
            everyone = torch.ones(len(logits), dtype=torch.bool, device=logits.device)
            yield everyone, self.witnesses[0, 0], (target[:, 0] - logits[:, 0]).sign()
            return
        rival = logits.scatter(1, target[:, None], -torch.inf).argmax(1)
        for pair, witness in self.witnesses.items():
            in_pair = (rival.minimum(target) == pair[0]) & (rival.maximum(target) == pair[1])
            if in_pair.any():
                yield in_pair, witness, (target - rival)[in_pair].sign().to(logits)

    def to_record(self) -> store.Record:
        prior = self.directions.to_record()
        tensors = prior.tensors | {"margins": self.margins}
        if self.prototypes:
            tensors |= store.nest("prototypes", self.prototypes.tensors())
        for (lower, upper), witness in self.witnesses.items():
            tensors |= store.nest(f"witness.{lower}.{upper}", witness.tensors())
        witnesses = [witness.model.features.describe() for witness in self.witnesses.values()]
        settings = {
            "differentiable": self.differentiable,
            "witnesses": witnesses,
            "pairs": list(self.witnesses),
        }
        return store.Record(prior.settings | settings, tensors)

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.differentiable = record.settings["differentiable"]
        self.directions = Directions.from_record(record, hardware, self.settings.window)
        self.units = self.directions.units
        self.margins = record.tensors["margins"]
        pairs = record.settings["pairs"]
        features = record.settings["witnesses"] if record.version > 1 else [None] * len(pairs)
        self.witnesses = {
            (a, b): Witness.restored(settings, store.unnest(f"witness.{a}.{b}", record.tensors))
            for (a, b), settings in zip(pairs, features, strict=True)
        }
        stored = store.unnest("prototypes", record.tensors)
        self.prototypes = Prototypes.from_tensors(stored) if stored else None
        means = record.tensors.get("mean_maps", torch.zeros(0))  # format 1's prototypes
        if len(means):
            present = means.isfinite().flatten(1).all(1)
            self.prototypes = Prototypes(means[present], present.nonzero()[:, 0], self._relevance())

    def describe(self) -> dict[str, Any]:
        witnesses = self.witnesses.values()
        return {
            "prior": "fractional" if self.directions.trained else "Gaussian",
            "usage_from": "gradients" if self.differentiable else "queries",
            "witness_quality": [round(witness.quality, 2) for witness in witnesses],
            "witness_heeded": [bool(witness.stride) for witness in witnesses],
            "holds_real_scans": bool(self.prototypes and self.prototypes.holds_real_scans),
        }


def _rise_to_class(walk: Walk, z: Tensor, side: Tensor, turn: int) -> Tensor:
    """Say how far to move the witness: to a typical member of the class, then on each round."""
    reach = walk.witness.reach
    if turn:
        return torch.full_like(side, reach * max(walk.strength, 0.2) / 2 * 1.3**turn)
    reach *= walk.strength
    return (reach - side * walk.witness.score(z)).clamp(min=reach / 2)


def _gain(walk: Walk, z: Tensor, change: Tensor) -> Tensor:
    """Measure the change in a regressor's prediction so far, per unit of the witness's score."""
    moved = walk.witness.score(z) - walk.witness.score(walk.space.start)
    return (change / moved).nan_to_num(1, 1, 1).clamp(0.25, 10)
