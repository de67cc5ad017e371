"""When a run's first stored frame was acquired, on the clock of its events.

That clock starts at the first frame of the raw image. BIDS's `NumberOfVolumesDiscardedBy…` count
frames before that one, and so shift nothing.
"""

import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from counterbold.errors import InputError, naming_file
from counterbold.io.discovery.pipelines import DERIVED, UNSTEADY, metadata_of, pipeline_of
from counterbold.io.names.bids import Sidecars
from counterbold.io.tables.table import read_table

DROPPED_FIELDS = ("DummyScans", UNSTEADY)
HOW_TO_STATE = (
    'state how many were dropped at the start, such as {"DummyScans": 4}, in its JSON sidecar'
)


@dataclass(frozen=True)
class Start:
    seconds: float
    is_stated: bool  # else no file says whether frames were dropped


class Starts:
    """Reads each of the files that several runs share once."""

    def __init__(self, sidecars: Sidecars) -> None:
        self.sidecars = sidecars
        self._dpabi, self._afni = cache(_dropped_by_dpabi), cache(_dropped_by_afni)

    def of(self, path: Path, tr: float, frames: int, raw_image: Path | None) -> Start:
        """frames: as stored, with the censored ones. raw_image: the run as it was acquired."""
        metadata = metadata_of(path, self.sidecars)
        if metadata.get("ScanStart") is not None:  # HALFpipe's, which includes its dummy scans
            return Start(_number(metadata["ScanStart"], "ScanStart"), True)
        dropped = self._dropped(path, metadata)
        if dropped is None and raw_image:
            dropped = _dropped_from(raw_image, frames, pipeline_of(path) == "XCP-D")
        if dropped is None and _xcp_d_setting(path) == "auto":
            raise InputError(
                "XCP-D chose its dummy scans, and no table says how many; give the raw BIDS "
                f"folder as --events, or {HOW_TO_STATE}"
            )
        return Start(_first_time(metadata, tr) + tr * (dropped or 0), dropped is not None)

    def _dropped(self, path: Path, metadata: dict[str, Any]) -> float | None:
        for name in DROPPED_FIELDS:
            if metadata.get(name) is not None:
                return _number(metadata[name], name)
        match pipeline_of(path):
            case "XCP-D":
                return _dropped_by_xcp_d(path, self.sidecars)
            case "C-PAC":
                return _dropped_by_c_pac(metadata)
            case "DPABI":
                return self._dpabi(path.absolute().parent)
        return self._afni(path.parent)


def _number(value: object, name: str) -> float:
    with suppress(ValueError):
        if np.isfinite(number := float(str(value))):
            return number
    raise InputError(f"its {name} is {value!r}, and must be a number for events to be placed")


def _first_time(metadata: dict[str, Any], tr: float) -> float:
    """Slice timing correction moves every frame, which fMRIPrep records as `StartTime`."""
    times = [_number(time, "VolumeTiming") for time in np.ravel(metadata.get("VolumeTiming") or [])]
    if times and np.ptp(np.array(times) - tr * np.arange(len(times))) > tr / 4:
        raise InputError(
            f"by its VolumeTiming its frames are not {tr:g} s apart, so events cannot be placed"
        )
    return _number(metadata.get("StartTime") or 0, "StartTime") + min(times, default=0)


def _dropped_from(raw_image: Path, frames: int, drops_only_first: bool) -> int | None:
    import nibabel as nib

    try:
        acquired = nib.Nifti1Image.from_filename(raw_image).shape[-1]
    except Exception:  # such as a DataLad link whose content was never fetched
        return None
    if acquired < frames:
        return None
    if acquired > frames and not drops_only_first:
        raise InputError(
            f"it has {frames} of the {acquired} frames of {raw_image.name}, and nothing says "
            f"which, so events cannot be placed; {HOW_TO_STATE}"
        )
    return acquired - frames


def _dropped_by_xcp_d(path: Path, sidecars: Sidecars) -> float | None:
    """By the run's quality table, or else by the settings in its log."""
    for suffix in ("qc.tsv", "qc.csv"):
        for file in sidecars.find(path, suffix, DERIVED):
            for name, cell in read_table(file).rows[0].items():
                if name.startswith("num_dummy_volumes"):
                    return _number(cell, f"num_dummy_volumes in {file.name}")
    setting = _xcp_d_setting(path)
    return None if setting in (None, "auto") else _number(setting, "dummy_scans")


def _xcp_d_setting(path: Path) -> object:
    """`dummy_scans` of the person's latest log; their names begin with the date."""
    folders = (folder for folder in path.absolute().parents if folder.name.startswith("sub-"))
    logs = sorted(log for folder in folders for log in folder.glob("log/*/xcp_d.toml"))
    if not logs:
        return None
    with naming_file(logs[-1]):
        return tomllib.loads(logs[-1].read_text("utf-8")).get("workflow", {}).get("dummy_scans")


def _dropped_by_c_pac(metadata: dict[str, Any]) -> float | None:
    setting: Any = metadata
    for key in ("CpacConfig", "functional_preproc", "truncation", "start_tr"):
        setting = setting.get(key) if isinstance(setting, dict) else None
    return None if setting is None else _number(setting, "start_tr")


def _dropped_by_dpabi(folder: Path) -> float | None:
    """By the settings that DPARSF saves above Results/ROISignals_…/, once for each pass."""
    from scipy.io import loadmat

    counts = set()
    for file in (f for above in folder.parents[:2] for f in above.glob("DPARSF*_AutoSave_*.mat")):
        with naming_file(file):
            settings = loadmat(file, simplify_cells=True).get("Cfg", {})
        if "RemoveFirstTimePoints" in settings:
            count = _number(settings["RemoveFirstTimePoints"], "RemoveFirstTimePoints")
            counts.add(count if settings.get("IsRemoveFirstTimePoints", True) else 0)
    if len(counts - {0}) > 1:
        raise InputError(
            f"DPARSF's saved settings differ in the time points that they remove; {HOW_TO_STATE}"
        )
    return max(counts, default=None)


def _dropped_by_afni(folder: Path) -> float | None:
    """By the review that afni_proc.py leaves beside its results, which join all runs."""
    for file in folder.glob("out.ss_review.*.txt"):
        with naming_file(file):
            review = dict(re.findall(r"^(.+?) *: *(\d+)", file.read_text("utf-8"), re.MULTILINE))
        if (removed := review.get("TRs removed (per run)")) is None:
            continue
        if int(removed) and int(review.get("num runs found", 1)) > 1:
            raise InputError(
                f"by {file.name} it joins runs that each lost their first frames, so events "
                'cannot be placed; if they count the stored frames, state {"DummyScans": 0} in '
                "its JSON sidecar"
            )
        return int(removed)
    return None
