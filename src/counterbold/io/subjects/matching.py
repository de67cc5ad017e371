"""Which rows of the participants table describe which scan."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from counterbold.errors import InputError, format_names
from counterbold.io.discovery.pipelines import pipeline_of
from counterbold.io.names.identifiers import (
    ID_COLUMNS,
    is_numbering,
    occasions_in,
    tokens,
    value_key,
)
from counterbold.io.names.people import Names, subject_in, words_in
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.participants import Participants, Row
from counterbold.io.subjects.rows import Places
from counterbold.io.subjects.sites import SitesInNames
from counterbold.io.subjects.time_columns import sessions_as_written
from counterbold.io.subjects.visits import sessions_of, visit_column


class Matching:
    """By file, else by person; then by session, run or name. Order decides last."""

    def __init__(
        self, people: Participants, addresses: Addresses, recordings: Sequence[Recording]
    ) -> None:
        self.people, self.rows, self.addresses = people, people.rows, addresses
        self.recordings = recordings
        self.listed = people.listed({r.path for r in recordings}, addresses.root)
        self.sites = SitesInNames(people)
        self.notes: list[str] = []
        if "ses" not in self.rows.columns and (
            column := visit_column(people, addresses, recordings)
        ):
            self.rows.columns["ses"] = column
            self.notes.append(f"Rows are matched to the scans' visits by the column {column}.")
        if column := self.rows.columns.get("ses"):
            sessions = set(map(value_key, sessions_of(recordings, addresses)))
            self.rows.sessions = sessions_as_written(column, self.rows.keys_in(column), sessions)

    def rows_of_each(self) -> list[Row | str]:
        """Or why the table has none."""
        found: list[Row | str] = []
        for _, group in groupby(self.recordings, lambda r: (r.path, r.key) if r.item else id(r)):
            stack = list(group)
            for r, places in zip(stack, self._places(stack), strict=True):
                row = self.people.merged(r, places)
                found.append(self.people.completed(row) if row else self._why_none(r))
        self._note_stripped_identifiers()
        return found

    def _note_stripped_identifiers(self) -> None:
        unlisted = [r for r in self.recordings if not self.listed.rows(r.path)]
        subjects = filter(None, (subject_in(self.addresses.of(r)) for r in unlisted))
        matches = {s.text: self.rows.roster.without_punctuation(s.text) for s in subjects}
        if pairs := [f"{label} is {person}" for label, person in matches.items() if person]:
            self.notes.append(
                f"Identifiers are matched without punctuation: {format_names(pairs, 3)}."
            )

    def _places(self, stack: list[Recording]) -> list[Places]:
        is_whole_table = self._is_whole_table(stack[0])
        if is_whole_table or (stack[0].titles and not self._is_named(stack[0])):
            stack = self._with_titles_as_people(stack)
        if is_whole_table:
            chosen = [self._of_item(r) for r in stack]
        else:
            chosen = [self.rows.agreeing(self._of_scan(r), self._facts(r)) for r in stack]
        if not stack[0].item:
            return chosen
        called = [self.rows.called(p, r.title or "") for r, p in zip(stack, chosen, strict=True)]
        chosen = [old if new is None else new for old, new in zip(chosen, called, strict=True)]
        ordered = _in_order(stack, chosen)
        if ordered != chosen and all(places is None for places in called):
            self._require_plain_titles(stack[0])
        elif any(places is not None for places in called):  # a name that the table lacks has no row
            return [frozenset() if c is None else p for c, p in zip(called, ordered, strict=True)]
        return ordered

    def _is_named(self, r: Recording) -> bool:
        return bool(subject_in(self.addresses.of(r)) or self._of_person(r))

    def _facts(self, r: Recording) -> dict[str, str]:
        return self.rows.mentioned_in(self.addresses.of(r)) | self.addresses.facts(r)

    def _is_whole_table(self, r: Recording) -> bool:
        """Whether the scan is an item of the cohort's only stack, which is not one person's."""
        alone = bool(r.item) and not words_in(r.key or "") and self.addresses.only_file
        return alone and not self.listed.rows(r.path) and not self.people.owner(r, self.addresses)

    def _of_scan(self, r: Recording) -> Places:
        listed = frozenset() if r.key and not r.own_facts else self.listed.rows(r.path)
        if listed and self.people.identifier and r.person and (r.item or r.key):
            return listed & self._of_person(r)
        if listed and r.path in self.listed.doubtful:
            return listed & self._of_person(r) or self._refuse_doubtful(r)
        if listed:
            return listed
        if pipeline_of(r.path) == "FSL dual regression" and not self.listed.applies:
            raise InputError(
                f"The number in {r.path.name} is a position, not a participant. Add a "
                f"column 'file' with these file names to {self.people.path}."
            )
        if not (self.people.identifier or self.people.file):
            self.people.table.column(*ID_COLUMNS)
        places = self._of_person(r) - self.listed.of_other_files(r.path)
        return self.sites.agreeing(places, self.addresses.of(r))

    def _of_person(self, r: Recording) -> Places:
        return self.rows.of_person(self.addresses.match(r, self.rows.roster))

    def _refuse_doubtful(self, r: Recording) -> Places:
        if self._of_person(r):
            return frozenset()
        raise InputError(
            f"{self.people.path} lists {r.path.name} without the folder that tells {r.path} from "
            "other files of that name; give the paths in full."
        )

    def _of_item(self, r: Recording) -> Places:
        assert r.item
        places = self._of_person(r) if r.person and self.people.identifier else self.rows.all
        if places is self.rows.all and len(places) != r.item[1] and not self._knows(r):
            raise InputError(
                f"{r.path} holds {r.item[1]} scans, and {self.people.path} has "
                f"{len(places)} rows; it needs a row for each, in order."
            )
        return self.rows.agreeing(
            places, occasions_in(f"{r.key or ''}/{r.title or ''}") | r.own_facts
        )

    def _knows(self, r: Recording) -> bool:
        """Whether the table has a cell with the name of any row of the stack."""
        return any(self.rows.called(frozenset(), title) is not None for title in r.titles or ())

    def _with_titles_as_people(self, stack: list[Recording]) -> list[Recording]:
        """Row names that hold the table's identifiers say whose each row is."""
        titles, roster = stack[0].titles, self.rows.roster
        if not titles or stack[0].person:
            return stack
        found: dict[str, str | None]
        numbers = [title.partition(" ")[0] for title in titles]
        if all(map(str.isdigit, numbers)):
            are_people = self._are_people(numbers, stack[0].path)
            found = dict(zip(titles, numbers, strict=True)) if are_people else {}
        else:
            names = Names(titles)
            counts = is_numbering(titles)  # map_1 is not person 1
            found = {t: roster.exactly(t) if counts else roster.match(t, names) for t in titles}
        if not any(found.values()):
            return stack
        return [replace(r, person=found[r.title or ""] or r.title) for r in stack]

    def _are_people(self, numbers: list[str], path: Path) -> bool:
        """Numbers without a heading may be identifiers, or the index that pandas or R wrote."""
        known = [bool(self.rows.roster.exactly(number)) for number in numbers]
        if not any(known) or (not all(known) and (is_numbering(numbers) or "0" in numbers)):
            return False
        in_order = all(i in self.rows.of_person(number) for i, number in enumerate(numbers))
        if all(known) and (in_order or not is_numbering(numbers)):
            return True
        raise InputError(
            f"The numbers that name the rows of {path} may or may not be the participants of "
            f"{self.people.path}; call their column 'subject' if they are, or else remove it."
        )

    def _require_plain_titles(self, r: Recording) -> None:
        """Order must not overrule names that the table spells otherwise."""
        titles = r.titles or []
        names_person = r.person and set(tokens(r.person)) <= set(tokens(r.title or ""))
        if not (names_person or all(map(str.isdigit, titles)) or is_numbering(titles)):
            raise InputError(
                f"The rows of {r.path} are called {format_names(titles, 3)}, which "
                f"{self.people.path} does not mention; give it a column with these names."
            )

    def _why_none(self, r: Recording) -> str:
        path = self.people.path
        if person := self.addresses.match(r, self.rows.roster):
            return (
                f"the rows of {person} in {path} are for another file, session, run, task or site"
            )
        return f"it matches no participant in {path}"


def _in_order(stack: list[Recording], chosen: list[Places]) -> list[Places]:
    """Items that share as many rows as they are take them in turn."""
    items, count = [r.item[0] for r in stack if r.item], stack[0].item and stack[0].item[1]
    sharing = defaultdict(set)
    for item, places in zip(items, chosen, strict=True):
        sharing[places].add(item)
    turns: dict[int, Places] = {}
    for places, together in sharing.items():
        # Items that were left out keep their turns.
        order = (
            range(len(places)) if len(sharing) == 1 and len(places) == count else sorted(together)
        )
        if len(order) == len(places):
            turns |= {i: frozenset([row]) for i, row in zip(order, sorted(places), strict=True)}
    return [turns.get(item, places) for item, places in zip(items, chosen, strict=True)]
