"""Reducing a dense image to the means of an atlas's regions, or to chosen voxels and vertices."""

from pathlib import Path

import numpy as np
from nibabel.cifti2 import BrainModelAxis
from scipy import sparse

from counterbold.data.brain.atlas import EITHER_CORTEX, Atlas, Part, Surface, Volume
from counterbold.data.brain.spaces import Grid, is_same_grid
from counterbold.data.placeholders import without_codes
from counterbold.errors import InputError, format_shape
from counterbold.io.images.dense import DenseImage
from counterbold.io.images.label_volumes import read_volume, resample_labels


def region_means(image: DenseImage, atlas: Atlas, in_mask: np.ndarray | None) -> np.ndarray:
    """Average each region's measured values, within the (elements,) mask if there is one.

    The result is (rows, regions), with NaN for a region that has no such value.
    """
    labels = [_element_labels(image, part) for part in atlas.parts]
    if in_mask is not None:
        labels = [np.where(in_mask, part_labels, 0) for part_labels in labels]
    # (parts, elements): where parts overlap, an element counts for a region of each.
    regions = np.stack([atlas.positions(part_labels) for part_labels in labels])
    covered = np.flatnonzero(regions.max(0) >= 0)
    if not len(covered):
        raise InputError(f"it is {image.description}, which {atlas.source} does not cover")
    regions = regions[:, covered]
    parts, elements = np.nonzero(regions >= 0)
    membership = sparse.csr_array(
        (np.ones(len(elements)), (regions[parts, elements], elements)), (len(atlas), len(covered))
    )

    def means(chunk: np.ndarray) -> np.ndarray:
        values = without_codes(chunk[:, covered].T)
        is_finite = np.isfinite(values)
        if is_finite.all():  # as in most images, which saves a product
            counts = membership.sum(1)[:, None]
        else:
            counts = membership @ is_finite.astype(float)
        with np.errstate(invalid="ignore"):
            return (membership @ np.where(is_finite, values, 0).astype(float) / counts).T

    return np.vstack([means(chunk) for chunk in image.chunks()])


def select_elements(image: DenseImage, wanted: BrainModelAxis) -> np.ndarray:
    """Return the (rows, elements) values at the wanted voxels and vertices, NaN where absent."""
    if image.brain_models is None:
        assert image.grid
        require_same_grid(image.grid, wanted)
        columns = np.ravel_multi_index(tuple(wanted.voxel.T), wanted.volume_shape, order="F")
    else:
        for structure, count in image.brain_models.nvertices.items():
            _require_vertex_count(count, wanted.nvertices.get(structure, count), "the cohort")
        column_of = {location: i for i, location in enumerate(_locations(image.brain_models))}
        columns = np.array([column_of.get(location, -1) for location in _locations(wanted)])
    return np.vstack([np.where(columns < 0, np.nan, chunk[:, columns]) for chunk in image.chunks()])


def elements_in_mask(image: DenseImage, mask: Path) -> np.ndarray:
    """Return for each of an image's (elements,) whether it is a voxel inside the mask."""
    volume = read_volume(mask)
    binary = Volume((volume.labels != 0).astype(np.int32), volume.affine)
    return _element_labels(image, binary) != 0


def require_same_grid(grid: Grid, brain_models: BrainModelAxis) -> None:
    """Refuse an image whose grid is not that of the mask's or the cohort's voxels."""
    expected = Grid(brain_models.volume_shape or (), brain_models.affine)
    if not is_same_grid(grid, expected):
        raise InputError(
            f"its voxel grid ({format_shape(grid.shape)}) differs in shape, position or "
            f"orientation from that of the mask or the cohort ({format_shape(expected.shape)})"
        )


def _element_labels(image: DenseImage, part: Part) -> np.ndarray:
    """(elements,): the label that a part of an atlas gives each voxel or vertex of the image."""
    models = image.brain_models
    if models is None:
        assert image.grid
        if isinstance(part, Surface):
            return np.zeros(np.prod(image.grid.shape), int)
        return resample_labels(part, image.grid).ravel(order="F")
    labels = np.zeros(len(models), int)
    if isinstance(part, Volume):
        if image.grid:
            voxels = tuple(models.voxel[models.volume_mask].T)
            labels[models.volume_mask] = resample_labels(part, image.grid)[voxels]
    elif part.structure in models.nvertices:
        _require_vertex_count(models.nvertices[part.structure], len(part.labels), "the atlas")
        in_structure = (models.name == part.structure) & models.surface_mask
        labels[in_structure] = part.labels[models.vertex[in_structure]]
    elif EITHER_CORTEX in (part.structure, *models.nvertices):
        raise InputError("its hemisphere or the atlas's is unknown; put .L. or .R. in the name")
    return labels


def _locations(models: BrainModelAxis) -> list[tuple]:
    """Identify each vertex by its structure and number, and each voxel by its indices alone."""
    structures = np.where(models.surface_mask, models.name, "")
    return list(
        zip(structures.tolist(), models.vertex.tolist(), *models.voxel.T.tolist(), strict=True)
    )


def _require_vertex_count(count: int, expected: int, owner: str) -> None:
    if count != expected:
        raise InputError(f"its mesh has {count} vertices a hemisphere, and {owner}'s {expected}")
