"""Putting data and libraries into a page, compressed. `scripts/data.js` unpacks them."""

import base64
import gzip
import json
import math
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

SCRIPTS = ("data", "tables", "charts", "brain", "views", "main")  # they share one scope
COMPRESSION = 4  # higher levels take twice as long, and save a twentieth
MOST_PLAIN_NUMBERS = 200  # a longer array shares one scale


def pack(value: object) -> str:
    """Write a JSON value as text that holds nothing which a browser could take for markup."""
    return _compress(json.dumps(value, separators=(",", ":"), allow_nan=False).encode())


def _compress(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, COMPRESSION, mtime=0)).decode()


def numbers(values: ArrayLike, digits: int = 4) -> list[float | None] | dict[str, Any]:
    """Round values to so many significant digits, as JSON with null for NaN.

    A long array is stored as whole numbers, with the digits of its largest value.
    """
    array = np.asarray(values, float).ravel()
    if len(array) <= MOST_PLAIN_NUMBERS and digits > 2:
        return [float(f"{x:.{digits}g}") if math.isfinite(x) else None for x in array.tolist()]
    is_known = np.isfinite(array)
    largest = np.abs(array[is_known]).max(initial=0) or 1.0
    scale = 10.0 ** max(0, digits - 1 - math.floor(math.log10(largest)))
    scaled = np.rint(np.where(is_known, array, 0) * scale).astype(np.int64)
    if not is_known.all():
        scaled = np.where(is_known, scaled, np.array(None))
    return {"scaled": scaled.tolist(), "by": scale}


def positions(values: ArrayLike) -> dict[str, list[int]]:
    """Store whole numbers that mostly rise by the steps between them, which compress well."""
    return {"steps": np.diff(np.asarray(values, np.int64), prepend=0).tolist()}


@cache
def libraries() -> dict[str, str]:
    """Compress Plotly and DataTables, as their Python packages ship them, licences included."""
    import itables.options
    from plotly.offline import get_plotlyjs

    return {
        "plotly": _compress(get_plotlyjs().encode()),
        "datatables": _compress(Path(itables.options.dt_bundle).read_bytes()),
    }


@cache
def script() -> str:
    """Join the page's own scripts into one module."""
    folder = files("counterbold.report") / "scripts"
    return "\n".join((folder / f"{name}.js").read_text(encoding="utf-8") for name in SCRIPTS)
