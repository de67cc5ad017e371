"""Finds when a run's first stored frame was acquired, on the clock of its events.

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
from counterbold.io.discovery.pipelines import (
    DERIVED_ENTITIES,
    NON_STEADY_FIELD,
    metadata_of,
    pipeline_of,
)
from counterbold.io.names.bids import Sidecars
from counterbold.io.tables.table import read_table

DROPPED_FIELDS = ("DummyScans", NON_STEADY_FIELD)
HOW_TO_STATE = (
    'state how many were dropped at the start, such as {"DummyScans": 4}, in its JSON sidecar'
)


@dataclass(frozen=True)
class Start:
    """The time of a run's first stored frame."""

    seconds: float
    is_stated: bool  # false if no file says whether frames were dropped


class StartFinder:
    """Finds each run's `Start`. A file of settings that several runs share is read once."""

    def __init__(self, sidecars: Sidecars) -> None:
        self._sidecars = sidecars
        self._dropped_by_dpabi = cache(_dropped_by_dpabi)
        self._dropped_by_afni = cache(_dropped_by_afni)

    def find(self, path: Path, tr: float, n_frames: int, raw_image: Path | None) -> Start:
        """Return the start of the run at `path`.

        `n_frames` includes the censored frames. `raw_image` is the run as it was acquired.
        """
        metadata = metadata_of(path, self._sidecars)
        if metadata.get("ScanStart") is not None:  # HALFpipe's, which includes its dummy scans
            return Start(_as_number(metadata["ScanStart"], "ScanStart"), is_stated=True)
        n_dropped = self._count_dropped(path, metadata)
        if n_dropped is None and raw_image:
            drops_only_first = pipeline_of(path) == "XCP-D"
            n_dropped = _dropped_from_raw_image(raw_image, n_frames, drops_only_first)
        if n_dropped is None and _xcp_d_dummy_scans(path) == "auto":
            raise InputError(
                "XCP-D chose its dummy scans, and no table says how many; give the raw BIDS "
                f"folder as --events, or {HOW_TO_STATE}"
            )
        seconds = _first_frame_time(metadata, tr) + tr * (n_dropped or 0)
        return Start(seconds, is_stated=n_dropped is not None)

    def _count_dropped(self, path: Path, metadata: dict[str, Any]) -> float | None:
        """The frames dropped at the start, by the sidecar or the pipeline's settings."""
        for name in DROPPED_FIELDS:
            if metadata.get(name) is not None:
                return _as_number(metadata[name], name)
        match pipeline_of(path):
            case "XCP-D":
                return _dropped_by_xcp_d(path, self._sidecars)
            case "C-PAC":
                return _dropped_by_c_pac(metadata)
            case "DPABI":
                return self._dropped_by_dpabi(path.absolute().parent)
        return self._dropped_by_afni(path.parent)


def _as_number(value: object, name: str) -> float:
    with suppress(ValueError):
        number = float(str(value))
        if np.isfinite(number):
            return number
    raise InputError(f"its {name} is {value!r}, and must be a number for events to be placed")


def _first_frame_time(metadata: dict[str, Any], tr: float) -> float:
    """Slice timing correction moves every frame, which fMRIPrep records as `StartTime`."""
    times = [
        _as_number(time, "VolumeTiming") for time in np.ravel(metadata.get("VolumeTiming") or [])
    ]
    if times and np.ptp(np.array(times) - tr * np.arange(len(times))) > tr / 4:
        raise InputError(
            f"by its VolumeTiming its frames are not {tr:g} s apart, so events cannot be placed"
        )
    return _as_number(metadata.get("StartTime") or 0, "StartTime") + min(times, default=0)


def _dropped_from_raw_image(raw_image: Path, n_frames: int, drops_only_first: bool) -> int | None:
    """By the difference in length, which is an error unless only first frames can be gone."""
    import nibabel as nib

    try:
        n_acquired = nib.Nifti1Image.from_filename(raw_image).shape[-1]
    except Exception:  # such as a DataLad link whose content was never fetched
        return None
    if n_acquired < n_frames:
        return None
    if n_acquired > n_frames and not drops_only_first:
        raise InputError(
            f"it has {n_frames} of the {n_acquired} frames of {raw_image.name}, and nothing says "
            f"which, so events cannot be placed; {HOW_TO_STATE}"
        )
    return n_acquired - n_frames


def _dropped_by_xcp_d(path: Path, sidecars: Sidecars) -> float | None:
    """By the run's quality table, or else by the settings in its log."""
    for suffix in ("qc.tsv", "qc.csv"):
        for file in sidecars.find(path, suffix, DERIVED_ENTITIES):
            for name, cell in read_table(file).rows[0].items():
                if name.startswith("num_dummy_volumes"):
                    return _as_number(cell, f"num_dummy_volumes in {file.name}")
    setting = _xcp_d_dummy_scans(path)
    return None if setting in (None, "auto") else _as_number(setting, "dummy_scans")


def _xcp_d_dummy_scans(path: Path) -> object:
    """The setting in the person's latest log. The logs' folders begin with the date."""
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
    return None if setting is None else _as_number(setting, "start_tr")


def _dropped_by_dpabi(folder: Path) -> float | None:
    """By the settings that DPARSF saves above Results/ROISignals_…/, once for each pass."""
    from scipy.io import loadmat

    counts = set()
    for parent in folder.parents[:2]:
        for file in parent.glob("DPARSF*_AutoSave_*.mat"):
            with naming_file(file):
                settings = loadmat(file, simplify_cells=True).get("Cfg", {})
            if "RemoveFirstTimePoints" in settings:
                count = _as_number(settings["RemoveFirstTimePoints"], "RemoveFirstTimePoints")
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
        if "TRs removed (per run)" not in review:
            continue
        n_dropped = int(review["TRs removed (per run)"])
        if n_dropped and int(review.get("num runs found", 1)) > 1:
            raise InputError(
                f"by {file.name} it joins runs that each lost their first frames, so events "
                'cannot be placed; if they count the stored frames, state {"DummyScans": 0} in '
                "its JSON sidecar"
            )
        return n_dropped
    return None
