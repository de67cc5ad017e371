"""The files that `select` keeps: by an entity, or by the words that name a variant."""

import re
from collections.abc import Sequence
from pathlib import Path

from counterbold.errors import InputError, format_names
from counterbold.io.names.bids import entities, without_hemisphere
from counterbold.io.names.identifiers import OCCASIONS, occasions_in, value_key
from counterbold.io.names.variants import WORDS, Variants, choices_in, entities_in


def selected(files: Sequence[Path], key: str, wanted: str, variants: Variants) -> list[Path]:
    """`none` keeps the files that lack the key."""
    values = {file: value_in(file, key, variants) or "none" for file in files}
    kept = [file for file in files if _spelling(key, values[file]) == _spelling(key, wanted)]
    if not kept:
        kept = [file for file in files if wanted in _shorter_values(file, key, variants)]
    if not kept:
        others = format_names(sorted(set(values.values())), 12)
        raise InputError(f"{variants.source} has no scan with {key}-{wanted}; it has {others}.")
    return kept


def value_in(file: Path, key: str, variants: Variants) -> str | None:
    name = file.name if key == "hemi" else without_hemisphere(file)
    if key in ("sub", "hemi", *OCCASIONS):
        return entities(name).get(key) or occasions_in(file.as_posix()).get(key)
    return entities_in(name).get(key) or variants.address(file, is_series=True).processing.get(key)


def _shorter_values(file: Path, key: str, variants: Variants) -> list[str]:
    """A variant's folder or a part of its name; an entity's value up to its first full stop."""
    if key == WORDS:
        return choices_in(variants.place(file))
    return [entities(file.name).get(key, "")]


def _spelling(key: str, value: str) -> str:
    """Without letter case or leading zeros. Those of a decimal count: 0.05 is not 0.5."""
    if key in ("sub", *OCCASIONS):
        return value_key(value)
    return re.sub(r"(?<![\d.])0+(?=\d)", "", value.casefold())
