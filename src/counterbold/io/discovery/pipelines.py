"""Recognises each pipeline's region series, and reads the sidecars of these and its matrices."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from counterbold.data.cohort import numbered, unique_names
from counterbold.data.kinds.matrices.forms import VECTOR_ORDERS
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.errors import InputError, counted
from counterbold.io.images.confounds import confound_files, mean_displacement, without_hash
from counterbold.io.names.bids import BOLD, Sidecars, entities, read_sidecar, stem
from counterbold.io.names.matrices import is_named_as_matrix
from counterbold.io.recording import FRAMES_FIRST, Recording, stated_tr
from counterbold.io.tables.table import column_key, read_table
from counterbold.io.tables.text import number

DERIVED_ENTITIES = ("space", "res", "den", "desc", "hash")  # a run's sidecars may differ in these
# giga_connectome's fields for the frames that it removed. Those that the scanner or the user
# discarded precede the run.
NON_STEADY_FIELD = "NumberOfVolumesDiscardedByNonsteadyStatesDetector"
DISCARDED_FIELD = re.compile("NumberOfVolumesDiscardedBy(?!Scanner|User)")
DPABI_PREFIX = re.compile("ROI(Signals|Correlation(_FisherZ)?)_")
GIGA_DESC = r"denoise(?!d_)|\d|[^_]*(Simple|Scrubbing|Acompcor|Icaaroma)"  # no `denoise` in 0.5


def pipeline_of(path: Path) -> str | None:
    """Return the name of the pipeline whose region series are named like this file."""
    if not _ANY_PIPELINE.search(path.name):
        return None
    return next(
        name for name, pipeline in PIPELINES.items() if re.search(pipeline.pattern, path.name)
    )


def annotate(recording: Recording, sidecars: Sidecars) -> Recording:
    """Add what the files beside a recording say: its TR, motion, labels and censored frames."""
    if is_named_as_matrix(recording.path):
        return _annotate_matrix(replace(recording, kind="matrix"), sidecars)
    if name := pipeline_of(recording.path):
        if len(recording.shape) != 2:
            raise InputError(f"it is not a table of frames and regions, as {name} writes")
        recording = PIPELINES[name].annotate(replace(recording, layout=FRAMES_FIRST), sidecars)
        return recording if recording.tr else _with_same_name_tr(recording)
    if "task" in entities(recording.name) and BOLD.search(recording.path.name):
        motion = mean_displacement(confound_files(recording.path))
        recording = replace(_with_bold_tr(recording, sidecars), motion=motion)
    return _with_same_name_tr(recording)


def _annotate_matrix(matrix: Recording, sidecars: Sidecars) -> Recording:
    """A pipeline's matrix has the labels and the motion of the series that it was computed from."""
    matrix = _with_stated_measure(matrix)
    if len(matrix.shape) != 2:
        return matrix
    if DPABI_PREFIX.match(matrix.path.name):
        return _dpabi(matrix, sidecars)
    if "_feature-" in matrix.path.name:
        return _halfpipe(matrix, sidecars)
    if matrix.columns:
        matrix = replace(matrix, columns=[without_hash(name) for name in matrix.columns])
    motion = mean_displacement(sidecars.find(matrix.path, "motion.tsv", DERIVED_ENTITIES))
    if motion is None:  # it is giga_connectome's, and not XCP-D's
        motion = _giga_connectome(matrix, sidecars).motion
    return replace(matrix, motion=motion)


def _with_stated_measure(matrix: Recording) -> Recording:
    """The sidecar of an exported matrix gives its measure, and a vector's order and regions."""
    sidecar = _same_name_sidecar(matrix.path)
    if sidecar.get("Measure") in list(MEASURES):
        matrix = replace(matrix, measure=sidecar["Measure"])
    if sidecar.get("Form") in VECTOR_ORDERS and "Regions" in sidecar:
        values = matrix.values.reshape((math.prod(matrix.shape),))
        matrix = replace(matrix, values=values, layout=sidecar["Form"], columns=sidecar["Regions"])
    return matrix


def metadata_of(path: Path, sidecars: Sidecars) -> dict[str, Any]:
    """Merge the JSON file of a scan's name with those that the scan inherits from."""
    metadata: dict[str, Any] = {}
    if pipeline_of(path) or BOLD.search(path.name):
        metadata |= sidecars.metadata(path, "bold.json", DERIVED_ENTITIES)
    if "sub" in entities(path.name):
        suffix = stem(path).rpartition("_")[2]
        metadata |= sidecars.metadata(path, f"{suffix}.json")
    return metadata | _same_name_sidecar(path)


def _same_name_sidecar(path: Path) -> dict[str, Any]:
    file = path.with_name(f"{stem(path)}.json")
    return read_sidecar(file) if file.is_file() else {}


def _with_bold_tr(recording: Recording, sidecars: Sidecars) -> Recording:
    metadata = sidecars.metadata(recording.path, "bold.json", DERIVED_ENTITIES)
    return replace(recording, tr=stated_tr(metadata.get("RepetitionTime")) or recording.tr)


def _with_same_name_tr(recording: Recording) -> Recording:
    fields = {column_key(key): value for key, value in _same_name_sidecar(recording.path).items()}
    tr = stated_tr(fields.get("repetitiontime") or fields.get("tr"))
    return replace(recording, tr=tr or recording.tr)


def _halfpipe(recording: Recording, sidecars: Sidecars) -> Recording:
    """Column k is label k, and the field for the sampling frequency holds the TR."""
    metadata = sidecars.metadata(recording.path, "timeseries.json")
    tr = stated_tr(metadata.get("RepetitionTime")) or stated_tr(metadata.get("SamplingFrequency"))
    columns = recording.columns or list(numbered(recording.shape[1]))
    motion = metadata["FDMean"] if isinstance(metadata.get("FDMean"), float) else None
    return replace(recording, tr=tr, columns=columns, labelled=True, motion=motion)


def _giga_connectome(recording: Recording, sidecars: Sidecars) -> Recording:
    """The frequency is in hertz, and scrubbed frames are only counted."""
    metadata = sidecars.metadata(recording.path, "timeseries.json")
    numbers = {
        key: value
        for key, value in metadata.items()
        if isinstance(value, int | float) and value > 0
    }
    n_removed = sum(count for key, count in numbers.items() if DISCARDED_FIELD.match(key))
    recording = replace(
        recording,
        removed_frames=int(n_removed),
        removed_at_start=int(numbers.get(NON_STEADY_FIELD, 0)),
        motion=numbers.get("MeanFramewiseDisplacement"),
    )
    if hertz := numbers.get("SamplingFrequency"):
        return replace(recording, tr=stated_tr(1 / hertz))
    return _with_bold_tr(recording, sidecars)


def _xcp_d(recording: Recording, sidecars: Sidecars) -> Recording:
    """Outliers are removed or interpolated, depending on the mode. The BOLD sidecar has the TR."""
    outlier_tables = sidecars.find(recording.path, "outliers.tsv", DERIVED_ENTITIES)
    censored = _read_outliers(outlier_tables[0]) if outlier_tables else None
    if recording.columns:
        recording = replace(recording, columns=[without_hash(name) for name in recording.columns])
    motion = mean_displacement(sidecars.find(recording.path, "motion.tsv", DERIVED_ENTITIES))
    return replace(_with_bold_tr(recording, sidecars), censored=censored, motion=motion)


def _read_outliers(file: Path) -> list[bool]:
    table = read_table(file)
    hashed = [name for name in table.columns if without_hash(name) == "framewise_displacement"]
    flags = table.cells(table.column("framewise_displacement", *hashed))
    for flag in flags:
        if number(flag) not in (0, 1):
            raise InputError(f"{file.name} flags a frame as {flag!r}, not as 0 or 1")
    return [number(flag) == 1 for flag in flags]


def _dpabi(recording: Recording, sidecars: Sidecars) -> Recording:
    """Labels outside the brain mask are dropped. The order key lists those that are left."""
    person = DPABI_PREFIX.sub("", stem(recording.path))
    order_key = recording.path.with_name(f"ROI_OrderKey_{person}.tsv")
    if not order_key.exists():
        return recording
    table = read_table(order_key, default_header=["order", "label"])
    n_regions = recording.shape[1]
    if len(table.rows) != n_regions:
        raise InputError(
            f"it has {counted(n_regions, 'column')}, and {order_key.name} lists {len(table.rows)}"
        )
    label_column = next((name for name in table.columns if "label" in name.lower()), None)
    labels = table.cells(label_column) if label_column else []
    if len(set(labels)) == n_regions:
        return replace(recording, columns=labels, labelled=True)
    names = [_mask_name(definition, person) for definition in table.cells(table.columns[-1])]
    if labels:
        names = [f"{mask}_{label}" for mask, label in zip(names, labels, strict=True)]
    return replace(recording, columns=unique_names(names), labelled=True)


def _mask_name(definition: str, person: str) -> str:
    """Each person has their own copy of a mask, such as Masks/FCROI_1_Sub_001.nii."""
    name = re.sub(r"\.(nii|img|hdr|txt)(\.gz)?$", "", PureWindowsPath(definition).name)
    return name.removesuffix(f"_{person}").removeprefix(f"{person}_")


class Pipeline(NamedTuple):
    """How to recognise a pipeline's region series, and how to read what lies beside them."""

    pattern: str  # of the file's name
    annotate: Callable[[Recording, Sidecars], Recording]


PIPELINES = {  # the first that matches applies
    "HALFpipe": Pipeline(r"_feature-.*_timeseries\.(tsv|txt)", _halfpipe),
    "giga_connectome": Pipeline(
        rf"_(seg|atlas)-.*_desc-({GIGA_DESC}).*_timeseries\.tsv", _giga_connectome
    ),
    "XCP-D": Pipeline(r"_(seg|atlas)-.*_timeseries\.(tsv|ptseries\.nii)", _xcp_d),
    "C-PAC": Pipeline(r"_atlas-.*_timeseries\.1D", _with_bold_tr),
    "DPABI": Pipeline(r"^ROISignals_.+\.(mat|txt)", _dpabi),
    "FSL dual regression": Pipeline(r"^dr_stage1_subject\d+\.txt", lambda recording, _: recording),
}
_ANY_PIPELINE = re.compile("|".join(pipeline.pattern for pipeline in PIPELINES.values()))
