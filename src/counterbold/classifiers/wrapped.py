"""A user's model as a function of tensors, whatever library it is from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.calling import Caller
from counterbold.classifiers.estimators import (
    ask_estimator,
    column_order,
    is_estimator,
    require_same_scaling,
    steps_of,
    transformed,
)
from counterbold.classifiers.masker import Masking, Scalings, split_masker
from counterbold.classifiers.outputs import Output, as_numbers
from counterbold.classifiers.translation import Translation, translate
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, ModelFailure

CHECKED_SCANS = 3  # for a translation


@dataclass
class Wiring:
    """What is found out about a model from real scans, and must follow it into jobs and files."""

    masking: Masking | None = None
    scalings: Scalings | None = field(default_factory=Scalings)  # None once `masking` is frozen
    regions: Sequence[str] = field(default_factory=tuple)  # of the scans that it is given
    least_batch: int = 1


class Wrapped:
    def __init__(self, model: Any, classes: Callable[[], list[str]], wiring: Wiring) -> None:
        if not (callable(model) or is_estimator(model)):
            raise InputError(
                "Expected a PyTorch module, a callable or a scikit-learn estimator, not "
                f"{type(model).__name__}."
            )
        self.model, self.classes, self.wiring = model, classes, wiring
        self.caller = Caller(model, self._ask, wiring.least_batch)
        self._take_apart()

    def _take_apart(self) -> None:
        self.masker, self.steps = None, list[Any]()
        self._translation: Translation | None = None
        if is_estimator(self.model):
            self.masker, self.steps = split_masker(steps_of(self.model))

    def meet(self, cohort: Cohort) -> None:
        """Before each use: take the model as it is now, and lead these scans into it."""
        self.caller.look_again()
        self._take_apart()
        self.wiring.regions = cohort.regions
        if self.masker is not None and self.wiring.scalings:
            self.wiring.masking = self.wiring.scalings.of(self.masker, cohort, self.classes())
        if cohort.standardized:
            for estimator in self.steps[:1] if self.steps[1:] else self._inner_estimators():
                require_same_scaling(estimator)

    @property
    def hides_masker(self) -> bool:
        inner = self.caller.parts.estimators
        return self.masker is None and any(hasattr(estimator, "masker_") for estimator in inner)

    def _inner_estimators(self) -> list[Any]:
        """Those in an ensemble, a calibration or a function, and not behind another step."""
        inner = self.caller.parts.estimators
        later = {id(step) for estimator in inner for step in steps_of(estimator)[1:]}
        return [estimator for estimator in inner if id(estimator) not in later]

    def __call__(self, x: Tensor) -> Output:
        return self.caller(self.as_given(x))

    def as_given(self, x: Tensor) -> Tensor:
        """What the model's first step takes."""
        if self.masker is not None and self.wiring.masking:
            return self.wiring.masking(self.masker, x)
        order = column_order(self.steps, self.wiring.regions) if self.steps else None
        return x[:, order] if order and x.ndim == 2 else x

    def _ask(self, given: Any) -> Output:
        if self.steps:
            return ask_estimator(self.steps, given, self.classes())
        count = len(given)
        return Output(as_numbers(self.model(given), count, self.classes()))

    def probabilities(self, x: Tensor) -> Tensor:
        """An estimator's `predict_proba`."""
        convention = self.caller.convention_for(given := self.as_given(x))
        with self.caller.parts.untouched():
            features = transformed(self.steps, convention.converted(given))
            return as_numbers(self.steps[-1].predict_proba(features), len(x), self.classes())

    def translation(self, x: Tensor) -> Translation:
        """Of an estimator, checked on the first scans that it is asked for."""
        if self._translation is None:
            rows = torch.arange(CHECKED_SCANS) % len(x)  # a tangent embedding refuses a lone scan
            given = self.as_given(x[rows].detach())
            with self.caller.parts.untouched():
                self._translation = translate(self.steps, given, bool(self.classes()))
        return self._translation

    def translated_scores(self, x: Tensor) -> Tensor:
        """An estimator's (batch, classes) or (batch, 1), differentiable."""
        translation = self.translation(x)
        if translation.predictor is None:
            raise ModelFailure("The model gives no gradient.", "no gradient")
        with torch.autocast("cpu", enabled=False):
            return translation.predictor(translation.features(self.as_given(x)))
