"""Telling connectivity, in any saved form, from series and maps."""

import math
import re
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

from counterbold.errors import InputError
from counterbold.io.names.edges import parse_edge_names
from counterbold.io.recording import OnDisk, Recording

FEWEST_NODES = 4  # a smaller pattern may be chance
FEWEST_NODES_OF_VECTOR = 8
MOST_NODES_OF_VECTOR = 1200  # bounds the time of the eigenvalues
CORNER_NODES = 64  # nodes that suffice to see symmetry
READ_AT_ONCE = 1 << 18  # numbers; of a larger array on disk, only slices are read
CONNECTIVITY_ADVICE = "give --kind matrix (kind=)"
MATRIX_NAME = re.compile(r"[^.]*(matrix|correlations|connectome|connectivity)\.", re.IGNORECASE)

Array = np.ndarray | OnDisk


def refuse_connectivity(recording: Recording, instead_of: str) -> None:
    """Raise an InputError if the recording is connectivity. `instead_of` is what was expected."""
    if form := connectivity_form(recording):
        raise InputError(f"it is {form}, not {instead_of}; {CONNECTIVITY_ADVICE}")


def connectivity_form(recording: Recording) -> str | None:
    """Describe in words what form of connectivity a recording is, or return None if it is none."""
    values = recording.values
    shape = recording.shape
    if math.prod(shape) <= READ_AT_ONCE:
        values = np.asarray(values)
    if len(shape) > 2:
        return "a connectivity matrix for each scan" if holds_matrices(values) else None
    if len(shape) == 2 and (_is_named_as_matrix(recording) or holds_matrices(values)):
        return "a connectivity matrix"
    if len(shape) == 2 and is_edge_list(values):
        return "a connectivity matrix as a list of connections"
    are_pairs = any(
        parse_edge_names(tuple(names or ())) for names in (recording.columns, recording.rows)
    )
    if are_pairs or unrolled_axis(values) is not None:
        return "connectivity, with each matrix unrolled into a vector"
    return None


def holds_matrices(values: Array) -> bool:
    """Tell whether an array is a connectivity matrix, or a stack of them along any axes."""
    shape = values.shape
    if len(shape) < 2 or min(shape) == 0:
        return False
    if len(shape) == 2:
        return _is_matrix(values)
    for axis, length in enumerate(shape):
        other_lengths = sorted((*shape[:axis], *shape[axis + 1 :]))
        is_near_square = any(short >= 0.8 * long for short, long in pairwise(other_lengths))
        indices = {0, length // 2}  # the first matrix may be empty
        if is_near_square and any(holds_matrices(values.take(i, axis)) for i in indices):
            return True
    return False


def _is_matrix(values: Array) -> bool:
    """A symmetric corner also shows matrices joined end to end, or one with extra columns."""
    height, width = values.shape
    size = min(height, width)
    if size >= 0.8 * max(height, width) and _is_nearly_square_matrix(np.asarray(values)):
        return True
    side = min(size, CORNER_NODES)
    corners = (
        values.take(list(range(top, top + side)), 0).take(list(range(left, left + side)), 1)
        for top, left in ((0, 0), (height - size, width - size))
    )
    return size >= FEWEST_NODES and any(_is_symmetric(_zero_gaps(np.asarray(x))) for x in corners)


def _is_nearly_square_matrix(x: np.ndarray) -> bool:
    """Allow for text files, which lose the empty rows of missing regions and of a triangle."""
    has_values = ~np.isnan(x).all(0)
    x = _zero_gaps(x)
    if min(x.shape) < FEWEST_NODES:
        return x.shape[0] == x.shape[1] and not _is_constant(x) and np.allclose(x, x.T)
    if has_values.sum() == len(x) and _is_symmetric(x[:, has_values]):
        return True
    if abs(x.shape[0] - x.shape[1]) > 2:
        return False
    return _is_triangular(x) or _is_triangular(x.T) or _has_fixed_diagonal(x)


def _is_constant(x: np.ndarray) -> bool:
    return bool(np.ptp(x) <= 1e-6 * np.abs(x).max())


def _zero_gaps(x: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(x), x, 0).astype(float, copy=False)


def _is_symmetric(x: np.ndarray) -> bool:
    """Allow for rounding. Pairs at the median, as in a sparse graph or a gap, are no evidence."""
    # A quick test, which rules out most series.
    if np.abs(x - x.T).sum() > 0.5 * np.abs(x - x.mean()).sum():
        return False
    above = np.triu_indices(len(x), 1)
    upper, lower = x[above], x.T[above]
    median = np.median(upper)
    informative = (upper != median) | (lower != median)
    if not informative.any():
        return bool((np.diag(x) != median).all())
    distinct = np.unique(upper)  # so that a code for missing values does not set the scale
    tolerance = 0.05 * np.median(np.abs(distinct - np.median(distinct)))
    agree = np.abs(upper - lower)[informative] <= tolerance
    return bool(agree.mean() >= 0.95 and informative.sum() >= 2)


def _is_triangular(x: np.ndarray) -> bool:
    """Whether it is empty above a diagonal, with values below that in most rows and columns."""
    filled = x != 0
    if filled[0, 3:].any():
        return False
    for offset in (0, 1, 2):
        above = np.triu(np.ones(x.shape, bool), offset + 1)
        if above.sum() >= FEWEST_NODES and not filled[above].any():
            return bool(filled.any(0).mean() > 0.5 and filled.any(1).mean() > 0.5)
    return False


def _has_fixed_diagonal(x: np.ndarray) -> bool:
    """Whether the diagonal has one value, as in a directed matrix.

    Most other entries must differ from that value, unless the matrix is binary.
    """
    diagonal = np.diag(x)
    if x.shape[0] != x.shape[1] or not _is_constant(diagonal):
        return False
    is_binary = np.isin(x, (0, 1)).all() and np.ptp(x) > 0
    return bool(is_binary or np.mean(x == diagonal[0]) < 0.5)


def _is_named_as_matrix(recording: Recording) -> bool:
    """Whether a square table has a matrix's file name, or the same names on both axes."""
    if recording.shape[0] != recording.shape[1]:
        return False
    rows = recording.rows or []
    same_names = rows == recording.columns and not all(map(str.isdigit, rows))
    return same_names or bool(MATRIX_NAME.match(recording.path.name))


def is_edge_list(values: Array) -> bool:
    """Whether each row holds two nodes' numbers and a weight, with every pair once."""
    if values.shape[1] != 3:
        return False
    pairs = _zero_gaps(np.asarray(values))[:, :2]
    n = len(np.unique(pairs))
    is_complete = len(pairs) in (n * (n - 1) // 2, n * (n + 1) // 2, n * (n - 1), n * n)
    return n >= FEWEST_NODES and is_complete and len(np.unique(pairs, axis=0)) == len(pairs)


def nodes_of_triangle(length: int) -> int | None:
    """Return the n for which n (n - 1) / 2 is `length`, if there is one."""
    n = (1 + math.isqrt(1 + 8 * length)) // 2
    return n if n * (n - 1) // 2 == length else None


def unrolled_axis(values: Array) -> int | None:
    """Return the axis along which the vectors are unrolled matrices, going by three of them."""
    for axis, length in enumerate(values.shape):
        side = nodes_of_triangle(length) or math.isqrt(length)
        is_unrolled = length in (side * (side - 1) // 2, side * side)
        is_testable = is_unrolled and FEWEST_NODES_OF_VECTOR <= side <= MOST_NODES_OF_VECTOR
        if is_testable and all(map(_is_unrolled_matrix, _sample_vectors(values, axis))):
            return axis
    return None


def _sample_vectors(values: Array, axis: int) -> Iterator[np.ndarray]:
    if len(values.shape) == 1:
        yield _zero_gaps(np.asarray(values))
        return
    count = values.shape[1 - axis]
    for index in sorted({0, count // 2, count - 1} if count else {}):
        yield _zero_gaps(np.asarray(values.take(index, 1 - axis)))


def _is_unrolled_matrix(vector: np.ndarray) -> bool:
    """Whether it is a whole matrix, or either triangle row by row, with or without the diagonal."""
    side = math.isqrt(len(vector))
    if side * side == len(vector) and _is_symmetric(vector.reshape(side, side)):
        return True
    n = nodes_of_triangle(len(vector))
    if n is None or not np.ptp(vector):
        return False
    for rows, columns in (np.tril_indices(n - 1), np.triu_indices(n - 1)):
        diagonal = vector[rows == columns]
        if _is_constant(diagonal) and np.mean(vector == diagonal[0]) < 0.3:
            return True
    triangles = np.tril_indices(n, -1), np.triu_indices(n, 1)
    # Correlations, negated partial correlations, and the same behind Fisher's z.
    candidates = [vector, -vector] if np.abs(vector).max() <= 1 else []
    candidates += [np.tanh(vector), -np.tanh(vector)] if np.abs(vector).max() < 4 else []
    return any(_are_correlations(r, n, triangle) for r, triangle in product(candidates, triangles))


def _are_correlations(r: np.ndarray, n: int, triangle: tuple[np.ndarray, ...]) -> bool:
    """Whether `r` fills a positive semidefinite matrix, and the same values shuffled do not."""

    def lowest_eigenvalue(entries: np.ndarray) -> float:
        half = np.zeros((n, n))
        half[triangle] = entries
        return float(np.linalg.eigvalsh(np.eye(n) + half + half.T)[0])

    lowest = lowest_eigenvalue(r)
    if lowest < -0.05:  # more than rounding explains
        return False
    shuffled = lowest_eigenvalue(np.random.default_rng(0).permutation(r))
    return shuffled < min(lowest - 0.25, -0.05)
