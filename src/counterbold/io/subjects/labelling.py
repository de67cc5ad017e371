"""Gives each scan its person and its label, from the participants table or from its name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from counterbold.data.columns.cleaning import role_notes
from counterbold.data.columns.roles import GivenRoles, role_by_column
from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import entities, entity_key
from counterbold.io.names.identifiers import OCCASIONS
from counterbold.io.names.people import subject_in
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.matching import RowMatcher
from counterbold.io.subjects.participants import Participants, Row
from counterbold.io.subjects.shared_identifiers import IdentifiedScan, resolve_shared_identifiers


@dataclass(frozen=True)
class Identity:
    """Whose a scan is, and what else its name and its row say about it."""

    person: str
    label: str | None
    run: str  # unique in the cohort, and shared by the blocks that are cut from one run
    info: dict[str, str]  # its entities and its row's cells, under names in lower case


@dataclass(frozen=True)
class Labelling:
    """Gives each scan its `Identity`, and collects notes on what had to be guessed."""

    participants: Participants | None
    label: str | None  # None also where events give the labels
    given_roles: GivenRoles | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def label_column(self) -> str:
        """The label's key in the scans' `info`."""
        if self.participants and self.participants.label:
            return self.participants.label.lower()
        return self._label_entity

    @property
    def _label_entity(self) -> str:
        return entity_key(self.label or "")

    def check_roles(self, files: list[Path]) -> None:
        """Refuse, before any reading, a role whose column neither the table nor a name has.

        Without a table nothing is refused, since the files themselves may hold the columns.
        """
        columns = role_by_column(self.given_roles)
        if self.participants:
            in_names = {key for file in files for key in entities(file.name)}
            for column in sorted(columns.keys() - in_names):
                self.participants.table.column(column)  # raises if there is none

    def check_label(self, files: list[Path], source: str) -> None:
        """Refuse, before any reading, a label that is neither a column nor an entity.

        A table that has no identifier column by name is searched for one first.
        """
        participants = self.participants
        if participants and not participants.identifier:
            subjects = filter(None, (subject_in(file.as_posix()) for file in files))
            participants.find_identifier({subject.text for subject in subjects})
        if not self.label or (participants and participants.label):
            return
        in_names = {key for file in files for key in entities(file.name)} - {"sub"}
        in_names |= {key for file in files for key in _occasion_entities(file.parent.as_posix())}
        if self._label_entity in in_names:
            return
        if participants:
            participants.table.column(self.label)  # raises, and lists the table's columns
        raise InputError(
            f"No file in {source} has the entity {self.label!r} (they have "
            f"{format_names(sorted(in_names)) or 'none'}); give a participants table or an events "
            "file."
        )

    def identify(
        self, recordings: Sequence[Recording], addresses: Addresses
    ) -> list[Identity | str]:
        """Return each scan's identity, or the reason why the scan must be left out."""
        participants = self.participants
        rows: list[Row | str] = [{}] * len(recordings)
        if participants:
            matcher = RowMatcher(participants, addresses, recordings)
            rows = matcher.match()
            self.notes.extend([*participants.notes, *matcher.notes])
        if participants and participants.identifier:
            people = [row[participants.identifier] if isinstance(row, dict) else "" for row in rows]
        else:
            people = addresses.people(recordings)
        outcomes = [
            row if isinstance(row, str) else self._identity(recording, row, person, addresses)
            for recording, row, person in zip(recordings, rows, people, strict=True)
        ]
        identities = {
            i: outcome for i, outcome in enumerate(outcomes) if isinstance(outcome, Identity)
        }
        identities = self._with_sites_apart(identities, recordings, addresses)
        if participants:
            participants.forget(set(people) - {identity.person for identity in identities.values()})
        if identities:  # otherwise the cause to report is why every scan was left out
            self._note_roles(list(identities.values()))
        return [identities.get(i, outcome) for i, outcome in enumerate(outcomes)]

    def _identity(
        self, recording: Recording, row: Row, person: str, addresses: Addresses
    ) -> Identity | str:
        participants = self.participants
        if participants and not person:
            return f"it matches no participant in {participants.path}"
        address = addresses.of_file(recording.path)
        info = _occasion_entities(address) | entities(recording.name) | recording.scan_facts
        info |= {column.lower(): cell for column, cell in row.items() if column and cell}
        is_anonymous_item = recording.item and not recording.person
        if participants and not participants.identifier and is_anonymous_item:
            if "run" in info:  # the stack holds one person's runs
                person = addresses.sole_person(recording.path)
            elif not subject_in(address):
                participants.require_identifier()
        if participants and participants.label:
            label: str | None = row[participants.label]
        else:
            label = info.get(self._label_entity)
        if self.label and not label:
            in_table = f" in {participants.path}" if participants else ""
            return f"{person} has no {self.label}{in_table}"
        file = addresses.root.name / addresses.relative(recording.path)
        run = recording.key or info.get("run") or recording.name
        return Identity(person, label, f"{file}#{run}", info)

    def _with_sites_apart(
        self, identities: dict[int, Identity], recordings: Sequence[Recording], addresses: Addresses
    ) -> dict[int, Identity]:
        """Rename the people at different sites who only share an identifier."""
        scans = [
            IdentifiedScan(recordings[i], identity.person, identity.label, identity.info)
            for i, identity in identities.items()
        ]
        people, notes = resolve_shared_identifiers(scans, addresses, self.participants)
        self.notes.extend(notes)
        return {
            i: replace(identity, person=person)
            for (i, identity), person in zip(identities.items(), people, strict=True)
        }

    def _note_roles(self, identities: list[Identity]) -> None:
        rows = [identity.info for identity in identities]
        people = [identity.person for identity in identities]
        labels = [identity.label for identity in identities]
        columns = self.participants.table.columns if self.participants else []
        self.notes.extend(role_notes(rows, people, labels, columns, self.given_roles))


def _occasion_entities(path: str) -> dict[str, str]:
    return {key: value for key, value in entities(path).items() if key in OCCASIONS}
