"""NumPy, MATLAB and HDF5 files: one array, a stack, or an array per scan."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from counterbold.data import limits
from counterbold.errors import InputError, dimensions, some
from counterbold.io.bids import ending, stem
from counterbold.io.recording import FRAMES_FIRST, OnDisk, Recording
from counterbold.io.text import unpacked_size

DIGITS = "0123456789}"
UNNAMED = re.compile(r"arr_\d+|.*\{\d+\}")  # NumPy's default names, and MATLAB's cells


def read_arrays(path: Path, variable: str | None) -> list[Recording]:
    if ending(path) == ".npy":
        mapped = np.load(path, mmap_mode="r").squeeze()
        if not _is_numeric(mapped):
            raise InputError(f"it holds {mapped.dtype} of shape {mapped.shape}, not numbers")
        return [Recording(path, stem(path), OnDisk(path, mapped.shape))]
    reader = {".npz": _npz, ".mat": _matlab}.get(ending(path), _hdf5)
    everything = {key: x.squeeze() for key, x in reader(path)}
    found = {key: x for key, x in everything.items() if _is_numeric(x)}
    chosen = _choose(found, variable)
    if len(chosen) == 1:
        layout = FRAMES_FIRST if chosen == ["ROISignals"] else None  # DPABI's variable
        return [Recording(path, stem(path), found[chosen[0]], layout=layout)]
    if all(UNNAMED.fullmatch(key) for key in chosen):
        # Places count the empty cells too, or the later scans would get their neighbours' labels.
        stack = [key for key in everything if key.rstrip(DIGITS) == chosen[0].rstrip(DIGITS)]
        return [
            Recording(path, f"{stem(path)}#{i + 1}", everything[key], item=(i, len(stack)))
            for i, key in enumerate(stack)
        ]
    return [Recording(path, f"{stem(path)}#{key}", found[key], key=key) for key in chosen]


def _is_numeric(x: np.ndarray) -> bool:
    return x.dtype.kind in "fiu" and x.size > 1


def _choose(found: dict[str, np.ndarray], variable: str | None) -> list[str]:
    """The arrays that are scans: those asked for, or those of most axes if they are of one sort."""

    def last_name(key: str) -> str:
        return re.sub(r"\{\d+\}$", "", key.rsplit("/", 1)[-1])

    listing = some(f"{key} ({dimensions(x.shape)})" for key, x in found.items())
    if variable:
        keys = [k for k in found if fnmatchcase(k, variable) or fnmatchcase(last_name(k), variable)]
        if not keys:
            raise InputError(f"it has no array called {variable!r}, only {listing}")
        return keys
    if not found:
        raise InputError("it holds no array of numbers")
    axes = max(x.ndim for x in found.values())
    keys = [key for key, x in found.items() if x.ndim == axes]
    keys = [key for key in keys if not is_connectome(found[key])] or keys
    numbered = all(re.search(r"\d", last_name(key)) for key in keys)
    if not numbered and len({last_name(key) for key in keys}) > 1:
        raise InputError(f"it holds several arrays, {listing}; choose with --variable")
    return keys


def is_connectome(x: np.ndarray) -> bool:
    return x.ndim == 2 and x.shape[0] == x.shape[1] and np.allclose(x, x.T, equal_nan=True)


def _npz(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    limits.require_within(unpacked_size(path), limits.ARRAY_BYTES, "bytes when unpacked")
    with np.load(path) as archive:
        for key in archive:
            try:
                yield key, archive[key]
            except ValueError as error:  # pickled objects, such as labels, are never loaded
                if "allow_pickle" not in str(error):
                    raise


def _hdf5(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with _datasets(path) as datasets:
        yield from ((key, np.asarray(dataset)) for key, dataset in datasets.items())


@contextmanager
def _datasets(path: Path) -> Iterator[dict[str, Any]]:
    """Unread, once their size is known to be within the limit."""
    import h5py

    with h5py.File(path, "r") as file:
        keys: list[str] = []
        file.visit(keys.append)
        datasets = {key: file[key] for key in keys if isinstance(file[key], h5py.Dataset)}
        size = sum(dataset.nbytes for dataset in datasets.values())
        limits.require_within(size, limits.ARRAY_BYTES, "bytes when unpacked")
        yield datasets


def _matlab(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    from pymatreader import read_mat
    from scipy.io.matlab import matfile_version, whosmat

    if matfile_version(str(path))[0] == 2:  # v7.3 is HDF5
        with _datasets(path):
            pass
    else:
        size = sum(8 * math.prod(shape) for _, shape, _ in whosmat(path))
        limits.require_within(size, limits.ARRAY_BYTES, "bytes when unpacked")
    for name, value in read_mat(path).items():
        if not name.startswith("__"):
            yield from _flatten(name, value)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _flatten(f"{name}/{field}", inner)
    elif isinstance(value, list):
        for i, inner in enumerate(value):
            yield from _flatten(f"{name}{{{i + 1}}}", inner)
    else:
        yield name, np.asarray(value if isinstance(value, np.ndarray) else [])
