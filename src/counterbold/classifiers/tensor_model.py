"""A user's model as a function of tensors, whatever library it is from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.calling import Caller
from counterbold.classifiers.estimators import (
    apply_transformers,
    column_order,
    is_estimator,
    require_same_scaling,
    run_estimator,
    steps_of,
)
from counterbold.classifiers.masker import Masking, MaskingCache, split_masker
from counterbold.classifiers.outputs import Output, as_numbers
from counterbold.classifiers.translation import Translation, translate
from counterbold.data.cohort import Cohort
from counterbold.errors import InputError, ModelFailure

CHECKED_SCANS = 3  # for a translation


@dataclass
class Setup:
    """What real scans showed about how to feed a model. It follows the model into jobs."""

    masking: Masking | None = None
    maskings: MaskingCache | None = field(
        default_factory=MaskingCache
    )  # None if `masking` is fixed
    regions: Sequence[str] = field(default_factory=tuple)  # of the scans that it is given
    min_batch: int = 1


class TensorModel:
    """Calls a module, a function or an estimator with a tensor, and returns an `Output`."""

    def __init__(self, model: Any, classes: Callable[[], list[str]], setup: Setup) -> None:
        if not (callable(model) or is_estimator(model)):
            raise InputError(
                "Expected a PyTorch module, a callable or a scikit-learn estimator, not "
                f"{type(model).__name__}."
            )
        self.model = model
        self.classes = classes  # a function, since they are respelt to match each cohort
        self.setup = setup
        self.caller = Caller(model, self._run, setup.min_batch)
        self._find_steps()

    def _find_steps(self) -> None:
        self.masker: Any = None
        self.steps: list[Any] = []  # an estimator's, after its masker; else empty
        self._translation: Translation | None = None
        if is_estimator(self.model):
            self.masker, self.steps = split_masker(steps_of(self.model))

    def prepare(self, cohort: Cohort) -> None:
        """Inspect the model as it is now, and set up its masker for this cohort."""
        self.caller.refresh()
        self._find_steps()
        self.setup.regions = cohort.regions
        if self.masker is not None and self.setup.maskings:
            self.setup.masking = self.setup.maskings.for_cohort(self.masker, cohort, self.classes())
        if cohort.standardized:
            is_pipeline = len(self.steps) > 1
            first_steps = self.steps[:1] if is_pipeline else self._inner_estimators()
            for estimator in first_steps:
                require_same_scaling(estimator)

    @property
    def hides_masker(self) -> bool:
        """Whether a nilearn decoder is inside a function, where its masker cannot be applied."""
        inner = self.caller.components.estimators
        return self.masker is None and any(hasattr(estimator, "masker_") for estimator in inner)

    def _inner_estimators(self) -> list[Any]:
        """List the estimators in an ensemble, calibration or function that no step precedes."""
        inner = self.caller.components.estimators
        later = {id(step) for estimator in inner for step in steps_of(estimator)[1:]}
        return [estimator for estimator in inner if id(estimator) not in later]

    def __call__(self, x: Tensor) -> Output:
        return self.caller(self.first_step_input(x))

    def first_step_input(self, x: Tensor) -> Tensor:
        """Pass a batch through the masker, or put its columns in the estimator's order."""
        if self.masker is not None and self.setup.masking:
            return self.setup.masking(self.masker, x)
        order = column_order(self.steps, self.setup.regions) if self.steps else None
        return x[:, order] if order and x.ndim == 2 else x

    def _run(self, batch: Any) -> Output:
        if self.steps:
            return run_estimator(self.steps, batch, self.classes())
        count = len(batch)
        return Output(as_numbers(self.model(batch), count, self.classes()))

    def probabilities(self, x: Tensor) -> Tensor:
        """Compute an estimator's `predict_proba`: (batch, classes)."""
        batch = self.first_step_input(x)
        convention = self.caller.convention_for(batch)
        with self.caller.components.keep_unchanged():
            features = apply_transformers(self.steps, convention.convert(batch))
            return as_numbers(self.steps[-1].predict_proba(features), len(x), self.classes())

    def translation(self, x: Tensor) -> Translation:
        """Return the estimator's PyTorch version. The first call makes it and checks it on x."""
        if self._translation is None:
            rows = torch.arange(CHECKED_SCANS) % len(x)  # a tangent embedding refuses a lone scan
            batch = self.first_step_input(x[rows].detach())
            with self.caller.components.keep_unchanged():
                self._translation = translate(self.steps, batch, bool(self.classes()))
        return self._translation

    def translated_scores(self, x: Tensor) -> Tensor:
        """Compute an estimator's (batch, classes) or (batch, 1), with a gradient."""
        translation = self.translation(x)
        if translation.predictor is None:
            raise ModelFailure("The model gives no gradient.", "no gradient")
        with torch.autocast("cpu", enabled=False):
            return translation.predictor(translation.features(self.first_step_input(x)))
