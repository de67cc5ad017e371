"""Matching every scan's columns, by name or by label, to one ordered list of regions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from counterbold.data.brain.atlas import Atlas, Region, name_key
from counterbold.data.cohort import numbered
from counterbold.errors import InputError, counted, format_names, format_shape
from counterbold.io.atlases.reconciling import best_offset
from counterbold.io.layout.time_axis import is_count
from counterbold.io.recording import Recording

LABEL = re.compile(r"(?:(?:nz)?mean|roi|region|parcel|label|x)?[-_ ]?(\d+)(?:\.0+)?", re.IGNORECASE)
LEAST_SHARED = 0.6  # of the regions; with fewer in common, it is another atlas
GLASSER_REGIONS = 358  # 360, less the hippocampi that some leave out

Header = tuple[str, ...]


@dataclass
class Alignment:
    """A cohort's regions, and the index among them of each column of its files."""

    regions: tuple[str, ...]
    atlas: Atlas | None = None
    places: dict[Header, list[int]] = field(default_factory=dict)  # by the file's header
    unnamed_places: dict[int, list[int]] = field(default_factory=dict)  # by the file's width
    notes: list[str] = field(default_factory=list)

    def apply(self, recording: Recording) -> np.ndarray:
        """Return a recording's values as (..., regions), with NaN in the regions that it lacks."""
        values = np.asarray(recording.values, float)
        header = header_of(recording)
        places = self.places.get(header or ()) or self.unnamed_places.get(values.shape[-1])
        if places is None or places == list(range(len(self.regions))):
            return values
        aligned = np.full((*values.shape[:-1], len(self.regions)), np.nan)
        aligned[..., places] = values
        return aligned


def header_of(recording: Recording) -> Header | None:
    """Return the names of a recording's columns, or None if they only count positions.

    A count from 0 is always positions. A count from 1 is labels only if the format says so.
    """
    columns = recording.columns
    if not columns:
        return None
    may_be_positions = columns[0] == "0" or not recording.labelled
    return None if may_be_positions and is_count(columns) else tuple(columns)


def mark_numbers_as_labels(recordings: list[Recording]) -> list[Recording]:
    """Take headers of 1, 2, 3 for atlas labels, if another file's header skips a number."""
    headers = {header_of(r) for r in recordings}
    if not any(header and all(map(str.isdigit, header)) for header in headers):
        return recordings
    return [
        replace(r, labelled=True) if r.columns and r.columns[0] == "1" else r for r in recordings
    ]


def name_columns(recording: Recording, order: Atlas) -> Recording:
    """Give the names of `order` to columns that have none, or only its label numbers."""
    header = _header_for(recording, order)
    if header is None:
        places = _unnamed_places(order).get(recording.shape[-1])
        if places is None:
            raise InputError(
                f"{recording.where} has {counted(recording.shape[-1], 'region')}; {order.source} "
                f"names {len(order)}."
            )
        return replace(recording, columns=[order.names[i] for i in places], labelled=True)
    name_by_label = dict(zip(order.labels, order.names, strict=True))
    if _are_numbers(header) and all(_label(column) in name_by_label for column in header):
        return replace(
            recording, columns=[name_by_label[_label(column)] for column in header], labelled=True
        )
    return recording


def align(recordings: Sequence[Recording], atlas: Atlas | None, has_time: bool) -> Alignment:
    """Match all recordings' columns to the atlas's regions, or else to the commonest header.

    Raises an InputError if a recording has other regions than the rest.
    """
    headers = [_header_for(r, atlas) for r in recordings]
    examples = {  # the first recording with each header
        header: r for header, r in zip(headers[::-1], recordings[::-1], strict=True) if header
    }
    unnamed = [r for r, header in zip(recordings, headers, strict=True) if not header]
    shapes = [r.shape[1:] if has_time else r.shape for r in unnamed]
    if not examples and not atlas:
        usual_shape = Counter(shapes).most_common(1)[0][0]
        _require_shapes(unnamed, shapes, [usual_shape], "other scans have")
        return Alignment(numbered(int(np.prod(usual_shape))))

    commonest = [header for header, _ in Counter(filter(None, headers)).most_common()]
    alignment = _align_by_name(commonest, examples, atlas)
    if alignment.atlas:
        alignment.unnamed_places = _unnamed_places(alignment.atlas)
    widths = alignment.unnamed_places or [len(alignment.regions)]
    reference = f"{atlas.source} has" if atlas else "other scans have"
    _require_shapes(unnamed, shapes, [(width,) for width in widths], reference)
    if atlas:
        only_numbered = [
            r for header, r in examples.items() if _are_numbers(header) and [*header] != atlas.names
        ]
        _require_one_order([*unnamed, *only_numbered], atlas)
    alignment.notes += [_order_note(width, alignment) for (width,) in sorted(set(shapes))]
    if atlas:
        alignment.notes += dict.fromkeys(atlas.notes)
    return alignment


def _header_for(recording: Recording, atlas: Atlas | None) -> Header | None:
    """ROI_0, ROI_1, ... are positions too if they are as many as the atlas's regions."""
    header = header_of(recording)
    if not (header and atlas):
        return header
    if _label(header[0]) != 0 or atlas.find(header[0]) is not None:
        return header
    counts_from_0 = [*map(_label, header)] == [*range(len(header))]
    return None if counts_from_0 and len(header) in _unnamed_places(atlas) else header


def _unnamed_places(atlas: Atlas) -> dict[int, list[int]]:
    """By the number of unnamed columns, their regions: all, or all that the atlas's image has."""
    in_image = [i for i, region in enumerate(atlas.regions) if not region.is_absent]
    return {len(atlas): list(range(len(atlas))), len(in_image): in_image}


def _require_shapes(
    unnamed: list[Recording],
    shapes: list[tuple[int, ...]],
    allowed: list[tuple[int, ...]],
    reference: str,
) -> None:
    for r, shape in zip(unnamed, shapes, strict=True):
        if shape not in allowed:
            raise InputError(
                f"{r.where} has {format_shape(shape)} regions and {reference} "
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
    """Judge by the file's name, or by areas that are simply called V1 or 55b."""
    if len(atlas) < GLASSER_REGIONS:
        return False
    words = [set(name_key(name).split()) - {"l", "r"} for name in atlas.names]
    has_its_areas = sum(name == {"v1"} or "55b" in name for name in words) >= 2
    return has_its_areas or bool(re.search(r"glasser|mmp", atlas.source, re.IGNORECASE))


def _align_by_name(
    headers: list[Header], examples: dict[Header, Recording], atlas: Atlas | None
) -> Alignment:
    """Start from the atlas, or else the commonest header, and append the columns that it lacks."""
    reference = atlas or Atlas(tuple(Region(_label(name), name) for name in headers[0]))
    names = list(reference.names)
    added_by_key: dict[str, int] = {}
    absent: set[int] = set()
    places = {}
    for header in headers:
        where = examples[header].where
        matches = _match_columns(header, reference)
        lacking = set(range(len(reference))) - set(matches)
        absent |= lacking
        _require_one_atlas(where, header, matches, [names[i] for i in sorted(lacking)], atlas)
        _require_one_resolution(where, header, reference, atlas)
        if atlas and None in matches and _are_numbers(header):
            _require_no_offset(where, header, atlas)
        indices = []
        for name, index in zip(header, matches, strict=True):
            if index is None:
                if name_key(name) not in added_by_key:
                    added_by_key[name_key(name)] = len(names)
                    names.append(name)
                index = added_by_key[name_key(name)]
            indices.append(index)
        if len(set(indices)) < len(header):
            twice = [name for name, count in Counter(map(name_key, header)).items() if count > 1]
            raise InputError(f"{where} has several columns for one region: {format_names(twice)}.")
        places[header] = indices

    notes = []
    if absent:
        masked = format_names(names[i] for i in sorted(absent))
        notes.append(f"Regions that some files lack are masked there: {masked}.")
    added = names[len(reference) :]
    if added:
        source = atlas.source if atlas else "most files"
        notes.append(f"Columns that are not in {source} are kept: {format_names(added)}.")
    if atlas:
        atlas = replace(atlas, regions=(*atlas.regions, *(Region(None, name) for name in added)))
    return Alignment(tuple(names), atlas, places, notes=notes)


def _match_columns(header: Header, reference: Atlas) -> list[int | None]:
    """Return the index of each column's region, by its name or else its label number."""
    if list(header) == reference.names:  # also where a name repeats
        return list(range(len(header)))
    index_by_label = {label: i for i, label in enumerate(reference.labels) if label is not None}
    matches = []
    for name in header:
        index = reference.find(name)
        if index is None:
            index = index_by_label.get(_label(name) or -1)  # label 0 is the background
        matches.append(index)
    return matches


def _require_one_atlas(
    where: str, header: Header, matches: list[int | None], lacking: list[str], atlas: Atlas | None
) -> None:
    """Numbers fit any atlas, so more of them must agree than of names."""
    unknown = [name for name, i in zip(header, matches, strict=True) if i is None]
    n_shared = len(header) - len(unknown)
    sizes = len(header), n_shared + len(lacking)
    is_strict = not atlas or all(map(_label, header))
    n_needed = LEAST_SHARED * (max(sizes) if is_strict else min(sizes))
    if n_shared < n_needed or (unknown and lacking and not atlas):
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


def _require_one_resolution(
    where: str, header: Header, reference: Atlas, atlas: Atlas | None
) -> None:
    """Schaefer's atlases share names such as Vis_1, but each counts its networks to another end."""
    in_file = _last_numbers(header)
    in_reference = _last_numbers(reference.names)
    families = in_file.keys() & in_reference.keys()
    differing = sorted(family for family in families if in_file[family] != in_reference[family])
    smaller, larger = sorted([len(header), len(reference)])
    most_differ = len(differing) > len(families) / 2
    if most_differ and (len(differing) > 2 or smaller < LEAST_SHARED * larger):
        family = differing[0]
        raise InputError(
            f"{where} has other regions than {atlas.source if atlas else 'most scans'}: its "
            f"{len(header)} count {family!r} up to {in_file[family]}, and those {len(reference)} "
            f"up to {in_reference[family]}."
        )


def _last_numbers(names: Sequence[str]) -> dict[str, int]:
    """Return the highest number in each family of names, such as 9 for Vis_1 to Vis_9."""
    last: dict[str, int] = {}
    for family, _, number in (name_key(name).rpartition(" ") for name in names):
        if family and number.isdecimal():
            last[family] = max(last.get(family, 0), int(number))
    return last


def _are_numbers(header: Header) -> bool:
    return all(LABEL.fullmatch(name) for name in header)


def _label(name: str) -> int | None:
    match = LABEL.fullmatch(name)
    return int(match[1]) if match else None
