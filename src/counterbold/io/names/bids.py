"""Parses file names: their endings, BIDS entities and hemispheres, and which sidecars apply."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from counterbold.errors import InputError

ENDING = re.compile(
    r"(\.(?:[dp]tseries|[dp]scalar|dlabel|[dp]conn|func|shape|label|surf|time))?\.(?:nii|gii)(?:\.gz)?$"
    r"|\.\w+(?:\.gz)?$",
    re.IGNORECASE,
)
HEMISPHERE = re.compile(
    r"(?:^|[._-])(?:(?i:hemi[-_]?|cortex_?)|(?![lr](?![a-zA-Z])))((?i:l|r|lh|rh|left|right))(?=$|[._-])"
)
BOLD = re.compile(r"_bold\.", re.IGNORECASE)
ALIASES = {"seg": "atlas", "session": "ses", "subject": "sub"}


def ending(path: Path) -> str:
    """Return the file's ending in lower case and without ".gz": ".tsv" or ".dtseries.nii"."""
    match = ENDING.search(path.name)
    return match[0].lower().removesuffix(".gz") if match else ""


def stem(path: Path) -> str:
    """Return the file's name without its whole ending: "lh" for lh.func.gii."""
    return ENDING.sub("", path.name)


def entity_key(key: str) -> str:
    """Return the one spelling that is used for a BIDS entity: "ses" for "Session"."""
    return ALIASES.get(key.lower(), key.lower())


def entities(name: str) -> dict[str, str]:
    """Return the BIDS entities in a name or path: {"sub": "01"} for sub-01_bold.nii."""
    pairs = re.findall(r"(?:^|[_/])([a-zA-Z]+)-([a-zA-Z0-9+]+)", name)
    return {entity_key(key): value for key, value in pairs}


def name_parts(name: str) -> frozenset[str]:
    """Return the pieces between a name's underscores, with run-01 written as run-1."""
    return frozenset(re.sub(r"^run-0*(?=\d)", "run-", part) for part in name.split("_") if part)


def hemisphere(path: Path) -> str | None:
    """Return "L" or "R" if the file's name gives a hemisphere."""
    sides = HEMISPHERE.findall(stem(path))
    return sides[-1][0].upper() if sides else None


def without_hemisphere(path: Path) -> str:
    """Return the file's stem without the hemisphere, which is the same for both of a pair."""
    return HEMISPHERE.sub("", stem(path)).lstrip("._-")


def read_sidecar(file: Path) -> dict[str, Any]:
    """Read a JSON file, which must hold an object."""
    try:
        return {} | json.loads(file.read_bytes())
    except (ValueError, TypeError) as error:
        raise InputError(f"its sidecar {file.name} is not valid: {error}") from None


class Sidecars:
    """Finds the files that apply to a scan by BIDS inheritance. It lists each folder once."""

    def __init__(self) -> None:
        self._files_by_subject = cache(_files_by_subject)
        self._is_root = cache(lambda folder: (folder / "dataset_description.json").exists())

    def find(self, path: Path, suffix: str, ignoring: tuple[str, ...] = ()) -> list[Path]:
        """Return the files ending in `suffix` that apply to the scan at `path`, the closest first.

        A file applies if the scan's name has every other part of its name, apart from the
        entities in `ignoring`.
        """
        scan_parts = name_parts(stem(path))
        subject = entities(path.name).get("sub")
        ignored_prefixes = tuple(f"{entity}-" for entity in ignoring)
        files = []
        for folder in _folders_up_to_root(path.absolute()):
            by_subject = self._files_by_subject(folder, suffix)
            ranked = []
            for owner in {subject, None}:
                for parts, file in by_subject.get(owner, ()):
                    required = {part for part in parts if not part.startswith(ignored_prefixes)}
                    if required <= scan_parts:
                        ranked.append((-len(required), len(parts - scan_parts), file))
            files += [file for *_, file in sorted(ranked)]
            if not subject or self._is_root(folder):
                break
        return files

    def metadata(self, path: Path, suffix: str, ignoring: tuple[str, ...] = ()) -> dict[str, Any]:
        """Merge the JSON files that `find` returns. A closer file overrules the others."""
        merged: dict[str, Any] = {}
        for file in self.find(path, suffix, ignoring):
            merged = read_sidecar(file) | merged
        return merged


def _folders_up_to_root(path: Path) -> Sequence[Path]:
    """The folders above a file, as far as the one that holds the people's folders."""
    folders = path.parents
    level = next((i for i, folder in enumerate(folders) if folder.name.startswith("sub-")), 0)
    return folders[: max(4, level + 2)]


def _files_by_subject(
    folder: Path, suffix: str
) -> dict[str | None, list[tuple[frozenset[str], Path]]]:
    """The folder's files that end in `suffix`, each after the other parts of its name."""
    files = defaultdict(list)
    for file in folder.glob(f"*{suffix}"):
        name = file.name.removesuffix(suffix)
        if not name or name.endswith("_"):
            files[entities(name).get("sub")].append((name_parts(name), file))
    return files
