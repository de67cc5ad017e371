"""Deciding the one form and the one measure of a cohort's matrices from their values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from counterbold.data import limits
from counterbold.data.kinds.matrices.forms import Form, square_form, triangle_side
from counterbold.data.kinds.matrices.measures import LARGEST_Z, MEASURES, PARTIAL_Z, MatrixValues
from counterbold.data.kinds.matrices.vectors import NILEARN_SCALE, VectorForm, infer_form
from counterbold.data.placeholders import without_codes
from counterbold.data.splits import subsample
from counterbold.errors import InputError, format_shape, require_choice

SAMPLED_VECTORS = 100  # to decide their form from
ANY_CORRELATION = "corr"  # people call r, z and partial correlations by this one word
SAY_WHICH = "Say which measure they are, with measure= (--measure)"


class Recognised(NamedTuple):
    """The fields of `Matrix`, and notes on whatever was inferred."""

    measure: str
    form: Form
    diagonal: str
    filler: str
    diagonal_scale: float
    notes: list[str]


class _Seen(NamedTuple):
    """What is kept of one matrix, so that a large cohort need not be in memory."""

    form: Form
    diagonal: str
    filler: str
    largest: float
    is_sparse_weights: bool  # thresholded, with nothing below zero
    measures: tuple[str, ...]  # that it could be, the likeliest first


def recognise(
    arrays: Sequence[ArrayLike],
    names: Sequence[str],
    measure: str | None,
    regions: int | None,
    order: str | None = None,
    suggested: str | None = None,
) -> Recognised:
    """Settle the form and the measure. Each array is read once, and a few vectors again.

    Args:
        arrays: The matrices, or objects that NumPy reads them from.
        names: Of the arrays, for errors.
        measure: The one that the user named, if any.
        regions: Their number, if it is known.
        order: "lower_vector" or "upper_vector", if the arrays are vectors whose order is known.
        suggested: The measure that the files' names give, or ANY_CORRELATION.
    """
    if measure is not None:
        require_choice("measure", measure, MEASURES)
    with _naming(names[0]):
        first = np.asarray(arrays[0])
    vectors = vector_form(arrays, names, measure, regions, order) if first.ndim == 1 else None
    scale = vectors.diagonal_scale if vectors else 1.0
    notes = list(vectors.notes) if vectors else []
    shapes = []
    seen_by_index = {}
    for i, (array, name) in enumerate(zip(arrays, names, strict=True)):
        with _naming(name):
            x = _with_gaps(array)
            require_matrix_shape(x.shape)
            shapes.append(x.shape)
            if x.ndim == 1 and x.shape != first.shape:
                continue
            form = vectors.form if vectors and x.ndim == 1 else square_form(x)
            if matrix := _look_at(x, form, scale, measure):
                seen_by_index[i] = matrix
    require_one_size(shapes, names)
    if not seen_by_index:
        raise InputError(f"{names[0]}: it holds no connection with a number.")
    seen = list(seen_by_index.values())
    names = [names[i] for i in seen_by_index]
    _require_one_kind_of_diagonal(seen, names)
    if measure is None:
        measure, evidence = _decide_measure(seen, names, suggested)
        notes.append(
            f"The matrices were read as {MEASURES[measure].plural}, judging by their {evidence}. "
            "If they are something else, give measure= (--measure)."
        )
    saved_as = Counter((matrix.form, matrix.diagonal, matrix.filler) for matrix in seen)
    form, diagonal, filler = saved_as.most_common(1)[0][0]
    if MEASURES[measure].has_diagonal and diagonal not in ("", "nan", "inf", "0"):
        diagonal = "data"
    if measure == "tangent" and form.name == "lower_vector" and form.has_diagonal:
        scale = NILEARN_SCALE  # the values cannot show it, and such vectors come from nilearn
    if len({matrix.form for matrix in seen}) > 1 or (len(saved_as) > 1 and diagonal != "data"):
        notes.append(
            "The matrices differ in their diagonal or triangle; all were given the commonest form."
        )
    return Recognised(measure, form, diagonal, filler, scale, notes)


def require_matrix_shape(shape: tuple[int, ...]) -> None:
    """Refuse what can be neither a matrix nor one triangle of it."""
    if len(shape) not in (1, 2) or min(shape) < 2:
        raise InputError(f"expected (regions, regions) or a vector of edges, found shape {shape}")
    side = max(shape) if len(shape) == 2 else triangle_side(shape[0])
    if len(shape) == 1 or shape[0] == shape[1]:
        limits.require_within(side, limits.REGIONS, "regions")


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: {error}.") from None


def _with_gaps(array: ArrayLike) -> np.ndarray:
    x = np.asarray(array)
    x = x if x.dtype == np.float32 else x.astype(float)
    return without_codes(x.reshape(-1, 1)).reshape(x.shape) if x.size else x


def _look_at(x: np.ndarray, form: Form, diagonal_scale: float, stated: str | None) -> _Seen | None:
    """A matrix without any number says nothing about the others, and is refused when cleaned."""
    values = MatrixValues.of(x, form, diagonal_scale)
    if values.regions < 2:
        return None
    if stated and (fault := values.outside_range(stated)):
        raise InputError(fault)
    filler = ""
    if form.name in ("upper", "lower"):
        filler = "nan" if np.isnan(x[-1, 0] if form.name == "upper" else x[0, -1]) else "0"
    if stated:
        return _Seen(form, values.diagonal_fill, filler, values.largest, False, (stated,))
    is_sparse_weights = values.is_thresholded and values.could_be("weights")
    measures = _possible_measures(values)
    return _Seen(form, values.diagonal_fill, filler, values.largest, is_sparse_weights, measures)


def _possible_measures(values: MatrixValues) -> tuple[str, ...]:
    """List what one matrix could be. Tests that no cohort's decision needs are spared."""
    if values.could_be("binary"):
        return ("binary",)
    if values.could_be("correlation"):
        likeliest, others = ["correlation"], ["partial"]
    elif values.could_be("covariance"):
        likeliest, others = ["covariance"], []
    else:
        likeliest, others = [], ["partial", "fisher_z", PARTIAL_Z, "tangent"]
    return (*likeliest, *filter(values.could_be, [*others, "weights"]))


def require_one_size(shapes: list[tuple[int, ...]], names: Sequence[str]) -> None:
    """Refuse, by its name, an array whose shape is not that of most."""
    usual = Counter(shapes).most_common(1)[0][0]
    for shape, name in zip(shapes, names, strict=True):
        if shape != usual:
            raise InputError(
                f"{name}: it is {format_shape(shape)}, but {names[shapes.index(usual)]} is "
                f"{format_shape(usual)}. All matrices need the same regions, in the same form."
            )


def _require_one_kind_of_diagonal(seen: list[_Seen], names: Sequence[str]) -> None:
    """A unit diagonal goes with r, an infinite one with z, and a varied one with covariances."""
    telling = [i for i, matrix in enumerate(seen) if matrix.diagonal in ("1", "inf", "varied")]
    fills = Counter(seen[i].diagonal for i in telling)
    if len(fills) > 1:
        (usual, _), (other, _), *_ = fills.most_common()
        name_of = {seen[i].diagonal: names[i] for i in reversed(telling)}
        raise InputError(
            f"{name_of[other]}: the matrices are of mixed measures. Its diagonal is {other}, and "
            f"that of {name_of[usual]} is {usual}. Convert them all to one measure."
        )


def _decide_measure(
    seen: list[_Seen], names: Sequence[str], suggested: str | None
) -> tuple[str, str]:
    """Return the measure, and what shows it. A name counts only where the values allow it."""
    if suggested in MEASURES and _allow(seen, suggested):
        return suggested, "names and values"
    try:
        return _shared_measure(seen, names), "values"
    except InputError:
        if suggested == ANY_CORRELATION and _allow(seen, "correlation"):
            return "correlation", "names"
        raise


def _allow(seen: list[_Seen], measure: str) -> bool:
    """Whether the matrices may be of that measure, even if thresholded, weak or pairwise."""

    def allows(matrix: _Seen) -> bool:
        if measure in matrix.measures or "binary" in matrix.measures:
            return measure in matrix.measures
        is_in_range = matrix.largest <= 1 and matrix.diagonal != "inf"
        if measure == "correlation":
            return is_in_range and "partial" not in matrix.measures
        if measure == "partial":
            return is_in_range and "correlation" not in matrix.measures
        if measure == "fisher_z":
            return matrix.largest <= LARGEST_Z and matrix.diagonal not in ("1", "varied")
        return measure == "tangent" and matrix.diagonal in ("", "0", "nan")

    are_correlations = all("correlation" in matrix.measures for matrix in seen)
    return all(map(allows, seen)) and not (measure == "tangent" and are_correlations)


def _shared_measure(seen: list[_Seen], names: Sequence[str]) -> str:
    """Return the measure that fits all matrices, or raise an error that names one that differs."""
    if all(m.diagonal == "1" and m.largest <= 1 for m in seen):  # z would pass 1 somewhere
        seen = [_without(matrix, "fisher_z", PARTIAL_Z) for matrix in seen]
    shared = set.intersection(*(set(matrix.measures) for matrix in seen))
    are_sparse = np.mean([matrix.is_sparse_weights for matrix in seen]) > 0.5
    if "weights" in shared and are_sparse and seen[0].diagonal not in ("1", "inf"):
        return "weights"
    for measure in (*MEASURES, PARTIAL_Z):
        if measure in shared and measure != "weights":
            return "fisher_z" if measure == PARTIAL_Z else measure
    if _are_z_with_weak_members(seen):
        return "fisher_z"
    if "weights" in shared and _are_one_population(seen):
        return "weights"
    raise _disagreement(seen, names)


def _without(matrix: _Seen, *measures: str) -> _Seen:
    return matrix._replace(measures=tuple(m for m in matrix.measures if m not in measures))


def _are_z_with_weak_members(seen: list[_Seen]) -> bool:
    """Weak Fisher z passes for correlations. The stronger matrices then decide."""
    strong = [matrix for matrix in seen if "correlation" not in matrix.measures]
    are_z = any(all(z in m.measures for m in strong) for z in ("fisher_z", PARTIAL_Z))
    may_be_partial = all("partial" in matrix.measures for matrix in strong)
    return are_z and not may_be_partial and _are_one_population(seen)


def _are_one_population(seen: list[_Seen]) -> bool:
    """Whether the matrices that pass for correlations are merely weaker than the others."""
    weak = [matrix for matrix in seen if "correlation" in matrix.measures]
    strong = [matrix for matrix in seen if "correlation" not in matrix.measures]
    if not weak:
        return True
    if len(strong) < max(2, len(seen) / 10) or {m.diagonal for m in weak} != {strong[0].diagonal}:
        return False
    weak_peaks, strong_peaks = ([matrix.largest for matrix in group] for group in (weak, strong))
    gap = min(strong_peaks) - max(weak_peaks)
    return bool(gap <= max(np.std(weak_peaks), np.std(strong_peaks)))


def _disagreement(seen: list[_Seen], names: Sequence[str]) -> InputError:
    """Write the error for a cohort that no one measure fits."""
    likeliest = [matrix.measures[0] if matrix.measures else None for matrix in seen]
    usual = Counter(likeliest).most_common(1)[0][0]
    usual_name = names[likeliest.index(usual)]
    if usual is None:
        return InputError(f"{usual_name}: {_why_nothing_fits(seen, likeliest)}.")
    odd = next(
        (i for i, matrix in enumerate(seen) if usual not in matrix.measures),
        next(i for i, measure in enumerate(likeliest) if measure != usual),
    )
    plural = _plural(usual)
    is_too_large = usual in ("correlation", "partial") and seen[odd].largest > 1
    if is_too_large and (seen[odd].diagonal == "1" or not seen[odd].measures):
        return InputError(
            f"{names[odd]}: it holds a value of size {seen[odd].largest:.4g}, which is out of "
            f"range: the others, such as {usual_name}, are {plural}, between -1 and 1."
        )
    what = f"holds {_plural(seen[odd].measures[0])}" if seen[odd].measures else "does not"
    return InputError(
        f"{names[odd]}: the matrices seem to be of mixed measures. {usual_name} holds {plural}, "
        f"and this one {what}. Convert them all to one measure or, if they are of one, name it "
        "with measure= (--measure)."
    )


def _plural(measure: str) -> str:
    return MEASURES["fisher_z" if measure == PARTIAL_Z else measure].plural


def _why_nothing_fits(seen: list[_Seen], likeliest: list[str | None]) -> str:
    matrix = seen[likeliest.index(None)]
    if matrix.diagonal == "1" and matrix.largest > 1:
        return (
            f"it has a correlation matrix's unit diagonal, but a value of size "
            f"{matrix.largest:.4g}, which is out of range. If these are no correlations, name "
            "their measure with measure= (--measure)"
        )
    return (
        "its values are not those of a positive semidefinite matrix of r, z or partial "
        "correlations. They may be thresholded or pairwise correlations, tangent-space values or "
        f"signed weights. {SAY_WHICH}: {', '.join(MEASURES)}"
    )


def vector_form(
    arrays: Sequence[ArrayLike],
    names: Sequence[str],
    measure: str | None,
    regions: int | None,
    order: str | None = None,
) -> VectorForm:
    """Settle the form of vectors from a sample of them. The arguments are those of `recognise`."""
    sample = {}
    for i in subsample(range(len(arrays)), SAMPLED_VECTORS):
        with _naming(names[i]):
            sample[i] = _with_gaps(arrays[i])
    require_one_size([x.shape for x in sample.values()], [names[i] for i in sample])
    with _naming(names[0]):
        require_matrix_shape(np.shape(arrays[0]))
        return infer_form(list(sample.values()), measure, regions, order)
