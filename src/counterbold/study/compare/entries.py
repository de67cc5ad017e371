"""The rows of a comparison: methods, their options, sweeps over those, and DreaMR's ablations."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import product
from typing import Any

from counterbold.errors import InputError, require_choice
from counterbold.explain.strength import TUNING_SCANS
from counterbold.methods import METHODS

COMMON_OPTIONS = ("strength", "retries", "tune", "scans")  # of every method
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
    """One row of a comparison: a method with its options."""

    name: str  # in the tables
    method: str
    options: dict[str, Any]
    scans: int | None  # the most that it explains in a fold
    factor: float = 1.0  # on the strength that the fit chose; such rows share one fit

    @classmethod
    def of(
        cls, title: str, method: str, texts: dict[str, str], shared: Mapping[str, Any]
    ) -> "Entry":
        """Make a row from its own options, as text, and those of `shared` that its method has."""
        require_choice("method", method, METHODS)
        options = {name: value for name, value in shared.items() if name in _option_names(method)}
        options |= {name: value_of(text) for name, text in texts.items()}
        factor = 1.0
        if isinstance(options.get("strength"), str):
            factor = _strength_factor(options.pop("strength"))
        if METHODS[method].tuned_in_comparisons and "strength" not in options:
            options.setdefault("tune", TUNING_SCANS)
        scans = options.pop("scans", None)
        if scans is not None and not (isinstance(scans, int) and scans > 0):
            raise InputError(f"scans must be 1 or more, not {scans!r}.")
        suffix = ",".join(f"{k}={text}" for k, text in texts.items() if k not in ("scans", "tune"))
        return cls(f"{title}:{suffix}" if suffix else title, method, options, scans, factor)


def without_strength(name: str) -> str:
    """Name the method and the other options of a row: "dvce:tau=5,strength=4x" is "dvce:tau=5"."""
    method, _, options = name.partition(":")
    others = [option for option in options.split(",") if not option.startswith("strength=")]
    return f"{method}:{','.join(others)}".rstrip(":")


def _strength_factor(text: str) -> float:
    """Read "4x" as 4."""
    factor = value_of(text.removesuffix("x"))
    if not (isinstance(factor, int | float) and 0 < factor < math.inf):
        raise InputError(f"strength is a number, or a multiple such as 4x, unlike {text!r}.")
    return float(factor)


def parse_entries(specs: str | Iterable[str], kind: str, shared: Mapping[str, Any]) -> list[Entry]:
    """Turn the user's list of methods into rows. A later row replaces one of the same name.

    specs: "all", "ablations", or METHOD:NAME=VALUE,... where A|B gives a row for each value.
    kind: of the scans, which decides the methods that "all" stands for.
    shared: options for every method that has them.
    """
    words = (specs if isinstance(specs, str) else " ".join(specs)).split()
    entries = {entry.name: entry for spec in words for entry in _expand(spec, kind, shared)}
    if not entries:
        raise InputError("There is no method to compare.")
    option_names = {name for entry in entries.values() for name in _option_names(entry.method)}
    for name in shared:
        require_choice("option", name, sorted(option_names))
    return list(entries.values())


def _expand(spec: str, kind: str, shared: Mapping[str, Any]) -> Iterator[Entry]:
    method, _, options = spec.partition(":")
    for texts in _sweep(options):
        if method == "all":
            names = [name for name in METHODS if kind in METHODS[name].kinds]
            yield from (Entry.of(name, name, texts, shared) for name in names)
        elif method == "ablations":  # with the Gaussian start, they would all be the same Gaussian
            without_start = {**shared, "gaussian_start": False}
            for ablation in ("", *ABLATIONS):
                for variant in _sweep(ablation):
                    yield Entry.of("ablation", "dreamr", variant | texts, without_start)
        else:
            yield Entry.of(method, method, texts, shared)


def _sweep(options: str) -> list[dict[str, str]]:
    """a=1|2,b=3 gives a=1,b=3 and a=2,b=3."""
    choices = []
    for option in filter(None, options.split(",")):
        name, equals, values = option.partition("=")
        if not equals:
            raise InputError(f"A method's options are NAME=VALUE, unlike {options!r}.")
        choices.append([(name.replace("-", "_"), value) for value in values.split("|")])
    return [dict(combination) for combination in product(*choices)]


def _option_names(method: str) -> set[str]:
    return {*COMMON_OPTIONS, *(field.name for field in fields(METHODS[method].Settings))}


def value_of(text: str) -> Any:
    """Read an option's text as a number, true, false or null, or else leave it as text."""
    for read in (json.loads, float):
        with suppress(ValueError):
            return read(text.lower())
    return text
