"""What a model's output means: logits, probabilities or labels."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.classifiers.classes import as_number, class_key
from counterbold.errors import InputError, format_names

OUTPUT_TYPES = ("logits", "probabilities", "log_probabilities", "labels")
LEAST_PROBABILITY = 1e-30
LEAST_VOTE_SHARE = 1e-6  # an estimator's probabilities are often exactly 0
# Autograd's names for operations.
REARRANGING = (
    "View",
    "UnsafeView",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Select",
    "Cat",
    "ToCopy",
)
LOGARITHMS = ("LogSoftmaxBackward0", "LogSigmoidBackward0")
LINEAR_LAYERS = ("AddmmBackward0", "MmBackward0", "ConvolutionBackward0")


@dataclass(frozen=True)
class Output:
    """What a model returned for a batch. Each tensor is (batch, classes) or (batch, 1)."""

    values: Tensor
    predicted: Tensor | None = None  # an estimator's `predict`, beside its scores

    @classmethod
    def concatenate(cls, outputs: Sequence["Output"], count: int | None = None) -> "Output":
        """Join the outputs of several batches, and keep the first `count` rows."""
        if len(outputs) == 1 and count in (None, len(outputs[0].values)):
            return outputs[0]
        predictions = [output.predicted for output in outputs if output.predicted is not None]
        values = torch.cat([output.values for output in outputs])[:count]
        return cls(values, torch.cat(predictions)[:count] if predictions else None)


def one_hot(labels: Any, classes: Iterable[object]) -> Tensor | None:
    """Encode labels as (batch, classes), or return None unless each equals one class in value."""
    labels = np.asarray(labels)
    keys = [class_key(name) for name in classes]
    if labels.size != len(np.atleast_1d(labels)):
        return None
    rows = [[class_key(label) == key for key in keys] for label in labels.ravel().tolist()]
    return torch.tensor(rows).float() if all(sum(row) == 1 for row in rows) else None


def as_numbers(output: Any, count: int, classes: Sequence[str]) -> Tensor:
    """Convert whatever a model returned for `count` scans to (count, classes) or (count, 1).

    Of several outputs, the one called `logits` is taken, or else the first of the right shape.
    """
    output = getattr(output, "logits", output)
    if isinstance(output, Mapping):
        return _from_mapping(output, count, classes)
    if isinstance(output, tuple | list) and _holds_several(output, count):
        output = _from_sequence(output, count, classes)
    values = output if isinstance(output, Tensor) else _as_tensor(output, classes)
    if not _has_output_shape(values, count, classes):
        expected = (count, len(classes) or 1)
        returned = tuple(values.shape)
        if not classes:
            raise InputError(
                f"A regressor must return shape {expected}; the model returned {returned}. If it "
                "is a classifier, leave out --change and --tolerance (in Python, use Classifier)."
            )
        raise InputError(
            f"The model must return shape {expected} for {format_names(classes)}; it returned "
            f"{returned}."
        )
    return (values if values.is_floating_point() else values.float()).reshape(count, -1)


def _holds_several(output: Sequence[Any], count: int) -> bool:
    """Whether this is several outputs, rather than one list with an item for each scan."""
    if isinstance(output, list) and len(output) == count:
        return any(isinstance(item, Tensor) and item.ndim > 1 for item in output)
    return any(getattr(item, "ndim", 0) for item in output)


def _from_sequence(output: Sequence[Any], count: int, classes: Sequence[str]) -> Any:
    arrays = [item for item in output if getattr(item, "ndim", 0)]
    fitting = [item for item in arrays if _has_output_shape(item, count, classes)]
    first, *others = fitting or arrays[:1]
    wider = [item for item in others if math.prod(item.shape) > math.prod(first.shape)]
    if not wider:
        return first
    if not torch.as_tensor(first).is_floating_point():  # its decisions, before their scores
        return wider[0]
    raise InputError(
        "The model returns one number for each scan and also one for each class; wrap it in a "
        "function that returns the one that decides."
    )


def _has_output_shape(item: Any, count: int, classes: Sequence[str]) -> bool:
    if not hasattr(item, "shape"):
        return False
    sizes = [size for size in item.shape if size != 1]
    widths = (1, len(classes) or 1)
    return any(sizes == [size for size in (count, width) if size != 1] for width in widths)


def _from_mapping(output: Mapping[Any, Any], count: int, classes: Sequence[str]) -> Tensor:
    fitting = [key for key, item in output.items() if _has_output_shape(item, count, classes)]
    if "logits" not in output and len(fitting) != 1:
        raise InputError(
            f"The model returns {format_names(output)}; wrap it in a function that returns its "
            "logits."
        )
    return as_numbers(output["logits" if "logits" in output else fitting[0]], count, classes)


def _as_tensor(output: Any, classes: Sequence[str]) -> Tensor:
    is_array = hasattr(output, "__array__") or isinstance(output, list | tuple | float | int)
    if not is_array:
        raise InputError(
            f"The model must return a tensor, first or as `logits`, not {type(output).__name__}."
        )
    array = np.array(output)
    if array.dtype.kind in "biuf":
        return torch.from_numpy(array if array.dtype.kind == "f" else array.astype(float))
    encoded = one_hot(array, classes)
    if encoded is None:
        raise InputError(
            f"The model returns {format_names(dict.fromkeys(array.ravel().tolist()), 3)}, where "
            f"{format_names(classes) or 'numbers'} are expected; give its classes (--classes) as "
            "it spells them."
        )
    return encoded


@dataclass(frozen=True)
class OutputFormat:
    """How one classifier's outputs become logits. It is decided once, never by the batch."""

    type: str  # one of OUTPUT_TYPES
    labels: tuple[float, ...] = ()  # the number that stands for each class, where it returns one
    least_probability: float = LEAST_PROBABILITY

    def to_logits(self, output: Output) -> Tensor:
        """Convert an output to (batch, classes), with NaN where the model gave no answer."""
        values = output.values.to(torch.promote_types(output.values.dtype, torch.float32))
        if self.type == "labels":
            logits = self._log(self._class_mask(values).to(values))
            return logits.where(~values.isnan().any(1, keepdim=True), math.nan)
        if values.shape[1] > 1:
            logits = self._log(values) if self.type == "probabilities" else values
        elif self.type == "logits":
            logits = as_logits(values)
        else:
            probability = values if self.type == "probabilities" else values.exp()
            logits = as_logits(self._log_odds(probability))
        certain = -math.log(LEAST_PROBABILITY)
        logits = logits.nan_to_num(nan=math.nan, posinf=certain, neginf=-certain)
        if output.predicted is None or (output.predicted.shape[1] == 1 and not self.labels):
            return logits
        return _raise_predicted(logits, self._class_mask(output.predicted).to(logits.device))

    def _log(self, p: Tensor) -> Tensor:
        """Take logarithms, keeping the order of the negative values that a linear model gives."""
        return p.clamp(min=self.least_probability).log() + p.clamp(max=0)

    def _log_odds(self, p: Tensor) -> Tensor:
        if not _are_probabilities(p):
            raise InputError(
                "The model's output was taken for a probability, but left the range from 0 to 1. "
                "Say what it is with output= (--model-output)."
            )
        return self._log(p) - self._log(1 - p)

    def _class_mask(self, values: Tensor) -> Tensor:
        """Mark the class that each row names: (batch, classes)."""
        if values.shape[1] > 1:
            return F.one_hot(values.argmax(1), values.shape[1]).bool()
        if unexpected := _distinct(values) - set(self.labels):
            raise InputError(
                f"The model's output was taken for a label ({format_names(self.labels)}), but it "
                f"returned {format_names(unexpected, 3)}. Give its classes as it numbers them "
                "(--classes), or say what it returns with output= (--model-output)."
            )
        return values == values.new_tensor(self.labels)


def as_logits(scores: Tensor) -> Tensor:
    """Expand (batch, 1) log-odds of the second class to two logits. Wider scores stay as is."""
    return torch.cat([-scores / 2, scores / 2], 1) if scores.shape[1] == 1 else scores


def _raise_predicted(logits: Tensor, predicted: Tensor) -> Tensor:
    """Put the predicted class on top. Tied votes or a tuned threshold can leave it below."""
    rival = logits.masked_fill(predicted, -torch.inf).amax(1, keepdim=True)
    return torch.where(predicted & (logits <= rival + 1e-5), rival + 1e-4, logits)


def _distinct(values: Tensor) -> set[float]:
    return set(values[~values.isnan()].tolist())


def _are_probabilities(values: Tensor) -> bool:
    rounding = max(1e-5, 2 * torch.finfo(values.dtype).eps)
    return not ((values < -rounding) | (values > 1 + rounding)).any()


def _sum_to_whole(values: Tensor) -> bool:
    """Whether no value is negative and every row sums to 1, or every row to 100."""
    rounding = max(1e-5, 2 * torch.finfo(values.dtype).eps)
    totals = values.float().sum(1)
    if (values < -rounding).any() or not totals.isfinite().any():
        return False
    return any(not ((totals / whole - 1).abs() > rounding).any() for whole in (1, 100))


def infer_output_type(
    real: Output, with_extremes: Callable[[], Output], last_operation: Callable[[], str]
) -> str:
    """Decide which of OUTPUT_TYPES a model returns.

    real: its output for real scans.
    with_extremes: gives that and its output for extreme inputs, which drive a logit out of 0 to 1.
    last_operation: gives autograd's name for the model's last operation.
    """
    values = real.values
    if values.shape[1] > 1:
        if _sum_to_whole(values):
            return "probabilities"
        is_bounded = _are_probabilities(values) and _are_probabilities(with_extremes().values)
        return "probabilities" if is_bounded and last_operation() not in LINEAR_LAYERS else "logits"
    if not (values > 0).any() and last_operation() in LOGARITHMS:
        return "log_probabilities"
    if not (_are_probabilities(values) or _are_integers(values)):
        return "logits"
    values = with_extremes().values
    if _are_integers(values):
        return "labels"
    return "probabilities" if _are_probabilities(values) else "logits"


def _are_integers(values: Tensor) -> bool:
    return all(value.is_integer() for value in _distinct(values))


def label_numbers(labels: Tensor, classes: Sequence[str]) -> tuple[float, ...]:
    """Find the number that stands for each class in `labels`, which is (batch, 1).

    It tries the classes' names, their positions and ±1, and returns () if none of those fits.
    """
    names = tuple(number for name in classes if (number := as_number(name)) is not None)
    positions = tuple(float(i) for i in range(len(classes)))
    for numbers in (names, positions, (-1.0, 1.0)):
        if len(numbers) == len(classes) and _distinct(labels) <= set(numbers):
            return numbers
    return ()


def last_operation_of(values: Tensor) -> str:
    """Name the last operation that did more than rearrange; empty if autograd has no record."""
    node: Any = values.grad_fn
    while node is not None and node.name().startswith(REARRANGING):
        node = node.next_functions[0][0]
    return "" if node is None else node.name()
