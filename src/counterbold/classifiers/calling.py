"""Calling a user's model as its owner does: on its device, in its dtype and batch size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from counterbold.classifiers.components import Components
from counterbold.classifiers.estimators import is_estimator
from counterbold.classifiers.outputs import Output
from counterbold.errors import InputError, ModelFailure, is_out_of_memory

BATCH_SIZES = (*range(1, 33), 40, 48, 50, 64, 100, 128)  # tried in turn, for a fixed size
MOST_VALUES = 1 << 25  # in a trial batch of more than two scans
CPU = torch.device("cpu")


@contextmanager
def as_model_failure() -> Iterator[None]:
    """Turn whatever a model raises into a ModelFailure, except our errors and lack of memory."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        said = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise ModelFailure(f"The model failed. It said: {said}", said) from error


@dataclass(frozen=True)
class Arguments:
    """A batch in the model's form, with the covariates of each row if the model takes any."""

    x: Tensor
    covariates: Tensor | None = None  # (batch, k)

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> "Arguments":
        return Arguments(self.x[rows], None if self.covariates is None else self.covariates[rows])

    def split(self, size: int) -> list["Arguments"]:
        """Cut it into batches of `size` rows, of which the last may be shorter."""
        return [self[start : start + size] for start in range(0, len(self), size)]

    def repeated_to(self, size: int) -> "Arguments":
        """Take its rows in turn until there are `size` of them."""
        return self[torch.arange(size) % len(self)]


@dataclass(frozen=True)
class CallingConvention:
    """The device, dtype, array type and batch size in which a model takes its input."""

    device: torch.device = CPU
    dtype: torch.dtype = torch.float32
    takes_numpy: bool = False
    smallest_batch: int = 1
    is_batch_fixed: bool = False  # whether it takes `smallest_batch` scans and no more

    def convert(self, x: Tensor) -> Any:
        """Copy a batch into this convention. It is always a copy, as a model may work in place."""
        copy = x.to(self.device, self.dtype, copy=True, memory_format=torch.contiguous_format)
        return copy.detach().numpy() if self.takes_numpy else copy

    def batches(self, batch: Arguments) -> list[Arguments]:
        """Split a batch into those that the model takes, padding the last with its last scan."""
        *whole, last = batch.split(self.smallest_batch) if self.is_batch_fixed else [batch]
        if len(last) < self.smallest_batch:
            last = last[torch.arange(self.smallest_batch).clamp(max=len(last) - 1)]
        return [*whole, last]


def _candidate_conventions(model: object, weights: list[Tensor]) -> list[CallingConvention]:
    """List conventions to try, the likeliest first. A function may convert its input itself."""
    arrays = [
        CallingConvention(CPU, dtype, takes_numpy=True) for dtype in (torch.float64, torch.float32)
    ]
    if is_estimator(model):
        return [*arrays, CallingConvention()]
    devices = [*(weight.device for weight in weights), CPU]
    dtypes = [torch.float32, *(weight.dtype for weight in weights), torch.float64]
    if isinstance(model, nn.Module) and weights:
        dtypes.insert(0, weights[0].dtype)
    if not weights and torch.cuda.is_available():  # traced code holds its weights as constants
        devices.append(torch.device("cuda"))
    tensors = [
        CallingConvention(device, dtype)
        for device in dict.fromkeys(devices)
        for dtype in dict.fromkeys(dtypes)
    ]
    return tensors + arrays


class Caller:
    """Calls a model in its convention, which is found by trying on the first batch.

    run: the function from a converted batch, and any covariates, to the model's output.
    """

    def __init__(self, model: object, run: Callable[..., Output], min_batch: int = 1) -> None:
        self.model = model
        self.run = run
        self.min_batch = min_batch
        self.components = Components.of(model)
        self._convention: CallingConvention | None = None
        self._candidates: list[CallingConvention] = []

    def __call__(self, batch: Arguments) -> Output:
        convention = self.convention_for(batch)
        outputs = [self._call(convention, part) for part in convention.batches(batch)]
        return Output.concatenate(outputs, len(batch))

    def convention_for(self, batch: Arguments) -> CallingConvention:
        """Return the model's convention, finding it with this batch if it is not known yet."""
        if self._convention is None:
            self._convention = self._discover(replace(batch, x=batch.x.detach()))
            self._candidates = _candidate_conventions(self.model, self.components.weights)
        return self._convention

    def refresh(self) -> None:
        """Inspect the model again, in case it was moved, converted or refitted since last used."""
        previous = self.components
        self.components = Components.of(self.model)
        self.components.modules |= previous.modules
        self.components.writes_buffers = previous.writes_buffers
        if _candidate_conventions(self.model, self.components.weights) != self._candidates:
            self._convention = None

    def avoid_lone_scans(self) -> None:
        """From now on, pad a batch of one scan to two."""
        self.min_batch = 2
        self._convention = None

    def _call(self, convention: CallingConvention, batch: Arguments, watch: bool = False) -> Output:
        with as_model_failure(), self.components.keep_unchanged(watch):
            tensors = [batch.x] if batch.covariates is None else [batch.x, batch.covariates]
            return self.run(*map(convention.convert, tensors))

    def _discover(self, batch: Arguments) -> CallingConvention:
        errors = []
        for size in BATCH_SIZES[self.min_batch - 1 :]:
            if size > 2 and size * batch.x[0].numel() > MOST_VALUES:
                break
            tried: list[CallingConvention] = []
            # A failed call may have shown further modules, and with them a device or a dtype.
            while convention := self._next_convention(tried):
                tried.append(convention)
                try:
                    self._try(convention, batch, size)
                except InputError as error:
                    errors.append(error)
                    continue
                is_fixed = not self._accepts(convention, batch, size + 1)
                return replace(convention, smallest_batch=size, is_batch_fixed=is_fixed)
        # If the model ever answered, the fault lies in its output.
        raise next((error for error in errors if not isinstance(error, ModelFailure)), errors[0])

    def _next_convention(self, tried: list[CallingConvention]) -> CallingConvention | None:
        conventions = _candidate_conventions(self.model, self.components.weights)
        return next((convention for convention in conventions if convention not in tried), None)

    def _try(self, convention: CallingConvention, batch: Arguments, size: int) -> None:
        with torch.no_grad():
            self._call(convention, batch.repeated_to(size), watch=True)

    def _accepts(self, convention: CallingConvention, batch: Arguments, size: int) -> bool:
        try:
            self._try(convention, batch, size)
        except (InputError, RuntimeError, MemoryError) as error:
            return is_out_of_memory(error)  # which halving a batch deals with
        return True
