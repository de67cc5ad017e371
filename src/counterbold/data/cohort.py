"""Scans that share their regions."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from counterbold.data.arrays import list_arrays, shared_column_names
from counterbold.data.brain.anatomy import Anatomy
from counterbold.data.brain.atlas import Atlas
from counterbold.data.columns.cleaning import (
    as_cells,
    clean_columns,
    clean_labels,
    label_cells,
    role_notes,
)
from counterbold.data.columns.roles import GivenRoles, Roles
from counterbold.data.columns.spellings import commonest_spellings, group_key
from counterbold.data.fingerprinting import apparent_people
from counterbold.data.kinds import KINDS, Kind
from counterbold.data.scan import Scan
from counterbold.data.splits import are_continuous, held_out_groups, join_linked
from counterbold.data.task import Event
from counterbold.errors import InputError, counted, format_names, format_shape, require_choice
from counterbold.overview import WithOverview
from counterbold.runtime.progress import say
from counterbold.store import fingerprint

if TYPE_CHECKING:
    import pandas as pd
    from nibabel.cifti2 import BrainModelAxis

    from counterbold.data.brain.projection import Projection


@dataclass(frozen=True)
class Exclusion:
    """A file that was left out of a cohort."""

    file: str
    reason: str


@dataclass(frozen=True)
class Simulation:
    """The mark of a cohort whose labels and effect were made up, which its report shows."""

    planted: tuple[str, ...]  # the names of the regions with an effect
    has_real_scans: bool = False  # whether the effect was planted in real scans


@dataclass(frozen=True, eq=False, repr=False)
class Cohort(WithOverview, Sequence[Scan]):
    """A sequence of scans with the same regions. Get one from `load` or `from_arrays`."""

    scans: tuple[Scan, ...]
    regions: tuple[str, ...]  # for dense maps and images, their elements' numbers
    standardized: bool = True
    kind: str = "series"
    atlas: Atlas | None = None  # its regions are the cohort's, in the same order
    space: "BrainModelAxis | None" = None  # the voxel or vertex of each element of dense data
    excluded: tuple[Exclusion, ...] = ()
    notes: tuple[str, ...] = ()  # what a reader assumed or noticed
    projection: "Projection | None" = None  # by which its maps were drawn as images
    validation: frozenset[str] = frozenset()  # the scans to validate on, if a protocol names them
    settled_roles: Roles = field(default_factory=Roles)  # these overrule what `roles` would find
    simulation: Simulation | None = None
    is_scaled_by_run: bool = False  # blocks or maps of z-scored runs

    @classmethod
    def from_arrays(
        cls,
        arrays: Iterable[ArrayLike],
        labels: Iterable[object] | None = None,
        participants: Iterable[object] | None = None,
        *,
        kind: str = "series",
        measure: str | None = None,
        regions: Iterable[object] | None = None,
        standardize: bool = True,
        info: Mapping[str, Iterable[object]] | None = None,
        roles: GivenRoles | None = None,
        tr: float | None = None,
        events: Iterable[tuple[str, float, float]] = (),
    ) -> "Cohort":
        """Make a cohort from arrays in memory.

        Args:
            arrays: Series of (frames, regions), or maps of (regions,) or (height, width). Or
                matrices: (regions, regions), one triangle of that, or a vector of the lower one.
            labels: A class or a number for each scan, or one-hot rows.
            participants: Whose each scan is. Without them, only very like scans are one person's.
            kind: "series", "map" or "matrix".
            measure: Of matrices: "correlation", "fisher_z", "partial", "covariance", "tangent",
                "binary" or "weights". By default it is told from their values.
            regions: The regions' names. By default they are numbered from 1, unless the matrices
                are data frames that name them.
            standardize: Whether to z-score each region of a series. Maps keep their units.
            info: Columns such as "site" and "mean_fd", each with a value for every scan.
            roles: Which column is the site, the family and so on, such as {"site": "campus"}.
            tr: The seconds between frames.
            events: (condition, onset, duration) in seconds, the same in all scans. They need `tr`.

        Returns:
            The cohort, with its scans in the order given.

        Examples:
            >>> import numpy as np
            >>> series = np.random.default_rng(0).normal(size=(4, 50, 10))
            >>> cb.Cohort.from_arrays(series, ["a", "b", "a", "b"], ["p1", "p2", "p3", "p4"])
            Cohort(4 scans, 4 people, 10 regions, classes ['a', 'b'], 0 excluded)
        """
        require_choice("kind", kind, KINDS)
        raw = list_arrays(arrays)
        if not raw:
            raise InputError("A cohort needs at least one scan.")
        people = list(numbered(len(raw)))
        if participants is not None:
            people = as_cells("participants", participants, len(raw))
        if "" in people:
            raise InputError(f"Scan {people.index('')} has no participant.")
        classes, rows, notes = _describe(people, labels, {} if info is None else info, roles)
        settled_roles = Roles.of(rows, people, classes, roles) if roles else Roles()
        marks = tuple(Event(str(name), float(on), float(length)) for name, on, length in events)
        if (marks or tr is not None) and not 0 < (tr or 0) < 100:
            raise InputError(f"tr, which events need, is in seconds, and cannot be {tr}.")
        scans = []
        scan_names = unique_names(people)
        sources = [f"Scan {i} ({name})" for i, name in enumerate(scan_names)]
        if KINDS[kind].has_bounds:
            column_names = shared_column_names(raw, sources)
            regions = column_names if regions is None else regions
        region_names = None if regions is None else tuple(map(str, regions))
        n_regions = None if region_names is None else len(region_names)
        scan_kind, kind_notes = KINDS[kind].of_arrays(raw, sources, measure, n_regions)
        for note in kind_notes:
            say(note)
        notes += kind_notes
        for i, name in enumerate(scan_names):
            try:
                if not scan_kind.has_bounds:
                    _refuse_matrix(raw[i], scan_kind)
                cleaned = scan_kind.clean(raw[i], standardize)
            except (ValueError, TypeError) as error:
                raise InputError(f"{sources[i]}: {error}.") from None
            scans.append(
                Scan(
                    name,
                    people[i],
                    classes[i],
                    *cleaned,
                    rows[i],
                    tr=tr,
                    events=marks,
                    kind=scan_kind,
                )
            )
        first = scans[0].missing
        names = numbered(first.size) if region_names is None else region_names
        for i, scan in enumerate(scans):
            if scan.missing.shape != first.shape or scan.missing.size != len(names):
                raise InputError(
                    f"Scan {i} ({scan.name}) has {format_shape(scan.missing.shape)} regions, not "
                    f"{len(names)}. A series is (frames, regions), with the same regions in all."
                )
        standardized = standardize and scan_kind.has_time
        cohort = cls(
            tuple(scans), names, standardized, kind, notes=tuple(notes), settled_roles=settled_roles
        )
        return cohort.with_repeated_scans_joined() if participants is None else cohort

    def __len__(self) -> int:
        return len(self.scans)

    def __iter__(self) -> Iterator[Scan]:
        return iter(self.scans)

    @overload
    def __getitem__(self, index: int) -> Scan: ...
    @overload
    def __getitem__(self, index: slice | list[int] | np.ndarray) -> "Cohort": ...
    def __getitem__(self, index: int | slice | list[int] | np.ndarray) -> "Scan | Cohort":
        if isinstance(index, slice):
            return self.subset(self.scans[index])
        if np.ndim(index):  # positions, as scikit-learn's splitters give them, or a mask
            return self.subset(self.scans[i] for i in np.arange(len(self))[index])
        return self.scans[cast(int, index)]

    def __repr__(self) -> str:
        labels = (
            "labelled by a number" if are_continuous(self.labels) else f"classes {self.classes}"
        )
        return (
            f"Cohort({counted(len(self), 'scan')}, "
            f"{counted(len(self.people), 'person', 'people')}, "
            f"{counted(len(self.regions), 'region')}, {labels}, "
            f"{len(self.excluded)} excluded)"
        )

    def _overview(self) -> "pd.DataFrame":
        """The scans and people of each label, or of all together if the labels are numbers."""
        import pandas as pd  # reading data must not wait for it

        labels = [label or "none" for label in self.labels]
        if are_continuous(self.labels):
            labels = ["a number" if label else "none" for label in self.labels]
        scans = pd.DataFrame({"label": labels, "person": self.participants})
        return scans.groupby("label").person.agg(scans="size", people="nunique").reset_index()

    @property
    def scan_kind(self) -> Kind:
        """The object behind the name `kind`, which knows how such scans are encoded."""
        return self.scans[0].kind if self.scans else KINDS[self.kind]()

    @property
    def measure(self) -> str | None:
        """What the values of its matrices are, such as "correlation"; None for other kinds."""
        return getattr(self.scan_kind, "measure", None)

    @property
    def labels(self) -> list[str | None]:
        return [scan.label for scan in self]

    @property
    def participants(self) -> list[str]:
        """Whose each scan is."""
        return [scan.participant for scan in self]

    @property
    def people(self) -> list[str]:
        """Each participant once, sorted."""
        return sorted(set(self.participants))

    @property
    def classes(self) -> list[str]:
        """Each label once, sorted."""
        return sorted({label for label in self.labels if label is not None})

    @cached_property
    def roles(self) -> Roles:
        """Which columns of the scans' `info` are the site, the family and so on."""
        rows = [scan.info for scan in self]
        return self.settled_roles.extended(rows, self.participants, self.labels)

    @property
    def sites(self) -> list[str | None]:
        """Each scan's site, in one spelling."""
        column = self.roles.site_column
        return [group_key(scan.info.get(column or "", "")) or None for scan in self]

    @property
    def families(self) -> list[str]:
        """Each scan's family, named after a member. Someone without relatives is their own."""
        return join_linked(self.participants, *self._group_keys("family"))

    @property
    def people_or_runs(self) -> list[str]:
        """For each scan, its person, or one person's run. Copies of a scan share one."""
        groups = self._groups("person" if len(self.people) > 1 else "run")
        return join_linked(groups, [scan.digest for scan in self])

    @property
    def independent_groups(self) -> list[str]:
        """For each scan, what a split must keep together: its family, person or person's run."""
        return self._kept_together("person" if len(self.people) > 1 else "run")

    @property
    def anatomy(self) -> Anatomy:
        """Of its regions, or of the maps that its images were drawn from."""
        return self.projection.anatomy if self.projection else Anatomy.of(self.atlas, self.space)

    @property
    def total_frames(self) -> int:
        return sum(scan.frames for scan in self)

    @property
    def digest(self) -> str:
        """Identifies the regions, the arrays, the people and the labels, in their order."""
        return fingerprint(self.regions, [(s.participant, s.label, s.digest) for s in self])

    def subset(self, scans: Iterable[Scan]) -> "Cohort":
        """Make a cohort of other scans with the same regions, atlas and roles of columns.

        Args:
            scans: Scans of this cohort, in any order.

        Returns:
            The new cohort.

        Examples:
            >>> cohort, _ = cb.simulate(people=20, regions=10)
            >>> cohort.subset(scan for scan in cohort if scan.label == "case").classes
            ['case']
        """
        return replace(self, scans=tuple(scans), settled_roles=self.roles)

    def where(self, keep: Iterable[bool]) -> "Cohort":
        """Select scans by a flag for each.

        Args:
            keep: True for the scans to keep.

        Returns:
            The cohort of those scans.

        Examples:
            >>> cohort, _ = cb.simulate(people=20, regions=10)
            >>> len(cohort.where(label == "case" for label in cohort.labels))
            10
        """
        return self.subset(scan for scan, is_kept in zip(self, keep, strict=True) if is_kept)

    def with_repeated_scans_joined(self) -> "Cohort":
        """Give scans that seem to be one person's the same participant, where none is known."""
        places = self._group_keys("site", "scanner")
        people = apparent_people(self.scans, places, self.families)
        if people == self.participants:
            return self
        names_of: dict[str, dict[str, None]] = defaultdict(dict)
        for person, old_name in zip(people, self.participants, strict=True):
            names_of[person][old_name] = None
        joined = [list(names) for names in names_of.values() if len(names) > 1]
        note = (
            f"Some scans are so alike that they seem to be one person's, such as those of "
            f"{format_names(joined[0])}. They count as one person in splits and tests, which "
            f"leaves {len(names_of)} of {counted(len(self.people), 'person', 'people')}. Likeness "
            "can miss scans and join strangers: say whose each scan is, with participants= or a "
            "participants table."
        )
        warnings.warn(note, stacklevel=3)
        scans = (
            replace(scan, participant=person) for scan, person in zip(self, people, strict=True)
        )
        return replace(self.subset(scans), notes=(*self.notes, note))

    def split(
        self, test: float = 0.2, seed: int = 0, by: str = "person"
    ) -> tuple["Cohort", "Cohort"]:
        """Hold out a share of the people, stratified by label. Relatives stay together.

        Args:
            test: The share to hold out, between 0 and 1.
            seed: Of the choice, which does not depend on the order of the scans.
            by: "person"; "run" for a one-person study; or a column of the participants table,
                such as "site", whose groups stay together. Two that share a family count as one.

        Returns:
            The training cohort and the held-out one.

        Examples:
            >>> train, test = cb.simulate(people=20, regions=10)[0].split(test=0.25)
            >>> len(train), len(test)
            (15, 5)
        """
        groups = self._kept_together(by)
        if len(set(groups)) == 1 < len(set(self._groups(by))):
            columns = format_names(self.roles.columns("family"))
            cause = (
                f"relatives (by {columns}) or copies of a scan" if columns else "copies of a scan"
            )
            raise InputError(
                f"Cannot split by {by}: {cause} would be on both sides. Leave out the scans that "
                "link the groups."
            )
        held = held_out_groups(groups, self.labels, test, seed)
        return self.where(g not in held for g in groups), self.where(g in held for g in groups)

    def set_aside_validation(self, seed: int) -> tuple["Cohort", "Cohort"]:
        """Split off a tenth, the same for every model that is fitted here with this seed."""
        named = [scan.name in self.validation for scan in self]
        if any(named):
            return self.where(not is_named for is_named in named), self.where(named)
        return self.split(0.1, seed, by="person" if len(self.people) > 1 else "run")

    def with_relatives(self, people: Iterable[str]) -> set[str]:
        """Find these people, their relatives, and whoever has a copy of one of their scans."""
        wanted = set(people)
        if not wanted:
            return wanted
        pairs = list(zip(self.participants, self.independent_groups, strict=True))
        groups = {group for person, group in pairs if person in wanted}
        return {person for person, group in pairs if group in groups}

    def require_kind(self, kind: str, user: str) -> None:
        """Refuse another kind of scan. user: what needs this kind, to begin the message."""
        if self.kind != kind:
            raise InputError(
                f"{user} takes data of kind {kind!r}; these are of kind {self.kind!r}."
            )

    def require_same_form(self, expected: Kind, owner: str) -> None:
        """Refuse another kind, or matrices of another measure or form, than `owner` knows."""
        if not self or self.scan_kind == expected:
            return
        message = f"The {owner} was fitted to {expected}; these are {self.scan_kind}."
        measure = getattr(expected, "measure", None)
        if measure and self.measure not in (None, measure):
            message += f" If their measure was misjudged, load them with measure={measure!r}."
        raise InputError(message)

    def require_regions(self, expected: Sequence[str], owner: str) -> None:
        """Refuse other regions than `owner` was fitted to. Unnamed ones are matched by count."""
        if len(expected) != len(self.regions):
            raise InputError(
                f"The {owner} expects {counted(len(expected), 'region')}; these scans have "
                f"{len(self.regions)}. Extract them with the training atlas."
            )
        named = numbered(len(expected)) not in (tuple(expected), self.regions)
        other = [f"{b} for {a}" for a, b in zip(expected, self.regions, strict=True) if a != b]
        if named and other:
            raise InputError(
                f"These scans have other regions than the {owner}: {format_names(other, 3)}."
            )

    def column_for(self, name: str) -> str:
        """The column of `info` that has this name, or else plays this role."""
        name = name.lower()
        if name in self.roles.by_column:
            return name
        if name == "site":
            return self.roles.site_column or name
        return next(iter(self.roles.columns(name)), name)

    def _group_keys(self, *roles: str) -> list[list[str]]:
        """For each column with one of the roles, each scan's value in one spelling."""
        columns = self.roles.columns(*roles)
        return [[group_key(scan.info.get(column, "")) for scan in self] for column in columns]

    def _kept_together(self, by: str) -> list[str]:
        relatives = [] if by == "run" else [self.families]
        return join_linked(self._groups(by), [scan.digest for scan in self], *relatives)

    def _groups(self, by: str) -> list[str]:
        if by == "person":
            return self.participants
        if by == "run":
            if len(self.people) > 1:
                raise InputError("A split by run would put people on both sides; split by person.")
            return [scan.run or scan.name for scan in self]
        column = self.column_for(by)
        cells = [scan.info.get(column, "") for scan in self]
        if column in self.roles.columns("family"):
            cells = [
                cell or f"{scan.participant} alone" for scan, cell in zip(self, cells, strict=True)
            ]
        elif lacking := [scan.name for scan, cell in zip(self, cells, strict=True) if not cell]:
            raise InputError(f"Cannot split by {by!r}: it is unknown for {format_names(lacking)}.")
        else:
            self._require_one_each(by, cells)
        spelling = commonest_spellings(sorted(cells), group_key)
        return [spelling[cell] for cell in cells]

    def _require_one_each(self, by: str, cells: Sequence[str]) -> None:
        first: dict[str, str] = {}
        for person, key in zip(self.participants, map(group_key, cells), strict=True):
            if first.setdefault(person, key) != key:
                raise InputError(f"Cannot split by {by!r}: {person} has several.")


def _refuse_matrix(values: ArrayLike, kind: Kind) -> None:
    shape = np.shape(values)
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 3:
        return
    x = np.nan_to_num(np.asarray(values, dtype=float), posinf=0, neginf=0)
    is_triangle = not (np.tril(x, -1).any() and np.triu(x, 1).any())
    if np.ptp(x) and (is_triangle or np.allclose(x, x.T, atol=1e-4 * np.abs(x).max())):
        raise InputError(
            f"it is a connectivity matrix, and not one of the {kind.noun}; give kind='matrix'"
        )


def numbered(count: int) -> tuple[str, ...]:
    """Name so many things "1", "2" and so on."""
    return tuple(str(i + 1) for i in range(count))


def unique_names(names: Sequence[str]) -> list[str]:
    """Number the names that repeat."""
    totals, seen = Counter(names), Counter[str]()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if totals[name] == 1 else f"{name}#{seen[name]}")
    return unique


def _describe(
    people: list[str],
    labels: Iterable[object] | None,
    info: Mapping[str, Iterable[object]],
    roles: GivenRoles | None,
) -> tuple[list[str | None], list[dict[str, str]], list[str]]:
    """Each scan's label and row, and notes on how they were read."""
    cells = [""] * len(people) if labels is None else label_cells(labels, len(people))
    cells, label_notes = clean_labels("the labels", cells, people, {}, typed_by_hand=False)
    raw_columns = {str(name): as_cells(name, info[name], len(people)) for name in info}
    columns, column_notes = clean_columns(raw_columns, {}, roles)
    for note in (*label_notes, *column_notes):
        say(note)
    classes = [cell or None for cell in cells]
    rows = [
        {name.lower(): column[i] for name, column in columns.items() if column[i]}
        for i in range(len(people))
    ]
    notes = [*label_notes, *column_notes, *role_notes(rows, people, classes, raw_columns, roles)]
    return classes, rows, notes
