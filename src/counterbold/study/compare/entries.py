"""The rows of a comparison: methods, their options, sweeps over those, and DreaMR's ablations."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from counterbold.errors import InputError, require_choice
from counterbold.explain.strength import TUNING_SCANS
from counterbold.methods import METHODS

DRIVERS = ("strength", "retries", "tune", "scans")  # options of every method
ABLATIONS = (
    "backbone=unet",
    "estimate=one_shot|noisy",
    "distillation=direct",
    "fractions=1|2|8",
    "phases=5|6|8",
    "start=inversion",
    "cuts=128/512",
)


@dataclass(frozen=True)
class Entry:
    name: str
    method: str
    options: dict[str, Any]
    scans: int | None  # the most that it explains in a fold

    @classmethod
    def of(
        cls, title: str, method: str, given: dict[str, str], shared: Mapping[str, Any]
    ) -> "Entry":
        require_choice("method", method, METHODS)
        options = {name: value for name, value in shared.items() if name in _option_names(method)}
        options |= {name: value_of(text) for name, text in given.items()}
        if METHODS[method].tuned_in_comparisons and "strength" not in options:
            options.setdefault("tune", TUNING_SCANS)
        scans = options.pop("scans", None)
        if scans is not None and not (isinstance(scans, int) and scans > 0):
            raise InputError(f"scans must be 1 or more, not {scans!r}.")
        shown = ",".join(f"{k}={text}" for k, text in given.items() if k not in ("scans", "tune"))
        return cls(f"{title}:{shown}" if shown else title, method, options, scans)


def entries(specs: str | Iterable[str], kind: str, shared: Mapping[str, Any]) -> list[Entry]:
    """specs: "all", "ablations", or METHOD:NAME=VALUE,... where A|B gives a row for each value.

    shared: options for every method that has them. A later row replaces one of the same name.
    """
    words = (specs if isinstance(specs, str) else " ".join(specs)).split()
    found = {entry.name: entry for spec in words for entry in _rows(spec, kind, shared)}
    if not found:
        raise InputError("There is no method to compare.")
    known = sorted({name for entry in found.values() for name in _option_names(entry.method)})
    for name in shared:
        require_choice("option", name, known)
    return list(found.values())


def _rows(spec: str, kind: str, shared: Mapping[str, Any]) -> Iterator[Entry]:
    method, _, text = spec.partition(":")
    for given in _sweep(text):
        if method == "all":
            yield from (Entry.of(k, k, given, shared) for k in METHODS if kind in METHODS[k].kinds)
        elif method == "ablations":  # with the Gaussian start, they would all be the same Gaussian
            plain = {**shared, "gaussian_start": False}
            for variant in (own for text in ("", *ABLATIONS) for own in _sweep(text)):
                yield Entry.of("ablation", "dreamr", variant | given, plain)
        else:
            yield Entry.of(method, method, given, shared)


def _sweep(text: str) -> list[dict[str, str]]:
    """a=1|2,b=3 gives a=1,b=3 and a=2,b=3."""
    items = [item.partition("=") for item in text.split(",") if item]
    if not all(equals for _, equals, _ in items):
        raise InputError(f"A method's options are NAME=VALUE, unlike {text!r}.")
    choices = (
        [(name.replace("-", "_"), v) for v in values.split("|")] for name, _, values in items
    )
    return [dict(chosen) for chosen in product(*choices)]


def _option_names(method: str) -> set[str]:
    return {*DRIVERS, *(field.name for field in fields(METHODS[method].Settings))}


def value_of(text: str) -> Any:
    """A number, true, false or null; else the text."""
    for read in (json.loads, float):
        with suppress(ValueError):
            return read(text.lower())
    return text
