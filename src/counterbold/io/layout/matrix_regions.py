"""Bringing matrices into one order of regions, on both axes, and settling their measure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from counterbold.data.brain.atlas import Atlas
from counterbold.data.kinds.matrices.forms import Form, positions, square_form, symmetric
from counterbold.data.kinds.matrices.kind import Matrix
from counterbold.data.kinds.matrices.measures import MEASURES
from counterbold.data.kinds.matrices.recognition import (
    recognise,
    require_one_size,
    vector_form,
)
from counterbold.errors import InputError, format_shape
from counterbold.io.layout.regions import (
    Alignment,
    align,
    header_of,
    mark_numbers_as_labels,
    name_columns,
)
from counterbold.io.names.matrices import measure_named_by
from counterbold.io.recording import Recording


@dataclass
class MatrixAlignment(Alignment):
    """An alignment that moves rows with their columns, and leaves each matrix in its form."""

    vector_order: str | None = None  # that all vectors are given, if the matrices are vectors

    def apply(self, recording: Recording) -> np.ndarray:
        """Return a recording's matrix, with NaN in the regions that it lacks."""
        values = np.asarray(recording.values)
        values = values if values.dtype == np.float32 else values.astype(float, copy=False)
        n_regions = len(recording.columns or values)
        in_order = list(range(len(self.regions)))
        places = self.places.get(header_of(recording) or ()) or self.unnamed_places.get(n_regions)
        places = places or list(range(n_regions))
        if places == in_order and recording.layout == self.vector_order:
            return values
        form = _form_of(values, recording.layout, n_regions)
        index = positions(form)
        diagonal = values.take(index.diagonal) if form.has_diagonal else np.nan
        moved = np.full((len(in_order), len(in_order)), np.nan, values.dtype)
        moved[np.ix_(places, places)] = symmetric(values.take(index.edges), diagonal, n_regions)
        if self.vector_order:
            stored = np.tril_indices if self.vector_order == "lower_vector" else np.triu_indices
            offset = -1 if self.vector_order == "lower_vector" else 1
            return moved[stored(len(moved), 0 if form.has_diagonal else offset)]
        if form.name == "upper":
            moved[np.tril_indices(len(moved), -1)] = values[-1, 0]
        elif form.name == "lower":
            moved[np.triu_indices(len(moved), 1)] = values[0, -1]
        return moved


def _form_of(values: np.ndarray, vector_order: str | None, n_regions: int) -> Form:
    if not vector_order:
        return square_form(values)
    return Form(vector_order, n_regions, len(values) > n_regions * (n_regions - 1) // 2)


def arrange_matrices(
    recordings: list[Recording], atlas: Atlas | None, order: Atlas | None, measure: str | None
) -> tuple[list[Recording], MatrixAlignment]:
    """Find the region of each row and column. A vector's `layout` becomes the name of its form."""
    _require_matrices(recordings)
    notes: list[str] = []
    if len(recordings[0].shape) == 1:
        listed = order or atlas
        recordings, notes = _settle_vectors(recordings, len(listed) if listed else None, measure)
    else:
        recordings = [replace(r, layout=None) for r in recordings]
    # A matrix's regions are aligned as those of a map are.
    as_maps = [replace(r, values=np.empty(len(r.columns or range(r.shape[0])))) for r in recordings]
    as_maps = mark_numbers_as_labels(as_maps)
    if order:
        as_maps = [name_columns(r, order) for r in as_maps]
    alignment = MatrixAlignment(
        **vars(align(as_maps, atlas, has_time=False)), vector_order=recordings[0].layout
    )
    alignment.notes += notes
    named = [
        replace(as_map, values=r.values) for as_map, r in zip(as_maps, recordings, strict=True)
    ]
    return named, alignment


def _require_matrices(recordings: list[Recording]) -> None:
    for recording in recordings:
        shape = recording.shape
        if len(shape) == 2 and shape[0] != shape[1]:
            raise InputError(
                f"{recording.where}: it is {format_shape(shape)}, and a connectivity matrix is "
                "square. For a table with a row of edges for each scan, give --layout scans,edges."
            )
    examples = {len(recording.shape): recording for recording in reversed(recordings)}
    if len(examples) > 1:
        raise InputError(
            f"{examples[1].where} holds vectors, and {examples[2].where} a square matrix. All "
            "matrices need the same form."
        )


def _settle_vectors(
    recordings: list[Recording], n_regions: int | None, measure: str | None
) -> tuple[list[Recording], list[str]]:
    """Give vectors without names their order, and columns that count their regions from 0."""
    unnamed = [recording for recording in recordings if not recording.layout]
    if not unnamed:
        return recordings, []
    require_one_size([r.shape for r in unnamed], [r.where for r in unnamed])
    named_measure = _named_measure(unnamed)
    form, _, notes = vector_form(
        [recording.values for recording in unnamed],
        [recording.where for recording in unnamed],
        measure or (named_measure if named_measure in MEASURES else None),
        n_regions,
    )
    counted = [str(i) for i in range(form.regions)]
    settled = [r if r.layout else replace(r, layout=form.name, columns=counted) for r in recordings]
    return settled, list(notes)


@dataclass(frozen=True)
class _Aligned:
    """A matrix that is read and aligned when NumPy asks for it."""

    recording: Recording
    alignment: Alignment

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.alignment.apply(self.recording), dtype)


def settle_matrices(
    recordings: Sequence[Recording], alignment: Alignment, measure: str | None
) -> tuple[Matrix, list[str]]:
    """Check every matrix, and return the kind with its form and measure, and notes on these."""
    arrays = [_Aligned(recording, alignment) for recording in recordings]
    names = [recording.where for recording in recordings]
    order = recordings[0].layout
    seen = recognise(
        arrays, names, measure, len(alignment.regions), order, _named_measure(recordings)
    )
    form, n_regions, _ = seen.form
    kind = Matrix(seen.measure, form, n_regions, seen.diagonal, seen.filler, seen.diagonal_scale)
    return kind, seen.notes


def _named_measure(recordings: Sequence[Recording]) -> str | None:
    """The measure that all formats, variables, files or their folders name."""
    sources = {(recording.measure, recording.path) for recording in recordings}
    named = {
        measure or measure_named_by(f"{path.absolute().parent.name}/{path.name}")
        for measure, path in sources
    }
    return named.pop() if len(named) == 1 else None
