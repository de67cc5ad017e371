"""Values of regions as NIfTI, GIFTI and CIFTI files, on the geometry that they came from."""

import gzip
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import cifti2, gifti

from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Surface, Volume
from counterbold.data.brain.spaces import Space


def map_files(anatomy: Anatomy, values: np.ndarray, name: str) -> dict[str, bytes]:
    """By the end of their names. Volumes have 0 where there is no value, and surfaces NaN."""
    places: dict[Any, tuple[Volume | Surface, np.ndarray, np.ndarray]] = {}
    for part in anatomy.parts:  # those on one grid or mesh become one; the first has the say
        key = (
            part.labels.shape,
            part.structure if isinstance(part, Surface) else part.affine.tobytes(),
        )
        painted, inside = anatomy.paint(values, part), part.labels > 0
        _, earlier, taken = places.get(key, (part, painted, inside))
        places[key] = part, np.where(taken, earlier, painted), taken | inside
    volumes = [own for own in places.values() if isinstance(own[0], Volume)]
    surfaces = [own for own in places.values() if isinstance(own[0], Surface)]
    files = {}
    for i, (volume, painted, _) in enumerate(volumes):
        files[f"grid-{i + 1}_" * bool(volumes[1:]) + "statmap.nii.gz"] = _nifti(
            volume, painted, anatomy.space
        )
    for surface, painted, _ in surfaces:
        files[f"{_hemisphere(surface)}_statmap.func.gii"] = _gifti(surface, painted, name)
    if surfaces:
        files["statmap.dscalar.nii"] = _cifti(surfaces + volumes[:1], name)
    return files


def _hemisphere(surface: Any) -> str:
    name = surface.structure.removeprefix("CIFTI_STRUCTURE_")
    return {"CORTEX_LEFT": "hemi-L", "CORTEX_RIGHT": "hemi-R"}.get(
        name, f"structure-{_camel(name)}"
    )


def _camel(name: str) -> str:
    return name.removeprefix("CIFTI_STRUCTURE_").title().replace("_", "")


def _nifti(volume: Any, painted: np.ndarray, space: Space) -> bytes:
    image = nib.Nifti1Image(np.nan_to_num(painted), volume.affine)
    image.set_sform(volume.affine, "mni" if space.is_mni else "aligned")
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), 1, mtime=0)


def _gifti(surface: Any, painted: np.ndarray, name: str) -> bytes:
    about = gifti.GiftiMetaData(AnatomicalStructurePrimary=_camel(surface.structure))
    array = gifti.GiftiDataArray(painted, meta=gifti.GiftiMetaData(Name=name))
    return gifti.GiftiImage(meta=about, darrays=[array]).to_bytes()


def _cifti(places: list[Any], name: str) -> bytes:
    axes = [
        cifti2.BrainModelAxis.from_mask(inside, part.structure)
        if isinstance(part, Surface)
        else cifti2.BrainModelAxis.from_mask(inside, "other", part.affine)
        for part, _, inside in places
        if inside.any()
    ]
    values = np.concatenate([painted[inside] for _, painted, inside in places])
    image = cifti2.Cifti2Image(values[None], (cifti2.ScalarAxis([name]), sum(axes[1:], axes[0])))
    image.nifti_header.set_intent("ConnDenseScalar")
    return image.to_bytes()
