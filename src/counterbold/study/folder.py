"""A study's output folder: who may write there, and what it remembers."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from counterbold import store
from counterbold.errors import InputError
from counterbold.runtime.job_options import Jobs
from counterbold.study.settings import JOBS, Settings

SETTINGS, MODELS, CHECKPOINTS = "settings.json", "models", "checkpoints"
COUNTERFACTUALS, INDEX = "counterfactuals", "explained.json"
REPORT, SCANS, METRICS = "report.html", "scans.tsv", "metrics.json"
ANALYSES, FINDINGS, REPLICATES = "analyses", "analyses/findings.json", "replicates"
CHECKS, ANATOMY, RESULTS = "checks", "models/anatomy.json", "results"
OUTPUTS = (
    CHECKS,
    RESULTS,
    ANALYSES,
    REPLICATES,
    MODELS,
    CHECKPOINTS,
    COUNTERFACTUALS,
    INDEX,
    REPORT,
    SCANS,
    METRICS,
)
LOCK, WORK = ".lock", ".work"  # the latter is a comparison's
FIXED = {
    "digest": "scans or labels",
    "held_out": "held-out scans, or their names,",
    "prior": "weights of the saved prior",
}
FORMAT_1_BLOCKS = {"lag": 0.0, "standardize": "block"}  # its defaults, which it did not store
_HELD = ContextVar[Path | None]("held", default=None)


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """For one command at a time. A folder that it made and left empty is removed."""
    if _HELD.get() == out:
        yield
        return
    new = not out.exists()
    try:
        lock = FileLock(out / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another run is writing to {out}; wait for it to end.") from None
    token = _HELD.set(out)
    try:
        with lock:
            _tidy(out)
            yield
    finally:
        _HELD.reset(token)
        if new and {path.name for path in out.glob("*")} <= {LOCK}:
            shutil.rmtree(out, ignore_errors=True)


def _tidy(out: Path) -> None:
    """End the jobs of a killed command, and remove what it had half written."""
    if left := list((out / JOBS).glob("counterbold-*")):
        Jobs(folder=(out / JOBS).resolve()).cancel()
    for path in left:
        shutil.rmtree(path, ignore_errors=True)
    inside = (path for name in (*OUTPUTS, WORK) for path in (out / name).rglob(store.PARTIAL))
    for path in [*out.glob(store.PARTIAL), *inside]:
        path.unlink(missing_ok=True)


def claim(out: Path, settings: Settings, facts: dict[str, Any]) -> None:
    """Begin a study in `out`, or make sure that the one there is this one.

    facts: what is known of the data. They may move, but what is `FIXED` may not change.
    """
    if (out / SETTINGS).exists():
        earlier, known = read(out)
        before, now = _flat(earlier), _flat(settings)
        for name in sorted(before | now):
            if before.get(name) != now.get(name):
                raise InputError(
                    f"{out} holds a study with {name}={before.get(name)}, not {now.get(name)}. "
                    "Give the same settings to continue it, or another --out."
                )
        if known.get("digest") != facts.get("digest"):
            _require_same_cutting(out, earlier.source, settings.source)
        for name, what in FIXED.items():
            require_same(out, what, known.get(name), facts.get(name))
    elif taken := [name for name in OUTPUTS if (out / name).exists()]:
        raise InputError(f"{out / taken[0]} exists and is not from a study; give another --out.")
    store.save(out / SETTINGS, "study", store.Record(asdict(settings) | {"facts": facts}))


def read(out: Path) -> tuple[Settings, dict[str, Any]]:
    record = store.load(out / SETTINGS, "study")
    stored = record.settings
    facts, source = stored.pop("facts"), stored["source"]
    if record.version == 1 and ("events" in source or source.get("label") == "trial_type"):
        stored["source"] = FORMAT_1_BLOCKS | source
    return Settings(**stored), facts


def _require_same_cutting(out: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    """For scans that differ: name the options, where they are the cause."""
    if all(before.get(name) == now.get(name) for name in ("lag", "standardize")):
        return
    options = [f"--lag {before['lag']:g}"] if "lag" in before else []
    if before.get("standardize") is False:
        options.append("--no-standardize")
    elif isinstance(before.get("standardize"), str):
        options.append(f"--standardize {before['standardize']}")
    how = " ".join(options) or "the default lag and scaling"
    raise InputError(
        f"{out} holds a study of scans read with {how}. "
        "Give the same to continue it, or another --out."
    )


def require_same(out: Path, what: str, before: object, now: object) -> None:
    if before != now:
        raise InputError(
            f"The {what} differ from those that the study in {out} began with; give another --out."
        )


def _flat(settings: Settings) -> dict[str, Any]:
    plain = json.loads(json.dumps(asdict(settings)))
    label = plain.pop("source").get("label")
    model = {f"model {name}": value for name, value in plain.pop("model").items()}
    others = plain.pop("training") | plain.pop("options") | plain.pop("asked")
    plain.pop("drawing")  # the digest of the images speaks for it
    return {"label": label, **plain, **model, **others}
