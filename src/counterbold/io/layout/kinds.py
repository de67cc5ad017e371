"""Deciding which kind of scan the files hold, and how an array of each kind is cut into scans."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from counterbold.data.kinds import KINDS, Kind
from counterbold.data.kinds.maps import Map
from counterbold.data.kinds.series import Series
from counterbold.errors import InputError
from counterbold.io.layout.maps import split_maps
from counterbold.io.layout.matrices import split_matrices
from counterbold.io.layout.series import split_series
from counterbold.io.layout.stacks import LayoutHints, is_vector
from counterbold.io.names.identifiers import OCCASIONS
from counterbold.io.recording import Recording

# For each of KINDS, the function that cuts an array into single scans of that kind.
SPLITTERS: dict[str, Callable[[Recording, LayoutHints], list[Recording]]] = {
    "series": split_series,
    "map": split_maps,
    "matrix": split_matrices,
}


class KindGuess(NamedTuple):
    """The kind that the files suggest, and the reason as a clause for a note."""

    kind: Kind
    reason: str


def parse_layout(layout: str | None) -> tuple[list[str], Kind | None]:
    """Return the axes of a layout such as "frames,regions", and the first kind that has them."""
    if not layout:
        return [], None
    axes = [axis.strip().lower() for axis in layout.split(",")]
    for kind in KINDS.values():
        if sorted(axes) in map(sorted, kind.layouts):
            return axes, kind()
    raise InputError(
        f"Unknown layout {layout!r}. Name the axes in order: frames,regions, with scans for a "
        "stack; for maps, maps,regions or height,width or maps,height,width; for matrices, "
        "scans,rows,columns or scans,edges."
    )


def guess_kind(recordings: Sequence[Recording], n_table_rows: int) -> KindGuess:
    """Guess the kind from the arrays, and from how many rows the participants table has."""
    if sum(map(_holds_maps, recordings)) > len(recordings) / 2:
        reason = "most files hold one vector or volume, or name another scan in each row"
        return KindGuess(Map(), reason)
    shape = recordings[0].shape
    if len(recordings) == 1 and len(shape) == 2 and shape[0] == n_table_rows:
        return KindGuess(Map(), "the participants table has a row for each row of the only file")
    return KindGuess(Series(), "nothing shows them to be maps")


def _holds_maps(recording: Recording) -> bool:
    return recording.kind == Map.name or is_vector(recording) or _has_row_per_scan(recording)


def _has_row_per_scan(recording: Recording) -> bool:
    """Whether no two rows share their person, run and condition, as frames would."""
    facts = recording.facts or {}
    if len(recording.shape) != 2 or recording.cell or "sub" not in facts:
        return False
    columns = [facts[key] for key in ("sub", *OCCASIONS, "condition") if key in facts]
    return len(set(zip(*columns, strict=False))) == len(facts["sub"])
