"""One identifier at several sites: one person who travelled, or people numbered site by site."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from counterbold.data.roles import Roles
from counterbold.data.spellings import exact_number, group_key
from counterbold.errors import InputError, some
from counterbold.io.addresses import Addresses
from counterbold.io.bids import entities
from counterbold.io.identifiers import occasions_in, value_key
from counterbold.io.naming import subject_in
from counterbold.io.participants import Participants
from counterbold.io.recording import Recording
from counterbold.io.sites import MARKED_SITE, SitesInNames, site_key

SAME_AGE = 0.1  # the share by which one person's age may differ between sites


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
            f"{some(sorted(shared))}: read as another person at each site, since rows with one "
            "identifier differ in label, sex or age."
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
        labels = {first.label, second.label} - {None}
        label_is_site = first.label == self._site(first)
        if len(labels) > 1 and not label_is_site:
            return True
        return self._same_sex(first, second) is False or self._same_age(first, second) is False

    def confirm(self, first: Claim, second: Claim) -> bool:
        """Whether the table says that they are one person's: by their files, or by two rows."""
        if self.listed and all(self.listed.rows(c.recording.path) for c in (first, second)):
            return True
        has_two_rows = self.rows_differ_in_site(first, second)
        return bool(
            has_two_rows and self._same_sex(first, second) and self._same_age(first, second)
        )

    def notes_on_folders(self, pairs: Sequence[Pair]) -> list[str]:
        folders = set()
        for first, second in pairs:
            if self._folders(first) != self._folders(second):
                folders |= {self._folders(first), self._folders(second)}
        if not folders:
            return []
        names = some(sorted(f"{folder or '.'}/" for folder in folders))
        return [f"An identifier that recurs in {names} is read as one person."]

    def _site(self, claim: Claim) -> str:
        return self.roles.value(claim.info, "site") or ""

    def _visit(self, claim: Claim) -> str:
        column = self.people.rows.columns.get("ses", "") if self.people else ""
        named = self.addresses.facts(claim.recording).get("ses")
        return value_key(named or claim.info.get(column.lower(), ""))

    def _named_sites(self, claim: Claim) -> list[str]:
        """A session that is named after a site is BIDS's way to write a travelling subject."""
        address = self.addresses.of(claim.recording)
        if session := entities(address).get("ses"):
            address = address.replace(f"ses-{session}", "")
        marked = {site_key(match[0]) for match in MARKED_SITE.finditer(address)}
        listed = self.table_sites.mentioned_in(address) if self.table_sites else set()
        return sorted(marked | listed)

    def _folders(self, claim: Claim) -> str:
        """Those above the person's, less the ones named after a session, run or task."""
        address = self.addresses.of_file(claim.recording.path)
        candidates = self.addresses.names.candidates(address)
        subject = next(filter(subject_in, address.split("/")), None)
        if subject:
            above = address[: address.index(subject)]
        else:
            above = address[: candidates[0].start] if candidates else ""
        return "/".join(folder for folder in above.split("/")[:-1] if not occasions_in(folder))

    def _find_dataset(self, folder: Path) -> Path:
        """The nearest folder with a dataset_description.json, or else the cohort's."""
        is_top = folder == self.addresses.root or folder == folder.parent
        if is_top or (folder / "dataset_description.json").exists():
            return folder
        return self._dataset_of(folder.parent)

    def _same_sex(self, first: Claim, second: Claim) -> bool | None:
        """None if unknown. M and male are the same."""
        sexes = [self.roles.value(claim.info, "sex") or "" for claim in (first, second)]
        if not all(sexes) or sexes[0][0].isdigit() != sexes[1][0].isdigit():
            return None
        return sexes[0][0].casefold() == sexes[1][0].casefold()

    def _same_age(self, first: Claim, second: Claim) -> bool | None:
        """None if unknown, or if time has passed between the scans."""
        one, other = (exact_number(self.roles.value(c.info, "age") or "") for c in (first, second))
        if one is None or other is None or self._visit(first) != self._visit(second):
            return None
        return abs(one - other) <= max(1, SAME_AGE * float(max(one, other)))


def _is_bids_series(path: Path) -> bool:
    """Maps of one session and task may lie in a folder for each contrast; series do not."""
    is_series = "_timeseries." in path.name or "_bold." in path.name
    return is_series and path.parent.name == "func"
