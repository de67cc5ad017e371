"""Loading a user's files as a cohort: find, read, split, identify, align and clean them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from pathlib import Path

from counterbold.data import limits
from counterbold.data.cohort import Cohort, Exclusion, unique_names
from counterbold.data.columns.roles import GivenRoles, Roles
from counterbold.data.kinds import KINDS, Kind
from counterbold.data.kinds.base import FEWEST_FRAMES
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.data.scan import Scan
from counterbold.errors import InputError, format_names, require_choice
from counterbold.io.arrays.region_cells import join_regions, refuse_conn_numbers
from counterbold.io.assembly import SCALINGS, Assembly, Cleaner
from counterbold.io.atlases.in_pipelines import resolve_atlas
from counterbold.io.atlases.loading import AtlasLike, as_atlas_list, load_atlas
from counterbold.io.discovery.listing import list_files
from counterbold.io.discovery.matrices import are_matrices, keep_matrices
from counterbold.io.discovery.non_scans import find_non_scans, oddly_named_files
from counterbold.io.discovery.pipelines import annotate
from counterbold.io.discovery.scans import choose_scans
from counterbold.io.discovery.selection import Selection, values_of
from counterbold.io.events.finding import Events, label_names_events
from counterbold.io.guesses import note_origin_of_tr, override_tr, print_notes, summarize_notes
from counterbold.io.images.confounds import STRATEGIES
from counterbold.io.layout.arranging import Arranger
from counterbold.io.layout.blanks import restore_last_regions
from counterbold.io.layout.hemispheres import join_hemispheres
from counterbold.io.layout.kinds import SPLITTERS, guess_kind, parse_layout
from counterbold.io.layout.matrix_regions import settle_matrices
from counterbold.io.layout.stacks import LayoutHints, place_in_grid
from counterbold.io.names.bids import Sidecars, ending
from counterbold.io.names.people import subject_in
from counterbold.io.names.variants import Variants
from counterbold.io.parsing.cache import cache_folder, read_all
from counterbold.io.parsing.formats import DENSE, Files, ReadOptions
from counterbold.io.parsing.sources import Source, as_path, number_data_frames
from counterbold.io.recording import Recording
from counterbold.io.run_scaling import z_scored_by_run
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.labelling import Identity, Labelling
from counterbold.io.subjects.participants import Participants
from counterbold.io.subjects.selection import ColumnSelection
from counterbold.io.tables.data_frames import DataFramePath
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
    measure: str | None = None,
    layout: str | None = None,
    variable: str | None = None,
    select: Selection | None = None,
    roles: GivenRoles | None = None,
    confounds: str = "scrubbing",
    standardize: bool | str = True,
    cache: bool = True,
    jobs: int | None = None,
) -> Cohort:
    """Read scans, and whose they are, into a cohort. docs/data.md has the rules in full.

    Args:
        data: The scans: a folder, a file, a pattern (`**` descends into folders), a data frame, a
            nibabel image, or a list of these.
        participants: A table or data frame with a row for each person, session, run, file or item
            of a stack. Without it, people are told apart by the files' names.
        label: The column of `participants` or `events`, or the BIDS entity, that holds each scan's
            class. Without it, the scans have no labels unless `events` cuts them.
        atlas: The atlas that names the regions, and by which images are reduced to region means:
            a file, several files, an `Atlas`, or the name of one of a pipeline's atlases.
        networks: A second atlas. Each region takes the network of the regions that it overlaps.
        columns: An atlas or table that lists the regions in the order of the data's columns, for
            files whose columns have no names.
        mask: An image of the voxels to keep. Without it, 3D maps keep every voxel in which any has
            a value.
        events: An events table or data frame, or a BIDS folder of such tables, by which runs are
            cut into labelled blocks.
        lag: Seconds by which the signal follows the events. None is the default haemodynamic delay.
        tr: The repetition time in seconds. It overrules sidecars and headers.
        kind: "series" for time series, "map" for activation maps, or "matrix" for connectivity
            matrices. None takes it from the files, and prefers series to their matrices.
        measure: What the matrices hold: "correlation", "fisher_z", "partial", "covariance",
            "tangent", "binary" or "weights". It implies kind="matrix", and chooses among files
            of several measures. None takes it from the files' names and values.
        layout: The axes of each array in order, such as "frames,regions", "scans,regions,frames",
            "maps,regions", "height,width" or "scans,edges". None infers them, or raises an error
            if it cannot.
        variable: The name of the array to read in a MATLAB, HDF5 or .npz file; `*` matches any
            text. None takes the arrays that look like scans.
        select: Keeps only the scans with these values of a BIDS entity or a column, as in
            {"task": "rest", "group": ["ad", "control"]}. The key "variant" chooses by a folder or
            by words of the name, as in {"variant": "nogsr"}.
        roles: The columns that are the id, site, scanner, family, motion, age, sex or visit, as in
            {"site": "campus", "family": None}. Roles that it leaves out are recognised by name.
        confounds: How fMRIPrep's images are denoised: "scrubbing", "simple", "compcor" or "none".
        standardize: "run" or True z-scores each region of a run, before events cut it; "block"
            z-scores each block; False keeps the units. Maps and matrices keep theirs, except that
            "run" z-scores each element of maps over the maps of its run.
        cache: Whether parsed files are kept on disk, so that the next call is faster.
        jobs: The number of processes that read. None uses several only for large data.

    Returns:
        The cohort. Its `excluded` lists each file that could not be used, with the reason, and its
        `notes` say what was guessed, dropped or passed over. Both are also printed.

    Raises:
        InputError: If no file is usable, or the files are ambiguous. The message names the option
            that settles it.

    Examples:
        >>> import numpy as np
        >>> import pandas as pd
        >>> rng = np.random.default_rng(0)
        >>> for person in ("sub-01", "sub-02"):
        ...     np.save(f"{person}_bold.npy", rng.normal(size=(50, 6)))
        >>> people = pd.DataFrame({"participant_id": ["01", "02"], "group": ["case", "control"]})
        >>> cohort = cb.load("sub-*_bold.npy", people, "group", layout="frames,regions")
        >>> cohort.labels, cohort[0].array.shape
        (['case', 'control'], (50, 6))
    """
    require_choice("confounds", confounds, STRATEGIES)
    require_choice("standardize", standardize, SCALINGS)
    if tr is not None and not 0 < tr < 100:
        raise InputError(f"tr is in seconds, and cannot be {tr}.")
    axes, kind_of_layout = parse_layout(layout)
    stated_kind = _stated_kind(kind, kind_of_layout, measure)
    wants_matrices = isinstance(stated_kind, Matrix)

    # Open what describes the scans.
    listing = list_files(number_data_frames(data, "data"))
    root = listing.root
    source = _describe_source(data, listing.files, root)
    participants_file = _optional_file(participants, "participants")
    mask_file = _optional_file(mask, "mask")
    events_path = _optional_file(events, "events")
    atlas_files, select = resolve_atlas(as_atlas_list(atlas), dict(select or {}), root)
    network_files = as_atlas_list(networks)
    order_files = as_atlas_list(columns)
    parcels = load_atlas(atlas_files, network_files or None) if atlas_files else None
    id_column, roles = _split_off_identifier(roles, participants_file)
    people = Participants(participants_file, label, roles, id_column) if participants_file else None
    not_scans = [
        participants_file,
        mask_file,
        events_path,
        *atlas_files,
        *network_files,
        *order_files,
    ]
    listing.files = _without(listing.files, not_scans)

    # Choose the files, and check the options against their names before any long reading.
    table_columns = people.table.columns if people else []
    design_columns = [label or "", *table_columns]
    variants = Variants(root, source, set(map(column_key, design_columns)))
    cuts_runs = label_names_events(events_path, label, bool(people and people.label))
    condition_column = (label or "trial_type") if cuts_runs else None
    by_column = ColumnSelection.of(select, table_columns, condition_column, listing.files, variants)
    by_name = {key: value for key, value in select.items() if key not in by_column.values}
    scan_files = choose_scans(listing, variants, by_name, parcels, stated_kind, measure)
    excluded = listing.excluded
    table_lists_files = bool(people and people.match_files(listing.files, root).applies)
    may_be_variants = not (table_lists_files or listing.are_counterfactuals)
    if may_be_variants:
        _require_one_variant(listing.files, variants, people)
    if people and people.identifier and not table_lists_files:
        refuse_conn_numbers(listing.files, people.path)
    sidecars = Sidecars()
    timing = Events(events_path, condition_column, lag, sidecars)
    labelling = Labelling(people, None if cuts_runs else label, roles)
    labelling.check_label([files[0] for files in scan_files], source)
    labelling.check_roles([files[0] for files in scan_files])

    # Read the arrays.
    options = ReadOptions(variable=variable, atlas=parcels, mask=mask_file, confounds=confounds)
    options = replace(options, wants_matrices=wants_matrices, measure=measure)
    as_maps = "maps" in axes or bool(kind and not KINDS[kind].has_time)
    options = _with_common_space(options, scan_files, as_maps)
    arrays = _read(scan_files, options, sidecars, cache_folder(cache), jobs, excluded)
    _require_some(arrays, excluded, source)
    n_regions = len(parcels) if parcels else None
    reads_matrices = wants_matrices or (not stated_kind and are_matrices(arrays))
    if reads_matrices:
        arrays = keep_matrices(arrays, measure, listing, variants)
    else:
        arrays = restore_last_regions(join_regions(arrays, stated_kind), n_regions)

    # Settle the kind, going by the files that are named like most.
    suspect_files = oddly_named_files(list(dict.fromkeys(array.path for array in arrays)))
    usual_arrays = [array for array in arrays if array.path not in suspect_files]
    addresses = Addresses(root, usual_arrays)
    n_table_rows = people.count_rows_about(usual_arrays[0], addresses) if people else 0
    if stated_kind:
        scan_kind = stated_kind
        kind_notes = []
    elif reads_matrices:
        scan_kind = Matrix()
        kind_notes = [f"The data are taken as {scan_kind.noun}, by their names or values (--kind)."]
    else:
        scan_kind, kind_note = _infer_kind(usual_arrays, n_table_rows, people, addresses)
        kind_notes = [kind_note]
    if (cuts_runs or events_path) and not scan_kind.has_time:
        raise InputError(f"{source} holds {scan_kind.noun}, which events cannot cut into blocks.")
    scales_maps = _scales_maps(standardize, scan_kind, source)
    may_be_variant_runs = may_be_variants and scan_kind.has_time

    # Cut the arrays into single scans, and find whose each is.
    column_order = load_atlas(order_files) if order_files else None
    arranger = Arranger(scan_kind, axes, parcels, column_order, measure)
    hints = LayoutHints(axes, n_table_rows, n_regions, is_only_array=len(usual_arrays) == 1)
    recordings = _split_into_scans(arrays, scan_kind, hints, addresses, excluded)
    if not reads_matrices:
        recordings = join_hemispheres(recordings, arranger.orient_hemisphere, parcels, excluded)
    _require_some(recordings, excluded, source)
    if may_be_variant_runs:
        variants.require_one_by_name(dict.fromkeys(r.path for r in recordings), are_series=True)
    identities = _identify(recordings, labelling, addresses, excluded)
    identified = {i: recordings[i] for i in identities}
    for i, reason in find_non_scans(identified, suspect_files, arranger.arrange).items():
        excluded.append(Exclusion(recordings[i].where, reason))
        del identities[i]
    _require_some(identities, excluded, source)

    # Bring them into one order of axes and regions.
    recordings, alignment = arranger.arrange([override_tr(recordings[i], tr) for i in identities])
    if reads_matrices:
        scan_kind, measure_notes = settle_matrices(recordings, alignment, measure)
        kind_notes += measure_notes
    guesses = [*summarize_notes(recordings), *kind_notes, *listing.notes]
    if may_be_variant_runs:
        owners = [(identity.person, identity.label) for identity in identities.values()]
        guesses += variants.require_one_by_person(recordings, owners)

    # Clean them, and cut runs into blocks.
    cleaner = Cleaner(scan_kind, standardize, alignment, _fewest_frames(recordings), cuts_runs)
    assembly = Assembly(cleaner, timing, on_disk=_exceeds_memory(recordings))
    renamed = _with_unique_names(recordings, addresses)
    assembly.add_all(renamed, list(identities.values()), addresses)
    excluded += assembly.excluded
    _require_some(assembly.scans, excluded, source)

    scans = assembly.scans
    cohort_notes = _cohort_notes(scans, people)
    if scales_maps:  # before the selection, so that a run's rest and other conditions count
        scans = z_scored_by_run(scans, _settled_roles(scans, labelling))
        cohort_notes.append("The maps are z-scored within each run (--standardize).")
    scans, selection_notes = by_column.apply(scans)
    cohort_notes += selection_notes
    notes = [*labelling.notes, *alignment.notes, *assembly.notes, *cohort_notes, *guesses]
    notes = list(dict.fromkeys(notes))
    print_notes(excluded, notes)
    cohort = Cohort(
        scans=tuple(scans),
        regions=alignment.regions,
        standardized=cleaner.scales_scans,
        is_scaled_by_run=cleaner.scales_runs or scales_maps,
        kind=scan_kind.name,
        atlas=alignment.atlas,
        space=options.space,
        excluded=tuple(excluded),
        notes=tuple(notes),
        settled_roles=_settled_roles(scans, labelling),
    )
    has_identifiers = bool(people and people.identifier)
    if not has_identifiers and addresses.names_are_only_numbers(
        recordings, are_listed=bool(people)
    ):
        return cohort.with_repeated_scans_joined()
    return cohort


def _stated_kind(kind: str | None, kind_of_layout: Kind | None, measure: str | None) -> Kind | None:
    """Return the kind that the user's options name or imply, if any."""
    if kind:
        require_choice("kind", kind, KINDS)
    stated = KINDS[kind]() if kind else kind_of_layout
    if measure is None:
        return stated
    require_choice("measure", measure, MEASURES)
    if stated and not isinstance(stated, Matrix):
        raise InputError(f"measure= is for connectivity matrices, and not for {stated.noun}.")
    return Matrix()


def _split_off_identifier(
    roles: GivenRoles | None, table: Path | None
) -> tuple[str | None, GivenRoles | None]:
    """Take the role "id" out of the others, which describe people instead of naming them."""
    if not roles or "id" not in roles:
        return None, roles
    others = dict(roles)
    columns = values_of(others.pop("id") or [])
    if len(columns) != 1 or table is None:
        raise InputError("The role id takes one column of the participants table.")
    return columns[0], others


def _scales_maps(standardize: bool | str, kind: Kind, source: str) -> bool:
    """Whether maps are to be z-scored by run. Refuse a scaling that this kind cannot have."""
    if kind.has_time or not isinstance(standardize, str):
        return False
    if standardize == "block" or kind.has_connections:
        raise InputError(
            f"{source} holds {kind.noun}, which cannot be z-scored by {standardize}; leave out "
            "--standardize (standardize=)."
        )
    return True


def _describe_source(data: object, files: list[Path], root: Path) -> str:
    """Name the data for messages: as the user wrote them, or else by their common folder."""
    if isinstance(data, str | Path):
        return str(data)
    if any(isinstance(file, DataFramePath) for file in files):
        return "data (a data frame)"
    return str(root)


def _optional_file(source: Source | None, argument: str) -> Path | None:
    return None if source is None else as_path(source, argument)


def _without(files: list[Path], other_arguments: Sequence[object]) -> list[Path]:
    """Leave out the files that were given for another purpose."""
    taken = {item.resolve() for item in other_arguments if isinstance(item, Path)}
    names = {path.name for path in taken}  # spares most files the slow `resolve`
    return [file for file in files if file.name not in names or file.resolve() not in taken]


def _require_one_variant(
    files: list[Path], variants: Variants, people: Participants | None
) -> None:
    """Refuse files whose names show them to be variants of one run."""
    variants.require_one_by_name(files)
    identifiers = people.rows.identifiers if people else []
    # A table that lists an identifier twice may yet tell two files of one name apart.
    if len(set(identifiers)) == len(identifiers):
        variants.require_one_of_each_name(files)


def _with_common_space(options: ReadOptions, scan_files: list[Files], as_maps: bool) -> ReadOptions:
    """Choose the voxels or vertices to keep of images that no atlas reduces to regions."""
    dense_scans = [files for files in scan_files if ending(files[0]) in DENSE]
    if not dense_scans or (options.atlas and options.atlas.parts):
        return options
    from counterbold.io.images.common_space import choose_space

    return replace(options, space=choose_space(dense_scans, options.mask, as_maps))


def _read(
    scan_files: list[Files],
    options: ReadOptions,
    sidecars: Sidecars,
    folder: Path,
    jobs: int | None,
    excluded: list[Exclusion],
) -> list[Recording]:
    """Read each file's arrays, and what its sidecars add. Files that fail go to `excluded`."""
    arrays = []
    outcomes = read_all(scan_files, options, folder, jobs)
    for files, outcome in zip(scan_files, outcomes, strict=True):
        try:
            if isinstance(outcome, str):
                raise InputError(outcome)
            arrays += [note_origin_of_tr(annotate(array, sidecars), array.tr) for array in outcome]
        except InputError as error:
            excluded.append(Exclusion(f"{files[0]}", str(error).rstrip(".")))
    return arrays


def _infer_kind(
    arrays: list[Recording], n_table_rows: int, people: Participants | None, addresses: Addresses
) -> tuple[Kind, str]:
    """Return the kind that the files suggest, and a note that says why."""
    kind, reason = guess_kind(arrays, n_table_rows)
    rests_on_table = kind != guess_kind(arrays, n_table_rows=0).kind
    if people and rests_on_table and people.may_be_one_persons(arrays[0], addresses):
        raise InputError(
            f"{arrays[0].path} may be one person's series, or a map for each row of "
            f"{people.path}; say which with --kind (kind=) series or map."
        )
    return kind, f"The data are taken as {kind.noun}, since {reason} (--kind)."


def _split_into_scans(
    arrays: list[Recording],
    kind: Kind,
    hints: LayoutHints,
    addresses: Addresses,
    excluded: list[Exclusion],
) -> list[Recording]:
    """Cut each array into single scans. Arrays that hold none of this kind go to `excluded`."""
    recordings = []
    for array in arrays:
        try:
            if array.cell and addresses.is_one_file and not subject_in(addresses.of(array)):
                array = place_in_grid(array, hints.n_table_rows)
            recordings += SPLITTERS[kind.name](array, hints)
        except InputError as error:
            excluded.append(Exclusion(array.where, str(error)))
    return recordings


def _identify(
    recordings: list[Recording],
    labelling: Labelling,
    addresses: Addresses,
    excluded: list[Exclusion],
) -> dict[int, Identity]:
    """Return each recording's person and label, by its index. The others go to `excluded`."""
    identities = {}
    for i, outcome in enumerate(labelling.identify(recordings, addresses)):
        if isinstance(outcome, Identity):
            identities[i] = outcome
        else:
            excluded.append(Exclusion(recordings[i].where, outcome))
    return identities


def _fewest_frames(recordings: list[Recording]) -> int:
    """A few frames are a broken file among real scans, but are read if no scan is longer."""
    longest = max(recording.shape[0] for recording in recordings)
    return min(FEWEST_FRAMES, max(2, longest))


def _exceeds_memory(recordings: list[Recording]) -> bool:
    n_values = sum(math.prod(recording.shape) for recording in recordings)
    return 4 * n_values > limits.RESIDENT_BYTES  # as float32


def _with_unique_names(recordings: list[Recording], addresses: Addresses) -> list[Recording]:
    """Tell files of one name apart by their folders."""
    counts = Counter(r.name for r in recordings)
    names = [
        (addresses.relative(r.path).parent / r.name).as_posix() if counts[r.name] > 1 else r.name
        for r in recordings
    ]
    return [replace(r, name=name) for r, name in zip(recordings, unique_names(names), strict=True)]


def _cohort_notes(scans: list[Scan], people: Participants | None) -> list[str]:
    """Note TRs that differ, and people in the table who have no scan."""
    notes = []
    trs = sorted({round(scan.tr, 3) for scan in scans if scan.tr})
    if len(trs) > 1:
        notes.append(
            f"The TR differs between scans ({format_names(trs)} s); frames are not resampled."
        )
    if people:
        absent = sorted(
            set(people.person_by_identifier.values()) - {scan.participant for scan in scans}
        )
        if absent:
            notes.append(f"People in {people.path.name} without a scan: {format_names(absent)}.")
    return notes


def _settled_roles(scans: list[Scan], labelling: Labelling) -> Roles:
    rows = [scan.info for scan in scans]
    people = [scan.participant for scan in scans]
    labels = [scan.label for scan in scans]
    roles = Roles.of(rows, people, labels, labelling.given_roles)
    return replace(roles, label=labelling.label_column)


def _require_some(remaining: Sized, excluded: list[Exclusion], source: str) -> None:
    """Raise an InputError with the last file's fault if every scan has been left out."""
    if len(remaining):
        return
    last = excluded[-1] if excluded else Exclusion(source, "it is empty")
    others = f" No file in {source} is usable." if len(excluded) > 1 else ""
    raise InputError(f"Cannot use {last.file}: {last.reason}.{others}")
