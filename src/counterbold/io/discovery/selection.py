"""Applies `select`, which keeps files by a BIDS entity or by the words that name a variant."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from counterbold.errors import InputError, did_you_mean, format_names
from counterbold.io.names.bids import entities, without_hemisphere
from counterbold.io.names.identifiers import OCCASIONS, occasions_in, value_key
from counterbold.io.names.variants import VARIANT_KEY, Variants, choices_in, entities_in

Selection = Mapping[str, str | Sequence[str]]  # a value or several, by entity or column


def values_of(value: str | Sequence[str]) -> list[str]:
    """List what a key of `select` is given, which may also be numbers."""
    is_single = isinstance(value, str) or not isinstance(value, Iterable)
    return [str(value)] if is_single else list(map(str, value))


def select_files(files: Sequence[Path], key: str, value: str, variants: Variants) -> list[Path]:
    """Return the files with this value of the key. The value "none" selects those without one."""
    values = {file: value_in(file, key, variants) or "none" for file in files}
    matches = [file for file in files if _normalize(key, values[file]) == _normalize(key, value)]
    if not matches:
        matches = [file for file in files if value in _shorter_values(file, key, variants)]
    if not matches and set(values.values()) == {"none"}:
        raise _unknown_key(files, key, value, variants)
    if not matches:
        available = format_names(sorted(set(values.values())), 12)
        raise InputError(f"{variants.source} has no scan with {key}-{value}; it has {available}.")
    return matches


def _unknown_key(files: Sequence[Path], key: str, value: str, variants: Variants) -> InputError:
    known = {name for file in files for name in entities(file.name)} | {*variants.described}
    return InputError(
        f"{variants.source} has no scan with {key}-{value}: --select (select=) names {key!r}, "
        "which is neither in a file's name nor a column." + did_you_mean(key, sorted(known))
    )


def value_in(file: Path, key: str, variants: Variants) -> str | None:
    """Return the value that a file's name or folders have for a key of `select`."""
    name = file.name if key == "hemi" else without_hemisphere(file)
    if key in ("sub", "hemi", *OCCASIONS):
        return entities(name).get(key) or occasions_in(file.as_posix()).get(key)
    return entities_in(name).get(key) or variants.split(file, is_series=True).processing.get(key)


def _shorter_values(file: Path, key: str, variants: Variants) -> list[str]:
    """A variant's folder or a part of its name, or an entity's value up to its first full stop."""
    if key == VARIANT_KEY:
        return choices_in(variants.address(file))
    return [entities(file.name).get(key, "")]


def _normalize(key: str, value: str) -> str:
    """Drop letter case and leading zeros, but not those of a decimal: 0.05 is not 0.5."""
    if key in ("sub", *OCCASIONS):
        return value_key(value)
    return re.sub(r"(?<![\d.])0+(?=\d)", "", value.casefold())
