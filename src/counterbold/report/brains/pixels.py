"""Which regions lie behind each pixel of a brain's views, so that a page can colour any map."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.orientations import apply_orientation, io_orientation

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Part, Surface, Volume
from counterbold.data.brain.spaces import apply_affine
from counterbold.io.flatmaps.surfaces import Mesh
from counterbold.report.brains import glass
from counterbold.report.brains.drawing import Brains
from counterbold.report.brains.grid import SIDE_LABELS
from counterbold.report.brains.surface import render_mesh

SMALLEST_PIXEL = 2.0  # mm
SURFACE_PIXELS = (280, 190)
SURFACE_PIXEL = 0.65  # mm, so that a hemisphere is as large as a glass brain beside it
RING_RADIUS = 100.0


@dataclass(frozen=True)
class PixelView:
    """One view of a brain. Positions are in millimetres from its lower left corner."""

    size: tuple[float, float]
    letters: dict[str, float] = field(default_factory=dict)  # such as L, and how far across
    shape: tuple[int, int] = (0, 0)  # rows and columns of pixels
    pairs: np.ndarray | None = None  # (2, pairs), sorted: a region, and a pixel that it covers
    shade: np.ndarray | None = None  # (rows, columns): the brightness of bare tissue, or NaN
    dots: np.ndarray | None = None  # (regions, 2), in place of pixels; NaN if not in this view
    outline: np.ndarray | None = None  # (points, 2), with NaN between lines


def pixel_views(brains: Brains, n_regions: int, has_connections: bool) -> list[PixelView]:
    """Lay out the best views that the atlas allows. Without any, connections lie on a ring."""
    anatomy = brains.anatomy
    views = [view for mesh in brains.meshes for view in _of_mesh(mesh, anatomy)]
    if brains.volumes and anatomy.space.is_mni:
        views += [_through_glass(view, brains.volumes, anatomy) for view in glass.VIEWS]
    else:
        views += [view for volume in brains.volumes for view in _on_own_grid(volume, anatomy)]
    if views:
        return views
    if brains.has_coordinates:
        return [_as_dots(view, brains.coordinates) for view in glass.VIEWS]
    if brains.is_image:
        return [_of_image(np.arange(n_regions).reshape(brains.shape)[::-1], (1.0, 1.0))]
    return [_as_ring(n_regions)] if has_connections else []


def _elements_in(part: Part, anatomy: Anatomy) -> np.ndarray:
    """The position of the element at each voxel or vertex, or −1."""
    painted = anatomy.paint(np.arange(len(anatomy.labels)), part)
    return np.nan_to_num(painted, nan=-1).astype(int)


def _pairs(elements: np.ndarray, pixels: np.ndarray, n_pixels: int) -> np.ndarray:
    codes = np.sort((elements * n_pixels + pixels)[elements >= 0])
    is_first = np.diff(codes, prepend=-1) > 0
    return np.stack(np.divmod(codes[is_first], n_pixels))


def _of_image(
    elements: np.ndarray,
    pixel_size: tuple[float, float],
    letters: dict[str, float] | None = None,
    shade: np.ndarray | None = None,
) -> PixelView:
    """elements: (..., rows, columns), from the bottom row. Any leading axis is looked through."""
    rows, columns = elements.shape[-2:]
    pixels = np.broadcast_to(np.arange(rows * columns).reshape(rows, columns), elements.shape)
    size = columns * pixel_size[0], rows * pixel_size[1]
    pairs = _pairs(elements, pixels, rows * columns)
    return PixelView(size, letters or {}, (rows, columns), pairs, shade)


def _of_mesh(mesh: Mesh, anatomy: Anatomy) -> Iterator[PixelView]:
    """A hemisphere from the left and from the right, or a flat one from above."""
    at_vertices = np.full(len(mesh.points), -1)
    for part in anatomy.parts:
        if isinstance(part, Surface) and part.structure == mesh.structure:
            at_vertices = np.maximum(at_vertices, _elements_in(part, anatomy)[: len(at_vertices)])
    letters = {"L" if mesh.structure.endswith("LEFT") else "R": 0.05}
    for side in [0] if mesh.is_flat else [-1, 1]:
        _, vertex, light = render_mesh(mesh, side, SURFACE_PIXELS)
        elements = np.where(vertex < 0, -1, at_vertices[vertex])[::-1]
        shade = np.where(vertex < 0, np.nan, light)[::-1]
        yield _of_image(elements, (SURFACE_PIXEL, SURFACE_PIXEL), letters, shade)


def _on_own_grid(volume: Volume, anatomy: Anatomy) -> Iterator[PixelView]:
    """A volume from the side, behind and above, or its one slice."""
    orientation = io_orientation(volume.affine)
    elements = apply_orientation(_elements_in(volume, anatomy), orientation)
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(elements >= 0))
    elements = elements[box]
    sizes = voxel_sizes(volume.affine)[orientation[:, 0].argsort()]
    for along in [elements.shape.index(1)] if 1 in elements.shape else [0, 1, 2]:
        stack = np.moveaxis(elements, along, 0).swapaxes(1, 2)
        shade = np.where((stack >= 0).any(0), 1.0, np.nan)
        letters = dict(zip(SIDE_LABELS[along], (0.05, 0.95), strict=True))
        yield _of_image(stack, tuple(np.delete(sizes, along)), letters, shade)


def _through_glass(view: glass.View, volumes: list[Volume], anatomy: Anatomy) -> PixelView:
    bounds = glass.bounds(view)
    voxel_size = np.max([np.abs(volume.affine[:3, :3]).sum(1) for volume in volumes], 0)
    pixel_size = voxel_size[list(view.axes)].clip(min=SMALLEST_PIXEL)
    counts = np.maximum(1, bounds.size // pixel_size).astype(int)  # so that no pixel is skipped
    elements, pixels = [], []
    for volume in volumes:
        at_voxels = _elements_in(volume, anatomy)
        points = apply_affine(np.argwhere(at_voxels >= 0), volume.affine)
        cells = np.floor((view.project(points) - bounds.min) / bounds.size * counts).astype(int)
        is_visible = view.shows(points) & ((cells >= 0) & (cells < counts)).all(1)
        elements.append(at_voxels[at_voxels >= 0][is_visible])
        pixels.append(cells[is_visible] @ [1, counts[0]])
    pairs = _pairs(np.concatenate(elements), np.concatenate(pixels), int(counts.prod()))
    shape = int(counts[1]), int(counts[0])
    size = bounds.width, bounds.height
    return PixelView(size, _letters(view), shape, pairs, outline=_outline(view))


def _as_dots(view: glass.View, coordinates: np.ndarray) -> PixelView:
    bounds = glass.bounds(view)
    dots = np.where(view.shows(coordinates)[:, None], view.project(coordinates), np.nan)
    size = bounds.width, bounds.height
    return PixelView(size, _letters(view), dots=dots - bounds.min, outline=_outline(view))


def _as_ring(n_regions: int) -> PixelView:
    """Clockwise from the top, in the data's order."""
    angles = 2 * np.pi * np.arange(n_regions) / n_regions
    centre = np.array([1.8, 1.05])  # with room for names at the sides
    width, height = 2 * RING_RADIUS * centre
    return PixelView(
        (width, height), dots=RING_RADIUS * (centre + np.c_[np.sin(angles), np.cos(angles)])
    )


def _letters(view: glass.View) -> dict[str, float]:
    if view.side:
        return {"L" if view.side < 0 else "R": 0.05}
    return {"L": 0.05, "R": 0.95}


def _outline(view: glass.View) -> np.ndarray:
    gap = np.full((1, 2), np.nan)
    lines = [
        line
        for contour in glass.outline(view)
        for line in contour.path.to_polygons(closed_only=False)
    ]
    return np.vstack([part for line in lines for part in (line, gap)]) - glass.bounds(view).min
