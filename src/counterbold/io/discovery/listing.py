"""Lists the files of the user's data, and keeps account of those that are not read as scans."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from counterbold.data.cohort import Exclusion
from counterbold.errors import InputError, format_names
from counterbold.io.parsing.sources import Source, as_iterable, as_path

SKIPPED_FOLDERS = {"sourcedata", "atlases", "figures", "logs", "code", "anat", "fmap", "__MACOSX"}


@dataclass
class Listing:
    """The files that may still be scans, and what became of the others."""

    root: Path  # the folder that holds them all
    files: list[Path]
    skipped_folders: list[str]
    is_one_folder: bool  # whether the user gave the data as a single folder
    excluded: list[Exclusion] = field(default_factory=list)  # scans that cannot be used
    # Files that are no scans, or are not wanted, by the reason.
    passed_over: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    are_counterfactuals: bool = False

    @property
    def notes(self) -> list[str]:
        """What the inventory says about the files and folders that were passed over."""
        notes = [
            f"Not read as a scan: {_first_and_count(files, self.root)}, {reason}."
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
        """Keep only these files, and note the others as passed over."""
        wanted = set(files)
        for file in self.files:
            if file not in wanted:
                self.passed_over[reason_against_others].append(file)
        self.files = [file for file in self.files if file in wanted]

    def exclude(self, reasons: Mapping[Path, str]) -> None:
        """Drop these files, and list each one with its reason among the excluded scans."""
        self.excluded += [Exclusion(str(file), reason) for file, reason in reasons.items()]
        self.files = [file for file in self.files if file not in reasons]


def _first_and_count(files: Sequence[Path], root: Path) -> str:
    first = files[0].absolute().relative_to(root).as_posix()
    return f"{first} and {len(files) - 1} more" if len(files) > 1 else first


def list_files(data: Source | Iterable[Source]) -> Listing:
    """List the files that a folder, a file, a pattern or a list of these stands for."""
    paths = [path for item in as_iterable(data) for path in _expand(as_path(item, "data"))]
    if not paths:
        raise InputError("The list of files is empty.")
    files: list[Path] = []
    skipped_folders: list[str] = []
    for path in paths:
        files += _walk(path, skipped_folders) if path.is_dir() else [path]
    folders = {(path if path.is_dir() else path.parent).absolute() for path in paths}
    return Listing(
        root=Path(os.path.commonpath(folders)),
        files=list(dict.fromkeys(files)),
        skipped_folders=skipped_folders,
        is_one_folder=len(paths) == 1 and paths[0].is_dir(),
    )


def _expand(path: Path) -> list[Path]:
    """The path itself if it exists, and else all that match it as a pattern."""
    if path.exists():
        return [path]
    anchor = Path(path.anchor)
    # glob allows ** only as a whole part of the path.
    pattern = re.sub(r"\*{2,}(?=[^/*])", "**/*", path.relative_to(anchor).as_posix())
    pattern = re.sub(r"(?<=[^/*])\*{2,}", "*", pattern)
    matches = sorted(anchor.glob(pattern))
    if not matches:
        raise InputError(f"{path} does not exist.")
    return matches


def _walk(folder: Path, skipped_folders: list[str]) -> list[Path]:
    """The visible files under a folder. The `SKIPPED_FOLDERS` it meets are added to the list."""
    files = []
    visited = set()  # links may lead in a circle
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        real_parent = Path(parent).resolve()
        visited.add(real_parent)
        skipped_folders += SKIPPED_FOLDERS.intersection(subfolders)
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(".")
            and name not in SKIPPED_FOLDERS
            and (real_parent / name).resolve() not in visited
        )
        files += [Path(parent, name) for name in sorted(names) if not name.startswith((".", "~$"))]
    return files
