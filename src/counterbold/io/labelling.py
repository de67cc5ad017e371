"""Whose scan a recording is, and its label: from a table, a BIDS entity or events."""

from dataclasses import dataclass
from pathlib import Path

from counterbold.errors import InputError, some
from counterbold.io.bids import ALIASES, entities, stem
from counterbold.io.identifiers import SUBJECT, person_in
from counterbold.io.participants import Participants
from counterbold.io.recording import Recording


@dataclass(frozen=True)
class Identity:
    person: str
    label: str | None
    run: str
    info: dict[str, str]


@dataclass(frozen=True)
class Labelling:
    root: Path
    people: Participants | None
    label: str | None  # None also where events give the labels
    only_file: bool

    @property
    def entity(self) -> str:
        name = (self.label or "").lower()
        return ALIASES.get(name, name)

    def check_label(self, files: list[Path], source: str) -> None:
        """Before any reading, which may take long."""
        if not self.label or (self.people and self.people.label):
            return
        found = {key for file in files for key in entities(file.name)} - {"sub"}
        if self.entity in found:
            return
        if self.people:
            self.people.table.column(self.label)
        raise InputError(
            f"No file in {source} has the entity {self.label!r} (they have "
            f"{some(sorted(found)) or 'none'}); give a participants table or an events file."
        )

    def relative(self, recording: Recording) -> Path:
        return recording.path.absolute().relative_to(self.root)

    def identify(self, recording: Recording) -> Identity | str:
        """Or why the scan must be left out."""
        relative, people = self.root.name / self.relative(recording), self.people
        info, person, label = entities(recording.name), _person(recording, relative), None
        if people:
            row = people.row_for(recording, relative, self.only_file)
            if row is None or (people.identifier and not row[people.identifier]):
                return f"it matches no participant in {people.path}"
            info |= {name.lower(): cell for name, cell in row.items() if name and cell}
            if people.identifier:
                person = row[people.identifier]
            elif recording.item and "run" in info:  # one person's runs
                person = person_in(stem(recording.path), relative)
            elif recording.item and not SUBJECT.search(relative.as_posix()):
                people.table.column("participant_id")
            label = row[people.label] if people.label else None
        if self.label and label is None:
            label = info.get(self.entity)
        if self.label and not label:
            return f"{person} has no {self.label}" + (f" in {people.path}" if people else "")
        run = f"{relative}#{recording.key or info.get('run') or recording.name}"
        return Identity(person, label, run, info)


def _person(recording: Recording, relative: Path) -> str:
    """Without a table: the items of a stack are different people, unless it is one subject's."""
    if recording.person:
        return recording.person
    if recording.key and SUBJECT.search(key := recording.key.replace("/", "_")):
        return person_in(key, relative)
    if (recording.item or recording.key) and not SUBJECT.search(relative.as_posix()):
        return recording.name
    return person_in(stem(recording.path), relative)
