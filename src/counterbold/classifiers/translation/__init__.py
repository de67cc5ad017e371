"""Translating a scikit-learn pipeline into PyTorch, to get its gradient.

Each step is kept only if it reproduces the pipeline's own on real scans. Decisions always come from
the pipeline itself.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.estimators import SCORING_METHODS, with_column_names
from counterbold.classifiers.outputs import as_logits
from counterbold.classifiers.translation import predictors, transformers
from counterbold.classifiers.translation.connectivity import Function

TOLERANCE = 1e-3  # of the largest output; an estimator fitted in float32 rounds its weights


@dataclass(frozen=True)
class Translation:
    """A pipeline's first steps in PyTorch, and the steps that could not be translated."""

    transformers: list[Function]  # of the first steps, as far as they could be translated
    remaining: list[Any]  # the estimator's own steps after those
    predictor: Function | None = None  # of the last, if that one alone remains

    def features(self, x: Tensor) -> Tensor:
        """Apply the translated transformers to a batch, in float64 on the CPU."""
        x = x.cpu().double()
        for transform in self.transformers:
            x = transform(x)
        return x


def translate(steps: Sequence[Any], x: Tensor, is_classifier: bool) -> Translation:
    """Translate steps in turn, until one cannot be reproduced on x, a batch of a few scans."""
    x = x.detach().cpu().double()
    functions: list[Function] = []
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for position, step in enumerate(steps[:-1]):
            function = _first_passing(
                transformers.candidates(step, x.shape), x, _transform_check(step)
            )
            if function is None:
                return Translation(functions, list(steps[position:]))
            functions.append(function)
            x = function(x)
        check = _scoring_check(steps[-1], is_classifier)
        predictor = _first_passing(predictors.candidates(steps[-1]), x, check)
        return Translation(functions, [steps[-1]], predictor)


Check = Callable[[Tensor], Callable[[Tensor], bool]]  # from an input to a test of an output


def _first_passing(candidates: Iterable[Function], x: Tensor, check: Check) -> Function | None:
    """Return the first candidate that passes. One that was guessed wrongly may raise anything."""
    with suppress(Exception):
        passes = check(x)
        return next((function for function in candidates if passes(function(x))), None)
    return None


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    """Compare the finite entries. A missing region may give NaN, which a later step fills in."""
    finite = expected.isfinite()
    if actual.shape != expected.shape or not finite.any():
        return False
    return bool((actual - expected)[finite].abs().max() <= TOLERANCE * expected[finite].abs().max())


def _transform_check(step: Any) -> Check:
    def check(x: Tensor) -> Callable[[Tensor], bool]:
        expected = transformers.tensor(step.transform(with_column_names([step], x.numpy().copy())))
        return lambda actual: _is_close(actual, expected)

    return check


def _scoring_check(estimator: Any, is_classifier: bool) -> Check:
    methods = [*SCORING_METHODS, "predict"] if is_classifier else ["predict"]
    method = next(name for name in methods if hasattr(estimator, name))

    def check(x: Tensor) -> Callable[[Tensor], bool]:
        scores = getattr(estimator, method)(with_column_names([estimator], x.numpy().copy()))
        expected = transformers.tensor(scores).reshape(len(x), -1)
        if method != "predict_proba":
            return lambda actual: _is_close(actual, expected)
        return lambda actual: _is_close(as_logits(actual).softmax(1), expected)

    return check
