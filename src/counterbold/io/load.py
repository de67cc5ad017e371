"""From a user's files to a cohort: find, read, label, orient, align, clean."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from counterbold.data import limits
from counterbold.data.cohort import Cohort, Exclusion, unique_names
from counterbold.data.columns.roles import GivenRoles, Roles
from counterbold.data.kinds import KINDS
from counterbold.data.kinds.base import FEWEST_FRAMES
from counterbold.data.scan import Scan
from counterbold.errors import InputError, format_names, naming_file, require_choice
from counterbold.io.arrays.region_cells import join_regions, refuse_conn_numbers
from counterbold.io.assembly import Assembly, Cleaning
from counterbold.io.atlases.in_pipelines import resolve_atlas
from counterbold.io.atlases.loading import AtlasLike, listed, load_atlas
from counterbold.io.discovery.listing import list_files
from counterbold.io.discovery.non_scans import misfits, odd_files
from counterbold.io.discovery.pipelines import annotate
from counterbold.io.discovery.scans import choose_scans
from counterbold.io.events.finding import Events, cut_runs
from counterbold.io.guesses import summarize_notes, tell, with_given_tr, with_origin_of_tr
from counterbold.io.images.confounds import STRATEGIES
from counterbold.io.layout.arranging import Arranging
from counterbold.io.layout.blanks import with_last_regions
from counterbold.io.layout.hemispheres import join_halves
from counterbold.io.layout.stacks import (
    axes_of,
    kind_in,
    kind_of,
    maps_in,
    placed_in_grid,
    series_in,
)
from counterbold.io.names.bids import Sidecars, ending
from counterbold.io.names.people import subject_in
from counterbold.io.names.variants import Variants
from counterbold.io.parsing.cache import cache_folder, read_all
from counterbold.io.parsing.formats import DENSE, Files, Reading
from counterbold.io.parsing.given import Source, as_file
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.labelling import Identity, Labelling
from counterbold.io.subjects.participants import Participants
from counterbold.io.tables.table import column_key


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
    roles: GivenRoles | None = None,
    confounds: str = "scrubbing",
    standardize: bool | str = True,
    cache: bool = True,
    jobs: int | None = None,
) -> Cohort:
    """Read scans, and whose they are, into a cohort. docs/data.md has the rules in full.

    Args:
        data: A folder, a file, a pattern (`**` descends into folders), a data frame, a nibabel
            image, or a list of these.
        participants: A table with a row for each person, session, run, file or item of a stack.
        label: The column of `participants` or `events`, or the BIDS entity, that holds the class.
        atlas: Names the regions, and reduces images to their means: a file, several files, an
            `Atlas`, or the name of one of a pipeline's atlases.
        networks: An atlas that lends its networks to the regions that overlap them.
        columns: An atlas that lists the regions in the order of columns that have no names.
        mask: An image of the voxels to keep.
        events: An events table, or a BIDS folder of them, by which runs are cut into blocks.
        lag: Seconds by which the signal follows the events. None is the default haemodynamic delay.
        tr: The repetition time in seconds. It overrules sidecars and headers.
        kind: "series" or "map". None takes it from the files.
        layout: The axes in order, such as "frames,regions", "scans,regions,frames",
            "maps,regions" or "height,width". None takes it from the evidence, or asks.
        variable: The array to read of a MATLAB, HDF5 or .npz file; `*` matches any text.
        select: Keeps only the files with these BIDS entities, as in {"task": "rest"}. The key
            "variant" chooses by a folder or by words of the name, as in {"variant": "nogsr"}.
        roles: The columns that are the site, scanner, family, motion, age, sex or visit, as in
            {"site": "campus", "family": None}. Roles that it leaves out are recognised.
        confounds: How fMRIPrep's images are denoised: "scrubbing", "simple", "compcor" or "none".
        standardize: "run" or True z-scores each region of a run, before events cut it; "block"
            z-scores each block; False keeps the units. Maps always keep theirs.
        cache: Whether parsed files are kept on disk for the next time.
        jobs: The number of processes that read. None uses several only for large data.

    Returns:
        The cohort. `excluded` lists each file that could not be used, with the reason, and `notes`
        what was guessed, dropped or passed over. Both are also printed.

    Raises:
        InputError: If nothing is usable, or the files leave a choice open. It names the option.

    Example:
        >>> cohort = load("derivatives/xcp_d", "participants.tsv", "group", atlas="4S456Parcels")
    """
    require_choice("kind", kind or "series", KINDS)
    require_choice("confounds", confounds, STRATEGIES)
    if tr is not None and not 0 < tr < 100:
        raise InputError(f"tr is in seconds, and cannot be {tr}.")
    axes, sidecars = axes_of(layout), Sidecars()
    listing = list_files(data)
    root = listing.root
    source = str(data) if isinstance(data, str | Path) else str(root)
    table, mask_file, events_path = (
        None if given is None else as_file(given, what)
        for what, given in {"participants": participants, "mask": mask, "events": events}.items()
    )
    atlases, select = resolve_atlas(listed(atlas), dict(select or {}), root)
    donors, order = listed(networks), listed(columns)
    parcels = load_atlas(atlases, donors or None) if atlases else None
    given = [table, mask_file, events_path, *atlases, *donors, *order]
    listing.files = _other_than(listing.files, given)

    people = Participants(table, label, roles) if table else None
    described = [label or "", *(people.table.columns if people else ())]
    variants = Variants(root, source, set(map(column_key, described)))
    scans, excluded = choose_scans(listing, variants, select, parcels), listing.excluded
    are_listed = bool(people and people.listed(listing.files, root).applies)
    may_be_variants = not (are_listed or listing.are_counterfactuals)
    if may_be_variants:
        _require_one_variant(listing.files, variants, people)
    if people and people.identifier and not are_listed:
        refuse_conn_numbers(listing.files, people.path)
    blocks = cut_runs(events_path, label, bool(people and people.label))
    timing = Events(events_path, (label or "trial_type") if blocks else None, lag, sidecars)
    labelling = Labelling(people, None if blocks else label, roles)
    labelling.check_label([scan[0] for scan in scans], source)
    labelling.check_roles([scan[0] for scan in scans])

    reading = Reading(variable, parcels, None, mask_file, confounds)
    reading = _with_space(reading, scans, as_maps=kind == "map" or "maps" in axes)
    recordings = _read(scans, reading, sidecars, cache_folder(cache), jobs, excluded)
    _require_some(recordings, excluded, source)

    size = len(parcels) if parcels else None
    recordings = with_last_regions(join_regions(recordings, kind or kind_in(axes)), size)
    odd = odd_files(list(dict.fromkeys(r.path for r in recordings)))
    usual = [r for r in recordings if r.path not in odd]
    addresses = Addresses(root, usual)
    rows = people.rows_about(usual[0], addresses) if people else 0
    kind, kind_notes = (kind, []) if kind else _kind(usual, axes, rows, people, addresses)
    if (blocks or events_path) and kind == "map":
        raise InputError(f"{source} holds maps, which events cannot cut into blocks.")
    arranging = Arranging(kind, axes, parcels, load_atlas(order) if order else None)
    singles = _singles(recordings, arranging, len(usual) == 1, rows, addresses, excluded)
    singles = join_halves(singles, arranging.upright_halves, parcels, excluded)
    _require_some(singles, excluded, source)
    if may_be_variants and kind == "series":
        variants.require_one_by_name(dict.fromkeys(r.path for r in singles), are_series=True)
    identities = _identify(singles, labelling, addresses, excluded)
    for i, reason in misfits({i: singles[i] for i in identities}, odd, arranging.arrange).items():
        excluded.append(Exclusion(singles[i].where, reason))
        del identities[i]
    _require_some(identities, excluded, source)
    kept, alignment = arranging.arrange([with_given_tr(singles[i], tr) for i in identities])
    guesses = [*summarize_notes(kept), *kind_notes, *listing.notes]
    if may_be_variants and kind == "series":
        whose = [(identity.person, identity.label) for identity in identities.values()]
        guesses += variants.require_one_by_person(kept, whose)

    # A few frames are a broken file among real scans, but are read if no scan is longer.
    fewest = min(FEWEST_FRAMES, max(2, *(recording.shape[0] for recording in kept)))
    on_disk = 4 * sum(math.prod(recording.shape) for recording in kept) > limits.RESIDENT_BYTES
    assembly = Assembly(Cleaning(kind, standardize, alignment, fewest), timing, on_disk)
    for recording, identity in zip(_named_apart(kept, addresses), identities.values(), strict=True):
        assembly.add(recording, identity, addresses)
    excluded += assembly.excluded
    _require_some(assembly.scans, excluded, source)
    notes = [*labelling.notes, *alignment.notes, *assembly.notes]
    notes = list(dict.fromkeys([*notes, *_observations(assembly.scans, people), *guesses]))
    tell(excluded, notes)
    cohort = Cohort(
        scans=tuple(assembly.scans),
        regions=alignment.regions,
        standardized=assembly.standardized,
        kind=kind,
        atlas=alignment.atlas,
        space=reading.space,
        excluded=tuple(excluded),
        notes=tuple(notes),
        settled_roles=_settled_roles(assembly.scans, labelling),
    )
    has_identifiers = bool(people and people.identifier)
    if not has_identifiers and addresses.leave_people_open(kept, are_listed=bool(people)):
        return cohort.with_repeated_scans_joined()
    return cohort


def _settled_roles(scans: list[Scan], labelling: Labelling) -> Roles:
    rows, people = [scan.info for scan in scans], [scan.participant for scan in scans]
    roles = Roles.of(rows, people, [scan.label for scan in scans], labelling.given_roles)
    return replace(roles, label=labelling.label_column)


def _other_than(files: list[Path], given: Sequence[object]) -> list[Path]:
    """Leave out the files that were given for another purpose."""
    taken = {item.resolve() for item in given if isinstance(item, Path)}
    names = {path.name for path in taken}
    return [file for file in files if file.name not in names or file.resolve() not in taken]


def _require_one_variant(
    files: list[Path], variants: Variants, people: Participants | None
) -> None:
    """Before any reading. A table that lists an identifier twice may yet tell namesakes apart."""
    variants.require_one_by_name(files)
    identifiers = people.rows.identifiers if people else []
    if len(set(identifiers)) == len(identifiers):
        variants.require_one_of_each_name(files)


def _with_space(reading: Reading, scans: list[Files], as_maps: bool) -> Reading:
    """Dense data without an atlas keep the mask's voxels, or the vertices of a whole file."""
    dense = [scan for scan in scans if ending(scan[0]) in DENSE]
    if not dense or (reading.atlas and reading.atlas.parts):
        return reading
    from counterbold.io.images.extraction import common_space, fullest_first

    for scan in fullest_first(dense):
        try:
            with naming_file(reading.mask or scan[0]):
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
            recordings += [with_origin_of_tr(annotate(r, sidecars), r.tr) for r in outcome]
        except InputError as error:
            excluded.append(Exclusion(str(scan[0]), str(error).rstrip(".")))
    return recordings


def _kind(
    recordings: list[Recording],
    axes: list[str],
    rows: int,
    people: Participants | None,
    addresses: Addresses,
) -> tuple[str, list[str]]:
    """With a note if it is a guess."""
    if kind := kind_in(axes):
        return kind, []
    (kind, reason), first = kind_of(recordings, rows), recordings[0]
    if people and kind != kind_of(recordings, 0)[0] and people.may_own(first, addresses):
        raise InputError(
            f"{first.path} may be one person's series, or a map for each row of {people.path}; "
            "say which with --kind (kind=) series or map."
        )
    noun = "maps" if kind == "map" else "time series"
    return kind, [f"The data are taken as {noun}, since {reason} (--kind)."]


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


def _observations(scans: list[Scan], people: Participants | None) -> list[str]:
    notes = []
    if len(trs := {round(scan.tr, 3) for scan in scans if scan.tr}) > 1:
        notes.append(
            f"The TR differs between scans ({format_names(sorted(trs))} s); frames are not "
            "resampled."
        )
    if people and (absent := set(people.person.values()) - {scan.participant for scan in scans}):
        notes.append(
            f"People in {people.path.name} without a scan: {format_names(sorted(absent))}."
        )
    return notes


def _require_some(kept: Sequence | Mapping, excluded: list[Exclusion], source: str) -> None:
    if not kept:
        last = excluded[-1] if excluded else Exclusion(source, "it is empty")
        others = f" No file in {source} is usable." if len(excluded) > 1 else ""
        raise InputError(f"Cannot use {last.file}: {last.reason}.{others}")
