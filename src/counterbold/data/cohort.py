"""Scans that share their regions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, overload

from numpy.typing import ArrayLike

from counterbold.data.anatomy import Anatomy
from counterbold.data.atlas import Atlas
from counterbold.data.scan import KINDS, Scan, clean
from counterbold.data.splits import held_out_groups, join_copies
from counterbold.data.task import Event
from counterbold.errors import InputError, dimensions, require_choice, some
from counterbold.store import fingerprint

if TYPE_CHECKING:
    from nibabel.cifti2 import BrainModelAxis

    from counterbold.data.projection import Projection


@dataclass(frozen=True)
class Exclusion:
    file: str
    reason: str


@dataclass(frozen=True, eq=False, repr=False)
class Cohort(Sequence[Scan]):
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

    @classmethod
    def from_arrays(
        cls,
        arrays: Iterable[ArrayLike],
        labels: Iterable[object] | None = None,
        participants: Iterable[object] | None = None,
        *,
        kind: str = "series",
        regions: Iterable[object] | None = None,
        standardize: bool = True,
        info: Mapping[str, Iterable[object]] | None = None,
        tr: float | None = None,
        events: Iterable[tuple[str, float, float]] = (),
    ) -> "Cohort":
        """Series (frames, regions), or maps (regions,) or (height, width).

        Without `participants`, each scan is another person's. Maps are never standardized.
        info: columns such as "site" and "mean_fd", with a value for each scan.
        events: (condition, onset, duration) in seconds, the same in all scans. They need `tr`.
        """
        require_choice("kind", kind, KINDS)
        raw = list(arrays)
        if not raw:
            raise InputError("A cohort needs at least one scan.")
        people = _one_each("participants", participants, len(raw)) or numbered(len(raw))
        if None in people:
            raise InputError(f"Scan {people.index(None)} has no participant.")
        classes = _one_each("labels", labels, len(raw)) or [None] * len(raw)
        columns = (
            {str(k).lower(): _one_each(k, info[k], len(raw)) for k in info}
            if info is not None
            else {}
        )
        marks = tuple(Event(str(name), float(on), float(length)) for name, on, length in events)
        if (marks or tr is not None) and not 0 < (tr or 0) < 100:
            raise InputError(f"tr, which events need, is in seconds, and cannot be {tr}.")
        scans = []
        for i, name in enumerate(unique_names([str(person) for person in people])):
            try:
                cleaned = clean(raw[i], kind, standardize)
            except (ValueError, TypeError) as error:
                raise InputError(f"Scan {i} ({name}): {error}.") from None
            facts = {key: value for key, own in columns.items() if (value := own[i])}
            scans.append(
                Scan(name, str(people[i]), classes[i], *cleaned, facts, tr=tr, events=marks)
            )
        first = scans[0].missing
        names = numbered(first.size) if regions is None else tuple(map(str, regions))
        for i, scan in enumerate(scans):
            if scan.missing.shape != first.shape or scan.missing.size != len(names):
                raise InputError(
                    f"Scan {i} ({scan.name}) has {dimensions(scan.missing.shape)} regions, not "
                    f"{len(names)}. A series is (frames, regions), with the same regions in all."
                )
        return cls(tuple(scans), names, standardize and kind == "series", kind)

    def __len__(self) -> int:
        return len(self.scans)

    def __iter__(self) -> Iterator[Scan]:
        return iter(self.scans)

    @overload
    def __getitem__(self, index: int) -> Scan: ...
    @overload
    def __getitem__(self, index: slice) -> "Cohort": ...
    def __getitem__(self, index: int | slice) -> "Scan | Cohort":
        return self.subset(self.scans[index]) if isinstance(index, slice) else self.scans[index]

    def __repr__(self) -> str:
        return (
            f"Cohort({len(self)} scans, {len(self.people)} people, {len(self.regions)} regions, "
            f"classes {self.classes}, {len(self.excluded)} excluded)"
        )

    @property
    def labels(self) -> list[str | None]:
        return [scan.label for scan in self]

    @property
    def participants(self) -> list[str]:
        """One per scan."""
        return [scan.participant for scan in self]

    @property
    def people(self) -> list[str]:
        return sorted(set(self.participants))

    @property
    def classes(self) -> list[str]:
        return sorted({label for label in self.labels if label is not None})

    @property
    def independent_groups(self) -> list[str]:
        """For each scan, what a split must keep together: its person, or one person's run."""
        groups = self._groups("person" if len(self.people) > 1 else "run")
        return join_copies(groups, [scan.digest for scan in self])

    @property
    def anatomy(self) -> Anatomy:
        """Of its regions, or of the maps that its images were drawn from."""
        return self.projection.anatomy if self.projection else Anatomy.of(self.atlas, self.space)

    @property
    def total_frames(self) -> int:
        return sum(scan.frames for scan in self)

    @property
    def digest(self) -> str:
        return fingerprint(self.regions, [(s.participant, s.label, s.digest) for s in self])

    def subset(self, scans: Iterable[Scan]) -> "Cohort":
        return replace(self, scans=tuple(scans))

    def where(self, keep: Iterable[bool]) -> "Cohort":
        return self.subset(scan for scan, kept in zip(self, keep, strict=True) if kept)

    def split(
        self, test: float = 0.2, seed: int = 0, by: str = "person"
    ) -> tuple["Cohort", "Cohort"]:
        """Hold out a share of the people, stratified by label.

        `by="run"` splits the scans of a one-person study. Any column of the participants table,
        such as "family" or "site", keeps its groups together.
        """
        groups = join_copies(self._groups(by), [scan.digest for scan in self])
        held = held_out_groups(groups, self.labels, test, seed)
        return self.where(g not in held for g in groups), self.where(g in held for g in groups)

    def set_aside_validation(self, seed: int) -> tuple["Cohort", "Cohort"]:
        """The same tenth for every model that is fitted to this cohort with this seed."""
        if self.validation and any(named := [scan.name in self.validation for scan in self]):
            return self.where(not own for own in named), self.where(named)
        return self.split(0.1, seed, by="person" if len(self.people) > 1 else "run")

    def require_kind(self, kind: str, user: str) -> None:
        if self.kind != kind:
            raise InputError(
                f"{user} takes data of kind {kind!r}; these are of kind {self.kind!r}."
            )

    def require_regions(self, expected: Sequence[str], owner: str) -> None:
        """Refuse other regions than `owner` was fitted to. Unnamed ones are matched by count."""
        if len(expected) != len(self.regions):
            raise InputError(
                f"The {owner} expects {len(expected)} regions; these scans have "
                f"{len(self.regions)}. Extract them with the training atlas."
            )
        named = numbered(len(expected)) not in (tuple(expected), self.regions)
        other = [f"{b} for {a}" for a, b in zip(expected, self.regions, strict=True) if a != b]
        if named and other:
            raise InputError(f"These scans have other regions than the {owner}: {some(other, 3)}.")

    def _groups(self, by: str) -> list[str]:
        if by == "person":
            return self.participants
        if by == "run":
            if len(self.people) > 1:
                raise InputError("A split by run would put people on both sides; split by person.")
            return [scan.run or scan.name for scan in self]
        by = by.lower()
        if lacking := [scan.name for scan in self if not scan.info.get(by)]:
            raise InputError(f"Cannot split by {by!r}: it is unknown for {some(lacking)}.")
        first: dict[str, str] = {}
        for scan in self:
            if first.setdefault(scan.participant, scan.info[by]) != scan.info[by]:
                raise InputError(f"Cannot split by {by!r}: {scan.participant} has several.")
        return [scan.info[by] for scan in self]


def numbered(count: int) -> tuple[str, ...]:
    return tuple(str(i + 1) for i in range(count))


def unique_names(names: Sequence[str]) -> list[str]:
    """Number the names that repeat."""
    totals, seen = Counter(names), Counter[str]()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if totals[name] == 1 else f"{name}#{seen[name]}")
    return unique


def _one_each(what: str, values: Iterable[object] | None, count: int) -> list[str | None]:
    if values is None:
        return []
    listed = [value.item() if hasattr(value, "item") else value for value in values]
    if len(listed) != count:
        raise InputError(f"There are {count} scans but {len(listed)} {what}.")
    return [None if v is None or str(v) in ("nan", "<NA>") else str(v) for v in listed]
