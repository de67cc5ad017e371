"""The settings and facts that a study's folder remembers, so that only that study continues there.

A study's *facts* are what it learned from its data, such as their hash and who is held out.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from counterbold import store
from counterbold.errors import InputError
from counterbold.study.layout import OUTPUTS, SETTINGS
from counterbold.study.settings import CATEGORICAL, CONTINUOUS, Settings

FIXED_FACTS = {  # that may never change, and what a message calls them
    "digest": "scans or labels",
    "held_out": "held-out scans, or their names,",
    "prior": "weights of the saved prior",
}
FORMAT_1_KEYS = {"asked": "explain_args", "drawing": "flatten_args"}  # and their new names
FORMAT_1_BLOCK_DEFAULTS = {"lag": 0.0, "standardize": "block"}  # which it did not store


def claim(out: Path, settings: Settings, facts: dict[str, Any]) -> None:
    """Begin a study in `out`, or make sure that the one there is this one.

    The data may have moved to another path, but the `FIXED_FACTS` must be the same.
    """
    if (out / SETTINGS).exists():
        stored_settings, stored_facts = read(out)
        _require_same_settings(out, stored_settings, settings)
        if stored_facts.get("digest") != facts.get("digest"):
            _require_same_lag_and_scaling(out, stored_settings.source, settings.source)
        for name, description in FIXED_FACTS.items():
            require_same(out, description, stored_facts.get(name), facts.get(name))
    elif taken := [name for name in OUTPUTS if (out / name).exists()]:
        raise InputError(f"{out / taken[0]} exists and is not from a study; give another --out.")
    store.save(out / SETTINGS, "study", store.Record(asdict(settings) | {"facts": facts}))


def release_if_empty(out: Path) -> None:
    """Forget a study that has stored no work, so that a corrected command can use its folder."""
    paths = [path for name in OUTPUTS for path in (out / name, *(out / name).rglob("*"))]
    if not any(path.is_file() for path in paths):
        for path in sorted(paths, reverse=True):  # a folder's content comes before it
            if path.is_dir():
                path.rmdir()
        (out / SETTINGS).unlink()


def read(out: Path) -> tuple[Settings, dict[str, Any]]:
    """Return the settings and the facts of the study in `out`."""
    record = store.load(out / SETTINGS, "study")
    stored = record.settings
    facts = stored.pop("facts")
    if record.version == 1:
        stored = _from_format_1(stored)
    return Settings(**stored), facts


def require_same(out: Path, description: str, before: object, now: object) -> None:
    """Refuse to continue the study in `out` if the described value has changed."""
    if before != now:
        raise InputError(
            f"The {description} differ from those that the study in {out} began with; give "
            "another --out."
        )


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    source = stored["source"]
    if "events" in source or source.get("label") == "trial_type":
        source = FORMAT_1_BLOCK_DEFAULTS | source
    renamed = {FORMAT_1_KEYS.get(key, key): value for key, value in stored.items()}
    is_regression = "tolerance" in renamed["explain_args"]
    return renamed | {"source": source, "label_type": CONTINUOUS if is_regression else CATEGORICAL}


def _require_same_settings(out: Path, stored: Settings, settings: Settings) -> None:
    before = _options_by_name(stored)
    now = _options_by_name(settings)
    for name in sorted(before | now):
        if before.get(name) != now.get(name):
            raise InputError(
                f"{out} holds a study with {name}={before.get(name)}, not {now.get(name)}. "
                "Give the same settings to continue it, or another --out."
            )


def _options_by_name(settings: Settings) -> dict[str, Any]:
    """Those that must stay the same. The data's hash stands for how they are read and drawn."""
    stored = json.loads(json.dumps(asdict(settings)))
    del stored["flatten_args"]
    stored["label_type"] = settings.label_type or CATEGORICAL
    options = {"label": stored.pop("source").get("label")}
    options |= {f"model {name}": value for name, value in stored.pop("model").items()}
    for group in ("training", "options", "explain_args"):
        options |= stored.pop(group)
    return stored | options


def _require_same_lag_and_scaling(out: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """When the scans differ because of these options, tell the user which values to give."""
    if all(before.get(name) == now.get(name) for name in ("lag", "standardize")):
        return
    options = [f"--lag {before['lag']:g}"] if "lag" in before else []
    if before.get("standardize") is False:
        options.append("--no-standardize")
    elif isinstance(before.get("standardize"), str):
        options.append(f"--standardize {before['standardize']}")
    description = " ".join(options) or "the default lag and scaling"
    raise InputError(
        f"{out} holds a study of scans read with {description}. "
        "Give the same to continue it, or another --out."
    )
