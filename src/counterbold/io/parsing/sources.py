"""What a caller may give in place of a file: a data frame or a nibabel image."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from counterbold.errors import InputError, naming_file
from counterbold.io.parsing.cache import temporary_folder
from counterbold.io.tables.data_frames import DataFramePath

_IMAGE_ENDINGS = {"GiftiImage": ".label.gii", "Cifti2Image": ".dlabel.nii"}


class InMemory(Protocol):
    """A data frame or an image. Naming their types would import pandas and nibabel."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Source = str | Path | InMemory


def as_iterable(sources: Any) -> Iterable[Any]:
    """Return a collection of sources as it is, and a single source in a list."""
    if _is_source(sources) or isinstance(sources, Mapping) or not isinstance(sources, Iterable):
        return [sources]
    return sources


def number_data_frames(sources: Any, argument: str) -> list[Any]:
    """List the sources. Among several, each data frame is named by its position, as in data2.

    With a hyphen, the position would be matched to participant 2.
    """
    items = list(as_iterable(sources))
    if len(items) == 1:
        return items
    return [
        DataFramePath.of(item, f"{argument}{i}") if _is_data_frame(item) else item
        for i, item in enumerate(items, 1)
    ]


def _is_source(value: object) -> bool:
    return isinstance(value, str | os.PathLike) or _is_data_frame(value) or _is_image(value)


def _is_data_frame(value: object) -> bool:
    return hasattr(value, "to_csv")


def _is_image(value: object) -> bool:
    return hasattr(value, "to_filename")


def as_path(source: Any, argument: str) -> Path:
    """Return the path under which the readers find a source. Errors name it as `argument`.

    A data frame stays in memory, behind a `DataFramePath`.
    """
    if isinstance(source, DataFramePath):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser()
    if _is_data_frame(source):
        return DataFramePath.of(source, argument)
    if _is_image(source):
        return _image_file(source, argument)
    raise InputError(f"{argument} must be a file's path, not {type(source).__name__}.")


def _image_file(image: Any, argument: str) -> Path:
    """Return the image's own file, or else a temporary copy that worker processes can open."""
    values = getattr(image, "dataobj", None)
    if image.get_filename() and getattr(values, "is_proxy", True):
        return Path(image.get_filename())
    path = temporary_folder() / f"{argument}{_IMAGE_ENDINGS.get(type(image).__name__, '.nii')}"
    with naming_file(f"the image given as {argument}"):
        image.to_filename(path)
    return path
