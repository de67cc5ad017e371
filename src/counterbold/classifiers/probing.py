"""Trying a model before it is used. It is judged by its answers, whatever it is wrapped in."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from counterbold.classifiers.calling import Caller
from counterbold.classifiers.estimators import SCORERS
from counterbold.classifiers.outputs import (
    LEAST_PROBABILITY,
    LEAST_VOTE_SHARE,
    Output,
    Reading,
    form_of,
    label_numbers,
    last_operation_of,
)
from counterbold.classifiers.wrapped import Wrapped
from counterbold.data.scan import Scan
from counterbold.errors import InputError, ModelFailure, format_names

READ_SCANS = 8
TOLERANCE = 0.02  # as a share of how far the outputs for different scans lie apart
MOST_VALUES = 1 << 22  # in a batch of more than two scans


def batch_of(scans: Sequence[Scan], size: int) -> Tensor:
    """Different scans, as long as the shortest. Where there are too few, scrambled ones."""
    size = max(2, min(size, MOST_VALUES // scans[0].size))
    arrays = [scan.array for scan in scans[:size]]
    length = min(map(len, arrays))
    x = torch.from_numpy(np.stack([array[:length] for array in arrays]))
    while len(x) < size:
        x = torch.cat([x, scrambled(x).roll(len(x), -1)])
    return x[:size]


def scrambled(x: Tensor) -> Tensor:
    """Other scans with the same values."""
    return x.flip(-1).roll(1, 1)


def extreme_inputs(x: Tensor) -> list[Tensor]:
    """Batches of noise, of one signal in all regions, and of large values."""
    count = max(2, min(16, MOST_VALUES // x[0].numel()))
    noise = torch.randn(count, *x.shape[1:], generator=torch.Generator().manual_seed(0)).to(x)
    return [noise, noise + 3 * noise[..., :1], 30 * noise]


def find_reading(wrapped: Wrapped, x: Tensor, form: str | None) -> Reading:
    """From a classifier's answers to x and, where those leave doubt, to extreme inputs."""
    classes, last = wrapped.classes(), wrapped.steps[-1] if wrapped.steps else None

    @cache
    def wider() -> Output:
        outputs = [real]
        for extreme in extreme_inputs(x):
            with suppress(ModelFailure), torch.no_grad():
                outputs.append(wrapped(extreme))
        return Output.joined(outputs)

    def last_operation() -> str:
        with suppress(ModelFailure), torch.inference_mode(False), torch.enable_grad():
            return last_operation_of(wrapped(x[:1].clone().requires_grad_()).values)
        return ""

    with torch.no_grad():
        real = wrapped(x[:READ_SCANS])
    is_declared = form is not None or hasattr(last, "decision_function")
    form = form or ("logits" if is_declared else form_of(real, wider, last_operation))
    floor = LEAST_PROBABILITY if last is None else LEAST_VOTE_SHARE
    reading = Reading(form, least_probability=floor)
    if form == "labels" and real.values.shape[1] == 1:
        return replace(reading, labels=_numbers_of_classes(wider().values, classes))
    only_predicts = last is not None and not any(hasattr(last, name) for name in SCORERS)
    if real.values.shape[1] == 1 and only_predicts and form == "logits" and not is_declared:
        raise InputError(_NOT_CLASSES)
    if real.values.shape[1] == 1 and len(classes) > 2:
        raise InputError(
            f"The model must return shape {(len(x), len(classes))} for {format_names(classes)}, or "
            "labels; it returned one number for each scan."
        )
    if real.predicted is not None and real.predicted.shape[1] == 1:
        predicted = wider().predicted
        return replace(
            reading, labels=() if predicted is None else label_numbers(predicted, classes)
        )
    return reading


def _numbers_of_classes(labels: Tensor, classes: list[str]) -> tuple[float, ...]:
    if numbers := label_numbers(labels, classes):
        return numbers
    returned = format_names((f"{value:g}" for value in labels.unique().tolist()), 6)
    raise InputError(
        f"The model returns {returned}, and its classes are {format_names(classes)}. If these are "
        "labels, give them as its classes (--classes); else say what they are: output= "
        "(--model-output)."
    )


def require_independent_answers(caller: Caller, x: Tensor, thorough: bool) -> None:
    """Scans of x must get the same output in another place and among other scans.

    thorough: each of them, and also alone.
    """

    def answers(batch: Tensor) -> Tensor:
        return caller(batch).values.double().cpu()

    expected, agree = _first_answers(caller, x)
    is_even = torch.arange(len(x)) % 2 == 0
    for kept in (is_even, ~is_even) if thorough else (is_even,):
        others = x.where(kept.view(-1, *[1] * (x.ndim - 1)), scrambled(x))
        if not agree(answers(others.flip(0)).flip(0)[kept], expected[kept]):
            raise InputError(_DEPENDS_ON_BATCH if agree(answers(x), expected) else _IS_RANDOM)

    def agree_alone() -> bool:
        return agree(torch.cat([answers(scan) for scan in x.split(1)]), expected)

    if thorough and not agree_alone():
        caller.avoid_lone_scans()  # a `squeeze` inside may take the batch's axis away
        if not agree_alone():
            raise InputError(_DEPENDS_ON_BATCH)


def _first_answers(caller: Caller, x: Tensor) -> tuple[Tensor, Callable[[Tensor, Tensor], bool]]:
    """The outputs, and a test of whether two outputs are the same up to rounding."""
    values = caller(x).values
    dtypes = {values.dtype, *(weight.dtype for weight in caller.parts.weights)}
    rounding = max(2e-4, 4 * max(torch.finfo(dtype).eps for dtype in dtypes))
    values = values.double().cpu()
    finite = values[values.isfinite().all(1)]
    if not len(finite):
        return values, lambda *_: True
    spread = (finite.amax(0) - finite.amin(0)).max()
    tolerance = float(TOLERANCE * spread + rounding * finite.abs().max()) + 1e-6
    return values, lambda a, b: torch.allclose(a, b, 0, tolerance, equal_nan=True)


_NOT_CLASSES = (
    "The model's predictions are neither classes nor probabilities. If it is a regressor, give a "
    "target value and a tolerance (--tolerance; in Python, counterbold.Regressor). If they are "
    "logits, say so with output= (--model-output)."
)
_IS_RANDOM = (
    "The model gives two answers for one scan. Turn its sampling and dropout off (F.dropout "
    "needs training=self.training), and let it keep no state between calls; a traced or exported "
    "model must be made after .eval()."
)
_DEPENDS_ON_BATCH = (
    "The model's answer for a scan depends on the rest of its batch. Look for a scaler or a "
    "softmax over the batch, a recurrent or attention layer without batch_first=True, or "
    "BatchNorm that was traced or exported before .eval()."
)
