"""One ordered list of regions for all scans. Columns are matched by name or label."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from counterbold.data.brain.atlas import Atlas, Region, name_key
from counterbold.data.cohort import numbered
from counterbold.errors import InputError, format_names, format_shape
from counterbold.io.atlases.reconciling import best_offset
from counterbold.io.layout.time_axis import is_count
from counterbold.io.recording import Recording

LABEL = re.compile(r"(?:(?:nz)?mean|roi|region|parcel|label|x)?[-_ ]?(\d+)(?:\.0+)?", re.IGNORECASE)
LEAST_SHARED = 0.6  # of the regions; with fewer in common, it is another atlas
GLASSER_REGIONS = 358  # 360, less the hippocampi that some leave out

Header = tuple[str, ...]


@dataclass
class Alignment:
    regions: tuple[str, ...]
    atlas: Atlas | None = None
    places: dict[Header, list[int]] = field(default_factory=dict)  # of each column, by header
    unnamed_places: dict[int, list[int]] = field(default_factory=dict)  # by number of columns
    notes: list[str] = field(default_factory=list)

    def apply(self, recording: Recording) -> np.ndarray:
        """Its values, with a column per region and NaN in those that it lacks."""
        values = np.asarray(recording.values, float)
        header = header_of(recording)
        places = self.places.get(header or ()) or self.unnamed_places.get(values.shape[-1])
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


def named_in_order(r: Recording, order: Atlas) -> Recording:
    """Columns without names, or with only the labels of `order`, take its names."""
    header = _header_for(r, order)
    if header is None:
        places = _unnamed_places(order).get(r.shape[-1])
        if places is None:
            raise InputError(
                f"{r.where} has {r.shape[-1]} regions; {order.source} names {len(order)}."
            )
        return replace(r, columns=[order.names[i] for i in places], labelled=True)
    name_of = dict(zip(order.labels, order.names, strict=True))
    if _are_numbers(header) and all(_label(column) in name_of for column in header):
        return replace(r, columns=[name_of[_label(column)] for column in header], labelled=True)
    return r


def align(recordings: Sequence[Recording], atlas: Atlas | None, is_series: bool) -> Alignment:
    headers = [_header_for(r, atlas) for r in recordings]
    examples = {
        header: r for header, r in zip(headers[::-1], recordings[::-1], strict=True) if header
    }
    unnamed = [r for r, header in zip(recordings, headers, strict=True) if not header]
    shapes = [r.shape[1:] if is_series else r.shape for r in unnamed]
    if not examples and not atlas:
        usual = Counter(shapes).most_common(1)[0][0]
        _require_shapes(unnamed, shapes, [usual], "other scans have")
        return Alignment(numbered(int(np.prod(usual))))

    commonest = [header for header, _ in Counter(filter(None, headers)).most_common()]
    alignment = _by_name(commonest, examples, atlas)
    if alignment.atlas:
        alignment.unnamed_places = _unnamed_places(alignment.atlas)
    widths = alignment.unnamed_places or [len(alignment.regions)]
    owner = f"{atlas.source} has" if atlas else "other scans have"
    _require_shapes(unnamed, shapes, [(width,) for width in widths], owner)
    if atlas:
        numbers_only = [
            r for header, r in examples.items() if _are_numbers(header) and [*header] != atlas.names
        ]
        _require_one_order([*unnamed, *numbers_only], atlas)
    alignment.notes += [_order_note(width, alignment) for (width,) in sorted(set(shapes))]
    alignment.notes += dict.fromkeys(atlas.notes if atlas else ())
    return alignment


def _header_for(r: Recording, atlas: Atlas | None) -> Header | None:
    """ROI_0, ROI_1, ... are positions too if they are as many as the atlas's regions."""
    header = header_of(r)
    if not (header and atlas and _label(header[0]) == 0) or atlas.find(header[0]) is not None:
        return header
    counts_from_0 = [*map(_label, header)] == [*range(len(header))]
    return None if counts_from_0 and len(header) in _unnamed_places(atlas) else header


def _unnamed_places(atlas: Atlas) -> dict[int, list[int]]:
    """By their number: unnamed columns are all of its regions, or all that its image has."""
    in_image = [i for i, region in enumerate(atlas.regions) if not region.is_absent]
    return {len(atlas): list(range(len(atlas))), len(in_image): in_image}


def _require_shapes(
    unnamed: list[Recording],
    shapes: list[tuple[int, ...]],
    allowed: list[tuple[int, ...]],
    owner: str,
) -> None:
    for r, shape in zip(unnamed, shapes, strict=True):
        if shape not in allowed:
            raise InputError(
                f"{r.where} has {format_shape(shape)} regions and {owner} "
                f"{' or '.join(map(format_shape, allowed))}; without names for its columns, they "
                "cannot be matched."
            )


def _order_note(width: int, alignment: Alignment) -> str:
    names = [alignment.regions[i] for i in alignment.unnamed_places.get(width, (0, -1))]
    which = " as the regions that the atlas's image has" if width < len(alignment.regions) else ""
    return f"Columns without names are taken in order{which}, from {names[0]} to {names[-1]}."


def _require_one_order(unnamed: list[Recording], atlas: Atlas) -> None:
    """Neither positions nor label numbers show which of Glasser's hemispheres comes first."""
    if unnamed and _is_glasser(atlas):
        raise InputError(
            f"{unnamed[0].where} has no names for its columns, and Glasser's regions circulate in "
            "two orders, with the left or the right hemisphere first. Say which with --columns "
            "(columns=), giving the atlas or table that the data were extracted with. If their "
            f"first region is {atlas.names[0]}, as in {atlas.source}, give that file again."
        )


def _is_glasser(atlas: Atlas) -> bool:
    """By its file's name, or by having its first area, or one that only it has, on both sides."""
    if len(atlas) < GLASSER_REGIONS:
        return False
    words = [set(name_key(name).split()) - {"l", "r"} for name in atlas.names]
    has_its_areas = sum(name == {"v1"} or "55b" in name for name in words) >= 2
    return has_its_areas or bool(re.search(r"glasser|mmp", atlas.source, re.IGNORECASE))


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
        if atlas and None in found and _are_numbers(header):
            _require_no_offset(where, header, atlas)
        places[header] = [
            extras.setdefault(name_key(name), (len(known) + len(extras), name))[0]
            if i is None
            else i
            for name, i in zip(header, found, strict=True)
        ]
        if len(set(places[header])) < len(header):
            twice = [name for name, count in Counter(map(name_key, header)).items() if count > 1]
            raise InputError(f"{where} has several columns for one region: {format_names(twice)}.")
        absent |= lacking

    added, masked = (
        [name for _, name in extras.values()],
        [known.regions[i].name for i in sorted(absent)],
    )
    notes = [f"Regions that some files lack are masked there: {format_names(masked)}."] * bool(
        masked
    )
    reference = atlas.source if atlas else "most files"
    notes += [f"Columns that are not in {reference} are kept: {format_names(added)}."] * bool(added)
    whole = replace(known, regions=(*known.regions, *(Region(None, name) for name in added)))
    return Alignment(tuple(whole.names), atlas and whole, places, notes=notes)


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
            f"it {verb} {format_names(names, 3)}"
            for verb, names in (("has", unknown), ("lacks", lacking))
            if names
        ]
        other = atlas.source if atlas else "most scans"
        raise InputError(f"{where} has other regions than {other}: {'; '.join(differences)}.")


def _require_no_offset(where: str, header: Header, atlas: Atlas) -> None:
    numbers, labels = {_label(name) or 0 for name in header}, set(filter(None, atlas.labels))
    if offset := best_offset(numbers, labels):
        raise InputError(
            f"{where} numbers its columns {min(numbers)} to {max(numbers)}, and {atlas.source} "
            f"its regions {min(labels)} to {max(labels)}: they seem to be off by {abs(offset)}. "
            "Give the columns the atlas's labels or names."
        )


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


def _are_numbers(header: Header) -> bool:
    return all(LABEL.fullmatch(name) for name in header)


def _label(name: str) -> int | None:
    found = LABEL.fullmatch(name)
    return int(found[1]) if found else None
