"""The DreaMR paper's protocol: its folds, and the methods and ablations to run on them."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any

from counterbold.data.cohort import Cohort
from counterbold.data.splits import fold_numbers
from counterbold.errors import InputError, require_choice
from counterbold.methods import METHODS

PARTS = 10
ABLATIONS = (
    "backbone=unet",
    "estimate=one_shot|noisy",
    "distillation=direct",
    "fractions=1|2|8",
    "phases=5|6|8",
    "start=inversion",
    "cuts=128/512",
)


def protocol_folds(cohort: Cohort, folds: int, seed: int) -> list[tuple[Cohort, Cohort]]:
    """The first of five folds of 80/10/10: each one's scans to fit to, and to test on.

    The people are dealt into ten parts. Fold k tests on part 2k, and validates on part 2k + 1.
    """
    groups = cohort.independent_groups
    if not 1 <= folds <= PARTS // 2 or len(set(groups)) < PARTS:
        raise InputError(f"A comparison has 1 to 5 folds, and needs {PARTS} people or runs.")
    parts, found = fold_numbers(groups, PARTS, cohort.labels, seed), []
    for k in range(folds):
        validation = frozenset(
            s.name for s, part in zip(cohort, parts, strict=True) if part == 2 * k + 1
        )
        train = replace(cohort.where(part != 2 * k for part in parts), validation=validation)
        found.append((train, cohort.where(part == 2 * k for part in parts)))
    return found


@dataclass(frozen=True)
class Entry:
    """A method with its options: one row of the table."""

    name: str
    method: str
    options: dict[str, Any]
    scans: int | None  # the most that it explains in a fold


def entries(specs: str | Iterable[str], kind: str, shared: Mapping[str, Any]) -> list[Entry]:
    """specs: "all", "ablations", or METHOD:NAME=VALUE,... where A|B gives a row for each value.

    shared: options for every method that has them.
    """
    found: dict[str, Entry] = {}
    for spec in (
        own for text in ([specs] if isinstance(specs, str) else specs) for own in text.split()
    ):
        for name, method, options in _expanded(spec, kind):
            require_choice("method", method, METHODS)
            own = {k: v for k, v in shared.items() if k in _option_names(method)} | options
            if (
                not METHODS[method].ladder
                and METHODS[method].tuned_in_comparisons
                and "strength" not in own
            ):
                own.setdefault("tune", 100)
            found[name] = Entry(
                name, method, {k: v for k, v in own.items() if k != "scans"}, own.get("scans")
            )
            if not isinstance(most := own.get("scans", 1), int) or most < 1:
                raise InputError(f"scans must be 1 or more, not {most!r}.")
    known = {name for entry in found.values() for name in _option_names(entry.method)}
    for name in shared:
        require_choice("option", name, sorted(known))
    if not found:
        raise InputError("There is no method to compare.")
    return list(found.values())


def _expanded(spec: str, kind: str) -> Iterable[tuple[str, str, dict[str, Any]]]:
    method, _, text = spec.partition(":")
    pairs = [item.partition("=") for item in text.split(",") if item]
    if any(not equals for _, equals, _ in pairs):
        raise InputError(f"A method's options are NAME=VALUE, unlike those in {spec!r}.")
    for values in product(*(value.split("|") for _, _, value in pairs)):
        chosen = {name.replace("-", "_"): v for (name, _, _), v in zip(pairs, values, strict=True)}
        options = {name: value_of(value) for name, value in chosen.items()}
        shown = [f"{k}={v}" for k, v in chosen.items() if k not in ("scans", "tune")]
        if method == "all":
            yield from ((_named(k, shown), k, options) for k in METHODS if kind in METHODS[k].kinds)
        elif method == "ablations":  # with the Gaussian start, they would all be the same Gaussian
            for own in ("", *ABLATIONS):
                for name, _, more in _expanded(f"dreamr:{own}", kind):
                    yield (
                        _named(name.replace("dreamr", "ablation"), shown),
                        "dreamr",
                        {"gaussian_start": False} | more | options,
                    )
        else:
            yield _named(method, shown), method, options


def _named(method: str, options: list[str]) -> str:
    return method + ("," if ":" in method else ":") * bool(options) + ",".join(options)


def _option_names(method: str) -> set[str]:
    return {f.name for f in fields(METHODS[method].Settings)} | {
        "strength",
        "retries",
        "tune",
        "scans",
    }


def value_of(text: str) -> Any:
    """A number, true, false or null; else the text."""
    for read in (json.loads, float):
        with suppress(ValueError):
            return read(text.lower())
    return text
