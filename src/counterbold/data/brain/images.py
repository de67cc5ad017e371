"""Values of regions, voxels or vertices as nibabel images, on the geometry that they came from."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

import nibabel as nib
import numpy as np
from nibabel import cifti2, gifti

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import CORTEX, Surface, Volume, gifti_name
from counterbold.errors import InputError, require_choice

PartT = TypeVar("PartT", Volume, Surface)
Image = nib.Nifti1Image | cifti2.Cifti2Image | gifti.GiftiImage


@dataclass
class Layer(Generic[PartT]):
    """The values on one grid or mesh. Both arrays have the shape of the part's labels."""

    part: PartT
    values: np.ndarray
    is_labelled: np.ndarray


def source_image(
    anatomy: Anatomy,
    values: np.ndarray,
    name: str,
    fill: float | None = None,
    hemisphere: str | None = None,
) -> Image:
    """Make an image like the files that a map was read from, or else like its atlas.

    `values` is (elements,), with NaN in the gaps. `name` labels a CIFTI or GIFTI map. `fill` and
    `hemisphere` are as for `Explanation.to_image`.
    """
    image_format = anatomy.image_format
    if fill is None:
        gap = np.nan if image_format.nan_in_gaps else 0
        outside = np.nan if image_format.nan_outside else 0
    else:
        gap = outside = fill
    volumes = paint_layers(anatomy, values, Volume, gap)
    surfaces = paint_layers(anatomy, values, Surface, gap)
    if hemisphere is not None:
        return gifti_image([_hemisphere(surfaces, hemisphere)], name)
    if image_format.name == "gifti":
        return gifti_image(surfaces, name)
    if surfaces or image_format.name == "cifti":
        return cifti_image(anatomy, values, name, gap)
    if len(volumes) > 1:
        raise InputError(f"The volumes of {anatomy.source} have several grids; an image has one.")
    (volume,) = volumes
    volume.values[~volume.is_labelled] = outside
    image = nifti_image(anatomy, volume.values, volume.part.affine)
    if image_format.codes:
        sform_code, qform_code = image_format.codes
        image.set_qform(np.array(image_format.qform or volume.part.affine), qform_code)
        image.set_sform(volume.part.affine, sform_code)
    return image


def paint_layers(
    anatomy: Anatomy, values: np.ndarray, part_type: type[PartT], gap: float = np.nan
) -> list[Layer[PartT]]:
    """Paint the volumes or the surfaces, with `gap` where there is no value.

    Parts that share a grid or a mesh are merged. Where they overlap, the first one wins.
    """
    layers: dict[object, Layer[PartT]] = {}
    for part in anatomy.parts:
        if not isinstance(part, part_type):
            continue
        place = part.labels.shape, _place(part)
        painted = anatomy.paint(values, part)
        painted[np.isnan(painted)] = gap
        if layer := layers.get(place):
            layer.values = np.where(layer.is_labelled, layer.values, painted)
            layer.is_labelled |= part.labels > 0
        else:
            layers[place] = Layer(part, painted, part.labels > 0)
    return list(layers.values())


def nifti_image(anatomy: Anatomy, volume: np.ndarray, affine: np.ndarray) -> nib.Nifti1Image:
    """Wrap (x, y, z) values in a header that says whether they are in MNI space."""
    image = nib.Nifti1Image(volume, affine)
    image.set_sform(affine, "mni" if anatomy.space.is_mni else "aligned")
    image.header.set_xyzt_units("mm")
    return image


def gifti_image(surfaces: list[Layer[Surface]], name: str) -> gifti.GiftiImage:
    """Make an image with a data array for each surface, which names its structure."""
    structures = [{"AnatomicalStructurePrimary": gifti_name(s.part.structure)} for s in surfaces]
    arrays = [
        gifti.GiftiDataArray(surface.values, meta=gifti.GiftiMetaData(Name=name, **structure))
        for surface, structure in zip(surfaces, structures, strict=True)
    ]
    metadata = structures[0] if len(surfaces) == 1 else {}
    return gifti.GiftiImage(meta=gifti.GiftiMetaData(metadata), darrays=arrays)


def cifti_image(
    anatomy: Anatomy, values: np.ndarray, name: str, gap: float = np.nan
) -> cifti2.Cifti2Image:
    """Make a dense scalar image, of the source's grayordinates or of all that an atlas labels."""
    if anatomy.image_format.name == "cifti":
        brain_models = _source_grayordinates(anatomy)
    else:
        layers = _cifti_layers(anatomy, values, gap)
        first, *others = (_grayordinates(layer) for layer in layers if layer.is_labelled.any())
        brain_models = sum(others, first)
    row = cifti_row(anatomy, values, gap)
    image = cifti2.Cifti2Image(row[None], (cifti2.ScalarAxis([name]), brain_models))
    image.nifti_header.set_intent("ConnDenseScalar")
    return image


def cifti_row(anatomy: Anatomy, values: np.ndarray, gap: float = np.nan) -> np.ndarray:
    """Give the (grayordinates,) that `cifti_image` holds."""
    if anatomy.image_format.name == "cifti":
        return np.where(np.isnan(values), gap, values).astype(np.float32)
    layers = _cifti_layers(anatomy, values, gap)
    return np.concatenate([layer.values[layer.is_labelled] for layer in layers])


def _cifti_layers(anatomy: Anatomy, values: np.ndarray, gap: float) -> list[Layer]:
    volumes = paint_layers(anatomy, values, Volume, gap)[:1]  # the format has one grid
    return [*paint_layers(anatomy, values, Surface, gap), *volumes]


def _place(part: Volume | Surface) -> str | bytes:
    return part.structure if isinstance(part, Surface) else part.affine.tobytes()


def _hemisphere(surfaces: list[Layer[Surface]], side: str) -> Layer[Surface]:
    require_choice("hemisphere", side, CORTEX)
    for surface in surfaces:
        if surface.part.structure == CORTEX[side]:
            return surface
    raise InputError(f"The map has no surface of hemisphere {side}; leave out hemisphere=.")


def _grayordinates(layer: Layer) -> cifti2.BrainModelAxis:
    if isinstance(layer.part, Surface):
        return cifti2.BrainModelAxis.from_mask(layer.is_labelled, layer.part.structure)
    return cifti2.BrainModelAxis.from_mask(layer.is_labelled, "other", layer.part.affine)


@lru_cache(maxsize=1)
def _source_grayordinates(anatomy: Anatomy) -> cifti2.BrainModelAxis:
    """Rebuild the columns of a CIFTI source. Each element's label is its column plus 1."""
    names, sizes = zip(*anatomy.image_format.structures, strict=True)
    voxels = np.full((len(anatomy.labels), 3), -1)
    vertices = np.full(len(anatomy.labels), -1)
    affine = shape = None
    vertex_counts = {}
    for part in anatomy.parts:
        columns = part.labels[part.labels > 0] - 1
        if isinstance(part, Volume):
            voxels[columns] = np.argwhere(part.labels)
            shape, affine = part.grid
        else:
            vertices[columns] = np.flatnonzero(part.labels)
            vertex_counts[part.structure] = len(part.labels)
    structures = np.repeat(names, sizes)
    return cifti2.BrainModelAxis(structures, voxels, vertices, affine, shape, vertex_counts)
