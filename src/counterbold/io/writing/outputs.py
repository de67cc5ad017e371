"""Recognising counterbold's own exports and studies where they lie among the data."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from counterbold.io.names.bids import stem

LISTING = ".exported"  # the names of an export's files, each listed before it is written
NOT_REAL = "Not real data: a scan edited to change a model's decision."  # in each sidecar
COUNTERFACTUAL = re.compile(r"sub-.*_desc-to[^_]+(_hemi-[LR])?_(timeseries|statmap|relmat)")
EXPORT_FOLDERS = ("tables", "maps")
STUDY_OUTPUTS = ("scans.tsv", "analyses")  # those in a format that could pass for scans


class Outputs:
    """Tells counterbold's own files from data, and remembers what it has read of each folder.

    Users may keep files of their own in an export or a study, so each file is judged by itself.
    """

    def __init__(self) -> None:
        self._listing = cache(_read_listing)
        self._is_export = cache(_is_export)
        self._is_study = cache(_is_study)
        self._output_folders = cache(self._find_output_folders)

    def folder_of(self, path: Path) -> Path | None:
        """Return the innermost export or study that holds this path or is this path."""
        return next(iter(self._output_folders(path.absolute())), None)

    def is_counterfactual(self, file: Path) -> bool:
        """Whether a file is an edited scan, by its sidecar or else by its name within an export."""
        sidecar = read_json_object(file.with_name(f"{stem(file)}.json"))
        if sidecar.get("Description") == NOT_REAL:
            return True
        return bool(COUNTERFACTUAL.fullmatch(stem(file)) and self.folder_of(file.parent))

    def is_result(self, file: Path) -> bool:
        """Whether a file is a table or a map of findings that an export or a study wrote."""
        for folder in self._output_folders(file.absolute().parent):
            relative = file.absolute().relative_to(folder)
            if self._listing(folder):
                is_exported = relative.as_posix() in self._listing(folder)
            else:  # hidden files are often lost in copying
                is_exported = self._is_export(folder) and relative.parts[0] in EXPORT_FOLDERS
            is_study_output = self._is_study(folder) and relative.parts[0] in STUDY_OUTPUTS
            if is_exported or is_study_output:
                return True
        return False

    def _find_output_folders(self, folder: Path) -> list[Path]:
        """List the exports and studies among this folder and its parents, innermost first."""
        is_root = folder.parent == folder
        above = [] if is_root else self._output_folders(folder.parent)
        is_output = self._listing(folder) or self._is_export(folder) or self._is_study(folder)
        return [folder, *above] if is_output else above


def _read_listing(folder: Path) -> frozenset[str]:
    with suppress(OSError, ValueError):
        return frozenset((folder / LISTING).read_text("utf-8").splitlines())
    return frozenset()


def _is_export(folder: Path) -> bool:
    generators = read_json_object(folder / "dataset_description.json").get("GeneratedBy")
    if not isinstance(generators, list) or not generators or not isinstance(generators[0], dict):
        return False
    return generators[0].get("Name") == "counterbold"


def _is_study(folder: Path) -> bool:
    settings = read_json_object(folder / "settings.json")
    return settings.get("kind") == "study" and "counterbold" in settings


def read_json_object(file: Path) -> dict[str, Any]:
    """Read a JSON object. The result is empty if the file is absent or holds anything else."""
    with suppress(OSError, ValueError, TypeError):
        return {} | json.loads(file.read_bytes())
    return {}
