"""From images to the means of an atlas's regions, or to the elements of a common space."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
from nibabel import cifti2
from scipy import sparse

from counterbold.data.atlas import Atlas, Surface, Volume
from counterbold.errors import InputError, dimensions
from counterbold.io.bids import ending, entities, stem, without_hemisphere
from counterbold.io.confounds import denoise
from counterbold.io.images import (
    EITHER_CORTEX,
    Dense,
    grayordinates,
    on_grid,
    open_dense,
    open_image,
    read_volume,
    series_step,
)
from counterbold.io.recording import FRAMES_FIRST, Recording

Space = cifti2.BrainModelAxis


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
    space: Space | None,
    mask: Path | None,
    confounds: str,
) -> Recording:
    dense, path = open_dense(files), files[0]
    if atlas and atlas.parts:
        _require_same_template(path, atlas)
        values, columns = region_means(dense, atlas, mask), atlas.names
    elif space is not None:
        values, columns = elements(dense, space), None
    else:
        other = "--mask for its voxels" if dense.grid else "--kind map for its vertices"
        raise InputError(f"it is {dense.description}; give --atlas for its regions, or {other}")
    name = without_hemisphere(path) if files[1:] else stem(path)
    values = denoise(values, files, confounds)
    return Recording(path, name, values, columns, None, True, FRAMES_FIRST, dense.kind, dense.tr)


def fullest_first(scans: list[tuple[Path, ...]]) -> list[tuple[Path, ...]]:
    """For the cohort's space: CIFTI files of the usual size, and both hemispheres before one."""
    sizes = [
        grayordinates(scan[0]) if re.match(r"\.d\w+\.nii", ending(scan[0])) else 0 for scan in scans
    ]
    counts = Counter(filter(None, sizes))
    merit = {scan: (counts[size], size, len(scan)) for scan, size in zip(scans, sizes, strict=True)}
    return sorted(scans, key=lambda scan: merit[scan], reverse=True)


def common_space(files: tuple[Path, ...], mask: Path | None, as_maps: bool) -> Space | None:
    """The mask's voxels, or the grayordinates of these files if they are maps."""
    if mask:
        volume = read_volume(mask)
        if not volume.labels.any():
            raise InputError("the mask is empty")
        return Space.from_mask(volume.labels != 0, affine=volume.affine)
    dense = open_dense(files)
    return dense.space if as_maps or dense.kind == "map" else None


def region_means(dense: Dense, atlas: Atlas, mask: Path | None) -> np.ndarray:
    """(rows, regions), over each region's finite values; NaN for a region without any."""
    inside = element_labels(dense, _as_binary(read_volume(mask))) != 0 if mask else True
    positions = [atlas.positions(element_labels(dense, part) * inside) for part in atlas.parts]
    used = np.flatnonzero(np.max(positions, 0) >= 0)
    if not len(used):
        raise InputError(f"it is {dense.description}, which {atlas.source} does not cover")
    stacked = np.stack(positions)[:, used]
    members = stacked[stacked >= 0], np.nonzero(stacked >= 0)[1]
    sums = sparse.csr_array((np.ones(len(members[0])), members), (len(atlas), len(used)))

    def means(chunk: np.ndarray) -> np.ndarray:
        x = chunk[:, used].T
        finite = np.isfinite(x)
        counts = sums.sum(1)[:, None] if finite.all() else sums @ finite.astype(float)
        with np.errstate(invalid="ignore"):
            return (sums @ np.where(finite, x, 0).astype(float) / counts).T

    return np.vstack([means(chunk) for chunk in dense.chunks()])


def _as_binary(volume: Volume) -> Volume:
    return Volume((volume.labels != 0).astype(np.int32), volume.affine)


def element_labels(dense: Dense, part: Volume | Surface) -> np.ndarray:
    """The label that `part` gives each element: by voxel, or by structure and vertex."""
    if dense.space is None:
        assert dense.grid
        if isinstance(part, Surface):
            return np.zeros(np.prod(dense.grid[0]), int)
        return on_grid(part, *dense.grid).ravel(order="F")
    space, labels = dense.space, np.zeros(len(dense.space), int)
    if isinstance(part, Volume):
        if (voxels := space.volume_mask).any():
            resampled = on_grid(part, space.volume_shape, space.affine)
            labels[voxels] = resampled[tuple(space.voxel[voxels].T)]
    elif part.structure in space.nvertices:
        _require_same_mesh(space.nvertices[part.structure], len(part.labels), "the atlas")
        vertices = (space.name == part.structure) & space.surface_mask
        labels[vertices] = part.labels[space.vertex[vertices]]
    elif EITHER_CORTEX in (part.structure, *space.nvertices):
        raise InputError("its hemisphere or the atlas's is unknown; put .L. or .R. in the name")
    return labels


def elements(dense: Dense, space: Space) -> np.ndarray:
    """(rows, elements of `space`), matched by place; NaN where the file has none."""
    if dense.space is None:
        assert dense.grid
        _require_same_grid(*dense.grid, space)
        columns = np.ravel_multi_index(tuple(space.voxel.T), space.volume_shape, order="F")
    else:
        for structure, count in dense.space.nvertices.items():
            _require_same_mesh(count, space.nvertices.get(structure, count), "the cohort")
        if dense.space.volume_mask.any() and space.volume_mask.any():
            _require_same_grid(dense.space.volume_shape, dense.space.affine, space)
        own = {place: i for i, place in enumerate(_places(dense.space))}
        columns = np.array([own.get(place, -1) for place in _places(space)])
    return np.vstack([np.where(columns < 0, np.nan, part[:, columns]) for part in dense.chunks()])


def _places(space: Space) -> list[tuple]:
    structures = np.where(space.surface_mask, space.name, "")
    return list(
        zip(structures.tolist(), space.vertex.tolist(), *space.voxel.T.tolist(), strict=True)
    )


def _require_same_mesh(found: int, expected: int, owner: str) -> None:
    if found != expected:
        raise InputError(f"its mesh has {found} vertices a hemisphere, and {owner}'s {expected}")


def _require_same_grid(shape: tuple[int, ...], affine: np.ndarray, space: Space) -> None:
    if tuple(shape) != space.volume_shape or not np.allclose(affine, space.affine, atol=1e-3):
        raise InputError(
            f"its voxel grid ({dimensions(shape)}) differs in shape, position or orientation from "
            f"that of the mask or the cohort ({dimensions(space.volume_shape or ())})"
        )


def _require_same_template(path: Path, atlas: Atlas) -> None:
    """Names are all that shows an image to be in the person's own space. MNI versions may mix."""
    named, theirs = entities(path.name), atlas.entities.get("space")
    native = named.get("desc") == "preproc" or "+orig" in path.name
    own = named.get("space", "native" if native else None)
    if not own or any(isinstance(part, Surface) for part in atlas.parts):
        return
    personal = own in ("native", "T1w", "anat", "func", "individual")
    if (theirs and theirs[:3] != own[:3]) or (personal and not theirs and "MNI" in atlas.source):
        raise InputError(f"it is in space {own}, and {atlas.source} in {theirs or 'MNI'}")
