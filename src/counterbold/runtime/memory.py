"""Fitting work into a device's memory, and measuring how much it needs."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from counterbold.errors import Interrupted, ModelFailure, is_out_of_memory

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def halving_on_oom(
    work: Callable[[Sequence[Item]], list[Outcome]], batch: Sequence[Item]
) -> list[Outcome]:
    """`work` of a batch, or of its halves if memory is short or a model fails on some scan."""
    try:
        return work(batch)
    except (ModelFailure, RuntimeError, MemoryError) as error:
        if len(batch) == 1 and is_out_of_memory(error):
            raise Interrupted(
                "There is not enough memory for a single scan. Use a shorter window, or a device "
                "with more; what was stored is kept."
            ) from None
        if len(batch) == 1 or not (is_out_of_memory(error) or isinstance(error, ModelFailure)):
            raise
    half = len(batch) // 2  # out here, the error no longer holds the failed attempt's tensors
    return halving_on_oom(work, batch[:half]) + halving_on_oom(work, batch[half:])


def stacked(row: Callable[[Item], Tensor], items: Sequence[Item]) -> Tensor:
    """`torch.stack` of each item's row, without holding them all twice."""
    first = row(items[0])
    rows = first.new_empty(len(items), *first.shape)
    for i, item in enumerate(items):
        rows[i] = row(item) if i else first
    return rows


class TensorMemory(TorchDispatchMode):
    """`peak`: the most bytes alive at once in tensors that were made inside the block.

    A process's own peak would count whatever the allocator kept from earlier work.
    """

    def __init__(self) -> None:
        super().__init__()
        self.alive, self.bytes, self.peak = set[int](), 0, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **kwargs or {})
        given = {id(x.untyped_storage()) for x in args if isinstance(x, Tensor)}
        for x in made if isinstance(made, tuple | list) else (made,):
            if isinstance(x, Tensor) and not (
                id(storage := x.untyped_storage()) in given or id(storage) in self.alive
            ):
                self.alive.add(id(storage))
                self.bytes += storage.nbytes()
                weakref.finalize(storage, self._freed, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.bytes)
        return made

    def _freed(self, key: int, size: int) -> None:
        self.alive.discard(key)
        self.bytes -= size
