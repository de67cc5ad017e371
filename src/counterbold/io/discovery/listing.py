"""The files that the data comprise, and an account of those that are not read as scans."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from counterbold.data.cohort import Exclusion
from counterbold.errors import InputError, format_names
from counterbold.io.parsing.given import Source, as_file, each_of

SKIPPED_FOLDERS = {"sourcedata", "atlases", "figures", "logs", "code", "anat", "fmap", "__MACOSX"}


@dataclass
class Listing:
    """The files that may still be scans, and what became of the others."""

    root: Path
    files: list[Path]
    skipped_folders: list[str]
    is_one_folder: bool  # as the data were given
    excluded: list[Exclusion] = field(default_factory=list)
    passed_over: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    are_counterfactuals: bool = False

    @property
    def notes(self) -> list[str]:
        notes = [
            f"Not read as a scan: {_counted(files, self.root)}, {reason}."
            for reason, files in self.passed_over.items()
        ]
        if self.skipped_folders:
            notes.append(
                f"Folders not searched: {format_names(sorted(set(self.skipped_folders)), 8)}."
            )
        if self.are_counterfactuals:
            notes.append("These are counterfactuals that counterbold exported, not real scans.")
        return notes

    def keep(self, files: Iterable[Path], reason_against_others: str) -> None:
        kept = set(files)
        for file in self.files:
            if file not in kept:
                self.passed_over[reason_against_others].append(file)
        self.files = [file for file in self.files if file in kept]

    def exclude(self, reasons: Mapping[Path, str]) -> None:
        self.excluded += [Exclusion(str(file), reason) for file, reason in reasons.items()]
        self.files = [file for file in self.files if file not in reasons]


def _counted(files: Sequence[Path], root: Path) -> str:
    example = files[0].absolute().relative_to(root).as_posix()
    return f"{example} and {len(files) - 1} more" if files[1:] else example


def list_files(data: Source | Iterable[Source]) -> Listing:
    """The files of a folder, a file, a pattern or a list of them, and their common folder."""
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
    files: list[Path] = []
    skipped: list[str] = []
    for place in places:
        files += _walk(place, skipped) if place.is_dir() else [place]
    folders = {(place if place.is_dir() else place.parent).absolute() for place in places}
    root, is_one_folder = Path(os.path.commonpath(folders)), len(places) == 1 and places[0].is_dir()
    return Listing(root, list(dict.fromkeys(files)), skipped, is_one_folder)


def _walk(folder: Path, skipped: list[str]) -> list[Path]:
    files, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(here := Path(parent).resolve())
        skipped += SKIPPED_FOLDERS.intersection(folders)
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "."
            and name not in SKIPPED_FOLDERS
            and (here / name).resolve() not in seen
        )
        files += [Path(parent, name) for name in sorted(names) if not name.startswith((".", "~$"))]
    return files
