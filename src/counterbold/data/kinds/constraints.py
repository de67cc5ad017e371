"""What an edit must keep. Every tensor here is encoded: (batch, frames, elements)."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class Constraint:
    """The entries that are not free keep their original values."""

    def __init__(self, original: Tensor, free: Tensor) -> None:
        self.original = original
        self.free = free

    def __getitem__(self, rows: Tensor | slice) -> Constraint:
        return type(self)(self.original[rows], self.free[rows])

    def project(self, z: Tensor) -> Tensor:
        """Move z to a nearby point that obeys the constraint."""
        return z.where(self.free, self.original)

    def tangent(self, direction: Tensor, z: Tensor) -> Tensor:
        """Keep the part of a direction at z that `project` leaves, to first order."""
        return direction * self.free

    def is_rigid(self) -> bool:
        """Whether the other entries all but determine the free ones, in every scan."""
        return False


class SameMoments(Constraint):
    """Each region's free entries also keep their mean and standard deviation.

    A z-scored region is then z-scored again, with its other entries untouched.
    """

    def __init__(self, original: Tensor, free: Tensor) -> None:
        super().__init__(original, free)
        # Most edits may change everything, and then need no mask.
        self.mask = None if free.all() else free.to(original.dtype)
        self.count = free.shape[1] if self.mask is None else free.sum(1, True).clamp(min=1)
        self.mean, centred = self._centred(original)
        self.power = _power(centred)

    def project(self, z: Tensor) -> Tensor:
        _, centred = self._centred(z)
        matched = self.mean.addcmul(centred, self.power.sqrt() / _power(centred).sqrt())
        return matched if self.mask is None else super().project(matched)

    def tangent(self, direction: Tensor, z: Tensor) -> Tensor:
        _, direction = self._centred(direction)
        _, z = self._centred(z)
        return direction.addcmul_(z, (direction * z).sum(1, keepdim=True) / -_power(z))

    def _centred(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Split z into the mean of its free entries and the rest, which is zero elsewhere."""
        mean = self._masked(z).sum(1, keepdim=True) / self.count
        return mean, self._masked(z - mean)

    def _masked(self, z: Tensor) -> Tensor:
        return z if self.mask is None else z * self.mask


def _power(centred: Tensor) -> Tensor:
    return centred.square().sum(1, keepdim=True).clamp(min=1e-24)
