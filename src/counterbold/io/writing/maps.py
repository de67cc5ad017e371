"""Values of regions, voxels or vertices as the content of NIfTI, GIFTI and CIFTI files."""

import gzip
from functools import lru_cache

import nibabel as nib
import numpy as np

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import CORTEX, Surface, Volume, gifti_name
from counterbold.data.brain.images import (
    Image,
    cifti_image,
    cifti_row,
    gifti_image,
    nifti_image,
    paint_layers,
    source_image,
)


def map_files(anatomy: Anatomy, values: np.ndarray, name: str) -> dict[str, bytes]:
    """Encode (elements,) values as images that a viewer opens, in which the map is called `name`.

    Returns:
        Each file's content, by the end of its name. Where there is no value, NIfTI files have 0,
        and GIFTI and CIFTI files have NaN.
    """
    volumes = paint_layers(anatomy, values, Volume, gap=0)
    files = {}
    for number, volume in enumerate(volumes, 1):
        prefix = f"grid-{number}_" if len(volumes) > 1 else ""
        image = nifti_image(anatomy, volume.values, volume.part.affine)
        files[f"{prefix}statmap.nii.gz"] = _compressed(image)
    if surface_files := _gifti_files(anatomy, values, name):
        files |= surface_files
        files["statmap.dscalar.nii"] = _cifti_file(anatomy, values, name)
    return files


def source_files(anatomy: Anatomy, values: np.ndarray, name: str) -> dict[str, bytes]:
    """Do as `map_files` does, but only in the format that the voxels or vertices were read from."""
    if anatomy.image_format.name == "gifti":
        return _gifti_files(anatomy, values, name)
    image = source_image(anatomy, values, name)
    if isinstance(image, nib.Nifti1Image):
        return {"statmap.nii.gz": _compressed(image)}
    return {"statmap.dscalar.nii": image.to_bytes()}


def _gifti_files(anatomy: Anatomy, values: np.ndarray, name: str) -> dict[str, bytes]:
    files = {}
    for surface in paint_layers(anatomy, values, Surface):
        entity = _structure_entity(surface.part.structure)
        files[f"{entity}_statmap.func.gii"] = gifti_image([surface], name).to_bytes()
    return files


def _cifti_file(anatomy: Anatomy, values: np.ndarray, name: str) -> bytes:
    image = _reusable_cifti(anatomy)
    image.dataobj[0] = cifti_row(anatomy, values)  # type: ignore[index]
    next(image.header.get_index_map(0).named_maps).map_name = name
    return image.to_bytes()


@lru_cache(maxsize=1)
def _reusable_cifti(anatomy: Anatomy) -> nib.Cifti2Image:
    """nibabel takes most of a second to build one, and an export writes a hundred."""
    return cifti_image(anatomy, np.zeros(len(anatomy.labels)), "")


def _structure_entity(structure: str) -> str:
    for side, cortex in CORTEX.items():
        if structure == cortex:
            return f"hemi-{side}"
    return f"structure-{gifti_name(structure)}"


def _compressed(image: Image) -> bytes:
    return gzip.compress(image.to_bytes(), 1, mtime=0)
