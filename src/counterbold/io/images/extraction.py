"""From images to the means of an atlas's regions, or to the elements of a common space."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel import cifti2
from nibabel.cifti2 import BrainModelAxis
from scipy import sparse

from counterbold.data.brain.anatomy import OUTSIDE_MASK
from counterbold.data.brain.atlas import Atlas, Surface, Volume
from counterbold.data.brain.spaces import STATED, Grid, Space, is_same_grid
from counterbold.data.placeholders import without_codes
from counterbold.errors import InputError, format_shape
from counterbold.io.images.confounds import denoise
from counterbold.io.images.dense import (
    EITHER_CORTEX,
    BrainModels,
    Dense,
    grayordinates,
    on_grid,
    open_dense,
    open_image,
    read_volume,
    series_step,
    space_of,
)
from counterbold.io.images.placement import (
    Placed,
    mesh_notes,
    require_same_mesh,
    require_same_space,
    space_notes,
    volumes_of,
)
from counterbold.io.names.bids import ending, stem, without_hemisphere
from counterbold.io.recording import FRAMES_FIRST, Recording


def read_parcels(path: Path) -> Recording:
    image = open_image(path)
    rows, parcels = image.header.get_axis(0), image.header.get_axis(1)
    return Recording(
        *(path, stem(path), np.asarray(image.dataobj).copy(), [str(name) for name in parcels.name]),
        labelled=True,
        layout=FRAMES_FIRST,
        kind="map" if isinstance(rows, cifti2.ScalarAxis) else None,
        tr=series_step(rows),
    )


def read_dense(
    files: tuple[Path, ...],
    atlas: Atlas | None,
    models: BrainModelAxis | None,
    mask: Path | None,
    confounds: str,
) -> Recording:
    dense, path = open_dense(files), files[0]
    if atlas and atlas.parts:
        notes = _require_under_atlas(dense, atlas, mask)
        dense = _noting_values_outside(dense, mask, notes)
        values, columns = region_means(dense, atlas, mask), atlas.names
    elif models is not None:
        notes = _require_in_cohorts_space(dense, models, mask)
        dense = _noting_values_outside(dense, mask, notes)
        values, columns = elements(dense, models), None
    else:
        other = "--mask for its voxels" if dense.models is None else "--kind map for its vertices"
        raise InputError(f"it is {dense.description}; give --atlas for its regions, or {other}")
    name = without_hemisphere(path) if files[1:] else stem(path)
    values = denoise(values, files, confounds)
    return Recording(
        path, name, values, columns, None, True, FRAMES_FIRST, dense.kind, dense.tr, notes=notes
    )


def _noting_values_outside(dense: Dense, mask: Path | None, notes: list[str]) -> Dense:
    """The same image, which adds `OUTSIDE_MASK` to the notes while it is read, in the one pass."""
    if mask is None:
        return dense
    outside = ~_in_mask(dense, mask)

    def chunks() -> Iterator[np.ndarray]:
        for chunk in dense.chunks():
            if OUTSIDE_MASK not in notes and np.any(chunk, where=outside & np.isfinite(chunk)):
                notes.append(OUTSIDE_MASK)
            yield chunk

    return replace(dense, chunks=chunks)


def _require_under_atlas(dense: Dense, atlas: Atlas, mask: Path | None) -> list[str]:
    """Returns notes on what is assumed."""
    require_same_mesh("it", dense.mesh, atlas.source, atlas.mesh)
    vertex_counts = [] if dense.models is None else dense.models.nvertices.values()
    notes = mesh_notes("The image", dense.mesh, vertex_counts)
    if dense.grid is None:
        return notes
    others = volumes_of(atlas)
    if mask:
        mask_space = space_of(mask, open_image(mask))
        others.append(Placed.of_labels(mask.name, mask_space, read_volume(mask)))
    scan = Placed("it", dense.space, dense.grid)
    notes += [note for other in others for note in require_same_space(scan, other)]
    if dense.space.is_guess:
        notes += space_notes("The image", dense.space)
    return notes


def _require_in_cohorts_space(dense: Dense, models: BrainModelAxis, mask: Path | None) -> list[str]:
    """Returns notes on what is assumed."""
    space, mesh = getattr(models, "spaces", None) or (Space(), Space())
    owner = mask.name if mask else "the cohort"
    require_same_mesh("it", dense.mesh, owner, mesh)
    notes = mesh_notes("The image", mesh, models.nvertices.values())
    if dense.grid and models.volume_mask.any():
        _require_same_grid(dense.grid, models)
        if not dense.space.is_guess:  # the grid that both have cannot tell them apart
            scan = Placed("it", dense.space, dense.grid)
            require_same_space(scan, Placed(owner, space, dense.grid))
        notes += space_notes(mask.name if mask else "The image", space)
    return notes


def fullest_first(scans: list[tuple[Path, ...]]) -> list[tuple[Path, ...]]:
    """For the cohort's space: CIFTI files of the usual size, and both hemispheres before one."""
    sizes = [
        grayordinates(scan[0]) if re.match(r"\.d\w+\.nii", ending(scan[0])) else 0 for scan in scans
    ]
    counts = Counter(filter(None, sizes))
    merit = {scan: (counts[size], size, len(scan)) for scan, size in zip(scans, sizes, strict=True)}
    return sorted(scans, key=lambda scan: merit[scan], reverse=True)


def common_space(files: tuple[Path, ...], mask: Path | None, as_maps: bool) -> BrainModels | None:
    """The mask's voxels, or the grayordinates of these files if they are maps."""
    if mask:
        volume = read_volume(mask)
        if not volume.labels.any():
            raise InputError("the mask is empty")
        voxels = BrainModelAxis.from_mask(volume.labels != 0, affine=volume.affine)
        return BrainModels.placed(voxels, _space_under(mask, files), Space())
    dense = open_dense(files)
    if dense.models is None or not (as_maps or dense.kind == "map"):
        return None
    return BrainModels.placed(dense.models, dense.space, dense.mesh)


def _space_under(mask: Path, files: tuple[Path, ...]) -> Space:
    """A mask and its scans share a grid, so the one with the better evidence speaks for both."""
    mask_space, scan_space = space_of(mask, open_image(mask)), Space()
    with suppress(Exception):  # a broken scan is reported when it is read
        scan_space = open_dense(files).space
    for space in (mask_space, scan_space):
        if space.evidence == STATED:
            return space
    if mask_space.is_mni or not scan_space:
        return mask_space
    return scan_space


def region_means(dense: Dense, atlas: Atlas, mask: Path | None) -> np.ndarray:
    """(rows, regions), over each region's measured values; NaN for a region without any."""
    inside = _in_mask(dense, mask) if mask else True
    positions = [atlas.positions(element_labels(dense, part) * inside) for part in atlas.parts]
    used = np.flatnonzero(np.max(positions, 0) >= 0)
    if not len(used):
        raise InputError(f"it is {dense.description}, which {atlas.source} does not cover")
    stacked = np.stack(positions)[:, used]
    members = stacked[stacked >= 0], np.nonzero(stacked >= 0)[1]
    sums = sparse.csr_array((np.ones(len(members[0])), members), (len(atlas), len(used)))

    def means(chunk: np.ndarray) -> np.ndarray:
        x = without_codes(chunk[:, used].T)
        finite = np.isfinite(x)
        counts = sums.sum(1)[:, None] if finite.all() else sums @ finite.astype(float)
        with np.errstate(invalid="ignore"):
            return (sums @ np.where(finite, x, 0).astype(float) / counts).T

    return np.vstack([means(chunk) for chunk in dense.chunks()])


def _in_mask(dense: Dense, mask: Path) -> np.ndarray:
    """(elements,)"""
    volume = read_volume(mask)
    binary = Volume((volume.labels != 0).astype(np.int32), volume.affine)
    return element_labels(dense, binary) != 0


def element_labels(dense: Dense, part: Volume | Surface) -> np.ndarray:
    """The label that `part` gives each element: by voxel, or by structure and vertex."""
    if dense.models is None:
        assert dense.grid
        if isinstance(part, Surface):
            return np.zeros(np.prod(dense.grid[0]), int)
        return on_grid(part, *dense.grid).ravel(order="F")
    models, labels = dense.models, np.zeros(len(dense.models), int)
    if isinstance(part, Volume):
        if (voxels := models.volume_mask).any():
            resampled = on_grid(part, models.volume_shape, models.affine)
            labels[voxels] = resampled[tuple(models.voxel[voxels].T)]
    elif part.structure in models.nvertices:
        _require_vertex_count(models.nvertices[part.structure], len(part.labels), "the atlas")
        vertices = (models.name == part.structure) & models.surface_mask
        labels[vertices] = part.labels[models.vertex[vertices]]
    elif EITHER_CORTEX in (part.structure, *models.nvertices):
        raise InputError("its hemisphere or the atlas's is unknown; put .L. or .R. in the name")
    return labels


def elements(dense: Dense, models: BrainModelAxis) -> np.ndarray:
    """(rows, elements of `models`), matched by place; NaN where the file has none."""
    if dense.models is None:
        assert dense.grid
        _require_same_grid(dense.grid, models)
        columns = np.ravel_multi_index(tuple(models.voxel.T), models.volume_shape, order="F")
    else:
        for structure, count in dense.models.nvertices.items():
            _require_vertex_count(count, models.nvertices.get(structure, count), "the cohort")
        column_of = {place: i for i, place in enumerate(_places(dense.models))}
        columns = np.array([column_of.get(place, -1) for place in _places(models)])
    return np.vstack([np.where(columns < 0, np.nan, part[:, columns]) for part in dense.chunks()])


def _places(models: BrainModelAxis) -> list[tuple]:
    structures = np.where(models.surface_mask, models.name, "")
    return list(
        zip(structures.tolist(), models.vertex.tolist(), *models.voxel.T.tolist(), strict=True)
    )


def _require_vertex_count(count: int, expected: int, owner: str) -> None:
    if count != expected:
        raise InputError(f"its mesh has {count} vertices a hemisphere, and {owner}'s {expected}")


def _require_same_grid(grid: Grid, models: BrainModelAxis) -> None:
    if not is_same_grid(grid, (models.volume_shape or (), models.affine)):
        raise InputError(
            f"its voxel grid ({format_shape(grid[0])}) differs in shape, position or orientation "
            f"from that of the mask or the cohort ({format_shape(models.volume_shape or ())})"
        )
