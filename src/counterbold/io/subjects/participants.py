"""The participants table: its people, its labels, and what its rows say together."""

import re
from collections.abc import Collection
from pathlib import Path

from counterbold.data.columns.cleaning import Levels, clean_columns, clean_labels
from counterbold.data.columns.roles import GivenRoles, Roles, role_by_column
from counterbold.data.columns.spellings import group_key
from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import read_sidecar, stem
from counterbold.io.names.identifiers import ID_COLUMNS, OCCASIONS, key_of, people_of
from counterbold.io.names.people import subject_in
from counterbold.io.names.roster import Roster
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.listed_files import ListedFiles
from counterbold.io.subjects.rows import Places, Rows
from counterbold.io.tables.table import Table, column_key, read_verbatim

FILE_COLUMNS = ("file", "filename", "path")
SUMMARY = re.compile(r"(grand )?totals?|sum|mean|average|median|sd|std", re.IGNORECASE)
Row = dict[str, str]


class Participants:
    """A row per person, per session or run, per file, or per item of a stack."""

    def __init__(
        self, path: Path, label: str | None, given_roles: GivenRoles | None = None
    ) -> None:
        self._given_roles = given_roles or {}
        expected = (*ID_COLUMNS, *FILE_COLUMNS, *filter(None, [label]))
        self.path, self._verbatim = path, read_verbatim(path, expected=expected)
        self.file = self._verbatim.find(*FILE_COLUMNS)
        self.label = self._verbatim.find(label) if label else None
        self._read_rows(self._verbatim.find(*ID_COLUMNS))

    def find_identifier(self, subjects: Collection[str]) -> None:
        """Where no column is named like one: the column that holds most of the files' subjects.

        Short numbers are no evidence, since they may be anything else.
        """
        telling = {subject for subject in subjects if not (subject.isdigit() and len(subject) < 4)}
        if self.identifier or self.file or not subjects:
            return
        fitting = []
        for column in filter(None, self.table.columns):
            cells = list(filter(None, self.table.cells(column)))
            is_marked = all(map(subject_in, cells))
            roster = Roster(cells)
            matches = filter(roster.exactly, subjects if is_marked else telling)
            if column != self.label and 2 * len(list(matches)) > len(subjects):
                fitting.append(column)
        if len(fitting) == 1:
            self._read_rows(fitting[0])
            self.notes.append(f"The column {fitting[0]} is read as the participants' identifiers.")

    def _read_rows(self, identifier: str | None) -> None:
        self.notes: list[str] = []
        verbatim = self._without_summaries(identifier)
        self.table = verbatim.with_blanks()
        self.rows = Rows(self.table, (identifier,) if identifier else ())
        self.identifier = self.rows.identifier
        self.person = people_of(filter(None, self.rows.identifiers))
        # Whose each row is. Without identifiers, each counts as another person's.
        self.owners = [self.person.get(identifier, "") for identifier in self.rows.identifiers]
        self.owners = self.owners or [str(i) for i in range(len(self.table.rows))]
        self.cleaned = self._cleaned_rows(verbatim)
        self.roles = Roles.of(self.cleaned, self.owners, given=self._roles_in_table())

    def _roles_in_table(self) -> GivenRoles:
        """The user may also have named an entity of the files."""
        role_of = role_by_column(self._given_roles)
        columns = self.table.columns if self.cleaned else []
        return {
            role: [column for column in columns if role_of.get(column.lower()) == role]
            for role in self._given_roles
        }

    def _without_summaries(self, identifier: str | None) -> Table:
        """A spreadsheet's totals would hide how far a code lies from the real values."""
        table = self._verbatim
        names = list(filter(SUMMARY.fullmatch, table.cells(identifier))) if identifier else []
        if not (identifier and names) or all(map(str.isalpha, table.cells(identifier))):  # initials
            return table
        self.notes.append(
            f"Rows of {self.path.name} that are read as no person: {format_names(names)}."
        )
        rows = [row for row in table.rows if row[identifier] not in names]
        return Table(table.path, table.columns, rows)

    def _cleaned_rows(self, verbatim: Table) -> list[Row]:
        """Without codes for missing values, and with one spelling of each person and class."""
        levels = self._levels()
        described = {
            column: verbatim.cells(column)
            for column in self.table.columns
            if column and column != self.label and not self._names_scans(column)
        }
        columns, notes = clean_columns(described, levels, self._given_roles)
        if label := self.label:
            columns[label], label_notes = clean_labels(
                label, verbatim.cells(label), self.owners, levels.get(label, {}), typed_by_hand=True
            )
            self.notes += label_notes
        self.notes += notes
        if self.identifier:
            columns[self.identifier] = self.owners
        return [
            row | {column: cells[i] for column, cells in columns.items()}
            for i, row in enumerate(self.table.rows)
        ]

    def _names_scans(self, column: str) -> bool:
        """In such a column, 999 is a name like any other."""
        return column in (self.identifier, self.file) or key_of(column) in ("sub", *OCCASIONS)

    def _levels(self) -> dict[str, Levels]:
        """By column, from the BIDS dictionary beside the table."""
        sidecar = self.path.with_name(f"{stem(self.path)}.json")
        try:
            entries = read_sidecar(sidecar) if sidecar.is_file() else {}
        except InputError as error:
            self.notes.append(f"No Levels are read for {self.path.name}: {error}.")
            return {}
        levels = {column_key(name): _levels_in(entry) for name, entry in entries.items()}
        return {column: levels.get(column_key(column), {}) for column in self.table.columns}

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
        """What these rows say of a scan. An empty cell contradicts nothing.

        Where they disagree, the cell is empty; in the person or the label, that is an error.
        """
        rows = [self.cleaned[i] for i in sorted(places)]
        if len(rows) < 2:
            return rows[0] if rows else None
        for column in filter(None, (self.identifier, self.label)):
            if len(values := sorted({row[column] for row in rows} - {""})) > 1:
                spellings = sorted({self.rows.identifiers[i] for i in places if self.identifier})
                whose = (
                    f", under {format_names(spellings)}"
                    if spellings[1:] and column == self.label
                    else ""
                )
                raise InputError(
                    f"{self.path} has several rows for {r.where}, with {column} "
                    f"{values[0]!r} and {values[1]!r}{whose}. Tell them apart by a column "
                    "'session', 'run', 'site' or 'file' that agrees with the files' names."
                )
        return {column: _agreed([row[column] for row in rows]) for column in rows[0]}

    def forget(self, persons: Collection[str]) -> None:
        """So that they are not reported to lack a scan: it has no label, or another name."""
        self.person = {name: who for name, who in self.person.items() if who not in persons}

    def completed(self, row: Row) -> Row:
        """With the site, family and sex that only the person's other rows give."""
        columns = [c for c in self.roles.columns("site", "family", "sex") if c != self.label]
        empty = [column for column in columns if not row[column]]
        if not (empty and self.identifier):
            return row
        others = [self.cleaned[i] for i in sorted(self.rows.of_person(row[self.identifier]))]
        return row | {column: _agreed([other[column] for other in others]) for column in empty}


def _agreed(cells: list[str]) -> str:
    values = list(filter(None, cells))
    return values[0] if len(set(map(group_key, values))) == 1 else ""


def _levels_in(entry: object) -> Levels:
    """A level's description is text, or stands under "Description"."""
    levels = entry.get("Levels") if isinstance(entry, dict) else None
    if not isinstance(levels, dict):
        return {}
    return {
        level: str(meaning.get("Description", "") if isinstance(meaning, dict) else meaning)
        for level, meaning in levels.items()
    }
