"""Chooses the scans among the files: one format and one version of each run, each frame once."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from counterbold.data.brain.atlas import Atlas, Surface
from counterbold.data.kinds import Kind
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.errors import InputError
from counterbold.io.arrays.connectivity import CONNECTIVITY_ADVICE
from counterbold.io.arrays.region_cells import CONN_FILE, CONN_RESULT
from counterbold.io.discovery.listing import Listing
from counterbold.io.discovery.pipelines import pipeline_of
from counterbold.io.discovery.selection import Selection, select_files, value_in, values_of
from counterbold.io.names.bids import (
    BOLD,
    ending,
    entities,
    entity_key,
    hemisphere,
    name_parts,
    stem,
    without_hemisphere,
)
from counterbold.io.names.identifiers import value_key
from counterbold.io.names.matrices import choose_measure, is_named_as_matrix, measure_named_by
from counterbold.io.names.people import subject_in, words_in
from counterbold.io.names.variants import VARIANT_KEY, Variants, ask_to_select, entities_in
from counterbold.io.parsing.formats import (
    CONNECTIVITY,
    DENSE,
    FORMATS,
    GIFTI,
    PARCELS,
    PCONN,
    VOLUMES,
    Files,
    describe_non_scan,
    describe_suspect,
)
from counterbold.io.writing.outputs import Outputs

# A cohort has one value of each, or its people would differ in their processing.
UNIFORM_ENTITIES = (
    "atlas",
    "feature",
    "space",
    "res",
    "den",
    "stat",
    "hash",
    "desc",
    "reg",
    "echo",
)
RUN_ENTITIES = ("sub", "ses", "task", "run", "acq", "dir")
# What browsers and file managers add to the name of a second copy; also within .nii (1).gz.
COPY_MARK = re.compile(
    r"^copy of |( ?\((\d+|(\w+ )?copy( \d+)?)\)|[ _-]+copy( ?\d+| \(\d+\))?| \d)(?=\.)",
    re.IGNORECASE,
)


def choose_scans(
    listing: Listing,
    variants: Variants,
    select: Selection,
    atlas: Atlas | None,
    kind: Kind | None,
    measure: str | None,
) -> list[Files]:
    """Narrow the listing to the scans, and return each one's file or pair of hemisphere files.

    The listing keeps the reason for every file that is dropped.
    """
    _keep_readable(listing, variants.source)
    _keep_real_scans(listing, variants.source)
    _keep_one_kind(listing, kind, variants.source)
    listing.exclude(_second_copies(listing.files))
    selection = {entity_key(key): values_of(value) for key, value in select.items()}
    processing = _about_processing(selection, listing.files, variants)
    for key, values in selection.items():
        if key not in processing:
            _keep_selected(listing, key, values, variants)
    _keep_one_version(listing, variants, processing, atlas, measure)
    _keep_each_frame_once(listing)
    return _pair_hemispheres(listing.files)


def _keep_readable(listing: Listing, source: str) -> None:
    non_scans = {
        file: description for file in listing.files if (description := describe_non_scan(file))
    }
    for file, description in non_scans.items():
        listing.passed_over[f"named as {description.partition(';')[0]}"].append(file)
    listing.files = [file for file in listing.files if file not in non_scans]
    readable = [file for file in listing.files if ending(file) in FORMATS]
    listing.keep(readable, "in no format for scans")
    if listing.files:
        return
    no_scans = f"{source} holds no time series, images, maps or connectivity matrices."
    if not non_scans:
        raise InputError(no_scans)
    file, description = next(iter(non_scans.items()))
    cause = f"{file} is {description}."
    raise InputError(cause if Path(source).is_file() else f"{no_scans} {cause}")


def _keep_one_kind(listing: Listing, kind: Kind | None, source: str) -> None:
    """Keep the files that are named as matrices if these are wanted, or are the only scans."""
    matrices = list(filter(is_named_as_matrix, listing.files))
    others = [file for file in listing.files if not is_named_as_matrix(file)]
    if isinstance(kind, Matrix):
        tables = [file for file in others if ending(file) not in (*DENSE, *PARCELS)]
        if not (matrices or tables):
            raise InputError(f"{source} holds images, and no connectivity matrices.")
        listing.keep(matrices or tables, "no connectivity matrix")
    elif matrices and not kind and not _may_be_scans(others):
        listing.keep(matrices, "no connectivity matrix")
    elif others:
        listing.keep(others, f"named as {CONNECTIVITY}")
    else:
        raise InputError(f"{matrices[0]} is {CONNECTIVITY}; {CONNECTIVITY_ADVICE}.")


def _may_be_scans(files: list[Path]) -> bool:
    """A few files that name nobody are notes, such as a list of the regions."""
    files = [file for file in files if not (describe_suspect(file) or file.name.startswith("_"))]
    return len(files) > 2 or any(pipeline_of(file) or subject_in(file.name) for file in files)


def _keep_real_scans(listing: Listing, source: str) -> None:
    """Drop what counterbold wrote, unless the user points at its exported counterfactuals."""
    outputs = Outputs()
    results = set(filter(outputs.is_result, listing.files))
    counterfactuals = list(filter(outputs.is_counterfactual, listing.files))
    our_files = results.union(counterfactuals)
    if not our_files:
        return
    other_files = [file for file in listing.files if file not in our_files]
    output_folder = outputs.folder_of(listing.root)  # the one that the data lie in, if any
    # A user may have left a file or two of notes in an export.
    others_are_notes = len(other_files) < 3 and not any(
        _names_a_person(file, listing.root) for file in other_files
    )
    is_export = output_folder and counterfactuals and others_are_notes
    if other_files and not is_export:
        listing.keep(other_files, "written by counterbold")
        return
    inner_folder = outputs.folder_of(min(our_files).parent)
    if listing.is_one_folder and inner_folder and not output_folder:
        raise InputError(
            f"{source} holds no scans, only what counterbold wrote. To read that, give "
            f"{inner_folder}."
        )
    if counterfactuals:
        listing.keep(counterfactuals, "beside the exported counterfactuals")
        listing.are_counterfactuals = True
    elif listing.is_one_folder and output_folder == listing.root:
        raise InputError(f"{source} holds counterbold's findings, and no scans or counterfactuals.")


def _names_a_person(file: Path, root: Path) -> bool:
    address = file.absolute().relative_to(root).with_name(stem(file)).as_posix()
    return "sub-" in address or any(word.digits for word in words_in(address))


def _second_copies(files: list[Path]) -> dict[Path, str]:
    """Files such as sub-02 (1).tsv, if sub-02.tsv lies beside it with the same bytes."""
    present = set(files)
    reasons = {}
    for file in files:
        original = file.parent / COPY_MARK.sub("", file.name)
        if original != file and original in present and filecmp.cmp(original, file, shallow=False):
            reasons[file] = f"it is a copy of {original.name}"
    return reasons


def _about_processing(
    selection: Mapping[str, list[str]], files: list[Path], variants: Variants
) -> dict[str, str]:
    """The part of a selection that chooses among the versions of a run, and not among runs."""
    if not selection:
        return {}
    keys = {VARIANT_KEY}
    for file in files:
        keys.update(variants.split(file, is_series=True).processing)
    chosen = {key: selection[key] for key in sorted(selection) if key in keys}
    for key, values in chosen.items():
        if len(values) != 1:
            raise InputError(f"Select one {key}: a study takes a single version of each run.")
    return {key: value for key, (value,) in chosen.items()}


def _keep_selected(listing: Listing, key: str, values: list[str], variants: Variants) -> None:
    matches = {
        file for value in values for file in select_files(listing.files, key, value, variants)
    }
    selected = [file for file in listing.files if file in matches]
    if "none" not in values:
        without_key = [file for file in listing.files if not value_in(file, key, variants)]
        listing.exclude(dict.fromkeys(without_key, f"its name has no {key} to select by"))
    listing.keep(selected, "outside the selection")


def _keep_one_version(
    listing: Listing,
    variants: Variants,
    selection: Mapping[str, str],
    atlas: Atlas | None,
    measure: str | None,
) -> None:
    """Keep one of the files made from each run. A run that lacks that version is excluded."""
    chosen = listing.files
    for key, value in selection.items():
        chosen = select_files(chosen, key, value, variants)
    if all(map(is_named_as_matrix, chosen)):
        addresses = {file: variants.address(file) for file in _without_second_forms(chosen)}
        chosen = choose_measure(addresses, measure, variants.source)
        listing.keep(_of_one_measure(listing.files, chosen, variants), "another form or measure")
    else:
        chosen = _most_processed(chosen, atlas)
    if not listing.are_counterfactuals:  # whose `desc` is their target
        chosen = _with_uniform_processing(chosen, variants.source, atlas)
    if len(chosen) < len(listing.files):
        reason = f"only files like {chosen[0].name} are read here; give such files on their own"
        listing.exclude(
            dict.fromkeys(_files_of_unread_runs(listing.files, chosen, variants), reason)
        )
        listing.keep(chosen, "made from a run that is read from another file")


def _files_of_unread_runs(
    files: Iterable[Path], chosen: list[Path], variants: Variants
) -> list[Path]:
    """The files that are neither chosen, nor another version of a run that is."""
    chosen_files = set(chosen)
    runs_by_entities = set(map(_run_entities, chosen))
    runs_by_address = {variants.split(file, is_series=True).run for file in chosen}
    from_pipeline = any(map(_is_from_pipeline, chosen))

    def is_of_chosen_run(file: Path) -> bool:
        keys = entities(file.name).keys()
        is_derivative = from_pipeline or BOLD.search(file.name) or keys & UNIFORM_ENTITIES
        if is_derivative and "sub" in keys and _run_entities(file) in runs_by_entities:
            return True
        return variants.split(file, is_series=True).run in runs_by_address

    return [file for file in files if file not in chosen_files and not is_of_chosen_run(file)]


def _run_entities(file: Path) -> tuple[str, ...]:
    values = entities(file.name)
    return tuple(value_key(values.get(key, "")) for key in RUN_ENTITIES)


def _without_second_forms(matrices: list[Path]) -> list[Path]:
    """XCP-D also writes its tables as CIFTI, and CONN also stacks its people's files."""
    names = {file: CONN_RESULT.fullmatch(file.name) for file in matrices}
    single_conditions = {name[2] for name in names.values() if name and name[1]}
    stacks = {
        f for f, name in names.items() if name and not name[1] and name[2] in single_conditions
    }
    tables = [file for file in matrices if ending(file) != PCONN]
    return [file for file in tables or matrices if file not in stacks]


def _of_one_measure(files: list[Path], chosen: list[Path], variants: Variants) -> list[Path]:
    """The files that have the measure and the form of the chosen ones, in whatever version."""
    measures = {measure_named_by(variants.address(file)) for file in chosen}
    return [
        file
        for file in _without_second_forms(files)
        if measure_named_by(variants.address(file)) in measures
    ]


def _most_processed(files: list[Path], atlas: Atlas | None) -> list[Path]:
    """A pipeline's region series if there are any; else BOLD images that the atlas can reduce."""
    if series := list(filter(pipeline_of, files)):
        tables = [file for file in series if ending(file) != ".ptseries.nii"]
        return tables or series
    bold = [file for file in files if BOLD.search(file.name)]
    preprocessed = [
        file
        for file in bold
        if entities(file.name).get("desc") == "preproc" or ending(file) not in VOLUMES
    ]
    bold = preprocessed or bold
    is_on_surface = atlas and any(isinstance(part, Surface) for part in atlas.parts)
    preferred_formats = [(".dtseries.nii",), GIFTI, VOLUMES] if is_on_surface else [VOLUMES]
    for formats in preferred_formats:
        if images := [file for file in bold if ending(file) in formats]:
            return images
    return bold or files


def _with_uniform_processing(files: list[Path], source: str, atlas: Atlas | None) -> list[Path]:
    """Where files differ in processing, the atlas's name and space choose, or the user must."""
    entities_of = {file: entities_in(without_hemisphere(file)) for file in files}
    for key in UNIFORM_ENTITIES:
        comparable = [
            file for file in files if key in entities_of[file] or "sub" in entities_of[file]
        ]
        values = {entities_of[file].get(key, "none") for file in comparable}
        if len(values) < 2:
            continue
        if atlas and atlas.entities.get(key) in values:
            files = [file for file in files if entities_of[file].get(key) == atlas.entities[key]]
        elif key != "desc" or any(map(_is_whole_run, files)):  # a map's desc may be a condition
            raise InputError(ask_to_select(source, key, sorted(values)))
    return files


def _is_whole_run(file: Path) -> bool:
    return _is_from_pipeline(file) or bool(BOLD.search(file.name))


def _is_from_pipeline(file: Path) -> bool:
    return bool(pipeline_of(file)) or is_named_as_matrix(file)


def _pair_hemispheres(files: list[Path]) -> list[Files]:
    """Group the left and right GIFTI files of each scan. Any other file stands alone."""
    groups: dict[object, list[Path]] = defaultdict(list)
    for file in files:
        if ending(file) in GIFTI and hemisphere(file):
            groups[file.parent, without_hemisphere(file), ending(file)].append(file)
        else:
            groups[file].append(file)
    return [
        tuple(sorted(group, key=lambda file: hemisphere(file) or "")) for group in groups.values()
    ]


def _keep_each_frame_once(listing: Listing) -> None:
    """Leave out second formats of a scan, and files that repeat the frames of others."""
    listing.exclude(_concatenations(listing.files) | _parts_of_conn_files(listing.files))
    preferred: dict[tuple[Path, str], Path] = {}
    for file in sorted(listing.files, key=lambda file: FORMATS.index(ending(file))):
        preferred.setdefault((file.parent, stem(file)), file)
    reasons = {}
    for file in listing.files:
        best = preferred[file.parent, stem(file)]
        if best != file and not _is_from_pipeline(file):  # a pipeline writes several formats
            reasons[file] = f"{best.name} is read in its place"
    listing.exclude(reasons)
    listing.keep(preferred.values(), "a second format of a file that is read")


def _concatenations(files: list[Path]) -> dict[Path, str]:
    """A pipeline names the concatenation of runs as it names the runs, without run- or dir-."""
    joined_names = set()
    for file in filter(_is_from_pipeline, files):
        parts = name_parts(stem(file))
        for prefixes in (("run-",), ("run-", "dir-")):
            remaining = frozenset(part for part in parts if not part.startswith(prefixes))
            if remaining != parts:
                joined_names.add((file.parent, remaining))
    if not joined_names:
        return {}
    return {
        file: "it concatenates runs that are read singly"
        for file in files
        if (file.parent, name_parts(stem(file))) in joined_names
    }


def _parts_of_conn_files(files: list[Path]) -> dict[Path, str]:
    """CONN's Condition000 has all of a person's denoised frames, which other conditions repeat."""
    whole_names = {
        file: f"{match[1]}_Condition000.mat"
        for file in files
        if (match := CONN_FILE.fullmatch(file.name))
    }
    present = {file.name for file in whole_names}
    return {
        file: f"its frames are in CONN's {name}"
        for file, name in whole_names.items()
        if name in present and name != file.name
    }
