"""A scikit-learn pipeline written again in PyTorch, for its gradient.

Each step is kept only if it reproduces the pipeline's own on real scans. Decisions always come from
the pipeline itself.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from counterbold.classifiers.estimators import SCORERS, as_input
from counterbold.classifiers.outputs import as_logits
from counterbold.classifiers.translation import predictors, transformers
from counterbold.classifiers.translation.connectivity import Function

TOLERANCE = 1e-3  # of the largest output; an estimator fitted in float32 rounds its weights


@dataclass(frozen=True)
class Translation:
    transformers: list[Function]  # of the first steps, as far as they could be translated
    remaining: list[Any]  # the estimator's own steps after those
    predictor: Function | None = None  # of the last, if that one alone remains

    def features(self, x: Tensor) -> Tensor:
        x = x.cpu().double()
        for transform in self.transformers:
            x = transform(x)
        return x


def translate(steps: Sequence[Any], x: Tensor, is_classifier: bool) -> Translation:
    """x: a few scans to check each step on."""
    x, functions = x.detach().cpu().double(), list[Function]()
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        for place, step in enumerate(steps[:-1]):
            function = _checked(transformers.candidates(step, x.shape), x, _transform(step))
            if function is None:
                return Translation(functions, list(steps[place:]))
            functions.append(function)
            x = function(x)
        agrees = _scoring(steps[-1], is_classifier)
        return Translation(
            functions, [steps[-1]], _checked(predictors.candidates(steps[-1]), x, agrees)
        )


Check = Callable[[Tensor], Callable[[Tensor], bool]]  # from an input to a test of an output


def _checked(candidates: Iterable[Function], x: Tensor, check: Check) -> Function | None:
    """The first that passes. A step that is not what its name suggests may fail in any way."""
    with suppress(Exception):
        passes = check(x)
        return next((function for function in candidates if passes(function(x))), None)
    return None


def _is_close(ours: Tensor, theirs: Tensor) -> bool:
    """A missing region may make a step's output NaN, which a later one fills in."""
    if ours.shape != theirs.shape or not (finite := theirs.isfinite()).any():
        return False
    return bool((ours - theirs)[finite].abs().max() <= TOLERANCE * theirs[finite].abs().max())


def _transform(step: Any) -> Check:
    def check(x: Tensor) -> Callable[[Tensor], bool]:
        expected = transformers.tensor(step.transform(as_input([step], x.numpy().copy())))
        return lambda ours: _is_close(ours, expected)

    return check


def _scoring(estimator: Any, is_classifier: bool) -> Check:
    method = next(n for n in (*SCORERS * is_classifier, "predict") if hasattr(estimator, n))

    def check(x: Tensor) -> Callable[[Tensor], bool]:
        scores = getattr(estimator, method)(as_input([estimator], x.numpy().copy()))
        expected = transformers.tensor(scores).reshape(len(x), -1)
        if method != "predict_proba":
            return lambda ours: _is_close(ours, expected)
        return lambda ours: _is_close(as_logits(ours).softmax(1), expected)

    return check
