"""One ordered list of regions for all scans. Columns are matched by name or label."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from counterbold.data.atlas import Atlas, Region, name_key
from counterbold.data.cohort import numbered
from counterbold.errors import InputError, dimensions, some
from counterbold.io.layout import is_count
from counterbold.io.recording import Recording

LABEL = re.compile(r"(?:(?:nz)?mean|roi|region|parcel|label|x)?[-_ ]?(\d+)(?:\.0+)?", re.IGNORECASE)
LEAST_SHARED = 0.6  # of the regions; with fewer in common, it is another atlas

Header = tuple[str, ...]


@dataclass
class Alignment:
    regions: tuple[str, ...]
    atlas: Atlas | None = None
    places: dict[Header, list[int]] = field(default_factory=dict)  # of each column, by header
    notes: list[str] = field(default_factory=list)

    def apply(self, recording: Recording) -> np.ndarray:
        """Its values, with a column per region and NaN in those that it lacks."""
        values = np.asarray(recording.values, float)
        places = self.places.get(header_of(recording) or ())
        if places is None or places == list(range(len(self.regions))):
            return values
        aligned = np.full((*values.shape[:-1], len(self.regions)), np.nan)
        aligned[..., places] = values
        return aligned


def header_of(r: Recording) -> Header | None:
    """A count from 0 gives positions, not labels; so does one from 1, unless the format says so."""
    if not r.columns or ((r.columns[0] == "0" or not r.labelled) and is_count(r.columns)):
        return None
    return tuple(r.columns)


def trusting_numbers(recordings: list[Recording]) -> list[Recording]:
    """If one header skips a number, the others' 1, 2, 3 are labels too."""
    headers = {header_of(r) for r in recordings}
    if not any(header and all(map(str.isdigit, header)) for header in headers):
        return recordings
    return [
        replace(r, labelled=True) if r.columns and r.columns[0] == "1" else r for r in recordings
    ]


def align(recordings: Sequence[Recording], atlas: Atlas | None, is_series: bool) -> Alignment:
    headers = [header_of(r) for r in recordings]
    examples = {
        header: r for header, r in zip(headers[::-1], recordings[::-1], strict=True) if header
    }
    commonest = [header for header, _ in Counter(filter(None, headers)).most_common()]
    alignment = _by_name(commonest, examples, atlas) if commonest or atlas else None

    unnamed = [r for r, header in zip(recordings, headers, strict=True) if not header]
    shapes = [r.shape[1:] if is_series else r.shape for r in unnamed]
    expected = (len(alignment.regions),) if alignment else Counter(shapes).most_common(1)[0][0]
    for r, shape in zip(unnamed, shapes, strict=True):
        if shape != expected:
            raise InputError(
                f"{r.where} has {dimensions(shape)} regions and "
                f"{atlas.source + ' has' if atlas else 'other scans have'} {dimensions(expected)}; "
                "without names for its columns, they cannot be matched."
            )
    if alignment is None:
        return Alignment(numbered(int(np.prod(expected))))
    if unnamed:
        _allow_positions(unnamed[0], alignment)
    return alignment


def _allow_positions(example: Recording, alignment: Alignment) -> None:
    first, last = alignment.regions[0], alignment.regions[-1]
    if alignment.atlas and name_key(first) == "r v1" and len(alignment.regions) >= 360:
        raise InputError(
            f"{example.where} has no names for its columns, and Glasser's regions circulate in two "
            f"orders; {alignment.atlas.source} has the right hemisphere first. Name the columns "
            "with --columns, giving an atlas in the data's own order."
        )
    alignment.notes.append(f"Columns without names are taken in order, from {first} to {last}.")


def _by_name(
    headers: list[Header], examples: dict[Header, Recording], atlas: Atlas | None
) -> Alignment:
    """Start from the atlas, or else the commonest header; columns that it lacks are added."""
    known = atlas or Atlas(tuple(Region(_label(name), name) for name in headers[0]))
    by_label = {label: i for i, label in enumerate(known.labels) if label is not None}
    extras: dict[str, tuple[int, str]] = {}
    places, absent = {}, set[int]()
    for header in headers:
        where = examples[header].where
        found = [known.find(name) for name in header]
        by_number = [by_label.get(_label(name) or -1) for name in header]
        found = [number if i is None else i for i, number in zip(found, by_number, strict=True)]
        if list(header) == known.names:  # also where a name repeats
            found = list(range(len(header)))
        lacking = set(range(len(known))) - set(found)
        _require_one_atlas(
            where, header, found, [known.regions[i].name for i in sorted(lacking)], atlas
        )
        _require_one_resolution(where, header, known, atlas)
        places[header] = [
            extras.setdefault(name_key(name), (len(known) + len(extras), name))[0]
            if i is None
            else i
            for name, i in zip(header, found, strict=True)
        ]
        if len(set(places[header])) < len(header):
            twice = [name for name, count in Counter(map(name_key, header)).items() if count > 1]
            raise InputError(f"{where} has several columns for one region: {some(twice)}.")
        absent |= lacking

    added, masked = (
        [name for _, name in extras.values()],
        [known.regions[i].name for i in sorted(absent)],
    )
    notes = [f"Regions that some files lack are masked there: {some(masked)}."] * bool(masked)
    reference = atlas.source if atlas else "most files"
    notes += [f"Columns that are not in {reference} are kept: {some(added)}."] * bool(added)
    whole = replace(known, regions=(*known.regions, *(Region(None, name) for name in added)))
    return Alignment(tuple(whole.names), atlas and whole, places, notes)


def _require_one_atlas(
    where: str, header: Header, found: list[int | None], lacking: list[str], atlas: Atlas | None
) -> None:
    """Numbers fit any atlas, so more of them must agree than of names."""
    unknown = [name for name, i in zip(header, found, strict=True) if i is None]
    shared = len(header) - len(unknown)
    sizes = len(header), shared + len(lacking)
    needed = LEAST_SHARED * (max(sizes) if all(map(_label, header)) or not atlas else min(sizes))
    if shared < needed or (unknown and lacking and not atlas):
        differences = [
            f"it {verb} {some(names, 3)}"
            for verb, names in (("has", unknown), ("lacks", lacking))
            if names
        ]
        other = atlas.source if atlas else "most scans"
        raise InputError(f"{where} has other regions than {other}: {'; '.join(differences)}.")


def _require_one_resolution(where: str, header: Header, known: Atlas, atlas: Atlas | None) -> None:
    """Schaefer's atlases share names such as Vis_1, but each counts its networks to another end."""
    own, theirs = _last_numbers(header), _last_numbers(known.names)
    families = own.keys() & theirs.keys()
    differing = sorted(family for family in families if own[family] != theirs[family])
    sizes = sorted([len(header), len(known)])
    if 2 * len(differing) > len(families) and (differing[2:] or sizes[0] < LEAST_SHARED * sizes[1]):
        family = differing[0]
        raise InputError(
            f"{where} has other regions than {atlas.source if atlas else 'most scans'}: its "
            f"{len(header)} count {family!r} up to {own[family]}, and those {len(known)} up to "
            f"{theirs[family]}."
        )


def _last_numbers(names: Sequence[str]) -> dict[str, int]:
    last: dict[str, int] = {}
    for family, _, number in (name_key(name).rpartition(" ") for name in names):
        if family and number.isdecimal():
            last[family] = max(last.get(family, 0), int(number))
    return last


def _label(name: str) -> int | None:
    found = LABEL.fullmatch(name)
    return int(found[1]) if found else None
