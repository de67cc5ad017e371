"""Calling a user's model as its owner does: on its device, in its dtype and batch size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from counterbold.classifiers.estimators import is_estimator
from counterbold.classifiers.outputs import Output
from counterbold.classifiers.parts import Parts
from counterbold.errors import InputError, ModelFailure, is_out_of_memory

BATCH_SIZES = (*range(1, 33), 40, 48, 50, 64, 100, 128)  # to try, should a model take only one
MOST_VALUES = 1 << 25  # in a batch of more than two that is only tried
CPU = torch.device("cpu")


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


@dataclass(frozen=True)
class Convention:
    """How a model takes its input."""

    device: torch.device = CPU
    dtype: torch.dtype = torch.float32
    takes_numpy: bool = False
    smallest_batch: int = 1
    is_batch_fixed: bool = False  # at the smallest

    def converted(self, x: Tensor) -> Any:
        """A copy, in case the model works in place."""
        copy = x.to(self.device, self.dtype, copy=True, memory_format=torch.contiguous_format)
        return copy.detach().numpy() if self.takes_numpy else copy

    def batches(self, x: Tensor) -> list[Tensor]:
        """The last is filled up with copies of its last scan."""
        *whole, last = x.split(self.smallest_batch) if self.is_batch_fixed else [x]
        lacking = self.smallest_batch - len(last)
        if lacking > 0:
            last = torch.cat([last, last[-1:].expand(lacking, *last.shape[1:])])
        return [*whole, last]


def _conventions(model: object, weights: list[Tensor]) -> list[Convention]:
    """The likeliest first. A function around a network may convert the input itself."""
    arrays = [Convention(CPU, dtype, True) for dtype in (torch.float64, torch.float32)]
    if is_estimator(model):
        return [*arrays, Convention()]
    devices = [*(weight.device for weight in weights), CPU]
    dtypes = [torch.float32, *(weight.dtype for weight in weights), torch.float64]
    if isinstance(model, nn.Module) and weights:
        dtypes.insert(0, weights[0].dtype)
    if not weights and torch.cuda.is_available():  # traced code holds its weights as constants
        devices.append(torch.device("cuda"))
    tensors = [
        Convention(device, dtype)
        for device in dict.fromkeys(devices)
        for dtype in dict.fromkeys(dtypes)
    ]
    return tensors + arrays


class Caller:
    """Finds the model's convention by trying, on the first scans that it is given.

    ask: from the converted input to the model's output.
    """

    def __init__(self, model: object, ask: Callable[[Any], Output], least_batch: int = 1) -> None:
        self.model, self.ask, self.least_batch = model, ask, least_batch
        self.parts = Parts.of(model)
        self._convention: Convention | None = None
        self._considered: list[Convention] = []

    def __call__(self, x: Tensor) -> Output:
        convention = self.convention_for(x)
        outputs = [self._call(convention, batch) for batch in convention.batches(x)]
        return Output.joined(outputs, len(x))

    def convention_for(self, x: Tensor) -> Convention:
        if self._convention is None:
            self._convention = self._discover(x.detach())
            self._considered = _conventions(self.model, self.parts.weights)
        return self._convention

    def look_again(self) -> None:
        """The model may have been moved, converted or refitted since its last use."""
        called_before, self.parts = self.parts, Parts.of(self.model)
        self.parts.modules |= called_before.modules
        self.parts.writes_buffers = called_before.writes_buffers
        if _conventions(self.model, self.parts.weights) != self._considered:
            self._convention = None

    def avoid_lone_scans(self) -> None:
        self.least_batch, self._convention = 2, None

    def _call(self, convention: Convention, x: Tensor, watch: bool = False) -> Output:
        with failures(), self.parts.untouched(watch):
            return self.ask(convention.converted(x))

    def _discover(self, x: Tensor) -> Convention:
        errors = []
        for size in BATCH_SIZES[self.least_batch - 1 :]:
            if size > 2 and size * x[0].numel() > MOST_VALUES:
                break
            tried: list[Convention] = []
            # A failed call may have shown further modules, and with them a device or a dtype.
            while convention := self._next_convention(tried):
                tried.append(convention)
                try:
                    self._try(convention, x, size)
                except InputError as error:
                    errors.append(error)
                    continue
                fixed = not self._takes(convention, x, size + 1)
                return replace(convention, smallest_batch=size, is_batch_fixed=fixed)
        # If the model ever answered, the fault lies in its output.
        raise next((e for e in errors if not isinstance(e, ModelFailure)), errors[0])

    def _next_convention(self, tried: list[Convention]) -> Convention | None:
        conventions = _conventions(self.model, self.parts.weights)
        return next((convention for convention in conventions if convention not in tried), None)

    def _try(self, convention: Convention, x: Tensor, size: int) -> None:
        with torch.no_grad():
            self._call(convention, x[torch.arange(size) % len(x)], watch=True)

    def _takes(self, convention: Convention, x: Tensor, size: int) -> bool:
        try:
            self._try(convention, x, size)
        except (InputError, RuntimeError, MemoryError) as error:
            return is_out_of_memory(error)  # which halving a batch deals with
        return True
