"""Anchored counterfactuals: start at the scan, and move only along directions that real scans
vary in and that the classifier uses, until it is a typical member of the target class."""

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
from counterbold.methods.anchored.feature_queries import linearised
from counterbold.methods.anchored.prototypes import Prototypes
from counterbold.methods.anchored.queries import usage_from_queries
from counterbold.methods.anchored.sensitivity import Sensitivity, usage_from_gradients
from counterbold.methods.anchored.walk import Walk
from counterbold.methods.anchored.witness import Witness, fit_witness
from counterbold.methods.base import Generators, Method
from counterbold.methods.space import EditSpace, Score
from counterbold.priors.directions import Directions
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.memory import stack_rows
from counterbold.runtime.progress import progress, say
from counterbold.runtime.seeds import generator
from counterbold.runtime.trainer import Trainer

ROUNDS = 8  # of asking the model whether it is content
PUSH_FROM = 3  # the round from which steps along the gradient overshoot
WITNESS_ROUNDS = 4  # of those, for a classifier without a gradient
USAGE_SCANS, USAGE_VALUES, TRIAL_SCANS = 160, 1 << 25, 12
LEAST_RESPONSE = 0.2  # of the model to its witness, as a share of its gap between the classes

Pair = tuple[int, int]  # the lower and the upper class; (0, 0) for a regressor


@dataclass(frozen=True)
class AnchoredSettings:
    window: int | None = None  # frames that a trained prior's denoiser sees at once


def contrast(logits: Tensor, pair: Pair) -> Tensor:
    lower, upper = pair
    return logits[:, upper] - logits[:, lower] if upper else logits[:, 0]


class Anchored(Method):
    Settings = AnchoredSettings
    description = (
        "the anchored method, which moves a scan along directions that real scans vary in and that "
        "the model uses, until it is a typical member of the target class"
    )
    kinds = ("series", "map")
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
        train = scans_that_fit(train, 2 * regions * (frames + regions // 2 if frames else 1))
        logits = classifier.scores(train)
        answered = logits.isfinite().all(1)
        if answered.sum() < 2:
            raise InputError("The model gives no finite answer for the training scans.")
        train, logits = train.where(answered.tolist()), logits[answered]
        if not (self.differentiable or (logits != logits[0]).any()):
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
            self.witnesses = {k: replace(w, gate=w.gate * used) for k, w in self.witnesses.items()}

    def _fit_pair(self, train: Cohort, logits: Tensor, pair: Pair, seed: int) -> Witness:
        """To the decisions between two classes or, where they are too few, to the scores."""
        y, decided, weights = contrast(logits, pair), logits.argmax(1), torch.ones(len(train))
        if pair[1] and all((decided == k).sum() >= 3 for k in pair):
            chosen = (decided == pair[0]) | (decided == pair[1])
            train, y = (
                train.where(chosen.tolist()),
                torch.where(decided == pair[1], 1.0, -1.0)[chosen],
            )
            weights = balancing_weights(F.one_hot(decided[chosen]).float())
        elif pair[1]:
            y = y / y.abs().median().clamp(min=1e-12)
        count = min(2 * USAGE_SCANS // max(2, logits.shape[1]), USAGE_VALUES // train[0].size)
        few, model = (
            [self._space_of(s, train) for s in subsample(train, max(24, count))],
            self.classifier,
        )
        score = partial(contrast, pair=pair)

        def measure(features: Features, evidence: Tensor) -> Sensitivity:
            if self.differentiable:
                return usage_from_gradients(few, score)
            noise = generator(seed, "queries", pair)
            if surrogate := linearised(model, few, score, noise):
                judged = [replace(space, model=surrogate) for space in few]
                return usage_from_gradients(judged, lambda y: y[:, 0])
            return usage_from_queries(few, score, features, evidence, noise)

        def features_of(features: Features) -> Tensor:
            return stack_rows(lambda scan: features(self._space_of(scan, train).start)[0], train)

        frames = shared_frames(train) if train.scan_kind.has_time else 1
        axes = FeatureAxes(train.scan_kind, len(train.regions), frames)
        witness = fit_witness(features_of, axes, y, weights, train.independent_groups, measure)
        return self._try_out(witness, subsample(few, TRIAL_SCANS), score, y)

    def _try_out(
        self, witness: Witness, scans: list[EditSpace], score: Score, y: Tensor
    ) -> Witness:
        """Measure its edits. If the model ignores them, it uses something that no witness sees."""
        middle, gap = (y.min() + y.max()) / 2, 2 * y.std()
        lengths, gains, before, crossed = [], [], [], 0
        for scan in scans:
            side = (middle - witness.score(scan.start)).sign()
            z = Walk(scan, witness, self.directions, 1).with_witness(scan.start, side * gap)
            old, new = score(scan.model.logits(torch.cat([scan.x, scan.restore(z)])))
            lengths.append((z - scan.start).square().mean().sqrt())
            gains.append(side[0] * (new - old))
            before.append(old)
            crossed += bool(old * new < 0)
        responses = (torch.stack(gains) / (2 * torch.stack(before).std())).nan_to_num()
        heeded = responses.mean() > self._least_response(responses) or 2 * crossed > len(scans)
        stride = float(torch.stack(lengths).mean()) * witness.reach
        return replace(witness, stride=stride if heeded else 0.0)

    def _least_response(self, responses: Tensor) -> float:
        """A model that memorised the training scans has a far wider gap on them than on others.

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
        medians = [(own if len(own) >= 3 else margins).nanmedian() for own in by_class]
        return torch.stack(medians).nan_to_num().clamp(min=1e-4)

    def _space_of(self, scan: Scan, cohort: Cohort) -> EditSpace:
        return EditSpace.of([scan], self.classifier, self.units, cohort.standardized)

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        """Follow the witness; then go on with the scans that the model is not content with."""
        model, x = space.model, space.x
        wanted, enough = self._goals(target, strength)
        z, rows = space.start.clone(), torch.arange(len(x), device=x.device)
        first = logits = model.logits(x)
        for turn in range(ROUNDS + 1):
            for own, witness, side in self._witnesses_for(logits, target[rows]):
                at = rows[own]
                walk = Walk(space[at], witness, self.directions, strength)
                score = partial(model.margin, target=target[at])
                shortfall = wanted[at] - score(logits[own])
                if self._model_leads(turn, witness):
                    rise = shortfall + self._push(turn, target[at], score(logits[own]))
                    z[at] = walk.with_model(z[at], score, rise)
                elif model.classes:
                    z[at] = walk.with_witness(z[at], side * _to_class(walk, z[at], side, turn))
                else:
                    gain = _gain(walk, z[at], (logits[own] - first[at])[:, 0])
                    z[at] = walk.with_witness(z[at], side * shortfall / gain)
            logits = space[rows].logits(z[rows])
            short = model.margin(logits, target[rows]) < enough[rows]
            rows, logits = rows[short], logits[short]
            if not (len(rows) and self._can_go_on(turn)):
                break
        if self.prototypes:
            for row in rows[model.margin(logits, target[rows]) <= 0]:
                scan, margin = space[row[None]], float(wanted[row])
                moved = self.prototypes.approach(scan, target[row], margin)
                z[row] = z[row] if moved is None else moved
        return space.restore(z)

    def _can_go_on(self, turn: int) -> bool:
        """Without a gradient, a witness that has not worked by now makes way for the prototypes."""
        if self.differentiable:
            return True
        is_heeded = any(witness.stride for witness in self.witnesses.values())
        return is_heeded and (turn < WITNESS_ROUNDS or not self.classifier.classes)

    def _push(self, turn: int, target: Tensor, margin: Tensor) -> Tensor | float:
        """Ever more for a scan that stays outside: a tuned threshold hides how far away it is."""
        if not self.classifier.classes or turn < PUSH_FROM:
            return 0.0
        typical = self.margins.to(target.device)[target]
        return torch.where(margin > 0, 0, typical * 2.0 ** (turn - PUSH_FROM) / 8)

    def _model_leads(self, turn: int, witness: Witness) -> bool:
        """A regressor must land on a value, so its witness gets several turns to find it."""
        patience = 1 if self.classifier.classes else ROUNDS // 2
        return self.differentiable and (turn >= patience or not witness.stride)

    def _relevance(self) -> Tensor:
        """(regions,): where any witness finds that the model looks."""
        return torch.stack([witness.gate.mean(0) for witness in self.witnesses.values()]).amax(0)

    def _goals(self, target: Tensor, strength: float) -> tuple[Tensor, Tensor]:
        """The margin to aim for, and the one to be content with."""
        share = max(strength, 0.02)
        if not self.classifier.classes:
            wanted = min(share, 1) * target[:, 1]
            return wanted, wanted / 2
        wanted = share * self.margins.to(target.device)[target] / 2
        return wanted, wanted / (2 if self.differentiable else 1000)

    def _witnesses_for(
        self, logits: Tensor, target: Tensor
    ) -> Iterator[tuple[Tensor, Witness, Tensor]]:
        """Rows that share a witness, and the sign of the way from their rival to their target."""
        if not self.classifier.classes:
            everyone = torch.ones(len(logits), dtype=torch.bool, device=logits.device)
            yield everyone, self.witnesses[0, 0], (target[:, 0] - logits[:, 0]).sign()
            return
        rival = logits.scatter(1, target[:, None], -torch.inf).argmax(1)
        for pair, witness in self.witnesses.items():
            own = (rival.minimum(target) == pair[0]) & (rival.maximum(target) == pair[1])
            if own.any():
                yield own, witness, (target - rival)[own].sign().to(logits)

    def to_record(self) -> store.Record:
        prior = self.directions.to_record()
        tensors = prior.tensors | {"margins": self.margins}
        if self.prototypes:
            tensors |= store.nest("prototypes", self.prototypes.tensors())
        for (lower, upper), witness in self.witnesses.items():
            tensors |= store.nest(f"witness.{lower}.{upper}", witness.tensors())
        witnesses = [witness.model.features.describe() for witness in self.witnesses.values()]
        own = {"differentiable": self.differentiable, "witnesses": witnesses}
        return store.Record(prior.settings | own | {"pairs": list(self.witnesses)}, tensors)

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
        if len(means := record.tensors.get("mean_maps", torch.zeros(0))):  # format 1's prototypes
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


def _to_class(walk: Walk, z: Tensor, side: Tensor, turn: int) -> Tensor:
    """How far to go: to a typical member of the class at first, then further each turn."""
    reach = walk.witness.reach
    if turn:
        return torch.full_like(side, reach * max(walk.strength, 0.2) / 2 * 1.3**turn)
    reach *= walk.strength
    return (reach - side * walk.witness.score(z)).clamp(min=reach / 2)


def _gain(walk: Walk, z: Tensor, change: Tensor) -> Tensor:
    """The change in a regressor's prediction so far, per unit of the witness's."""
    moved = walk.witness.score(z) - walk.witness.score(walk.space.start)
    return (change / moved).nan_to_num(1, 1, 1).clamp(0.25, 10)
