"""Whose scan a recording is, and its label: from a table, a BIDS entity or events."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from counterbold.data.columns.cleaning import role_notes
from counterbold.data.columns.roles import GivenRoles, role_by_column
from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import ALIASES, entities
from counterbold.io.names.identifiers import OCCASIONS
from counterbold.io.names.people import subject_in
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.matching import Matching
from counterbold.io.subjects.namesakes import Claim, site_by_site
from counterbold.io.subjects.participants import Participants, Row


@dataclass(frozen=True)
class Identity:
    person: str
    label: str | None
    run: str
    info: dict[str, str]


@dataclass(frozen=True)
class Labelling:
    people: Participants | None
    label: str | None  # None also where events give the labels
    given_roles: GivenRoles | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def entity(self) -> str:
        name = (self.label or "").lower()
        return ALIASES.get(name, name)

    @property
    def label_column(self) -> str:
        """As the scans' `info` spells it."""
        if self.people and self.people.label:
            return self.people.label.lower()
        return self.entity

    def check_roles(self, files: list[Path]) -> None:
        """Before any reading. Without a table, the files themselves may yet hold the columns."""
        columns = role_by_column(self.given_roles)
        if self.people:
            in_names = {key for file in files for key in entities(file.name)}
            for column in sorted(columns.keys() - in_names):
                self.people.table.column(column)

    def check_label(self, files: list[Path], source: str) -> None:
        """Before any reading, which may take long."""
        if self.people and not self.people.identifier:
            subjects = filter(None, (subject_in(file.as_posix()) for file in files))
            self.people.find_identifier({subject.text for subject in subjects})
        if not self.label or (self.people and self.people.label):
            return
        found = {key for file in files for key in entities(file.name)} - {"sub"}
        found |= {key for file in files for key in _folder_entities(file.parent.as_posix())}
        if self.entity in found:
            return
        if self.people:
            self.people.table.column(self.label)
        raise InputError(
            f"No file in {source} has the entity {self.label!r} (they have "
            f"{format_names(sorted(found)) or 'none'}); give a participants table or an events "
            "file."
        )

    def identify(
        self, recordings: Sequence[Recording], addresses: Addresses
    ) -> list[Identity | str]:
        """Or why the scan must be left out."""
        people = self.people
        rows: list[Row | str] = [{}] * len(recordings)
        if people:
            matching = Matching(people, addresses, recordings)
            rows = matching.rows_of_each()
            self.notes.extend([*people.notes, *matching.notes])
        if people and people.identifier:
            persons = [row[people.identifier] if isinstance(row, dict) else "" for row in rows]
        else:
            persons = addresses.people(recordings)
        outcomes = [
            row if isinstance(row, str) else self._identity(r, row, person, addresses)
            for r, row, person in zip(recordings, rows, persons, strict=True)
        ]
        identities = {i: kept for i, kept in enumerate(outcomes) if isinstance(kept, Identity)}
        identities = self._with_namesakes_apart(identities, recordings, addresses)
        if people:
            people.forget(set(persons) - {identity.person for identity in identities.values()})
        self._note_roles(list(identities.values()))
        return [identities.get(i, outcome) for i, outcome in enumerate(outcomes)]

    def _with_namesakes_apart(
        self, identities: dict[int, Identity], recordings: Sequence[Recording], addresses: Addresses
    ) -> dict[int, Identity]:
        claims = [
            Claim(recordings[i], identity.person, identity.label, identity.info)
            for i, identity in identities.items()
        ]
        persons, notes = site_by_site(claims, addresses, self.people)
        self.notes.extend(notes)
        return {
            i: replace(identity, person=person)
            for (i, identity), person in zip(identities.items(), persons, strict=True)
        }

    def _note_roles(self, identities: list[Identity]) -> None:
        rows = [identity.info for identity in identities]
        persons = [identity.person for identity in identities]
        labels = [identity.label for identity in identities]
        columns = self.people.table.columns if self.people else []
        self.notes.extend(role_notes(rows, persons, labels, columns, self.given_roles))

    def _identity(
        self, r: Recording, row: Row, person: str, addresses: Addresses
    ) -> Identity | str:
        people, address = self.people, addresses.of_file(r.path)
        info = _folder_entities(address) | entities(r.name) | r.own_facts
        info |= {name.lower(): cell for name, cell in row.items() if name and cell}
        if people and not person:
            return f"it matches no participant in {people.path}"
        if people and not people.identifier and r.item and not r.person:
            if "run" in info:  # one person's runs
                person = addresses.name_of(r.path)
            elif not subject_in(address):
                people.table.column("participant_id")
        label = row[people.label] if people and people.label else info.get(self.entity)
        if self.label and not label:
            return f"{person} has no {self.label}" + (f" in {people.path}" if people else "")
        file = addresses.root.name / addresses.relative(r.path)
        return Identity(person, label, f"{file}#{r.key or info.get('run') or r.name}", info)


def _folder_entities(folders: str) -> dict[str, str]:
    return {key: value for key, value in entities(folders).items() if key in OCCASIONS}
