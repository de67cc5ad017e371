"""Opening an image safely, and what its header says of its space, hemisphere and timing."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel as nib
from nibabel import cifti2

from counterbold.data import limits
from counterbold.data.brain.atlas import CORTEX, EITHER_CORTEX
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
from counterbold.errors import InputError
from counterbold.io.images.placement import AMBIGUOUS_VERTEX_COUNT
from counterbold.io.names.bids import ending, hemisphere
from counterbold.io.recording import stated_tr

NIFTI_SPACES = {1: NATIVE, 3: "Talairach", 4: MNI}  # by sform or qform code; 2 is only "aligned"
AFNI_SPACES = {"ORIG": NATIVE, "TLRC": "Talairach", "TT_N27": "Talairach"}
SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3}
SHORTEST_TR = 0.02  # seconds; below it, a header's unit is wrong


def open_image(path: Path) -> Any:
    """Open an image with nibabel, and refuse one that declares more data than the limit.

    Only GIFTI data are read at once. Those of other formats stay on disk until they are used.
    """
    if ending(path).endswith(".gii"):
        _require_gifti_within_limit(path)
        return nib.load(path)
    if re.fullmatch(r"\.[dp]\w+\.nii", ending(path)):
        image = _open_cifti(path)
    else:
        image = nib.load(path, keep_file_open=True)  # or each part of a gzip would start over
    size = math.prod(image.shape) * image.dataobj.dtype.itemsize
    limits.require_within(size, limits.IMAGE_BYTES, "bytes when unpacked")
    return image


def count_grayordinates(path: Path) -> int:
    """Count a dense CIFTI file's columns without parsing its XML. Any other file has 0."""
    if not re.match(r"\.d\w+\.nii", ending(path)):
        return 0
    with suppress(Exception), nib.openers.ImageOpener(str(path)) as file:
        header = nib.Nifti2Header(file.read(nib.Nifti2Header.sizeof_hdr), check=False)
        return int(header["dim"][6])
    return 0  # a broken file is reported when it is read


def cifti_tr(row_axis: Any) -> float | None:
    """Return the repetition time in seconds, if the rows of a CIFTI file are frames."""
    is_time = isinstance(row_axis, cifti2.SeriesAxis) and row_axis.unit == "SECOND"
    return stated_tr(float(row_axis.step)) if is_time else None


def nifti_tr(image: Any) -> float | None:
    """Return the repetition time in seconds, if a 4D image's header gives it with a unit."""
    if not isinstance(image, nib.Nifti1Image):
        return None
    _, time_unit = image.header.get_xyzt_units()
    seconds = SECONDS_PER_UNIT.get(time_unit, 0) * float(image.header.get_zooms()[-1])
    return stated_tr(seconds) if seconds > SHORTEST_TR else None


def structure_of(path: Path, in_metadata: str | None = None) -> str:
    """Return a surface's hemisphere as CIFTI names it. The file's name and metadata must agree."""
    by_name = hemisphere(path)
    by_metadata = {"CortexLeft": "L", "CortexRight": "R"}.get(in_metadata or "")
    if by_name and by_metadata and by_name != by_metadata:
        raise InputError(f"its name says hemisphere {by_name}, and its metadata {by_metadata}")
    side = by_name or by_metadata
    return CORTEX[side] if side else EITHER_CORTEX


def gifti_structure(path: Path, image: Any) -> str:
    """Return the hemisphere of a GIFTI image, as CIFTI names it."""
    key = "AnatomicalStructurePrimary"
    return structure_of(path, image.meta.get(key) or image.darrays[0].meta.get(key))


def space_of(path: Path, image: Any) -> Space:
    """Tell the space of the voxels of a NIfTI, AFNI or CIFTI image."""
    if isinstance(image, cifti2.Cifti2Image):
        grid = grid_of(image.header.get_axis(1))
        return volume_space(path.name, grid) if grid else Space()
    in_header = ""
    if isinstance(image, nib.Nifti1Pair):
        code = image.header["sform_code"] or image.header["qform_code"]
        in_header = NIFTI_SPACES.get(int(code), "")
    elif isinstance(image, nib.brikhead.AFNIImage):
        template = image.header.info.get("TEMPLATE_SPACE", "")
        in_header = MNI if Space(template).is_mni else AFNI_SPACES.get(template, template)
    return volume_space(path.name, Grid(image.shape[:3], image.affine), in_header)


def mesh_of(path: Path, vertex_counts: Collection[int]) -> Space:
    """Tell the mesh of a file's surfaces from its name or, at 164k vertices, from its format."""
    if not vertex_counts:
        return Space()
    if mesh := surface_space(path.name):
        return mesh
    if AMBIGUOUS_VERTEX_COUNT not in vertex_counts or ending(path).endswith(".gii"):
        return Space()
    return Space(FSAVERAGE if ending(path) == ".annot" else FSLR, BY_FORMAT)


def grid_of(brain_models: cifti2.BrainModelAxis) -> Grid | None:
    """Return the grid of the voxels among CIFTI grayordinates, or None if all are vertices."""
    if not brain_models.volume_mask.any():
        return None
    return Grid(brain_models.volume_shape, brain_models.affine)


def _require_gifti_within_limit(path: Path) -> None:
    limits.require_within(path.stat().st_size, limits.ARRAY_BYTES, "bytes")
    tags = re.findall(rb"<DataArray[^>]*>", path.read_bytes())
    n_values = sum(math.prod(map(int, re.findall(rb'Dim\d="(\d+)"', tag))) for tag in tags)
    limits.require_within(4 * n_values, limits.ARRAY_BYTES, "bytes when unpacked")


def _open_cifti(path: Path) -> Any:
    """Build it from its NIfTI-2 container, since nibabel refuses a CIFTI file whose pixdim is 0."""
    with nib.openers.ImageOpener(str(path)) as file:
        header = nib.Nifti2Header.from_fileobj(file, check=False)
    extensions = [item for item in header.extensions if isinstance(item, cifti2.Cifti2Extension)]
    if not extensions:
        raise InputError("it has no CIFTI header")
    shape = tuple(int(size) for size in header["dim"][5 : header["dim"][0] + 1])
    slope, intercept = header.get_slope_inter()
    dtype, offset = header.get_data_dtype(), header.get_data_offset()
    data = nib.arrayproxy.ArrayProxy(path, (shape, dtype, offset, slope or 1.0, intercept or 0.0))
    return cifti2.Cifti2Image(data, extensions[0].get_object())
