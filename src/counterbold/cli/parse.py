"""From the text of an option to its value."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from counterbold.errors import InputError, split_names


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def place(path: Path | None) -> str | None:
    return None if path is None else str(path.absolute())


def places(paths: list[Path] | None) -> list[str] | None:
    return [str(path.absolute()) for path in paths] if paths else None


def weights(text: str | None) -> dict[str, float] | None:
    pairs = [pair("--contrast", item) for item in split_names(text)]
    try:
        return {name: float(weight) for name, weight in pairs} or None
    except ValueError:
        raise InputError(f"--contrast takes conditions and numbers, not {text!r}.") from None


def model_source(text: str) -> str:
    """A file, or a module in this folder, by a path that holds from any other."""
    module, colon, factory = text.rpartition(":")
    if Path(text).is_file() or ("{fold}" in text and not colon):
        return str(Path(text).absolute())
    file = Path(module if module.endswith(".py") else f"{module}.py")
    return f"{file.absolute()}:{factory}" if colon and file.is_file() else text


def ranges(text: str) -> list[int]:
    """0-2,7 is 0, 1, 2 and 7."""
    spans = [re.fullmatch(r"(\d{1,7})(?:-(\d{1,7}))?", item) for item in split_names(text)]
    bounds = [(int(span[1]), int(span[2] or span[1])) for span in spans if span]
    if len(bounds) < len(spans) or any(first > last for first, last in bounds):
        raise InputError(f"--freeze-frames takes numbers and ranges such as 0-9,20, not {text!r}.")
    return [frame for first, last in bounds for frame in range(first, last + 1)]


def regression_target(target: str | None, tolerance: float) -> float:
    with suppress(ValueError):
        if tolerance > 0 and math.isfinite(value := float(target or "")):
            return value
    raise InputError("A regressor needs a number as --target, and a --tolerance above 0.")


def pair(flag: str, text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
    return name, value


def option(text: str) -> tuple[str, Any]:
    from counterbold.study.compare.entries import value_of

    name, value = pair("--set", text)
    return name.replace("-", "_"), value_of(value)
