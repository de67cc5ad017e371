"""Reading everything in an .npz, MATLAB or HDF5 file, as arrays with names such as data/ts{2}."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from counterbold.data import limits
from counterbold.errors import natural_order
from counterbold.io.names.bids import ending
from counterbold.io.tables.text import unpacked_size

UNREADABLE = np.empty(0, object)  # stands for a pickle or one of MATLAB's objects

_NamedArrays = Iterator[tuple[str, np.ndarray]]


def read_container(path: Path) -> dict[str, np.ndarray]:
    """Read all arrays of a file, squeezed, in natural order: arr_2 comes before arr_10."""
    reader = {".npz": _read_npz, ".mat": _read_matlab}.get(ending(path), _read_hdf5)
    arrays = sorted(reader(path), key=lambda entry: natural_order(entry[0]))
    return {key: array if array is UNREADABLE else array.squeeze() for key, array in arrays}


def _read_npz(path: Path) -> _NamedArrays:
    limits.require_within(unpacked_size(path), limits.ARRAY_BYTES, "bytes when unpacked")
    with np.load(path) as archive:
        for key in archive:
            try:
                yield key, archive[key]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                yield key, UNREADABLE


def _read_hdf5(path: Path) -> _NamedArrays:
    with _open_datasets(path) as datasets:
        yield from ((key, np.asarray(dataset[()])) for key, dataset in datasets.items())


@contextmanager
def _open_datasets(path: Path) -> Iterator[dict[str, Any]]:
    """Yield an HDF5 file's datasets unread, once their size is known to be within the limit."""
    import h5py

    with h5py.File(path, "r") as file:
        keys: list[str] = []
        file.visit(keys.append)
        datasets = {key: file[key] for key in keys if isinstance(file[key], h5py.Dataset)}
        size = sum(dataset.nbytes for dataset in datasets.values())
        limits.require_within(size, limits.ARRAY_BYTES, "bytes when unpacked")
        yield datasets


def _read_matlab(path: Path) -> _NamedArrays:
    from scipy.io.matlab import loadmat, matfile_version, whosmat

    shapes = {}
    if matfile_version(str(path))[0] == 2:  # v7.3 is HDF5
        from pymatreader import read_mat

        with _open_datasets(path) as datasets:  # pymatreader flattens cell and struct arrays
            shapes = {
                key: cells.shape[::-1] for key, cells in datasets.items() if cells.dtype == object
            }
        variables = read_mat(path)
    else:
        size = sum(8 * math.prod(shape) for _, shape, _ in whosmat(path))
        limits.require_within(size, limits.ARRAY_BYTES, "bytes when unpacked")
        variables = loadmat(path, squeeze_me=True)
    for name, value in variables.items():
        if not name.startswith("__"):
            yield from _flatten(name, value, shapes)


def _flatten(name: str, value: Any, shapes: dict[str, tuple[int, ...]]) -> _NamedArrays:
    """Yield the arrays in a MATLAB value: a struct's as name/field, and a cell's as name{1,2}."""
    from scipy.io.matlab import MatlabOpaque
    from scipy.sparse import issparse

    if issparse(value) and value.shape[0] == value.shape[1] <= limits.REGIONS:  # a graph
        value = value.toarray()
    if isinstance(value, list):
        cells = np.fromiter(value, object, len(value))
        value = cells.reshape(shapes.get(name, -1), order="F").squeeze()
    if value is None or isinstance(value, MatlabOpaque):
        yield name, UNREADABLE
    elif not isinstance(value, dict | np.ndarray):
        yield name, np.asarray(value if np.isscalar(value) else [])
    elif isinstance(value, dict) or value.dtype.names:
        fields = value if isinstance(value, dict) else value.dtype.names
        for field in fields or ():
            yield from _flatten(f"{name}/{field}", value[field], shapes)
    elif value.dtype == object:
        for index, content in np.ndenumerate(value):
            subscript = "{" + ",".join(str(i + 1) for i in index) + "}" if index else ""
            yield from _flatten(name + subscript, content, shapes)
    else:
        yield name, value
