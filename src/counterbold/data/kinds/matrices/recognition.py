"""Deciding the one form and the one measure of a cohort's matrices from their values."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from counterbold.data import limits
from counterbold.data.kinds.matrices.forms import Form, positions, square_form, triangle_side
from counterbold.data.kinds.matrices.measures import MEASURES, MatrixValues
from counterbold.data.placeholders import without_codes
from counterbold.data.splits import subsample
from counterbold.errors import InputError, format_shape, require_choice

NILEARN_SCALE = 2**0.5  # its vectors hold the diagonal divided by this
SAMPLED_VECTORS = 8  # to decide their order from
SHARED_VARIANCE = 10.0  # how many times chance a tangent vector's diagonal must vary together
VECTOR_ORDERS = ("lower_vector", "upper_vector")
SAY_WHICH = "Say which measure they are, with measure= (--measure)"


class Recognised(NamedTuple):
    """The fields of `Matrix`, and notes on whatever was inferred."""

    measure: str
    form: Form
    diagonal: str
    filler: str
    diagonal_scale: float
    notes: list[str]


class UnclearMeasureError(InputError):
    """The values do not show which measure they are."""

    may_be_correlations = False  # whether they are in range, with a diagonal that r may have


class _Seen(NamedTuple):
    """What is kept of one matrix, so that a large cohort need not be in memory."""

    form: Form
    diagonal: str
    filler: str
    largest: float
    measures: tuple[str, ...]  # that it could be, the likeliest first


def recognise(
    arrays: Sequence[ArrayLike],
    names: Sequence[str],
    measure: str | None,
    regions: int | None,
    order: str | None = None,
) -> Recognised:
    """Settle the form and the measure. Each array is read once, and a few vectors again.

    Args:
        arrays: The matrices, or objects that NumPy reads them from.
        names: Of the arrays, for errors.
        measure: The one that the user named, if any.
        regions: Their number, if it is known.
        order: "lower_vector" or "upper_vector", if the arrays are vectors whose order is known.
    """
    if measure is not None:
        require_choice("measure", measure, MEASURES)
    with _naming(names[0]):
        first = np.asarray(arrays[0])
    form_of_vectors, scale, notes = Form("square", 0), 1.0, list[str]()
    if first.ndim == 1:
        form_of_vectors, scale, notes = vector_form(arrays, names, measure, regions, order)
    shapes = []
    seen_by_index = {}
    for i, (array, name) in enumerate(zip(arrays, names, strict=True)):
        with _naming(name):
            x = _with_gaps(array)
            require_matrix_shape(x.shape)
            shapes.append(x.shape)
            if x.ndim == 1 and x.shape != first.shape:
                continue
            form = square_form(x) if x.ndim == 2 else form_of_vectors
            if matrix := _look_at(x, form, scale, measure):
                seen_by_index[i] = matrix
    require_one_size(shapes, names)
    if not seen_by_index:
        raise InputError(f"{names[0]}: it holds no connection with a number.")
    seen = list(seen_by_index.values())
    names = [names[i] for i in seen_by_index]
    _require_one_kind_of_diagonal(seen, names)
    if measure is None:
        measure = _shared_measure(seen, names)
        notes.append(
            f"The matrices were read as {MEASURES[measure].plural}, judging by their values. If "
            "they are something else, give measure= (--measure)."
        )
    saved_as = Counter((matrix.form, matrix.diagonal, matrix.filler) for matrix in seen)
    form, diagonal, filler = saved_as.most_common(1)[0][0]
    if MEASURES[measure].has_diagonal and diagonal not in ("", "nan", "inf", "0"):
        diagonal = "data"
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


def _values(x: np.ndarray, form: Form, diagonal_scale: float = 1.0) -> MatrixValues:
    index = positions(form)
    return MatrixValues(x.take(index.edges), diagonal_scale * x.take(index.diagonal), form.regions)


def _look_at(x: np.ndarray, form: Form, diagonal_scale: float, stated: str | None) -> _Seen | None:
    """A matrix without any number says nothing about the others, and is refused when cleaned."""
    values = _values(x, form, diagonal_scale)
    if values.regions < 2:
        return None
    if stated and (fault := values.outside_range(stated)):
        raise InputError(fault)
    filler = ""
    if form.name in ("upper", "lower"):
        filler = "nan" if np.isnan(x[-1, 0] if form.name == "upper" else x[0, -1]) else "0"
    measures = (stated,) if stated else _possible_measures(values)
    return _Seen(form, values.diagonal_fill, filler, values.largest, measures)


def _possible_measures(values: MatrixValues) -> tuple[str, ...]:
    """The first three settle it. A cohort whose other members disagree is dealt with later."""
    for measure in ("binary", "correlation", "covariance"):
        if values.could_be(measure):
            return (measure,)
    return tuple(m for m in ("partial", "fisher_z", "tangent", "weights") if values.could_be(m))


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


def _shared_measure(seen: list[_Seen], names: Sequence[str]) -> str:
    likeliest = [matrix.measures[0] if matrix.measures else None for matrix in seen]
    counts = Counter(likeliest)
    (usual, _), *others = counts.most_common()
    if "correlation" in counts and (measure := _measure_with_weak_members(seen, likeliest)):
        return measure
    if usual is None:
        error = UnclearMeasureError(
            f"{names[likeliest.index(None)]}: {_why_nothing_fits(seen, likeliest)}."
        )
        error.may_be_correlations = all(m.largest <= 1 and m.diagonal != "inf" for m in seen)
        raise error
    if not others:
        rivals = set.intersection(*(set(matrix.measures) for matrix in seen))
        if rivals >= {"partial", "fisher_z"} and seen[0].diagonal != "1":
            raise InputError(
                f"{names[0]}: the matrices could be partial correlations or Fisher z. {SAY_WHICH}."
            )
        return usual
    shared = set.intersection(*(set(matrix.measures) for matrix in seen))
    if shared:
        return next(measure for measure in MEASURES if measure in shared)
    odd = next(i for i, matrix in enumerate(seen) if usual not in matrix.measures)
    usual_name, plural = names[likeliest.index(usual)], MEASURES[usual].plural
    if MEASURES[usual].is_correlation and seen[odd].largest > 1 and not seen[odd].measures:
        raise InputError(
            f"{names[odd]}: it holds a value of size {seen[odd].largest:.4g}, which is out of "
            f"range: the others, such as {usual_name}, are {plural}, between -1 and 1."
        )
    what = f"holds {MEASURES[seen[odd].measures[0]].plural}" if seen[odd].measures else "does not"
    raise InputError(
        f"{names[odd]}: the matrices seem to be of mixed measures. {usual_name} holds {plural}, "
        f"and this one {what}. Convert them all to one measure or, if they are of one, name it "
        "with measure= (--measure)."
    )


def _measure_with_weak_members(seen: list[_Seen], likeliest: list[str | None]) -> str | None:
    """Weak partial correlations, z or weights pass for correlations. The others then decide."""
    weak = [matrix for matrix, first in zip(seen, likeliest, strict=True) if first == "correlation"]
    strong = [matrix for matrix in seen if matrix.measures[:1] != ("correlation",)]
    if len(strong) < max(2, len(seen) / 10) or {m.diagonal for m in weak} != {strong[0].diagonal}:
        return None
    fitting = [
        m for m in ("partial", "fisher_z", "weights") if all(m in s.measures for s in strong)
    ]
    if not fitting or fitting[:2] == ["partial", "fisher_z"]:
        return None
    weak_peaks, strong_peaks = ([matrix.largest for matrix in group] for group in (weak, strong))
    gap = min(strong_peaks) - max(weak_peaks)
    form_two_groups = gap > max(np.std(weak_peaks), np.std(strong_peaks))
    return None if form_two_groups else fitting[0]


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
) -> tuple[Form, float, list[str]]:
    """Return the form of vectors, the scale of their diagonal, and a note if it is a guess."""
    shapes = [np.shape(array) for array in subsample(arrays, 100)]
    usual_shape = Counter(shapes).most_common(1)[0][0]
    sample = [_with_gaps(x) for x in subsample(arrays, 100) if np.shape(x) == usual_shape]
    with _naming(names[0]):
        require_matrix_shape(usual_shape)
        return _vector_form(sample, measure, regions, (order,) if order else VECTOR_ORDERS)


def _vector_form(
    vectors: list[np.ndarray], measure: str | None, regions: int | None, orders: tuple[str, ...]
) -> tuple[Form, float, list[str]]:
    side = triangle_side(len(vectors[0]))
    if regions not in (None, side, side + 1):
        raise InputError(
            f"it has {len(vectors[0]):,} values, which fit {side + 1} regions, or {side} with the "
            f"diagonal, and not the {regions} that are named"
        )
    few = vectors[:SAMPLED_VECTORS]

    def all_are(form: Form, test: Callable[[MatrixValues], bool], scale: float = 1.0) -> bool:
        return all(test(_values(x, form, scale)) for x in few)

    if regions != side + 1:
        for form in (Form(order, side) for order in orders):
            for scale in (1.0, NILEARN_SCALE) if measure in (None, "covariance") else ():
                has_variances = measure or all_are(form, lambda v: v.diagonal_fill == "varied")
                if has_variances and all_are(form, lambda v: v.could_be("covariance"), scale):
                    return form, scale, []
            if _has_filled_diagonal(vectors, form):
                return form, 1.0, []
        with_diagonal = Form(orders[0], side)
        if regions == side or measure == "covariance":
            return with_diagonal, 1.0, []
        if measure in (None, "tangent") and _diagonal_varies_together(vectors, with_diagonal):
            return with_diagonal, 1.0, []
    forms = [Form(order, side + 1, has_diagonal=False) for order in orders]
    if len(forms) == 1:
        return forms[0], 1.0, []
    for candidate in ("correlation", "partial", "fisher_z"):
        for form in forms if measure in (None, candidate) else ():
            if all_are(form, partial(MatrixValues.could_be, measure=candidate)):
                return form, 1.0, []
    note = (
        f"The vectors were read as the lower triangle of {side + 1} regions, row by row and "
        "without the diagonal. If they hold the diagonal, name the regions, with regions= or an "
        "atlas."
    )
    return forms[0], 1.0, [note]


def _has_filled_diagonal(vectors: list[np.ndarray], form: Form) -> bool:
    """A sparse graph has zeros anywhere, so only a diagonal that chance would not give counts."""
    fills = {_values(x, form).diagonal_fill for x in vectors[:SAMPLED_VECTORS]}
    if len(fills) > 1 or "varied" in fills:
        return False
    x = np.stack(vectors)
    is_constant = (x == x[0]).all(0) | np.isnan(x).all(0)
    alike = is_constant & np.isclose(x[0], x[0, -1], equal_nan=True)
    return bool(alike.take(positions(form).edges).mean() ** form.regions < 1e-4)


def _diagonal_varies_together(vectors: list[np.ndarray], form: Form) -> bool:
    """A tangent matrix's trace is a log-determinant, so it varies far more than a sum of edges."""
    if len(vectors) < SAMPLED_VECTORS:
        return False
    x = np.nan_to_num(np.stack(vectors))
    index = positions(form)
    rng = np.random.default_rng(0)
    sums = [x[:, rng.choice(index.edges, form.regions)].sum(1).var() for _ in range(20)]
    return bool(x[:, index.diagonal].sum(1).var() > SHARED_VARIANCE * np.median(sums))
