"""Connectivity matrices: (regions, regions), one triangle of that, or a vector of a triangle."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from counterbold.data.kinds.base import Array, Cleaned, Kind
from counterbold.data.kinds.constraints import Constraint
from counterbold.data.kinds.matrices.forms import (
    Form,
    edge_regions,
    missing_regions,
    positions,
    square_form,
    symmetric,
)
from counterbold.data.kinds.matrices.measures import MEASURES, MatrixValues
from counterbold.data.kinds.matrices.recognition import recognise
from counterbold.data.placeholders import missing_codes
from counterbold.errors import InputError, format_shape

if TYPE_CHECKING:
    from torch import Generator, Tensor

DENSE_MEASURES = ("correlation", "fisher_z", "covariance")  # in which a row of zeros is no data


@dataclass(frozen=True)
class Matrix(Kind):
    """A symmetric matrix, kept in the form in which the user has it.

    Its elements are its edges, followed by its diagonal where that is data. Any other diagonal,
    and an empty triangle, stay as they came, even if they are infinite or NaN.
    """

    name: str = field(default="matrix", init=False)
    measure: str = "correlation"
    form: str = "square"  # one of FORMS
    regions: int = 0
    diagonal: str = "1"  # the number on it, as text; "data" or "varied"; "" if it is left out
    filler: str = ""  # the number in the empty triangle, as text
    diagonal_scale: float = 1.0  # from a vector's diagonal to the matrix's

    noun = "connectivity matrices"
    file_suffix = "relmat"
    layouts = (
        frozenset({"rows", "columns"}),
        frozenset({"scans", "rows", "columns"}),
        frozenset({"scans", "edges"}),
    )
    has_connections = True
    has_bounds = True
    values_per_frame = 400

    @classmethod
    def of_arrays(
        cls,
        arrays: Sequence[Any],
        names: Sequence[str],
        measure: str | None = None,
        regions: int | None = None,
    ) -> tuple[Kind, list[str]]:
        seen = recognise(arrays, names, measure, regions)
        form = seen.form
        kind = cls(
            seen.measure, form.name, form.regions, seen.diagonal, seen.filler, seen.diagonal_scale
        )
        return kind, seen.notes

    def __str__(self) -> str:
        shape = {"square": "whole", "upper": "upper triangles", "lower": "lower triangles"}
        diagonal = f"diagonal {self.diagonal}" if self.diagonal else "no diagonal"
        return f"{MEASURES[self.measure].plural} ({shape.get(self.form, 'vectors')}, {diagonal})"

    @property
    def n_edges(self) -> int:
        return self.regions * (self.regions - 1) // 2

    @property
    def edits_diagonal(self) -> bool:
        """Whether the diagonal is among its elements."""
        return self.diagonal == "data"

    @property
    def is_binary(self) -> bool:
        return self.measure == "binary"

    def relative_scales(self, mean: np.ndarray) -> np.ndarray:
        """A covariance is in the product of its regions' units, which may differ widely."""
        if self.measure != "covariance":
            return np.ones_like(mean)
        variances = mean[self.n_edges :]
        variances = np.where(variances > 0, variances, variances.mean())
        first, second = edge_regions(self.regions)
        return np.concatenate([np.sqrt(variances[first] * variances[second]), variances])

    def array_size(self, regions: int, frames: int) -> int:
        return math.prod(self._form.shape)

    def require_shape(self, shape: tuple[int, ...]) -> None:
        if shape != self._form.shape:
            expected = format_shape(self._form.shape)
            raise InputError(f"it is {format_shape(shape)}, and the other matrices are {expected}")

    def missing_codes(self, values: np.ndarray) -> np.ndarray:
        return missing_codes(values.reshape(-1, 1)).reshape(values.shape)

    def _cleaned(self, values: np.ndarray, standardize: bool, fewest: int) -> Cleaned:
        index = positions(self._form if values.ndim == 1 else square_form(values))
        edges, diagonal = values.take(index.edges), values.take(index.diagonal)
        missing = self._missing(edges, diagonal)
        if missing.sum() > self.regions - 2:
            raise InputError("it holds no connection with a number")
        if self.edits_diagonal:
            diagonal = np.where(missing, 0, diagonal)
        elif self.diagonal not in ("", "varied"):
            is_usual = MatrixValues(edges, diagonal, self.regions).diagonal_fill == self.diagonal
            diagonal = np.where(is_usual & ~missing, diagonal, float(self.diagonal))
        if missing.any():
            edges = np.where(self._touching(missing), 0, edges)
        if MEASURES[self.measure].is_correlation:
            edges = edges.clip(-1, 1)
        return Cleaned(self._array(edges, diagonal, np.float32), missing, np.zeros(0, bool))

    def _missing(self, edges: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
        """A region without signal has NaN or, in a matrix with no other zeros, a row of them."""
        missing = missing_regions(edges, self.regions)
        if self.edits_diagonal:
            missing |= ~np.isfinite(diagonal)
        if self.measure in DENSE_MEASURES and not edges.all():
            is_empty = ~symmetric(np.nan_to_num(edges) != 0, False, self.regions).any(0)
            others = edges[~self._touching(is_empty | missing)]
            if (
                len(others)
                and np.count_nonzero(others) > 0.9 * len(others)
                and is_empty.mean() < 0.5
            ):
                missing |= is_empty
        return missing

    def entries(self, regions: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if regions.all():
            return _all_entries(self).copy()
        return self._mask(~self._touching(~regions), regions)

    def encode(self, x: Array) -> Array:
        flat = x.reshape(len(x), 1, math.prod(x.shape[1:]))
        if isinstance(flat, np.ndarray):
            z = flat.take(_elements(self), 2)
        else:
            z = flat[:, 0].index_select(1, _as_index(_elements(self), flat))[:, None]
        if self.diagonal_scale != 1 and "bool" not in str(z.dtype):
            z[:, :, self.n_edges :] *= self.diagonal_scale
        return z

    def decode(self, z: Tensor, like: Tensor) -> Tensor:
        values = z[:, 0].round().abs() if self.is_binary else z[:, 0]
        return self.scatter(values, like)

    def scatter(self, values: Tensor, like: Tensor) -> Tensor:
        """Write (batch, elements) into copies of the arrays `like`, in both triangles."""
        index = positions(self._form)
        flat = like.flatten(1).to(values).expand(len(values), -1).clone()
        edges = values[:, : self.n_edges]
        flat.index_copy_(1, _as_index(index.edges, flat), edges)
        if len(index.mirrored):
            flat.index_copy_(1, _as_index(index.mirrored, flat), edges)
        if self.edits_diagonal:
            diagonal, before = values[:, self.n_edges :], flat[:, index.diagonal]
            is_unchanged = diagonal.detach() == before * self.diagonal_scale
            rescaled = diagonal / self.diagonal_scale
            flat[:, index.diagonal] = rescaled + ((before - rescaled) * is_unchanged).detach()
        return flat.view(len(values), *like.shape[1:])

    def encode_gradient(self, gradient: Tensor) -> Tensor:
        """An edge stands in both triangles, and a model may read either."""
        if self.form == "square":
            gradient = gradient + gradient.mT - gradient.diagonal(0, 1, 2).diag_embed()
        z = self.encode(gradient)
        z[:, :, self.n_edges :] /= self.diagonal_scale**2
        return z

    def constraint(self, original: Tensor, free: Tensor, standardized: bool) -> Constraint:
        from counterbold.data.kinds.matrices import validity  # it imports torch

        if self.measure == "tangent":
            return Constraint(original, free)
        if self.is_binary:
            return validity.Binary(original, free)
        if self.measure == "weights":
            return validity.Bounded(original, free)
        return validity.Semidefinite(original, free, self.measure, self.regions)

    def difference(self, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        return np.subtract(after, before, out=np.zeros_like(before), where=np.isfinite(before))

    def elements_of(self, regions: np.ndarray) -> np.ndarray:
        inside = ~self._touching(~regions)
        return np.concatenate([inside, regions]) if self.edits_diagonal else inside

    def sum_by_region(self, values: np.ndarray) -> np.ndarray:
        edges = values[: self.n_edges]
        total = sum(np.bincount(side, edges, self.regions) for side in edge_regions(self.regions))
        return total + values[self.n_edges :] if self.edits_diagonal else np.asarray(total)

    def source_elements(self, order: np.ndarray) -> np.ndarray:
        edge_of = symmetric(np.arange(self.n_edges), 0, self.regions)
        edges = edge_of[np.ix_(order, order)][edge_regions(self.regions)]
        return np.concatenate([edges, self.n_edges + order]) if self.edits_diagonal else edges

    def noise(self, shape: Sequence[int], mean: float, std: float, generator: Generator) -> Tensor:
        """Correlate random series, since a model may fail on a matrix that is not valid."""
        import torch

        series = torch.randn(4, self.regions, 2 * self.regions + 8, generator=generator)
        series[2:] = 0.8 * series[2:] + 0.6 * series[2:, :1]
        r = np.stack([np.corrcoef(x)[edge_regions(self.regions)] for x in series.numpy()])
        edges = {"binary": r > 0, "weights": np.abs(r), "partial": -r}.get(self.measure, r)
        diagonal = 1.0 if self.diagonal in ("", "data", "varied") else float(self.diagonal)
        return torch.tensor(np.stack([self._array(row, diagonal, np.float32) for row in edges]))

    def square(self, array: np.ndarray) -> np.ndarray:
        """Turn an array of any form into the symmetric matrix. A diagonal that is no data is 0."""
        z = self.encode(array[None])[0, 0]
        return symmetric(
            z[: self.n_edges], z[self.n_edges :] if self.edits_diagonal else 0, self.regions
        )

    @property
    def _form(self) -> Form:
        return Form(self.form, self.regions, has_diagonal=self.diagonal != "")

    def _touching(self, regions: np.ndarray) -> np.ndarray:
        first, second = edge_regions(self.regions)
        return regions[first] | regions[second]

    def _mask(self, edges: np.ndarray, regions: np.ndarray) -> np.ndarray:
        return self._array(edges, regions if self.edits_diagonal else False, bool)

    def _array(self, edges: np.ndarray, diagonal: Any, dtype: type) -> np.ndarray:
        index = positions(self._form)
        filler = 0 if dtype is bool else float(self.filler or 0)
        flat: np.ndarray = np.full(math.prod(self._form.shape), filler, dtype)
        flat[index.edges] = edges
        if len(index.mirrored):
            flat[index.mirrored] = edges
        if len(index.diagonal):
            flat[index.diagonal] = diagonal
        return flat.reshape(self._form.shape)


def _as_index(index: np.ndarray, like: Tensor) -> Tensor:
    import torch

    return torch.from_numpy(index).to(like.device)


@lru_cache(maxsize=8)
def _elements(kind: Matrix) -> np.ndarray:
    index = positions(kind._form)
    return np.concatenate([index.edges, index.diagonal]) if kind.edits_diagonal else index.edges


@lru_cache(maxsize=8)
def _all_entries(kind: Matrix) -> np.ndarray:
    return kind._mask(np.ones(kind.n_edges, bool), np.ones(kind.regions, bool))
