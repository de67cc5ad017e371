"""Turning the text of an option into its value."""

import re
from pathlib import Path
from typing import Any

from counterbold.errors import InputError, split_names


def drop_none(**values: Any) -> dict[str, Any]:
    """Return the keyword arguments that are not None: the options that the user gave."""
    return {name: value for name, value in values.items() if value is not None}


def absolute_path(path: Path | None) -> str | None:
    """Return a path as text that holds from any working folder. None stays None."""
    return None if path is None else str(path.absolute())


def absolute_paths(paths: list[Path] | None) -> list[str] | None:
    """Apply `absolute_path` to a repeatable option, or return None if it was not given."""
    return [str(path.absolute()) for path in paths] if paths else None


def contrast_weights(text: str | None) -> dict[str, float] | None:
    """Read a contrast such as "faces=1,houses=-1" as a weight for each condition."""
    pairs = [name_and_value("--contrast", item) for item in split_names(text)]
    try:
        return {name: float(weight) for name, weight in pairs} or None
    except ValueError:
        raise InputError(f"--contrast takes conditions and numbers, not {text!r}.") from None


def model_source(text: str) -> str:
    """Make the file in --classifier absolute: a model's file, or the module of module:factory.

    A built-in classifier's name and an installed module are returned unchanged.
    """
    module, colon, factory = text.rpartition(":")
    if Path(text).is_file() or ("{fold}" in text and not colon):
        return str(Path(text).absolute())
    file = Path(module if module.endswith(".py") else f"{module}.py")
    return f"{file.absolute()}:{factory}" if colon and file.is_file() else text


def frame_ranges(text: str) -> list[int]:
    """Expand a text such as "0-2,7" into [0, 1, 2, 7]."""
    spans = [re.fullmatch(r"(\d{1,7})(?:-(\d{1,7}))?", item) for item in split_names(text)]
    bounds = [(int(span[1]), int(span[2] or span[1])) for span in spans if span]
    if len(bounds) < len(spans) or any(first > last for first, last in bounds):
        raise InputError(f"--freeze-frames takes numbers and ranges such as 0-9,20, not {text!r}.")
    return [frame for first, last in bounds for frame in range(first, last + 1)]


def column_names(flag: str, text: str | None) -> list[str] | None:
    """Split a list such as "age,sex". flag: the option, for the error message."""
    if text is not None and not split_names(text):  # as from an unset shell variable
        raise InputError(f"{flag} takes the names of columns, such as age,sex.")
    return split_names(text) or None


def name_and_value(flag: str, text: str) -> tuple[str, str]:
    """Split NAME=VALUE at its first equals sign. flag: the option, for the error message."""
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
    return name, value


def method_option(text: str) -> tuple[str, Any]:
    """Read one --set as a keyword argument: "delta-t=256" gives ("delta_t", 256)."""
    from counterbold.study.compare.entries import value_of

    name, value = name_and_value("--set", text)
    return name.replace("-", "_"), value_of(value)
