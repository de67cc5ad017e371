"""Where each scan lies in a cohort, and whose that makes it."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from counterbold.errors import InputError
from counterbold.io.names.bids import entities, stem
from counterbold.io.names.identifiers import REPEAT, is_numbering, occasions_in, people_of
from counterbold.io.names.people import Names, subject_in, words_in
from counterbold.io.names.roster import Roster
from counterbold.io.recording import Recording

LIKE_AN_IDENTIFIER = re.compile(r"[a-z]{0,3}[-_]?\d+", re.IGNORECASE)


def folder_address(root: Path) -> str:
    """The end of the path to the data, if it names a person: sub-01/ses-1/func, or 100307."""
    parts = root.parts[-3:]
    for start, part in enumerate(parts):
        if part.lower().startswith("sub-") or (start == len(parts) - 1 and _is_personal(part)):
            return "".join(f"{folder}/" for folder in parts[start:])
    return ""


def _is_personal(folder: str) -> bool:
    return bool(LIKE_AN_IDENTIFIER.fullmatch(folder) or subject_in(folder) or occasions_in(folder))


class Addresses:
    def __init__(self, root: Path, recordings: Iterable[Recording]) -> None:
        """recordings: the cohort's usual ones, against which names are judged."""
        self.root, self._above = root, folder_address(root)
        self._files: dict[Path, str] = {}
        self.usual = [self.of(r) for r in recordings]
        self.names, self.only_file = Names(self.usual), len(self._files) == 1

    def relative(self, path: Path) -> Path:
        return path.absolute().relative_to(self.root)

    def of_file(self, path: Path) -> str:
        if path not in self._files:
            self._files[path] = self._above + "/".join(
                [*self.relative(path).parts[:-1], stem(path)]
            )
        return self._files[path]

    def of(self, r: Recording) -> str:
        inside = re.sub(r"\{.*\}", "", r.key or "")  # the place of a MATLAB cell names nobody
        return self.of_file(r.path) + (f"/{inside}" if inside else "")

    def facts(self, r: Recording) -> dict[str, str]:
        """The scan's entities, and its session, run and task wherever they are written."""
        return entities(r.name) | occasions_in(self.of(r)) | r.own_facts

    def match(self, r: Recording, roster: Roster) -> str | None:
        """By the identifier stored with the scan, or by its address."""
        stored = r.person and (roster.exactly(r.person) or roster.exactly(_bare(r.person)))
        if r.person and (r.item or r.key):
            return stored
        named = roster.match(self.of(r), self.names)
        if named and stored and named != stored:
            raise InputError(f"{r.path} is named after {named}, but holds the data of {stored}.")
        return named or stored

    def people(self, recordings: Sequence[Recording]) -> list[str]:
        """Without a table's identifiers. The items of a stack are different people, unless it is
        one person's."""
        stored = people_of(r.person for r in recordings if r.person)
        addresses = [self._naming(r) for r in recordings]
        named = list(dict.fromkeys(filter(None, addresses)))
        titled = any(r.title for r in recordings)
        found = dict(
            zip(named, (Names(named) if titled else self.names).people(named), strict=True)
        )
        nobody = self.name_of(recordings[0].path)
        return [
            (found[address] or nobody) if address else stored.get(r.person or "") or self._place(r)
            for r, address in zip(recordings, addresses, strict=True)
        ]

    def leave_people_open(self, recordings: Sequence[Recording], are_listed: bool) -> bool:
        """Whether `people` only counts some scans, such as a stack's items or scan_1 and scan_2.

        are_listed: a table has a row for each, but no identifiers. Then only `sub-` names a person.
        """
        for r in recordings:
            if r.person or subject_in(self.of(r)):
                continue
            address = self._naming(r)
            if are_listed or address is None:
                return True
            if any(word.is_content for word in self.names.candidates(address)[:1]):
                return True
        return False

    def _place(self, r: Recording) -> str:
        """Stacks of several runs hold their people in one order."""
        assert r.item
        stack = REPEAT.sub("", self.of(r).removeprefix(self._above)).strip("-_./ ")
        return f"{stack or self.root.name}#{r.item[0] + 1}"

    def name_of(self, path: Path) -> str:
        """For the one person of a file or a cohort."""
        (person,) = self.names.people([self.of_file(path)])
        return person or "_".join(word.text for word in words_in(stem(path))) or self.root.name

    def _naming(self, r: Recording) -> str | None:
        """The address that names the scan's person, unless the scan itself does."""
        address = self.of(r)
        if r.person:
            return address if subject_in(address) and not (r.item or r.key) else None
        if not r.item or subject_in(address):
            return address
        if any(word.digits and self.names.varies(word) for word in self.names.candidates(address)):
            return address
        return f"{address}/{r.title}" if r.title and _may_be_people(tuple(r.titles or ())) else None


@lru_cache(maxsize=8)
def _may_be_people(titles: tuple[str, ...]) -> bool:
    """Not a count, nor words that repeat as classes do."""
    numbered = all(re.search(r"\d", title) for title in titles)
    return not is_numbering(titles) and (numbered or len(set(titles)) == len(titles))


def _bare(identifier: str) -> str:
    return people_of([identifier])[identifier]
