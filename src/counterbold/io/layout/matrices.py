"""Cutting an array into single matrices, each (regions, regions) or a vector of one triangle."""

import math
from dataclasses import replace

import numpy as np

from counterbold.data.kinds.matrices.forms import VECTOR_ORDERS
from counterbold.errors import InputError, format_names, format_shape
from counterbold.io.arrays.connectivity import (
    FEWEST_NODES_OF_VECTOR,
    holds_matrices,
    is_edge_list,
    nodes_of_triangle,
    unrolled_axis,
)
from counterbold.io.layout.stacks import LayoutHints, count_people, flatten, is_vector, unstack
from counterbold.io.names.edges import parse_edge_names
from counterbold.io.recording import Recording


def split_matrices(recording: Recording, hints: LayoutHints) -> list[Recording]:
    """Return the matrices that an array holds. Their `columns` name the regions.

    A table that is not square comes back as it is. That is an error only once it is known to be
    somebody's scan.
    """
    shape = recording.shape
    if len(shape) == 3:
        return unstack(recording, _axis_of_scans(recording, hints.axes))
    if len(shape) not in (1, 2):
        raise InputError(f"its shape is {format_shape(shape)}, not that of a matrix or a stack")
    if recording.layout in VECTOR_ORDERS:  # its sidecar has said all
        return [recording]
    if is_vector(recording):
        vector = recording if len(shape) == 1 else flatten(recording)
        return _fold_whole_matrices([_name_regions(vector)])
    if is_edge_list(recording.values):
        return [_fill_matrix(recording)]
    edge_axis = _axis_of_edges(recording, hints)
    if edge_axis is None:
        return [recording]
    table = recording if edge_axis == 1 else recording.transposed()
    return _fold_whole_matrices(unstack(_name_regions(table), 0))


def _fill_matrix(edge_list: Recording) -> Recording:
    """Make (regions, regions) of rows that each hold two regions' numbers and their connection."""
    table = np.asarray(edge_list.values)
    labels, indices = np.unique(table[:, :2], return_inverse=True)
    rows, columns = indices.reshape(-1, 2).T
    matrix = np.zeros((len(labels), len(labels)))
    matrix[columns, rows] = table[:, 2]
    matrix[rows, columns] = table[:, 2]  # last, so that a directed list stays asymmetric
    names = [f"{label:.0f}" for label in labels]
    note = "Each list of connections is read as (regions, regions)."
    return replace(edge_list, values=matrix, columns=names, rows=None).with_notes(note)


def _axis_of_scans(stack: Recording, axes: list[str]) -> int:
    if "scans" in axes and len(axes) == 3:
        return axes.index("scans")
    shape = stack.shape
    candidates = [axis for axis in (0, 2, 1) if shape[axis - 1] == shape[axis - 2]]
    if not candidates:
        raise InputError(f"it is a stack of {format_shape(shape)}, and a matrix is square")
    if len(candidates) > 1:  # as many scans as regions
        middle = shape[0] // 2
        candidates.sort(key=lambda axis: not holds_matrices(stack.values.take(middle, axis)))
    return candidates[0]


def _axis_of_edges(table: Recording, hints: LayoutHints) -> int | None:
    """Return the axis along which a table of vectors lists the edges, or None for one matrix."""
    if hints.axes:
        return hints.axes.index("edges") if "edges" in hints.axes else None
    for axis, names in ((1, table.columns), (0, table.rows)):
        if names and parse_edge_names(tuple(names)):
            return axis
    if table.shape[0] == table.shape[1] and not hints.is_only_array:
        return None
    if holds_matrices(table.values):
        return None
    if (unrolled := unrolled_axis(table.values)) is not None:
        return unrolled
    n_listed = count_people(table) or (hints.n_table_rows if hints.is_only_array else 0)
    if n_listed > 1 and n_listed in table.shape:
        return 1 - table.shape.index(n_listed)
    longer = int(np.argmax(table.shape))
    n_regions = nodes_of_triangle(table.shape[longer]) or 0
    # Among other files, it is more likely a series of 120 or 300 frames.
    is_long = hints.is_only_array and table.shape[longer] > 2 * table.shape[1 - longer]
    return longer if is_long and n_regions >= FEWEST_NODES_OF_VECTOR else None


def _name_regions(vectors: Recording) -> Recording:
    """Replace the names of the edges, which are on the last axis, by those of their regions."""
    names = vectors.columns or []
    edges = parse_edge_names(tuple(names))
    if not edges:
        return replace(vectors, columns=None, layout=None)
    notes = []
    if others := sorted(set(range(len(names))) - set(edges.columns)):
        dropped = format_names(names[i] for i in others)
        notes.append(f"Columns that name no pair of regions are dropped: {dropped}.")
    if edges.columns != sorted(edges.columns):
        notes.append("The connections are put in nilearn's order: the lower triangle, row by row.")
    values = vectors.values
    if notes:
        values = values.take(edges.columns, len(vectors.shape) - 1)
    named = replace(vectors, values=values, columns=edges.regions, layout=edges.form.name)
    return named.with_notes(*notes)


def _fold_whole_matrices(vectors: list[Recording]) -> list[Recording]:
    """Make (regions, regions) of vectors that hold both triangles."""
    (length,) = vectors[0].shape
    side = math.isqrt(length)
    if side * side != length or not holds_matrices(np.reshape(vectors[0].values, (side, side))):
        return vectors
    note = "Each vector holds a whole matrix, and is read as (regions, regions)."
    return [
        replace(vector, values=vector.values.reshape((side, side))).with_notes(note)
        for vector in vectors
    ]
