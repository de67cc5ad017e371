"""Splitting a training batch into shards: one for each device, and more when memory is short.

Every shard draws the whole batch and all its noise, but computes only its own rows. The weighted
gradients then sum to those of the whole batch, however it was split.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass
class Shard:
    """Part `number` of a batch that is split into `count` parts."""

    number: int
    count: int
    batch: int = 0  # the whole batch's rows; 0 until the loss has called `shard`

    @property
    def rows(self) -> slice:
        """This shard's rows of the batch. One that would be empty borrows a row, at weight 0."""
        start, stop = self._bounds
        return slice(start, max(stop, start + 1))

    @property
    def weight(self) -> float:
        """This shard's weight in the loss. A loss that never calls `shard` is repeated in each."""
        start, stop = self._bounds
        return (stop - start) / self.batch if self.batch else 1 / self.count

    @property
    def _bounds(self) -> tuple[int, int]:
        return self.number * self.batch // self.count, (self.number + 1) * self.batch // self.count


_CURRENT_SHARD = ContextVar[Shard | None]("shard", default=None)


@contextmanager
def using_shard(current: Shard) -> Iterator[None]:
    """Make `shard` and `shard_noise` select this shard's rows inside the block."""
    token = _CURRENT_SHARD.set(current)
    try:
        yield
    finally:
        _CURRENT_SHARD.reset(token)


def shard(*batch: Tensor) -> tuple[Tensor, ...]:
    """Return the current shard's rows of each tensor (batch, ...); outside training, all rows.

    A loss that is a mean over rows calls this once its rows no longer depend on each other.
    """
    current = _CURRENT_SHARD.get()
    if current is None:
        return batch
    current.batch = len(batch[0])
    return tuple(x[current.rows] for x in batch)


def shard_noise(draw: Callable[[int], Tensor], rows: int) -> Tensor:
    """Draw noise for a batch that `shard` has split, so that the split does not change it.

    draw: returns noise for a given number of rows. rows: how many the caller holds.
    """
    current = _CURRENT_SHARD.get()
    if current is None or not current.batch:
        return draw(rows)
    return draw(current.batch)[current.rows]


class Dropout(nn.Dropout):
    """Dropout whose mask for a row does not depend on how the batch is split."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        drop = super().forward
        return x * shard_noise(lambda rows: drop(x.new_ones(rows, *x.shape[1:])), len(x))
