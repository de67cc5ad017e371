"""The nuisance variables that `adjust` names, and their values in each scan."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.data.columns.roles import ROLES, Roles, holds_labels
from counterbold.data.columns.spellings import group_key
from counterbold.data.scan import Scan
from counterbold.errors import InputError, did_you_mean, format_names, split_names
from counterbold.io.tables import text

Adjust = tuple[str, ...] | None  # None: every nuisance that is known
MEASURED = ("length", "censoring", "coverage")  # in the scans themselves
DEFAULTS = ("site", "motion", *MEASURED)
NONE, DEFAULT = "none", "default"
PLAIN_NAMES = {
    "motion": "head motion",
    "length": "scan length",
    "censoring": "frame censoring",
    "coverage": "brain coverage",
}


def plain_name(covariate: str) -> str:
    """Name a covariate for a reader. A column of the user's keeps its name."""
    return PLAIN_NAMES.get(covariate, covariate)


def number(cell: str | None) -> float:
    """Read a table's cell or a label as a number. Text and blanks give NaN."""
    value = text.number(cell or "")
    return math.nan if value is None else value


def as_adjust(adjust: str | Iterable[str] | None) -> Adjust:
    """Bring a user's `adjust` into one spelling and order, so that it can be part of a key."""
    if adjust is None:
        return None
    if not isinstance(adjust, Iterable):
        raise InputError(f'adjust takes names, such as ["site", "age"], or []; not {adjust!r}.')
    names = split_names(adjust if isinstance(adjust, str) else list(map(str, adjust)))
    ordered = tuple(sorted({name.lower() for name in names}))
    if ordered == (DEFAULT,):
        return None
    return ordered or (NONE,)


def scan_nuisances(scan: Scan) -> dict[str, float]:
    """Compute the nuisances that a scan itself shows: its censoring, length and coverage."""
    coverage = {"coverage": 1 - scan.missing.mean()}
    if not scan.kind.has_time:
        return coverage
    acquired = scan.frames + scan.removed_frames
    return {
        "censoring": (scan.censored.sum() + scan.removed_frames) / (acquired or 1),
        "length": scan.frames,
        **coverage,
    }


@dataclass(frozen=True)
class Nuisances:
    """The variables that a test allows for."""

    places: tuple[str, ...]  # the columns that are a site or a scanner
    others: tuple[str, ...]  # "motion", some of `MEASURED`, and columns
    roles: Roles
    label: str | None = None  # the label's column, if that would have been a nuisance

    @classmethod
    def of(cls, cohort: Cohort, adjust: Adjust = None) -> "Nuisances":
        """Find the nuisances that `adjust` means in this cohort.

        A name such as "age" is added to the defaults. Naming a default, or "none", replaces them.
        """
        roles = cohort.roles
        all_places = roles.columns("site", "scanner")
        names = [part for name in adjust or () for part in _resolve_name(name, cohort)]
        chooses_defaults = {NONE, *DEFAULTS, *all_places, *roles.columns("motion")} & set(names)
        if DEFAULT in names or not chooses_defaults:
            names = [*all_places, "motion", *MEASURED, *names]
        names = [name for name in dict.fromkeys(names) if name not in (NONE, DEFAULT)]

        nuisances = [name for name in names if not _is_label(name, cohort)]
        label = roles.label if nuisances != names else None
        if label in all_places:
            # If the label is the site, a scanner that gives it away is no nuisance either.
            aliases = [name for name in all_places if _determines_label(name, cohort)]
            nuisances = [name for name in nuisances if name not in aliases]
        places = tuple(name for name in all_places if name in nuisances)
        others = tuple(name for name in nuisances if name not in places)
        return cls(places, others, roles, label)

    def place_of(self, scan: Scan) -> tuple[str, ...]:
        """Look up the scan's value in each column that is a site or a scanner."""
        return tuple(group_key(scan.info.get(column, "")) for column in self.places)

    def table(self, scans: Sequence[Scan]) -> pd.DataFrame:
        """Tabulate the nuisances that vary, as numbers or categories, with a row for each scan."""
        table = pd.DataFrame(map(scan_nuisances, scans)).filter(self.others)
        for name in self.others:
            if name == "motion":
                table[name] = [number(self.roles.value(scan.info, name)) for scan in scans]
            elif name not in MEASURED:
                table[name] = _numbers_or_categories([scan.info.get(name, "") for scan in scans])
        if self.places:
            table["site"] = pd.Categorical(_place_names(list(map(self.place_of, scans))))
        return table.loc[:, table.nunique(dropna=False) > 1]


def _resolve_name(name: str, cohort: Cohort) -> list[str]:
    """What one name in `adjust` stands for."""
    roles = cohort.roles
    if name in (NONE, DEFAULT, *MEASURED):
        return [name]
    if name == "site" and roles.site_column:
        return roles.columns("site", "scanner")
    if name == "motion" and roles.columns("motion"):
        return [name]
    if name in roles.by_column:
        return [name]
    if name in ROLES and roles.columns(name):
        return roles.columns(name)[:1]
    raise InputError(
        f"Cannot adjust for {name!r}: no column has that name or role (--roles, roles=). "
        f"Choose from {format_names([*MEASURED, *roles.by_column], 30)}."
        + did_you_mean(name, [*MEASURED, *roles.by_column])
    )


def _is_label(name: str, cohort: Cohort) -> bool:
    """Any measure of motion counts as the label if another is."""
    roles = cohort.roles
    motion_names = ["motion", *roles.columns("motion")]
    synonyms = motion_names if name in motion_names else [name]
    if not roles.label or roles.label not in synonyms:
        return False
    return holds_labels(roles.label, [scan.info for scan in cohort], cohort.labels)


def _determines_label(column: str, cohort: Cohort) -> bool:
    scans = [scan for scan in cohort if scan.info.get(column) and scan.label]
    pairs = {(group_key(scan.info[column]), scan.label) for scan in scans}
    return len(pairs) == len(dict(pairs))


def _numbers_or_categories(cells: list[str]) -> np.ndarray | pd.Categorical:
    numbers = np.array([number(cell) for cell in cells])
    filled_cells = [cell for cell in cells if cell]
    if np.isfinite(numbers).sum() > len(filled_cells) / 2:
        return np.where(np.isfinite(numbers), numbers, np.nan)
    return pd.Categorical([group_key(cell) or None for cell in cells])


def _place_names(places: list[tuple[str, ...]]) -> list[str | None]:
    """Name each scan's place. It is None if a blank cell might stand for what other rows hold."""

    def is_within(place: tuple[str, ...], fuller: tuple[str, ...]) -> bool:
        cells = zip(place, fuller, strict=True)
        return place != fuller and all(cell in ("", other) for cell, other in cells)

    distinct = set(places)
    incomplete = [place for place in distinct if not all(place)]
    unknown = {place for place in incomplete if any(is_within(place, other) for other in distinct)}
    return [None if place in unknown else "/".join(place) for place in places]
