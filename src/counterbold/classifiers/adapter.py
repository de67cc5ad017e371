"""The two kinds of model that users wrap: classifiers and regressors."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from counterbold.classifiers.classes import (
    HOW_TO_NAME,
    class_name,
    same_among,
    spelled_as,
)
from counterbold.classifiers.estimators import has_two_kinds_of_score
from counterbold.classifiers.model import Model
from counterbold.classifiers.outputs import FORMS, Output, Reading
from counterbold.classifiers.probing import find_reading
from counterbold.data.cohort import Cohort
from counterbold.errors import (
    InputError,
    format_names,
    require_choice,
)


class Classifier(Model):
    """A PyTorch module, a callable or a scikit-learn estimator.

    classes: their names, in the order of its outputs; an estimator's own by default.
    layout: "regions,frames" if the model takes (batch, regions, frames).
    window: the frames that it takes, if fixed. Its logits are averaged over sliding windows.
    output: "logits", "probabilities", "log_probabilities" or "labels"; else found out by trying.
    """

    def __init__(
        self,
        model: Any,
        classes: Iterable[object] | None = None,
        layout: str = "frames,regions",
        window: int | None = None,
        output: str | None = None,
    ) -> None:
        super().__init__(model, layout, window)
        require_choice("output", output or FORMS[0], FORMS)
        self.output = output
        self._reading: Reading | None = None
        learnt = [class_name(name) for name in getattr(model, "classes_", ())]
        self.classes = learnt if classes is None else [class_name(name) for name in classes]
        self.given_classes = self.classes
        if set(in_its_order := spelled_as(learnt, self.classes)) == set(self.classes):
            self.classes = in_its_order  # an estimator knows its own order best
        if len(set(self.classes)) < max(2, len(self.classes)):
            raise InputError(
                f"Expected a fitted model and two or more classes, not {self.classes}."
            )
        if learnt and len(learnt) != len(self.classes):
            raise InputError(
                f"The model has {len(learnt)} classes ({format_names(learnt)}); {HOW_TO_NAME}."
            )

    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        own = target.clone()[:, None]
        return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -math.inf).amax(1)

    def decision(self, logits: Tensor) -> str | None:
        return None if logits.isnan().any() else self.classes[int(logits.argmax())]

    def index(self, name: object) -> int:
        if (known := same_among(name, self.classes)) is None:
            raise InputError(
                f"Unknown class {name!r}; the classifier has {format_names(self.classes)}."
            )
        return self.classes.index(known)

    def prepare(self, cohort: Cohort, thorough: bool = False) -> None:
        if not self.is_ours:
            self.classes = spelled_as(self.classes, cohort.classes)
        super().prepare(cohort, thorough)

    def by_predict_proba(self) -> Model | None:
        wrapped = self._wrapped
        if not (wrapped.steps and has_two_kinds_of_score(wrapped.steps[-1])):
            return None
        return Classifier(
            wrapped.probabilities, self.classes, self.inputs.layout, self.inputs.window
        )

    def _reader(self, x: Tensor) -> Callable[[Output], Tensor]:
        if self.is_ours:
            return Reading("logits").logits
        self._reading = self._reading or find_reading(self._wrapped, x.detach(), self.output)
        return self._reading.logits


class Regressor(Model):
    """A model of one number. Its target is a pair: a value, and the tolerance around it."""

    def __init__(
        self, model: Any, layout: str = "frames,regions", window: int | None = None
    ) -> None:
        super().__init__(model, layout, window)
        self.classes = []

    def margin(self, logits: Tensor, target: Tensor) -> Tensor:
        return target[:, 1] - (logits[:, 0] - target[:, 0]).abs()

    def decision(self, logits: Tensor) -> float | None:
        return float(logits[0]) if logits[0].isfinite() else None

    def _reader(self, x: Tensor) -> Callable[[Output], Tensor]:
        return lambda output: output.values
