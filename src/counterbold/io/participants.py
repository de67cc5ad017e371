"""The participants table: who is who, and their labels."""

from collections import Counter, defaultdict
from pathlib import Path

from counterbold.errors import InputError
from counterbold.io.identifiers import Roster
from counterbold.io.table import read_table

ID_COLUMNS = (
    "participant_id",
    "participant",
    "subject_id",
    "sub_id",
    "subject",
    "sub",
    "id",
    "file_id",
)


class Participants:
    def __init__(self, path: Path, label: str | None) -> None:
        table = read_table(path)
        identifier = table.column(*ID_COLUMNS)
        self.path, self.label = path, label and table.column(label)
        self.rows: dict[str, dict[str, str]] = {}
        spelling = _usual_spellings([row[self.label] for row in table.rows] if self.label else [])
        for row in table.rows:
            if self.label:
                row[self.label] = spelling[row[self.label]]
            if person := row[identifier]:
                self._add(person, row)
        self.roster = Roster(self.rows)

    def _add(self, person: str, row: dict[str, str]) -> None:
        """A person may have several rows; what differs between them is unknown."""
        known = self.rows.setdefault(person, row)
        if self.label and known[self.label] != row[self.label]:
            raise InputError(
                f"{self.path} lists {person} twice, with {self.label} {known[self.label]!r} and "
                f"{row[self.label]!r}."
            )
        self.rows[person] = {
            name: cell if row[name] == cell else "" for name, cell in known.items()
        }

    def info(self, person: str) -> dict[str, str]:
        return {name.lower(): cell for name, cell in self.rows[person].items() if name}


def _usual_spellings(labels: list[str]) -> dict[str, str]:
    """Adult and adult are one class, as are 1 and 1.0."""
    alike = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        alike[label.casefold().removesuffix(".0")].append(label)
    return {label: spellings[0] for spellings in alike.values() for label in spellings}
