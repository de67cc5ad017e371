"""From a folder and a participants table to a cohort."""

from collections import Counter
from pathlib import Path

from counterbold.data.cohort import Cohort, Exclusion
from counterbold.data.scan import Scan, clean_series
from counterbold.errors import InputError
from counterbold.io.identifiers import person_in
from counterbold.io.layout import orient
from counterbold.io.participants import Participants
from counterbold.io.recording import Recording
from counterbold.io.regions import align
from counterbold.io.series import UNREADABLE, find_files, read_series
from counterbold.runtime.progress import progress, say


def load(
    data: str | Path,
    participants: str | Path | None = None,
    label: str | None = None,
    *,
    layout: str | None = None,
    standardize: bool = True,
) -> Cohort:
    """Read a folder of region time series, one file a scan.

    participants: a table with a row per person. label: its column of classes.
    layout: "frames,regions" or "regions,frames", where the files do not show it.
    A file that cannot be used is named, and listed in `Cohort.excluded` with the reason.
    """
    if label and not participants:
        raise InputError(f"The label {label!r} needs a participants table to look it up in.")
    people = Participants(Path(participants), label) if participants else None
    paths = [
        p for p in find_files(Path(data)) if not (people and p.resolve() == people.path.resolve())
    ]
    recordings, excluded = [], []
    with progress("Reading", len(paths)) as advance:
        for path in paths:
            try:
                recordings.append(read_series(path))
            except UNREADABLE as error:
                excluded.append(Exclusion(str(path), str(error)))
            advance(1)

    owned = []
    for recording in recordings:
        person, problem = _owner(recording, people)
        if problem:
            excluded.append(Exclusion(str(recording.path), problem))
        else:
            owned.append((recording, person))
    _require_some(owned, excluded, data)
    aligned, regions = align(orient([recording for recording, _ in owned], layout))

    scans: dict[str, Scan] = {}
    repeats = Counter(recording.name for recording in aligned)
    for recording, (_, person) in zip(aligned, owned, strict=True):
        path = recording.path
        name = recording.name if repeats[recording.name] == 1 else str(path.relative_to(data))
        info = people.info(person) if people else {}
        known = people.rows[person][people.label] if people and people.label else None
        try:
            scan = Scan(name, person, known, *clean_series(recording.values, standardize), info)
            if scans.setdefault(scan.digest, scan) is not scan:
                raise InputError(f"it holds the same data as {scans[scan.digest].name}")
        except InputError as error:
            excluded.append(Exclusion(str(path), str(error)))
    _require_some(scans, excluded, data)
    for exclusion in excluded[:10]:
        say(f"Left out {exclusion.file}: {exclusion.reason}.")
    if excluded[10:]:
        say(f"Left out {len(excluded) - 10} more files.")
    return Cohort(tuple(scans.values()), regions, standardize, tuple(excluded))


def _owner(recording: Recording, people: Participants | None) -> tuple[str, str | None]:
    """Whose scan this is, and what keeps it out of the cohort, if anything."""
    if people is None:
        return person_in(recording.name, recording.path), None
    person = people.roster.match(recording.name, recording.path)
    if person is None:
        return "", f"it matches no participant in {people.path}"
    if people.label and not people.rows[person][people.label]:
        return person, f"{person} has no {people.label} in {people.path}"
    return person, None


def _require_some(kept: list | dict, excluded: list[Exclusion], data: str | Path) -> None:
    if not kept:
        example = f" {excluded[0].file}: {excluded[0].reason}." if excluded else ""
        raise InputError(f"{data} holds no usable scan.{example}")
