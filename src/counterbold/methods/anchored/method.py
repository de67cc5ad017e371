"""Anchored counterfactuals: take what is atypical of the target class in this scan there.

An edit starts at the scan, and changes only what the model uses. It has three stages:

1. The scan's own factors go to the nearest subgroup of the target class; see factors/.
2. Evidence that is diffuse moves along the group factor; see group/.
3. Evidence that neither describes follows the model's gradient or, without one, a prototype.
"""

from dataclasses import dataclass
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
from counterbold.methods.anchored.accounting import factor_changes
from counterbold.methods.anchored.factors.describing import Uncertainty
from counterbold.methods.anchored.factors.fit.candidates import most_scans
from counterbold.methods.anchored.factors.fit.fitter import FactorFitter
from counterbold.methods.anchored.factors.fit.responses import Probe
from counterbold.methods.anchored.factors.personal import Factors
from counterbold.methods.anchored.group.factor import GroupFactor
from counterbold.methods.anchored.last_resort import with_prototypes
from counterbold.methods.anchored.prototypes import Prototypes
from counterbold.methods.anchored.stages import Stages
from counterbold.methods.base import Generators, Method
from counterbold.methods.space import EditSpace
from counterbold.priors.directions import Directions
from counterbold.runtime.hardware import Hardware
from counterbold.runtime.progress import say
from counterbold.runtime.seeds import generator
from counterbold.runtime.trainer import Trainer

PAIRS_PER_FRAME = 1500  # of regions: as costly in a batch as one frame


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
        "a method that starts from the scan itself and adds no noise. It takes the features that "
        "the model uses and, where they are atypical of the scans that get the target answer, "
        "moves them until they are typical"
    )
    kinds = ("series", "map", "matrix")
    takes_regressors = True
    learns_the_model = True
    suits_forks = True

    directions: Directions
    stages: Stages
    uncertainty: Uncertainty | None  # of the factors
    _prior: tuple[store.Record, Hardware] | None = None

    def take_prior(self, record: store.Record, hardware: Hardware) -> None:
        self._prior = record, hardware

    def fit(self, train: Cohort, validation: Cohort, classifier: Model, trainer: Trainer) -> None:
        self.classifier = classifier
        differentiable = classifier.has_slope(train)
        frames = shared_frames(train) if train.scan_kind.has_time else 0
        regions = len(train.regions)
        n_features = regions * (frames + regions // 2) if frames else train[0].encoded.size
        train = scans_that_fit(train, 2 * n_features)
        logits = classifier.scores(train)
        answered = logits.isfinite().all(1)
        if answered.sum() < 2:
            raise InputError("The model gives no finite answer for the training scans.")
        train, logits = train.where(answered.tolist()), logits[answered]
        if not differentiable and (logits == logits[0]).all():
            raise InputError(
                "The model gives every training scan the same answer, so there is nothing to "
                "explain. Are the scans scaled as those that it was trained on?"
            )
        if self._prior:
            self.directions = Directions.from_prior(*self._prior, self.settings.window)
        else:
            self.directions = Directions.fit(train, logits.argmax(1))
        self.units = self.directions.units
        seed = trainer.options.seed
        group = GroupFactor.fit(train, logits, classifier, self.directions, differentiable, seed)
        rows = subsample(range(len(train)), most_scans(train))
        probe = Probe(train.subset(train[i] for i in rows), logits[rows], classifier, self.units)
        fitter = FactorFitter(probe, group, differentiable, generator(seed, "factors"))
        factors, self.uncertainty = fitter.fit() or (None, None)
        margins = self._typical_margins(torch.cat([logits, classifier.scores(validation)]))
        stages = Stages(factors, group, None, margins, differentiable)
        self.stages = with_prototypes(stages, probe, generator(seed, "prototypes"))
        if self._holds_real_scans:
            say("The explainer holds some training scans; share it as you would the data.")

    @property
    def _holds_real_scans(self) -> bool:
        prototypes = self.stages.prototypes
        return prototypes is not None and prototypes.holds_real_scans

    def _typical_margins(self, logits: Tensor) -> Tensor:
        if not self.classifier.classes:
            return torch.zeros(1)
        decided = logits.argmax(1)
        margins = self.classifier.margin(logits, decided)
        by_class = [margins[decided == k] for k in range(logits.shape[1])]
        medians = [(members if len(members) >= 3 else margins).nanmedian() for members in by_class]
        return torch.stack(medians).nan_to_num().clamp(min=1e-4)

    def cost_of(self, scan: Scan) -> int:
        """A series also has its connections, which may far outnumber its values."""
        if not scan.kind.has_time:
            return scan.cost
        return scan.cost + scan.missing.size**2 // PAIRS_PER_FRAME

    def edit(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators
    ) -> Tensor:
        return space.restore(self.stages.edit(space, target, strength, generators))

    def alternative(
        self, space: EditSpace, target: Tensor, strength: float, generators: Generators, rank: int
    ) -> Tensor:
        return space.restore(self.stages.alternative(space, target, strength, rank))

    def factors_of(
        self, space: EditSpace, edited: Tensor, target: Tensor
    ) -> list[list[FactorChange]]:
        return factor_changes(self.stages, self.uncertainty, space, edited, target)

    def connection_slopes(self) -> Tensor | None:
        return self.stages.group.slopes

    def to_record(self) -> store.Record:
        stages = self.stages
        prior, group = self.directions.to_record(), stages.group.to_record()
        settings = prior.settings | group.settings | {"differentiable": stages.differentiable}
        tensors = prior.tensors | group.tensors | {"margins": stages.margins}
        if stages.prototypes:
            tensors |= store.nest("prototypes", stages.prototypes.tensors())
        if stages.factors and self.uncertainty:
            factors = stages.factors.to_record()
            settings["factors"] = factors.settings
            tensors |= store.nest("factors", factors.tensors)
            tensors |= store.nest("uncertainty", vars(self.uncertainty))
        return store.Record(settings, tensors)

    def restore(self, record: store.Record, hardware: Hardware) -> None:
        settings, tensors = record.settings, record.tensors
        self.directions = Directions.from_record(record, hardware, self.settings.window)
        self.units = self.directions.units
        group = GroupFactor.restore(record, self.directions)
        factors = self.uncertainty = None
        if "factors" in settings:
            stored = store.Record(settings["factors"], store.unnest("factors", tensors))
            factors = Factors.from_record(stored)
            self.uncertainty = Uncertainty(**store.unnest("uncertainty", tensors))
        prototypes = Prototypes.restored(tensors, group.relevance)
        margins, differentiable = tensors["margins"], settings["differentiable"]
        self.stages = Stages(factors, group, prototypes, margins, differentiable)

    def describe(self) -> dict[str, Any]:
        factors = self.stages.factors
        return {
            "prior": "fractional" if self.directions.trained else "Gaussian",
            "usage_from": "gradients" if self.stages.differentiable else "queries",
            "factors": len(factors.used) if factors else 0,
            "explained_by_factors": round(factors.explained, 2) if factors else 0,
            **self.stages.group.describe(),
            "holds_real_scans": self._holds_real_scans,
        }
