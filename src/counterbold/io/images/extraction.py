"""Reading an image as one recording, of an atlas's regions or of the cohort's own elements."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from nibabel.cifti2 import BrainModelAxis, ScalarAxis

from counterbold.data.brain.anatomy import OUTSIDE_MASK
from counterbold.data.brain.atlas import Atlas
from counterbold.data.brain.spaces import Space
from counterbold.errors import InputError
from counterbold.io.images.confounds import denoise
from counterbold.io.images.dense import DenseImage, open_dense
from counterbold.io.images.headers import cifti_tr, open_image, space_of
from counterbold.io.images.label_volumes import read_volume
from counterbold.io.images.placement import (
    Placement,
    mesh_notes,
    placements_of,
    require_same_mesh,
    require_same_space,
    space_notes,
)
from counterbold.io.images.reduction import (
    elements_in_mask,
    region_means,
    require_same_grid,
    select_elements,
)
from counterbold.io.names.bids import stem, without_hemisphere
from counterbold.io.recording import FRAMES_FIRST, Recording


def read_parcels(path: Path) -> Recording:
    """Read a parcellated CIFTI file, whose columns are named regions already."""
    image = open_image(path)
    row_axis = image.header.get_axis(0)
    return Recording(
        path,
        stem(path),
        np.asarray(image.dataobj).copy(),
        columns=[str(name) for name in image.header.get_axis(1).name],
        labelled=True,
        layout=FRAMES_FIRST,
        kind="map" if isinstance(row_axis, ScalarAxis) else None,
        tr=cifti_tr(row_axis),
    )


def read_dense(
    files: tuple[Path, ...],
    atlas: Atlas | None,
    brain_models: BrainModelAxis | None,
    mask: Path | None,
    confounds: str,
) -> Recording:
    """Read an image of voxels or vertices, and regress out its confounds.

    Args:
        files: One image, or a GIFTI file for each hemisphere.
        atlas: The regions to average within, if it has a label image.
        brain_models: Otherwise, the voxels and vertices to keep, from `choose_space`.
        mask: A volume outside which values are left out.
        confounds: The denoising strategy.
    """
    image = open_dense(files)
    if atlas and atlas.parts:
        notes = _require_atlas_space(image, atlas, mask)
        in_mask = elements_in_mask(image, mask) if mask else None
        values = region_means(_watch_outside_mask(image, in_mask, notes), atlas, in_mask)
        columns = atlas.names
    elif brain_models is not None:
        notes = _require_cohort_space(image, brain_models, mask)
        in_mask = elements_in_mask(image, mask) if mask else None
        values = select_elements(_watch_outside_mask(image, in_mask, notes), brain_models)
        if getattr(brain_models, "zeros_are_missing", False):
            values[np.abs(values) <= image.rounding] = np.nan
        columns = None
    else:
        is_volume = image.brain_models is None
        other = (
            "--mask or --kind map for its voxels" if is_volume else "--kind map for its vertices"
        )
        raise InputError(f"it is {image.description}; give --atlas for its regions, or {other}")
    path = files[0]
    return Recording(
        path,
        without_hemisphere(path) if len(files) > 1 else stem(path),
        denoise(values, files, confounds),
        columns=columns,
        labelled=True,
        layout=FRAMES_FIRST,
        kind=image.kind,
        tr=image.tr,
        notes=notes,
    )


def _watch_outside_mask(
    image: DenseImage, in_mask: np.ndarray | None, notes: list[str]
) -> DenseImage:
    """Return an image that adds `OUTSIDE_MASK` to the notes as it is read, saving a pass."""
    if in_mask is None:
        return image
    outside = ~in_mask

    def chunks() -> Iterator[np.ndarray]:
        for chunk in image.chunks():
            if OUTSIDE_MASK not in notes and np.any(chunk, where=outside & np.isfinite(chunk)):
                notes.append(OUTSIDE_MASK)
            yield chunk

    return replace(image, chunks=chunks)


def _require_atlas_space(image: DenseImage, atlas: Atlas, mask: Path | None) -> list[str]:
    """Refuse an image in another space than the atlas or the mask. Return notes on assumptions."""
    require_same_mesh("it", image.mesh, atlas.source, atlas.mesh)
    vertex_counts = [] if image.brain_models is None else image.brain_models.nvertices.values()
    notes = mesh_notes("The image", image.mesh, vertex_counts)
    if image.grid is None:
        return notes
    overlays = placements_of(atlas)
    if mask:
        mask_space = space_of(mask, open_image(mask))
        overlays.append(Placement.of_labels(mask.name, mask_space, read_volume(mask)))
    for overlay in overlays:
        notes += require_same_space(Placement("it", image.space, image.grid), overlay)
    if image.space.is_guess:
        notes += space_notes("The image", image.space)
    return notes


def _require_cohort_space(
    image: DenseImage, brain_models: BrainModelAxis, mask: Path | None
) -> list[str]:
    """Refuse an image in another space than the cohort's. Return notes on assumptions."""
    space, mesh = getattr(brain_models, "spaces", None) or (Space(), Space())
    owner = mask.name if mask else "the cohort"
    require_same_mesh("it", image.mesh, owner, mesh)
    notes = list(getattr(brain_models, "notes", ()))
    notes += mesh_notes("The image", mesh, brain_models.nvertices.values())
    if image.grid and brain_models.volume_mask.any():
        require_same_grid(image.grid, brain_models)
        if not image.space.is_guess:  # the grid that both have cannot tell them apart
            scan = Placement("it", image.space, image.grid)
            require_same_space(scan, Placement(owner, space, image.grid))
        notes += space_notes(mask.name if mask else "The image", space)
    return notes
