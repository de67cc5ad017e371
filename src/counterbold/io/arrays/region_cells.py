"""Reading files that keep each region's series in an array of its own, as CONN's do."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from counterbold.data.kinds import KINDS, Kind
from counterbold.errors import InputError, counted, format_names
from counterbold.io.names.bids import stem
from counterbold.io.names.people import subject_in
from counterbold.io.recording import FRAMES_FIRST, Recording

CONN_FILE = re.compile(r"(ROI_Subject\d+)_(?:Condition|Session)\d+\.mat")
CONN_RESULT = re.compile(r"resultsROI_(Subject\d+_)?(Condition\d+)\.mat")
CONN_COVARIATE = re.compile(
    r"gr[ae]y ?matter|white ?matter|csf|realignment|scrubbing|qc_.*|effect of .*", re.IGNORECASE
)
SERIES_WORD = re.compile(r"roi|region|parcel|series|signal|course|(?<![a-z])t[sc](?![a-z])")
MAP_WORD = re.compile(r"beta|cope|contrast|map|stats?(?![a-z])|(?<![a-z])con(?![a-z])")


def is_conn(arrays: Mapping[str, np.ndarray]) -> bool:
    """Tell whether a MATLAB file's arrays are those of one of CONN's ROI files."""
    if "data{1}" not in arrays or "names{1}" not in arrays:
        return False
    variables = {key.partition("{")[0] for key in arrays}
    return bool(variables & {"xyz", "data_sessions"}) or str(arrays["names{1}"]) == "Grey Matter"


def refuse_conn_numbers(files: Sequence[Path], participants: Path) -> None:
    """Raise an InputError if CONN's subject numbers would be matched to a participants table."""
    numbered = (f for f in files if CONN_FILE.fullmatch(f.name.removeprefix("results")))
    if conn_file := next(numbered, None):
        raise InputError(
            f"The number in {conn_file.name} is a position in CONN's project, not a participant; "
            f"give {participants} a column 'file'."
        )


def read_conn(path: Path, arrays: Mapping[str, np.ndarray]) -> list[Recording]:
    """Read a (frames, regions) series for each session in one of CONN's ROI files.

    Its variable `data` has a cell of (frames, components) for each of its `names`.
    """
    count = sum(key.startswith("data{") for key in arrays)
    names = [str(arrays.get(f"names{{{i + 1}}}", i + 1)) for i in range(count)]
    cells = [arrays[f"data{{{i + 1}}}"] for i in range(count)]
    whole = _stack_columns(Recording(path, stem(path), cells[0]), names, cells, CONN_COVARIATE)
    sessions = arrays.get("data_sessions", np.empty(0))
    if sessions.shape != whole.shape[:1] or not np.ptp(sessions):
        return [whole]
    return [
        replace(
            whole.described_by({"run": f"{session:g}"}),
            name=f"{whole.name}#run-{session:g}",
            key=f"run-{session:g}",
            values=np.asarray(whole.values)[sessions == session],
        )
        for session in np.unique(sessions)
    ]


def join_regions(recordings: Sequence[Recording], kind: Kind | None) -> list[Recording]:
    """Join equally long vectors in one file into a series, if the user's `kind` has a time axis.

    Without a kind they stay apart, as so many maps, unless there is reason to ask.
    """
    by_file = defaultdict(list)
    for recording in recordings:
        by_file[recording.path].append(recording)
    joined = []
    for path, parts in by_file.items():
        may_be_regions = _may_be_regions(parts)
        if may_be_regions and kind and kind.has_time:
            joined.append(_join_vectors(parts))
            continue
        if may_be_regions and not kind and _is_doubtful(parts, is_only_file=len(by_file) == 1):
            raise InputError(
                f"{path} holds {len(parts)} arrays of length {parts[0].shape[0]}, which may be "
                "the series of as many regions (as in CONN's files) or as many maps; say which "
                "with --kind (kind=) series or map."
            )
        joined += parts
    return joined


def _join_vectors(parts: Sequence[Recording]) -> Recording:
    names = [part.title or _array_name(part) or str(i) for i, part in enumerate(parts, 1)]
    cells = [np.asarray(part.values) for part in parts]
    first = parts[0]
    template = Recording(
        first.path, stem(first.path), cells[0], tr=first.tr, person=first.person, notes=first.notes
    )
    return _stack_columns(template, names, cells)


def _may_be_regions(parts: Sequence[Recording]) -> bool:
    vectors = [part for part in parts if len(part.shape) == 1 and part.shape[0]]
    if len(vectors) <= max(1, len(parts) / 2):
        return False
    lengths = {part.shape[:1] for part in parts} - {(0,)}
    has_one_person = len({part.person for part in parts}) == 1
    are_named_after_people = any(subject_in(part.key or part.title or "") for part in parts)
    return len(lengths) == 1 and has_one_person and not are_named_after_people


def _is_doubtful(parts: Sequence[Recording], is_only_file: bool) -> bool:
    """A cohort's only file is taken to hold its maps; one person's file may hold either."""
    name = stem(parts[0].path)
    if suggested := parts[0].kind or kind_suggested_by(name):
        return KINDS[suggested].has_time
    return not is_only_file or bool(subject_in(name))


def kind_suggested_by(name: str) -> str | None:
    """Return "map" for a name such as betas, "series" for one such as roi_ts, or else None."""
    if MAP_WORD.search(name.lower()):
        return "map"
    return "series" if SERIES_WORD.search(name.lower()) else None


def _array_name(part: Recording) -> str:
    return (part.key or "").rpartition("/")[2]


def _stack_columns(
    template: Recording,
    names: Sequence[str],
    cells: Sequence[np.ndarray],
    covariate: re.Pattern[str] | None = None,
) -> Recording:
    """Make a column of each cell that has one component. An empty cell is a missing region."""
    n_frames = max(len(cell) for cell in cells if cell.ndim)
    columns, region_names, dropped = [], [], []
    for name, cell in zip(names, cells, strict=True):
        if (cell.ndim > 1 and cell.size) or (covariate and covariate.fullmatch(name)):
            dropped.append(name)
        elif cell.size not in (0, n_frames):
            raise InputError(
                f"its region {name} has {counted(cell.size, 'frame')}, and others {n_frames}"
            )
        else:
            region_names.append(name)
            columns.append(cell.ravel() if cell.size else np.full(n_frames, np.nan))
    if not columns:
        raise InputError("each of its regions has several components; extract their means in CONN")
    notes = [*template.notes, "Each array or cell is taken as one region's series."]
    if dropped:
        notes.append(
            f"Covariates and cells of several columns are dropped: {format_names(dropped, 12)}."
        )
    values = np.column_stack(columns)
    return replace(
        template,
        values=values,
        columns=region_names,
        layout=FRAMES_FIRST,
        upright=True,
        notes=notes,
    )
