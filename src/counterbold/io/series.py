"""Finding and reading files of region time series."""

import zlib
from pathlib import Path

import numpy as np

from counterbold.errors import InputError
from counterbold.io.matrix import read_matrix
from counterbold.io.recording import Recording

TEXT = (".csv", ".tsv", ".txt", ".1d", ".netts")
SUFFIXES = (*TEXT, *(f"{suffix}.gz" for suffix in TEXT), ".npy")
LAYOUTS = {".1d": "frames,regions", ".netts": "regions,frames"}  # AFNI's conventions
UNREADABLE = (ValueError, OSError, EOFError, zlib.error)


def suffix_of(path: Path) -> str | None:
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def find_files(source: Path) -> list[Path]:
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    found = [source] if source.is_file() else sorted(source.rglob("*"))
    visible = [
        path
        for path in found
        if suffix_of(path) and not any(p.startswith(".") for p in path.relative_to(source).parts)
    ]
    if not visible:
        raise InputError(f"{source} holds no time series ({', '.join((*TEXT, '.npy'))}).")
    return visible


def read_series(path: Path) -> Recording:
    suffix = suffix_of(path) or ""
    name = path.name[: -len(suffix)]
    if suffix == ".npy":
        values = np.load(path)
        if values.ndim != 2 or values.dtype.kind not in "fiu":
            raise InputError(
                f"it holds {values.dtype} of shape {values.shape}, not a table of numbers"
            )
        return Recording(path, name, values)
    table = read_matrix(path)
    layout = LAYOUTS.get(suffix.removesuffix(".gz"))
    return Recording(path, name, table.values, table.columns, table.rows, layout)
