"""Reads the participants table, and merges the rows that describe one scan."""

import re
from collections.abc import Collection
from pathlib import Path

from counterbold.data.columns.cleaning import Levels, clean_columns, clean_labels
from counterbold.data.columns.roles import GivenRoles, Roles, role_by_column
from counterbold.data.columns.spellings import group_key
from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import read_sidecar, stem
from counterbold.io.names.identifier_index import IdentifierIndex
from counterbold.io.names.identifiers import ID_COLUMNS, OCCASIONS, key_of, people_of
from counterbold.io.names.people import subject_in
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.listed_files import ListedFiles
from counterbold.io.subjects.rows import RowIndices, Rows
from counterbold.io.tables.table import Table, column_key, read_verbatim

FILE_COLUMNS = ("file", "filename", "path")
SUMMARY = re.compile(r"(grand )?totals?|sum|mean|average|median|sd|std", re.IGNORECASE)
Row = dict[str, str]


class Participants:
    """A participants table, with a row per person, session, run, file or item of a stack.

    Attributes:
        identifier, label, file_column: The names of these columns, or None if the table lacks one.
        table: The cells as they were written, but empty in place of n/a and the like.
        rows: Looks up the rows that describe a scan.
        cleaned_rows: The rows without codes for missing values, and with one spelling of each
            person and class.
        row_people: The person of each row. Without identifiers, each row is another person.
        person_by_identifier: The person behind each identifier.
        notes: What was guessed while reading, for the inventory.
    """

    def __init__(
        self,
        path: Path,
        label: str | None,
        given_roles: GivenRoles | None = None,
        id_column: str | None = None,
    ) -> None:
        self.path = path
        self._given_roles = given_roles or {}
        self.person_by_identifier: dict[str, str] = {}
        expected = [*ID_COLUMNS, *FILE_COLUMNS, *filter(None, (label, id_column))]
        self._verbatim = read_verbatim(path, expected=expected)
        self.file_column = self._verbatim.find(*FILE_COLUMNS)
        self.label = self._verbatim.find(label) if label else None
        self._read_rows(self._verbatim.column(id_column) if id_column else self._find_id_column())

    def require_identifier(self) -> None:
        """Refuse a table in which no column is known to say who each person is."""
        if not self.identifier:
            columns = format_names(filter(None, self.table.columns), 12)
            raise InputError(
                f"{self.path} has no column 'participant_id'; it has {columns}. Say which names "
                "the people, with --roles id=COLUMN (roles=)."
            )

    def find_identifier(self, subjects: Collection[str]) -> None:
        """If no column is named as the identifier, use the one with most of the files' subjects."""
        if self.identifier or self.file_column or not subjects:
            return
        # A short number is no evidence, since it may be anything else.
        distinctive = {subject for subject in subjects if not subject.isdigit() or len(subject) > 3}
        fitting = []
        for column in filter(None, self.table.columns):
            cells = list(filter(None, self.table.cells(column)))
            all_have_prefix = all(map(subject_in, cells))
            index = IdentifierIndex(cells)
            matches = list(filter(index.find, subjects if all_have_prefix else distinctive))
            if column != self.label and len(matches) > len(subjects) / 2:
                fitting.append(column)
        if len(fitting) == 1:
            self._read_rows(fitting[0])
            self.notes.append(f"The column {fitting[0]} is read as the participants' identifiers.")

    def match_files(self, files: Collection[Path], root: Path) -> ListedFiles:
        """Match the table's `file` column, if it has one, to these files."""
        cells = self.table.cells(self.file_column) if self.file_column else []
        return ListedFiles(cells, files, root)

    def owner(self, recording: Recording, addresses: Addresses) -> str | None:
        """Return the person whom the scan's whole file is named after, if that is certain."""
        if not self._has_several_people() or "sub" in (recording.facts or {}):
            return None
        address = addresses.of_file(recording.path)
        identifier = self.rows.people.find_in(address, addresses.naming)
        if subject := subject_in(address):
            return identifier or subject.text
        # A short number among other words may be anything else.
        is_short_number = identifier and identifier.isdigit() and len(identifier) < 5
        if is_short_number and not stem(recording.path).isdigit():
            return None
        return identifier

    def may_be_one_persons(self, recording: Recording, addresses: Addresses) -> bool:
        """Say whether the file's name has a word like an identifier, though it has no `owner`."""
        if not self._has_several_people() or recording.facts or self.owner(recording, addresses):
            return False
        words = addresses.naming.candidates(addresses.of_file(recording.path))
        return any(map(self.rows.people.resembles, words))

    def count_rows_about(self, recording: Recording, addresses: Addresses) -> int:
        """Count the rows that could describe the items of the cohort's only file."""
        stored_people = set((recording.facts or {}).get("sub", ()))
        if len(stored_people) == 1 and self.identifier:
            owner: str | None = stored_people.pop()
        else:
            owner = self.owner(recording, addresses)
        if listed := self.match_files([recording.path], addresses.root).rows(recording.path):
            return len(listed)
        return len(self.rows.of_person(owner) if owner else self.rows.all)

    def merge_rows(self, recording: Recording, indices: RowIndices) -> Row | None:
        """Merge the rows that describe a scan into one, or return None if there are none.

        Where they disagree the cell is left empty, but in the person or the label that is an
        error. An empty cell contradicts nothing.
        """
        rows = [self.cleaned_rows[i] for i in sorted(indices)]
        if len(rows) < 2:
            return rows[0] if rows else None
        for column in filter(None, (self.identifier, self.label)):
            values = sorted({row[column] for row in rows} - {""})
            if len(values) < 2:
                continue
            conflict = f"{column} {values[0]!r} and {values[1]!r}"
            spellings = sorted({self.rows.identifiers[i] for i in indices if self.identifier})
            if len(spellings) > 1 and column == self.label:
                conflict += f", under {format_names(spellings)}"
            raise InputError(
                f"{self.path} has several rows for {recording.where}, with {conflict}. Tell them "
                "apart by a column 'session', 'run', 'site' or 'file' that agrees with the files' "
                "names."
            )
        return {column: _common_value([row[column] for row in rows]) for column in rows[0]}

    def fill_from_other_rows(self, row: Row) -> Row:
        """Return the row with the site, family and sex that only the person's other rows give."""
        columns = self.roles.columns("site", "family", "sex")
        empty = [column for column in columns if column != self.label and not row[column]]
        if not empty or not self.identifier:
            return row
        others = [self.cleaned_rows[i] for i in sorted(self.rows.of_person(row[self.identifier]))]
        return row | {
            column: _common_value([other[column] for other in others]) for column in empty
        }

    def forget(self, people: Collection[str]) -> None:
        """Drop people whose scans have no label or another name, lest they seem to have none."""
        self.person_by_identifier = {
            identifier: person
            for identifier, person in self.person_by_identifier.items()
            if person not in people
        }

    def _find_id_column(self) -> str | None:
        """Go by the usual names, and then by others that mean a subject, such as SubjNo."""
        table = self._verbatim
        others = [column for column in table.columns if key_of(column) == "sub"]
        is_only_one = len(others) == 1 and others[0] != self.label
        return table.find(*ID_COLUMNS) or (others[0] if is_only_one else None)

    def _has_several_people(self) -> bool:
        return len(set(self.person_by_identifier.values())) > 1

    def _read_rows(self, identifier: str | None) -> None:
        self.notes: list[str] = []
        verbatim = self._without_summaries(identifier)
        self.table = verbatim.with_blanks()
        self.rows = Rows(self.table, (identifier,) if identifier else ())
        self.identifier = self.rows.identifier
        self.person_by_identifier = people_of(filter(None, self.rows.identifiers))
        if self.identifier:
            self.row_people = [
                self.person_by_identifier.get(cell, "") for cell in self.rows.identifiers
            ]
        else:
            self.row_people = [str(i) for i in range(len(self.table.rows))]
        self.cleaned_rows = self._clean_rows(verbatim)
        self.roles = Roles.of(self.cleaned_rows, self.row_people, given=self._roles_in_table())

    def _roles_in_table(self) -> GivenRoles:
        """The user's roles, without those columns that are really entities of the files."""
        role_of = role_by_column(self._given_roles)
        columns = self.table.columns if self.cleaned_rows else []
        return {
            role: [column for column in columns if role_of.get(column.lower()) == role]
            for role in self._given_roles
        }

    def _without_summaries(self, identifier: str | None) -> Table:
        """A spreadsheet's totals would hide how far a missing-value code lies from real values."""
        table = self._verbatim
        if not identifier:
            return table
        summaries = list(filter(SUMMARY.fullmatch, table.cells(identifier)))
        are_initials = all(map(str.isalpha, table.cells(identifier)))  # then SD may be a person
        if not summaries or are_initials:
            return table
        self.notes.append(
            f"Rows of {self.path.name} that are read as no person: {format_names(summaries)}."
        )
        rows = [row for row in table.rows if row[identifier] not in summaries]
        return Table(table.path, table.columns, rows)

    def _clean_rows(self, verbatim: Table) -> list[Row]:
        levels = self._read_levels()
        covariates = {
            column: verbatim.cells(column)
            for column in self.table.columns
            if column and column != self.label and not self._identifies_scans(column)
        }
        columns, notes = clean_columns(covariates, levels, self._given_roles)
        if label := self.label:
            columns[label], label_notes = clean_labels(
                label,
                verbatim.cells(label),
                self.row_people,
                levels.get(label, {}),
                typed_by_hand=True,
            )
            self.notes += label_notes
        self.notes += notes
        if self.identifier:
            columns[self.identifier] = self.row_people
        return [
            row | {column: cells[i] for column, cells in columns.items()}
            for i, row in enumerate(self.table.rows)
        ]

    def _identifies_scans(self, column: str) -> bool:
        """In such a column, 999 is a name like any other."""
        if column in (self.identifier, self.file_column):
            return True
        return key_of(column) in ("sub", *OCCASIONS)

    def _read_levels(self) -> dict[str, Levels]:
        """Each column's `Levels` in the BIDS data dictionary beside the table."""
        sidecar = self.path.with_name(f"{stem(self.path)}.json")
        try:
            entries = read_sidecar(sidecar) if sidecar.is_file() else {}
        except InputError as error:
            self.notes.append(f"No Levels are read for {self.path.name}: {error}.")
            return {}
        levels = {column_key(name): _levels_in(entry) for name, entry in entries.items()}
        return {column: levels.get(column_key(column), {}) for column in self.table.columns}


def _common_value(cells: list[str]) -> str:
    """The value of the cells that have one, or "" if they disagree."""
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
