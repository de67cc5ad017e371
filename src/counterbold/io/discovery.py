"""Which files under a folder are the scans: one format and one variant of each, each frame once."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from counterbold.data.atlas import Atlas, Surface
from counterbold.data.cohort import Exclusion
from counterbold.errors import InputError, some
from counterbold.io.bids import BOLD, ending, entities, hemisphere, parts, stem, without_hemisphere
from counterbold.io.formats import FORMATS, GIFTI, VOLUMES, Files, identify
from counterbold.io.given import Source, as_file, each_of
from counterbold.io.identifiers import occasions_in, value_key
from counterbold.io.pipelines import pipeline_of

VARIANTS = ("atlas", "feature", "space", "res", "den", "stat", "hash", "desc", "reg", "echo")
SKIPPED_FOLDERS = {"sourcedata", "atlases", "figures", "logs", "code", "anat", "fmap", "__MACOSX"}
OF_A_RUN = ("sub", "ses", "task", "run", "acq", "dir")


def list_files(data: Source | Iterable[Source]) -> tuple[Path, list[Path]]:
    """The common folder, and the files of a folder, a file, a pattern or a list of them."""
    places: list[Path] = []
    for path in (as_file(item, "data") for item in each_of(data)):
        anchor = Path(path.anchor)
        pattern = re.sub(r"\*{2,}(?=[^/*])", "**/*", path.relative_to(anchor).as_posix())
        pattern = re.sub(r"(?<=[^/*])\*{2,}", "*", pattern)  # only a whole part may be **
        matches = [path] if path.exists() else sorted(anchor.glob(pattern))
        if not matches:
            raise InputError(f"{path} does not exist.")
        places += matches
    if not places:
        raise InputError("The list of files is empty.")
    files = [file for place in places for file in (_walk(place) if place.is_dir() else [place])]
    folders = {(place if place.is_dir() else place.parent).absolute() for place in places}
    return Path(os.path.commonpath(folders)), list(dict.fromkeys(files))


def _walk(folder: Path) -> list[Path]:
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(here := Path(parent).resolve())
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "."
            and name not in SKIPPED_FOLDERS
            and (here / name).resolve() not in seen
        )
        files += [Path(parent, name) for name in sorted(names) if not name.startswith((".", "~$"))]
    return files


def choose_scans(
    files: list[Path], source: str, select: Mapping[str, str], atlas: Atlas | None
) -> tuple[list[Files], list[Exclusion]]:
    candidates = [file for file in files if ending(file) in FORMATS and not identify(file)]
    if not candidates:
        known = next((f" {file} is {what}." for file in files if (what := identify(file))), "")
        nothing = f"{source} holds no time series, images or maps."
        raise InputError(known.strip() if known and Path(source).is_file() else nothing + known)
    wanted = entities("_".join(f"{key}-{value}" for key, value in select.items()))
    candidates, unmarked = _selected(candidates, wanted, source)
    processed = _most_processed(candidates, atlas)
    chosen = _one_variant(processed, source, atlas)
    scans, excluded = _once_each(_paired(chosen))
    if len(chosen) < len(candidates) or unmarked:
        like = f"only files like {chosen[0].name} are read here; give such files on their own"
        skipped = dict.fromkeys(candidates, like) | unmarked
        excluded += [Exclusion(str(file), skipped[file]) for file in _lost(skipped, chosen)]
    return scans, excluded


def _selected(
    files: list[Path], wanted: Mapping[str, str], source: str
) -> tuple[list[Path], dict[Path, str]]:
    """The files with these entities, and the reasons against those that lack one altogether."""
    unmarked: dict[Path, str] = {}
    for key, value in wanted.items():
        found = {f: entities(f.name).get(key) or occasions_in(f.as_posix()).get(key) for f in files}
        unmarked |= {
            file: f"its name has no {key} to select by" for file in files if not found[file]
        }
        files = [file for file in files if value_key(found[file] or "") == value_key(value)]
        if not files:
            others = some(sorted(set(filter(None, found.values())))) or "none"
            raise InputError(f"{source} has no scan with {key}-{value}; it has {others}.")
    return files, unmarked


def _lost(files: Iterable[Path], chosen: list[Path]) -> list[Path]:
    """The files that are not chosen, nor a pipeline's other products of a run that is."""

    def run(file: Path) -> tuple:
        return tuple(value_key(entities(file.name).get(key, "")) for key in OF_A_RUN)

    runs, kept = set(map(run, chosen)), set(chosen)
    from_pipeline = any(map(pipeline_of, chosen))

    def is_product(file: Path) -> bool:
        named = entities(file.name)
        derived = from_pipeline or BOLD.search(file.name) or named.keys() & VARIANTS
        return bool(derived) and "sub" in named and run(file) in runs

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


def _one_variant(files: list[Path], source: str, atlas: Atlas | None) -> list[Path]:
    """The atlas's own name and space settle a choice; any other is the user's."""
    found = {file: entities(file.name) for file in files}
    for key in VARIANTS:
        values = {found[file].get(key, "none") for file in files}
        if len(values) > 1 and atlas and atlas.entities.get(key) in values:
            files = [file for file in files if found[file].get(key) == atlas.entities[key]]
        elif len(values) > 1 and (key != "desc" or any(map(_is_time_series, files))):
            raise InputError(
                f"{source} has scans with several values of {key}: {some(sorted(values))}. "
                f"Choose one with --select {key}=VALUE (select=)."
            )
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


def _once_each(scans: list[Files]) -> tuple[list[Files], list[Exclusion]]:
    """Leave out second formats of a scan, and concatenations of runs that are there singly."""
    joined = set()
    for file, *_ in scans:
        named = parts(stem(file))
        for split_by in (("run-",), ("run-", "dir-")):
            if (
                pipeline_of(file)
                and (rest := {p for p in named if not p.startswith(split_by)}) < named
            ):
                joined.add((file.parent, frozenset(rest)))
    first: dict[tuple[Path, str], Path] = {}
    for file, *_ in sorted(scans, key=lambda scan: FORMATS.index(ending(scan[0]))):
        first.setdefault((file.parent, stem(file)), file)
    kept, excluded = [], []
    for scan in scans:
        file, preferred = scan[0], first[scan[0].parent, stem(scan[0])]
        if joined and (file.parent, parts(stem(file))) in joined:
            excluded.append(Exclusion(str(file), "it concatenates runs that are read singly"))
        elif preferred == file:
            kept.append(scan)
        elif not pipeline_of(file):
            excluded.append(Exclusion(str(file), f"{preferred.name} is read in its place"))
    return kept, excluded
