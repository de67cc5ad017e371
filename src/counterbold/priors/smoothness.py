"""How smooth maps of voxels are, and the Gaussian kernel that makes noise as smooth."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from nibabel.cifti2 import BrainModelAxis

MOST_MAPS = 48  # to estimate it from
LEAST_SPREAD = 0.01  # of a voxel, in standard units
HIGHEST_CORRELATION = 0.99  # of neighbours, which is a FWHM of 12 voxels
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def _neighbours(maps: Tensor, voxels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """For each axis, yield the values of all pairs of adjacent voxels, as two vectors."""
    elements = torch.full((voxels.amax(0) + 2).tolist(), -1)
    elements[voxels.unbind(1)] = torch.arange(len(voxels))
    for step in torch.eye(3, dtype=torch.long):
        following = elements[(voxels + step).unbind(1)]
        is_pair = following >= 0
        yield maps[:, is_pair].flatten(), maps[:, following[is_pair]].flatten()


def neighbour_correlation(maps: Tensor, voxels: Tensor) -> Tensor:
    """Correlate each voxel with the next along each axis, over maps and voxels, giving (3,).

    maps: (n, elements), centred. voxels: (elements, 3), their places in the grid.
    """
    correlations = [a @ b / (a @ a).sqrt() / (b @ b).sqrt() for a, b in _neighbours(maps, voxels)]
    return torch.stack(correlations).nan_to_num(0)


def _correlation_at_peaks(maps: Tensor, voxels: Tensor) -> Tensor:
    """Regress each voxel's neighbours on its value, weighted by the fourth power of that: (3,).

    For Gaussian noise this is the neighbour correlation. For isolated peaks it is 0.
    """
    slopes = [(a**5 @ b + b**5 @ a) / (a**6 + b**6).sum() for a, b in _neighbours(maps, voxels)]
    return torch.stack(slopes).nan_to_num(0)


def fwhm_of(correlation: Tensor) -> Tensor:
    """Find the FWHM, in voxels, of the kernel that gives white noise this neighbour correlation.

    For a Gaussian kernel, the correlation is exp(−1 / 4σ²).
    """
    return FWHM_PER_SIGMA * (-4 * correlation.clamp(0, HIGHEST_CORRELATION).log()).rsqrt()


@dataclass(frozen=True)
class Smoothness:
    """The spatial smoothness of a cohort's maps."""

    voxels: Tensor  # (elements, 3): their places in the smallest box that holds them
    fwhm: Tensor  # (3,), in voxels

    @classmethod
    def fit(
        cls, residuals: Tensor, class_means: Tensor, space: "BrainModelAxis | None"
    ) -> "Smoothness | None":
        """Estimate it from the maps less their class's mean, which are (scans, elements).

        It is None if the elements are not voxels. It is also None if the classes differ in
        isolated voxels, which a smooth edit would blur. class_means: (classes, elements), centred.
        """
        if space is None or not space.volume_mask.all():
            return None
        voxels = torch.tensor(space.voxel - space.voxel.min(0)).long()
        sample = residuals[:: math.ceil(len(residuals) / MOST_MAPS)]
        sample = sample - sample.mean(1, keepdim=True)
        # Each voxel counts equally, or a few of high variance, as in vessels, would decide it.
        spread = sample.square().mean(0).sqrt().clamp(min=LEAST_SPREAD)
        correlation = neighbour_correlation(sample / spread, voxels)
        if len(class_means) > 1:
            at_peaks = _correlation_at_peaks((class_means / spread).double(), voxels)
            if at_peaks.mean() < correlation.mean() / 2:
                return None
        return cls(voxels, fwhm_of(correlation))

    def smooth(self, z: Tensor, share: float) -> Tensor:
        """Convolve (..., elements) with a Gaussian of this share of the FWHM. It is symmetric."""
        positions = self._positions.to(z.device)
        maps = z.reshape(-1, z.shape[-1])
        boxes = z.new_zeros(len(maps), math.prod(self._shape)).index_copy_(1, positions, maps)
        boxes = boxes.view(len(maps), *self._shape)
        for size, fwhm in zip(self._shape, self.fwhm.tolist(), strict=True):
            boxes = torch.tensordot(boxes, _kernel(size, share * fwhm).to(z), ([1], [0]))
        return boxes.flatten(1).index_select(1, positions).view_as(z)

    @cached_property
    def _shape(self) -> list[int]:
        return (self.voxels.amax(0) + 1).tolist()

    @cached_property
    def _positions(self) -> Tensor:
        """(elements,): their flat positions in the box."""
        x, y, z = self.voxels.unbind(1)
        return (x * self._shape[1] + y) * self._shape[2] + z

    def tensors(self) -> dict[str, Tensor]:
        """Name them as records do."""
        return {"voxels": self.voxels, "fwhm": self.fwhm}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Smoothness | None":
        """Undo `tensors`. Without any, as in format 1, edits are not smoothed."""
        return cls(**tensors) if tensors else None


def _kernel(size: int, fwhm: float) -> Tensor:
    """Make the (size, size) matrix that smooths along one axis. It is cut off at 3σ."""
    sigma = max(fwhm / FWHM_PER_SIGMA, 1e-3)
    distance = (torch.arange(size) - torch.arange(size)[:, None]).abs() / sigma
    weights = (-distance.square() / 2).exp().where(distance < 3, 0)
    return weights / weights.sum(1).max()
