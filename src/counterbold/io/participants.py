"""The participants table: which rows describe which scan."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from counterbold.errors import InputError
from counterbold.io.bids import ALIASES, entities, stem
from counterbold.io.identifiers import Roster, tokens
from counterbold.io.pipelines import pipeline_of
from counterbold.io.recording import Recording
from counterbold.io.table import column_key, read_table

ID_COLUMNS = (
    "participant_id",
    "participant",
    "subject_id",
    "sub_id",
    "subject",
    "sub",
    "subj",
    "id",
    "eid",
    "file_id",
)
Row = dict[str, str]


class Participants:
    """A row per person, per session or run, per file, or per item of a stack."""

    def __init__(self, path: Path, label: str | None) -> None:
        self.path, self.table = path, read_table(path)
        self.identifier = self.table.find(*ID_COLUMNS)
        self.file = self.table.find("file", "filename", "path")
        self.label = self.table.find(label) if label else None
        self.by_person: dict[str, list[Row]] = defaultdict(list)
        self.by_file: dict[str, list[Row]] = defaultdict(list)
        spelling = usual_spellings(
            [row[self.label] for row in self.table.rows] if self.label else []
        )
        for row in self.table.rows:
            if self.label:
                row[self.label] = spelling[row[self.label]]
            if self.identifier and row[self.identifier]:
                self.by_person[row[self.identifier]].append(row)
            if self.file:
                self.by_file[stem(Path(row[self.file].replace("\\", "/")))].append(row)
        self.roster = Roster(self.by_person)

    def row_for(self, recording: Recording, relative: Path, only_file: bool) -> Row | None:
        """What the table says of a scan. Where its rows disagree, a cell is empty."""
        rows = self._rows_for(recording, relative, only_file)
        if recording.item and len(rows) == recording.item[1]:
            return rows[recording.item[0]]
        for key, value in entities(recording.name).items():
            for column in self._entity_columns(key) if len(rows) > 1 else ():
                rows = [row for row in rows if _same_entity(row[column], key, value)]
        for column in filter(None, (self.identifier, self.label)):
            if len(values := sorted({row[column] for row in rows})) > 1:
                raise InputError(
                    f"{self.path} has several rows for {recording.where}, with {column} "
                    f"{values[0]!r} and {values[1]!r}."
                )
        if not rows:
            return None
        return {
            c: cell if all(row[c] == cell for row in rows) else "" for c, cell in rows[0].items()
        }

    def _rows_for(self, recording: Recording, relative: Path, only_file: bool) -> list[Row]:
        if self.file and (rows := self.by_file.get(stem(recording.path))) and not recording.key:
            parts = [Path(row[self.file].replace("\\", "/")).parent.parts for row in rows]
            folders = recording.path.absolute().parent.parts
            fits = [
                row
                for row, p in zip(rows, parts, strict=True)
                if folders[len(folders) - len(p) :] == p
            ]
            return fits if fits and len(set(parts)) > 1 else rows
        if pipeline_of(recording.path) == "FSL dual regression":
            raise InputError(
                f"The number in {recording.path.name} is a position, not a participant. Add a "
                f"column 'file' with these file names to {self.path}."
            )
        if recording.item and only_file and len(self.table.rows) == recording.item[1]:
            return self.table.rows
        if not (self.identifier or self.file):
            self.table.column(*ID_COLUMNS)
        names = [recording.person or stem(recording.path)]
        names = [recording.key.replace("/", "_"), *names] if recording.key else names
        person = next(filter(None, (self.roster.match(name, relative) for name in names)), None)
        if recording.item and only_file and person is None:
            raise InputError(
                f"{recording.path} holds {recording.item[1]} scans, and {self.path} has "
                f"{len(self.table.rows)} rows; it needs a row for each, in order."
            )
        return self.by_person[person] if person else []

    def _entity_columns(self, key: str) -> list[str]:
        def entity(column: str) -> str:
            name = column_key(column).removesuffix("id")
            return ALIASES.get(name, name)

        return [column for column in self.table.columns if entity(column) == key != "sub"]


def _same_entity(cell: str, key: str, value: str) -> bool:
    return tokens(re.sub(f"(?i)^{key}-", "", cell)) == tokens(value)


def usual_spellings(labels: list[str]) -> dict[str, str]:
    """Adult and adult are one class, as are 1 and 1.0."""
    alike = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        alike[label.casefold().removesuffix(".0")].append(label)
    return {label: spellings[0] for spellings in alike.values() for label in spellings}
