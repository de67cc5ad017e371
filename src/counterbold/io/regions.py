"""One ordered list of regions for all scans. Named regions are matched by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from counterbold.data.cohort import numbered
from counterbold.errors import InputError, some
from counterbold.io.recording import Recording


def align(recordings: Sequence[Recording]) -> tuple[list[Recording], tuple[str, ...]]:
    width = Counter(r.values.shape[1] for r in recordings).most_common(1)[0][0]
    for r in recordings:
        if r.values.shape[1] != width:
            raise InputError(
                f"{r.path} has {r.values.shape[1]} regions and other scans have {width}. "
                "Extract all scans with one atlas."
            )
    named = Counter(tuple(r.columns) for r in recordings if r.columns)
    regions = named.most_common(1)[0][0] if named else numbered(width)
    return [_reorder(r, regions) for r in recordings], regions


def _reorder(recording: Recording, regions: tuple[str, ...]) -> Recording:
    wanted = [name.casefold() for name in regions]
    found = [name.casefold() for name in recording.columns or regions]
    if found == wanted:
        return recording
    place = {name: i for i, name in enumerate(found)}
    if len(place) < len(found) or place.keys() != set(wanted):
        lacking = [name for name in regions if name.casefold() not in place]
        raise InputError(
            f"{recording.path} has other regions than most scans: it lacks {some(lacking, 3)}."
        )
    order = [place[name] for name in wanted]
    return replace(recording, values=recording.values[:, order], columns=list(regions))
