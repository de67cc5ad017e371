"""What a caller may give in place of a file: a data frame or a nibabel image."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from counterbold.errors import InputError, naming_file
from counterbold.io.parsing.cache import cache_folder


class InMemory(Protocol):
    """A data frame or an image; naming their types would import pandas and nibabel."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Source = str | Path | InMemory


def each_of(given: Any) -> Iterable[Any]:
    """One source, or a list of them."""
    is_list = isinstance(given, Iterable) and not (_is_source(given) or isinstance(given, Mapping))
    return given if is_list else [given]


def _is_source(given: object) -> bool:
    return isinstance(given, str | os.PathLike) or any(
        hasattr(given, method) for method in ("to_csv", "to_filename")
    )


def as_file(given: Any, what: str) -> Path:
    """What exists only in memory is written to a temporary file, and read like any other."""
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if not _is_source(given):
        raise InputError(f"{what} must be a file's path, not {type(given).__name__}.")
    if hasattr(given, "to_csv"):
        path = cache_folder(use_cache=False) / f"{what}.tsv"
        given.to_csv(path, sep="\t", na_rep="n/a", index=any(given.index.names))
        return path
    if given.get_filename() and getattr(getattr(given, "dataobj", None), "is_proxy", True):
        return Path(given.get_filename())
    ending = {"GiftiImage": ".label.gii", "Cifti2Image": ".dlabel.nii"}.get(type(given).__name__)
    path = cache_folder(use_cache=False) / f"{what}{ending or '.nii'}"
    with naming_file(f"the image given as {what}"):
        given.to_filename(path)
    return path
