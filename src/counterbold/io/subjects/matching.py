"""Decides which rows of the participants table describe which scan."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from counterbold.errors import InputError, counted, format_names
from counterbold.io.discovery.pipelines import pipeline_of
from counterbold.io.names.identifiers import (
    is_numbering,
    occasions_in,
    tokens,
    value_key,
)
from counterbold.io.names.people import NamingScheme, subject_in, words_in
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.participants import Participants, Row
from counterbold.io.subjects.rows import RowIndices
from counterbold.io.subjects.sites import TableSites
from counterbold.io.subjects.time_columns import sessions_as_written
from counterbold.io.subjects.visits import find_visit_column, sessions_of


class RowMatcher:
    """Finds each scan's row of the participants table.

    Rows are chosen by file, or else by person. Then the session, run or name narrows the choice.
    For the items of a stack, their order decides last.
    """

    def __init__(
        self, participants: Participants, addresses: Addresses, recordings: Sequence[Recording]
    ) -> None:
        self.participants = participants
        self.rows = participants.rows
        self.addresses = addresses
        self.recordings = recordings
        files = {recording.path for recording in recordings}
        self.listed = participants.match_files(files, addresses.root)
        self.sites = TableSites(participants)
        self.notes: list[str] = []
        self._link_sessions()

    def match(self) -> list[Row | str]:
        """Return each scan's row, or the reason why it has none."""
        outcomes: list[Row | str] = []
        for _, group in groupby(self.recordings, _stack_key):
            stack = list(group)
            for recording, indices in zip(stack, self._rows_of_stack(stack), strict=True):
                if row := self.participants.merge_rows(recording, indices):
                    outcomes.append(self.participants.fill_from_other_rows(row))
                else:
                    outcomes.append(self._why_no_row(recording))
        self._note_ignored_punctuation()
        return outcomes

    def _link_sessions(self) -> None:
        """Tell `rows` which column holds the scans' sessions, and how it writes them."""
        column = self.rows.columns.get("ses")
        if not column:
            column = find_visit_column(self.participants, self.addresses, self.recordings)
            if not column:
                return
            self.rows.columns["ses"] = column
            self.notes.append(f"Rows are matched to the scans' visits by the column {column}.")
        sessions = set(map(value_key, sessions_of(self.recordings, self.addresses)))
        values = self.rows.keys_in(column)
        self.rows.session_spellings = sessions_as_written(column, values, sessions)

    def _note_ignored_punctuation(self) -> None:
        people_by_label = {}
        for recording in self.recordings:
            subject = subject_in(self.addresses.of(recording))
            if subject and not self.listed.rows(recording.path):
                label = subject.text
                people_by_label[label] = self.rows.people.find_without_punctuation(label)
        if pairs := [f"{label} is {person}" for label, person in people_by_label.items() if person]:
            self.notes.append(
                f"Identifiers are matched without punctuation: {format_names(pairs, 3)}."
            )

    def _rows_of_stack(self, stack: list[Recording]) -> list[RowIndices]:
        """The rows of each item. A scan that is in no stack comes as a stack of one."""
        if self._is_whole_cohort(stack[0]):
            stack = self._with_titles_as_people(stack)
            candidates = [self._rows_of_item(item) for item in stack]
        else:
            if stack[0].titles and not self._names_a_person(stack[0]):
                stack = self._with_titles_as_people(stack)
            candidates = [
                self.rows.agreeing(self._rows_of_scan(scan), self._facts(scan)) for scan in stack
            ]
        return self._choose_by_title_or_order(stack, candidates) if stack[0].item else candidates

    def _choose_by_title_or_order(
        self, stack: list[Recording], candidates: list[RowIndices]
    ) -> list[RowIndices]:
        by_title = [
            self.rows.with_name(indices, item.title or "")
            for item, indices in zip(stack, candidates, strict=True)
        ]
        narrowed = [
            indices if titled is None else titled
            for indices, titled in zip(candidates, by_title, strict=True)
        ]
        in_order = _assign_in_order(stack, narrowed)
        if all(titled is None for titled in by_title):
            if in_order != narrowed:
                self._require_meaningless_titles(stack[0])
            return in_order
        # The table has some of the titles, so an item whose title it lacks has no row.
        return [
            frozenset() if titled is None else indices
            for indices, titled in zip(in_order, by_title, strict=True)
        ]

    def _names_a_person(self, recording: Recording) -> bool:
        return bool(subject_in(self.addresses.of(recording)) or self._rows_of_person(recording))

    def _facts(self, recording: Recording) -> dict[str, str]:
        in_plain_words = self.rows.mentioned_in(self.addresses.of(recording))
        return in_plain_words | self.addresses.facts(recording)

    def _is_whole_cohort(self, recording: Recording) -> bool:
        """Whether the scan is an item of the cohort's only stack, which is not one person's."""
        if not recording.item or words_in(recording.key or "") or not self.addresses.is_one_file:
            return False
        if self.listed.rows(recording.path):
            return False
        return not self.participants.owner(recording, self.addresses)

    def _rows_of_scan(self, recording: Recording) -> RowIndices:
        path = recording.path
        # Only its name tells such an array from the others in its file, so `file` cannot.
        is_named_array = recording.key and not recording.scan_facts
        if self.listed.rows(path) and not is_named_array:
            return self._rows_of_listed_scan(recording)
        if pipeline_of(path) == "FSL dual regression" and not self.listed.applies:
            raise InputError(
                f"The number in {path.name} is a position, not a participant. Add a "
                f"column 'file' with these file names to {self.participants.path}."
            )
        if not self.participants.file_column:
            self.participants.require_identifier()
        indices = self._rows_of_person(recording) - self.listed.rows_of_other_files(path)
        return self.sites.agreeing(indices, self.addresses.of(recording))

    def _rows_of_listed_scan(self, recording: Recording) -> RowIndices:
        path = recording.path
        of_file = self.listed.rows(path)
        shares_file = recording.item or recording.key
        if self.participants.identifier and recording.person and shares_file:
            return of_file & self._rows_of_person(recording)
        if path not in self.listed.ambiguous:
            return of_file
        if of_person := self._rows_of_person(recording):
            return of_file & of_person
        raise InputError(
            f"{self.participants.path} lists {path.name} without the folder that tells {path} from "
            "other files of that name; give the paths in full."
        )

    def _rows_of_person(self, recording: Recording) -> RowIndices:
        return self.rows.of_person(self.addresses.identifier_of(recording, self.rows.people))

    def _rows_of_item(self, recording: Recording) -> RowIndices:
        """For an item of the stack that holds the whole cohort."""
        assert recording.item
        _, n_items = recording.item
        if recording.person and self.participants.identifier:
            indices = self._rows_of_person(recording)
        else:
            indices = self.rows.all
            if len(indices) != n_items and not self._table_has_any_title(recording):
                raise InputError(
                    f"{recording.path} holds {counted(n_items, 'scan')}, and "
                    f"{self.participants.path} has {counted(len(indices), 'row')}; it needs a row "
                    "for each, in order. To use only some of them, give --select COLUMN=a,b."
                )
        occasions = occasions_in(f"{recording.key or ''}/{recording.title or ''}")
        return self.rows.agreeing(indices, occasions | recording.scan_facts)

    def _table_has_any_title(self, recording: Recording) -> bool:
        titles = recording.titles or ()
        return any(self.rows.with_name(frozenset(), title) is not None for title in titles)

    def _with_titles_as_people(self, stack: list[Recording]) -> list[Recording]:
        """If the items' names hold the table's identifiers, they say whose each item is."""
        titles = stack[0].titles
        if not titles or stack[0].person:
            return stack
        people: Sequence[str | None]
        first_words = [title.partition(" ")[0] for title in titles]
        if all(map(str.isdigit, first_words)):
            people = first_words if self._are_identifiers(first_words, stack[0].path) else []
        elif is_numbering(titles):  # map_1 is not person 1
            people = [self.rows.people.find(title) for title in titles]
        else:
            naming = NamingScheme(titles)
            people = [self.rows.people.find_in(title, naming) for title in titles]
        if not any(people):
            return stack
        by_title = dict(zip(titles, people, strict=True))
        return [replace(item, person=by_title[item.title or ""] or item.title) for item in stack]

    def _are_identifiers(self, numbers: list[str], path: Path) -> bool:
        """Numbers without a heading may be identifiers, or the index that pandas or R wrote."""
        in_table = [bool(self.rows.people.find(number)) for number in numbers]
        if all(in_table):
            in_order = all(i in self.rows.of_person(number) for i, number in enumerate(numbers))
            if in_order or not is_numbering(numbers):
                return True
        elif not any(in_table) or is_numbering(numbers) or "0" in numbers:
            return False
        raise InputError(
            f"The numbers that name the rows of {path} may or may not be the participants of "
            f"{self.participants.path}; call their column 'subject' if they are, or else remove it."
        )

    def _require_meaningless_titles(self, recording: Recording) -> None:
        """Order must not overrule names that the table merely spells in another way."""
        titles = recording.titles or []
        title_tokens = set(tokens(recording.title or ""))
        title_is_person = recording.person and set(tokens(recording.person)) <= title_tokens
        if not (title_is_person or all(map(str.isdigit, titles)) or is_numbering(titles)):
            raise InputError(
                f"The rows of {recording.path} are called {format_names(titles, 3)}, which "
                f"{self.participants.path} does not mention; give it a column with these names."
            )

    def _why_no_row(self, recording: Recording) -> str:
        path = self.participants.path
        if person := self.addresses.identifier_of(recording, self.rows.people):
            return (
                f"the rows of {person} in {path} are for another file, session, run, task or site"
            )
        example = next(filter(None, self.rows.identifiers), None)
        spelling = f", whose identifiers are like {example!r}" if example else ""
        return f"it matches no participant in {path}{spelling}"


def _stack_key(recording: Recording) -> object:
    return (recording.path, recording.key) if recording.item else id(recording)


def _assign_in_order(stack: list[Recording], candidates: list[RowIndices]) -> list[RowIndices]:
    """Where n items have the same n candidate rows, give each item one of them in turn."""
    assert stack[0].item
    _, n_items = stack[0].item
    positions = [recording.item[0] for recording in stack if recording.item]
    positions_by_rows = defaultdict(set)
    for position, indices in zip(positions, candidates, strict=True):
        positions_by_rows[indices].add(position)
    assigned: dict[int, RowIndices] = {}
    for indices, sharing in positions_by_rows.items():
        if len(positions_by_rows) == 1 and len(indices) == n_items:
            sharing = set(range(n_items))  # items that were left out keep their turns
        if len(sharing) == len(indices):
            for position, i in zip(sorted(sharing), sorted(indices), strict=True):
                assigned[position] = frozenset([i])
    return [
        assigned.get(position, indices)
        for position, indices in zip(positions, candidates, strict=True)
    ]
