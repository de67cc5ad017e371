"""What each pipeline's file names and sidecars add to its region series."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from counterbold.data.cohort import numbered, unique_names
from counterbold.errors import InputError
from counterbold.io.images.confounds import confound_files, mean_displacement, without_hash
from counterbold.io.names.bids import BOLD, Sidecars, entities, read_sidecar, stem
from counterbold.io.recording import FRAMES_FIRST, Recording, stated_tr
from counterbold.io.tables.table import column_key, read_table
from counterbold.io.tables.text import number

DERIVED = ("space", "res", "den", "desc", "hash")  # a run's sidecars may differ in these
UNSTEADY = "NumberOfVolumesDiscardedByNonsteadyStatesDetector"  # giga_connectome's
DISCARDED = re.compile("NumberOfVolumesDiscardedBy(?!Scanner|User)")  # those two precede the run
GIGA_DESC = r"denoise(?!d_)|\d|[^_]*(Simple|Scrubbing|Acompcor|Icaaroma)"  # no `denoise` in 0.5


def metadata_of(path: Path, sidecars: Sidecars) -> dict[str, Any]:
    """From the JSON file of the same name, and those that it inherits from."""
    metadata: dict[str, Any] = {}
    if pipeline_of(path) or BOLD.search(path.name):
        metadata |= sidecars.metadata(path, "bold.json", DERIVED)
    if "sub" in entities(path.name):
        metadata |= sidecars.metadata(path, f"{stem(path).rpartition('_')[2]}.json")
    return metadata | _own_sidecar(path)


def _own_sidecar(path: Path) -> dict[str, Any]:
    file = path.with_name(f"{stem(path)}.json")
    return read_sidecar(file) if file.is_file() else {}


def _with_bold_tr(r: Recording, sidecars: Sidecars) -> Recording:
    tr = stated_tr(sidecars.metadata(r.path, "bold.json", DERIVED).get("RepetitionTime"))
    return replace(r, tr=tr or r.tr)


def _with_own_tr(r: Recording) -> Recording:
    fields = {column_key(key): value for key, value in _own_sidecar(r.path).items()}
    return replace(r, tr=stated_tr(fields.get("repetitiontime") or fields.get("tr")) or r.tr)


def _halfpipe(r: Recording, sidecars: Sidecars) -> Recording:
    """Column k is label k, and the field for the sampling frequency holds the TR."""
    known = sidecars.metadata(r.path, "timeseries.json")
    tr = stated_tr(known.get("RepetitionTime")) or stated_tr(known.get("SamplingFrequency"))
    columns = r.columns or list(numbered(r.shape[1]))
    motion = known["FDMean"] if isinstance(known.get("FDMean"), float) else None
    return replace(r, tr=tr, columns=columns, labelled=True, motion=motion)


def _giga_connectome(r: Recording, sidecars: Sidecars) -> Recording:
    """The frequency is in hertz, and scrubbed frames are only counted."""
    metadata = sidecars.metadata(r.path, "timeseries.json")
    numbers = {key: n for key, n in metadata.items() if isinstance(n, int | float) and n > 0}
    hertz = numbers.get("SamplingFrequency")
    removed = sum(n for key, n in numbers.items() if DISCARDED.match(key))
    r = replace(r, removed_frames=int(removed), removed_at_start=int(numbers.get(UNSTEADY, 0)))
    r = replace(r, motion=numbers.get("MeanFramewiseDisplacement"))
    return replace(r, tr=stated_tr(1 / hertz)) if hertz else _with_bold_tr(r, sidecars)


def _xcp_d(r: Recording, sidecars: Sidecars) -> Recording:
    """Outliers are removed or interpolated, by mode; the TR stands in the BOLD sidecar."""
    outliers = sidecars.find(r.path, "outliers.tsv", DERIVED)
    censored = _flagged(outliers[0]) if outliers else None
    columns = r.columns and [without_hash(name) for name in r.columns]
    motion = mean_displacement(sidecars.find(r.path, "motion.tsv", DERIVED))
    return replace(_with_bold_tr(r, sidecars), columns=columns, censored=censored, motion=motion)


def _flagged(outliers: Path) -> list[bool]:
    table = read_table(outliers)
    hashed = [name for name in table.columns if without_hash(name) == "framewise_displacement"]
    column = table.column("framewise_displacement", *hashed)
    for row in table.rows:
        if number(row[column]) not in (0, 1):
            raise InputError(f"{outliers.name} flags a frame as {row[column]!r}, not as 0 or 1")
    return [number(row[column]) == 1 for row in table.rows]


def _dpabi(r: Recording, sidecars: Sidecars) -> Recording:
    """Labels outside the mask vanish; the order key says which are left, and of which mask."""
    person = stem(r.path).removeprefix("ROISignals_")
    key = r.path.with_name(f"ROI_OrderKey_{person}.tsv")
    if not key.exists():
        return r
    table = read_table(key, default_header=["order", "label"])
    if len(table.rows) != r.shape[1]:
        raise InputError(f"it has {r.shape[1]} columns, and {key.name} lists {len(table.rows)}")
    label = next((name for name in table.columns if "label" in name.lower()), None)
    labels = [row[label] for row in table.rows] if label else []
    if len(set(labels)) == len(table.rows):
        return replace(r, columns=labels, labelled=True)
    names = [_mask_name(row[table.columns[-1]], person) for row in table.rows]
    if labels:
        names = [f"{mask}_{label}" for mask, label in zip(names, labels, strict=True)]
    return replace(r, columns=unique_names(names), labelled=True)


def _mask_name(definition: str, person: str) -> str:
    """Each person has their own copy of a mask, such as Masks/FCROI_1_Sub_001.nii."""
    name = re.sub(r"\.(nii|img|hdr|txt)(\.gz)?$", "", PureWindowsPath(definition).name)
    return name.removesuffix(f"_{person}").removeprefix(f"{person}_")


Annotate = Callable[[Recording, Sidecars], Recording]
PIPELINES: dict[str, tuple[str, Annotate]] = {
    "HALFpipe": (r"_feature-.*_timeseries\.(tsv|txt)", _halfpipe),
    "giga_connectome": (rf"_(seg|atlas)-.*_desc-({GIGA_DESC}).*_timeseries\.tsv", _giga_connectome),
    "XCP-D": (r"_(seg|atlas)-.*_timeseries\.(tsv|ptseries\.nii)", _xcp_d),
    "C-PAC": (r"_atlas-.*_timeseries\.1D", _with_bold_tr),
    "DPABI": (r"^ROISignals_.+\.(mat|txt)", _dpabi),
    "FSL dual regression": (r"^dr_stage1_subject\d+\.txt", lambda recording, _: recording),
}
_ANY_PIPELINE = re.compile("|".join(form for form, _ in PIPELINES.values()))


def pipeline_of(path: Path) -> str | None:
    if not _ANY_PIPELINE.search(path.name):
        return None
    return next(name for name, (form, _) in PIPELINES.items() if re.search(form, path.name))


def annotate(recording: Recording, sidecars: Sidecars) -> Recording:
    if name := pipeline_of(recording.path):
        if len(recording.shape) != 2:
            raise InputError(f"it is not a table of frames and regions, as {name} writes")
        recording = PIPELINES[name][1](replace(recording, layout=FRAMES_FIRST), sidecars)
        return recording if recording.tr else _with_own_tr(recording)
    if "task" in entities(recording.name) and BOLD.search(recording.path.name):
        motion = mean_displacement(confound_files(recording.path))
        recording = replace(_with_bold_tr(recording, sidecars), motion=motion)
    return _with_own_tr(recording)
