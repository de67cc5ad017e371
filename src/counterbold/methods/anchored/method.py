"""Anchored counterfactuals: take what is atypical of the target class in this scan there.

An edit starts at the scan, and changes only what the model uses. It has three stages:

1. The scan's own factors go to the nearest subgroup of the target class; see factors/.
2. Evidence that is diffuse moves along the group factor; see group/.
3. Evidence that neither describes follows the model's gradient or, without one, a prototype.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from counterbold import store
from counterbold.classifiers.builtin.reference import scans_that_fit, shared_frames
from counterbold.classifiers.model import Model
from counterbold.data.cohort import Cohort
from counterbold.data.factors import FactorChange
from counterbold.data.scan import Scan
from counterbold.data.splits import subsample
from counterbold.errors import InputError
from counterbold.methods.anchored.factors.describing import Uncertainty, described
from counterbold.methods.anchored.factors.extent import Edit
from counterbold.methods.anchored.factors.fit.candidates import most_scans
from counterbold.methods.anchored.factors.fit.fitter import FactorFitter
from counterbold.methods.anchored.factors.fit.responses import Probe
from counterbold.methods.anchored.factors.personal import Factors
from counterbold.methods.anchored.group.factor import GroupFactor
from counterbold.methods.anchored.prototypes import MOST_SEARCHED, Prototypes
from counterbold.methods.anchored.rounds import Rounds
from counterbold.methods.base import Generators, Method
from counterbold.methods.space import EditSpace
from counterbold.priors.directions import Directions
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import say
from counterbold.runtime.seeds import generator
from counterbold.runtime.trainer import Trainer

TRIAL_SCANS = 12  # to find the regions that a model without a gradient reads
LEAST_RELEVANCE = 0.05  # of an element that the model reads
UNCHANGED = 1e-3  # standard deviations; z-scoring again rounds the regions that were not edited
SUFFICIENT = 0.75  # of the model's gap between the classes; factors that close it need no help


@dataclass(frozen=True)
class AnchoredSettings:
    """The options of the anchored method.

    Attributes:
        window: The frames that a trained prior's denoiser sees at once. By default, as many as in
            its training. The Gaussian prior does not use it.
    """

    window: int | None = None


class Anchored(Method):
    """The default method; docs/anchored.md describes it."""

    Settings = AnchoredSettings
    description = (
        "the anchored method, which changes the features that the model uses, where they are "
        "atypical of the scans that get the target answer, until they are typical"
    )
    kinds = ("series", "map", "matrix")
    takes_regressors = True
    learns_the_model = True

    directions: Directions
    factors: Factors | None  # if any are clear
    uncertainty: Uncertainty | None
    group: GroupFactor
    margins: Tensor  # (classes,): the classifier's median margins
    differentiable: bool
    prototypes: Prototypes | None  # where the model has no gradient, or needs them to place it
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
        self._fit_factors(train, logits, generator(trainer.options.seed, "factors"))
        self._fit_prototypes(train, logits, generator(trainer.options.seed, "prototypes"))
        self.margins = self._typical_margins(torch.cat([logits, classifier.scores(validation)]))

    def _fit_factors(self, train: Cohort, logits: Tensor, draws: torch.Generator) -> None:
        rows = subsample(range(len(train)), most_scans(train))
        probe = Probe(
            train.subset(train[i] for i in rows), logits[rows], self.classifier, self.units
        )
        prior, relevance = self.directions.gaussian, self.group.relevance
        fitted = FactorFitter(probe, prior, relevance, self.differentiable, draws).fit()
        self.factors, self.uncertainty = fitted or (None, None)

    def _fit_prototypes(self, train: Cohort, logits: Tensor, draws: torch.Generator) -> None:
        self.prototypes = None
        has_time = train.scan_kind.has_time
        is_read = self.group.relevance > LEAST_RELEVANCE
        if not self.differentiable:
            is_read = torch.ones_like(is_read)  # queries may miss evidence of an unknown kind
        must_place = self._has_undescribed_evidence and bool(is_read.sum() <= MOST_SEARCHED)
        if self.differentiable and not must_place:
            return
        prototypes = Prototypes.fit(
            lambda row: self._space_of(train[row], train),
            logits,
            self.classifier,
            None if has_time and not self.differentiable else self.group.relevance,
            draws,
            firm=must_place,
            may_be_real=self._has_undescribed_evidence or not self._factors_suffice,
        )
        if prototypes is None:
            return
        if has_time and not self.differentiable:
            # Queries leave noise in the group factor, also where the model reads nothing at all.
            scans = [self._space_of(scan, train) for scan in subsample(train, TRIAL_SCANS)]
            is_read = prototypes.used_regions(scans)
            self.group = self.group.confined_to(is_read)
        self.prototypes = prototypes.searching(is_read) if self.classifier.classes else prototypes
        if prototypes.holds_real_scans:
            say("The explainer holds some training scans; share it as you would the data.")

    @property
    def _factors_suffice(self) -> bool:
        return self.factors is not None and self.factors.explained >= SUFFICIENT

    @property
    def _has_undescribed_evidence(self) -> bool:
        if not self.classifier.classes:
            return False
        if self.factors:
            return bool(self.factors.subgroups.is_undescribed.any())
        return not self.group.is_heeded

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
        """Take each scan through the three stages, as far as it needs them."""
        model, rows = space.model, torch.arange(len(space), device=target.device)
        rounds = self._rounds(space, target, strength)
        first = Edit(space.start, model.logits(space.x))
        is_undescribed = self._is_undescribed(first, target)
        edit, share = first, torch.ones_like(rounds.typical)
        goes_on = ~is_undescribed
        if self.factors:
            edit = self.factors.edit(space, first.logits, target, strength, rounds.typical)
            edit = edit.where(goes_on, first)
            before, after = (model.margin(y, target) for y in (first.logits, edit.logits))
            share = ((rounds.goal - after) / (rounds.goal - before)).nan_to_num(1).clamp(0, 1)
            goes_on &= after < rounds.enough
            if goes_on.any() and self.factors.subgroups.has_several and space.kind.has_time:
                # The other regions hold other people's evidence, so they are the last to change.
                is_edited = (edit.z - space.start).abs().amax(1, keepdim=True) > UNCHANGED
                within = replace(rounds, space=replace(space, free=space.free & is_edited))
                further = within.with_group(edit, rows[goes_on], share, generators)
                edit = further.where(model.margin(further.logits, target) > 0, edit)
                goes_on &= model.margin(edit.logits, target) <= 0
        edit = rounds.with_group(edit, rows[goes_on], share, generators)
        if self.differentiable and is_undescribed.any():
            elements = self._placed(space, target, rows[is_undescribed])
            edit = rounds.with_model(edit, rows[is_undescribed], elements)
            is_short = model.margin(edit.logits, target) < rounds.enough
            edit = rounds.with_group(edit, rows[is_undescribed & is_short], share, generators)
        z = edit.z
        if self.prototypes and not self.differentiable:
            goal = rounds.goal.where(is_undescribed | (not model.classes), rounds.goal / 2)
            for row in rows[model.margin(edit.logits, target) <= 0]:
                scan, onwards = space[row[None]], strength if is_undescribed[row] else 0
                moved = self.prototypes.approach(scan, target[row], float(goal[row]), onwards)
                z = z if moved is None else z.index_copy(0, row[None], moved[None])
        return space.restore(z)

    def _rounds(self, space: EditSpace, target: Tensor, strength: float) -> Rounds:
        typical = self.margins.to(target.device)[target] if target.ndim == 1 else target[:, 1]
        return Rounds(self.group, self.differentiable, space, target, strength, typical)

    def _is_undescribed(self, scans: Edit, target: Tensor) -> Tensor:
        """Mark the scans whose evidence neither the factors nor the group factor describe."""
        if target.ndim == 2:
            return torch.zeros(len(target), dtype=torch.bool, device=target.device)
        if self.factors:
            return self.factors.is_undescribed(scans.z, scans.logits)
        return ~self.group.is_heeded_for(scans.logits, target)

    def _placed(self, space: EditSpace, target: Tensor, rows: Tensor) -> Tensor | None:
        """Find in which elements (batch, elements) each scan of `rows` has its own evidence."""
        if self.prototypes is None:
            return None
        elements = torch.ones_like(space.free[:, 0])
        for row in rows:
            elements[row] = self.prototypes.own_elements(space[row[None]], target[row])
        return elements

    def alternative(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators, rank: int
    ) -> Tensor:
        """Go to the rank-th nearest other subgroup of the target class, if there is one."""
        if self.factors is None:
            return space.x
        logits, typical = space.model.logits(space.x), self._rounds(space, target, strength).typical
        return space.restore(self.factors.edit(space, logits, target, strength, typical, rank).z)

    def factors_of(
        self, space: EditSpace, edited: Tensor, target: Tensor
    ) -> list[list[FactorChange]]:
        """List the clear factors, and then the parts of the group factor."""
        of_group = (
            self.group.changes(space, edited, target)
            if hasattr(self.group, "changes")
            else [[] for _ in edited]
        )
        if self.factors is None or self.uncertainty is None:
            return of_group
        z = space.units.standardize(space.kind.encode(edited), space.valid)
        clear = described(self.factors, self.uncertainty, space, z, target)
        return [
            [*changes, *(_after_others(part, len(changes), 1 - share) for part in parts)]
            for changes, parts, share in zip(
                clear.changes, of_group, clear.share.tolist(), strict=True
            )
        ]

    def to_record(self) -> store.Record:
        prior = self.directions.to_record()
        tensors = prior.tensors | {"margins": self.margins}
        if self.prototypes:
            tensors |= store.nest("prototypes", self.prototypes.tensors())
        group = self.group.to_record()
        settings = {"differentiable": self.differentiable} | group.settings
        if self.factors and self.uncertainty:
            factors = self.factors.to_record()
            settings["factors"] = factors.settings
            tensors |= store.nest("factors", factors.tensors)
            tensors |= store.nest("uncertainty", vars(self.uncertainty))
        return store.Record(prior.settings | settings, tensors | group.tensors)

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        self.differentiable = record.settings["differentiable"]
        self.directions = Directions.from_record(record, hardware, self.settings.window)
        self.units = self.directions.units
        self.margins = record.tensors["margins"]
        self.group = GroupFactor.restore(record, self.directions)
        self.factors = self.uncertainty = None
        if "factors" in record.settings:
            tensors = store.unnest("factors", record.tensors)
            self.factors = Factors.from_record(store.Record(record.settings["factors"], tensors))
            self.uncertainty = Uncertainty(**store.unnest("uncertainty", record.tensors))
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
            "factors": len(self.factors.used) if self.factors else 0,
            "explained_by_factors": round(self.factors.explained, 2) if self.factors else 0,
            **self.group.describe(),
            "holds_real_scans": bool(self.prototypes and self.prototypes.holds_real_scans),
        }


def _after_others(part: FactorChange, others: int, share: float) -> FactorChange:
    """Number a part of the group factor after the clear factors, and give it what they left."""
    return replace(
        part,
        number=part.number + others,
        share=share * part.share,
        share_low=share * part.share_low,
        share_high=share * part.share_high,
        is_changed=part.is_changed and share > 0,
    )
