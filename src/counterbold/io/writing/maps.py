"""Values of regions as NIfTI, GIFTI and CIFTI files, on the geometry that they came from."""

import gzip
from dataclasses import dataclass
from typing import Generic, TypeVar

import nibabel as nib
import numpy as np
from nibabel import cifti2, gifti

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import CORTEX, Surface, Volume
from counterbold.data.brain.spaces import Space

PartT = TypeVar("PartT", Volume, Surface)


@dataclass
class _Layer(Generic[PartT]):
    """The values on one grid or mesh. Both arrays have the shape of the part's labels."""

    part: PartT
    values: np.ndarray
    is_labelled: np.ndarray


def map_files(anatomy: Anatomy, values: np.ndarray, name: str) -> dict[str, bytes]:
    """Encode (elements,) values as images that a viewer opens, in which the map is called `name`.

    Returns:
        Each file's content, by the end of its name. Where there is no value, NIfTI files have 0,
        and GIFTI and CIFTI files have NaN.
    """
    volumes = _paint_layers(anatomy, values, [p for p in anatomy.parts if isinstance(p, Volume)])
    surfaces = _paint_layers(anatomy, values, [p for p in anatomy.parts if isinstance(p, Surface)])
    files = {}
    for number, volume in enumerate(volumes, 1):
        prefix = f"grid-{number}_" if len(volumes) > 1 else ""
        files[f"{prefix}statmap.nii.gz"] = _encode_nifti(volume, anatomy.space)
    for surface in surfaces:
        entity = _structure_entity(surface.part.structure)
        files[f"{entity}_statmap.func.gii"] = _encode_gifti(surface, name)
    if surfaces:  # a CIFTI file has room for only one grid
        files["statmap.dscalar.nii"] = _encode_cifti([*surfaces, *volumes[:1]], name)
    return files


def _paint_layers(anatomy: Anatomy, values: np.ndarray, parts: list[PartT]) -> list[_Layer[PartT]]:
    """Merge the parts that share a grid or a mesh. Where they overlap, the first one wins."""
    layers: dict[object, _Layer[PartT]] = {}
    for part in parts:
        place = part.structure if isinstance(part, Surface) else part.affine.tobytes()
        painted = anatomy.paint(values, part)
        is_labelled = part.labels > 0
        layer = layers.setdefault((part.labels.shape, place), _Layer(part, painted, is_labelled))
        layer.values = np.where(layer.is_labelled, layer.values, painted)
        layer.is_labelled = layer.is_labelled | is_labelled
    return list(layers.values())


def _structure_entity(structure: str) -> str:
    for side, cortex in CORTEX.items():
        if structure == cortex:
            return f"hemi-{side}"
    return f"structure-{_gifti_name(structure)}"


def _gifti_name(structure: str) -> str:
    """Such as CortexLeft for CIFTI_STRUCTURE_CORTEX_LEFT."""
    return structure.removeprefix("CIFTI_STRUCTURE_").title().replace("_", "")


def _encode_nifti(layer: _Layer[Volume], space: Space) -> bytes:
    image = nib.Nifti1Image(np.nan_to_num(layer.values), layer.part.affine)
    image.set_sform(layer.part.affine, "mni" if space.is_mni else "aligned")
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), 1, mtime=0)


def _encode_gifti(layer: _Layer[Surface], name: str) -> bytes:
    metadata = gifti.GiftiMetaData(AnatomicalStructurePrimary=_gifti_name(layer.part.structure))
    array = gifti.GiftiDataArray(layer.values, meta=gifti.GiftiMetaData(Name=name))
    return gifti.GiftiImage(meta=metadata, darrays=[array]).to_bytes()


def _encode_cifti(layers: list[_Layer], name: str) -> bytes:
    axes = [_brain_models(layer) for layer in layers if layer.is_labelled.any()]
    values = np.concatenate([layer.values[layer.is_labelled] for layer in layers])
    image = cifti2.Cifti2Image(values[None], (cifti2.ScalarAxis([name]), sum(axes[1:], axes[0])))
    image.nifti_header.set_intent("ConnDenseScalar")
    return image.to_bytes()


def _brain_models(layer: _Layer) -> cifti2.BrainModelAxis:
    if isinstance(layer.part, Surface):
        return cifti2.BrainModelAxis.from_mask(layer.is_labelled, layer.part.structure)
    return cifti2.BrainModelAxis.from_mask(layer.is_labelled, "other", layer.part.affine)
