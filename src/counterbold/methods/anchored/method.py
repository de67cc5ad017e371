"""Anchored counterfactuals: fit the group factor, and follow it to the target class.

An edit starts at the scan. It moves only along directions that real scans vary in and that the
classifier uses, until the scan is a typical member of the target class.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.builtin.reference import scans_that_fit, shared_frames
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.errors import InputError
from counterbold.methods.anchored.group.factor import GroupFactor
from counterbold.methods.anchored.landing import land
from counterbold.methods.anchored.prototypes import Prototypes
from counterbold.methods.base import Generators, Method
from counterbold.methods.space import EditSpace
from counterbold.priors.directions import Directions
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import say
from counterbold.runtime.seeds import generator
from counterbold.runtime.trainer import Trainer

ROUNDS = 8  # of further steps, for scans whose margin is still too small
OVERSHOOT_FROM = 3  # the round from which steps along the gradient overshoot
WITNESS_ROUNDS = 4  # the most rounds for a classifier without a gradient
TRIAL_SCANS = 12  # to find the regions that a model without a gradient reads


@dataclass(frozen=True)
class AnchoredSettings:
    """The options of the anchored method.

    Attributes:
        window: The frames that a trained prior's denoiser sees at once. By default, as many as in
            its training. The Gaussian prior does not use it.
    """

    window: int | None = None


class Anchored(Method):
    """Follow the group factor, a linear model of the classifier's decisions; see group/.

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
    group: GroupFactor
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
        self.group = GroupFactor.fit(
            train, logits, classifier, self.directions, self.differentiable, trainer.options.seed
        )
        self.prototypes = None
        if not self.differentiable:
            self.prototypes = Prototypes.fit(
                lambda row: self._space_of(train[row], train),
                logits,
                classifier,
                None if train.scan_kind.has_time else self.group.relevance,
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
            self.group = self.group.confined_to(prototypes.used_regions(scans))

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
            margin = model.margin(logits, target[pending])
            shortfall = goal[pending] - margin
            by_model = self._model_leads(turn, logits, target[pending])
            if len(rows := pending[by_model]):
                rise = shortfall + self._overshoot(turn, target[pending], margin)
                z[rows] = self.group.with_model(
                    space[rows], z[rows], logits[by_model], target[rows], strength, rise[by_model]
                )
            if len(rows := pending[~by_model]):
                scans = space[rows], z[rows], logits[~by_model], target[rows]
                if model.classes:
                    z[rows] = self.group.towards_class(*scans, strength, turn=turn)
                else:
                    earlier = space.start[rows], first_logits[rows]
                    z[rows] = self.group.towards_value(
                        *scans, strength, shortfall[~by_model], earlier
                    )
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
        return self.group.is_heeded and (turn < WITNESS_ROUNDS or not self.classifier.classes)

    def _overshoot(self, turn: int, target: Tensor, margin: Tensor) -> Tensor | float:
        """Aim further each round for a scan that has not flipped.

        A model with a tuned threshold hides how far from the boundary such a scan is.
        """
        if not self.classifier.classes or turn < OVERSHOOT_FROM:
            return 0.0
        typical = self.margins.to(target.device)[target]
        return torch.where(margin > 0, 0, typical * 2.0 ** (turn - OVERSHOOT_FROM) / 8)

    def _model_leads(self, turn: int, logits: Tensor, target: Tensor) -> Tensor:
        """Mark the scans that follow the model's gradient this round, and not the group factor.

        A regressor must land on a value, so the group factor gets several rounds to find it.
        """
        patience = 1 if self.classifier.classes else ROUNDS // 2
        is_ignored = ~self.group.is_heeded_for(logits, target)
        return (is_ignored | (turn >= patience)) & self.differentiable

    def _goals(self, target: Tensor, strength: float) -> tuple[Tensor, Tensor]:
        """Give each scan the margin to aim for, and the smaller one at which it may stop."""
        share = max(strength, 0.02)
        if not self.classifier.classes:
            goal = min(share, 1) * target[:, 1]
            return goal, goal / 2
        goal = share * self.margins.to(target.device)[target] / 2
        return goal, goal / (2 if self.differentiable else 1000)

    def to_record(self) -> store.Record:
        prior = self.directions.to_record()
        tensors = prior.tensors | {"margins": self.margins}
        if self.prototypes:
            tensors |= store.nest("prototypes", self.prototypes.tensors())
        group = self.group.to_record()
        settings = {"differentiable": self.differentiable} | group.settings
        return store.Record(prior.settings | settings, tensors | group.tensors)

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.differentiable = record.settings["differentiable"]
        self.directions = Directions.from_record(record, hardware, self.settings.window)
        self.units = self.directions.units
        self.margins = record.tensors["margins"]
        self.group = GroupFactor.restore(record, self.directions)
        stored = store.unnest("prototypes", record.tensors)
        self.prototypes = Prototypes.from_tensors(stored) if stored else None
        means = record.tensors.get("mean_maps", torch.zeros(0))  # format 1's prototypes
        if len(means):
            present = means.isfinite().flatten(1).all(1)
            self.prototypes = Prototypes(
                means[present], present.nonzero()[:, 0], self.group.relevance
            )

    def describe(self) -> dict[str, Any]:
        return {
            "prior": "fractional" if self.directions.trained else "Gaussian",
            "usage_from": "gradients" if self.differentiable else "queries",
            **self.group.describe(),
            "holds_real_scans": bool(self.prototypes and self.prototypes.holds_real_scans),
        }
