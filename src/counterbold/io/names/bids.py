"""File names: formats, BIDS entities, hemispheres, and the sidecars that belong to a file."""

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
    """Such as ".tsv", ".dtseries.nii" or ".nii": in lower case, without ".gz"."""
    found = ENDING.search(path.name)
    return found[0].lower().removesuffix(".gz") if found else ""


def stem(path: Path) -> str:
    return ENDING.sub("", path.name)


def entities(name: str) -> dict[str, str]:
    pairs = re.findall(r"(?:^|[_/])([a-zA-Z]+)-([a-zA-Z0-9+]+)", name)
    return {ALIASES.get(key.lower(), key.lower()): value for key, value in pairs}


def parts(name: str) -> frozenset[str]:
    """The pieces between underscores, with run-01 equal to run-1."""
    return frozenset(re.sub(r"^run-0*(?=\d)", "run-", part) for part in name.split("_") if part)


def hemisphere(path: Path) -> str | None:
    """L or R, if the name says."""
    found = HEMISPHERE.findall(stem(path))
    return found[-1][0].upper() if found else None


def without_hemisphere(path: Path) -> str:
    return HEMISPHERE.sub("", stem(path)).lstrip("._-")


def read_sidecar(file: Path) -> dict[str, Any]:
    try:
        return {} | json.loads(file.read_bytes())
    except (ValueError, TypeError) as error:
        raise InputError(f"its sidecar {file.name} is not valid: {error}") from None


def _up_to_root(path: Path) -> Sequence[Path]:
    """The folders above a file, as far as the one that holds the people's folders."""
    folders = path.parents
    person = next((i for i, folder in enumerate(folders) if folder.name.startswith("sub-")), 0)
    return folders[: max(4, person + 2)]


class Sidecars:
    """Finds the files that apply to a scan by BIDS inheritance. Lists each folder once."""

    def __init__(self) -> None:
        self._listing = cache(self._list)
        self._is_root = cache(lambda folder: (folder / "dataset_description.json").exists())

    def find(self, path: Path, suffix: str, ignoring: tuple[str, ...] = ()) -> list[Path]:
        """Files ending in `suffix` whose other name parts the scan has too, the closest first.

        ignoring: entities in which they may differ from the scan.
        """
        scan_parts, subject, files = parts(stem(path)), entities(path.name).get("sub"), []
        skipped = tuple(f"{entity}-" for entity in ignoring)
        for folder in _up_to_root(path.absolute()):
            listing = self._listing(folder, suffix)
            fits = [
                (-len(named), len(all_parts - scan_parts), file)
                for whose in {subject, None}
                for all_parts, file in listing.get(whose, ())
                if (named := {p for p in all_parts if not p.startswith(skipped)}) <= scan_parts
            ]
            files += [file for *_, file in sorted(fits)]
            if not subject or self._is_root(folder):
                break
        return files

    def metadata(self, path: Path, suffix: str, ignoring: tuple[str, ...] = ()) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for file in self.find(path, suffix, ignoring):
            merged = read_sidecar(file) | merged
        return merged

    @staticmethod
    def _list(folder: Path, suffix: str) -> dict[str | None, list[tuple[frozenset[str], Path]]]:
        listing = defaultdict(list)
        for file in folder.glob(f"*{suffix}"):
            if (name := file.name.removesuffix(suffix)).endswith("_") or not name:
                listing[entities(name).get("sub")].append((parts(name), file))
        return listing
