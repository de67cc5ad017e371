"""One identifier at several sites or in several groups: one person, or people numbered apart."""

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
from counterbold.io.subjects.sites import MARKED_SITE, SitesInNames, site_key
from counterbold.io.subjects.time_columns import is_about_time

SAME_AGE = 0.1  # the share by which one person's age may differ between sites
SAME_INTERVAL = 2  # years by which the time between two visits may differ from the usual
MISTYPED = 0.1  # the share of people whose sex or age may be written wrongly in a row
# Each matches words in lower case, with spaces between them.
GROUP_COLUMN = re.compile(r"\b(group|grp|cohort|dx|diagnosis|genotype|population|sample)\b")
GROUP_OF_PEOPLE = re.compile(r"(.* )?(patients?|probands?|siblings?)|pat|cases?|hc|healthy.*")


class Claim(NamedTuple):
    """A scan, and what its name and its row say of it."""

    recording: Recording
    person: str
    label: str | None
    info: Mapping[str, str]


Pair = tuple[Claim, Claim]


def site_by_site(
    claims: Sequence[Claim], addresses: Addresses, people: Participants | None
) -> tuple[list[str], list[str]]:
    """The person of each scan, and notes. Where nothing decides, it is an error.

    If anyone's rows at two sites contradict each other, the sites number their people
    independently, and so all who share an identifier are different people.
    """
    persons = [claim.person for claim in claims]
    if len(set(persons)) == len(persons):
        return persons, []
    origins = Origins(claims, addresses, people)
    pairs = origins.pairs()
    at_two_sites = [pair for pair in pairs if origins.rows_differ_in_site(*pair)]
    if any(origins.contradict(*pair) for pair in at_two_sites):
        shared = {first.person for first, _ in at_two_sites}
        note = (
            f"{format_names(sorted(shared))}: read as another person at each site, since rows with "
            "one identifier differ in label, sex or age."
        )
        return [origins.with_site(c) if c.person in shared else c.person for c in claims], [note]
    for first, second in pairs:
        if origins.names_differ_in_site(first, second) and not origins.confirm(first, second):
            raise InputError(
                f"{addresses.relative(first.recording.path)} and "
                f"{addresses.relative(second.recording.path)} share the identifier {first.person}, "
                "but may come from different sites, and so not be one person's. Give a "
                "participants table with a column 'file' and an identifier for each person."
            )
    return persons, origins.notes_on_folders(pairs)


def require_same_people(people: Participants, column: str) -> None:
    """Refuse to take a column for the visit if its values may be groups that each count from 1."""
    rows_by_person = defaultdict(list)
    for person, row in zip(people.owners, people.cleaned, strict=True):
        rows_by_person[person].append(row)
    pairs = [
        (first, second)
        for rows in rows_by_person.values()
        for first, second in pairwise(sorted(rows, key=itemgetter(column)))
        if first[column] != second[column]
    ]
    if not pairs or _are_one_persons(pairs, people, column):
        return
    first, second = pairs[0]
    raise InputError(
        f"{people.path} has {first.get(people.identifier or '', 'one identifier')} with {column} "
        f"{first[column]!r} and {second[column]!r}, which may be two people. If each {column} "
        "numbers its own people, add a column 'file', and give each person an identifier of their "
        f"own. If these are one person's visits, copy {column} to a column 'session'."
    )


def _are_one_persons(pairs: Sequence[tuple[Row, Row]], people: Participants, column: str) -> bool:
    """pairs: of rows that share an identifier, and differ in the column."""
    values = set(people.table.cells(column))
    if is_about_time(column, *values):
        return True
    if any(GROUP_OF_PEOPLE.fullmatch(" ".join(tokens(value))) for value in values):
        return False
    other_sex = sum(_same_sex(people.roles, *pair) is False for pair in pairs)
    intervals = [interval for pair in pairs if (interval := _aged(people.roles, *pair)) is not None]
    usual = median(intervals) if intervals else Decimal(0)
    other_age = sum(abs(interval - usual) > SAME_INTERVAL for interval in intervals)
    if max(other_sex, other_age) > MISTYPED * len(pairs):
        return False
    if not GROUP_COLUMN.search(" ".join(tokens(column))):
        return True
    # Matched controls are about as old as their patients, but not exactly.
    return not any(intervals) if intervals else bool(people.file)


def _aged(roles: Roles, first: Row, second: Row) -> Decimal | None:
    """How much older the second row is than the first. None if unknown."""
    before, after = (exact_number(roles.value(row, "age") or "") for row in (first, second))
    return None if before is None or after is None else after - before


class Origins:
    """Where scans come from, by their rows and by their addresses."""

    def __init__(
        self, claims: Sequence[Claim], addresses: Addresses, people: Participants | None
    ) -> None:
        self.claims, self.addresses, self.people = claims, addresses, people
        self.roles = Roles().extended([c.info for c in claims], [c.person for c in claims])
        self.table_sites = SitesInNames(people) if people else None
        files = {claim.recording.path for claim in claims}
        self.listed = people.listed(files, addresses.root) if people else None
        self._dataset_of = cache(self._find_dataset)

    def pairs(self) -> list[Pair]:
        """Of scans that share an identifier, ordered so that those of one task and visit meet."""
        by_person: dict[str, dict[tuple, Claim]] = defaultdict(dict)
        for claim in self.claims:
            place = site_key(self._site(claim)), *self._named_sites(claim), self._folders(claim)
            occasion = claim.info.get("task", ""), self._visit(claim)
            by_person[claim.person].setdefault((occasion, place), claim)
        ordered = ([scans[key] for key in sorted(scans)] for scans in by_person.values())
        return [pair for scans in ordered for pair in pairwise(scans)]

    def with_site(self, claim: Claim) -> str:
        return f"{group_key(self._site(claim)).replace(' ', '-')}_{claim.person}"

    def rows_differ_in_site(self, first: Claim, second: Claim) -> bool:
        """Someone who moves between visits is one person, unless the folders are the sites'."""
        sites = {site_key(self._site(first)), site_key(self._site(second))}
        if "" in sites or len(sites) == 1:
            return False
        return self._visit(first) == self._visit(second) or self._folders(first) != self._folders(
            second
        )

    def names_differ_in_site(self, first: Claim, second: Claim) -> bool:
        """By a site's name, or by the same session and task in two datasets."""
        sites = self._named_sites(first), self._named_sites(second)
        if all(sites) and sites[0] != sites[1]:
            return True
        if self._folders(first) == self._folders(second):
            return False
        paths = first.recording.path.absolute(), second.recording.path.absolute()
        datasets = [self._dataset_of(path.parent) for path in paths]
        is_same_scan = self._visit(first) == self._visit(second) and (
            first.info.get("task") == second.info.get("task")
        )
        are_bids_series = all(map(_is_bids_series, paths))
        return is_same_scan and (are_bids_series or datasets[0] != datasets[1])

    def contradict(self, first: Claim, second: Claim) -> bool:
        if self._are_one_persons_scans(first, second):
            return _same_sex(self.roles, first.info, second.info) is False
        labels = {first.label, second.label} - {None}
        label_is_site = first.label == self._site(first)
        if len(labels) > 1 and not label_is_site:
            return True
        return False in self._agreement(first, second)

    def confirm(self, first: Claim, second: Claim) -> bool:
        """Whether the table says that they are one person's: by their files, or by two rows."""
        if self._are_listed(first, second) or self._are_one_persons_scans(first, second):
            return True
        has_two_rows = self.rows_differ_in_site(first, second)
        return has_two_rows and all(self._agreement(first, second))

    def notes_on_folders(self, pairs: Sequence[Pair]) -> list[str]:
        folders = set()
        for first, second in pairs:
            if self._folders(first) != self._folders(second):
                folders |= {self._folders(first), self._folders(second)}
        if not folders:
            return []
        names = format_names(sorted(f"{folder or '.'}/" for folder in folders))
        return [f"An identifier that recurs in {names} is read as one person."]

    def _are_listed(self, *claims: Claim) -> bool:
        return bool(self.listed and all(self.listed.rows(c.recording.path) for c in claims))

    def _are_one_persons_scans(self, first: Claim, second: Claim) -> bool:
        """Named alike up to the person, and then as tasks, runs, conditions or listed files."""
        if self._before_person(first) != self._before_person(second):
            return False
        are_conditions = all(
            claim.label and claim.label == self._site(claim) for claim in (first, second)
        )
        are_occasions = any(first.info.get(key) != second.info.get(key) for key in ("task", "run"))
        return are_conditions or are_occasions or self._are_listed(first, second)

    def _site(self, claim: Claim) -> str:
        return self.roles.value(claim.info, "site") or ""

    def _visit(self, claim: Claim) -> str:
        column = self.people.rows.columns.get("ses", "") if self.people else ""
        named = self.addresses.facts(claim.recording).get("ses")
        return value_key(named or claim.info.get(column.lower(), ""))

    def _named_sites(self, claim: Claim) -> list[str]:
        """A session that is named after a site is BIDS's way to write a travelling subject."""
        address = self.addresses.of(claim.recording)
        for key, value in entities(address).items():
            if key in ("ses", "task"):
                address = address.replace(f"{key}-{value}", "")
        marked = {site_key(match[0]) for match in MARKED_SITE.finditer(address)}
        listed = self.table_sites.mentioned_in(address) if self.table_sites else set()
        return sorted(marked | listed)

    def _folders(self, claim: Claim) -> str:
        """Those above the person's, less the ones named after a session, run or task."""
        folders = self._before_person(claim).split("/")[:-1]
        return "/".join(folder for folder in folders if not occasions_in(folder))

    def _before_person(self, claim: Claim) -> str:
        address = self.addresses.of_file(claim.recording.path)
        if part := next(filter(subject_in, address.split("/")), None):
            subject = subject_in(part)
            return address[: address.index(part) + (subject.start if subject else 0)]
        candidates = self.addresses.names.candidates(address)
        return address[: candidates[0].start] if candidates else ""

    def _find_dataset(self, folder: Path) -> Path:
        """The nearest folder with a dataset_description.json, or else the cohort's."""
        is_top = folder == self.addresses.root or folder == folder.parent
        if is_top or (folder / "dataset_description.json").exists():
            return folder
        return self._dataset_of(folder.parent)

    def _agreement(self, first: Claim, second: Claim) -> list[bool | None]:
        """In sex and in age. None if unknown, or if time has passed between the scans."""
        is_one_visit = self._visit(first) == self._visit(second)
        same_age = _same_age(self.roles, first.info, second.info) if is_one_visit else None
        return [_same_sex(self.roles, first.info, second.info), same_age]


def _same_sex(roles: Roles, first: Row, second: Row) -> bool | None:
    """None if unknown. M and male are the same."""
    sexes = [roles.value(row, "sex") or "" for row in (first, second)]
    if not all(sexes) or sexes[0][0].isdigit() != sexes[1][0].isdigit():
        return None
    return sexes[0][0].casefold() == sexes[1][0].casefold()


def _same_age(roles: Roles, first: Row, second: Row) -> bool | None:
    """None if unknown."""
    one, other = (exact_number(roles.value(row, "age") or "") for row in (first, second))
    if one is None or other is None:
        return None
    return abs(one - other) <= max(1, SAME_AGE * float(max(one, other)))


def _is_bids_series(path: Path) -> bool:
    """Maps of one session and task may lie in a folder for each contrast; series do not."""
    is_series = "_timeseries." in path.name or "_bold." in path.name
    return is_series and path.parent.name == "func"
