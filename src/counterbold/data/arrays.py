"""Scans as users hold them in memory: arrays, tensors, sparse matrices and data frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from counterbold.errors import InputError


def list_arrays(arrays: Any) -> list[Any]:
    """List the scans, each as something that NumPy reads. A data frame has a row for each scan."""
    if hasattr(arrays, "columns"):
        arrays = np.asarray(arrays)
    return [_readable(array) for array in arrays]


def _readable(array: Any) -> Any:
    if hasattr(array, "detach"):  # a tensor
        return array.detach().cpu()
    if hasattr(array, "toarray"):  # a sparse matrix
        return array.toarray()
    return array


def shared_column_names(arrays: Sequence[Any], sources: Sequence[str]) -> list[str] | None:
    """Give the columns' names of data frames, if they are text. Refuse frames that differ in them.

    sources: the arrays' names, for errors.
    """
    names = _column_names(arrays[0])
    for array, source in zip(arrays, sources, strict=True):
        columns = _column_names(array)
        if names and columns and columns != names:
            raise InputError(
                f"{source}: its columns have other names, or another order, than those of "
                f"{sources[0]}. Give all the same regions, as with frame.loc[names, names]."
            )
    return names or None


def _column_names(array: Any) -> list[str]:
    columns = list(getattr(array, "columns", ()))
    return columns if all(isinstance(name, str) for name in columns) else []
