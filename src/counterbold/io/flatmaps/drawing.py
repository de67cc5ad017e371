"""Drawing maps as images: the two hemispheres' flat surfaces side by side, or a volume's slices."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy import sparse

from counterbold.data import limits
from counterbold.data.brain.atlas import Part, Surface, Volume
from counterbold.data.brain.projection import Projection
from counterbold.data.brain.spaces import Space, apply_affine
from counterbold.data.cohort import Cohort, numbered
from counterbold.data.kinds.base import Cleaned
from counterbold.data.scan import Scan
from counterbold.errors import InputError, format_shape, require_choice
from counterbold.io.flatmaps.surfaces import Mesh, depth_points, flat_meshes, pixel_areas
from counterbold.io.images.placement import HOW_TO_NAME_SPACE
from counterbold.io.parsing.sources import Source

MIN_COVERAGE = 0.5  # of a hemisphere, for a volume to be drawn on the cortex by default


def flatten(
    cohort: Cohort,
    size: tuple[int, int] = (50, 140),
    surfaces: Iterable[Source] | None = None,
    onto: str | None = None,
) -> Cohort:
    """Draw a cohort's maps as 2D images, for a model that takes pictures.

    An explanation of such an image is also projected back to the map's regions, vertices or voxels.

    Args:
        cohort: Maps that were read from images, or with an atlas that has a label image.
        size: The height and width in pixels of an image of the cortex. Slices have a pixel for
            each voxel instead.
        surfaces: A flat GIFTI mesh for each hemisphere. The default is fsaverage5's.
        onto: "surface" for the flattened cortex, or "slices" for a mosaic of a volume's slices. By
            default, slices are only for a volume that is not in MNI space or misses most of the
            cortex.

    Returns:
        The same scans as (height, width) images. Pixels outside the brain are missing.

    Examples:
        >>> maps = cb.load("betas/", "betas.tsv", "task", atlas="lh.aparc.annot")  # doctest: +SKIP
        >>> cb.flatten(maps)[0].array.shape  # doctest: +SKIP
        (50, 140)
    """
    cohort.require_kind("map", "Drawing")
    require_choice("drawing", onto or "surface", ("surface", "slices"))
    if not can_be_drawn(cohort):
        raise InputError("Drawing needs maps from images or with an atlas that has a geometry.")
    if np.shape(size) != (2,) or min(size) < 8:
        raise InputError(f"size is a height and a width of at least 8 pixels, not {size}.")
    limits.require_within(math.prod(size), limits.MAP_ELEMENTS // 16, "pixels")
    parts = _numbered_parts(cohort)
    projection = None
    if onto != "slices":
        projection = _onto_cortex(parts, cohort, size, surfaces, is_required=onto == "surface")
    if projection is None:
        projection = _onto_slices(parts, cohort)
    return replace(
        cohort,
        scans=tuple(_draw_scan(scan, projection) for scan in cohort),
        regions=numbered(math.prod(projection.shape)),
        atlas=None,
        space=None,
        projection=projection,
    )


def can_be_drawn(cohort: Cohort) -> bool:
    """Whether a cohort holds maps with a known place in the brain, which are not yet images."""
    return cohort.kind == "map" and not cohort.projection and bool(cohort.anatomy.parts)


def _draw_scan(scan: Scan, projection: Projection) -> Scan:
    def draw() -> Cleaned:
        return scan.kind.clean(projection.draw(scan.with_gaps))

    try:
        image = draw()
    except InputError as error:
        raise InputError(f"Cannot draw {scan.name}: where it is shown, {error}.") from None
    # A map that stays on disk is drawn again whenever it is used.
    source = (lambda: draw().array) if callable(scan.source) else image.array
    return replace(scan, source=source, missing=image.missing, drawn_from=scan)


def _numbered_parts(cohort: Cohort) -> list[Part]:
    """Label the cohort's volumes and surfaces with each element's position, counted from 1."""
    anatomy = cohort.anatomy
    numbers = np.arange(1, len(cohort.regions) + 1)
    return [
        replace(part, labels=np.nan_to_num(anatomy.paint(numbers, part)).astype(int))
        for part in anatomy.parts
    ]


def _onto_cortex(
    parts: list[Part],
    cohort: Cohort,
    size: tuple[int, int],
    surfaces: Iterable[Source] | None,
    is_required: bool,
) -> Projection | None:
    """Project onto the flat cortex. Unless that is required, give None where slices suit better."""
    anatomy = cohort.anatomy
    cortex = [part for part in parts if isinstance(part, Surface)]
    volumes = [part for part in parts if isinstance(part, Volume)]
    if not cortex and surfaces is not None:
        raise InputError("These maps are volumes, which are drawn on fsaverage5; give no surfaces.")
    if not cortex and not anatomy.space.is_mni:
        if not is_required:
            return None
        raise InputError(
            f"These maps are in {anatomy.space.describe()}, and only MNI space can be drawn on "
            f"the cortex. Draw them in slices or, if their space is MNI, {HOW_TO_NAME_SPACE}."
        )
    areas = []
    coverage = 0.0  # of the better covered hemisphere
    for half, mesh in enumerate(flat_meshes(surfaces)):
        if cortex:
            labels = _vertex_labels(cortex, anatomy.mesh, mesh)
        else:
            labels = _sample_volumes(volumes, half)
        areas.append(pixel_areas(mesh, half, size) @ _vertex_shares(labels, len(cohort.regions)))
        coverage = max(coverage, labels[:, mesh.used].any(0).mean())
    if not cortex and not is_required and coverage < MIN_COVERAGE:
        return None
    if coverage == 0:
        raise InputError("These maps do not touch the cortex; draw them in slices.")
    left, right = areas
    return Projection.from_areas(left + right, (size[0], size[1]), cohort.regions, anatomy)


def _vertex_shares(labels: np.ndarray, n_elements: int) -> sparse.csr_array:
    """From (depths, vertices) labels to each element's (vertices, elements) share of the depths."""
    n_depths, n_vertices = labels.shape
    depths, vertices = np.nonzero(labels)
    elements = labels[depths, vertices] - 1
    shares = np.full(len(vertices), 1 / n_depths)
    return sparse.csr_array((shares, (vertices, elements)), shape=(n_vertices, n_elements))


def _vertex_labels(cortex: list[Surface], space: Space, mesh: Mesh) -> np.ndarray:
    """(1, vertices): each vertex's label in the first part on this hemisphere that gives it one."""
    if any(not part.structure.endswith(("LEFT", "RIGHT")) for part in cortex):
        raise InputError(
            "The maps do not say which hemisphere they are of; name them hemi-L or -R."
        )
    labels = np.zeros(len(mesh.points), int)
    for part in cortex:
        if part.structure == mesh.structure:
            mesh.require_fit(part, space, "flat surfaces")
            labels = np.where(labels, labels, part.labels[: len(labels)])
    return labels[None]


def _sample_volumes(volumes: list[Volume], half: int) -> np.ndarray:
    """(depths, vertices): the nearest voxel's label, between the white and the pial surface."""
    points = depth_points(half)
    labels = np.zeros(points.shape[:2], int)
    for volume in volumes:
        voxels = np.rint(apply_affine(points, np.linalg.inv(volume.affine))).astype(int)
        is_on_grid = ((voxels >= 0) & (voxels < volume.labels.shape)).all(-1)
        to_fill = is_on_grid & (labels == 0)
        labels[to_fill] = volume.labels[tuple(voxels[to_fill].T)]
    return labels


def _onto_slices(parts: list[Part], cohort: Cohort) -> Projection:
    """Project each voxel onto one pixel of a mosaic of slices."""
    if len(parts) > 1 or not isinstance(parts[0], Volume):
        raise InputError("Only maps on one voxel grid can be drawn in slices.")
    mosaic = _mosaic(parts[0])
    height, width = mosaic.shape
    if min(height, width) < 2:
        raise InputError(
            f"The maps' voxels form a line ({format_shape(mosaic.shape)}), not an image."
        )
    pixels = np.flatnonzero(mosaic)
    elements = mosaic.ravel()[pixels] - 1
    areas = sparse.csr_array(
        (np.ones(len(pixels)), (pixels, elements)), shape=(mosaic.size, len(cohort.regions))
    )
    return Projection.from_areas(areas, (height, width), cohort.regions, cohort.anatomy)


def _mosaic(volume: Volume) -> np.ndarray:
    """Tile the slices that have labels. Left is left; the front, or else the top, is up."""
    from nibabel.orientations import apply_orientation, io_orientation

    labels = apply_orientation(volume.labels, io_orientation(volume.affine))
    labels = labels[tuple(slice(axis.min(), axis.max() + 1) for axis in np.nonzero(labels))]
    slice_axis = labels.shape.index(1) if 1 in labels.shape else 2  # axial, unless it is one slice
    slices = np.moveaxis(labels, slice_axis, 0).swapaxes(1, 2)[:, ::-1]
    n_columns = math.ceil(len(slices) ** 0.5)
    slices = np.pad(slices, ((0, -len(slices) % n_columns), (0, 0), (0, 0)))
    return np.block([list(row) for row in np.split(slices, len(slices) // n_columns)])
