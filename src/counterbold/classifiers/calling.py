"""Calling a user's model as it is, whatever it takes and returns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from counterbold.errors import InputError, ModelFailure, is_out_of_memory

TINY = 1e-30


def is_estimator(model: object) -> bool:
    """Whether it has scikit-learn's interface."""
    names = ("predict", "predict_proba", "decision_function")
    return not isinstance(model, nn.Module) and any(hasattr(model, name) for name in names)


@contextmanager
def failures() -> Iterator[None]:
    """Tell whatever a model raises from our own errors, and from a lack of memory."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        said = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise ModelFailure(f"The model failed. It said: {said}", said) from error


def call_estimator(model: Any, x: Tensor, classes: int) -> Tensor:
    """A regressor's predictions, or a classifier's scores with its own prediction on top.

    The two can disagree: in tied votes, or under a tuned threshold.
    """
    if len(x) == 1:  # nilearn's tangent embedding refuses a lone scan
        return call_estimator(model, torch.cat([x, x]), classes)[:1]
    scans = x.detach().cpu().double().numpy().copy()
    if len(getattr(model, "steps", ())) > 1:  # a pipeline's features are computed once
        model, scans = model[-1], model[:-1].transform(scans)
    if not classes:
        return torch.tensor(np.asarray(model.predict(scans)), dtype=torch.float64)
    scores = _scores(model, scans, classes)
    if scores is not None and not hasattr(model, "predict"):
        return scores
    known = np.asarray(getattr(model, "classes_", range(classes)))
    predicted = torch.tensor(np.asarray(model.predict(scans)).reshape(-1, 1) == known)
    if scores is None and not predicted.any(1).all():
        raise InputError(
            "The model's predictions are not classes. If it is a regressor, give a target value "
            "and a tolerance (--tolerance; in Python, counterbold.Regressor)."
        )
    if scores is None:
        return predicted.double()
    if scores.shape != predicted.shape:
        return scores
    rival = scores.masked_fill(predicted, -torch.inf).amax(1, keepdim=True)
    return torch.where(predicted & (scores <= rival + 1e-5), rival + 1e-4, scores)


def _scores(model: Any, scans: np.ndarray, classes: int) -> Tensor | None:
    if hasattr(model, "decision_function"):
        if getattr(model, "decision_function_shape", "ovr") == "ovo" and classes > 2:
            raise InputError("Set the classifier's decision_function_shape to 'ovr'.")
        scores = torch.tensor(np.asarray(model.decision_function(scans))).squeeze(-1)
        return as_logits(scores.view(-1, 1), False) if scores.ndim < 2 else scores
    if hasattr(model, "predict_proba"):
        return torch.tensor(np.asarray(model.predict_proba(scans))).clamp(min=1e-6).log()
    return None


def call_module(model: Any, x: Tensor) -> Tensor:
    """On the model's device and in its dtype. Of several outputs, the first or "logits"."""
    weights = (
        chain(model.parameters(), model.buffers()) if isinstance(model, nn.Module) else iter(())
    )
    like = next((weight for weight in weights if weight.is_floating_point()), torch.empty(0))
    # A copy, in case the model works in place.
    given = x.to(like.device, like.dtype, copy=True, memory_format=torch.contiguous_format)
    with _evaluating(model):
        output = model(given)
    output = (
        output.get("logits", output)
        if isinstance(output, Mapping)
        else getattr(output, "logits", output)
    )
    output = (
        output[0] if isinstance(output, tuple | list) and isinstance(output[0], Tensor) else output
    )
    if not isinstance(output, Tensor | np.ndarray):
        raise InputError(
            f"The model must return a tensor, first or as `logits`, not {type(output).__name__}."
        )
    return torch.as_tensor(output)


@contextmanager
def _evaluating(model: object) -> Iterator[None]:
    """Evaluation mode for the call; each submodule gets its own mode back."""
    modules = list(model.modules()) if isinstance(model, nn.Module) else []
    training = [module for module in modules if module.training]
    cudnn = torch.backends.cudnn.enabled
    try:
        for module in training:
            module.training = False
        if cudnn and any(isinstance(module, nn.RNNBase) for module in modules):
            torch.backends.cudnn.enabled = (
                False  # its recurrent layers give gradients only in training
            )
        yield
    finally:
        torch.backends.cudnn.enabled = cudnn
        for module in training:
            module.training = True


def as_logits(output: Tensor, one_probability: bool) -> Tensor:
    """(batch, classes) from logits or probabilities, of every class or of the second of two."""
    rounding = max(1e-5, 2 * torch.finfo(output.dtype).eps)
    output = output.to(torch.promote_types(output.dtype, torch.float32))
    if output.shape[1] == 1:
        if one_probability:
            output = output.clamp(min=TINY).log() - (1 - output).clamp(min=TINY).log()
        return torch.cat([-output / 2, output / 2], 1)
    are_probabilities = (output >= 0).all(1) & ((output.sum(1) - 1).abs() < rounding)
    return torch.where(are_probabilities[:, None], output.clamp(min=TINY).log(), output)
