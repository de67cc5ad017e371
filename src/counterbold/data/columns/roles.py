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
NAME_PATTERNS = {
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
VALUE_PATTERNS = {
    "site": r"(site|cent(er|re)) ?(\d+|[a-z])|site \w+",
    "scanner": r"(siemens|philips|ge|prisma|trio|skyra|verio|achieva|ingenia)\b.*",
    "family": r"fam(ily)? ?\d+",
    "sex": r"m|f|male|female",
    "visit": r"ses \w+|(session|visit|wave|timepoint) ?\d+",
}
ROLES = tuple(NAME_PATTERNS)
SINGLE_COLUMN_ROLES = ("age", "sex")  # a second may be in other units, or coded otherwise
FLAGS = frozenset({"yes", "no", "y", "n", "true", "false"})
LARGE_FAMILY = 10  # people
MANY_SITES = 10  # a column with more values may be a measurement or an identifier instead


@dataclass(frozen=True)
class Roles:
    """The role of each column of a participants table.

    Attributes:
        by_column: Each role's best column comes first. A column with None was examined, and plays
            no part.
        label: The column that the labels are from. It is "" if there is none, and None until the
            labels are known.
    """

    by_column: Mapping[str, str | None] = field(default_factory=dict)
    label: str | None = None

    @classmethod
    def of(
        cls,
        rows: Sequence[Row],
        people: Sequence[str],
        labels: Sequence[str | None] = (),
        given: GivenRoles | None = None,
    ) -> "Roles":
        """Assign a role to every column, from each scan's row, person and label.

        A role in `given` has the columns that the user names there, and no others.
        """
        user_roles = given or {}
        role_of = role_by_column(user_roles)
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
            by_column.setdefault(name, None if role in user_roles else role)
        return cls(by_column, recognised.label)

    def extended(
        self, rows: Sequence[Row], people: Sequence[str], labels: Sequence[str | None] = ()
    ) -> "Roles":
        """Return these roles, with those of the rows' columns that have not been examined yet."""
        names = dict.fromkeys(name for row in rows for name in row)
        new_columns = {
            name: [row.get(name, "") for row in rows]
            for name in names
            if name not in self.by_column
        }
        roles = {
            name: _infer_role(name, cells, people, labels) for name, cells in new_columns.items()
        }
        positions = {name: position for position, name in enumerate(new_columns)}

        def preference(name: str) -> tuple[bool, bool, int, int]:
            """Prefer a column named after its role, then the fullest, then the first."""
            role = roles[name] or ""
            words = _snake_case(name)
            n_filled = sum(map(bool, new_columns[name]))
            # For motion the last wins: the user's table comes after what a pipeline measured.
            order = positions[name] if role == "motion" else -positions[name]
            return words == role, role in words, n_filled, order

        by_column = dict(self.by_column)
        for name in sorted(roles, key=preference, reverse=True):
            is_taken = roles[name] in SINGLE_COLUMN_ROLES and roles[name] in by_column.values()
            by_column[name] = None if is_taken else roles[name]
        if self.label is None and labels:
            return Roles(by_column, _label_column(rows, labels, by_column))
        return Roles(by_column, self.label)

    def columns(self, *roles: str) -> list[str]:
        """List the columns that have these roles, role by role and the best first."""
        return [name for role in roles for name in self.by_column if self.by_column[name] == role]

    def value(self, row: Row, role: str) -> str | None:
        """Return a row's value for a role, from the best column that has one."""
        return next(filter(None, map(row.get, self.columns(role))), None)

    @property
    def site_column(self) -> str | None:
        """The best column for the site. The scanner's stands in if there is none."""
        return next(iter(self.columns("site", "scanner")), None)

    def describe(self, spelling: Mapping[str, str]) -> str:
        """Word the roles for a note, such as "site: SITE_ID; age: AGE_AT_SCAN".

        `spelling` maps the columns that are to be mentioned to their names as the user wrote them.
        """
        columns = {
            role: [spelling[name] for name in self.columns(role) if name in spelling]
            for role in ROLES
        }
        return "; ".join(f"{role}: {', '.join(names)}" for role, names in columns.items() if names)


def role_by_column(user_roles: GivenRoles | None) -> dict[str, str]:
    """Check the roles that a user gives, and map each column's lower-case name to its role."""
    role_of: dict[str, str] = {}
    for role, columns in (user_roles or {}).items():
        require_choice("role", role, ROLES)
        if isinstance(columns, str):
            columns = [columns]
        for name in columns or ():
            first_role = role_of.setdefault(str(name).lower(), role)
            if first_role != role:
                raise InputError(f"The column {name!r} cannot be both {first_role} and {role}.")
    return role_of


def role_by_name(name: str) -> str | None:
    """Return the role that a column's name suggests, such as "site" for SITE_ID."""
    words = _snake_case(name)
    return next((role for role in ROLES if re.fullmatch(NAME_PATTERNS[role], words)), None)


def holds_labels(column: str, rows: Sequence[Row], labels: Sequence[str | None]) -> bool:
    """Whether a column gives the label of every labelled scan, up to spelling and rounding."""
    pairs = zip(rows, labels, strict=True)
    matches = (_is_same_value(row.get(column, ""), label) for row, label in pairs if label)
    return any(labels) and all(matches)


def _is_same_value(first: str, second: str) -> bool:
    first_number, second_number = exact_number(first), exact_number(second)
    if first_number is None or second_number is None:
        return group_key(first) == group_key(second)
    return math.isclose(first_number, second_number, rel_tol=1e-3)


def _label_column(
    rows: Sequence[Row], labels: Sequence[str | None], roles: Mapping[str, str | None]
) -> str:
    classes = set(filter(None, labels))
    # Two numbers, such as 1 and 2, may as well code a site that is confounded with the class.
    if len(classes) <= 2 and None not in map(exact_number, classes):
        return ""
    without_a_role_first = sorted(roles, key=lambda name: roles[name] is not None)
    return next((name for name in without_a_role_first if holds_labels(name, rows, labels)), "")


def _snake_case(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def _infer_role(
    name: str, cells: Sequence[str], people: Sequence[str], labels: Sequence[str | None]
) -> str | None:
    """Return the role that a column's name or values suggest, unless its values contradict it."""
    role = role_by_name(name) or _role_by_values(set(filter(None, cells)))
    if role is None or not any(cells):
        return None
    people_by_value = defaultdict(set)
    for cell, person in zip(cells, people, strict=True):
        if cell:
            people_by_value[group_key(cell)].add(person)
    if role in ("site", "scanner"):
        values_fit = _may_be_sites(people_by_value)
    elif role == "family":
        is_label = list(cells) == list(labels)
        values_fit = not is_label and _may_be_families(people_by_value, len(set(people)))
    elif role in ("motion", "age"):
        values_fit = _may_be_measurements(people_by_value)
    else:
        values_fit = True
    return role if values_fit else None


def _role_by_values(cells: set[str]) -> str | None:
    if len(cells) < 2:
        return None
    for role, pattern in VALUE_PATTERNS.items():
        if all(re.fullmatch(pattern, group_key(cell)) for cell in cells):
            return role
    return None


def _may_be_sites(people_by_value: Mapping[str, set[str]]) -> bool:
    """Rule out a measurement, and a number that each person has to themselves."""
    if len(people_by_value) <= MANY_SITES:
        return True
    is_identifier = all(len(people) == 1 for people in people_by_value.values())
    numbers = filter(None, map(exact_number, people_by_value))
    has_fractions = any(number != int(number) for number in numbers)
    return not (is_identifier or has_fractions)


def _may_be_families(people_by_value: Mapping[str, set[str]], n_people: int) -> bool:
    """Rule out a flag or a few categories, such as of family history, and a task's conditions."""
    sizes = [len(people) for people in people_by_value.values()]
    values_per_person = Counter(person for people in people_by_value.values() for person in people)
    n_with_several = sum(count > 1 for count in values_per_person.values())
    is_constant = sizes == [n_people]
    is_flag = people_by_value.keys() <= FLAGS
    is_category = len(sizes) < 4 and sum(sizes) > LARGE_FAMILY * len(sizes)
    is_condition = n_with_several > len(values_per_person) / 2
    return not (is_constant or is_flag or is_category or is_condition)


def _may_be_measurements(values: Iterable[str]) -> bool:
    numbers = [exact_number(value) for value in values]
    are_mostly_numbers = numbers.count(None) <= len(numbers) / 2
    is_binary = set(numbers) <= {0, 1, None}
    return are_mostly_numbers and not is_binary
