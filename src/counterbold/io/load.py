"""From a user's files to a cohort: find, read, label, orient, align, clean."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from counterbold.data import limits
from counterbold.data.cohort import Cohort, Exclusion, unique_names
from counterbold.data.scan import FEWEST_FRAMES, KINDS, Scan
from counterbold.errors import InputError, about, require_choice, some
from counterbold.io.addresses import Addresses
from counterbold.io.arranging import Arranging
from counterbold.io.assembly import Assembly, Cleaning
from counterbold.io.atlas import AtlasLike, listed, load_atlas
from counterbold.io.bids import Sidecars, ending
from counterbold.io.blanks import with_last_regions
from counterbold.io.cache import cache_folder, read_all
from counterbold.io.confounds import STRATEGIES
from counterbold.io.discovery import Files, choose_scans, list_files
from counterbold.io.events import Events, cut_runs
from counterbold.io.formats import DENSE, Reading
from counterbold.io.given import Source, as_file
from counterbold.io.halves import join_halves
from counterbold.io.labelling import Identity, Labelling
from counterbold.io.naming import subject_in
from counterbold.io.participants import Participants
from counterbold.io.pipeline_atlas import resolve_atlas
from counterbold.io.pipelines import annotate
from counterbold.io.recording import Recording
from counterbold.io.stacks import axes_of, kind_of, maps_in, placed_in_grid, series_in
from counterbold.io.strays import misfits, odd_files
from counterbold.runtime.progress import say


def load(
    data: Source | Iterable[Source],
    participants: Source | None = None,
    label: str | None = None,
    *,
    atlas: AtlasLike | None = None,
    networks: AtlasLike | None = None,
    columns: AtlasLike | None = None,
    mask: Source | None = None,
    events: Source | None = None,
    lag: float | None = None,
    tr: float | None = None,
    kind: str | None = None,
    layout: str | None = None,
    variable: str | None = None,
    select: Mapping[str, str] | None = None,
    confounds: str = "scrubbing",
    standardize: bool | str = True,
    cache: bool = True,
    jobs: int | None = None,
) -> Cohort:
    """Read a folder, a file, a pattern or a list of files. See docs/data.md for the options.

    A file that cannot be used is named, and listed in `Cohort.excluded` with the reason.
    """
    require_choice("kind", kind or "series", KINDS)
    require_choice("confounds", confounds, STRATEGIES)
    if tr is not None and not 0 < tr < 100:
        raise InputError(f"tr is in seconds, and cannot be {tr}.")
    axes, sidecars = axes_of(layout), Sidecars()
    root, files = list_files(data)
    source = str(data) if isinstance(data, str | Path) else str(root)
    table, mask_file, events_path = (
        None if given is None else as_file(given, what)
        for what, given in {"participants": participants, "mask": mask, "events": events}.items()
    )
    atlases, select = resolve_atlas(listed(atlas), dict(select or {}), root)
    donors, order = listed(networks), listed(columns)
    parcels = load_atlas(atlases, donors or None) if atlases else None
    given = [table, mask_file, events_path, *atlases, *donors, *order]
    scans, excluded = choose_scans(_other_than(files, given), source, select, parcels)

    people = Participants(table, label) if table else None
    blocks = cut_runs(events_path, label, bool(people and people.label))
    timing = Events(events_path, (label or "trial_type") if blocks else None, lag, sidecars)
    labelling = Labelling(people, None if blocks else label)
    labelling.check_label([scan[0] for scan in scans], source)

    reading = Reading(variable, parcels, None, mask_file, confounds)
    reading = _with_space(reading, scans, as_maps=kind == "map" or "maps" in axes)
    recordings = _read(scans, reading, sidecars, cache_folder(cache), jobs, excluded)
    _require_some(recordings, excluded, source)

    size = len(parcels) if parcels else None
    recordings = with_last_regions(recordings, size)
    odd = odd_files(list(dict.fromkeys(r.path for r in recordings)))
    usual = [r for r in recordings if r.path not in odd]
    addresses = Addresses(root, usual)
    rows = people.rows_about(usual[0], addresses) if people else 0
    kind = kind or _kind(usual, axes, rows, people, addresses)
    if (blocks or events_path) and kind == "map":
        raise InputError(f"{source} holds maps, which events cannot cut into blocks.")
    arranging = Arranging(kind, axes, parcels, load_atlas(order) if order else None)
    singles = _singles(recordings, arranging, len(usual) == 1, rows, addresses, excluded)
    singles = join_halves(singles, arranging.upright_halves, parcels, excluded)
    _require_some(singles, excluded, source)
    identities = _identify(singles, labelling, addresses, excluded)
    for i, reason in misfits({i: singles[i] for i in identities}, odd, arranging.arrange).items():
        excluded.append(Exclusion(singles[i].where, reason))
        del identities[i]
    _require_some(identities, excluded, source)
    kept = [replace(singles[i], tr=tr) if tr else singles[i] for i in identities]
    kept, alignment = arranging.arrange(kept)

    # A few frames are a broken file among real scans, but are read if no scan is longer.
    fewest = min(FEWEST_FRAMES, max(2, *(recording.shape[0] for recording in kept)))
    on_disk = 4 * sum(math.prod(recording.shape) for recording in kept) > limits.RESIDENT_BYTES
    assembly = Assembly(Cleaning(kind, standardize, alignment, fewest), timing, on_disk)
    for recording, identity in zip(_named_apart(kept, addresses), identities.values(), strict=True):
        assembly.add(recording, identity, addresses)
    excluded += assembly.excluded
    _require_some(assembly.scans, excluded, source)
    notes = [*labelling.notes, *alignment.notes, *assembly.notes]
    notes += _observations(assembly.scans, kept, people)
    _tell(excluded, notes)
    return Cohort(
        scans=tuple(assembly.scans),
        regions=alignment.regions,
        standardized=assembly.standardized,
        kind=kind,
        atlas=alignment.atlas,
        space=reading.space,
        excluded=tuple(excluded),
        notes=tuple(notes),
    )


def _other_than(files: list[Path], given: Sequence[object]) -> list[Path]:
    """Leave out the files that were given for another purpose."""
    taken = {item.resolve() for item in given if isinstance(item, Path)}
    names = {path.name for path in taken}
    return [file for file in files if file.name not in names or file.resolve() not in taken]


def _with_space(reading: Reading, scans: list[Files], as_maps: bool) -> Reading:
    """Dense data without an atlas keep the mask's voxels, or the vertices of a whole file."""
    dense = [scan for scan in scans if ending(scan[0]) in DENSE]
    if not dense or (reading.atlas and reading.atlas.parts):
        return reading
    from counterbold.io.extraction import common_space, fullest_first

    for scan in fullest_first(dense):
        try:
            with about(reading.mask or scan[0]):
                return replace(reading, space=common_space(scan, reading.mask, as_maps))
        except InputError:
            if reading.mask:
                raise
    return reading


def _read(
    scans: list[Files],
    reading: Reading,
    sidecars: Sidecars,
    folder: Path,
    jobs: int | None,
    excluded: list[Exclusion],
) -> list[Recording]:
    recordings = []
    for scan, outcome in zip(scans, read_all(scans, reading, folder, jobs), strict=True):
        try:
            if isinstance(outcome, str):
                raise InputError(outcome)
            recordings += [annotate(recording, sidecars) for recording in outcome]
        except InputError as error:
            excluded.append(Exclusion(str(scan[0]), str(error).rstrip(".")))
    return recordings


def _kind(
    recordings: list[Recording],
    axes: list[str],
    rows: int,
    people: Participants | None,
    addresses: Addresses,
) -> str:
    kind, first = kind_of(recordings, axes, rows), recordings[0]
    if people and kind != kind_of(recordings, axes, 0) and people.may_own(first, addresses):
        raise InputError(
            f"{first.path} may be one person's series, or a map for each row of {people.path}; "
            "say which with --kind (kind=) series or map."
        )
    return kind


def _singles(
    recordings: list[Recording],
    arranging: Arranging,
    alone: bool,
    rows: int,
    addresses: Addresses,
    excluded: list[Exclusion],
) -> list[Recording]:
    singles, axes = [], arranging.axes
    for r in recordings:
        try:
            if r.cell and addresses.only_file and not subject_in(addresses.of(r)):
                r = placed_in_grid(r, rows)
            if arranging.kind == "series":
                singles += series_in(r, axes, rows)
            else:
                singles += maps_in(r, axes, alone, rows, arranging.size)
        except InputError as error:
            excluded.append(Exclusion(r.where, str(error)))
    return singles


def _identify(
    recordings: list[Recording],
    labelling: Labelling,
    addresses: Addresses,
    excluded: list[Exclusion],
) -> dict[int, Identity]:
    identities = {}
    for i, found in enumerate(labelling.identify(recordings, addresses)):
        if isinstance(found, Identity):
            identities[i] = found
        else:
            excluded.append(Exclusion(recordings[i].where, found))
    return identities


def _named_apart(recordings: list[Recording], addresses: Addresses) -> list[Recording]:
    """Files of one name are told apart by their folders."""
    repeats = Counter(r.name for r in recordings)
    names = [
        (addresses.relative(r.path).parent / r.name).as_posix() if repeats[r.name] > 1 else r.name
        for r in recordings
    ]
    return [replace(r, name=name) for r, name in zip(recordings, unique_names(names), strict=True)]


def _observations(
    scans: list[Scan], recordings: list[Recording], people: Participants | None
) -> list[str]:
    notes = []
    if len(trs := {round(scan.tr, 3) for scan in scans if scan.tr}) > 1:
        notes.append(
            f"The TR differs between scans ({some(sorted(trs))} s); frames are not resampled."
        )
    if blank := [r.name for r in recordings if r.empty_rows]:
        notes.append(f"Empty rows are passed over, not taken for frames, in {some(blank, 3)}.")
    if people and (absent := set(people.person.values()) - {scan.participant for scan in scans}):
        notes.append(f"People in {people.path.name} without a scan: {some(sorted(absent))}.")
    return notes


def _tell(excluded: list[Exclusion], notes: list[str]) -> None:
    for exclusion in excluded[:10]:
        say(f"Left out {exclusion.file}: {exclusion.reason}.")
    if excluded[10:]:
        say(f"Left out {len(excluded) - 10} more; `counterbold inspect` lists them all.")
    for note in notes:
        say(note)


def _require_some(kept: Sequence | Mapping, excluded: list[Exclusion], source: str) -> None:
    if not kept:
        last = excluded[-1] if excluded else Exclusion(source, "it is empty")
        others = f" No file in {source} is usable." if len(excluded) > 1 else ""
        raise InputError(f"Cannot use {last.file}: {last.reason}.{others}")
