"""The memory that a piece of work needs for its tensors, on any device."""

import weakref
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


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
