"""Drawing maps as images: the two hemispheres' flat surfaces side by side, or a volume's slices."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from counterbold.data import limits
from counterbold.data.brain.atlas import Surface, Volume
from counterbold.data.brain.projection import Projection
from counterbold.data.brain.spaces import Space, transformed
from counterbold.data.cohort import Cohort, numbered
from counterbold.data.kinds.base import Cleaned
from counterbold.data.scan import Scan
from counterbold.errors import InputError, format_shape, require_choice
from counterbold.io.flatmaps.surfaces import Mesh, depth_points, flat_meshes, pixel_areas
from counterbold.io.images.placement import NAME_IT
from counterbold.io.parsing.given import Source

LEAST_COVER = 0.5  # of the cortex, for a volume to be drawn on it unasked


def flatten(
    cohort: Cohort,
    size: tuple[int, int] = (50, 140),
    surfaces: Iterable[Source] | None = None,
    onto: str | None = None,
) -> Cohort:
    """The cohort's maps as images. Explanations of them also go back to the maps' own elements.

    surfaces: a flat mesh for each hemisphere; fsaverage5's by default.
    onto: "surface" or "slices". By default slices only for a volume that is not in MNI space, or
    misses most of the cortex.
    """
    cohort.require_kind("map", "Drawing")
    require_choice("drawing", onto or "surface", ("surface", "slices"))
    if not can_be_drawn(cohort):
        raise InputError("Drawing needs maps from images or with an atlas that has a geometry.")
    if np.shape(size) != (2,) or min(size) < 8:
        raise InputError(f"size is a height and a width of at least 8 pixels, not {size}.")
    limits.require_within(math.prod(size), limits.MAP_ELEMENTS // 16, "pixels")
    parts = _parts(cohort)
    areas = None if onto == "slices" else _on_surface(parts, cohort, size, surfaces, bool(onto))
    areas, shape = _in_slices(parts, cohort) if areas is None else (areas, (size[0], size[1]))
    projection = Projection.from_areas(areas, shape, cohort.regions, cohort.anatomy)
    scans = tuple(_drawn(scan, projection) for scan in cohort)
    pixels = numbered(math.prod(shape))
    return replace(
        cohort, scans=scans, regions=pixels, atlas=None, space=None, projection=projection
    )


def can_be_drawn(cohort: Cohort) -> bool:
    return cohort.kind == "map" and not cohort.projection and bool(cohort.anatomy.parts)


def _drawn(scan: Scan, projection: Projection) -> Scan:
    """A map that waits on disk is drawn again whenever it is used."""

    def draw() -> Cleaned:
        return scan.kind.clean(projection.draw(scan.with_gaps))

    try:
        array, missing, _ = draw()
    except InputError as error:
        raise InputError(f"Cannot draw {scan.name}: where it is shown, {error}.") from None
    source = (lambda: draw().array) if callable(scan.source) else array
    return replace(scan, source=source, missing=missing, drawn_from=scan)


def _parts(cohort: Cohort) -> list[Volume | Surface]:
    """The geometry, labelled with each element's position from 1."""
    anatomy, numbers = cohort.anatomy, np.arange(1, len(cohort.regions) + 1)
    return [
        replace(part, labels=np.nan_to_num(anatomy.paint(numbers, part)).astype(int))
        for part in anatomy.parts
    ]


def _on_surface(
    parts: list[Volume | Surface],
    cohort: Cohort,
    size: tuple[int, int],
    surfaces: Iterable[Source] | None,
    insist: bool,
) -> Any:
    """Sparse (pixels, elements), or None for a volume that is better shown in slices."""
    cortex = [part for part in parts if isinstance(part, Surface)]
    if surfaces is not None and not cortex:
        raise InputError("These maps are volumes, which are drawn on fsaverage5; give no surfaces.")
    anatomy = cohort.anatomy
    if not cortex and not anatomy.space.is_mni:
        if not insist:
            return None
        raise InputError(
            f"These maps are in {anatomy.space.describe()}, and only MNI space can be drawn on "
            f"the cortex. Draw them in slices or, if their space is MNI, {NAME_IT}."
        )
    meshes, areas, cover = flat_meshes(surfaces), [], []
    for half, mesh in enumerate(meshes):
        labels = _vertex_labels(cortex, anatomy.mesh, mesh) if cortex else _sampled(parts, half)
        samples, vertices = np.nonzero(labels)
        entries = np.ones(len(vertices)) / len(labels), (vertices, labels[samples, vertices] - 1)
        elements = sparse.csr_array(entries, shape=(len(mesh.points), len(cohort.regions)))
        areas.append(pixel_areas(mesh, half, size) @ elements)
        cover.append(labels[:, mesh.used].any(0).mean())
    if not cortex and not insist and max(cover) < LEAST_COVER:
        return None
    if not max(cover):
        raise InputError("These maps do not touch the cortex; draw them in slices.")
    return sum(areas[1:], areas[0])


def _vertex_labels(cortex: list[Surface], space: Space, mesh: Mesh) -> np.ndarray:
    """(1, vertices), from the parts that lie on this hemisphere."""
    if any(not part.structure.endswith(("LEFT", "RIGHT")) for part in cortex):
        raise InputError(
            "The maps do not say which hemisphere they are of; name them hemi-L or -R."
        )
    labels = np.zeros(len(mesh.points), int)
    for part in (part for part in cortex if part.structure == mesh.structure):
        mesh.require_under(part, space, "flat surfaces")
        labels = np.where(labels, labels, part.labels[: len(labels)])
    return labels[None]


def _sampled(volumes: list[Any], half: int) -> np.ndarray:
    """(depths, vertices): the nearest voxel's label, between the white and the pial surface."""
    points = depth_points(half)
    labels = np.zeros(points.shape[:2], int)
    for volume in volumes:
        voxels = np.rint(transformed(points, np.linalg.inv(volume.affine))).astype(int)
        inside = ((voxels >= 0) & (voxels < volume.labels.shape)).all(-1) & (labels == 0)
        labels[inside] = volume.labels[tuple(voxels[inside].T)]
    return labels


def _in_slices(parts: list[Volume | Surface], cohort: Cohort) -> tuple[Any, tuple[int, int]]:
    """A pixel a voxel, in a mosaic of slices. Left is left; the front, or else the top, is up."""
    from nibabel.orientations import apply_orientation, io_orientation

    if len(parts) > 1 or not isinstance(parts[0], Volume):
        raise InputError("Only maps on one voxel grid can be drawn in slices.")
    labels = apply_orientation(parts[0].labels, io_orientation(parts[0].affine))
    labels = labels[tuple(slice(axis.min(), axis.max() + 1) for axis in np.nonzero(labels))]
    across = labels.shape.index(1) if 1 in labels.shape else 2
    slices = np.moveaxis(labels, across, 0).swapaxes(1, 2)[:, ::-1]
    columns = math.ceil(len(slices) ** 0.5)
    slices = np.pad(slices, ((0, -len(slices) % columns), (0, 0), (0, 0)))
    mosaic = np.block([list(row) for row in np.split(slices, len(slices) // columns)])
    if min(mosaic.shape) < 2:
        raise InputError(
            f"The maps' voxels form a line ({format_shape(mosaic.shape)}), not an image."
        )
    pixels = np.flatnonzero(mosaic)
    entries = np.ones(len(pixels)), (pixels, mosaic.ravel()[pixels] - 1)
    return sparse.csr_array(entries, shape=(mosaic.size, len(cohort.regions))), mosaic.shape
