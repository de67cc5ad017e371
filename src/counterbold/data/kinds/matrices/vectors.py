"""Telling which order vectors of one triangle are in, and whether they hold the diagonal."""

from typing import NamedTuple

import numpy as np

from counterbold.data.kinds.matrices.forms import (
    VECTOR_ORDERS,
    Form,
    edge_regions,
    positions,
    symmetric,
    triangle_side,
)
from counterbold.data.kinds.matrices.measures import PARTIAL_Z, MatrixValues
from counterbold.errors import InputError

NILEARN_SCALE = 2**0.5  # its vectors hold the diagonal divided by this
TESTED_VECTORS = 8  # for being positive semidefinite
FOLDED_VECTORS = 30  # for their structure
PINNED_VARIANCE = 0.5  # of the diagonal of z-scored series, at most, as a share of the edges'
PINNED_VALUES = 100  # on the diagonals together, at least, to show that
SHARED_VARIANCE = 10.0  # how many times more a tangent matrix's trace varies than sums of edges


class VectorForm(NamedTuple):
    """How vectors fold into matrices."""

    form: Form
    diagonal_scale: float = 1.0  # from a vector's diagonal to the matrix's
    notes: tuple[str, ...] = ()  # if it is a guess


def infer_form(
    vectors: list[np.ndarray], measure: str | None, regions: int | None, order: str | None
) -> VectorForm:
    """Choose the form. The measure, the number of regions and the order are given if known."""
    side = triangle_side(len(vectors[0]))
    if regions not in (None, side, side + 1):
        raise InputError(
            f"it has {len(vectors[0]):,} values, which fit {side + 1} regions, or {side} with the "
            f"diagonal, and not the {regions} that are named"
        )
    orders = (order,) if order else VECTOR_ORDERS
    with_diagonal = [Form(name, side) for name in orders if regions != side + 1]
    without_diagonal = [Form(name, side + 1, has_diagonal=False) for name in orders]
    if shown := _form_shown_by_diagonal(vectors, with_diagonal, measure):
        return shown
    if regions == side or (with_diagonal and measure == "covariance"):
        return VectorForm(_most_structured(vectors, with_diagonal) or with_diagonal[0])
    if order and regions:
        return VectorForm(without_diagonal[0])
    has_negatives = (vectors[0] < 0).any()
    if measure not in (None, "tangent") or not has_negatives:
        with_diagonal = []
    for form in with_diagonal:
        if _has_tangent_diagonal(vectors, form):
            return VectorForm(form)
    if valid := _semidefinite_forms(vectors, without_diagonal, measure):
        return VectorForm(_most_structured(vectors, valid) or valid[0])
    if structured := _most_structured(vectors, without_diagonal + with_diagonal):
        return VectorForm(structured)
    note = (
        f"The vectors were read as the lower triangle of {side + 1} regions, row by row and "
        "without the diagonal, as nilearn writes them. Their values do not confirm that."
    )
    if regions is None:
        note += " If they hold the diagonal, name the regions, with regions= or an atlas."
    return VectorForm(without_diagonal[0], notes=(note,))


def _form_shown_by_diagonal(
    vectors: list[np.ndarray], forms: list[Form], measure: str | None
) -> VectorForm | None:
    """Find a form whose diagonal holds variances, or one number."""
    for form in forms:
        for scale in (1.0, NILEARN_SCALE) if measure in (None, "covariance") else ():
            matrices = [MatrixValues.of(x, form, scale) for x in vectors[:TESTED_VECTORS]]
            has_variances = measure or all(m.diagonal_fill == "varied" for m in matrices)
            if has_variances and all(m.could_be("covariance") for m in matrices):
                return VectorForm(form, scale)
        if _has_filled_diagonal(vectors, form):
            return VectorForm(form)
    return None


def _has_filled_diagonal(vectors: list[np.ndarray], form: Form) -> bool:
    """A graph has zeros and ones anywhere, so only a diagonal that chance would not give counts."""
    fills = {MatrixValues.of(x, form).diagonal_fill for x in vectors[:TESTED_VECTORS]}
    if len(fills) > 1 or "varied" in fills:
        return False
    x = np.stack(vectors)
    index = positions(form)
    fill = np.fmax.reduce(x[0, index.diagonal])  # a region without signal may have a zero
    is_fill = np.isclose(x, fill, equal_nan=True)
    is_common = is_fill[:, index.edges].mean() > 0.01
    if is_common and not is_fill[:, index.diagonal].all():
        return False
    return bool(is_fill[:, index.edges].all(0).mean() ** form.regions < 1e-4)


def _has_tangent_diagonal(vectors: list[np.ndarray], form: Form) -> bool:
    """A tangent matrix's trace is a log-determinant, less the cohort's mean.

    So it falls as the edges grow, or it varies far more than sums of edges do, even of edges
    between neighbours. If the series were z-scored, the diagonal may instead vary very little.
    """
    if len(vectors) < TESTED_VECTORS:
        return False
    x = np.nan_to_num(np.stack(vectors), posinf=0, neginf=0)
    index = positions(form)
    traces = x[:, index.diagonal].sum(1)
    is_centred = np.square(x.mean(0)).sum() < (0.02 + 2 / len(x)) * x.var(0).sum()
    if not is_centred or abs(traces.mean()) >= traces.std():
        return False
    variances = x.var(0)
    is_pinned = variances[index.diagonal].mean() < PINNED_VARIANCE * variances[index.edges].mean()
    if is_pinned and len(x) * form.regions >= PINNED_VALUES:
        return True
    first, second = edge_regions(form.regions)
    neighbours = x[:, index.edges[second == first + 1]].sum(1)
    if traces.var() > SHARED_VARIANCE * neighbours.var():
        return True
    chance = max(0.3, 3 / len(x) ** 0.5)
    return bool(np.corrcoef(traces, x[:, index.edges].sum(1))[0, 1] < -chance)


def _semidefinite_forms(
    vectors: list[np.ndarray], forms: list[Form], measure: str | None
) -> list[Form]:
    """The forms in which the vectors are valid r or partial correlations, or else valid z."""

    def are_valid(form: Form, candidate: str) -> bool:
        if measure not in (None, "fisher_z" if candidate == PARTIAL_Z else candidate):
            return False
        return all(MatrixValues.of(x, form).could_be(candidate) for x in vectors[:TESTED_VECTORS])

    for candidates in (("correlation", "partial"), ("fisher_z", PARTIAL_Z)):
        if valid := [form for form in forms if any(are_valid(form, c) for c in candidates)]:
            return valid
    return []


def _most_structured(vectors: list[np.ndarray], forms: list[Form]) -> Form | None:
    """Return the form in which the matrices have clearly the most structure, if there is one.

    Regions that belong together give a matrix a few large eigenvalues, and a wrong order breaks
    these up. The best form must beat the first one, or the first one must beat all others.
    """
    if len(forms) == 1:
        return forms[0]
    scores = np.array([[_structure(x, form) for x in vectors[:FOLDED_VECTORS]] for form in forms])
    best, second, *_ = np.argsort(-scores.mean(1), kind="stable")
    gains = scores[best] - scores[second if best == 0 else 0]
    regions = forms[best].regions
    spread = max(gains.std(), 1.3 / regions)  # that of noise
    least_gain = max(0.05, 2 / regions, 4 * spread / len(gains) ** 0.5)
    return forms[best] if gains.mean() > least_gain else None


def _structure(vector: np.ndarray, form: Form) -> float:
    """Return log(Σλ⁴) for the z-scored edges, less that of noise."""
    edges = np.nan_to_num(vector.take(positions(form).edges), posinf=0, neginf=0)
    if not np.ptp(edges):
        return 0.0
    n = form.regions
    matrix = symmetric(((edges - edges.mean()) / edges.std()).astype(np.float32), 0, n)
    return float(np.log(np.square(matrix @ matrix).sum() / (n * (n - 1) * (2 * n - 3))))
