"""Passing maps through the nilearn masker of a decoder or a pipeline, with a gradient.

A masker standardizes across whatever images it is given. Here the scaling is frozen at that of a
cohort's real scans, as if its owner gave it those, so that no answer depends on a batch or an edit.
"""

import copy
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from counterbold.data.brain.anatomy import OUTSIDE_MASK
from counterbold.data.brain.spaces import Grid, apply_affine, is_same_grid
from counterbold.data.cohort import Cohort
from counterbold.data.scan import Scan
from counterbold.errors import InputError

ENOUGH_SCANS = 16  # for a cohort to get a scaling of its own
FEWEST_SCANS = 4  # to take a scaling from, if the training scans' is not known
CHECKED_SCANS = 4
MOST_LEFT_OUT = 0.005  # of a smoothing kernel
ACROSS_SCANS = ("detrend", "low_pass", "high_pass", "runs", "high_variance_confounds")
VOXEL_MASKERS = ("NiftiMasker", "MultiNiftiMasker", "SurfaceMasker")


def split_masker(steps: list[Any]) -> tuple[Any | None, list[Any]]:
    """Separate a model's masker, or None, from the steps that take the masker's output."""
    first = steps[0]
    if hasattr(first, "masker_"):
        return first.masker_, steps
    if type(first).__name__ in VOXEL_MASKERS:
        return first, steps[1:]
    if type(first).__name__.endswith("Masker") and steps[1:]:
        raise InputError(
            f"The model begins with a {type(first).__name__}. Extract the scans with that masker, "
            "load them with standardize=False (--no-standardize), and give the pipeline's other "
            "steps: pipeline[1:]."
        )
    return None, steps


class _Smoothing(torch.autograd.Function):
    """Smooths (batch, x, y, z). With mirrored edges it is symmetric, and so its own adjoint."""

    @staticmethod
    def forward(context: Any, volumes: Tensor, masker: Any) -> Tensor:
        from nibabel import Nifti1Image
        from nilearn.image import smooth_img

        context.masker = masker
        image = Nifti1Image(volumes.detach().movedim(0, 3).numpy(), masker.mask_img_.affine)
        smoothed = smooth_img(image, masker.smoothing_fwhm)
        return torch.from_numpy(np.asarray(smoothed.dataobj)).movedim(3, 0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Smoothing.apply(gradient, context.masker), None


def _empty() -> Tensor:
    return torch.zeros(0).long()


@dataclass(frozen=True)
class Masking:
    """What a masker does to a cohort's maps, with its scaling fixed.

    It resamples, smooths, masks and scales. Voxels that the cohort lacks are zero.
    """

    voxels: Tensor  # (elements,): their flat places in the maps' grid; empty if already masked
    mean: Tensor  # of the masker's output, before scaling
    scale: Tensor
    shape: Tensor = field(default_factory=_empty)  # of the maps' grid; empty if it is the mask's
    affine: Tensor = field(default_factory=_empty)  # likewise

    @classmethod
    def fit(cls, masker: Any, cohort: Cohort) -> "Masking":
        """Take the scaling from a cohort, refusing a masker that cannot be reproduced."""
        cohort.require_kind("map", "A model with a nilearn masker")
        identity = cls(_empty(), torch.zeros(()), torch.ones(()))
        if cohort.space is None and _looks_transformed(masker, cohort):
            return identity
        _require_no_cleaning(masker)
        unscaled = identity._placed(masker, cohort)
        if len(unscaled.voxels):
            unscaled._require_same_output(masker, cohort)
            unscaled._require_signal_loaded(masker, cohort)
        if not masker.standardize:
            return unscaled
        if len(cohort) < FEWEST_SCANS:
            raise InputError(
                f"The model standardizes across scans, which takes {FEWEST_SCANS} or more; fit an "
                "explainer to its training scans first."
            )
        rows = (unscaled(masker, _maps([scan])) for scan in cohort)
        mean, spread = _moments(rows, _ddof(masker))
        scale = mean.abs() / 100 if masker.standardize == "psc" else spread
        return replace(unscaled, mean=mean, scale=scale.where(scale > 1e-12, 1))

    def __call__(self, masker: Any, x: Tensor) -> Tensor:
        """Convert maps of (batch, elements) to (batch, the mask's voxels)."""
        x = x.cpu().double()
        if len(self.shape):
            x = self._resampled(masker, self._volumes(masker, x))
        elif len(self.voxels):
            x = _smooth_and_mask(masker, self._volumes(masker, x))
        return (x - self.mean) / self.scale

    def _placed(self, masker: Any, cohort: Cohort) -> "Masking":
        """Record where in their grid the cohort's elements lie, and whether that is the mask's."""
        if not hasattr(masker.mask_img_, "affine"):  # a surface
            if _smooths(masker) or len(cohort.regions) != masker.n_elements_:
                raise InputError(f"The model masks or smooths a surface. {_TRANSFORM_ADVICE}")
            return self
        in_mask = _in_mask(masker)
        space = cohort.space
        if space is None and len(cohort.regions) == len(in_mask):
            return replace(self, voxels=in_mask)
        if space is None or not space.volume_mask.all():
            raise InputError(
                f"The model takes the {len(in_mask)} voxels of its mask. Load the maps from 3D "
                "images, without an atlas."
            )
        grid = Grid(space.volume_shape, space.affine)
        voxels = torch.from_numpy(np.ravel_multi_index(tuple(space.voxel.T), grid.shape))
        if is_same_grid(grid, _mask_grid(masker)):
            return replace(self, voxels=voxels)
        shape, affine = torch.tensor(grid.shape), torch.tensor(grid.affine).double()
        return replace(self, voxels=voxels, shape=shape, affine=affine)

    def _grid(self, masker: Any) -> Grid:
        if len(self.shape):
            return Grid(tuple(self.shape.tolist()), self.affine.numpy())
        return _mask_grid(masker)

    def _volumes(self, masker: Any, x: Tensor) -> Tensor:
        shape = self._grid(masker).shape
        flat = x.new_zeros(len(x), math.prod(shape)).index_copy_(1, self.voxels, x)
        return flat.view(len(x), *shape)

    def _resampled(self, masker: Any, volumes: Tensor) -> Tensor:
        """Give the masker's own values, with the gradient of trilinear interpolation.

        nilearn interpolates with splines, and clips the result to the range of all its images.
        """
        grid = self._grid(masker)
        exact = torch.cat([_transform(masker, volume, grid) for volume in volumes.split(1)])
        if not volumes.requires_grad:
            return exact
        linear = _smooth_and_mask(masker, _interpolate(volumes, grid, _mask_grid(masker)))
        return exact + (linear - linear.detach())

    def _require_signal_loaded(self, masker: Any, cohort: Cohort) -> None:
        """Voxels that were not loaded count as zero, which is right only if they are."""
        if not any(note.startswith(OUTSIDE_MASK.rstrip(".")) for note in cohort.notes):
            return
        loaded_share = self(masker, torch.ones(1, len(self.voxels)))
        if loaded_share.min() < 1 - MOST_LEFT_OUT:
            raise InputError(
                "The images hold signal outside the mask that they were loaded with, and the model "
                "reads it: it smooths, or has a wider mask. Load them without mask= (--mask)."
            )

    def _require_same_output(self, masker: Any, cohort: Cohort) -> None:
        """Check against the masker's real output, before it standardizes."""
        if len(self.shape):  # that is what `_resampled` returns
            return
        x = _maps(cohort[:CHECKED_SCANS])
        expected = _transform(masker, self._volumes(masker, x), self._grid(masker))
        if not torch.allclose(self(masker, x), expected, atol=1e-4 * float(expected.abs().max())):
            raise InputError(
                f"The model's masker does more than smooth and scale. {_TRANSFORM_ADVICE}"
            )


@dataclass
class MaskingCache:
    """Remembers each cohort's `Masking`, so that any later part of it keeps the same scaling."""

    by_scans: dict[frozenset[str], Masking] = field(default_factory=dict)
    of_training: Masking | None = None

    def for_cohort(self, masker: Any, cohort: Cohort, classes: Sequence[str]) -> Masking:
        """Find or fit a masking. A few new scans, or only some classes, get the training scans'."""
        digests = frozenset(scan.digest for scan in cohort)
        for earlier_digests, masking in self.by_scans.items():
            if digests <= earlier_digests:
                return masking
        lacks_classes = bool(cohort.classes) and set(cohort.classes) < set(classes)
        if len(cohort) < ENOUGH_SCANS or lacks_classes:
            return self.of_training or Masking.fit(masker, cohort)
        self.by_scans[digests] = Masking.fit(masker, cohort)
        return self.by_scans[digests]


_TRANSFORM_ADVICE = (
    "Transform the images with it, and give the result to Cohort.from_arrays(kind='map') or as a "
    ".npy file."
)


def _maps(scans: Iterable[Scan]) -> Tensor:
    return torch.from_numpy(np.stack([scan.array.ravel() for scan in scans])).double()


def _smooths(masker: Any) -> bool:
    return bool(np.any(masker.smoothing_fwhm))


def _mask_grid(masker: Any) -> Grid:
    return Grid(masker.mask_img_.shape, masker.mask_img_.affine)


def _in_mask(masker: Any) -> Tensor:
    """List the flat positions of the mask's voxels."""
    return torch.from_numpy(np.flatnonzero(np.asarray(masker.mask_img_.dataobj) != 0))


def _smooth_and_mask(masker: Any, volumes: Tensor) -> Tensor:
    """Convert (batch, x, y, z) on the mask's grid to (batch, the mask's voxels)."""
    if _smooths(masker):
        volumes = _Smoothing.apply(volumes, masker)
    return volumes.flatten(1).index_select(1, _in_mask(masker))


def _transform(masker: Any, volumes: Tensor, grid: Grid) -> Tensor:
    """Pass (batch, x, y, z) through the masker itself, except that it does not standardize."""
    from nibabel import Nifti1Image

    unscaled_masker = copy.copy(masker)
    unscaled_masker.standardize = None
    images = Nifti1Image(volumes.detach().movedim(0, 3).numpy(), grid.affine)
    with warnings.catch_warnings(action="ignore"):
        return torch.tensor(np.asarray(unscaled_masker.transform(images))).double()


def _interpolate(volumes: Tensor, source: Grid, target: Grid) -> Tensor:
    """Resample (batch, x, y, z) to another grid, trilinearly."""
    to_source = np.linalg.inv(source.affine) @ target.affine
    places = apply_affine(np.moveaxis(np.indices(target.shape), 0, 3), to_source)
    # grid_sample counts from −1 to 1, and takes the last axis first.
    relative = torch.from_numpy((2 * places + 1) / source.shape - 1).flip(3)
    return F.grid_sample(volumes[None], relative[None], align_corners=False)[0]


def _ddof(masker: Any) -> int:
    """Give 0 if the masker divides by the population's SD, and 1 if by the sample's."""
    import nilearn

    if masker.standardize is True:
        return 0 if nilearn.__version__.startswith("0.13.") else 1
    return 0 if masker.standardize == "zscore" else 1


def _moments(rows: Iterable[Tensor], ddof: int = 1) -> tuple[Tensor, Tensor]:
    """Compute the mean and standard deviation of (1, n) rows, with one in memory at a time."""
    mean = squares = torch.zeros(())
    for count, (row,) in enumerate(rows, 1):
        change = row - mean
        mean = mean + change / count
        squares = squares + change * (row - mean)
    return mean, (squares / max(1, count - ddof)).sqrt()


def _looks_transformed(masker: Any, cohort: Cohort) -> bool:
    """Whether arrays may be the masker's output already, and so skip it, as in nilearn."""
    if not masker.standardize:
        return True
    mean, spread = _moments(_maps([scan]) for scan in cohort)
    if masker.standardize == "psc":
        return bool(mean.abs().median() < spread.median())
    if len(cohort) < FEWEST_SCANS:
        return bool(0.3 < mean.square().mean().sqrt() < 3)
    noise = 2 / len(cohort) ** 0.5
    return bool(mean.abs().median() < 0.5 + noise and 0.6 < spread.median() < 1.5)


def _require_no_cleaning(masker: Any) -> None:
    for name in ACROSS_SCANS:
        value = getattr(masker, name, None)
        if value is not None and value is not False:
            raise InputError(
                f"The model's masker has {name} set, so its answer for a map depends on the maps "
                f"around it. {_TRANSFORM_ADVICE}"
            )
