"""Fitting work into a device's memory, and measuring how much it needs."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode

from counterbold.errors import Interrupted, ModelFailure, is_out_of_memory
from counterbold.runtime.fallback import with_fallback

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

BLOCK_VALUES, FEWEST_COLUMNS = 1 << 19, 2048  # in a block of a table's columns


def halving_on_oom(
    work: Callable[[Sequence[Item]], list[Outcome]], batch: Sequence[Item]
) -> list[Outcome]:
    """Return `work(batch)`, halving the batch whenever memory runs out or the model fails.

    Halving after a model's failure finds the one scan that it fails on.
    """
    try:
        return work(batch)
    except (ModelFailure, RuntimeError, MemoryError) as error:
        if len(batch) == 1 and is_out_of_memory(error):
            raise Interrupted(
                "There is not enough memory for a single scan. Use a shorter window, or a device "
                "with more; what was stored is kept."
            ) from None
        halving_may_help = is_out_of_memory(error) or isinstance(error, ModelFailure)
        if len(batch) == 1 or not halving_may_help:
            raise
    half = len(batch) // 2  # out here, the error no longer holds the failed attempt's tensors
    return halving_on_oom(work, batch[:half]) + halving_on_oom(work, batch[half:])


def stack_rows(row: Callable[[Item], Tensor], items: Sequence[Item]) -> Tensor:
    """Stack `row(item)` for all items, without holding the rows twice as `torch.stack` does."""
    first = row(items[0])
    rows = first.new_empty(len(items), *first.shape)
    rows[0] = first
    for i in range(1, len(items)):
        rows[i] = row(items[i])
    return rows


def column_blocks(x: Tensor) -> list[slice]:
    """Divide the columns of a table, so that work on each block needs little memory."""
    width = max(FEWEST_COLUMNS, BLOCK_VALUES // len(x))
    return [slice(start, start + width) for start in range(0, x.shape[1], width)]


def column_lengths(x: Tensor) -> Tensor:
    """Do as `x.norm(dim=0)` does, which on a CPU is several times slower."""
    return torch.cat([x[:, columns].square().sum(0) for columns in column_blocks(x)]).sqrt()


class TensorMemory:
    """A context manager whose `peak` is the most bytes alive at once in tensors made inside it.

    The process's own peak would also count what the allocator kept from earlier work.
    """

    def __init__(self) -> None:
        self.peak = 0
        self._bytes = 0
        self._alive: set[int] = set()  # the ids of storages
        self._watching = ExitStack()

    def __enter__(self) -> "TensorMemory":
        with_fallback(
            lambda: self._watching.enter_context(_watch_operators(self._call)),
            lambda: self._watching.enter_context(_WatchFunctions(self._call)),
        )
        return self

    def __exit__(self, *error: Any) -> None:
        self._watching.__exit__(*error)

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Call a torch function, and count the storages that are new in its result."""
        result = function(*args, **kwargs or {})
        outputs = result if isinstance(result, tuple | list) else [result]
        input_ids = {id(storage) for storage in _storages(args)}
        for storage in _storages(outputs):
            if id(storage) not in input_ids and id(storage) not in self._alive:
                self._alive.add(id(storage))
                self._bytes += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._bytes)
        return result

    def _release(self, storage_id: int, size: int) -> None:
        self._alive.discard(storage_id)
        self._bytes -= size


def _storages(values: Sequence[object]) -> list[UntypedStorage]:
    storages = []
    for value in values:
        if isinstance(value, Tensor):
            with suppress(RuntimeError):  # a sparse tensor, or one inside torch.func, has none
                storages.append(value.untyped_storage())
    return storages


def _watch_operators(call: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Send every operator through `call`, even in a backward pass. This API is private."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class WatchOperators(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return call(func, args, kwargs)

    return WatchOperators()


class _WatchFunctions(TorchFunctionMode):
    """The public fallback. It sees only calls made from Python, so the peak comes out lower."""

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self.call = call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.call(func, args, kwargs)
