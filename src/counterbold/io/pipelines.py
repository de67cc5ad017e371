"""What each pipeline's file names and sidecars add to its region series."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from counterbold.data.cohort import numbered
from counterbold.errors import InputError
from counterbold.io.bids import BOLD, Sidecars, entities, read_sidecar, stem
from counterbold.io.confounds import confound_files, mean_displacement
from counterbold.io.recording import FRAMES_FIRST, Recording, stated_tr
from counterbold.io.table import column_key, read_table
from counterbold.io.text import number

DERIVED = ("space", "res", "den", "desc", "hash")  # a run's sidecars may differ in these


def _with_bold_tr(r: Recording, sidecars: Sidecars) -> Recording:
    tr = stated_tr(sidecars.metadata(r.path, "bold.json", DERIVED).get("RepetitionTime"))
    return replace(r, tr=tr or r.tr)


def _with_own_tr(r: Recording) -> Recording:
    """From the JSON file of the same name."""
    file = r.path.with_name(f"{stem(r.path)}.json")
    if not file.is_file():
        return r
    known = {column_key(key): value for key, value in read_sidecar(file).items()}
    return replace(r, tr=stated_tr(known.get("repetitiontime") or known.get("tr")) or r.tr)


def _halfpipe(r: Recording, sidecars: Sidecars) -> Recording:
    """Column k is label k, and the field for the sampling frequency holds the TR."""
    known = sidecars.metadata(r.path, "timeseries.json")
    tr = stated_tr(known.get("RepetitionTime")) or stated_tr(known.get("SamplingFrequency"))
    columns = r.columns or list(numbered(r.shape[1]))
    motion = known["FDMean"] if isinstance(known.get("FDMean"), float) else None
    return replace(r, tr=tr, columns=columns, labelled=True, motion=motion)


def _giga_connectome(r: Recording, sidecars: Sidecars) -> Recording:
    """The frequency is in hertz, and scrubbed frames are only counted."""
    known = sidecars.metadata(r.path, "timeseries.json")
    numbers = {key: n for key, n in known.items() if isinstance(n, int | float) and n > 0}
    hertz = numbers.get("SamplingFrequency")
    removed = sum(n for key, n in numbers.items() if key.startswith("NumberOfVolumesDiscarded"))
    tr, motion = stated_tr(hertz and 1 / hertz), numbers.get("MeanFramewiseDisplacement")
    return replace(r, tr=tr, removed_frames=int(removed), motion=motion)


def _xcp_d(r: Recording, sidecars: Sidecars) -> Recording:
    """Outliers are removed or interpolated, by mode; the TR stands in the BOLD sidecar."""
    censored = None
    for outliers in sidecars.find(r.path, "outliers.tsv", DERIVED)[:1]:
        table = read_table(outliers)
        column = table.column("framewise_displacement")
        censored = [number(row[column]) == 1 for row in table.rows]
    columns = r.columns and [re.sub(r"_hash-[^_]+$", "", name) for name in r.columns]
    motion = mean_displacement(sidecars.find(r.path, "motion.tsv", DERIVED))
    return replace(_with_bold_tr(r, sidecars), columns=columns, censored=censored, motion=motion)


def _dpabi(r: Recording, sidecars: Sidecars) -> Recording:
    """Labels outside the mask vanish; the order key says which are left."""
    person = stem(r.path).removeprefix("ROISignals_")
    key = r.path.with_name(f"ROI_OrderKey_{person}.tsv")
    if not key.exists():
        return r
    table = read_table(key, default_header=["order", "label"])
    column = next((name for name in table.columns if "label" in name.lower()), table.columns[-1])
    labels = [row[column] for row in table.rows]
    if len(labels) != r.shape[1]:
        raise InputError(f"it has {r.shape[1]} columns, and {key.name} lists {len(labels)}")
    return replace(r, columns=labels, labelled=True)


Annotate = Callable[[Recording, Sidecars], Recording]
PIPELINES: dict[str, tuple[str, Annotate]] = {
    "HALFpipe": (r"_feature-.*_timeseries\.(tsv|txt)", _halfpipe),
    "giga_connectome": (r"_(seg|atlas)-.*_desc-denoise(?!d_).*_timeseries\.tsv", _giga_connectome),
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
