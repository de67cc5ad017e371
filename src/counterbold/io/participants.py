"""The participants table: its people, its labels, and what its rows say together."""

from collections.abc import Collection
from pathlib import Path

from counterbold.errors import InputError, some
from counterbold.io.addresses import Addresses
from counterbold.io.bids import stem
from counterbold.io.identifiers import (
    ID_COLUMNS,
    people_of,
    usual_spellings,
)
from counterbold.io.listed_files import ListedFiles
from counterbold.io.naming import subject_in
from counterbold.io.recording import Recording
from counterbold.io.rows import Places, Rows
from counterbold.io.table import read_table

FILE_COLUMNS = ("file", "filename", "path")
Row = dict[str, str]


class Participants:
    """A row per person, per session or run, per file, or per item of a stack."""

    def __init__(self, path: Path, label: str | None) -> None:
        expected = (*ID_COLUMNS, *FILE_COLUMNS, *filter(None, [label]))
        self.path, self.table = path, read_table(path, expected=expected)
        self.file = self.table.find(*FILE_COLUMNS)
        self.label = self.table.find(label) if label else None
        if self.label:
            spelling = usual_spellings(row[self.label] for row in self.table.rows)
            for row in self.table.rows:
                row[self.label] = spelling[row[self.label]]
        self.rows = Rows(self.table)
        self.identifier = self.rows.identifier
        self.person = people_of(filter(None, self.rows.identifiers))

    def owner(self, r: Recording, addresses: Addresses) -> str | None:
        """The one person whose name a file bears. A short number may be anything else."""
        address = addresses.of_file(r.path)
        if len(set(self.person.values())) < 2 or "sub" in (r.facts or {}):
            return None
        found = self.rows.roster.match(address, addresses.names)
        if subject := subject_in(address):
            return found or subject.text
        is_short = found and found.isdigit() and len(found) < 5 and not stem(r.path).isdigit()
        return None if is_short else found

    def rows_about(self, r: Recording, addresses: Addresses) -> int:
        """How many rows could describe the items of the cohort's only file."""
        stored = set((r.facts or {}).get("sub", ()))
        owner = stored.pop() if len(stored) == 1 and self.identifier else self.owner(r, addresses)
        listed = self.listed([r.path], addresses.root).rows(r.path)
        return len(listed or (self.rows.of_person(owner) if owner else self.rows.all))

    def may_own(self, r: Recording, addresses: Addresses) -> bool:
        """Whether a file's name has a word like the identifiers, without surely being one."""
        words = addresses.names.candidates(addresses.of_file(r.path))
        if len(set(self.person.values())) < 2 or r.facts or self.owner(r, addresses):
            return False
        return any(self.rows.roster.resembles(word) for word in words)

    def listed(self, files: Collection[Path], root: Path) -> ListedFiles:
        cells = [row[self.file] for row in self.table.rows] if self.file else []
        return ListedFiles(cells, files, root)

    def merged(self, r: Recording, places: Places) -> Row | None:
        """What these rows say of a scan. Where they disagree, a cell is empty."""
        rows = [self.table.rows[i] for i in sorted(places)]
        if column := self.identifier:
            rows = [row | {column: self.person.get(row[column], "")} for row in rows]
        for column in filter(None, (self.identifier, self.label)):
            if len(values := sorted({row[column] for row in rows})) > 1:
                spellings = sorted({self.rows.identifiers[i] for i in places if self.identifier})
                whose = (
                    f", under {some(spellings)}" if spellings[1:] and column == self.label else ""
                )
                raise InputError(
                    f"{self.path} has several rows for {r.where}, with {column} "
                    f"{values[0]!r} and {values[1]!r}{whose}."
                )
        if not rows:
            return None
        return {
            c: cell if all(row[c] == cell for row in rows) else "" for c, cell in rows[0].items()
        }
