"""A user's model as a function of tensors, whatever library it is from."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.calling import Arguments, Caller
from counterbold.classifiers.estimators import (
    apply_transformers,
    column_order,
    is_estimator,
    require_same_scaling,
    run_estimator,
    steps_of,
)
from counterbold.classifiers.inputs import Inputs
from counterbold.classifiers.masker import Masking, MaskingCache, split_masker
from counterbold.classifiers.outputs import Output, OutputFormat, as_numbers
from counterbold.classifiers.randomness import Draws, repeatable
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
    output_format: OutputFormat | None = None  # of a classifier
    draws: Draws | None = None  # of a model that is random
    are_draws_settled: bool = False  # as they are once an explainer has been fitted
    gradient_note: str = ""  # for the user, if the gradient misleads


class TensorModel:
    """Calls a module, a function or an estimator with a tensor, and returns an `Output`."""

    def __init__(
        self, model: Any, classes: Callable[[], list[str]], setup: Setup, inputs: Inputs
    ) -> None:
        if not (callable(model) or is_estimator(model)):
            raise InputError(
                "Expected a PyTorch module, a callable or a scikit-learn estimator, not "
                f"{type(model).__name__}."
            )
        self.model = model
        self.classes = classes  # a function, since they are respelt to match each cohort
        self.setup = setup
        self.inputs = inputs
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

    def __call__(self, batch: Arguments) -> Output:
        return self.caller(self._as_called(batch))

    def find_convention(self, batch: Arguments) -> None:
        """Find out how to call the model now, and not during its next call."""
        self.caller.convention_for(self._as_called(batch))

    def _as_called(self, batch: Arguments) -> Arguments:
        return Arguments(self.first_step_input(batch)) if self.steps else batch

    def seeded(self, seed: int) -> AbstractContextManager[Callable[[], bool]]:
        """Make whatever the model draws in a block repeatable; see `repeatable`."""
        return repeatable(self.caller.components.generators, seed)

    def first_step_input(self, batch: Arguments) -> Tensor:
        """Make an estimator's one argument: masked, with any covariates as its last columns."""
        x = batch.x
        is_masked = False
        if self.masker is not None and self.setup.masking:
            x = self.setup.masking(self.masker, x)
            is_masked = True
        if batch.covariates is not None:
            if x.ndim != 2:
                raise InputError(
                    "An estimator gets its covariates as the last columns of a vector, and these "
                    "scans are not vectors. Wrap it in a function of the scans and the covariates."
                )
            x = torch.cat([x.cpu().double(), batch.covariates.cpu().double()], 1)
        if is_masked or x.ndim != 2 or not self.inputs.gives_arrays:
            return x
        order = column_order(self.steps, self.setup.regions, self.inputs.covariates.names)
        return x[:, order] if order else x

    def _run(self, x: Any, *covariates: Any) -> Output:
        if self.steps:
            return run_estimator(self.steps, x, self.classes())
        count = len(x)
        return Output(as_numbers(self.model(x, *covariates), count, self.classes()))

    def probabilities(self, x: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Compute an estimator's `predict_proba`: (batch, classes)."""
        batch = self.first_step_input(Arguments(x, covariates))
        convention = self.caller.convention_for(Arguments(batch))
        with self.caller.components.keep_unchanged():
            features = apply_transformers(self.steps, convention.convert(batch))
            return as_numbers(self.steps[-1].predict_proba(features), len(x), self.classes())

    def translation(self, batch: Arguments) -> Translation:
        """Return the estimator's PyTorch version. The first call makes it, checked on the batch."""
        if self._translation is None:
            # A tangent embedding refuses a lone scan.
            x = self.first_step_input(batch.repeated_to(CHECKED_SCANS)).detach()
            with self.caller.components.keep_unchanged():
                self._translation = translate(self.steps, x, bool(self.classes()))
        return self._translation

    def translated_scores(self, batch: Arguments) -> Tensor:
        """Compute an estimator's (batch, classes) or (batch, 1), with a gradient."""
        translation = self.translation(batch)
        if translation.predictor is None:
            raise ModelFailure("The model gives no gradient.", "no gradient")
        with torch.autocast("cpu", enabled=False):
            return translation.predictor(translation.features(self.first_step_input(batch)))
