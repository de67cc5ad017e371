"""Choosing the voxels and vertices that every scan of a cohort without an atlas will have."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis

from counterbold.data.brain.anatomy import ImageFormat
from counterbold.data.brain.spaces import BY_NAME, Space
from counterbold.errors import InputError, naming_file
from counterbold.io.images.coverage import Coverage, compute_coverage
from counterbold.io.images.dense import open_dense
from counterbold.io.images.headers import count_grayordinates, open_image, space_of
from counterbold.io.images.label_volumes import read_volume
from counterbold.io.names.bids import ending


class BrainModels(BrainModelAxis):
    """A cohort's voxels and vertices, with what is known of the files that they are of."""

    spaces: tuple[Space, Space] | None = None  # of its voxels and of its vertices
    image_format = ImageFormat()
    zeros_are_missing = False
    notes: tuple[str, ...] = ()

    @classmethod
    def from_axis(
        cls, axis: BrainModelAxis, space: Space, mesh: Space, image_format: ImageFormat
    ) -> "BrainModels":
        """Copy nibabel's axis, and record its files' space, mesh and format."""
        models = cls(
            axis.name, axis.voxel, axis.vertex, axis.affine, axis.volume_shape, axis.nvertices
        )
        models.spaces = space, mesh
        models.image_format = image_format
        return models

    @property
    def surface_mask(self) -> np.ndarray:
        """Mark the vertices, without nibabel's loop over all elements."""
        return self.vertex >= 0

    @property
    def volume_mask(self) -> np.ndarray:
        """Mark the voxels likewise."""
        return self.vertex < 0


def choose_space(
    scans: list[tuple[Path, ...]], mask: Path | None, as_maps: bool
) -> BrainModels | None:
    """Choose the elements to keep of each scan's images.

    They are the mask's voxels. Without a mask, and if the files hold maps, they are the voxels in
    which any volume has a value, or the grayordinates of the fullest file that can be read.
    Otherwise the result is None.
    """
    scans = _fullest_first(scans)
    if mask:
        with naming_file(mask):
            return _in_given_mask(mask, scans[0])
    volumes = [files[0] for files in scans if ending(files[0]) in (".nii", ".head")]
    if len(volumes) > len(scans) / 2:
        coverage = compute_coverage(volumes, as_maps)
        return _in_computed_mask(coverage) if coverage else None
    for files in scans:
        with suppress(InputError), naming_file(files[0]):  # it is reported when it is read
            return _grayordinates(files, as_maps)
    return None


def _fullest_first(scans: list[tuple[Path, ...]]) -> list[tuple[Path, ...]]:
    """Sort scans' files by how well they would define the cohort's voxels and vertices.

    CIFTI files of the commonest size come first, and both hemispheres come before one.
    """
    sizes = {files: count_grayordinates(files[0]) for files in scans}
    n_with_size = Counter(sizes[files] for files in scans if sizes[files])

    def preference(files: tuple[Path, ...]) -> tuple[int, int, int]:
        return n_with_size[sizes[files]], sizes[files], len(files)

    return sorted(scans, key=preference, reverse=True)


def _in_given_mask(mask: Path, files: tuple[Path, ...]) -> BrainModels:
    volume = read_volume(mask)
    if not volume.labels.any():
        raise InputError("the mask is empty")
    voxels = BrainModelAxis.from_mask(volume.labels != 0, affine=volume.affine)
    space = _masked_space(mask, files)
    return BrainModels.from_axis(voxels, space, Space(), _nifti_format(files[0]))


def _in_computed_mask(coverage: Coverage) -> BrainModels:
    image = open_dense((coverage.example,))
    assert image.grid
    voxels = BrainModelAxis.from_mask(coverage.mask, affine=image.grid.affine)
    image_format = replace(
        _nifti_format(coverage.example),
        nan_outside=coverage.has_nan_background,
        nan_in_gaps=coverage.has_nan,
    )
    models = BrainModels.from_axis(voxels, image.space, Space(), image_format)
    models.zeros_are_missing = coverage.zeros_are_missing
    models.notes = (coverage.note,)
    return models


def _grayordinates(files: tuple[Path, ...], as_maps: bool) -> BrainModels | None:
    image = open_dense(files)
    holds_maps = as_maps or image.kind == "map"
    if image.brain_models is None or not holds_maps:
        return None
    if ending(files[0]).endswith(".gii"):
        image_format = ImageFormat("gifti")
    else:
        runs = groupby(image.brain_models.name.tolist())
        structures = tuple((name, len(list(elements))) for name, elements in runs)
        image_format = ImageFormat("cifti", structures=structures)
    return BrainModels.from_axis(image.brain_models, image.space, image.mesh, image_format)


def _nifti_format(path: Path) -> ImageFormat:
    """Take the codes of a scan's header, if it is a NIfTI file that can be read."""
    with suppress(Exception):  # a broken scan is reported when it is read
        image = open_image(path)
        if isinstance(image, nib.Nifti1Pair):
            codes = int(image.header["sform_code"]), int(image.header["qform_code"])
            qform = image.get_qform().tolist() if codes[1] else None
            return ImageFormat("nifti", codes, qform)
    return ImageFormat("nifti")


def _masked_space(mask: Path, files: tuple[Path, ...]) -> Space:
    """A mask and its scans share a grid, so the one with the better evidence speaks for both."""
    mask_space = space_of(mask, open_image(mask))
    scan_space = Space()
    with suppress(Exception):  # a broken scan is reported when it is read
        scan_space = open_dense(files).space
    for space in (mask_space, scan_space):
        if space.evidence == BY_NAME:
            return space
    if mask_space.is_mni or not scan_space:
        return mask_space
    return scan_space
