"""Works out each scan's address in a cohort, and whose scan that makes it.

An address is a scan's folders, its file's name without the ending, and its name inside the file.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from counterbold.errors import InputError
from counterbold.io.names.bids import entities, stem
from counterbold.io.names.identifier_index import IdentifierIndex
from counterbold.io.names.identifiers import (
    REPEAT,
    is_numbering,
    occasions_in,
    people_of,
    without_occasion,
)
from counterbold.io.names.people import NamingScheme, subject_in, words_in
from counterbold.io.recording import Recording

LIKE_AN_IDENTIFIER = re.compile(r"[a-z]{0,3}[-_]?\d+", re.IGNORECASE)


class Addresses:
    """Gives each scan of a cohort its address, and reads its person and occasion from that."""

    def __init__(self, root: Path, recordings: Iterable[Recording]) -> None:
        """The cohort's naming scheme is learnt from `recordings`, so leave out doubtful files."""
        self.root = root
        self._prefix = _person_folders(root)
        self._by_file: dict[Path, str] = {}
        self.naming = NamingScheme([self.of(recording) for recording in recordings])
        self.is_one_file = len(self._by_file) == 1  # whether one file holds the whole cohort

    def relative(self, path: Path) -> Path:
        """Return the path below the cohort's root."""
        return path.absolute().relative_to(self.root)

    def of_file(self, path: Path) -> str:
        """Return a file's address."""
        if path not in self._by_file:
            folders = self.relative(path).parts[:-1]
            self._by_file[path] = self._prefix + "/".join([*folders, stem(path)])
        return self._by_file[path]

    def of(self, recording: Recording) -> str:
        """Return a scan's address, which ends in its name inside the file if it has one."""
        address = self.of_file(recording.path)
        inner_name = re.sub(r"\{.*\}", "", recording.key or "")  # a cell's index names nobody
        return f"{address}/{inner_name}" if inner_name else address

    def facts(self, recording: Recording) -> dict[str, str]:
        """Return the scan's entities, and its session, run and task wherever they are written."""
        return entities(recording.name) | occasions_in(self.of(recording)) | recording.scan_facts

    def identifier_of(self, recording: Recording, index: IdentifierIndex) -> str | None:
        """Find the scan's person in a table, by the identifier stored with it or by its address."""
        stored = None
        if recording.person:
            stored = index.find(recording.person) or index.find(without_occasion(recording.person))
            if _shares_file(recording):
                return stored
        in_address = index.find_in(self.of(recording), self.naming)
        if in_address and stored and in_address != stored:
            raise InputError(
                f"{recording.path} is named after {in_address}, but holds the data of {stored}."
            )
        return in_address or stored

    def people(self, recordings: Sequence[Recording]) -> list[str]:
        """Name each scan's person where no table gives identifiers.

        The items of a stack are different people, unless the stack's name is one person's.
        """
        by_stored = people_of(recording.person for recording in recordings if recording.person)
        addresses = [self._address_naming_person(recording) for recording in recordings]
        distinct = list(dict.fromkeys(filter(None, addresses)))
        have_titles = any(recording.title for recording in recordings)
        naming = NamingScheme(distinct) if have_titles else self.naming
        by_address = dict(zip(distinct, naming.people(distinct), strict=True))
        default_name = self.sole_person(recordings[0].path)
        people = []
        for recording, address in zip(recordings, addresses, strict=True):
            if address:
                people.append(by_address[address] or default_name)
            else:
                people.append(by_stored.get(recording.person or "") or self._item_name(recording))
        return people

    def names_are_only_numbers(self, recordings: Sequence[Recording], are_listed: bool) -> bool:
        """Say whether `people` merely numbers some scans, such as a stack's items or scan_1.

        `are_listed` says that a table has a row for each scan but no identifiers. Then only
        `sub-` names a person.
        """
        for recording in recordings:
            if recording.person or subject_in(self.of(recording)):
                continue
            address = self._address_naming_person(recording)
            if are_listed or address is None:
                return True
            candidates = self.naming.candidates(address)
            if candidates and candidates[0].is_content:
                return True
        return False

    def sole_person(self, path: Path) -> str:
        """Return a name for the person of a file, or of a cohort, that has only one."""
        (person,) = self.naming.people([self.of_file(path)])
        return person or "_".join(word.text for word in words_in(stem(path))) or self.root.name

    def _item_name(self, recording: Recording) -> str:
        """Name a person by their position, since the stacks of several runs share one order."""
        assert recording.item
        stack = REPEAT.sub("", self.of(recording).removeprefix(self._prefix)).strip("-_./ ")
        return f"{stack or self.root.name}#{recording.item[0] + 1}"

    def _address_naming_person(self, recording: Recording) -> str | None:
        """None if the person is stored with the scan, or is only a position in a stack."""
        address = self.of(recording)
        if recording.person:
            return address if subject_in(address) and not _shares_file(recording) else None
        if not recording.item or subject_in(address):
            return address
        if any(
            word.digits and self.naming.varies(word) for word in self.naming.candidates(address)
        ):
            return address
        if recording.title and _may_be_people(tuple(recording.titles or ())):
            return f"{address}/{recording.title}"
        return None


def _shares_file(recording: Recording) -> bool:
    return bool(recording.item or recording.key)


def _person_folders(root: Path) -> str:
    """The end of the path to the data, if it names a person: "sub-01/ses-1/func/" or "100307/"."""
    folders = root.parts[-3:]
    for start, folder in enumerate(folders):
        if folder.lower().startswith("sub-"):
            return "/".join(folders[start:]) + "/"
    last = folders[-1]
    if LIKE_AN_IDENTIFIER.fullmatch(last) or subject_in(last) or occasions_in(last):
        return f"{last}/"
    return ""


@lru_cache(maxsize=8)
def _may_be_people(titles: tuple[str, ...]) -> bool:
    """People's names neither just count, nor are words that repeat as classes do."""
    all_have_digits = all(re.search(r"\d", title) for title in titles)
    are_distinct = len(set(titles)) == len(titles)
    return not is_numbering(titles) and (all_have_digits or are_distinct)
