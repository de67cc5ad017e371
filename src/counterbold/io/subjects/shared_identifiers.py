"""Decides whether an identifier that recurs at several sites or in several groups is one person."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cache
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from statistics import median
from typing import NamedTuple

from counterbold.data.columns.roles import Roles, Row
from counterbold.data.columns.spellings import exact_number, group_key
from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import entities
from counterbold.io.names.identifiers import occasions_in, tokens, value_key
from counterbold.io.names.people import subject_in
from counterbold.io.recording import Recording
from counterbold.io.subjects.addresses import Addresses
from counterbold.io.subjects.participants import Participants
from counterbold.io.subjects.sites import TableSites, marked_sites, site_key
from counterbold.io.subjects.time_columns import is_about_time

AGE_TOLERANCE = 0.1  # the share by which one person's age may differ between sites
INTERVAL_TOLERANCE = 2  # years by which the time between two visits may differ from the usual
MISTYPED_SHARE = 0.1  # the share of people whose sex or age may be written wrongly in a row
# Each matches words in lower case, with spaces between them.
GROUP_COLUMN = re.compile(r"\b(group|grp|cohort|dx|diagnosis|genotype|population|sample)\b")
GROUP_OF_PEOPLE = re.compile(r"(.* )?(patients?|probands?|siblings?)|pat|cases?|hc|healthy.*")


class IdentifiedScan(NamedTuple):
    """A scan, and what its name and its row say of it."""

    recording: Recording
    person: str
    label: str | None
    info: Mapping[str, str]


Pair = tuple[IdentifiedScan, IdentifiedScan]


def resolve_shared_identifiers(
    scans: Sequence[IdentifiedScan], addresses: Addresses, participants: Participants | None
) -> tuple[list[str], list[str]]:
    """Return the person of each scan, and notes on what was decided.

    If anyone's rows at two sites contradict each other, the sites number their people
    independently, and so all who share an identifier are different people. Scans from two sites
    that the table neither separates nor joins are an error.
    """
    people = [scan.person for scan in scans]
    if len(set(people)) == len(people):
        return people, []
    origins = _Origins(scans, addresses, participants)
    pairs = origins.pairs()
    at_two_sites = [pair for pair in pairs if origins.rows_differ_in_site(*pair)]
    if any(origins.rows_show_two_people(*pair) for pair in at_two_sites):
        shared = {first.person for first, _ in at_two_sites}
        people = [
            origins.name_with_site(scan) if scan.person in shared else scan.person for scan in scans
        ]
        note = (
            f"{format_names(sorted(shared))}: read as another person at each site, since rows with "
            "one identifier differ in label, sex or age."
        )
        return people, [note]
    for first, second in pairs:
        if not origins.names_differ_in_site(first, second):
            continue
        if not origins.rows_show_one_person(first, second):
            raise InputError(
                f"{addresses.relative(first.recording.path)} and "
                f"{addresses.relative(second.recording.path)} share the identifier {first.person}, "
                "but may come from different sites, and so not be one person's. Give a "
                "participants table with a column 'file' and an identifier for each person."
            )
    return people, origins.notes_on_folders(pairs)


def require_same_people(participants: Participants, column: str) -> None:
    """Refuse to take a column for the visit if its values may be groups that each count from 1."""
    rows_by_person = defaultdict(list)
    for person, row in zip(participants.row_people, participants.cleaned_rows, strict=True):
        rows_by_person[person].append(row)
    pairs = [
        (first, second)
        for rows in rows_by_person.values()
        for first, second in pairwise(sorted(rows, key=itemgetter(column)))
        if first[column] != second[column]
    ]
    if not pairs or _are_visits(pairs, participants, column):
        return
    first, second = pairs[0]
    identifier = first.get(participants.identifier or "", "one identifier")
    raise InputError(
        f"{participants.path} has {identifier} with {column} "
        f"{first[column]!r} and {second[column]!r}, which may be two people. If each {column} "
        "numbers its own people, add a column 'file', and give each person an identifier of their "
        f"own. If these are one person's visits, copy {column} to a column 'session'."
    )


def _are_visits(pairs: Sequence[tuple[Row, Row]], participants: Participants, column: str) -> bool:
    """Whether rows that share an identifier, and differ in the column, are one person's."""
    values = set(participants.table.cells(column))
    if is_about_time(column, *values):
        return True
    if any(GROUP_OF_PEOPLE.fullmatch(" ".join(tokens(value))) for value in values):
        return False
    roles = participants.roles
    n_other_sex = sum(_same_sex(roles, *pair) is False for pair in pairs)
    ages = filter(None, (_ages(roles, *pair) for pair in pairs))
    intervals = [second_age - first_age for first_age, second_age in ages]
    usual_interval = median(intervals) if intervals else Decimal(0)
    n_other_age = sum(abs(interval - usual_interval) > INTERVAL_TOLERANCE for interval in intervals)
    if max(n_other_sex, n_other_age) > MISTYPED_SHARE * len(pairs):
        return False
    if not GROUP_COLUMN.search(" ".join(tokens(column))):
        return True
    if intervals:  # matched controls are about as old as their patients, but not exactly
        return all(interval == 0 for interval in intervals)
    return bool(participants.file_column)


class _Origins:
    """Compares where two scans come from, by their rows and by their addresses."""

    def __init__(
        self,
        scans: Sequence[IdentifiedScan],
        addresses: Addresses,
        participants: Participants | None,
    ) -> None:
        self.scans = scans
        self.addresses = addresses
        self.roles = Roles().extended(
            [scan.info for scan in scans], [scan.person for scan in scans]
        )
        self.visit_column = participants.rows.columns.get("ses", "") if participants else ""
        self.table_sites = TableSites(participants) if participants else None
        files = {scan.recording.path for scan in scans}
        self.listed = participants.match_files(files, addresses.root) if participants else None
        self._dataset_of = cache(self._find_dataset)

    def pairs(self) -> list[Pair]:
        """Pair the scans that share an identifier, so that those of one task and visit meet."""
        by_person: dict[str, dict[tuple, IdentifiedScan]] = defaultdict(dict)
        for scan in self.scans:
            origin = site_key(self._site(scan)), *self._sites_in_address(scan), self._folders(scan)
            occasion = scan.info.get("task", ""), self._visit(scan)
            by_person[scan.person].setdefault((occasion, origin), scan)
        ordered = ([scans[key] for key in sorted(scans)] for scans in by_person.values())
        return [pair for scans in ordered for pair in pairwise(scans)]

    def name_with_site(self, scan: IdentifiedScan) -> str:
        return f"{group_key(self._site(scan)).replace(' ', '-')}_{scan.person}"

    def rows_differ_in_site(self, first: IdentifiedScan, second: IdentifiedScan) -> bool:
        """A move between visits does not count, unless the scans also lie in different folders."""
        sites = {site_key(self._site(first)), site_key(self._site(second))}
        if "" in sites or len(sites) == 1:
            return False
        is_one_visit = self._visit(first) == self._visit(second)
        return is_one_visit or self._folders(first) != self._folders(second)

    def names_differ_in_site(self, first: IdentifiedScan, second: IdentifiedScan) -> bool:
        """Whether they name different sites, or have the same session and task in two datasets."""
        first_sites = self._sites_in_address(first)
        second_sites = self._sites_in_address(second)
        if first_sites and second_sites and first_sites != second_sites:
            return True
        if self._folders(first) == self._folders(second):
            return False
        if self._visit(first) != self._visit(second):
            return False
        if first.info.get("task") != second.info.get("task"):
            return False
        paths = [scan.recording.path.absolute() for scan in (first, second)]
        datasets = {self._dataset_of(path.parent) for path in paths}
        return len(datasets) > 1 or all(map(_is_bids_series, paths))

    def rows_show_two_people(self, first: IdentifiedScan, second: IdentifiedScan) -> bool:
        """Whether they differ in label, sex or age. For one person's scans, only sex counts."""
        if self._are_named_as_one_person(first, second):
            return _same_sex(self.roles, first.info, second.info) is False
        labels = {first.label, second.label} - {None}
        label_is_site = first.label == self._site(first)
        if len(labels) > 1 and not label_is_site:
            return True
        return False in self._same_sex_and_age(first, second)

    def rows_show_one_person(self, first: IdentifiedScan, second: IdentifiedScan) -> bool:
        """Whether the table joins them, by listing their files or by two rows that agree."""
        if self._are_listed(first, second) or self._are_named_as_one_person(first, second):
            return True
        has_two_rows = self.rows_differ_in_site(first, second)
        return has_two_rows and all(self._same_sex_and_age(first, second))

    def notes_on_folders(self, pairs: Sequence[Pair]) -> list[str]:
        folders = set()
        for first, second in pairs:
            if self._folders(first) != self._folders(second):
                folders |= {self._folders(first), self._folders(second)}
        if not folders:
            return []
        names = format_names(sorted(f"{folder or '.'}/" for folder in folders))
        return [f"An identifier that recurs in {names} is read as one person."]

    def _are_listed(self, *scans: IdentifiedScan) -> bool:
        return bool(self.listed and all(self.listed.rows(scan.recording.path) for scan in scans))

    def _are_named_as_one_person(self, first: IdentifiedScan, second: IdentifiedScan) -> bool:
        """Whether the names agree up to the person, and the scans are that person's repeats."""
        if self._before_person(first) != self._before_person(second):
            return False
        are_conditions = all(
            scan.label and scan.label == self._site(scan) for scan in (first, second)
        )
        are_occasions = any(first.info.get(key) != second.info.get(key) for key in ("task", "run"))
        return are_conditions or are_occasions or self._are_listed(first, second)

    def _site(self, scan: IdentifiedScan) -> str:
        return self.roles.value(scan.info, "site") or ""

    def _visit(self, scan: IdentifiedScan) -> str:
        session = self.addresses.facts(scan.recording).get("ses")
        return value_key(session or scan.info.get(self.visit_column.lower(), ""))

    def _sites_in_address(self, scan: IdentifiedScan) -> list[str]:
        """A session named after a site does not count: BIDS writes travelling subjects so."""
        address = self.addresses.of(scan.recording)
        for key, value in entities(address).items():
            if key in ("ses", "task"):
                address = address.replace(f"{key}-{value}", "")
        sites = marked_sites(address)
        if self.table_sites:
            sites |= self.table_sites.mentioned_in(address)
        return sorted(sites)

    def _folders(self, scan: IdentifiedScan) -> str:
        """The folders above the person's, apart from those named after a session, run or task."""
        folders = self._before_person(scan).split("/")[:-1]
        return "/".join(folder for folder in folders if not occasions_in(folder))

    def _before_person(self, scan: IdentifiedScan) -> str:
        """The address up to where it first names the person."""
        address = self.addresses.of_file(scan.recording.path)
        for part in address.split("/"):
            if subject := subject_in(part):
                return address[: address.index(part) + subject.start]
        candidates = self.addresses.naming.candidates(address)
        return address[: candidates[0].start] if candidates else ""

    def _find_dataset(self, folder: Path) -> Path:
        """The nearest folder with a dataset_description.json, or else the cohort's."""
        is_top = folder == self.addresses.root or folder == folder.parent
        if is_top or (folder / "dataset_description.json").exists():
            return folder
        return self._dataset_of(folder.parent)

    def _same_sex_and_age(self, first: IdentifiedScan, second: IdentifiedScan) -> list[bool | None]:
        """Each is None if it is unknown. The age also is if time has passed between the scans."""
        is_one_visit = self._visit(first) == self._visit(second)
        same_age = _same_age(self.roles, first.info, second.info) if is_one_visit else None
        return [_same_sex(self.roles, first.info, second.info), same_age]


def _same_sex(roles: Roles, first: Row, second: Row) -> bool | None:
    """M and male are the same. None if one is unknown, or only one is coded as a number."""
    one, other = ((roles.value(row, "sex") or "")[:1] for row in (first, second))
    if not one or not other or one.isdigit() != other.isdigit():
        return None
    return one.casefold() == other.casefold()


def _ages(roles: Roles, first: Row, second: Row) -> tuple[Decimal, Decimal] | None:
    """None unless both are known."""
    one, other = (exact_number(roles.value(row, "age") or "") for row in (first, second))
    return None if one is None or other is None else (one, other)


def _same_age(roles: Roles, first: Row, second: Row) -> bool | None:
    ages = _ages(roles, first, second)
    if ages is None:
        return None
    return max(ages) - min(ages) <= max(1, AGE_TOLERANCE * float(max(ages)))


def _is_bids_series(path: Path) -> bool:
    """Maps of one session and task may lie in a folder for each contrast; series do not."""
    is_series = "_timeseries." in path.name or "_bold." in path.name
    return is_series and path.parent.name == "func"
