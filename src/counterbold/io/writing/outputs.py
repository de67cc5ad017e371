"""Recognising counterbold's own exports and studies where they lie among the data."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from counterbold.io.names.bids import stem

LISTING = ".exported"  # the names of an export's files, each noted before it is written
NOT_REAL = "Not real data: a scan edited to change a model's decision."  # in each sidecar
COUNTERFACTUAL = re.compile(r"sub-.*_desc-to[A-Za-z0-9]+_(timeseries|statmap)")
EXPORT_FOLDERS = ("tables", "maps")
STUDY_OUTPUTS = ("scans.tsv", "analyses")  # those in a format that could pass for scans


class Outputs:
    """Users may keep files of their own in these folders, so each file is judged."""

    def __init__(self) -> None:
        self._listing, self._is_export = cache(_listing), cache(_is_export)
        self._is_study, self._marked = cache(_is_study), cache(self._marked_folders)

    def folder_of(self, path: Path) -> Path | None:
        """The innermost export or study that holds this path, or is it."""
        return next(iter(self._marked(path.absolute())), None)

    def is_counterfactual(self, file: Path) -> bool:
        """By its sidecar, which goes with a copy; else by its name within an export."""
        if _read_json(file.with_name(f"{stem(file)}.json")).get("Description") == NOT_REAL:
            return True
        return bool(COUNTERFACTUAL.fullmatch(stem(file)) and self.folder_of(file.parent))

    def is_result(self, file: Path) -> bool:
        """A table or a map of findings."""
        for folder in self._marked(file.absolute().parent):
            inside = file.absolute().relative_to(folder)
            if self._listing(folder):
                is_exported = inside.as_posix() in self._listing(folder)
            else:  # hidden files are often lost in copying
                is_exported = self._is_export(folder) and inside.parts[0] in EXPORT_FOLDERS
            if is_exported or (self._is_study(folder) and inside.parts[0] in STUDY_OUTPUTS):
                return True
        return False

    def _marked_folders(self, folder: Path) -> list[Path]:
        above = self._marked(folder.parent) if folder.parent != folder else []
        is_marked = self._listing(folder) or self._is_export(folder) or self._is_study(folder)
        return [folder, *above] if is_marked else above


def _listing(folder: Path) -> frozenset[str]:
    with suppress(OSError, ValueError):
        return frozenset((folder / LISTING).read_text().splitlines())
    return frozenset()


def _is_export(folder: Path) -> bool:
    makers = _read_json(folder / "dataset_description.json").get("GeneratedBy")
    if not isinstance(makers, list) or not makers or not isinstance(makers[0], dict):
        return False
    return makers[0].get("Name") == "counterbold"


def _is_study(folder: Path) -> bool:
    settings = _read_json(folder / "settings.json")
    return settings.get("kind") == "study" and "counterbold" in settings


def _read_json(file: Path) -> dict[str, Any]:
    """Empty if it is absent or no JSON object, since it is then none of ours."""
    with suppress(OSError, ValueError, TypeError):
        return {} | json.loads(file.read_bytes())
    return {}
