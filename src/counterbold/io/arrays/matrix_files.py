"""The matrices of particular programs: parcellated CIFTI, CONN, and names beside an array."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import stem
from counterbold.io.recording import Recording

REGION_LIST = re.compile(r"label|name|region|roi|node|parcel|area", re.IGNORECASE)


def read_pconn(path: Path) -> Recording:
    """Read a parcellated connectome, whose regions are named."""
    from counterbold.io.images.headers import open_image

    image = open_image(path)
    rows, columns = ([str(name) for name in image.header.get_axis(i).name] for i in (0, 1))
    values = _common_regions(np.asarray(image.dataobj), rows, columns)
    return Recording(path, stem(path), values, columns=rows, labelled=True, kind="matrix")


def is_conn_result(arrays: Mapping[str, np.ndarray]) -> bool:
    """Tell whether a MATLAB file's arrays are those of one of CONN's resultsROI files."""
    return {"Z", "names", "names2"} <= {key.partition("{")[0] for key in arrays}


def read_conn_result(path: Path, arrays: Mapping[str, np.ndarray]) -> Recording:
    """Read Z, (sources, targets) or (sources, targets, people), without the extra targets."""
    lists = _text_lists(arrays)
    sources, targets = lists["names"], lists["names2"]
    values = _common_regions(arrays["Z"], sources, targets)
    recording = Recording(
        path, stem(path), values, columns=sources, labelled=True, kind="matrix", measure="fisher_z"
    )
    if extra := [name for name in targets if name not in set(sources)]:
        return recording.with_notes(
            f"CONN's targets that are not among its sources are dropped: {format_names(extra)}."
        )
    return recording


def with_region_names(matrices: Recording, arrays: Mapping[str, np.ndarray]) -> Recording:
    """Name the regions of a matrix or stack by a list beside it, such as `roi_names`."""
    sides = [length for length in matrices.shape if matrices.shape.count(length) == 2]
    for variable, names in _text_lists(arrays).items():
        if REGION_LIST.search(variable) and len(names) in sides and len(set(names)) == len(names):
            titles = None if matrices.titles == names else matrices.titles
            return replace(matrices, columns=names, labelled=True, titles=titles)
    return matrices


def _common_regions(values: np.ndarray, rows: list[str], columns: list[str]) -> np.ndarray:
    """Keep the columns of the regions that have a row, in the rows' order."""
    if values.shape[:2] != (len(rows), len(columns)) or not set(rows) <= set(columns):
        raise InputError("its rows and columns are not the same regions")
    if columns[: len(rows)] == rows:  # also where a name repeats
        return values[:, : len(rows)].copy(order="K")
    return values[:, [columns.index(name) for name in rows]]


def _text_lists(arrays: Mapping[str, np.ndarray]) -> dict[str, list[str]]:
    """Return each variable that holds text, with the cells of a cell array joined."""
    lists: dict[str, list[str]] = {}
    for key, array in arrays.items():
        is_text = array.dtype.kind in "US" or (array.size and isinstance(array.flat[0], bytes))
        if is_text:
            items = (x.decode() if isinstance(x, bytes) else x for x in array.ravel().tolist())
            lists.setdefault(key.partition("{")[0], []).extend(item.strip() for item in items)
    return lists
