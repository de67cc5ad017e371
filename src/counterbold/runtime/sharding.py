"""A training batch in shares: one for each device, and smaller ones when memory is short.

Every share draws the whole batch and all its noise, and computes its own rows only. The weighted
gradients then sum to those of the whole batch, however it was split.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass
class Shard:
    number: int
    count: int
    batch: int = 0  # rows in all, once the loss has asked for its own

    @property
    def rows(self) -> slice:
        """A share without rows borrows one, at no weight."""
        start, stop = self._bounds
        return slice(start, max(stop, start + 1))

    @property
    def weight(self) -> float:
        """A loss that does not split its batch is computed whole in each share."""
        start, stop = self._bounds
        return (stop - start) / self.batch if self.batch else 1 / self.count

    @property
    def _bounds(self) -> tuple[int, int]:
        return self.number * self.batch // self.count, (self.number + 1) * self.batch // self.count


_SHARE = ContextVar[Shard | None]("share", default=None)


@contextmanager
def sharing(share: Shard) -> Iterator[None]:
    token = _SHARE.set(share)
    try:
        yield
    finally:
        _SHARE.reset(token)


def shard(*batch: Tensor) -> tuple[Tensor, ...]:
    """For a loss that is a mean over rows, once the rows no longer depend on each other."""
    if (share := _SHARE.get()) is None:
        return batch
    share.batch = len(batch[0])
    return tuple(x[share.rows] for x in batch)


def shard_noise(draw: Callable[[int], Tensor], rows: int) -> Tensor:
    """For noise that is drawn after `shard`. draw: of a number of rows."""
    share = _SHARE.get()
    return draw(share.batch)[share.rows] if share and share.batch else draw(rows)


class Dropout(nn.Dropout):
    """A row's mask is the same in any share."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        drop = super().forward
        return x * shard_noise(lambda rows: drop(x.new_ones(rows, *x.shape[1:])), len(x))
