"""Files that keep each region's series in an array of its own, as CONN's do."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import stem
from counterbold.io.names.people import subject_in
from counterbold.io.recording import FRAMES_FIRST, Recording

CONN_FILE = re.compile(r"(ROI_Subject\d+)_(?:Condition|Session)\d+\.mat")
CONN_COVARIATE = re.compile(
    r"gr[ae]y ?matter|white ?matter|csf|realignment|scrubbing|qc_.*|effect of .*", re.IGNORECASE
)
SERIES_WORD = re.compile(r"roi|region|parcel|series|signal|course|(?<![a-z])t[sc](?![a-z])")
MAP_WORD = re.compile(r"beta|cope|contrast|map|stats?(?![a-z])|(?<![a-z])con(?![a-z])")


def is_conn(arrays: Mapping[str, np.ndarray]) -> bool:
    if "data{1}" not in arrays or "names{1}" not in arrays:
        return False
    variables = {key.partition("{")[0] for key in arrays}
    return bool(variables & {"xyz", "data_sessions"}) or str(arrays["names{1}"]) == "Grey Matter"


def refuse_conn_numbers(files: Sequence[Path], participants: Path) -> None:
    if conn_file := next((file for file in files if CONN_FILE.fullmatch(file.name)), None):
        raise InputError(
            f"The number in {conn_file.name} is a position in CONN's project, not a participant; "
            f"give {participants} a column 'file'."
        )


def read_conn(path: Path, arrays: Mapping[str, np.ndarray]) -> list[Recording]:
    """A series for each session. `data` has a cell for each of `names`, (frames, components)."""
    count = sum(key.startswith("data{") for key in arrays)
    names = [str(arrays.get(f"names{{{i + 1}}}", i + 1)) for i in range(count)]
    cells = [arrays[f"data{{{i + 1}}}"] for i in range(count)]
    whole = _joined(Recording(path, stem(path), cells[0]), names, cells, CONN_COVARIATE)
    sessions = arrays.get("data_sessions", np.empty(0))
    if sessions.shape != whole.shape[:1] or not np.ptp(sessions):
        return [whole]
    runs = {f"run-{session:g}": sessions == session for session in np.unique(sessions)}
    return [
        replace(
            whole.described_by({"run": key.removeprefix("run-")}),
            name=f"{whole.name}#{key}",
            key=key,
            values=np.asarray(whole.values)[frames],
        )
        for key, frames in runs.items()
    ]


def join_regions(recordings: Sequence[Recording], kind: str | None) -> list[Recording]:
    """Equally long vectors in one file are the regions of a series, or else so many maps.

    kind: as the user gave it. Without it they stay maps, unless there is reason for doubt.
    """
    by_file = defaultdict(list)
    for recording in recordings:
        by_file[recording.path].append(recording)
    joined = []
    for path, parts in by_file.items():
        if kind == "map" or not _may_be_regions(parts):
            joined += parts
        elif kind == "series":
            names = [part.title or _array_name(part) or str(i) for i, part in enumerate(parts, 1)]
            cells = [np.asarray(part.values) for part in parts]
            whole = Recording(path, stem(path), cells[0], tr=parts[0].tr, person=parts[0].person)
            joined.append(_joined(replace(whole, notes=parts[0].notes), names, cells))
        elif _is_doubtful(parts, is_only_file=len(by_file) == 1):
            raise InputError(
                f"{path} holds {len(parts)} arrays of length {parts[0].shape[0]}, which may be "
                "the series of as many regions (as in CONN's files) or as many maps; say which "
                "with --kind (kind=) series or map."
            )
        else:
            joined += parts
    return joined


def _may_be_regions(parts: Sequence[Recording]) -> bool:
    vectors = [part for part in parts if len(part.shape) == 1 and part.shape[0]]
    lengths = {part.shape[:1] for part in parts} - {(0,)}
    is_one_persons = len({part.person for part in parts}) == 1
    are_people = any(subject_in(part.key or part.title or "") for part in parts)
    are_vectors = len(vectors) > max(1, len(parts) / 2) and len(lengths) == 1
    return are_vectors and is_one_persons and not are_people


def _is_doubtful(parts: Sequence[Recording], is_only_file: bool) -> bool:
    """A cohort's only file is taken to hold its maps; one person's file may hold either."""
    name = stem(parts[0].path)
    if suggested := parts[0].kind or kind_suggested_by(name):
        return suggested == "series"
    return not is_only_file or bool(subject_in(name))


def kind_suggested_by(name: str) -> str | None:
    if MAP_WORD.search(name.lower()):
        return "map"
    return "series" if SERIES_WORD.search(name.lower()) else None


def _array_name(part: Recording) -> str:
    return (part.key or "").rpartition("/")[2]


def _joined(
    whole: Recording,
    names: Sequence[str],
    cells: Sequence[np.ndarray],
    covariate: re.Pattern[str] | None = None,
) -> Recording:
    """A column for each cell of one component. An empty cell is a region without values."""
    frames = max(len(cell) for cell in cells if cell.ndim)
    columns, kept, dropped = [], [], []
    for name, cell in zip(names, cells, strict=True):
        if (cell.ndim > 1 and cell.size) or (covariate and covariate.fullmatch(name)):
            dropped.append(name)
        elif cell.size not in (0, frames):
            raise InputError(f"its region {name} has {cell.size} frames, and others {frames}")
        else:
            kept.append(name)
            columns.append(cell.ravel() if cell.size else np.full(frames, np.nan))
    if not columns:
        raise InputError("each of its regions has several components; extract their means in CONN")
    notes = [*whole.notes, "Each array or cell is taken as one region's series."]
    if dropped:
        notes.append(
            f"Covariates and cells of several columns are dropped: {format_names(dropped, 12)}."
        )
    values = np.column_stack(columns)
    return replace(
        whole, values=values, columns=kept, layout=FRAMES_FIRST, upright=True, notes=notes
    )
