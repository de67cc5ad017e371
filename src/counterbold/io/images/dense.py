"""NIfTI, AFNI, CIFTI and GIFTI behind one view: rows of values, and the place of each column."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel import cifti2

from counterbold.data import limits
from counterbold.data.brain.atlas import Volume
from counterbold.data.brain.spaces import (
    BY_FORMAT,
    FSAVERAGE,
    FSLR,
    MNI,
    NATIVE,
    Grid,
    Space,
    surface_space,
    volume_space,
)
from counterbold.errors import InputError, format_shape
from counterbold.io.images.placement import SHARED_VERTEX_COUNT
from counterbold.io.names.bids import ending, hemisphere
from counterbold.io.recording import stated_tr

CORTEX = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
EITHER_CORTEX = "CIFTI_STRUCTURE_CORTEX"
SHORTEST_TR = 0.02  # seconds; below it, a header's unit is wrong
CHUNK = 1 << 23  # values read at a time
NIFTI_SPACES = {1: NATIVE, 3: "Talairach", 4: MNI}  # by sform or qform code; 2 is only "aligned"
AFNI_SPACES = {"ORIG": NATIVE, "TLRC": "Talairach", "TT_N27": "Talairach"}
ROUNDING = 1e-3  # of a label that was stored as a float


class BrainModels(cifti2.BrainModelAxis):
    """A cohort's voxels and vertices, with the space and the mesh of the files that they are of."""

    spaces: tuple[Space, Space] | None = None

    @classmethod
    def placed(cls, axis: cifti2.BrainModelAxis, space: Space, mesh: Space) -> "BrainModels":
        models = cls(
            axis.name, axis.voxel, axis.vertex, axis.affine, axis.volume_shape, axis.nvertices
        )
        models.spaces = space, mesh
        return models


@dataclass(frozen=True)
class Dense:
    """Frames or maps of a volume (`grid`) or of grayordinates (`models`)."""

    chunks: Callable[[], Iterator[np.ndarray]]  # each (rows, elements); voxels in Fortran order
    kind: str | None
    models: cifti2.BrainModelAxis | None = None
    grid: Grid | None = None  # also of the voxels among grayordinates
    tr: float | None = None
    description: str = ""
    space: Space = field(default_factory=Space)  # of its voxels
    mesh: Space = field(default_factory=Space)  # of its vertices


def open_image(path: Path) -> Any:
    """The header is read, and the declared size checked; the data stay on disk."""
    if ending(path).endswith(".gii"):
        _check_gifti_size(path)
        return nib.load(path)
    if re.fullmatch(r"\.[dp]\w+\.nii", ending(path)):
        image = _open_cifti(path)
    else:
        image = nib.load(path, keep_file_open=True)  # or each part of a gzip would start over
    size = math.prod(image.shape) * image.dataobj.dtype.itemsize
    limits.require_within(size, limits.IMAGE_BYTES, "bytes when unpacked")
    return image


def _check_gifti_size(path: Path) -> None:
    limits.require_within(path.stat().st_size, limits.ARRAY_BYTES, "bytes")
    tags = re.findall(rb"<DataArray[^>]*>", path.read_bytes())
    size = sum(4 * math.prod(map(int, re.findall(rb'Dim\d="(\d+)"', tag))) for tag in tags)
    limits.require_within(size, limits.ARRAY_BYTES, "bytes when unpacked")


def _open_cifti(path: Path) -> Any:
    """Built from its NIfTI-2 container, since nibabel refuses a CIFTI file whose pixdim is 0."""
    with nib.openers.ImageOpener(str(path)) as file:
        header = nib.Nifti2Header.from_fileobj(file, check=False)
    described = [e for e in header.extensions if isinstance(e, cifti2.Cifti2Extension)]
    if not described:
        raise InputError("it has no CIFTI header")
    shape = tuple(int(size) for size in header["dim"][5 : header["dim"][0] + 1])
    slope, intercept = header.get_slope_inter()
    layout = (
        shape,
        header.get_data_dtype(),
        header.get_data_offset(),
        slope or 1.0,
        intercept or 0.0,
    )
    return cifti2.Cifti2Image(nib.arrayproxy.ArrayProxy(path, layout), described[0].get_object())


def grayordinates(path: Path) -> int:
    """Their number in a CIFTI file, without parsing its XML; 0 if it is broken."""
    with suppress(Exception), nib.openers.ImageOpener(str(path)) as file:
        return int(nib.Nifti2Header(file.read(nib.Nifti2Header.sizeof_hdr), check=False)["dim"][6])
    return 0


def series_step(axis: Any) -> float | None:
    is_time = isinstance(axis, cifti2.SeriesAxis) and axis.unit == "SECOND"
    return stated_tr(float(axis.step)) if is_time else None


def structure_of(path: Path, stated: str | None = None) -> str:
    """The hemisphere of a surface file, from its name and its metadata, which must agree."""
    inside = {"CortexLeft": "L", "CortexRight": "R"}.get(stated or "")
    sides = {hemisphere(path), inside} - {None}
    if len(sides) > 1:
        raise InputError(f"its name says hemisphere {hemisphere(path)}, and its metadata {inside}")
    return CORTEX[sides.pop() or ""] if sides else EITHER_CORTEX


def gifti_structure(path: Path, image: Any) -> str:
    key = "AnatomicalStructurePrimary"
    return structure_of(path, image.meta.get(key) or image.darrays[0].meta.get(key))


def space_of(path: Path, image: Any) -> Space:
    """Of the voxels of a NIfTI, AFNI or CIFTI file."""
    if isinstance(image, cifti2.Cifti2Image):
        grid = _grid_of(image.header.get_axis(1))
        return volume_space(path.name, grid) if grid else Space()
    in_header = ""
    if isinstance(image, nib.Nifti1Pair):
        code = image.header["sform_code"] or image.header["qform_code"]
        in_header = NIFTI_SPACES.get(int(code), "")
    elif isinstance(image, nib.brikhead.AFNIImage):
        template = image.header.info.get("TEMPLATE_SPACE", "")
        in_header = MNI if Space(template).is_mni else AFNI_SPACES.get(template, template)
    return volume_space(path.name, (image.shape[:3], image.affine), in_header)


def mesh_of(path: Path, vertex_counts: Collection[int]) -> Space:
    """By its name. Where two meshes have its size, FreeSurfer's and HCP's formats tell."""
    mesh = surface_space(path.name) if vertex_counts else Space()
    if mesh or SHARED_VERTEX_COUNT not in vertex_counts or ending(path).endswith(".gii"):
        return mesh
    return Space(FSAVERAGE if ending(path) == ".annot" else FSLR, BY_FORMAT)


def _grid_of(models: cifti2.BrainModelAxis) -> Grid | None:
    return (models.volume_shape, models.affine) if models.volume_mask.any() else None


def open_dense(files: tuple[Path, ...]) -> Dense:
    images = [open_image(file) for file in files]
    path, image = files[0], images[0]
    if isinstance(image, nib.GiftiImage):
        dense = _gifti(files, images)
    elif isinstance(image, cifti2.Cifti2Image):
        dense = _cifti(path, image)
    else:
        return replace(_volume(image), space=space_of(path, image))
    assert dense.models is not None
    return replace(dense, mesh=mesh_of(path, dense.models.nvertices.values()))


def _volume(image: Any) -> Dense:
    if image.ndim not in (3, 4):
        raise InputError(f"it is an image of shape {format_shape(image.shape)}, not 3D or 4D")
    voxels, rows = math.prod(image.shape[:3]), math.prod(image.shape[3:])
    limits.require_within(rows, limits.FRAMES, "frames")
    step = max(1, CHUNK // voxels)

    def chunks() -> Iterator[np.ndarray]:
        for start in range(0, rows, step):
            part = (
                image.dataobj[..., start : start + step] if image.ndim == 4 else image.dataobj[...]
            )
            yield part.reshape(voxels, -1, order="F").T

    unit = image.header.get_xyzt_units()[1] if isinstance(image, nib.Nifti1Image) else None
    seconds = {"sec": 1.0, "msec": 1e-3}.get(unit or "", 0) if rows > 1 else 0
    step_seconds = seconds * float(image.header.get_zooms()[-1])
    tr = stated_tr(step_seconds) if step_seconds > SHORTEST_TR else None
    description = f"a {image.ndim}D image ({format_shape(image.shape)})"
    kind = "map" if rows == 1 else None
    return Dense(chunks, kind, None, (image.shape[:3], image.affine), tr, description)


def _cifti(path: Path, image: Any) -> Dense:
    rows, models = image.header.get_axis(0), image.header.get_axis(1)
    if not isinstance(models, cifti2.BrainModelAxis):
        raise InputError("its columns are not grayordinates, as its name says")

    def chunks() -> Iterator[np.ndarray]:
        data, step = np.asarray(image.dataobj), max(1, CHUNK // len(models))  # mapped, not copied
        return (data[start : start + step] for start in range(0, len(data), step))

    kind = "map" if isinstance(rows, cifti2.ScalarAxis) else None
    description = f"a dense CIFTI file ({format_shape(image.shape)})"
    grid = _grid_of(models)
    space = volume_space(path.name, grid) if grid else Space()
    return Dense(chunks, kind, models, grid, series_step(rows), description, space)


def _gifti(files: tuple[Path, ...], images: list[Any]) -> Dense:
    halves = [np.column_stack([array.data for array in image.darrays]).T for image in images]
    if len({len(half) for half in halves}) > 1:
        raise InputError("its hemispheres differ in length")
    first, *others = (
        cifti2.BrainModelAxis.from_surface(np.arange(half.shape[1]), half.shape[1], structure)
        for half, structure in zip(halves, map(gifti_structure, files, images), strict=True)
    )
    data = np.hstack(halves)
    description = f"a GIFTI file ({format_shape(data.shape)} vertices)"
    kind = "map" if len(data) == 1 else None
    return Dense(lambda: iter([data]), kind, sum(others, first), description=description)


def read_volume(path: Path) -> Volume:
    """A label image or a mask."""
    image = open_image(path)
    if len(image.shape) < 3 or math.prod(image.shape[3:]) > 1:
        raise InputError(f"it has shape {format_shape(image.shape)}; one 3D volume is needed")
    values = np.nan_to_num(np.asarray(image.dataobj)).reshape(image.shape[:3])
    is_stored_whole = np.issubdtype(image.get_data_dtype(), np.integer)
    step = float(getattr(image.dataobj, "slope", 0)) if is_stored_whole else 0
    return Volume(_whole_again(values, abs(step)), image.affine)


def _whole_again(values: np.ndarray, step: float) -> np.ndarray:
    """Whole numbers that only their storage has moved, as from 1 to 0.99998; others stay.

    step: between the values that the file can hold, if it scales integers.
    """
    if np.issubdtype(values.dtype, np.integer):
        return values
    distinct = np.unique(values)
    error = np.abs(distinct - distinct.round()).max()
    stay_apart = len(np.unique(distinct.round())) == len(distinct)
    if error <= ROUNDING or (stay_apart and error <= step / 2 + ROUNDING):
        return values.round()
    return values


def on_grid(volume: Volume, shape: tuple[int, ...], affine: np.ndarray) -> np.ndarray:
    """Labels on another grid, by nearest neighbour, as nilearn's maskers resample them."""
    if volume.labels.shape == tuple(shape) and np.allclose(volume.affine, affine):
        return volume.labels
    from nilearn.image import resample_img
    from nilearn.image.resampling import BoundingBoxError

    image = nib.Nifti1Image(volume.labels.astype(np.int32), volume.affine)
    try:
        return np.asarray(resample_img(image, affine, shape, interpolation="nearest").dataobj)
    except BoundingBoxError:
        return np.zeros(shape, np.int32)
