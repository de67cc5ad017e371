"""What `adjust` names, and its value in each scan."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from counterbold.data.cohort import Cohort
from counterbold.data.columns.roles import ROLES, Roles, holds_labels
from counterbold.data.columns.spellings import group_key
from counterbold.data.scan import Scan
from counterbold.errors import InputError, format_names, split_names
from counterbold.io.tables import text

Adjust = tuple[str, ...] | None  # None: every nuisance that is known
MEASURED = ("length", "censoring", "coverage")  # in the scans themselves
DEFAULTS = ("site", "motion", *MEASURED)
NONE, DEFAULT = "none", "default"


def number(cell: str | None) -> float:
    """NaN for text."""
    value = text.number(cell or "")
    return math.nan if value is None else value


def as_adjust(given: str | Iterable[str] | None) -> Adjust:
    """In one spelling and order, to be part of a key."""
    if given is None:
        return None
    if not isinstance(given, Iterable):
        raise InputError(f'adjust takes names, such as ["site", "age"], or []; not {given!r}.')
    names = split_names(given if isinstance(given, str) else list(map(str, given)))
    ordered = tuple(sorted({name.lower() for name in names})) or (NONE,)
    return None if ordered == (DEFAULT,) else ordered


def measured(scan: Scan) -> dict[str, float]:
    acquired = scan.frames + scan.removed_frames
    return {
        "censoring": (scan.censored.sum() + scan.removed_frames) / (acquired or 1),
        "length": scan.frames,
        "coverage": 1 - scan.missing.mean(),
    }


@dataclass(frozen=True)
class Nuisances:
    places: tuple[str, ...]  # the columns that are a site or a scanner
    others: tuple[str, ...]  # "motion", some of `MEASURED`, and columns
    roles: Roles
    label: str | None = None  # the label's column, if that would have been a nuisance

    @classmethod
    def of(cls, cohort: Cohort, adjust: Adjust = None) -> "Nuisances":
        """Names such as age are added to the defaults. Any default, or "none", replaces them."""
        roles = cohort.roles
        all_places = roles.columns("site", "scanner")
        names = [part for name in adjust or () for part in _meanings(name, cohort)]
        choices = {NONE, *DEFAULTS, *all_places, *roles.columns("motion")} & set(names)
        if DEFAULT in names or not choices:
            names = [*all_places, "motion", *MEASURED, *names]
        names = [name for name in dict.fromkeys(names) if name not in (NONE, DEFAULT)]
        kept = [name for name in names if not _is_label(name, cohort)]
        label = roles.label if kept != names else None
        if label in all_places:  # nor can the label be had back under another name
            kept = [n for n in kept if n not in all_places or not _fixes_label(n, cohort)]
        places = tuple(name for name in all_places if name in kept)
        return cls(places, tuple(name for name in kept if name not in places), roles, label)

    def place_of(self, scan: Scan) -> tuple[str, ...]:
        return tuple(group_key(scan.info.get(column, "")) for column in self.places)

    def table(self, scans: Sequence[Scan]) -> pd.DataFrame:
        """A row per scan, and a column of numbers or categories for each nuisance that varies."""
        table = pd.DataFrame(map(measured, scans)).filter(self.others)
        for name in self.others:
            if name == "motion":
                table[name] = [number(self.roles.value(scan.info, name)) for scan in scans]
            elif name not in MEASURED:
                table[name] = _numbers_or_categories([scan.info.get(name, "") for scan in scans])
        if self.places:
            table["site"] = pd.Categorical(_known_places(list(map(self.place_of, scans))))
        return table.loc[:, table.nunique(dropna=False) > 1]


def _meanings(name: str, cohort: Cohort) -> list[str]:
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
    )


def _is_label(name: str, cohort: Cohort) -> bool:
    """Any measure of motion counts as the label if another is."""
    roles, motion = cohort.roles, ["motion", *cohort.roles.columns("motion")]
    if not roles.label or roles.label not in (motion if name in motion else [name]):
        return False
    return holds_labels(roles.label, [scan.info for scan in cohort], cohort.labels)


def _fixes_label(column: str, cohort: Cohort) -> bool:
    pairs = {(group_key(s.info[column]), s.label) for s in cohort if s.info.get(column) and s.label}
    return len(pairs) == len(dict(pairs))


def _numbers_or_categories(cells: list[str]) -> np.ndarray | pd.Categorical:
    numbers = np.array([number(cell) for cell in cells])
    if 2 * np.isfinite(numbers).sum() > sum(map(bool, cells)):
        return np.where(np.isfinite(numbers), numbers, np.nan)
    return pd.Categorical([group_key(cell) or None for cell in cells])


def _known_places(places: list[tuple[str, ...]]) -> list[str | None]:
    """A blank cell leaves the place unknown if it might stand for what others' rows hold."""

    def is_within(place: tuple[str, ...], fuller: tuple[str, ...]) -> bool:
        cells = zip(place, fuller, strict=True)
        return place != fuller and all(cell in ("", other) for cell, other in cells)

    distinct = set(places)
    partial = [place for place in distinct if not all(place)]
    unknown = {place for place in partial if any(is_within(place, other) for other in distinct)}
    return [None if place in unknown else "/".join(place) for place in places]
