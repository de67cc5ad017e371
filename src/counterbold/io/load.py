"""From a user's files to a cohort: find, read, label, orient, align, clean."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from counterbold.data import limits
from counterbold.data.atlas import Atlas
from counterbold.data.cohort import Cohort, Exclusion, unique_names
from counterbold.data.scan import FEWEST_FRAMES, KINDS, Scan
from counterbold.errors import InputError, about, require_choice, some
from counterbold.io.assembly import Assembly
from counterbold.io.atlas import AtlasLike, load_atlas
from counterbold.io.bids import Sidecars, ending
from counterbold.io.cache import cache_folder, read_all
from counterbold.io.confounds import STRATEGIES
from counterbold.io.discovery import Files, choose_scans, list_files
from counterbold.io.events import Events
from counterbold.io.formats import DENSE, Reading
from counterbold.io.labelling import Identity, Labelling
from counterbold.io.layout import orient
from counterbold.io.participants import Participants
from counterbold.io.pipelines import annotate
from counterbold.io.recording import Recording
from counterbold.io.regions import align, header_of, trusting_numbers
from counterbold.io.stacks import axes_of, kind_of, maps_in, series_in
from counterbold.runtime.progress import say

Place = str | Path


def load(
    data: Place | Iterable[Place],
    participants: Place | None = None,
    label: str | None = None,
    *,
    atlas: AtlasLike | None = None,
    networks: AtlasLike | None = None,
    columns: AtlasLike | None = None,
    mask: Place | None = None,
    events: Place | None = None,
    lag: float = 0.0,
    tr: float | None = None,
    kind: str | None = None,
    layout: str | None = None,
    variable: str | None = None,
    select: Mapping[str, str] | None = None,
    confounds: str = "scrubbing",
    standardize: bool = True,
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
    source = str(data) if isinstance(data, Place) else str(root)
    atlas, select = _resolve_atlas(atlas, dict(select or {}), root)
    parcels = None if atlas is None else load_atlas(atlas, networks)
    given = [participants, events, mask, *(_listed(a) for a in (atlas, networks, columns))]
    scans, excluded = choose_scans(_other_than(files, given), source, select, parcels)

    people = Participants(Path(participants), label) if participants else None
    blocks = None
    if events or (label == "trial_type" and not (people and people.label)):
        blocks = Events(Path(events) if events else None, label or "trial_type", lag, sidecars)
    labelling = Labelling(root, people, None if blocks else label, only_file=len(scans) == 1)
    labelling.check_label([scan[0] for scan in scans], source)

    reading = Reading(variable, parcels, None, Path(mask) if mask else None, confounds)
    reading = _with_space(reading, scans, as_maps=kind == "map" or "maps" in axes)
    recordings = _read(scans, reading, sidecars, cache_folder(cache), jobs, excluded)
    _require_some(recordings, excluded, source)

    rows, size = len(people.table.rows) if people else 0, len(parcels) if parcels else None
    kind = kind or kind_of(recordings, axes, rows)
    if blocks and kind == "map":
        raise InputError(f"{source} holds maps, which events cannot cut into blocks.")
    singles = _singles(recordings, kind, axes, rows, size, excluded)
    identities = _identify(singles, labelling, excluded)
    _require_some(identities, excluded, source)
    kept = [replace(singles[i], tr=tr or singles[i].tr) for i in identities]
    if kind == "series":
        kept = orient(kept, ",".join(axis for axis in axes if axis != "scans") or None, size)
        with about(kept[0].where):
            limits.require_within(kept[0].shape[1], limits.REGIONS, "regions")
    kept = trusting_numbers(kept)
    if columns is not None:
        kept = _with_columns(kept, load_atlas(columns))

    # A few frames are a broken file among real scans, but are read if no scan is longer.
    fewest = min(FEWEST_FRAMES, max(2, *(recording.shape[0] for recording in kept)))
    assembly = Assembly(kind, standardize, align(kept, parcels, kind == "series"), blocks, fewest)
    for recording, identity in zip(_named_apart(kept, labelling), identities.values(), strict=True):
        assembly.add(recording, identity, labelling.relative(recording))
    excluded += assembly.excluded
    _require_some(assembly.scans, excluded, source)
    notes = [*assembly.alignment.notes, *_observations(assembly.scans, people)]
    _tell(excluded, notes)
    return Cohort(
        scans=tuple(assembly.scans),
        regions=assembly.alignment.regions,
        standardized=standardize and kind == "series",
        kind=kind,
        atlas=assembly.alignment.atlas,
        space=reading.space,
        excluded=tuple(excluded),
        notes=tuple(notes),
    )


def _listed(atlas: AtlasLike | None) -> list[Atlas | Place]:
    return [] if atlas is None else [atlas] if isinstance(atlas, Atlas | Place) else list(atlas)


def _resolve_atlas(
    atlas: AtlasLike | None, select: dict[str, str], root: Path
) -> tuple[AtlasLike | None, dict[str, str]]:
    """A bare name chooses among a pipeline's atlases, whose table XCP-D keeps with the data."""
    listed = _listed(atlas)
    name = str(listed[0]) if len(listed) == 1 else ""
    if not name.isalnum() or Path(name).exists():
        return listed or None, select
    folders = (root / "sourcedata/atlases", root / "atlases")
    tables = [table for folder in folders for table in folder.rglob(f"*atlas-{name}_dseg.tsv")]
    return tables[:1] or None, select | {"atlas": name}


def _other_than(files: list[Path], given: list) -> list[Path]:
    """Leave out the files that were given for another purpose."""
    flat = [item for entry in given for item in (entry if isinstance(entry, list) else [entry])]
    taken = {Path(item).resolve() for item in flat if isinstance(item, Place)}
    names = {path.name for path in taken}
    return [file for file in files if file.name not in names or file.resolve() not in taken]


def _with_space(reading: Reading, scans: list[Files], as_maps: bool) -> Reading:
    """Dense data without an atlas keep the mask's voxels, or the first readable file's vertices."""
    dense = [scan for scan in scans if ending(scan[0]) in DENSE]
    if not dense or (reading.atlas and reading.atlas.parts):
        return reading
    from counterbold.io.extraction import common_space

    for scan in dense:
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


def _singles(
    recordings: list[Recording],
    kind: str,
    axes: list[str],
    rows: int,
    regions: int | None,
    excluded: list[Exclusion],
) -> list[Recording]:
    singles = []
    for r in recordings:
        try:
            if kind == "series":
                singles += series_in(r, axes, rows)
            else:
                singles += maps_in(r, axes, len(recordings) == 1, rows, regions)
        except InputError as error:
            excluded.append(Exclusion(r.where, str(error)))
    return singles


def _identify(
    recordings: list[Recording], labelling: Labelling, excluded: list[Exclusion]
) -> dict[int, Identity]:
    identities = {}
    for i, recording in enumerate(recordings):
        if isinstance(found := labelling.identify(recording), Identity):
            identities[i] = found
        else:
            excluded.append(Exclusion(recording.where, found))
    return identities


def _with_columns(recordings: list[Recording], order: Atlas) -> list[Recording]:
    for r in recordings:
        if not header_of(r) and r.shape[-1] != len(order):
            raise InputError(
                f"{r.where} has {r.shape[-1]} regions; {order.source} names {len(order)}."
            )
    names = order.names
    return [r if header_of(r) else replace(r, columns=names, labelled=True) for r in recordings]


def _named_apart(recordings: list[Recording], labelling: Labelling) -> list[Recording]:
    """Files of one name are told apart by their folders."""
    repeats = Counter(r.name for r in recordings)
    names = [
        (labelling.relative(r).parent / r.name).as_posix() if repeats[r.name] > 1 else r.name
        for r in recordings
    ]
    return [replace(r, name=name) for r, name in zip(recordings, unique_names(names), strict=True)]


def _observations(scans: list[Scan], people: Participants | None) -> list[str]:
    notes = []
    if len(trs := {round(scan.tr, 3) for scan in scans if scan.tr}) > 1:
        notes.append(
            f"The TR differs between scans ({some(sorted(trs))} s); frames are not resampled."
        )
    if people and (absent := people.by_person.keys() - {scan.participant for scan in scans}):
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
