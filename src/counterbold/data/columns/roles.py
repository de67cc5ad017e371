"""What part a column plays: site, scanner, family, motion, age, sex or visit.

Its name or its values suggest a role, and its values must not contradict it. A role that the user
gives is taken as it is.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from counterbold.data.columns.spellings import exact_number, group_key
from counterbold.errors import InputError, format_names, require_choice

Row = Mapping[str, str]  # cells without a value are empty or absent
GivenRoles = Mapping[str, str | Sequence[str] | None]  # each role's columns; None if it has none

_ID = r"(_?(ids?|name|code|number|num|no|nr|label|key))*"
_SITE = r"(site|cent(er|re)|institut(e|ion)|hospital|clinic)"
_OF_THE_STUDY = r"(acq(uisition)?|study|scan(ning)?|imaging|f?mri?|data(_?collection)?|recruit\w*)"
_NOT_A_PLACE = (
    r"lesion|tumou?r|stroke|injur|inject|stim|tms|pain|onset|seizure|body|birth|(^|_)(to|on)_"
)
_MOTION = r"(fd|framewise_?displacement|(head_?)?motion|(movement_?)?rel(ative)?_?rms)"
_AVERAGE = r"(mean|avg|average|median)"
_MOVES = rf"({_MOTION}|movement|displacement|rms)"
_OF_MOTION = (
    rf"({_AVERAGE}|rel(ative)?|abs(olute)?|head|func|rest|(rs_?)?f?mri|bold|qc|power|jenkinson|mm"
    r"|run|ses|\d)"
)

# Each matches a whole name, in lower case and with underscores between its words.
NAMES = {
    "site": rf"(?!.*({_NOT_A_PLACE}))(\w+_|{_OF_THE_STUDY})?{_SITE}s?{_ID}(_l)?"
    rf"|{_OF_THE_STUDY}_?(location|facility)|site_of_{_OF_THE_STUDY}",
    "scanner": rf"(\w+_|mri?)?(scanner(_?(model|type|make|serial))?|manufacturer(s?_?model)?"
    rf"|vendor|device_?serial){_ID}",
    "family": r"(\w+_)?(fam(ily)?|household|pedigree|sibship|kindred|twin_?(pair|set)"
    rf"|sib(ling)?_?(pair|group)){_ID}|(mother|father|pair|twin|sib(ling)?)_?id|fid"
    r"|family_?group",
    "motion": rf"({_OF_MOTION}_?)*m?{_MOVES}(_?({_OF_MOTION}|{_MOVES}))*",
    "age": r"((interview|scan|mri|subject|participant)_?)?age"
    r"(_?(at_?)?(scan|mri|visit))?(_?(in_?)?(years|yrs?|y|months|mos?|weeks|days))?",
    "sex": r"((biological|subject|participant|demo)_?)?(sex|gender)(_?at_?birth)?|(is_?)?(fe)?male",
    "visit": r"(ses|sess|session|visit|wave|time_?point|tp|occasion)"
    rf"{_ID}|(redcap_?)?event_?name|viscode2?",
}
# Each matches every value of a column that has the role whatever it is called.
VALUES = {
    "site": r"(site|cent(er|re)) ?(\d+|[a-z])|site \w+",
    "scanner": r"(siemens|philips|ge|prisma|trio|skyra|verio|achieva|ingenia)\b.*",
    "family": r"fam(ily)? ?\d+",
    "sex": r"m|f|male|female",
    "visit": r"ses \w+|(session|visit|wave|timepoint) ?\d+",
}
ROLES = tuple(NAMES)
HELD_BY_ONE_COLUMN = ("age", "sex")  # a second may be in other units, or coded otherwise
FLAGS = frozenset({"yes", "no", "y", "n", "true", "false"})
LARGE_FAMILY = 10  # people


@dataclass(frozen=True)
class Roles:
    """A column with the role None has been judged to play no part."""

    by_column: Mapping[str, str | None] = field(default_factory=dict)
    label: str | None = None  # the column that the labels are from; "" if none, None if unjudged

    @classmethod
    def of(
        cls,
        rows: Sequence[Row],
        people: Sequence[str],
        labels: Sequence[str | None] = (),
        given: GivenRoles | None = None,
    ) -> "Roles":
        """Of all the rows' columns. A role in `given` has the columns named there and no others."""
        given = given or {}
        role_of = role_by_column(given)
        spelling = {name.lower(): name for row in rows for name in row}
        if unknown := [name for name in role_of if name not in spelling]:
            raise InputError(
                f"--roles (roles=) names {format_names(map(repr, unknown))}, but no scan has a "
                "value in such a column. The columns are: "
                f"{format_names(spelling.values(), 30) or 'none'}."
            )
        by_column: dict[str, str | None] = {spelling[name]: role for name, role in role_of.items()}
        recognised = cls(by_column).extended(rows, people, labels)
        for name, role in recognised.by_column.items():
            by_column.setdefault(name, None if role in given else role)
        return cls(by_column, recognised.label)

    def extended(
        self, rows: Sequence[Row], people: Sequence[str], labels: Sequence[str | None] = ()
    ) -> "Roles":
        """With the columns of these rows that have not been judged yet, each role's best first."""
        names = dict.fromkeys(name for row in rows for name in row)
        cells = {
            name: [row.get(name, "") for row in rows]
            for name in names
            if name not in self.by_column
        }
        roles = {name: _role_of(name, cells[name], people, labels) for name in cells}

        places = {name: place for place, name in enumerate(roles)}

        def preference(name: str) -> tuple[bool, bool, int, int]:
            """Named after the role, then fullest, then first. A table's motion comes last."""
            role, words = roles[name] or "", _words(name)
            order = places[name] if role == "motion" else -places[name]
            return words == role, role in words, sum(map(bool, cells[name])), order

        by_column = dict(self.by_column)
        for name in sorted(roles, key=preference, reverse=True):
            is_taken = roles[name] in HELD_BY_ONE_COLUMN and roles[name] in by_column.values()
            by_column[name] = None if is_taken else roles[name]
        if self.label is None and labels:
            return Roles(by_column, _label_column(rows, labels, by_column))
        return Roles(by_column, self.label)

    def columns(self, *roles: str) -> list[str]:
        return [name for role in roles for name, its in self.by_column.items() if its == role]

    def value(self, row: Row, role: str) -> str | None:
        """From the best column that has one."""
        return next(filter(None, map(row.get, self.columns(role))), None)

    @property
    def site_column(self) -> str | None:
        """The scanner stands in where no column is the site."""
        return next(iter(self.columns("site", "scanner")), None)

    def describe(self, spelling: Mapping[str, str]) -> str:
        """Such as "site: SITE_ID; age: AGE_AT_SCAN", for the columns that `spelling` has."""
        columns = {
            role: [spelling[name] for name in self.columns(role) if name in spelling]
            for role in ROLES
        }
        return "; ".join(f"{role}: {', '.join(names)}" for role, names in columns.items() if names)


def role_by_column(given: GivenRoles | None) -> dict[str, str]:
    """By the columns' names in lower case."""
    role_of: dict[str, str] = {}
    for role, columns in (given or {}).items():
        require_choice("role", role, ROLES)
        for name in [columns] if isinstance(columns, str) else columns or ():
            if (earlier := role_of.setdefault(str(name).lower(), role)) != role:
                raise InputError(f"The column {name!r} cannot be both {earlier} and {role}.")
    return role_of


def role_by_name(name: str) -> str | None:
    words = _words(name)
    return next((role for role in ROLES if re.fullmatch(NAMES[role], words)), None)


def holds_labels(column: str, rows: Sequence[Row], labels: Sequence[str | None]) -> bool:
    """For every scan that has a label; numbers up to their rounding."""

    def is_same(cell: str, label: str) -> bool:
        first, second = exact_number(cell), exact_number(label)
        if first is None or second is None:
            return group_key(cell) == group_key(label)
        return math.isclose(first, second, rel_tol=1e-3)

    pairs = zip(rows, labels, strict=True)
    return any(labels) and all(is_same(row.get(column, ""), label) for row, label in pairs if label)


def _label_column(
    rows: Sequence[Row], labels: Sequence[str | None], roles: Mapping[str, str | None]
) -> str:
    """Two numbers, such as 1 and 2, may as well code a site that is confounded with the class."""
    classes = set(filter(None, labels))
    if len(classes) <= 2 and None not in map(exact_number, classes):
        return ""
    without_a_role_first = sorted(roles, key=lambda name: roles[name] is not None)
    return next((name for name in without_a_role_first if holds_labels(name, rows, labels)), "")


def _words(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def _role_of(
    name: str, cells: Sequence[str], people: Sequence[str], labels: Sequence[str | None]
) -> str | None:
    role = role_by_name(name) or _role_by_values(set(filter(None, cells)))
    if role is None or not any(cells):
        return None
    holders = defaultdict(set)
    for cell, person in zip(cells, people, strict=True):
        if cell:
            holders[group_key(cell)].add(person)
    if role in ("site", "scanner"):
        return role if _are_places(holders) else None
    if role == "family":
        is_label = list(cells) == list(labels)
        return role if not is_label and _are_families(holders, len(set(people))) else None
    if role in ("motion", "age"):
        return role if _are_measurements(holders) else None
    return role


def _role_by_values(cells: set[str]) -> str | None:
    for role, pattern in VALUES.items():
        if len(cells) > 1 and all(re.fullmatch(pattern, group_key(cell)) for cell in cells):
            return role
    return None


def _are_places(holders: Mapping[str, set[str]]) -> bool:
    """Not a measurement, nor a number that each person has to themselves."""
    is_personal = len(holders) > 10 and all(len(people) == 1 for people in holders.values())
    is_measurement = len(holders) > 10 and _has_fractions(holders)
    return not (is_personal or is_measurement)


def _are_families(holders: Mapping[str, set[str]], n_people: int) -> bool:
    """Not a flag or a few categories, such as of family history, nor a condition of a task."""
    sizes = [len(people) for people in holders.values()]
    families_each = Counter(person for people in holders.values() for person in people)
    is_constant = sizes == [n_people]
    is_category = len(sizes) < 4 and sum(sizes) > LARGE_FAMILY * len(sizes)
    is_condition = 2 * sum(count > 1 for count in families_each.values()) > len(families_each)
    return not (is_constant or is_category or is_condition or holders.keys() <= FLAGS)


def _are_measurements(values: Iterable[str]) -> bool:
    """Mostly numbers, and not only 0 and 1."""
    numbers = [exact_number(value) for value in values]
    return 2 * numbers.count(None) <= len(numbers) and not set(numbers) <= {0, 1, None}


def _has_fractions(values: Iterable[str]) -> bool:
    return any(number != int(number) for number in filter(None, map(exact_number, values)))
