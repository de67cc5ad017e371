"""Which files under a folder are the scans: one format and one variant of each, each frame once."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from counterbold.data.brain.atlas import Atlas, Surface
from counterbold.errors import InputError
from counterbold.io.arrays.connectivity import WAY_OUT
from counterbold.io.arrays.region_cells import CONN_FILE
from counterbold.io.discovery.listing import Listing
from counterbold.io.discovery.pipelines import pipeline_of
from counterbold.io.discovery.selection import selected, value_in
from counterbold.io.names.bids import (
    ALIASES,
    BOLD,
    ending,
    entities,
    hemisphere,
    parts,
    stem,
    without_hemisphere,
)
from counterbold.io.names.identifiers import value_key
from counterbold.io.names.people import words_in
from counterbold.io.names.variants import WORDS, Variants, ask_to_select, entities_in
from counterbold.io.parsing.formats import CONNECTIVITY, FORMATS, GIFTI, VOLUMES, Files, identify
from counterbold.io.writing.outputs import Outputs

# A cohort has one value of each, or its people would differ in their processing.
OF_A_COHORT = ("atlas", "feature", "space", "res", "den", "stat", "hash", "desc", "reg", "echo")
OF_A_RUN = ("sub", "ses", "task", "run", "acq", "dir")
# What browsers and file managers add to the name of a second copy; also within .nii (1).gz.
COPY_MARK = re.compile(
    r"^copy of |( ?\((\d+|(\w+ )?copy( \d+)?)\)|[ _-]+copy( ?\d+| \(\d+\))?| \d)(?=\.)",
    re.IGNORECASE,
)


def choose_scans(
    listing: Listing, variants: Variants, select: Mapping[str, str], atlas: Atlas | None
) -> list[Files]:
    _keep_readable(listing, variants.source)
    _keep_real(listing, variants.source)
    listing.exclude(_second_copies(listing.files))
    wanted = {ALIASES.get(key.lower(), key.lower()): str(value) for key, value in select.items()}
    addresses = [variants.address(file, is_series=True) for file in listing.files] if wanted else []
    of_processing = wanted.keys() & {WORDS}.union(*(address.processing for address in addresses))
    for key in (key for key in wanted if key not in of_processing):
        kept = selected(listing.files, key, wanted[key], variants)
        unmarked = [f for f in listing.files if not value_in(f, key, variants)]
        if wanted[key] != "none":
            listing.exclude(dict.fromkeys(unmarked, f"its name has no {key} to select by"))
        listing.keep(kept, "outside the selection")
    _keep_one_product(listing, variants, {k: wanted[k] for k in sorted(of_processing)}, atlas)
    _keep_each_frame_once(listing)
    return _paired(listing.files)


def _keep_readable(listing: Listing, source: str) -> None:
    identified = {file: what for file in listing.files if (what := identify(file))}
    for file, what in identified.items():
        listing.passed_over[f"named as {what.partition(';')[0]}"].append(file)
    listing.files = [file for file in listing.files if file not in identified]
    listing.keep((f for f in listing.files if ending(f) in FORMATS), "in no format for scans")
    if listing.files:
        return
    nothing = f"{source} holds no time series, images or maps."
    if not identified:
        raise InputError(nothing)
    file = min(identified, key=lambda file: identified[file] != CONNECTIVITY)
    way_out = f"; {WAY_OUT}" if identified[file] == CONNECTIVITY else ""
    cause = f"{file} is {identified[file]}{way_out}."
    raise InputError(cause if Path(source).is_file() else f"{nothing} {cause}")


def _keep_real(listing: Listing, source: str) -> None:
    """Exported counterfactuals are read only if the data hold nothing else, but for a remark."""
    outputs, files = Outputs(), listing.files
    results = set(filter(outputs.is_result, files))
    counterfactuals = list(filter(outputs.is_counterfactual, files))
    ours = results.union(counterfactuals)
    others = [file for file in files if file not in ours]
    if not ours:
        return
    is_inside = outputs.folder_of(listing.root) is not None
    are_remarks = len(others) < 3 and not any(_names_a_person(f, listing.root) for f in others)
    if others and not (is_inside and counterfactuals and are_remarks):
        listing.keep(others, "written by counterbold")
        return
    folder = outputs.folder_of(min(ours).parent)
    if folder and not is_inside and listing.is_one_folder:
        raise InputError(
            f"{source} holds no scans, only what counterbold wrote. To read that, give {folder}."
        )
    if (
        not counterfactuals
        and listing.is_one_folder
        and outputs.folder_of(listing.root) == listing.root
    ):
        raise InputError(f"{source} holds counterbold's findings, and no scans or counterfactuals.")
    if counterfactuals:
        listing.keep(counterfactuals, "beside the exported counterfactuals")
        listing.are_counterfactuals = True


def _second_copies(files: list[Path]) -> dict[Path, str]:
    """Such as sub-02 (1).tsv, if sub-02.tsv lies beside it with the same bytes."""
    present, reasons = set(files), {}
    for file in files:
        original = file.parent / COPY_MARK.sub("", file.name)
        if original != file and original in present and filecmp.cmp(original, file, shallow=False):
            reasons[file] = f"it is a copy of {original.name}"
    return reasons


def _names_a_person(file: Path, root: Path) -> bool:
    place = file.absolute().relative_to(root).with_name(stem(file)).as_posix()
    return "sub-" in place or any(word.digits for word in words_in(place))


def _keep_one_product(
    listing: Listing, variants: Variants, wanted: Mapping[str, str], atlas: Atlas | None
) -> None:
    """Of all that was made from each run. A run that lacks the chosen product is left out."""
    chosen = listing.files
    for key, value in wanted.items():
        chosen = selected(chosen, key, value, variants)
    chosen = _most_processed(chosen, atlas)
    if not listing.are_counterfactuals:  # whose `desc` is their target
        chosen = _one_for_the_cohort(chosen, variants.source, atlas)
    if len(chosen) < len(listing.files):
        like = f"only files like {chosen[0].name} are read here; give such files on their own"
        listing.exclude(dict.fromkeys(_lost(listing.files, chosen, variants), like))
        listing.keep(chosen, "made from a run that is read from another file")


def _lost(files: Iterable[Path], chosen: list[Path], variants: Variants) -> list[Path]:
    """The files that are not chosen, nor other products or variants of a run that is."""

    def run(file: Path) -> tuple:
        return tuple(value_key(entities(file.name).get(key, "")) for key in OF_A_RUN)

    runs, kept = set(map(run, chosen)), set(chosen)
    addresses = {variants.address(file, is_series=True).run for file in chosen}
    from_pipeline = any(map(pipeline_of, chosen))

    def is_product(file: Path) -> bool:
        named = entities(file.name)
        derived = from_pipeline or BOLD.search(file.name) or named.keys() & OF_A_COHORT
        if derived and "sub" in named and run(file) in runs:
            return True
        return variants.address(file, is_series=True).run in addresses

    return [file for file in files if file not in kept and not is_product(file)]


def _most_processed(files: list[Path], atlas: Atlas | None) -> list[Path]:
    """A pipeline's region series if there are any; else BOLD images that the atlas can reduce."""
    series = [file for file in files if pipeline_of(file)]
    if tables := [file for file in series if ending(file) != ".ptseries.nii"]:
        return tables
    bold = [file for file in files if BOLD.search(file.name)]
    bold = [
        file
        for file in bold
        if entities(file.name).get("desc") == "preproc" or ending(file) not in VOLUMES
    ] or bold
    on_surface = atlas and any(isinstance(part, Surface) for part in atlas.parts)
    for formats in [(".dtseries.nii",), GIFTI, VOLUMES] if on_surface else [VOLUMES]:
        if not series and (images := [file for file in bold if ending(file) in formats]):
            return images
    return series or bold or files


def _one_for_the_cohort(files: list[Path], source: str, atlas: Atlas | None) -> list[Path]:
    """The atlas's own name and space settle a choice; any other is the user's."""
    named = {file: entities_in(without_hemisphere(file)) for file in files}
    for key in OF_A_COHORT:
        comparable = [file for file in files if key in named[file] or "sub" in named[file]]
        values = {named[file].get(key, "none") for file in comparable}
        if len(values) < 2:
            continue
        if atlas and atlas.entities.get(key) in values:
            files = [file for file in files if named[file].get(key) == atlas.entities[key]]
        elif key != "desc" or any(map(_is_time_series, files)):
            raise InputError(ask_to_select(source, key, sorted(values)))
    return files


def _is_time_series(file: Path) -> bool:
    """On maps, an entity such as `desc` may name a condition, not a variant."""
    return bool(pipeline_of(file) or BOLD.search(file.name))


def _paired(files: list[Path]) -> list[Files]:
    groups: dict[object, list[Path]] = defaultdict(list)
    for file in files:
        half = ending(file) in GIFTI and hemisphere(file)
        groups[(file.parent, without_hemisphere(file), ending(file)) if half else file].append(file)
    return [tuple(sorted(group, key=lambda f: hemisphere(f) or "")) for group in groups.values()]


def _keep_each_frame_once(listing: Listing) -> None:
    """Leave out second formats of a scan, and files that repeat the frames of others."""
    listing.exclude(_concatenations(listing.files) | _parts_of_conn_files(listing.files))
    preferred: dict[tuple[Path, str], Path] = {}
    for file in sorted(listing.files, key=lambda file: FORMATS.index(ending(file))):
        preferred.setdefault((file.parent, stem(file)), file)
    listing.exclude(
        {
            file: f"{first.name} is read in its place"
            for file in listing.files
            if (first := preferred[file.parent, stem(file)]) != file and not pipeline_of(file)
        }
    )
    listing.keep(preferred.values(), "a second format of a file that is read")


def _concatenations(files: list[Path]) -> dict[Path, str]:
    joined = set()
    for file in filter(pipeline_of, files):
        named = parts(stem(file))
        for split_by in (("run-",), ("run-", "dir-")):
            if (rest := {part for part in named if not part.startswith(split_by)}) < named:
                joined.add((file.parent, frozenset(rest)))
    return {
        file: "it concatenates runs that are read singly"
        for file in (files if joined else ())
        if (file.parent, parts(stem(file))) in joined
    }


def _parts_of_conn_files(files: list[Path]) -> dict[Path, str]:
    """Condition000 has all of a person's denoised frames."""
    whole = {
        file: f"{name[1]}_Condition000.mat"
        for file in files
        if (name := CONN_FILE.fullmatch(file.name))
    }
    names = {file.name for file in whole}
    return {
        file: f"its frames are in CONN's {name}"
        for file, name in whole.items()
        if name in names and name != file.name
    }
